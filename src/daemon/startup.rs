//! The daemon's life: taking over from the last one, following signals, and stopping.

use std::cell::{Cell, RefCell};
use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::SigSet;
use nix::unistd::{Pid, Uid};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::{LocalSet, spawn_local};
use tokio::time::timeout;

use super::scheduler::{Alarm, now};
use super::watcher::Watcher;
use super::{CronOptions, Daemon, OnStop, Options, Part, launcher, recovery, server, systemd};
use crate::engine::{Engine, Engines};
use crate::job::RunId;
use crate::layout::Layout;
use crate::log;
use crate::source::Catalog;
use crate::store::{Notice, Store};
use crate::sys::process::{self, Reaped};
use crate::sys::{self, accounts, files, poll, tree};
use crate::text::counted;

/// How long a stop waits for a disk that does not answer. The records under /run cover the rest.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);
/// How long past `kill_after` a stop waits for a process that cannot be killed.
const KILL_PATIENCE: Duration = Duration::from_secs(5);
/// How far a caller that follows events can fall behind.
const EVENT_BACKLOG: usize = 1024;
const LOG_PATIENCE: Duration = Duration::from_secs(3);

pub(super) fn failed(what: impl std::fmt::Display) -> impl FnOnce(io::Error) -> String {
    move |error| format!("{what}: {}", sys::describe(&error))
}

pub(super) fn run(
    layout: Layout,
    target: log::Target,
    options: &Options,
    on_ready: &mut dyn FnMut(),
) -> Result<(), String> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(failed("cannot start"))?;
    let result = LocalSet::new().block_on(&runtime, async {
        let mut signals = Signals::new().map_err(failed("cannot handle signals"))?;
        let _locks = claim(&layout)?;
        let daemon = start(layout, target, options.cron).await?;
        on_ready();

        signals.until_stop(&daemon).await;
        stop(&daemon, &mut signals, options.on_stop).await;
        Ok(())
    });
    // A thread that hangs in a name lookup must not hold up the exit.
    runtime.shutdown_background();
    result
}

/// Makes the folders and makes sure that no other daemon uses them.
fn claim(layout: &Layout) -> Result<Vec<File>, String> {
    // Jobs can run without any of these, and whatever needs one says so.
    for folder in [layout.admin_jobs(), layout.cron_d(), layout.spool()] {
        let _ = files::make_folder(&folder, 0o755);
    }
    for folder in [
        layout.state(),
        layout.output(),
        layout.results(),
        layout.lingering(),
    ] {
        let _ = files::make_folder(&folder, 0o700);
    }

    let hint = if Uid::effective().is_root() {
        ""
    } else {
        "; to run as this user, give --root DIR"
    };
    let made =
        files::make_folder(&layout.records(), 0o700).and_then(|()| File::open(layout.records()));
    made.map_err(|error| {
        failed(format_args!("cannot use {}", layout.runtime().display()))(error) + hint
    })?;

    [layout.records(), layout.state()]
        .iter()
        .filter_map(|folder| lock(folder).transpose())
        .collect()
}

