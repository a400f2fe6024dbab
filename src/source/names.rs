//! Keeps each job name in one file.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use super::tracked::{Tracked, Verdict, Version};
use crate::config::JobFile;
use crate::job::{Definition, Diagnostic};

pub(super) type Files = BTreeMap<String, Tracked<JobFile>>;
pub(super) type Verdicts = BTreeMap<String, Verdict<JobFile>>;

const MAX_REPORTED: usize = 100;

/// Turns down each new version that defines a name which another file holds.
///
/// A file that is turned down keeps its old names, which can turn down another, so this repeats.
pub(super) fn reject_clashes(files: &mut Files, verdicts: &mut Verdicts) {
    loop {
        let clashes = clashes(files, verdicts);
        if clashes.is_empty() {
            return;
        }
        for (key, diagnostics) in clashes {
            if let (Some(Verdict::Replace(_, copy)), Some(file)) =
                (verdicts.remove(&key), files.get_mut(&key))
            {
                file.reject(diagnostics, &copy.path);
            }
        }
    }
}

fn clashes(files: &Files, verdicts: &Verdicts) -> Vec<(String, Vec<Diagnostic>)> {
    // Names that a file had before and keeps come first; only the added ones can lose.
    let mut holders = HashMap::<&str, (&Version<JobFile>, &Definition)>::new();
    let mut added = Vec::new();
    for (key, verdict) in verdicts {
        let Verdict::Replace(version, _) = verdict else {
            continue;
        };
        let before = files[key].in_force.iter().flat_map(|old| &old.content.jobs);
        let before: HashSet<&str> = before.map(|job| &*job.name).collect();
        let (kept, new): (Vec<_>, Vec<_>) = version
            .content
            .jobs
            .iter()
            .partition(|job| before.contains(&*job.name));
        holders.extend(kept.into_iter().map(|job| (&*job.name, (version, job))));
        added.extend((!new.is_empty()).then_some((key, version, new)));
    }
    if added.is_empty() {
        return Vec::new();
    }

    let unchanged = files.iter().filter(|(key, _)| !verdicts.contains_key(*key));
    for version in unchanged.filter_map(|(_, file)| file.in_force.as_ref()) {
        holders.extend(
            version
                .content
                .jobs
                .iter()
                .map(|job| (&*job.name, (version, job))),
        );
    }

    let mut clashes = Vec::new();
    for (key, version, jobs) in added {
        let report = |job: &&Definition| {
            let (other, first) = holders.get(&*job.name)?;
            Some(clash(
                job,
                &version.source.path,
                &other.source.path,
                first.line,
            ))
        };
        match jobs
            .iter()
            .filter_map(report)
            .take(MAX_REPORTED)
            .collect::<Vec<_>>()
        {
            found if found.is_empty() => {
                holders.extend(jobs.into_iter().map(|job| (&*job.name, (version, job))))
            }
            found => clashes.push((key.clone(), found)),
        }
    }
    clashes
}

pub(super) fn clash(
    job: &Definition,
    path: &Path,
    other_path: &Path,
    other_line: u32,
) -> Diagnostic {
    let message = format!(
        "job `{}` is already defined in {}:{other_line}",
        job.name,
        other_path.display()
    );
    let help = "rename one of them, or change the other from here with [override.NAME]";
    Diagnostic::error(path, message)
        .on_line(job.line)
        .help(help)
}
