//! Wakes the engine on time, and carries out what it decides.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use tokio::io::unix::AsyncFd;
use tokio::task::spawn_local;

use super::Daemon;
use super::runs::Live;
use crate::engine::{Action, Duty, Engine, Engines, Now};
use crate::job::{Change, Notification, Outcome, Run, RunId};
use crate::log::{self, Entry, Level};
use crate::schedule::Timestamp;
use crate::store::{Row, Write};
use crate::sys::{self, clock, poll};

/// How long a run waits for its intent to reach the disk.
const SYNC_DEADLINE: Duration = Duration::from_secs(1);
/// With nothing to do the timer is still set, since only then does it report a step of the clock.
const IDLE: Duration = Duration::from_secs(86_400);

pub(super) fn now() -> Now {
    loop {
        // A pause between reading the two clocks would look like a step.
        let (uptime, wall) = (clock::uptime(), SystemTime::now());
        if clock::uptime() - uptime < Duration::from_millis(100) {
            return Now {
                wall: wall.into(),
                uptime,
            };
        }
    }
}

/// With whether it has heard of a step of the clock that the engine has yet to see. It hears only once.
pub(super) struct Alarm(AsyncFd<clock::Alarm>, Cell<bool>);

impl Alarm {
    pub fn new() -> std::io::Result<Self> {
        poll::register(clock::Alarm::new()?, tokio::io::Interest::READABLE)
            .map(|alarm| Self(alarm, Cell::default()))
    }

    fn set(&self, time: Timestamp) {
        let alarm = self.0.get_ref();
        let set = alarm.set(time.into()).and_then(|undisturbed| {
            self.1.set(self.1.get() || !undisturbed);
            if self.1.get() {
                alarm.set(SystemTime::UNIX_EPOCH)
            } else {
                Ok(true)
            }
        });
        if let Err(error) = set {
            log::error(format!("cannot set the timer: {}", sys::describe(&error)));
        }
    }

    async fn wait(&self) {
        let _ = self
            .0
            .async_io(tokio::io::Interest::READABLE, clock::Alarm::acknowledge)
            .await;
        self.1.set(false);
    }
}

impl Daemon {
    /// The watchdog is fed here and nowhere else, so it vouches for the timer and the engine.
    pub(super) async fn keep_time(self: Rc<Self>) {
        loop {
            self.alarm.wait().await;
            self.decide(|engine, now| {
                engine.tick(now);
                self.manager.feed_watchdog(now);
            });
            // With more to prepare, the alarm is due again at once.
            tokio::task::yield_now().await;
        }
    }

    /// Lets the engine decide something, and does what it says.
    pub(super) fn decide<T>(self: &Rc<Self>, decision: impl FnOnce(&mut Engine, Now) -> T) -> T {
        self.decide_for_all(|engines, now| decision(&mut engines.local, now))
    }

    /// The same, where fleet jobs are concerned too.
    pub(super) fn decide_for_all<T>(
        self: &Rc<Self>,
        decision: impl FnOnce(&mut Engines, Now) -> T,
    ) -> T {
        let (since_boot, now) = (clock::since_boot(), now());
        let result = decision(&mut self.engine.borrow_mut(), now);
        let actions = self.engine.borrow_mut().take_actions(now, since_boot);
        self.perform(actions);

        let wakes = [
            self.engine.borrow().next_wake(),
            self.manager.watchdog_due(now),
        ];
        self.alarm
            .set(wakes.into_iter().flatten().min().unwrap_or(now.wall + IDLE));
        result
    }

    fn perform(self: &Rc<Self>, actions: Vec<Action>) {
        if actions.is_empty() {
            return;
        }

        // Prepared runs go before any bookkeeping. One that has waited gets a new keeper first.
        for action in &actions {
            if let Action::Go(run @ Run { queued: None, .. }) = action {
                self.go(run);
            }
        }

        let (mut writes, mut prepared, mut notifications) = (Vec::new(), Vec::new(), Vec::new());
        for action in actions {
            let mut is_lingering = false;
            match &action {
                Action::Prepare(run, job) => {
                    self.prepare(run, job);
                    prepared.push(run.id);
                }
                Action::Go(run) => {
                    self.publish(Some(run), None);
                    self.go(run);
                    if !self.is_quiet(run) {
                        Entry::new(Level::Info, format!("run {} started", run.id))
                            .job(&run.job)
                            .run(run.id.0)
                            .log();
                    }
                }
                Action::Abort(id) => _ = self.forget_run(*id),
                Action::Wait(run) => _ = self.let_go(run),
                Action::Cancel(id, reason) => self.cancel(*id, reason.clone()),
                Action::Record(run) | Action::Count(run) => {
                    self.take_note_of_end(run);
                    is_lingering = self.let_go(run);
                }
                Action::Notify(notification) if !self.is_worth_sending(notification) => continue,
                Action::Notify(notification) => {
                    notifications.push(Notification::clone(notification))
                }
                Action::Spent(name) => {
                    drop(spawn_local(Rc::clone(self).remove_spent(name.clone())))
                }
                Action::Note(change) => {
                    self.publish(None, Some(change));
                    log_change(change);
                }
                Action::Fleet(duty) => self.do_duty(duty),
                Action::Save(..) | Action::SaveFlow(..) => {}
            }
            writes.extend(to_write(action, is_lingering));
        }
        self.store.write(writes);
        notifications
            .into_iter()
            .for_each(|notification| self.post(notification));
        self.manager.status_changed();

        if !prepared.is_empty() {
            let (daemon, synced) = (Rc::clone(self), self.synced());
            spawn_local(async move {
                // Without the disk, the record under /run still keeps a run from being repeated.
                let _ = synced.await;
                prepared.into_iter().for_each(|id| daemon.clear_to_go(id));
            });
        }
    }

