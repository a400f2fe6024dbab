//! Methods that act on jobs and runs.

use std::collections::BTreeSet;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::selection::{Selection, visible_job};
use crate::daemon::scheduler::now;
use crate::daemon::{Daemon, strays};
use crate::engine::{EVERY_JOB, Engine, Now, Refusal};
use crate::job::{self, JobName, Outcome, Run, RunId, check_name};
use crate::protocol::*;

/// Of a pause, in bytes.
const MAX_REASON: usize = 500;

pub(super) fn refused(job: &str, refusal: &Refusal) -> Error {
    let advice = match refusal {
        Refusal::Paused(_) => "; resume it, or use --force",
        Refusal::BreakerOpen(_) | Refusal::OnTrial => "; use `cronctl reset`, or --force",
        Refusal::StillRunning(_) => "; wait for it or cancel it",
        other if other.yields_to_force() => "; --force overrules that",
        _ => "",
    };
    let message = format!("{job} was not started: {refusal}{advice}");
    if matches!(refusal, Refusal::QueueFull(_)) {
        Error::Full { message }
    } else {
        Error::Refused { message }
    }
}

impl Daemon {
    pub(super) async fn pause(
        self: &Rc<Self>,
        caller: &Caller,
        Pause {
            jobs,
            tags,
            all,
            hold,
            until,
            reason,
        }: Pause,
    ) -> Result<PauseReply, Error> {
        let refused = |message: String| Error::Refused { message };
        hold.as_deref()
            .map_or(Ok(()), check_name)
            .map_err(Error::invalid)?;
        if reason
            .as_ref()
            .is_some_and(|reason| reason.len() > MAX_REASON)
        {
            return Err(Error::invalid(format!(
                "a reason can be at most {MAX_REASON} bytes long"
            )));
        }
        if let Some(until) = until.filter(|until| *until <= now().wall) {
            return Err(Error::invalid(format!(
                "the pause would end at {}, which has passed",
                until.whole_second()
            )));
        }

        let selection = Selection::from((jobs, tags));
        if until.is_some() {
            let (names, engine) = (
                self.select(caller, &selection).unwrap_or_default(),
                self.engine.borrow(),
            );
            let of_jobs = names
                .iter()
                .filter_map(|name| engine.job(name))
                .flat_map(|view| &view.state.more.holds);
            let mut holds = of_jobs.chain(
                engine
                    .local
                    .maintenance()
                    .iter()
                    .filter(|_| all == Some(true)),
            );
            if let Some(endless) = holds.find(|old| old.hold == hold && old.until.is_none()) {
                return Err(refused(format!(
                    "that would put an end to a pause that has none ({endless}); use --hold NAME, or resume first"
                )));
            }
        }

        let pause = job::Pause {
            hold,
            until,
            reason,
            by: Some(caller.name.clone()),
            ..job::Pause::default()
        };
        self.change_holds(caller, selection, all, |engine, now, name| {
            let changed = engine.hold(
                now,
                name,
                job::Pause {
                    since: now.wall,
                    ..pause.clone()
                },
            );
            changed.ok_or_else(|| refused(format!("{name} has too many holds; lift some")))
        })
        .await
    }

    pub(super) async fn resume(
        self: &Rc<Self>,
        caller: &Caller,
        Resume {
            jobs,
            tags,
            all,
            hold,
        }: Resume,
    ) -> Result<PauseReply, Error> {
        self.change_holds(caller, (jobs, tags).into(), all, |engine, now, name| {
            Ok(engine.lift(now, name, hold.as_deref(), &caller.name))
        })
        .await
    }

    async fn change_holds(
        self: &Rc<Self>,
        caller: &Caller,
        selection: Selection,
        all: Option<bool>,
        change: impl Fn(&mut Engine, Now, &JobName) -> Result<bool, Error>,
    ) -> Result<PauseReply, Error> {
        let names = match all == Some(true) {
            true if !selection.is_empty() => {
                return Err(Error::InvalidParameter {
                    parameter: "all".into(),
                });
            }
            true => caller
                .check(Access::Admin)
                .map(|()| BTreeSet::from([EVERY_JOB.into()]))?,
            false => self.select(caller, &selection)?,
        };
        let decided = self
            .decide_each(names, |name| name, change)
            .await?
            .into_iter();
        let mut changes: Vec<(JobName, bool)> = decided
            .map(|(name, changed)| Ok((name, changed?)))
            .collect::<Result<_, Error>>()?;
        let changed = changes.iter().any(|(_, changed)| *changed);
        if all == Some(true) {
            changes = self
                .going(caller, |run| is_running(run) && self.is_here(run))
                .into_iter()
                .map(|run| (run.job, changed))
                .collect();
            changes.dedup();
        }

        let describe = |(name, changed): (JobName, bool)| {
            let engine = self.engine.borrow();
            let view = engine.job(&name)?;
            Some(PausedJob {
                changed,
                holds: view.holds().cloned().collect(),
                upcoming: view.upcoming().take(3).collect(),
                running: view
                    .running()
                    .filter(|run| all != Some(true) || self.is_here(run))
                    .map(|run| run.id)
                    .collect(),
                name,
            })
        };
        let jobs = changes.into_iter().filter_map(describe).collect();
        self.stored().await.map(|()| PauseReply { changed, jobs })
    }

