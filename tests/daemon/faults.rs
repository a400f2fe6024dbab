//! Promise 5: jobs go on while the disk, the databases, the name service or the host's resources fail.

use std::fs;
use std::process::Command;

use cronward::job::Outcome;
use nix::sys::signal::Signal::{SIGALRM, SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use serde_json::json;

use crate::crashes::{audit, every_second, keepers};
use crate::crontabs::{TABLE, line, name_of};
use crate::harness::*;

const STATE: &str = "var/lib/cronward/state.db";

fn troubles(host: &Host) -> String {
    host.json(&["status"])["degraded"].to_string()
}

fn until_runs(host: &Host, job: &str, more: usize) {
    let count = || host.read(&format!("out/{job}")).lines().count();
    let wanted = count() + more;
    until("the job runs on", || count() >= wanted);
}

/// A stopped host with a job that runs, one that is paused, and one whose file has broken since.
fn host_with_a_past() -> Host {
    let mut host =
        Host::started(&(every_second("a") + &every_second("paused") + "paused = false\n"));
    host.write("etc/cronward/jobs.d/b.toml", &every_second("b"));
    host.ok(&["reload"]);
    host.ok(&["pause", "paused"]);
    host.write("etc/cronward/jobs.d/b.toml", "[job.b");
    host.ok(&["wait", "paused"]);
    host.write("out/paused", "");
    until_runs(&host, "b", 1);
    host.stop(SIGTERM);
    host
}

#[track_caller]
fn assert_goes_on_as_before(host: &Host) {
    until_runs(host, "a", 2);
    until_runs(host, "b", 1);
    assert_eq!(host.read("out/paused"), "");
}

#[test]
fn a_damaged_control_state_is_kept_and_said_and_comes_back_from_its_copy() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        Vec::clear,
        |bytes| bytes[..100].fill(b'x'),
        |bytes| bytes[4096..].fill(0xff),
    ];
    in_parallel(damages, |damage| {
        let mut host = host_with_a_past();
        // A copy that is behind must not make a due time open again.
        let old_copy = fs::read(host.path("var/lib/cronward/state.db.copy")).unwrap();
        host.start();
        until_runs(&host, "a", 2);
        host.stop(SIGTERM);
        let mut bytes = fs::read(host.path(STATE)).unwrap();
        damage(&mut bytes);
        fs::write(host.path(STATE), &bytes).unwrap();
        fs::write(host.path("var/lib/cronward/state.db.copy"), old_copy).unwrap();

        host.start();
        assert_goes_on_as_before(&host);
        host.crash();
        until("it is still said", || troubles(&host).contains("damaged"));
        let aside = troubles(&host)
            .rsplit(' ')
            .next()
            .unwrap()
            .trim_end_matches(['"', ']'])
            .to_owned();
        assert!(fs::read(aside).unwrap() == bytes);
        assert!(
            host.read("log")
                .contains("error: the control state was damaged")
        );
        assert_goes_on_as_before(&host);
        assert!(audit(&host, "a") >= 5);
    });
}

#[test]
fn damage_under_a_running_daemon_costs_nothing() {
    let mut host = host_with_a_past();
    host.start();
    until("the damage is found", || {
        for file in [STATE, "var/lib/cronward/state.db-wal"] {
            let file = fs::File::options().write(true).open(host.path(file));
            let _ = file.and_then(|file| {
                std::os::unix::fs::FileExt::write_all_at(
                    &file,
                    &vec![0xff; file.metadata()?.len() as usize],
                    0,
                )
            });
        }
        host.ctl(&["trigger", "paused"]);
        host.ctl(&["pause", "paused", "--hold", "more"]);
        host.ctl(&["resume", "paused", "--hold", "more"]);
        troubles(&host).contains("control state") && troubles(&host).contains("damaged")
    });
    host.ok(&["pause", "paused"]);
    host.crash();
    assert_eq!(host.json(&["list", "paused"])[0]["paused"], true);
    assert!(audit(&host, "a") >= 1);
}

#[test]
fn a_history_that_is_damaged_or_from_a_later_release_stops_no_job() {
    // The format version is the four bytes from 60 on.
    in_parallel(
        [(0, "damaged"), (63, "later release")],
        |(offset, words)| {
            let (mut host, history) = (host_with_a_past(), "var/lib/cronward/history.db");
            let mut bytes = fs::read(host.path(history)).unwrap();
            bytes[offset] = 99;
            fs::write(host.path(history), &bytes).unwrap();

            host.start();
            assert_goes_on_as_before(&host);
            assert!(troubles(&host).contains(words) && !host.history("a").is_empty());
            host.stop(SIGTERM);
            let mut files = fs::read_dir(host.path("var/lib/cronward")).unwrap();
            assert!(
                files.any(|file| fs::read(file.unwrap().path()).is_ok_and(|kept| kept == bytes))
            );
        },
    );
}

