//! One decision about a ledger: from its newest page to an engine, and from that to the next page.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::ledger::Ledger;
use super::turns::LEAD;
use super::{Host, Ticket, page};
use crate::engine::{Action, Engine, Now, key, retry};
use crate::job::{
    Digest, Fence, Job, JobName, Lease, Outcome, Page, Pause, Run, RunId, SharedState, Stray,
};
use crate::schedule::Timestamp;

/// The longest that a run may go on after its lease.
const LONGEST_SPARING: Duration = Duration::from_secs(86_400);
/// No host that takes runs has a clock this far ahead, so such a mark is from a date that was wrong.
const FAR_AHEAD: Duration = Duration::from_secs(86_400);

/// A job of a ledger, as this host defines it.
#[derive(Clone)]
pub(super) struct Member {
    pub job: Job,
    pub digest: Digest,
    /// The uptime, since the date may have been wrong then.
    loaded: Duration,
    former: Option<Job>,
    /// What it was paused by before it came to this ledger.
    holds: Vec<Pause>,
}

impl Member {
    pub fn new(now: Now, job: Job, old: Option<Self>, holds: Vec<Pause>) -> Self {
        let digest = job.digest();
        match old {
            Some(old) if old.digest == digest => Self { job, holds, ..old },
            old => Self {
                job,
                digest,
                loaded: now.uptime,
                former: old.map(|old| old.job),
                holds,
            },
        }
    }

    fn since(&self, now: Now) -> Timestamp {
        let exactly = now.wall - now.uptime.saturating_sub(self.loaded);
        Timestamp::from_micros(exactly.micros() / 1000 * 1000)
    }

    /// Only the newest definition is fitted, or hosts that differ would undo each other's work for ever.
    pub fn is_newer_than(&self, now: Now, state: &SharedState) -> bool {
        let fitted = state.fitted.get(self.job.name());
        fitted.is_none_or(|(digest, since)| *digest != self.digest && *since < self.since(now))
    }
}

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
    pub first_in_line: Option<(Reverse<i32>, RunId, Job)>,
}

/// The engine that `state` and `members` make, with the definitions that its jobs are then fitted to.
pub(super) fn resume(
    now: Now,
    state: &SharedState,
    members: &[Member],
) -> (Engine, BTreeMap<JobName, (Digest, Timestamp)>) {
    resume_with_ids(now, state, members, RunId(0))
}

