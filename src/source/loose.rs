//! Files that are judged by their text alone, wherever they lie and whoever owns them.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::Uid;

use super::catalog::HOST_KEY;
use super::disk::MAX_FILE;
use super::listing::{CRON_D, ETC_CRONTAB, JOB_FILES, USER_TABLES};
use super::reader::Reader;
use super::{Catalog, GoodCopy, dialect, host_id, links, names};
use crate::config::{self, Context, HostSettings, Kind};
use crate::job::{Diagnostic, Dialect};
use crate::layout::Layout;
use crate::schedule::Zones;
use crate::sys::{self, accounts, files};

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Jobs,
    UserTable,
    SystemTable,
}

impl FileKind {
    /// What a file is, as far as its path tells.
    pub fn of(path: &Path) -> Option<Self> {
        let path = std::path::absolute(path).ok()?;
        let folder = path.parent()?;
        if path.extension() == Some("toml".as_ref()) {
            Some(Self::Jobs)
        } else if path.ends_with(ETC_CRONTAB) || folder.ends_with("cron.d") {
            Some(Self::SystemTable)
        } else {
            (folder.ends_with("spool/cron") || folder.ends_with("spool/cron/crontabs"))
                .then_some(Self::UserTable)
        }
    }

    /// The place that a file of this kind would fill. A table outside the spool is the caller's.
    pub fn place(self, path: &Path) -> String {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        match self {
            Self::Jobs => format!("{JOB_FILES}{name}"),
            Self::SystemTable if path.ends_with(ETC_CRONTAB) => ETC_CRONTAB.into(),
            Self::SystemTable => format!("{CRON_D}{name}"),
            Self::UserTable if Self::of(path) == Some(self) => format!("{USER_TABLES}{name}"),
            Self::UserTable => format!(
                "{USER_TABLES}{}",
                accounts::user_name(Uid::current().as_raw())
            ),
        }
    }
}

/// `-` is standard input.
pub fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    if path == "-" {
        files::read_at_most(io::stdin(), MAX_FILE)
    } else {
        files::read_at_most(File::open(path)?, MAX_FILE)
    }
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
    config::read_host_settings(&path, &read_file(&path).unwrap_or_default(), context)
        .content
        .unwrap_or_default()
}

/// Judges files together, and counts their jobs. One named `cronward.toml` is read as host
/// settings, which stand in for the installed ones. Without `kind`, each file's path decides.
pub fn check_files(
    layout: &Layout,
    paths: &[PathBuf],
    kind: Option<FileKind>,
    chosen: Option<Dialect>,
) -> (usize, Vec<Diagnostic>) {
    let (settings, others): (Vec<_>, Vec<_>) =
        paths.iter().partition(|path| path.ends_with(HOST_KEY));
    let (mut reader, mut host, mut diagnostics) = (
        Reader::new(layout.clone()),
        host_settings(layout),
        Vec::new(),
    );
    let (mut defined, mut count, mut versions) = (
        HashMap::<(Kind, String), (&Path, u32)>::new(),
        0,
        Vec::new(),
    );
    for path in settings.into_iter().chain(others) {
        let unreadable = |error| {
            Diagnostic::error(
                path,
                format!("cannot read this file: {}", sys::describe(&error)),
            )
        };
        let Ok(text) = read_file(path).map_err(|error| diagnostics.push(unreadable(error))) else {
            continue;
        };
        if path.ends_with(HOST_KEY) {
            let reading = reader.host_settings(path, &text);
            diagnostics.extend(reading.diagnostics);
            host = reading.content.unwrap_or(host);
            continue;
        }

        let kind = kind.or(FileKind::of(path)).unwrap_or(FileKind::Jobs);
        let copy = GoodCopy {
            path: path.clone(),
            text,
            owner: None,
            has_other_names: false,
        };
        let reading = reader.jobs(
            &kind.place(path),
            &copy,
            &host.defaults,
            chosen.unwrap_or_else(|| dialect(layout, &host)),
        );
        diagnostics.extend(reading.diagnostics);
        let file = reading.content.unwrap_or_default();
        count += file.jobs.len();
        if kind == FileKind::Jobs {
            for ((kind, name), line) in names::defined(&file) {
                let first = *defined.entry((kind, name.into())).or_insert((path, line));
                diagnostics.extend(
                    (first.0 != path).then(|| names::clash((kind, name), (path, line), first)),
                );
            }
            versions.push((kind.place(path), copy.version(file)));
        }
    }

    let needs_others = |file: &config::JobFile| {
        !file.objects.is_empty()
            || file
                .jobs
                .iter()
                .map(|job| &job.layer)
                .chain(&file.overrides)
                .any(|layer| links::links_to_something(layer))
    };
    // After an error, whatever that file defines would seem to be missing too.
    if !diagnostics.iter().any(Diagnostic::is_error)
        && versions
            .iter()
            .any(|(_, version)| needs_others(&version.content))
    {
        let loose = versions
            .iter()
            .map(|(place, version)| (place.as_str(), version))
            .collect();
        diagnostics.extend(Catalog::offline(layout.clone()).try_out(&loose, host));
    }
    (count, diagnostics)
}
