//! The engine on a pretend clock, with pretend runs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::{Action, Engine, Inherited, JobView, Limits, Now};
use crate::job::{Job, JobName, Outcome, Pause, Run, RunId};
use crate::schedule::Timestamp;

pub struct Forecast<'a> {
    pub jobs: Vec<Job>,
    pub limits: Limits,
    pub standings: &'a HashMap<JobName, Standing>,
    /// How long a job's runs take, and how many of its first attempts fail.
    pub assume: &'a (dyn Fn(&JobName) -> (Duration, u64) + Sync),
    pub from: Timestamp,
    pub until: Timestamp,
}

/// How a job stands in a running daemon.
#[derive(Default, PartialEq)]
pub struct Standing {
    pub holds: Vec<Pause>,
    pub skips: Option<Timestamp>,
    pub runs: u64,
    pub breaker_until: Option<Timestamp>,
}

/// For a job with no recorded or given duration.
pub const USUAL_DURATION: Duration = Duration::from_secs(1);
/// Due times that start nothing take steps too, and a start takes about three.
const STEPS_PER_START: u64 = 8;

impl JobView<'_> {
    /// `None` if it stands as a new job would.
    pub fn standing(&self) -> Option<Standing> {
        let (more, breaker) = (&self.state.more, self.job.settings().breaker);
        let standing = Standing {
            holds: self.holds().cloned().collect(),
            skips: more.skip.as_ref().map(|(due, _)| *due),
            runs: more.runs,
            breaker_until: more
                .breaker_opened
                .zip(breaker)
                .map(|(opened, breaker)| opened + breaker.cooldown.0),
        };
        (standing != Standing::default()).then_some(standing)
    }
}

impl Engine {
    /// An engine that has just been given `jobs`, and remembers nothing.
    pub fn fresh(wall: Timestamp, jobs: Vec<Job>) -> Self {
        let now = Now {
            wall,
            uptime: Duration::ZERO,
        };
        let mut engine = Self::new(now, [], RunId(1));
        engine.start(now, Inherited::default(), jobs);
        engine
    }
}

