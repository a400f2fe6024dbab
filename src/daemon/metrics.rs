//! Prometheus text, for `cronctl metrics` and for node_exporter.

use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use super::api::{is_failing, tally};
use super::scheduler::now;
use super::{Daemon, Part};
use crate::engine::{Circuit, JobView};
use crate::job::{Cause, JobName, Outcome, Run, Visible};
use crate::schedule::Timestamp;
use crate::sys;

/// System jobs with series of their own. All jobs are in the totals.
const MAX_NAMED: usize = 1000;
const INTERVAL: Duration = Duration::from_secs(15);
const DURATIONS: [f64; 9] = [
    0.1, 1.0, 10.0, 60.0, 300.0, 900.0, 3600.0, 14_400.0, 86_400.0,
];
const LATENESSES: [f64; 9] = [0.001, 0.002, 0.005, 0.01, 0.05, 0.25, 1.0, 10.0, 60.0];
const OUTCOMES: [Outcome; 7] = [
    Outcome::Success,
    Outcome::Failure,
    Outcome::Timeout,
    Outcome::Cancelled,
    Outcome::Skipped,
    Outcome::Missed,
    Outcome::Lost,
];

/// Since this daemon started.
#[derive(Default)]
pub(super) struct Counters {
    runs: [u64; 7],
    /// Only for system jobs up to `last_named`, and only once they have something to count.
    by_job: BTreeMap<JobName, [u64; 7]>,
    last_named: JobName,
    retries: u64,
    durations: Histogram,
    latenesses: Histogram,
}

#[derive(Default)]
struct Histogram {
    at_most: [u64; 9],
    count: u64,
    sum: f64,
}

impl Histogram {
    fn add(&mut self, bounds: [f64; 9], time: Duration) {
        let seconds = time.as_secs_f64();
        self.at_most
            .iter_mut()
            .zip(bounds)
            .for_each(|(count, bound)| *count += u64::from(seconds <= bound));
        (self.count, self.sum) = (self.count + 1, self.sum + seconds);
    }

    fn samples(&self, bounds: [f64; 9]) -> impl Iterator<Item = (String, f64)> {
        let buckets = bounds
            .map(|bound| bound.to_string())
            .into_iter()
            .zip(self.at_most)
            .chain([("+Inf".into(), self.count)]);
        buckets
            .map(|(bound, count)| (format!("_bucket{{le=\"{bound}\"}}"), count as f64))
            .chain([
                ("_sum".into(), self.sum),
                ("_count".into(), self.count as f64),
            ])
    }
}

impl Counters {
    /// A stretch that grows counts again each time, whatever its length.
    pub fn count(&mut self, run: &Run) {
        let Some(index) = OUTCOMES.iter().position(|outcome| *outcome == run.outcome) else {
            return;
        };
        self.runs[index] += 1;
        if run.job <= self.last_named && is_system(run.owner) {
            self.by_job.entry(run.job.clone()).or_default()[index] += 1;
        }
        self.retries += u64::from(run.retry.is_some());
        if let Some((started, ended)) = run.started.zip(run.ended) {
            self.durations.add(DURATIONS, ended.since(started));
        }
        if let Some(started) = run
            .started
            .filter(|_| run.cause == Cause::Schedule && run.attempt == 1)
        {
            self.latenesses.add(LATENESSES, started.since(run.due));
        }
    }
}

#[derive(Default)]
struct Exposition(String);

impl Exposition {
    /// Each sample comes with what follows the name: labels, or a histogram's suffix.
    fn family(
        &mut self,
        kind: &str,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (impl Display, impl Display)>,
    ) {
        let _ = write!(
            self.0,
            "# HELP cronward_{name} {help}\n# TYPE cronward_{name} {kind}\n"
        );
        samples
            .into_iter()
            .for_each(|(labels, value)| _ = writeln!(self.0, "cronward_{name}{labels} {value}"));
    }
}

/// `job` is Prometheus' own label. A cronie table's name can hold any character.
fn name_label(name: &str) -> String {
    format!(
        "name=\"{}\"",
        crate::text::printable(name)
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
    )
}

fn is_system(owner: Option<u32>) -> bool {
    owner.is_none_or(|uid| uid == 0)
}

fn has_series(view: &JobView<'_>) -> bool {
    is_system(view.job.source().owner)
}

impl Daemon {
    /// Call this when jobs have come or gone.
    pub(super) fn choose_named_jobs(&self) {
        let (engine, counters) = (self.engine.borrow(), &mut *self.counters.borrow_mut());
        let named = engine.jobs().filter(has_series).take(MAX_NAMED);
        counters.last_named = named
            .last()
            .map(|view| JobName::from(&**view.job.name()))
            .unwrap_or_default();
        counters
            .by_job
            .retain(|name, _| *name <= counters.last_named && engine.job(name).is_some());
    }

