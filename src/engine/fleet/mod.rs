//! The engine of a host that shares jobs with others.
//!
//! Each fleet job, or workflow of them, has a *ledger* in NATS: a series of pages, each with all that
//! the engine knows after one decision. To decide, a host sets up an engine from the newest page, and
//! offers the outcome as the next. NATS takes only the first offer, and a host acts only on a page that
//! it has read back. That is all the coordination there is: [`turns`] only keep offers from colliding.

mod decision;
mod jobs;
mod ledger;
mod page;

mod turns;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub(super) use decision::Seat;
use ledger::Ledger;
pub use turns::{Peer, Roster};

use super::{Action, Engine, Now};
use crate::job::{Job, JobName, LedgerCopy, Life, Presence, Run, RunId};
use crate::schedule::Timestamp;

/// How many ledgers may wait for NATS at once. A host that is behind thus leaves runs to the others.
const MAX_BUSY: usize = 128;
/// The time from which run ids count seconds, unless they are further on.
const ID_EPOCH: Timestamp = Timestamp::from_secs(1_767_225_600);

/// What a host has to do for its fleet.
#[derive(Clone, Debug, PartialEq)]
pub enum Duty {
    /// Read the ledger's messages after this one, and all that come. [`Engines::answered`] follows.
    Follow(JobName, u64),
    Leave(JobName),
    /// Add this page, if that is still the last message. [`Engines::answered`] follows.
    Offer(JobName, u64, Arc<str>),
    Announce(Presence),
    /// What has become of an [`Engines::ask`].
    Answer(Ticket, Verdict),
    /// The run has to have ended at this time since boot.
    Extend(RunId, Duration),
    /// A row that this host has no part in.
    Mirror(Box<Run>),
    Store(JobName, Option<Box<LedgerCopy>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Taken,
    /// Another host was first.
    Overtaken,
    /// It may yet be taken.
    Unconfirmed(String),
}

/// The engine of the host's own jobs, and the ledgers of the others. Reading sees them as one.
pub struct Engines {
    pub local: Engine,
    ledgers: BTreeMap<JobName, Ledger>,
    /// The ledger of each fleet job.
    shared: BTreeMap<JobName, JobName>,
    host: Host,
    wakes: BTreeSet<(Timestamp, JobName)>,
    /// The ledgers that wait for NATS.
    busy: BTreeSet<JobName>,
    /// Until all have been read once, the last daemon may have made ids that this one does not know of.
    has_read_all: bool,
    /// The first run of each ledger that waits only for room here.
    line: BTreeMap<JobName, (Reverse<i32>, RunId, Job)>,
    announced: Option<Presence>,
    last_ticket: u64,
    /// The time of boot by the wall clock, which moves when that is set.
    booted: Timestamp,
}

/// This host, as a member of its fleet.
#[derive(Default)]
struct Host {
    name: Arc<str>,
    life: Life,
    /// `None` while it is cut off.
    number: Option<u64>,
    is_taking: bool,
    roster: Roster,
    /// How long NATS has lately taken over a page.
    round_trip: Duration,
    /// How far the clock that keepers go by is ahead of the uptime.
    suspended: Duration,
}

impl Engines {
    /// `copies` are as the last daemon left them.
    pub fn new(local: Engine, life: Life, copies: BTreeMap<JobName, LedgerCopy>) -> Self {
        let ledger =
            |(name, copy): (JobName, _)| (name.clone(), Ledger::new(name, copy, local.last_look));
        Self {
            ledgers: copies.into_iter().map(ledger).collect(),
            local,
            shared: BTreeMap::new(),
            host: Host {
                life,
                ..Host::default()
            },
            wakes: BTreeSet::new(),
            busy: BTreeSet::new(),
            has_read_all: false,
            line: BTreeMap::new(),
            announced: None,
            last_ticket: 0,
            booted: Timestamp::default(),
        }
    }

    pub fn roster(&self) -> &Roster {
        &self.host.roster
    }

    pub fn is_connected(&self) -> bool {
        self.host.number.is_some()
    }

    pub fn is_waiting_for_nats(&self) -> bool {
        !self.busy.is_empty()
    }

    /// There is a way to NATS, though not yet to the fleet.
    pub fn attach(&mut self, name: Arc<str>) {
        (self.host.name, self.announced) = (name, None);
    }

    /// `number` is this host's alone.
    pub fn connect(&mut self, now: Now, number: u64) {
        self.disconnect(now);
        self.host.number = Some(number);
        for name in Vec::from_iter(self.ledgers.keys().cloned()) {
            self.follow(&name);
        }
        self.has_read_all |= self.busy.is_empty();
    }

    pub fn disconnect(&mut self, now: Now) {
        self.host.number = None;
        for name in std::mem::take(&mut self.busy) {
            self.with_ledger(now, &name, |ledger, _, actions| {
                ledger.answered(now, "this host was cut off from NATS", actions)
            });
        }
    }

