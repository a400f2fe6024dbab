//! Tokens, as the daemon judges them. What comes through HTTP is in tests/web.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;

use cronward::protocol::SCOPES;
use serde_json::{Value, json};

use crate::access::replies;
use crate::harness::*;

fn send(host: &Host, token: &str, method: &str, parameters: &Value) -> UnixStream {
    let call = json!({ "method": format!("io.cronward.{method}"), "parameters": parameters, "more": true, "io.cronward.token": token });
    let mut stream = host.connect();
    stream.write_all(format!("{call}\0").as_bytes()).unwrap();
    stream
}

fn call(host: &Host, token: &str, method: &str, parameters: Value) -> Value {
    replies(send(host, token, method, &parameters))
        .next()
        .unwrap()
}

fn create(host: &Host, name: &str, options: &str) -> String {
    let words = ["token", "create", name]
        .into_iter()
        .chain(options.split(' '));
    host.ok(&Vec::from_iter(words)).trim_end().into()
}

fn all_scopes() -> String {
    SCOPES.map(|(_, name)| format!("--scope {name}")).join(" ")
}

pub fn own_name() -> String {
    nix::unistd::User::from_uid(nix::unistd::Uid::effective())
        .unwrap()
        .unwrap()
        .name
}

#[test]
fn each_method_takes_only_a_token_with_its_scope() {
    let table = [
        ("jobs:read", "Status List Show Forecast Calendars Fleet"),
        ("jobs:trigger", "Trigger"),
        (
            "jobs:operate",
            "Pause Resume Skip Reset Cancel Reload TestAlert",
        ),
        ("jobs:write", "Add Remove"),
        ("calendars:write", "AddCalendar RemoveCalendar"),
        (
            "runs:read",
            "DeadLetters Wait History Changes Events Timeline",
        ),
        ("logs:read", "Logs"),
        ("dead-letters:write", "Replay Dismiss"),
        ("metrics:read", "Metrics"),
    ];
    let host = Host::started(&manual("a", "true", ""));
    let parameters = |method| match method {
        "Show" | "Trigger" | "Logs" => json!({ "job": "a" }),
        "Add" | "Remove" | "TestAlert" | "RemoveCalendar" | "RevokeToken" => json!({ "name": "x" }),
        "AddCalendar" => json!({ "name": "x", "settings": {} }),
        "CreateToken" => json!({ "name": "x", "scopes": ["jobs:read"] }),
        "Replay" => json!({ "run": 999 }),
        "SignIn" => json!({ "code": "x" }),
        _ => json!({}),
    };
    let description = cronward::protocol::description();
    let methods = description
        .lines()
        .filter_map(|line| line.strip_prefix("method ")?.split('(').next());

    for (index, (scope, allowed)) in table.into_iter().enumerate() {
        let token = create(
            &host,
            &format!("t{index}"),
            &format!("--scope {scope} --user {}", own_name()),
        );
        for method in methods.clone() {
            let reply = call(&host, &token, method, parameters(method));
            let is_allowed = allowed
                .split(' ')
                .chain(["Whoami", "SignOut"])
                .any(|each| each == method);
            assert_eq!(
                reply["error"] != "io.cronward.PermissionDenied",
                is_allowed,
                "{scope} {method}: {reply}"
            );
            assert_eq!(
                call(&host, "cw_guess", method, parameters(method))["error"],
                "io.cronward.Unauthenticated",
                "{method}"
            );
        }
    }
}