    pub(super) async fn skip(
        self: &Rc<Self>,
        caller: &Caller,
        selection: Selection,
    ) -> Result<SkipReply, Error> {
        let skip =
            |engine: &mut Engine, now, name: &JobName| engine.skip_next(now, name, &caller.name);
        let skipped = self
            .decide_each(self.select(caller, &selection)?, |name| name, skip)
            .await?;
        let changed = skipped
            .iter()
            .any(|(_, skipped)| skipped.is_some_and(|(_, is_news)| is_news));
        let describe = |(name, skipped): (JobName, Option<(_, bool)>)| SkippedJob {
            due: skipped.map(|(due, _)| due),
            next: self
                .engine
                .borrow()
                .job(&name)
                .and_then(|view| view.upcoming().next()),
            name,
        };
        let jobs = skipped.into_iter().map(describe).collect();
        self.stored().await.map(|()| SkipReply { changed, jobs })
    }

    pub(super) async fn reload_for(&self, caller: &Caller) -> Result<ReloadReply, Error> {
        let reply = self
            .reload()
            .await
            .map_err(|_| "the daemon is stopping".to_string())?;
        Ok(ReloadReply {
            problems: reply
                .problems
                .iter()
                .filter_map(|problem| caller.redact(problem))
                .collect(),
            ..reply
        })
    }

    pub(super) async fn stored(self: &Rc<Self>) -> Result<(), Error> {
        Ok(self
            .synced()
            .await
            .map_err(|error| format!("this is in force, but a restart would undo it: {error}"))?)
    }

    pub(super) async fn trigger(
        self: &Rc<Self>,
        caller: &Caller,
        Trigger { job, force, key }: Trigger,
    ) -> Result<TriggerReply, Error> {
        let name = visible_job(&self.engine.borrow(), caller, &job)?
            .job
            .name()
            .clone();
        let force = caller.check_force(force)?;
        // Each caller has keys of their own.
        let key = key.filter(|key| !key.is_empty()).map(|key| {
            xxh3_64_with_seed(key.as_bytes(), xxh3_64_with_seed(caller.name.as_bytes(), 0))
        });
        let triggered = self.decide_about(&name, |engine, now| {
            if let Some(earlier) =
                key.and_then(|key| engine.job(&name)?.run_with_key(key, now.wall))
            {
                return Ok(Err(earlier));
            }
            let run = engine.trigger(now, &name, force, &caller.name)?;
            key.into_iter()
                .for_each(|key| engine.remember_key(now, &run, key));
            Ok(Ok(run))
        });
        let run = match triggered
            .await?
            .map_err(|refusal| refused(&job, &refusal))?
        {
            Ok(run) => run,
            Err(earlier) => self.find_run(caller, earlier).await?,
        };
        self.taken_on(run).await
    }

    /// The reply says whether the run has started, or what it is waiting for.
    pub(super) async fn taken_on(self: &Rc<Self>, run: Run) -> Result<TriggerReply, Error> {
        let run = self
            .engine
            .borrow()
            .active_run(&run.job, run.id)
            .cloned()
            .unwrap_or(run);
        // Once the caller knows of the run, no crash may leave it without a row.
        let _ = self.synced().await;
        Ok(TriggerReply { run })
    }

    pub(super) async fn cancel_runs(
        self: &Rc<Self>,
        caller: &Caller,
        selection: Selection,
        run: Option<RunId>,
    ) -> Result<CancelReply, Error> {
        let wanted = self.select_runs(caller, selection, run).await?;
        let mut runs = self.going(caller, &wanted);
        runs.extend(
            self.lingering()
                .into_iter()
                .map(|(run, _)| run)
                .filter(wanted),
        );
        // What runs here can be ended without the fleet, which hears of it later.
        let is_cut_off = self.fleet_trouble().is_some();
        let (own, others): (Vec<&Run>, _) = runs
            .iter()
            .partition(|run| is_cut_off && run.host.is_some() && self.is_here(run));
        let cancel = |engine: &mut Engine, now, run: &&Run| engine.cancel(now, run, &caller.name);
        self.decide(|engine, now| own.iter().for_each(|run| cancel(engine, now, run)));
        self.decide_each(others, |run| &run.job, cancel).await?;
        let _ = self.synced().await;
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
        let ids: BTreeSet<_> = jobs
            .iter()
            .flatten()
            .filter_map(|word| self.as_run_id(caller, word))
            .chain(run)
            .collect();
        let wanted = self.select_runs(caller, (jobs, tags).into(), run).await?;
        let is_awaited = |run: &Run| wanted(run) && (is_running(run) || ids.contains(&run.id));
        let mut seen = BTreeSet::new();
        loop {
            let going = self.going(caller, is_awaited);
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
            while going.iter().any(|run| {
                self.engine
                    .borrow()
                    .active_run(&run.job, run.id)
                    .is_some_and(is_awaited)
            }) {
                self.run_ended.notified().await;
            }
        }
    }
}

pub(super) fn is_running(run: &Run) -> bool {
    run.outcome == Outcome::Running
}
