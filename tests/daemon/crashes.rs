//! Promises 1, 2, 3 and 5: what survives the death of each part.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::Stdio;
use std::time::{Duration, SystemTime};

use cronward::job::{Outcome, Run};
use cronward::schedule::Timestamp;
use nix::sys::signal::Signal::{SIGCONT, SIGKILL, SIGSTOP, SIGTERM};

use crate::harness::*;

const SECOND: Duration = Duration::from_secs(1);

pub fn every_second(name: &str) -> String {
    format!(
        "[job.{name}]\nschedule = '* * * * * *'\noverlap = 'allow'\ncommand = 'echo $CRONWARD_DUE >>$OUT/{name}'\n"
    )
}

/// Like [`accounted`], where no run may have failed or been lost. Returns how many ran.
pub fn audit(host: &Host, job: &str) -> usize {
    let rows = accounted(host, job);
    assert_eq!(
        rows.iter().find(|row| !matches!(
            row.outcome,
            Outcome::Success | Outcome::Missed | Outcome::Skipped
        )),
        None
    );
    rows.iter()
        .filter(|row| row.outcome == Outcome::Success)
        .count()
}

/// Checks that a job's rows cover each second once, and that exactly those marked as run did run.
/// One that was lost or killed may have.
pub fn accounted(host: &Host, job: &str) -> Vec<Run> {
    host.ok(&["pause", job]);
    host.ok(&["wait", job]);
    let mut rows = host.history(job);
    rows.sort_by_key(|row| row.due);
    let last = |row: &Run| row.last_due.unwrap_or(row.due);
    for pair in rows.windows(2) {
        assert_eq!(
            last(&pair[0]) + SECOND,
            pair[1].due,
            "a due time is dropped or doubled: {pair:#?}"
        );
    }
    for row in &rows {
        assert_eq!(last(row).since(row.due).as_secs() + 1, row.count, "{row:?}");
    }

    let mut ran: Vec<Timestamp> = host
        .read(&format!("out/{job}"))
        .lines()
        .map(|due| due.parse().unwrap())
        .collect();
    ran.sort();
    assert!(ran.windows(2).all(|pair| pair[0] < pair[1]), "{ran:?}");
    ran.retain(|due| {
        !rows
            .iter()
            .any(|row| row.due == *due && row.started.is_some() && row.outcome.is_failure())
    });
    assert_eq!(
        ran,
        rows.iter()
            .filter(|row| row.outcome == Outcome::Success)
            .map(|row| row.due)
            .collect::<Vec<_>>()
    );
    rows
}

#[test]
fn kill_9_around_a_due_time_never_doubles_or_drops_a_run() {
    let torture = |seed: u64| {
        let jobs = ["a", "b", "c"];
        let (mut host, mut random) = (
            Host::started(&jobs.map(every_second).concat()),
            fastrand::Rng::with_seed(seed),
        );
        for _ in 0..15 {
            // Around the preparation, the due time itself, and the recording of the result.
            let offset = match random.u8(..4) {
                0 => random.i64(-520_000..-480_000),
                1 => random.i64(-500..1500),
                2 => random.i64(0..8_000),
                _ => random.i64(0..40_000),
            };
            let now = Timestamp::from(SystemTime::now());
            let due =
                (now + Duration::from_micros(offset.min(0).unsigned_abs())).whole_second() + SECOND;
            std::thread::sleep(Timestamp::from_micros(due.micros() + offset).since(now));
            host.stop(SIGKILL);

            // Sometimes the next daemon dies too, while it takes over.
            if random.bool() {
                let mut doomed = host
                    .command(CRONWARD)
                    .stderr(Stdio::null())
                    .spawn()
                    .unwrap();
                std::thread::sleep(Duration::from_micros(random.u64(..40_000)));
                doomed.kill().and_then(|()| doomed.wait()).unwrap();
            }
            host.start();
        }
        assert!(jobs.iter().all(|job| audit(&host, job) >= 5));
    };
    in_parallel(0..6, torture);
}

pub fn keepers(host: &Host) -> Vec<i32> {
    children(host.pid())
        .into_iter()
        .flat_map(children)
        .collect()
}

