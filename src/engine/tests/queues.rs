//! Overlap, pools, the host's limits, catching up and spread.

use super::*;

fn slow(duration: &str, jobs: impl IntoIterator<Item = Job>) -> Host {
    Host {
        duration: span(duration),
        ..Host::new("12:00", jobs)
    }
}

fn owned_by(uid: u32, job: Job) -> Job {
    copy_of(&job, job.name(), Some(uid))
}

#[test]
fn a_queue_runs_in_order_up_to_its_depth_and_outlasts_a_restart() {
    let mut host = slow(
        "200s",
        [job(
            "a",
            "* * * * *",
            "overlap = 'queue'\nqueue = { depth = 2 }",
        )],
    );
    host.run_until("12:04:10");
    host.restart_after("1s");
    host.run_until("12:04:30");
    assert_eq!(
        host.history("a"),
        [
            "12:01 success",
            "12:02 running at 12:04:20",
            "12:03 queued",
            "12:04 skipped"
        ]
    );
    assert_eq!(
        host.rows_of("a")[3].reason.as_deref(),
        Some("its queue of 2 is full")
    );
}

#[test]
fn a_run_that_waits_past_its_ttl_is_skipped() {
    let mut host = slow(
        "130s",
        [job(
            "a",
            "* * * * *",
            "overlap = 'queue'\nqueue = { ttl = '30s' }",
        )],
    );
    host.run_until("12:03:20");
    assert_eq!(
        host.history("a"),
        [
            "12:01 success",
            "12:02 skipped",
            "12:03 running at 12:03:10"
        ]
    );
}

#[test]
fn replace_ends_the_old_run_before_the_new_one_starts() {
    let mut host = slow("90s", [job("a", "* * * * *", "overlap = 'replace'")]);
    host.run_until("12:02:10");
    assert_eq!(host.history("a"), ["12:01 cancelled", "12:02 running"]);
    assert!(host.starts.iter().all(|(_, _, others)| others.is_empty()));
}

#[test]
fn a_pool_is_shared_and_higher_priority_leaves_the_queue_first() {
    let pooled = |name, priority| {
        job(
            name,
            "1 12 * * *",
            &format!("pool = 'db'\npriority = {priority}\n[pool.db]\nsize = 1"),
        )
    };
    let mut host = slow("10s", [pooled("a", 0), pooled("b", 5), pooled("c", 1)]);
    host.run_until("12:01:05");
    host.restart_after("1s");
    host.run_until("12:02");
    assert_eq!(
        ["b", "c", "a"].map(|name| host.history(name).concat()),
        [
            "12:01 success",
            "12:01 success at 12:01:10",
            "12:01 success at 12:01:20"
        ]
    );
}

#[test]
fn users_jobs_never_hold_up_roots() {
    let users = ["u1", "u2"].map(|name| owned_by(1000, job(name, "1 12 * * *", "")));
    let mut host = slow(
        "5m",
        users
            .into_iter()
            .chain([job("r1", "2 12 * * *", ""), job("r2", "3 12 * * *", "")]),
    );
    host.limit(Limits {
        max_running: Some(1),
        max_starts_per_second: None,
    });
    host.run_until("12:20");
    let expected = [
        "12:01 success",
        "12:02 success",
        "12:03 success at 12:07",
        "12:01 success at 12:12",
    ];
    assert_eq!(
        ["u1", "r1", "r2", "u2"].map(|name| host.history(name).concat()),
        expected
    );
}

#[test]
fn starts_are_held_to_their_rate() {
    let mut host = slow(
        "1m",
        ["a", "b", "c", "d", "e"].map(|name| job(name, "1 12 * * *", "")),
    );
    host.limit(Limits {
        max_running: None,
        max_starts_per_second: Some(2),
    });
    host.run_until("12:02");
    assert_eq!(
        host.starts
            .iter()
            .map(|(now, ..)| now.wall.secs() % 60)
            .collect::<Vec<_>>(),
        [0, 0, 1, 1, 2]
    );
}

