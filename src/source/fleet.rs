//! What keeps a job from being shared between hosts.

use std::collections::HashSet;

use super::links::{Fault, blame};
use crate::job::Job;
use crate::schedule::Form;

/// Each waiting run is part of every message about its job, and NATS takes 1 MB.
const MAX_DEPTH: usize = 100;

/// `jobs` include all that have `fleet`, `worker` or `after`.
pub(super) fn faults(jobs: &[Job]) -> Vec<Fault> {
    let shared: HashSet<&str> = jobs
        .iter()
        .filter(|job| job.is_shared())
        .map(|job| &**job.name())
        .collect();
    let fault = |job: &Job| {
        let (key, what, help) = obstacle(job, &shared)?;
        Some(Fault {
            diagnostic: blame(job, key, format!("job `{}` {what}", job.name())).help(help),
            // It goes on as cron would run it.
            unfit: job.settings().cron().is_none().then(|| job.name().clone()),
            missing: None,
        })
    };
    jobs.iter().filter_map(fault).collect()
}

/// The key to blame, what is wrong, and what to do.
fn obstacle(job: &Job, shared: &HashSet<&str>) -> Option<(&'static str, String, &'static str)> {
    let settings = job.settings();
    let mut steps = settings.after.0.keys();
    if let Some(step) = steps.find(|step| shared.contains(&***step) != job.is_shared()) {
        let what = format!("runs after `{step}`, but only one of the two is a fleet job");
        return Some((
            "after",
            what,
            "give `fleet` to all jobs of a workflow, or to none",
        ));
    }

    let (key, what, help) = match job.is_shared() {
        false
            if settings.cron().is_some() && settings.layers.iter().any(|layer| layer.shares()) =>
        {
            (
                "fleet",
                "is a crontab line, and so runs on every host that has it",
                "`cronctl migrate` makes it a job that can have `fleet`",
            )
        }
        false if settings.worker.is_some() => (
            "worker",
            "has a `worker` but is not a fleet job",
            "add the line: fleet = \"one\"",
        ),
        false => return None,
        true if settings.worker.is_some() && job.has_own_command() => (
            "worker",
            "has both a `command` and a `worker`",
            "take out one of them",
        ),
        true if job.schedule().runs_at_boot() => (
            "fleet",
            "is due at `@reboot`, which is another time on each host",
            "take out `fleet`, or give it another schedule",
        ),
        // Its place in NATS is its workflow's. While hosts disagreed on that, it would run from two.
        true if !settings.after.0.is_empty()
            && job.schedule().forms().any(|form| *form != Form::Manual) =>
        {
            (
                "after",
                "is a step of a fleet's workflow, and has a schedule too",
                "make a second job for the schedule",
            )
        }
        true if settings.timezone.is_none() && job.depends_on_zone() => (
            "fleet",
            "needs a `timezone`, since hosts may differ in theirs",
            "add a line such as: timezone = \"UTC\"",
        ),
        true if settings.queue.depth > MAX_DEPTH => (
            "queue",
            "is a fleet job, whose queue can be at most 100 deep",
            "lower its `depth`",
        ),
        true => return None,
    };
    Some((key, what.into(), help))
}
