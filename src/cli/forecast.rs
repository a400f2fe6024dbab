//! `forecast`: what the engine would do, as a timeline.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use serde_json::json;
use wildmatch::WildMatch;

use super::arguments::{Forecasting, Jobs};
use super::diff::warn_of_gaps;
use super::screen::{WARY, cell};
use super::{Failure, Outcome, Session};
use crate::engine::{Forecast, Standing};
use crate::job::{Job, JobName, Run};
use crate::protocol::JobSummary;
use crate::schedule::Span;
use crate::source::{self, Catalog};

const MAX_STARTS: usize = 200_000;
/// For a job with no recorded or given duration.
const USUAL_DURATION: Duration = Duration::from_secs(1);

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
        let (mut jobs, touched, host) = if files.is_empty() {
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
        let mut lanes: BTreeMap<JobName, Vec<&Run>> = chosen
            .iter()
            .map(|job| (job.name().clone(), Vec::new()))
            .collect();
        // Other jobs matter only through the host's limits, a pool or a workflow.
        let steps: HashSet<JobName> = jobs
            .iter()
            .flat_map(|job| job.settings().after.0.keys().cloned())
            .collect();
        jobs.retain(|job| {
            lanes.contains_key(job.name())
                || host.limits() != Default::default()
                || job.settings().pool.is_some()
                || steps.contains(job.name())
        });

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
            standings,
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
}
