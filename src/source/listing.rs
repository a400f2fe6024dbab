//! Which files of the job folders count, and why the others do not.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Interest;
use crate::job::{Diagnostic, Severity};
use crate::layout::Layout;
use crate::sys::{self, trust};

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

/// The job files by the place that each fills; `None` if a folder could not be read.
pub(super) fn job_files(
    layout: &Layout,
    interest: &mut Interest,
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::new();
    for folder in [layout.package_jobs(), layout.admin_jobs()] {
        let paths = list(&folder, layout.root(), interest).map_err(|error| {
            let message = format!("cannot list this folder: {}", sys::describe(&error));
            diagnostics
                .push(Diagnostic::error(&folder, message).help("the jobs stay as they were"));
        });

        for path in paths.ok()? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if let Some((severity, why)) = ignored(&name) {
                diagnostics.push(Diagnostic::new(severity, &path, format!("ignored: {why}")));
            } else if let Some(replaced) = files.insert(format!("jobs.d/{name}"), path.clone()) {
                let message = format!("ignored: replaced by {}", path.display());
                diagnostics.push(Diagnostic::new(Severity::Note, &replaced, message));
            }
        }
    }
    Some(files)
}

/// The entries of a folder, in order; none if it is missing.
pub(super) fn list(
    folder: &Path,
    root: &Path,
    interest: &mut Interest,
) -> io::Result<Vec<PathBuf>> {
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
            paths.sort();
            Ok(paths)
        }
    }
}

fn ignored(name: &str) -> Option<(Severity, &'static str)> {
    let extension = name.rfind('.').map_or("", |dot| &name[dot..]);
    if name.starts_with('.') {
        Some((Severity::Note, "its name starts with a dot"))
    } else if name.starts_with('#')
        || name.ends_with('~')
        || LEFTOVERS.iter().any(|end| extension.starts_with(end))
    {
        Some((
            Severity::Note,
            "by its name, it is a leftover of an editor or a package",
        ))
    } else if extension != ".toml" {
        Some((Severity::Warning, "its name does not end in .toml"))
    } else {
        None
    }
}
