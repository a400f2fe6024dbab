//! The due times of one job: its schedule, together with what anchors it.

use super::{Form, Moves, Rule, Schedule, Timestamp, Zone};

/// The due times of a list of expressions, and moved ones, are counted one by one, and so only up to this many.
const MAX_LIST_COUNT: u64 = 10_000;

#[derive(Clone, Copy)]
pub struct Timeline<'a> {
    pub schedule: &'a Schedule,
    pub zone: &'a Zone,
    /// What `@every` counts from.
    pub anchor: Timestamp,
    /// What `@after` counts from; `None` while a run is going.
    pub idle_since: Option<Timestamp>,
    /// Fixed times up to here have passed once already, before the clock was set back.
    pub passed: Option<Timestamp>,
    /// The first and last instant that can be due.
    pub window: (Timestamp, Timestamp),
    pub moves: Option<Moves<'a>>,
}

impl<'a> Timeline<'a> {
    /// The timeline of a job that is first loaded at `start`.
    pub fn starting(schedule: &'a Schedule, zone: &'a Zone, start: Timestamp) -> Self {
        let anchor = start.whole_second();
        Self {
            schedule,
            zone,
            anchor,
            idle_since: Some(start),
            passed: None,
            window: (Timestamp::default(), Timestamp::MAX),
            moves: None,
        }
    }

    /// The first due time after `after`.
    pub fn next(&self, after: Timestamp) -> Option<Timestamp> {
        self.next_of(after, |_| true)
    }

    pub fn after(self, time: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.next(time), move |due| self.next(*due))
    }

    /// The newest due time in `(after, until]`.
    pub fn last(&self, after: Timestamp, until: Timestamp) -> Option<Timestamp> {
        self.last_of(after, until, |_| true)
    }

    /// The newest due time in `(after, until]` that is a fixed time rather than a frequency.
    pub fn last_fixed(&self, after: Timestamp, until: Timestamp) -> Option<Timestamp> {
        self.last_of(after, until, |rule| rule.is_fixed())
    }

    /// The due time of an `@after` expression, if it lies in `(after, until]`.
    pub fn rested(&self, after: Timestamp, until: Timestamp) -> Option<Timestamp> {
        self.last_of(after, until, |rule| matches!(rule.form, Form::After(_)))
    }

    /// How many due times lie in `(after, until]`.
    pub fn count(&self, mut after: Timestamp, until: Timestamp) -> u64 {
        let (mut count, until) = (0, until.min(self.window.1));
        while let Some(due) = self
            .next(after)
            .filter(|due| *due <= until && !self.is_cut_short(count))
        {
            let (reached, more) = match self.only_rule().map(|rule| (rule.form, rule.zone)) {
                Some((Form::Cron(pattern), zone)) => {
                    let delay = i64::from(self.schedule.delay());
                    let (reached, more) = pattern.rest_of_day(
                        due.secs() - delay,
                        until.secs() - delay,
                        zone.unwrap_or(self.zone),
                    );
                    (Timestamp::from_secs(reached + delay), more)
                }
                Some((Form::Every(period), _)) => (
                    until,
                    (until.since(due).as_micros() / period.as_micros()) as u64,
                ),
                _ => (due, 0),
            };
            (after, count) = (reached, count + 1 + more);
        }
        count
    }

    /// Whether a result of [`Self::count`] is only a lower bound.
    pub fn is_cut_short(&self, count: u64) -> bool {
        count >= MAX_LIST_COUNT && self.only_rule().is_none()
    }

    /// If it alone decides the due times.
    fn only_rule(&self) -> Option<Rule<'a>> {
        let mut rules = self.schedule.rules();
        rules
            .next()
            .filter(|_| rules.next().is_none() && self.moves.is_none())
    }

    fn next_of(&self, after: Timestamp, wanted: fn(Rule<'_>) -> bool) -> Option<Timestamp> {
        let rules = self.schedule.rules().filter(|rule| wanted(*rule));
        rules.filter_map(|rule| self.next_by(rule, after)).min()
    }

    /// Bisects, so that the length of an outage costs nothing.
    fn last_of(
        &self,
        after: Timestamp,
        until: Timestamp,
        wanted: fn(Rule<'_>) -> bool,
    ) -> Option<Timestamp> {
        let next = |after| self.next_of(after, wanted).filter(|due| *due <= until);
        let (mut last, mut bound) = (next(after)?, until);
        while let Some(later) = next(last) {
            let middle = later + bound.since(later) / 2;
            (last, bound) = next(middle).map_or((later, middle), |due| (due, bound));
        }
        Some(last)
    }

    /// The time that `due` was moved from, or itself; `None` if no calendar moves these times.
    pub fn nominal(&self, due: Timestamp) -> Option<Timestamp> {
        let unmoved = |after| {
            self.schedule
                .rules()
                .filter_map(|rule| self.unmoved(rule, after))
                .min()
        };
        self.moves?
            .next(due - Timestamp::TICK, self.zone, unmoved)
            .map(|(_, nominal)| nominal)
    }

    fn next_by(&self, rule: Rule<'_>, after: Timestamp) -> Option<Timestamp> {
        let after = self
            .passed
            .filter(|_| rule.is_fixed())
            .map_or(after, |passed| passed.max(after));
        let after = after.max(self.window.0 - Timestamp::TICK);
        let due = match self.moves.filter(|_| !matches!(rule.form, Form::After(_))) {
            Some(moves) => {
                moves
                    .next(after, self.zone, |after| self.unmoved(rule, after))?
                    .0
            }
            None => self.unmoved(rule, after)?,
        };
        (due <= self.window.1).then_some(due)
    }

    fn unmoved(&self, rule: Rule<'_>, after: Timestamp) -> Option<Timestamp> {
        let zone = rule.zone.unwrap_or(self.zone);
        let due = match &rule.form {
            Form::Cron(pattern) => {
                let delay = i64::from(self.schedule.delay());
                Timestamp::from_secs(pattern.next(after.secs() - delay, zone)? + delay)
            }
            Form::Every(period) => {
                let into_period = after.since(self.anchor).as_micros() % period.as_micros();
                after.max(self.anchor) + *period
                    - std::time::Duration::from_micros(into_period as u64)
            }
            Form::After(pause) => (self.idle_since? + *pause).max(self.window.0),
            Form::At(moment) => moment.in_zone(zone),
            Form::Reboot | Form::Manual => return None,
        };
        (due > after).then_some(due)
    }
}

impl Rule<'_> {
    fn is_fixed(self) -> bool {
        match &self.form {
            Form::Cron(pattern) => !pattern.wild,
            Form::At(_) => true,
            Form::Every(_) | Form::After(_) | Form::Reboot | Form::Manual => false,
        }
    }
}
