//! Reading a file wherever it lies and whoever owns it, and telling its kind by its path.

use std::fs::File;
use std::io;
use std::path::Path;

use nix::unistd::Uid;

use super::disk::MAX_FILE;
use super::host_id;
use super::listing::{CRON_D, ETC_CRONTAB, JOB_FILES, USER_TABLES};
use crate::config::{self, Context, HostSettings};
use crate::layout::Layout;
use crate::schedule::Zones;
use crate::sys::{accounts, files};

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

/// Whether a file is in a place that is read, below whichever root.
pub fn is_read(path: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    let is_in = |folder: &&str| path.parent().is_some_and(|parent| parent.ends_with(folder));
    path.ends_with("etc/cronward/cronward.toml")
        || path.ends_with(ETC_CRONTAB)
        || [
            "etc/cronward/jobs.d",
            "lib/cronward/jobs.d",
            "etc/cron.d",
            "spool/cron",
            "spool/cron/crontabs",
        ]
        .iter()
        .any(is_in)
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
    read_host_settings(layout).unwrap_or_default()
}

/// With no file, the defaults.
pub fn read_host_settings(layout: &Layout) -> Result<HostSettings, String> {
    let (path, context) = (
        layout.host_settings(),
        &mut Context {
            zones: &mut Zones::default(),
            host: host_id(),
            account_exists: &mut |_, _| true,
        },
    );
    let text = match read_file(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        text => text.map_err(|error| {
            format!(
                "cannot read {}: {}",
                path.display(),
                crate::sys::describe(&error)
            )
        })?,
    };
    let reading = config::read_host_settings(&path, &text, context);
    reading.content.ok_or_else(|| {
        reading
            .diagnostics
            .first()
            .map(ToString::to_string)
            .unwrap_or_default()
    })
}
