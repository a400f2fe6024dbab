//! The time by which a fleet's run has to have ended, unless the daemon moves it on.
//!
//! It is a number in a file: milliseconds since boot, with suspend. A file that cannot be read
//! means that the time has come.

use std::fs;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use serde::{Deserialize, Serialize};

use crate::sys::clock;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub file: PathBuf,
    /// How long before the end the run gets SIGTERM.
    pub notice: Duration,
}

pub fn extend(file: &Path, end: Duration) -> io::Result<()> {
    let staged = file.with_extension("new");
    fs::write(&staged, end.as_millis().to_string())?;
    fs::rename(staged, file)
}

impl Lease {
    fn end(&self) -> Duration {
        let text = fs::read_to_string(&self.file).unwrap_or_default();
        Duration::from_millis(text.parse().unwrap_or_default())
    }

    /// When the run has to be told to end, as far as is known now. Only the daemon's user can find out.
    pub(super) fn runs_out(&self) -> Duration {
        self.end().saturating_sub(self.notice)
    }
}

/// Readable when the lease has to be looked at again.
pub(super) struct Fence<'a>(&'a Lease, TimerFd);

impl<'a> Fence<'a> {
    pub fn new(lease: &'a Lease) -> nix::Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let fence = Self(lease, TimerFd::new(ClockId::CLOCK_BOOTTIME, flags)?);
        fence.look_at(lease.runs_out())?;
        Ok(fence)
    }

    fn look_at(&self, time: Duration) -> nix::Result<()> {
        // Zero would switch the timer off.
        let time = Expiration::OneShot(time.max(Duration::from_nanos(1)).into());
        self.1.set(time, TimerSetTimeFlags::TFD_TIMER_ABSTIME)
    }

    /// How long the run has left, once it has to be told to end.
    pub fn check(&self) -> Option<Duration> {
        let end = self.0.end();
        let left = end.saturating_sub(clock::since_boot());
        (left <= self.0.notice || self.look_at(end - self.0.notice).is_err()).then_some(left)
    }
}

impl AsFd for Fence<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.1.as_fd()
    }
}
