//! A job in force, as the engine sees it.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Engine, of_job};
use crate::job::{Job, JobState, Outcome, Run};
use crate::schedule::{Direction, MAX_GAPS, Moves, Timeline, Timestamp};

#[derive(Clone, Copy)]
pub struct JobView<'a> {
    pub job: &'a Job,
    pub state: &'a JobState,
    /// When its next due time is judged.
    pub wake: Option<Timestamp>,
    pub(super) engine: &'a Engine,
}

impl<'a> JobView<'a> {
    pub fn running(&self) -> impl Iterator<Item = &'a Run> + use<'a> {
        of_job(&self.engine.running, self.job.name())
    }

    pub fn waiting(&self) -> impl Iterator<Item = &'a Run> + use<'a> {
        of_job(&self.engine.queue.runs, self.job.name())
    }

    pub(super) fn active(&self) -> impl Iterator<Item = &'a Run> + use<'a> {
        self.running().chain(self.waiting())
    }

    /// When the coming runs start, as far as that is known: without the due times that the calendar
    /// or `cronctl skip` leaves out, and with `spread`.
    pub fn upcoming(&self) -> impl Iterator<Item = Timestamp> + use<'a> {
        self.upcoming_from(Timestamp::default())
    }

    pub fn upcoming_from(&self, time: Timestamp) -> impl Iterator<Item = Timestamp> + use<'a> {
        let view = *self;
        let mut last = view
            .wake
            .filter(|wake| *wake < time)
            .map(|_| time - view.lag() - Timestamp::TICK);
        let dues = std::iter::from_fn(move || {
            let next = last.map_or(view.wake.map(|wake| wake - view.lag()), |due| {
                view.timeline().next(due)
            });
            last = Some(view.first_allowed(next?)?);
            last
        });
        dues.filter(move |due| {
            view.state
                .more
                .skip
                .as_ref()
                .is_none_or(|(skipped, _)| skipped != due)
        })
        .map(move |due| due + view.lag())
    }

    /// Whether it was added to be removed after its last run, has had that, and leaves nothing to replay.
    pub fn is_spent(&self) -> bool {
        self.job.settings().is_transient()
            && self
                .state
                .last
                .as_ref()
                .is_some_and(|last| last.outcome != Outcome::Missed)
            && self.state.more.letters.is_empty()
            && self.active().next().is_none()
            && self.next_due().is_none()
    }

    pub(super) fn next_due(&self) -> Option<Timestamp> {
        let is_spent = self
            .job
            .settings()
            .max_runs
            .is_some_and(|most| self.state.more.runs >= most.0);
        (self.job.settings().enabled && !is_spent).then(|| self.timeline().next(self.state.mark))?
    }

    /// The first due time from `due` on that the calendar allows.
    pub(super) fn first_allowed(&self, due: Timestamp) -> Option<Timestamp> {
        self.job
            .settings()
            .links
            .calendar
            .as_ref()
            .map_or(Some(due), |calendar| {
                self.timeline().first_allowed(calendar, due)
            })
    }

    /// The last due time in `(after, until]` that the calendar allows.
    pub(super) fn last_allowed(&self, after: Timestamp, mut until: Timestamp) -> Option<Timestamp> {
        for _ in 0..MAX_GAPS {
            let due = self.timeline().last(after, until)?;
            let Some(calendar) = &self.job.settings().links.calendar else {
                return Some(due);
            };
            until = calendar.nearest(due, Direction::Previous, self.job.zone())?;
            if until == due {
                return Some(due);
            }
        }
        None
    }

    /// `spread` makes a job's clock run behind by this much. Its due times keep their names, so a
    /// change of it can neither repeat nor lose one.
    pub(super) fn lag(&self) -> Duration {
        let settings = self.job.settings();
        let most = settings
            .spread
            .map_or(0, |spread| spread.0.as_millis() as u64);
        let hash = || xxh3_64_with_seed(self.job.name().as_bytes(), settings.links.host_seed);
        if most == 0 {
            Duration::ZERO
        } else {
            Duration::from_millis(hash() % most)
        }
    }

    pub(super) fn timeline(&self) -> Timeline<'a> {
        let (job, state) = (self.job, self.state);
        let (schedule, zone, settings) = (job.schedule(), job.zone(), job.settings());
        let moves = settings
            .links
            .calendar
            .as_deref()
            .zip(settings.off_calendar.direction());
        Timeline {
            schedule,
            zone,
            anchor: job.anchor(state.anchor),
            idle_since: state
                .idle_since
                .filter(|_| schedule.follows_runs() && self.active().next().is_none()),
            passed: state.more.passed,
            window: self.job.window(),
            moves: moves.map(|(calendar, direction)| Moves {
                calendar,
                direction,
            }),
        }
    }
}
