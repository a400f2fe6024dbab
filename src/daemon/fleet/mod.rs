//! The daemon's end of the way to its fleet: the connection from `cronward-fleet`, and the engine's duties.
//!
//! The bridge has no privileges and passes on whatever NATS says, so none of it is trusted.

mod output;
mod requests;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ring::rand::{SystemRandom, generate};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, oneshot};
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::Daemon;
use super::scheduler::now;
use crate::engine::{Duty, Engines, Now, Ticket, Verdict};
use crate::job::{Life, RunId, check_name};
use crate::keeper::lease;
use crate::layout::Layout;
use crate::log;
use crate::protocol::bridge::{News, Order, Output, PULSE};
use crate::protocol::{Caller, Error, Role, wire};
use crate::sys::files;

const NO_BRIDGE: &str =
    "cronward-fleet is not running; `systemctl enable --now cronward-fleet` starts it";
/// How long the bridge may be away before that is the news.
const RETURN: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Fleet {
    life: Life,
    /// Sending nothing hangs up.
    bridge: RefCell<Option<UnboundedSender<Option<Order>>>>,
    /// How often one has come.
    visits: Cell<u64>,
    pub server: RefCell<Option<String>>,
    /// What the bridge last said of why it is cut off.
    why: RefCell<Option<String>>,
    pub refused: Cell<u64>,
    /// A ledger has stopped waiting for NATS.
    answered: Notify,
    verdicts: RefCell<BTreeMap<Ticket, oneshot::Sender<Verdict>>>,
    fetches: RefCell<BTreeMap<u64, oneshot::Sender<Result<Output, String>>>>,
    last_fetch: Cell<u64>,
}

impl Fleet {
    /// The life goes on as long as the records do: until the host boots, or they are removed.
    pub fn new(layout: &Layout, boot: &str) -> Result<Self, String> {
        let text = fs::read_to_string(layout.life()).unwrap_or_default();
        let known = text
            .strip_prefix(boot)
            .and_then(|life| life.trim().parse().ok());
        let drawn =
            || generate(&SystemRandom::new()).map(|bytes| u64::from_le_bytes(bytes.expose()));
        let life = known
            .map_or_else(drawn, Ok)
            .map_err(|_| "the system has no randomness")?;
        Ok(Self {
            life: Life(life),
            ..Self::default()
        })
    }

    pub fn life(&self) -> Life {
        self.life
    }

    fn send(&self, order: Order) {
        let _ = self
            .bridge
            .borrow()
            .as_ref()
            .map(|bridge| bridge.send(Some(order)));
    }

    /// The bridge comes back, and gets the settings anew.
    pub fn hang_up(&self) {
        let _ = self
            .bridge
            .borrow()
            .as_ref()
            .map(|bridge| bridge.send(None));
    }

    /// Only some are logged, since anyone with access to NATS can send any number.
    pub fn count_refusal(&self, why: &str) {
        let count = self.refused.get() + 1;
        self.refused.set(count);
        if count <= 10 || count.is_power_of_two() {
            log::warning(format!("fleet: refused {why:.300} ({count} so far)"));
        }
    }
}

impl Daemon {
    pub(super) fn check_bridge(&self, caller: &Caller) -> Result<(), Error> {
        let user = self.loaded.borrow().host.fleet.user.clone();
        (caller.token.is_none() && (caller.role == Role::Admin || caller.name == user))
            .then_some(())
            .ok_or(Error::PermissionDenied {
                message: format!("only {user}, the `user` of [fleet], may do this"),
            })
    }

