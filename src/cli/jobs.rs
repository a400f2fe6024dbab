//! `list` and `show`.

use serde_json::{Map, Value, json};

use super::arguments::Jobs;
use super::screen::{
    BAD, BUSY, Cell, FAINT, PLAIN, STRONG, Screen, WARY, cell, or_dash, plain, style_of,
};
use super::{Failure, Outcome, Session};
use crate::protocol::{JobSummary, List, Show, ShowReply};
use crate::text::counted;

impl Session {
    pub(super) fn summaries(&mut self, jobs: Jobs) -> Result<Vec<JobSummary>, Failure> {
        let mut call = List {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
            after: None,
        };
        let mut all = Vec::new();
        loop {
            let page = self.call(&call)?;
            all.extend(page.jobs);
            if !page.more {
                return Ok(all);
            }
            call.after = all.last().map(|job: &JobSummary| job.name.to_string());
        }
    }

    pub(super) fn list(&mut self, jobs: Jobs) -> Outcome {
        let jobs = self.summaries(jobs)?;
        if self.json {
            self.screen.json(&jobs)?;
        } else if jobs.is_empty() {
            let folder = self.layout.admin_jobs();
            super::screen::tell(
                FAINT,
                "note",
                &format!(
                    "there are no jobs that you may see; job files go in {}",
                    folder.display()
                ),
            );
        } else {
            let screen = &self.screen;
            let row = |job: &JobSummary| {
                [
                    cell(STRONG, &job.name),
                    plain(&job.schedule),
                    plain(&job.user),
                    last(screen, job),
                    next(screen, job),
                    cell(FAINT, gist(&job.command)),
                ]
            };
            let rows: Vec<_> = jobs.iter().map(row).collect();
            self.screen.table(
                Some(["JOB", "SCHEDULE", "USER", "LAST", "NEXT", "COMMAND"]),
                rows,
            )?;
        }
        Ok(0)
    }

    pub(super) fn show(&mut self, jobs: Jobs) -> Outcome {
        let names_one =
            matches!(&jobs.names[..], [name] if !name.contains(['*', '?'])) && jobs.tags.is_empty();
        let summaries = self.summaries(jobs)?;
        let replies = summaries.iter().map(|job| {
            self.call(&Show {
                job: job.name.to_string(),
            })
        });
        let replies = replies.collect::<Result<Vec<_>, _>>()?;

        match &replies[..] {
            [one] if self.json && names_one => self.screen.json(&as_json(one))?,
            _ if self.json => self
                .screen
                .json(&replies.iter().map(as_json).collect::<Vec<_>>())?,
            _ => {
                for (index, reply) in replies.iter().enumerate() {
                    self.screen.line(format_args!(
                        "{}{}",
                        if index == 0 { "" } else { "\n" },
                        cell(STRONG, &reply.job.name)
                    ))?;
                    print(&mut self.screen, reply)?;
                }
            }
        }
        Ok(0)
    }
}

/// The start of a command: a crontab line's name says little about it.
fn gist(command: &str) -> String {
    const WIDTH: usize = 40;
    let words = command
        .split_whitespace()
        .take(WIDTH)
        .collect::<Vec<_>>()
        .join(" ");
    words
        .char_indices()
        .nth(WIDTH)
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
    match (job.enabled, job.paused) {
        (false, _) => cell(FAINT, "off"),
        (_, true) => cell(WARY, "paused"),
        _ if let Some(state @ ("open" | "half-open")) = job.breaker.as_deref() => {
            cell(BAD, format_args!("breaker {state}"))
        }
        _ => or_dash(job.next.map(|due| screen.relative(due))),
    }
}

fn as_json(reply: &ShowReply) -> Value {
    let settings = reply.settings.iter().map(|setting| {
        let value = serde_json::from_str::<Value>(&setting.value).unwrap_or_default();
        (
            setting.key.clone(),
            json!({ "value": value, "from": setting.from }),
        )
    });
    let mut json = json!(reply.job);
    json["waiting_runs"] = json!(reply.waiting);
    json["words"] = json!(reply.words);
    json["upcoming"] = json!(reply.upcoming);
    json["settings"] = settings.collect::<Map<_, _>>().into();
    json
}

fn print(
    screen: &mut Screen,
    ShowReply {
        job,
        words,
        waiting,
        settings,
        ..
    }: &ShowReply,
) -> std::io::Result<()> {
    let place = format!("{}:{}", job.source, job.line);
    let mut facts = vec![
        ("file", plain(&place)),
        ("due", plain(format_args!("{words} ({})", job.timezone))),
        ("as", plain(&job.user)),
    ];
    facts.push((
        "next",
        if job.enabled {
            or_dash(job.next.map(|due| screen.time_and_relative(due)))
        } else {
            cell(FAINT, "off")
        },
    ));
    facts.extend(job.holds.iter().map(|pause| {
        (
            "held",
            cell(
                WARY,
                format_args!("{pause}; since {}", screen.time_and_relative(pause.since)),
            ),
        )
    }));
    facts.extend(
        job.running
            .iter()
            .map(|id| ("running", cell(BUSY, format_args!("run {id}")))),
    );
    facts.extend(waiting.iter().map(|run| {
        (
            "queued",
            cell(
                BUSY,
                format_args!(
                    "run {}: {}",
                    run.id,
                    run.reason.as_deref().unwrap_or_default()
                ),
            ),
        )
    }));
    facts.extend(job.breaker.iter().map(|state| {
        let until = job.breaker_until.map_or(String::new(), |until| {
            format!(" until {}", screen.time_and_relative(until))
        });
        (
            "breaker",
            cell(
                if state == "closed" { PLAIN } else { BAD },
                format_args!(
                    "{state}{until}; {} in a row",
                    counted(job.failures, "failure")
                ),
            ),
        )
    }));
    facts.extend(job.late.then(|| {
        (
            "late",
            cell(BAD, "it has not succeeded within `late_after`"),
        )
    }));
    facts.extend((job.unlisted != Default::default()).then(|| {
        (
            "counted",
            plain(format_args!(
                "{} successful, {} skipped",
                job.unlisted.success, job.unlisted.skipped
            )),
        )
    }));
    facts.extend(job.last.iter().map(|last| {
        let reason = last
            .reason
            .as_ref()
            .map_or(String::new(), |reason| format!(": {reason}"));
        let text = format!(
            "{} {} (run {}){reason}",
            last.outcome,
            screen.relative(last.time),
            last.id
        );
        ("last", cell(style_of(last.outcome), text))
    }));
    screen.table(
        None,
        facts
            .into_iter()
            .map(|(label, fact)| [cell(FAINT, format_args!("  {label}")), fact]),
    )?;

    screen.line("")?;
    let rows = settings.iter().map(|setting| {
        let from: Vec<&str> = setting
            .from
            .iter()
            .map(|from| if *from == place { "its file" } else { from })
            .collect();
        let value = if setting.value == "null" {
            "-"
        } else {
            &setting.value
        };
        let (style, from) = if from.is_empty() {
            (FAINT, "default".into())
        } else {
            (PLAIN, from.join(", "))
        };
        [
            cell(style, format_args!("  {}", setting.key)),
            cell(style, format_args!("{value:24}  # {from}")),
        ]
    });
    screen.table(None, rows)
}
