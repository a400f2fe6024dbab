//! A throwaway Debian host.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::Mutex;

use serde_json::Value;

pub use crate::waiting::{until, until_some};

pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
pub const DEBIAN_12: &str = "bookworm";
pub const DEBIAN_13: &str = "trixie";

pub struct Machine {
    name: String,
    root: PathBuf,
}

/// The standard output of a command that has to succeed.
#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let stdout = String::from_utf8_lossy(&stdout).into_owned();
    assert!(
        status.success(),
        "{command:?}: {status}\n{stdout}{}",
        String::from_utf8_lossy(&stderr)
    );
    stdout
}

fn testbed(verb: &str, name: &str) -> Command {
    let mut command = Command::new(Path::new(PROJECT).join("tests/system/testbed"));
    command.args([verb, name]);
    command
}

impl Machine {
    /// A booted host with these packages, and with cronward's at /srv/cronward.deb.
    pub fn boot(name: &str, suite: &str, packages: &[&str]) -> Self {
        /// The first host of a suite makes the image that the others copy.
        static CREATING: Mutex<()> = Mutex::new(());

        let name = format!("cronward-test-{name}");
        succeed(&mut testbed("destroy", &name));
        let creating = CREATING.lock();
        let root = succeed(
            testbed("create", &name)
                .args(packages)
                .env("TESTBED_SUITE", suite),
        );
        drop(creating);
        let machine = Self {
            name,
            root: root.trim().into(),
        };

        let built = fs::read_dir(Path::new(PROJECT).join("target/debian"))
            .expect("run packaging/build-deb first");
        let package = built
            .map(|entry| entry.unwrap().path())
            .find(|path| path.extension() == Some("deb".as_ref()));
        fs::copy(package.unwrap(), machine.root.join("srv/cronward.deb")).unwrap();
        succeed(&mut testbed("boot", &machine.name));
        machine
    }

    pub fn install(&self) -> String {
        self.sh("apt-get install -y /srv/cronward.deb 2>&1")
    }

    pub fn reboot(&self) {
        succeed(&mut testbed("halt", &self.name));
        succeed(&mut testbed("boot", &self.name));
    }

    fn shell(&self, script: &str) -> Command {
        let mut command = testbed("run", &self.name);
        command.args(["sh", "-ec", script]);
        command
    }

    /// Runs a script as root, which has to succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        succeed(&mut self.shell(script))
    }

    pub fn succeeds(&self, script: &str) -> bool {
        self.shell(script).output().unwrap().status.success()
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.sh(script)).unwrap()
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.root.join(path.trim_start_matches('/'));
        fs::write(&path, text).unwrap();
        fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
    }

    /// Empty if the file is missing.
    pub fn read(&self, path: &str) -> String {
        String::from_utf8_lossy(
            &fs::read(self.root.join(path.trim_start_matches('/'))).unwrap_or_default(),
        )
        .into()
    }

    /// Drops in a job file, and waits for it to go live by itself.
    pub fn add_job(&self, name: &str, keys: &str) {
        self.write(
            &format!("/etc/cronward/jobs.d/{name}.toml"),
            &format!("[job.{name}]\n{keys}\n"),
        );
        until("the job is loaded", || {
            self.succeeds(&format!("cronctl list {name}"))
        });
    }

    pub fn unit_property(&self, name: &str) -> String {
        self.sh(&format!("systemctl show cronward --value -p {name}"))
            .trim()
            .into()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.shell("journalctl -n 25 --no-pager").output();
            eprintln!(
                "{}",
                String::from_utf8_lossy(&journal.map(|output| output.stdout).unwrap_or_default())
            );
        }
        let _ = testbed("destroy", &self.name).output();
    }
}
