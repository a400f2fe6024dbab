//! Whether a new run is taken on. Runs of every cause pass here.

use std::fmt;
use std::sync::Arc;

use super::{Action, Circuit, Engine, JobView, Now};
use crate::job::{CatchUp, Cause, Outcome, Overlap, Pause, Run, RunId, Stray};
use crate::schedule::Timestamp;

/// Why a run is not taken on.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NotLoaded,
    Stopping,
    Disabled,
    Paused(Box<Pause>),
    SkippedBy(String),
    OutsideWindow,
    OffCalendar(Arc<str>),
    BreakerOpen(Timestamp),
    OnTrial,
    Spent(u64),
    StillRunning(RunId),
    QueueFull(usize),
    Stray(Stray),
}

impl Refusal {
    /// Whether `--force` overrules it.
    pub fn yields_to_force(&self) -> bool {
        matches!(
            self,
            Self::Paused(_)
                | Self::OutsideWindow
                | Self::OffCalendar(_)
                | Self::BreakerOpen(_)
                | Self::OnTrial
                | Self::Stray(_)
        )
    }

    pub(super) fn is_overlap(&self) -> bool {
        matches!(self, Self::StillRunning(_) | Self::QueueFull(_))
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotLoaded => write!(f, "no file defines the job"),
            Self::Stopping => write!(f, "the daemon is stopping"),
            Self::Disabled => write!(f, "switched off by `enabled = false`"),
            Self::Paused(pause) => pause.fmt(f),
            Self::SkippedBy(by) => write!(f, "left out by {by} with `cronctl skip`"),
            Self::OutsideWindow => write!(f, "outside `not_before` and `not_after`"),
            Self::OffCalendar(name) => write!(f, "not allowed by the calendar {name}"),
            Self::BreakerOpen(until) => {
                write!(f, "its breaker is open until {}", until.whole_second())
            }
            Self::OnTrial => write!(f, "its breaker is half-open, and the trial run is not over"),
            Self::Spent(most) => write!(f, "it has had its `max_runs` of {most}"),
            Self::StillRunning(id) => write!(f, "run {id} is still going"),
            Self::Stray(stray) => stray.fmt(f),
            Self::QueueFull(depth) => write!(f, "its queue of {depth} is full"),
        }
    }
}