#[test]
fn catching_up_is_bounded_and_in_order() {
    for (keys, expected) in [
        ("", &["13:00 missed x4"][..]),
        (
            "catch_up = 'latest'",
            &["13:00 missed x3", "16:00 success at 16:30"],
        ),
        (
            "catch_up = 'all'\nqueue = { depth = 2 }",
            &[
                "13:00 missed x2",
                "15:00 success at 16:30",
                "16:00 success at 16:30:10",
            ],
        ),
    ] {
        let mut host = slow("10s", [job("a", "0 * * * *", keys)]);
        host.restart_after("270m");
        host.run_until("16:59");
        assert_eq!(host.history("a"), expected, "{keys}");
    }
}

#[test]
fn a_backlog_does_not_cost_a_later_due_time_its_run() {
    let mut host = slow("20m", [job("a", "0 * * * *", "catch_up = 'all'")]);
    host.restart_after("270m");
    host.run_until("17:59");
    assert_eq!(host.history("a")[4], "17:00 success at 17:10");
}

#[test]
fn an_edit_sets_off_no_catching_up() {
    let mut host = Host::new("12:00", [job("a", "0 3 * * *", "catch_up = 'all'")]);
    host.run_until("15:30");
    host.load(job("a", "0 * * * *", "catch_up = 'all'"));
    host.restart_after("1m");
    assert!(host.history("a").is_empty());
}

#[test]
fn spread_is_stable_and_keeps_the_due_time() {
    let mut host = Host::new(
        "12:00",
        ["a", "b"].map(|name| job(name, "0 * * * *", "spread = '30m'")),
    );
    host.run_until("13:45");
    host.restart_after("1s");
    host.run_until("14:45");
    let lags = |name| {
        host.rows_of(name)
            .iter()
            .map(|run| (run.due, run.started.unwrap().since(run.due)))
            .collect::<Vec<_>>()
    };
    let (a, b) = (lags("a"), lags("b"));
    assert_eq!(a, [(at("13:00"), a[0].1), (at("14:00"), a[0].1)]);
    assert!(a[0].1 != b[0].1 && a[0].1.max(b[0].1) < span("30m"));
}

#[test]
fn a_job_that_fits_its_interval_loses_nothing_to_a_backlog() {
    let mut host = slow("36s", [job("a", "* * * * *", "catch_up = 'all'")]);
    host.restart_after("310s");
    host.run_until("12:30:50");
    assert!(
        host.rows.len() == 30
            && host
                .rows
                .values()
                .all(|run| run.outcome == Outcome::Success),
        "{:?}",
        host.history("a")
    );
}

#[test]
fn thousands_of_jobs_pass_through_one_pool_in_order() {
    let first = job("a", "1 12 * * *", "pool = 'db'\n[pool.db]\nsize = 2");
    let mut host = slow(
        "1s",
        (0..5000).map(|index| copy_of(&first, &format!("j{index:04}"), None)),
    );
    host.run_until("13:00");
    assert!(host.starts.len() == 5000 && host.starts.is_sorted_by_key(|(_, run, _)| run.id));
    assert_eq!(host.history("j4999"), ["12:01 success at 12:42:39"]);
}

#[test]
fn one_user_has_at_most_a_thousand_runs_going_and_holds_up_nobody() {
    let first = job("a", "1 12 * * *", "");
    let theirs = (0..1200).map(|index| copy_of(&first, &format!("j{index:04}"), Some(1000)));
    let mut host = slow(
        "90s",
        theirs.chain([
            copy_of(&first, "other", Some(1001)),
            copy_of(&first, "root", None),
        ]),
    );
    host.run_until("12:05");
    assert_eq!(
        host.starts.iter().map(|(_, _, going)| going.len()).max(),
        Some(1001)
    );
    assert_eq!(
        [
            host.history("other"),
            host.history("root"),
            host.history("j1199")
        ]
        .concat(),
        [
            "12:01 success",
            "12:01 success",
            "12:01 success at 12:02:30"
        ]
    );
}
