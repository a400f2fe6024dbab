//! `failed`, `dismiss`, `reset` and `alert test`.

use super::arguments::Jobs;
use super::screen::{FAINT, STRONG, cell, plain, style_of, tell};
use super::{Outcome, Session};
use crate::job::Letter;
use crate::protocol::{DeadLetters, Dismiss, Reset, TestAlert};

impl Session {
    pub(super) fn failed(&mut self, jobs: Jobs) -> Outcome {
        let reply = self.call(&DeadLetters {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
            before: None,
        })?;
        if self.json {
            self.screen.json(&reply.letters)?;
        } else if reply.letters.is_empty() {
            tell(FAINT, "note", "no run has failed for good");
        } else {
            let row = |Letter { run, count, .. }: &Letter| {
                let reason = plain(run.reason.as_deref().unwrap_or_default());
                [
                    plain(run.id),
                    cell(STRONG, &run.job),
                    plain(self.screen.time(run.due)),
                    cell(style_of(run.outcome), run.outcome),
                    plain(count),
                    reason,
                ]
            };
            let rows: Vec<_> = reply.letters.iter().map(row).collect();
            self.screen.table(
                Some(["RUN", "JOB", "DUE", "OUTCOME", "IN A ROW", "REASON"]),
                rows,
            )?;
        }
        if reply.more {
            tell(
                FAINT,
                "note",
                "there are older ones; name jobs to see theirs",
            );
        }
        Ok(0)
    }

    pub(super) fn dismiss(&mut self, jobs: Jobs) -> Outcome {
        let reply = self.call(&Dismiss {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
            run: None,
        })?;
        self.conclude(
            &reply,
            reply.runs.iter().map(|id| format!("run {id} dismissed")),
            "there is no such dead letter",
        )
    }

    pub(super) fn reset(&mut self, jobs: Jobs) -> Outcome {
        let reply = self.call(&Reset {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
        })?;
        self.conclude(
            &reply,
            reply
                .jobs
                .iter()
                .map(|name| format!("{name}: breaker closed")),
            "no breaker had counted a failure",
        )
    }

    pub(super) fn test_alert(&mut self, name: String) -> Outcome {
        let reply = self.call(&TestAlert { name: name.clone() })?;
        self.conclude(&reply, [format!("alert {name}: delivered")], "")
    }
}
