//! Runs that have been taken on and have yet to start.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::capacity::{Load, is_users};
use super::{Action, Circuit, Engine, JobView, Now, Refusal, RunKey, key};
use crate::job::{Cause, JobName, Outcome, Overlap, Run, RunId};
use crate::schedule::Timestamp;

#[derive(Default)]
pub(super) struct Queue {
    pub runs: BTreeMap<RunKey, Run>,
    /// New or changed since they were last stored. Most start before they have to be.
    pub unsaved: BTreeSet<RunKey>,
    /// Runs that are going and have been told to end.
    pub cancelled: BTreeSet<RunId>,
    /// Something has happened that may let one start.
    pub is_stale: bool,
    pub next_look: Option<Timestamp>,
}

enum Verdict {
    Start,
    /// Why, and when that may end by itself.
    Wait(String, Option<Timestamp>),
    Drop(Outcome, String),
}

impl Engine {
    pub(super) fn enqueue(&mut self, run: Run) {
        self.queue.is_stale = true;
        self.queue.unsaved.insert(key(&run));
        self.queue.runs.insert(
            key(&run),
            Run {
                outcome: Outcome::Queued,
                started: None,
                ended: None,
                ..run
            },
        );
    }

    pub(super) fn dequeue(&mut self, run: &Run) -> Option<Run> {
        self.queue.runs.remove(&key(run))
    }

    pub(super) fn dispatch(&mut self, now: Now) {
        self.queue.is_stale |= self.queue.next_look.is_some_and(|look| look <= now.wall);
        while std::mem::take(&mut self.queue.is_stale) && !self.stopping {
            self.queue.next_look = None;
            if !self.queue.runs.is_empty() {
                self.look_at_each(now);
            }
        }

        for key in std::mem::take(&mut self.queue.unsaved) {
            let Some(run) = self.queue.runs.get_mut(&key) else {
                continue;
            };
            run.queued.get_or_insert(now.wall);
            self.actions.push(Action::Wait(run.clone()));
            // With the mark that its due time has moved.
            self.actions.extend(
                self.slots
                    .get(&key.0)
                    .map(|slot| Action::Save(key.0.clone(), Some(slot.state.clone()))),
            );
        }
    }

    /// Root's runs come first, then those of higher priority, then older ones; catching up comes last.
    fn look_at_each(&mut self, now: Now) {
        let rank = |run: &Run| {
            let priority = self
                .job(&run.job)
                .map_or(0, |view| view.job.settings.priority);
            (
                is_users(run.owner),
                Reverse(priority),
                run.cause == Cause::CatchUp,
                run.id,
                run.job.clone(),
            )
        };
        let mut order: Vec<_> = self.queue.runs.values().map(rank).collect();
        order.sort_unstable();
        let under_way: BTreeSet<JobName> = self
            .queue
            .runs
            .values()
            .filter(|run| run.is_under_way())
            .map(|run| run.job.clone())
            .collect();

        let mut load = self.load_now();
        for (.., id, name) in order {
            let key = (name, id);
            let Some(run) = self.queue.runs.get(&key) else {
                continue;
            };
            let verdict = match self.job(&run.job) {
                Some(view) => view.verdict(now, run, under_way.contains(&run.job), &load),
                None => Verdict::Drop(Outcome::Cancelled, Refusal::NotLoaded.to_string()),
            };

            match (verdict, self.queue.runs.remove(&key)) {
                (Verdict::Start, Some(run)) => self.start_waiting(now, run, &mut load),
                (Verdict::Drop(outcome, reason), Some(run)) => {
                    self.end(now, run.with_outcome(outcome, reason))
                }
                (Verdict::Wait(reason, until), Some(mut run)) => {
                    self.queue.next_look = self.queue.next_look.into_iter().chain(until).min();
                    if run.reason.as_ref() != Some(&reason) {
                        run.reason = Some(reason);
                        self.queue.unsaved.insert(key.clone());
                    }
                    self.queue.runs.insert(key, run);
                }
                (_, None) => {}
            }
        }
    }
}

impl JobView<'_> {
    /// `has_one_under_way`: a run of this job waits to be retried, or for its condition.
    fn verdict(&self, now: Now, run: &Run, has_one_under_way: bool, load: &Load) -> Verdict {
        let settings = &self.job.settings;
        if !settings.enabled {
            return Verdict::Drop(Outcome::Cancelled, Refusal::Disabled.to_string());
        }
        if let (Circuit::Open(until), false) =
            (self.circuit(now.wall), run.forced || run.attempt > 1)
        {
            return Verdict::Drop(Outcome::Skipped, Refusal::BreakerOpen(until).to_string());
        }

        let ttl = settings.queue.ttl.filter(|_| !run.is_under_way());
        let expiry = ttl.map(|ttl| run.queued.unwrap_or(now.wall) + ttl.0);
        if let Some(ttl) = ttl.filter(|_| run.queued.is_some() && expiry <= Some(now.wall)) {
            return Verdict::Drop(
                Outcome::Skipped,
                format!("it waited for longer than its ttl of {ttl}"),
            );
        }

        match self.hindrance(now, run, has_one_under_way, load) {
            Some((reason, until)) => Verdict::Wait(reason, until.into_iter().chain(expiry).min()),
            None => Verdict::Start,
        }
    }

    fn hindrance(
        &self,
        now: Now,
        run: &Run,
        has_one_under_way: bool,
        load: &Load,
    ) -> Option<(String, Option<Timestamp>)> {
        if let Some(time) = run.not_before.filter(|time| *time > now.wall) {
            return Some((run.reason.clone().unwrap_or_default(), Some(time)));
        }
        // Forcing a run past a pause does not force its retries.
        if let Some(pause) = self.pause().filter(|_| !run.forced || run.attempt > 1) {
            return Some((pause.to_string(), None));
        }

        let is_behind = match (self.job.settings.overlap, run.cause) {
            (Overlap::Allow, Cause::CatchUp) => {
                let is_earlier = |other: &Run| other.cause == Cause::CatchUp && other.due < run.due;
                self.running().any(is_earlier)
                    || (has_one_under_way
                        && self
                            .waiting()
                            .any(|other| other.is_under_way() && is_earlier(other)))
            }
            (Overlap::Allow, _) => false,
            _ => self.running().next().is_some() || (has_one_under_way && !run.is_under_way()),
        };
        if is_behind {
            return Some(("waiting for the run before it".into(), None));
        }
        self.engine.capacity.shortage(now, self.job, load)
    }
}
