//! A root folder with a daemon in it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Output};

use cronward::job::Run;
use cronward::sys::files::make_folder;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid};
use serde_json::Value;

pub use crate::waiting::{until, until_some};

pub const CRONWARD: &str = env!("CARGO_BIN_EXE_cronward");
pub const CRONCTL: &str = env!("CARGO_BIN_EXE_cronctl");
pub const CRONTAB: &str = env!("CARGO_BIN_EXE_crontab");
pub const JOBS: &str = "etc/cronward/jobs.d/jobs.toml";
pub const SETTINGS: &str = "etc/cronward/cronward.toml";
pub const NOBODY: u32 = 65534;

/// Whether the test has to be skipped; if so, says that past the capture of output.
pub fn skipped_without(what: &str, present: bool) -> bool {
    if !present {
        let test = std::thread::current();
        let _ = writeln!(
            std::io::stderr(),
            "SKIPPED {}: it needs {what}",
            test.name().unwrap_or_default()
        );
    }
    !present
}

pub fn skipped_without_root() -> bool {
    skipped_without("root", Uid::effective().is_root())
}

/// Root in a container often may not make namespaces.
pub fn skipped_without_namespaces() -> bool {
    let works = Command::new("unshare")
        .args(["-mpf", "--mount-proc", "true"])
        .output();
    skipped_without(
        "root, and the right to make namespaces",
        works.is_ok_and(|output| output.status.success()),
    )
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn is_alive(pid: i32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

pub fn children(pid: i32) -> Vec<i32> {
    let parent = format!("\nPPid:\t{pid}\n");
    let all = fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(|child| {
        fs::read_to_string(format!("/proc/{child}/status"))
            .is_ok_and(|status| status.contains(&parent))
    })
    .collect()
}

/// In bytes.
pub fn private_memory(pid: i32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status
        .split("RssAnon:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next();
    kib.unwrap().parse::<u64>().unwrap() << 10
}

pub fn in_parallel<T: Send>(cases: impl IntoIterator<Item = T>, test: impl Fn(T) + Sync) {
    std::thread::scope(|scope| {
        cases
            .into_iter()
            .for_each(|case| drop(scope.spawn(|| test(case))))
    });
}

/// A job that runs only when triggered. `keys` are further lines.
pub fn manual(name: &str, script: &str, keys: &str) -> String {
    format!("[job.{name}]\nschedule = '@manual'\ncommand = '''{script}'''\n{keys}\n")
}

/// A shell loop that waits for a file in `$OUT`, or for the end of the test.
pub fn await_file(name: &str) -> String {
    format!("until [ -e $OUT/{name} ] || [ ! -d $OUT ]; do sleep 0.02; done")
}

pub struct Host {
    root: tempfile::TempDir,
    daemon: Option<Child>,
}

impl Host {
    /// Every job gets `$OUT`, a folder that any user may write to.
    pub fn new() -> Self {
        let host = Self {
            root: tempfile::tempdir().unwrap(),
            daemon: None,
        };
        host.chmod("", 0o755);
        make_folder(&host.path("out"), 0o1777).unwrap();
        host.settings("");
        // No test may reach the machine's own mailer or PAM settings.
        let out = host.path("out");
        host.write("usr/sbin/sendmail", &format!("#!/bin/sh\n{{ echo \"$*\"; id -u; cat; }} >{out:?}/new$$ && mv {out:?}/new$$ {out:?}/mail$$\n"));
        host.chmod("usr/sbin/sendmail", 0o755);
        host.write("etc/pam.d/cronward", "auth required pam_permit.so\naccount required pam_permit.so\nsession required pam_permit.so\n");
        host
    }

    pub fn started(jobs: &str) -> Self {
        let mut host = Self::new();
        host.write(JOBS, jobs);
        host.start();
        host
    }

    pub fn settings(&self, text: &str) {
        self.write(
            SETTINGS,
            &format!("{text}\n[defaults]\nenv.OUT = {:?}\n", self.path("out")),
        );
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn write(&self, path: &str, text: &str) {
        make_folder(self.path(path).parent().unwrap(), 0o755).unwrap();
        fs::write(self.path(path), text).unwrap();
        self.chmod(path, 0o644);
    }

    pub fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), PermissionsExt::from_mode(mode)).unwrap();
    }

    /// Empty if the file is missing.
    pub fn read(&self, path: &str) -> String {
        text(&fs::read(self.path(path)).unwrap_or_default())
    }

    /// Waits for a job to have written a line with a pid.
    pub fn pid_in(&self, path: &str) -> i32 {
        until_some(path, || self.read(path).strip_suffix('\n')?.parse().ok())
    }

    /// A command in this root, with no say from the environment of the tests.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("TZ", "UTC")
            .env("CRONWARD_ROOT", self.root.path());
        command
    }

    pub fn start(&mut self) {
        self.start_with(&mut self.command(CRONWARD));
    }

    pub fn start_with(&mut self, command: &mut Command) {
        assert!(self.daemon.is_none());
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(self.path("log"))
            .unwrap();
        self.daemon = Some(command.stderr(log).spawn().unwrap());
        until("the daemon answers", || {
            self.ctl(&["status"]).status.success()
        });
    }

    /// In a mount namespace of its own, which `script` has changed.
    pub fn start_after(&mut self, script: &str) {
        self.start_with(self.command("unshare").args([
            "-m",
            "sh",
            "-c",
            &format!("{script} && exec '{CRONWARD}'"),
        ]));
    }

    /// Runs a script in the daemon's mount namespace.
    pub fn inside(&self, script: &str) {
        let output = self
            .command("nsenter")
            .args(["-m", "-t", &self.pid().to_string(), "sh", "-c", script])
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{script}: {}",
            text(&output.stderr)
        );
    }

    pub fn pid(&self) -> i32 {
        self.daemon.as_ref().unwrap().id() as i32
    }

    pub fn stop(&mut self, with: Signal) -> ExitStatus {
        signal(self.pid(), with);
        self.exit()
    }

    pub fn exit(&mut self) -> ExitStatus {
        let status = until_some("the daemon has exited", || {
            self.daemon.as_mut().unwrap().try_wait().unwrap()
        });
        self.daemon = None;
        status
    }

    /// `kill -9`, and a new daemon.
    pub fn crash(&mut self) {
        self.stop(Signal::SIGKILL);
        self.start();
    }

    /// Waits until the outcomes of a job's rows, oldest first, are these words.
    #[track_caller]
    pub fn until_outcomes(&self, job: &str, expected: &str) {
        let outcomes = || {
            self.history(job)
                .iter()
                .rev()
                .map(|run| run.outcome.to_string())
                .collect::<Vec<_>>()
                .join(" ")
        };
        until(&format!("{job} has had: {expected}"), || {
            outcomes() == expected
        });
    }

    pub fn connect(&self) -> UnixStream {
        UnixStream::connect(self.path("run/cronward/control.sock")).unwrap()
    }

    /// The kernel goes by the ids of the thread that connects, and this changes only that thread's.
    pub fn connect_as(&self, uid: u32, gid: u32) -> UnixStream {
        use rustix::thread::{Gid, Uid, set_thread_gid, set_thread_groups, set_thread_uid};
        let connect = || {
            set_thread_groups(&[])
                .and(set_thread_gid(Gid::from_raw(gid)))
                .and(set_thread_uid(Uid::from_raw(uid)))
                .unwrap();
            self.connect()
        };
        std::thread::scope(|scope| scope.spawn(connect).join().unwrap())
    }

    pub fn ctl(&self, arguments: &[&str]) -> Output {
        self.command(CRONCTL).args(arguments).output().unwrap()
    }

    /// A copy of a program where another user can reach it.
    pub fn as_user(&self, uid: u32, program: &str) -> Command {
        let copy = self.path(program.rsplit('/').next().unwrap());
        if !copy.exists() {
            // A file that this process wrote could still be open in another test's fork.
            assert!(
                Command::new("install")
                    .arg(program)
                    .arg(&copy)
                    .status()
                    .unwrap()
                    .success()
            );
        }
        let mut command = self.command(copy);
        command.uid(uid).gid(uid).current_dir("/");
        command
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        let output = self.ctl(arguments);
        assert!(
            output.status.success(),
            "cronctl {arguments:?}: {}{}",
            text(&output.stdout),
            text(&output.stderr)
        );
        text(&output.stdout)
    }

    /// The exit status and standard error of a command that fails.
    #[track_caller]
    pub fn fails(&self, arguments: &[&str]) -> (i32, String) {
        let output = self.ctl(arguments);
        assert!(
            !output.status.success(),
            "cronctl {arguments:?} succeeded: {}",
            text(&output.stdout)
        );
        (output.status.code().unwrap(), text(&output.stderr))
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    pub fn names(&self) -> Vec<String> {
        self.json(&["list"])
            .as_array()
            .unwrap()
            .iter()
            .map(|job| job["name"].as_str().unwrap().into())
            .collect()
    }

    /// Newest first.
    pub fn history(&self, job: &str) -> Vec<Run> {
        serde_json::from_value(self.json(&["history", job, "-n", "100000"])).unwrap()
    }

    /// The job's newest row, once that has ended.
    #[track_caller]
    pub fn ended(&self, job: &str) -> Run {
        until_some("the run has ended", || {
            self.history(job)
                .into_iter()
                .next()
                .filter(|run| run.outcome.is_final())
        })
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if let Some(mut daemon) = self.daemon.take() {
            let _ = self.ctl(&["cancel", "*"]);
            let _ = daemon.kill().and_then(|()| daemon.wait());
        }
        if std::thread::panicking() {
            let log = self.read("log");
            eprintln!(
                "the end of the daemon's log:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(4000))..]
            );
        }
    }
}
