//! `pause`, `resume` and `skip`.

use super::arguments::{Held, Jobs, Pausing};
use super::screen::{Screen, plain};
use super::{Outcome, Session};
use crate::protocol::{Pause, PauseReply, PausedJob, Resume, Skip};

impl Session {
    pub(super) fn pause(
        &mut self,
        Pausing {
            held,
            duration,
            until,
            reason,
            wait,
        }: Pausing,
    ) -> Outcome {
        let Held { jobs, all, hold } = held;
        let until = duration
            .map(|duration| self.screen.now + duration.0)
            .or(until.map(|until| until.in_zone(self.screen.zone())));
        let reply = self.call(&Pause {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
            all: Some(all),
            hold,
            until,
            reason,
        })?;

        let end = until.map_or(String::new(), |until| {
            format!(" until {}", self.screen.time_and_relative(until))
        });
        self.tell_of(
            &reply,
            all,
            [format!("paused{end}"), format!("already paused{end}")],
            |screen, job| {
                let skipped = job
                    .upcoming
                    .iter()
                    .filter(|due| until.is_none_or(|until| **due < until));
                let times: Vec<String> = skipped.map(|due| screen.time(*due).to_string()).collect();
                let skips = (!times.is_empty()).then(|| {
                    format!(
                        "skips {}{}",
                        times.join(", "),
                        if times.len() == 3 { ", …" } else { "" }
                    )
                });
                skips
                    .into_iter()
                    .chain(job.running.iter().map(|id| format!("run {id} goes on")))
                    .collect()
            },
        )?;

        let busy: Vec<String> = reply
            .jobs
            .iter()
            .filter(|_| wait)
            .flat_map(|job| job.running.iter().map(move |id| (job, id)))
            // A drained host's fleet jobs go on elsewhere.
            .map(|(job, id)| {
                if all && id.is_shared() {
                    id.to_string()
                } else {
                    job.name.to_string()
                }
            })
            .collect();
        if !busy.is_empty() {
            self.screen.flush()?;
            self.until_idle(
                Jobs {
                    names: busy,
                    tags: Vec::new(),
                },
                None,
            )?;
        }
        Ok(0)
    }

    pub(super) fn resume(&mut self, Held { jobs, all, hold }: Held) -> Outcome {
        let nothing = hold
            .as_ref()
            .map_or("not paused".into(), |hold| format!("no hold {hold}"));
        let reply = self.call(&Resume {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
            all: Some(all),
            hold,
        })?;
        self.tell_of(
            &reply,
            all,
            ["resumed".into(), nothing],
            |screen, job| match &job.holds[..] {
                [] => Vec::from_iter(
                    job.upcoming
                        .first()
                        .map(|due| format!("next at {}", screen.time_and_relative(*due))),
                ),
                holds => holds
                    .iter()
                    .map(|pause| format!("still {}", screen.localized(pause)))
                    .collect(),
            },
        )
    }

    pub(super) fn skip(&mut self, jobs: Jobs) -> Outcome {
        let reply = self.call(&Skip {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
        })?;
        let lines = reply.jobs.iter().map(|job| {
            let skips = job.due.map_or("has no due time to skip".into(), |due| {
                format!("skips {}", self.screen.time_and_relative(due))
            });
            let next = job.next.map_or(String::new(), |next| {
                format!("; next at {}", self.screen.time(next))
            });
            format!("{}: {skips}{next}", job.name)
        });
        self.conclude(&reply, Vec::from_iter(lines), "")
    }

    /// `words` are for a change, and for none.
    fn tell_of(
        &mut self,
        reply: &PauseReply,
        all: bool,
        words: [String; 2],
        details: impl Fn(&Screen, &PausedJob) -> Vec<String>,
    ) -> Outcome {
        if self.json {
            self.screen.json(reply)?;
            return Ok(0);
        }
        if all {
            self.screen.line(plain(format_args!(
                "all jobs: {}",
                words[usize::from(!reply.changed)]
            )))?;
        }
        for job in &reply.jobs {
            let parts: Vec<String> = (!all)
                .then(|| words[usize::from(!job.changed)].clone())
                .into_iter()
                .chain(details(&self.screen, job))
                .collect();
            self.screen
                .line(plain(format_args!("{}: {}", job.name, parts.join("; "))))?;
        }
        Ok(0)
    }
}
