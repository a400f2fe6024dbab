//! The event loop that wires the engine to the world: clock, files, keepers, store and socket.

mod api;
mod callers;
mod conclusion;
mod cron;
mod cron_options;
mod detach;
mod files;
mod fleet;
mod launcher;
mod metrics;
mod outbox;
mod ration;
mod recovery;
mod runs;
mod scheduler;
mod server;
#[cfg(test)]
mod simulation;
mod spec;
mod startup;
mod strays;
mod systemd;
mod tokens;
mod watcher;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use cron_options::CronOptions;
use tokio::sync::Notify;

use crate::config::HostSettings;
use crate::engine::Engines;
use crate::job::{Diagnostic, Dialect, RunId};
use crate::layout::{Layout, RootOption};
use crate::log;
use crate::schedule::{Timestamp, Zone};
use crate::store::Store;

/// Runs jobs on schedule, and keeps their history and output
///
/// The daemon stays in the foreground, unless it is called as cron or crond. It reads /etc/cronward
/// and the crontabs, and follows changes to them by itself.
/// SIGHUP reloads; SIGTERM and SIGINT stop it. cronctl drives it.
#[derive(Parser)]
#[command(name = "cronward", version, args_override_self = true)]
pub struct Options {
    #[command(flatten)]
    root: RootOption,

    /// What happens to running jobs when the daemon is told to stop
    #[arg(long, value_enum, value_name = "MODE", default_value = "wait")]
    on_stop: OnStop,

    #[command(flatten)]
    cron: CronOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum OnStop {
    /// Wait up to shutdown_timeout for them, then end them; a second signal ends them at once
    Wait,
    /// Exit at once and leave them running, for the next daemon to adopt
    Leave,
}

/// Everything that the loop's tasks share. No borrow of a cell is held across an `await`.
struct Daemon {
    layout: Layout,
    log: log::Target,
    cron_options: CronOptions,
    boot: String,
    started: Timestamp,
    user: String,

    engine: RefCell<Engines>,
    alarm: scheduler::Alarm,
    store: Store,
    /// A sync has outlasted its deadline, so runs do not wait for the next one.
    store_is_stalled: Cell<bool>,
    launcher: launcher::Launcher,
    runs: RefCell<BTreeMap<RunId, runs::Live>>,
    run_ended: Notify,
    fleet: fleet::Fleet,
    outbox: outbox::Outbox,
    events: tokio::sync::broadcast::Sender<std::sync::Arc<crate::protocol::EventsReply>>,
    counters: RefCell<metrics::Counters>,
    files_changed: Notify,
    /// Held while a job is added or removed.
    adding: tokio::sync::Mutex<()>,

    /// The task that accepts connections.
    door: RefCell<Option<tokio::task::JoinHandle<()>>>,
    seats: callers::Seats,
    keyring: tokens::Keyring,

    watcher: watcher::Watcher,
    loaded: RefCell<Loaded>,
    troubles: RefCell<BTreeMap<Part, Vec<String>>>,
    manager: systemd::Manager,
}

/// What the files last said, apart from the jobs.
#[derive(Default)]
struct Loaded {
    host: HostSettings,
    zone: Zone,
    dialect: Dialect,
    alerts: Vec<std::sync::Arc<crate::job::Alert>>,
    calendars: crate::source::Calendars,
    problems: Vec<Diagnostic>,
}

/// Something that can fail while jobs go on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Store,
    Records,
    Room,
    Accounts,
    Pam,
    Socket,
    Watches,
    Crontabs,
    Alerts,
    Metrics,
}

impl Daemon {
    /// Sets what is wrong with a part, and logs what is new about that.
    fn report(&self, part: Part, troubles: Vec<String>) {
        let before = self
            .troubles
            .borrow_mut()
            .insert(part, troubles.clone())
            .unwrap_or_default();
        if troubles != before {
            troubles
                .iter()
                .filter(|trouble| !before.contains(trouble))
                .for_each(log::error);
            before
                .iter()
                .filter(|trouble| !troubles.contains(trouble))
                .for_each(|old| log::info(format!("no longer so: {old}")));
            self.manager.status_changed();
        }
    }

    fn degraded(&self) -> Vec<String> {
        let mut troubles: Vec<String> =
            self.troubles.borrow().values().flatten().cloned().collect();
        troubles.extend(
            self.store_is_stalled
                .get()
                .then(|| "the disk is not answering, so runs start without waiting for it".into()),
        );
        troubles.extend(
            log::is_stalled()
                .then(|| "the log is not keeping up, and lines are being left out of it".into()),
        );
        troubles.extend(self.keyring.fault.clone());
        troubles.extend(self.fleet_status());
        troubles
    }
}

pub fn main() -> ExitCode {
    let mut options = Options::parse();
    let called_as = |name| {
        std::env::args_os()
            .next()
            .is_some_and(|program| std::path::Path::new(&program).ends_with(name))
    };
    options.cron.foreground |=
        called_as("crond") && std::mem::take(&mut options.cron.full_host_name);

    if let Some(why) = options.cron.refusal() {
        eprintln!("cronward: {why}");
        return ExitCode::from(2);
    }

    let layout = options.root.layout();
    let serve = |target, on_ready: &mut dyn FnMut()| {
        crate::sys::be_frugal();
        log::start(target);
        options.cron.warnings().for_each(log::warning);
        let result =
            startup::run(layout, target, &options, on_ready).inspect_err(|error| log::error(error));
        result.iter().for_each(|()| log::info("stopped"));
        log::flush();
        result
    };

    let result = if (called_as("cron") || called_as("crond")) && !options.cron.foreground {
        detach::detach(|on_ready| serve(log::Target::Syslog, on_ready))
            .inspect_err(|error| eprintln!("cron: {error}"))
    } else {
        serve(log::Target::detect(), &mut || {})
    };
    ExitCode::from(u8::from(result.is_err()))
}
