//! Which jobs are in which ledger, and all of a host's jobs seen as one.

use std::collections::{BTreeMap, BTreeSet};

use super::Engines;
use super::ledger::Ledger;
use super::member::{Member, Past};
use crate::engine::agenda::merged;
use crate::engine::{Action, Engine, JobView, Now};
use crate::job::{Job, JobName, LedgerCopy, Outcome, Run, RunId, Stray};

/// The job that begins the workflow of `name`, or else itself.
fn first_of<'a>(members: &'a BTreeMap<JobName, Member>, name: &'a JobName) -> &'a JobName {
    let before = |name: &&JobName| members.get(*name)?.job.settings().after.0.keys().next();
    std::iter::successors(Some(name), before)
        .take(members.len() + 1)
        .last()
        .unwrap_or(name)
}

impl Engines {
    /// Puts the fleet jobs among `jobs` in force, and takes them out of that. Those that are `removed`, or
    /// are left in `jobs`, are no longer the fleet's. Returns whether anything changed.
    pub fn share(&mut self, now: Now, jobs: &mut Vec<Job>, removed: &[JobName]) -> bool {
        let shared = Vec::from_iter(jobs.extract_if(.., |job| job.is_shared()));
        if shared.is_empty() && self.ledgers.is_empty() {
            return false;
        }

        let mut members: BTreeMap<JobName, Member> =
            self.ledgers.values().flat_map(Ledger::members).collect();
        let mut pasts: BTreeMap<JobName, Past> =
            self.ledgers.values().flat_map(Ledger::pasts).collect();
        // A job can have been in several, and its state is in the one that it is in now.
        pasts.extend(
            self.shared
                .keys()
                .filter_map(|name| Some((name.clone(), Past::of(self.job(name)?.state)))),
        );
        let mut changed = false;
        for name in removed
            .iter()
            .filter(|name| members.remove(*name).is_some())
        {
            self.local.note(now, Some(name), "removed", None);
            changed = true;
        }
        for name in jobs
            .iter()
            .map(Job::name)
            .filter(|name| members.remove(*name).is_some())
        {
            self.take_back(now, name);
            changed = true;
        }

        for job in shared {
            let (name, old) = (job.name().clone(), members.remove(job.name()));
            let was_local = self.local.unload(now, &name);
            let what = match &old {
                Some(old) => (!old.job.means_the_same_as(&job)).then_some("changed"),
                None => (was_local || !pasts.contains_key(&name)).then_some("added as a fleet job"),
            };
            what.into_iter()
                .for_each(|what| self.local.note(now, Some(&name), what, None));
            changed |= what.is_some() || old.is_none();
            let own = || {
                self.local
                    .slots
                    .get(&name)
                    .map(|slot| Past::of(&slot.state))
            };
            let past = pasts.remove(&name).or_else(own).unwrap_or_default();
            members.insert(name, Member::new(now, job, old, past));
        }
        self.regroup(now, &members);
        changed
    }

    /// For a job that was a fleet job on this host, and is about to be loaded as its own.
    fn take_back(&mut self, now: Now, name: &JobName) {
        let usual = self.shared.get(name).map(|ledger| &self.ledgers[ledger]);
        let Some(ledger) = usual
            .into_iter()
            .chain(self.ledgers.values())
            .find(|ledger| ledger.knows(name))
        else {
            return;
        };
        let past = ledger
            .view
            .slots
            .get(name)
            .map(|slot| Past::of(&slot.state))
            .unwrap_or_default();
        let going = ledger.going_here().find(|run| run.job == *name);
        let stray = going.map(|run| Stray::of(run, run.host.clone().unwrap_or_default(), now));
        self.local.update(name, |state| {
            past.restore(state);
            state.more.stray = stray;
        });
    }

    fn regroup(&mut self, now: Now, members: &BTreeMap<JobName, Member>) {
        let place = |name: &JobName| (name.clone(), first_of(members, name).clone());
        self.shared = members.keys().map(place).collect();
        let mut groups: BTreeMap<JobName, Vec<Member>> = self
            .ledgers
            .keys()
            .map(|name| (name.clone(), Vec::new()))
            .collect();
        for (job, ledger) in &self.shared {
            groups
                .entry(ledger.clone())
                .or_default()
                .push(members[job].clone());
        }

        for (name, members) in groups {
            if !self.ledgers.contains_key(&name) {
                self.ledgers.insert(
                    name.clone(),
                    Ledger::new(name.clone(), LedgerCopy::default(), now),
                );
                self.follow(now, &name);
            }
            self.with_ledger(now, &name, |ledger, _, _| ledger.set_members(now, members));
        }
        self.is_announced = false;
    }