#[test]
fn a_keeper_that_wakes_after_its_run_has_passed_to_another_starts_nothing() {
    let mut host = Host::started(&manual("a", "echo ran >>$OUT/a", ""));
    let server = children(host.pid())[0];
    signal(server, SIGSTOP);
    // The go for this run waits in a socket that the stopped fork server has yet to look at.
    host.ok(&["trigger", "a"]);
    let record = fs::File::open(host.path("run/cronward/runs/1")).unwrap();
    host.stop(SIGKILL);
    host.start();
    signal(server, SIGCONT);

    until("the old fork server has gone", || !is_alive(server));
    until("its keeper has gone too", || record.try_lock().is_ok());
    assert_eq!(
        (host.ended("a").outcome, host.read("out/a").as_str()),
        (Outcome::Success, "ran\n")
    );
}

#[test]
fn a_run_outlives_the_daemon_with_its_output_and_exit_status() {
    let mut host = Host::started(&manual(
        "a",
        &format!(
            "echo one; {}; echo two; {}; echo three; exit 7",
            await_file("1"),
            await_file("2")
        ),
        "",
    ));
    let mut waiter = host
        .command(CRONCTL)
        .args(["trigger", "-w", "a"])
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (mut relayed, mut output) = (BufReader::new(waiter.stdout.take().unwrap()), String::new());
    relayed.read_line(&mut output).unwrap();

    host.stop(SIGKILL);
    host.write("out/1", "");
    host.start();
    assert_eq!(host.history("a")[0].outcome, Outcome::Running);
    assert!(host.fails(&["trigger", "a"]).1.contains("is still going"));

    host.write("out/2", "");
    relayed.read_to_string(&mut output).unwrap();
    assert_eq!(
        (output.as_str(), waiter.wait().unwrap().code()),
        ("one\ntwo\nthree\n", Some(7))
    );
}

#[test]
fn a_timeout_and_its_result_need_no_daemon_and_survive_a_reboot() {
    let mut host = Host::started(&manual(
        "a",
        "echo $PPID >$OUT/keeper; sleep 300",
        "timeout = '3s'",
    ));
    host.ok(&["trigger", "a"]);
    let keeper = host.pid_in("out/keeper");
    host.stop(SIGKILL);
    until("the keeper has finished", || !is_alive(keeper));

    fs::remove_dir_all(host.path("run")).unwrap();
    host.start();
    assert_eq!(host.ended("a").outcome, Outcome::Timeout);
    assert!(!host.path("var/lib/cronward/results/1").exists());
}

#[test]
fn a_run_that_a_power_cut_took_is_lost_and_reboot_jobs_run_once_per_boot() {
    let boot = "[job.boot]\nschedule = '@reboot'\ncommand = 'echo up >>$OUT/boot'\n";
    let mut host = Host::started(
        &(manual(
            "a",
            "echo $PPID >$OUT/keeper; echo $$ >$OUT/pid; exec sleep 300",
            "",
        ) + boot),
    );
    host.ended("boot");
    host.stop(SIGKILL);
    host.start();
    host.ok(&["trigger", "a"]);
    assert_eq!(host.history("boot").len(), 1);

    let victims = ["out/keeper", "out/pid"].map(|file| host.pid_in(file));
    host.stop(SIGKILL);
    victims.into_iter().for_each(|pid| signal(pid, SIGKILL));
    fs::remove_dir_all(host.path("run")).unwrap();
    host.start();
    assert_eq!(
        host.history("a")
            .iter()
            .map(|run| run.outcome)
            .collect::<Vec<_>>(),
        [Outcome::Lost]
    );
    until("the job ran at the second boot", || {
        host.read("out/boot") == "up\nup\n"
    });
}

#[test]
fn a_job_whose_keeper_died_counts_as_running_and_can_be_cancelled() {
    let mut host = Host::started(&manual(
        "a",
        "echo $PPID >$OUT/keeper; echo $$ >$OUT/pid; exec sleep 300",
        "",
    ));
    host.ok(&["trigger", "a"]);
    let (keeper, job) = (host.pid_in("out/keeper"), host.pid_in("out/pid"));
    signal(keeper, SIGKILL);
    for _ in 0..2 {
        assert_eq!(host.fails(&["wait", "a", "--timeout", "300ms"]).0, 1);
        host.stop(SIGKILL);
        host.start();
    }

    host.ok(&["cancel", "a"]);
    assert_eq!(host.ended("a").outcome, Outcome::Lost);
    assert!(!is_alive(job));
}

