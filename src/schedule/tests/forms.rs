//! Each way to write a schedule.

use std::collections::BTreeSet;

use super::*;

/// 2027-01-01 is a Friday.
#[test]
fn each_form_gives_its_times() {
    for (text, expected) in [
        ("30 2 * * *", "01-01 02:30:00, 01-02 02:30:00"),
        (
            "*/20 * * * * *",
            "01-01 00:00:20, 01-01 00:00:40, 01-01 00:01:00",
        ),
        (
            "5/25 1 * * *",
            "01-01 01:05:00, 01-01 01:30:00, 01-01 01:55:00, 01-02 01:05:00",
        ),
        (
            "0 22-2/2 * * *",
            "01-01 02:00:00, 01-01 22:00:00, 01-02 00:00:00",
        ),
        (
            "0 1 * * FRI-MON",
            "01-01 01:00:00, 01-02 01:00:00, 01-03 01:00:00, 01-04 01:00:00, 01-08 01:00:00",
        ),
        (
            "0 1 * * 6-7",
            "01-02 01:00:00, 01-03 01:00:00, 01-09 01:00:00",
        ),
        (
            "0 1 2 November-feb ?",
            "01-02 01:00:00, 02-02 01:00:00, 11-02 01:00:00",
        ),
        ("0 0 L * *", "01-31 00:00:00, 02-28 00:00:00"),
        (
            "0 0 l-3 * *",
            "01-28 00:00:00, 02-25 00:00:00, 03-28 00:00:00, 04-27 00:00:00",
        ),
        ("0 0 15W 5,8 *", "05-14 00:00:00, 08-16 00:00:00"),
        ("0 0 LW * *", "01-29 00:00:00, 02-26 00:00:00"),
        ("0 0 ? * FRI#3", "01-15 00:00:00, 02-19 00:00:00"),
        ("0 0 * * fri#L,1L", "01-25 00:00:00, 01-29 00:00:00"),
        (
            "0 0 13 * wed",
            "01-06 00:00:00, 01-13 00:00:00, 01-20 00:00:00",
        ),
        ("0 0 13 * +FRI", "08-13 00:00:00"),
        ("0 0 */2 * 1", "01-11 00:00:00, 01-25 00:00:00"),
        ("  @Weekly ", "01-03 00:00:00, 01-10 00:00:00"),
        ("@every 90s", "01-01 00:01:30, 01-01 00:03:00"),
        ("every 15 minutes", "01-01 00:15:00, 01-01 00:30:00"),
        ("every 7 minutes", "01-01 00:07:00, 01-01 00:14:00"),
        ("every hour", "01-01 01:00:00"),
        ("Every weekday at 02:00", "01-01 02:00:00, 01-04 02:00:00"),
        ("every mon,thu at 9:30", "01-04 09:30:00, 01-07 09:30:00"),
        (
            "every monday and friday at 12am, 5:15 pm",
            "01-01 17:15:00, 01-04 00:00:00",
        ),
        ("CRON_TZ=Asia/Tokyo 0 10 * * *", "01-01 01:00:00"),
        ("TZ=America/New_York @daily", "01-01 05:00:00"),
    ] {
        let expected: Vec<String> = expected
            .split(", ")
            .map(|time| format!("2027-{time}+00:00"))
            .collect();
        assert_eq!(
            times(&parse(text), "UTC", "2027-01-01", expected.len()),
            expected,
            "{text}"
        );
    }
}

#[test]
fn some_schedules_run_out() {
    for (text, expected) in [
        ("0 0 0 29 2 * 2027-2031", &["2028-02-29 00:00:00+01:00"][..]),
        ("@at 2027-03-01T09:00", &["2027-03-01 09:00:00+01:00"]),
        ("@at 2027-03-28 02:30", &["2027-03-28 03:00:00+02:00"]),
        ("@at 2027-03-01T09:00:00Z", &["2027-03-01 10:00:00+01:00"]),
        ("@after 10m", &["2027-01-01 00:10:00+01:00"]),
        ("@at 2020-01-01", &[]),
        ("0 0 30 2 *", &[]),
        ("0 0 L-30 2,4 *", &[]),
        ("0 0 1 * +FRI#3", &[]),
        ("@reboot", &[]),
        ("@manual", &[]),
        ("@triggered", &[]),
        ("@none", &[]),
    ] {
        assert_eq!(
            times(&parse(text), "Europe/Berlin", "2027-01-01", 3),
            expected,
            "{text}"
        );
    }
}

#[test]
fn a_time_that_a_list_names_twice_is_one_due_time() {
    let schedule =
        Schedule::parse(&["0 */12 * * *", "0 6,12 * * *"], 0, &mut Zones::default()).unwrap();
    let hours: Vec<String> = times(&schedule, "UTC", "2027-01-01", 4)
        .iter()
        .map(|time| time[11..13].into())
        .collect();
    assert_eq!(hours, ["06", "12", "00", "06"]);
}

