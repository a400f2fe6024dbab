use super::*;

#[test]
fn a_year_of_due_times_start_on_the_dot_each_prepared_ahead() {
    let mut host = Host::new(
        "2027-01-01T00:00",
        [job("a", "30 2 * * *", "timezone = 'America/New_York'")],
    );
    host.run_until("2028-01-01T00:00");
    assert_eq!((host.rows.len(), host.unprepared), (365, 0));
    assert!(
        host.rows
            .values()
            .all(|run| run.started == Some(run.due) && run.outcome == Outcome::Success)
    );
}

#[test]
fn a_burst_is_prepared_earlier_even_behind_a_frequent_job() {
    let burst = (0..1000).map(|index| job(&format!("b{index}"), "1 12 * * *", ""));
    let mut host = Host::new("12:00", burst.chain([job("a", "* * * * * *", "")]));
    host.run_until("12:00:50");
    assert!(host.prepared.len() <= 1);
    host.run_until("12:00:58");
    assert!(host.prepared.len() > 500);
    host.run_until("12:01:00.5");
    assert_eq!((host.rows.len(), host.unprepared), (1060, 0));
}

#[test]
fn overlap_skips_or_allows() {
    let mut host = Host::new(
        "12:00",
        [
            job("skip", "* * * * *", ""),
            job("allow", "* * * * *", "overlap = 'allow'"),
        ],
    );
    host.duration = span("150s");
    host.run_until("12:04:01");
    assert_eq!(
        host.history("skip"),
        ["12:01 success", "12:02 skipped x2", "12:04 running"]
    );
    assert_eq!(
        host.history("allow"),
        [
            "12:01 success",
            "12:02 running",
            "12:03 running",
            "12:04 running"
        ]
    );
}

#[test]
fn a_run_that_ends_just_before_the_next_due_time_does_not_skip_it() {
    let mut host = Host::new("12:00", [job("a", "* * * * *", "")]);
    host.duration = span("59s 970ms");
    host.run_until("12:02:01");
    assert_eq!(
        (host.history("a"), host.unprepared),
        (vec!["12:01 success".into(), "12:02 running".into()], 0)
    );
}

#[test]
fn a_pause_at_the_last_moment_holds_and_its_skips_are_one_row() {
    let mut host = Host::new("12:00", [job("a", "* * * * *", "")]);
    host.run_until("12:00:59.97");
    assert!(host.set_paused("a", true) && !host.set_paused("a", true));
    host.run_until("12:03:59.979");
    assert!(host.set_paused("a", false));
    host.run_until("12:04:30");
    assert_eq!(host.history("a"), ["12:01 skipped x3", "12:04 success"]);
    assert_eq!(host.notes, ["paused", "resumed"]);
}

#[test]
fn the_paused_key_pauses_once_and_lifts_only_its_own_pause() {
    let (paused, plain) = (
        job("a", "@hourly", "paused = true"),
        job("a", "@hourly", ""),
    );
    let is_paused = |host: &Host| host.engine.job("a").unwrap().pause().is_some();
    let mut host = Host::new("12:00", [paused.clone()]);
    assert!(is_paused(&host));
    host.load(plain.clone());
    assert!(!is_paused(&host));

    host.load(paused);
    host.set_paused("a", false);
    host.restart_after("1s");
    assert!(!is_paused(&host));

    host.set_paused("a", true);
    host.load(plain);
    assert!(is_paused(&host));
}

#[test]
fn a_trigger_follows_the_jobs_rules() {
    let mut host = Host::new(
        "12:00:30",
        [
            job("a", "* * * * *", ""),
            job("off", "@manual", "enabled = false"),
        ],
    );
    host.duration = span("1m");
    assert_eq!(host.trigger("off", true), Err(Refusal::Disabled));
    host.set_paused("a", true);
    assert!(matches!(host.trigger("a", false), Err(Refusal::Paused(_))));

    let run = host.trigger("a", true).unwrap();
    assert_eq!(host.trigger("a", true), Err(Refusal::StillRunning(run.id)));
    host.set_paused("a", false);
    host.run_until("12:01:10");
    host.decide(|engine, now| engine.cancel(now, &run, "root"));
    host.run_until("12:02:01");
    assert_eq!(
        host.history("a"),
        [
            "12:00:30 cancelled",
            "12:00:30 skipped",
            "12:01 skipped",
            "12:02 running"
        ]
    );
}

#[test]
fn an_edit_starts_nothing_and_loses_nothing() {
    let mut host = Host::new("11:59", [job("a", "0 12 * * *", "")]);
    host.run_until("11:59:59.9");
    host.load(job("a", "0 12 * * *", "nice = 1"));
    host.run_until("12:01:05");
    host.load(job("a", "0,1,2 12 * * *", ""));
    host.load(job("b", "1 12 * * *", ""));
    host.run_until("12:05");
    assert_eq!(host.history("a"), ["12:00 success", "12:02 success"]);
    assert!(host.history("b").is_empty());
}

#[test]
fn a_due_time_that_has_come_is_judged_before_a_change() {
    let mut host = Host::new("11:59", [job("a", "0 12 * * *", "")]);
    host.pass(span("60s 1ms"));
    host.unload("a");
    assert_eq!(host.history("a"), ["12:00 running at 12:00"]);
}

#[test]
fn a_job_that_was_off_or_gone_owes_nothing_and_keeps_its_pause() {
    let mut host = Host::new(
        "12:00",
        [
            job("off", "* * * * *", "enabled = false"),
            job("gone", "* * * * *", ""),
        ],
    );
    host.set_paused("gone", true);
    host.unload("gone");
    host.run_until("12:10:10");
    host.load(job("off", "* * * * *", ""));
    host.load(job("gone", "* * * * *", ""));
    host.run_until("12:11:10");
    assert_eq!(
        [host.history("off"), host.history("gone")],
        [["12:11 success"], ["12:11 skipped"]]
    );
}

#[test]
fn after_counts_from_the_end_of_the_last_run() {
    let mut host = Host::new("12:00", [job("a", "@after 10m", "")]);
    host.duration = span("3m");
    host.run_until("12:30");
    host.trigger("a", false).unwrap();
    host.run_until("12:50");
    assert_eq!(
        host.history("a"),
        [
            "12:10 success",
            "12:23 success",
            "12:30 success",
            "12:43 success"
        ]
    );
}

#[test]
fn reboot_jobs_start_at_boot_unless_held() {
    let mut host = Host::new(
        "12:00",
        [
            job("a", "@reboot", ""),
            job("b", "@reboot", "paused = true"),
            job("c", "@daily", ""),
        ],
    );
    host.decide(Engine::boot);
    host.run_until("12:01");
    assert_eq!(
        [host.history("a"), host.history("b")],
        [["12:00 success"], ["12:00 skipped"]]
    );
    assert_eq!(host.rows.len(), 2);
}

#[test]
fn a_job_that_was_gone_for_a_while_keeps_its_rhythm() {
    let jobs = [
        job("every", "@every 10m", ""),
        job("after", "@after 10m", ""),
        job("short", "@after 3m", ""),
    ];
    let mut host = Host::new("12:00", jobs.clone());
    jobs.iter().for_each(|job| host.unload(job.name()));
    host.run_until("12:06");
    jobs.into_iter().for_each(|job| host.load(job));
    host.run_until("12:11");
    assert_eq!(
        ["every", "after", "short"].map(|name| host.history(name)),
        [["12:10 success"], ["12:10 success"], ["12:09 success"]]
    );
}
