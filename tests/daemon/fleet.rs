//! Fleet jobs as far as one host with no NATS goes. `tests/fleet` has the rest.

use std::io::Write;
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use crate::access::{Who, connect, replies};
use crate::harness::*;
use crate::tokens::own_name;

const JOBS: &str = "etc/cronward/jobs.d/jobs.toml";

fn shared(schedule: &str, keys: &str) -> String {
    format!("[job.a]\nschedule = '{schedule}'\ncommand = 'true'\nfleet = 'one'\n{keys}\n")
}

fn attach(mut stream: &UnixStream) {
    stream
        .write_all(b"{\"method\":\"io.cronward.fleet.Attach\"}\0")
        .unwrap();
}

#[test]
fn what_hosts_could_not_agree_on_is_an_error_that_says_what_to_change() {
    let host = Host::new();
    let step = |keys: &str| format!("[job.b]\ncommand = 'true'\nafter.a = 'any'\n{keys}");
    for (file, expected) in [
        (shared("30 2 * * *", ""), "needs a `timezone`"),
        (shared("* * * * mon", ""), "needs a `timezone`"),
        (shared("@at 2030-01-01T09:00", ""), "needs a `timezone`"),
        (
            shared("@every 1h", "not_after = 2030-01-01"),
            "needs a `timezone`",
        ),
        (
            shared(
                "@every 1h",
                "calendar = 'c'\n[calendar.c]\nweekdays = 'mon'",
            ),
            "needs a `timezone`",
        ),
        (shared("@reboot", ""), "another time on each host"),
        (shared("@manual", "queue.depth = 101"), "at most 100 deep"),
        (shared("@manual", "lease = '1s'"), "expected 2s to 1d"),
        (
            shared("@manual", "worker = 'w'"),
            "both a `command` and a `worker`",
        ),
        (shared("@manual", "worker = 'a.b'"), "letters, digits"),
        (
            shared("@manual", "").replace("'one'", "'all'"),
            "expected \"one\"",
        ),
        (
            "[job.a]\nschedule = '@manual'\nworker = 'w'".into(),
            "is not a fleet job",
        ),
        (shared("@manual", "") + &step(""), "only one of the two"),
        (
            manual("a", "true", "") + &step("fleet = 'one'"),
            "only one of the two",
        ),
        (
            shared("@manual", "") + &step("fleet = 'one'\nschedule = '@every 1h'"),
            "has a schedule too",
        ),
    ] {
        host.write(JOBS, &file);
        let output = host.ctl(&["check"]);
        assert!(
            output.status.code() == Some(1) && text(&output.stdout).contains(expected),
            "{file}: {output:?}"
        );
    }

    for file in [
        shared("*/5 * * * *", ""),
        shared("@hourly", "").replace("'one'", "' One'"),
        shared("CRON_TZ=Europe/Berlin 30 2 * * *", ""),
        shared("@at 2030-01-01T09:00Z", ""),
        shared("@manual", "") + &step("fleet = 'one'"),
        "[job.a]\nschedule = '@every 1m'\nfleet = 'one'\nworker = 'w'".into(),
    ] {
        host.write(JOBS, &file);
        assert!(!host.ok(&["check"]).contains("warning:"), "{file}");
    }
}

#[test]
fn wrong_fleet_settings_are_errors_and_a_password_in_an_address_is_one() {
    let host = Host::new();
    for (keys, expected) in [
        (
            "servers = ['nats://user:secret@host']",
            "a password goes in `password_file`",
        ),
        ("servers = ['host:port']", "expected hosts and ports"),
        ("server = 'host'", "did you mean `servers`?"),
        ("login = 'u'", "need each other"),
        ("key = '/k'", "needs both"),
        ("ca = 'ca.pem'", "expected a full path"),
        ("name = 'a b'", "not a valid name"),
    ] {
        host.settings(&format!("[fleet]\n{keys}"));
        assert!(
            text(&host.ctl(&["check"]).stdout).contains(expected),
            "{keys}"
        );
    }
    host.settings("[fleet]\nservers = [' NATS://Host:4222/ ', 'tls://[::1]:4222', '10.0.0.1']");
    host.ok(&["check"]);
}

