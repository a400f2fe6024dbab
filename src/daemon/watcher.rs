//! The thread that reads the files whenever one that matters has changed.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use notify::{Config, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;

use crate::protocol::ReloadReply;
use crate::source::{Catalog, Interest, Scan};
use crate::sys::files;

/// Tools change files in several steps, so a scan waits for this much quiet, but not for ever.
const QUIET: Duration = Duration::from_millis(25);
const LONGEST_WAIT: Duration = Duration::from_millis(500);
/// While something is wrong that no event will end, scans repeat at intervals that double.
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(30);

const DAY: Duration = Duration::from_secs(86_400);

enum Nudge {
    Changed,
    Reload(oneshot::Sender<ReloadReply>),
}

pub(super) struct Update {
    pub scan: Scan,
    /// Those who asked for this scan.
    pub askers: Vec<oneshot::Sender<ReloadReply>>,
    /// Why changes may go unnoticed for a while.
    pub watch_error: Option<String>,
}

pub(super) struct Watcher(Sender<Nudge>);

impl Watcher {
    /// The first update holds every job.
    pub fn start(
        catalog: impl FnOnce() -> Catalog + Send + 'static,
    ) -> io::Result<(Self, UnboundedReceiver<Update>)> {
        let ((nudge, nudges), (publish, updates)) = (mpsc::channel(), unbounded_channel());
        let watches = Watches {
            inotify: None,
            folders: BTreeMap::new(),
            interest: Arc::default(),
            nudge: nudge.clone(),
        };
        std::thread::Builder::new()
            .name("files".into())
            .spawn(move || serve(catalog, watches, &nudges, &publish))?;
        Ok((Self(nudge), updates))
    }

    pub fn reload(&self) -> oneshot::Receiver<ReloadReply> {
        let (reply, replied) = oneshot::channel();
        let _ = self.0.send(Nudge::Reload(reply));
        replied
    }
}

/// Does `work` on a thread that then ends. Each thread keeps some freed memory for itself, and what
/// parsing leaves there is spread over so many pages that few of them could be given back.
fn apart<T: Send>(mut work: impl FnMut() -> T + Send) -> T {
    let done = std::thread::scope(|scope| {
        std::thread::Builder::new()
            .spawn_scoped(scope, &mut work)
            .ok()?
            .join()
            .ok()
    });
    done.unwrap_or_else(work)
}

fn serve(
    catalog: impl FnOnce() -> Catalog + Send,
    mut watches: Watches,
    nudges: &Receiver<Nudge>,
    publish: &UnboundedSender<Update>,
) {
    let mut make = Some(catalog);
    let Some(mut catalog) = apart(|| make.take().map(|make| make())) else {
        return;
    };
    let (mut askers, mut retry, mut is_first) = (Vec::new(), FIRST_RETRY, true);
    loop {
        let mut scan = apart(|| {
            if is_first || !askers.is_empty() {
                catalog.scan()
            } else {
                catalog.scan_after_event()
            }
        });
        is_first = false;
        let interest = &scan.interest;
        let has_to_poll = interest
            .folders
            .iter()
            .any(|folder| files::changes_unseen(folder))
            || files::is_any_mounted(|file| interest.covers(file));
        let (wants_retry, is_dated) = (interest.retry || has_to_poll, interest.is_dated);
        let watch_error = watches
            .follow(std::mem::take(&mut scan.interest))
            .err()
            .map(|error| {
                format!(
                    "cannot watch files ({error}), so a change can take {}s to be noticed",
                    LAST_RETRY.as_secs()
                )
            });

        let patience = if wants_retry || watch_error.is_some() {
            retry
        } else if is_dated {
            DAY
        } else {
            Duration::MAX
        };
        if publish
            .send(Update {
                scan,
                askers: std::mem::take(&mut askers),
                watch_error,
            })
            .is_err()
        {
            return;
        }

        let mut nudge = nudges.recv_timeout(patience);
        retry = if nudge.is_ok() {
            FIRST_RETRY
        } else {
            (retry * 2).min(LAST_RETRY)
        };
        let first = Instant::now();
        loop {
            match nudge {
                Ok(Nudge::Reload(asker)) => askers.push(asker),
                Ok(Nudge::Changed) => {}
                Err(RecvTimeoutError::Timeout) => break,
                Err(RecvTimeoutError::Disconnected) => return,
            }
            nudge = nudges.recv_timeout(if askers.is_empty() && first.elapsed() < LONGEST_WAIT {
                QUIET
            } else {
                Duration::ZERO
            });
        }
    }
}

/// Only folders are watched: a watch on a file dies when the file is replaced.
struct Watches {
    inotify: Option<RecommendedWatcher>,
    /// With the inode that each watch is on.
    folders: BTreeMap<PathBuf, u64>,
    interest: Arc<Mutex<Interest>>,
    nudge: Sender<Nudge>,
}

impl Watches {
    fn follow(&mut self, interest: Interest) -> notify::Result<()> {
        let folders = interest
            .folders
            .iter()
            .map(PathBuf::as_path)
            .chain(interest.entries.iter().filter_map(|entry| entry.parent()));
        let wanted: BTreeMap<PathBuf, u64> = folders
            .filter_map(|folder| Some((folder.into(), folder.metadata().ok()?.ino())))
            .collect();

        let mut known = self.interest.lock().unwrap_or_else(PoisonError::into_inner);
        let mut has_grown = !interest.entries.is_subset(&known.entries)
            || !interest.folders.is_subset(&known.folders);
        *known = interest;
        drop(known);

        let inotify = self.inotify.take().map_or_else(|| self.connect(), Ok)?;
        let inotify = self.inotify.insert(inotify);
        // A folder that was deleted and made again can have its old inode, but not its old watch.
        let alive: Vec<_> = inotify.watched_paths()?;
        self.folders.retain(|folder, inode| {
            let is_current = wanted.get(folder) == Some(inode)
                && alive.iter().any(|watched| watched.path == *folder);
            is_current || inotify.unwatch(folder).is_ok_and(|()| false)
        });

        let mut result = Ok(());
        for (folder, inode) in wanted {
            if self.folders.contains_key(&folder) {
                continue;
            }
            match inotify.watch(&folder, RecursiveMode::NonRecursive) {
                Ok(()) => has_grown |= self.folders.insert(folder, inode).is_none(),
                Err(error) => result = Err(error),
            }
        }

        // What changed between the scan and its watch gave no event.
        if has_grown {
            let _ = self.nudge.send(Nudge::Changed);
        }
        result
    }

    fn connect(&self) -> notify::Result<RecommendedWatcher> {
        let (interest, nudge) = (Arc::clone(&self.interest), self.nudge.clone());
        let handle = move |event: notify::Result<notify::Event>| {
            let interest = interest.lock().unwrap_or_else(PoisonError::into_inner);

            if event.map_or(true, |event| {
                event.need_rescan() || event.paths.iter().any(|path| interest.covers(path))
            }) {
                let _ = nudge.send(Nudge::Changed);
            }
        };
        // Not opens, which a scan would cause itself, and not writes, which count once they are closed.
        let kinds =
            (EventKindMask::CORE | EventKindMask::ACCESS_CLOSE) - EventKindMask::MODIFY_DATA;
        RecommendedWatcher::new(handle, Config::default().with_event_kinds(kinds))
    }
}
