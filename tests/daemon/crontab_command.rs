//! `crontab`, and the tools of `cronctl` for tables.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::{Command, Stdio};

use crate::cases::cases;
use crate::crontabs::{host_in, me};
use crate::harness::*;

/// The exit status, standard output and standard error.
pub type Said = (i32, String, String);

pub fn feed(command: &mut Command, input: &str) -> Said {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    let output = child.wait_with_output().unwrap();
    (
        output.status.code().unwrap(),
        text(&output.stdout),
        text(&output.stderr),
    )
}

pub fn crontab(host: &Host, arguments: &str, input: &str) -> Said {
    feed(
        host.command(CRONTAB).args(arguments.split_whitespace()),
        input,
    )
}

fn said(status: i32, output: &str, error: &str) -> Said {
    (status, output.into(), error.into())
}

#[test]
fn every_recorded_table_gets_its_verdict_in_both_dialects() {
    let (debian, cronie) = (host_in("debian"), host_in("cronie"));
    for case in cases("syntax") {
        let table = case["crontab"].as_str().unwrap();
        // How people save files, and a length that only Debian's cron limits.
        let is_forgiven = table.starts_with('\u{feff}')
            || !table.ends_with('\n')
            || table.len() > 999
            || table.lines().any(|line| line.trim().ends_with('='));
        let debians = case["stderr"]
            .as_str()
            .unwrap()
            .lines()
            .next()
            .map(|line| line.rsplit(": ").next().unwrap());
        // Only root may begin a line with a dash, and the case was recorded as a user.
        let cronies = case["cronie_daemon_errors"][0]
            .as_str()
            .filter(|_| !(table.starts_with('-') && me() == "root"));

        for (host, error) in [(&debian, debians), (&cronie, cronies)] {
            let (status, _, message) = crontab(host, "-", table);
            match error.filter(|_| !is_forgiven) {
                None => assert_eq!(status, 0, "{table:?}: {message}"),
                Some(error) => {
                    let is_crons = message.starts_with(&format!("\"-\":1: {error}\n"))
                        && message.ends_with("\nerrors in crontab file, can't install.\n");
                    assert!(status == 1 && is_crons, "{table:?}: {message}");
                }
            }
        }
    }
}

#[test]
fn it_installs_lists_and_removes_with_no_daemon_in_crons_words() {
    let (host, table, none) = (
        Host::new(),
        "# mine\n5 4 * * * true\n",
        format!("no crontab for {}\n", me()),
    );
    assert_eq!(
        [crontab(&host, "-l", ""), crontab(&host, "-r", "")],
        [said(1, "", &none), said(1, "", &none)]
    );
    assert_eq!(crontab(&host, "", table), said(0, "", ""));
    assert_eq!(crontab(&host, "-", "bad\n").0, 1);
    assert_eq!(
        crontab(&host, "-n -", "@daily x\n"),
        said(
            0,
            "",
            "The syntax of the crontab file was successfully checked.\n"
        )
    );
    assert_eq!(
        crontab(&host, "/nonexistent", ""),
        said(1, "", "/nonexistent: No such file or directory\n")
    );
    assert_eq!(
        crontab(&host, &format!("-l -u {}", me()), ""),
        said(0, table, "")
    );
    assert_eq!(
        crontab(&host, "-u no-such-user -l", ""),
        said(1, "", "crontab:  user `no-such-user' unknown\n")
    );
    assert!(
        crontab(&host, "-l -r", "")
            .2
            .starts_with("crontab: usage error: only one operation permitted\n")
    );

    // Debian's crontab hides three lines, and would otherwise eat the user's.
    let stored = format!("var/spool/cron/crontabs/{}", me());
    assert_eq!(
        (
            host.read(&stored).lines().nth(3),
            host.path(&stored).metadata().unwrap().mode() & 0o7777
        ),
        (Some("# mine"), 0o600)
    );

    let question = format!("crontab: really delete {}'s crontab? (y/n) ", me());
    assert_eq!(
        [crontab(&host, "-i -r", "n\n"), crontab(&host, "-l", "")],
        [said(0, &question, ""), said(0, table, "")]
    );
    assert_eq!(
        [crontab(&host, "-ir", "y\n"), crontab(&host, "-l", "")],
        [said(0, &question, ""), said(1, "", &none)]
    );
    assert_eq!(crontab(&host, "--previous", ""), said(0, table, ""));

    assert_eq!(
        [crontab(&host, "-", ""), crontab(&host, "-l", "")],
        [said(0, "", ""), said(0, "", "")]
    );
    crontab(&host, "-", "\u{feff}@daily no newline");
    assert_eq!(
        [
            crontab(&host, "-l", "").1,
            crontab(&host, "--previous", "").1
        ],
        ["@daily no newline\n", table]
    );

    fs::remove_file(host.path(&stored))
        .and(fs::create_dir(host.path(&stored)))
        .unwrap();
    assert_eq!(
        crontab(&host, "-l", "").0,
        2,
        "a script would take 1 for an empty table"
    );
}

