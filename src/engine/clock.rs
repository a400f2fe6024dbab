//! Steps of the system clock, suspend and stalls. The rules are cron's.

use std::time::Duration;

use super::Engine;
use crate::job::{JobName, JobState};
use crate::schedule::{Span, Timestamp};

/// A jump this large is not made up for: forward it is downtime, and back a correction.
const LARGE: Duration = Duration::from_secs(3 * 3600);
/// Smaller steps, such as a leap second or a nudge from NTP, repeat nothing and are not recorded.
const NOTICED: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    /// A clock that is never set, and stands still during suspend.
    pub uptime: Duration,
}

/// Why due times may have passed unseen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Lapse {
    Short,
    Long,
    Downtime,
    /// Of a fleet job.
    NoHost,
}

impl Lapse {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Short | Self::Long => {
                "the host was suspended or stalled, or its clock jumped forward"
            }
            Self::Downtime => "the daemon was not running",
            Self::NoHost => "no host could take it: all were down, drained or cut off from NATS",
        }
    }
}

impl Engine {
    /// Deals with the time since the last look. Whatever changes a job calls this first, so that
    /// a due time is judged by what was in force when it came.
    pub(super) fn catch_up_with(&mut self, now: Now) {
        let before = std::mem::replace(&mut self.last_look, now);
        let expected = before.wall + now.uptime.saturating_sub(before.uptime);
        let (forward, back) = (now.wall.since(expected), expected.since(now.wall));

        if forward >= NOTICED {
            let what = format!(
                "the clock jumped forward by {}, or the host was suspended",
                rounded(forward)
            );
            self.note(now, None, what, None);
        }
        if forward.max(back) >= NOTICED {
            self.keep_elapsed_times(|time| time + forward - back);
        }
        if back >= NOTICED {
            self.note(
                now,
                None,
                format!("the clock was set back by {}", rounded(back)),
                None,
            );
            self.last_tick = now.wall;
            for name in self.slots.keys().cloned().collect::<Vec<JobName>>() {
                self.update(&name, |state| set_back(state, now.wall, back));
                self.abort(&name);
                self.plan(&name);
            }
        }

        let overdue = self
            .agenda
            .first()
            .map_or(Duration::ZERO, |(due, _)| now.wall.since(*due));
        let lapse = match forward.max(overdue) {
            _ if self.seat.is_some() => Lapse::NoHost,
            gap if gap < LARGE => Lapse::Short,
            _ => Lapse::Long,
        };
        self.settle_due_times(now, lapse);
        // What has come due starts before whatever the caller is about to change.
        if !self.queue.unsaved.is_empty() {
            self.dispatch(now);
        }
    }
}

impl Engine {
    /// Backoffs, cooldowns and waits count elapsed time, so their ends move with the clock.
    fn keep_elapsed_times(&mut self, moved: impl Fn(Timestamp) -> Timestamp) {
        let waiting: Vec<JobName> = self
            .queue
            .runs
            .keys()
            .map(|(name, _)| name.clone())
            .collect();
        waiting.iter().for_each(|name| self.queue.job_changed(name));
        for (key, run) in &mut self.queue.runs {
            for time in [&mut run.queued, &mut run.not_before, &mut run.unmet_since] {
                *time = time.map(&moved);
            }
            self.queue.unsaved.insert(key.clone());
        }
        self.queue.is_stale = true;

        let tripped = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.state.more.breaker_opened.is_some());
        for name in tripped.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.update(&name, |state| {
                state.more.breaker_opened = state.more.breaker_opened.map(&moved)
            });
        }
    }
}

/// Fits a job's state to a clock that may now be behind it. `step` is zero if it is not known.
pub(super) fn set_back(state: &mut JobState, now: Timestamp, step: Duration) {
    let reached = state
        .more
        .passed
        .map_or(state.mark, |passed| passed.max(state.mark));
    if reached.since(now) >= NOTICED {
        state.more.passed = (step.max(reached.since(now)) < LARGE).then_some(reached);
        // A run is let go just before its due time, and so its mark is a little ahead of any clock.
        if step.max(state.mark.since(now)) >= NOTICED {
            state.mark = state.mark.min(now);
        }
    }
    if state.more.breaker_opened > Some(now) || state.more.succeeded > Some(now) {
        let more = &mut *state.more;
        (more.breaker_opened, more.succeeded) = (
            more.breaker_opened.min(Some(now)),
            more.succeeded.min(Some(now)),
        );
    }
    state.anchor = state.anchor.min(now.whole_second());
    state.idle_since = state
        .idle_since
        .map(|since| (since - step).min(now.max(state.mark)));
}

fn rounded(duration: Duration) -> Span {
    Span::secs((duration + Duration::from_millis(500)).as_secs())
}
