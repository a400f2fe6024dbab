//! The one `Job` type that every source becomes, and what is recorded about jobs.

mod alert;
mod cron;
mod diagnostic;
mod policy;
mod resources;
mod run;
mod settings;
mod state;
mod unit;
mod values;

use std::path::PathBuf;
use std::sync::Arc;

pub use alert::{Alert, AlertDraft, Channel, Event, Notification};
pub use cron::{CronLine, Dialect};
pub use diagnostic::{Diagnostic, Excerpt, Severity};
pub use policy::{After, Backoff, CatchUp, Count, OnResume, Retry};
pub use resources::{IoClass, LIMIT_NAMES, Size};
pub use run::{Cause, Change, Outcome, Run, RunId};
pub use settings::{KEYS, Key, Layer, Links, MergedEnvs, Origin, PATH, Setting, Settings};
pub use state::{Failed, Flow, JobState, LastRun, Letter, Pause, Policies, Unlisted};
pub use values::{Account, Argv, Command, Env, Input, Overlap, Shell, one_or_many, string};

use crate::schedule::{Schedule, Timestamp, Zone};

pub type JobName = Arc<str>;

/// The longest name of a job or tag, in bytes.
pub const MAX_NAME: usize = 200;

/// A job with everything resolved: defaults and overrides applied, its zone read.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub name: JobName,
    pub source: Arc<Source>,
    pub line: u32,
    pub schedule: Arc<Schedule>,
    pub zone: Zone,
    pub command: Command,
    /// Shared between jobs that differ only in the fields above.
    pub settings: Arc<Settings>,
}

impl Job {
    /// The first and last instant at which it may run.
    pub fn window(&self) -> (Timestamp, Timestamp) {
        let first = self
            .settings
            .not_before
            .as_ref()
            .map(|bound| bound.first(&self.zone));
        (
            first.unwrap_or_default(),
            self.settings
                .not_after
                .as_ref()
                .map_or(Timestamp::MAX, |bound| bound.last(&self.zone)),
        )
    }

    /// Whether such an end of a run needs attention. Many packaged crontab lines exit with 1 by design.
    pub fn is_trouble(&self, outcome: Outcome, exit_code: Option<i32>) -> bool {
        let is_cron_exit =
            outcome == Outcome::Failure && exit_code.is_some() && self.settings.cron().is_some();
        outcome.is_trouble() && !is_cron_exit
    }
}

/// On all runs of the host together.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub max_running: Option<u64>,
    pub max_starts_per_second: Option<u64>,
}

/// The file that defines a job.
#[derive(Debug, PartialEq)]
pub struct Source {
    pub path: PathBuf,
    /// The user whose own job this is; `None` for a system job, whoever it runs as.
    pub owner: Option<u32>,
}

/// A set of owners: whose jobs someone may see.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Visible {
    pub everyone: bool,
    pub system: bool,
    pub owner: Option<u32>,
}

impl Visible {
    pub const ALL: Self = Self {
        everyone: true,
        system: true,
        owner: None,
    };

    pub fn includes(self, owner: Option<u32>) -> bool {
        self.everyone || owner.map_or(self.system, |owner| self.owner == Some(owner))
    }
}

/// A job as its own file gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Definition {
    pub name: JobName,
    pub line: u32,
    pub schedule: Option<Arc<Schedule>>,
    pub command: Option<Command>,
    pub layer: Arc<Layer>,
}

/// Checks the name of a job or tag.
pub fn check_name(name: &str) -> Result<(), String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.:-".contains(c);
    if name.len() > MAX_NAME {
        Err(format!("a name can be at most {MAX_NAME} characters long"))
    } else if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(allowed) {
        Ok(())
    } else {
        Err(format!(
            "`{name}` is not a valid name; start with a letter or digit, then use those and `_.:-`"
        ))
    }
}
