//! `why`, `events`, `metrics`, `fmt`, `schema`, `reload FILE` and completion, beyond their words.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use serde_json::Value;

use crate::harness::*;

#[test]
fn why_names_each_cause_with_a_step_that_fits() {
    let busy = await_file("go");
    let jobs = [
        manual("ghost", "true", "user = 'no-such-user'"),
        manual("killed", "kill -9 $$", ""),
        manual("broken", "false", "breaker = { failures = 1, cooldown = '1h' }"),
        manual("hog", &busy, "pool = 'p'"),
        manual("waiter", "true", "pool = 'p'"),
        manual("off", "true", "enabled = false"),
        "[job.closed]\nschedule = '* * * * * *'\ncommand = 'true'\ncalendar = 'c'\n[calendar.c]\ninclude = '2099-01-01'\n[pool.p]\nsize = 1\n".into(),
    ];
    let host = Host::started(&jobs.concat());
    ["ghost", "killed", "broken"]
        .iter()
        .for_each(|job| drop(host.fails(&["trigger", "-w", job])));

    ["hog", "waiter", "hog"]
        .iter()
        .for_each(|job| drop(host.ctl(&["trigger", job])));
    let skipped = host.ended("closed");

    for (job, cause, step) in [
        (
            "ghost",
            "there is no user `no-such-user`",
            "create the user",
        ),
        ("killed", "SIGKILL", "memory"),
        ("broken", "stopped by its breaker", "cronctl reset broken"),
        ("hog", "is still going", "cronctl cancel hog"),
        ("waiter", "the pool p is full", "raise the pool's `size`"),
        ("off", "switched off", "cronctl show off"),
        ("closed", "not allowed by the calendar c", "--force closed"),
    ] {
        let told = &host.json(&["why", job])[0];
        assert!(
            told["answer"].as_str().unwrap().contains(cause)
                && told["next_step"].as_str().unwrap().contains(step),
            "{told}"
        );
    }
    assert_eq!(
        host.json(&["why", "closed", &skipped.due.to_string()])[0]["run"]["id"],
        skipped.id.0
    );

    host.write(JOBS, "[job.ghost]\nshedule = '@daily'\ncommand = 'true'\n");
    host.fails(&["reload"]);
    assert!(
        host.ok(&["why", "killed"])
            .contains("an edit may not be in force")
    );
    host.write(JOBS, "");
    host.ok(&["reload"]);
    assert!(host.ok(&["why", "killed"]).contains("killed was removed"));
}

#[test]
fn no_screen_lets_a_job_drive_the_terminal_or_outgrow_it() {
    let hostile = r#"[job.a]
schedule = "@manual"
command = "printf '\u001b]0;x\u0007\u009b2J 漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字漢字'; false"
description = "\u001b[2J""#;
    let host = Host::started(hostile);
    host.fails(&["trigger", "-w", "a"]);
    let with = |variable: &str, line: &str| {
        text(
            &host
                .command(CRONCTL)
                .args(line.split(' '))
                .env(variable, "1")
                .env("COLUMNS", "50")
                .output()
                .unwrap()
                .stdout,
        )
    };
    assert!(
        with("CLICOLOR_FORCE", "list").contains("\x1b[1m")
            && !with("NO_COLOR", "list").contains('\x1b')
    );
    assert!(
        with("NO_COLOR", "list")
            .lines()
            .all(|line| unicode_width::UnicodeWidthStr::width(line) <= 50)
    );

    assert!(with("NO_COLOR", "why a").contains("漢字"));
    host.ok(&["pause", "a", "--reason", "\x1b]0;x\x07"]);
    for line in [
        "list",
        "show a",
        "why a",
        "why a today",
        "status",
        "changes",
        "failed",
    ] {
        let printed = with("CLICOLOR_FORCE", line);
        assert!(
            !printed.contains("\x1b]")
                && !printed.contains("\x1b[2J")
                && !printed.contains(['\u{9b}', '\x07']),
            "{line}: {printed:?}"
        );
    }
}

