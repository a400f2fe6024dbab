//! The rows of the history.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::JobName;
use crate::schedule::Timestamp;

/// Counts up over a host's life. A run that was prepared and then not needed leaves a gap.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(transparent)]
pub struct RunId(pub u64);

/// In a fleet the last four digits are the number of the host that made the id, or 0 for a run of its own.
/// The others count up, past any that the host has heard of, so ids are in order and never repeat.
impl RunId {
    pub const HOSTS: u64 = 10_000;
    /// From beyond what a host counts to on its own, to within what JavaScript can hold.
    pub const OF_A_FLEET: std::ops::Range<u64> = 100_000_000_000..1 << 52;

    /// Whether it is the id of a fleet job's run.
    pub fn is_shared(self) -> bool {
        Self::OF_A_FLEET.contains(&self.0) && !self.0.is_multiple_of(Self::HOSTS)
    }

    /// The next that the same host makes.
    pub fn next(self) -> Self {
        Self(
            self.0
                + if self.0 < Self::OF_A_FLEET.start {
                    1
                } else {
                    Self::HOSTS
                },
        )
    }

    /// The first from here on that a host may give to a run of its own.
    pub fn local(self) -> Self {
        Self(if self.0 < Self::OF_A_FLEET.start {
            self.0
        } else {
            self.0.next_multiple_of(Self::HOSTS)
        })
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// What became of a due time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Queued,
    Running,
    Success,
    Failure,
    Timeout,
    Cancelled,
    Skipped,
    Missed,
    // Also what an outcome from a later release reads as.
    #[serde(other)]
    Lost,
}

impl Outcome {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failure | Self::Timeout | Self::Lost)
    }

    /// Whether someone should look into it.
    pub fn is_trouble(self) -> bool {
        self.is_failure() || self == Self::Missed
    }
}

/// Why a run was due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Schedule,
    CatchUp,
    Resume,
    Workflow,
    Replay,
    Boot,
    // Also what a cause from a later release reads as: it settles no due time.
    #[serde(other)]
    Trigger,
}

impl Cause {
    /// Whether the run's due time is one of its own job's schedule.
    pub fn is_due_time(self) -> bool {
        matches!(self, Self::Schedule | Self::CatchUp | Self::Resume)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One attempt, or a stretch of due times that did not run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Run {
    pub id: RunId,
    pub job: JobName,
    pub cause: Cause,
    /// In a stretch, the first due time.
    pub due: Timestamp,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub attempt: u32,
    pub outcome: Outcome,
    pub exit_code: Option<i32>,
    /// The signal that ended the main process.
    pub signal: Option<i32>,
    /// Why it did not succeed, or what it is waiting for.
    pub reason: Option<String>,
    /// How many due times the row stands for.
    pub count: u64,
    /// In a stretch, the last due time.
    pub last_due: Option<Timestamp>,
    /// Who triggered or replayed it.
    pub by: Option<String>,
    /// They used force.
    pub forced: bool,
    /// The due time before a calendar moved it.
    pub nominal: Option<Timestamp>,
    /// The id of its workflow run, which is that of the run that began it.
    pub workflow: Option<RunId>,
    /// The attempt, the step or the replayed run that it follows.
    pub parent: Option<RunId>,
    /// The attempt that follows it.
    pub retry: Option<RunId>,
    /// When it began to wait, if it had to.
    pub queued: Option<Timestamp>,
    /// The end of its backoff, or when its condition is next tried.
    pub not_before: Option<Timestamp>,
    /// When its condition was first not met.
    pub unmet_since: Option<Timestamp>,
    /// The pool that it has a place in.
    pub pool: Option<std::sync::Arc<str>>,
    /// The uid whose own job this is; null for a system job.
    pub owner: Option<u32>,
    /// User and system time of all processes that were waited for.
    pub cpu_seconds: Option<f64>,
    /// The resident size of the largest of them.
    pub peak_memory_bytes: Option<u64>,
    /// How much the job printed, kept or not.
    pub output_bytes: Option<u64>,
    /// The host that took it, if it is a fleet job's.
    pub host: Option<std::sync::Arc<str>>,
}

impl Run {
    pub fn new(id: RunId, job: JobName, owner: Option<u32>, cause: Cause, due: Timestamp) -> Self {
        Self {
            id,
            job,
            cause,
            due,
            started: None,
            ended: None,
            attempt: 1,
            outcome: Outcome::Queued,
            exit_code: None,
            signal: None,
            reason: None,
            count: 1,
            last_due: None,
            by: None,
            forced: false,
            nominal: None,
            workflow: None,
            parent: None,
            retry: None,
            queued: None,
            not_before: None,
            unmet_since: None,
            pool: None,
            owner,
            cpu_seconds: None,
            peak_memory_bytes: None,
            output_bytes: None,
            host: None,
        }
    }

    /// Whether it has begun, and so counts as running even while it waits: for a retry, or for its condition.
    pub fn is_under_way(&self) -> bool {
        self.attempt > 1 || self.unmet_since.is_some()
    }

    pub fn with_outcome(self, outcome: Outcome, reason: impl Into<String>) -> Self {
        Self {
            outcome,
            reason: Some(reason.into()),
            ..self
        }
    }
}

/// Something that was done to a job or happened to the host: a pause, a trigger, a step of the clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub time: Timestamp,
    pub job: Option<JobName>,
    /// The uid whose own job this is; null for a system job.
    pub owner: Option<u32>,
    pub what: String,
    /// The user who did it; null if it was not done through the socket.
    pub by: Option<String>,
}
