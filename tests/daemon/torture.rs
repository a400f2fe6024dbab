//! Promises 1 and 2 under many kills, and with each write to the disk failing in turn.
//!
//! With `CRONWARD_TRIAL=full` these take minutes; otherwise they do a share.

use std::process::{Command, Stdio};
use std::time::Duration;

use cronward::job::Outcome;
use nix::sys::signal::Signal::{SIGKILL, SIGTERM};
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::crashes::{accounted, every_second, keepers};
use crate::harness::*;

fn is_full() -> bool {
    std::env::var("CRONWARD_TRIAL").is_ok_and(|size| size == "full")
}

#[test]
fn under_load_no_kill_of_any_part_doubles_a_run_or_leaves_one_unaccounted_for() {
    let (jobs, kills) = (
        Vec::from_iter((0..30).map(|job| format!("j{job}"))),
        if is_full() { 500 } else { 15 },
    );
    // Only the death of a keeper may cost a run its exit status.
    in_parallel([false, true], |kills_keepers| {
        let mut host = Host::started(&String::from_iter(jobs.iter().map(|job| every_second(job))));
        let (mut random, mut others) = (fastrand::Rng::with_seed(kills_keepers.into()), 0);
        for _ in 0..kills {
            std::thread::sleep(Duration::from_millis(random.u64(..500)));
            if kills_keepers {
                let leaders = keepers(&host);
                let parts = [
                    children(host.pid()),
                    leaders.iter().copied().flat_map(children).collect(),
                    leaders,
                ];
                others += random
                    .choice(parts)
                    .and_then(|pids| random.choice(pids))
                    .filter(|pid| kill(Pid::from_raw(*pid), SIGKILL).is_ok())
                    .iter()
                    .count();
                std::thread::sleep(Duration::from_millis(random.u64(..100)));
            }
            host.crash();
        }

        let rows = Vec::from_iter(jobs.iter().flat_map(|job| accounted(&host, job)));
        let count = |outcome| {
            rows.iter()
                .filter(|row| row.outcome == outcome)
                .map(|row| row.count)
                .sum::<u64>()
        };
        let (ran, lost, failed) = (
            count(Outcome::Success),
            count(Outcome::Lost),
            count(Outcome::Failure),
        );
        println!(
            "{kills} kills of the daemon and {others} of other parts: {ran} succeeded, {lost} lost, {failed} failed, {} missed",
            count(Outcome::Missed)
        );
        assert!(ran >= 30 && (kills_keepers || lost + failed == 0));
    });
}

/// Whether the fault came about. Each thread counts its own calls.
fn survives(call: &str, fault: &str, nth: usize) -> bool {
    let mut host = Host::new();
    let job = |name: &str, keys| {
        manual(
            name,
            &format!("echo $CRONWARD_RUN >>$OUT/ran; test $CRONWARD_ATTEMPT = 2 -o {name} = plain"),
            keys,
        )
    };
    host.write(
        JOBS,
        &(job("plain", "")
            + &job(
                "retried",
                "retry = { attempts = 2, delay = '10ms' }\nalerts = []",
            )
            + &job("paused", "")),
    );
    let (trace, context) = (host.path("trace"), format!("{call} {nth} with {fault}"));
    let mut traced = host.command("strace");
    traced.args(["-f", "-b", "execve", "-o"]).arg(&trace).args([
        &format!("-etrace={call}"),
        &format!("-einject={call}:{fault}:when={nth}"),
        CRONWARD,
    ]);
    let mut traced = traced.stderr(Stdio::null()).spawn().unwrap();
    until("it answers or has died", || {
        host.ctl(&["status"]).status.success() || traced.try_wait().unwrap().is_some()
    });

    let confirmed =
        |arguments: &[&str]| Some(host.ctl(arguments)).filter(|output| output.status.success());
    let is_paused = confirmed(&["pause", "paused"]).is_some();
    let taken_on = ["plain", "retried"].map(|job| confirmed(&["trigger", job]).is_some());
    until("the runs are over or it has died", || {
        confirmed(&["status", "--json"]).is_none_or(|status| {
            ["\"running\": 0", "\"queued\": 0"]
                .iter()
                .all(|none| text(&status.stdout).contains(none))
        })
    });
    children(traced.id() as i32).into_iter().for_each(|daemon| {
        _ = kill(
            Pid::from_raw(daemon),
            if nth.is_multiple_of(2) {
                SIGKILL
            } else {
                SIGTERM
            },
        )
    });
    traced.wait().unwrap();

    host.start();
    until("nothing is left open", || {
        host.history("*").iter().all(|run| run.outcome.is_final())
    });
    let (rows, mut ran) = (
        host.history("*"),
        Vec::from_iter(
            host.read("out/ran")
                .lines()
                .map(|id| id.parse::<u64>().unwrap()),
        ),
    );
    ran.sort_unstable();
    assert_eq!(
        ran,
        Vec::from_iter(rows.iter().rev().map(|row| row.id.0)),
        "{context}: {rows:?}"
    );
    for (job, outcomes, is_owed) in [
        ("plain", &[Outcome::Success][..], taken_on[0]),
        (
            "retried",
            &[Outcome::Success, Outcome::Failure],
            taken_on[1],
        ),
    ] {
        let found = Vec::from_iter(host.history(job).iter().map(|run| run.outcome));
        assert!(
            found == outcomes || (found.is_empty() && !is_owed),
            "{context}: {job} has {found:?}"
        );
    }
    assert!(
        !is_paused || host.json(&["list", "paused"])[0]["paused"] == true,
        "{context}"
    );
    assert_eq!(
        host.json(&["status"])["degraded"],
        serde_json::json!([]),
        "{context}"
    );
    let trace = host.read("trace");
    let threads = Vec::from_iter(
        trace
            .lines()
            .filter(|line| line.contains(&format!("{call}(")))
            .map(|line| line.split(' ').next()),
    );
    threads
        .iter()
        .any(|thread| threads.iter().filter(|other| *other == thread).count() >= nth)
}

#[test]
fn the_nth_write_fails_or_is_the_daemons_last_for_every_n() {
    let can_trace = Command::new("strace")
        .args(["-o", "/dev/null", "true"])
        .status();
    if skipped_without(
        "strace, and the right to trace",
        can_trace.is_ok_and(|status| status.success()),
    ) {
        return;
    }
    let cases = [
        ("pwrite64", "error=ENOSPC"),
        ("pwrite64", "signal=KILL"),
        ("fsync", "error=EIO"),
        ("fsync", "signal=KILL"),
    ];
    in_parallel(cases, |(call, fault)| {
        let step = if is_full() {
            1
        } else if call == "fsync" {
            3
        } else {
            23
        };
        let tried = (1..)
            .step_by(step)
            .take_while(|nth| survives(call, fault, *nth))
            .count();
        println!("{call} with {fault}: {tried} places");
        assert!(tried >= 2);
    });
}