#[test]
fn a_token_for_some_jobs_learns_nothing_of_the_others() {
    let host = Host::started(
        &(manual("ci-build", "false", "env.S = 'hunter2'") + &manual("payroll", "false", "")),
    );
    let token = create(
        &host,
        "ci",
        &format!("{} --job ci-* --user {}", all_scopes(), own_name()),
    );
    host.ctl(&["trigger", "-w", "ci-build", "payroll"]);
    host.ok(&["pause", "payroll"]);

    for method in [
        "Status",
        "List",
        "History",
        "Changes",
        "DeadLetters",
        "Metrics",
        "Forecast",
        "Timeline",
    ] {
        let told = call(&host, &token, method, json!({})).to_string();
        assert!(
            !told.contains("payroll") && !told.contains("\"error\""),
            "{method}: {told}"
        );
    }
    let shown = call(&host, &token, "Show", json!({ "job": "ci-build" })).to_string();
    assert!(
        shown.contains("ci-build") && !shown.contains("hunter2"),
        "{shown}"
    );

    let run = host.ended("payroll").id;
    for (method, parameters) in [
        ("Trigger", json!({ "job": "payroll" })),
        ("Logs", json!({ "run": run })),
        ("Replay", json!({ "run": run })),
        ("Resume", json!({ "jobs": ["pay*"] })),
    ] {
        assert_eq!(
            call(&host, &token, method, parameters)["error"],
            "io.cronward.NotFound",
            "{method}"
        );
    }
    let settings = json!({ "schedule": "@manual", "command": "true" });
    for (method, parameters) in [
        ("Pause", json!({ "all": true })),
        ("Reload", json!({})),
        ("RemoveCalendar", json!({ "name": "x" })),
        ("Add", json!({ "name": "x", "settings": settings })),
    ] {
        assert_eq!(
            call(&host, &token, method, parameters)["error"],
            "io.cronward.PermissionDenied",
            "{method}"
        );
    }
}

#[test]
fn a_token_makes_jobs_only_as_its_user() {
    if skipped_without_root() {
        return;
    }
    let host = Host::started(&manual("system", "true", ""));
    assert!(
        host.fails(&["token", "create", "w", "--scope", "jobs:write"])
            .1
            .contains("needs a user")
    );
    let token = create(&host, "w", "--scope jobs:write --user nobody");
    let add = |name: &str, user: Option<&str>| {
        let mut settings = json!({ "schedule": "@manual", "command": "id -u" });
        user.inspect(|user| settings["user"] = (*user).into());
        call(
            &host,
            &token,
            "Add",
            json!({ "name": name, "settings": settings }),
        )
    };

    for refused in [
        add("x", Some("root")),
        add("user/root/x", None),
        call(&host, &token, "Remove", json!({ "name": "system" })),
    ] {
        assert!(refused["error"].is_string(), "{refused}");
    }
    assert_eq!(add("system", None)["error"], "io.cronward.Refused");
    assert_eq!(
        add("own", None)["parameters"]["job"]["name"],
        "user/nobody/own"
    );
    assert_eq!(host.ok(&["trigger", "-w", "user/nobody/own"]), "65534\n");
    assert!(host.ok(&["changes", "user/nobody/own"]).contains("token w"));
}

#[test]
fn a_token_is_stored_hashed_and_lasts_until_it_is_revoked_or_expires() {
    let mut host = Host::started("");
    let (token, brief) = (
        create(&host, "t", "--scope runs:read"),
        create(&host, "brief", "--scope runs:read --expires 2s"),
    );
    let file = "var/lib/cronward/tokens.json";
    assert!(host.read(file).contains("runs:read") && !host.read(file).contains(&token[3..]));
    assert_eq!(host.path(file).metadata().unwrap().mode() & 0o777, 0o600);
    assert!(!host.ok(&["token", "list"]).contains(&token[3..]));

    host.crash();
    let last_word = |mut events: &mut dyn Iterator<Item = Value>| {
        Iterator::find(&mut events, |reply| reply["error"].is_string()).unwrap()["error"].clone()
    };
    assert_eq!(
        last_word(&mut replies(send(&host, &brief, "Events", &json!({})))),
        "io.cronward.Unauthenticated"
    );

    let mut events = replies(send(&host, &token, "Events", &json!({})));
    assert_eq!(events.next().unwrap()["continues"], true);
    host.ok(&["token", "revoke", "t"]);
    assert_eq!(last_word(&mut events), "io.cronward.Unauthenticated");
    host.crash();
    assert_eq!(
        call(&host, &token, "Whoami", json!({}))["error"],
        "io.cronward.Unauthenticated"
    );
}

