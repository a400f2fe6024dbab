//! One decision about a ledger: from its newest page to an engine, and from that to the next page.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::ledger::{Ledger, REST};

use super::{Host, Ticket, member, page};
use crate::engine::{Action, Engine, Now, key};
use crate::job::{Digest, Job, JobName, Lease, Outcome, Page, Run, RunId, SharedState};
use crate::schedule::Timestamp;

/// Makes an engine decide for a ledger.
pub(in crate::engine) struct Seat {
    pub host: Arc<str>,
    /// The runs that were going before, which take no room here or are counted as guests.
    pub leased: BTreeSet<RunId>,
}

/// A page that NATS may take, and what this host has to do if it does.
pub(super) struct Offer {
    pub text: Arc<str>,
    pub made: Now,
    pub since_boot: Duration,
    pub ticket: Option<Ticket>,
    pub starts: Vec<(Run, Job)>,
    pub others: Vec<Action>,
}

pub(super) struct Decided {
    pub offer: Option<Arc<str>>,
    pub starts: usize,
    pub next_id: RunId,
    pub last_notification: u64,
    pub first_in_line: Option<(Reverse<i32>, RunId, Job)>,
}

impl Ledger {
    /// `local` has the host's limits, and all that counts against them.
    pub fn decide<T>(
        &mut self,
        now: Now,
        host: &Host,
        local: &Engine,
        first_id: RunId,
        ticket: Option<Ticket>,
        request: impl FnOnce(&mut Engine, Now) -> T,
    ) -> (T, Decided) {
        let (mut engine, fitted) = member::resume(now, &self.copy.state, &self.members, first_id);
        let takes_part = self.takes_part(now, host);
        let leased = self
            .copy
            .state
            .running
            .iter()
            .map(|lease| lease.run.id)
            .collect();
        engine.last_notification = local.last_notification;
        engine.seat = Some(Box::new(Seat {
            host: Arc::clone(&host.name),
            leased,
        }));
        engine.capacity =
            local.capacity_for(self.members.iter().map(|member| &member.job), takes_part);
        // It would cancel the waiting runs of jobs that it does not know.
        engine.stopping = !self.is_competent(now, host);
        self.copy
            .state
            .waiting
            .iter()
            .for_each(|run| engine.queue.job_changed(&run.job));

        self.settle_leases(now, host, &mut engine);
        for member in &self.members {
            engine.wait_for_former_runs(now, &member.job, local, &host.name);
        }
        if takes_part {
            engine.catch_up_with(now);
            engine.start_early(
                now,
                host.lead(&self.name).saturating_sub(self.delay(now, host)),
            );
        }
        let result = request(&mut engine, now);

        let (page, mut offer) = self.write_down(now, host, &mut engine, fitted);
        let is_news = ticket.is_some()
            || !offer.starts.is_empty()
            || !offer.others.is_empty()
            || page::is_news(&page, &self.copy.state);
        let first_in_line = engine
            .queue
            .first_in_line()
            .filter(|_| takes_part && !is_news);
        let first_in_line = first_in_line
            .and_then(|(priority, id, name)| Some((priority, id, engine.definition(name)?)));
        let mut decided = Decided {
            offer: None,
            starts: offer.starts.len(),
            next_id: engine.next_run,
            last_notification: engine.last_notification,
            first_in_line,
        };
        if is_news {
            (offer.text, offer.ticket) = (page::write(&page), ticket);
            if page::read(&offer.text, &self.name, self.copy.page).is_err() {
                self.fault = Some("its state is out of bounds".into());
                self.rests_until = now.uptime + 4 * REST;
                return (result, decided);
            }
            decided.offer = Some(Arc::clone(&offer.text));
            self.offers.push(offer);
            self.offered = Some(now.uptime);
            return (result, decided);
        }

        self.fault = None;
        if takes_part {
            (self.looked, self.prompt) = (Some(now.wall), engine.queue.next_look());
        }
        (result, decided)
    }

    fn hands_on_results(&self, now: Now, host: &Host) -> bool {
        !self.is_competent(now, host)
            && host
                .roster
                .sharers(now, host.life, &self.name)
                .next()
                .is_some()
    }

