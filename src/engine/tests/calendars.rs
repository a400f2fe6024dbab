//! Jobs under a calendar. 2027-01-04 is a Monday.

use super::*;

fn on_weekdays(schedule: &str, keys: &str) -> Host {
    Host::new(
        "12:00",
        [job(
            "a",
            schedule,
            &format!(
                "calendar = 'c'\n{keys}\n[calendar.c]\nweekdays = 'mon-fri'\nexclude = ['01-08']"
            ),
        )],
    )
}

/// The day of the month of each run, and of its due time before any move.
fn days(host: &Host) -> Vec<String> {
    let day = |time: Timestamp| time.utc().format("%d").to_string();
    host.starts
        .iter()
        .map(|(_, run, _)| format!("{}<{}", day(run.due), day(run.nominal.unwrap_or(run.due))))
        .collect()
}

#[test]
fn closed_days_are_skipped_with_a_row() {
    let mut host = on_weekdays("0 9 7-11 * *", "");
    host.run_until("2027-01-09T12:00");
    assert_eq!(
        host.trigger("a", false),
        Err(Refusal::OffCalendar("c".into()))
    );
    host.run_until("2027-01-12T00:00");
    assert_eq!(
        host.history("a"),
        ["09:00 success", "09:00 skipped x3", "09:00 success"]
    );
}

#[test]
fn a_run_moves_to_an_open_day_once_through_a_restart() {
    for (direction, expected) in [("next", ["11<09"]), ("previous", ["07<09"])] {
        let mut host = on_weekdays("0 9 9 * *", &format!("off_calendar = '{direction}'"));
        host.run_until("2027-01-08T12:00");
        host.restart_after("1m");
        host.run_until("2027-01-20T00:00");
        assert_eq!(days(&host), expected);
    }
}

#[test]
fn moves_onto_one_instant_merge() {
    let mut host = on_weekdays("0 9 8-11 * *", "off_calendar = 'next'");
    host.run_until("2027-01-20T00:00");
    assert_eq!(host.history("a"), ["09:00 success"]);
}

#[test]
fn catching_up_passes_over_closed_days() {
    let mut host = on_weekdays("0 9 * * *", "catch_up = 'latest'");
    host.restart_after("6d");
    assert_eq!(days(&host), ["07<07"]);
}
