//! `history` and `changes`.

use super::arguments::Jobs;
use super::screen::{Cell, FAINT, Screen, cell, or_dash, plain, style_of, tell, took};
use super::{Failure, Outcome, Session};
use crate::job::{self, Cause, Run};
use crate::protocol::{Changes, History, PAGE};

impl Session {
    /// Up to `count` rows, in as many calls as that takes.
    pub(super) fn pages(&mut self, mut call: History, count: usize) -> Result<Vec<Run>, Failure> {
        let mut runs: Vec<Run> = Vec::new();
        loop {
            (call.before, call.limit) = (
                runs.last().map(|run| run.id),
                Some(PAGE.min(count - runs.len())),
            );
            let page = self.call(&call)?.runs;
            let is_last = page.len() < PAGE;
            runs.extend(page);
            if is_last || runs.len() >= count {
                return Ok(runs);
            }
        }
    }

    pub(super) fn history(&mut self, jobs: Jobs, count: usize) -> Outcome {
        let runs = self.pages(
            History {
                jobs: Some(jobs.names),
                tags: Some(jobs.tags),
                ..History::default()
            },
            count,
        )?;
        if self.json {
            self.screen.json(&runs)?;
        } else if runs.is_empty() && count > 0 {
            tell(FAINT, "note", "nothing has been due yet");
        } else {
            let rows: Vec<_> = runs.iter().map(|run| row(&self.screen, run)).collect();
            self.screen
                .table(Some(["RUN", "JOB", "DUE", "OUTCOME", "TOOK", "NOTE"]), rows)?;
        }
        Ok(0)
    }

    pub(super) fn changes(&mut self, jobs: Jobs, count: u16) -> Outcome {
        let changes = self
            .call(&Changes {
                jobs: Some(jobs.names),
                tags: Some(jobs.tags),
                limit: Some(count.into()),
            })?
            .changes;
        if self.json {
            self.screen.json(&changes)?;
        } else {
            let time = |time| plain(self.screen.time(time));
            let rows = changes.iter().map(|change| {
                [
                    time(change.time),
                    or_dash(change.job.as_ref()),
                    or_dash(change.by.as_ref()),
                    plain(&change.what),
                ]
            });
            let rows: Vec<_> = rows.collect();
            self.screen
                .table(Some(["TIME", "JOB", "BY", "WHAT"]), rows)?;
        }
        Ok(0)
    }
}

pub(super) fn row(screen: &Screen, run: &Run) -> [Cell; 6] {
    let ended = run
        .ended
        .or((run.outcome == job::Outcome::Running).then_some(screen.now));
    let took = run
        .started
        .zip(ended)
        .map(|(started, ended)| took(ended.since(started)));

    let notes = [
        run.host.as_ref().map(|host| format!("on {host}")),
        run.last_due
            .map(|last| format!("{} times, until {}", run.count, screen.time(last))),
        (run.attempt > 1).then(|| format!("attempt {}", run.attempt)),
        match (run.cause, &run.by) {
            (Cause::Replay, Some(by)) => Some(format!("replayed by {by}")),
            (_, Some(by)) => Some(format!("triggered by {by}")),
            (Cause::Boot, _) => Some("at boot".into()),
            (Cause::CatchUp, _) => Some("catching up".into()),
            (Cause::Resume, _) => Some("on resume".into()),
            _ => None,
        },
        run.nominal
            .filter(|nominal| *nominal != run.due)
            .map(|nominal| format!("moved from {}", screen.time(nominal))),
        run.reason.as_ref().map(|reason| screen.localized(reason)),
        run.not_before
            .filter(|time| run.outcome == job::Outcome::Queued && *time > screen.now)
            .map(|time| format!("next try {}", screen.relative(time))),
    ];
    let note = notes.into_iter().flatten().collect::<Vec<_>>().join("; ");
    [
        plain(run.id),
        plain(&run.job),
        plain(screen.time(run.due)),
        cell(style_of(run.outcome), run.outcome),
        or_dash(took),
        plain(note),
    ]
}
