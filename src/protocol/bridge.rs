//! What the daemon and `cronward-fleet` say to each other. It is private to a release.
//!
//! The bridge calls [`ATTACH`], and from then on either side sends frames when it likes. The bridge
//! says [`News::Up`] at most once on a connection, so nothing from before a cut can be taken for new.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::FleetSettings;
use crate::job::{JobName, Presence, RunId};
use crate::schedule::Timestamp;

pub const ATTACH: &str = "io.cronward.fleet.Attach";
/// Counts a message that a relay has refused. Its one parameter is `why`.
pub const REFUSE: &str = "io.cronward.fleet.Refuse";
/// Far more than a page that NATS would take, so that one which is too large can be refused in words.
pub const MAX_FRAME: usize = 16 << 20;
/// The bridge says something at least this often.
pub const PULSE: Duration = Duration::from_secs(2);

/// From the daemon.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Comes first. The file may have errors, and the daemon has its last good version.
    Settings(Box<FleetSettings>),
    /// The ledger, and the last of its messages that the daemon has.
    Follow(JobName, u64),
    Leave(JobName),
    Offer(JobName, u64, Arc<str>),
    Announce(Presence),
    /// The workers' queues that have to exist.
    Queues(Vec<Arc<str>>),
    /// Get output from the host with this name.
    Fetch(u64, Arc<str>, OutputWanted),
    Supply(u64, Result<Output, String>),
}

/// From the bridge.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Up {
        number: u64,
        server: String,
    },
    Down(String),
    Pulse,
    /// A ledger's messages come in order, with none left out that NATS still has. Number 0 means that it has none.
    Message(JobName, u64, String),
    Answered(JobName, Option<String>),
    Host {
        number: u64,
        text: String,
        age: Duration,
    },
    Refused(String),
    Wanted(u64, OutputWanted),
    Fetched(u64, Result<Output, String>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct OutputWanted {
    pub run: RunId,
    pub offset: u64,
    pub tail: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Output {
    pub omitted: u64,
    /// In Base64.
    pub data: String,
}

/// The standard input of a relay, which stands in for an outside worker.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    pub settings: FleetSettings,
    pub queue: Arc<str>,
    pub task: Task,
}

/// What a worker pulls.
#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    pub run: RunId,
    pub job: JobName,
    pub due: Timestamp,
    pub attempt: u32,
    pub metadata: Map<String, Value>,
    pub report: String,
    pub patience_seconds: f64,
}
