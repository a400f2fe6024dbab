//! `history` and `changes`.

use super::arguments::Jobs;
use super::screen::{Cell, FAINT, Screen, cell, or_dash, plain, roughly, style_of, tell};
use super::{Outcome, Session};
use crate::job::{self, Cause, Run};
use crate::protocol::{Changes, History, PAGE};

impl Session {
    pub(super) fn history(&mut self, jobs: Jobs, count: usize) -> Outcome {
        let mut call = History {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
            ..History::default()
        };
        let mut runs: Vec<Run> = Vec::new();
        loop {
            (call.before, call.limit) = (runs.last().map(|run| run.id), Some(count - runs.len()));
            let page = self.call(&call)?.runs;
            let is_last = page.len() < PAGE;
            runs.extend(page);
            if is_last || runs.len() >= count {
                break;
            }
        }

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

fn row(screen: &Screen, run: &Run) -> [Cell; 6] {
    let ended = run
        .ended
        .or((run.outcome == job::Outcome::Running).then_some(screen.now));
    let took = run
        .started
        .zip(ended)
        .map(|(started, ended)| match ended.since(started) {
            took if took.as_secs() < 1 => format!("{} ms", took.as_millis()),
            took if took.as_secs() < 90 => format!("{:.1} s", took.as_secs_f64()),
            took => roughly(took),
        });

    let notes = [
        run.last_due
            .map(|last| format!("{} times, until {}", run.count, screen.time(last))),
        run.by.as_ref().map(|by| format!("triggered by {by}")),
        (run.cause == Cause::Boot).then(|| "at boot".into()),
        run.reason.clone(),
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