    /// Serves the bridge until it goes.
    pub(super) async fn attach(
        self: &Rc<Self>,
        caller: &Caller,
        mut stream: BufReader<UnixStream>,
    ) -> io::Result<()> {
        let settings = self.loaded.borrow().host.fleet.clone();
        let allowed = self
            .check_bridge(caller)
            .and_then(|()| match check_name(&settings.name()) {
                _ if settings.servers.is_empty() => {
                    Err("the daemon's [fleet] has no `servers`".to_string().into())
                }
                _ if self.fleet.bridge.borrow().is_some() => {
                    Err("another cronward-fleet is running".to_string().into())
                }
                checked => checked.map_err(|why| format!("{why}; give [fleet] a `name`").into()),
            });
        if let Err(error) = allowed {
            return stream.write_all(&wire::frame(&error)?).await;
        }

        let (bridge, mut orders) = unbounded_channel();
        self.fleet.bridge.replace(Some(bridge));
        self.fleet.visits.update(|visits| visits + 1);
        // If it is not stored, the next daemon waits for this one's leases to run out.
        let _ = fs::write(
            self.layout.life(),
            format!("{} {}", self.boot, self.fleet.life.0),
        );
        self.fleet.send(Order::Settings(Box::new(settings.clone())));
        self.decide_for_all(|engines, _| engines.attach(settings.name().into()));
        self.announce_queues();

        let (reader, mut writer) = tokio::io::split(stream);
        let write = async {
            writer.write_all(b"{\"parameters\":{}}\0").await?;
            wire::send_all(&mut orders, &mut writer).await
        };
        let ended = tokio::select! {
            ended = write => ended,
            ended = self.listen_to_bridge(BufReader::with_capacity(64 << 10, reader)) => ended,
        };

        self.fleet.bridge.take();
        self.fleet.fetches.take();
        self.cut_off();
        spawn_local(Rc::clone(self).miss_bridge());
        ended
    }

    async fn listen_to_bridge(
        self: &Rc<Self>,
        mut reader: BufReader<impl tokio::io::AsyncRead + Unpin>,
    ) -> io::Result<()> {
        loop {
            // It can spend a while on one try at connecting.
            let patience = PULSE
                * if self.engine.borrow().is_connected() {
                    5
                } else {
                    60
                };
            let news = timeout(patience, wire::receive(&mut reader)).await??;
            self.take_news(news);
            // A flood must not keep the timer waiting.
            tokio::task::yield_now().await;
        }
    }

    fn take_news(self: &Rc<Self>, news: News) {
        let take = |read: &dyn Fn(&mut Engines, Now) -> Result<(), String>| {
            self.decide_for_all(read)
                .unwrap_or_else(|why| self.fleet.count_refusal(&why));
        };
        match news {
            News::Up { number, server } if (1..RunId::HOSTS).contains(&number) => {
                log::info(format!("fleet: connected to {server:.200}"));
                self.fleet.why.take();
                self.fleet.server.replace(Some(server));
                self.decide_for_all(|engines, now| engines.connect(now, number));
            }
            News::Down(why) => {
                if self
                    .fleet
                    .why
                    .replace(Some(why.clone()))
                    .is_none_or(|old| old != why)
                {
                    log::error(format!("fleet: {why:.500}"));
                }
                self.cut_off();
            }
            News::Message(ledger, sequence, text) => {
                take(&|engines, now| engines.read(now, &ledger, sequence, &text))
            }
            News::Answered(ledger, fault) => {
                self.decide_for_all(|engines, now| {
                    engines.answered(now, &ledger, fault.as_deref())
                });
                self.fleet.answered.notify_waiters();
            }
            News::Host { number, text, age } => {
                take(&|engines, now| engines.greet(now, number, &text, age))
            }
            News::Refused(why) => self.fleet.count_refusal(&why),
            News::Wanted(ticket, wanted) => {
                drop(spawn_local(Rc::clone(self).supply_output(ticket, wanted)))
            }
            News::Fetched(ticket, output) => {
                let _ = self
                    .fleet
                    .fetches
                    .borrow_mut()
                    .remove(&ticket)
                    .map(|asker| asker.send(output));
            }
            News::Pulse | News::Up { .. } => {}
        }
    }

    fn cut_off(self: &Rc<Self>) {
        self.fleet.server.take();
        self.decide_for_all(Engines::disconnect);
        self.fleet.answered.notify_waiters();
        self.run_ended.notify_waiters();
        self.manager.status_changed();
    }

