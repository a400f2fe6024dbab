//! Methods that look at the jobs in force.

use serde_json::{Value, json};

use super::control::is_running;
use super::selection::{Selection, visible_job, visible_jobs};
use crate::daemon::Daemon;
use crate::daemon::scheduler::now;
use crate::engine::{Circuit, Engines, JobView};
use crate::job::{Job, JobName, Origin, Outcome, Severity};
use crate::protocol::*;
use crate::schedule::Timestamp;
use crate::store::Filter;

/// How many failing jobs `Status` names.
const ATTENTION: usize = 20;
/// How many attempts a success rate is over.
const RATED: usize = 100;
const MAX_STEPS: usize = 200;
const HIDDEN: &str = "(hidden)";

#[derive(Default)]
pub(in crate::daemon) struct Tally {
    pub jobs: usize,
    pub paused: usize,
    pub failing: usize,
    pub dead_letters: usize,
    /// The first few that are failing or have a dormant pause.
    attention: Vec<JobName>,
}

pub(in crate::daemon) fn tally<'a>(jobs: impl Iterator<Item = JobView<'a>>) -> Tally {
    let mut sum = Tally::default();
    for view in jobs {
        let is_failing = is_failing(&view);
        sum.jobs += 1;
        sum.paused += usize::from(view.pause().is_some());
        sum.failing += usize::from(is_failing);
        sum.dead_letters += view.state.more.letters.len();
        if sum.attention.len() < ATTENTION
            && (is_failing || view.holds().any(|pause| pause.dormant.is_some()))
        {
            sum.attention.push(view.job.name().clone());
        }
    }
    sum
}

