//! Carrying on from where the last daemon stopped.

use std::collections::BTreeMap;

use super::clock::Lapse;
use super::{Action, Engine, Now, key};
use crate::job::{Cause, Flow, Job, JobName, Outcome, Run, RunId};

/// What the last daemon left open.
#[derive(Clone, Debug, Default)]
pub struct Inherited {
    pub waiting: Vec<Run>,
    /// Prepared, and certainly never started.
    pub unstarted: Vec<Run>,
    pub going: Vec<Run>,
    /// Ended or lost since, as each says.
    pub ended: Vec<Run>,
    pub flows: BTreeMap<RunId, Flow>,
    /// Its definitions, if any has changed since.
    pub jobs: Vec<Job>,
}

/// What tells one retry or step from another: the run or workflow that it follows, and its job.
pub(super) type FollowUp = (RunId, JobName, u32);

fn follow_up(run: &Run) -> Option<FollowUp> {
    let origin = if run.attempt > 1 {
        run.parent
    } else {
        run.workflow.filter(|_| run.cause == Cause::Workflow)
    };
    Some((origin?, run.job.clone(), run.attempt))
}

impl Engine {
    /// Puts `jobs` in force as the daemon starts. Any other that is remembered is gone.
    pub fn start(&mut self, now: Now, inherited: Inherited, jobs: Vec<Job>) {
        let Inherited {
            waiting,
            unstarted,
            going,
            mut ended,
            flows,
            jobs: former,
        } = inherited;
        (self.last_look, self.workflows.flows) = (now, flows);

        // Judged against the marks as they were stored.
        for run in unstarted {
            let is_open = self
                .slots
                .get(&run.job)
                .is_none_or(|slot| slot.state.mark < run.due);
            match run.cause {
                Cause::Schedule | Cause::CatchUp
                    if is_open && run.attempt == 1 && run.queued.is_none() =>
                {
                    self.actions.push(Action::Abort(run.id))
                }
                _ => self.enqueue(Run {
                    queued: run.queued.or(Some(now.wall)),
                    ..run
                }),
            }
        }
        waiting.into_iter().for_each(|run| self.enqueue(run));

        let (mut begun, mut gaps) = (Vec::from_iter(going.iter().chain(&ended)), Vec::new());
        begun.sort_by_key(|run| run.due);
        for run in begun {
            let is_first =
                matches!(run.cause, Cause::Schedule | Cause::CatchUp) && run.attempt == 1;
            self.update(&run.job, |state| {
                // One that has waited may be from before the clock was set back.
                if is_first && state.mark < run.due && (run.queued.is_none() || run.due <= now.wall)
                {
                    gaps.push((run.job.clone(), state.clone(), run.due));
                    state.mark = run.due;
                }
            });
            self.capacity.count(run, 1);
            self.running.insert(
                key(run),
                Run {
                    outcome: Outcome::Running,
                    ..run.clone()
                },
            );
        }
        // With a disk that could not be written, a run's end may come again after its follow-up began.
        self.inherited = self.active().filter_map(follow_up).collect();

        self.load_first(now, &former, jobs);
        gaps.into_iter()
            .for_each(|(name, stored, before)| self.write_off_gap(&name, &stored, before));
        ended.sort_by_key(|run| run.id);
        ended.into_iter().for_each(|run| self.finish(now, run));
        self.inherited.clear();
        self.settle_due_times(now, Lapse::Downtime);
    }

    /// Has all that the next daemon needs stored again, but for the runs that are prepared or going.
    pub fn save_everything(&mut self) {
        self.actions.extend(
            self.slots
                .iter()
                .map(|(name, slot)| Action::Save(name.clone(), Some(slot.state.clone()))),
        );
        self.actions.extend(
            self.workflows
                .flows
                .iter()
                .map(|(id, flow)| Action::SaveFlow(*id, Some(flow.clone()))),
        );
        self.queue.unsaved.extend(self.queue.runs.keys().cloned());
    }

    pub(super) fn has_inherited(&self, run: &Run) -> bool {
        follow_up(run).is_some_and(|follow_up| self.inherited.contains(&follow_up))
    }
}
