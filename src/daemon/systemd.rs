//! What the daemon tells the service manager. Without one, all of this does nothing.

use std::cell::Cell;
use std::collections::HashSet;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::rc::Rc;
use std::time::Duration;

use sd_notify::NotifyState;
use tokio::sync::Notify;

use super::Daemon;
use crate::engine::Now;
use crate::schedule::Timestamp;
use crate::text::{counted, printable};

/// The status line follows a change after this long, so that a busy host does not flood PID 1.
const STATUS_DELAY: Duration = Duration::from_millis(300);

const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Manager {
    watchdog_interval: Option<Duration>,
    /// In uptime, which is what systemd measures.
    next_ping: Cell<Duration>,
    is_stopping: Cell<bool>,
    status_changed: Notify,
}

/// sd-notify's own `notify` would block for as long as the manager does not read.
fn tell(states: &[NotifyState<'_>]) {
    let Some(name) = std::env::var_os("NOTIFY_SOCKET") else {
        return;
    };
    let send = || {
        let address = name.as_bytes().strip_prefix(b"@").map_or_else(
            || SocketAddr::from_pathname(&name),
            SocketAddr::from_abstract_name,
        )?;
        let socket = UnixDatagram::unbound()?;
        // These two come again anyway.
        socket.set_nonblocking(matches!(
            states,
            [NotifyState::Status(_) | NotifyState::Watchdog]
        ))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        socket.send_to_addr(
            String::from_iter(states.iter().map(|state| format!("{state}\n"))).as_bytes(),
            &address,
        )
    };
    // If the manager cannot be reached, there is nobody to tell that to either.
    let _ = send();
}

impl Manager {
    pub fn new() -> Self {
        let watchdog_interval = sd_notify::watchdog_enabled().map(|timeout| timeout / 2);
        Self {
            watchdog_interval,
            next_ping: Cell::default(),
            is_stopping: Cell::default(),
            status_changed: Notify::new(),
        }
    }

    pub fn ready(&self, status: &str) {
        tell(&[NotifyState::Ready, NotifyState::Status(status)]);
    }

    pub fn reloading(&self) {
        if let (Ok(time), false) = (NotifyState::monotonic_usec_now(), self.is_stopping.get()) {
            tell(&[NotifyState::Reloading, time]);
        }
    }

    pub fn reloaded(&self) {
        if !self.is_stopping.get() {
            tell(&[NotifyState::Ready]);
        }
    }

    pub fn stopping(&self) {
        self.is_stopping.set(true);
        tell(&[NotifyState::Stopping]);
    }

    pub fn status_changed(&self) {
        self.status_changed.notify_one();
    }

    pub fn watchdog_due(&self, now: Now) -> Option<Timestamp> {
        self.watchdog_interval
            .map(|_| now.wall + self.next_ping.get().saturating_sub(now.uptime))
    }

    /// Pings a little early if the scheduler is awake anyway, which saves it a wake-up.
    pub fn feed_watchdog(&self, now: Now) {
        if let Some(interval) = self
            .watchdog_interval
            .filter(|interval| now.uptime + *interval / 4 >= self.next_ping.get())
        {
            self.next_ping.set(now.uptime + interval);
            tell(&[NotifyState::Watchdog]);
        }
    }
}

impl Daemon {
    pub(super) async fn publish_status(self: Rc<Self>) {
        let mut published = String::new();
        while std::env::var_os("NOTIFY_SOCKET").is_some() {
            self.manager.status_changed.notified().await;
            tokio::time::sleep(STATUS_DELAY).await;
            let status = self.status_line();
            if status != published {
                tell(&[NotifyState::Status(&status)]);
                published = status;
            }
        }
    }

    /// Any user can read this line, so it names only system jobs.
    pub(super) fn status_line(&self) -> String {
        let (engine, loaded) = (self.engine.borrow(), self.loaded.borrow());
        let tally = super::api::tally(engine.jobs());
        let mut counts = vec![counted(tally.jobs, "job")];
        let running = self
            .runs
            .borrow()
            .values()
            .filter(|live| live.is_running())
            .count();
        for (count, state) in [
            (running, "running"),
            (tally.paused, "paused"),
            (tally.failing, "failing"),
        ] {
            counts.extend((count > 0).then(|| format!("{count} {state}")));
        }

        let mut parts = vec![counts.join(", ")];
        let broken: HashSet<&str> = loaded
            .problems
            .iter()
            .filter(|problem| problem.is_error())
            .map(|problem| problem.file.as_str())
            .collect();
        parts.extend(
            (!broken.is_empty()).then(|| format!("errors in {}", counted(broken.len(), "file"))),
        );
        parts.extend(
            self.degraded()
                .first()
                .map(|trouble| format!("degraded: {trouble}")),
        );
        if let Some((due, view)) =
            super::api::soonest(engine.agenda().filter(|view| view.pause().is_none()))
        {
            let name = if view.job.source().owner.is_none() {
                view.job.name()
            } else {
                "a user's job"
            };
            parts.push(format!(
                "next: {name} at {}",
                loaded.zone.local(due).format("%F %T")
            ));
        }
        // A line break would start a new assignment.
        printable(&parts.join("; ")).into_owned()
    }
}
