//! The runs that are prepared or going: their records, and the links to their keepers.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::conclusion::conclude;
use super::strays::outlast;
use super::{Daemon, Part};
use crate::job::{Job, Outcome, Run, RunId};
use crate::keeper::{Entry, Record, SETUP_LIMIT, Spec, Status};
use crate::sys::{self, files, poll};

/// A keeper that has not started its job by then never will. It covers both of the keeper's own limits.
const START_LIMIT: Duration = Duration::from_secs(2 * SETUP_LIMIT as u64 + 30);

/// How long a run waits for a host that is out of processes, descriptors or memory.
const ROOM_PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct Live {
    pub run: Run,
    record: Option<Rc<Record>>,
    /// `None` for a run that was adopted.
    spec: Option<Box<Spec>>,
    /// What its next record has to say.
    entries: Vec<Entry>,
    /// How long it has waited for the host to have room for it.
    waited: Duration,
    link: Option<Rc<AsyncFd<UnixStream>>>,
    /// The engine has said go.
    is_wanted: bool,
    /// Its intent is on disk, or is no longer waited for.
    is_cleared: bool,
    is_sent: bool,
    /// The first keeper that ends without starting the job is replaced.
    has_second_try: bool,
    cancelled: Rc<Notify>,
    /// Background children still hold its output open.
    pub lingering: bool,
}

impl Live {
    fn new(run: Run, record: Option<Rc<Record>>) -> Self {
        let cancelled = Rc::default();
        Self {
            run,
            record,
            spec: None,
            entries: Vec::new(),
            waited: Duration::ZERO,
            link: None,
            is_wanted: false,
            is_cleared: false,
            is_sent: false,
            has_second_try: true,
            cancelled,
            lingering: false,
        }
    }

    pub fn is_running(&self) -> bool {
        self.is_wanted
    }
}

impl Drop for Live {
    /// For a run that is only prepared, this is what calls it off.
    fn drop(&mut self) {
        if let Some(link) = &self.link {
            let _ = link.get_ref().shutdown(std::net::Shutdown::Both);
        }
    }
}

impl Daemon {
    pub(super) fn prepare(self: &Rc<Self>, run: &Run, job: &Job) {
        let spec = self.spec(run, job);
        let mut live = Live::new(run.clone(), None);
        live.spec = Some(Box::new(spec));
        // If this fails, it is tried again at the due time.
        let _ = self.launch(&mut live);
        self.runs.borrow_mut().insert(run.id, live);
    }

    fn make_record(&self, run: &Run, spec: &Spec) -> io::Result<Record> {
        let (folder, create) = (self.layout.records(), |path: Option<&Path>| {
            Record::create(path, &self.boot, run, spec)
        });
        let is_half_full = || {
            File::open(&folder)
                .ok()
                .and_then(files::space)
                .is_some_and(|space| space.free < (space.total / 2).min(256 << 20))
        };
        // A table can give each of its runs a megabyte of variables, which must not fill /run.
        if run.owner.is_some_and(|uid| uid != 0) && is_half_full() {
            return create(None);
        }

        let on_disk = create(Some(&spec.record)).or_else(|_| {
            // The run may have had a record before, which has to be there until this one is.
            let staged = spec.record.with_extension("new");
            let _ = std::fs::remove_file(&staged);
            let record = files::make_folder(&folder, 0o700).and_then(|()| create(Some(&staged)))?;
            std::fs::rename(staged, &spec.record).map(|()| record)
        });
        let trouble = on_disk.as_ref().err().map(|error| {
            format!(
                "cannot write to {}: {}; after a restart, runs that are going will be lost",
                folder.display(),
                sys::describe(error)
            )
        });
        self.report(Part::Records, trouble.into_iter().collect());
        on_disk.or_else(|_| create(None))
    }

