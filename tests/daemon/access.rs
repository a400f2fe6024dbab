//! Every request by every kind of caller, with real uids; and what else a user can look at.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::harness::*;

const OPERATORS: u32 = 60_200;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Who {
    Root,
    Operator,
    Owner,
    Other,
    Denied,
    Unlisted,
}
use Who::*;

const CALLERS: [Who; 6] = [Other, Denied, Unlisted, Operator, Owner, Root];

/// Each job's secrets start with its tag. Who may see the job, and who its variables.
const TARGETS: [(&str, &[Who], &[Who]); 3] = [
    ("sysjob", &[Root, Operator], &[Root]),
    ("addjob", &[Root, Owner], &[Root, Owner]),
    ("tabjob", &[Root, Owner], &[Root, Owner]),
];

pub fn connect(host: &Host, who: Who) -> UnixStream {
    let (uid, gid) = match who {
        Root => (0, 0),
        Operator => (3, OPERATORS),
        Owner => (NOBODY, NOBODY),
        Other => (1, 1),
        Denied => (2, 2),
        Unlisted => (60_201, 60_201),
    };
    host.connect_as(uid, gid)
}

pub fn send(mut stream: &UnixStream, method: &str, parameters: &Value) {
    let call = json!({ "method": format!("io.cronward.{method}"), "parameters": parameters, "more": true });
    stream.write_all(format!("{call}\0").as_bytes()).unwrap();
}

pub fn replies(stream: UnixStream) -> impl Iterator<Item = Value> {
    BufReader::new(stream)
        .split(0)
        .map_while(Result::ok)
        .map(|reply| serde_json::from_slice(&reply).unwrap())
}

/// The first reply, with what is in Base64 spelt out.
pub fn call(host: &Host, who: Who, method: &str, parameters: &Value) -> String {
    let stream = connect(host, who);
    send(&stream, method, parameters);
    let reply = replies(stream).next().unwrap();
    let coded = ["data", "text"]
        .into_iter()
        .filter_map(|field| STANDARD.decode(reply["parameters"][field].as_str()?).ok());
    coded.fold(reply.to_string(), |told, bytes| told + &text(&bytes))
}

/// The requests that are about one job or run.
fn about(job: &str, tag: &str, run: u64) -> Vec<(&'static str, Value)> {
    let for_jobs = [
        "List",
        "History",
        "Changes",
        "DeadLetters",
        "Events",
        "Wait",
        "Pause",
        "Resume",
        "Skip",
        "Reset",
        "Cancel",
        "Dismiss",
        "Forecast",
        "Timeline",
    ];
    let selections = [
        json!({ "jobs": [job] }),
        json!({ "jobs": [format!("{job}*")] }),
        json!({ "tags": [tag] }),
    ];
    let mut requests = vec![
        ("Logs", json!({ "job": job })),
        ("Logs", json!({ "run": run })),
        ("Show", json!({ "job": job })),
        ("History", json!({ "run": run })),
        ("Wait", json!({ "run": run })),
        ("Cancel", json!({ "run": run })),
    ];
    requests
        .extend(["Cancel", "Dismiss"].map(|method| (method, json!({ "jobs": [run.to_string()] }))));
    requests.extend(
        for_jobs
            .into_iter()
            .flat_map(|method| selections.clone().map(|selection| (method, selection))),
    );
    requests.extend([
        ("Replay", json!({ "run": run })),
        ("Trigger", json!({ "job": job })),
    ]);
    requests
}

