//! A pretend host: a clock, keepers that only write to their records, and a daemon without threads.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use fastrand::Rng;

use crate::daemon::conclusion::conclude;
use crate::daemon::recovery;
use crate::daemon::scheduler::to_write;
use crate::engine::{Action, Engine, Inherited, Now};
use crate::job::{Run, RunId, Visible};
use crate::keeper::{self, Ending, Entry, Record, Spec, Stop};
use crate::layout::Layout;
use crate::schedule::Timestamp;
use crate::source::{Catalog, Scan};
use crate::store::{Filter, Worker, Write};
use crate::sys::files::make_folder;
use crate::sys::tree::ProcessId;

pub struct Start {
    pub run: Run,
    pub time: Timestamp,
    /// How often the clock had been set back when it was prepared.
    pub steps_back: u32,
}

struct Daemon {
    engine: Engine,
    catalog: Catalog,
    store: Worker,
    /// With whether the engine has said go.
    runs: BTreeMap<RunId, (Run, Record, bool)>,
}

struct Keeper {
    run: Run,
    record: Record,
    /// The uptime at which it next acts; `None` while it waits for go.
    wake: Option<Duration>,
    has_daemon: bool,
    steps_back: u32,
}

pub struct Host {
    pub now: Now,
    /// How long each run takes.
    pub duration: Duration,
    pub starts: Vec<Start>,
    pub deaths: u32,
    root: tempfile::TempDir,
    layout: Layout,
    random: Rng,
    boot: u32,
    steps_back: u32,
    daemon: Option<Daemon>,
    keepers: BTreeMap<RunId, Keeper>,
    /// How many steps the daemon has left, and for how long it will be down.
    doom: Option<(u32, Duration)>,
    restart: Duration,
    is_stalled: bool,
    /// Runs have started of which only /run knows. Losing that as well is beyond any promise.
    is_exposed: bool,
}