    /// Tells the engine of the runs that have ended here, and of those that nobody has.
    fn settle_leases(&self, now: Now, host: &Host, engine: &mut Engine) {
        for run in self
            .here
            .values()
            .filter(|run| run.outcome != Outcome::Running)
        {
            match engine
                .running
                .get(&key(run))
                .filter(|leased| leased.host == run.host)
            {
                Some(_) if self.hands_on_results(now, host) => {}
                Some(_) => engine.finish(now, run.clone()),
                None => engine.finish_late(
                    now,
                    Run {
                        retry: self.retries.get(&run.id).copied(),
                        ..run.clone()
                    },
                ),
            }
        }
        for lease in self
            .copy
            .state
            .running
            .iter()
            .filter(|lease| !self.here.contains_key(&lease.run.id))
        {
            if let Some(result) = &lease.result {
                if !engine.stopping {
                    engine.finish(now, Run::clone(result));
                }
            } else if lease.holder == host.life {
                engine.give_back(now, lease);
            } else if self.has_run_out(now, lease) && !engine.stopping {
                engine.give_up(now, lease);
            }
        }
    }

    /// The page for what the engine has decided. It renews all of this host's leases.
    fn write_down(
        &self,
        now: Now,
        host: &Host,
        engine: &mut Engine,
        fitted: BTreeMap<JobName, (Digest, Timestamp)>,
    ) -> (Page, Offer) {
        let mut page = page::next(&self.name, self.copy.page, host.life);
        let mut offer = Offer {
            text: Arc::default(),
            made: now,
            since_boot: now.uptime + host.suspended,
            ticket: None,
            starts: Vec::new(),
            others: Vec::new(),
        };
        let mut leases: BTreeMap<RunId, Lease> = self
            .copy
            .state
            .running
            .iter()
            .map(|lease| (lease.run.id, lease.clone()))
            .collect();

        for action in engine.take_actions(now) {
            match action {
                Action::Go(run) => {
                    let Some(job) = engine.definition(&run.job) else {
                        continue;
                    };
                    let lease = Lease {
                        run: run.clone(),
                        holder: host.life,
                        renewed: page.number,
                        lasts: job.settings().lease,
                        fence: engine.fence(now, &run),
                        cancel: None,
                        result: None,
                    };
                    leases.insert(run.id, lease);
                    offer.starts.push((run, job));
                }
                Action::Cancel(id, reason) if leases.contains_key(&id) => {
                    leases
                        .entry(id)
                        .and_modify(|lease| _ = lease.cancel.get_or_insert(reason));
                }
                Action::Record(run) => page.rows.push(run),
                Action::Count(run) => page.counted.push(run),
                Action::Note(change) => page.changes.push(change),
                Action::Cancel(..) | Action::Notify(_) | Action::Spent(_) => {
                    offer.others.push(action)
                }
                _ => {}
            }
        }

        leases.retain(|_, lease| engine.running.contains_key(&key(&lease.run)));
        let is_due = |lease: &Lease| {
            self.renewals
                .get(&lease.run.id)
                .is_none_or(|time| *time + lease.lasts.renewed_after() <= now.uptime)
        };
        let mut own: Vec<&mut Lease> = leases
            .values_mut()
            .filter(|lease| self.here.contains_key(&lease.run.id))
            .collect();
        page.renews = own.iter().any(|lease| is_due(lease));
        for lease in &mut own {
            lease.result = self
                .here
                .get(&lease.run.id)
                .filter(|run| run.outcome != Outcome::Running)
                .cloned()
                .map(Box::new);
            // The keeper may not hear of this renewal, and still go by the last.
            (lease.renewed, lease.fence) =
                (page.number, lease.fence.max(engine.fence(now, &lease.run)));
        }

        page.state = SharedState {
            jobs: engine
                .slots
                .iter()
                .map(|(name, slot)| (name.clone(), slot.state.clone()))
                .collect(),
            fitted,
            waiting: engine.queue.runs.values().cloned().collect(),
            running: leases.into_values().collect(),
            flows: engine.workflows.flows.clone(),
            stretches: engine.stretches.values().cloned().collect(),
        };
        (page, offer)
    }
}
