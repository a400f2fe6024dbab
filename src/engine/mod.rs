//! Every decision, and nothing else: the engine is told the time and what happened, and answers
//! with actions. It has no clock, file, socket or source of randomness.

mod agenda;
mod clock;
mod control;
mod due;
mod load;
mod runs;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use agenda::Agenda;
pub use clock::Now;
pub use control::Refusal;

use crate::job::{Cause, Change, Job, JobName, JobState, Run, RunId};
use crate::schedule::{Timeline, Timestamp};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Make the intent durable and get a process ready. `Go` or `Abort` follows.
    Prepare(Run, Arc<Job>),
    /// Start it at its due time, which is now or within a few milliseconds.
    Go(Run),
    /// The prepared run is not needed. It leaves no trace.
    Abort(RunId),
    /// End a run that is going, for this reason. The engine hears of its end like any other.
    Cancel(RunId, String),
    /// A finished row of the history. A growing stretch comes again under the same id.
    Record(Run),
    /// A job's state to store, or with `None` to forget. It is stored with the rows before it or not at all.
    Save(JobName, Option<JobState>),
    Note(Change),
}

pub struct Engine {
    slots: BTreeMap<JobName, Slot>,
    agenda: Agenda,
    prepared: BTreeMap<JobName, (Run, Arc<Job>)>,
    running: BTreeSet<(JobName, RunId)>,
    /// Each job's newest row, while further due times that are left out alike can join it.
    stretches: BTreeMap<JobName, Run>,
    next_run: u64,
    last_look: Now,
    last_tick: Timestamp,
    stopping: bool,
    actions: Vec<Action>,
}

struct Slot {
    /// `None` for a job that is only remembered.
    job: Option<Arc<Job>>,
    state: JobState,
    next: Option<Timestamp>,
}

/// A job in force, as the engine sees it.
pub struct JobView<'a> {
    pub job: &'a Arc<Job>,
    pub state: &'a JobState,
    pub next: Option<Timestamp>,
    engine: &'a Engine,
}

impl Engine {
    /// `states` and `next_run` are as the last daemon left them.
    pub fn new(
        now: Now,
        states: impl IntoIterator<Item = (JobName, JobState)>,
        next_run: RunId,
    ) -> Self {
        Self {
            slots: states
                .into_iter()
                .map(|(name, state)| {
                    (
                        name,
                        Slot {
                            job: None,
                            state,
                            next: None,
                        },
                    )
                })
                .collect(),
            agenda: Agenda::default(),
            prepared: BTreeMap::new(),
            running: BTreeSet::new(),
            stretches: BTreeMap::new(),
            next_run: next_run.0,
            last_look: now,
            last_tick: now.wall,
            stopping: false,
            actions: Vec::new(),
        }
    }

    /// What has to be done, in order, since this was last called.
    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// When [`Self::tick`] next has something to do. Call it also when the clock is set.
    pub fn next_wake(&self) -> Option<Timestamp> {
        self.agenda
            .next_wake(self.last_tick)
            .filter(|_| !self.stopping)
    }

    pub fn tick(&mut self, now: Now) {
        self.catch_up_with(now);
        self.last_tick = now.wall;
        if self.stopping {
            return;
        }

        for (due, name) in self.agenda.take_near(now.wall) {
            self.prepare(&name, due);
        }
        // A run stays prepared only while nothing is in its way.
        for (due, name) in self.agenda.imminent(now.wall) {
            if self.prepared.contains_key(&name) {
                self.start(now, &name, Cause::Schedule, due, None);
                self.plan(&name);
            }
        }
    }

