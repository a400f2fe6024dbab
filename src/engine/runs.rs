//! A run from its start to its end.

use std::sync::Arc;

use super::capacity::Load;
use super::{Action, Engine, Now, breaker, key, letters, retry};
use crate::job::{Cause, Event, Job, JobName, LastRun, Outcome, Run};
use crate::schedule::Timestamp;

/// How many outcomes a job keeps at hand.
const RECENT: usize = 8;

impl Engine {
    /// Only a run with nothing left to decide is prepared. Any other starts a few milliseconds late.
    pub(super) fn prepare(&mut self, name: &JobName, due: Timestamp) {
        let Some(job) = self
            .job(name)
            .filter(|view| view.can_be_prepared(due) && !self.capacity.is_used_up_by(view.job))
            .map(|view| view.job.clone())
        else {
            return;
        };
        let mut run = self.new_run(name, Cause::Schedule, due);
        self.workflows.enrol(&mut run);
        self.actions.push(Action::Prepare(run.clone(), job.clone()));
        self.capacity.count(&run, 1);
        self.prepared.insert(name.clone(), (run, job));
    }

    pub(super) fn abort(&mut self, name: &JobName) {
        if let Some((run, _)) = self.prepared.remove(name) {
            self.capacity.count(&run, -1);
            self.queue.is_stale = true;
            self.actions.push(Action::Abort(run.id));
        }
    }

    pub(super) fn start_prepared(&mut self, now: Now, name: &JobName) {
        let Some((run, job)) = self.prepared.remove(name) else {
            return;
        };
        self.pass_due_time(name, run.due);
        self.stretches.remove(name);
        self.go(now, run, &job);
        self.plan(name);
    }

    /// The mark is not stored yet. Only the run's record will know whether it really started, and
    /// if it did not, the due time is still open for the next daemon.
    pub(super) fn pass_due_time(&mut self, name: &JobName, due: Timestamp) {
        self.slots
            .entry(name.clone())
            .and_modify(|slot| slot.state.mark = due);
        if self.slots[name].state.more.overlaps > 0 {
            self.update(name, |state| state.more.overlaps = 0);
        }
    }

    pub(super) fn start_waiting(&mut self, now: Now, run: Run, load: &mut Load) {
        let Some(job) = self.definition(&run.job) else {
            return;
        };
        let run = Run {
            reason: None,
            pool: job.settings().pool.as_ref().map(|pool| Arc::clone(&pool.0)),
            ..run
        };
        load.add(run.owner, run.pool.as_ref());
        self.capacity.count(&run, 1);
        self.capacity.count_start(now, run.owner);
        self.actions.push(Action::Prepare(run.clone(), job.clone()));
        self.go(now, run, &job);
    }

    fn go(&mut self, now: Now, run: Run, job: &Job) {
        let head_start = run
            .due
            .since(now.wall)
            .min(super::agenda::LONGEST_HEAD_START);
        let run = Run {
            outcome: Outcome::Running,
            started: Some(now.wall + head_start),
            host: self.seat.as_ref().map(|seat| Arc::clone(&seat.host)),
            ..run
        };
        self.running.insert(key(&run), run.clone());
        self.actions.push(Action::Go(run.clone()));
        if !run.is_under_way() {
            self.announce(now, job, Event::Start, Some(&run));
        }
    }

    /// A run has ended, as `run` says. The outcome `Queued` means that its condition was not met.
    pub fn finish(&mut self, now: Now, run: Run) {
        self.running
            .remove(&key(&run))
            .iter()
            .for_each(|run| self.capacity.count(run, -1));
        let was_cancelled = self.queue.cancelled.remove(&run.id);
        let job = self.definition(&run.job).filter(|_| !was_cancelled);
        match run.outcome {
            Outcome::Queued => self.await_condition(now, run, job),
            Outcome::Lost if run.host.is_none() => self.end(now, run),
            Outcome::Failure | Outcome::Timeout | Outcome::Lost => {
                match job.and_then(|job| retry::delay(&job, &run)) {
                    Some(delay) => self.retry(now, run, delay),
                    None => self.end(now, run),
                }
            }
            _ => self.end(now, run),
        }
    }

