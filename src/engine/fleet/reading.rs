//! What a page means for the host that reads it.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

use super::decision::Offer;
use super::ledger::Ledger;
use super::page::{self, Fault};
use super::{Duty, Host, Verdict, member};
use crate::engine::{Action, Now};
use crate::job::{Change, Lease, LedgerCopy, Outcome, Page, RunId};
use crate::text::counted;

/// For how many pages an offer that came second is told from a replay.
const RECENT: usize = 16;

impl Ledger {
    /// Returns the highest id that the message has.
    pub fn read(
        &mut self,
        now: Now,
        host: &Host,
        sequence: u64,
        text: &str,
        actions: &mut Vec<Action>,
    ) -> Result<RunId, String> {
        let hash = xxh3_64(text.as_bytes());
        let page = match page::read(text, &self.name, self.copy.page) {
            Ok(page) => page,
            Err(fault) => {
                return self
                    .pass_over(host, sequence, hash, fault, actions)
                    .map(|()| RunId(0));
            }
        };
        self.recent.push_back(hash);
        self.recent
            .drain(..self.recent.len().saturating_sub(RECENT));

        let mut taken = None;
        for offer in self.offers.drain(..) {
            let is_it = *offer.text == *text;
            let verdict = if is_it {
                Verdict::Taken
            } else {
                Verdict::Overtaken
            };
            actions.extend(
                offer
                    .ticket
                    .map(|ticket| Duty::Answer(ticket, verdict).into()),
            );
            taken = is_it.then_some(offer).or(taken);
        }

        let highest = page::highest_id(&page);
        self.note_renewals(now, &page, taken.as_ref());
        self.mirror(now, &page, page.author == host.life, actions);
        let is_unfitted = self
            .members
            .iter()
            .any(|member| member.is_newer_than(now, &page.state));
        let has_results = page
            .state
            .running
            .iter()
            .any(|lease| lease.result.is_some());
        self.prompt =
            (is_unfitted || has_results || !page.state.waiting.is_empty()).then_some(now.wall);
        self.copy = LedgerCopy {
            sequence,
            page: page.number,
            state: page.state,
        };
        self.view = member::view(now, &self.copy.state, &self.members);
        (self.looked, self.is_ahead, self.fault) = (None, false, None);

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

    /// For a message that is not the next page. An error says why it is refused.
    fn pass_over(
        &mut self,
        host: &Host,
        sequence: u64,
        hash: u64,
        fault: Fault,
        actions: &mut Vec<Action>,
    ) -> Result<(), String> {
        let is_recent = |number: u64| number + self.recent.len() as u64 > self.copy.page;
        let why = match fault {
            // That is the bridge's word that NATS has nothing of this ledger.
            _ if sequence == 0 => None,
            // It is an offer that came second.
            Fault::Behind(number) if is_recent(number) && !self.recent.contains(&hash) => None,
            Fault::Behind(_) => Some("it has been read before"),
            Fault::Ahead if host.roster.has_other_releases() => {
                self.is_ahead = true;
                Some("it is from a later release")
            }
            Fault::Ahead => Some("its format is unknown"),
            Fault::Bad(why) => Some(why),
        };
        // A later release's page has to be read again by the next daemon.
        if !self.is_ahead {
            self.copy.sequence = sequence;
            actions.push(self.stored());
        }
        why.map_or(Ok(()), |why| {
            Err(format!("a message about {}: {why}", self.name))
        })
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
                (false, false) => continue,
            });
        }

        for result in page
            .state
            .running
            .iter()
            .filter_map(|lease| lease.result.as_deref())
        {
            actions.extend(
                self.here
                    .remove(&result.id)
                    .map(|own| match own.outcome.is_final() {
                        true => Action::Record(own),
                        false => Action::Abort(own.id),
                    }),
            );
        }

        let rows = page
            .rows
            .iter()
            .filter(|run| self.definition(&run.job).is_some());
        let accounted = BTreeSet::from_iter(page.state.active().chain(rows).map(|run| run.id));
        let vanished = self
            .copy
            .state
            .active()
            .filter(|run| !accounted.contains(&run.id) && !self.here.contains_key(&run.id));
        actions.extend(vanished.map(|run| Action::Abort(run.id)));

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
}
