//! Every decision, and nothing else: the engine is told the time and what happened, and answers
//! with actions. It has no clock, file, socket or source of randomness.
//!
//! Whatever its cause, a run passes [`admission`], waits in the [`queue`] for as long as it has to,
//! and ends in [`runs`], where retry, breaker, dead letters, alerts and workflows see it.

mod admission;
mod agenda;
mod alerts;
mod breaker;
mod capacity;
mod catch_up;
mod clock;
mod control;
mod due;
mod fleet;
mod forecast;
mod holds;
mod letters;
mod load;
mod queue;
mod recovery;
mod retry;
mod runs;
#[cfg(test)]
mod tests;
mod view;
mod workflow;

use std::collections::{BTreeMap, BTreeSet};

pub use crate::job::Limits;
pub use admission::Refusal;
use agenda::Agenda;
pub use breaker::Circuit;
pub use clock::Now;
pub use fleet::{Duty, Engines, Peer, Roster, Ticket, Verdict};
pub use forecast::{Forecast, Standing, USUAL_DURATION};
pub use holds::EVERY_JOB;
pub use recovery::Inherited;
pub use view::JobView;

use crate::job::{Cause, Change, Flow, Job, JobName, JobState, Notification, Run, RunId};
use crate::schedule::Timestamp;

/// The actions of one [`Engine::take_actions`] are stored together or not at all.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Make the intent durable and get a process ready. `Go` or `Abort` follows.
    Prepare(Run, Job),
    /// Start it at its due time, which has come or is within a few milliseconds.
    Go(Run),
    /// The prepared run is not needed. It leaves no trace.
    Abort(RunId),
    /// The run is waiting, and the next daemon has to know. It may have been going until now.
    Wait(Run),
    /// End a run that is going, for this reason. The engine hears of its end like any other.
    Cancel(RunId, String),
    /// A finished row of the history. A growing stretch comes again under the same id.
    Record(Run),
    /// Like `Record`, but the run has been counted and its row is not kept.
    Count(Run),
    /// A job's state to store, or with `None` to forget.
    Save(JobName, Option<JobState>),
    SaveFlow(RunId, Option<Flow>),
    Notify(Box<Notification>),
    /// A job that is to be removed after its last run has had it.
    Spent(JobName),
    Note(Change),
    Fleet(Duty),
}

type RunKey = (JobName, RunId);

pub struct Engine {
    slots: BTreeMap<JobName, Slot>,
    agenda: Agenda,
    /// When each job next needs a look for the end of a pause, or for being late.
    timers: BTreeSet<(Timestamp, JobName)>,
    timer_of: BTreeMap<JobName, Timestamp>,
    prepared: BTreeMap<JobName, (Run, Job)>,
    queue: queue::Queue,
    running: BTreeMap<RunKey, Run>,
    capacity: capacity::Capacity,
    workflows: workflow::Workflows,
    /// Each job's newest row, while further due times that are left out alike can join it.
    stretches: BTreeMap<JobName, Run>,
    /// While taking over: the follow-ups that the last daemon had made already.
    inherited: BTreeSet<recovery::FollowUp>,
    next_run: RunId,
    /// Set while it decides for a fleet's ledger.
    seat: Option<Box<fleet::Seat>>,
    last_notification: u64,
    last_look: Now,
    last_tick: Timestamp,
    stopping: bool,
    actions: Vec<Action>,
}

#[derive(Default)]
struct Slot {
    /// `None` for a job that is only remembered.
    job: Option<Job>,
    state: JobState,
    /// When the next due time is to be judged.
    wake: Option<Timestamp>,
}

/// The entries of a map of runs that belong to one job, oldest first.
fn of_job<'a>(
    runs: &'a BTreeMap<RunKey, Run>,
    name: &JobName,
) -> impl Iterator<Item = &'a Run> + use<'a> {
    let own = || runs.range((name.clone(), RunId(0))..=(name.clone(), RunId(u64::MAX)));
    let own = if runs.is_empty() {
        Default::default()
    } else {
        own()
    };
    own.map(|(_, run)| run)
}

