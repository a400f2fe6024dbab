//! The socket as any Varlink client sees it, and who may do what.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::harness::*;

/// Sends bytes, closes the sending half as `socat` would, and reads every reply.
fn exchange(host: &Host, bytes: &[u8]) -> Vec<Value> {
    let mut stream = host.connect();
    let _ = stream
        .write_all(bytes)
        .and_then(|()| stream.shutdown(std::net::Shutdown::Write));
    BufReader::new(stream)
        .split(0)
        .map_while(Result::ok)
        .map(|reply| serde_json::from_slice(&reply).unwrap())
        .collect()
}

fn calls(host: &Host, calls: &[Value]) -> Vec<Value> {
    exchange(
        host,
        calls
            .iter()
            .map(|call| format!("{call}\0"))
            .collect::<String>()
            .as_bytes(),
    )
}

#[test]
fn calls_are_answered_in_order_with_oneway_and_more() {
    let host = Host::started(&manual("a", "sleep 0.1; echo hi", ""));
    let replies = calls(
        &host,
        &[
            json!({ "method": "io.cronward.Trigger", "parameters": { "job": "a" }, "oneway": true }),
            json!({ "method": "io.cronward.Wait", "parameters": { "jobs": ["a"] } }),
            json!({ "method": "io.cronward.Logs", "parameters": { "job": "a" }, "more": true }),
        ],
    );
    assert_eq!(
        replies[1..],
        [
            json!({ "parameters": { "run": 1, "job": "a", "omitted": 0, "data": "aGkK" }, "continues": true }),
            json!({ "parameters": { "run": 1, "job": "a", "omitted": 0, "data": "" } }),
        ]
    );
}

#[test]
fn every_method_that_is_described_is_answered() {
    let host = Host::started("");
    let describe = json!({ "method": "org.varlink.service.GetInterfaceDescription", "parameters": { "interface": "io.cronward" } });
    let reply = &calls(&host, &[describe])[0];
    let description = reply["parameters"]["description"].as_str().unwrap();
    let methods: Vec<&str> = description
        .lines()
        .filter_map(|line| line.strip_prefix("method ")?.split('(').next())
        .collect();
    // Only the keys of a job or a calendar have no type of their own.
    let untyped: Vec<&str> = description
        .lines()
        .filter(|line| line.contains(": object") || line.contains("?object"))
        .collect();
    assert!(
        methods.contains(&"Trigger")
            && untyped
                .iter()
                .all(|line| line.contains("settings: ") || line.contains("stored: ")),
        "{untyped:?}"
    );
    for method in methods {
        let reply = &calls(
            &host,
            &[json!({ "method": format!("io.cronward.{method}") })],
        )[0];
        assert_ne!(
            reply["error"], "org.varlink.service.MethodNotFound",
            "{method}"
        );
    }
}

#[test]
fn a_wrong_call_gets_varlinks_own_error_and_changes_nothing() {
    let host = Host::started(&manual("a", "true", ""));
    for (method, parameters, error, details) in [
        (
            "io.cronward.Nothing",
            json!({}),
            "MethodNotFound",
            json!({ "method": "io.cronward.Nothing" }),
        ),
        (
            "io.other.List",
            json!({}),
            "InterfaceNotFound",
            json!({ "interface": "io.other" }),
        ),
        (
            "io.cronward.Pause",
            json!({}),
            "InvalidParameter",
            json!({ "parameter": "jobs" }),
        ),
        (
            "io.cronward.Pause",
            json!({ "job": "a" }),
            "InvalidParameter",
            json!({ "parameter": "job" }),
        ),
        (
            "io.cronward.Trigger",
            json!({}),
            "InvalidParameter",
            json!({ "parameter": "job" }),
        ),
        (
            "io.cronward.Trigger",
            json!({ "job": "a", "force": "yes" }),
            "InvalidParameter",
            json!({ "parameter": "force" }),
        ),
        (
            "io.cronward.Logs",
            json!({ "job": "a" }),
            "ExpectedMore",
            json!({}),
        ),
    ] {
        let expected =
            json!({ "error": format!("org.varlink.service.{error}"), "parameters": details });
        assert_eq!(
            calls(
                &host,
                &[json!({ "method": method, "parameters": parameters })]
            ),
            [expected]
        );
    }
    for garbage in [
        b"not json\0".to_vec(),
        b"[".repeat(100_000).into_iter().chain([0]).collect(),
        vec![b' '; 20 << 20],
    ] {
        assert_eq!(exchange(&host, &garbage)[0]["error"], "io.cronward.Refused");
    }
    assert_eq!(host.json(&["changes"]), json!([]));
}

#[test]
fn to_an_ordinary_user_a_system_job_does_not_exist_even_if_it_runs_as_them() {
    if skipped_without_root() {
        return;
    }
    let host = Host::started(&manual(
        "payroll",
        "echo s3cret; false",
        "user = 'nobody'\ntags = ['t']",
    ));
    host.write("etc/cronward/jobs.d/broken.toml", "s3cret");
    host.fails(&["reload"]);
    host.fails(&["trigger", "-w", "payroll"]);
    until("its mail is recorded", || {
        host.ok(&["changes"]).contains("delivered")
    });
    let changes = host.json(&["changes"]);
    let as_nobody = |line: &str| {
        host.as_user(NOBODY, CRONCTL)
            .args(line.split(' '))
            .output()
            .unwrap()
    };

    for line in [
        "status --json",
        "list --json",
        "history --json",
        "changes --json",
        "failed --json",
    ] {
        let output = as_nobody(line);
        let told = text(&output.stdout);
        assert!(
            output.status.success()
                && !["payroll", "s3cret", "broken"]
                    .iter()
                    .any(|secret| told.contains(secret)),
            "{line}: {told}"
        );
    }
    for verb in [
        "list", "show", "pause", "resume", "trigger", "cancel", "wait", "history", "changes",
        "logs", "skip", "failed", "dismiss", "reset", "workflow",
    ] {
        for (real, made_up) in [("payroll", "zzzzzzz"), ("pay*", "zzz*"), ("1", "9")] {
            let [seen, unseen] = [real, made_up].map(|word| as_nobody(&format!("{verb} {word}")));
            assert_eq!(
                (
                    seen.status.code(),
                    text(&seen.stderr).replace(real, made_up)
                ),
                (Some(1), text(&unseen.stderr)),
                "{verb} {real}"
            );
        }
    }
    assert!(text(&as_nobody("replay 1").stderr).contains("there is no run 1"));
    assert!(text(&as_nobody("reload").stderr).contains("only root"));
    assert_eq!(host.json(&["changes"]), changes);

    for private in ["var/lib/cronward", "run/cronward/runs"] {
        assert_eq!(
            host.path(private).metadata().unwrap().permissions().mode() & 0o077,
            0,
            "{private}"
        );
    }
}

#[test]
fn one_users_connections_are_capped_and_leave_root_alone() {
    if skipped_without_root() {
        return;
    }
    let host = Host::started(&manual("a", "echo fine", ""));
    let idle = Vec::from_iter((0..100).map(|_| host.connect_as(NOBODY, NOBODY)));
    let status = || {
        host.as_user(NOBODY, CRONCTL)
            .arg("status")
            .output()
            .unwrap()
    };
    assert!(text(&status().stderr).contains("too many connections"));
    assert_eq!(host.ok(&["trigger", "-w", "a"]), "fine\n");
    drop(idle);
    until("the user is let in again", || status().status.success());
}