    /// For a run that is going no more. Returns whether its background children live on.
    fn let_go(&self, run: &Run) -> bool {
        self.publish(Some(run), None);
        self.run_ended.notify_waiters();
        self.forget_run(run.id).is_some_and(|live| live.lingering)
    }

    fn forget_run(&self, id: RunId) -> Option<Live> {
        self.runs
            .borrow_mut()
            .remove(&id)
            .inspect(|_| self.drop_lease(id))
    }

    fn take_note_of_end(&self, run: &Run) {
        let is_trouble = self
            .engine
            .borrow()
            .job(&run.job)
            .map_or(run.outcome.is_trouble(), |view| {
                view.job.is_trouble(run.outcome, run.exit_code)
            });
        if is_trouble || !self.is_quiet(run) {
            log_row(run, is_trouble);
        }
        self.counters.borrow_mut().count(run);
    }

    /// Whether only trouble with the run is logged.
    fn is_quiet(&self, run: &Run) -> bool {
        let engine = self.engine.borrow();
        let Some(settings) = engine.job(&run.job).map(|view| view.job.settings()) else {
            return false;
        };
        !settings.history
            || settings
                .cron()
                .is_some_and(|line| line.is_quiet || self.cron_options.log_level == Some(0))
    }

    /// Resolves once what was written so far is durable, or that has failed or taken too long.
    pub(super) fn synced(self: &Rc<Self>) -> impl Future<Output = Result<(), String>> + use<> {
        let (daemon, sync) = (Rc::clone(self), self.store.sync());
        let deadline = if self.store_is_stalled.get() {
            Duration::ZERO
        } else {
            SYNC_DEADLINE
        };
        let outcome = spawn_local(async move {
            let result = sync.await;
            daemon.store_is_stalled.set(false);
            result
        });

        let daemon = Rc::clone(self);
        async move {
            let Ok(Ok(result)) = tokio::time::timeout(deadline, outcome).await else {
                daemon.store_is_stalled.set(true);
                return Err("the disk is not answering".into());
            };
            result
        }
    }
}

/// What the store has to know of an action.
pub(super) fn to_write(action: Action, is_lingering: bool) -> Option<Write> {
    let finished = |run: Run, unlisted| {
        Write::Finished(Row {
            growing: is_lingering,
            unlisted,
            ..run.into()
        })
    };
    Some(match action {
        Action::Prepare(run, _) => Write::Intent(run),
        Action::Go(run) => Write::Started(run),
        Action::Abort(id) => Write::Withdrawn(id),
        Action::Wait(run) => Write::Waiting(run),
        Action::Record(run) => finished(run, false),
        Action::Count(run) => finished(run, true),
        Action::Save(name, state) => Write::State(name, state),
        Action::SaveFlow(id, flow) => Write::Flow(id, flow),
        Action::Notify(notification) => Write::Notification(notification.id, Some(notification)),
        Action::Note(change) => Write::Change(change),
        Action::Fleet(Duty::Mirror(run)) if run.outcome.is_final() => finished(*run, false),
        Action::Fleet(Duty::Mirror(run)) => Write::Heard(*run),
        Action::Fleet(Duty::Store(ledger, copy)) => Write::Ledger(ledger, copy),
        Action::Cancel(..) | Action::Spent(_) | Action::Fleet(_) => return None,
    })
}

fn log_row(run: &Run, is_trouble: bool) {
    let level = match run.outcome {
        _ if is_trouble => Level::Error,
        Outcome::Cancelled => Level::Warning,
        _ => Level::Info,
    };
    let mut message = match (run.started, run.ended) {
        (Some(started), Some(ended)) => format!(
            "run {} ended after {:.3}s: {}",
            run.id,
            ended.since(started).as_secs_f64(),
            run.outcome
        ),
        _ if run.count > 1 => format!("{} due times {} since {}", run.count, run.outcome, run.due),
        _ => format!("run {}, due at {}: {}", run.id, run.due, run.outcome),
    };
    message.extend(run.reason.iter().map(|reason| format!(" ({reason})")));
    Entry::new(level, message).job(&run.job).run(run.id.0).log();
}

fn log_change(change: &Change) {
    let by = change
        .by
        .as_ref()
        .map_or(String::new(), |by| format!(" by {by}"));
    match &change.job {
        Some(job) => Entry::new(Level::Info, format!("{}{by}", change.what))
            .job(job)
            .log(),
        None => log::warning(format!("{}{by}", change.what)),
    }
}