#[test]
fn on_a_read_only_disk_pauses_hold_and_the_history_catches_up() {
    if skipped_without_namespaces() {
        return;
    }
    let mut host = host_with_a_past();
    let state = host.path("var/lib/cronward");
    host.start_after(&format!("mount --bind -o ro {state:?} {state:?}"));
    assert_goes_on_as_before(&host);
    assert!(troubles(&host).contains("not being stored"));

    host.inside(&format!("mount -o remount,bind,rw {state:?}"));
    until("the daemon has recovered", || troubles(&host) == "[]");
    host.crash();
    assert_goes_on_as_before(&host);
    assert!(audit(&host, "a") >= 5);
}

#[test]
fn a_disk_that_fills_up_under_load_loses_no_run_even_to_a_crash() {
    if skipped_without_namespaces() {
        return;
    }
    let mut host = Host::new();
    host.write(
        JOBS,
        &String::from_iter((0..20).map(|job| every_second(&format!("j{job}")))),
    );
    let state = host.path("var/lib/cronward");
    host.start_after(&format!(
        "mkdir -p {state:?} && mount -t tmpfs -o size=6m none {state:?}"
    ));
    let namespace = fs::File::open(format!("/proc/{}/ns/mnt", host.pid())).unwrap();
    host.inside(&format!("cat /dev/zero >{state:?}/filler; true"));
    until("the room that was set aside is used up", || {
        troubles(&host).contains("not being stored")
    });

    host.stop(SIGKILL);
    let enter = format!(
        "--mount=/proc/{}/fd/{}",
        std::process::id(),
        std::os::fd::AsRawFd::as_raw_fd(&namespace)
    );
    host.start_with(host.command("nsenter").args([&enter, CRONWARD]));
    until_runs(&host, "j0", 2);
    host.inside(&format!("rm {state:?}/filler"));
    until("the daemon has recovered", || troubles(&host) == "[]");
    assert!((0..20).all(|job| audit(&host, &format!("j{job}")) >= 2));
}

#[test]
fn with_too_few_descriptors_or_processes_runs_wait_and_none_is_lost() {
    if skipped_without_root() {
        return;
    }
    in_parallel(
        [("--nofile=64", 60_101), ("--nproc=24", 60_102)],
        |(limit, uid)| {
            let mut host = Host::new();
            let job = |job| {
                format!("[job.j{job}]\nschedule = '@reboot'\ncommand = ['/bin/sleep', '0.3']\n")
            };
            host.write(JOBS, &String::from_iter((0..40).map(job)));
            host.as_user(uid, env!("CARGO_BIN_EXE_cronward-keeper"));
            host.as_user(uid, CRONWARD);
            assert!(
                Command::new("chown")
                    .args(["-R", &uid.to_string()])
                    .arg(host.path(""))
                    .status()
                    .unwrap()
                    .success()
            );
            host.start_with(
                host.as_user(uid, "/usr/bin/prlimit")
                    .arg(limit)
                    .arg(host.path("cronward")),
            );

            let outcomes = || {
                Vec::from_iter(
                    host.history("j*")
                        .iter()
                        .map(|run| (run.outcome, run.reason.clone())),
                )
            };
            until("all have ended", || {
                outcomes().iter().all(|(outcome, _)| outcome.is_final())
            });
            assert_eq!(outcomes(), vec![(Outcome::Success, None); 40], "{limit}");
            assert!(host.read("log").contains("the host is short of"), "{limit}");
            until("it has recovered", || troubles(&host) == "[]");
        },
    );
}

#[test]
fn while_the_name_service_hangs_local_users_jobs_run_and_root_is_served() {
    if skipped_without_namespaces() {
        return;
    }
    let mut host = Host::new();
    let (hang, module) = (host.path("out/hang"), host.path("module.so"));
    let source = format!(
        "#include <unistd.h>\nstatic int hang(void) {{ while (!access({hang:?}, F_OK)) usleep(20000); return 0; }}\n\
         int _nss_compat_initgroups_dyn(void) {{ return hang(); }}\nint _nss_compat_getpwnam_r(void) {{ return hang(); }}\n\
         int _nss_compat_getgrnam_r(void) {{ return hang(); }}\n"
    );
    host.write("module.c", &source);
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .args([&module, &host.path("module.c")])
            .status()
            .unwrap()
            .success()
    );
    host.write(
        "nsswitch.conf",
        "passwd: files compat\ngroup: files compat\n",
    );
    host.write("out/hang", "");
    host.write(
        JOBS,
        &(manual("local", "id -un", "user = 'nobody'")
            + &manual("remote", "true", "user = 'far-away'")),
    );
    let (settings, library) = (
        host.path("nsswitch.conf"),
        "$(ldconfig -p | sed -n 's/.*libnss_compat.so.2 .*=> //p' | head -n 1)",
    );
    host.start_after(&format!(
        "mount --bind {settings:?} /etc/nsswitch.conf && mount --bind {module:?} {library}"
    ));

    host.ok(&["trigger", "remote"]);
    assert_eq!(host.ok(&["trigger", "-w", "local"]), "nobody\n");
    assert!(troubles(&host).contains("name service does not answer"));
    assert_eq!(host.history("remote")[0].outcome, Outcome::Running);

    fs::remove_file(hang).unwrap();
    assert_eq!(host.ended("remote").outcome, Outcome::Failure);
    host.ok(&["trigger", "-w", "local"]);
    assert_eq!(troubles(&host), "[]");
}

