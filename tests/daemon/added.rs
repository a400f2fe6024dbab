//! Jobs that are made at run time.

use crate::harness::*;

#[test]
fn an_added_job_is_stored_changed_whole_or_not_at_all_and_removed() {
    let mut host = Host::started("");
    let add = [
        "add",
        "a",
        "--schedule",
        "@manual",
        "--set",
        "timeout=1h",
        "--json",
        "--",
        "echo",
        "$OUT \"'\n",
    ];
    assert!(
        host.ok(&add).contains("\"changed\": true") && host.ok(&add).contains("\"changed\": false")
    );
    for (bad, why) in [
        ("retry={attempts=0}", "bad `retry`"),
        ("pool=db", "there is no pool `db`"),
        ("tmeout=1h", "did you mean `timeout`"),
    ] {
        assert!(
            host.fails(&["add", "a", "-s", "@daily", "--set", bad, "--", "false"])
                .1
                .contains(why)
        );
    }
    assert!(
        host.fails(&["add", "../a", "-s", "@daily", "--", "false"])
            .1
            .contains("not a valid name")
    );
    host.crash();
    assert_eq!(host.ok(&["trigger", "-w", "a"]), "$OUT \"'\n\n");
    host.ok(&["check"]);

    host.ok(&["add", "a", "-s", "@manual", "--", "basename $OUT"]);
    assert_eq!(host.ok(&["trigger", "-w", "a"]), "out\n");
    host.ok(&["add", "b", "--set", "after={a='any'}", "--", "true"]);
    assert!(
        host.ok(&["list"]).contains("after a")
            && host.fails(&["remove", "a"]).1.contains("b runs after a")
    );
    host.ok(&["remove", "b"]);
    host.ok(&["remove", "a"]);
    host.crash();
    assert!(host.names().is_empty() && host.fails(&["remove", "a"]).1.contains("has been added"));
}

#[test]
fn a_file_wins_a_clash() {
    let host = Host::started("");
    host.ok(&["add", "a", "-s", "@manual", "--", "echo added"]);
    host.write(JOBS, &manual("a", "echo file", ""));
    assert!(
        host.ok(&["reload"])
            .contains("a file defines one of that name")
    );
    assert!(
        host.fails(&["add", "a", "-s", "@manual", "--", "true"])
            .1
            .contains("edit that file")
    );
    assert_eq!(host.ok(&["trigger", "-w", "a"]), "file\n");

    host.write(JOBS, "");
    host.ok(&["reload"]);
    assert_eq!(host.ok(&["trigger", "-w", "a"]), "added\n");
    host.write(JOBS, &manual("a", "echo file", ""));
    host.ok(&["reload"]);
    host.ok(&["remove", "a"]);
    assert_eq!(host.ok(&["trigger", "-w", "a"]), "file\n");
    assert!(host.fails(&["remove", "a"]).1.contains("edit that file"));
}

#[test]
fn one_added_with_rm_goes_after_its_last_run_and_leaves_its_history() {
    let host = Host::started("");
    host.ok(&[
        "add",
        "a",
        "--rm",
        "-s",
        "@every 1s",
        "--set",
        "max_runs=2",
        "--",
        "echo x >>$OUT/a",
    ]);
    until("it is gone", || host.names().is_empty());
    assert_eq!(
        (host.read("out/a").as_str(), host.ended("a").exit_code),
        ("x\nx\n", Some(0))
    );
}

#[test]
fn a_users_job_can_do_nothing_that_their_crontab_could_not() {
    if skipped_without_root() {
        return;
    }
    let host = Host::started(&(manual("system", "true", "") + "[alert.ops]\nmail = 'ops'\n"));
    let as_nobody = |arguments: &[&str]| {
        let output = host
            .as_user(NOBODY, CRONCTL)
            .args(arguments)
            .output()
            .unwrap();
        text(&[output.stdout, output.stderr].concat())
    };
    let add = |setting: &str| {
        as_nobody(&[
            "add",
            "a",
            "-s",
            "@manual",
            "--set",
            setting,
            "--",
            "echo $(id -u) $OUT$SECRET",
        ])
    };
    for setting in [
        "user=root",
        "group=root",
        "systemd={}",
        "nice=-5",
        "priority=9",
        "pam=false",
        "limits={nofile=99}",
        "alerts=['ops']",
    ] {
        assert!(add(setting).contains("only root may set"), "{setting}");
    }
    assert!(add("after={system='any'}").contains("`user/nobody/system`, but there is no such job"));
    assert!(as_nobody(&["remove", "system"]).contains("has been added"));
    assert!(
        as_nobody(&["pause", "--all"]).contains("only root")
            && as_nobody(&["alert", "test", "ops"]).contains("only root")
    );

    host.write("etc/secret", "SECRET=leaked\n");
    host.chmod("etc/secret", 0o600);
    assert!(add(&format!("env_files={}", host.path("etc/secret").display())).contains("stored"));
    assert!(as_nobody(&["trigger", "-w", "user/nobody/a"]).contains("Permission denied"));
    add("timeout=1m");
    assert_eq!(as_nobody(&["trigger", "-w", "a"]), "65534\n");

    host.write("etc/cron.deny", "nobody\n");
    assert!(add("timeout=2m").contains("cron.deny"));
    host.ok(&["remove", "user/nobody/a"]);
    assert_eq!(host.names(), ["system"]);
}