    /// Each keeper gets a new record: a process of the job's user has held the one before.
    fn launch(self: &Rc<Self>, live: &mut Live) -> io::Result<()> {
        let spec = live.spec.as_ref().ok_or(io::ErrorKind::NotFound)?;
        let record = Rc::new(self.make_record(&live.run, spec)?);
        live.entries
            .iter()
            .try_for_each(|entry| record.append(entry))?;
        live.record = Some(Rc::clone(&record));
        let link = Rc::new(poll::register(
            self.launcher
                .launch(&record, (spec.user.clone(), spec.group.clone(), spec.pam))?,
            Interest::READABLE,
        )?);
        live.link = Some(Rc::clone(&link));

        let (daemon, id, cancelled) = (Rc::clone(self), live.run.id, Rc::clone(&live.cancelled));
        spawn_local(async move {
            let closed = || link.async_io(Interest::READABLE, |mut link| link.read(&mut [0]));
            let interrupted = tokio::select! {
                _ = closed() => false,
                () = sleep(START_LIMIT) => true,
                () = cancelled.notified() => true,
            };
            // A keeper that hangs before the start is not waited for.
            if !(interrupted && record.append(&Entry::Revoked).is_ok() && record.status().revoked) {
                let _ = closed().await;
            }
            daemon.keeper_is_done(id).await;
        });
        Ok(())
    }

    pub(super) fn go(self: &Rc<Self>, run: &Run) {
        self.advance(run.id, |live| {
            live.is_wanted = true;
            live.run.clone_from(run);
        });
    }

    pub(super) fn clear_to_go(self: &Rc<Self>, id: RunId) {
        self.advance(id, |live| live.is_cleared = true);
    }

    /// A run that the engine has started must not be left waiting when the daemon exits.
    pub(super) fn release_all(self: &Rc<Self>) {
        let ids: Vec<RunId> = self.runs.borrow().keys().copied().collect();
        ids.into_iter().for_each(|id| self.clear_to_go(id));
    }

    /// Sends go once the run is both wanted and cleared.
    fn advance(self: &Rc<Self>, id: RunId, change: impl FnOnce(&mut Live)) {
        let mut runs = self.runs.borrow_mut();
        let Some(live) = runs.get_mut(&id) else {
            return;
        };
        change(live);
        if live.is_sent || !live.is_wanted || !live.is_cleared {
            return;
        }

        live.is_sent = true;
        if live.link.is_none() {
            live.has_second_try = false;
            if let Err(error) = self.launch(live)
                && !self.wait_for_room(live)
            {
                let reason = format!("cannot start a keeper: {}", sys::describe(&error));
                let (daemon, run) = (
                    Rc::clone(self),
                    Run {
                        started: None,
                        ..live.run.clone()
                    }
                    .with_outcome(Outcome::Failure, reason),
                );
                spawn_local(async move {
                    daemon.decide_for_all(|engines, now| engines.finish(now, run))
                });
            }
        }
        // If the keeper has died, the link's task finds out.
        let _ = live.link.as_ref().map(|link| link.get_ref().write(&[1]));
    }

    /// Has the run tried again in a while, unless it has waited long enough.
    fn wait_for_room(self: &Rc<Self>, live: &mut Live) -> bool {
        if live.waited >= ROOM_PATIENCE {
            return false;
        }
        let pause = (live.waited / 4).clamp(Duration::from_millis(20), Duration::from_secs(5));
        (live.waited, live.is_sent) = (live.waited + pause, true);
        self.report(
            Part::Room,
            vec![
                "the host is short of processes, descriptors or memory, so runs start late".into(),
            ],
        );

        let (daemon, id) = (Rc::clone(self), live.run.id);
        spawn_local(async move {
            sleep(pause).await;
            daemon.advance(id, |live| live.is_sent = false);
        });
        true
    }

    pub(super) fn cancel(&self, id: RunId, reason: String) {
        let mut runs = self.runs.borrow_mut();
        let Some(live) = runs.get_mut(&id) else {
            return self.cancel_lingering(id, reason);
        };
        live.record
            .iter()
            .for_each(|record| record.cancel(reason.clone()));
        live.entries
            .retain(|entry| !matches!(entry, Entry::Cancel { .. }));
        live.entries.push(Entry::Cancel { reason });
        live.cancelled.notify_one();
    }

