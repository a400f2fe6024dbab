//! What a job's process gets, and how it ends.

use std::collections::BTreeMap;
use std::os::unix::fs::{chown, symlink};

use cronward::job::Outcome;
use cronward::schedule::Timestamp;

use crate::harness::*;

#[test]
fn a_job_starts_at_its_due_time_and_never_before() {
    let host = Host::started(
        "[job.a]\nschedule = '* * * * * *'\ncommand = ['date', '-u', '+%FT%T.%NZ']\n",
    );
    let runs = until_some("three runs have ended", || {
        let ended: Vec<_> = host
            .history("a")
            .into_iter()
            .filter(|run| run.outcome == Outcome::Success)
            .collect();
        (ended.len() >= 3).then_some(ended)
    });
    for run in runs {
        let printed: Timestamp = host
            .ok(&["logs", &run.id.to_string()])
            .trim()
            .parse()
            .unwrap();
        assert!(
            run.due == run.due.whole_second()
                && run.due <= run.started.unwrap()
                && run.started.unwrap() <= printed,
            "{run:?}"
        );
        assert!(
            printed <= run.ended.unwrap()
                && run.peak_memory_bytes > Some(0)
                && run.cpu_seconds.is_some(),
            "{run:?}"
        );
    }
}

#[test]
fn a_job_inherits_nothing_from_the_daemon() {
    let mut host = Host::new();
    let argv = |name, argv| format!("[job.{name}]\nschedule = '@manual'\ncommand = {argv}\n");
    let jobs = [
        argv("env", "['env']"),
        argv(
            "signals",
            "['grep', '-E', '^(Sig(Blk|Ign)|Umask)', '/proc/self/status']",
        ),
        manual(
            "rest",
            "ls /proc/$$/fd; ulimit -Sn; [ $(cut -d' ' -f6 /proc/$$/stat) = $$ ] && echo leader; wc -c",
            "",
        ),
    ];
    host.write(JOBS, &jobs.concat());
    let untidy = format!(
        "trap '' HUP QUIT USR2; umask 077; ulimit -Sn 500; exec 7</dev/null; exec '{CRONWARD}'"
    );
    host.start_with(
        host.command("sh")
            .args(["-c", &untidy])
            .env("SECRET", "1")
            .env("LANG", "xx"),
    );

    let env = host.ok(&["trigger", "-w", "env"]);
    let env: BTreeMap<&str, &str> = env
        .lines()
        .filter_map(|line| line.split_once('='))
        .collect();
    let names: Vec<&str> = env
        .keys()
        .copied()
        .filter(|name| !name.starts_with("LANG") && !name.starts_with("LC_"))
        .collect();
    assert_eq!(
        names.join(" "),
        "CRONWARD_ATTEMPT CRONWARD_DUE CRONWARD_JOB CRONWARD_RUN HOME LOGNAME OUT PATH SHELL USER"
    );
    let run = host.ended("env");
    assert_eq!(
        [
            env["CRONWARD_JOB"],
            env["CRONWARD_RUN"],
            env["CRONWARD_DUE"],
            env["CRONWARD_ATTEMPT"]
        ],
        ["env", &run.id.to_string(), &run.due.to_string(), "1"]
    );
    assert_ne!(env.get("LANG"), Some(&"xx"));

    assert_eq!(
        host.ok(&["trigger", "-w", "signals"]),
        "Umask:\t0022\nSigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n"
    );
    assert_eq!(
        host.ok(&["trigger", "-w", "rest"]),
        "0\n1\n2\n500\nleader\n0\n"
    );
}

#[test]
fn each_key_reaches_the_process() {
    let mut host = Host::new();
    host.write("one.env", "A=file\nB='from file'\r\n");
    let keys = format!(
        "shell = ['sh', '-u', '-c']\nwrapper = ['env', 'W=wrapped']\nenv = {{ A = 'key' }}\nenv_files = [{:?}, '-/nonexistent']\n\
         directory = '/usr'\numask = '027'\nstdin = \"in\\n\"\nnice = 19\nio_class = 'idle'\nlimits = {{ nofile = '50:60', fsize = 0 }}",
        host.path("one.env")
    );
    let big_input = format!("stdin = '{}'", "x".repeat(300_000));
    let script =
        "echo $- $W $A $B $PWD; umask; cat; nice; ionice; ulimit -Sn; ulimit -Hn; ulimit -f";
    host.write(
        JOBS,
        &[
            manual("a", script, &keys),
            manual("reads", "wc -c", &big_input),
            manual("ignores", "true", &big_input),
        ]
        .concat(),
    );
    host.start();

    let output = host.ok(&["trigger", "-w", "a"]);
    let (flags, rest) = output.split_once(' ').unwrap();
    assert!(flags.contains('u'));
    assert_eq!(
        rest,
        "wrapped key from file /usr\n0027\nin\n19\nidle\n50\n60\n0\n"
    );
    assert_eq!(host.ok(&["trigger", "-w", "reads", "ignores"]), "300000\n");
}

