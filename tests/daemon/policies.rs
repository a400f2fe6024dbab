//! Each policy with real processes, most of them through a `kill -9`.

use std::time::{Duration, SystemTime};

use cronward::job::{Cause, Outcome};
use cronward::schedule::Timestamp;
use nix::sys::signal::Signal::SIGKILL;

use crate::harness::*;

#[test]
fn a_retry_keeps_its_due_time_and_its_place_through_a_crash() {
    let script = "echo $CRONWARD_ATTEMPT $CRONWARD_DUE >>$OUT/a; echo try $CRONWARD_ATTEMPT; [ $CRONWARD_ATTEMPT = 3 ]";
    let held = format!("{}; {script}", await_file("go"));
    let retry = "retry = { attempts = 3, delay = '50ms' }";
    let mut host = Host::started(
        &(manual("a", &held, retry) + &manual("b", "echo try $CRONWARD_ATTEMPT; exit 4", retry)),
    );
    host.ok(&["trigger", "a"]);
    host.ok(&["pause", "a"]);
    host.write("out/go", "");
    host.until_outcomes("a", "failure queued");
    host.crash();
    host.ok(&["resume", "a"]);
    host.until_outcomes("a", "failure failure success");
    let due = host.history("a")[0].due;
    assert_eq!(host.read("out/a"), format!("1 {due}\n2 {due}\n3 {due}\n"));

    let waited = host.ctl(&["trigger", "--wait", "b"]);
    assert_eq!(
        (text(&waited.stdout).as_str(), waited.status.code()),
        ("try 1\ntry 2\ntry 3\n", Some(4))
    );
}

#[test]
fn dead_letters_are_listed_replayed_and_dismissed_and_a_breaker_is_reset() {
    let mut host = Host::started(&manual(
        "a",
        "echo $CRONWARD_DUE; [ -e $OUT/ok ]",
        "breaker = { failures = 2, cooldown = '1h' }",
    ));
    (0..2).for_each(|_| drop(host.fails(&["trigger", "-w", "a"])));
    host.crash();
    let (letters, last) = (host.json(&["failed"]), host.ended("a"));
    assert_eq!(
        (
            &letters[0]["count"],
            &letters[0]["run"]["id"],
            letters.get(1)
        ),
        (&2.into(), &last.id.0.into(), None)
    );
    assert!(
        host.ok(&["list"]).contains("breaker open")
            && host.ok(&["show", "a"]).contains("2 failures in a row")
    );
    assert!(host.ok(&["status"]).contains("1 dead letter"));
    assert!(
        host.fails(&["replay", &last.id.to_string()])
            .1
            .contains("its breaker is open")
    );

    assert_eq!(host.json(&["reset", "a"])["changed"], true);
    host.write("out/ok", "");
    assert_eq!(
        host.ok(&["replay", "-w", &last.id.to_string()]),
        format!("{}\n", last.due)
    );
    assert_eq!(host.json(&["failed"])[0]["run"]["id"], 1);

    std::fs::remove_file(host.path("out/ok")).unwrap();
    host.fails(&["trigger", "-w", "a"]);
    assert_eq!(
        [(); 2].map(|()| host.json(&["dismiss", "a"])["changed"].clone()),
        [true, false]
    );
}

#[test]
fn a_queue_is_bounded_and_runs_in_order_after_a_crash() {
    let script = format!("{}; echo $CRONWARD_RUN >>$OUT/a", await_file("go"));
    let mut host = Host::started(&manual(
        "a",
        &script,
        "overlap = 'queue'\nqueue = { depth = 3 }",
    ));
    (0..4).for_each(|_| drop(host.ok(&["trigger", "a"])));
    assert!(
        host.fails(&["trigger", "a"])
            .1
            .contains("its queue of 3 is full")
    );
    host.ok(&["cancel", "3"]);
    host.crash();
    host.write("out/go", "");
    host.until_outcomes("a", "success success cancelled success skipped");
    assert_eq!(host.read("out/a"), "1\n2\n4\n");
}

#[test]
fn replace_ends_the_run_before() {
    let host = Host::started(&manual(
        "a",
        &format!("echo $$ >$OUT/pid$CRONWARD_RUN; {}", await_file("go")),
        "overlap = 'replace'",
    ));
    host.ok(&["trigger", "a"]);
    let first = host.pid_in("out/pid1");
    host.ok(&["trigger", "a"]);
    host.pid_in("out/pid2");
    assert!(!is_alive(first));
    assert_eq!(
        host.history("a")[1].reason.as_deref(),
        Some("replaced by run 2")
    );
}

