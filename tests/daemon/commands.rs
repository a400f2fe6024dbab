//! `cronctl` as people and scripts use it.

use std::io::Read;
use std::process::Stdio;

use cronward::job::Outcome;
use nix::sys::signal::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn a_pause_is_idempotent_recorded_and_survives_kill_9() {
    let mut host = Host::started("[job.a]\nschedule = '* * * * * *'\ncommand = 'true'\n");
    assert_eq!(
        [0, 1].map(|_| host.json(&["pause", "a"])["changed"].clone()),
        [true, false]
    );
    host.stop(Signal::SIGKILL);
    host.start();

    assert_eq!(host.json(&["list"])[0]["paused"], true);
    until("two due times are skipped", || {
        host.history("a")
            .first()
            .is_some_and(|row| row.outcome == Outcome::Skipped && row.count >= 2)
    });
    assert!(host.fails(&["trigger", "a"]).1.contains("--force"));
    host.ok(&["trigger", "-w", "--force", "a"]);

    assert_eq!(
        [0, 1].map(|_| host.json(&["resume", "a"])["changed"].clone()),
        [true, false]
    );
    let changes = host.json(&["changes", "a"]);
    assert_eq!(
        [0, 1, 2].map(|index| changes[index]["what"].clone()),
        ["resumed", "triggered", "paused"]
    );
    assert!(changes[0]["by"].is_string());
    until("it runs again", || {
        host.history("a")
            .iter()
            .any(|run| run.outcome == Outcome::Success && run.by.is_none() && run.id.0 > 2)
    });
}

#[test]
fn jobs_are_chosen_by_name_glob_or_tag_and_nothing_matching_is_an_error() {
    let host = Host::started(
        &[
            manual("db-1", "true", ""),
            manual("db-2", "true", ""),
            manual("web", "true", "tags = ['edge']"),
            manual("z", "true", ""),
        ]
        .concat(),
    );
    assert_eq!(host.fails(&["pause", "db-1", "wbe"]).0, 1);
    assert_eq!(host.fails(&["pause", "--tag", "none"]).0, 1);
    assert_eq!(host.fails(&["pause"]).0, 2);
    assert_eq!(host.json(&["status"])["paused"], 0);

    host.ok(&["pause", "db-*", "--tag", "edge"]);
    let list = host.json(&["list"]);
    assert_eq!(
        [0, 1, 2, 3].map(|index| list[index]["paused"].clone()),
        [true, true, true, false]
    );
}

#[test]
fn lists_longer_than_a_page_come_whole_and_a_closed_pipe_is_quiet() {
    let host = Host::started(
        &(0..2500)
            .map(|index| manual(&format!("j{index}"), "true", ""))
            .collect::<String>(),
    );
    assert_eq!(host.names().len(), 2500);
    let plain = host.ok(&["list"]);
    assert!(plain.lines().count() == 2501 && !plain.contains('\x1b'));

    let mut list = host
        .command(CRONCTL)
        .arg("list")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    list.stdout.take().unwrap().read_exact(&mut [0; 3]).unwrap();
    assert_eq!(text(&list.wait_with_output().unwrap().stderr), "");
}

#[test]
fn show_says_where_each_setting_came_from_and_prints_text_as_text() {
    let own = manual(
        "a",
        "true",
        "nice = 1\nenv.A = 'x'\ndescription = \"\\u001b[2J\"",
    );
    let host = Host::started(&format!("{own}[override.'*']\nnice = 2\n"));
    let settings = &host.json(&["show", "a"])["settings"];
    let (jobs, defaults) = (
        host.path(JOBS).canonicalize().unwrap(),
        host.path(SETTINGS).canonicalize().unwrap(),
    );
    let (jobs, defaults) = (jobs.display(), defaults.display());
    assert_eq!(
        settings["nice"],
        json!({ "value": 2, "from": [format!("[override.\"*\"] in {jobs}:7")] })
    );
    assert_eq!(
        settings["env"]["from"],
        json!([format!("[defaults] in {defaults}"), format!("{jobs}:1")])
    );
    assert_eq!(
        settings["command"],
        json!({ "value": "true", "from": [format!("{jobs}:1")] })
    );
    assert_eq!(settings["grace"], json!({ "value": "1m", "from": [] }));

    let coloured = host
        .command(CRONCTL)
        .args(["show", "a"])
        .env("CLICOLOR_FORCE", "1")
        .output()
        .unwrap();
    assert!(
        text(&coloured.stdout).contains("\x1b[1m") && !text(&coloured.stdout).contains("\x1b[2J")
    );
}

