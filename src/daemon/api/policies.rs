//! Methods about what a job's policies have done: dead letters, breakers and alerts.

use std::rc::Rc;
use std::sync::Arc;

use super::control::refused;
use super::selection::{Selection, visible_job, visible_jobs};
use crate::daemon::Daemon;
use crate::engine::Engine;
use crate::job::{Event, JobName, Letter, Run, RunId};
use crate::protocol::*;
use crate::store::Filter;

/// The most rows of a workflow run that a replay looks at.
const MAX_STEPS: usize = 100_000;

fn changed<T>(decided: Vec<(T, bool)>) -> Vec<T> {
    decided
        .into_iter()
        .filter_map(|(item, changed)| changed.then_some(item))
        .collect()
}

impl Daemon {
    /// Newest first.
    fn letters(&self, caller: &Caller, selection: &Selection) -> Result<Vec<Letter>, Error> {
        let names = self.select_if_any(caller, selection)?;
        let engine = self.engine.borrow();
        let jobs = visible_jobs(&engine, caller).filter(|view| {
            names
                .as_ref()
                .is_none_or(|names| names.contains(view.job.name()))
        });
        let mut letters: Vec<Letter> = jobs
            .flat_map(|view| &view.state.more.letters)
            .cloned()
            .collect();
        letters.sort_by_key(|letter| std::cmp::Reverse(letter.run.id));
        Ok(letters)
    }

    pub(super) fn dead_letters(
        &self,
        caller: &Caller,
        selection: &Selection,
        before: Option<RunId>,
    ) -> Result<DeadLettersReply, Error> {
        let mut letters = self.letters(caller, selection)?;
        letters.retain(|letter| before.is_none_or(|before| letter.run.id < before));
        let more = letters.len() > PAGE;
        letters.truncate(PAGE);
        Ok(DeadLettersReply { letters, more })
    }

    /// A dead letter outlasts its row in the history.
    async fn run_or_letter(&self, caller: &Caller, id: RunId) -> Result<Run, Error> {
        let found = self.find_run(caller, id).await;
        found.or_else(|error| {
            self.letters(caller, &Selection::default())?
                .into_iter()
                .map(|letter| letter.run)
                .find(|run| run.id == id)
                .ok_or(error)
        })
    }

    pub(super) async fn replay(
        self: &Rc<Self>,
        caller: &Caller,
        Replay { run, force }: Replay,
    ) -> Result<TriggerReply, Error> {
        let old = self.run_or_letter(caller, RunId(run)).await?;
        visible_job(&self.engine.borrow(), caller, &old.job)?;
        let force = caller.check_force(force)?;
        if !old.outcome.is_trouble() {
            caller.check_token(Tokens::With(Scope::TriggerJobs))?;
        }
        match old.retry {
            _ if !old.outcome.is_final() => {
                return Err(Error::Refused {
                    message: format!("run {run} has not ended"),
                });
            }
            _ if self.engine.borrow().is_shared(&old.job) && !old.id.is_shared() => {
                return Err(Error::Refused {
                    message: format!(
                        "run {run} is from before {} was a fleet job; use `cronctl trigger`",
                        old.job
                    ),
                });
            }
            Some(retry) => {
                return Err(Error::Refused {
                    message: format!(
                        "run {run} was retried as run {retry}; replay the last attempt"
                    ),
                });
            }
            None => {}
        }

        let filter = Filter {
            workflow: old.workflow,
            visible: crate::job::Visible::ALL,
            limit: MAX_STEPS,
            ..Filter::default()
        };
        let steps = if old.workflow.is_some() {
            self.store.runs(filter).await?
        } else {
            Vec::new()
        };
        let replayed = self
            .decide_about(&old.job, |engine, now| {
                engine.replay(now, &old, &steps, force, &caller.name)
            })
            .await?;
        self.taken_on(replayed.map_err(|refusal| refused(&old.job, &refusal))?)
            .await
    }

    pub(super) async fn dismiss(
        self: &Rc<Self>,
        caller: &Caller,
        mut selection: Selection,
        run: Option<RunId>,
    ) -> Result<DismissReply, Error> {
        if selection.is_empty() && run.is_none() {
            return Err(Error::InvalidParameter {
                parameter: "jobs".into(),
            });
        }
        let ids: Vec<RunId> = selection
            .words
            .iter()
            .filter_map(|word| self.as_run_id(caller, word))
            .take(PAGE)
            .chain(run)
            .collect();
        selection
            .words
            .retain(|word| self.as_run_id(caller, word).is_none());

        let mut targets = Vec::new();
        if !selection.is_empty() {
            targets.extend(
                self.letters(caller, &selection)?
                    .into_iter()
                    .map(|letter| letter.run),
            );
        }
        for id in ids {
            targets.push(self.run_or_letter(caller, id).await?);
        }
        let dismiss = |engine: &mut Engine, now, run: &Run| {
            engine.dismiss(now, &run.job, run.id, &caller.name)
        };
        let targets = changed(self.decide_each(targets, |run| &run.job, dismiss).await?);
        self.stored().await?;
        Ok(DismissReply {
            changed: !targets.is_empty(),
            runs: targets.iter().map(|run| run.id).collect(),
        })
    }

    pub(super) async fn reset(
        self: &Rc<Self>,
        caller: &Caller,
        selection: Selection,
    ) -> Result<JobsReply, Error> {
        let reset =
            |engine: &mut Engine, now, name: &JobName| engine.reset(now, name, &caller.name);
        let jobs = changed(
            self.decide_each(self.select(caller, &selection)?, |name| name, reset)
                .await?,
        );
        self.stored().await?;
        Ok(JobsReply {
            changed: !jobs.is_empty(),
            jobs,
        })
    }

    pub(super) async fn test_alert(
        self: &Rc<Self>,
        caller: &Caller,
        name: &str,
    ) -> Result<ChangedReply, Error> {
        let alert = self
            .alert(name)
            .filter(|alert| !alert.is_builtin())
            .ok_or_else(|| {
                let names: Vec<Arc<str>> = self
                    .loaded
                    .borrow()
                    .alerts
                    .iter()
                    .map(|alert| Arc::clone(&alert.name))
                    .collect();
                let known = if names.is_empty() {
                    "no file has an [alert.NAME]".into()
                } else {
                    format!("there are {}", names.join(", "))
                };
                Error::NotFound {
                    message: format!("there is no such alert; {known}"),
                }
            })?;
        let message = format!(
            "this is a test of the alert {name}, sent by {}",
            caller.name
        );
        let notification =
            self.decide(|engine, now| engine.notification(now, &alert, Event::Test, message));
        let verdict = self.try_to_deliver(&alert, &notification).await;
        self.close(&notification, &verdict);
        verdict.map_err(|why| format!("alert {name} was not delivered: {why}"))?;
        Ok(ChangedReply { changed: true })
    }
}
