//! Timed pauses, named holds, maintenance windows and `skip`.

use super::*;

#[test]
fn a_timed_pause_ends_by_itself_even_while_no_daemon_runs() {
    let mut host = Host::new("12:00", [job("a", "* * * * *", "")]);
    host.hold("a", None, Some("12:03"));
    host.run_until("12:01:30");
    host.restart_after("4m");
    assert_eq!(
        host.history("a"),
        [
            "12:01 skipped",
            "12:02 skipped",
            "12:03 missed x2",
            "12:05 running at 12:05:30"
        ]
    );
}

#[test]
fn each_hold_is_lifted_only_by_its_own_resume() {
    let mut host = Host::new("12:00", [job("a", "* * * * *", "")]);
    assert!(
        host.hold("a", None, None)
            && host.hold("a", Some("deploy"), None)
            && host.hold(EVERY_JOB, None, None)
    );
    assert!(!host.hold("a", Some("deploy"), None) && !host.lift("a", Some("other")));
    host.restart_after("0s");
    for (name, hold) in [("a", Some("deploy")), (EVERY_JOB, None), ("a", None)] {
        host.run_for(span("1m"));
        assert!(host.starts.is_empty() && host.lift(name, hold));
    }
    host.run_until("12:04:30");
    assert_eq!(host.history("a").last().unwrap(), "12:04 success");
}

#[test]
fn a_maintenance_window_holds_jobs_that_come_later() {
    let mut host = Host::new("12:00", []);
    host.hold(EVERY_JOB, None, Some("12:02:30"));
    host.load(job("a", "* * * * *", ""));
    host.run_until("12:03:30");
    assert_eq!(host.history("a"), ["12:01 skipped x2", "12:03 success"]);
}

#[test]
fn a_pause_holds_a_retry() {
    let mut host = Host::new(
        "12:00",
        [job("a", "1 12 * * *", "retry = { attempts = 2 }")],
    );
    host.script("a", &[Outcome::Failure, Outcome::Success]);
    host.run_until("12:01:01");
    host.hold("a", None, Some("12:30"));
    host.run_until("13:00");
    assert_eq!(
        host.history("a"),
        ["12:01 failure", "12:01 success at 12:30"]
    );
}

#[test]
fn on_resume_runs_the_newest_due_time_that_was_skipped() {
    let mut host = Host::new("12:00", [job("a", "* * * * *", "on_resume = 'latest'")]);
    host.set_paused("a", true);
    host.run_until("12:03:30");
    host.restart_after("0s");
    host.set_paused("a", false);
    host.run_until("12:03:40");
    host.set_paused("a", true);
    host.set_paused("a", false);
    assert_eq!(
        host.history("a"),
        ["12:01 skipped x3", "12:03 success at 12:03:30"]
    );
}

#[test]
fn skip_leaves_out_one_due_time_however_often_it_is_asked() {
    let mut host = Host::new("12:00", [job("a", "* * * * *", "")]);
    let mut skip = || host.decide(|engine, now| engine.skip_next(now, &"a".into(), "root"));
    assert_eq!(
        [skip(), skip()],
        [Some((at("12:01"), true)), Some((at("12:01"), false))]
    );
    host.restart_after("1s");
    host.run_until("12:02:30");
    assert_eq!(host.history("a"), ["12:01 skipped", "12:02 success"]);
}