/// The others, with who may make each.
fn in_general() -> Vec<(&'static str, Value, &'static [Who])> {
    let with_jobs = &[Root, Operator, Owner, Other, Unlisted];
    let mut requests = Vec::from_iter(
        [
            "Status",
            "List",
            "History",
            "Changes",
            "DeadLetters",
            "Forecast",
            "Timeline",
            "Calendars",
            "Whoami",
            "SignOut",
        ]
        .map(|method| (method, json!({}), &CALLERS[..])),
    );
    requests.extend([
        ("History", json!({ "workflow": 1 }), &CALLERS[..]),
        ("Metrics", json!({}), &[Root, Operator]),
        ("Fleet", json!({}), &[Root, Operator]),
        ("GetCrontab", json!({}), with_jobs),
        ("GetCrontab", json!({ "previous": true }), with_jobs),
        (
            "SetCrontab",
            json!({ "remove": true, "expected": "eA==" }),
            with_jobs,
        ),
        (
            "Add",
            json!({ "name": "user/nobody/x", "settings": {} }),
            with_jobs,
        ),
        ("Remove", json!({ "name": "nothing" }), with_jobs),
        ("SignIn", json!({ "code": "guess" }), &CALLERS),
        ("SignInLink", json!({}), with_jobs),
        (
            "CreateToken",
            json!({ "name": "t", "scopes": ["jobs:read"] }),
            &[Root],
        ),
        ("ListTokens", json!({}), &[Root]),
        ("RevokeToken", json!({ "name": "t" }), &[Root]),
        (
            "AddCalendar",
            json!({ "name": "c", "settings": {} }),
            &[Root],
        ),
        ("RemoveCalendar", json!({ "name": "c" }), &[Root]),
        ("Reload", json!({}), &[Root]),
        ("TestAlert", json!({ "name": "none" }), &[Root]),
        ("Pause", json!({ "all": true }), &[Root]),
        ("Resume", json!({ "all": true }), &[Root]),
    ]);
    requests
}

#[track_caller]
fn assert_no_leak(who: Who, told: &str) {
    for (tag, may_see, may_see_variables) in TARGETS {
        assert!(
            may_see.contains(&who) || !told.contains(tag),
            "{who:?} learns of {tag}: {told}"
        );
        assert!(
            may_see_variables.contains(&who) || !told.contains(&format!("{tag}-variable")),
            "{who:?} sees a variable: {told}"
        );
    }
    assert!(
        may_see_table(who) || !told.contains("crontab/nobody"),
        "{who:?} learns of a table: {told}"
    );
}

fn may_see_table(who: Who) -> bool {
    TARGETS[2].1.contains(&who)
}

fn script(tag: &str) -> String {
    format!("echo {tag}-$(echo output); false {tag}-command")
}

/// With the name and a failed run of each of [`TARGETS`].
fn populated_host() -> (Host, Vec<(String, u64)>) {
    let mut host = Host::new();
    host.write(
        JOBS,
        &(manual(
            "sysjob",
            &script("sysjob"),
            "user = 'daemon'\nenv.S = 'sysjob-variable'\ntags = ['sysjob']\nalerts = []",
        ) + "[override.'crontab/nobody:*']\ntags = ['tabjob']\n"),
    );
    host.write("etc/cronward/jobs.d/broken.toml", "sysjob-variable");
    host.write("etc/cron.deny", "bin\n");
    host.write(
        "group",
        &format!(
            "{}cronward:x:{OPERATORS}:\n",
            fs::read_to_string("/etc/group")
                .unwrap()
                .replace("cronward:", "other:")
        ),
    );
    host.start_after(&format!("mount --bind {:?} /etc/group", host.path("group")));

    let settings = json!({ "schedule": "@manual", "command": script("addjob"), "env": { "S": "addjob-variable" }, "tags": ["addjob"] });
    call(
        &host,
        Owner,
        "Add",
        &json!({ "name": "addjob", "settings": settings }),
    );
    for hour in [1, 2] {
        let table = format!(
            "MAILTO=\"\"\nS=tabjob-variable\n0 {hour} 29 2 * {}\n",
            script("tabjob")
        );
        call(
            &host,
            Owner,
            "SetCrontab",
            &json!({ "text": STANDARD.encode(table) }),
        );
    }
    host.ctl(&["reload"]);
    let fail = |(tag, ..): (&str, _, _)| {
        let name = host.json(&["list", "--tag", tag])[0]["name"]
            .as_str()
            .unwrap()
            .to_owned();
        host.ctl(&["trigger", "-w", &name]);
        let run = host.ended(&name).id.0;
        (name, run)
    };
    let runs = TARGETS.map(fail).into();
    (host, runs)
}

