//! One ledger as this host has read it, and when to look at it next.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::decision::Offer;
use super::member::{self, Member, Past};

use super::{Duty, Host, Verdict};
use crate::engine::{Action, Engine, Now};
use crate::job::{Digest, Job, JobName, Lease, LedgerCopy, Outcome, Run, RunId};
use crate::schedule::Timestamp;

/// How long after an offer that came to nothing the next is made.
pub(super) const REST: Duration = Duration::from_millis(250);
/// Of such offers, so many are remembered in case they turn up.
const MAX_OFFERS: usize = 16;

pub(super) struct Ledger {
    pub name: JobName,
    pub members: Vec<Member>,
    pub copy: LedgerCopy,
    /// The newest page with this host's definitions. It decides nothing.
    pub view: Engine,
    /// The runs that have had a keeper here, until the ledger has their result.
    pub here: BTreeMap<RunId, Run>,
    /// The attempts that follow those of them which were given up.
    pub retries: BTreeMap<RunId, RunId>,
    /// When each lease was last known to be renewed. One of this host's that is missing is due.
    pub renewals: BTreeMap<RunId, Duration>,
    /// Hashes of the newest pages, oldest first.
    pub recent: VecDeque<u64>,
    /// All were made on top of `copy`.
    pub offers: Vec<Offer>,
    /// When the last of them was made, until NATS has answered.
    pub offered: Option<Duration>,
    /// When there may be something to do that no timer of the engine stands for.
    pub prompt: Option<Timestamp>,
    /// The last look that found nothing to do.
    pub looked: Option<Timestamp>,
    pub rests_until: Duration,
    /// Its newest page is in a format that this release does not know.
    pub is_ahead: bool,
    /// Why the last offer came to nothing.
    pub fault: Option<String>,
    pub wake: Option<Timestamp>,
}

impl Ledger {
    pub fn new(name: JobName, copy: LedgerCopy, now: Now) -> Self {
        Self {
            view: member::view(now, &copy.state, &[]),
            name,
            members: Vec::new(),
            copy,
            here: BTreeMap::new(),
            retries: BTreeMap::new(),
            renewals: BTreeMap::new(),
            recent: VecDeque::new(),
            offers: Vec::new(),
            offered: None,
            prompt: None,
            looked: None,
            rests_until: Duration::ZERO,
            is_ahead: false,
            fault: None,
            wake: None,
        }
    }

    pub fn stored(&self) -> Action {
        Duty::Store(self.name.clone(), Some(Box::new(self.copy.clone()))).into()
    }

    pub fn members(&self) -> impl Iterator<Item = (JobName, Member)> {
        self.members
            .iter()
            .map(|member| (member.job.name().clone(), member.clone()))
    }

    pub fn pasts(&self) -> impl Iterator<Item = (JobName, Past)> {
        self.copy
            .state
            .jobs
            .iter()
            .map(|(name, state)| (name.clone(), Past::of(state)))
    }

    pub fn digests(&self) -> BTreeMap<JobName, Digest> {
        self.members
            .iter()
            .map(|member| (member.job.name().clone(), member.digest))
            .collect()
    }

    pub fn definition(&self, name: &str) -> Option<&Job> {
        Some(self.view.job(name)?.job)
    }

    pub fn set_members(&mut self, now: Now, members: Vec<Member>) {
        if self
            .members
            .iter()
            .map(|member| &member.job)
            .eq(members.iter().map(|member| &member.job))
        {
            return;
        }
        self.members = members;
        self.view = member::view(now, &self.copy.state, &self.members);
        self.look_again(now);
    }

    pub fn look_again(&mut self, now: Now) {
        (self.prompt, self.looked) = (Some(now.wall), None);
    }

    pub fn knows(&self, job: &str) -> bool {
        self.copy.state.jobs.contains_key(job) || self.definition(job).is_some()
    }

    pub fn lease(&self, id: RunId) -> Option<&Lease> {
        self.copy
            .state
            .running
            .iter()
            .find(|lease| lease.run.id == id)
    }

    pub fn has_run(&self, id: RunId) -> bool {
        self.here.contains_key(&id) || self.lease(id).is_some()
    }

    pub fn keep(&mut self, run: Run) {
        self.here.insert(run.id, run);
    }

    pub fn going_here(&self) -> impl Iterator<Item = &Run> {
        self.here
            .values()
            .filter(|run| run.outcome == Outcome::Running)
    }

    /// With those that are going here though the fleet has given them up.
    pub fn active(&self) -> impl Iterator<Item = &Run> {
        self.view
            .active()
            .chain(self.going_here().filter(|run| self.lease(run.id).is_none()))
    }

    pub fn has_result(&self, id: RunId) -> bool {
        self.here
            .get(&id)
            .is_some_and(|run| run.outcome != Outcome::Running)
    }

    /// The pool of each run that is going here, or that may be about to.
    pub fn places(&self) -> Vec<Option<Arc<str>>> {
        let claimed = self.offers.last().filter(|_| self.offered.is_some());
        let claimed = claimed
            .into_iter()
            .flat_map(|offer| &offer.starts)
            .map(|(run, _)| run);
        self.going_here()
            .chain(claimed)
            .map(|run| run.pool.clone())
            .collect()
    }

    /// Whether this host has no more to do with it.
    pub fn is_spent(&self) -> bool {
        self.members.is_empty() && self.here.is_empty()
    }

