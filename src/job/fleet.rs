//! The keys of a job that several hosts share, and what those hosts have to agree on.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::policy::span;
use super::values::{choice, read_with, string};
use super::{Change, Flow, Job, JobName, JobState, MAX_NAME, Run, RunId};
use crate::schedule::{Calendar, Span, Timestamp};

/// A host whose clock is further from NATS's takes no part.
pub const MAX_SKEW: Duration = Duration::from_secs(300);
const SHORTEST_LEASE: Span = Span::secs(2);
const LONGEST_LEASE: Span = Span::secs(86_400);

read_with! {
    Fleet => |value| choice(value, &[("one", Fleet::One)]);
    LeaseTime => |value| span(value).and_then(LeaseTime::new);
    Worker => |value| string(value).and_then(Worker::new);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fleet {
    One,
}

/// How long a lease lasts. All that hangs on it is a share of this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct LeaseTime(pub Span);

impl LeaseTime {
    pub(super) const USUAL: Self = Self(Span::secs(60));

    fn new(span: Span) -> Result<Self, String> {
        (SHORTEST_LEASE.0..=LONGEST_LEASE.0)
            .contains(&span.0)
            .then_some(Self(span))
            .ok_or_else(|| format!("expected {SHORTEST_LEASE} to {LONGEST_LEASE}"))
    }

    pub fn whole(self) -> Duration {
        self.0.0
    }

    pub fn renewed_after(self) -> Duration {
        self.whole() / 4
    }

    /// By when a fenced run has ended. The rest allows for SIGKILL to act, and for clocks' rates.
    pub fn fenced_after(self) -> Duration {
        self.whole() * 9 / 10
    }

    /// The longest that a run gets to end by itself before that.
    pub fn notice(self) -> Duration {
        self.whole() / 5
    }
}

/// The name of a queue that outside workers pull. It is also that of a NATS consumer.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Worker(pub Arc<str>);

impl Worker {
    fn new(name: &str) -> Result<Self, String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        ((1..=MAX_NAME).contains(&name.len()) && name.bytes().all(allowed))
            .then(|| Self(name.into()))
            .ok_or_else(|| "expected a name of letters, digits, `_` and `-`".into())
    }
}

/// One decision about a fleet job, or about a workflow of them, with all that holds after it.
///
/// NATS keeps these as JSON, and hosts a release apart read them. As in [`JobState`], a field that is
/// added needs a default; any other change needs a new `format`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    pub format: u32,
    /// The job, or the first of the workflow.
    pub ledger: JobName,
    /// Counts the ledger's pages from 1.
    pub number: u64,
    pub author: Life,
    /// A lease was due for renewal.
    #[serde(skip)]
    pub renews: bool,
    pub state: SharedState,
    /// The rows that the decision finished.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<Run>,
    /// Likewise, those that `history = false` only counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub counted: Vec<Run>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
}

/// What the engine knows of a ledger's jobs, apart from their definitions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SharedState {
    pub jobs: BTreeMap<JobName, JobState>,
    /// The definition that each job's state was last fitted to, and since when its host had that.
    pub fitted: BTreeMap<JobName, (Digest, Timestamp)>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<Run>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub running: Vec<Lease>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub flows: BTreeMap<RunId, Flow>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stretches: Vec<Run>,
}

impl SharedState {
    pub fn active(&self) -> impl Iterator<Item = &Run> {
        self.running
            .iter()
            .map(|lease| &lease.run)
            .chain(&self.waiting)
    }
}

/// A run that is going, as long as its host keeps saying so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub run: Run,
    pub holder: Life,
    /// The number of the page that last renewed it.
    pub renewed: u64,
    pub lasts: LeaseTime,
    pub fence: Fence,
    /// Why its holder is to end it.
    pub cancel: Option<String>,
    /// How it has ended, if its host no longer has all that is needed to decide what follows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<Run>>,
}

impl Lease {
    /// How long the run may go on after a renewal at `time`.
    pub fn allows(&self, time: Timestamp) -> Duration {
        let spared = match self.fence {
            Fence::BeforeLeaseEnds => Duration::ZERO,
            // This clock may be behind NATS's, and another ahead of it.
            Fence::At(until) => (until - self.lasts.whole() - 2 * MAX_SKEW).since(time),
            Fence::Never => Duration::from_secs(u32::MAX.into()),
        };
        spared.max(self.lasts.fenced_after())
    }
}

/// When a keeper ends a run whose lease is not renewed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fence {
    BeforeLeaseEnds,
    /// The job starts nowhere else until then.
    At(Timestamp),
    Never,
}

/// A host, from one loss of its runs' records to the next. It is drawn at random, since names can repeat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life(pub u64);

/// Tells definitions of a job apart, and gives nothing of them away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Digest(pub u64);

impl Job {
    /// Of the keys that are given, so that a release with more keys agrees; and of the zone's rules,
    /// since hosts with other tzdata would find other due times.
    pub fn digest(&self) -> Digest {
        const WEEK: usize = 7 * 86_400;
        let settings = self.settings();
        let mut keys = settings.values();
        keys.retain(|(key, _)| settings.is_given(key));
        let zone = self.schedule().own_zone().unwrap_or(self.zone());
        let offsets = (1_767_225_600..2_082_758_400)
            .step_by(WEEK)
            .map(|time| zone.offset(time));
        let days = settings
            .links
            .calendar
            .as_deref()
            .map(Calendar::fingerprint);
        let all = json!([
            self.schedule().text(),
            self.command(),
            keys,
            Vec::from_iter(offsets),
            days
        ]);

        let hash = ring::digest::digest(&ring::digest::SHA256, all.to_string().as_bytes());
        Digest(
            hash.as_ref()
                .first_chunk()
                .copied()
                .map_or(0, u64::from_le_bytes),
        )
    }
}

/// What a host says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub name: Arc<str>,
    pub life: Life,
    pub version: String,
    /// It is neither stopping nor under `pause --all`.
    pub is_taking: bool,
    /// How often it says so.
    pub interval: Span,
    /// Its jobs, by their ledgers.
    pub ledgers: Arc<BTreeMap<JobName, BTreeMap<JobName, Digest>>>,
    /// Those of them that have `enabled = false`.
    #[serde(default)]
    pub off: BTreeSet<JobName>,
}

/// A run that may be going though the engine does not have it, such as one that was given up as lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stray {
    pub run: RunId,
    pub host: Arc<str>,
    pub until: Timestamp,
}

impl std::fmt::Display for Stray {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (run, host, until) = (self.run, &self.host, self.until.whole_second());
        write!(f, "run {run} may still be on {host}, until {until} at most")
    }
}

/// A host's copy of a ledger, as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LedgerCopy {
    /// NATS's number for the last message that was read, whether or not it was a page.
    pub sequence: u64,
    pub page: u64,
    pub state: SharedState,
}
