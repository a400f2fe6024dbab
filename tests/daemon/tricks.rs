//! Ways other than a plain request in which a user might get at root or at others.

use crate::access::{Who::*, call, connect, replies};
use crate::crashes::{audit, every_second};
use crate::harness::*;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use cronward::job::Outcome;
use nix::sys::stat::Mode;
use serde_json::json;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[test]
fn links_and_fifos_give_a_user_nothing_that_they_could_not_read() {
    if skipped_without_root() {
        return;
    }
    let host = Host::started(&manual("plain", "echo fine", ""));
    host.write("private/secret", "S=s3cret\n");
    host.chmod("private/secret", 0o600);
    host.chmod("private", 0o700);
    let (secret, own) = (host.path("private/secret"), |name: &str| {
        host.path("out").join(name)
    });
    symlink(&secret, own("symlink"))
        .and(symlink(host.path("private"), own("folder")))
        .and(fs::hard_link(&secret, own("hardlink")))
        .unwrap();
    nix::unistd::mkfifo(&own("fifo"), Mode::from_bits_truncate(0o666)).unwrap();
    ["symlink", "folder"]
        .into_iter()
        .for_each(|link| std::os::unix::fs::lchown(own(link), Some(NOBODY), None).unwrap());

    for (key, name) in [
        ("env_files", "symlink"),
        ("env_files", "hardlink"),
        ("env_files", "fifo"),
        ("directory", "folder"),
    ] {
        // As their own job, and as one that root has pointed at a folder of theirs.
        call(
            &host,
            Owner,
            "Add",
            &json!({ "name": "a", "settings": { "schedule": "@manual", "command": "echo $S; ls", key: own(name) } }),
        );
        host.write(
            "etc/cronward/jobs.d/a.toml",
            &manual(
                "a",
                "echo $S; ls",
                &format!("user = 'nobody'\n{key} = {:?}", own(name)),
            ),
        );
        host.ok(&["reload"]);
        for job in ["user/nobody/a", "a"] {
            host.ok(&["trigger", job]);
            let run = host.ended(job);
            assert!(
                run.outcome == Outcome::Failure && run.started.is_none(),
                "{key} {name}: {run:?}"
            );
        }
    }

    for name in ["symlink", "hardlink", "fifo"] {
        let table = host.path("var/spool/cron/crontabs/nobody");
        fs::create_dir_all(table.parent().unwrap())
            .and(fs::rename(own(name), &table))
            .unwrap();
        let _ = (name == "fifo").then(|| chown(&table, Some(NOBODY), None));
        host.ctl(&["reload"]);
        let mut told = ["GetCrontab", "Status", "List"]
            .map(|method| call(&host, Owner, method, &json!({})))
            .concat();
        fs::rename(&table, own(name)).unwrap();

        host.write(
            "etc/cronward/jobs.d/c.toml",
            &format!("[calendar.c]\nexclude_ics = {:?}\n", own(name)),
        );
        host.fails(&["reload"]);
        told += &(host.ok(&["status"]) + &host.read("log"));
        assert!(!told.contains("s3cret"), "{name}: {told}");
    }
    assert_eq!(host.ok(&["trigger", "-w", "plain"]), "fine\n");
}

#[test]
fn a_users_variables_reach_only_their_job() {
    if skipped_without_root() {
        return;
    }
    let host = Host::started("");
    // Each program that gets these leaves a file, as it would load what LD_PRELOAD names.
    let table = format!(
        "LD_DEBUG=libs\nLD_DEBUG_OUTPUT={}\n0 0 29 2 * echo words\n",
        host.path("out/loader").display()
    );
    call(
        &host,
        Owner,
        "SetCrontab",
        &json!({ "text": STANDARD.encode(table) }),
    );
    host.ok(&["reload"]);
    host.ok(&["trigger", "-w", "crontab/nobody:*"]);
    let files = |start: &str| {
        Vec::from_iter(
            fs::read_dir(host.path("out"))
                .unwrap()
                .flatten()
                .filter(|file| file.file_name().to_string_lossy().starts_with(start)),
        )
    };
    until("the output is mailed", || files("mail").len() == 1);
    assert_eq!(
        Vec::from_iter(
            files("loader")
                .iter()
                .map(|file| file.metadata().unwrap().uid())
        ),
        [NOBODY]
    );
}

#[test]
fn idle_slow_and_oversized_requests_leave_root_and_the_jobs_alone() {
    if skipped_without_root() {
        return;
    }
    let host = Host::started(&every_second("steady"));
    let (is_over, before) = (AtomicBool::new(false), private_memory(host.pid()));
    let huge = format!(
        "{}\0",
        json!({ "method": "io.cronward.List", "parameters": { "jobs": vec!["a"; 700_000] } })
    );
    let busy = format!("{}\0", json!({ "method": "io.cronward.Status" })).repeat(2000);
    let pester = |bytes: &[u8], reads: bool| {
        while !is_over.load(Relaxed) {
            let mut stream = connect(&host, Owner);
            stream
                .set_write_timeout(Some(std::time::Duration::from_secs(1)))
                .and(stream.set_read_timeout(stream.write_timeout().unwrap()))
                .unwrap();
            let _ = stream.write_all(bytes);
            replies(stream).take(if reads { 2000 } else { 1 }).count();
        }
    };
    std::thread::scope(|scope| {
        let unfinished = &huge.as_bytes()[..huge.len() - 1];
        for (bytes, reads) in [
            (&b""[..], true),
            (b"{\"method\"", true),
            (unfinished, true),
            (huge.as_bytes(), true),
            (busy.as_bytes(), true),
            (busy.as_bytes(), false),
        ]
        .repeat(5)
        {
            scope.spawn(move || pester(bytes, reads));
        }
        let mut most = 0;
        let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            until("the job has run on", || {
                most = most.max(private_memory(host.pid()));
                host.history("steady").len() >= 6
            })
        }));
        is_over.store(true, Relaxed);
        assert!(served.is_ok() && most < before + (150 << 20), "{most}");
    });
    assert!(audit(&host, "steady") >= 5);

    let stream = connect(&host, Other);
    (&stream).write_all(huge.as_bytes()).unwrap();
    assert_eq!(
        replies(stream).next().unwrap()["parameters"]["message"],
        "a call can be at most 131072 bytes long"
    );
}
