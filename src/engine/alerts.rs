//! Which alerts have something to tell, given their thresholds and throttles.

use std::sync::Arc;

use super::{Action, EVERY_JOB, Engine, Now};
use crate::job::{
    Alert, Channel, Event, Job, JobName, JobState, Notification, Outcome, Policies, Run,
};
use crate::schedule::{Span, Timestamp};

/// With no alert configured, this many overlaps in a row are worth a word.
const OVERLAPS: u32 = 3;

/// When a job comes to be late, unless it is already.
pub(super) fn late_at(job: &Job, state: &JobState) -> Option<Timestamp> {
    let limit = job
        .settings()
        .late_after
        .filter(|_| job.settings().enabled && !state.more.is_late)?;
    Some(state.more.succeeded? + limit.0)
}

/// Decides whether `alert` tells of `event` now, and notes that it has.
fn fires(alert: &Alert, event: Event, state: &mut Policies, now: Timestamp) -> bool {
    let is_enough = match event {
        Event::Failure => state.failures >= alert.after_failures,
        Event::Skipped => !alert.is_builtin() || state.overlaps >= OVERLAPS,
        Event::Recovery => state.troubled.remove(&*alert.name),
        _ => true,
    };
    // The built-in mail tells of each new spell of trouble at once, and then daily whatever its kind.
    let key = if alert.is_builtin() {
        String::new()
    } else {
        format!("{}/{event}", alert.name)
    };
    if event == Event::Recovery && alert.is_builtin() {
        state.told.remove(&key);
    }
    if !is_enough || !alert.on.contains(&event) {
        // An alert that tells only of recovery still has to know that there was trouble.
        state.troubled.extend(
            (is_enough
                && event == Event::Failure
                && alert.on.contains(&Event::Recovery)
                && !alert.on.iter().any(|event| event.is_trouble()))
            .then(|| alert.name.to_string()),
        );
        return false;
    }

    if let Some(throttle) = alert.throttle.filter(|_| event != Event::Recovery) {
        if state
            .told
            .get(&key)
            .is_some_and(|told| (*told..*told + throttle.0).contains(&now))
        {
            return false;
        }
        state.told.insert(key, now);
    }
    state
        .troubled
        .extend((event.is_trouble() && event != Event::Config).then(|| alert.name.to_string()));
    true
}

fn message(job: &Job, state: &Policies, event: Event, run: Option<&Run>) -> String {
    let reason = run
        .and_then(|run| run.reason.as_ref())
        .map_or(String::new(), |reason| format!(": {reason}"));
    let attempts = run
        .filter(|run| run.attempt > 1)
        .map_or(String::new(), |run| {
            format!(" after {} attempts", run.attempt)
        });
    let what = match (event, run.map(|run| run.outcome)) {
        (Event::Failure, Some(Outcome::Timeout)) => format!("timed out{attempts}{reason}"),
        (Event::Failure, Some(Outcome::Lost)) => format!("was lost{reason}"),
        (Event::Failure, _) => format!("failed{attempts}{reason}"),
        (Event::Late, _) => format!(
            "has not succeeded for {}",
            job.settings().late_after.unwrap_or(Span::secs(0))
        ),
        (Event::Missed, _) => format!("was missed{reason}"),
        (Event::Skipped, _) => format!("was skipped{reason}"),
        (Event::Breaker, _) => format!(
            "is stopped by its breaker after {} failures in a row",
            state.failures
        ),
        (Event::Recovery, _) => "has recovered".into(),
        (Event::Start, _) => "has started".into(),
        (Event::Success | Event::Config | Event::Test, _) => "has succeeded".into(),
    };
    format!("{} {what}", job.name())
}

impl Engine {
    pub(super) fn announce(&mut self, now: Now, job: &Job, event: Event, run: Option<&Run>) {
        let settings = job.settings();
        for alert in &settings.links.alerts {
            // A monitor that has heard of a start has to hear of an end, even with nothing to do.
            let ends_a_ping = matches!(alert.channel, Channel::Ping { .. })
                && event == Event::Skipped
                && run.is_some_and(|run| run.started.is_some());
            let event = if ends_a_ping { Event::Success } else { event };
            if !alert.on.contains(&event) && !matches!(event, Event::Failure | Event::Recovery) {
                continue;
            }
            let fired = self.update(job.name(), |state| {
                fires(alert, event, &mut state.more, now.wall)
                    .then(|| message(job, &state.more, event, run))
            });
            let Some(message) = fired else { continue };
            let notification = Notification {
                job: Some(job.name().clone()),
                owner: job.source().owner,
                user: settings.user.as_ref().map(|user| user.0.clone()),
                description: settings
                    .description
                    .as_ref()
                    .map(|description| description.0.clone()),
                tags: settings.tags.0.clone(),
                metadata: settings.metadata.0.clone(),
                run: run.cloned(),
                ..self.notification(now, alert, event, message)
            };
            self.actions.push(Action::Notify(Box::new(notification)));
        }
    }

    pub(super) fn announce_end(&mut self, now: Now, job: &Job, run: &Run, opened_breaker: bool) {
        let events: &[Event] = match run.outcome {
            Outcome::Success if self.slots[job.name()].state.more.troubled.is_empty() => {
                &[Event::Success]
            }
            // A run that outlasts its own skipped due times is no sign that those are over.
            Outcome::Success if self.slots[job.name()].state.more.overlaps > 0 => &[Event::Success],
            Outcome::Success => &[Event::Success, Event::Recovery],
            Outcome::Skipped if run.by.is_none() || run.started.is_some() => &[Event::Skipped],
            outcome if outcome.is_failure() && opened_breaker => &[Event::Failure, Event::Breaker],
            outcome if outcome.is_failure() => &[Event::Failure],
            _ => &[],
        };
        events
            .iter()
            .for_each(|event| self.announce(now, job, *event, Some(run)));

        if run.outcome == Outcome::Success && job.settings().late_after.is_some() {
            self.update(job.name(), |state| {
                (state.more.succeeded, state.more.is_late) =
                    (Some(run.ended.unwrap_or(now.wall)), false)
            });
        }
    }

    pub(super) fn check_lateness(&mut self, now: Now, name: &JobName) {
        let is_late = self
            .job(name)
            .and_then(|view| late_at(view.job, view.state))
            .is_some_and(|time| time <= now.wall);
        if let Some(job) = self.definition(name).filter(|_| is_late) {
            self.update(name, |state| state.more.is_late = true);
            self.announce(now, &job, Event::Late, None);
        }
    }

    /// Tells those of `alerts` that care about a new error in a file.
    pub fn announce_config(&mut self, now: Now, alerts: &[Arc<Alert>], message: &str) {
        for alert in alerts
            .iter()
            .filter(|alert| alert.on.contains(&Event::Config))
        {
            if self.update(&EVERY_JOB.into(), |state| {
                fires(alert, Event::Config, &mut state.more, now.wall)
            }) {
                let notification = self.notification(now, alert, Event::Config, message.into());
                self.actions.push(Action::Notify(Box::new(notification)));
            }
        }
    }

    /// Its id is its time in microseconds, or the next that is free.
    pub fn notification(
        &mut self,
        now: Now,
        alert: &Alert,
        event: Event,
        message: String,
    ) -> Notification {
        self.last_notification = (self.last_notification + 1).max(now.wall.micros().unsigned_abs());
        Notification::new(self.last_notification, alert, event, now.wall, message)
    }
}
