//! Telling processes apart, and reaching all that descend from one.

use std::collections::HashMap;
use std::os::fd::{FromRawFd, OwnedFd};
use std::time::Duration;
use std::{fs, io};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill, killpg};
use nix::time::ClockId;
use nix::unistd::{Pid, SysconfVar, sysconf};
use serde::{Deserialize, Serialize};

/// One process within one boot: a pid alone is used again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: i32,
    /// A time at which it existed, in clock ticks since boot. Whatever has its pid later is born later.
    born: u64,
}

struct Stat {
    ended: bool,
    parent: i32,
    born: u64,
}

fn stat(process: impl std::fmt::Display) -> Option<Stat> {
    let bytes = fs::read(format!("/proc/{process}/stat")).ok()?;
    // The program's name comes before, in parentheses, and can hold anything.
    let rest = str::from_utf8(bytes.rsplit(|byte| *byte == b')').next()?).ok()?;
    let mut fields = rest.split_whitespace();
    Some(Stat {
        ended: fields.next()? == "Z",
        parent: fields.next()?.parse().ok()?,
        born: fields.nth(17)?.parse().ok()?,
    })
}

/// Asking the clock costs a hundredth of asking /proc about a new process.
fn ticks_since_boot() -> u64 {
    let per_second = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100);
    let time = ClockId::CLOCK_BOOTTIME
        .now()
        .map(Duration::from)
        .unwrap_or_default();
    (time * per_second as u32).as_secs()
}

impl ProcessId {
    pub fn this() -> Self {
        Self {
            pid: Pid::this().as_raw(),
            born: ticks_since_boot(),
        }
    }

    pub fn is_alive(self) -> bool {
        stat(self.pid).is_some_and(|stat| stat.born <= self.born && !stat.ended)
    }

    pub fn signal(self, signal: Signal) {
        if self.is_alive() {
            let _ = kill(Pid::from_raw(self.pid), signal);
        }
    }

    /// A descriptor that becomes readable when the process ends; `None` if it has.
    pub fn watch(self) -> io::Result<Option<OwnedFd>> {
        // SAFETY: the call takes only integers.
        let descriptor =
            match Errno::result(unsafe { libc::syscall(libc::SYS_pidfd_open, self.pid, 0) }) {
                // SAFETY: the descriptor was just opened, and nothing else owns it.
                Ok(descriptor) => unsafe { OwnedFd::from_raw_fd(descriptor as i32) },
                Err(_) if !self.is_alive() => return Ok(None),
                Err(error) => return Err(error.into()),
            };
        Ok(self.is_alive().then_some(descriptor))
    }
}

/// Names this boot of the host, or this start of the container.
pub fn boot() -> String {
    let kernel = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    format!("{}-{}", kernel.trim(), stat(1).map_or(0, |init| init.born))
}

/// Signals the process group `group`, and every other descendant of `ancestor`, once each.
pub fn signal_tree(ancestor: Pid, group: Option<Pid>, signal: Signal) {
    // Listed first: a parent that dies takes the way to its children with it.
    let descendants = descendants(ancestor);
    if let Some(group) = group {
        let _ = killpg(group, signal);
    }
    for pid in descendants {
        if group.is_none() || nix::unistd::getpgid(Some(pid)).ok() != group {
            let _ = kill(pid, signal);
        }
    }
}

pub fn descendants(ancestor: Pid) -> Vec<Pid> {
    // The /proc of another pid namespace numbers other processes.
    if fs::read_link("/proc/self").ok() != Some(Pid::this().to_string().into()) {
        return Vec::new();
    }

    let mut children = HashMap::<i32, Vec<i32>>::new();
    for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
        if let Ok(pid) = entry.file_name().to_string_lossy().parse()
            && let Some(stat) = stat(pid)
        {
            children.entry(stat.parent).or_default().push(pid);
        }
    }

    let (mut found, mut unvisited) = (Vec::new(), vec![ancestor.as_raw()]);
    while let Some(parent) = unvisited.pop() {
        let direct = children.remove(&parent).unwrap_or_default();
        found.extend(direct.iter().copied().map(Pid::from_raw));
        unvisited.extend(direct);
    }
    found
}
