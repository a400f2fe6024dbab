//! The one `Job` type that every source becomes, and what is recorded about jobs.

mod alert;
mod cron;
mod definitions;
mod diagnostic;
mod fleet;
mod name;
mod policy;
mod resources;
mod run;
mod settings;
mod state;
mod unit;
mod values;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use wildmatch::WildMatch;

pub use alert::{Alert, AlertDraft, Channel, Event, Notification};
pub use cron::{CronLine, Dialect};
pub use definitions::{Definition, Definitions, Packed};
pub use diagnostic::{Diagnostic, Excerpt, Severity};
pub use fleet::{
    Digest, Fence, Lease, LeaseTime, LedgerCopy, Life, MAX_SKEW, Page, Presence, SharedState,
    Stray, Worker,
};
pub use name::{JobName, MAX_NAME, check_name};
pub use policy::{After, Backoff, CatchUp, Count, OnResume, Retry};
pub use resources::{IoClass, LIMIT_NAMES, Size};
pub use run::{Cause, Change, Outcome, Run, RunId};
pub use settings::{KEYS, Key, Layer, Links, MergedEnvs, Origin, PATH, Setting, Settings};
pub use state::{Failed, Flow, JobState, Keyed, LastRun, Letter, Pause, Policies, Unlisted};
pub use values::{Account, Argv, Command, Env, Input, Overlap, Shell, one_or_many, string};

use crate::schedule::{Schedule, Timeline, Timestamp, Zone};

/// A job with everything resolved: defaults and overrides applied, its zone read. Cheap to clone.
#[derive(Clone)]
pub struct Job {
    file: Arc<ComposedFile>,
    index: u32,
}

/// One file's definitions, with what the rest of the host adds to them.
pub struct ComposedFile {
    pub definitions: Arc<Definitions>,
    pub source: Arc<Source>,
    /// For each job. Those that differ only in name, schedule and command share theirs.
    pub settings: Box<[Arc<Settings>]>,
    /// By index, for the jobs whose schedule is not the one in their definition.
    pub schedules: BTreeMap<u32, Schedule>,
}

impl ComposedFile {
    /// Each definition as a job; `None` if nothing gives it a schedule or a command.
    pub fn into_jobs(self) -> impl Iterator<Item = Option<Job>> {
        let file = Arc::new(self);
        (0..file.definitions.len() as u32).map(move |index| {
            let job = Job {
                file: Arc::clone(&file),
                index,
            };
            (job.any_schedule().is_some()
                && (job.has_own_command()
                    || job.shared_command().is_some()
                    || job.settings().worker.is_some()))
            .then_some(job)
        })
    }
}

impl PartialEq for Job {
    fn eq(&self, other: &Self) -> bool {
        (Arc::ptr_eq(&self.file, &other.file) && self.index == other.index)
            || (self.line() == other.line() && self.means_the_same_as(other))
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job")
            .field(self.name())
            .field(self.schedule())
            .field(&self.command())
            .field(self.settings())
            .finish()
    }
}