    pub fn job(&self, name: &str) -> Option<JobView<'_>> {
        self.view(self.slots.get(name)?)
    }

    /// The jobs in force whose names come after `after`, in order.
    pub fn jobs_after(&self, after: &str) -> impl Iterator<Item = JobView<'_>> {
        use std::ops::Bound::{Excluded, Unbounded};
        self.slots
            .range::<str, _>((Excluded(after), Unbounded))
            .filter_map(|(_, slot)| self.view(slot))
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobView<'_>> {
        self.jobs_after("")
    }

    /// Jobs that no file defines any more, but that may have a history.
    pub fn gone(&self) -> impl Iterator<Item = &JobName> {
        self.slots
            .iter()
            .filter(|(_, slot)| slot.job.is_none())
            .map(|(name, _)| name)
    }

    /// The coming due times, earliest first: the next one of each job.
    pub fn agenda(&self) -> impl Iterator<Item = (Timestamp, JobView<'_>)> {
        self.agenda
            .iter()
            .filter_map(|(due, name)| Some((*due, self.job(name)?)))
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    fn view<'a>(&'a self, slot: &'a Slot) -> Option<JobView<'a>> {
        Some(JobView {
            job: slot.job.as_ref()?,
            state: &slot.state,
            next: slot.next,
            engine: self,
        })
    }

    fn running_of(&self, name: &JobName) -> impl Iterator<Item = RunId> + use<'_> {
        let range = (Arc::clone(name), RunId(0))..=(Arc::clone(name), RunId(u64::MAX));
        self.running.range(range).map(|(_, id)| *id)
    }

    /// Changes a job's state, and has it stored if that made a difference.
    fn update(&mut self, name: &JobName, change: impl FnOnce(&mut JobState)) {
        let slot = self.slots.entry(Arc::clone(name)).or_insert_with(|| Slot {
            job: None,
            state: JobState::default(),
            next: None,
        });
        let before = slot.state.clone();
        change(&mut slot.state);
        if slot.state != before {
            self.actions
                .push(Action::Save(Arc::clone(name), Some(slot.state.clone())));
        }
    }

    /// Puts a job on the agenda for its next due time, and drops a preparation that no longer fits.
    fn plan(&mut self, name: &JobName) {
        let view = self.job(name).filter(|view| view.job.settings.enabled);
        let next = view
            .as_ref()
            .and_then(|view| view.timeline().next(view.state.mark));
        let still_fits = self
            .prepared
            .get(name)
            .zip(view)
            .is_some_and(|((run, job), view)| {
                Some(run.due) == next && Arc::ptr_eq(job, view.job) && view.obstacle().is_none()
            });
        if still_fits {
            return;
        }

        self.abort(name);
        if let Some(slot) = self.slots.get_mut(name) {
            self.agenda
                .reschedule(name, std::mem::replace(&mut slot.next, next), next);
        }
    }

    /// `job` is a name and an owner.
    fn note(
        &mut self,
        now: Now,
        job: Option<(&JobName, Option<u32>)>,
        what: impl Into<String>,
        by: Option<&str>,
    ) {
        self.actions.push(Action::Note(Change {
            time: now.wall,
            job: job.map(|(name, _)| Arc::clone(name)),
            owner: job.and_then(|(_, owner)| owner),
            what: what.into(),
            by: by.map(String::from),
        }));
    }
}

impl<'a> JobView<'a> {
    pub fn running(&self) -> impl Iterator<Item = RunId> + use<'a> {
        self.engine.running_of(&self.job.name)
    }

    /// The due times from the next one on, as far as they are known.
    pub fn upcoming(&self) -> impl Iterator<Item = Timestamp> + use<'a> {
        let timeline = self.timeline();
        std::iter::successors(self.next, move |due| timeline.next(*due))
    }

    fn timeline(&self) -> Timeline<'a> {
        let JobState {
            anchor,
            idle_since,
            passed,
            ..
        } = *self.state;
        let idle_since = idle_since
            .filter(|_| self.job.schedule.follows_runs() && self.running().next().is_none());
        Timeline {
            schedule: &self.job.schedule,
            zone: &self.job.zone,
            anchor,
            idle_since,
            passed,
        }
    }
}
