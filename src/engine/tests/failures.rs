//! Retries, dead letters, breakers, and runs that have nothing to do.

use super::*;
use crate::job::Outcome::{Failure, Lost, Queued, Skipped, Success, Timeout};

const RETRY: &str = "retry = { attempts = 3, delay = '10s', jitter = 0 }";

fn failing(keys: &str, outcomes: &[Outcome]) -> Host {
    let mut host = Host::new("12:00", [job("a", "* * * * *", keys)]);
    host.duration = Duration::ZERO;
    host.script("a", outcomes);
    host
}

fn letters(host: &Host) -> Vec<u64> {
    host.states["a"]
        .more
        .letters
        .iter()
        .map(|letter| letter.count)
        .collect()
}

#[test]
fn attempts_back_off_keep_their_due_time_and_outlast_a_restart() {
    let mut host = failing(RETRY, &[Failure, Timeout, Success]);
    host.run_until("12:01:15");
    host.restart_after("1s");
    host.run_until("12:01:59");
    assert_eq!(
        host.history("a"),
        [
            "12:01 failure",
            "12:01 timeout at 12:01:10",
            "12:01 success at 12:01:30"
        ]
    );
    assert_eq!(
        host.rows_of("a")
            .iter()
            .map(|run| run.attempt)
            .collect::<Vec<_>>(),
        [1, 2, 3]
    );
    assert!(letters(&host).is_empty() && host.told.is_empty());
}

#[test]
fn a_run_that_waits_to_retry_counts_as_running() {
    let mut host = failing(
        "retry = { attempts = 2, delay = '90s', jitter = 0 }",
        &[Failure, Success],
    );
    host.run_until("12:03:01");
    assert_eq!(
        host.history("a"),
        [
            "12:01 failure",
            "12:01 success at 12:02:30",
            "12:02 skipped",
            "12:03 success"
        ]
    );
}

#[test]
fn a_lost_skipped_or_cancelled_run_is_not_retried() {
    let mut host = failing(RETRY, &[Lost, Skipped, Failure]);
    host.run_until("12:03:05");
    let waiting = host.waiting.values().next().unwrap().clone();
    host.decide(|engine, now| engine.cancel(now, &waiting, "root"));
    host.run_until("12:03:59");
    assert_eq!(
        host.history("a"),
        [
            "12:01 lost",
            "12:02 skipped",
            "12:03 failure",
            "12:03 cancelled"
        ]
    );
}

#[test]
fn failures_in_a_row_are_one_letter_until_it_is_replayed_or_dismissed() {
    let mut host = failing("", &[Failure, Failure, Success, Failure, Success]);
    host.run_until("12:04:10");
    host.restart_after("1s");
    assert_eq!(letters(&host), [2, 1]);

    let (first, last) = (host.rows_of("a")[0].id, host.rows_of("a")[3].clone());
    assert_eq!(host.replay(&last).unwrap().due, at("12:04"));
    host.run_until("12:04:20");
    assert_eq!(letters(&host), [2]);
    assert!(host.decide(|engine, now| engine.dismiss(now, &"a".into(), first, "root")));
    assert!(letters(&host).is_empty());

    let mut host = failing("dead_letter = false", &[Failure]);
    host.run_until("12:02:10");
    assert!(letters(&host).is_empty());
}

#[test]
fn a_breaker_opens_tries_once_and_closes() {
    let mut host = failing(
        "breaker = { failures = 2, cooldown = '150s' }",
        &[Failure, Failure, Failure, Success],
    );
    let circuit = |host: &Host| host.engine.job("a").unwrap().circuit(host.now.wall);
    host.run_until("12:02:10");
    host.restart_after("1s");
    assert_eq!(circuit(&host), Circuit::Open(at("12:04:30")));
    assert_eq!(
        host.trigger("a", false),
        Err(Refusal::BreakerOpen(at("12:04:30")))
    );
    host.run_until("12:04:40");
    assert_eq!(circuit(&host), Circuit::HalfOpen);
    host.run_until("12:09:10");
    assert_eq!(circuit(&host), Circuit::Closed);
    let expected = [
        "12:01 failure",
        "12:02 failure",
        "12:03 skipped x2",
        "12:05 failure",
        "12:06 skipped x2",
        "12:08 success",
        "12:09 success",
    ];
    assert_eq!(host.history("a"), expected);
}