#[test]
fn every_limit_that_a_file_can_name_is_one_that_a_keeper_can_set() {
    assert_eq!(
        cronward::job::LIMIT_NAMES,
        cronward::sys::process::RESOURCES.map(|(name, _)| name)
    );
}

#[test]
fn a_job_gets_exactly_its_users_ids() {
    if skipped_without_root() {
        return;
    }
    let script = "grep -E '^(Uid|Gid|Groups|CapEff|CapPrm)' /proc/self/status | xargs; echo reopened >/dev/stderr; pwd";
    let mut host = Host::new();
    host.write(
        JOBS,
        &[
            manual("a", script, "user = 'nobody'"),
            manual("b", script, "user = 54321\ngroup = 4321"),
        ]
        .concat(),
    );
    host.start_with(host.command("setpriv").args(["--groups", "1,2", CRONWARD]));

    for (job, uid, gid) in [("a", NOBODY, NOBODY), ("b", 54321, 4321)] {
        let none = "0000000000000000";
        let expected = format!(
            "Uid: {uid} {uid} {uid} {uid} Gid: {gid} {gid} {gid} {gid} Groups: {gid} CapPrm: {none} CapEff: {none}\nreopened\n/\n"
        );
        assert_eq!(host.ok(&["trigger", "-w", job]), expected);
    }
}

#[test]
fn root_reads_an_env_file_only_where_root_alone_controls_the_path() {
    if skipped_without_root() {
        return;
    }
    let mut host = Host::new();
    host.write("secret.env", "SECRET=s3\n");
    host.chmod("secret.env", 0o600);
    host.write("home/unused", "");
    chown(host.path("home"), Some(NOBODY), None).unwrap();
    symlink(host.path("secret.env"), host.path("home/link.env")).unwrap();
    let job = |name, file| {
        manual(
            name,
            "echo $SECRET",
            &format!("user = 'nobody'\nenv_files = [{:?}]", host.path(file)),
        )
    };
    host.write(
        JOBS,
        &(job("direct", "secret.env") + &job("swapped", "home/link.env")),
    );
    host.start();

    assert_eq!(host.ok(&["trigger", "-w", "direct"]), "s3\n");
    assert!(
        host.fails(&["trigger", "-w", "swapped"])
            .1
            .contains("Permission denied")
    );
}

#[test]
fn each_way_to_end_has_its_outcome_reason_and_exit_status() {
    let argv =
        |name, program| format!("[job.{name}]\nschedule = '@manual'\ncommand = ['{program}']\n");
    let jobs = [
        manual("fails", "exit 3", ""),
        manual("tolerated", "exit 3", "success_codes = [3]"),
        manual("untolerated", "true", "success_codes = [3]"),
        manual("killed", "kill -USR2 $$", ""),
        manual("realtime", "kill -40 $$", ""),
        manual("nowhere", "true", "directory = '/nonexistent'"),
        manual("stranger", "true", "user = 'no-such-user'"),
        manual("secretless", "true", "env_files = '/nonexistent'"),
        argv("missing", "no-such-program"),
        argv("data", "/etc/passwd"),
    ];
    let host = Host::started(&jobs.concat());
    for (job, status, reason) in [
        ("fails", 3, "exit code 3"),
        ("tolerated", 0, ""),
        ("untolerated", 1, "exit code 0"),
        ("killed", 140, "killed by SIGUSR2"),
        ("realtime", 168, "killed by signal 40"),
        (
            "nowhere",
            1,
            "cannot enter /nonexistent: No such file or directory",
        ),
        ("stranger", 1, "there is no user `no-such-user`"),
        (
            "secretless",
            1,
            "cannot read the env file /nonexistent: No such file or directory",
        ),
        (
            "missing",
            127,
            "command not found on the job's PATH: no-such-program",
        ),
        ("data", 126, "cannot run /etc/passwd: Permission denied"),
    ] {
        assert_eq!(
            host.ctl(&["trigger", "-w", job]).status.code(),
            Some(status),
            "{job}"
        );
        let run = host.ended(job);
        let outcome = if status == 0 {
            Outcome::Success
        } else {
            Outcome::Failure
        };
        assert_eq!(
            (run.outcome, run.reason.unwrap_or_default().as_str()),
            (outcome, reason),
            "{job}"
        );
    }
}

/// The child is orphaned, in a session of its own, and deaf to SIGTERM.
const ESCAPES: &str =
    r#"trap '' TERM; (setsid sh -c 'echo $$ >$OUT/pid; exec sleep 300' &); trap - TERM; sleep 300"#;

