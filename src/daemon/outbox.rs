//! Notifications on their way. Each stays in the store until it is delivered or given up on.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, Seek};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::sync::Semaphore;
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::scheduler::now;
use super::{Daemon, Part};
use crate::alert::{Order, PATIENCE, Verdict};
use crate::job::{Alert, Change, Event, JobName, Notification};
use crate::log::{Entry, Level};
use crate::store::Write;
use crate::sys::{self, files};

/// The wait after a try that failed doubles from the first to the last.
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LAST_WAIT: Duration = Duration::from_secs(600);
const GIVE_UP_AFTER: Duration = Duration::from_secs(86_400);
/// For one alert and one job. Past this, the oldest is given up on.
const MAX_WAITING: usize = 100;
/// For each alert, so that one that hangs holds up no other.
const AT_ONCE: usize = 4;
/// What a sender gets of the daemon's variables, in either letter case.
const PASSED_ON: [&str; 6] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// What one alert tells of one job arrives in order.
type Lane = (Arc<str>, Option<JobName>);

#[derive(Default)]
pub(super) struct Outbox {
    lanes: RefCell<BTreeMap<Lane, VecDeque<Notification>>>,
    turns: RefCell<BTreeMap<Arc<str>, Rc<Semaphore>>>,
    /// Why the last try of an alert failed.
    failing: RefCell<BTreeMap<Arc<str>, String>>,
}

impl Outbox {
    pub fn unsent(&self) -> Vec<Notification> {
        self.lanes.borrow().values().flatten().cloned().collect()
    }
}

impl Daemon {
    /// Whether it has to be stored and sent. The built-in alert is a line in the log, and a mail
    /// only where there is a mailer.
    pub(super) fn is_worth_sending(&self, notification: &Notification) -> bool {
        let is_builtin = notification.alert.is_empty();
        if let (Some(job), Event::Late | Event::Skipped, true) =
            (&notification.job, notification.event, is_builtin)
        {
            Entry::new(Level::Error, notification.message.clone())
                .job(job)
                .log();
        }
        !is_builtin || crate::keeper::sendmail(self.layout.root()).is_some()
    }

    pub(super) fn post(self: &Rc<Self>, notification: Notification) {
        let (key, mut lanes) = (
            (Arc::clone(&notification.alert), notification.job.clone()),
            self.outbox.lanes.borrow_mut(),
        );
        let lane = lanes.entry(key.clone()).or_insert_with(|| {
            spawn_local(Rc::clone(self).serve_lane(key));
            VecDeque::new()
        });
        lane.push_back(notification);
        // The first is being tried.
        if let Some(dropped) = (lane.len() > MAX_WAITING).then(|| lane.remove(1)).flatten() {
            self.close(
                &dropped,
                &Err(format!("{MAX_WAITING} newer ones are waiting")),
            );
        }
    }

    async fn serve_lane(self: Rc<Self>, key: Lane) {
        let first = || self.outbox.lanes.borrow().get(&key)?.front().cloned();
        while let Some(notification) = first() {
            let verdict = self.persist(&notification).await;
            self.close(&notification, &verdict);
            self.outbox
                .lanes
                .borrow_mut()
                .get_mut(&key)
                .map(VecDeque::pop_front);
        }
        self.outbox.lanes.borrow_mut().remove(&key);
    }

    async fn persist(&self, notification: &Notification) -> Verdict {
        let mut wait = FIRST_WAIT;
        loop {
            let Some(alert) = self.alert(&notification.alert) else {
                return Err("no file defines the alert any more".into());
            };
            let verdict = self.try_to_deliver(&alert, notification).await;
            match verdict {
                Err(why) if now().wall.since(notification.time) < GIVE_UP_AFTER => {
                    if wait == FIRST_WAIT {
                        self.write_down(
                            notification,
                            &format!("not delivered yet: {why}"),
                            Level::Warning,
                        );
                    }
                    sleep(wait).await;
                    wait = (wait * 2).min(LAST_WAIT);
                }
                verdict => return verdict,
            }
        }
    }

    /// The built-in one has no name.
    pub(super) fn alert(&self, name: &str) -> Option<Arc<Alert>> {
        if name.is_empty() {
            return Some(Arc::new(Alert::builtin()));
        }
        self.loaded
            .borrow()
            .alerts
            .iter()
            .find(|alert| &*alert.name == name)
            .cloned()
    }