#[test]
fn when_pam_hangs_roots_line_runs_without_it_and_no_other_job_waits() {
    if skipped_without_root() {
        return;
    }
    let mut host = Host::new();
    let (hang, out) = (host.path("hang"), host.path("out"));
    host.write(
        "hang",
        &format!(
            "#!/bin/sh\nOUT={out:?}\necho $PPID >>$OUT/keepers\n{}\n",
            await_file("mended")
        ),
    );
    host.chmod("hang", 0o755);
    host.write("etc/pam.d/cronward", &format!("auth required pam_permit.so\naccount required pam_exec.so {}\nsession required pam_permit.so\n", hang.display()));
    host.write(
        TABLE,
        &(line("echo root") + "0 0 30 2 * nobody echo other\n"),
    );
    host.write(JOBS, &manual("plain", "echo fine", ""));
    host.start();

    // As the keeper's own alarm would after a minute.
    let give_up = |nth: usize| {
        signal(
            until_some("a keeper is in PAM", || {
                host.read("out/keepers").lines().nth(nth)?.parse().ok()
            }),
            SIGALRM,
        )
    };
    let [root, other] = ["echo root", "echo other"].map(|command| name_of(&host, command));
    host.ok(&["trigger", &root]);
    assert_eq!(host.ok(&["trigger", "-w", "plain"]), "fine\n");
    give_up(0);
    let run = host.ended(&root);
    assert!(run.outcome == Outcome::Success && run.reason.unwrap().contains("without PAM"));

    host.ok(&["trigger", &other]);
    (1..3).for_each(give_up);
    assert_eq!(
        host.ended(&other).reason.unwrap(),
        "it did not start: PAM hung or crashed"
    );
    assert!(troubles(&host).contains("PAM hangs"));

    host.write("out/mended", "");
    assert_eq!(host.ok(&["trigger", "-w", &other]), "other\n");
    assert_eq!(troubles(&host), "[]");
    until("no keeper is left", || keepers(&host).is_empty());
}

#[test]
fn a_change_is_seen_though_inotify_overflowed() {
    let host = Host::started(&manual("a", "true", ""));
    let room: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    host.ok(&["reload"]);
    signal(host.pid(), SIGSTOP);
    // These matter to nobody, so only the overflow can tell of the change that follows.
    for event in 0..room + 10 {
        fs::write(host.path(["etc/one", "etc/other"][event % 2]), "").unwrap();
    }
    host.write(JOBS, &manual("b", "true", ""));
    signal(host.pid(), SIGCONT);
    until("the change is in force", || host.names() == ["b"]);
}

#[test]
fn a_file_that_is_mounted_on_its_own_is_followed() {
    if skipped_without_namespaces() {
        return;
    }
    let mut host = Host::new();
    host.write(JOBS, "");
    host.write("out/outside", &manual("a", "true", ""));
    host.start_after(&format!(
        "mount --bind {:?} {:?}",
        host.path("out/outside"),
        host.path(JOBS)
    ));
    for name in ["b", "c"] {
        host.write("out/outside", &manual(name, "true", ""));
        until("the change is in force", || host.names() == [name]);
    }
}

#[test]
fn a_second_daemon_with_a_run_folder_of_its_own_is_kept_off_the_state() {
    let (host, other) = (Host::started(&every_second("a")), Host::new());
    other.write(JOBS, &every_second("a"));
    fs::create_dir_all(other.path("var/lib")).unwrap();
    std::os::unix::fs::symlink(
        host.path("var/lib/cronward"),
        other.path("var/lib/cronward"),
    )
    .unwrap();
    let second = other.command(CRONWARD).output().unwrap();
    assert!(text(&second.stderr).contains("another cronward is already using"));
    assert!(audit(&host, "a") >= 1 && other.read("out/a").is_empty());
}

#[test]
fn the_socket_comes_back_whenever_its_folder_is_removed() {
    let mut host = Host::started("[job.boot]\nschedule = '@reboot'\ncommand = 'true'\n");
    host.ended("boot");
    for _ in 0..2 {
        let _ = fs::remove_dir_all(host.path("run/cronward"));
        until("the daemon answers", || {
            host.ctl(&["status"]).status.success()
        });
    }
    host.crash();
    assert_eq!(
        (
            host.history("boot").len(),
            &host.json(&["status"])["degraded"]
        ),
        (1, &json!([]))
    );
}
