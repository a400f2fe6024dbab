//! `trigger`, `replay`, `cancel` and `wait`.

use std::time::Instant;

use serde_json::json;

use super::arguments::{Jobs, Starting};
use super::screen::{self, plain, style_of};
use super::{Failure, Outcome, Session};
use crate::job::{self, Run};
use crate::protocol::{Cancel, ClientError, History, Logs, Replay, Trigger, Wait, WaitReply};
use crate::schedule::Span;

impl Session {
    pub(super) fn trigger(&mut self, jobs: Jobs, Starting { force, wait }: Starting) -> Outcome {
        let (mut runs, mut status) = (Vec::new(), 0);
        for job in self.summaries(jobs)? {
            match self.call(&Trigger {
                job: job.name.to_string(),
                force: Some(force),
                key: None,
            }) {
                Ok(reply) => runs.push(reply.run),
                Err(refusal @ Failure::Client(ClientError::Daemon(_))) => {
                    status = refusal.report().0
                }
                Err(failure) => return Err(failure),
            }
        }
        self.follow(runs, wait, status)
    }

    pub(super) fn replay(&mut self, run: u64, Starting { force, wait }: Starting) -> Outcome {
        let run = self
            .call(&Replay {
                run,
                force: Some(force),
            })?
            .run;
        self.follow(vec![run], wait, 0)
    }

    /// Tells of new runs. `status` stands unless it is 0.
    fn follow(&mut self, mut runs: Vec<Run>, wait: bool, mut status: u8) -> Outcome {
        for run in &mut runs {
            if wait {
                *run = self.see_through(run)?;
                while let Some(id) = run.retry {
                    *run = self.see_through(&Run {
                        id,
                        retry: None,
                        reason: None,
                        ..run.clone()
                    })?;
                }
                status = if status == 0 {
                    exit_status(run)
                } else {
                    status
                };
            } else if !self.json {
                let Run {
                    id, job, reason, ..
                } = run;
                let state = reason
                    .as_ref()
                    .map_or(format!("started run {id}"), |reason| {
                        format!("queued run {id} ({reason})")
                    });
                self.screen.line(plain(format_args!(
                    "{job}: {state}; follow it with `cronctl logs -f {id}`"
                )))?;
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
            run.reason
                .iter()
                .for_each(|reason| screen::tell(screen::BUSY, "queued", reason));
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
            let sequel = ended
                .retry
                .map_or(String::new(), |id| format!("; it is retried as run {id}"));
            screen::tell(
                style_of(ended.outcome),
                &ended.outcome.to_string(),
                &format!("{}, run {}: {reason}{sequel}", ended.job, ended.id),
            );
        }
        Ok(ended)
    }

    pub(super) fn cancel(&mut self, jobs: Jobs) -> Outcome {
        let reply = self.call(&Cancel {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
            run: None,
        })?;
        let lines = reply.runs.iter().map(|run| {
            let (id, is_dropped) = (
                run.id,
                run.outcome == job::Outcome::Queued && run.started.is_none(),
            );
            let fate = if is_dropped {
                "is cancelled".into()
            } else {
                format!("is being ended; `cronctl wait {id}` waits for that")
            };
            format!("{}: run {id} {fate}", run.job)
        });
        self.conclude(&reply, lines, "nothing is running")
    }

    pub(super) fn wait(&mut self, jobs: Jobs, timeout: Option<Span>) -> Outcome {
        let reply = self.until_idle(jobs, timeout)?;
        if self.json {
            self.screen.json(&reply)?;
        }
        Ok(0)
    }

    pub(super) fn until_idle(
        &mut self,
        jobs: Jobs,
        timeout: Option<Span>,
    ) -> Result<WaitReply, Failure> {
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
            (reply, _) => reply,
        }
    }
}

/// As a shell, or timeout(1), would report the run.
fn exit_status(run: &Run) -> u8 {
    match (run.outcome, run.exit_code, run.signal) {
        (job::Outcome::Success, ..) | (job::Outcome::Skipped, Some(_), _) => 0,
        (job::Outcome::Timeout, ..) => 124,
        (_, Some(code @ 1..), _) => code as u8,
        (_, _, Some(signal)) => (128 + signal) as u8,
        _ => 1,
    }
}
