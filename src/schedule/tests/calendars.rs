use std::time::Duration;

use chrono::{Datelike, NaiveDate};

use super::*;

fn calendar(weekdays: &str, hours: &str, include: &str, exclude: &str) -> Calendar {
    let dates = |list: &str| {
        list.split_whitespace()
            .map(|dates| dates.parse().unwrap())
            .collect()
    };
    let mut calendar = Calendar::default();
    (calendar.include, calendar.exclude) = (dates(include), dates(exclude));
    weekdays
        .split_whitespace()
        .for_each(|text| calendar.add_weekdays(text).unwrap());
    hours
        .split_whitespace()
        .for_each(|text| calendar.add_hours(text).unwrap());
    calendar
}

fn at(text: &str) -> Timestamp {
    text.parse::<Moment>().unwrap().in_zone(&Zone::utc())
}

#[test]
fn include_adds_days_exclude_beats_all_and_hours_wrap() {
    let nights = calendar(
        "mon-fri",
        "22:00-06:00",
        "2027-01-09",
        "12-24..01-01 2027-01-06",
    );
    for (time, allowed) in [
        ("2027-01-04T22:00", true),
        ("2027-01-05T05:59:59", true),
        ("2027-01-05T06:00", false),
        ("2027-01-01T23:00", false),
        ("2027-01-06T23:00", false),
        ("2027-01-09T23:00", true),
        ("2027-01-10T23:00", false),
    ] {
        assert_eq!(nights.allows(at(time), &Zone::utc()), allowed, "{time}");
    }
    let nearest = |direction| nights.nearest(at("2027-01-06T12:00"), direction, &Zone::utc());
    assert_eq!(
        [Direction::Next, Direction::Previous].map(nearest),
        [
            Some(at("2027-01-07")),
            Some(at("2027-01-06") - Timestamp::TICK)
        ]
    );

    let only = calendar("", "", "02-29", "");
    assert!(only.allows_some_day() && !only.allows(at("2027-01-04"), &Zone::utc()));
    assert!(
        !calendar("", "", "", "01-01..12-31").allows_some_day()
            && !calendar("", "", "2027-05-01", "05-01").allows_some_day()
    );
}

#[test]
fn moving_agrees_with_moving_each_time_on_its_own() {
    let (mut random, zone) = (
        fastrand::Rng::with_seed(4),
        Zones::default().get("Europe/Berlin").unwrap(),
    );
    for _ in 0..150 {
        let text = random
            .choice([
                "0 9 1 * *",
                "30 2 * * *",
                "0 9,17 * * sat,mon",
                "0 0 L * *",
                "59 23 25 12 *",
                "@every 31h",
            ])
            .unwrap();
        let closed = format!(
            "{0:02}-{1:02}..{0:02}-{2:02} 12-24..01-02",
            random.u32(1..=12),
            random.u32(1..15),
            random.u32(15..=28)
        );
        let calendar = calendar(
            random.choice(["mon-fri", "wed", "sun,tue", "*"]).unwrap(),
            "",
            "",
            &closed,
        );
        let (schedule, direction) = (
            parse(text),
            if random.bool() {
                Direction::Next
            } else {
                Direction::Previous
            },
        );
        let plain = Timeline::starting(&schedule, &zone, at("2026-01-01"));
        let moved = Timeline {
            moves: Some(Moves {
                calendar: &calendar,
                direction,
            }),
            ..plain
        };

        let from = at("2027-01-01") + Duration::from_secs(random.u64(..30_000_000));
        let (until, margin) = (
            from + Duration::from_secs(120 * 86_400),
            Duration::from_secs(60 * 86_400),
        );
        let all = |timeline: Timeline<'_>, from, until| -> Vec<Timestamp> {
            std::iter::successors(timeline.next(from), |due| timeline.next(*due))
                .take_while(|due| *due <= until)
                .collect()
        };
        let land = |time| {
            let local = zone.local(time);
            zone.instant(
                calendar
                    .allowed_days(local.date_naive(), direction)
                    .next()
                    .unwrap()
                    .and_time(local.time()),
            )
        };
        let land = |time| {
            if calendar.allows(time, &zone) {
                time
            } else {
                land(time)
            }
        };
        let expected: std::collections::BTreeSet<_> = all(plain, from - margin, until + margin)
            .into_iter()
            .map(land)
            .filter(|time| *time > from && *time <= until)
            .collect();

        let found = all(moved, from, until);
        assert_eq!(
            found,
            Vec::from_iter(expected),
            "`{text}` {direction:?} {calendar:?}"
        );
        for due in found {
            let nominal = moved.nominal(due).unwrap();
            assert_eq!(
                land(nominal),
                due,
                "`{text}` {direction:?} from {nominal} in {}",
                zone.name()
            );
        }
    }
}

#[test]
fn an_ics_file_gives_the_days_of_its_events() {
    let events = [
        "DTSTART;VALUE=DATE:20270402\r\nSUMMARY:folded\r\n DTSTART:19990101",
        "DTSTART;VALUE=DATE:20270501\r\nDTEND;VALUE=DATE:20270503\r\nBEGIN:VALARM\r\nDURATION:P9D\r\nEND:VALARM",
        "DTSTART;TZID=\"a:b\":20270601T090000\r\nDTEND:20270602T100000Z",
        "DTSTART:20270701\r\nSTATUS:CANCELLED",
        "DTSTART:20001225\r\nDURATION:P2D\r\nRRULE:FREQ=YEARLY",
        "DTSTART:20201126\r\nRRULE:FREQ=YEARLY;BYMONTH=11;BYDAY=4TH",
        "DTSTART:20200525\r\nRRULE:FREQ=YEARLY;BYMONTH=5;BYDAY=-1MO;COUNT=8",
        "DTSTART:20200101\r\nRRULE:FREQ=YEARLY\r\nEXDATE:20260101,20270101",
    ];
    let file = |events: &[&str]| {
        format!(
            "\u{feff}BEGIN:VCALENDAR\r\n{}END:VCALENDAR",
            events
                .iter()
                .map(|event| format!("BEGIN:VEVENT\r\n{event}\r\nEND:VEVENT\r\n"))
                .collect::<String>()
        )
    };
    let days = holidays(file(&events).as_bytes()).unwrap();
    let in_2027: Vec<String> = days
        .iter()
        .filter(|day| day.year() == 2027)
        .map(|day| day.format("%m-%d").to_string())
        .collect();
    assert_eq!(
        in_2027.join(" "),
        "04-02 05-01 05-02 05-31 06-01 06-02 11-25 12-25 12-26"
    );
    assert!(!days.contains(&NaiveDate::from_ymd_opt(2028, 5, 29).unwrap()));

    for (text, line) in [
        (file(&["DTSTART:20270101\r\nRRULE:FREQ=DAILY"]), 2),
        (file(&["DTSTART:19700101\r\nDTEND:99990101"]), 2),
        (file(&events)[..200].into(), 1),
    ] {
        assert_eq!(
            holidays(text.as_bytes()).map_err(|(line, _)| line),
            Err(line)
        );
    }

    let mut random = fastrand::Rng::with_seed(8);
    for _ in 0..3000 {
        let mut bytes = file(&events).into_bytes();
        (0..4).for_each(|_| {
            *bytes.get_mut(random.usize(..700)).unwrap() =
                random.choice(*b"0919-:;=\n T\xe9").unwrap()
        });
        assert!(
            holidays(&bytes).is_ok_and(|days| days.len() <= 200_000)
                || holidays(&bytes).is_err_and(|(line, _)| line > 0)
        );
    }
}
