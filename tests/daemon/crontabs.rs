//! Crontabs in the running daemon.

use std::fs;
use std::os::unix::fs::{chown, symlink};

use cronward::job::Outcome;
use nix::unistd::{Uid, User};
use serde_json::{Value, json};

use crate::cases::cases;
use crate::harness::*;

pub const NEVER: &str = "0 0 30 2 *";
pub const TABLE: &str = "etc/cron.d/t";

pub fn me() -> String {
    User::from_uid(Uid::effective())
        .unwrap()
        .expect("the tests need a user with a name")
        .name
}

pub fn host_in(dialect: &str) -> Host {
    let host = Host::new();
    host.settings(&format!("[crontabs]\ndialect = '{dialect}'"));
    host
}

/// A line of a system table that runs only when triggered.
pub fn line(command: &str) -> String {
    format!("{NEVER} {} {command}\n", me())
}

pub fn listed(host: &Host) -> Vec<Value> {
    host.ctl(&["reload"]);
    host.json(&["list"]).as_array().unwrap().clone()
}

/// The commands in force, with a `!` before those that are paused.
pub fn commands(host: &Host) -> Vec<String> {
    let shown = |job: &Value| {
        format!(
            "{}{}",
            if job["paused"] == true { "!" } else { "" },
            job["command"].as_str().unwrap()
        )
    };
    let mut commands: Vec<String> = listed(host).iter().map(shown).collect();
    commands.sort();
    commands
}

pub fn name_of(host: &Host, command: &str) -> String {
    listed(host)
        .iter()
        .find(|job| job["command"] == command)
        .unwrap()["name"]
        .as_str()
        .unwrap()
        .into()
}

/// Runs the one job of a table, waits for its keeper, and takes the mail that it sent.
pub fn mail_of(host: &Host, table: &str) -> Option<String> {
    host.write(TABLE, table);
    host.ctl(&["reload"]);
    host.ctl(&["trigger", "-w", "cron.d/t:*"]);
    until("its keeper has finished", || {
        children(children(host.pid())[0]).is_empty()
    });
    let file = fs::read_dir(host.path("out"))
        .unwrap()
        .flatten()
        .find(|file| file.file_name().to_string_lossy().starts_with("mail"))?;
    let mail = text(&fs::read(file.path()).unwrap());
    fs::remove_file(file.path()).unwrap();
    Some(mail)
}

#[test]
fn every_recorded_schedule_gives_its_times_in_both_dialects() {
    let host = Host::new();
    for (case, dialect) in cases("schedules")
        .iter()
        .flat_map(|case| [(case, "debian"), (case, "cronie")])
    {
        let expected = if dialect == "debian" || case["cronie"] == "same" {
            &case["next"]
        } else {
            &case["cronie"]
        };
        let count =
            expected.as_array().map_or(0, Vec::len) + usize::from(case["until"].is_string());
        let [expression, zone, from] =
            ["expr", "tz", "from"].map(|key| case[key].as_str().unwrap());
        let output = host.ctl(&[
            "next",
            expression,
            "--dialect",
            dialect,
            "--timezone",
            zone,
            "--from",
            from,
            "-n",
            &count.to_string(),
            "--json",
        ]);

        let mut times: Value = serde_json::from_slice(&output.stdout).unwrap();
        if let (Some(times), Some(until)) = (times.as_array_mut(), case["until"].as_str()) {
            times.retain(|time| time.as_str().unwrap() < until);
        }
        assert_eq!(
            &if output.status.success() {
                times
            } else {
                json!("rejected")
            },
            expected,
            "{dialect}: {}",
            case["id"]
        );
    }
}

