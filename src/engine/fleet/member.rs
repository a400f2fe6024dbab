//! A ledger's jobs as this host defines them, and the engine that they make with its state.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::engine::clock::set_back;
use crate::engine::{Engine, Now, key};
use crate::job::{Digest, Job, JobName, JobState, Lease, Pause, RunId, SharedState};
use crate::schedule::Timestamp;

/// No host that takes runs has a clock this far ahead, so such a mark is from a date that was wrong.
const FAR_AHEAD: Duration = Duration::from_secs(86_400);

/// A job of a ledger, as this host defines it.
#[derive(Clone)]
pub(super) struct Member {
    pub job: Job,
    pub digest: Digest,
    /// The uptime, since the date may have been wrong then.
    loaded: Duration,
    former: Option<Job>,
    past: Past,
}

/// What a job takes along when it joins a ledger or leaves one.
#[derive(Clone, Default)]
pub(super) struct Past {
    holds: Vec<Pause>,
    mark: Timestamp,
}

impl Past {
    pub fn of(state: &JobState) -> Self {
        Self {
            holds: state.more.holds.clone(),
            mark: state.mark,
        }
    }

    pub fn restore(&self, state: &mut JobState) {
        (state.more.holds, state.mark) = (self.holds.clone(), state.mark.max(self.mark));
    }
}

impl Member {
    pub fn new(now: Now, job: Job, old: Option<Self>, past: Past) -> Self {
        let same = old.as_ref().filter(|old| old.job.means_the_same_as(&job));
        let digest = same.map_or_else(|| job.digest(), |old| old.digest);
        match old {
            Some(old) if old.digest == digest => Self { job, past, ..old },
            old => Self {
                job,
                digest,
                loaded: now.uptime,
                former: old.map(|old| old.job),
                past,
            },
        }
    }

    fn since(&self, now: Now) -> Timestamp {
        let exactly = now.wall - now.uptime.saturating_sub(self.loaded);
        Timestamp::from_micros(exactly.micros() / 1000 * 1000)
    }

    /// Only the newest definition is fitted, or hosts that differ would undo each other's work for ever.
    pub fn is_newer_than(&self, now: Now, state: &SharedState) -> bool {
        let fitted = state.fitted.get(self.job.name());
        fitted.is_none_or(|(digest, since)| *digest != self.digest && *since < self.since(now))
    }
}

/// An engine that is only read.
pub(super) fn view(now: Now, state: &SharedState, members: &[Member]) -> Engine {
    let mut engine = resume(now, state, members, RunId(0)).0;
    engine.actions = Vec::new();
    engine
}

/// With the definitions that its jobs are then fitted to.
pub(super) fn resume(
    now: Now,
    state: &SharedState,
    members: &[Member],
    first_id: RunId,
) -> (Engine, BTreeMap<JobName, (Digest, Timestamp)>) {
    let (mut engine, mut fitted) = (
        Engine::new(now, state.jobs.clone(), RunId(0)),
        state.fitted.clone(),
    );
    engine.next_run = first_id;
    engine.workflows.flows = state.flows.clone();
    engine.stretches = state
        .stretches
        .iter()
        .map(|row| (row.job.clone(), row.clone()))
        .collect();
    engine.queue.runs = state
        .waiting
        .iter()
        .map(|run| (key(run), run.clone()))
        .collect();
    for Lease { run, cancel, .. } in &state.running {
        engine.running.insert(key(run), run.clone());
        engine
            .queue
            .cancelled
            .extend(cancel.as_ref().map(|_| run.id));
    }

    for member in members {
        let (name, then) = (
            member.job.name(),
            Now {
                wall: member.since(now),
                ..now
            },
        );
        engine.update(name, |own| {
            if !state.jobs.contains_key(name) {
                member.past.restore(own);
            }
            if own.mark > now.wall + FAR_AHEAD {
                set_back(own, now.wall, FAR_AHEAD);
            }
        });
        if member.is_newer_than(now, state) {
            engine.fit(then, member.former.as_ref(), member.job.clone());
            fitted.insert(name.clone(), (member.digest, then.wall));
        } else {
            engine.put_as_it_stands(then, member.job.clone());
        }
    }
    (engine, fitted)
}