#[test]
fn a_gap_that_ends_on_the_next_day_loses_no_run() {
    assert_eq!(
        times(&parse("30 23 * * 6"), "America/Nuuk", "2027-03-27", 1),
        ["2027-03-28 00:00:00-01:00"]
    );
}

#[test]
fn h_spreads_within_its_bounds_and_never_moves() {
    let pattern = |text, seed| fields::parse(text, seed).unwrap();
    let all = |set: &dyn Fn(u64) -> u64| (0..1000).map(set).collect::<BTreeSet<u64>>();
    assert_eq!(
        all(&|seed| pattern("H(0-29) * * * *", seed).minutes),
        (0..30).map(|minute| 1 << minute).collect()
    );
    assert_eq!(
        all(&|seed| pattern("0 0 H * *", seed).days.into()),
        (1..=28).map(|day| 1 << day).collect()
    );
    assert_eq!(
        all(&|seed| pattern("H/30 * * * *", seed).minutes),
        (0..30).map(|minute| (1 | 1 << 30) << minute).collect()
    );

    // A change here would move every such job on every host.
    let seed = crate::config::HostId::new(b"0123456789abcdef\n", b"host").seed("backup");
    assert_eq!(
        describe::describe(&pattern("H H * * H", seed)),
        "at 11:30 on Wednesday"
    );
}

#[test]
fn errors_name_the_field_and_the_fix() {
    for (text, expected) in [
        ("60 * * * *", "bad minute `60`: write a number from 0 to 59"),
        (
            "* * * smarch *",
            "bad month `smarch`: write a number from 1 to 12 or a name such as Feb",
        ),
        ("1,,2 * * * *", "bad minute `1,,2`: a value is missing"),
        ("*/0 * * * *", "a step is a number from 1 up"),
        ("0 0 * * FRI#6", "as in FRI#3"),
        ("0 0 32W * *", "1W to 31W"),
        ("* * * *", "not 4"),
        ("@every 10", "needs a unit"),
        ("@every 10ms", "1s or longer"),
        ("@at tomorrow", "2027-03-01T09:00"),
        ("@dayly", "@daily"),
        ("every day at 25:00", "not a time of day"),
        ("every blue moon", "names no days"),
        ("CRON_TZ=Asia/Tokio @daily", "`Asia/Tokyo`"),
    ] {
        let (_, error) = Schedule::parse(&[text], 0, &mut Zones::default()).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn schedules_are_put_into_words() {
    for (text, words) in [
        ("30 2 * * mon-fri", "at 02:30 on Monday to Friday"),
        ("* * * * *", "every minute"),
        ("*/15 9-17 * * *", "every 15 minutes of hour 9 to 17"),
        ("5 */2 * * *", "at minute 5 of every 2nd hour"),
        ("*/45 * * * *", "at minute 0 and 45 of every hour"),
        ("*/10 * * * * *", "every 10 seconds"),
        (
            "0 0 1 * 1",
            "at 00:00 on day 1 of the month and also on Monday",
        ),
        (
            "0 0 13 jan,jul +5",
            "at 00:00 on day 13 of the month if it falls on Friday in January and July",
        ),
        ("0 0 31 4 *", "never"),
    ] {
        assert_eq!(parse(text).describe(), words);
    }
}

#[test]
fn no_text_panics_or_goes_backwards() {
    let pieces = [
        "*",
        "*",
        "0",
        "1",
        "7",
        "29",
        "31",
        "60",
        "2027",
        "4294967296",
        "-",
        "/",
        ",",
        "L",
        "W",
        "#",
        "H",
        "(",
        ")",
        "?",
        "+",
        "fri",
        "feb",
        "é",
    ];
    let (mut random, zone, mut accepted) = (fastrand::Rng::with_seed(3), Zone::utc(), 0);
    for _ in 0..30_000 {
        let field = |random: &mut fastrand::Rng| match random.bool() {
            true => "*".to_string(),
            false => (0..random.usize(1..4))
                .map(|_| random.choice(pieces).unwrap())
                .collect(),
        };
        let text = (0..random.usize(5..8))
            .map(|_| field(&mut random))
            .collect::<Vec<_>>()
            .join(" ");
        let Ok(schedule) = Schedule::parse(&[&text], random.u64(..), &mut Zones::default()) else {
            continue;
        };
        let from = Timestamp::from_secs(1_800_000_000);
        assert!(
            Timeline::starting(&schedule, &zone, from)
                .next(from)
                .is_none_or(|due| due > from),
            "{text}"
        );
        assert!(!schedule.describe().is_empty());
        accepted += 1;
    }
    assert!(accepted > 500, "{accepted}");
}