#[test]
fn events_come_as_they_happen_and_only_for_the_jobs_asked_for() {
    let host = Host::started(&(manual("a", "true", "") + &manual("b", "true", "")));
    let mut reader = host
        .command(CRONCTL)
        .args(["events", "a", "--json"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(reader.stderr.as_mut().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    ["b", "a"]
        .iter()
        .for_each(|job| drop(host.ok(&["trigger", "-w", job])));

    let events = BufReader::new(reader.stdout.take().unwrap())
        .lines()
        .take(3)
        .map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    let events: Vec<Value> = events.collect();
    assert_eq!(
        [
            &events[0]["change"]["what"],
            &events[1]["run"]["outcome"],
            &events[2]["run"]["outcome"],
            &events[2]["run"]["job"]
        ],
        ["triggered", "running", "success", "a"]
    );

    // Its pipe is closed by now.
    host.ok(&["pause", "a"]);
    let output = reader.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), text(&output.stderr)),
        (Some(141), String::new())
    );
}

#[test]
fn metrics_count_runs_and_their_series_are_bounded() {
    let many: String = (0..1500)
        .map(|index| manual(&format!("j{index}"), "true", ""))
        .collect();
    let host = Host::started(
        &(manual(
            "a",
            "false",
            "retry = { attempts = 2, delay = '10ms' }\nbreaker = { failures = 1, cooldown = '1h' }",
        ) + &many),
    );
    host.fails(&["trigger", "-w", "a"]);
    host.settings(&format!(
        "[metrics]\ntextfile = {:?}",
        host.path("out/cronward.prom")
    ));
    until("the textfile is there", || {
        host.path("out/cronward.prom").exists()
    });

    for metrics in [host.ok(&["metrics"]), host.read("out/cronward.prom")] {
        for line in [
            "jobs 1501",
            "retries_total 1",
            "job_runs_total{name=\"a\",outcome=\"failure\"} 2",
            "job_breaker_state{name=\"a\"} 2",
            "dead_letters 1",
            "run_duration_seconds_count 2",
        ] {
            assert!(metrics.contains(&format!("\ncronward_{line}\n")), "{line}");
        }
        assert_eq!(metrics.matches("\ncronward_job_failing{").count(), 1000);
    }
}

#[test]
fn reload_fails_only_for_the_files_that_it_is_given() {
    let host = Host::started(&manual("a", "true", ""));
    let [broken, ignored] = [
        "etc/cronward/jobs.d/broken.toml",
        "etc/cronward/jobs.d/jobs.conf",
    ];
    [broken, ignored]
        .iter()
        .for_each(|file| host.write(file, "oops"));
    let status = |file| {
        host.ctl(&["reload", host.path(file).to_str().unwrap()])
            .status
            .code()
            .unwrap()
    };
    assert_eq!(
        [
            JOBS,
            broken,
            ignored,
            "etc/cronward/jobs.d/none.toml",
            "etc/cronward/jobs.d",
            "log"
        ]
        .map(status),
        [0, 1, 1, 1, 1, 1]
    );
}

#[test]
fn fmt_keeps_the_mode_and_leaves_a_broken_file_alone() {
    let host = Host::new();
    host.write("a.toml", "[job.a]\n  command='x'  # why");
    host.chmod("a.toml", 0o640);
    host.write("b.toml", "oops");
    let [a, b] = ["a.toml", "b.toml"].map(|file| host.path(file).display().to_string());
    assert_eq!(host.fails(&["fmt", "--check", &a]).0, 1);
    assert!(host.fails(&["fmt", &b, &a]).1.contains("b.toml: line 1"));
    assert_eq!(
        [host.read("a.toml"), host.read("b.toml")],
        ["[job.a]\ncommand = 'x' # why\n", "oops"]
    );
    assert_eq!(
        host.path("a.toml").metadata().unwrap().mode() & 0o777,
        0o640
    );
    host.ok(&["fmt", "--check", &a]);
}

#[test]
fn the_schemas_have_the_keys_that_are_read() {
    let host = Host::new();
    let keys = &host.json(&["schema"])["definitions"]["keys"]["properties"];
    assert_eq!(keys.as_object().unwrap().len(), cronward::job::KEYS.len());
    assert_eq!(
        keys["shell"]["type"],
        serde_json::json!(["array", "boolean", "string"])
    );

    let line = |(table, key, example, _): &(&str, &str, &str, &str)| {
        format!(
            "{}{key} = {example}\n",
            if table.is_empty() {
                String::new()
            } else {
                format!("{table}.")
            }
        )
    };
    host.write(
        SETTINGS,
        &cronward::config::HOST_KEYS
            .iter()
            .map(line)
            .collect::<String>(),
    );
    host.ok(&["check"]);
}

