//! A cron pattern as sets of values, and the instants that it names in a zone.
//!
//! croner searches the calendar. Its own form of a pattern is ten times this size, so one is built
//! when it is needed. Clock changes are applied here, on top of its zone-less answers.

use std::cell::RefCell;
use std::sync::LazyLock;

use chrono::{DateTime, Datelike};
use croner::parser::CronParser;
use croner::time::days_in_month;
use croner::{Cron, CronComponent, CronPattern, Weekday};

use super::Zone;
use super::zone::Shown;

const DAY: i64 = 86_400;

/// In each set, bit N stands for the value N. Sunday is weekday 0.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pattern {
    pub seconds: u64,
    pub minutes: u64,
    pub hours: u32,
    pub days: u32,
    pub months: u16,
    pub weekdays: u8,
    /// Day and weekday must both match; otherwise either may.
    pub both_days: bool,
    /// The minute or hour field starts with `*`, so the pattern follows real time.
    pub wild: bool,
    pub rare: Option<Box<Rare>>,
}

/// What most patterns do without.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rare {
    pub days: Vec<MovingDay>,
    /// Empty for every year.
    pub years: Vec<u16>,
}

/// A day whose date depends on the month.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MovingDay {
    /// `L` (0) and `L-3`.
    BeforeLast(u32),
    /// `15W`.
    WeekdayNearest(u32),
    /// `LW`.
    LastWeekday,
    /// `FRI#3`.
    Nth { weekday: u32, nth: u32 },
    /// `FRI#L`.
    Last { weekday: u32 },
}

struct Searched {
    pattern: Pattern,
    cron: Cron,
    answer: Option<(i64, Zone, Option<i64>)>,
}

/// The values in a set, in order.
pub(super) fn values(mut set: u64) -> impl Iterator<Item = u32> {
    std::iter::from_fn(move || {
        let value = (set != 0).then(|| set.trailing_zeros())?;
        set &= set - 1;
        Some(value)
    })
}

impl Pattern {
    pub(super) fn is_the_same_each_hour(&self) -> bool {
        let (any_day, any_weekday) = (
            self.days.count_ones() == 31,
            self.weekdays.count_ones() == 7,
        );
        let is_daily = if self.both_days {
            any_day && any_weekday
        } else {
            any_day || any_weekday
        };
        is_daily
            && self.hours.count_ones() == 24
            && self.months.count_ones() == 12
            && self.rare.is_none()
    }

    pub(super) fn moving_days(&self) -> &[MovingDay] {
        self.rare.as_ref().map_or(&[], |rare| &rare.days)
    }

    pub(super) fn years(&self) -> &[u16] {
        self.rare.as_ref().map_or(&[], |rare| &rare.years)
    }

    /// The first instant after `after`, both in Unix seconds.
    pub(super) fn next(&self, after: i64, zone: &Zone) -> Option<i64> {
        thread_local! {
            /// One pattern is often searched many times in a row, and twice from the same instant.
            static LAST: RefCell<Option<Searched>> = const { RefCell::new(None) };
        }

        LAST.with_borrow_mut(|last| {
            last.take_if(|last| last.pattern != *self);
            if last.is_none() && self.is_possible() {
                *last = Some(Searched {
                    pattern: self.clone(),
                    cron: self.croner(&[28, 29, 30, 31]),
                    answer: None,
                });
            }
            let Searched { cron, answer, .. } = last.as_mut()?;
            answer.take_if(|(from, within, _)| (*from, &*within) != (after, zone));
            answer
                .get_or_insert_with(|| (after, zone.clone(), self.next_with(cron, after, zone)))
                .2
        })
    }

    fn next_with(&self, cron: &Cron, after: i64, zone: &Zone) -> Option<i64> {
        let reading = after + zone.offset(after);
        let next = self.search(cron, reading, after, zone);

        // In the first pass of a repeated hour, earlier readings are still to come.
        match zone.shown(reading) {
            Shown::Twice(first, second) if self.wild && first == after => {
                let change = zone.change_between(first, second);
                let again = self.search(cron, change + zone.offset(change) - 1, change - 1, zone);
                next.into_iter().chain(again).min()
            }
            _ => next,
        }
    }

    fn search(&self, cron: &Cron, mut reading: i64, after: i64, zone: &Zone) -> Option<i64> {
        loop {
            reading = self.next_reading(cron, reading)?;
            match zone.shown(reading) {
                Shown::Once(instant) | Shown::Twice(instant, _) if instant > after => {
                    return Some(instant);
                }
                Shown::Twice(_, second) if self.wild && second > after => return Some(second),
                Shown::Never(change) if !self.wild => return Some(change),
                Shown::Never(change) => reading = change + zone.offset(change) - 1,
                Shown::Once(_) | Shown::Twice(..) => {}
            }
        }
    }

