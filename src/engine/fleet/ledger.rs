//! One ledger as this host has read it: what each page means here, and when to look at it next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::decision::{self, Member, Offer};
use super::page::{self, Fault};
use super::turns::LEAD;
use super::{Duty, Host, Verdict};
use crate::engine::{Action, Engine, Now};
use crate::job::{Change, Digest, Job, JobName, Lease, LedgerCopy, Outcome, Page, Run, RunId};
use crate::schedule::Timestamp;
use crate::text::counted;

/// How long after an offer that came to nothing the next is made.
const REST: Duration = Duration::from_millis(250);
/// Of such offers, so many are remembered in case they turn up.
const MAX_OFFERS: usize = 16;

pub(super) struct Ledger {
    pub(super) name: JobName,
    pub(super) members: Vec<Member>,
    pub(super) copy: LedgerCopy,
    /// The newest page with this host's definitions. It decides nothing.
    view: Engine,
    /// The runs that have had a keeper here, until the ledger has their result.
    pub(super) here: BTreeMap<RunId, Run>,
    /// The attempts that follow those of them which were given up.
    pub(super) retries: BTreeMap<RunId, RunId>,
    /// When each lease was last known to be renewed. One of this host's that is missing is due.
    pub(super) renewals: BTreeMap<RunId, Duration>,
    /// All were made on top of `copy`.
    pub(super) offers: Vec<Offer>,
    /// When the last of them was made, until NATS has answered.
    pub(super) offered: Option<Duration>,
    /// When there may be something to do that no timer of the engine stands for.
    pub(super) prompt: Option<Timestamp>,
    /// The last look that found nothing to do.
    pub(super) looked: Option<Timestamp>,
    rests_until: Duration,
    /// Its newest page is in a format that this release does not know.
    is_ahead: bool,
    fault: Option<String>,
    pub wake: Option<Timestamp>,
}