/// Of `agenda`, the job that runs first. A calendar or a skip can put a run after the job's wake-up.
pub(in crate::daemon) fn soonest<'a>(
    agenda: impl Iterator<Item = JobView<'a>>,
) -> Option<(Timestamp, JobView<'a>)> {
    let mut best: Option<(Timestamp, JobView<'a>)> = None;
    for view in agenda {
        if best.is_some_and(|(due, _)| view.wake >= Some(due)) {
            break;
        }
        best = best
            .into_iter()
            .chain(view.upcoming().next().map(|due| (due, view)))
            .min_by_key(|(due, _)| *due);
    }
    best
}

pub(in crate::daemon) fn is_failing(view: &JobView<'_>) -> bool {
    let has_failed = view
        .state
        .last
        .as_ref()
        .is_some_and(|last| view.job.is_trouble(last.outcome, last.exit_code));
    (has_failed || view.state.more.is_late) && view.job.settings().enabled
}

fn is_in(view: &JobView<'_>, state: JobCondition) -> bool {
    match state {
        JobCondition::Failing => is_failing(view),
        JobCondition::Paused => view.pause().is_some(),
        JobCondition::Running => view.running().next().is_some(),
        JobCondition::Queued => view.waiting().next().is_some(),
        JobCondition::Off => !view.job.settings().enabled,
        JobCondition::Ok => {
            view.job.settings().enabled && view.pause().is_none() && !is_failing(view)
        }
    }
}

/// `piece` is in lower case.
fn mentions(job: &Job, piece: &str) -> bool {
    let has = |text: &str| text.to_lowercase().contains(piece);
    has(job.name())
        || job
            .settings()
            .description
            .as_ref()
            .is_some_and(|about| has(&about.0))
        || has(&job.command().text().lossy())
}

fn step(view: &JobView<'_>, caller: &Caller, engine: &Engines) -> Step {
    let after = view
        .job
        .settings()
        .after
        .0
        .iter()
        .filter(|(job, _)| visible_job(engine, caller, job).is_ok());
    Step {
        name: view.job.name().clone(),
        after: after
            .map(|(job, ending)| Prerequisite {
                job: job.clone(),
                ending: json!(ending).as_str().unwrap_or_default().into(),
            })
            .collect(),
        outcome: view.running().next().map(|run| run.outcome).or(view
            .state
            .last
            .as_ref()
            .map(|last| last.outcome)),
    }
}

impl Daemon {
    pub(super) fn status(&self, caller: &Caller) -> StatusReply {
        let (engine, loaded) = (self.engine.borrow(), self.loaded.borrow());
        let Tally {
            jobs,
            paused,
            failing,
            dead_letters,
            attention,
        } = tally(visible_jobs(&engine, caller));
        let will_run =
            |view: &JobView<'_>| view.pause().is_none() && caller.visible().has_job(view.job);
        let problems = loaded
            .problems
            .iter()
            .filter(|problem| problem.severity != Severity::Note);
        StatusReply {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            started: self.started,
            timezone: loaded.zone.name().into(),
            stopping: engine.local.is_stopping(),
            fleet: self.is_in_a_fleet(),
            own_jobs_only: !caller.visible().system,
            jobs,
            paused,
            running: self.going(caller, is_running).len(),
            queued: self.going(caller, |run| !is_running(run)).len(),
            dead_letters,
            maintenance: engine.local.maintenance().to_vec(),
            failing,
            attention: attention
                .iter()
                .filter_map(|name| engine.job(name))
                .map(|view| self.summary(&view))
                .collect(),
            next: soonest(engine.agenda().filter(will_run)).map(|(_, view)| self.summary(&view)),
            degraded: self.degraded(),
            problems: problems
                .filter_map(|problem| caller.redact(problem))
                .chain(self.differences(caller))
                .take(PAGE)
                .collect(),
        }
    }

    pub(super) fn list(
        &self,
        caller: &Caller,
        List {
            jobs,
            tags,
            after,
            state,
            contains,
            limit,
        }: List,
    ) -> Result<ListReply, Error> {
        let (selection, contains) = (
            Selection::from((jobs, tags)),
            contains.map(|piece| piece.to_lowercase()),
        );
        let names = self.select_if_any(caller, &selection)?;
        let engine = self.engine.borrow();
        let mut views = engine
            .jobs_after(after.as_deref().unwrap_or_default())
            .filter(|view| {
                caller.visible().has_job(view.job)
                    && names
                        .as_ref()
                        .is_none_or(|names| names.contains(view.job.name()))
                    && state.is_none_or(|state| is_in(view, state))
                    && contains
                        .as_ref()
                        .is_none_or(|piece| mentions(view.job, piece))
            });
        let jobs = views
            .by_ref()
            .take(limit.unwrap_or(PAGE).clamp(1, PAGE))
            .map(|view| self.summary(&view))
            .collect();
        Ok(ListReply {
            jobs,
            more: views.next().is_some(),
        })
    }

    pub(super) async fn show(&self, caller: &Caller, name: &str) -> Result<ShowReply, Error> {
        let filter = Filter {
            jobs: Some(vec![
                visible_job(&self.engine.borrow(), caller, name)?
                    .job
                    .name()
                    .clone(),
            ]),
            only_tried: true,
            visible: caller.visible().clone(),
            limit: RATED,
            ..Filter::default()
        };
        // The settings are worth showing even if the disk does not answer.
        let rows = tokio::time::timeout(std::time::Duration::from_secs(1), self.store.runs(filter))
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default();
        let recent_successes = rows
            .iter()
            .filter(|run| run.outcome == Outcome::Success)
            .count();
        let recent_runs =
            recent_successes + rows.iter().filter(|run| run.outcome.is_failure()).count();

        let job = visible_job(&self.engine.borrow(), caller, name)?
            .job
            .clone();
        let stored = self.stored_keys(caller, &job).await;

        let engine = self.engine.borrow();
        let view = visible_job(&engine, caller, name)?;
        let job = view.job;

        let schedule = match &job.schedule().expressions().collect::<Vec<_>>()[..] {
            [one] => json!(one),
            several => json!(several),
        };
        let values = [("schedule", schedule), ("command", json!(job.command()))]
            .into_iter()
            .chain(job.settings().values());
        let setting = |(key, value): (&str, Value)| {
            let value = if caller.may_see_secrets(job.source().owner) {
                value
            } else {
                without_secrets(key, value)
            };
            ShownSetting {
                key: key.into(),
                value: value.to_string(),
                from: origins(job, key),
            }
        };
        Ok(ShowReply {
            job: self.summary(&view),
            words: job.schedule().describe(),
            upcoming: view.upcoming().take(5).collect(),
            waiting: view.waiting().cloned().collect(),
            recent_runs,
            recent_successes,
            settings: values.map(setting).collect(),
            workflow: engine
                .workflow_of(job.name())
                .iter()
                .filter(|view| caller.visible().has_job(view.job))
                .take(MAX_STEPS)
                .map(|view| step(view, caller, &engine))
                .collect(),
            stored,
            transient: job.settings().is_transient(),
        })
    }

    pub(super) fn summary(&self, view: &JobView<'_>) -> JobSummary {
        let (job, settings) = (view.job, view.job.settings());
        let (breaker, breaker_until) = match view.circuit(now().wall) {
            Circuit::Closed => ("closed", None),
            Circuit::Open(until) => ("open", Some(until)),
            Circuit::HalfOpen => ("half-open", None),
        };
        JobSummary {
            name: job.name().clone(),
            source: job.source().path.display().to_string(),
            line: job.line(),
            schedule: schedule_text(job),
            timezone: job
                .schedule()
                .own_zone()
                .unwrap_or(job.zone())
                .name()
                .into(),
            command: job.command().text().to_string(),
            crontab: settings.cron().is_some(),
            fleet: job.is_shared(),
            user: settings
                .user
                .as_ref()
                .map_or(&self.user, |user| &user.0)
                .clone(),
            enabled: settings.enabled,
            paused: view.pause().is_some(),
            pause: view.pause().cloned(),
            holds: view.holds().cloned().collect(),
            next: view.upcoming().next(),
            running: view.running().map(|run| run.id).collect(),
            waiting: view.waiting().map(|run| run.id).collect(),
            failing: is_failing(view),
            skips: view.state.more.skip.as_ref().map(|(due, _)| *due),
            counted_runs: view.state.more.runs,
            failures: view.state.more.failures,
            breaker: settings.breaker.map(|_| breaker.into()),
            breaker_until,
            late: view.state.more.is_late,
            unlisted: view.state.more.unlisted,
            last: view.state.last.as_deref().cloned(),
            description: settings
                .description
                .as_ref()
                .map(|description| description.0.clone()),
            tags: settings.tags.0.clone(),
        }
    }
}

fn schedule_text(job: &Job) -> String {
    let steps: Vec<&str> = job.settings().after.0.keys().map(|step| &**step).collect();
    let after = (!steps.is_empty()).then(|| format!("after {}", steps.join(", ")));
    let own = job
        .schedule()
        .expressions()
        .filter(|text| after.is_none() || *text != "@manual");
    own.chain(after.as_deref()).collect::<Vec<_>>().join("; ")
}

fn without_secrets(key: &str, value: Value) -> Value {
    match (key, value) {
        ("env", Value::Object(variables)) => variables
            .into_iter()
            .map(|(name, _)| (name, HIDDEN))
            .collect(),
        ("stdin", input) if input != "" => HIDDEN.into(),
        (_, value) => value,
    }
}

/// The places that decide a key: for `env` all that give it, for any other the strongest.
fn origins(job: &Job, key: &str) -> Vec<String> {
    let layers = job
        .settings()
        .layers
        .iter()
        .filter(|layer| layer.gives(key));
    let mut places: Vec<String> = layers
        .map(|layer| match &layer.origin {
            Origin::Job => format!("{}:{}", job.source().path.display(), job.line()),
            Origin::Defaults { path } => format!("[defaults] in {}", path.display()),
            Origin::Override {
                pattern,
                path,
                line,
            } => format!("[override.\"{pattern}\"] in {}:{line}", path.display()),
        })
        .collect();
    if key != "env" {
        places.drain(..places.len().saturating_sub(1));
    }
    places
}
