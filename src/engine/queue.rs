//! Runs that have been taken on and have yet to start.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::capacity::{Load, Resource, Shortage, is_users};
use super::{Action, Circuit, Engine, JobView, Now, Refusal, RunKey, key, of_job};
use crate::job::{Cause, JobName, Outcome, Overlap, Run, RunId};
use crate::schedule::Timestamp;

/// Root's runs come first, then those of higher priority, then older ones; catching up comes last.
type Rank = (bool, Reverse<i32>, bool, RunId, JobName);

/// A run is looked at again only when its job has changed, its time has come, or it is first in a line.
#[derive(Default)]
pub(super) struct Queue {
    pub runs: BTreeMap<RunKey, Run>,
    /// New or changed since they were last stored. Most start before they have to be.
    pub unsaved: BTreeSet<RunKey>,
    /// Runs that are going and have been told to end.
    pub cancelled: BTreeSet<RunId>,
    /// Something has happened that may let one start.
    pub is_stale: bool,
    changed: BTreeSet<JobName>,
    timers: BTreeSet<(Timestamp, JobName)>,
    /// The runs that wait for nothing but a place.
    lines: BTreeMap<Resource, BTreeSet<Rank>>,
    in_line: BTreeMap<RunId, (Resource, Rank)>,
    /// When the first of some line may get its place with no run ending.
    line_moves: Option<Timestamp>,
}

enum Verdict {
    Start,
    /// Why, and when that may end by itself.
    Wait(String, Option<Timestamp>),
    /// It has to wait for a place, but only until this time.
    Line(Shortage, Option<Timestamp>),
    Drop(Outcome, String),
}

impl Queue {
    pub fn next_look(&self) -> Option<Timestamp> {
        self.timers
            .first()
            .map(|(time, _)| *time)
            .into_iter()
            .chain(self.line_moves)
            .min()
    }

    pub fn first_in_line(&self) -> Option<(Reverse<i32>, RunId, &JobName)> {
        let (_, priority, _, id, name) = self.lines.values().filter_map(BTreeSet::first).min()?;
        Some((*priority, *id, name))
    }

    pub fn job_changed(&mut self, name: &JobName) {
        self.is_stale = true;
        self.changed
            .extend(of_job(&self.runs, name).next().map(|_| name.clone()));
    }

    /// Returns the line that it was in.
    fn leave_line(&mut self, id: RunId) -> Option<Resource> {
        let (resource, rank) = self.in_line.remove(&id)?;
        let line = self.lines.get_mut(&resource)?;
        line.remove(&rank);
        if line.is_empty() {
            self.lines.remove(&resource);
        }
        Some(resource)
    }
}

impl Engine {
    pub(super) fn enqueue(&mut self, run: Run) {
        self.queue.is_stale = true;
        self.queue.changed.insert(run.job.clone());
        self.queue.unsaved.insert(key(&run));
        self.queue.runs.insert(
            key(&run),
            Run {
                outcome: Outcome::Queued,
                started: None,
                ended: None,
                host: None,
                ..run
            },
        );
    }

    pub(super) fn dequeue(&mut self, run: &Run) -> Option<Run> {
        self.queue.leave_line(run.id);
        self.queue.runs.remove(&key(run))
    }