impl Ledger {
    pub fn new(name: JobName, copy: LedgerCopy, now: Now) -> Self {
        Self {
            view: decision::resume(now, &copy.state, &[]).0,
            name,
            members: Vec::new(),
            copy,
            here: BTreeMap::new(),
            retries: BTreeMap::new(),
            renewals: BTreeMap::new(),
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

    pub fn view(&self) -> &Engine {
        &self.view
    }

    pub fn sequence(&self) -> u64 {
        self.copy.sequence
    }

    pub fn stored(&self) -> Action {
        Duty::Store(self.name.clone(), Some(Box::new(self.copy.clone()))).into()
    }

    pub fn members(&self) -> impl Iterator<Item = (JobName, Member)> {
        self.members
            .iter()
            .map(|member| (member.job.name().clone(), member.clone()))
    }

    pub fn digests(&self) -> BTreeMap<JobName, Digest> {
        self.members
            .iter()
            .map(|member| (member.job.name().clone(), member.digest))
            .collect()
    }

    pub(super) fn definition(&self, name: &str) -> Option<&Job> {
        Some(self.view.job(name)?.job)
    }

    pub fn set_members(&mut self, now: Now, members: Vec<Member>) {
        self.members = members;
        self.view = decision::resume(now, &self.copy.state, &self.members).0;
        self.look_again(now);
    }

    pub fn look_again(&mut self, now: Now) {
        (self.prompt, self.looked) = (Some(now.wall), None);
    }

    pub fn knows(&self, job: &str) -> bool {
        self.copy.state.jobs.contains_key(job) || self.definition(job).is_some()
    }

    fn lease(&self, id: RunId) -> Option<&Lease> {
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

    /// A job that another host has in this workflow and this one has not, and that host.
    pub fn lacked_step<'a>(&self, now: Now, host: &'a Host) -> Option<(&'a JobName, &'a str)> {
        host.roster
            .sharers(now, host.life, &self.name)
            .find_map(|(peer, jobs)| {
                let has_ours = jobs.len() > self.members.len()
                    && self
                        .members
                        .iter()
                        .all(|member| jobs.contains_key(member.job.name()));
                let mut lacked = jobs.keys().filter(|name| self.definition(name).is_none());
                Some((has_ours.then(|| lacked.next())??, &*peer.name))
            })
    }

    pub fn trouble(&self, now: Now, host: &Host) -> Option<String> {
        let fault = self
            .fault
            .as_ref()
            .map(|fault| format!("nothing can be decided about {}: {fault}", self.name));
        self.obstacle(now, host).or(fault)
    }

    /// Why this host must not decide anything new.
    pub fn obstacle(&self, now: Now, host: &Host) -> Option<String> {
        let name = &self.name;
        match self
            .lacked_step(now, host)
            .filter(|_| !self.members.is_empty())
        {
            _ if self.is_ahead => Some(format!(
                "a later release has taken over {name}, so this host leaves it alone"
            )),
            Some((step, host)) => Some(format!(
                "this host lacks `{step}`, which {host} has, and so takes no part in the workflow of {name}"
            )),
            None => None,
        }
    }

    /// Returns the last message that was read. Leases count anew, since their holders may have been cut off too.
    pub fn follow(&mut self) -> u64 {
        self.renewals.clear();
        self.is_ahead = false;
        self.copy.sequence
    }

    /// Returns how long NATS took over an offer.
    pub fn answered(
        &mut self,
        now: Now,
        fault: &str,
        actions: &mut Vec<Action>,
    ) -> Option<Duration> {
        let offered = self.offered.take();
        let open = self.offers.last_mut().filter(|_| offered.is_some());
        self.fault = open.as_ref().map(|_| fault.into());
        if let Some(offer) = open {
            let verdict = |ticket| Duty::Answer(ticket, Verdict::Unconfirmed(fault.into())).into();
            actions.extend(offer.ticket.take().map(verdict));
            self.offers
                .drain(..self.offers.len().saturating_sub(MAX_OFFERS));
            self.rests_until = now.uptime + REST;
        }

        let others = self
            .copy
            .state
            .running
            .iter()
            .filter(|lease| !self.here.contains_key(&lease.run.id));
        others.for_each(|lease| _ = self.renewals.entry(lease.run.id).or_insert(now.uptime));
        if offered.is_none() || self.fault.is_some() {
            self.look_again(now);
        }
        offered.map(|offered| now.uptime.saturating_sub(offered))
    }

    /// Returns the highest id that the message has.
    pub fn read(
        &mut self,
        now: Now,
        host: &Host,
        sequence: u64,
        text: &str,
        actions: &mut Vec<Action>,
    ) -> Result<RunId, String> {
        let read = page::read(text, &self.name, self.copy.page);
        let taken = self
            .offers
            .extract_if(.., |offer| read.is_ok() && *offer.text == *text)
            .last();
        let answer = |ticket, verdict| Action::from(Duty::Answer(ticket, verdict));
        actions.extend(
            taken
                .as_ref()
                .and_then(|offer| offer.ticket)
                .map(|ticket| answer(ticket, Verdict::Taken)),
        );
        let is_later = sequence > self.copy.sequence;
        if is_later || read.is_ok() {
            let tickets = self.offers.drain(..).filter_map(|offer| offer.ticket);
            actions.extend(tickets.map(|ticket| answer(ticket, Verdict::Overtaken)));
        }

        let page = match read {
            Ok(page) => page,
            Err(Fault::Ahead) => {
                // With its number left as it is, no offer can be taken.
                self.is_ahead = true;
                return Err(format!(
                    "a message about {}: it is from a later release",
                    self.name
                ));
            }
            Err(Fault::Bad(why)) => {
                self.copy.sequence = if self.is_ahead {
                    self.copy.sequence
                } else {
                    sequence
                };
                self.look_again(now);
                actions.push(self.stored());
                // Number 0 is the bridge's word that NATS has nothing of this ledger.
                return (sequence == 0)
                    .then_some(RunId(0))
                    .ok_or_else(|| format!("a message about {}: {why}", self.name));
            }
        };

        let highest = page::highest_id(&page);
        self.note_renewals(now, &page, taken.as_ref());
        self.mirror(now, &page, page.author == host.life, actions);
        let is_unfitted = self
            .members
            .iter()
            .any(|member| member.is_newer_than(now, &page.state));
        self.prompt = (is_unfitted || !page.state.waiting.is_empty()).then_some(now.wall);
        self.copy = LedgerCopy {
            sequence,
            page: page.number,
            state: page.state,
        };
        self.view = decision::resume(now, &self.copy.state, &self.members).0;
        (self.looked, self.is_ahead) = (None, false);

        actions.push(self.stored());
        if let Some(offer) = taken {
            self.carry_out(now, offer, actions);
        }
        let cancels = self
            .going_here()
            .filter_map(|run| Some((run.id, self.lease(run.id)?.cancel.clone()?)));
        actions.extend(cancels.map(|(id, reason)| Action::Cancel(id, reason)));
        Ok(highest)
    }

    fn note_renewals(&mut self, now: Now, page: &Page, taken: Option<&Offer>) {
        let known = |lease: &Lease| {
            let id = lease.run.id;
            match self.lease(id).filter(|old| old.renewed == lease.renewed) {
                Some(_) => self.renewals.get(&id).copied(),
                None if self.here.contains_key(&id) => taken.map(|offer| offer.made.uptime),
                None => Some(taken.map_or(now.uptime, |offer| offer.made.uptime)),
            }
        };
        self.renewals = page
            .state
            .running
            .iter()
            .filter_map(|lease| Some((lease.run.id, known(lease)?)))
            .collect();
    }

    /// Puts the page's rows in this host's history, and lets go of the runs that it settles.
    fn mirror(&mut self, now: Now, page: &Page, is_own: bool, actions: &mut Vec<Action>) {
        if let (1.., unread @ 1..) = (self.copy.page, page.number - self.copy.page - 1) {
            let what = format!(
                "{} passed while this host was away; other hosts have the rows",
                counted(unread, "decision")
            );
            actions.push(Action::Note(Change {
                time: now.wall,
                job: Some(self.name.clone()),
                owner: None,
                what,
                by: None,
            }));
        }

        let listed = page.rows.iter().map(|run| (run, true));
        for (run, is_listed) in listed.chain(page.counted.iter().map(|run| (run, false))) {
            if !is_own && run.outcome == Outcome::Lost && self.here.contains_key(&run.id) {
                // This host knows better, and is going to say so.
                self.retries.extend(run.retry.map(|retry| (run.id, retry)));
                continue;
            }
            self.retries.remove(&run.id);
            let was_here = self.here.remove(&run.id).is_some();
            actions.push(match (was_here || is_own, is_listed) {
                (false, _) if self.definition(&run.job).is_none() => continue,
                (true, true) => Action::Record(run.clone()),
                (true, false) => Action::Count(run.clone()),
                (false, true) => Duty::Mirror(Box::new(run.clone())).into(),
                (false, false) => Action::Abort(run.id),
            });
        }

        for run in page.state.active() {
            // Its condition was not met here, and it has gone back to the queue.
            if self
                .here
                .get(&run.id)
                .is_some_and(|own| own.outcome == Outcome::Queued && own.host != run.host)
            {
                self.here.remove(&run.id);
                actions.push(Action::Abort(run.id));
            }
            if self.definition(&run.job).is_some()
                && self.view.active_run(&run.job, run.id) != Some(run)
            {
                actions.push(Duty::Mirror(Box::new(run.clone())).into());
            }
        }

        let is_known = |change: &&Change| {
            change
                .job
                .as_ref()
                .is_some_and(|job| self.definition(job).is_some())
        };
        actions.extend(
            page.changes
                .iter()
                .filter(is_known)
                .cloned()
                .map(Action::Note),
        );
    }

    /// Does what this host has promised with a page.
    fn carry_out(&mut self, now: Now, offer: Offer, actions: &mut Vec<Action>) {
        let age = now.uptime.saturating_sub(offer.made.uptime);
        // A claim that has been long on its way is given back.
        let mut starts = offer.starts;
        starts.retain(|(_, job)| age < job.settings().lease.whole() / 2);
        self.here
            .extend(starts.iter().map(|(run, _)| (run.id, run.clone())));

        for lease in self.going_here().filter_map(|run| self.lease(run.id)) {
            actions.push(
                Duty::Extend(
                    lease.run.id,
                    offer.since_boot + lease.allows(offer.made.wall),
                )
                .into(),
            );
        }
        for (run, job) in starts {
            actions.extend([Action::Prepare(run.clone(), job), Action::Go(run)]);
        }
        actions.extend(offer.others);
    }

    pub(super) fn has_run_out(&self, now: Now, lease: &Lease) -> bool {
        self.renewals
            .get(&lease.run.id)
            .is_some_and(|renewed| *renewed + lease.lasts.whole() <= now.uptime)
    }

    /// Whether this host may start its runs, and settle its due times.
    pub(super) fn takes_part(&self, now: Now, host: &Host) -> bool {
        host.is_taking && !self.members.is_empty() && self.lacked_step(now, host).is_none()
    }

    /// How long this host lets the others go first.
    pub(super) fn delay(&self, now: Now, host: &Host) -> Duration {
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
                true => {
                    Some(at(renewed.map_or(Duration::ZERO, |time| {
                        *time + lease.lasts.renewed_after()
                    })))
                }
                false if lease.holder == host.life => Some(now.wall),
                false if self.members.is_empty() => None,
                false => renewed.map(|time| at(*time + lease.lasts.whole() + delay)),
            }
        };
        let result = (self.going_here().count() < self.here.len()).then_some(now.wall);

        let due = self.view.agenda.first().map(|(wake, _)| *wake);
        let timer = self.view.timers.first().map(|(time, _)| *time);
        let turns = [due.map(|due| due - LEAD), due, timer, self.prompt]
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