fn resume_with_ids(
    now: Now,
    state: &SharedState,
    members: &[Member],
    first_id: RunId,
) -> (Engine, BTreeMap<JobName, (Digest, Timestamp)>) {
    let (mut engine, mut fitted) = (
        Engine::new(now, state.jobs.clone(), RunId(0)),
        state.fitted.clone(),
    );
    engine.next_run = first_id;
    engine.workflows.flows = state.flows.clone();
    engine.stretches = state
        .stretches
        .iter()
        .map(|row| (row.job.clone(), row.clone()))
        .collect();
    engine.queue.runs = state
        .waiting
        .iter()
        .map(|run| (key(run), run.clone()))
        .collect();
    for Lease { run, cancel, .. } in &state.running {
        engine.running.insert(key(run), run.clone());
        engine
            .queue
            .cancelled
            .extend(cancel.as_ref().map(|_| run.id));
    }

    for member in members {
        let (name, then) = (
            member.job.name(),
            Now {
                wall: member.since(now),
                ..now
            },
        );
        engine.update(name, |own| {
            if !state.jobs.contains_key(name) {
                own.more.restore(&member.holds);
            }
            if own.mark > now.wall + FAR_AHEAD {
                crate::engine::clock::set_back(own, now.wall, FAR_AHEAD);
            }
        });
        if member.is_newer_than(now, state) {
            engine.fit(then, member.former.as_ref(), member.job.clone());
            fitted.insert(name.clone(), (member.digest, then.wall));
        } else {
            engine.put_as_it_stands(then, member.job.clone());
        }
    }
    (engine, fitted)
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
        let (mut engine, fitted) = resume_with_ids(now, &self.copy.state, &self.members, first_id);
        let takes_part = self.takes_part(now, host);
        let leased = self
            .copy
            .state
            .running
            .iter()
            .map(|lease| lease.run.id)
            .collect();
        engine.seat = Some(Box::new(Seat {
            host: Arc::clone(&host.name),
            leased,
        }));
        engine.capacity =
            local.capacity_for(self.members.iter().map(|member| &member.job), takes_part);
        // It would cancel the waiting runs of jobs that it does not know.
        engine.stopping = self.members.is_empty() || self.lacked_step(now, host).is_some();
        self.copy
            .state
            .waiting
            .iter()
            .for_each(|run| engine.queue.job_changed(&run.job));

        self.settle_leases(now, host, &mut engine);
        if takes_part {
            engine.catch_up_with(now);
            engine.start_early(now, LEAD.saturating_sub(self.delay(now, host)));
        }
        let result = request(&mut engine, now);

        let (page, mut offer) = self.write_down(now, host, &mut engine, fitted);
        let is_news =
            ticket.is_some() || !offer.others.is_empty() || page::is_news(&page, &self.copy.state);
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
            first_in_line,
        };
        if is_news {
            (offer.text, offer.ticket) = (page::write(&page), ticket);
            decided.offer = Some(Arc::clone(&offer.text));
            self.offers.push(offer);
            self.offered = Some(now.uptime);
        } else if takes_part {
            (self.looked, self.prompt) = (Some(now.wall), engine.queue.next_look());
        }
        (result, decided)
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
            if lease.holder == host.life {
                engine.give_back(now, lease);
            } else if self.has_run_out(now, lease) && !self.members.is_empty() {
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

impl Job {
    /// Whether its keeper has to hold the run to its lease: another copy could start, and must not.
    pub fn is_fenced(&self, run: &Run) -> bool {
        self.is_shared()
            && self.settings().fence
            && (self.settings().overlap != crate::job::Overlap::Allow
                || retry::delay(self, run).is_some())
    }
}

impl Engine {
    /// Starts the runs that are due within `lead` and have nothing left to decide.
    fn start_early(&mut self, now: Now, lead: Duration) {
        let near = self
            .agenda
            .iter()
            .take_while(|(due, _)| *due <= now.wall + lead);
        for (due, name) in Vec::from_iter(near.cloned()) {
            self.prepare(&name, due);
            self.start_prepared(now, &name);
        }
    }

    /// A run is spared for as long as nothing else would want to start.
    fn fence(&self, now: Now, run: &Run) -> Fence {
        let Some(view) = self.job(&run.job) else {
            return Fence::BeforeLeaseEnds;
        };
        let is_wanted = retry::delay(view.job, run).is_some() || view.waiting().next().is_some();
        let next_due = self
            .agenda
            .first()
            .map(|(due, _)| (*due).min(now.wall + LONGEST_SPARING));
        match next_due
            .filter(|due| !is_wanted && *due > now.wall + 2 * view.job.settings().lease.whole())
        {
            _ if !view.job.is_fenced(run) => Fence::Never,
            Some(due) => Fence::At(due),
            None => Fence::BeforeLeaseEnds,
        }
    }

    /// For a run that this host has claimed and certainly not started.
    fn give_back(&mut self, now: Now, lease: &Lease) {
        self.running.remove(&key(&lease.run));
        self.enqueue(lease.run.clone());
        self.queue.cancelled.remove(&lease.run.id);
        lease
            .cancel
            .iter()
            .for_each(|reason| self.end_early(now, &lease.run, reason.clone()));
    }

    fn give_up(&mut self, now: Now, Lease { run, fence, .. }: &Lease) {
        let host = run.host.clone().unwrap_or_default();
        let reason = format!("its host, {host}, went down or was cut off");
        if let Fence::At(until) = *fence {
            self.update(&run.job, |state| {
                state.more.stray = Some(Stray {
                    run: run.id,
                    host,
                    until,
                })
            });
        }
        self.finish(now, run.clone().with_outcome(Outcome::Lost, reason));
    }

    /// For a run that has been given up as lost. What followed from that stands.
    fn finish_late(&mut self, now: Now, run: Run) {
        let run = Run {
            outcome: if run.outcome.is_final() {
                run.outcome
            } else {
                Outcome::Lost
            },
            ..run
        };
        self.update(&run.job, |state| {
            state.more.stray.take_if(|stray| stray.run == run.id);
            if let Some(last) = state.last.as_mut().filter(|last| last.id == run.id) {
                (last.outcome, last.exit_code, last.reason) =
                    (run.outcome, run.exit_code, run.reason.clone());
                last.recent
                    .last_mut()
                    .into_iter()
                    .for_each(|outcome| *outcome = run.outcome);
            }
            if run.outcome == Outcome::Success {
                state
                    .more
                    .letters
                    .retain_mut(|letter| letter.take_out(run.due));
            }
        });
        if run.outcome != Outcome::Lost {
            let what = format!(
                "run {}, which was given up as lost, ended as {}",
                run.id, run.outcome
            );
            self.note(now, Some(&run.job), what, None);
        }
        self.plan(&run.job);
        self.actions.push(Action::Record(run));
    }
}
