//! Jobs that misbehave, beside one that has to go on as if they did not.

use std::fs;

use cronward::job::Outcome;

use crate::crashes::{audit, every_second};
use crate::crontabs::{TABLE, line, name_of};
use crate::harness::*;

#[test]
fn no_job_can_swell_the_daemon_or_cost_another_a_run() {
    let hostile = [
        (
            "flood",
            "head -c 2000000000 /dev/zero",
            String::new(),
            Outcome::Success,
        ),
        (
            "noise",
            "head -c 30000000 /dev/urandom",
            String::new(),
            Outcome::Success,
        ),
        (
            "one-line",
            "head -c 50000000 /dev/zero | tr '\\0' x",
            String::new(),
            Outcome::Success,
        ),
        (
            "daemonises",
            &format!("setsid sh -c '{}' & echo left", await_file("never")),
            String::new(),
            Outcome::Success,
        ),
        (
            "stops",
            "kill -STOP $PPID; head -c 1000000 /dev/zero; kill -STOP $PPID",
            String::new(),
            Outcome::Success,
        ),
        (
            "keeps-stopping",
            "while kill -STOP $PPID; do sleep 0.05; done",
            "timeout = '1s'".into(),
            Outcome::Timeout,
        ),
        (
            "signals",
            "for signal in HUP INT QUIT USR1 USR2 PIPE ALRM TERM TSTP SEGV 40; do kill -s $signal $PPID; done",
            String::new(),
            Outcome::Success,
        ),
        ("kills", "kill -KILL $PPID", String::new(), Outcome::Lost),
        (
            "deaf",
            "sleep 0.2",
            format!("stdin = '{}'", "x".repeat(1 << 20)),
            Outcome::Success,
        ),
        (
            "mute",
            "exec >&- 2>&- <&-; sleep 0.2",
            String::new(),
            Outcome::Success,
        ),
    ];
    let jobs = hostile.iter().map(|(name, script, keys, _)| {
        manual(name, &format!("{script} "), &format!("alerts = []\n{keys}"))
    });
    let host = Host::started(&(String::from_iter(jobs) + &every_second("steady")));
    until("the daemon has warmed up", || {
        host.read("out/steady").lines().count() >= 2
    });
    let before = private_memory(host.pid());

    hostile
        .iter()
        .for_each(|(name, ..)| drop(host.ok(&["trigger", name])));
    for (name, _, _, outcome) in &hostile {
        assert_eq!(host.ended(name).outcome, *outcome, "{name}");
    }
    assert_eq!(host.ended("flood").output_bytes, Some(2_000_000_000));
    let kept: u64 = fs::read_dir(host.path("var/lib/cronward/output"))
        .unwrap()
        .map(|file| file.unwrap().metadata().unwrap().len())
        .sum();
    assert!(kept < 4 * (17 << 20), "{kept} bytes are kept");
    assert!(private_memory(host.pid()) < before + (8 << 20));
    assert!(audit(&host, "steady") >= 2);
}

#[test]
fn a_shell_with_an_endless_name_fails_at_once() {
    let host = Host::started("");
    host.write(
        TABLE,
        &format!("SHELL=/{}\n{}", "a".repeat(100_000), line("true")),
    );
    let name = name_of(&host, "true");
    host.ok(&["trigger", &name]);
    assert!(
        host.ended(&name)
            .reason
            .unwrap()
            .ends_with("File name too long")
    );
}
