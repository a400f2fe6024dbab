//! Methods that act on jobs and runs.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::selection::{Selection, visible_job};
use crate::daemon::{Daemon, strays};
use crate::engine::Refusal;
use crate::job::JobName;
use crate::protocol::*;

impl Daemon {
    pub(super) async fn set_paused(
        self: &Rc<Self>,
        caller: &Caller,
        selection: Selection,
        paused: bool,
    ) -> Result<PauseReply, Error> {
        let names = self.select(caller, &selection)?;
        let jobs: Vec<PausedJob> = self.decide(|engine, now| {
            let set = |name: JobName| {
                let changed = engine.set_paused(now, &name, paused, &caller.name);
                let view = engine.job(&name)?;
                Some(PausedJob {
                    changed,
                    upcoming: view.upcoming().take(3).collect(),
                    running: view.running().collect(),
                    name,
                })
            };
            names.into_iter().filter_map(set).collect()
        });

        self.synced()
            .await
            .map_err(|error| format!("this is in force, but a restart would undo it: {error}"))?;
        Ok(PauseReply {
            changed: jobs.iter().any(|job| job.changed),
            jobs,
        })
    }

    pub(super) async fn trigger(
        self: &Rc<Self>,
        caller: &Caller,
        Trigger { job, force }: Trigger,
    ) -> Result<TriggerReply, Error> {
        visible_job(&self.engine.borrow(), caller, &job)?;
        let run = self
            .decide(|engine, now| {
                engine.trigger(now, &job, force.unwrap_or_default(), &caller.name)
            })
            .map_err(|refusal| {
                let advice = match refusal {
                    Refusal::Paused(_) => "; resume it, or use --force",
                    Refusal::StillRunning(_) => "; wait for it or cancel it",
                    Refusal::NotLoaded | Refusal::Stopping | Refusal::Disabled => "",
                };
                Error::Refused {
                    message: format!("{job} was not started: {refusal}{advice}"),
                }
            })?;

        // Once the caller knows of the run, no crash may leave it without a row.
        let _ = self.synced().await;
        Ok(TriggerReply { run })
    }

    pub(super) async fn cancel_runs(
        self: &Rc<Self>,
        caller: &Caller,
        selection: Selection,
    ) -> Result<CancelReply, Error> {
        let wanted = self.select_runs(caller, selection, None).await?;
        let mut runs = self.going(caller, &wanted);
        runs.extend(
            self.lingering()
                .into_iter()
                .map(|(run, _)| run)
                .filter(wanted),
        );
        self.decide(|engine, now| {
            runs.iter()
                .for_each(|run| engine.cancel(now, run, &caller.name))
        });
        Ok(CancelReply {
            changed: !runs.is_empty(),
            runs,
        })
    }

    pub(super) async fn wait(
        &self,
        caller: &Caller,
        Wait {
            jobs,
            tags,
            run,
            background,
        }: Wait,
    ) -> Result<WaitReply, Error> {
        let wanted = self.select_runs(caller, (jobs, tags).into(), run).await?;
        let mut seen = BTreeSet::new();
        loop {
            let going = self.going(caller, &wanted);
            if going.is_empty() {
                let lingering = if background == Some(true) {
                    self.lingering()
                } else {
                    Vec::new()
                };
                let Some((run, keeper)) = lingering.into_iter().find(|(run, _)| wanted(run)) else {
                    return Ok(WaitReply {
                        runs: seen.into_iter().collect(),
                    });
                };
                seen.insert(run.id);
                strays::ended(keeper).await;
            }
            seen.extend(going.iter().map(|run| run.id));
            while going
                .iter()
                .any(|run| self.runs.borrow().contains_key(&run.id))
            {
                self.run_ended.notified().await;
            }
        }
    }
}