impl Forecast<'_> {
    /// Parts that cannot affect one another: jobs meet only in the host's limits, a pool or a workflow.
    pub fn split(&self) -> Vec<Self> {
        let steps: HashSet<&JobName> = self
            .jobs
            .iter()
            .flat_map(|job| job.settings().after.0.keys())
            .collect();
        let (linked, alone): (Vec<Job>, _) = self.jobs.iter().cloned().partition(|job| {
            let settings = job.settings();
            self.limits != Limits::default()
                || settings.pool.is_some()
                || !settings.after.0.is_empty()
                || steps.contains(job.name())
        });
        let parts = [linked]
            .into_iter()
            .chain(alone.into_iter().map(|job| vec![job]));
        parts.map(|jobs| Self { jobs, ..*self }).collect()
    }

    /// Leaves out the jobs that cannot affect a wanted one.
    pub fn narrow_to(&mut self, is_wanted: impl Fn(&Job) -> bool) {
        self.jobs = self
            .split()
            .into_iter()
            .filter(|part| part.jobs.iter().any(&is_wanted))
            .flat_map(|part| part.jobs)
            .collect();
    }

    /// The wanted rows in the order of their ids, and how far [`Self::run`] got.
    pub fn rows(&self, most: u64, is_wanted: impl Fn(&Run) -> bool) -> (Vec<Run>, Timestamp) {
        let mut rows = Vec::new();
        let reached = self.run(most, |run| rows.extend(is_wanted(run).then(|| run.clone())));
        rows.sort_by_cached_key(|run| run.id);
        (rows, reached)
    }

    /// About how many there are, whatever becomes of them.
    pub fn due_times(&self) -> u64 {
        let count = |job: &Job| job.timeline_from(self.from).count(self.from, self.until);
        self.jobs
            .iter()
            .filter(|job| job.settings().enabled)
            .map(count)
            .sum()
    }

    fn engine(&self, origin: Timestamp) -> Engine {
        let mut engine = Engine::fresh(origin, self.jobs.clone());
        engine.set_limits(self.limits);
        for (job, standing) in self
            .jobs
            .iter()
            .filter_map(|job| Some((job, self.standings.get(job.name())?)))
        {
            let breaker = standing.breaker_until.zip(job.settings().breaker);
            engine.update(job.name(), |state| {
                let more = &mut *state.more;
                (more.holds, more.runs) = (standing.holds.clone(), standing.runs);
                more.skip = standing.skips.map(|due| (due, "request".into()));
                more.breaker_opened = breaker.map(|(until, breaker)| until - breaker.cooldown.0);
            });
            engine.plan(job.name());
        }
        engine
    }

    /// Passes on each row for what is due from `from` until just before `until`, once and in no
    /// order. Returns how far it got: it stops after `most` starts.
    pub fn run(&self, most: u64, mut take: impl FnMut(&Run)) -> Timestamp {
        let origin = self.from - Timestamp::TICK;
        let at = |wall: Timestamp| Now {
            wall,
            uptime: wall.since(origin),
        };
        let (mut engine, mut now, mut starts) = (self.engine(origin), at(origin), 0);
        let mut take = |run: &Run| (run.due < self.until).then(|| take(run));
        let (mut going, mut unstarted, mut assumed) =
            (Going::default(), BTreeMap::new(), BTreeMap::new());

        let mut steps = 0;
        let reached = loop {
            for action in engine.take_actions(now) {
                match action {
                    Action::Go(run) => {
                        let timeout = engine
                            .job(&run.job)
                            .and_then(|view| view.job.settings().timeout);
                        let (takes, failures) = assumed
                            .entry(run.job.clone())
                            .or_insert_with_key(self.assume);
                        let fails = std::mem::replace(failures, failures.saturating_sub(1)) > 0;
                        unstarted.remove(&run.id);
                        going.add(ending(
                            run,
                            (*takes, fails),
                            timeout.map(|timeout| timeout.0.0),
                        ));
                        starts += 1;
                    }
                    Action::Cancel(id, reason) => going.cancel(id, now.wall, reason),
                    Action::Record(run) | Action::Count(run) if run.started.is_some() => {
                        _ = take(&run)
                    }
                    // Such a row can come again.
                    Action::Wait(run) | Action::Record(run) | Action::Count(run) => {
                        drop(unstarted.insert(run.id, run))
                    }
                    _ => {}
                }
            }

            let next = going.next_end().into_iter().chain(engine.next_wake()).min();
            let Some(next) = next.filter(|next| *next < self.until) else {
                break self.until;
            };
            steps += 1;
            if starts >= most || steps > most * STEPS_PER_START {
                break now.wall;
            }
            now = at(next.max(now.wall));
            match going.take_ended(now.wall) {
                Some(run) => engine.finish(now, run),
                None => engine.tick(now),
            }
        };

        engine
            .running
            .values()
            .chain(unstarted.values())
            .for_each(|run| _ = take(run));
        reached
    }
}

/// Runs as they are going to end, by when they do.
#[derive(Default)]
struct Going(BTreeMap<(Option<Timestamp>, RunId), Box<Run>>);

impl Going {
    fn add(&mut self, run: Run) {
        self.0.insert((run.ended, run.id), Box::new(run));
    }

    fn cancel(&mut self, id: RunId, now: Timestamp, reason: String) {
        let found = self.0.extract_if(.., |key, _| key.1 == id).next();
        if let Some((_, run)) = found {
            self.add(Run {
                ended: Some(now),
                ..run.with_outcome(Outcome::Cancelled, reason)
            });
        }
    }

    fn next_end(&self) -> Option<Timestamp> {
        self.0.first_key_value()?.0.0
    }

    fn take_ended(&mut self, now: Timestamp) -> Option<Run> {
        Some(
            *self
                .0
                .first_entry()
                .filter(|first| first.key().0 <= Some(now))?
                .remove(),
        )
    }
}

fn ending(run: Run, (takes, fails): (Duration, bool), timeout: Option<Duration>) -> Run {
    let after = |time| Run {
        ended: run.started.map(|started| started + time),
        ..run
    };
    match timeout.filter(|timeout| *timeout < takes) {
        Some(timeout) => {
            after(timeout).with_outcome(Outcome::Timeout, "it takes longer than its timeout")
        }
        None if fails => after(takes).with_outcome(Outcome::Failure, "assumed to fail"),
        None => Run {
            outcome: Outcome::Success,
            ..after(takes)
        },
    }
}