#[test]
fn a_dead_fork_server_or_prepared_keeper_is_replaced() {
    let host = Host::started(
        &(manual("a", "echo fine", "") + "[job.b]\nschedule = '*/2 * * * * *'\ncommand = 'true'\n"),
    );
    let keeper = until_some("a run is prepared", || keepers(&host).pop());
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(keeper), SIGKILL);
    signal(children(host.pid())[0], SIGKILL);

    assert_eq!(host.ok(&["trigger", "-w", "a"]), "fine\n");
    until("b runs on", || {
        host.history("b")
            .iter()
            .filter(|run| run.outcome == Outcome::Success)
            .count()
            >= 2
    });
    // A keeper that is killed just after the start takes the exit status with it.
    let outcomes: BTreeSet<String> = host
        .history("b")
        .iter()
        .map(|run| run.outcome.to_string())
        .collect();
    assert!(!outcomes.contains("failure"), "{outcomes:?}");
}

#[test]
fn a_second_daemon_is_refused_and_harms_nothing() {
    let host = Host::started(&manual("a", "echo fine", ""));
    let second = host.command(CRONWARD).output().unwrap();
    assert!(second.status.code() == Some(1) && text(&second.stderr).contains("another cronward"));
    assert_eq!(host.ok(&["trigger", "-w", "a"]), "fine\n");
}

#[test]
fn jobs_run_on_a_full_disk_and_the_history_catches_up() {
    if skipped_without_namespaces() {
        return;
    }
    let mut host = Host::new();
    host.write(
        JOBS,
        &(every_second("a") + &manual("talks", "echo words", "")),
    );
    let state = host.path("var/lib/cronward");
    // Full from the start, so that nothing could be set aside.
    host.start_after(&format!("mkdir -p {state:?} && mount -t tmpfs -o size=8m none {state:?} && (cat /dev/zero >{state:?}/filler; true)"));

    until("three runs happened", || {
        host.read("out/a").lines().count() >= 3
    });
    assert_eq!(host.json(&["status"])["health"], "degraded");
    assert!(
        host.json(&["trigger", "-w", "talks"])["runs"][0]["reason"]
            .as_str()
            .unwrap()
            .contains("output was not kept")
    );

    fs::remove_file(format!(
        "/proc/{}/root{}/filler",
        host.pid(),
        state.display()
    ))
    .unwrap();
    until("the daemon has recovered", || {
        host.json(&["status"])["degraded"] == serde_json::json!([])
    });
    assert!(audit(&host, "a") >= 3);
    assert!(host.stop(SIGTERM).success());
}

#[test]
fn a_run_on_its_second_keeper_is_adopted_like_any_other() {
    let mut host = Host::new();
    let folder = host.path("later");
    let script = format!("echo $$ >$OUT/pid; {}", await_file("go"));
    host.write(
        JOBS,
        &format!(
            "[job.a]\nschedule = '*/2 * * * * *'\ncommand = '{script}'\ndirectory = {folder:?}\n"
        ),
    );
    host.start();
    let records = host.path("run/cronward/runs");
    until("a preparation has failed", || {
        fs::read_dir(&records).unwrap().flatten().any(|record| {
            fs::read_to_string(record.path()).is_ok_and(|text| text.contains("cannot enter"))
        })
    });
    fs::create_dir(folder).unwrap();
    host.pid_in("out/pid");

    let run = host
        .history("a")
        .into_iter()
        .find(|run| run.outcome == Outcome::Running)
        .unwrap()
        .id
        .to_string();
    host.stop(SIGKILL);
    assert!(
        fs::File::open(records.join(&run))
            .unwrap()
            .try_lock_shared()
            .is_err()
    );
    host.start();
    host.write("out/go", "");
    assert_eq!(host.ended(&run).outcome, Outcome::Success);
}
