//! The other crons: keeping them from running beside cronward, and knowing which one came before.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, fcntl};

use crate::layout::Layout;
use crate::sys::files;

/// The first version of Debian's cron that reads a bare `NAME=`.
const TAKES_BARE_VARIABLES: u32 = 187;

/// How long a cronward that has stopped gets to let go of the pid file.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

/// cron's own pid file, which whoever runs the crontabs holds.
pub(super) struct Claim {
    _locked: Option<File>,
}

impl Claim {
    /// Fails with the words for another daemon that is running the crontabs.
    pub fn take(layout: &Layout) -> Result<Self, String> {
        let deadline = Instant::now() + EXIT_PATIENCE;
        loop {
            let may_pass = Instant::now() < deadline && names_a_predecessor(layout);
            match Self::try_take(layout) {
                Err(_) if may_pass => std::thread::sleep(Duration::from_millis(5)),
                result => return result,
            }
        }
    }

    fn try_take(layout: &Layout) -> Result<Self, String> {
        let path = layout.cron_pid_file();
        let _ = path
            .parent()
            .map(|folder| files::make_folder(folder, 0o755));
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)
            .ok();

        // Debian's cron locks it one way and cronie the other; busybox only writes its pid.
        let whole = libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: 0,
            l_start: 0,
            l_len: 0,
            l_pid: 0,
        };
        let running = running_cron(layout);
        let is_locked = file.as_ref().is_some_and(|file| {
            matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock))
                || fcntl(file, FcntlArg::F_OFD_SETLK(&whole)) == Err(nix::Error::EAGAIN)
        });
        if is_locked || running.is_some() {
            let pid = running.map_or(String::new(), |pid| format!(" (pid {pid})"));
            return Err(format!(
                "another cron daemon{pid} is running the crontabs, so cronward does not"
            ));
        }

        if let Some(mut file) = file.as_ref() {
            // Whoever can open the file can lock it, and so keep the next daemon from the crontabs.
            let _ = file.set_permissions(PermissionsExt::from_mode(0o600));
            let _ = file
                .set_len(0)
                .and_then(|()| writeln!(file, "{}", std::process::id()));
        }
        Ok(Self { _locked: file })
    }
}

fn recorded_pid(layout: &Layout) -> Option<u32> {
    let text = fs::read_to_string(layout.cron_pid_file()).ok()?;
    text.trim().parse().ok()
}

/// Whether the pid file names a process that is no other cron. The last daemon holds the file until
/// it has ended, which is after it has made way for this one.
fn names_a_predecessor(layout: &Layout) -> bool {
    recorded_pid(layout).is_some_and(|pid| fs::exists(format!("/proc/{pid}")).unwrap_or(false))
        && running_cron(layout).is_none()
}

fn running_cron(layout: &Layout) -> Option<u32> {
    let pid = recorded_pid(layout)?;
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).ok()?;
    // A process that has ended has no program, and cronward also goes by cron's names.
    let is_cronward = fs::read_link(format!("/proc/{pid}/exe"))
        .ok()?
        .to_string_lossy()
        .contains("/cronward");
    (["cron", "crond", "busybox"].contains(&name.trim()) && !is_cronward).then_some(pid)
}

/// Whether another cron runs here, is installed, or has been replaced since a daemon last looked.
pub(super) fn takeover_is_ahead(layout: &Layout) -> bool {
    let is_another = |name| {
        layout
            .root()
            .join("usr/sbin")
            .join(name)
            .canonicalize()
            .is_ok_and(|program| !program.ends_with("cronward"))
    };
    layout.takeover_marker().exists()
        || running_cron(layout).is_some()
        || ["cron", "crond"].into_iter().any(is_another)
}

/// dpkg keeps the version of a package that was removed. Once that is purged, the release tells.
pub(super) fn took_bare_variables(layout: &Layout) -> bool {
    let status = fs::read_to_string(layout.root().join("var/lib/dpkg/status")).unwrap_or_default();
    let package = status
        .split("\n\n")
        .find(|package| package.starts_with("Package: cron\n"))
        .unwrap_or_default();
    let revision = package
        .lines()
        .find_map(|line| line.strip_prefix("Version: 3.0pl1-"));
    let number = revision.and_then(|revision| {
        revision
            .split(|c: char| !c.is_ascii_digit())
            .next()?
            .parse::<u32>()
            .ok()
    });
    number.map_or_else(
        || is_debian_13_or_later(layout),
        |number| number >= TAKES_BARE_VARIABLES,
    )
}

fn is_debian_13_or_later(layout: &Layout) -> bool {
    let release = fs::read_to_string(layout.root().join("etc/debian_version")).unwrap_or_default();
    let major = release.trim().split('.').next().unwrap_or_default();
    major.parse::<u32>().is_ok_and(|major| major >= 13)
}
