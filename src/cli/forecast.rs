//! `forecast`: what the engine would do, as a timeline.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use serde_json::json;
use wildmatch::WildMatch;

use super::arguments::{Forecasting, Jobs};
use super::history::row;
use super::screen::{FAINT, STRONG, WARY, cell, plain, roughly};
use super::{Failure, Outcome, Session};
use crate::engine::Forecast;
use crate::job::{self, JobName, Run};
use crate::schedule::{Span, Timestamp};
use crate::source::{self, Catalog};
use crate::text::counted;

const MAX_STARTS: usize = 200_000;
/// For a job with no recorded or given duration.
const USUAL_DURATION: Duration = Duration::from_secs(1);
const CELLS: usize = 48;
/// Runs at once that are worth a word.
const CROWD: usize = 3;
/// Of each kind.
const MAX_PILE_UPS: usize = 10;

/// `[JOB=]DURATION`.
pub(super) fn takes(text: &str) -> Result<(String, Span), String> {
    let (job, duration) = text.rsplit_once('=').unwrap_or(("*", text));
    Ok((job.into(), duration.parse()?))
}

/// `JOB[=N]`.
pub(super) fn fails(text: &str) -> Result<(String, u64), String> {
    text.rsplit_once('=')
        .map_or(Ok((text.into(), u64::MAX)), |(job, count)| {
            Ok((job.into(), count.parse().map_err(|_| "write JOB or JOB=N")?))
        })
}

