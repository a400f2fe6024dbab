//! The circuit breaker: after too many failures in a row, a job rests, and then gets one trial run.

use super::{Engine, JobView, Now};
use crate::job::{Job, Outcome, Policies};
use crate::schedule::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Circuit {
    Closed,
    /// Until this time.
    Open(Timestamp),
    HalfOpen,
}

impl JobView<'_> {
    pub fn circuit(&self, now: Timestamp) -> Circuit {
        match self
            .job
            .settings()
            .breaker
            .zip(self.state.more.breaker_opened)
        {
            None => Circuit::Closed,
            Some((breaker, opened)) if now < opened + breaker.cooldown.0 => {
                Circuit::Open(opened + breaker.cooldown.0)
            }
            Some(_) => Circuit::HalfOpen,
        }
    }
}

/// Counts a run's last attempt. Returns whether that opened a breaker that was closed.
pub(super) fn count(state: &mut Policies, job: &Job, outcome: Outcome, now: Timestamp) -> bool {
    if outcome == Outcome::Success {
        (state.failures, state.breaker_opened) = (0, None);
    }
    if !outcome.is_failure() {
        return false;
    }

    state.failures = state.failures.saturating_add(1);
    let trips = job
        .settings()
        .breaker
        .is_some_and(|breaker| state.failures >= breaker.failures);
    std::mem::replace(&mut state.breaker_opened, trips.then_some(now)).is_none() && trips
}

impl Engine {
    /// Closes a job's breaker. Returns whether that changed anything.
    pub fn reset(&mut self, now: Now, name: &str, by: &str) -> bool {
        self.catch_up_with(now);
        let Some(view) = self
            .job(name)
            .filter(|view| view.job.settings().breaker.is_some() && view.state.more.failures > 0)
        else {
            return false;
        };
        let name = &view.job.name().clone();
        self.update(name, |state| {
            (state.more.failures, state.more.breaker_opened) = (0, None)
        });
        self.note(now, Some(name), "breaker reset", Some(by));
        self.plan(name);
        true
    }
}
