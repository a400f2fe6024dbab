//! What is remembered from one daemon to the next.
//!
//! Stored as JSON. A field that is added needs a default, and none may change its meaning: the
//! release before and the release after both read it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Deref, DerefMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{JobName, Outcome, Run, RunId, Stray};
use crate::schedule::Timestamp;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobState {
    /// A hash of the text of the schedule.
    pub timetable: u64,
    /// A hash of all else that decides the due times; 0 while the job is off.
    pub placement: u64,
    /// When that schedule came into force.
    pub anchor: Timestamp,
    /// Every due time up to here is accounted for.
    pub mark: Timestamp,
    /// When the last run ended, or the last due time was left out.
    pub idle_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub last: Option<Box<LastRun>>,
    /// The `paused` key as last loaded: only a change of it pauses or resumes.
    #[serde(skip_serializing_if = "is_default")]
    pub loaded_paused: bool,
    /// No file defines the job any more.
    #[serde(skip_serializing_if = "is_default")]
    pub gone: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub more: More,
}

/// The state that most jobs never have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policies {
    /// Where `mark` stood before the clock was set back.
    pub passed: Option<Timestamp>,
    pub holds: Vec<Pause>,
    /// The newest due time that a pause skipped, for `on_resume`.
    pub skipped_by_pause: Option<Timestamp>,
    /// The due time that `cronctl skip` leaves out, and who asked.
    pub skip: Option<(Timestamp, String)>,
    /// Runs in a row that failed for good.
    pub failures: u32,
    pub breaker_opened: Option<Timestamp>,
    /// Runs that count towards `max_runs`.
    pub runs: u64,
    /// Due times in a row that were skipped since a run was still going.
    pub overlaps: u32,
    pub letters: Vec<Letter>,
    /// For `late_after`: the last success, or when the watch began.
    pub succeeded: Option<Timestamp>,
    pub is_late: bool,
    /// When each throttled alert last told of each event, by `ALERT/EVENT`.
    pub told: BTreeMap<String, Timestamp>,
    /// The alerts that have told of trouble since the last success.
    pub troubled: BTreeSet<String>,
    /// What `history = false` has left out.
    pub unlisted: Unlisted,
    /// The newest triggers that came with an idempotency key, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub keys: Vec<Keyed>,
    #[serde(skip_serializing_if = "is_default")]
    pub stray: Option<Stray>,
}

impl Policies {
    /// Adds those of `holds` whose name is free.
    pub fn restore(&mut self, holds: &[Pause]) {
        for pause in holds {
            if self.holds.iter().all(|newer| newer.hold != pause.hold) {
                self.holds.push(pause.clone());
            }
        }
    }
}

/// [`Policies`] that take no memory while they are all at their defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct More(Option<Box<Policies>>);

impl More {
    pub fn shrink(&mut self) {
        self.0.take_if(|policies| is_default(&**policies));
    }
}

impl PartialEq for More {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Deref for More {
    type Target = Policies;

    fn deref(&self) -> &Policies {
        static NONE: std::sync::LazyLock<Policies> = std::sync::LazyLock::new(Policies::default);
        self.0.as_deref().unwrap_or(&NONE)
    }
}

impl DerefMut for More {
    fn deref_mut(&mut self) -> &mut Policies {
        self.0.get_or_insert_default()
    }
}

/// One reason for a job to stand still. Each is lifted on its own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PauseInfo")]
#[serde(default)]
pub struct Pause {
    /// Its name; null for the plain pause.
    pub hold: Option<String>,
    /// It holds every job on the host.
    pub all: bool,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    /// Who paused the job; null if its file did, or the takeover from cron.
    pub by: Option<String>,
    pub reason: Option<String>,
    /// Why cron was not running the job, if the takeover paused it.
    pub dormant: Option<String>,
}

/// The newest run that ended or was missed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastRun {
    pub id: RunId,
    pub outcome: Outcome,
    pub time: Timestamp,
    pub exit_code: Option<i32>,
    pub reason: Option<String>,
    /// How it and the few before it ended, oldest first.
    #[serde(default)]
    pub recent: Vec<Outcome>,
    /// How long successful runs take: an average in which the newer ones weigh more.
    pub typical_seconds: Option<f64>,
    /// When a run last succeeded.
    pub succeeded: Option<Timestamp>,
}

/// Runs in a row that failed for good, and that nobody has replayed or dismissed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Letter {
    /// The newest of them.
    pub run: Run,
    /// The oldest.
    pub first: RunId,
    pub count: u64,
    /// The others, as far as they are remembered; oldest first.
    #[serde(default)]
    pub earlier: Vec<Failed>,
    /// The job has not succeeded since, so its next failure joins these.
    pub open: bool,
}

/// What it takes to replay one of them.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "FailedRun")]
pub struct Failed {
    pub id: RunId,
    pub due: Timestamp,
    pub outcome: Outcome,
    pub workflow: Option<RunId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Keyed {
    pub hash: u64,
    pub run: RunId,
    pub time: Timestamp,
}

/// Runs that are only counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Unlisted {
    pub success: u64,
    pub skipped: u64,
}

/// A workflow run that has steps to come.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Flow {
    pub first: JobName,
    pub due: Timestamp,
    /// The steps that have begun, with how each ended and its last run.
    pub steps: BTreeMap<JobName, Option<(Outcome, RunId)>>,
}
