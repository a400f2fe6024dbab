//! What a crontab line keeps when it is edited, and when it passes between cron and cronward.

use std::fs;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use serde_json::json;

use crate::crontabs::*;
use crate::harness::*;

const MARKER: &str = "var/lib/cronward/takeover";

#[test]
fn a_pause_outlasts_an_edit_that_passes_through_a_typo() {
    let mut host = Host::new();
    let at = |hour: u32| format!("0 {hour} 30 2 * {} typo\n", me());
    host.write(TABLE, &at(3));
    host.start();
    host.ok(&["pause", &name_of(&host, "typo")]);
    for hour in [25, 26] {
        host.write(TABLE, &at(hour));
        assert!(commands(&host).is_empty());
        host.crash();
    }
    host.write(TABLE, &(line("new") + &at(5)));
    assert_eq!(commands(&host), ["!typo", "new"]);
}

#[test]
fn a_table_that_is_read_late_is_still_taken_over_even_after_a_restart() {
    let mut host = Host::new();
    host.write(TABLE, &(line("late") + "a bad line\n"));
    host.write("etc/cron.d/early", &(line("early") + "a bad line\n"));
    host.write(MARKER, "");
    let writer = fs::File::options().append(true).open(host.path(TABLE));
    host.start();
    assert_eq!(commands(&host), ["!early"]);
    host.ok(&["resume", "cron.d/early:*"]);
    until("the rest is noted", || host.read(MARKER) == "cron.d/t\n");

    host.stop(SIGTERM);
    host.start();
    drop(writer);
    until("the takeover is over", || !host.path(MARKER).exists());
    assert_eq!(commands(&host), ["!late", "early"]);
}

#[test]
fn beside_another_cron_each_runs_its_own_reboot_jobs() {
    for is_switched_off in [true, false] {
        let mut host = Host::new();
        host.write(JOBS, "[job.a]\nschedule = '@reboot'\ncommand = 'true'\n");
        host.write("run/crond.reboot", "");
        host.write("run/crond.pid", "");
        let other_cron = fs::File::open(host.path("run/crond.pid")).unwrap();
        match is_switched_off {
            true => host.settings("[crontabs]\nenabled = false"),
            false => other_cron.lock().unwrap(),
        }
        host.start();
        host.ended("a");
        assert!(!host.path("run/cron.reboot").exists());
    }
}

#[test]
fn installing_the_package_is_not_booting() {
    let mut host = Host::new();
    host.write(JOBS, "[job.a]\nschedule = '@reboot'\ncommand = 'true'\n");
    host.write("run/cronward.reboot", "");
    host.start();
    assert!(host.history("a").is_empty() && host.path("run/crond.reboot").exists());
}

#[test]
fn only_cronies_lines_get_the_daemons_locale() {
    for (dialect, expected) in [("cronie", "aa_DJ\n"), ("debian", "\n")] {
        let mut host = host_in(dialect);
        host.write(TABLE, &line("echo $LC_PAPER$OTHER"));
        host.start_with(
            host.command(CRONWARD)
                .envs([("LC_PAPER", "aa_DJ"), ("OTHER", "x")]),
        );
        assert_eq!(host.ok(&["trigger", "-w", "cron.d/t:*"]), expected);
    }
}

#[test]
fn a_pause_stays_with_the_twin_that_it_was_put_on() {
    let mut host = Host::new();
    let block = |name: &str| format!("DB={name}\n{}", line("echo $DB"));
    host.write(TABLE, &(block("staging") + &block("prod")));
    host.start();
    let is_prod = |name: &String| host.ok(&["trigger", "-w", name]) == "prod\n";
    host.ok(&["pause", &host.names().into_iter().find(is_prod).unwrap()]);
    host.write(TABLE, &block("prod"));
    assert_eq!(commands(&host), ["!echo $DB"]);
}

#[test]
fn with_cron_purged_the_release_tells_whether_it_read_a_bare_variable() {
    for (release, is_paused) in [("12.11\n", true), ("13.1\n", false)] {
        let host = Host::new();
        host.write("etc/debian_version", release);
        host.write(TABLE, &format!("MAILTO=\n{}", line("x")));
        host.write(MARKER, "");
        let forecast = text(&host.ctl(&["check"]).stdout);
        assert_eq!(forecast.contains("loaded paused"), is_paused, "{forecast}");
    }
}