impl Job {
    fn definition(&self) -> Packed<'_> {
        self.file.definitions.get(self.index as usize)
    }

    pub fn name(&self) -> &JobName {
        self.definition().name()
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.file.source
    }

    pub fn line(&self) -> u32 {
        self.definition().line()
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.file.settings[self.index as usize]
    }

    pub fn zone(&self) -> &Zone {
        &self.settings().links.zone
    }

    fn any_schedule(&self) -> Option<&Schedule> {
        self.file
            .schedules
            .get(&self.index)
            .or(self.definition().schedule())
    }

    pub fn schedule(&self) -> &Schedule {
        self.any_schedule()
            .expect("a job is made only if it has a schedule")
    }

    /// That of an override or of the defaults, if it is the one in force.
    fn shared_command(&self) -> Option<&Command> {
        let strongest = self
            .settings()
            .layers
            .iter()
            .rfind(|layer| layer.command.is_some())?;
        strongest.command.as_ref().filter(|_| {
            matches!(strongest.origin, Origin::Override { .. }) || !self.definition().has_command()
        })
    }

    pub fn has_own_command(&self) -> bool {
        self.definition().has_command()
    }

    /// For a job with a `worker`, words that say so.
    pub fn command(&self) -> Command {
        let by_worker =
            |queue: &Worker| Command::Shell(format!("(worker {})", queue.0).as_bytes().into());
        self.settings()
            .worker
            .as_ref()
            .map(by_worker)
            .or_else(|| self.shared_command().cloned())
            .or_else(|| self.definition().command())
            .expect("a job is made only if it has a command")
    }

    /// Whether it differs from `other` at most in its line.
    pub fn means_the_same_as(&self, other: &Self) -> bool {
        self.name() == other.name()
            && self.source() == other.source()
            && self.schedule() == other.schedule()
            && self.settings() == other.settings()
            && (self.shared_command().is_some()
                || self.definition().packed_command() == other.definition().packed_command())
    }

    /// Whether it is a fleet job.
    pub fn is_shared(&self) -> bool {
        self.settings().fleet.is_some()
    }

    /// Whether it would run at other times in another zone.
    pub fn depends_on_zone(&self) -> bool {
        let settings = self.settings();
        let mut bounds = settings.not_before.iter().chain(&settings.not_after);
        self.schedule().depends_on_zone()
            || bounds.any(|bound| bound.is_local())
            || settings
                .links
                .calendar
                .as_ref()
                .is_some_and(|calendar| calendar.zone.is_none())
    }

    /// Its due times, if it is first loaded at `start`.
    pub fn timeline_from(&self, start: Timestamp) -> Timeline<'_> {
        let timeline = Timeline::starting(self.schedule(), self.zone(), start);
        Timeline {
            anchor: self.anchor(timeline.anchor),
            ..timeline
        }
    }

    /// What `@every` counts from: `own`, or what all hosts agree on.
    pub fn anchor(&self, own: Timestamp) -> Timestamp {
        if self.is_shared() {
            Timestamp::default()
        } else {
            own
        }
    }

    /// The first and last instant at which it may run.
    pub fn window(&self) -> (Timestamp, Timestamp) {
        let first = self
            .settings()
            .not_before
            .as_ref()
            .map(|bound| bound.first(self.zone()));
        (
            first.unwrap_or_default(),
            self.settings()
                .not_after
                .as_ref()
                .map_or(Timestamp::MAX, |bound| bound.last(self.zone())),
        )
    }

    /// Whether such an end of a run needs attention. Many packaged crontab lines exit with 1 by design.
    pub fn is_trouble(&self, outcome: Outcome, exit_code: Option<i32>) -> bool {
        let is_cron_exit =
            outcome == Outcome::Failure && exit_code.is_some() && self.settings().cron().is_some();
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

/// The jobs that someone may see: those of a set of owners, and of those perhaps only some.
#[derive(Clone, Debug, Default)]
pub struct Visible {
    pub everyone: bool,
    pub system: bool,
    pub owner: Option<u32>,
    pub names: Option<Arc<WildMatch>>,
}

impl Visible {
    pub const ALL: Self = Self {
        everyone: true,
        system: true,
        owner: None,
        names: None,
    };

    /// With no `name`, it is about a file or the host.
    pub fn includes(&self, name: Option<&JobName>, owner: Option<u32>) -> bool {
        (self.everyone || owner.map_or(self.system, |owner| self.owner == Some(owner)))
            && self
                .names
                .as_ref()
                .is_none_or(|glob| name.is_some_and(|name| glob.matches(name)))
    }

    pub fn has_job(&self, job: &Job) -> bool {
        self.includes(Some(job.name()), job.source().owner)
    }

    pub fn has_run(&self, run: &Run) -> bool {
        self.includes(Some(&run.job), run.owner)
    }
}