fn key(run: &Run) -> RunKey {
    (run.job.clone(), run.id)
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
                            state,
                            ..Slot::default()
                        },
                    )
                })
                .collect(),
            agenda: Agenda::default(),
            timers: BTreeSet::new(),
            timer_of: BTreeMap::new(),
            prepared: BTreeMap::new(),
            queue: queue::Queue::default(),
            running: BTreeMap::new(),
            capacity: capacity::Capacity::default(),
            workflows: workflow::Workflows::default(),
            stretches: BTreeMap::new(),
            inherited: BTreeSet::new(),
            next_run: next_run.local(),
            seat: None,
            last_notification: 0,
            last_look: now,
            last_tick: now.wall,
            stopping: false,
            actions: Vec::new(),
        }
    }

    /// Starts whatever can start, and returns all that has to be done, in order.
    pub fn take_actions(&mut self, now: Now) -> Vec<Action> {
        self.dispatch(now);
        self.save_flows();
        std::mem::take(&mut self.actions)
    }

    /// When [`Self::tick`] next has something to do. Call it also when the clock is set.
    pub fn next_wake(&self) -> Option<Timestamp> {
        let wakes = [
            self.agenda.next_wake(self.last_tick),
            self.timers.first().map(|(time, _)| *time),
            self.queue.next_look(),
        ];
        wakes.into_iter().flatten().min().filter(|_| !self.stopping)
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
        for (_, name) in self.agenda.imminent(now.wall) {
            self.start_prepared(now, &name);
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

    /// The jobs that have a due time coming, earliest first.
    pub fn agenda(&self) -> impl Iterator<Item = JobView<'_>> {
        self.agenda.iter().filter_map(|(_, name)| self.job(name))
    }

    /// The runs that are going, and then those that are waiting.
    pub fn active(&self) -> impl Iterator<Item = &Run> {
        self.running.values().chain(self.queue.runs.values())
    }

    pub fn active_run(&self, job: &JobName, id: RunId) -> Option<&Run> {
        let key = (job.clone(), id);
        self.running.get(&key).or(self.queue.runs.get(&key))
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping
    }

    fn view<'a>(&'a self, slot: &'a Slot) -> Option<JobView<'a>> {
        Some(JobView {
            job: slot.job.as_ref()?,
            state: &slot.state,
            wake: slot.wake,
            engine: self,
        })
    }

    fn definition(&self, name: &str) -> Option<Job> {
        self.slots.get(name)?.job.clone()
    }

    /// Changes a job's state, and has it stored if that made a difference.
    fn update<T>(&mut self, name: &JobName, change: impl FnOnce(&mut JobState) -> T) -> T {
        let state = &mut self.slots.entry(name.clone()).or_default().state;
        let before = state.clone();
        let result = change(state);
        state.more.shrink();
        if *state != before {
            self.actions
                .push(Action::Save(name.clone(), Some(state.clone())));
        }
        result
    }

    /// Call this after any change to a job: sets its wake-ups, and drops a preparation that no
    /// longer fits.
    fn plan(&mut self, name: &JobName) {
        self.queue.job_changed(name);
        self.set_timer(name);

        let view = self.job(name);
        let next = view.as_ref().and_then(JobView::next_due);
        let wake = view.as_ref().zip(next).map(|(view, due)| due + view.lag());
        let still_fits = self
            .prepared
            .get(name)
            .zip(view)
            .is_some_and(|((run, job), view)| {
                Some(run.due) == next && job == view.job && view.can_be_prepared(run.due)
            });
        if still_fits {
            return;
        }

        self.abort(name);
        if let Some(slot) = self.slots.get_mut(name) {
            self.agenda
                .reschedule(name, std::mem::replace(&mut slot.wake, wake), wake);
        }
    }

    fn set_timer(&mut self, name: &JobName) {
        if let Some(old) = self.timer_of.remove(name) {
            self.timers.remove(&(old, name.clone()));
        }
        let timer = self.slots.get(name).and_then(|slot| {
            let pause_ends = slot.state.more.holds.iter().filter_map(|pause| pause.until);
            pause_ends
                .chain(
                    slot.job
                        .as_ref()
                        .and_then(|job| alerts::late_at(job, &slot.state)),
                )
                .min()
        });
        if let Some(time) = timer {
            self.timers.insert((time, name.clone()));
            self.timer_of.insert(name.clone(), time);
        }
    }

    fn new_run(&mut self, name: &JobName, cause: Cause, due: Timestamp) -> Run {
        let id = self.next_run;
        self.next_run = id.next();
        let view = self.job(name);
        let nominal = view
            .as_ref()
            .filter(|_| cause.is_due_time())
            .and_then(|view| view.timeline().nominal(due));
        Run {
            nominal,
            ..Run::new(
                id,
                name.clone(),
                view.and_then(|view| view.job.source().owner),
                cause,
                due,
            )
        }
    }

    /// Adds to the record of changes what only root may read.
    pub fn note_privately(&mut self, now: Now, what: String, by: &str) {
        self.actions.push(Action::Note(Change {
            time: now.wall,
            job: None,
            owner: Some(0),
            what,
            by: Some(by.into()),
        }));
    }

    /// Adds to the record of changes.
    pub fn note(
        &mut self,
        now: Now,
        job: Option<&JobName>,
        what: impl Into<String>,
        by: Option<&str>,
    ) {
        let job = job.filter(|name| &***name != EVERY_JOB);
        let owner = job.and_then(|name| self.job(name)?.job.source().owner);
        let owner = owner.or_else(|| of_job(&self.running, job?).next()?.owner);
        self.actions.push(Action::Note(Change {
            time: now.wall,
            job: job.cloned(),
            owner,
            what: what.into(),
            by: by.map(String::from),
        }));
    }
}