#[test]
fn every_recorded_table_gives_its_output_in_both_dialects() {
    for dialect in ["debian", "cronie"] {
        let mut host = host_in(dialect);
        host.start();
        for case in cases("commands") {
            host.write(
                "table",
                case["crontab"]
                    .as_str()
                    .unwrap()
                    .replace("* * * * *", NEVER)
                    .as_str(),
            );
            assert!(
                host.command(CRONTAB)
                    .arg(host.path("table"))
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
            host.ok(&["reload"]);

            let cronies = case["cronie"]["stdout"]
                .as_str()
                .filter(|_| dialect == "cronie");
            let expected = cronies
                .or(case["expected_stdout"].as_str())
                .unwrap()
                .replace("alice", &me());
            assert_eq!(
                host.ok(&["trigger", "-w", "crontab/*"]),
                expected,
                "{dialect}: {}",
                case["id"]
            );
        }
    }
}

#[test]
fn a_line_runs_by_itself_at_the_minute_and_is_logged_as_cron_logs_it() {
    let mut host = Host::new();
    host.write(
        "etc/crontab",
        &format!("* * * * * {} : é\tx 5\\% %in\n", me()),
    );
    host.start();
    let run = until_some("it has run", || {
        host.history("etc/crontab:*")
            .pop()
            .filter(|run| run.outcome == Outcome::Success)
    });
    assert_eq!(run.due.secs() % 60, 0);
    until("it is logged", || {
        host.read("log").lines().any(|line| {
            line.contains(" CRON[")
                && line.ends_with(&format!("]: ({}) CMD (: \\303\\251^Ix 5% )", me()))
        })
    });
}

#[test]
fn a_line_gets_crons_environment_and_overrides_but_no_defaults() {
    let mut host = Host::new();
    host.write(
        TABLE,
        &line("env | cut -d= -f1 | grep -vx -e PWD -e SHLVL -e _ | sort | xargs; exit 1"),
    );
    host.write(JOBS, "[override.'cron.d/t:*']\nenv.EXTRA = 'x'\n");
    host.start();
    assert_eq!(
        text(&host.ctl(&["trigger", "-w", "cron.d/t:*"]).stdout),
        "EXTRA HOME LOGNAME PATH SHELL\n"
    );
    assert_eq!(
        (
            host.ended("cron.d/t:*").outcome,
            &host.json(&["status"])["health"]
        ),
        (Outcome::Failure, &json!("healthy"))
    );
    assert!(!host.read("log").contains("EXTRA HOME") && !host.read("log").contains("error"));
}

#[test]
fn output_is_mailed_as_each_cron_mails_it() {
    let (user, uid) = (me(), Uid::effective());
    let mut debian = host_in("debian");
    debian.start();
    let mail = mail_of(&debian, &line("echo out; echo err >&2")).unwrap();
    assert!(mail.starts_with(&format!("-FCronDaemon -i -B8BITMIME -oem {user}\n{uid}\nFrom: root (Cron Daemon)\nTo: {user}\nSubject: Cron <{user}@")), "{mail}");
    assert!(mail.ends_with("> echo out; echo err >&2\nMIME-Version: 1.0\nContent-Type: text/plain; charset=UTF-8\nContent-Transfer-Encoding: 8bit\n\nout\nerr\n"), "{mail}");

    let mail = mail_of(
        &debian,
        &format!(
            "MAILTO=a@x, b@x\nMAILFROM=f@x\nCONTENT_TYPE=a\rBcc: c@x\n{}",
            line("echo x")
        ),
    )
    .unwrap();
    assert!(
        mail.contains("-oem a@x,b@x\n")
            && mail.contains("\nFrom: f@x\nTo: a@x,b@x\n")
            && mail.contains("Type: a Bcc: c@x\n"),
        "{mail}"
    );
    for silent in [
        line("false"),
        format!("MAILTO=\n{}", line("echo x")),
        format!("MAILTO=a@x,-C/tmp/x\n{}", line("echo x")),
    ] {
        assert_eq!(mail_of(&debian, &silent), None, "{silent}");
    }

    let mut cronie = host_in("cronie");
    cronie.start();
    assert_eq!(mail_of(&cronie, &line("-n echo x")), None);
    let mail = mail_of(
        &cronie,
        &format!(
            "MAILFROM=f@x\n{}",
            line("-n (sleep 0.3; echo late) & echo early; false")
        ),
    )
    .unwrap();
    assert!(
        mail.starts_with("-FCronDaemon -i -odi -oem -oi -t -f f@x\n")
            && mail.ends_with("Precedence: bulk\n\nearly\nlate\n"),
        "{mail}"
    );
}

#[test]
fn a_hung_or_failing_mailer_blocks_nothing_and_loses_no_output() {
    let mut host = Host::new();
    let out = host.path("out");
    host.write(
        "usr/sbin/sendmail",
        &format!("#!/bin/sh\nOUT={out:?}; {}; exit 75\n", await_file("go")),
    );
    host.chmod("usr/sbin/sendmail", 0o755);
    host.write(TABLE, &line("seq 100000"));
    host.start();
    for _ in 0..2 {
        assert_eq!(
            host.ok(&["trigger", "-w", "cron.d/t:*"]).lines().count(),
            100_000
        );
        host.ok(&["wait", "cron.d/t:*"]);
    }
    host.write("out/go", "");
    until("the failure is logged", || {
        host.read("log")
            .contains("exit status: 75; the output is in `cronctl logs 2`")
    });
}

#[test]
fn pam_gives_variables_and_limits_and_can_refuse_an_account() {
    if skipped_without_root() {
        return;
    }
    let mut host = Host::new();
    let [environment, limits] =
        ["environment", "limits"].map(|name| host.path(name).display().to_string());
    host.write("environment", "FROM_PAM=yes\nPATH=/loses\n");
    host.write("limits", "nobody - nofile 77\nnobody soft fsize 1000\n");
    let stack = format!(
        "auth required pam_permit.so\naccount required pam_succeed_if.so user != daemon\nsession required pam_env.so conffile=/dev/null envfile={environment}\nsession required pam_limits.so conf={limits}\n"
    );
    host.write("etc/pam.d/cronward", &stack);

    let script = "echo ${FROM_PAM-no} $(ulimit -n) $(id -un)";
    host.write(
        TABLE,
        &format!(
            "{NEVER} nobody {script} $PATH; head -c 3000000 /dev/zero\n{NEVER} daemon refused\n"
        ),
    );
    host.write(
        JOBS,
        &(manual("with", script, "user = 'nobody'\npam = true")
            + &manual("without", script, "user = 'nobody'")),
    );
    host.start();

    let output = host.ok(&[
        "trigger",
        "-w",
        &name_of(&host, &format!("{script} $PATH; head -c 3000000 /dev/zero")),
    ]);
    assert!(output.starts_with("yes 77 nobody /usr/bin:/bin\n") && output.len() > 3_000_000);
    assert_eq!(host.ok(&["trigger", "-w", "with"]), "yes 77 nobody\n");
    assert!(host.ok(&["trigger", "-w", "without"]).starts_with("no "));
    assert!(
        host.fails(&["trigger", "-w", &name_of(&host, "refused")])
            .1
            .contains("PAM refused the account `daemon`")
    );
}

#[test]
fn each_dialect_has_its_rules_for_names_and_modes() {
    for (dialect, expected) in [
        ("debian", &["A_b-9", "m444", "m755"][..]),
        ("cronie", &["A_b-9", "a+b", "a.dpkg-old", "m444"]),
    ] {
        let mut host = host_in(dialect);
        for name in [
            "A_b-9",
            "a+b",
            "a.dpkg-old",
            ".a",
            "#a",
            "a~",
            "a.rpmnew",
            "m444",
            "m755",
            "m646",
        ] {
            host.write(&format!("etc/cron.d/{name}"), &line(name));
            host.chmod(
                &format!("etc/cron.d/{name}"),
                u32::from_str_radix(name.strip_prefix('m').unwrap_or("644"), 8).unwrap(),
            );
        }
        host.start();
        assert_eq!(commands(&host), expected, "{dialect}");
    }
}

#[test]
fn a_users_table_has_to_be_theirs_and_cannot_lead_to_roots_files() {
    if skipped_without_root() {
        return;
    }
    for (dialect, spool) in [
        ("debian", "var/spool/cron/crontabs"),
        ("cronie", "var/spool/cron"),
    ] {
        let mut host = host_in(dialect);
        let table = &format!("{spool}/nobody");
        host.write(&format!("{spool}/no-such-user"), "@yearly orphan\n");
        host.write(JOBS, "[override.'*']\nuser = 'root'\n");
        host.start();
        for (owner, mode, runs) in [
            (NOBODY, 0o600, true),
            (0, 0o600, true),
            (1, 0o600, false),
            (NOBODY, 0o644, dialect == "cronie"),
            (NOBODY, 0o660, false),
        ] {
            host.write(table, "HOME=/\n@yearly id -un\n");
            chown(host.path(table), Some(owner), None).unwrap();
            host.chmod(table, mode);
            assert_eq!(
                commands(&host).len(),
                usize::from(runs),
                "{dialect}: {owner} {mode:o}"
            );
            assert!(!runs || host.ok(&["trigger", "-w", "crontab/nobody:*"]) == "nobody\n");
        }

        host.write("secret", "s3cret\n");
        host.write("home/unused", "");
        chown(host.path("home"), Some(NOBODY), None).unwrap();
        fs::remove_file(host.path(table)).unwrap();
        symlink(host.path("secret"), host.path("home/table"))
            .and(symlink(host.path("home/table"), host.path(table)))
            .unwrap();
        assert!(commands(&host).is_empty() && !host.ok(&["status"]).contains("s3cret"));
        assert_eq!(
            host.command(CRONTAB)
                .args(["-u", "nobody", "-l"])
                .output()
                .unwrap()
                .status
                .code(),
            Some(2)
        );
    }
}
