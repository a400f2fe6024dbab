//! Files that are judged by their text alone, wherever they lie and whoever owns them.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::accounts::Accounts;
use super::catalog::HOST_KEY;
use super::disk::MAX_FILE;
use super::{host_id, names};
use crate::config::{self, Context, HostSettings};
use crate::job::{Diagnostic, JobName};
use crate::layout::Layout;
use crate::schedule::Zones;
use crate::sys::{self, files};

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    files::read_at_most(File::open(path)?, MAX_FILE)
}

/// Whether a settings file that cannot be loaded might keep jobs from running as root.
pub(super) fn may_name_a_user(path: &Path) -> bool {
    let text = files::open_regular(path).and_then(|(file, _)| files::read_at_most(file, MAX_FILE));
    let names_one = |line: &[u8]| {
        !line.trim_ascii().starts_with(b"#") && line.windows(4).any(|word| word == b"user")
    };
    text.map_or_else(
        |_| path.symlink_metadata().is_ok(),
        |text| crate::text::lines(&text).any(names_one),
    )
}

/// The installed host settings, or the defaults if they cannot be read.
pub fn host_settings(layout: &Layout) -> HostSettings {
    let context = &mut Context {
        zones: &mut Zones::default(),
        host: host_id(),
        account_exists: &mut |_, _| true,
    };
    let path = layout.host_settings();
    config::read_host_settings(&path, &read(&path).unwrap_or_default(), context)
        .content
        .unwrap_or_default()
}

/// Judges job files together, and counts their jobs. One named `cronward.toml` is read as host
/// settings, and its `[defaults]` stand in for the installed ones.
pub fn check_files(layout: &Layout, paths: &[PathBuf]) -> (usize, Vec<Diagnostic>) {
    let mut accounts = Accounts::default();
    let account_exists = &mut |kind, name: &str| accounts.exists(kind, name);
    let context = &mut Context {
        zones: &mut Zones::default(),
        host: host_id(),
        account_exists,
    };

    let (settings, job_files): (Vec<_>, Vec<_>) =
        paths.iter().partition(|path| path.ends_with(HOST_KEY));
    let (mut host, mut diagnostics) = (host_settings(layout), Vec::new());
    let mut defined = HashMap::<JobName, (&Path, u32)>::new();
    for path in settings.into_iter().chain(job_files) {
        let unreadable = |error| {
            Diagnostic::error(
                path,
                format!("cannot read this file: {}", sys::describe(&error)),
            )
        };
        let Ok(text) = read(path).map_err(|error| diagnostics.push(unreadable(error))) else {
            continue;
        };
        if path.ends_with(HOST_KEY) {
            let reading = config::read_host_settings(path, &text, context);
            diagnostics.extend(reading.diagnostics);
            host = reading.content.unwrap_or(host);
            continue;
        }

        let reading = config::read_job_file(path, &text, &host.defaults, context);
        diagnostics.extend(reading.diagnostics);
        for job in reading.content.unwrap_or_default().jobs {
            let (first_path, first_line) =
                *defined.entry(job.name.clone()).or_insert((path, job.line));
            diagnostics.extend(
                (first_path != path).then(|| names::clash(&job, path, first_path, first_line)),
            );
        }
    }
    (defined.len(), diagnostics)
}