#[test]
fn a_breaker_counts_runs_not_attempts_and_can_be_reset() {
    let mut host = failing(
        &format!("{RETRY}\nbreaker = {{ failures = 2, cooldown = '1h' }}"),
        &[Failure],
    );
    host.run_until("12:03:10");
    assert_eq!(host.starts.len(), 6);
    assert!(host.decide(|engine, now| engine.reset(now, "a", "root")));
    host.run_until("12:04:05");
    assert_eq!(host.starts.len(), 7);
}

#[test]
fn a_condition_is_tried_until_it_holds_or_the_wait_is_over() {
    let keys = "condition = { command = 'true', wait = '30s', interval = '10s' }";
    let mut host = failing(keys, &[Queued, Queued, Success, Queued]);
    host.run_until("12:02:15");
    host.restart_after("1s");
    host.run_until("12:02:59");
    assert_eq!(
        host.history("a"),
        ["12:01 success at 12:01:20", "12:02 skipped"]
    );
    assert_eq!(host.starts.len(), 3 + 4);
}

#[test]
fn max_runs_and_dates_bound_a_job_through_a_restart() {
    let mut host = failing(
        "max_runs = 2\nnot_before = '2027-01-04T12:03'",
        &[Skipped, Failure, Success],
    );
    host.run_until("12:04:30");
    host.restart_after("1s");
    host.run_until("12:10");
    assert_eq!(
        host.history("a"),
        ["12:03 skipped", "12:04 failure", "12:05 success"]
    );
    assert_eq!(host.trigger("a", true), Err(Refusal::Spent(2)));

    let mut host = failing("not_after = '2027-01-04T12:02'", &[Success]);
    host.run_until("12:10");
    assert_eq!(host.history("a"), ["12:01 success", "12:02 success"]);
    assert_eq!(host.trigger("a", false), Err(Refusal::OutsideWindow));
}

#[test]
fn without_history_only_trouble_gets_a_row() {
    let mut host = failing("history = false", &[Success, Skipped, Failure, Success]);
    host.run_until("12:05:10");
    assert_eq!(host.history("a"), ["12:03 failure"]);
    assert_eq!(
        host.states["a"].more.unlisted,
        crate::job::Unlisted {
            success: 3,
            skipped: 1
        }
    );
}

#[test]
fn a_transient_job_is_spent_only_once_nothing_is_left_to_retry_or_replay() {
    let plain = job("a", "@at 2027-01-04T12:01", RETRY);
    let mut settings = Settings::clone(plain.settings());
    settings.layers.push(Arc::new(Layer {
        is_transient: true,
        ..Layer::default()
    }));
    let once = composed(definition_of(&plain), Arc::new(settings), None);
    let mut host = Host::new("12:00", [once]);
    host.script("a", &[Failure, Failure, Failure, Success]);
    host.run_until("12:01:15");
    assert!(host.spent.is_empty());
    host.run_until("12:01:35");
    assert!(host.spent.is_empty());
    host.replay(&host.rows_of("a")[2].clone()).unwrap();
    host.run_for(span("1s"));
    assert_eq!(host.spent, ["a".into()]);
}

#[test]
fn a_replay_settles_only_its_own_run_and_only_once_it_has_run() {
    let mut host = failing(
        "max_runs = 3\ncondition = { command = 'true' }",
        &[Failure, Failure, Failure, Queued, Success],
    );
    host.run_until("12:05");
    let rows: Vec<Run> = host.rows.values().cloned().collect();
    for (index, left) in [(1, &[3][..]), (2, &[2]), (0, &[1]), (1, &[])] {
        host.replay(&rows[index]).unwrap();
        host.run_for(span("1s"));
        assert_eq!(letters(&host), left);
    }
}

#[test]
fn retries_that_wait_side_by_side_are_bounded() {
    let mut host = failing(
        "overlap = 'allow'\nqueue = { depth = 2 }\nretry = { attempts = 'unlimited', delay = '1h' }",
        &[Failure],
    );
    host.run_until("12:30");
    assert_eq!(host.waiting.len(), 2);
}
