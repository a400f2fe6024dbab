//! What is remembered about a job from one daemon to the next.
//!
//! Stored as JSON. A field that is added needs a default, and none may change its meaning: the
//! release before and the release after both read it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outcome, RunId};
use crate::schedule::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobState {
    /// A hash of the schedule that `mark` belongs to; 0 while the job is off.
    pub timetable: u64,
    /// A hash of what else decides its times: the zone, and what `H` stands for.
    pub placement: u64,
    /// When that schedule came into force.
    pub anchor: Timestamp,
    /// Every due time up to here is accounted for.
    pub mark: Timestamp,
    /// Where `mark` stood before the clock was set back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed: Option<Timestamp>,
    /// When the last run ended, or the last due time was left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_since: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Box<Pause>>,
    /// The `paused` key as last loaded: only a change of it pauses or resumes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub loaded_paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<Box<LastRun>>,
    /// No file defines the job any more.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gone: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PauseInfo")]
pub struct Pause {
    pub since: Timestamp,
    /// Who paused the job; null if its file did, or the takeover from cron.
    pub by: Option<String>,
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
}
