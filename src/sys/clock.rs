//! A timer on the wall clock that also notices when the clock is set.

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};

/// Readable once its time has come, or the clock was set or resumed from suspend.
pub struct Alarm(TimerFd);

impl Alarm {
    pub fn new() -> io::Result<Self> {
        Ok(Self(TimerFd::new(
            ClockId::CLOCK_REALTIME,
            TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC,
        )?))
    }

    /// Returns `false` if the clock was set since the last call: look at it again before waiting.
    pub fn set(&self, time: SystemTime) -> io::Result<bool> {
        // Zero would switch the timer off.
        let since_epoch = time
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .max(Duration::from_nanos(1));
        let flags =
            TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET;
        match self.0.set(Expiration::OneShot(since_epoch.into()), flags) {
            Err(Errno::ECANCELED) => Ok(false),
            result => Ok(result.map(|()| true)?),
        }
    }

    /// Takes the pending wake-up; fails with `WouldBlock` if there is none.
    pub fn acknowledge(&self) -> io::Result<()> {
        match nix::unistd::read(&self.0, &mut [0; 8]) {
            Ok(_) | Err(Errno::ECANCELED) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

impl AsRawFd for Alarm {
    fn as_raw_fd(&self) -> RawFd {
        self.0.as_fd().as_raw_fd()
    }
}

/// Time since boot, not counting suspend. The same in every process.
pub fn uptime() -> Duration {
    nix::time::ClockId::CLOCK_MONOTONIC
        .now()
        .map(Duration::from)
        .unwrap_or_default()
}

/// Sleeps as exactly as the kernel can, and at most a second: a longer wait means that the clock
/// was set back.
pub fn sleep_the_moment_until(time: SystemTime) {
    let left = || {
        time.duration_since(SystemTime::now())
            .ok()
            .filter(|left| left.as_secs() == 0)
    };
    let _ = prctl::set_timerslack(1);
    while let Some(left) = left() {
        std::thread::sleep(left);
    }
    // The job would inherit it. Zero stands for the default.
    let _ = prctl::set_timerslack(0);
}

/// Like [`uptime`], but it goes on during suspend.
pub fn since_boot() -> Duration {
    nix::time::ClockId::CLOCK_BOOTTIME
        .now()
        .map(Duration::from)
        .unwrap_or(Duration::MAX / 2)
}