    fn next_reading(&self, cron: &Cron, mut after: i64) -> Option<i64> {
        let counts_back = |day: &MovingDay| matches!(day, MovingDay::BeforeLast(_));
        loop {
            let from = DateTime::from_timestamp(after, 0)?.naive_utc();
            let found = cron.find_next_occurrence(&from, false).ok()?;
            let reading = found.and_utc().timestamp();

            // croner was given `L-3` for every length of month: check against this one's.
            let exact = || self.croner(&[days_in_month(found.year(), found.month())]);
            if !self.moving_days().iter().any(counts_back)
                || exact().is_time_matching(&found).ok()?
            {
                return Some(reading);
            }
            after = reading - reading.rem_euclid(DAY) + DAY - 1;
        }
    }

    /// Whether any calendar has a matching day. croner would look for one until the year 5000.
    pub fn is_possible(&self) -> bool {
        if self.seconds == 0 || self.minutes == 0 || self.hours == 0 || self.months == 0 {
            return false;
        }
        if self.weekdays != 0 && self.days & ((1 << 29) - 1) != 0 {
            return true;
        }

        // Each date of a common and of a leap year falls on each weekday sooner or later.
        let mut months =
            values(self.months.into()).flat_map(|month| [(2023, month), (2024, month)]);
        months.any(|(year, month)| {
            let length = days_in_month(year, month);
            let pattern = self.croner(&[length]).pattern;
            let mut days = (1..=length).flat_map(|day| (0..7).map(move |weekday| (day, weekday)));
            days.any(|(day, weekday)| {
                let weekday = Weekday::from_days_from_sunday(weekday);
                pattern
                    .day_match(year, month, day, weekday)
                    .unwrap_or(false)
            })
        })
    }

    /// Passes over the rest of the local day of the match `first`, up to `until`, without visiting
    /// each match. Returns the instant reached and the number of matches after `first` until then.
    pub(super) fn rest_of_day(&self, first: i64, until: i64, zone: &Zone) -> (i64, u64) {
        let offset = zone.offset(first);
        if zone.offset(first - DAY) != offset || zone.offset(first + DAY) != offset {
            return (first, 0);
        }

        let time = (first + offset).rem_euclid(DAY);
        let reach = (DAY - 1 - time).min(until - first);
        (
            first + reach,
            self.matches_until(time + reach) - self.matches_until(time),
        )
    }

    /// How many times of day match from midnight up to and including this second of the day.
    fn matches_until(&self, time: i64) -> u64 {
        let below = |set: u64, value: i64| u64::from((set & ((1 << value) - 1)).count_ones());
        let has = |set: u64, value: i64| (set >> value) & 1;
        let (hour, minute, second) = (time / 3600, time / 60 % 60, time % 60);
        let hours = u64::from(self.hours);

        let per_minute = below(self.seconds, 60);
        let this_minute = has(self.minutes, minute) * below(self.seconds, second + 1);
        let this_hour = has(hours, hour) * (below(self.minutes, minute) * per_minute + this_minute);
        below(hours, hour) * below(self.minutes, 60) * per_minute + this_hour
    }

    /// This pattern in croner's form, with days before the last counted back from `month_lengths`.
    fn croner(&self, month_lengths: &[u32]) -> Cron {
        // How day and weekday combine can only be chosen through the parser.
        static TEMPLATES: LazyLock<[Cron; 2]> = LazyLock::new(|| {
            [false, true].map(|both| {
                let parser = CronParser::builder().dom_and_dow(both).build();
                parser
                    .parse("0 0 1 1 1")
                    .expect("the template is a valid pattern")
            })
        });

        let mut parts = CronPattern::new("");
        let mut days = u64::from(self.days);
        for day in self.moving_days() {
            let added = match *day {
                MovingDay::BeforeLast(offset) => {
                    let dates = month_lengths.iter().filter(|length| **length > offset);
                    days |= dates.fold(0, |set, length| set | 1 << (length - offset));
                    Ok(())
                }
                MovingDay::WeekdayNearest(day) => parts.days.parse(&format!("{day}W")),
                MovingDay::LastWeekday => parts.days.parse("LW"),
                MovingDay::Nth { weekday, nth } => {
                    parts.days_of_week.parse(&format!("{weekday}#{nth}"))
                }
                MovingDay::Last { weekday } => parts.days_of_week.parse(&format!("{weekday}#L")),
            };
            added.expect("moving days were range-checked when read");
        }

        let mut cron = TEMPLATES[usize::from(self.both_days)].clone();
        let pattern = &mut cron.pattern;
        pattern.seconds = filled(parts.seconds, values(self.seconds));
        pattern.minutes = filled(parts.minutes, values(self.minutes));
        pattern.hours = filled(parts.hours, values(self.hours.into()));
        pattern.days = filled(parts.days, values(days));
        pattern.months = filled(parts.months, values(self.months.into()));
        pattern.days_of_week = filled(parts.days_of_week, values(self.weekdays.into()));
        if !self.years().is_empty() {
            pattern.years = filled(
                parts.years,
                self.years().iter().map(|year| u32::from(*year)),
            );
        }
        cron
    }
}

fn filled(mut component: CronComponent, values: impl Iterator<Item = u32>) -> CronComponent {
    /// croner's flag for a plain match, which it does not export.
    const PLAIN: u8 = 1;

    for value in values {
        component
            .set_bit(value as u16, PLAIN)
            .expect("values were range-checked when read");
    }
    component
}