    /// Takes over a run that an earlier daemon started.
    pub(super) fn adopt(self: &Rc<Self>, run: Run, record: Record) {
        let id = run.id;
        let mut live = Live::new(run, Some(Rc::new(record)));
        (live.is_wanted, live.is_cleared, live.is_sent) = (true, true, true);
        self.runs.borrow_mut().insert(id, live);

        // Nothing can poll for a file lock, so a thread waits for each.
        let (daemon, path) = (Rc::clone(self), self.layout.records().join(id.to_string()));
        let (done, is_done) = tokio::sync::oneshot::channel();
        let wait = move || done.send(Record::open(&path).map(|record| record.wait_for_keeper()));
        let _ = std::thread::Builder::new()
            .name("adopted".into())
            .stack_size(64 << 10)
            .spawn(wait);
        spawn_local(async move {
            let _ = is_done.await;
            daemon.keeper_is_done(id).await;
        });
    }

    /// The keeper has written the result, given up, or died.
    async fn keeper_is_done(self: &Rc<Self>, id: RunId) {
        let Some((record, spec, cancelled)) = self.end_link(id) else {
            return;
        };
        let mut status = record.status();
        if let (Some(start), None) = (status.started, &status.ending) {
            outlast(start, &spec, &record, &cancelled).await;
            status = record.status();
        }

        let has_died = status
            .ending
            .as_ref()
            .is_none_or(|ending| ending.exit_code.is_none() && ending.stopped_by.is_none());
        if let Some(lease) = spec
            .lease
            .as_ref()
            .filter(|_| spec.is_relay && status.started.is_some() && has_died)
        {
            // Its worker takes this long to find out.
            sleep(lease.notice).await;
        }

        let run = self.runs.borrow_mut().get_mut(&id).map(|live| {
            live.lingering = status
                .ending
                .as_ref()
                .is_some_and(|ending| ending.lingering);
            live.run.clone()
        });
        if let Some(run) = run {
            self.report_start(&spec, &status);
            self.decide_for_all(|engines, now| {
                engines.finish(now, conclude(run, &spec, status, now.wall))
            });
            self.run_ended.notify_waiters();
        }
    }

    /// Each of these holds until a run has done without the trouble.
    fn report_start(&self, spec: &Spec, status: &Status) {
        let report = |part, is_so: bool, words: &str| {
            self.report(part, is_so.then(|| words.into()).into_iter().collect())
        };
        if status.started.is_some() {
            report(
                Part::Accounts,
                status.has_local_account,
                "the name service does not answer, so jobs get only the groups in /etc/group",
            );
            report(Part::Room, false, "");
        }
        if spec.pam && (status.in_pam || status.started.is_some()) {
            report(
                Part::Pam,
                status.in_pam,
                "PAM hangs or crashes, so root's jobs start late and without it, and others not at all",
            );
        }
    }

    /// Returns what is needed to conclude the run, unless it is to get another keeper.
    fn end_link(self: &Rc<Self>, id: RunId) -> Option<(Rc<Record>, Box<Spec>, Rc<Notify>)> {
        let mut runs = self.runs.borrow_mut();
        let live = runs.get_mut(&id)?;
        live.link = None;
        let (record, cancelled) = (live.record.clone()?, Rc::clone(&live.cancelled));
        let status = record.status();

        live.entries
            .extend(status.in_pam.then_some(Entry::InPam(true)));
        let is_open = status.started.is_none() && !status.revoked;
        if is_open
            && live.is_wanted
            && status.failure.is_some_and(|failure| failure.is_shortage)
            && self.wait_for_room(live)
        {
            return None;
        }
        // What failed ahead of time, such as a missing folder, may be mended by the due time.
        let may_retry = is_open && live.has_second_try;
        if may_retry || !live.is_wanted {
            drop(runs);
            self.advance(id, |live| live.is_sent = false);
            return None;
        }
        live.is_sent = true;
        let spec = live
            .spec
            .take()
            .unwrap_or_else(|| Box::new(record.spec().unwrap_or_default()));
        Some((record, spec, cancelled))
    }

    pub(super) fn longest_kill_after(&self) -> Duration {
        let runs = self.runs.borrow();
        let specs = runs
            .values()
            .filter_map(|live| live.record.as_ref()?.spec().ok());
        specs.map(|spec| spec.kill_after).max().unwrap_or_default()
    }
}
