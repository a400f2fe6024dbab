//! Jobs as clients see them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::job::{JobName, LastRun, Outcome, Pause, RunId, Unlisted};
use crate::schedule::Timestamp;

/// A job at a glance.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobSummary {
    pub name: JobName,
    /// The file that defines it.
    pub source: String,
    pub line: u32,
    /// Several expressions are joined with "; ".
    pub schedule: String,
    pub timezone: String,
    /// Its words joined by spaces, if it has no shell.
    pub command: String,
    /// It is a line of a crontab.
    pub crontab: bool,
    /// Each due time runs on one of the hosts that have it.
    #[serde(default)]
    pub fleet: bool,
    /// Who it runs as.
    pub user: String,
    pub enabled: bool,
    pub paused: bool,
    /// The first of its holds.
    pub pause: Option<Pause>,
    pub holds: Vec<Pause>,
    /// The next due time, which a paused job will skip.
    pub next: Option<Timestamp>,
    pub running: Vec<RunId>,
    pub waiting: Vec<RunId>,
    pub last: Option<LastRun>,
    /// The due time that was last given to Skip.
    pub skips: Option<Timestamp>,
    /// Those that count towards `max_runs`.
    pub counted_runs: u64,
    /// It is late, or its last run needs attention.
    pub failing: bool,
    /// Runs in a row that failed for good.
    pub failures: u32,
    /// "closed", "open" or "half-open"; null if it has none.
    pub breaker: Option<String>,
    /// When an open breaker allows a trial run.
    pub breaker_until: Option<Timestamp>,
    /// It has not succeeded within `late_after`.
    pub late: bool,
    /// The runs that `history = false` has only counted.
    pub unlisted: Unlisted,
    pub description: Option<String>,
    pub tags: Vec<String>,
}

/// One key of a job.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShownSetting {
    pub key: String,
    /// As JSON text, since its type depends on the key.
    pub value: String,
    /// The places that give it, weakest first; none for a built-in default.
    pub from: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PausedJob {
    pub name: JobName,
    pub changed: bool,
    /// What holds it now.
    pub holds: Vec<Pause>,
    /// The next few due times.
    pub upcoming: Vec<Timestamp>,
    pub running: Vec<RunId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SkippedJob {
    pub name: JobName,
    /// The due time that is left out; null if there is none.
    pub due: Option<Timestamp>,
    pub next: Option<Timestamp>,
}

/// What a list can be narrowed to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum JobCondition {
    Failing,
    Paused,
    Running,
    Queued,
    Off,
    Ok,
}

/// A job in a workflow.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub name: JobName,
    pub after: Vec<Prerequisite>,
    /// "running", or how its last run ended.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Prerequisite {
    pub job: JobName,
    /// "success", "failure", "skipped" or "any".
    pub ending: String,
}

/// One job on a timeline.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Lane {
    pub job: JobName,
    pub bars: Vec<Bar>,
    /// There are too many rows, and those before this are left out.
    pub cut: Option<Timestamp>,
}

/// One or more rows that begin close together, named for the one that matters most.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Bar {
    pub from: Timestamp,
    pub until: Timestamp,
    /// Null for a run that is still to come.
    pub outcome: Option<Outcome>,
    pub run: Option<RunId>,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CalendarInfo {
    pub name: String,
    /// The file that defines it.
    pub source: String,
    /// It was stored through the socket, and can be changed there.
    pub stored: bool,
    pub settings: serde_json::Map<String, serde_json::Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FleetHost {
    pub name: String,
    pub alive: bool,
    /// It is alive, and neither stopping nor under a pause of all its jobs.
    pub taking: bool,
    pub seen: Timestamp,
    pub version: String,
    /// How many fleet jobs it has.
    pub jobs: usize,
    /// How many runs it has going, of the jobs that this host has too.
    pub running: usize,
}

/// A job that living hosts define in more than one way.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Difference {
    pub job: JobName,
    pub versions: Vec<Version>,
}

/// One way to define a job.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "JobVersion")]
pub struct Version {
    pub hosts: Vec<std::sync::Arc<str>>,
}