    pub(super) fn dispatch(&mut self, now: Now) {
        self.queue.is_stale |= self.queue.line_moves.is_some_and(|time| time <= now.wall);
        while self
            .queue
            .timers
            .first()
            .is_some_and(|(time, _)| *time <= now.wall)
            && let Some((_, name)) = self.queue.timers.pop_first()
        {
            self.queue.job_changed(&name);
        }
        while std::mem::take(&mut self.queue.is_stale) && !self.stopping {
            let changed = std::mem::take(&mut self.queue.changed);
            self.queue.line_moves = None;
            self.look_at_candidates(now, &changed);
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

    fn rank(&self, run: &Run) -> Rank {
        let priority = self
            .job(&run.job)
            .map_or(0, |view| view.job.settings().priority);
        (
            is_users(run.owner),
            Reverse(priority),
            run.cause == Cause::CatchUp,
            run.id,
            run.job.clone(),
        )
    }

    fn look_at_candidates(&mut self, now: Now, changed: &BTreeSet<JobName>) {
        let of_changed = changed
            .iter()
            .flat_map(|name| of_job(&self.queue.runs, name))
            .map(|run| self.rank(run));
        let mut candidates: BTreeSet<Rank> = of_changed
            .chain(
                self.queue
                    .lines
                    .values()
                    .filter_map(BTreeSet::first)
                    .cloned(),
            )
            .collect();
        let (mut load, mut under_way) = (
            self.load_now(candidates.iter().map(|rank| &rank.4)),
            BTreeMap::new(),
        );

        while let Some((.., id, name)) = candidates.pop_first() {
            let key = (name, id);
            let Some(run) = self.queue.runs.get(&key) else {
                continue;
            };
            let has_one_under_way = *under_way
                .entry(key.0.clone())
                .or_insert_with(|| of_job(&self.queue.runs, &key.0).any(Run::is_under_way));
            let (rank, verdict) = (
                self.rank(run),
                match self.job(&run.job) {
                    Some(view) => view.verdict(now, run, has_one_under_way, &load),
                    None => Verdict::Drop(Outcome::Cancelled, Refusal::NotLoaded.to_string()),
                },
            );

            // Unless this one goes back to it, its line has a new first.
            let left = self.queue.leave_line(id).filter(
                |left| !matches!(&verdict, Verdict::Line(shortage, _) if shortage.of == *left),
            );
            candidates.extend(left.and_then(|left| self.queue.lines.get(&left)?.first().cloned()));
            let Some(run) = self.queue.runs.remove(&key) else {
                continue;
            };
            match verdict {
                Verdict::Start => self.start_waiting(now, run, &mut load),
                Verdict::Drop(outcome, reason) => self.end(now, run.with_outcome(outcome, reason)),
                Verdict::Wait(reason, until) => self.wait_on(run, reason, until),
                Verdict::Line(Shortage { of, reason, until }, expiry) => {
                    self.queue.line_moves = self.queue.line_moves.into_iter().chain(until).min();
                    self.queue
                        .lines
                        .entry(of.clone())
                        .or_default()
                        .insert(rank.clone());
                    self.queue.in_line.insert(id, (of, rank));
                    self.wait_on(run, reason, expiry);
                }
            }
        }
    }

    fn wait_on(&mut self, run: Run, reason: String, until: Option<Timestamp>) {
        self.queue
            .timers
            .extend(until.map(|until| (until, run.job.clone())));
        self.queue
            .unsaved
            .extend((run.reason.as_ref() != Some(&reason)).then(|| key(&run)));
        self.queue.runs.insert(
            key(&run),
            Run {
                reason: Some(reason),
                ..run
            },
        );
    }
}

impl JobView<'_> {
    /// `has_one_under_way`: a run of this job waits to be retried, or for its condition.
    fn verdict(&self, now: Now, run: &Run, has_one_under_way: bool, load: &Load) -> Verdict {
        let settings = self.job.settings();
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

        match self.hindrance(now, run, has_one_under_way) {
            Some((reason, until)) => Verdict::Wait(reason, until.into_iter().chain(expiry).min()),
            None => self
                .engine
                .capacity
                .shortage(now, self.job, load)
                .map_or(Verdict::Start, |shortage| Verdict::Line(shortage, expiry)),
        }
    }

    fn hindrance(
        &self,
        now: Now,
        run: &Run,
        has_one_under_way: bool,
    ) -> Option<(String, Option<Timestamp>)> {
        if let Some(time) = run.not_before.filter(|time| *time > now.wall) {
            return Some((run.reason.clone().unwrap_or_default(), Some(time)));
        }
        // Forcing a run past a pause does not force its retries.
        if let Some(pause) = self.pause().filter(|_| !run.forced || run.attempt > 1) {
            return Some((pause.to_string(), None));
        }

        if let Some(stray) = self.stray(now.wall).filter(|_| !run.forced) {
            return Some((stray.to_string(), Some(stray.until)));
        }

        let is_behind = match (self.job.settings().overlap, run.cause) {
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
        is_behind.then(|| ("waiting for the run before it".into(), None))
    }
}