    /// A job of the ledger that another host can run and this one cannot, and that host. Of hosts that
    /// differ so, only those with the most take part, or steps would be dropped and runs cancelled.
    pub fn lacked_step<'a>(&'a self, now: Now, host: &'a Host) -> Option<(&'a JobName, &'a str)> {
        let enabled = self
            .members
            .iter()
            .filter(|member| member.job.settings().enabled);
        let ours = Vec::from_iter(enabled.map(|member| member.job.name()));
        host.roster
            .sharers(now, host.life, &self.name)
            .find_map(|(peer, jobs)| {
                let theirs = jobs.keys().filter(|name| !peer.off.contains(*name));
                let order = theirs
                    .clone()
                    .count()
                    .cmp(&ours.len())
                    .then_with(|| theirs.clone().cmp(ours.iter().copied()));
                let mut lacked = theirs.filter(|name| ours.binary_search(name).is_err());
                Some((order.is_gt().then(|| lacked.next())??, &*peer.name))
            })
    }

    /// Whether this host has all that it takes to decide what follows from a result.
    pub fn is_competent(&self, now: Now, host: &Host) -> bool {
        !self.members.is_empty() && self.lacked_step(now, host).is_none()
    }

    pub fn trouble(&self, now: Now, host: &Host) -> Option<String> {
        let fault = self
            .fault
            .as_ref()
            .map(|fault| format!("nothing can be decided about {}: {fault}", self.name));
        let is_wanted = self
            .members
            .iter()
            .any(|member| member.job.settings().enabled);
        self.obstacle(now, host).filter(|_| is_wanted).or(fault)
    }

    /// Why this host must not decide anything new.
    pub fn obstacle(&self, now: Now, host: &Host) -> Option<String> {
        let name = &self.name;
        if self.is_ahead {
            return Some(format!(
                "a later release has taken over {name}; upgrade this host"
            ));
        }
        let (step, other) = self.lacked_step(now, host)?;
        Some(format!(
            "`{step}` is in force on {other} and not here, so this host takes no part in {name}"
        ))
    }

    /// Returns the last message that was read. Leases count anew, since their holders may have been cut off too.
    pub fn follow(&mut self) -> u64 {
        self.renewals.clear();
        self.is_ahead = false;
        self.copy.sequence
    }

    /// Returns how long NATS took over an offer. With a `fault`, that may yet turn up.
    pub fn answered(
        &mut self,
        now: Now,
        fault: Option<&str>,
        actions: &mut Vec<Action>,
    ) -> Option<Duration> {
        let offered = self.offered.take();
        let open = self.offers.pop_if(|_| offered.is_some());
        self.fault = fault.filter(|_| open.is_some()).map(String::from);
        if offered.is_none() || open.is_some() {
            self.look_again(now);
        }
        if let Some(mut offer) = open {
            let verdict = self
                .fault
                .clone()
                .map_or(Verdict::Overtaken, Verdict::Unconfirmed);
            actions.extend(
                offer
                    .ticket
                    .take()
                    .map(|ticket| Duty::Answer(ticket, verdict).into()),
            );
            if fault.is_some() {
                self.offers.push(offer);
                self.offers
                    .drain(..self.offers.len().saturating_sub(MAX_OFFERS));
                self.rests_until = now.uptime + REST;
            }
        }

        let others = self
            .copy
            .state
            .running
            .iter()
            .filter(|lease| !self.here.contains_key(&lease.run.id));
        others.for_each(|lease| _ = self.renewals.entry(lease.run.id).or_insert(now.uptime));

        offered.map(|offered| now.uptime.saturating_sub(offered))
    }

    pub fn has_run_out(&self, now: Now, lease: &Lease) -> bool {
        self.renewals
            .get(&lease.run.id)
            .is_some_and(|renewed| *renewed + lease.lasts.whole() <= now.uptime)
    }

    /// Whether this host may start its runs, and settle its due times.
    pub fn takes_part(&self, now: Now, host: &Host) -> bool {
        host.is_taking && self.is_competent(now, host)
    }

    /// How long this host lets the others go first.
    pub fn delay(&self, now: Now, host: &Host) -> Duration {
        host.delay(now, &self.name, self.copy.page)
    }

    pub fn next_look(&self, now: Now, host: &Host) -> Option<Timestamp> {
        let at = |uptime: Duration| match uptime
            .checked_sub(now.uptime)
            .filter(|left| !left.is_zero())
        {
            Some(left) => now.wall + left + Duration::from_millis(1),
            None => now.wall,
        };
        let delay = self.delay(now, host);
        let of_lease = |lease: &Lease| {
            let renewed = self.renewals.get(&lease.run.id);
            match self.here.contains_key(&lease.run.id) {
                _ if lease.result.is_some() => None,
                true => {
                    Some(at(renewed.map_or(Duration::ZERO, |time| {
                        *time + lease.lasts.renewed_after()
                    })))
                }
                false if lease.holder == host.life => Some(now.wall),
                false if !self.is_competent(now, host) => None,
                false => renewed.map(|time| at(*time + lease.lasts.whole() + delay)),
            }
        };
        let result = (self.going_here().count() < self.here.len()).then_some(now.wall);

        let due = self.view.agenda.first().map(|(wake, _)| *wake);
        let timer = self.view.timers.first().map(|(time, _)| *time);
        let turns = [
            due.map(|due| due - host.lead(&self.name)),
            due,
            timer,
            self.prompt,
        ]
        .into_iter()
        .flatten();
        let turn = turns
            .map(|time| time + delay)
            .filter(|time| Some(*time) > self.looked)
            .min();

        let looks = self
            .copy
            .state
            .running
            .iter()
            .filter_map(of_lease)
            .chain(result);
        let first = looks
            .chain(turn.filter(|_| self.takes_part(now, host)))
            .min()?;
        let earliest = (self.rests_until > now.uptime).then(|| at(self.rests_until));
        (!self.is_ahead).then(|| earliest.map_or(first, |earliest| first.max(earliest)))
    }
}
