//! What is told, and when.

use super::*;
use crate::job::Outcome::{Failure, Success};

fn alerting(keys: &str, alert: &str, outcomes: &[Outcome]) -> Host {
    let mut host = Host::new(
        "12:00",
        [job(
            "a",
            "* * * * *",
            &format!("{keys}\n[alert.ops]\nmail = 'ops'\n{alert}"),
        )],
    );
    host.script("a", outcomes);
    host
}

fn told(host: &Host) -> Vec<String> {
    host.told
        .iter()
        .map(|told| format!("{} {}", told.time.utc().format("%R"), told.event))
        .collect()
}

#[test]
fn a_threshold_and_a_throttle_hold_through_a_restart_and_recovery_follows_once() {
    let mut host = alerting(
        "",
        "after_failures = 2\nthrottle = '150s'",
        &[
            Failure, Success, Failure, Failure, Failure, Failure, Failure, Success,
        ],
    );
    host.run_until("12:04:30");
    host.restart_after("1s");
    host.run_until("12:10:30");
    assert_eq!(
        told(&host),
        ["12:04 failure", "12:07 failure", "12:08 recovery"]
    );
}

#[test]
fn lateness_is_told_once_even_of_a_paused_job() {
    let mut host = alerting("late_after = '5m'", "", &[Success]);
    host.run_until("12:01:30");
    host.hold("a", None, Some("12:20"));
    host.run_until("12:08");
    host.restart_after("1s");
    host.run_until("12:30");
    assert_eq!(told(&host), ["12:06 late", "12:20 recovery"]);
}

#[test]
fn each_event_is_told_only_to_those_who_ask() {
    let keys = "breaker = { failures = 1, cooldown = '90s' }";
    let mut host = alerting(
        keys,
        "on = ['start', 'success', 'breaker', 'skipped', 'missed']",
        &[Failure, Success],
    );
    host.run_until("12:03:30");
    host.restart_after("2m");
    assert_eq!(
        told(&host),
        [
            "12:00 start",
            "12:01 breaker",
            "12:02 skipped",
            "12:02 start",
            "12:03 success",
            "12:05 missed",
            "12:05 start"
        ]
    );
}

#[test]
fn with_nothing_configured_trouble_is_told_at_first_daily_and_when_over() {
    let mut host = Host::new("12:00", [job("a", "30 */6 * * *", "")]);
    host.script(
        "a",
        &[
            Failure, Failure, Failure, Failure, Failure, Success, Failure,
        ],
    );
    host.run_for(span("37h"));
    assert_eq!(
        told(&host),
        [
            "12:30 failure",
            "12:30 failure",
            "18:30 recovery",
            "00:30 failure"
        ]
    );

    let mut host = Host {
        duration: span("10m"),
        ..Host::new("12:00", [job("a", "* * * * *", "")])
    };
    host.run_until("12:09");
    assert_eq!(told(&host), ["12:04 skipped"]);
}

#[test]
fn no_recovery_is_told_of_trouble_that_was_not() {
    let mut host = alerting(
        "breaker = { failures = 5, cooldown = '1h' }",
        "on = ['breaker', 'recovery']",
        &[Failure, Success],
    );
    host.run_until("12:05");
    assert!(host.told.is_empty());
}

#[test]
fn a_ping_that_has_started_ends_even_with_nothing_to_do() {
    let mut host = Host::new(
        "12:00",
        [job(
            "a",
            "1 12 * * *",
            "[alert.beat]\nping = 'https://example.org/a'",
        )],
    );
    host.script("a", &[Outcome::Skipped]);
    host.run_until("12:05");
    assert_eq!(told(&host), ["12:00 start", "12:01 success"]);
}