    fn await_condition(&mut self, now: Now, run: Run, job: Option<Job>) {
        let (name, since) = (run.job.clone(), run.unmet_since.unwrap_or(now.wall));
        let condition = job
            .as_ref()
            .and_then(|job| job.settings().condition.as_ref());
        let run = Run {
            started: None,
            ended: None,
            exit_code: None,
            unmet_since: Some(since),
            ..run
        };
        match condition.map(|condition| (since + condition.wait.0, condition.interval.0)) {
            Some((deadline, interval)) if now.wall < deadline => {
                self.enqueue(Run {
                    not_before: Some(deadline.min(now.wall + interval)),
                    ..run
                });
                self.plan(&name);
            }
            _ => self.end(
                now,
                Run {
                    outcome: Outcome::Skipped,
                    ..run
                },
            ),
        }
    }

    /// A run is over for good, whether or not it started.
    pub(super) fn end(&mut self, now: Now, run: Run) {
        let (name, job) = (run.job.clone(), self.definition(&run.job));
        let has_run = run.attempt > 1 || run.started.is_some() || run.outcome.is_failure();
        let time = run.ended.unwrap_or(now.wall);
        self.record(&run, job.as_ref());

        let opened_breaker = self.update(&name, |state| {
            state.idle_since = state.idle_since.max(Some(time.max(state.mark)));
            if has_run {
                remember(state, &run, time);
            }
            let Some(job) = job.as_ref().filter(|_| has_run) else {
                return false;
            };
            // A run with nothing to do has not used up its turn.
            if job.settings().max_runs.is_some()
                && run.cause != Cause::Replay
                && run.outcome != Outcome::Skipped
            {
                state.more.runs += 1;
            }
            letters::file(&mut state.more, job, &run);
            breaker::count(&mut state.more, job, run.outcome, now.wall)
        });

        if let Some(job) = &job {
            self.announce_end(now, job, &run, opened_breaker);
        }
        self.step_ended(now, &run);
        self.plan(&name);
        self.report_if_spent(&name);
    }

    /// Someone may be waiting for a run that they asked for, so that one always keeps its row.
    pub(super) fn record(&mut self, run: &Run, job: Option<&Job>) {
        let is_dull = matches!(run.outcome, Outcome::Success | Outcome::Skipped)
            && run.by.is_none()
            && run.workflow.is_none();
        if !is_dull || job.is_none_or(|job| job.settings().history) {
            return self.actions.push(Action::Record(run.clone()));
        }

        self.actions.push(Action::Count(run.clone()));
        self.update(&run.job, |state| match run.outcome {
            Outcome::Success => state.more.unlisted.success += run.count,
            _ => state.more.unlisted.skipped += run.count,
        });
    }

    pub(super) fn report_if_spent(&mut self, name: &JobName) {
        let is_spent = self.job(name).is_some_and(|view| view.is_spent());
        self.actions
            .extend(is_spent.then(|| Action::Spent(name.clone())));
    }
}

/// Makes `run` the job's last, unless a later one is.
pub(super) fn remember(state: &mut crate::job::JobState, run: &Run, time: Timestamp) {
    if state
        .last
        .as_ref()
        .is_none_or(|last| last.id <= run.id || last.time <= time)
    {
        let before = state.last.take();
        let mut recent = before
            .as_ref()
            .map(|last| last.recent.clone())
            .unwrap_or_default();
        // A stretch that grows is still one row.
        recent.extend(
            before
                .as_ref()
                .is_none_or(|last| last.id != run.id)
                .then_some(run.outcome),
        );
        recent.drain(..recent.len().saturating_sub(RECENT));

        let (typical, succeeded) =
            before.map_or((None, None), |last| (last.typical_seconds, last.succeeded));
        let took = run
            .started
            .filter(|_| run.outcome == Outcome::Success)
            .map(|started| time.since(started).as_secs_f64());
        let typical_seconds = took
            .map(|took| typical.map_or(took, |typical| typical + (took - typical) / 4.0))
            .or(typical);
        state.last = Some(Box::new(LastRun {
            recent,
            typical_seconds,
            succeeded: took.map(|_| time).or(succeeded),
            id: run.id,
            outcome: run.outcome,
            time,
            exit_code: run.exit_code,
            reason: run.reason.clone(),
        }));
    }
}