#[test]
fn due_times_depend_on_neither_the_hosts_name_nor_its_zone() {
    let next = |zone: &str, schedule: &str| {
        let host = Host::new();
        host.settings(&format!("timezone = '{zone}'"));
        host.write(JOBS, &shared(schedule, ""));
        host.json(&[
            "next",
            "--job",
            "a",
            "-n",
            "1",
            "--from",
            "2030-01-01T00:00:01Z",
        ])[0]
            .clone()
    };
    // These would hold on any machine, and must in every release: hosts a release apart share due times.
    for zone in ["UTC", "Asia/Kathmandu"] {
        assert_eq!(next(zone, "H H * * * *"), "2030-01-01T00:56:09+00:00");
        assert_eq!(next(zone, "@every 7m"), "2030-01-01T00:03:00+00:00");
    }
}

#[test]
fn an_override_does_not_share_a_crontab_line() {
    let mut host = Host::new();
    host.write("etc/cron.d/table", &format!("@daily {} true\n", own_name()));
    host.write(JOBS, "[override.'*']\nfleet = 'one'");
    assert!(text(&host.ctl(&["check"]).stdout).contains("is a crontab line"));
    host.start();
    assert_eq!(host.json(&["list"])[0]["fleet"], false);
}

#[test]
fn without_a_fleet_its_jobs_start_nowhere_and_say_why_while_the_others_run() {
    let mut host = Host::new();
    host.write(
        JOBS,
        &(shared("@every 1s", "") + &manual("own", "true", "")),
    );
    host.start();
    assert!(host.ok(&["status"]).contains("has no `servers`"));

    host.settings("[fleet]\nservers = 'localhost'");
    host.ok(&["reload"]);
    for command in [&["status"][..], &["fleet"], &["why", "a"]] {
        assert!(
            host.ok(command).contains("cronward-fleet is not running"),
            "{command:?}"
        );
    }
    assert!(host.fails(&["trigger", "a"]).1.contains("nothing was done"));
    host.ok(&["trigger", "--wait", "own"]);
    assert_eq!(host.history("a"), []);
}

#[test]
fn only_the_bridges_user_may_attach_and_gets_nothing_of_other_jobs() {
    if skipped_without_root() {
        return;
    }
    let mut host = Host::new();
    host.settings("[fleet]\nservers = 'localhost'\nuser = 'nobody'");
    host.write(
        JOBS,
        &(shared("@manual", "env.KEY = 'hush'").replace("'true'", "'secret-command'")
            + &manual("own", "echo private", "")),
    );
    host.start();
    host.ok(&["trigger", "--wait", "own"]);

    let other = connect(&host, Who::Other);
    attach(&other);
    assert_eq!(
        replies(other).next().unwrap()["error"],
        "io.cronward.PermissionDenied"
    );
    let add = json!({ "name": "x", "settings": { "schedule": "@manual", "command": "true" } });
    assert!(crate::access::call(&host, Who::Owner, "Add", &add).contains("PermissionDenied"));

    let mut bridge = connect(&host, Who::Owner);
    attach(&bridge);
    let page = json!({ "format": 1, "ledger": "own", "number": 1, "author": 1, "state": {} });
    let wanted = json!({ "run": host.ended("own").id, "offset": 0 });
    for news in [
        json!({ "Up": { "number": 7, "server": "mock" } }),
        json!({ "Message": ["own", 1, page.to_string()] }),
        json!({ "Answered": ["a", null] }),
        json!({ "Wanted": [1, wanted] }),
    ] {
        bridge.write_all(format!("{news}\0").as_bytes()).unwrap();
    }
    let mut told = Vec::<Value>::new();
    for order in replies(bridge) {
        told.push(order);
        if ["Offer", "Supply"]
            .iter()
            .all(|kind| told.iter().any(|order| order.get(kind).is_some()))
        {
            break;
        }
    }

    let all = json!(told).to_string();
    assert!(all.contains("there is no such run"), "{all}");
    assert!(
        ["secret-command", "hush", "\"own"]
            .iter()
            .all(|word| !all.contains(word)),
        "{all}"
    );
    assert_eq!(host.history("own").len(), 1);
}
