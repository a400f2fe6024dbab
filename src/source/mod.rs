//! The host's files as one set of jobs: finds them, judges them, and keeps the last good version
//! of each in force. The daemon and `cronctl check` share it, so that they cannot disagree.

mod accounts;
pub mod added;
mod catalog;
mod compose;
mod crontabs;
mod disk;
mod fleet;
mod holidays;
mod links;
mod listing;
mod loose;
mod names;
mod overrides;
mod reader;
mod rival;
pub mod spool;
mod takeover;
#[cfg(test)]
mod tests;
mod tracked;
mod trial;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use catalog::Catalog;
pub use loose::{FileKind, host_settings, is_read, read_file, read_host_settings};
pub use takeover::Takeover;
pub use trial::{Proposal, Trial, try_out};

use crate::config::{HostId, HostSettings};
use crate::job::{Alert, Diagnostic, Dialect, Job, JobName};
use crate::layout::Layout;
use crate::schedule::Zone;

/// The last good version of a file.
#[derive(Clone, Debug, PartialEq)]
pub struct GoodCopy {
    pub path: PathBuf,
    pub text: Vec<u8>,
    /// The user whose own table it is.
    pub owner: Option<u32>,
    /// It has a second hard link. This is not stored.
    pub has_other_names: bool,
}

/// By the place that a file fills, such as `jobs.d/backup.toml`, whichever folder it is in.
pub type GoodCopies = HashMap<String, GoodCopy>;

/// By name: the file that defines each, and its keys.
pub type Calendars = std::collections::BTreeMap<Arc<str>, (PathBuf, crate::config::Keys)>;

/// What a look at the files found.
#[derive(Debug, Default)]
pub struct Scan {
    pub host: HostSettings,
    /// The host settings are not in force, though they were or there is a file of them.
    pub host_is_unknown: bool,
    pub zone: Zone,
    pub dialect: Dialect,
    pub alerts: Vec<Arc<Alert>>,
    pub calendars: Calendars,
    /// The crontabs are switched on, and no other daemon has them.
    pub runs_crontabs: bool,
    /// Those of `jobs` whose crontabs have just passed from another cron to cronward.
    pub taken_over: Vec<Job>,
    /// What is left of the takeover, if that has changed.
    pub takeover_left: Option<Takeover>,
    /// The kinds of file whose folder could not be read.
    pub unlisted: Vec<&'static str>,
    /// Why the crontabs are another daemon's to run.
    pub rival: Option<String>,
    /// For each crontab line that was edited, its old name and its new one.
    pub successors: Vec<(JobName, JobName)>,
    /// Jobs that are new or may have changed.
    pub jobs: Vec<Job>,
    pub removed: Vec<JobName>,
    /// In the first scan: the jobs as the last daemon had them, if any file has changed since.
    pub former: Vec<Job>,
    /// Everything that is wrong now, new or not.
    pub diagnostics: Vec<Diagnostic>,
    /// Good copies to store, or with `None` to forget.
    pub copies: Vec<(String, Option<GoodCopy>)>,
    pub interest: Interest,
}

/// What would make another scan worthwhile.
#[derive(Debug, Default)]
pub struct Interest {
    /// Folders in which any change matters.
    pub folders: BTreeSet<PathBuf>,
    /// Single entries of other folders.
    pub entries: BTreeSet<PathBuf>,
    /// Something is wrong that can pass with no file changing: a full disk, a directory service down.
    pub retry: bool,
    /// What is found depends on the date.
    pub is_dated: bool,
}

impl Interest {
    pub fn covers(&self, path: &Path) -> bool {
        self.entries.contains(path)
            || path
                .ancestors()
                .take(2)
                .any(|folder| self.folders.contains(folder))
    }
}

pub fn host_id() -> HostId {
    let host_name = nix::unistd::gethostname().unwrap_or_default();
    HostId::new(
        &std::fs::read("/etc/machine-id").unwrap_or_default(),
        host_name.as_encoded_bytes(),
    )
}

/// The one that the settings choose, else the package's, else Debian's.
pub fn dialect(layout: &Layout, host: &HostSettings) -> Dialect {
    let packaged = || {
        std::fs::read_to_string(layout.default_dialect())
            .ok()?
            .parse()
            .ok()
    };
    host.crontabs.dialect.or_else(packaged).unwrap_or_default()
}

/// Whether a user other than root may have jobs: `cron.allow` decides if it exists, else `cron.deny`.
/// With neither, Debian's cron lets everyone and cronie nobody.
pub fn may_schedule(layout: &Layout, user: &str, dialect: Dialect) -> bool {
    let lists = |name: &str| {
        let text = std::fs::read(layout.root().join("etc").join(name))?;
        Ok(crate::text::lines(&text).any(|line| line.trim_ascii() == user.as_bytes()))
    };
    let is_missing = |error: &std::io::Error| error.kind() == std::io::ErrorKind::NotFound;
    match (lists("cron.allow"), lists("cron.deny")) {
        (Ok(allowed), _) => allowed,
        (Err(error), Ok(denied)) => is_missing(&error) && !denied,
        (Err(allow), Err(deny)) => {
            is_missing(&allow) && is_missing(&deny) && dialect == Dialect::Debian
        }
    }
}
