//! `list`.

use super::arguments::{Jobs, Listing};
use super::screen::{
    BAD, BUSY, Cell, FAINT, STRONG, Screen, WARY, cell, or_dash, plain, strip, style_of, tell,
};
use super::{Failure, Outcome, Session};
use crate::protocol::{JobSummary, List};

/// Of a command, in characters. A crontab line's name says little about it.
const GIST: usize = 40;

/// On a narrower terminal, a job shows only its schedule, and a crontab line only its command.
const WIDE: usize = 120;

impl Session {
    pub(super) fn summaries(&mut self, jobs: Jobs) -> Result<Vec<JobSummary>, Failure> {
        Ok(self.client()?.all_jobs(List {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
            ..List::default()
        })?)
    }

    pub(super) fn list(
        &mut self,
        Listing {
            jobs,
            state,
            user,
            source,
        }: Listing,
    ) -> Outcome {
        let call = List {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
            ..List::default()
        };
        let mut jobs = Vec::new();
        for state in state
            .iter()
            .copied()
            .map(Some)
            .chain(state.is_empty().then_some(None))
        {
            jobs.extend(self.client()?.all_jobs(List {
                state,
                ..call.clone()
            })?);
        }
        if state.len() > 1 {
            jobs.sort_by(|a, b| a.name.cmp(&b.name));
            jobs.dedup_by(|a, b| a.name == b.name);
        }
        let has_any = !jobs.is_empty() || !state.is_empty();
        let added = self.layout.added_jobs();
        let is_from = |job: &JobSummary, source: &str| match (
            source,
            std::path::Path::new(&job.source).starts_with(&added),
        ) {
            ("crontab", _) => job.crontab,
            ("toml", is_added) => !job.crontab && !is_added,
            ("added", is_added) => is_added,
            (piece, _) => job.source.contains(piece),
        };
        jobs.retain(|job| {
            user.as_ref().is_none_or(|user| job.user == *user)
                && source.as_ref().is_none_or(|source| is_from(job, source))
        });

        if self.json {
            self.screen.json(&jobs)?;
        } else if jobs.is_empty() {
            let none = format!(
                "there are no jobs that you may see; job files go in {}",
                self.layout.admin_jobs().display()
            );
            tell(FAINT, "note", if has_any { "no job fits" } else { &none });
        } else {
            jobs.sort_by_key(|job| (!job.failing, !job.paused));
            let screen = &self.screen;
            let row = |job: &JobSummary| {
                let recent = strip(job.last.as_ref().map_or(&[], |last| &last.recent));
                [
                    cell(STRONG, &job.name),
                    recent,
                    last(screen, job),
                    next(screen, job),
                    plain(&job.schedule),
                    plain(&job.user),
                    cell(FAINT, gist(&job.command)),
                ]
            };
            let rows: Vec<_> = jobs.iter().map(row).collect();
            if Screen::width() >= WIDE {
                self.screen.narrow_table(
                    ["JOB", "RUNS", "LAST", "NEXT", "SCHEDULE", "USER", "COMMAND"],
                    rows,
                )?;
            } else {
                let brief = |(job, [name, runs, last, next, schedule, _, command]): (
                    &JobSummary,
                    [Cell; 7],
                )| {
                    [
                        name,
                        runs,
                        last,
                        next,
                        if job.crontab { command } else { schedule },
                    ]
                };
                self.screen.narrow_table(
                    ["JOB", "RUNS", "LAST", "NEXT", "ABOUT"],
                    jobs.iter().zip(rows).map(brief),
                )?;
            }
        }
        Ok(0)
    }
}

fn gist(command: &str) -> String {
    let words = command
        .split_whitespace()
        .take(GIST)
        .collect::<Vec<_>>()
        .join(" ");
    words
        .char_indices()
        .nth(GIST)
        .map_or(words.clone(), |(end, _)| format!("{}…", &words[..end]))
}

fn last(screen: &Screen, job: &JobSummary) -> Cell {
    match (&job.running[..], &job.last) {
        ([], _) if !job.waiting.is_empty() => {
            cell(BUSY, format_args!("{} queued", job.waiting.len()))
        }
        ([], _) if job.late => cell(BAD, "late"),
        ([_], _) => cell(BUSY, "running"),
        ([], Some(last)) => cell(
            style_of(last.outcome),
            format_args!("{} {}", last.outcome, screen.relative(last.time)),
        ),
        ([], None) => cell(FAINT, "-"),
        (runs, _) => cell(BUSY, format_args!("{} running", runs.len())),
    }
}

fn next(screen: &Screen, job: &JobSummary) -> Cell {
    match (job.enabled, job.paused, job.breaker.as_deref()) {
        (false, ..) => cell(FAINT, "off"),
        (_, true, _) => cell(WARY, "paused"),
        (.., Some(state @ ("open" | "half-open"))) => cell(BAD, format_args!("breaker {state}")),
        _ => or_dash(job.next.map(|due| screen.relative(due))),
    }
}