#[test]
fn a_timeout_ends_a_child_that_called_setsid_and_ignores_sigterm() {
    let host = Host::started(&manual(
        "a",
        ESCAPES,
        "timeout = '3s'\nkill_after = '300ms'",
    ));
    assert_eq!(host.fails(&["trigger", "-w", "a"]).0, 124);
    assert!(!is_alive(host.pid_in("out/pid")));

    let run = host.ended("a");
    assert_eq!((run.outcome, run.signal), (Outcome::Timeout, Some(15)));
    assert!(run.ended.unwrap().since(run.started.unwrap()).as_millis() >= 3300);
}

#[test]
fn cancel_ends_the_whole_tree_and_wait_sees_it_through() {
    let host = Host::started(&manual("a", ESCAPES, "kill_after = '300ms'"));
    host.ok(&["trigger", "a"]);
    let pid = host.pid_in("out/pid");
    assert!(host.fails(&["trigger", "a"]).1.contains("is still going"));
    assert_eq!(host.fails(&["wait", "a", "--timeout", "300ms"]).0, 1);

    assert_eq!(host.json(&["cancel", "1"])["changed"], true);
    host.ok(&["wait", "a"]);
    assert!(!is_alive(pid));
    assert_eq!(host.history("1")[0].outcome, Outcome::Cancelled);
    assert_eq!(host.json(&["cancel", "a"])["changed"], false);
}

#[test]
fn a_job_cannot_end_or_cancel_through_its_keeper() {
    let host = Host::started(&manual(
        "a",
        "for s in TERM INT HUP USR1 ALRM; do kill -$s $PPID; done; sleep 0.2; echo unharmed",
        "",
    ));
    assert_eq!(host.ok(&["trigger", "-w", "a"]), "unharmed\n");
}

#[test]
fn background_children_outlive_the_run_and_their_output_is_kept() {
    let host = Host::started(&manual(
        "a",
        &format!("({}; echo late) & echo early", await_file("go")),
        "",
    ));
    assert_eq!(host.ok(&["trigger", "-w", "a"]), "early\n");
    assert_eq!(host.fails(&["wait", "a", "--timeout", "300ms"]).0, 1);
    host.write("out/go", "");
    host.ok(&["wait", "a"]);
    assert_eq!(host.ok(&["logs", "a"]), "early\nlate\n");
}

#[test]
fn cancel_reaches_what_a_run_left_behind_even_after_a_restart() {
    let mut host = Host::started(&manual(
        "a",
        "setsid sleep 300 >/dev/null 2>&1 & echo $! >$OUT/pid",
        "timeout = '1s'",
    ));
    host.ok(&["trigger", "-w", "a"]);
    host.stop(nix::sys::signal::Signal::SIGTERM);
    host.start();
    assert_eq!(host.fails(&["wait", "a", "--timeout", "1500ms"]).0, 1);

    assert_eq!(host.json(&["cancel", "a"])["changed"], true);
    host.ok(&["wait", "a"]);
    assert!(!is_alive(host.pid_in("out/pid")));
    assert_eq!(host.ended("a").outcome, Outcome::Success);
}

#[test]
fn live_output_counts_against_max_size_and_its_end_is_still_kept() {
    let mut host = Host::new();
    host.settings("[history]\nmax_size = '2MiB'");
    let script = format!(
        "head -c 1000000 /dev/zero; {}; echo last words",
        await_file("go")
    );
    host.write(JOBS, &manual("a", &script, "overlap = 'allow'"));
    host.start();
    (0..8).for_each(|_| drop(host.ok(&["trigger", "a"])));

    let has_file = |id: u32| host.path(&format!("var/lib/cronward/output/{id}")).exists();
    until("all have printed, and the oldest have made room", || {
        has_file(8) && !has_file(1) && !has_file(4)
    });
    host.write("out/go", "");
    host.ok(&["wait", "a"]);
    assert!(host.ok(&["logs", "4"]).ends_with("last words\n"));
}

#[test]
fn output_is_kept_byte_for_byte_and_past_the_limit_its_start_and_end() {
    let mut host = Host::new();
    host.settings("[history]\nmax_output = '100kB'");
    host.write(
        JOBS,
        &(manual("bytes", r"printf 'a\000\377\033[0m'; printf b >&2", "")
            + &manual("flood", "seq 1000000", "")),
    );
    host.start();
    assert_eq!(
        host.ctl(&["trigger", "-w", "bytes"]).stdout,
        b"a\0\xff\x1b[0mb"
    );

    host.ok(&["trigger", "-w", "flood"]);
    let all: String = (1..=1_000_000)
        .map(|number| format!("{number}\n"))
        .collect();
    let logs = host.ctl(&["logs", "flood"]);
    assert!(text(&logs.stdout) == all[..50_000].to_owned() + &all[all.len() - 50_000..]);
    assert!(text(&logs.stderr).contains(&format!("{} bytes", all.len() - 100_000)));
    assert_eq!(host.ended("flood").output_bytes, Some(all.len() as u64));
}
