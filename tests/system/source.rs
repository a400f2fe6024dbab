//! The ways to run cronward without its package.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{LazyLock, Mutex};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::machine::*;

/// A build folder apart from the one that other tests take their programs from, for one test at a time.
static TARGET: LazyLock<Mutex<PathBuf>> =
    LazyLock::new(|| Mutex::new(Path::new(PROJECT).join("target/install")));

/// Runs a daemon until a job has printed `words`, and stops it as a person would.
fn sees_output(daemon: &mut Command, words: &str) {
    let mut daemon = daemon.stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(daemon.stderr.take().unwrap()).lines();
    let seen = log.any(|line| line.unwrap().contains(words));
    kill(Pid::from_raw(daemon.id() as i32), Signal::SIGINT).unwrap();
    assert!(daemon.wait().unwrap().success() && seen);
}

/// This tries what is committed, not the work tree.
#[test]
fn cargo_install_from_git_gives_programs_that_run_jobs_elsewhere() {
    // Cargo takes one commit's build for another's. That of the dependencies can stay.
    let target = TARGET.lock().unwrap();
    for entry in fs::read_dir(target.join("debug/.fingerprint"))
        .into_iter()
        .flatten()
        .flatten()
    {
        if entry.file_name().to_string_lossy().starts_with("cronward-") {
            fs::remove_dir_all(entry.path()).unwrap();
        }
    }

    let prefix = tempfile::tempdir().unwrap();
    let mut install = Command::new(env!("CARGO"));
    install
        .args([
            "install",
            "--locked",
            "--debug",
            "--git",
            &format!("file://{PROJECT}"),
            "--root",
        ])
        .arg(prefix.path());
    succeed(install.arg("--target-dir").arg(&*target));

    let root = prefix.path().join("root");
    fs::create_dir_all(root.join("etc/cronward/jobs.d")).unwrap();
    fs::write(
        root.join("etc/cronward/jobs.d/a.toml"),
        "[job.a]\nschedule = '@every 1s'\ncommand = 'echo installed'\n",
    )
    .unwrap();
    let program = |name| {
        let mut command = Command::new(prefix.path().join("bin").join(name));
        command
            .env_clear()
            .env("CRONWARD_ROOT", &root)
            .current_dir("/");
        command
    };
    succeed(program("cronctl").arg("check"));
    sees_output(&mut program("cronward"), "a | installed");
}

#[test]
fn the_demo_shows_a_job_running() {
    let target = TARGET.lock().unwrap();
    sees_output(
        Command::new(Path::new(PROJECT).join("packaging/demo")).env("CARGO_TARGET_DIR", &*target),
        "hello | hello from",
    );
}
