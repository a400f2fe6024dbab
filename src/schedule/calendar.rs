//! Calendars: the days and hours in which a job may run.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::{Datelike, Days, NaiveDate, NaiveTime, TimeDelta, Timelike};

use super::fields::Field;
use super::pattern::Rare;
use super::{Timeline, Timestamp, Zone};

/// Stretches of closed time that are passed before a calendar counts as allowing no due time.
pub const MAX_GAPS: usize = 2000;
const DAY: u32 = 86_400;
/// How far a search for an allowed day goes: past the longest gap between two leap days.
const MAX_DAYS: usize = 3000;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Calendar {
    /// Bit N for weekday N, from Sunday.
    pub weekdays: Option<u8>,
    /// Seconds of the day, from and until, in order. Empty for all day.
    hours: Vec<(u32, u32)>,
    pub include: Vec<Dates>,
    pub exclude: Vec<Dates>,
    pub holidays: Arc<BTreeSet<NaiveDate>>,
    /// `None` is the zone of the job.
    pub zone: Option<Zone>,
}

/// One date or a range of them, both ends included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dates {
    Exact(NaiveDate, NaiveDate),
    /// Month and day. The range may wrap.
    Yearly((u32, u32), (u32, u32)),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    Next,
    Previous,
}

impl Direction {
    pub(super) fn step(self, date: NaiveDate) -> Option<NaiveDate> {
        if self == Self::Next {
            date.succ_opt()
        } else {
            date.pred_opt()
        }
    }

    pub(super) fn reversed(self) -> Self {
        if self == Self::Next {
            Self::Previous
        } else {
            Self::Next
        }
    }
}

impl std::str::FromStr for Dates {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = ["..", "/", " to "]
            .into_iter()
            .find_map(|between| text.split_once(between))
            .unwrap_or((text, text));
        let exact = |text: &str| {
            NaiveDate::parse_from_str(text.trim(), "%Y-%m-%d")
                .ok()
                .filter(|date| date.year() >= 1970)
        };
        // In a leap year, so that 02-29 passes.
        let yearly = |text: &str| {
            exact(&format!("2000-{}", text.trim())).map(|date| (date.month(), date.day()))
        };
        match (
            exact(first).zip(exact(last)),
            yearly(first).zip(yearly(last)),
        ) {
            (Some((first, last)), _) if first <= last => Ok(Self::Exact(first, last)),
            (Some(_), _) => Err(format!("`{text}` ends before it begins")),
            (_, Some((first, last))) => Ok(Self::Yearly(first, last)),
            _ => Err(format!(
                "`{text}` is not a date; write MM-DD for every year, YYYY-MM-DD, or two with `..` between them"
            )),
        }
    }
}

impl Dates {
    fn contains(self, date: NaiveDate) -> bool {
        let day = (date.month(), date.day());
        match self {
            Self::Exact(first, last) => (first..=last).contains(&date),
            Self::Yearly(first, last) if first <= last => (first..=last).contains(&day),
            Self::Yearly(first, last) => day >= first || day <= last,
        }
    }
}

impl Calendar {
    /// The same for calendars that are written alike.
    pub fn fingerprint(&self) -> u64 {
        let Self {
            weekdays,
            hours,
            include,
            exclude,
            holidays,
            zone,
        } = self;
        let zone = zone.as_ref().map(Zone::name);
        let words = format!("{weekdays:?} {hours:?} {include:?} {exclude:?} {holidays:?} {zone:?}");
        xxhash_rust::xxh3::xxh3_64(words.as_bytes())
    }

    /// `text` is as in the weekday field of a schedule, such as `mon-fri`.
    pub fn add_weekdays(&mut self, text: &str) -> Result<(), String> {
        let mut rare = Rare::default();
        let set = Field::Weekday.read(&text.replace(' ', ""), 0, &mut rare)?;
        if !rare.days.is_empty() {
            return Err("write plain weekdays, such as mon-fri".into());
        }
        *self.weekdays.get_or_insert(0) |= set as u8;
        Ok(())
    }

    /// `text` is like `22:00-06:00`: from the first time until just before the second.
    pub fn add_hours(&mut self, text: &str) -> Result<(), String> {
        let seconds = |time: &str| match time.trim() {
            "24:00" => Some(DAY),
            time => NaiveTime::parse_from_str(time, "%H:%M")
                .ok()
                .map(|time| time.num_seconds_from_midnight()),
        };
        match text
            .split_once('-')
            .and_then(|(from, until)| seconds(from).zip(seconds(until)))
        {
            None => {
                return Err(format!(
                    "`{text}` is not a range of hours; write it like 09:00-17:00"
                ));
            }
            Some((from, until)) if from == until || from == DAY => {
                return Err(format!("`{text}` allows no time"));
            }
            Some((from, until)) if from < until => self.hours.push((from, until)),
            Some((from, until)) => self.hours.extend(
                [(from, DAY), (0, until)]
                    .into_iter()
                    .filter(|(from, until)| from < until),
            ),
        }
        self.hours.sort_unstable();
        Ok(())
    }