#[test]
fn a_pool_and_the_hosts_limit_let_the_highest_priority_go_first() {
    let script = format!("echo $CRONWARD_JOB >>$OUT/order; {}", await_file("go"));
    for (settings, keys, why) in [
        ("", "pool = 'db'", "the pool db is full"),
        ("max_running = 1", "", "max_running"),
    ] {
        let mut host = Host::new();
        let jobs = [("a", 0), ("b", 0), ("c", 1)].map(|(name, priority)| {
            manual(name, &script, &format!("{keys}\npriority = {priority}"))
        });
        host.write(JOBS, &format!("{}[pool.db]\nsize = 1\n", jobs.concat()));
        host.settings(settings);
        host.start();
        assert!(host.ok(&["trigger", "a", "b", "c"]).contains(why));
        until("the first has started", || host.read("out/order") == "a\n");
        host.crash();
        assert_eq!(host.json(&["status"])["queued"], 2);
        host.write("out/go", "");
        host.until_outcomes("b", "success");
        assert_eq!(host.read("out/order"), "a\nc\nb\n");
    }
}

#[test]
fn downtime_is_caught_up_in_order() {
    let keys = "catch_up = 'all'\noverlap = 'queue'\nqueue.depth = 1000\ngrace = '0s'";
    let mut host = Host::started(&format!(
        "[job.a]\nschedule = '* * * * * *'\n{keys}\ncommand = 'echo $CRONWARD_DUE >>$OUT/a'\n"
    ));
    until("it has run", || !host.read("out/a").is_empty());
    host.stop(SIGKILL);
    let back = SystemTime::now() + Duration::from_secs(3);
    until("due times have passed", || SystemTime::now() > back);
    host.start();

    let ran = || {
        host.read("out/a")
            .lines()
            .map(|due| due.parse().unwrap())
            .collect::<Vec<Timestamp>>()
    };
    until("it is up to date", || {
        let mut dues = ran();
        dues.sort();
        dues.last() > Some(&back.into())
            && dues
                .windows(2)
                .all(|pair| pair[0] + Duration::from_secs(1) == pair[1])
    });
    let caught_up: Vec<Timestamp> = host
        .history("a")
        .iter()
        .filter(|run| run.cause == Cause::CatchUp)
        .map(|run| run.due)
        .collect();
    assert!(
        caught_up.len() >= 2
            && ran()
                .iter()
                .filter(|due| caught_up.contains(due))
                .is_sorted()
    );
}

#[test]
fn a_condition_holds_a_run_back_and_a_skip_code_is_no_failure() {
    let condition = |wait| {
        format!(
            "condition = {{ command = 'echo noise; echo >>$OUT/tries; [ -e $OUT/go ]', wait = '{wait}', interval = '100ms' }}"
        )
    };
    let skipping = manual(
        "c",
        "exit 75",
        "skip_codes = [75]\nretry = { attempts = 2 }",
    );
    let mut host = Host::started(
        &(manual("a", "echo ran", &condition("5m"))
            + &manual("b", "echo ran", &condition("0s"))
            + &skipping),
    );
    assert!(
        host.fails(&["trigger", "-w", "b"])
            .1
            .contains("its condition is not met: exit code 1")
    );
    host.ok(&["trigger", "-w", "c"]);
    ["b", "c"]
        .iter()
        .for_each(|job| host.until_outcomes(job, "skipped"));

    host.ok(&["trigger", "a"]);
    until("it has been tried again", || {
        host.read("out/tries").len() > 3
    });
    host.crash();
    host.write("out/go", "");
    host.until_outcomes("a", "success");
    assert_eq!(host.ok(&["logs", "a"]), "ran\n");
}

#[test]
fn bounds_limit_a_job_and_one_without_history_is_only_counted() {
    let often = |name, keys| {
        format!(
            "[job.{name}]\nschedule = '* * * * * *'\ncommand = 'echo x | tee -a $OUT/{name}'\n{keys}\n"
        )
    };
    let jobs = [
        often("once", "max_runs = 1\nspread = '500ms'"),
        often("over", "not_after = 2001-01-01"),
        often("quiet", "history = false"),
    ];
    let mut host = Host::started(&jobs.concat());
    host.until_outcomes("once", "success");
    host.crash();
    let before = host.read("out/quiet").len();
    until("time has passed", || {
        host.read("out/quiet").len() >= before + 4
    });
    assert_eq!([host.read("out/once"), host.read("out/over")], ["x\n", ""]);

    host.ok(&["pause", "--wait", "quiet"]);
    assert_eq!(
        host.json(&["list", "quiet"])[0]["unlisted"]["success"],
        host.read("out/quiet").len() / 2
    );
    assert!(
        host.history("quiet")
            .iter()
            .all(|run| run.outcome == Outcome::Missed)
    );
    assert_eq!(
        std::fs::read_dir(host.path("var/lib/cronward/output"))
            .unwrap()
            .count(),
        1
    );
}

