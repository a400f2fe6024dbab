//! The search against a naive matcher that looks at every minute, as cron does.

use std::collections::HashSet;

use chrono::{DateTime, Datelike, NaiveDateTime, Timelike};
use fastrand::Rng;

use super::*;

const HOUR: i64 = 3600;

/// A field as text, and what it means, made together.
struct Part(String, Box<dyn Fn(NaiveDateTime) -> bool>);

/// Favours the value that the field has at `near`, so that most cases have runs there.
fn part(
    random: &mut Rng,
    near: NaiveDateTime,
    min: u32,
    max: u32,
    read: fn(&NaiveDateTime) -> u32,
) -> Part {
    let (a, b) = (read(&near), random.u32(min..=max));
    let step = random.u32(max.div_ceil(5)..=max);
    match random.u32(..if max == 59 { 3 } else { 5 }) {
        0 => Part(
            format!("*/{step}"),
            Box::new(move |time| (read(&time) - min).is_multiple_of(step)),
        ),
        1 => Part(format!("{a}"), Box::new(move |time| read(&time) == a)),
        2 => Part(
            format!("{a},{b}"),
            Box::new(move |time| [a, b].contains(&read(&time))),
        ),
        3 if a <= b => Part(
            format!("{a}-{b}"),
            Box::new(move |time| (a..=b).contains(&read(&time))),
        ),
        3 => Part(
            format!("{a}-{b}"),
            Box::new(move |time| read(&time) >= a || read(&time) <= b),
        ),
        _ => Part("*".into(), Box::new(|_| true)),
    }
}

fn days_left(time: NaiveDateTime) -> u32 {
    u32::from(time.num_days_in_month()) - time.day()
}

struct Model([Part; 5]);

impl Model {
    fn random(random: &mut Rng, near: NaiveDateTime) -> Self {
        let (left, weekday, nth) = (days_left(near), near.weekday(), near.day0() / 7);
        let day = match random.u32(..6) {
            0 => Part(
                format!("L-{left}"),
                Box::new(move |time| days_left(time) == left),
            ),
            _ => part(random, near, 1, 31, Datelike::day),
        };
        let weekday = match random.u32(..8) {
            0 => Part(
                format!("{weekday}#{}", nth + 1),
                Box::new(move |time| time.weekday() == weekday && time.day0() / 7 == nth),
            ),
            1 => Part(
                format!("{weekday}#L"),
                Box::new(move |time| time.weekday() == weekday && days_left(time) < 7),
            ),
            _ => part(random, near, 0, 6, |time| {
                time.weekday().num_days_from_sunday()
            }),
        };
        let (minute, hour) = (
            part(random, near, 0, 59, Timelike::minute),
            part(random, near, 0, 23, Timelike::hour),
        );
        Self([
            minute,
            hour,
            day,
            part(random, near, 1, 12, Datelike::month),
            weekday,
        ])
    }

