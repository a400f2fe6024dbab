//! Reads the five, six or seven fields of a cron expression into a [`Pattern`].

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::pattern::{MovingDay, Pattern, Rare};

pub(super) const WEEKDAYS: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];
pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Second,
    Minute,
    Hour,
    Day,
    Month,
    Weekday,
    Year,
}

impl Field {
    /// Part of the hash behind `H`: a changed name would move jobs.
    pub fn name(self) -> &'static str {
        match self {
            Self::Second => "second",
            Self::Minute => "minute",
            Self::Hour => "hour",
            Self::Day => "day-of-month",
            Self::Month => "month",
            Self::Weekday => "day-of-week",
            Self::Year => "year",
        }
    }

    /// The lowest and highest value that may be written. Weekdays 0 and 7 are both Sunday.
    pub fn bounds(self) -> (u32, u32) {
        match self {
            Self::Second | Self::Minute => (0, 59),
            Self::Hour => (0, 23),
            Self::Day => (1, 31),
            Self::Month => (1, 12),
            Self::Weekday => (0, 7),
            Self::Year => (1970, 2199),
        }
    }

    /// The names of the field's values, from its lowest.
    pub fn names(self) -> &'static [&'static str] {
        match self {
            Self::Month => &MONTHS,
            Self::Weekday => &WEEKDAYS,
            _ => &[],
        }
    }

    /// The last value before the field starts over.
    pub(super) fn last(self) -> u32 {
        if self == Self::Weekday {
            6
        } else {
            self.bounds().1
        }
    }

    /// A number, or a name cut to three letters or more.
    fn value(self, text: &str) -> Result<u32, String> {
        let (min, max) = self.bounds();
        let starts = |name: &&str| {
            name.get(..text.len())
                .is_some_and(|name| name.eq_ignore_ascii_case(text))
        };
        if let Some(index) = self
            .names()
            .iter()
            .position(starts)
            .filter(|_| text.len() >= 3)
        {
            return Ok(min + index as u32);
        }

        number(text, min, max).ok_or_else(|| match (text, self.names().get(1)) {
            ("", _) => "a value is missing".into(),
            (_, Some(name)) => format!(
                "write a number from {min} to {max} or a name such as {}",
                &name[..3]
            ),
            (_, None) => format!("write a number from {min} to {max}"),
        })
    }

    /// The values of one list item: `*`, `N`, `A-B`, `H` or `H(A-B)`, with or without `/STEP`.
    fn expand(self, item: &str, seed: u64) -> Result<impl Iterator<Item = u32>, String> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (
                range,
                Some(number(step, 1, 9999).ok_or("a step is a number from 1 up, as in */15")?),
            ),
            None => (item, None),
        };

        let min = self.bounds().0;
        let hashed = range
            .strip_prefix(['H', 'h'])
            .filter(|_| self != Self::Year);
        let (first, last) = match (range, hashed) {
            ("*", _) => (min, self.last()),
            ("?", _) if matches!(self, Self::Day | Self::Weekday) => (min, self.last()),
            // Every month has a 28th.
            (_, Some("")) => (min, if self == Self::Day { 28 } else { self.last() }),
            (_, Some(bounds)) => {
                let bounds = bounds
                    .strip_prefix('(')
                    .and_then(|bounds| bounds.strip_suffix(')'));
                let bounds = bounds.and_then(|bounds| bounds.split_once('-'));
                let (first, last) = bounds.ok_or("write H, H/15 or H(0-29)")?;
                (self.value(first)?, self.value(last)?)
            }
            (_, None) => match range.split_once('-') {
                Some((first, last)) => (self.value(first)?, self.value(last)?),
                None => {
                    let first = self.value(range)?;
                    (first, step.map_or(first, |_| self.last().max(first)))
                }
            },
        };
        if first > last && self == Self::Year {
            return Err("write the earlier year first".into());
        }

        let cycle = self.last() - min + 1;
        let length = if first <= last {
            last - first
        } else {
            last + cycle - first
        } + 1;
        let step = step.unwrap_or(if hashed.is_some() { length } else { 1 });
        let hash = || xxh3_64_with_seed(self.name().as_bytes(), seed);
        let skip = hashed.map_or(0, |_| (hash() % u64::from(step.min(length))) as u32);
        Ok((skip..length)
            .step_by(step as usize)
            .map(move |index| min + (first - min + index) % cycle))
    }

    /// The days that an item with `L`, `W` or `#` stands for; `None` for any other item.
    fn moving_days(self, item: &str, seed: u64) -> Result<Option<Vec<MovingDay>>, String> {
        let upper = match self {
            Self::Day | Self::Weekday if item.contains(['L', 'l', 'W', 'w', '#']) => {
                item.to_ascii_uppercase()
            }
            _ => return Ok(None),
        };

        if self == Self::Day {
            let day = match (
                upper.as_str(),
                upper.strip_prefix("L-"),
                upper.strip_suffix('W'),
            ) {
                ("L", ..) => Some(MovingDay::BeforeLast(0)),
                ("LW", ..) => Some(MovingDay::LastWeekday),
                (_, Some(offset), _) => number(offset, 0, 30).map(MovingDay::BeforeLast),
                (_, _, Some(day)) => number(day, 1, 31).map(MovingDay::WeekdayNearest),
                _ => None,
            };
            return Ok(Some(vec![
                day.ok_or("write L, LW, L-1 to L-30, or 1W to 31W")?,
            ]));
        }

        let last = || upper.strip_suffix('L').map(|weekdays| (weekdays, "L"));
        let Some((weekdays, which)) = upper.split_once('#').or_else(last) else {
            return Ok(None);
        };
        let nth = number(which, 1, 5);
        if weekdays.is_empty() || (nth.is_none() && which != "L") {
            return Err("write a weekday and #1 to #5 or #L, as in FRI#3".into());
        }
        let day = |weekday| {
            nth.map_or(MovingDay::Last { weekday }, |nth| MovingDay::Nth {
                weekday,
                nth,
            })
        };
        Ok(Some(self.expand(weekdays, seed)?.map(day).collect()))
    }

    /// Reads a whole field: its set of plain values. Years and moving days go into `rare`.
    pub(super) fn read(self, text: &str, seed: u64, rare: &mut Rare) -> Result<u64, String> {
        let mut set = 0;
        for item in text.split(',') {
            let wrong = |fix| {
                format!(
                    "bad {} `{}`: {fix}",
                    self.name(),
                    if item.is_empty() { text } else { item }
                )
            };
            if let Some(days) = self.moving_days(item, seed).map_err(wrong)? {
                rare.days.extend(days);
                continue;
            }

            let values = self.expand(item, seed).map_err(wrong)?;
            match self {
                Self::Year => rare.years.extend(values.map(|year| year as u16)),
                _ => set |= values.fold(0, |set, value| set | 1 << value),
            }
        }
        Ok(set)
    }
}