impl Session {
    pub(super) fn forecast(&mut self, arguments: Forecasting) -> Outcome {
        let Forecasting {
            jobs: shown,
            files,
            tables,
            from,
            until,
            duration,
            takes,
            fails,
            runs,
        } = arguments;
        let is_installed = files.is_empty();
        let (jobs, host) = if is_installed {
            let scan = Catalog::offline(self.layout.clone()).scan();
            (scan.jobs, scan.host)
        } else {
            let trial = source::try_out(&self.layout, &self.proposal(files, tables)?);
            self.refuse_errors(&trial.diagnostics)?;
            (trial.own, trial.host)
        };

        let patterns = shown
            .names
            .iter()
            .chain(takes.iter().map(|(job, _)| job))
            .chain(fails.iter().map(|(job, _)| job));
        if let Some(pattern) = patterns.filter(|pattern| *pattern != "*").find(|pattern| {
            !jobs
                .iter()
                .any(|job| WildMatch::new(pattern).matches(&job.name))
        }) {
            let hint = crate::text::nearest(pattern, jobs.iter().map(|job| &*job.name))
                .map_or(String::new(), |name| format!("; did you mean `{name}`?"));
            return Err(Failure::Refused(format!(
                "no job matches `{pattern}`{hint}"
            )));
        }
        let is_shown = |job: &job::Job| {
            let is_named = shown
                .names
                .iter()
                .any(|pattern| WildMatch::new(pattern).matches(&job.name));
            is_named
                || shown
                    .tags
                    .iter()
                    .any(|tag| job.settings.tags.0.contains(tag))
                || (shown.names.is_empty() && shown.tags.is_empty())
        };
        let mut lanes: BTreeMap<JobName, Vec<&Run>> = jobs
            .iter()
            .filter(|job| is_shown(job))
            .map(|job| (job.name.clone(), Vec::new()))
            .collect();

        let from = from.map_or(self.screen.now.whole_second(), |from| {
            from.in_zone(self.screen.zone())
        });
        let until = until.map_or(from + duration.0, |until| until.in_zone(self.screen.zone()));
        if until <= from {
            return Err(Failure::Refused("the range ends before it begins".into()));
        }

        // With no daemon, nothing is recorded and nothing is paused.
        let known = self.summaries(Jobs::default()).unwrap_or_default();
        let recorded: HashMap<&JobName, f64> = known
            .iter()
            .filter_map(|job| Some((&job.name, job.last.as_ref()?.typical_seconds?)))
            .collect();
        let holds = known.iter().filter(|_| is_installed).flat_map(|job| {
            job.holds
                .iter()
                .filter(|pause| pause.by.is_some() || pause.dormant.is_some())
                .map(|pause| (job.name.clone(), pause.clone()))
        });
        let limits = host.limits();

        let mut assumed = HashMap::<JobName, (Duration, u64)>::new();
        let assume = |run: &Run| {
            let matches = |pattern: &str| WildMatch::new(pattern).matches(&run.job);
            let (takes, failures) = assumed.entry(run.job.clone()).or_insert_with(|| {
                let given = takes
                    .iter()
                    .rfind(|(job, _)| matches(job))
                    .map(|(_, span)| span.0);
                let takes = given.or(recorded
                    .get(&run.job)
                    .and_then(|seconds| Duration::try_from_secs_f64(*seconds).ok()));
                (
                    takes.unwrap_or(USUAL_DURATION),
                    fails
                        .iter()
                        .rfind(|(job, _)| matches(job))
                        .map_or(0, |(_, count)| *count),
                )
            });
            (
                *takes,
                std::mem::replace(failures, failures.saturating_sub(1)) > 0,
            )
        };
        let (mut rows, reached) = Forecast {
            jobs,
            limits,
            holds: holds.collect(),
            from,
            until,
        }
        .rows(MAX_STARTS, assume);
        rows.retain(|run| lanes.contains_key(&run.job));
        rows.iter()
            .for_each(|run| lanes.entry(run.job.clone()).or_default().push(run));
        let pile_ups = self.pile_ups(&rows, &lanes, reached);

        if self.json {
            self.screen.json(
                &json!({ "from": from, "until": reached, "runs": rows, "pile_ups": pile_ups }),
            )?;
            return Ok(0);
        }
        if runs {
            let rows: Vec<_> = rows.iter().map(|run| self.forecast_row(run)).collect();
            self.screen
                .table(Some(["DUE", "JOB", "START", "OUTCOME", "NOTE"]), rows)?;
        } else {
            self.timeline(&lanes, from, reached)?;
        }
        let cut = (reached < until).then(|| {
            format!(
                "the forecast stops at {}, after {MAX_STARTS} runs",
                self.screen.time(reached)
            )
        });
        for (index, line) in pile_ups.iter().chain(&cut).enumerate() {
            self.screen.line(format_args!(
                "{}{}",
                if index == 0 { "\n" } else { "" },
                cell(WARY, line)
            ))?;
        }
        Ok(0)
    }

    /// With the offset, since a forecast is how people try out a clock change.
    fn forecast_row(&self, run: &Run) -> [super::screen::Cell; 5] {
        let [_, job, _, outcome, _, note] = row(&self.screen, run);
        let local = |time| self.screen.zone().local(time);
        [
            plain(local(run.due).format("%a %F %T %:z")),
            job,
            super::screen::or_dash(run.started.map(|started| local(started).format("%T"))),
            outcome,
            note,
        ]
    }