    /// Only `visible` jobs are named.
    pub(super) fn metrics(&self, visible: &Visible) -> String {
        let (engine, counters, now, mut text) = (
            self.engine.borrow(),
            self.counters.borrow(),
            now().wall,
            Exposition::default(),
        );
        let tally = tally(engine.jobs());
        let runs = |outcome| {
            engine
                .active()
                .filter(|run| run.outcome == outcome && self.is_here(run))
                .count()
        };
        let errors = self
            .loaded
            .borrow()
            .problems
            .iter()
            .filter(|problem| problem.is_error())
            .count();
        for (name, help, value) in [
            (
                "updated_timestamp_seconds",
                "When this text was made.",
                now.secs() as usize,
            ),
            ("jobs", "Jobs in force.", tally.jobs),
            ("jobs_paused", "Jobs that are paused.", tally.paused),
            (
                "jobs_failing",
                "Jobs that are late, or whose last run failed or was missed.",
                tally.failing,
            ),
            (
                "runs_running",
                "Runs that are going.",
                runs(Outcome::Running),
            ),
            (
                "runs_queued",
                "Runs that are waiting.",
                runs(Outcome::Queued),
            ),
            ("dead_letters", "Dead letters.", tally.dead_letters),
            ("load_errors", "Errors in files.", errors),
            (
                "degraded",
                "Things that the daemon cannot do at present.",
                self.degraded().len(),
            ),
        ] {
            text.family("gauge", name, help, [("", value)]);
        }

        if self.is_in_a_fleet() {
            let connected = u8::from(engine.is_connected());
            text.family(
                "gauge",
                "fleet_connected",
                "Whether this host reaches its fleet.",
                [("", connected)],
            );
            text.family(
                "counter",
                "fleet_refused_total",
                "Messages from NATS that were refused.",
                [("", self.fleet.refused.get())],
            );
        }

        let by_outcome = |labels: String, runs: [u64; 7]| {
            OUTCOMES
                .into_iter()
                .zip(runs)
                .map(move |(outcome, count)| (format!("{{{labels}outcome=\"{outcome}\"}}"), count))
        };
        text.family(
            "counter",
            "runs_total",
            "Attempts and left-out due times, by outcome.",
            by_outcome(String::new(), counters.runs),
        );
        text.family(
            "counter",
            "retries_total",
            "Attempts that were followed by another.",
            [("", counters.retries)],
        );
        text.family(
            "histogram",
            "run_duration_seconds",
            "How long runs took.",
            counters.durations.samples(DURATIONS),
        );
        text.family(
            "histogram",
            "run_lateness_seconds",
            "How long after their due time scheduled runs started.",
            counters.latenesses.samples(LATENESSES),
        );

        let named: Vec<JobView<'_>> = engine
            .jobs()
            .filter(has_series)
            .take(MAX_NAMED)
            .filter(|view| visible.has_job(view.job))
            .collect();
        let each = named.iter().flat_map(|view| {
            by_outcome(
                name_label(view.job.name()) + ",",
                counters
                    .by_job
                    .get(view.job.name())
                    .copied()
                    .unwrap_or_default(),
            )
        });
        text.family(
            "counter",
            "job_runs_total",
            "As cronward_runs_total, for one job.",
            each,
        );
        let mut gauge = |name: &str, help: &str, value: &dyn Fn(&JobView<'_>) -> Option<i64>| {
            text.family(
                "gauge",
                name,
                help,
                named.iter().filter_map(|view| {
                    Some((format!("{{{}}}", name_label(view.job.name())), value(view)?))
                }),
            );
        };
        gauge(
            "job_last_success_timestamp_seconds",
            "When it last succeeded.",
            &|view| view.state.last.as_ref()?.succeeded.map(Timestamp::secs),
        );
        gauge(
            "job_next_due_timestamp_seconds",
            "When it is next due.",
            &|view| view.upcoming().next().map(Timestamp::secs),
        );
        gauge(
            "job_failing",
            "1 if it is late, or its last run failed or was missed.",
            &|view| Some(is_failing(view).into()),
        );
        gauge("job_paused", "1 if it is paused.", &|view| {
            Some(view.pause().is_some().into())
        });
        gauge("job_queue_depth", "Its runs that are waiting.", &|view| {
            Some(view.waiting().count() as i64)
        });
        gauge("job_dead_letters", "Its dead letters.", &|view| {
            Some(view.state.more.letters.len() as i64)
        });
        gauge(
            "job_breaker_state",
            "0 closed, 1 half-open, 2 open.",
            &|view| {
                view.job
                    .settings()
                    .breaker
                    .map(|_| match view.circuit(now) {
                        Circuit::Closed => 0,
                        Circuit::HalfOpen => 1,
                        Circuit::Open(_) => 2,
                    })
            },
        );
        text.0
    }

    /// With no `textfile`, it sleeps until the files change.
    pub(super) async fn keep_textfile(self: Rc<Self>) {
        loop {
            let path = self.loaded.borrow().host.textfile.clone();
            let patience = if path.is_some() {
                INTERVAL
            } else {
                Duration::MAX
            };
            let mut trouble = None;
            if let Some(path) = path {
                let text = self.metrics(&Visible::ALL);
                let write = move || {
                    replace(&path, &text).map_err(|error| {
                        format!("cannot write {}: {}", path.display(), sys::describe(&error))
                    })
                };
                trouble = tokio::task::spawn_blocking(write)
                    .await
                    .ok()
                    .and_then(Result::err);
            }
            self.report(Part::Metrics, trouble.into_iter().collect());
            let _ = tokio::time::timeout(patience, self.files_changed.notified()).await;
        }
    }
}

fn replace(path: &Path, text: &str) -> io::Result<()> {
    sys::files::replace(path, &path.with_extension("new"), text.as_bytes(), |file| {
        file.set_permissions(PermissionsExt::from_mode(0o644))
    })
}
