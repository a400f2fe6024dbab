//! Which files count, and why the others do not.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Interest;
use super::spool::Spool;
use crate::job::{Diagnostic, Dialect, Severity};
use crate::layout::Layout;
use crate::sys::{self, trust};

/// What the places of each kind of file start with. A crontab's place also starts its jobs' names.
pub(super) const JOB_FILES: &str = "jobs.d/";
pub(super) const ADDED: &str = "added/";
pub(super) const CRON_D: &str = "cron.d/";
pub(super) const USER_TABLES: &str = "crontab/";
pub(super) const ETC_CRONTAB: &str = "etc/crontab";

pub(super) fn is_toml(place: &str) -> bool {
    place.starts_with(JOB_FILES) || place.starts_with(ADDED)
}

const LEFTOVERS: [&str; 10] = [
    ".dpkg-",
    ".ucf-",
    ".rpm",
    ".bak",
    ".orig",
    ".old",
    ".sw",
    ".tmp",
    ".disabled",
    ".off",
];

pub(super) struct Listing<'a> {
    layout: &'a Layout,
    interest: &'a mut Interest,
    diagnostics: &'a mut Vec<Diagnostic>,
    /// By the place that each fills.
    pub files: BTreeMap<String, PathBuf>,
    /// The kinds of file whose folder could not be read.
    pub unknown: Vec<&'static str>,
}

impl<'a> Listing<'a> {
    pub fn of_job_files(
        layout: &'a Layout,
        interest: &'a mut Interest,
        diagnostics: &'a mut Vec<Diagnostic>,
    ) -> Self {
        let mut listing = Self {
            layout,
            interest,
            diagnostics,
            files: BTreeMap::new(),
            unknown: Vec::new(),
        };
        for (kind, folder) in [
            (JOB_FILES, layout.package_jobs()),
            (JOB_FILES, layout.admin_jobs()),
            (ADDED, layout.added_jobs()),
        ] {
            listing.add(kind, &folder, Dialect::default(), false);
        }
        listing
    }

    /// `lsb_names` is Debian's `cron -l`.
    pub fn add_crontabs(&mut self, spool: &Spool, lsb_names: bool) {
        self.files
            .insert(ETC_CRONTAB.into(), self.layout.etc_crontab());
        self.add(CRON_D, &self.layout.cron_d(), spool.dialect, lsb_names);
        self.add(USER_TABLES, &spool.folder, spool.dialect, lsb_names);
    }

    fn add(&mut self, kind: &'static str, folder: &Path, dialect: Dialect, lsb_names: bool) {
        let paths = list(folder, self.layout.root(), self.interest).unwrap_or_else(|error| {
            // Only root may list these, and anyone may run `cronctl check`.
            let is_private =
                [USER_TABLES, ADDED].contains(&kind) && error.kind() == ErrorKind::PermissionDenied;
            let severity = if is_private {
                Severity::Note
            } else {
                Severity::Error
            };
            self.diagnostics.push(Diagnostic::new(
                severity,
                folder,
                format!("cannot list this folder: {}", sys::describe(&error)),
            ));
            self.interest.retry = true;
            self.unknown.push(kind);
            Vec::new()
        });

        for path in paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let (severity, path, why) = match (
                objection(&format!("{kind}{name}"), dialect, lsb_names),
                leftover(&name),
            ) {
                (Some(_), Some(why)) => (Severity::Note, path.clone(), why.into()),
                (Some(why), None) => (Severity::Warning, path.clone(), why.into()),
                (None, _) => match self.files.insert(format!("{kind}{name}"), path.clone()) {
                    Some(replaced) => (
                        Severity::Note,
                        replaced,
                        format!("replaced by {}", path.display()),
                    ),
                    None => continue,
                },
            };
            self.diagnostics
                .push(Diagnostic::new(severity, &path, format!("ignored: {why}")));
        }
    }
}

/// Why a file in this place does not count.
pub(super) fn objection(place: &str, dialect: Dialect, lsb_names: bool) -> Option<&'static str> {
    let name = place.rsplit('/').next()?;
    let is_plain = || {
        name.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    match dialect {
        _ if is_toml(place) => (name.starts_with(['.', '#']) || !name.ends_with(".toml"))
            .then_some("its name does not end in .toml"),
        // Debian's crontab stages a table as tmp.XXXXXX.
        _ if place.starts_with(USER_TABLES) => {
            (cronie_ignores(name) || name.starts_with("tmp.")).then_some("its name is no user's")
        }
        Dialect::Debian if lsb_names => (!is_lsb_name(name))
            .then_some("its name breaks the LSB's rules, which `cron -l` asks for"),
        Dialect::Debian => {
            (!is_plain()).then_some("cron takes only names of letters, digits, `_` and `-`")
        }
        Dialect::Cronie => cronie_ignores(name).then_some("cronie passes over such names"),
    }
}

/// The entries of a folder, in order; none if it is missing.
fn list(folder: &Path, root: &Path, interest: &mut Interest) -> io::Result<Vec<PathBuf>> {
    let route = trust::follow(folder, root);
    interest.add(route.entries);
    let entries = route.end.and_then(|end| {
        let entries = fs::read_dir(&end)?;
        interest.folders.insert(end);
        entries
            .map(|entry| Ok(folder.join(entry?.file_name())))
            .collect::<io::Result<Vec<_>>>()
    });
    match entries {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
        Ok(mut paths) => {
            paths.sort_unstable_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
            Ok(paths)
        }
    }
}

/// Why nobody will miss a file of this name.
fn leftover(name: &str) -> Option<&'static str> {
    let extension = name.rfind('.').map_or("", |dot| &name[dot..]);
    let is_leftover = name.starts_with('#')
        || name.ends_with('~')
        || LEFTOVERS.iter().any(|end| extension.starts_with(end));
    match name.starts_with('.') {
        true => Some("its name starts with a dot"),
        false => is_leftover.then_some("by its name, it is a leftover of an editor or a package"),
    }
}

fn cronie_ignores(name: &str) -> bool {
    name.starts_with(['.', '#'])
        || ["~", ".rpmnew", ".rpmsave", ".rpmorig"]
            .iter()
            .any(|end| name.ends_with(end))
}

/// A plain lower-case name, or one under a domain, such as `example.com-backup`.
fn is_lsb_name(name: &str) -> bool {
    let is_made_of = |part: &str, extra: &str| {
        part.chars()
            .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || extra.contains(c))
    };
    let is_under_domain = name.rsplit_once('-').is_some_and(|(domain, last)| {
        !last.is_empty()
            && is_made_of(last, "")
            && domain
                .split('-')
                .all(|part| !part.is_empty() && is_made_of(part, "_."))
    });
    match is_under_domain {
        true => !name.ends_with("dpkg-old") && !name.ends_with("dpkg-dist"),
        false => !name.starts_with('-') && is_made_of(name, "-"),
    }
}
