//! What the methods reply.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::views::*;
use crate::job::{self, Change, Diagnostic, JobName, Letter, Run, RunId};
use crate::schedule::Timestamp;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StatusReply {
    pub version: String,
    pub pid: u32,
    pub started: Timestamp,
    /// The host's zone.
    pub timezone: String,
    pub stopping: bool,
    /// The host is in a fleet, or has jobs that need one.
    #[serde(default)]
    pub fleet: bool,
    /// The counts and problems are of only the caller's own jobs.
    pub own_jobs_only: bool,
    pub jobs: usize,
    pub paused: usize,
    pub running: usize,
    pub queued: usize,
    pub dead_letters: usize,
    /// The pauses that hold every job.
    pub maintenance: Vec<job::Pause>,
    /// How many jobs are late, or have a last run that failed, timed out, was missed or was lost.
    pub failing: usize,
    /// The first of those, and of the jobs that the takeover from cron paused.
    pub attention: Vec<JobSummary>,
    /// The job that runs next.
    pub next: Option<JobSummary>,
    /// What the daemon itself cannot do at present. Jobs keep running.
    pub degraded: Vec<String>,
    /// Errors and warnings about files.
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListReply {
    pub jobs: Vec<JobSummary>,
    /// There is another page.
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShowReply {
    pub job: JobSummary,
    /// The schedule in English.
    pub words: String,
    pub upcoming: Vec<Timestamp>,
    pub waiting: Vec<Run>,
    /// How many of its last 100 attempts have succeeded or failed, and how many succeeded.
    pub recent_runs: usize,
    pub recent_successes: usize,
    pub settings: Vec<ShownSetting>,
    /// Every job of its workflow, up to 200; none if it has none.
    pub workflow: Vec<Step>,
    /// Its own keys, if the caller may store it anew with Add.
    pub stored: Option<serde_json::Map<String, serde_json::Value>>,
    /// It was added to be removed after its last run.
    pub transient: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PauseReply {
    pub changed: bool,
    /// With "all", only those that are running.
    pub jobs: Vec<PausedJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TriggerReply {
    pub run: Run,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CancelReply {
    pub changed: bool,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WaitReply {
    /// The runs that were waited for.
    pub runs: Vec<RunId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HistoryReply {
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangesReply {
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LogsReply {
    pub run: RunId,
    pub job: JobName,
    /// How many bytes before this piece were not kept.
    pub omitted: u64,
    /// Standard output and standard error together, in Base64.
    pub data: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReloadReply {
    /// Whether this reload was the one to change a job; the daemon also reloads by itself.
    pub changed: bool,
    pub jobs: usize,
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CrontabReply {
    /// In Base64; null if there is no table.
    pub text: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangedReply {
    pub changed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SkipReply {
    pub changed: bool,
    pub jobs: Vec<SkippedJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DeadLettersReply {
    pub letters: Vec<Letter>,
    /// Older ones are left out.
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DismissReply {
    pub changed: bool,
    pub runs: Vec<RunId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobsReply {
    pub changed: bool,
    /// Those that changed.
    pub jobs: Vec<JobName>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AddReply {
    pub changed: bool,
    pub job: JobSummary,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct EventsReply {
    /// A run that has begun to wait, started or ended.
    pub run: Option<Run>,
    pub change: Option<Change>,
    /// How many events are left out here, since the caller did not keep up.
    pub lost: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct MetricsReply {
    pub text: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ForecastReply {
    pub from: Timestamp,
    /// Earlier than asked for if there are too many rows; the next page begins there.
    pub until: Timestamp,
    /// In order of due time. Their ids mean nothing outside this reply.
    pub runs: Vec<Run>,
    /// Rows that are left out, if one due time has more than the limit.
    pub omitted: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TimelineReply {
    pub from: Timestamp,
    pub until: Timestamp,
    pub lanes: Vec<Lane>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CalendarsReply {
    pub calendars: Vec<CalendarInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FleetReply {
    /// This host's.
    pub name: String,
    pub connected: bool,
    /// Why it is not.
    pub trouble: Option<String>,
    /// The NATS server that it is connected to.
    pub server: Option<String>,
    /// How many messages were malformed, replayed or unknown, since the daemon started.
    pub refused: u64,
    /// In order of name.
    pub hosts: Vec<FleetHost>,
    pub differences: Vec<Difference>,
}

impl LogsReply {
    pub fn bytes(&self) -> Result<Vec<u8>, super::Error> {
        STANDARD
            .decode(&self.data)
            .map_err(|error| format!("garbled output: {error}").into())
    }
}