    fn text(&self) -> String {
        self.0
            .iter()
            .map(|part| part.0.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn has_star(&self, fields: [usize; 2]) -> bool {
        fields.iter().any(|field| self.0[*field].0.starts_with('*'))
    }

    fn matches(&self, reading: i64) -> bool {
        let time = naive(reading);
        let [minute, hour, day, month, weekday] =
            [0, 1, 2, 3, 4].map(|field| move || self.0[field].1(time));
        minute()
            && hour()
            && month()
            && if self.has_star([2, 4]) {
                day() && weekday()
            } else {
                day() || weekday()
            }
    }

    /// A wild job runs whenever the clock matches. A fixed one runs when the highest reading so far
    /// moves onto or past a match.
    fn runs(&self, zone: &Zone, after: i64, until: i64) -> Vec<i64> {
        let (mut highest, wild) = (after + zone.offset(after), self.has_star([0, 1]));
        let is_due = |instant: &i64| {
            let reading = instant + zone.offset(*instant);
            let mut passed = (if wild { reading } else { highest + 60 }..=reading).step_by(60);
            highest = highest.max(reading);
            passed.any(|reading| self.matches(reading))
        };
        (after + 60..=until).step_by(60).filter(is_due).collect()
    }
}

fn naive(reading: i64) -> NaiveDateTime {
    DateTime::from_timestamp(reading, 0).unwrap().naive_utc()
}

fn compare(random: &mut Rng, zone: &Zone, middle: i64, reach: i64) -> usize {
    let near = naive(middle + zone.offset(middle - 1) + 60 * random.i64(-70..70));
    let model = Model::random(random, near);
    let (text, after, until) = (model.text(), middle - reach, middle + reach);
    let (schedule, expected) = (parse(&text), model.runs(zone, after, until));
    let timeline = Timeline::starting(&schedule, zone, Timestamp::default());
    let context = format!(
        "`{text}` in {zone:?} around {}",
        Timestamp::from_secs(middle)
    );

    let next = |after| {
        timeline
            .next(Timestamp::from_secs(after))
            .map(Timestamp::secs)
            .filter(|due| *due <= until)
    };
    assert_eq!(
        std::iter::successors(next(after), |due| next(*due)).collect::<Vec<_>>(),
        expected,
        "{context}"
    );

    // The answer must not depend on where the search starts, even within a repeated hour.
    let from = middle + random.i64(-HOUR..HOUR);
    let rest: Vec<i64> = expected.iter().copied().filter(|due| *due > from).collect();
    let (start, end) = (Timestamp::from_secs(from), Timestamp::from_secs(until));
    assert_eq!(next(from), rest.first().copied(), "{context}, from {start}");
    assert_eq!(
        timeline.last(start, end).map(Timestamp::secs),
        rest.last().copied(),
        "{context}, from {start}"
    );
    assert_eq!(
        timeline.count(start, end),
        rest.len() as u64,
        "{context}, from {start}"
    );
    expected.len()
}

fn transitions(zone: &Zone, years: std::ops::Range<i64>) -> Vec<i64> {
    let (year, week) = (31_556_952, 7 * 24 * HOUR);
    let weeks = ((years.start - 1970) * year..(years.end - 1970) * year).step_by(week as usize);
    let changing = weeks.filter(|start| zone.offset(*start) != zone.offset(start + week));
    changing
        .map(|start| zone.change_between(start, start + week))
        .collect()
}

/// Every transition of four current years, and one of each other kind since 1980.
#[test]
fn the_search_agrees_with_the_naive_matcher_at_every_zones_transitions() {
    let (mut random, mut zones, mut kinds) =
        (Rng::with_seed(2027), Zones::default(), HashSet::new());
    let (mut tried, mut runs) = (0, 0);
    for name in chrono_tz::TZ_VARIANTS {
        let zone = zones.get(name.name()).unwrap();
        let current = transitions(&zone, 2025..2029);
        for change in transitions(&zone, 1980..2045) {
            let (before, after) = (zone.offset(change - 1), zone.offset(change));
            let is_new_kind = kinds.insert((before, after, change.rem_euclid(24 * HOUR)));
            if is_new_kind || current.contains(&change) {
                let reach = (before - after).abs() + 2 * HOUR;
                runs += (0..4)
                    .map(|_| compare(&mut random, &zone, change, reach))
                    .sum::<usize>();
                tried += 1;
            }
        }
    }
    assert!(
        tried > 1500 && runs > 4 * tried,
        "{tried} transitions, {runs} runs"
    );
}

#[test]
fn the_search_agrees_with_the_naive_matcher_over_months() {
    let (mut random, zone) = (
        Rng::with_seed(12),
        Zones::default().get("Europe/Berlin").unwrap(),
    );
    let runs = (0..25).map(|_| {
        let middle = 1_800_000_000 + HOUR * random.i64(0..20_000);
        compare(&mut random, &zone, middle, 35 * 24 * HOUR)
    });
    assert!(runs.sum::<usize>() > 1000);
}

#[test]
fn without_tzdata_each_zone_is_as_chrono_tz_has_it() {
    use chrono::{Offset, TimeZone};

    let (zones, random) = (
        &mut Zones::in_folder("/nonexistent".into()),
        &mut fastrand::Rng::with_seed(1),
    );
    for known in chrono_tz::TZ_VARIANTS {
        let zone = zones.get(&known.name().to_lowercase()).unwrap();
        assert_eq!(zone.name(), known.name());
        for _ in 0..500 {
            // Clocks change on the quarter of an hour.
            let secs = random.i64(0..5_000_000) * 900 - random.i64(0..2);
            let offset =
                known.offset_from_utc_datetime(&Timestamp::from_secs(secs).utc().naive_utc());
            assert_eq!(
                zone.offset(secs),
                i64::from(offset.fix().local_minus_utc()),
                "{known} at {secs}"
            );
        }
    }
}