#[test]
fn bash_completes_job_names_past_a_colon() {
    let host = Host::started(
        &["backup", "'db:dump'", "'db:load'"]
            .map(|name| manual(name, "true", ""))
            .concat(),
    );
    let complete = |line: &str| {
        let script = format!(
            "PATH=$(dirname {CRONCTL}):$PATH; . {}/etc/completions/cronctl.bash; COMP_LINE='{line}' COMP_POINT=99 _cronctl; echo ${{COMPREPLY[@]}}",
            env!("CARGO_MANIFEST_DIR")
        );
        text(
            &host
                .command("bash")
                .args(["-c", &script])
                .output()
                .unwrap()
                .stdout,
        )
    };
    assert_eq!(
        ["cronctl pause b", "cronctl why db:d"].map(complete),
        ["backup\n", "dump\n"]
    );
}

#[test]
fn the_linter_tells_mistakes_from_ordinary_lines() {
    let host = Host::new();
    for (line, expected) in [
        ("*/90 * * * * root true", "but once each hour"),
        ("* * * * 0 root true", "every minute of that day"),
        (
            "0 1 * * * root A=1 \"/opt/nosuch\" x",
            "which does not exist",
        ),
        ("0 1 * * * root PGPASSWORD=x true", "PGPASSWORD"),
        (
            "0 1 * * * root true postgres://u:p@db/app",
            "a URL with a password",
        ),
        ("0 1 * * * root PGPASSWORD=$(cat /etc/p) true", ""),
        (
            "*/15 9-17 * * 1-5 root test -x /opt/x || /opt/x 'a|b' # c|d",
            "",
        ),
        ("* 9-17 * * * root echo hi | cat", ""),
    ] {
        host.write("etc/cron.d/t", &format!("{line}\n"));
        let problems =
            host.json(&["check", host.path("etc/cron.d/t").to_str().unwrap()])["problems"]
                .to_string();
        assert!(
            problems.contains(expected) && expected.is_empty() == (problems == "[]"),
            "{line}: {problems}"
        );
    }
}

#[test]
fn a_new_file_is_judged_with_the_jobs_that_it_touches() {
    let job = |name: &str, keys: &str| {
        format!("[job.{name}]\nschedule = '0 * * * *'\ncommand = 'true'\n{keys}\n")
    };
    let host = Host::started(
        &(job("a", "pool = 'p'") + &job("b", "paused = true") + "[pool.p]\nsize = 1\n"),
    );
    let path = host.path("new.toml").display().to_string();
    host.write(
        "new.toml",
        &(job("c", "pool = 'p'") + &job("d", "overlap = 'allow'")),
    );
    let forecast = host.ok(&[
        "forecast", "-f", &path, "--takes", "10m", "--takes", "d=100m",
    ]);
    assert!(
        forecast.contains("c waits up to 10 min")
            && forecast.contains("while the one before is still going"),
        "{forecast}"
    );

    host.ok(&["resume", "b"]);
    host.ok(&["skip", "b"]);
    let runs = &host.json(&["forecast", "b", "--for", "4h"])["runs"];
    assert!(
        runs.as_array()
            .unwrap()
            .iter()
            .filter(|run| run["outcome"] == "success")
            .count()
            >= 2,
        "{runs}"
    );

    host.write("new.toml", "[override.a]\nschedule = '* 3 * * *'\n");
    host.fails(&[
        "check",
        "--strict",
        "--as",
        "/etc/cronward/jobs.d/new.toml",
        &path,
    ]);
    assert!(
        host.fails(&["check", "--as", "/etc/cronward/job.d/new.toml", &path])
            .1
            .contains("would not read")
    );
}

#[test]
fn a_monitor_that_sees_no_system_job_is_not_told_that_all_is_well() {
    if skipped_without_root() {
        return;
    }
    let host = Host::started("");
    assert_eq!(
        host.as_user(NOBODY, CRONCTL)
            .args(["status", "--check"])
            .output()
            .unwrap()
            .status
            .code(),
        Some(3)
    );
}
