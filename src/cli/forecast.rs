//! `forecast`: what the engine would do, as a timeline.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use serde_json::json;
use wildmatch::WildMatch;

use super::arguments::{Forecasting, Jobs};
use super::diff::warn_of_gaps;
use super::screen::{WARY, cell};
use super::timeline::{Lane, Lanes};
use super::{Failure, Outcome, Session};
use crate::engine::{Forecast, Standing, USUAL_DURATION};
use crate::job::{Job, JobName};
use crate::protocol::JobSummary;
use crate::schedule::{Span, Timestamp};
use crate::source::{self, Catalog};

/// Starts in a list, and in a timeline.
const MAX_LISTED: u64 = 200_000;
const MAX_DRAWN: u64 = 2_000_000;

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

/// Fills in `lanes` on all cores. Returns how far every part got.
fn draw(mut parts: Vec<Forecast<'_>>, lanes: &mut Lanes) -> Option<Timestamp> {
    let share = MAX_DRAWN as f64 / parts.iter().map(Forecast::due_times).sum::<u64>() as f64;
    for part in parts.iter_mut().filter(|_| share < 1.0) {
        part.until = part.from + part.until.since(part.from).mul_f64(share);
    }

    let next = AtomicUsize::new(0);
    let work = || {
        let (mut drawn, mut reached) = (Vec::new(), Vec::new());
        while let Some(part) = parts.get(next.fetch_add(1, Relaxed)) {
            let mut own = Lanes::new();
            reached.push(part.run(MAX_DRAWN, |run| {
                own.entry(run.job.clone()).or_default().add(run)
            }));
            drawn.extend(own);
        }
        (drawn, reached.into_iter().min())
    };
    thread::scope(|scope| {
        let workers: Vec<_> = (0..thread::available_parallelism().map_or(1, usize::from))
            .map(|_| scope.spawn(work))
            .collect();
        let results = workers.into_iter().filter_map(|worker| worker.join().ok());
        let take = |(drawn, reached): (Vec<(JobName, Lane)>, _)| {
            drawn
                .into_iter()
                .for_each(|(name, lane)| _ = lanes.entry(name).and_modify(|shown| *shown = lane));
            reached
        };
        results.filter_map(take).min()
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
        let (jobs, touched, host) = if files.is_empty() {
            let scan = Catalog::offline(self.layout.clone()).scan();
            warn_of_gaps(&scan.diagnostics);
            (scan.jobs.clone(), scan.jobs, scan.host)
        } else {
            let trial = source::try_out(&self.layout, &self.proposal(files, tables, None)?);
            self.refuse_errors(&trial.diagnostics)?;
            warn_of_gaps(&trial.installed_problems);
            (trial.after, trial.touched, trial.host)
        };

        let patterns = shown
            .names
            .iter()
            .chain(takes.iter().map(|(job, _)| job))
            .chain(fails.iter().map(|(job, _)| job));
        if let Some(pattern) = patterns.filter(|pattern| *pattern != "*").find(|pattern| {
            !jobs
                .iter()
                .any(|job| WildMatch::new(pattern).matches(job.name()))
        }) {
            let hint = crate::text::nearest(pattern, jobs.iter().map(|job| &**job.name()))
                .map_or(String::new(), |name| format!("; did you mean `{name}`?"));
            return Err(Failure::Refused(format!(
                "no job matches `{pattern}`{hint}"
            )));
        }
        let globs: Vec<WildMatch> = shown
            .names
            .iter()
            .map(|pattern| WildMatch::new(pattern))
            .collect();
        let is_named = |job: &&Job| {
            globs.iter().any(|glob| glob.matches(job.name()))
                || shown
                    .tags
                    .iter()
                    .any(|tag| job.settings().tags.0.contains(tag))
        };
        let chosen: Vec<&Job> = if globs.is_empty() && shown.tags.is_empty() {
            touched.iter().collect()
        } else {
            jobs.iter().filter(is_named).collect()
        };
        let shown: HashSet<JobName> = chosen.iter().map(|job| job.name().clone()).collect();

        let from = from.map_or(self.screen.now.whole_second(), |from| {
            from.in_zone(self.screen.zone())
        });
        let until = until.map_or(from + duration.0, |until| until.in_zone(self.screen.zone()));
        if until <= from {
            return Err(Failure::Refused("the range ends before it begins".into()));
        }

        // With no daemon, nothing is recorded and nothing is paused.
        let _ = self
            .client()
            .map(|client| client.set_timeout(Some(Duration::from_secs(2))));
        let known = self.summaries(Jobs::default()).unwrap_or_default();
        let recorded: HashMap<&JobName, f64> = known
            .iter()
            .filter_map(|job| Some((&job.name, job.last.as_ref()?.typical_seconds?)))
            .collect();
        let standing = |job: &JobSummary| Standing {
            holds: job.holds.clone(),
            skips: job.skips,
            runs: job.counted_runs,
            breaker_until: job.breaker_until,
        };
        let standings = known
            .iter()
            .map(|job| (job.name.clone(), standing(job)))
            .collect();
        let assume = |name: &JobName| {
            let matches = |pattern: &str| WildMatch::new(pattern).matches(name);
            let given = takes
                .iter()
                .rfind(|(job, _)| matches(job))
                .map(|(_, span)| span.0);
            let recorded = recorded
                .get(name)
                .and_then(|seconds| Duration::try_from_secs_f64(*seconds).ok());
            let failures = fails
                .iter()
                .rfind(|(job, _)| matches(job))
                .map_or(0, |(_, count)| *count);
            (given.or(recorded).unwrap_or(USUAL_DURATION), failures)
        };

        let mut forecast = Forecast {
            jobs,
            limits: host.limits(),
            standings: &standings,
            assume: &assume,
            from,
            until,
        };
        forecast.narrow_to(|job| shown.contains(job.name()));
        let (mut rows, mut lanes) = (
            Vec::new(),
            Lanes::from_iter(shown.iter().map(|name| (name.clone(), Lane::default()))),
        );
        let (most, reached) = if self.json || runs {
            // One engine, so that the rows are numbered in order.
            let reached;
            (rows, reached) = forecast.rows(MAX_LISTED, |run| shown.contains(&run.job));
            rows.iter()
                .for_each(|run| lanes.entry(run.job.clone()).or_default().add(run));
            (MAX_LISTED, reached)
        } else {
            (
                MAX_DRAWN,
                draw(forecast.split(), &mut lanes).unwrap_or(until),
            )
        };
        lanes.values_mut().for_each(|lane| lane.end_at(reached));
        let pile_ups = self.pile_ups(&lanes);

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
                "the forecast stops at {}, after about {most} runs",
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
}
