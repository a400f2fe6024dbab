//! A run's life: prepared, started, finished. Runs of every cause take this one path.

use std::sync::Arc;

use super::{Action, Engine, Now};
use crate::job::{Cause, JobName, LastRun, Outcome, Run, RunId};
use crate::schedule::Timestamp;

impl Engine {
    pub(super) fn new_run(&mut self, name: &JobName, cause: Cause, due: Timestamp) -> Run {
        let id = RunId(self.next_run);
        self.next_run += 1;
        Run::new(
            id,
            Arc::clone(name),
            self.job(name).and_then(|view| view.job.source.owner),
            cause,
            due,
        )
    }

    /// A run that would not start now is not prepared. If it may after all, it starts a little late.
    pub(super) fn prepare(&mut self, name: &JobName, due: Timestamp) {
        let Some(job) = self
            .job(name)
            .filter(|view| view.obstacle().is_none())
            .map(|view| Arc::clone(view.job))
        else {
            return;
        };
        let run = self.new_run(name, Cause::Schedule, due);
        self.actions
            .push(Action::Prepare(run.clone(), Arc::clone(&job)));
        self.prepared.insert(Arc::clone(name), (run, job));
    }

    pub(super) fn abort(&mut self, name: &JobName) {
        self.actions.extend(
            self.prepared
                .remove(name)
                .map(|(run, _)| Action::Abort(run.id)),
        );
    }

    pub(super) fn start(
        &mut self,
        now: Now,
        name: &JobName,
        cause: Cause,
        due: Timestamp,
        by: Option<&str>,
    ) -> Run {
        let is_prepared = self
            .prepared
            .get(name)
            .is_some_and(|(run, _)| (run.cause, run.due) == (cause, due));
        let run = match is_prepared.then(|| self.prepared.remove(name)).flatten() {
            Some((run, _)) => run,
            None => {
                let run = Run {
                    by: by.map(String::from),
                    ..self.new_run(name, cause, due)
                };
                let job = self.job(name).map(|view| Arc::clone(view.job));
                self.actions
                    .extend(job.map(|job| Action::Prepare(run.clone(), job)));
                run
            }
        };

        // The mark is not stored yet. Only the run's record will know whether it really started,
        // and if it did not, the due time is still open for the next daemon.
        if let Some(slot) = self
            .slots
            .get_mut(name)
            .filter(|_| cause == Cause::Schedule)
        {
            slot.state.mark = due;
        }

        let run = Run {
            outcome: Outcome::Running,
            started: Some(now.wall.max(due)),
            ..run
        };
        self.stretches.remove(name);
        self.running.insert((Arc::clone(name), run.id));
        self.actions.push(Action::Go(run.clone()));
        run
    }

    /// A run has ended, as `run` says.
    pub fn finish(&mut self, now: Now, run: Run) {
        self.running.remove(&(Arc::clone(&run.job), run.id));
        let (name, time) = (Arc::clone(&run.job), run.ended.unwrap_or(now.wall));
        let last = LastRun {
            id: run.id,
            outcome: run.outcome,
            time,
            exit_code: run.exit_code,
            reason: run.reason.clone(),
        };
        self.actions.push(Action::Record(run));
        self.update(&name, |state| {
            state.idle_since = state.idle_since.max(Some(time.max(state.mark)));
            if state
                .last
                .as_ref()
                .is_none_or(|newest| newest.id <= last.id)
            {
                state.last = Some(Box::new(last));
            }
        });
        self.plan(&name);
    }

    /// Takes over a run that an earlier daemon started, or may have: still going, or ended as `run`
    /// says. Call this before any job is loaded.
    pub fn recover(&mut self, now: Now, run: Run) {
        if run.cause == Cause::Schedule {
            self.update(&run.job, |state| state.mark = state.mark.max(run.due));
        }
        if run.outcome.is_final() {
            self.finish(now, run);
        } else {
            self.update(&run.job, |_| {});
            self.running.insert((run.job, run.id));
        }
    }

    /// Settles a run that an earlier daemon prepared and that certainly never started. Call this
    /// before [`Self::recover`].
    pub fn recover_unstarted(&mut self, now: Now, run: Run) {
        let is_still_open = run.cause == Cause::Schedule
            && self
                .slots
                .get(&run.job)
                .is_none_or(|slot| slot.state.mark < run.due);
        if is_still_open {
            self.actions.push(Action::Abort(run.id));
        } else {
            self.finish(
                now,
                run.with_outcome(
                    Outcome::Missed,
                    "the daemon stopped before the run could start",
                ),
            );
        }
    }
}
