//! Turns down new versions of files that do not fit in with the others.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use super::links::Fault;
use super::listing::ADDED;
use super::tracked::{Tracked, Verdict, Version};
use crate::config::{JobFile, Kind};
use crate::job::{Count, Diagnostic, JobName};

pub(super) type Files = BTreeMap<String, Tracked<JobFile>>;
pub(super) type Verdicts = BTreeMap<String, Verdict<JobFile>>;
/// A version of each file, by its place.
pub(super) type World<'a> = BTreeMap<&'a str, &'a Version<JobFile>>;
/// By place.
type Objections = BTreeMap<String, Vec<Diagnostic>>;

const MAX_REPORTED: usize = 100;

/// What is in force once `verdicts` are carried out.
pub(super) fn world<'a>(files: &'a Files, verdicts: &'a Verdicts) -> World<'a> {
    let version = |(place, file): (&'a String, &'a Tracked<JobFile>)| match verdicts.get(place) {
        Some(Verdict::Replace(version, _)) => Some((place.as_str(), version)),
        Some(Verdict::Vanish | Verdict::Unload) => None,
        Some(Verdict::Keep) | None => Some((place.as_str(), file.in_force.as_ref()?)),
    };
    files.iter().filter_map(version).collect()
}

/// A file that is turned down keeps its old version, which can turn down another, so this repeats.
pub(super) fn reject_misfits(
    files: &mut Files,
    verdicts: &mut Verdicts,
    max_jobs: Option<Count>,
    mut faults: impl FnMut(&World<'_>) -> Vec<Fault>,
) {
    while replacements(verdicts).next().is_some() {
        let mut objections = clashes(files, verdicts);
        if objections.is_empty() {
            objections = max_jobs
                .map(|most| excess(files, verdicts, most.0 as usize))
                .unwrap_or_default();
        }
        if objections.is_empty() {
            objections = culprits(files, verdicts, faults(&world(files, verdicts)));
        }
        if objections.is_empty() {
            return;
        }

        for (place, mut diagnostics) in objections {
            if let (Some(Verdict::Replace(_, copy)), Some(file)) =
                (verdicts.remove(&place), files.get_mut(&place))
            {
                diagnostics.dedup();
                diagnostics.truncate(MAX_REPORTED);
                file.reject(diagnostics, &copy.path);
                file.diagnostics
                    .iter_mut()
                    .for_each(|diagnostic| diagnostic.owner = copy.owner);
            }
        }
    }
}

fn replacements(verdicts: &Verdicts) -> impl Iterator<Item = (&String, &Version<JobFile>)> {
    verdicts.iter().filter_map(|(place, verdict)| {
        if let Verdict::Replace(version, _) = verdict {
            Some((place, version))
        } else {
            None
        }
    })
}

/// Each name that a file defines, with its line.
pub(super) fn defined(file: &JobFile) -> impl Iterator<Item = ((Kind, &str), u32)> {
    let jobs = file
        .jobs
        .iter()
        .map(|job| ((Kind::Job, &**job.name()), job.line()));
    jobs.chain(
        file.objects
            .iter()
            .map(|object| ((object.kind(), &*object.name), object.line)),
    )
}

/// A name stays with the file that has it. An added job never holds one: see [`shadowed`].
fn clashes(files: &Files, verdicts: &Verdicts) -> Objections {
    let (mut holders, mut added) = (HashMap::new(), Vec::new());
    for (place, version) in replacements(verdicts).filter(|(place, _)| !place.starts_with(ADDED)) {
        let before: HashSet<_> = files[place]
            .in_force
            .iter()
            .flat_map(|old| defined(&old.content))
            .map(|(name, _)| name)
            .collect();
        let (kept, new): (Vec<_>, Vec<_>) =
            defined(&version.content).partition(|(name, _)| before.contains(name));
        holders.extend(
            kept.into_iter()
                .map(|(name, line)| (name, (&version.source.path, line))),
        );
        added.extend((!new.is_empty()).then_some((place, &version.source.path, new)));
    }

    let unchanged = files.iter().filter(|(place, _)| {
        !added.is_empty() && !verdicts.contains_key(*place) && !place.starts_with(ADDED)
    });
    for version in unchanged.filter_map(|(_, file)| file.in_force.as_ref()) {
        holders.extend(
            defined(&version.content).map(|(name, line)| (name, (&version.source.path, line))),
        );
    }

    let mut objections = Objections::new();
    for (place, path, names) in added {
        let report = |(name, line): &((Kind, &str), u32)| {
            holders
                .get(name)
                .map(|(other, first)| clash(*name, (path, *line), (other, *first)))
        };
        match names
            .iter()
            .filter_map(report)
            .take(MAX_REPORTED)
            .collect::<Vec<_>>()
        {
            found if found.is_empty() => {
                holders.extend(names.into_iter().map(|(name, line)| (name, (path, line))))
            }
            found => drop(objections.insert(place.clone(), found)),
        }
    }
    objections
}

pub(super) fn clash(
    (kind, name): (Kind, &str),
    (path, line): (&Path, u32),
    (other, first): (&Path, u32),
) -> Diagnostic {
    let help = if kind == Kind::Job {
        "rename one of them, or change the other from here with [override.NAME]"
    } else {
        "rename or remove one of them"
    };
    Diagnostic::error(
        path,
        format!(
            "{kind} `{name}` is already defined in {}:{first}",
            other.display()
        ),
    )
    .on_line(line)
    .help(help)
}

/// The added jobs whose names a file has taken.
pub(super) fn shadowed(world: &World<'_>) -> BTreeSet<JobName> {
    let names = |is_added: bool| {
        let versions = world.iter().filter(move |(place, version)| {
            place.starts_with(ADDED) == is_added && version.source.owner.is_none()
        });
        versions
            .flat_map(|(_, version)| version.content.jobs.iter())
            .map(|job| job.name())
    };
    let added: HashSet<&JobName> = names(true).collect();
    names(false)
        .take_while(|_| !added.is_empty())
        .filter(|name| added.contains(name))
        .cloned()
        .collect()
}

/// The files that would grow the host past `max_jobs`. Users' jobs do not count against root's.
fn excess(files: &Files, verdicts: &Verdicts, most: usize) -> Objections {
    let is_users = |version: &Version<JobFile>| version.source.owner.is_some_and(|uid| uid != 0);
    let growth = |place: &str, version: &Version<JobFile>| {
        version.content.jobs.len().saturating_sub(
            files[place]
                .in_force
                .as_ref()
                .map_or(0, |old| old.content.jobs.len()),
        )
    };
    let world = world(files, verdicts);
    // Root's, and everyone's.
    let mut counts = [0, 0];
    for (place, version) in &world {
        let kept = version.content.jobs.len() - growth(place, version);
        counts[usize::from(is_users(version))..]
            .iter_mut()
            .for_each(|count| *count += kept);
    }

    let mut growing: Vec<_> = replacements(verdicts)
        .filter(|(place, version)| growth(place, version) > 0)
        .collect();
    growing.sort_by_key(|(_, version)| is_users(version));
    let mut objections = Objections::new();
    for (place, version) in growing {
        let (more, counts) = (
            growth(place, version),
            &mut counts[usize::from(is_users(version))..],
        );
        if counts[0] + more <= most {
            counts.iter_mut().for_each(|count| *count += more);
        } else {
            let error = Diagnostic::error(
                &version.source.path,
                format!("with this, the host would have more than its `max_jobs` of {most}"),
            );
            objections.insert(
                place.clone(),
                vec![error.help("remove some jobs, or raise `max_jobs` in cronward.toml")],
            );
        }
    }
    objections
}

/// The new versions that have a fault, or that take away something that is in use.
fn culprits(files: &Files, verdicts: &Verdicts, faults: Vec<Fault>) -> Objections {
    let (mut by_path, mut by_old_name) = (HashMap::new(), HashMap::new());
    for (place, version) in replacements(verdicts).filter(|_| !faults.is_empty()) {
        by_path.insert(version.source.path.display().to_string(), place);
        let objects = files[place]
            .in_force
            .iter()
            .flat_map(|old| &old.content.objects);
        let is_dropped = |name: &(Kind, &str)| {
            version
                .content
                .objects
                .iter()
                .all(|object| (object.kind(), &*object.name) != *name)
        };
        by_old_name.extend(
            objects
                .map(|object| (object.kind(), &*object.name))
                .filter(is_dropped)
                .map(|name| (name, (place, &version.source.path))),
        );
    }

    let mut objections = Objections::new();
    for Fault {
        diagnostic,
        missing,
        ..
    } in &faults
    {
        let remover = missing
            .as_ref()
            .and_then(|(kind, name)| Some((kind, name, by_old_name.get(&(*kind, &**name))?)));
        let (place, diagnostic) = match (by_path.get(&diagnostic.file), remover) {
            (Some(place), _) => (*place, diagnostic.clone()),
            (None, Some((kind, name, (place, path)))) => (
                *place,
                Diagnostic::error(
                    path,
                    format!(
                        "{kind} `{name}` is gone from here, but {} still uses it",
                        diagnostic.file
                    ),
                ),
            ),
            (None, None) => continue,
        };
        objections
            .entry(place.clone())
            .or_default()
            .push(diagnostic);
    }
    objections
}