    /// `include` adds to the weekdays, or without them is all that is allowed. `exclude` beats both.
    pub fn allows_day(&self, date: NaiveDate) -> bool {
        let among = |dates: &[Dates]| dates.iter().any(|dates| dates.contains(date));
        let is_usual = self.weekdays.map_or(self.include.is_empty(), |set| {
            set >> date.weekday().num_days_from_sunday() & 1 == 1
        });
        (is_usual || among(&self.include))
            && !among(&self.exclude)
            && !self.holidays.contains(&date)
    }

    pub fn allows_some_day(&self) -> bool {
        // Past every exact date that people write, and long enough for each yearly one to meet each weekday.
        let usual = NaiveDate::from_ymd_opt(2400, 1, 1)
            .into_iter()
            .flat_map(|first| first.iter_days().take(28 * 366));
        let exact = self.include.iter().filter_map(|dates| match dates {
            Dates::Exact(first, last) => Some(
                first
                    .iter_days()
                    .take_while(move |date| date <= last)
                    .take(366),
            ),
            Dates::Yearly(..) => None,
        });
        usual
            .chain(exact.flatten())
            .any(|date| self.allows_day(date))
    }

    pub fn allows(&self, time: Timestamp, job_zone: &Zone) -> bool {
        let local = self.zone(job_zone).local(time);
        let second = local.num_seconds_from_midnight();
        self.allows_day(local.date_naive())
            && self
                .spans()
                .iter()
                .any(|(from, until)| (*from..*until).contains(&second))
    }

    /// The allowed instant nearest to `time` in that direction, which may be `time` itself.
    pub fn nearest(
        &self,
        time: Timestamp,
        direction: Direction,
        job_zone: &Zone,
    ) -> Option<Timestamp> {
        if self.allows(time, job_zone) {
            return Some(time);
        }
        let zone = self.zone(job_zone);
        let at = |date: NaiveDate, second: u32| {
            zone.instant(date.and_time(NaiveTime::MIN) + TimeDelta::seconds(second.into()))
        };
        self.allowed_days(zone.local(time).date_naive(), direction)
            .find_map(|date| match direction {
                Direction::Next => self
                    .spans()
                    .iter()
                    .map(|(from, _)| at(date, *from))
                    .find(|start| *start > time),
                Direction::Previous => self
                    .spans()
                    .iter()
                    .map(|(_, until)| at(date, *until) - Timestamp::TICK)
                    .filter(|end| *end < time)
                    .max(),
            })
    }

    /// From `first` on, itself included.
    pub(super) fn allowed_days(
        &self,
        first: NaiveDate,
        direction: Direction,
    ) -> impl Iterator<Item = NaiveDate> {
        std::iter::successors(Some(first), move |date| direction.step(*date))
            .take(MAX_DAYS)
            .filter(|date| self.allows_day(*date))
    }

    /// The days whose runs take place on the allowed day `target`, itself included: first and last.
    pub(super) fn days_moved_to(
        &self,
        target: NaiveDate,
        direction: Direction,
    ) -> (NaiveDate, NaiveDate) {
        let back = direction.reversed();
        let closed =
            std::iter::successors(back.step(target), |date| back.step(*date)).take(MAX_DAYS);
        let count = Days::new(closed.take_while(|date| !self.allows_day(*date)).count() as u64);
        if direction == Direction::Next {
            (target - count, target)
        } else {
            (target, target + count)
        }
    }

    pub(super) fn zone<'a>(&'a self, job_zone: &'a Zone) -> &'a Zone {
        self.zone.as_ref().unwrap_or(job_zone)
    }

    fn spans(&self) -> &[(u32, u32)] {
        if self.hours.is_empty() {
            &[(0, DAY)]
        } else {
            &self.hours
        }
    }
}

impl Timeline<'_> {
    /// The first due time from `due` on that `calendar` allows.
    pub fn first_allowed(&self, calendar: &Calendar, mut due: Timestamp) -> Option<Timestamp> {
        for _ in 0..MAX_GAPS {
            match calendar.nearest(due, Direction::Next, self.zone)? {
                open if open == due => return Some(due),
                open => due = self.next(open - Timestamp::TICK)?,
            }
        }
        None
    }
}