    /// As [`Self::share`], when the daemon starts. `former` are the last one's jobs, if any has changed, and `runs`
    /// those that it left going, or ended and not reported.
    pub fn start_sharing(&mut self, now: Now, jobs: &mut Vec<Job>, former: &[Job], runs: Vec<Run>) {
        // A ledger with no job here is kept only for its runs, and one that was not stored comes with its job.
        let unplaced = Vec::from_iter(runs.into_iter().filter_map(|run| self.place(now, run)));
        let were_shared =
            BTreeSet::from_iter(former.iter().filter(|job| job.is_shared()).map(Job::name));
        for job in jobs
            .iter()
            .filter(|job| !job.is_shared() && were_shared.contains(job.name()))
        {
            self.take_back(now, job.name());
        }
        self.share(now, jobs, &[]);
        for run in unplaced {
            match run.outcome {
                Outcome::Running => drop(self.place(now, run)),
                _ => self.finish(now, run),
            }
        }
    }

    /// Hands a run on this host to its ledger, or back if it has none.
    pub(super) fn place(&mut self, now: Now, run: Run) -> Option<Run> {
        let find = |is_it: &dyn Fn(&Ledger) -> bool| {
            let usual = self
                .shared
                .get(&run.job)
                .and_then(|name| self.ledgers.get_key_value(name));
            let found = usual
                .into_iter()
                .chain(&self.ledgers)
                .find(|(_, ledger)| is_it(ledger));
            found.map(|(name, _)| name.clone())
        };
        match find(&|ledger| ledger.has_run(run.id))
            .or_else(|| find(&|ledger| ledger.knows(&run.job)))
        {
            Some(name) => self
                .with_ledger(now, &name, |ledger, _, _| ledger.keep(run))
                .and(None),
            None => Some(run),
        }
    }

    /// Whether a fleet job's run has ended here, and the fleet has yet to hear of it.
    pub fn is_unreported(&self, id: RunId) -> bool {
        self.ledgers.values().any(|ledger| ledger.has_result(id))
    }

    /// As [`Engine::cancel_all`], for all runs on this host.
    pub fn cancel_all(&mut self, reason: &str) {
        self.local.cancel_all(reason);
        let going = self.ledgers.values().flat_map(Ledger::going_here);
        self.local
            .actions
            .extend(going.map(|run| Action::Cancel(run.id, reason.into())));
    }

    pub fn is_shared(&self, name: &str) -> bool {
        self.shared.contains_key(name)
    }

    pub fn shares_any(&self) -> bool {
        !self.shared.is_empty()
    }

    /// Why this host takes no part in some ledgers.
    pub fn troubles(&self, now: Now) -> BTreeSet<String> {
        self.ledgers
            .values()
            .filter_map(|ledger| ledger.trouble(now, &self.host))
            .collect()
    }

    fn engine_of(&self, name: &str) -> &Engine {
        self.shared
            .get(name)
            .map_or(&self.local, |ledger| &self.ledgers[ledger].view)
    }

    pub fn job(&self, name: &str) -> Option<JobView<'_>> {
        self.engine_of(name).job(name)
    }

    /// The jobs in force whose names come after `after`, in order.
    pub fn jobs_after<'a>(&'a self, after: &str) -> impl Iterator<Item = JobView<'a>> {
        use std::ops::Bound::{Excluded, Unbounded};
        let shared = self.shared.range::<str, _>((Excluded(after), Unbounded));
        let shared = shared.filter_map(|(name, ledger)| self.ledgers[ledger].view.job(name));
        merged(
            self.local.jobs_after(after),
            shared,
            |view: &JobView<'a>| view.job.name(),
        )
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobView<'_>> {
        self.jobs_after("")
    }

    /// The jobs that have a due time coming, earliest first.
    pub fn agenda(&self) -> impl Iterator<Item = JobView<'_>> {
        let mut shared = Vec::from_iter(
            self.ledgers
                .values()
                .flat_map(|ledger| ledger.view.agenda()),
        );
        shared.sort_by_key(|view| view.wake);
        merged(self.local.agenda(), shared.into_iter(), |view| view.wake)
    }

    /// The runs that are going or waiting, on whichever host.
    pub fn active(&self) -> impl Iterator<Item = &Run> {
        let shared = self.ledgers.values().flat_map(Ledger::active);
        self.local.active().chain(shared)
    }

    pub fn active_run(&self, job: &JobName, id: RunId) -> Option<&Run> {
        let ledger = self.shared.get(job).map(|ledger| &self.ledgers[ledger]);
        let shared = ledger.and_then(|ledger| ledger.active().find(|run| run.id == id));
        shared.or_else(|| self.local.active_run(job, id))
    }

    pub fn workflow_of(&self, name: &str) -> Vec<JobView<'_>> {
        self.engine_of(name).workflow_of(name)
    }
}