impl JobView<'_> {
    /// The first thing that keeps a run of this cause and due time from being taken on at `now`.
    pub(super) fn refusal(
        &self,
        now: Timestamp,
        cause: Cause,
        due: Timestamp,
        force: bool,
    ) -> Option<Refusal> {
        let (settings, more) = (self.job.settings(), &self.state.more);
        let time = if cause.is_due_time() { due } else { now };
        let (first, last) = self.job.window();
        let calendar = settings
            .links
            .calendar
            .as_ref()
            .filter(|calendar| !calendar.allows(time, self.job.zone()));

        let refusals = [
            (!settings.enabled).then_some(Refusal::Disabled),
            calendar
                .and(settings.calendar.as_ref())
                .map(|name| Refusal::OffCalendar(Arc::clone(&name.0))),
            // A step is part of something that has begun, so a pause only holds it.
            self.pause()
                .filter(|_| cause != Cause::Workflow)
                .map(|pause| Refusal::Paused(Box::new(pause.clone()))),
            more.skip
                .as_ref()
                .filter(|(skipped, _)| cause.is_due_time() && *skipped == due)
                .map(|(_, by)| Refusal::SkippedBy(by.clone())),
            (!(first..=last).contains(&time)).then_some(Refusal::OutsideWindow),
            match self.circuit(now) {
                Circuit::Open(until) => Some(Refusal::BreakerOpen(until)),
                Circuit::HalfOpen => self.active().next().map(|_| Refusal::OnTrial),
                Circuit::Closed => None,
            },
            self.stray(now)
                .filter(|_| cause != Cause::Workflow)
                .cloned()
                .map(Refusal::Stray),
            self.crowding(now, cause, due),
            settings
                .max_runs
                .filter(|most| {
                    cause != Cause::Replay && more.runs + self.active().count() as u64 >= most.0
                })
                .map(|most| Refusal::Spent(most.0)),
        ];
        refusals
            .into_iter()
            .flatten()
            .find(|refusal| !(force && refusal.yields_to_force()))
    }

    pub(super) fn stray(&self, now: Timestamp) -> Option<&Stray> {
        self.state
            .more
            .stray
            .as_ref()
            .filter(|stray| now < stray.until && self.job.settings().overlap != Overlap::Allow)
    }

    /// Runs that catch up are bounded on their own, and never keep a later run from being taken on.
    fn crowding(&self, now: Timestamp, cause: Cause, due: Timestamp) -> Option<Refusal> {
        let settings = self.job.settings();
        let counts = |run: &&Run| run.cause != Cause::CatchUp;
        let overlap = match (settings.overlap, cause) {
            (_, Cause::CatchUp) => return None,
            // Each workflow run needs its own run of a step.
            (Overlap::Skip, Cause::Workflow) if !settings.is_given("overlap") => Overlap::Queue,
            (Overlap::Skip, Cause::Schedule) if self.is_behind_for_catching_up(now, due) => {
                Overlap::Queue
            }
            (overlap, _) => overlap,
        };
        match overlap {
            Overlap::Skip => self
                .active()
                .find(counts)
                .map(|run| Refusal::StillRunning(run.id)),
            Overlap::Replace => None,
            Overlap::Queue | Overlap::Allow => {
                let queued = self
                    .waiting()
                    .filter(counts)
                    .filter(|run| overlap == Overlap::Allow || !run.is_under_way())
                    .count();
                (queued >= settings.queue.depth).then_some(Refusal::QueueFull(settings.queue.depth))
            }
        }
    }

    /// Whether there is a backlog, or the run that is going is in the way only because it started late.
    fn is_behind_for_catching_up(&self, now: Timestamp, due: Timestamp) -> bool {
        let is_excused = |run: &Run| {
            run.queued.is_some()
                && run
                    .started
                    .is_some_and(|started| now.since(started) < due.since(self.state.mark))
        };
        self.job.settings().catch_up != CatchUp::None
            && (self.active().any(|run| run.cause == Cause::CatchUp)
                || self.running().any(is_excused))
    }

    /// Whether a run at `due` would start at once, with nothing left to decide.
    pub(super) fn can_be_prepared(&self, due: Timestamp) -> bool {
        let is_alone = self.job.settings().overlap == Overlap::Allow
            && self.waiting().next().is_none()
            || self.active().next().is_none();
        is_alone
            && self.lag().is_zero()
            && !self.engine.capacity.applies_to(self.job)
            && self.refusal(due, Cause::Schedule, due, false).is_none()
    }
}

impl Engine {
    /// Takes on a run, which [`JobView::refusal`] has let pass.
    pub(super) fn admit(&mut self, now: Now, mut run: Run) -> Run {
        let name = run.job.clone();
        self.workflows.enrol(&mut run);
        self.stretches.remove(&name);

        let replaces = |view: &JobView<'_>| {
            view.job.settings().overlap == Overlap::Replace && run.cause != Cause::CatchUp
        };
        let replaced: Vec<Run> = self
            .job(&name)
            .filter(replaces)
            .into_iter()
            .flat_map(|view| view.active())
            .cloned()
            .collect();
        self.enqueue(run.clone());
        for old in replaced
            .iter()
            .filter(|old| old.cause != Cause::CatchUp || old.outcome == Outcome::Running)
        {
            self.end_early(now, old, format!("replaced by run {}", run.id));
        }
        self.plan(&name);
        run
    }

    /// Takes on a run that is not for a due time, or records why not.
    pub(super) fn offer(&mut self, now: Now, run: Run) -> Result<Run, Refusal> {
        let view = self.job(&run.job).ok_or(Refusal::NotLoaded)?;
        match view.refusal(now.wall, run.cause, run.due, run.forced) {
            None => {
                self.update(&run.job, |state| state.more.overlaps = 0);
                Ok(self.admit(now, run))
            }
            Some(refusal) => {
                if refusal.is_overlap() && run.by.is_none() {
                    self.update(&run.job, |state| {
                        state.more.overlaps = state.more.overlaps.saturating_add(1)
                    });
                }
                self.end(now, run.with_outcome(Outcome::Skipped, refusal.to_string()));
                Err(refusal)
            }
        }
    }

    /// Ends a run that is waiting, or has one that is going ended.
    pub(super) fn end_early(&mut self, now: Now, run: &Run, reason: String) {
        match self.dequeue(run) {
            Some(waiting) => self.end(now, waiting.with_outcome(Outcome::Cancelled, reason)),
            None => {
                // It may fail by itself before it is ended, and must not be retried then.
                self.queue.cancelled.extend(
                    self.running
                        .contains_key(&super::key(run))
                        .then_some(run.id),
                );
                self.actions.push(Action::Cancel(run.id, reason));
            }
        }
    }
}
