//! Moves due times off a calendar's closed days, to the same time on the next or previous open one.

use chrono::{NaiveDate, NaiveTime};

use super::calendar::{Calendar, Direction};
use super::{Timestamp, Zone};

/// Open days that are tried before a schedule counts as never due.
const MAX_TRIES: usize = 1000;

#[derive(Clone, Copy)]
pub struct Moves<'a> {
    pub calendar: &'a Calendar,
    pub direction: Direction,
}

impl Moves<'_> {
    /// The first moved time after `after`, and the time that it was moved from. `nominal` gives the
    /// first unmoved time after an instant. Times that land on one instant are one.
    pub(super) fn next(
        self,
        after: Timestamp,
        job_zone: &Zone,
        nominal: impl Fn(Timestamp) -> Option<Timestamp>,
    ) -> Option<(Timestamp, Timestamp)> {
        let zone = self.calendar.zone(job_zone);
        let (start, day_of) = (zone.local(after).naive_local(), |time| {
            zone.local(time).date_naive()
        });
        let midnight =
            |date: NaiveDate| zone.instant(date.and_time(NaiveTime::MIN)) - Timestamp::TICK;

        // The clocks may skip that time on that day, and the end of the gap is then still to come.
        let last_before = |local| match zone.instant(local) {
            time if zone.local(time).naive_local() > local => time - Timestamp::TICK,
            time => time,
        };

        let mut from = start.date();
        for _ in 0..MAX_TRIES {
            let target = self.calendar.allowed_days(from, Direction::Next).next()?;
            let (first, last) = self.calendar.days_moved_to(target, self.direction);
            let moved = first
                .iter_days()
                .take_while(|day| *day <= last)
                .filter_map(|day| {
                    let floor = match (target == start.date(), day == target) {
                        (true, true) => after,
                        (true, false) => last_before(day.and_time(start.time())),
                        (false, _) => midnight(day),
                    };
                    let time = nominal(floor).filter(|time| day_of(*time) == day)?;
                    let landing = if day == target {
                        time
                    } else {
                        zone.instant(target.and_time(zone.local(time).time()))
                    };
                    // Where several land together, the one that was not moved counts.
                    (landing > after).then_some((landing, day != target, time))
                });
            if let Some((landing, _, time)) = moved.min() {
                return Some((landing, time));
            }

            let coming = day_of(nominal(midnight(last.succ_opt()?))?);
            from = self
                .calendar
                .allowed_days(coming, self.direction)
                .next()?
                .max(target.succ_opt()?);
        }
        None
    }
}
