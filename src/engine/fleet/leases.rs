//! What the engine does only for a fleet: claiming ahead, fencing, and runs whose host is out of reach.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::{Action, Engine, Now, key, of_job, retry};
use crate::job::{Fence, Job, JobName, Lease, MAX_SKEW, Outcome, Overlap, Run, RunId, Stray};

/// The longest that a run may go on after its lease.
const LONGEST_SPARING: Duration = Duration::from_secs(86_400);
impl Stray {
    /// For a run that began before its job joined a fleet, or before it left one.
    pub(super) fn of(run: &Run, host: Arc<str>, now: Now) -> Self {
        Self {
            run: run.id,
            host,
            until: now.wall + LONGEST_SPARING,
        }
    }
}

impl Job {
    /// Whether its keeper has to hold the run to its lease: another copy could start, and must not.
    pub fn is_fenced(&self, run: &Run) -> bool {
        self.is_shared()
            && self.settings().fence
            && (self.settings().overlap != Overlap::Allow || retry::delay(self, run).is_some())
    }
}

impl Engine {
    /// Starts the runs that are due within `lead` and have nothing left to decide.
    pub(super) fn start_early(&mut self, now: Now, lead: Duration) {
        let near = self
            .agenda
            .iter()
            .take_while(|(due, _)| *due <= now.wall + lead);
        for (due, name) in Vec::from_iter(near.cloned()) {
            self.prepare(&name, due);
            self.start_prepared(now, &name);
        }
    }

    /// A run is spared for as long as nothing else would want to start.
    pub(super) fn fence(&self, now: Now, run: &Run) -> Fence {
        let Some(view) = self.job(&run.job) else {
            return Fence::BeforeLeaseEnds;
        };
        let is_wanted = retry::delay(view.job, run).is_some() || view.waiting().next().is_some();
        let next_due = self
            .agenda
            .first()
            .map(|(due, _)| (*due).min(now.wall + LONGEST_SPARING));
        match next_due.filter(|due| {
            !is_wanted && *due > now.wall + 2 * (view.job.settings().lease.whole() + MAX_SKEW)
        }) {
            _ if !view.job.is_fenced(run) => Fence::Never,
            Some(due) => Fence::At(due),
            None => Fence::BeforeLeaseEnds,
        }
    }

    pub(super) fn forget_stray(&mut self, name: &JobName, id: RunId) {
        if self
            .slots
            .get(name)
            .and_then(|slot| slot.state.more.stray.as_ref())
            .is_some_and(|stray| stray.run == id)
        {
            self.update(name, |state| state.more.stray = None);
            self.plan(name);
        }
    }

    /// Has a fleet job wait for the runs that `local` began while the job was its own.
    pub(super) fn wait_for_former_runs(
        &mut self,
        now: Now,
        job: &Job,
        local: &Self,
        host: &Arc<str>,
    ) {
        let (name, going) = (job.name(), of_job(&local.running, job.name()).next());
        match (self.slots[name].state.more.stray.as_ref(), going) {
            (None, Some(run)) => self.update(name, |state| {
                state.more.stray = Some(Stray::of(run, Arc::clone(host), now))
            }),
            (Some(stray), None) if stray.host == *host && !stray.run.is_shared() => {
                self.forget_stray(name, stray.run)
            }
            _ => {}
        }
    }

    /// For a run that this host has claimed and certainly not started.
    pub(super) fn give_back(&mut self, now: Now, lease: &Lease) {
        self.running.remove(&key(&lease.run));
        self.enqueue(lease.run.clone());
        self.queue.cancelled.remove(&lease.run.id);
        lease
            .cancel
            .iter()
            .for_each(|reason| self.end_early(now, &lease.run, reason.clone()));
    }

    pub(super) fn give_up(&mut self, now: Now, Lease { run, fence, .. }: &Lease) {
        let host = run.host.clone().unwrap_or_default();
        let reason = format!("its host, {host}, went down or was cut off");
        if let Fence::At(until) = *fence {
            self.update(&run.job, |state| {
                state.more.stray = Some(Stray {
                    run: run.id,
                    host,
                    until,
                })
            });
        }
        self.finish(now, run.clone().with_outcome(Outcome::Lost, reason));
    }

    /// For a run that has been given up as lost. What followed from that stands.
    pub(super) fn finish_late(&mut self, now: Now, run: Run) {
        let run = Run {
            outcome: if run.outcome.is_final() {
                run.outcome
            } else {
                Outcome::Lost
            },
            ..run
        };
        self.forget_stray(&run.job, run.id);
        self.update(&run.job, |state| {
            if let Some(last) = state.last.as_mut().filter(|last| last.id == run.id) {
                (last.outcome, last.exit_code, last.reason) =
                    (run.outcome, run.exit_code, run.reason.clone());
                last.recent
                    .last_mut()
                    .into_iter()
                    .for_each(|outcome| *outcome = run.outcome);
            }
            if run.outcome == Outcome::Success {
                state
                    .more
                    .letters
                    .retain_mut(|letter| letter.take_out(run.due));
            }
        });
        if run.outcome != Outcome::Lost {
            let what = format!(
                "run {}, which was given up as lost, ended as {}",
                run.id, run.outcome
            );
            self.note(now, Some(&run.job), what, None);
        }
        self.plan(&run.job);
        self.actions.push(Action::Record(run));
    }
}
