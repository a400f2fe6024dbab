//! The event loop that wires the engine to the world: clock, files, keepers, store and socket.

mod api;
mod callers;
mod conclusion;
mod files;
mod launcher;
mod recovery;
mod runs;
mod scheduler;
mod server;
mod spec;
mod startup;
mod strays;
mod systemd;
mod watcher;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use tokio::sync::Notify;

use crate::config::HostSettings;
use crate::engine::Engine;
use crate::job::{Diagnostic, RunId};
use crate::layout::{Layout, RootOption};
use crate::log;
use crate::schedule::{Timestamp, Zone};
use crate::store::Store;

/// Runs jobs on schedule, and keeps their history and output
///
/// The daemon stays in the foreground. It reads /etc/cronward, and follows changes there by itself.
/// SIGHUP reloads; SIGTERM and SIGINT stop it. cronctl drives it.
#[derive(Parser)]
#[command(name = "cronward", version)]
pub struct Options {
    #[command(flatten)]
    root: RootOption,

    /// What happens to running jobs when the daemon is told to stop
    #[arg(long, value_enum, value_name = "MODE", default_value = "wait")]
    on_stop: OnStop,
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
    boot: String,
    started: Timestamp,
    user: String,

    engine: RefCell<Engine>,
    alarm: scheduler::Alarm,
    store: Store,
    /// A sync has outlasted its deadline, so runs do not wait for the next one.
    store_is_stalled: Cell<bool>,
    launcher: launcher::Launcher,
    runs: RefCell<BTreeMap<RunId, runs::Live>>,
    run_ended: Notify,

    watcher: watcher::Watcher,
    loaded: RefCell<Loaded>,
    troubles: RefCell<BTreeMap<Part, Vec<String>>>,
    manager: systemd::Manager,
}

/// What the files last said, apart from the jobs.
struct Loaded {
    host: HostSettings,
    zone: Zone,
    problems: Vec<Diagnostic>,
}

/// Something that can fail while jobs go on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Store,
    Records,
    Watches,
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
        troubles
    }
}

pub fn main() -> ExitCode {
    let options = Options::parse();
    crate::sys::use_one_heap();
    let target = log::Target::detect();
    log::start(target);

    let result = startup::run(options.root.layout(), target, options.on_stop);
    result.iter().for_each(|()| log::info("stopped"));
    let failed = result.map_err(log::error).is_err();
    log::flush();
    ExitCode::from(u8::from(failed))
}