    fn timeline(
        &mut self,
        lanes: &BTreeMap<JobName, Vec<&Run>>,
        from: Timestamp,
        until: Timestamp,
    ) -> std::io::Result<()> {
        let width = until.since(from).max(Timestamp::TICK);
        let index = |time: Timestamp| {
            ((time.since(from).as_micros() * CELLS as u128 / width.as_micros()) as usize)
                .min(CELLS - 1)
        };
        let lane = |(name, runs): (&JobName, &Vec<&Run>)| {
            // Of several things in one cell, the later mark in this list shows.
            const MARKS: [char; 5] = ['·', '█', '░', '-', '✗'];
            let mut cells = [0; CELLS];
            let mut draw = |first, last: Timestamp, mark: usize| {
                cells[index(first)..=index((last - Timestamp::TICK).max(first))]
                    .iter_mut()
                    .for_each(|cell| *cell = mark.max(*cell))
            };
            for run in runs {
                match (run.started, run.outcome) {
                    (Some(started), outcome) => draw(
                        started,
                        run.ended.unwrap_or(until),
                        if outcome.is_trouble() { 4 } else { 1 },
                    ),
                    (None, job::Outcome::Queued) => {}
                    (None, _) => draw(run.due, run.last_due.unwrap_or(run.due), 3),
                }
                if let Some(queued) = run
                    .queued
                    .filter(|_| run.started.is_some() || !run.outcome.is_final())
                {
                    draw(queued, run.started.unwrap_or(until), 2);
                }
            }
            [
                cell(STRONG, name),
                plain(String::from_iter(cells.map(|mark| MARKS[mark]))),
                plain(runs.iter().filter(|run| run.started.is_some()).count()),
            ]
        };

        let (first, last) = (
            self.screen.time(from).to_string(),
            self.screen.time(until).to_string(),
        );
        let axis = format!("{first}{last:>0$}", CELLS - first.len());
        self.screen
            .table(Some(["JOB", &axis, "RUNS"]), lanes.iter().map(lane))?;
        self.screen.line(cell(
            FAINT,
            format_args!(
                "\u{2588} running  ░ waiting  - skipped  ✗ failed  (each is {})",
                roughly(width / CELLS as u32)
            ),
        ))
    }

    fn pile_ups(
        &self,
        rows: &[Run],
        lanes: &BTreeMap<JobName, Vec<&Run>>,
        until: Timestamp,
    ) -> Vec<String> {
        let spans = || {
            rows.iter()
                .filter_map(|run| Some((run.started?, run.ended.unwrap_or(until), &run.job)))
        };
        let mut edges: Vec<(Timestamp, isize)> = spans()
            .flat_map(|(start, end, _)| [(start, 1), (end, -1)])
            .collect();
        edges.sort_unstable();
        let levels = edges.iter().scan(0, |level, (time, step)| {
            *level += step;
            Some((*level, std::cmp::Reverse(*time)))
        });
        let peak = levels
            .max()
            .filter(|(level, _)| *level >= CROWD as isize)
            .map(|(level, std::cmp::Reverse(time))| {
                let names: Vec<&str> = spans()
                    .filter(|(start, end, _)| (*start..*end).contains(&time))
                    .map(|(.., job)| &**job)
                    .take(6)
                    .collect();
                format!(
                    "{level} runs go at once at {}: {}{}",
                    self.screen.time(time),
                    names.join(", "),
                    if level > 6 { ", …" } else { "" }
                )
            });

        let overlaps = lanes.iter().filter_map(|(name, runs)| {
            let is_crowded_out = |run: &&&Run| {
                run.outcome == job::Outcome::Skipped
                    && ["still going", "is full", "its ttl"].iter().any(|why| {
                        run.reason
                            .as_ref()
                            .is_some_and(|reason| reason.contains(why))
                    })
            };
            let count: u64 = runs
                .iter()
                .filter(is_crowded_out)
                .map(|run| run.count)
                .sum();
            (count > 0).then(|| {
                format!(
                    "{name} loses {} to runs that have not ended",
                    counted(count, "due time")
                )
            })
        });
        let waits = lanes.iter().filter_map(|(name, runs)| {
            let waits = runs.iter().filter(|run| {
                run.attempt == 1 && (run.started.is_some() || !run.outcome.is_final())
            });
            let longest = waits
                .filter_map(|run| Some(run.started.unwrap_or(until).since(run.queued?)))
                .max()
                .filter(|wait| wait.as_secs() > 0)?;
            Some(format!(
                "{name} waits up to {} for its turn",
                roughly(longest)
            ))
        });
        peak.into_iter()
            .chain(overlaps.take(MAX_PILE_UPS))
            .chain(waits.take(MAX_PILE_UPS))
            .collect()
    }
}