    fn follow(&mut self, name: &JobName) {
        if let (Some(ledger), Some(_)) = (self.ledgers.get_mut(name), self.host.number) {
            self.local
                .actions
                .push(Duty::Follow(name.clone(), ledger.follow()).into());
            self.busy.insert(name.clone());
        }
    }

    /// Takes in the next message of a ledger. An error says why it is refused.
    pub fn read(&mut self, now: Now, name: &str, sequence: u64, text: &str) -> Result<(), String> {
        let name = self
            .ledgers
            .get_key_value(name)
            .map(|(name, _)| name.clone());
        let read = name.and_then(|name| {
            self.with_ledger(now, &name, |ledger, host, actions| {
                ledger.read(now, host, sequence, text, actions)
            })
        });
        // It may have been left a moment ago.
        let highest = read.unwrap_or(Ok(RunId(0)))?;
        self.local.next_run = self.local.next_run.max(RunId(highest.0 + 1).local());
        Ok(())
    }

    /// All that came of a [`Duty::Follow`] or [`Duty::Offer`] has been read, unless there is a `fault`.
    pub fn answered(&mut self, now: Now, name: &JobName, fault: Option<&str>) {
        if !self.busy.remove(name) {
            return;
        }
        let took = self.with_ledger(now, name, |ledger, _, actions| {
            ledger.answered(now, fault.unwrap_or("NATS did not answer in time"), actions)
        });
        if let Some(took) = took.flatten().filter(|_| fault.is_none()) {
            self.host.round_trip = (self.host.round_trip * 15 + took) / 16;
        }
        self.has_read_all |= self.busy.is_empty();
    }

    /// Takes in what a host said of itself `age` ago.
    pub fn greet(
        &mut self,
        now: Now,
        number: u64,
        text: &str,
        age: Duration,
    ) -> Result<(), String> {
        if self.host.roster.greet(now, number, text, age)? {
            self.plan_all(now);
        }
        Ok(())
    }

    /// A run on this host has ended, as `run` says.
    pub fn finish(&mut self, now: Now, run: Run) {
        if run.host.is_none() {
            return self.local.finish(now, run);
        }
        if let Some(run) = self.place(now, run) {
            self.local.actions.push(if run.outcome.is_final() {
                Action::Record(run)
            } else {
                Action::Abort(run.id)
            });
        }
    }

    /// Offers what `request` does to the ledger of a fleet job. `None` if that has to wait for NATS.
    pub fn ask<T>(
        &mut self,
        now: Now,
        job: &str,
        request: impl FnOnce(&mut Engine, Now) -> T,
    ) -> Result<Option<(T, Ticket)>, String> {
        let name = self
            .shared
            .get(job)
            .cloned()
            .ok_or("it is no longer a fleet job")?;
        self.ledgers[&name]
            .obstacle(now, &self.host)
            .map_or(Ok(()), Err)?;
        if self.busy.contains(&name) || !self.may_decide() {
            return Ok(None);
        }

        self.last_ticket += 1;
        let ticket = Ticket(self.last_ticket);
        Ok(self
            .decide(now, &name, Some(ticket), request)
            .map(|result| (result, ticket)))
    }

    fn may_decide(&self) -> bool {
        self.is_connected() && self.has_read_all
    }

    fn decide<T>(
        &mut self,
        now: Now,
        name: &JobName,
        ticket: Option<Ticket>,
        request: impl FnOnce(&mut Engine, Now) -> T,
    ) -> Option<T> {
        let ledger = self.ledgers.get_mut(name)?;
        let by_the_clock = now.wall.since(ID_EPOCH).as_secs() * RunId::HOSTS;
        let unused = self
            .local
            .next_run
            .0
            .max(by_the_clock)
            .max(RunId::OF_A_FLEET.start);
        let first_id = RunId(RunId(unused).local().0 + self.host.number?);

        let (result, outcome) =
            ledger.decide(now, &self.host, &self.local, first_id, ticket, request);
        if let Some(text) = outcome.offer {
            self.local
                .actions
                .push(Duty::Offer(name.clone(), ledger.sequence(), text).into());
            self.local.next_run = RunId(outcome.next_id.0 - self.host.number?);
            (0..outcome.starts).for_each(|_| self.local.capacity.count_start(now, None));
            self.busy.insert(name.clone());
        }
        self.line.remove(name);
        self.line
            .extend(outcome.first_in_line.map(|first| (name.clone(), first)));
        self.plan(now, name);
        Some(result)
    }

