//! Processes that outlive what watches them: children of ended runs, and jobs of dead keepers.

use std::fs;
use std::time::Duration;

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::io::Interest;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::Daemon;
use crate::job::{Run, RunId};
use crate::keeper::{Record, Spec, Start};
use crate::store::numbered_files;
use crate::sys::tree::{self, ProcessId};
use crate::sys::{clock, poll};

impl Daemon {
    /// The ended runs that have left processes behind, each with the keeper that stays as long.
    pub(super) fn lingering(&self) -> Vec<(Run, ProcessId)> {
        let read = |id: u64| {
            let path = self.layout.lingering().join(id.to_string());
            let record = Record::open(&path).ok()?;
            let ((boot, run, _), keeper) = (
                record.header::<Run>().ok()?,
                record.status().started?.keeper,
            );
            if boot != self.boot || !keeper.is_alive() {
                return fs::remove_file(path).ok().and(None);
            }
            Some((run, keeper))
        };
        numbered_files(&self.layout.lingering())
            .filter(|id| !self.runs.borrow().contains_key(&RunId(*id)))
            .filter_map(read)
            .collect()
    }

    pub(super) fn cancel_lingering(&self, id: RunId, reason: String) {
        if let Ok(record) = Record::open(&self.layout.lingering().join(id.to_string())) {
            record.cancel(reason);
        }
    }
}

pub(super) async fn ended(process: ProcessId) {
    while process.is_alive() {
        match process.watch().and_then(|watch| {
            watch
                .map(|watch| poll::register(watch, Interest::READABLE))
                .transpose()
        }) {
            Ok(Some(watch)) => drop(watch.readable().await),
            Ok(None) => {}
            Err(_) => sleep(Duration::from_secs(1)).await,
        }
    }
}

/// A job whose keeper has died counts as running while its process lives. Its timeout and a cancel
/// still end it, with as much of its tree as can be found.
pub(super) async fn outlast(start: Start, spec: &Spec, record: &Record, cancelled: &Notify) {
    let left = match (record.status().cancel, spec.timeout) {
        (Some(_), _) => Duration::ZERO,
        // Nothing would hold it to its lease if this daemon died too.
        _ if spec.lease.is_some() => Duration::ZERO,
        (None, timeout) => timeout.map_or(Duration::MAX, |timeout| {
            (start.uptime + timeout).saturating_sub(clock::uptime())
        }),
    };
    tokio::select! {
        _ = timeout(left, ended(start.job)) => {}
        () = cancelled.notified() => {}
    }

    let job = Pid::from_raw(start.job.pid);
    for (signal, patience) in [
        (
            Signal::SIGTERM,
            spec.lease
                .as_ref()
                .map_or(spec.kill_after, |lease| lease.notice),
        ),
        (Signal::SIGKILL, Duration::MAX),
    ] {
        if start.job.is_alive() {
            spec.unit
                .iter()
                .for_each(|unit| drop(unit.signaller(signal).spawn()));
            if spec.unit.is_none() || signal == Signal::SIGKILL {
                tree::signal_tree(job, Some(job), signal);
            }
            let _ = timeout(patience, ended(start.job)).await;
        }
    }
}
