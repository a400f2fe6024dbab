//! The engine of a host that shares jobs with others.
//!
//! Each fleet job, or workflow of them, has a *ledger* in NATS: a series of pages, each with all that
//! the engine knows after one decision. To decide, a host sets up an engine from the newest page, and
//! offers the outcome as the next. Of the offers for one page, the first in the stream holds, and a host acts
//! only on what it has read back from there. That is all the coordination there is: [`turns`] only keep offers from colliding.

mod decision;
mod jobs;
mod leases;
mod ledger;
mod member;
mod page;
mod planning;
mod reading;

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
    /// Until these have been read, the last daemon may have made ids that this one does not know of.
    unread: BTreeSet<JobName>,
    /// The first run of each ledger that waits only for room here.
    line: BTreeMap<JobName, (Reverse<i32>, RunId, Job)>,
    announced: Option<Presence>,
    /// No job has come, changed or gone since.
    is_announced: bool,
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
            unread: copies.keys().cloned().collect(),
            ledgers: copies.into_iter().map(ledger).collect(),
            local,
            shared: BTreeMap::new(),
            host: Host {
                life,
                ..Host::default()
            },
            wakes: BTreeSet::new(),
            busy: BTreeSet::new(),

            line: BTreeMap::new(),
            announced: None,
            is_announced: false,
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
            self.follow(now, &name);
        }
    }

    pub fn disconnect(&mut self, now: Now) {
        self.host.number = None;
        for name in std::mem::take(&mut self.busy) {
            self.with_ledger(now, &name, |ledger, _, actions| {
                ledger.answered(now, Some("this host was cut off from NATS"), actions)
            });
        }
    }

    fn follow(&mut self, now: Now, name: &JobName) {
        if let (Some(ledger), Some(_)) = (self.ledgers.get_mut(name), self.host.number) {
            self.local
                .actions
                .push(Duty::Follow(name.clone(), ledger.follow()).into());
            self.busy.insert(name.clone());
            self.plan(now, name);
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
        // Whatever NATS says, half of all ids stay free.
        let highest = highest.min(RunId(RunId::OF_A_FLEET.end / 2));
        self.local.next_run = self.local.next_run.max(RunId(highest.0 + 1).local());
        Ok(())
    }

    /// All that came of a [`Duty::Follow`] or [`Duty::Offer`] has been read, unless there is a `fault`.
    pub fn answered(&mut self, now: Now, name: &JobName, fault: Option<&str>) {
        if !self.busy.remove(name) {
            return;
        }
        let took = self.with_ledger(now, name, |ledger, _, actions| {
            ledger.answered(now, fault, actions)
        });
        if let Some(took) = took.flatten().filter(|_| fault.is_none()) {
            self.host.note_round_trip(took);
        }
        self.unread.remove(name);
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
            // If the job has become a fleet job meanwhile, its ledger has been waiting for this.
            if let Some(name) = self.shared.get(&run.job).cloned() {
                self.with_ledger(now, &name, |ledger, _, _| ledger.look_again(now));
            }
            return self.local.finish(now, run);
        }
        self.local.forget_stray(&run.job, run.id);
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