#[test]
fn a_failed_or_concurrent_edit_loses_no_text() {
    let host = Host::new();
    let edit = |script: &str| {
        host.write("editor", script);
        let editor = format!("sh {:?}", host.path("editor"));
        feed(
            host.command(CRONTAB)
                .arg("-e")
                .env("VISUAL", editor)
                .env("EDITOR", "false")
                .env("TMPDIR", host.path("out")),
            "",
        )
    };
    crontab(&host, "-", "@daily one\n");
    assert_eq!(edit("true"), said(0, "", "No modification made\n"));
    assert_eq!(
        edit("sed -i s/one/two/ $1"),
        said(0, "", "crontab: installing new crontab\n")
    );
    assert_eq!(
        (
            edit("false").0,
            fs::read_dir(host.path("out")).unwrap().count()
        ),
        (1, 0)
    );

    let concurrent = format!("echo '@daily mine' >>$1; echo '@daily theirs' | '{CRONTAB}' -");
    for (script, left, table) in [
        ("echo oops >>$1", "oops", "two"),
        ("echo '@daily x' >>$1; false", "@daily x", "two"),
        (&concurrent, "@daily mine", "theirs"),
    ] {
        let (status, _, message) = edit(script);
        let copy = message.trim_end().rsplit_once("edits left in ").unwrap().1;
        assert_eq!(
            (status, fs::read_to_string(copy).unwrap()),
            (1, format!("@daily two\n{left}\n"))
        );
        assert_eq!(crontab(&host, "-l", "").1, format!("@daily {table}\n"));
    }
}

