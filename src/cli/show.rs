//! `show`.

use serde_json::{Map, Value, json};

use super::arguments::Jobs;
use super::screen::{
    BAD, BUSY, FAINT, PLAIN, STRONG, Screen, WARY, cell, or_dash, plain, strip, style_of, took,
};
use super::{Outcome, Session};
use crate::protocol::{Show, ShowReply};
use crate::text::counted;

impl Session {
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
    json["recent_runs"] = json!(reply.recent_runs);
    json["recent_successes"] = json!(reply.recent_successes);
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
        recent_runs,
        recent_successes,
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
                format_args!(
                    "{}; since {}",
                    screen.localized(pause),
                    screen.time_and_relative(pause.since)
                ),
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
    if let Some(last) = job.last.as_ref().filter(|_| *recent_runs > 0) {
        let typical = last.typical_seconds.map_or(String::new(), |seconds| {
            format!(
                "; typically {}",
                took(std::time::Duration::from_secs_f64(seconds))
            )
        });
        let rate = format!(
            "{}% of the last {} succeeded{typical}",
            recent_successes * 100 / recent_runs,
            counted(*recent_runs, "run")
        );
        facts.push(("runs", strip(&last.recent).then(plain(rate))));
    }
    screen.table(
        None,
        facts
            .into_iter()
            .map(|(label, fact)| [cell(FAINT, format_args!("  {label}")), fact]),
    )?;

    screen.line("")?;
    // Keys with no value would bury the others.
    let is_set = |setting: &&crate::protocol::ShownSetting| {
        let applies = job.fleet || !["lease", "fence"].contains(&setting.key.as_str());
        !setting.from.is_empty()
            || (applies && !["null", "[]", "{}", "\"\""].contains(&setting.value.as_str()))
    };
    let rows = settings.iter().filter(is_set).map(|setting| {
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