#[test]
fn a_workflow_is_shown_as_a_tree_and_carries_on_from_a_replayed_step() {
    let step = |name, script, after| {
        format!(
            "[job.{name}]\ncommand = '{script}; echo $CRONWARD_DUE >>$OUT/dues'\nafter = {{ {after} }}\n"
        )
    };
    let mut host = Host::started(
        &[
            manual("extract", &await_file("go"), ""),
            step("check", ":", "extract = 'success'"),
            step("clean", "[ -e $OUT/ok ] || exit 1", "check = 'success'"),
            step("load", ":", "check = 'success', clean = 'success'"),
        ]
        .concat(),
    );
    host.ok(&["trigger", "extract"]);
    host.crash();
    host.write("out/go", "");
    host.until_outcomes("load", "skipped");
    host.crash();
    host.write("out/ok", "");
    host.ok(&["replay", &host.ended("clean").id.to_string()]);
    host.until_outcomes("load", "skipped success");
    assert_eq!(
        host.read("out/dues"),
        format!("{}\n", host.ended("extract").due).repeat(3)
    );

    let tree = host.ok(&["workflow", "load"]);
    let steps: Vec<&str> = tree
        .lines()
        .skip(2)
        .map(|line| line.split(char::is_numeric).next().unwrap().trim_end())
        .collect();
    assert_eq!(
        steps,
        [
            "extract",
            "└─ check",
            "   ├─ clean",
            "   │  └─ load",
            "   └─ clean",
            "      └─ load"
        ]
    );
}

#[test]
fn holds_are_lifted_one_by_one_and_a_timed_one_by_itself() {
    let mut host = Host::started("[job.a]\nschedule = '0 3 1 1 *'\ncommand = 'true'\n");
    host.ok(&["pause", "a", "--reason", "disk swap"]);
    host.ok(&[
        "pause",
        "a",
        "--hold",
        "deploy",
        "--until",
        "2999-01-01T00:00",
    ]);
    assert!(
        host.fails(&["pause", "a", "--for", "1s"])
            .1
            .contains("disk swap")
    );
    host.ok(&["pause", "--all"]);
    host.crash();
    assert!(host.ok(&["status"]).contains("all jobs paused by"));
    assert!(
        host.ok(&["resume", "a", "--hold", "deploy"])
            .contains("disk swap")
    );
    host.ok(&["resume", "a"]);
    assert!(host.fails(&["trigger", "a"]).1.contains("all jobs paused"));
    host.ok(&["resume", "--all"]);
    assert!(
        host.fails(&["pause", "a", "--until", "2001-01-01"])
            .1
            .contains("has passed")
    );

    assert_eq!(host.json(&["pause", "a", "--for", "3s"])["changed"], true);
    until("the pause has ended", || {
        host.json(&["list"])[0]["paused"] == false
    });
    let (next, skipped) = (
        host.json(&["list"])[0]["next"].clone(),
        host.json(&["skip", "a"]),
    );
    assert_eq!(skipped["jobs"][0]["due"], next);
    assert!(host.json(&["list"])[0]["next"].as_str() > next.as_str());
}

#[test]
fn without_systemd_a_sandboxed_job_fails_rather_than_run() {
    if skipped_without(
        "a host with no systemd",
        !std::path::Path::new("/run/systemd/system").exists(),
    ) {
        return;
    }
    let host = Host::started(&manual(
        "a",
        "echo ran >$OUT/a",
        "systemd = { ProtectSystem = 'strict' }",
    ));
    assert!(
        host.fails(&["trigger", "-w", "a"])
            .1
            .contains("it is not run without them")
    );
    assert_eq!(host.read("out/a"), "");
}

#[test]
fn a_start_rate_and_a_ttl_hold_runs_back_and_a_resume_makes_up_for_one() {
    let jobs = [
        manual("a", "true", ""),
        manual("b", "true", ""),
        manual("c", "true", "queue.ttl = '100ms'"),
    ];
    let host = Host::started(&jobs.concat());
    host.settings("max_starts_per_second = 1");
    host.ok(&["reload"]);
    host.ok(&["trigger", "a", "b"]);
    let [a, b] = ["a", "b"].map(|job| host.ended(job));
    assert!(b.started.unwrap().since(a.due) >= Duration::from_secs(1));

    host.settings("max_running = 1");
    let paused = "[job.d]\nschedule = '* * * * * *'\ncommand = 'true'\npaused = true\non_resume = 'latest'\n";
    host.write(
        JOBS,
        &(manual("a", &await_file("go"), "") + &jobs[2] + paused),
    );
    host.ok(&["reload"]);
    host.ok(&["trigger", "a", "c"]);
    assert!(host.ended("c").reason.unwrap().contains("its ttl"));

    host.ended("d");
    host.ok(&["resume", "d"]);
    host.write("out/go", "");
    until("it has been made up for", || {
        host.history("d")
            .iter()
            .any(|run| (run.cause, run.outcome) == (Cause::Resume, Outcome::Success))
    });
}