#[test]
fn a_daemon_that_is_still_ending_is_not_taken_for_another_cron() {
    let mut host = Host::new();
    host.write(TABLE, &(line("awake") + "a bad line\n"));
    host.write("run/crond.pid", &std::process::id().to_string());
    let predecessor = fs::File::open(host.path("run/crond.pid")).unwrap();
    predecessor.lock().unwrap();
    let records = host.path("run/cronward/runs");
    std::thread::spawn(move || {
        until("the daemon is starting", || records.exists());
        std::thread::sleep(std::time::Duration::from_millis(500));
        predecessor.unlock().unwrap();
    });
    host.start();
    assert_eq!(commands(&host), ["awake"]);
}

#[test]
fn a_line_that_replaces_a_paused_one_stays_paused_even_if_the_daemon_was_down() {
    let mut host = Host::new();
    host.write(TABLE, &(line("one") + &line("other")));
    host.start();
    host.ok(&["pause", &name_of(&host, "one")]);
    host.write(TABLE, &(line("two") + &line("other") + &line("new")));
    assert_eq!(commands(&host), ["!two", "new", "other"]);

    host.stop(SIGKILL);
    host.write(TABLE, &(line("three") + &line("other") + "a bad line\n"));
    host.start();
    assert_eq!(commands(&host), ["!three", "other"]);
}

#[test]
fn the_takeover_wakes_nothing_until_the_cause_is_mended_or_the_job_resumed() {
    let mut host = Host::new();
    host.write(
        "etc/cron.d/fine",
        &format!("{}@reboot {} booted\n", line("fine"), me()),
    );
    host.write("etc/cron.d/broken", &(line("sibling") + "a bad line\n"));
    host.write("etc/cron.d/unfinished", line("unfinished").trim_end());
    host.write("etc/cron.d/linked", &line("linked"));
    fs::hard_link(host.path("etc/cron.d/linked"), host.path("second-name")).unwrap();
    host.write("usr/sbin/cron", "");
    let forecast = text(&host.ctl(&["check"]).stdout);
    assert_eq!(
        forecast.matches("1 job will be loaded paused").count(),
        3,
        "{forecast}"
    );

    host.write("var/lib/cronward/takeover", "");
    host.write("run/crond.reboot", "");
    host.start();
    until("the takeover is stored", || {
        !host.path("var/lib/cronward/takeover").exists()
    });
    host.stop(SIGKILL);
    host.start();
    assert_eq!(
        commands(&host),
        ["!linked", "!sibling", "!unfinished", "booted", "fine"]
    );
    assert!(
        host.ok(&["status"])
            .contains("cron was ignoring this file (line 1: it does not end in a newline)")
    );
    assert_eq!(host.json(&["history"]), json!([]));

    host.write("etc/cron.d/broken", &line("sibling"));
    host.write("etc/cron.d/later", line("later").trim_end());
    fs::remove_file(host.path("second-name")).unwrap();
    assert_eq!(
        commands(&host),
        [
            "!unfinished",
            "booted",
            "fine",
            "later",
            "linked",
            "sibling"
        ]
    );
    host.ok(&["resume", "cron.d/unfinished:*"]);
    host.stop(SIGTERM);
    host.start();
    assert_eq!(host.json(&["status"])["paused"], 0);
}

#[test]
fn crontabs_wait_while_another_cron_holds_the_lock_and_job_files_do_not() {
    let mut host = Host::new();
    host.write(TABLE, &line("line"));
    host.write(JOBS, &manual("a", "toml", ""));
    host.write("run/crond.pid", "");
    let lock = || fs::File::open(host.path("run/crond.pid")).unwrap();
    let (other_cron, next_cron) = (lock(), lock());
    other_cron.lock().unwrap();
    host.start();
    assert_eq!(commands(&host), ["toml"]);
    assert!(host.ok(&["status"]).contains("another cron daemon"));

    other_cron.unlock().unwrap();
    until("it takes over by itself", || host.names().len() == 2);
    assert!(next_cron.try_lock().is_err());
    host.settings("[crontabs]\nenabled = false");
    assert!(commands(&host) == ["toml"] && next_cron.try_lock().is_ok());
}
