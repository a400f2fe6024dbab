//! Both ways of stopping, life as PID 1, and what a service manager is told.

use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use cronward::job::Outcome;
use nix::sys::signal::Signal::{SIGHUP, SIGINT, SIGTERM};

use crate::harness::*;

fn host_with_a_run(settings: &str, arguments: &[&str]) -> (Host, i32) {
    let mut host = Host::new();
    host.settings(settings);
    host.write(
        JOBS,
        &(manual("a", &format!("echo $$ >$OUT/pid; {}", await_file("go")), "")
            + &manual("b", "true", "")),
    );
    host.start_with(host.command(CRONWARD).args(arguments));
    host.ok(&["trigger", "a"]);
    let pid = host.pid_in("out/pid");
    (host, pid)
}

fn begin_stop(host: &Host) {
    signal(host.pid(), SIGTERM);
    until("the daemon is stopping", || {
        host.json(&["status"])["stopping"] == true
    });
}

#[test]
fn by_default_a_stop_waits_for_runs_and_starts_no_more() {
    let (mut host, _) = host_with_a_run("", &[]);
    begin_stop(&host);
    assert!(host.fails(&["trigger", "b"]).1.contains("stopping"));
    host.write("out/go", "");
    assert!(host.exit().success());
    assert_eq!(host.fails(&["status"]).0, 3);

    host.start();
    assert_eq!(host.ended("a").outcome, Outcome::Success);
}

#[test]
fn runs_are_ended_after_shutdown_timeout_or_at_a_second_signal() {
    for timeout in ["200ms", "1h"] {
        let (mut host, pid) = host_with_a_run(&format!("shutdown_timeout = '{timeout}'"), &[]);
        if timeout == "1h" {
            begin_stop(&host);
        }
        assert!(host.stop(SIGINT).success() && !is_alive(pid));
        host.start();
        assert_eq!(host.ended("a").reason.unwrap(), "the daemon was stopped");
    }
}

#[test]
fn on_stop_leave_hands_runs_to_the_next_daemon() {
    let (mut host, pid) = host_with_a_run("", &["--on-stop", "leave"]);
    assert!(host.stop(SIGTERM).success() && is_alive(pid));
    host.start();
    host.ok(&["cancel", "a"]);
    assert_eq!(host.ended("a").outcome, Outcome::Cancelled);
}

#[test]
fn as_pid_1_it_reaps_orphans_shows_output_and_stops_on_sigterm() {
    if skipped_without_namespaces() {
        return;
    }
    let mut host = Host::new();
    let orphan = format!("({}) & kill -9 $PPID", await_file("go"));
    host.write(
        JOBS,
        &(manual("orphans", &orphan, "") + &manual("a", "seq 20000", "")),
    );
    host.start_with(host.command("unshare").args([
        "-pf",
        "--mount-proc",
        "--kill-child",
        CRONWARD,
    ]));
    assert_eq!(host.json(&["status"])["pid"], 1);

    let daemon = children(host.pid())[0];
    host.fails(&["trigger", "-w", "orphans"]);
    until("the daemon has inherited the orphan", || {
        children(daemon).len() == 2
    });
    host.write("out/go", "");
    until("it has reaped it", || children(daemon).len() == 1);

    host.ok(&["trigger", "a"]);
    signal(daemon, SIGTERM);
    assert!(host.exit().success() && host.read("log").contains(" a | 20000\n"));
}

#[test]
fn a_service_manager_hears_ready_status_watchdog_reloading_and_stopping() {
    let mut host = Host::new();
    host.write(JOBS, "[job.a]\nschedule = '@yearly'\ncommand = 'true'\n");
    let manager = UnixDatagram::bind(host.path("notify")).unwrap();
    manager
        .set_read_timeout(Some(Duration::from_secs(60)))
        .unwrap();
    host.start_with(
        host.command(CRONWARD)
            .env("NOTIFY_SOCKET", host.path("notify"))
            .env("WATCHDOG_USEC", "2000000"),
    );
    let hear = |wanted: &str| {
        until_some(wanted, || {
            let mut message = [0; 1024];
            let length = manager.recv(&mut message).unwrap();
            Some(text(&message[..length])).filter(|message| message.contains(wanted))
        })
    };

    assert!(hear("READY=1").contains("STATUS=1 job; next: a at 2"));
    hear("WATCHDOG=1");
    hear("WATCHDOG=1");
    host.ok(&["pause", "a"]);
    hear("STATUS=1 job, 1 paused\n");
    signal(host.pid(), SIGHUP);
    assert!(hear("RELOADING=1").contains("MONOTONIC_USEC="));
    hear("READY=1");
    signal(host.pid(), SIGTERM);
    hear("STOPPING=1");
    assert!(host.exit().success());
}
