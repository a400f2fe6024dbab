//! TOML text to job definitions and host settings, with every fault in it reported at once.

mod added;
mod fleet;
mod format;
mod host;
mod jobs;
mod objects;
mod reader;
mod schema;
#[cfg(test)]
mod tests;
mod web;

use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use added::{
    added_name, keys_of_added, read_added, read_calendar, write_added, write_calendar,
};
pub use fleet::FleetSettings;
pub use format::format;
pub use host::{HostSettings, Retention, read_host_settings};
pub use jobs::{JobFile, read_job_file};
pub use objects::{Body, Keys, Kind, Object};
pub use schema::{HOST_KEYS, schema};
pub use web::Web;

use crate::job::Diagnostic;
use crate::schedule::Zones;

/// What reading a file needs to know about the host.
pub struct Context<'a> {
    pub zones: &'a mut Zones,
    pub host: HostId,
    /// Whether a user or group of this name exists.
    pub account_exists: &'a mut dyn FnMut(AccountKind, &str) -> bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AccountKind {
    User,
    Group,
}

/// Makes `H` differ between hosts.
#[derive(Clone, Copy, Debug, Default)]
pub struct HostId(u64);

impl HostId {
    /// Cloned machines often share one of the two, so both count.
    pub fn new(machine_id: &[u8], host_name: &[u8]) -> Self {
        Self(xxh3_64_with_seed(
            host_name,
            xxh3_64_with_seed(machine_id.trim_ascii(), 0),
        ))
    }

    /// A fleet job hashes alike on every host.
    pub fn unless_shared(self, settings: &crate::job::Settings) -> Self {
        settings.fleet.map_or(self, |_| Self::default())
    }

    pub fn seed(self, job: &str) -> u64 {
        xxh3_64_with_seed(job.as_bytes(), self.0)
    }
}

/// The outcome of reading a file.
#[derive(Debug)]
pub struct Reading<T> {
    /// `None` if the text has errors. An unknown account is reported but leaves the content whole:
    /// the fault may be the host's, and may pass.
    pub content: Option<T>,
    pub diagnostics: Vec<Diagnostic>,
    pub has_unknown_account: bool,
}

impl<T> Reading<T> {
    pub fn refused(why: Diagnostic) -> Self {
        Self {
            content: None,
            diagnostics: vec![why],
            has_unknown_account: false,
        }
    }
}