/// The folder is one that no other user can open, and so none can hold its lock.
fn lock(folder: &Path) -> Result<Option<File>, String> {
    let Ok(file) = File::open(folder) else {
        return Ok(None);
    };
    // A daemon that was just killed holds the lock until the kernel has torn it down.
    let deadline = Instant::now() + Duration::from_secs(2);
    while let Err(TryLockError::WouldBlock) = file.try_lock() {
        if Instant::now() > deadline {
            return Err(format!(
                "another cronward is already using {}",
                folder.display()
            ));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(Some(file))
}

async fn start(
    layout: Layout,
    target: log::Target,
    cron_options: CronOptions,
) -> Result<Rc<Daemon>, String> {
    let launcher = launcher::Launcher::start()?;
    let (notify, notices) = unbounded_channel();
    let (store, remembered) =
        Store::open(&layout, notify).map_err(failed("cannot start the store"))?;

    let (place, copies) = (layout.clone(), remembered.copies);
    let catalog = move || Catalog::for_daemon(place, copies, cron_options.lsb_names);
    let (watcher, mut updates) = Watcher::start(catalog).map_err(failed("cannot watch files"))?;
    let first = updates.recv().await.ok_or("cannot read the job files")?;

    let boot = tree::boot();
    let found = recovery::find(&layout, &boot, now().wall, remembered.open_runs);
    let last_run = found
        .iter()
        .map(|found| found.id().0)
        .fold(remembered.last_run, u64::max);
    let listener = server::listen(&layout.socket()).map_err(failed(format_args!(
        "cannot listen on {}",
        layout.socket().display()
    )))?;

    let fleet = super::fleet::Fleet::new(&layout, &boot)?;
    let local = Engine::new(now(), remembered.jobs, RunId(last_run + 1));
    let daemon = Rc::new(Daemon {
        log: target,
        cron_options,
        boot,
        started: now().wall,
        user: own_user().await,
        engine: RefCell::new(Engines::new(local, fleet.life(), remembered.ledgers)),
        fleet,
        alarm: Alarm::new().map_err(failed("cannot make a timer"))?,
        store,
        store_is_stalled: Cell::new(false),
        launcher,
        runs: RefCell::default(),
        run_ended: tokio::sync::Notify::new(),
        outbox: Default::default(),
        events: tokio::sync::broadcast::Sender::new(EVENT_BACKLOG),
        counters: RefCell::default(),
        files_changed: tokio::sync::Notify::new(),
        adding: Default::default(),
        door: RefCell::default(),
        seats: Default::default(),
        keyring: super::tokens::Keyring::open(layout.tokens()),
        watcher,
        loaded: RefCell::default(),
        troubles: RefCell::default(),
        manager: systemd::Manager::new(),
        layout,
    });

    let runs_crontabs = first.scan.runs_crontabs;
    remembered
        .notifications
        .into_iter()
        .for_each(|notification| daemon.post(notification));
    daemon.load_first(first, found, remembered.flows);
    daemon.start_boot_jobs(runs_crontabs);
    spawn_local(Rc::clone(&daemon).keep_time());
    spawn_local(Rc::clone(&daemon).follow_files(updates));
    spawn_local(Rc::clone(&daemon).follow_store(notices));
    spawn_local(Rc::clone(&daemon).publish_status());
    spawn_local(Rc::clone(&daemon).keep_textfile());
    if daemon.fleet_trouble().is_some() {
        spawn_local(Rc::clone(&daemon).miss_bridge());
    }

    // From here on, a daemon that is killed knows which jobs were in force.
    let _ = daemon.synced().await;
    daemon.open_door(listener);
    daemon.manager.ready(&daemon.status_line());
    let jobs = counted(daemon.engine.borrow().jobs().count(), "job");
    log::info(format!(
        "cronward {} is ready with {jobs}",
        env!("CARGO_PKG_VERSION")
    ));
    spawn_local(Rc::clone(&daemon).tidy_up(true));
    Ok(daemon)
}

async fn own_user() -> String {
    let uid = Uid::effective().as_raw();
    if uid == 0 {
        return "root".into();
    }
    let name = timeout(
        Duration::from_secs(2),
        tokio::task::spawn_blocking(move || accounts::user_name(uid)),
    )
    .await;
    name.ok()
        .and_then(Result::ok)
        .unwrap_or_else(|| uid.to_string())
}

impl Daemon {
    fn start_boot_jobs(self: &Rc<Self>, runs_crontabs: bool) {
        let marker = self.layout.boot_marker();
        if fs::read_to_string(&marker).is_ok_and(|boot| boot == self.boot) {
            return;
        }
        // Cron's markers belong to whoever runs the crontabs. Cron leaves its own empty; those that
        // cronward writes name the boot, since a container keeps /run when it is restarted.
        let (by_cron, ours): (Vec<_>, Vec<_>) = self
            .layout
            .cron_boot_markers()
            .into_iter()
            .filter(|_| runs_crontabs)
            .partition(|marker| marker.metadata().is_ok_and(|file| file.len() == 0));
        if by_cron.is_empty() && !self.layout.install_marker().exists() {
            // Their records exist by the time that the markers do, and none has been told to go yet.
            self.decide(Engine::boot);
        }
        ours.iter()
            .for_each(|marker| drop(fs::write(marker, &self.boot)));
        if let Err(error) = fs::write(&marker, &self.boot) {
            log::error(failed(format_args!(
                "a restart will run @reboot jobs again: cannot write {}",
                marker.display()
            ))(error));
        }
    }

    async fn follow_store(self: Rc<Self>, mut notices: UnboundedReceiver<Notice>) {
        while let Some(notice) = notices.recv().await {
            match notice {
                Notice::Health(troubles) => self.report(Part::Store, troubles),
                Notice::Behind => self.store_everything(),
                Notice::Pauses(pauses) => self.decide(|engine, now| {
                    pauses
                        .into_iter()
                        .for_each(|(job, holds)| engine.restore_holds(now, &job, &holds))
                }),
                Notice::Expired(jobs) => {
                    self.decide(|engine, _| jobs.iter().for_each(|job| engine.forget(job)))
                }
            }
        }
    }

    /// A result that cannot reach the fleet stays in its record, for the next daemon.
    async fn until_idle(&self) {
        let is_over = |id: &RunId| {
            let engines = self.engine.borrow();
            !engines.is_connected() && engines.is_unreported(*id)
        };
        while !self.runs.borrow().keys().all(is_over) {
            self.run_ended.notified().await;
        }
    }
}

async fn stop(daemon: &Rc<Daemon>, signals: &mut Signals, on_stop: OnStop) {
    daemon.manager.stopping();
    daemon.decide(Engine::stop);
    daemon.settle_offers().await;
    let _ = daemon.synced().await;
    daemon.release_all();

    let running = daemon.runs.borrow().len();
    let patience = daemon.loaded.borrow().host.shutdown_timeout;
    if running > 0 && on_stop == OnStop::Leave {
        log::info(format!(
            "stopping; {} left to the next daemon",
            counted(running, "run")
        ));
    } else if running > 0 {
        log::info(format!(
            "stopping; waiting up to {patience} for {} (signal again to end them now)",
            counted(running, "run")
        ));
        tokio::select! {
            _ = timeout(patience.0, daemon.until_idle()) => {}
            () = signals.until_stop(daemon) => {}
        }
        daemon.decide_for_all(|engines, _| engines.cancel_all("the daemon was stopped"));
        let _ = timeout(
            daemon.longest_kill_after() + KILL_PATIENCE,
            daemon.until_idle(),
        )
        .await;
    }

    // When PID 1 exits, the kernel kills keepers that have yet to pass output on to the log.
    let deadline = Instant::now() + LOG_PATIENCE;
    while Pid::this().as_raw() == 1
        && tree::descendants(Pid::this()).len() > 1
        && Instant::now() < deadline
    {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }

    let _ = fs::remove_file(daemon.layout.socket());
    if let Ok(Err(error)) = timeout(CLOSE_PATIENCE, daemon.store.close()).await {
        log::error(format!("control state was not stored: {error}"));
    }
}

struct Signals(AsyncFd<UnixStream>, SignalDelivery<UnixStream, SignalOnly>);

impl Signals {
    fn new() -> io::Result<Self> {
        let (read, write) = UnixStream::pair()?;
        // SIGXFSZ is caught so that a limit on file size is an error like a full disk.
        let wanted = [SIGTERM, SIGINT, SIGHUP, SIGCHLD, SIGXFSZ];
        let signals = Self(
            poll::register(read.try_clone()?, tokio::io::Interest::READABLE)?,
            SignalDelivery::with_pipe(read, write, SignalOnly, wanted)?,
        );
        SigSet::empty().thread_set_mask()?;
        Ok(signals)
    }

    /// Reloads and reaps until the daemon is told to stop.
    async fn until_stop(&mut self, daemon: &Daemon) {
        let mut stop = false;
        while !stop {
            // As PID 1, the daemon inherits every orphan. Nothing else in it waits for a child.
            while let Reaped::Child(..) = process::reap() {}

            let Ok(mut ready) = self.0.readable().await else {
                return;
            };
            ready.clear_ready();
            for signal in self.1.pending() {
                stop |= signal == SIGTERM || signal == SIGINT;
                if signal == SIGHUP {
                    drop(daemon.reload());
                }
            }
        }
    }
}
