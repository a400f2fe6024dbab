//! What a crontab line keeps when it is edited, and when it passes between cron and cronward.

use std::fs;

use nix::sys::signal::Signal::SIGTERM;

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
