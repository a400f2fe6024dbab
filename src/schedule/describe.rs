//! Says in English what a pattern matches.

use super::fields::{Field, WEEKDAYS};
use super::pattern::{MovingDay, Pattern, values};

pub(super) fn describe(pattern: &Pattern) -> String {
    if !pattern.is_possible() {
        return "never".into();
    }

    let mut parts = vec![time_of_day(pattern)];
    parts.extend(days(pattern));
    if !is_full(Field::Month, pattern.months.into()) {
        parts.push(format!(
            "in {}",
            listed(Field::Month, values(pattern.months.into()))
        ));
    }
    if !pattern.years().is_empty() {
        let years = pattern.years().iter().map(|year| u32::from(*year));
        parts.push(format!("in {}", listed(Field::Year, years)));
    }
    parts.join(" ")
}

fn time_of_day(pattern: &Pattern) -> String {
    let (seconds, minutes, hours) = (pattern.seconds, pattern.minutes, u64::from(pattern.hours));
    if seconds.count_ones() * minutes.count_ones() * hours.count_ones() <= 4 {
        let times = values(hours)
            .flat_map(|hour| values(minutes).map(move |minute| format!("{hour:02}:{minute:02}")));
        let times = times.flat_map(|time| {
            values(seconds).map(move |second| {
                if seconds == 1 {
                    time.clone()
                } else {
                    format!("{time}:{second:02}")
                }
            })
        });
        return format!("at {}", joined(times.collect()));
    }

    // Below a part that already repeats, "every minute" or "every hour" goes without saying.
    let mut parts: Vec<String> = Vec::new();
    let fields = [
        (Field::Second, seconds),
        (Field::Minute, minutes),
        (Field::Hour, hours),
    ];
    let mut repeats = false;
    for (field, set) in fields.into_iter().skip(usize::from(seconds == 1)) {
        let (name, step) = (field.name(), even_step(field, set));
        let lead = |first, later| if parts.is_empty() { first } else { later };
        parts.push(match step {
            Some(1) if repeats => continue,
            Some(1) => format!("{}every {name}", lead("", "of ")),
            Some(step) if parts.is_empty() => format!("every {step} {name}s"),
            Some(step) => format!("of every {} {name}", ordinal(step)),
            None => format!("{} {name} {}", lead("at", "of"), listed(field, values(set))),
        });
        repeats = step.is_some();
    }
    parts.join(" ")
}

fn days(pattern: &Pattern) -> Option<String> {
    let (days, weekdays) = (u64::from(pattern.days), u64::from(pattern.weekdays));
    let (mut by_date, mut by_weekday) = (Vec::new(), Vec::new());
    if days != 0 {
        by_date.push(format!("day {}", listed(Field::Day, values(days))));
    }
    if weekdays != 0 {
        by_weekday.push(listed(Field::Weekday, values(weekdays)));
    }
    for day in pattern.moving_days() {
        let name = |weekday: u32| WEEKDAYS[weekday as usize];
        match *day {
            MovingDay::BeforeLast(0) => by_date.push("the last day".into()),
            MovingDay::BeforeLast(offset) => {
                by_date.push(format!("the {} to last day", ordinal(offset + 1)))
            }
            MovingDay::WeekdayNearest(day) => {
                by_date.push(format!("the weekday nearest day {day}"))
            }
            MovingDay::LastWeekday => by_date.push("the last weekday".into()),
            MovingDay::Nth { weekday, nth } => {
                by_weekday.push(format!("the {} {}", ordinal(nth), name(weekday)))
            }
            MovingDay::Last { weekday } => by_weekday.push(format!("the last {}", name(weekday))),
        }
    }

    let (date, weekday) = (joined(by_date), joined(by_weekday));
    let (any_date, any_weekday) = (is_full(Field::Day, days), is_full(Field::Weekday, weekdays));
    if (any_date && any_weekday) || (!pattern.both_days && (any_date || any_weekday)) {
        None
    } else if any_date || date.is_empty() {
        Some(format!("on {weekday}"))
    } else if any_weekday || weekday.is_empty() {
        Some(format!("on {date} of the month"))
    } else if pattern.both_days {
        Some(format!("on {date} of the month if it falls on {weekday}"))
    } else {
        Some(format!("on {date} of the month and also on {weekday}"))
    }
}

fn is_full(field: Field, set: u64) -> bool {
    set.count_ones() == field.last() - field.bounds().0 + 1
}

/// N, if the set is every Nth value from 0 and the gap into the next cycle is N too.
fn even_step(field: Field, set: u64) -> Option<u32> {
    let step = values(set).nth(1)?;
    let cycle = field.last() + 1;
    (cycle.is_multiple_of(step) && values(set).eq((0..cycle).step_by(step as usize)))
        .then_some(step)
}

/// The values by name, with three or more in a row as a range.
fn listed(field: Field, values: impl Iterator<Item = u32>) -> String {
    let name = |value: &u32| match field.names().get((value - field.bounds().0) as usize) {
        Some(name) => name.to_string(),
        None => value.to_string(),
    };
    let values: Vec<u32> = values.collect();
    let runs = values
        .chunk_by(|a, b| a + 1 == *b)
        .flat_map(|run| match run {
            [first, _, .., last] => vec![format!("{} to {}", name(first), name(last))],
            _ => run.iter().map(name).collect(),
        });
    joined(runs.collect())
}

fn joined(mut items: Vec<String>) -> String {
    let last = items.pop().unwrap_or_default();
    if items.is_empty() {
        last
    } else {
        format!("{} and {last}", items.join(", "))
    }
}

fn ordinal(number: u32) -> String {
    let suffix = match (number % 10, number / 10) {
        (_, 1) => "th",
        (1, _) => "st",
        (2, _) => "nd",
        (3, _) => "rd",
        _ => "th",
    };
    format!("{number}{suffix}")
}
