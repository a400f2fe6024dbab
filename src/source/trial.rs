//! Files that are not installed, tried out in the places that they would fill. They are judged by
//! their text alone, wherever they lie and whoever owns them.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::catalog::HOST_KEY;
use super::listing::objection;
use super::names::{self, World};
use super::reader::Reader;
use super::{Catalog, FileKind, GoodCopy, dialect, host_settings, read_file};
use crate::config::HostSettings;
use crate::job::{Diagnostic, Dialect, Job, Severity};
use crate::layout::Layout;
use crate::sys;

#[derive(Default)]
pub struct Proposal {
    /// Each file, with the path that decides its place. One named `cronward.toml` is host settings.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// Instead of what the paths say.
    pub kind: Option<FileKind>,
    pub dialect: Option<Dialect>,
    /// Installed files in these folders are gone, unless they are among `files`.
    pub replaced: Vec<PathBuf>,
    /// The files have to fit in with the installed ones, not only be sound in themselves.
    pub is_for_this_host: bool,
}

#[derive(Default)]
pub struct Trial {
    /// The jobs that the files define.
    pub own: Vec<Job>,
    /// Those, and the others that the files change.
    pub touched: Vec<Job>,
    /// What is wrong with the installed files.
    pub installed_problems: Vec<Diagnostic>,
    /// All jobs on the host, without the files and with them.
    pub before: Vec<Job>,
    pub after: Vec<Job>,
    pub host: HostSettings,
    pub diagnostics: Vec<Diagnostic>,
}

pub fn try_out(layout: &Layout, proposal: &Proposal) -> Trial {
    let (settings, others): (Vec<_>, Vec<_>) = proposal
        .files
        .iter()
        .partition(|(_, dest)| dest.ends_with(HOST_KEY));
    let (mut reader, mut host, mut diagnostics, mut versions) = (
        Reader::new(layout.clone()),
        host_settings(layout),
        Vec::new(),
        Vec::new(),
    );
    for (path, dest) in settings.into_iter().chain(others) {
        let unreadable = |error| {
            Diagnostic::error(
                path,
                format!("cannot read this file: {}", sys::describe(&error)),
            )
        };
        let Ok(text) = read_file(path).map_err(|error| diagnostics.push(unreadable(error))) else {
            continue;
        };
        if dest.ends_with(HOST_KEY) {
            let reading = reader.host_settings(path, &text);
            diagnostics.extend(reading.diagnostics);
            host = reading.content.unwrap_or(host);
            continue;
        }

        let kind = proposal
            .kind
            .or(FileKind::of(dest))
            .unwrap_or(FileKind::Jobs);
        let (mut place, dialect) = (
            kind.place(dest),
            proposal.dialect.unwrap_or_else(|| dialect(layout, &host)),
        );
        if let Some(why) = objection(&place, dialect, false).filter(|_| proposal.is_for_this_host) {
            diagnostics.push(Diagnostic::error(
                dest,
                format!("this file would be ignored: {why}"),
            ));
        }
        let copy = GoodCopy {
            path: path.clone(),
            text,
            owner: None,
            has_other_names: false,
        };
        let reading = reader.jobs(&place, &copy, &host.defaults, dialect);
        diagnostics.extend(reading.diagnostics);
        // Files from several folders can have one name.
        while versions.iter().any(|(taken, _)| *taken == place) {
            place.push('+');
        }
        versions.push((place, copy.version(reading.content.unwrap_or_default())));
    }

    let loose: World<'_> = versions
        .iter()
        .map(|(place, version)| (place.as_str(), version))
        .collect();
    let own: HashSet<&Path> = proposal
        .files
        .iter()
        .map(|(path, _)| path.as_path())
        .collect();
    let mut catalog = Catalog::offline(layout.clone());
    let installed = catalog.scan();
    let (mut after, between) = catalog.compose_with(&loose, &proposal.replaced, &host, |world| {
        let others = world.iter().filter(|(place, _)| {
            proposal.is_for_this_host
                && !loose.contains_key(*place)
                && !place.starts_with(super::listing::ADDED)
        });
        clashes(
            others
                .chain(&loose)
                .filter(|(place, _)| super::listing::is_toml(place))
                .map(|(_, version)| *version),
        )
    });

    // After an error, whatever that file defines would seem to be missing too.
    if !diagnostics.iter().any(Diagnostic::is_error) {
        let known: HashSet<&Diagnostic> = installed.diagnostics.iter().collect();
        let is_ours = |found: &Diagnostic| {
            own.contains(Path::new(&found.file)) && found.severity == Severity::Error
        };
        diagnostics.extend(between.into_iter().filter(|found| {
            is_ours(found) || (proposal.is_for_this_host && !known.contains(found))
        }));
    }
    let is_own = |job: &Job| own.contains(job.source().path.as_path());
    let own: Vec<Job> = after.iter().filter(|job| is_own(job)).cloned().collect();
    let names: HashSet<&str> = own.iter().map(|job| &**job.name()).collect();
    after.retain(|job| is_own(job) || !names.contains(&**job.name()));
    let old: HashMap<&str, &Job> = installed
        .jobs
        .iter()
        .map(|job| (&**job.name(), job))
        .collect();
    let touched = after
        .iter()
        .filter(|job| is_own(job) || old.get(&**job.name()) != Some(job))
        .cloned()
        .collect();
    Trial {
        own,
        touched,
        installed_problems: installed.diagnostics,
        before: installed.jobs,
        after,
        host,
        diagnostics,
    }
}

fn clashes<'a>(
    versions: impl Iterator<Item = &'a super::tracked::Version<crate::config::JobFile>>,
) -> Vec<Diagnostic> {
    let (mut holders, mut found) = (HashMap::new(), Vec::new());
    for version in versions {
        for (name, line) in names::defined(&version.content) {
            let here = (version.source.path.as_path(), line);
            let first = *holders.entry(name).or_insert(here);
            found.extend((first != here).then(|| names::clash(name, here, first)));
        }
    }
    found
}
