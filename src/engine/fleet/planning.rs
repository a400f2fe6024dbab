//! Which ledger is decided about when.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::ledger::Ledger;
use super::{Duty, Engines, Host, Ticket, Verdict};
use crate::engine::{Action, Engine, Now};
use crate::job::{JobName, Presence, RunId};
use crate::schedule::Timestamp;

/// How many ledgers may wait for NATS at once. A host that is behind thus leaves runs to the others.
const MAX_BUSY: usize = 128;
/// The time from which run ids count seconds, unless they are further on.
const ID_EPOCH: Timestamp = Timestamp::from_secs(1_767_225_600);

impl Engines {
    pub(super) fn may_decide(&self) -> bool {
        self.is_connected() && self.unread.is_empty()
    }

    pub(super) fn decide<T>(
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
        let ledger_fault = ledger.fault.clone().filter(|_| outcome.offer.is_none());
        if let Some(text) = outcome.offer {
            self.local
                .actions
                .push(Duty::Offer(name.clone(), ledger.copy.sequence, text).into());
            self.local.last_notification = outcome.last_notification;
            self.local.next_run = RunId(outcome.next_id.0 - self.host.number?);
            (0..outcome.starts).for_each(|_| self.local.capacity.count_start(now, None));
            self.busy.insert(name.clone());
        }
        if let Some((ticket, why)) = ticket.zip(ledger_fault) {
            self.local
                .actions
                .push(Duty::Answer(ticket, Verdict::Unconfirmed(why)).into());
        }
        self.line.remove(name);
        self.line
            .extend(outcome.first_in_line.map(|first| (name.clone(), first)));
        self.plan(now, name);
        Some(result)
    }

    /// Changes a ledger, and plans it anew.
    pub(super) fn with_ledger<T>(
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
    pub(super) fn plan(&mut self, now: Now, name: &JobName) {
        let Some(ledger) = self.ledgers.get_mut(name) else {
            return;
        };
        let is_busy = self.busy.contains(name);
        let is_spent = !is_busy && ledger.is_spent();
        let wake = if is_busy || is_spent {
            None
        } else {
            ledger.next_look(now, &self.host)
        };
        if let Some(old) = std::mem::replace(&mut ledger.wake, wake) {
            self.wakes.remove(&(old, name.clone()));
        }
        self.wakes.extend(wake.map(|wake| (wake, name.clone())));
        self.local.set_guests(name, ledger.places());

        if is_spent {
            // Nothing would ever finish these rows.
            let open = ledger.copy.state.active().map(|run| Action::Abort(run.id));
            self.local.actions.extend(open);
            self.ledgers.remove(name);
            self.unread.remove(name);
            self.line.remove(name);
            self.local.actions.extend(
                [Duty::Leave(name.clone()), Duty::Store(name.clone(), None)].map(Action::from),
            );
        }
    }

    pub(super) fn plan_all(&mut self, now: Now) {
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
            // Once each, so that no ledger can keep the host from its other work.
            let mut decided = BTreeSet::new();
            while let Some(name) = self.next_to_decide(now, &decided) {
                self.decide(now, &name, None, |_, _| ());
                decided.insert(name);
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

        let interval = self.host.roster.interval(self.shared.len());
        let is_known = |old: &Presence| (old.is_taking, old.interval) == (is_taking, interval);
        if std::mem::replace(&mut self.is_announced, true)
            && self.announced.as_ref().is_some_and(is_known)
        {
            return;
        }
        let presence = self.presence();
        if self
            .announced
            .replace(presence.clone())
            .is_none_or(|old| old != presence)
        {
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
            interval: self.host.roster.interval(self.shared.len()),
            ledgers: Arc::new(ledgers.filter(|(_, jobs)| !jobs.is_empty()).collect()),
            off: self
                .shared
                .keys()
                .filter(|name| {
                    self.job(name)
                        .is_some_and(|view| !view.job.settings().enabled)
                })
                .cloned()
                .collect(),
        }
    }

    fn next_to_decide(&self, now: Now, decided: &BTreeSet<JobName>) -> Option<JobName> {
        if !self.may_decide() || self.busy.len() >= MAX_BUSY {
            return None;
        }
        let first_with_room = || {
            let load = self.local.load_if(!self.line.is_empty());
            let ready = self.line.iter().filter(|(name, (.., job))| {
                !self.busy.contains(*name)
                    && !decided.contains(*name)
                    && self.local.capacity.shortage(now, job, &load).is_none()
            });
            ready
                .min_by_key(|(_, (priority, id, _))| (*priority, *id))
                .map(|(name, _)| name)
        };
        let due = || {
            let due = self.wakes.iter().take_while(|(wake, _)| *wake <= now.wall);
            due.map(|(_, name)| name)
                .find(|name| !decided.contains(*name))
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
}
