use super::*;

#[test]
fn a_restart_across_a_due_time_starts_it_late_and_once() {
    let mut host = Host::new("11:59", [job("a", "0 12 * * *", "")]);
    host.run_until("11:59:59.9");
    host.restart_after("5s 100ms");
    host.restart_after("0s");
    host.run_until("12:00:10");
    host.restart_after("1s");
    assert_eq!(host.history("a"), ["12:00 success at 12:00:05"]);
}

#[test]
fn downtime_is_one_missed_row_and_the_newest_starts_within_grace() {
    let jobs = [
        job("a", "*/10 * * * *", ""),
        job("b", "*/10 * * * *", "grace = '6m'"),
        job("c", "* * * * * *", ""),
    ];
    let mut host = Host::new("12:00", jobs);
    host.restart_after("400d 5m");
    assert_eq!(host.history("a"), ["12:10 missed x57600"]);
    assert_eq!(
        host.history("b"),
        ["12:10 missed x57599", "12:00 running at 12:05"]
    );
    assert_eq!(
        host.history("c"),
        ["12:00:01 missed x34560299", "12:05 running"]
    );
}

#[test]
fn a_job_that_came_or_changed_during_downtime_was_not_in_force() {
    let mut host = Host::new("11:59", [job("changed", "0 13 * * *", "")]);
    for name in ["changed", "new"] {
        host.jobs.insert(name.into(), job(name, "0 12 * * *", ""));
    }
    host.restart_after("70s");
    assert!(host.rows.is_empty());
}

#[test]
fn an_adopted_run_counts_as_running() {
    let mut host = Host::new("12:00", [job("a", "* * * * *", "")]);
    host.duration = span("90s");
    host.run_until("12:01:01");
    host.restart_after("1s");
    host.run_until("12:03:01");
    assert_eq!(
        host.history("a"),
        ["12:01 success", "12:02 skipped", "12:03 running"]
    );
}

#[test]
fn every_keeps_its_anchor_and_after_its_rest() {
    let mut host = Host::new(
        "12:00:07",
        [
            job("every", "@every 10m", ""),
            job("after", "@after 15m", ""),
        ],
    );
    host.run_until("12:11");
    host.restart_after("14m");
    host.run_until("12:31");
    assert_eq!(
        host.history("every"),
        ["12:10:07 success", "12:20:07 missed", "12:30:07 success"]
    );
    assert_eq!(host.history("after"), ["12:15:07 success at 12:25"]);
}

#[test]
fn due_times_during_a_stop_stay_open() {
    let mut host = Host::new("11:59", [job("a", "0 12 * * *", "")]);
    host.run_until("11:59:59.9");
    host.decide(Engine::stop);
    assert!(host.prepared.is_empty());
    host.run_until("12:00:20");
    assert_eq!(host.trigger("a", true), Err(Refusal::Stopping));
    host.restart_after("0s");
    assert_eq!(host.history("a"), ["12:00 running at 12:00:20"]);
}

#[test]
fn a_run_that_was_told_to_go_but_never_started_is_still_owed() {
    for (stored_since, expected) in [(false, "12:00 running at 12:00:01"), (true, "12:00 queued")] {
        let mut host = Host::new("11:59", [job("a", "0 12 * * *", "")]);
        host.run_until("12:00");
        if stored_since {
            host.set_paused("a", true);
        }
        let (_, run) = host.going.remove(0);
        host.rows.clear();
        host.prepared.insert(
            run.id,
            Run {
                started: None,
                ..run
            },
        );
        host.restart_after("1s");
        assert_eq!(host.history("a"), [expected]);
    }
}

#[test]
fn the_downtime_of_a_schedule_that_is_gone_or_moved_is_missed_and_starts_nothing() {
    let mut host = Host::new(
        "11:59",
        ["gone", "moved", "same"].map(|name| job(name, "0 12 * * *", "")),
    );
    host.former = std::mem::take(&mut host.jobs).into_values().collect();
    host.jobs.insert(
        "moved".into(),
        job("moved", "0 12 * * *", "timezone = 'Europe/London'"),
    );
    host.jobs
        .insert("same".into(), job("same", "0 12 * * *", "nice = 1"));
    host.restart_after("70s");
    assert_eq!(
        ["gone", "moved", "same"].map(|name| host.history(name)),
        [
            ["12:00 missed"],
            ["12:00 missed"],
            ["12:00 running at 12:00:10"]
        ]
    );
}

#[test]
fn a_count_that_is_cut_short_says_so() {
    let mut host = Host::new("12:00", [job("a", "['* * * * *', '7 3 * * *']", "")]);
    host.restart_after("365d");
    assert_eq!(host.history("a"), ["12:01 missed x10000", "12:00 running"]);
    assert!(
        host.rows[&RunId(1)]
            .reason
            .as_ref()
            .unwrap()
            .contains("more than are counted")
    );
}