pub(super) fn number(text: &str, min: u32, max: u32) -> Option<u32> {
    let value = text.parse().ok().filter(|_| !text.starts_with('+'))?;
    (min..=max).contains(&value).then_some(value)
}

/// `seed` decides what `H` stands for.
pub(super) fn parse(text: &str, seed: u64) -> Result<Pattern, String> {
    let fields: Vec<&str> = text.split_whitespace().collect();
    let [second, minute, hour, day, month, weekday, year] = match fields[..] {
        [a, b, c, d, e] => ["0", a, b, c, d, e, "*"],
        [a, b, c, d, e, f] => [a, b, c, d, e, f, "*"],
        [a, b, c, d, e, f, g] => [a, b, c, d, e, f, g],
        _ => {
            return Err(format!(
                "a schedule has 5 fields (minute, hour, day, month, weekday), 6 with seconds first \
                 or 7 with the year last, not {}; or write it like `@daily` or `every weekday at 02:00`",
                fields.len()
            ));
        }
    };

    let mut rare = Rare::default();
    let mut read = |field: Field, text| field.read(text, seed, &mut rare);
    let mut pattern = Pattern {
        seconds: read(Field::Second, second)?,
        minutes: read(Field::Minute, minute)?,
        hours: read(Field::Hour, hour)? as u32,
        days: read(Field::Day, day)? as u32,
        months: read(Field::Month, month)? as u16,
        weekdays: read(Field::Weekday, weekday.strip_prefix('+').unwrap_or(weekday))? as u8,
        both_days: day.starts_with(['*', '?']) || weekday.starts_with(['*', '?', '+']),
        wild: minute.starts_with('*') || hour.starts_with('*'),
        rare: None,
    };
    if year != "*" {
        read(Field::Year, year)?;
        rare.years.sort_unstable();
        rare.years.dedup();
    }
    pattern.rare = (rare != Rare::default()).then(|| Box::new(rare));
    Ok(pattern)
}

/// The five fields that `@daily` and its kin stand for.
pub fn nickname(word: &str) -> Option<&'static str> {
    Some(match word {
        "@yearly" | "@annually" => "0 0 1 1 *",
        "@monthly" => "0 0 1 * *",
        "@weekly" => "0 0 * * 0",
        "@daily" | "@midnight" => "0 0 * * *",
        "@hourly" => "0 * * * *",
        _ => return None,
    })
}