    pub(super) async fn miss_bridge(self: Rc<Self>) {
        let visits = self.fleet.visits.get();
        sleep(RETURN).await;
        if self.fleet.visits.get() == visits && self.fleet.bridge.borrow().is_none() {
            self.fleet.why.take();
            self.fleet_trouble()
                .iter()
                .for_each(|why| log::error(format!("fleet: {why}")));
            self.manager.status_changed();
        }
    }

    pub(super) fn is_in_a_fleet(&self) -> bool {
        self.engine.borrow().is_connected() || self.fleet_trouble().is_some()
    }

    /// Why this host is cut off, if it has any reason to be connected.
    pub(super) fn fleet_trouble(&self) -> Option<String> {
        let (engines, has_servers) = (
            self.engine.borrow(),
            !self.loaded.borrow().host.fleet.servers.is_empty(),
        );
        match self.fleet.why.borrow().clone() {
            _ if engines.is_connected() => None,
            _ if !has_servers => engines.shares_any().then(|| {
                format!(
                    "[fleet] in {} has no `servers`",
                    self.layout.host_settings().display()
                )
            }),
            Some(why) => Some(format!("{why:.500}")),
            None if self.fleet.bridge.borrow().is_some() => {
                Some("cronward-fleet is connecting to NATS".into())
            }
            None => Some(NO_BRIDGE.into()),
        }
    }

    pub(super) fn fleet_status(&self) -> Option<String> {
        if let Some(why) = self.fleet_trouble() {
            return Some(format!("fleet: no fleet job starts here: {why}"));
        }
        let mut troubles = self.engine.borrow().troubles(now());
        let first = troubles.pop_first()?;
        Some(match troubles.len() {
            0 => format!("fleet: {first}"),
            others => format!("fleet: {first} (and {others} more)"),
        })
    }

    pub(super) fn announce_queues(&self) {
        if self.fleet.bridge.borrow().is_some() {
            let engines = self.engine.borrow();
            let workers = engines
                .jobs()
                .filter_map(|view| view.job.settings().worker.as_ref());
            let queues: BTreeSet<Arc<str>> = workers.map(|worker| Arc::clone(&worker.0)).collect();
            self.fleet.send(Order::Queues(queues.into_iter().collect()));
        }
    }

    pub(super) fn do_duty(&self, duty: &Duty) {
        match duty {
            Duty::Follow(ledger, after) => self.fleet.send(Order::Follow(ledger.clone(), *after)),
            Duty::Leave(ledger) => self.fleet.send(Order::Leave(ledger.clone())),
            Duty::Offer(ledger, after, text) => {
                self.fleet
                    .send(Order::Offer(ledger.clone(), *after, Arc::clone(text)))
            }
            Duty::Announce(presence) => self.fleet.send(Order::Announce(presence.clone())),
            Duty::Answer(ticket, verdict) => {
                let _ = self
                    .fleet
                    .verdicts
                    .borrow_mut()
                    .remove(ticket)
                    .map(|asker| asker.send(verdict.clone()));
            }
            Duty::Extend(id, end) => {
                let extend = || lease::extend(&self.layout.leases().join(id.to_string()), *end);
                let extended = extend().or_else(|_| {
                    files::make_folder(&self.layout.leases(), 0o700).and_then(|()| extend())
                });
                extended.unwrap_or_else(|error| {
                    log::error(format!(
                        "cannot tell the keeper of run {id} of its lease: {error}"
                    ))
                });
            }
            Duty::Mirror(run) => self.publish(Some(run), None),
            Duty::Store(..) => self.run_ended.notify_waiters(),
        }
    }

    pub(super) fn drop_lease(&self, id: RunId) {
        if id.is_shared() {
            let _ = fs::remove_file(self.layout.leases().join(id.to_string()));
        }
    }

    /// Waits a moment for the offers that are on their way, so that no claim is left to run out.
    pub(super) async fn settle_offers(&self) {
        let settled = async {
            while self.engine.borrow().is_waiting_for_nats() {
                self.fleet.answered.notified().await;
            }
        };
        let _ = timeout(RETURN, settled).await;
    }
}