    /// Changes a ledger, and plans it anew.
    fn with_ledger<T>(
        &mut self,
        now: Now,
        name: &JobName,
        change: impl FnOnce(&mut Ledger, &Host, &mut Vec<Action>) -> T,
    ) -> Option<T> {
        let result = change(
            self.ledgers.get_mut(name)?,
            &self.host,
            &mut self.local.actions,
        );
        self.plan(now, name);
        Some(result)
    }

    /// Call this after any change to a ledger: sets its wake-up, counts its runs, or lets it go.
    fn plan(&mut self, now: Now, name: &JobName) {
        let Some(ledger) = self.ledgers.get_mut(name) else {
            return;
        };
        let is_spent = ledger.is_spent() && !self.busy.contains(name);
        let wake = ledger
            .next_look(now, &self.host)
            .filter(|_| !is_spent && !self.busy.contains(name));
        if let Some(old) = std::mem::replace(&mut ledger.wake, wake) {
            self.wakes.remove(&(old, name.clone()));
        }
        self.wakes.extend(wake.map(|wake| (wake, name.clone())));
        self.local.set_guests(name, ledger.places());

        if is_spent {
            self.ledgers.remove(name);
            self.line.remove(name);
            self.local.actions.extend(
                [Duty::Leave(name.clone()), Duty::Store(name.clone(), None)].map(Action::from),
            );
        }
    }

    fn plan_all(&mut self, now: Now) {
        for name in Vec::from_iter(self.ledgers.keys().cloned()) {
            self.plan(now, &name);
        }
    }

    /// `since_boot` is the clock that keepers go by.
    pub fn take_actions(&mut self, now: Now, since_boot: Duration) -> Vec<Action> {
        // The host's own runs have the first call on its room.
        self.local.dispatch(now);
        if !self.host.name.is_empty() {
            self.host.suspended = since_boot.saturating_sub(now.uptime);
            self.keep_up(now);
            while let Some(name) = self.next_to_decide(now) {
                self.decide(now, &name, None, |_, _| ());
            }
        }
        self.local.take_actions(now)
    }

    /// Follows the host's own state: its clock, and whether it takes runs.
    fn keep_up(&mut self, now: Now) {
        let (booted, is_taking) = (
            now.wall - now.uptime,
            !self.local.stopping && self.local.maintenance().is_empty(),
        );
        let step = booted.since(self.booted).max(self.booted.since(booted));
        if step > Duration::from_millis(200) || is_taking != self.host.is_taking {
            (self.booted, self.host.is_taking) = (booted, is_taking);
            self.ledgers
                .values_mut()
                .for_each(|ledger| ledger.look_again(now));
            self.plan_all(now);
        }

        let interval = self.host.roster.interval();
        let is_known = |old: &Presence| (old.is_taking, old.interval) == (is_taking, interval);
        if !self.announced.as_ref().is_some_and(is_known) {
            let presence = self.presence();
            self.announced = Some(presence.clone());
            self.local.actions.push(Duty::Announce(presence).into());
        }
    }

    fn presence(&self) -> Presence {
        let ledgers = self
            .ledgers
            .iter()
            .map(|(name, ledger)| (name.clone(), ledger.digests()));
        Presence {
            name: Arc::clone(&self.host.name),
            life: self.host.life,
            version: env!("CARGO_PKG_VERSION").into(),
            is_taking: self.host.is_taking,
            interval: self.host.roster.interval(),
            ledgers: Arc::new(ledgers.filter(|(_, jobs)| !jobs.is_empty()).collect()),
        }
    }

    fn next_to_decide(&self, now: Now) -> Option<JobName> {
        if !self.may_decide() || self.busy.len() >= MAX_BUSY {
            return None;
        }
        let first_with_room = || {
            let load = self.local.load_if(!self.line.is_empty());
            let ready = self.line.iter().filter(|(name, (.., job))| {
                !self.busy.contains(*name)
                    && self.local.capacity.shortage(now, job, &load).is_none()
            });
            ready
                .min_by_key(|(_, (priority, id, _))| (*priority, *id))
                .map(|(name, _)| name)
        };
        let due = || {
            self.wakes
                .first()
                .filter(|(wake, _)| *wake <= now.wall)
                .map(|(_, name)| name)
        };
        first_with_room().or_else(due).cloned()
    }

    pub fn next_wake(&self) -> Option<Timestamp> {
        let shared = self
            .wakes
            .first()
            .filter(|_| self.may_decide() && self.busy.len() < MAX_BUSY);
        self.local
            .next_wake()
            .into_iter()
            .chain(shared.map(|(wake, _)| *wake))
            .min()
    }

    /// As [`Engine::save_everything`].
    pub fn save_everything(&mut self) {
        self.local.save_everything();
        self.local
            .actions
            .extend(self.ledgers.values().map(Ledger::stored));
    }
}

impl From<Duty> for Action {
    fn from(duty: Duty) -> Self {
        Self::Fleet(duty)
    }
}