#[test]
fn logs_follows_a_run_to_its_end() {
    let host = Host::started(&manual(
        "a",
        &format!("printf one; {}; printf two", await_file("go")),
        "",
    ));
    assert!(host.fails(&["logs", "a"]).1.contains("no run of a"));
    host.ok(&["trigger", "a"]);
    let mut follower = host
        .command(CRONCTL)
        .args(["logs", "-f", "a"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut first = [0; 3];
    follower
        .stdout
        .as_mut()
        .unwrap()
        .read_exact(&mut first)
        .unwrap();
    host.write("out/go", "");
    assert_eq!(
        (&first, &follower.wait_with_output().unwrap().stdout[..]),
        (b"one", &b"two"[..])
    );
    assert_eq!(
        host.json(&["logs", "1"]),
        json!({ "run": 1, "job": "a", "omitted": 0, "output": "onetwo" })
    );
}

#[test]
fn status_check_exits_as_a_monitoring_plugin() {
    let mut host = Host::started(&manual("a", "test -e $OUT/mended", ""));
    let check = |host: &Host| host.ctl(&["status", "--check"]).status.code();
    host.fails(&["trigger", "-w", "a"]);
    assert_eq!(check(&host), Some(1));
    host.write("out/mended", "");
    host.ok(&["trigger", "-w", "a"]);
    assert_eq!(check(&host), Some(0));
    host.stop(Signal::SIGTERM);
    assert_eq!(check(&host), Some(2));
}

#[test]
fn old_history_goes_by_itself_but_the_newest_rows_stay() {
    let mut host = Host::new();
    host.settings("[history]\nkeep = '1s'");
    host.write(JOBS, &manual("a", "echo hi", ""));
    host.start();
    (0..12).for_each(|_| drop(host.ok(&["trigger", "-w", "a"])));
    until("two rows are gone", || host.history("a").len() == 10);
    assert_eq!(
        std::fs::read_dir(host.path("var/lib/cronward/output"))
            .unwrap()
            .count(),
        10
    );
}

#[test]
fn check_needs_no_daemon_and_finds_clashes_between_files() {
    let host = Host::new();
    host.write(JOBS, &manual("a", "true", ""));
    host.write("etc/cronward/jobs.d/jobs.toml.dpkg-old", "junk");
    let report = host.ok(&["check"]);
    assert!(
        report.contains("jobs.toml.dpkg-old") && report.ends_with("1 job would load, no errors\n"),
        "{report}"
    );

    host.write("draft", &manual("a", "true", ""));
    let [draft, installed] = ["draft", JOBS].map(|path| host.path(path).display().to_string());
    assert_eq!(host.json(&["check", &draft])["ok"], true);
    assert_eq!(
        [
            host.fails(&["check", &draft, &installed]).0,
            host.fails(&["check", "/nonexistent"]).0
        ],
        [1, 1]
    );
}

#[test]
fn next_needs_no_daemon_and_agrees_with_it() {
    let mut host = Host::new();
    let times = host.json(&[
        "next",
        "30 2 * * *",
        "-n",
        "2",
        "--from",
        "2027-03-13T12:00:00Z",
        "--timezone",
        "America/New_York",
    ]);
    assert_eq!(
        times,
        json!(["2027-03-14T03:00:00-04:00", "2027-03-15T02:30:00-04:00"])
    );
    assert_eq!(host.json(&["next", "0 0 30 2 *"]), json!([]));
    assert_eq!(
        host.fails(&["next", "61 * * * *"]),
        (
            1,
            "error: bad minute `61`: write a number from 0 to 59\n".into()
        )
    );

    host.write(JOBS, "[job.a]\nschedule = 'H H H H *'\ncommand = 'true'\n");
    host.start();
    let due = host.json(&["list"])[0]["next"]
        .as_str()
        .unwrap()
        .replace('Z', "+00:00");
    assert_eq!(
        [
            &host.json(&["next", "H H H H *", "--job", "a"])[0],
            &host.json(&["next", "--job", "a"])[0]
        ],
        [&due, &due]
    );
}

#[test]
fn a_root_too_deep_for_a_socket_address_works() {
    let host = Host::new();
    let deep = host.path(&"deep/".repeat(30));
    let mut daemon = host
        .command(CRONWARD)
        .arg("--root")
        .arg(&deep)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    until("it answers", || {
        host.ctl(&["--root", deep.to_str().unwrap(), "status"])
            .status
            .success()
    });
    daemon.kill().and_then(|()| daemon.wait()).unwrap();
}