#[test]
fn a_damaged_token_file_lets_no_one_in_and_is_kept() {
    let mut host = Host::started("");
    let token = create(&host, "t", "--scope jobs:read");
    let file = "var/lib/cronward/tokens.json";
    let half = host.read(file)[..40].to_owned();
    host.write(file, &half);
    host.crash();

    assert_eq!(
        call(&host, &token, "Status", json!({}))["error"],
        "io.cronward.Unauthenticated"
    );
    assert!(host.ok(&["status"]).contains("no token works"));
    host.fails(&["token", "create", "u", "--scope", "jobs:read"]);
    assert_eq!(host.read(file), half);
}

#[test]
fn a_key_starts_one_run_even_across_a_crash() {
    let mut host = Host::started(&manual("a", "true", "overlap = 'allow'"));
    let token = create(&host, "t", "--scope jobs:trigger");
    let trigger = |host: &Host, key| {
        call(host, &token, "Trigger", json!({ "job": "a", "key": key }))["parameters"]["run"]["id"]
            .as_u64()
            .unwrap()
    };
    let first = trigger(&host, "k");
    host.until_outcomes("a", "success");
    host.crash();
    assert_eq!(trigger(&host, "k"), first);
    assert_ne!(trigger(&host, "other"), first);
    host.until_outcomes("a", "success success");
}

#[test]
fn a_narrow_scope_cannot_overrule_a_pause_or_repeat_a_success() {
    let host = Host::started(&manual("a", "true", ""));
    host.ok(&["trigger", "-w", "a"]);
    host.ok(&["pause", "a"]);
    let forced = json!({ "job": "a", "force": true });
    for (index, (scopes, method, parameters, is_allowed)) in [
        ("--scope jobs:trigger", "Trigger", &forced, false),
        (
            "--scope dead-letters:write",
            "Replay",
            &json!({ "run": host.ended("a").id }),
            false,
        ),
        (
            "--scope jobs:trigger --scope jobs:operate",
            "Trigger",
            &forced,
            true,
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let reply = call(
            &host,
            &create(&host, &format!("t{index}"), scopes),
            method,
            parameters.clone(),
        );
        assert_eq!(
            reply["error"].as_str(),
            (!is_allowed).then_some("io.cronward.PermissionDenied"),
            "{scopes}"
        );
    }
}

#[test]
fn a_session_follows_its_users_rights_and_root_can_end_it() {
    if skipped_without_root() {
        return;
    }
    let host = Host::started(&manual("system", "true", ""));
    let as_nobody = |words: &str| {
        text(
            &host
                .as_user(NOBODY, CRONCTL)
                .args(words.split(' '))
                .output()
                .unwrap()
                .stdout,
        )
    };
    as_nobody("add mine -s @manual -- true");
    let sign_in = json!({ "method": "io.cronward.SignIn", "parameters": { "code": as_nobody("web").trim().rsplit('/').next() } });
    let mut stream = host.connect();
    stream.write_all(format!("{sign_in}\0").as_bytes()).unwrap();
    let reply = replies(stream).next().unwrap();
    let list = || {
        call(
            &host,
            reply["parameters"]["token"].as_str().unwrap(),
            "List",
            json!({}),
        )
        .to_string()
    };

    assert!(list().contains("user/nobody/mine") && !list().contains("system"));
    host.write("etc/cron.deny", "nobody\n");
    until("the session sees no job", || list().contains("\"jobs\":[]"));
    assert!(host.ok(&["token", "list"]).contains("web/nobody"));
    host.ok(&["token", "revoke", "web/nobody"]);
    assert!(list().contains("Unauthenticated"));
}