thread_local! {
 pub static TELLS: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

fn spec() -> Spec {
    Spec {
        success_codes: vec![0],
        ..Spec::default()
    }
}

impl Host {
    pub fn new(wall: Timestamp, seed: u64) -> Self {
        let root = tempfile::tempdir_in("/dev/shm").unwrap();
        let layout = Layout::new(root.path());
        for folder in [layout.admin_jobs(), layout.records(), layout.results()] {
            make_folder(&folder, 0o755).unwrap();
        }
        Self {
            now: Now {
                wall,
                uptime: Duration::ZERO,
            },
            duration: Duration::from_secs(1),
            starts: Vec::new(),
            deaths: 0,
            root,
            layout,
            random: Rng::with_seed(!seed),
            boot: 0,
            steps_back: 0,
            daemon: None,
            keepers: BTreeMap::new(),
            doom: None,
            restart: Duration::ZERO,
            is_stalled: false,
            is_exposed: false,
        }
    }

    pub fn tell(&self, what: impl std::fmt::Display) {
        if TELLS.get() {
            println!("{}: {what}", self.now.wall);
        }
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.root.path().join("etc/cronward").join(path);
        fs::write(&path, text)
            .and_then(|()| {
                fs::set_permissions(path, std::os::unix::fs::PermissionsExt::from_mode(0o644))
            })
            .unwrap();
    }

    /// The daemon, if it lives through one more step.
    fn step(&mut self) -> Option<&mut Daemon> {
        match &mut self.doom {
            Some((0, downtime)) => {
                let downtime = *downtime;
                self.crash(downtime);
            }
            Some((steps, _)) => *steps -= 1,
            None => {}
        }
        self.daemon.as_mut()
    }

    fn crash(&mut self, downtime: Duration) {
        self.tell("the daemon dies");
        self.deaths += u32::from(self.daemon.take().is_some());
        // Now and then the next one dies too, while it takes over.
        self.doom = (self.random.u8(..4) == 0).then(|| (self.random.u32(..6), Duration::ZERO));
        self.restart = self.now.uptime + downtime;
        self.keepers.retain(|_, keeper| keeper.wake.is_some());
        self.keepers
            .values_mut()
            .for_each(|keeper| keeper.has_daemon = false);
    }

    pub fn crash_after(&mut self, steps: u32, downtime: Duration) {
        self.doom = Some((steps, downtime));
    }

    /// Returns whether it did.
    pub fn cut_power(&mut self, downtime: Duration) -> bool {
        if !self.is_exposed {
            self.crash(downtime);
            self.keepers.clear();
            self.boot += 1;
            fs::remove_dir_all(self.layout.records())
                .and_then(|()| fs::create_dir(self.layout.records()))
                .unwrap();
        }
        !self.is_exposed
    }

    pub fn damage_control_state(&mut self) {
        let state = self.layout.state();
        if state.join("state.db.copy").exists() && self.flush().is_some() && !self.is_stalled {
            self.crash(Duration::ZERO);
            fs::write(
                state.join("state.db"),
                &b"this is no database at all"[..self.random.usize(..2) * 26],
            )
            .unwrap();
            let _ = fs::remove_file(state.join("state.db-wal"));
        }
    }

    pub fn stall_disk(&mut self, is_stalled: bool) {
        self.is_stalled = is_stalled;
        self.flush();
    }

    pub fn set_clock(&mut self, wall: Timestamp) {
        self.steps_back += u32::from(wall < self.now.wall);
        self.now.wall = wall;
        self.decide(Engine::tick);
    }

    pub fn start(&mut self) -> Option<()> {
        self.tell("the daemon starts");
        let (mut store, remembered) = Worker::by_hand(self.layout.clone());
        let mut catalog = Catalog::for_daemon(self.layout.clone(), remembered.copies, false);
        let mut scan = catalog.scan();
        let found = recovery::find(
            &self.layout,
            &self.boot.to_string(),
            self.now.wall,
            remembered.open_runs,
        );
        let last_run = found
            .iter()
            .map(|found| found.id().0)
            .fold(remembered.last_run, u64::max);

        let mut inherited = Inherited {
            flows: remembered.flows,
            jobs: std::mem::take(&mut scan.former),
            ..Inherited::default()
        };
        let (writes, going) = recovery::inherit(found, &mut inherited);
        writes.into_iter().for_each(|write| store.queue(write));
        let runs = going
            .into_iter()
            .map(|(run, record)| (run.id, (run, record, true)))
            .collect();
        self.daemon = Some(Daemon {
            engine: Engine::new(self.now, remembered.jobs, RunId(last_run + 1)),
            catalog,
            store,
            runs,
        });

        self.keep_copies(&mut scan)?;
        self.decide(|engine, now| engine.start(now, inherited, scan.jobs))?;
        if remembered.is_copy {
            self.decide(|engine, _| engine.save_everything())?;
            self.step()?.store.queue(Write::Whole);
        }
        self.flush()
    }

    fn keep_copies(&mut self, scan: &mut Scan) -> Option<()> {
        let store = &mut self.step()?.store;
        scan.copies
            .drain(..)
            .for_each(|(place, copy)| store.queue(Write::Copy(place, copy)));
        Some(())
    }

    pub fn reload(&mut self) -> Option<()> {
        let mut scan = self.step()?.catalog.scan();
        assert_eq!(scan.removed, []);
        self.keep_copies(&mut scan)?;
        scan.jobs
            .into_iter()
            .try_for_each(|job| self.decide(|engine, now| engine.load(now, job)).map(drop))
    }

    pub fn decide<T>(&mut self, decision: impl FnOnce(&mut Engine, Now) -> T) -> Option<T> {
        let now = self.now;
        let engine = &mut self.step()?.engine;
        let (result, actions) = (decision(engine, now), engine.take_actions(now));

        actions
            .iter()
            .for_each(|action| self.tell(format_args!("{action:?}")));
        let mut has_prepared = false;
        for action in &actions {
            match action {
                Action::Prepare(run, _) => has_prepared = self.prepare(run).map(|()| true)?,
                Action::Go(run) => {
                    let own = self.daemon.as_mut()?.runs.get_mut(&run.id).unwrap();
                    (own.0, own.2) = (run.clone(), true);
                }
                Action::Abort(id)
                | Action::Wait(Run { id, .. })
                | Action::Record(Run { id, .. }) => {
                    self.daemon.as_mut()?.runs.remove(id);
                    self.keepers
                        .extract_if(id..=id, |_, keeper| keeper.wake.is_none())
                        .count();
                }
                Action::Cancel(id, reason) => {
                    self.step()?.runs[id]
                        .1
                        .append(&Entry::Cancel {
                            reason: reason.clone(),
                        })
                        .unwrap();
                    self.keepers
                        .entry(*id)
                        .and_modify(|keeper| keeper.wake = Some(now.uptime));
                }
                _ => {}
            }
        }
        if !has_prepared {
            self.send_go()?;
        }

        let store = &mut self.step()?.store;
        actions
            .into_iter()
            .filter_map(|action| to_write(action, false))
            .for_each(|write| store.queue(write));
        if has_prepared || self.random.bool() {
            self.flush()?;
        }
        self.send_go().map(|()| result)
    }

    fn prepare(&mut self, run: &Run) -> Option<()> {
        let (path, boot) = (
            self.layout.records().join(run.id.to_string()),
            self.boot.to_string(),
        );
        let daemon = self.step()?;
        run.queued.iter().for_each(|_| drop(fs::remove_file(&path)));
        daemon.runs.insert(
            run.id,
            (
                run.clone(),
                Record::create(Some(&path), &boot, run, &spec()).unwrap(),
                false,
            ),
        );
        self.keepers.insert(
            run.id,
            Keeper {
                run: run.clone(),
                record: Record::open(&path).unwrap(),
                wake: None,
                has_daemon: true,
                steps_back: self.steps_back,
            },
        );
        Some(())
    }

    fn send_go(&mut self) -> Option<()> {
        let waiting: Vec<RunId> = self
            .keepers
            .iter()
            .filter(|(_, keeper)| keeper.wake.is_none())
            .map(|(id, _)| *id)
            .collect();
        for id in waiting {
            if let Some((run, _, true)) = self.daemon.as_ref()?.runs.get(&id) {
                let left = Some(run.due.since(self.now.wall)).filter(|left| left.as_secs() == 0);
                self.step()?;
                self.keepers.get_mut(&id)?.wake = Some(self.now.uptime + left.unwrap_or_default());
            }
        }
        Some(())
    }

    fn flush(&mut self) -> Option<()> {
        self.is_exposed |= self.is_stalled;
        if !self.is_stalled {
            self.step()?.store.write_state();
            self.step()?.store.write_history();
            self.is_exposed = false;
        }
        Some(())
    }

    /// Whether all that has been decided is stored, and in the copy.
    pub fn confirm(&mut self) -> bool {
        !self.is_stalled
            && self
                .flush()
                .and_then(|()| self.step().map(|daemon| daemon.store.copy_state()))
                .is_some()
    }

    fn wake_keeper(&mut self, id: RunId) {
        let mut keeper = self.keepers.remove(&id).unwrap();
        let status = keeper.record.status();
        if status.started.is_some() {
            let ending = Ending {
                time: Some(self.now.wall.into()),
                exit_code: Some(i32::from(self.random.u8(..3) == 0)),
                stopped_by: status.cancel.map(|_| Stop::Cancel),
                ..Ending::default()
            };
            return keeper.record.end(
                ending,
                (!keeper.has_daemon).then_some(&self.layout.results().join(id.to_string())),
            );
        }

        let (job, time) = (ProcessId::this(), self.now.wall);
        keeper
            .record
            .append(&Entry::Started(keeper::Start {
                time: time.into(),
                uptime: self.now.uptime,
                job,
                keeper: job,
            }))
            .unwrap();
        if keeper.record.status().started.is_some() {
            self.starts.push(Start {
                run: keeper.run.clone(),
                time,
                steps_back: keeper.steps_back,
            });
            keeper.wake = Some(self.now.uptime + self.duration);
            self.keepers.insert(id, keeper);
        }
    }

    /// A run whose keeper has gone, as it has ended.
    fn ended(&self) -> Option<Run> {
        let (run, record, _) = self
            .daemon
            .as_ref()?
            .runs
            .values()
            .find(|(run, ..)| !self.keepers.contains_key(&run.id))?;
        Some(conclude(
            run.clone(),
            &spec(),
            record.status(),
            self.now.wall,
        ))
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now.uptime + duration;
        loop {
            while let Some(run) = self.ended() {
                self.decide(|engine, now| engine.finish(now, run));
            }
            let of_daemon = match &self.daemon {
                Some(daemon) => daemon
                    .engine
                    .next_wake()
                    .map(|wake| self.now.uptime + wake.since(self.now.wall)),
                None => Some(self.restart),
            };
            let of_keepers = self
                .keepers
                .iter()
                .filter_map(|(id, keeper)| Some((keeper.wake?, Some(*id))));
            let (time, keeper) = of_keepers
                .chain(of_daemon.map(|time| (time, None)))
                .min()
                .unwrap_or((Duration::MAX, None));

            let passed = time.min(end).saturating_sub(self.now.uptime);
            self.now = Now {
                wall: self.now.wall + passed,
                uptime: self.now.uptime + passed,
            };
            match keeper {
                _ if time > end => return,
                Some(id) => self.wake_keeper(id),
                None if self.daemon.is_none() => _ = self.start(),
                None => _ = self.decide(Engine::tick),
            }
        }
    }

    /// Lets all that has been taken on come to an end, and returns the history.
    pub fn settle(&mut self) -> Vec<Run> {
        (self.doom, self.is_stalled, self.duration, self.restart) =
            (None, false, Duration::from_secs(1), self.now.uptime);
        self.run_for(Duration::ZERO);
        self.decide(|engine, now| engine.lift(now, &"minutely".into(), None, "root"));
        self.run_for(Duration::from_secs(420));
        self.flush();
        self.step()
            .unwrap()
            .store
            .runs(&Filter {
                visible: Visible::ALL,
                limit: 100_000,
                ..Filter::default()
            })
            .unwrap()
    }
}
