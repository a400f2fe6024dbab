//! What people ask for: trigger, skip, cancel and stop.

use std::time::Duration;

use super::{Action, Engine, JobView, Now, Refusal};
use crate::job::{Cause, JobName, Keyed, Run, RunId};
use crate::schedule::Timestamp;

/// For how long, and for how many of one job's runs, an idempotency key holds.
const KEY_LASTS: Duration = Duration::from_secs(86_400);
const MAX_KEYS: usize = 100;

impl JobView<'_> {
    pub fn run_with_key(&self, hash: u64, now: Timestamp) -> Option<RunId> {
        self.state
            .more
            .keys
            .iter()
            .find(|key| key.hash == hash && now.since(key.time) < KEY_LASTS)
            .map(|key| key.run)
    }
}

impl Engine {
    /// Call this in the decision that triggers the run, so that the two are stored together.
    pub fn remember_key(&mut self, now: Now, run: &Run, hash: u64) {
        self.update(&run.job, |state| {
            let keys = &mut state.more.keys;
            keys.retain(|key| now.wall.since(key.time) < KEY_LASTS);
            keys.push(Keyed {
                hash,
                run: run.id,
                time: now.wall,
            });
            keys.drain(..keys.len().saturating_sub(MAX_KEYS));
        });
    }

    /// Takes on a run now, under the job's rules.
    pub fn trigger(
        &mut self,
        now: Now,
        name: &JobName,
        force: bool,
        by: &str,
    ) -> Result<Run, Refusal> {
        // A run that is turned away by another gets a row, like a due time.
        self.check_request(now, name, Cause::Trigger, force)
            .or_else(|refusal| refusal.is_overlap().then_some(()).ok_or(refusal))?;

        self.note(now, Some(name), "triggered", Some(by));
        let run = Run {
            by: Some(by.into()),
            forced: force,
            ..self.new_run(name, Cause::Trigger, now.wall)
        };
        self.offer(now, run)
    }

    /// Whether a run that someone asks for would be taken on.
    pub(super) fn check_request(
        &mut self,
        now: Now,
        name: &str,
        cause: Cause,
        force: bool,
    ) -> Result<(), Refusal> {
        self.catch_up_with(now);
        let view = self.job(name).ok_or(Refusal::NotLoaded)?;
        let refusal = if self.stopping {
            Some(Refusal::Stopping)
        } else {
            view.refusal(now.wall, cause, now.wall, force)
        };
        refusal.map_or(Ok(()), Err)
    }

    /// Leaves out a job's next due time. Returns that time, if it has one, and whether this is news.
    pub fn skip_next(&mut self, now: Now, name: &JobName, by: &str) -> Option<(Timestamp, bool)> {
        self.catch_up_with(now);
        let view = self.job(name)?;
        let due = view.first_allowed(view.next_due()?)?;
        let is_news = view
            .state
            .more
            .skip
            .as_ref()
            .is_none_or(|(skipped, _)| *skipped != due);
        if is_news {
            self.update(name, |state| state.more.skip = Some((due, by.into())));
            self.note(now, Some(name), format!("{due} to be skipped"), Some(by));
            self.plan(name);
        }
        Some((due, is_news))
    }

    /// Starts the `@reboot` jobs. The caller sees to it that this happens once per boot.
    pub fn boot(&mut self, now: Now) {
        let due = self.jobs().filter(|view| {
            view.job.settings().enabled
                && view.job.schedule().runs_at_boot()
                && !view.active().any(|run| run.cause == Cause::Boot)
        });
        for name in due.map(|view| view.job.name().clone()).collect::<Vec<_>>() {
            let run = self.new_run(&name, Cause::Boot, now.wall);
            let _ = self.offer(now, run);
        }
    }

    /// Ends a run that is going or waiting, or what an ended one has left behind.
    pub fn cancel(&mut self, now: Now, run: &Run, by: &str) {
        self.note(
            now,
            Some(&run.job),
            format!("run {} cancelled", run.id),
            Some(by),
        );
        self.end_early(now, run, format!("cancelled by {by}"));
    }

    /// Starts nothing from now on. Waiting runs, and due times that come meanwhile, are the next daemon's.
    pub fn stop(&mut self, now: Now) {
        self.catch_up_with(now);
        self.dispatch(now);
        self.stopping = true;
        let prepared = std::mem::take(&mut self.prepared);
        self.actions
            .extend(prepared.into_values().map(|(run, _)| Action::Abort(run.id)));
    }

    pub fn cancel_all(&mut self, reason: &str) {
        self.actions.extend(
            self.running
                .values()
                .map(|run| Action::Cancel(run.id, reason.into())),
        );
    }
}