#[test]
fn a_user_reaches_their_own_table_and_jobs_through_the_daemon_and_no_one_elses() {
    if skipped_without_root() {
        return;
    }
    let mut host = Host::new();
    crontab(&host, "-u daemon -", "@yearly echo s3cret\n");
    let as_nobody = |host: &Host, program, arguments: &str, input: &str| {
        feed(
            host.as_user(NOBODY, program).args(arguments.split(' ')),
            input,
        )
    };

    // It waits for the daemon.
    let mut early = host
        .as_user(NOBODY, CRONTAB)
        .arg("-l")
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    host.start();
    assert_eq!(early.wait().unwrap().code(), Some(1));

    assert_eq!(
        as_nobody(&host, CRONTAB, "-", "@yearly id -u\n"),
        said(0, "", "")
    );
    assert_eq!(
        as_nobody(&host, CRONTAB, "-l", ""),
        said(0, "@yearly id -u\n", "")
    );
    assert_eq!(
        as_nobody(&host, CRONTAB, "-u daemon -l", ""),
        said(1, "", "must be privileged to use -u\n")
    );
    assert!(
        as_nobody(&host, CRONTAB, "-", &"#".repeat((1 << 20) + 1))
            .2
            .contains("table too large")
    );
    assert_eq!(
        host.path("var/spool/cron/crontabs/nobody")
            .metadata()
            .unwrap()
            .uid(),
        NOBODY
    );

    host.ok(&["reload"]);
    assert_eq!(
        as_nobody(&host, CRONCTL, "trigger -w *", ""),
        said(0, "65534\n", "")
    );
    host.ok(&["trigger", "-w", "crontab/daemon:*"]);
    for line in [
        "list --json",
        "history --json",
        "status --json",
        "logs 2",
        "show *",
    ] {
        let (_, output, error) = as_nobody(&host, CRONCTL, line, "");
        assert!(
            !format!("{output}{error}").contains("s3cret") && !output.contains("crontab/daemon"),
            "{line}: {output}"
        );
    }

    host.write("etc/cron.deny", "nobody\nroot\n");
    let denied = "You (nobody) are not allowed to use this program (crontab)\nSee crontab(1) for more information\n";
    assert_eq!(
        [
            as_nobody(&host, CRONTAB, "-l", ""),
            as_nobody(&host, CRONTAB, "-", "")
        ],
        [said(1, "", denied), said(1, "", denied)]
    );
    assert_eq!(
        crontab(&host, "-u nobody -l", ""),
        said(1, "", "The user nobody cannot use this program (crontab)\n")
    );
    assert_eq!(
        (crontab(&host, "-l", "").2.as_str(), host.names().len()),
        ("no crontab for root\n", 2)
    );
}

#[test]
fn a_writer_whose_daemon_has_gone_does_not_try_the_next_one() {
    if skipped_without_root() {
        return;
    }
    let mut host = Host::new();
    crontab(&host, "-u nobody -", "@daily precious\n");
    host.chmod("out", 0o1777);
    host.start();
    let mut writer = host
        .as_user(NOBODY, CRONTAB)
        .arg("-")
        .env("TMPDIR", host.path("out"))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // More than a pipe holds, so once this returns the writer is reading, and has connected.
    writer
        .stdin
        .as_mut()
        .unwrap()
        .write_all("# padding\n".repeat(20_000).as_bytes())
        .unwrap();

    host.stop(nix::sys::signal::Signal::SIGKILL);
    host.start();
    let output = writer.wait_with_output().unwrap();
    let message = text(&output.stderr);
    let saved = message.trim_end().rsplit_once("input left in ").unwrap().1;
    let saved = fs::metadata(saved).unwrap();
    assert_eq!(
        (output.status.code(), saved.len(), saved.mode() & 0o777),
        (Some(2), 200_000, 0o600)
    );
    assert_eq!(crontab(&host, "-u nobody -l", "").1, "@daily precious\n");
}

#[test]
fn check_and_migrate_take_either_kind_of_table() {
    let host = Host::new();
    let ctl = |arguments: &str, input: &str| {
        feed(host.command(CRONCTL).args(arguments.split(' ')), input)
    };
    assert_eq!(
        ["check --crontab -", "check --cron-d -"]
            .map(|line| ctl(line, "@daily no-such-user x\n").0),
        [0, 1]
    );
    assert_eq!(
        ["debian", "cronie"].map(|dialect| ctl(
            &format!("check --crontab --dialect {dialect} -"),
            "0 0 * * 1#2 x\n"
        )
        .0),
        [0, 1]
    );

    let (status, toml, _) = ctl(
        "migrate --cron-d -",
        &format!("# why\nV=a b\n@yearly {} echo \"$V\" 5\\%; cat%in\n", me()),
    );
    assert!(
        status == 0 && toml.starts_with("# why\n[job.echo]\n"),
        "{toml}"
    );
    assert_eq!(
        Host::started(&toml).ok(&["trigger", "-w", "echo"]),
        "a b 5%\nin\n"
    );
    assert_eq!(ctl("migrate -", "bad\n").0, 1);
}