#[test]
fn each_caller_gets_from_each_request_only_what_is_theirs() {
    if skipped_without_namespaces() {
        return;
    }
    let (mut host, runs) = populated_host();
    let tried = Vec::from_iter(
        about("", "", 0)
            .into_iter()
            .map(|(method, _)| method)
            .chain(in_general().into_iter().map(|(method, ..)| method)),
    );
    for method in cronward::protocol::description()
        .lines()
        .filter_map(|line| line.strip_prefix("method ")?.split('(').next())
    {
        assert!(
            tried.contains(&method),
            "{method} is missing from the table"
        );
    }
    let listeners = CALLERS.map(|who| (who, connect(&host, who)));
    listeners
        .iter()
        .for_each(|(_, stream)| send(stream, "Events", &json!({})));

    let done_to = |job| {
        host.json(&["changes", job, "-n", "1000"])
            .as_array()
            .unwrap()
            .iter()
            .filter(|change| !change["by"].is_null())
            .count()
    };
    for who in CALLERS {
        let mut seen = String::new();
        for (method, parameters, allowed) in in_general() {
            let told = call(&host, who, method, &parameters);
            assert_eq!(
                !told.contains("PermissionDenied"),
                allowed.contains(&who),
                "{who:?} {method}: {told}"
            );
            seen += &told;
        }
        for ((tag, may_see, may_see_variables), (job, run)) in TARGETS.into_iter().zip(&runs) {
            let before = done_to(job);
            for ((method, real), (_, made_up)) in about(job, tag, *run)
                .into_iter()
                .zip(about("zzzz", "zzzz", 987_654))
            {
                let told = call(&host, who, method, &real);
                if may_see.contains(&who) {
                    assert!(
                        !told.contains("NotFound") && !told.contains("PermissionDenied"),
                        "{who:?} {method} {real}: {told}"
                    );
                    seen += &told;
                } else {
                    let as_if_made_up = told
                        .replace(job, "zzzz")
                        .replace(tag, "zzzz")
                        .replace(&format!("run {run};"), "run 987654;");
                    let verdict = |told: &str| told.split(';').next().map(String::from);
                    assert_eq!(
                        verdict(&as_if_made_up),
                        verdict(&call(&host, who, method, &made_up)),
                        "{who:?} {method} {real}"
                    );
                    seen += &as_if_made_up;
                }
            }
            if may_see.contains(&who) {
                let secrets = ["command", "output", "variable"]
                    .map(|secret| seen.contains(&format!("{tag}-{secret}")));
                assert_eq!(
                    secrets,
                    [true, true, may_see_variables.contains(&who)],
                    "{who:?} on {tag}"
                );
                host.ok(&["wait", job]);
            } else {
                assert!(call(&host, who, "Remove", &json!({ "name": job })).contains("\"error\""));
                assert_eq!(done_to(job), before);
            }
        }
        assert_no_leak(who, &seen);
    }

    host.stop(nix::sys::signal::Signal::SIGTERM);
    for (who, stream) in listeners {
        let told = String::from_iter(replies(stream).map(|event| event.to_string()));
        assert_no_leak(who, &told);
        assert!(who != Owner || told.contains("addjob"));
    }
}

#[test]
fn no_file_process_list_or_log_shows_another_users_secrets() {
    if skipped_without_namespaces() {
        return;
    }
    let (host, _) = populated_host();
    let settings = json!({ "schedule": "@manual", "command": ["sleep", "300"], "env": { "S": "addjob-variable" }, "stdin": "addjob-variable" });
    call(
        &host,
        Owner,
        "Add",
        &json!({ "name": "sleeper", "settings": settings }),
    );
    host.ok(&["trigger", "user/nobody/sleeper"]);

    // The pattern must not find itself among the processes.
    let search = "cd $CRONWARD_ROOT; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ | grep -ac 'addjob-variabl[e]'; grep -rlsE '(add|tab)jo[b]' run var";
    let found_by = |uid| {
        text(
            &host
                .as_user(uid, "/bin/sh")
                .args(["-c", search])
                .output()
                .unwrap()
                .stdout,
        )
    };
    until("root finds them", || {
        !found_by(0).starts_with("0\n") && found_by(0).contains("run/cronward/runs/")
    });
    assert_eq!(found_by(60_201), "0\n");
    assert!(!host.read("log").contains("-variable") && !host.read("log").contains("tabjob-output"));
}
