//! `pause`, `resume`, `trigger`, `cancel` and `wait`.

use std::time::Instant;

use serde_json::json;

use super::arguments::Jobs;
use super::screen::{self, BAD, plain};
use super::{Failure, Outcome, Session};
use crate::job::{self, Run};
use crate::protocol::{
    Cancel, ClientError, History, Logs, Pause, PausedJob, Resume, Trigger, Wait,
};
use crate::schedule::Span;

impl Session {
    pub(super) fn set_paused(&mut self, jobs: Jobs, paused: bool) -> Outcome {
        let (jobs, tags) = (Some(jobs.names), Some(jobs.tags));
        let reply = if paused {
            self.call(&Pause { jobs, tags })?
        } else {
            self.call(&Resume { jobs, tags })?
        };
        if self.json {
            self.screen.json(&reply)?;
            return Ok(0);
        }

        for PausedJob {
            name,
            changed,
            upcoming,
            running,
        } in &reply.jobs
        {
            let mut parts = vec![String::from(match (paused, changed) {
                (true, true) => "paused",
                (true, false) => "already paused",
                (false, true) => "resumed",
                (false, false) => "not paused",
            })];
            let times: Vec<String> = upcoming
                .iter()
                .map(|due| self.screen.time(*due).to_string())
                .collect();
            if paused {
                parts.extend(
                    (!times.is_empty())
                        .then(|| format!("until resumed it skips {}, …", times.join(", "))),
                );
                parts.extend(running.iter().map(|id| format!("run {id} goes on")));
            } else {
                parts.extend(
                    upcoming
                        .first()
                        .map(|due| format!("next at {}", self.screen.time_and_relative(*due))),
                );
            }
            self.screen
                .line(format_args!("{}: {}", plain(name), parts.join("; ")))?;
        }
        Ok(0)
    }

    pub(super) fn trigger(&mut self, jobs: Jobs, force: bool, wait: bool) -> Outcome {
        let (mut runs, mut status) = (Vec::new(), 0);
        for job in self.summaries(jobs)? {
            match self.call(&Trigger {
                job: job.name.to_string(),
                force: Some(force),
            }) {
                Ok(reply) => runs.push(reply.run),
                Err(refusal @ Failure::Client(ClientError::Daemon(_))) => {
                    status = refusal.report().0
                }
                Err(failure) => return Err(failure),
            }
        }

        for run in &mut runs {
            if wait {
                *run = self.see_through(run)?;
                status = if status == 0 {
                    exit_status(run)
                } else {
                    status
                };
            } else if !self.json {
                let Run { id, job, .. } = run;
                self.screen.line(format_args!(
                    "{}: started run {id}; follow it with `cronctl logs -f {id}`",
                    plain(job)
                ))?;
            }
        }
        if self.json {
            self.screen
                .json(&json!({ "changed": !runs.is_empty(), "runs": runs }))?;
        }
        Ok(status)
    }

    /// Relays a run's output until it has ended, and returns its row.
    fn see_through(&mut self, run: &Run) -> Result<Run, Failure> {
        let id = Some(run.id);
        if !self.json {
            self.relay(Logs {
                run: id,
                follow: Some(true),
                ..Logs::default()
            })?;
        }
        let mut reply = self.across_restarts(|session| {
            session.call(&Wait {
                run: id,
                ..Wait::default()
            })?;
            session.call(&History {
                run: id,
                ..History::default()
            })
        })?;

        let ended = reply.runs.pop().unwrap_or_else(|| run.clone());
        if let (Some(reason), false) = (&ended.reason, self.json) {
            screen::tell(
                BAD,
                &ended.outcome.to_string(),
                &format!("{}, run {}: {reason}", ended.job, ended.id),
            );
        }
        Ok(ended)
    }

    pub(super) fn cancel(&mut self, jobs: Jobs) -> Outcome {
        let reply = self.call(&Cancel {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
        })?;
        if self.json {
            self.screen.json(&reply)?;
            return Ok(0);
        }

        for Run { id, job, .. } in &reply.runs {
            self.screen.line(format_args!(
                "{}: run {id} is being ended; `cronctl wait {id}` waits for that",
                plain(job)
            ))?;
        }
        if !reply.changed {
            self.screen.line("nothing is running")?;
        }
        Ok(0)
    }

    pub(super) fn wait(&mut self, jobs: Jobs, timeout: Option<Span>) -> Outcome {
        let call = Wait {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
            run: None,
            background: Some(true),
        };
        // Even `--timeout 0s` has to leave the daemon time to say that nothing runs.
        let patience = timeout.map(|timeout| timeout.0.max(std::time::Duration::from_millis(250)));
        let deadline = patience.map(|patience| Instant::now() + patience);
        let reply = self.across_restarts(|session| {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                return Err(ClientError::TimedOut.into());
            }
            session.client()?.set_timeout(left);
            session.call(&call)
        });

        match (reply, timeout) {
            (Err(Failure::Client(ClientError::TimedOut)), Some(timeout)) => {
                Err(Failure::Refused(format!("still running after {timeout}")))
            }
            (Ok(reply), _) if self.json => Ok(self.screen.json(&reply).map(|()| 0)?),
            (reply, _) => reply.map(|_| 0),
        }
    }
}

/// As a shell, or timeout(1), would report the run.
fn exit_status(run: &Run) -> u8 {
    match (run.outcome, run.exit_code, run.signal) {
        (job::Outcome::Success, ..) => 0,
        (job::Outcome::Timeout, ..) => 124,
        (_, Some(code @ 1..), _) => code as u8,
        (_, _, Some(signal)) => (128 + signal) as u8,
        _ => 1,
    }
}