    pub(super) async fn try_to_deliver(
        &self,
        alert: &Alert,
        notification: &Notification,
    ) -> Verdict {
        let turns = Rc::clone(
            self.outbox
                .turns
                .borrow_mut()
                .entry(Arc::clone(&alert.name))
                .or_insert_with(|| Rc::new(Semaphore::new(AT_ONCE))),
        );
        let _turn = turns.acquire().await;
        let order = Order {
            notification: notification.clone(),
            channel: alert.channel.clone(),
            sender: alert.user.as_ref().map(|user| user.0.clone()),
            output: notification
                .run
                .as_ref()
                .map(|run| self.layout.output().join(run.id.to_string())),
            root: self.layout.root().into(),
        };
        let verdict = match timeout(PATIENCE * 2, send(order)).await {
            Ok(Ok(verdict)) => verdict,
            Ok(Err(error)) => Err(format!(
                "cannot run cronward-alert: {}",
                sys::describe(&error)
            )),
            Err(_) => Err("cronward-alert does not answer".into()),
        };
        self.set_health(&alert.name, &verdict);
        verdict
    }

    /// Every user can read this in the status, so the reason is left to the log.
    fn set_health(&self, alert: &Arc<str>, verdict: &Verdict) {
        let mut failing = self.outbox.failing.borrow_mut();
        match verdict {
            Ok(()) => failing.remove(alert),
            Err(_) => failing.insert(
                Arc::clone(alert),
                format!(
                    "{} is not getting through; see `cronctl changes`",
                    title(alert)
                ),
            ),
        };
        drop(failing);
        self.report_alerts();
    }

    /// Call this also when alerts may have gone.
    pub(super) fn report_alerts(&self) {
        let mut failing = self.outbox.failing.borrow_mut();
        failing.retain(|name, _| self.alert(name).is_some());
        self.report(Part::Alerts, failing.values().cloned().collect());
    }

    pub(super) fn close(&self, notification: &Notification, verdict: &Verdict) {
        match verdict {
            Ok(()) => self.write_down(notification, "delivered", Level::Info),
            Err(why) => self.write_down(notification, &format!("given up on: {why}"), Level::Error),
        }
        self.store
            .write(vec![Write::Notification(notification.id, None)]);
    }

    fn write_down(&self, notification: &Notification, fate: &str, level: Level) {
        let Notification {
            alert,
            event,
            job,
            owner,
            run,
            ..
        } = notification;
        let run = run
            .as_ref()
            .map_or(String::new(), |run| format!(" of run {}", run.id));
        let what = format!("{}: {event}{run} {fate}", title(alert));
        job.iter()
            .fold(Entry::new(level, what.clone()), |entry, job| entry.job(job))
            .log();
        let change = Change {
            time: now().wall,
            job: job.clone(),
            owner: *owner,
            what,
            by: None,
        };
        self.publish(None, Some(&change));
        self.store.write(vec![Write::Change(change)]);
    }
}

fn title(alert: &str) -> String {
    if alert.is_empty() {
        "the mail about jobs".into()
    } else {
        format!("alert {alert}")
    }
}

async fn send(order: Order) -> io::Result<Verdict> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    // Starting a program can wait for a disk. The daemon's signal loop reaps it.
    let start = move || {
        let mut input = files::anonymous_file()?;
        io::Write::write_all(&mut input, &serde_json::to_vec(&order)?).and(input.rewind())?;
        let passed_on = std::env::vars_os().filter(|(name, _)| {
            PASSED_ON
                .iter()
                .any(|known| name.eq_ignore_ascii_case(known))
        });
        let mut command = Command::new(super::launcher::sibling("cronward-alert")?);
        command
            .env_clear()
            .envs(passed_on)
            .env("PATH", crate::job::PATH)
            .current_dir("/");
        command
            .stdin(input)
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()
            .map(drop)
    };
    tokio::task::spawn_blocking(start).await??;

    ours.set_nonblocking(true)?;
    let mut line = String::new();
    BufReader::new(tokio::net::UnixStream::from_std(ours)?.take(4096))
        .read_line(&mut line)
        .await?;
    Ok(serde_json::from_str(&line).unwrap_or_else(|_| Err("cronward-alert died".into())))
}
