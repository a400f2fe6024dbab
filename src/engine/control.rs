//! What people ask for: pause, resume, trigger, cancel and stop; and what keeps a job from starting.

use std::fmt;
use std::sync::Arc;

use super::{Action, Engine, JobView, Now};
use crate::job::{Cause, JobName, Outcome, Overlap, Pause, Run, RunId};

/// Why a job does not start.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NotLoaded,
    Stopping,
    Disabled,
    Paused(Pause),
    StillRunning(RunId),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotLoaded => write!(f, "no file defines the job"),
            Self::Stopping => write!(f, "the daemon is stopping"),
            Self::Disabled => write!(f, "switched off by `enabled = false`"),
            Self::Paused(Pause {
                dormant: Some(why), ..
            }) => write!(f, "paused at the takeover: {why}"),
            Self::Paused(Pause { by: Some(by), .. }) => write!(f, "paused by {by}"),
            Self::Paused(Pause { by: None, .. }) => write!(f, "paused by `paused = true`"),
            Self::StillRunning(id) => write!(f, "run {id} is still going"),
        }
    }
}

impl JobView<'_> {
    pub(super) fn obstacle(&self) -> Option<Refusal> {
        self.obstacles().next()
    }

    fn obstacles(&self) -> impl Iterator<Item = Refusal> {
        let settings = &self.job.settings;
        let obstacles = [
            self.engine.stopping.then_some(Refusal::Stopping),
            (!settings.enabled).then_some(Refusal::Disabled),
            self.state.pause.as_deref().cloned().map(Refusal::Paused),
            self.running()
                .next()
                .filter(|_| settings.overlap == Overlap::Skip)
                .map(Refusal::StillRunning),
        ];
        obstacles.into_iter().flatten()
    }
}

impl Engine {
    /// Pauses or resumes a job. Returns whether that changed anything.
    pub fn set_paused(&mut self, now: Now, name: &str, paused: bool, by: &str) -> bool {
        self.catch_up_with(now);
        let Some(job) = self
            .job(name)
            .filter(|view| view.state.pause.is_some() != paused)
            .map(|view| Arc::clone(view.job))
        else {
            return false;
        };

        let pause = paused.then(|| {
            Box::new(Pause {
                since: now.wall,
                by: Some(by.into()),
                dormant: None,
            })
        });
        self.update(&job.name, |state| state.pause = pause);
        self.note(
            now,
            Some((&job.name, job.source.owner)),
            if paused { "paused" } else { "resumed" },
            Some(by),
        );
        self.plan(&job.name);
        true
    }

    /// Puts back a pause that could not be read when the daemon started.
    pub fn restore_pause(&mut self, now: Now, name: &JobName, pause: Box<Pause>) {
        self.catch_up_with(now);
        self.update(name, |state| state.pause = Some(pause));
        self.plan(name);
    }

    /// Starts a run now, under the job's rules. `force` overrules a pause and nothing else.
    pub fn trigger(&mut self, now: Now, name: &str, force: bool, by: &str) -> Result<Run, Refusal> {
        self.catch_up_with(now);
        let view = self.job(name).ok_or(Refusal::NotLoaded)?;
        let job = Arc::clone(view.job);
        let obstacle = view
            .obstacles()
            .find(|obstacle| !(force && matches!(obstacle, Refusal::Paused(_))));
        if let Some(refusal) = obstacle
            .clone()
            .filter(|obstacle| !matches!(obstacle, Refusal::StillRunning(_)))
        {
            return Err(refusal);
        }

        self.note(
            now,
            Some((&job.name, job.source.owner)),
            "triggered",
            Some(by),
        );
        self.start_unscheduled(now, &job.name, Cause::Trigger, Some(by), obstacle)
    }

    /// Starts the `@reboot` jobs. The caller sees to it that this happens once per boot.
    pub fn boot(&mut self, now: Now) {
        let due = self
            .jobs()
            .filter(|view| view.job.settings.enabled && view.job.schedule.runs_at_boot());
        for (name, obstacle) in due
            .map(|view| (Arc::clone(&view.job.name), view.obstacle()))
            .collect::<Vec<_>>()
        {
            let _ = self.start_unscheduled(now, &name, Cause::Boot, None, obstacle);
        }
    }

    fn start_unscheduled(
        &mut self,
        now: Now,
        name: &JobName,
        cause: Cause,
        by: Option<&str>,
        obstacle: Option<Refusal>,
    ) -> Result<Run, Refusal> {
        if let Some(obstacle) = obstacle {
            let row = self
                .new_run(name, cause, now.wall)
                .with_outcome(Outcome::Skipped, obstacle.to_string());
            self.actions.push(Action::Record(Run {
                by: by.map(String::from),
                ..row
            }));
            return Err(obstacle);
        }
        let run = self.start(now, name, cause, now.wall, by);
        self.plan(name);
        Ok(run)
    }

    /// Ends a run that is going.
    pub fn cancel(&mut self, now: Now, run: &Run, by: &str) {
        self.actions
            .push(Action::Cancel(run.id, format!("cancelled by {by}")));
        self.note(
            now,
            Some((&run.job, run.owner)),
            format!("run {} cancelled", run.id),
            Some(by),
        );
    }

    /// Starts nothing from now on. Due times that come meanwhile stay open for the next daemon.
    pub fn stop(&mut self, now: Now) {
        self.catch_up_with(now);
        self.stopping = true;
        let prepared = std::mem::take(&mut self.prepared);
        self.actions
            .extend(prepared.into_values().map(|(run, _)| Action::Abort(run.id)));
    }

    pub fn cancel_all(&mut self, reason: &str) {
        self.actions.extend(
            self.running
                .iter()
                .map(|(_, id)| Action::Cancel(*id, reason.into())),
        );
    }
}
