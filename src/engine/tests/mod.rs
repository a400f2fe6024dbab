//! Scenarios on a simulated clock.

mod clock;
mod control;
mod random;
mod restarts;

use std::time::Duration;

use super::*;
use crate::config::{Context, HostId, read_job_file};
use crate::job::{Layer, Outcome, Settings, Source};
use crate::schedule::{Span, Zone, Zones};

/// An engine with a pretend world: a clock, keepers that outlive it, and a store.
struct Host {
    engine: Engine,
    now: Now,
    jobs: BTreeMap<JobName, Arc<Job>>,
    /// Definitions that were replaced while no daemon ran.
    former: Vec<Arc<Job>>,
    /// How long each run takes.
    duration: Duration,
    prepared: BTreeMap<RunId, Run>,
    /// With the uptime at which each ends.
    going: Vec<(Duration, Run)>,
    states: BTreeMap<JobName, JobState>,
    rows: BTreeMap<RunId, Run>,
    notes: Vec<String>,
    last_id: u64,
    /// Runs that were prepared only at their start.
    unprepared: usize,
}

fn span(text: &str) -> Duration {
    text.parse::<Span>().unwrap().0
}

/// A time on 2027-01-04, or a full date and time, in UTC.
fn at(time: &str) -> Timestamp {
    let time = if time.contains('-') {
        time.into()
    } else {
        format!("2027-01-04T{time}")
    };
    time.parse::<crate::schedule::Moment>()
        .unwrap()
        .in_zone(&Zone::utc())
}

/// A job with this schedule and further keys.
fn job(name: &str, schedule: &str, keys: &str) -> Arc<Job> {
    let text = format!(
        "[job.{name}]\nschedule = {}\ncommand = 'true'\n{keys}",
        if schedule.starts_with('[') {
            schedule.into()
        } else {
            format!("'{schedule}'")
        }
    );
    let zones = &mut Zones::default();
    let context = &mut Context {
        zones,
        host: HostId::default(),
        account_exists: &mut |_, _| true,
    };
    let reading = read_job_file(
        "test.toml".as_ref(),
        text.as_bytes(),
        &Layer::default(),
        context,
    );
    let definition = reading
        .content
        .unwrap_or_else(|| panic!("{:?}", reading.diagnostics))
        .jobs
        .remove(0);
    let settings = Settings::from_layers(vec![definition.layer]);
    Arc::new(Job {
        name: definition.name,
        source: Arc::new(Source {
            path: "test.toml".into(),
            owner: None,
        }),
        line: 1,
        schedule: definition.schedule.unwrap(),
        zone: zones
            .get(settings.timezone.as_deref().unwrap_or("UTC"))
            .unwrap(),
        command: definition.command.unwrap(),
        settings: Arc::new(settings),
    })
}

impl Host {
    fn new(time: &str, jobs: impl IntoIterator<Item = Arc<Job>>) -> Self {
        let now = Now {
            wall: at(time),
            uptime: Duration::ZERO,
        };
        let mut host = Self {
            engine: Engine::new(now, [], RunId(1)),
            now,
            jobs: jobs
                .into_iter()
                .map(|job| (Arc::clone(&job.name), job))
                .collect(),
            former: Vec::new(),
            duration: Duration::from_millis(100),
            prepared: BTreeMap::new(),
            going: Vec::new(),
            states: BTreeMap::new(),
            rows: BTreeMap::new(),
            notes: Vec::new(),
            last_id: 0,
            unprepared: 0,
        };
        host.restart_after("0s");
        host
    }

    fn decide<T>(&mut self, decision: impl FnOnce(&mut Engine, Now) -> T) -> T {
        let result = decision(&mut self.engine, self.now);
        let known: BTreeSet<RunId> = self.prepared.keys().copied().collect();
        for action in self.engine.take_actions() {
            match action {
                Action::Prepare(run, _) => {
                    self.last_id = self.last_id.max(run.id.0);
                    assert!(self.prepared.insert(run.id, run).is_none());
                }
                Action::Go(run) => {
                    assert!(
                        self.prepared.remove(&run.id).is_some(),
                        "started unprepared: {run:?}"
                    );
                    let wait = run.due.since(self.now.wall);
                    assert!(wait <= agenda::HEAD_START, "started early: {run:?}");
                    self.unprepared += usize::from(!known.contains(&run.id));
                    self.rows.insert(run.id, run.clone());
                    self.going.push((
                        self.now.uptime + wait + self.duration,
                        Run {
                            outcome: Outcome::Success,
                            ..run
                        },
                    ));
                }
                Action::Abort(id) => assert!(self.prepared.remove(&id).is_some()),
                Action::Cancel(id, reason) => {
                    let (end, run) = self.going.iter_mut().find(|(_, run)| run.id == id).unwrap();
                    (*end, *run) = (
                        self.now.uptime,
                        run.clone().with_outcome(Outcome::Cancelled, reason),
                    );
                }
                Action::Record(run) => {
                    self.last_id = self.last_id.max(run.id.0);
                    self.prepared.remove(&run.id);
                    self.rows.insert(run.id, run);
                }
                Action::Save(name, Some(state)) => drop(self.states.insert(name, state)),
                Action::Save(name, None) => drop(self.states.remove(&name)),
                Action::Note(change) => self.notes.push(change.what),
            }
        }
        result
    }

    /// Lets time pass, with the engine woken exactly when it asks to be.
    fn run_for(&mut self, duration: Duration) {
        let end = self.now.uptime + duration;
        loop {
            let wake = self
                .engine
                .next_wake()
                .map(|wake| self.now.uptime + wake.since(self.now.wall));
            self.going.sort_by_key(|(end, _)| *end);
            let exit = self
                .going
                .first()
                .map(|(end, _)| (*end).max(self.now.uptime));
            let Some(next) = wake
                .into_iter()
                .chain(exit)
                .min()
                .filter(|next| *next <= end)
            else {
                break;
            };

            self.pass(next - self.now.uptime);
            if exit == Some(next) {
                let (_, run) = self.going.remove(0);
                self.decide(|engine, now| {
                    engine.finish(
                        now,
                        Run {
                            ended: Some(now.wall),
                            ..run
                        },
                    )
                });
            } else {
                self.decide(Engine::tick);
            }
        }
        self.pass(end - self.now.uptime);
    }

    fn run_until(&mut self, time: &str) {
        self.run_for(at(time).since(self.now.wall));
    }

    /// Time passes and the engine does not see it.
    fn pass(&mut self, duration: Duration) {
        self.now = Now {
            wall: self.now.wall + duration,
            uptime: self.now.uptime + duration,
        };
    }

    /// Also what waking from suspend looks like.
    fn set_clock(&mut self, time: &str) {
        self.now.wall = at(time);
        self.decide(Engine::tick);
    }

    /// `kill -9`, and a new daemon after a while.
    fn restart_after(&mut self, downtime: &str) {
        self.pass(span(downtime));
        self.engine = Engine::new(self.now, self.states.clone(), RunId(self.last_id + 1));
        for run in self.prepared.clone().into_values() {
            self.decide(|engine, now| engine.recover_unstarted(now, run));
        }
        for (_, run) in self.going.clone() {
            self.decide(|engine, now| {
                engine.recover(
                    now,
                    Run {
                        outcome: Outcome::Running,
                        ..run
                    },
                )
            });
        }
        let (former, jobs) = (
            std::mem::take(&mut self.former),
            self.jobs.values().cloned().collect(),
        );
        self.decide(|engine, now| engine.load_first(now, former, jobs));
    }

    fn load(&mut self, job: Arc<Job>) {
        self.jobs.insert(Arc::clone(&job.name), Arc::clone(&job));
        self.decide(|engine, now| engine.load(now, job));
    }

    fn unload(&mut self, name: &str) {
        self.jobs.remove(name);
        self.decide(|engine, now| engine.unload(now, &name.into()));
    }

    fn set_paused(&mut self, name: &str, paused: bool) -> bool {
        self.decide(|engine, now| engine.set_paused(now, name, paused, "root"))
    }

    fn trigger(&mut self, name: &str, force: bool) -> Result<Run, Refusal> {
        self.decide(|engine, now| engine.trigger(now, name, force, "root"))
    }

    /// A job's rows, oldest first: the due time in UTC, the outcome, the count if there are
    /// several, and the start if that was late.
    fn history(&self, name: &str) -> Vec<String> {
        let clock = |time: Timestamp| {
            time.utc()
                .format(if time.secs() % 60 == 0 { "%R" } else { "%T" })
                .to_string()
        };
        let mut rows: Vec<&Run> = self.rows.values().filter(|run| &*run.job == name).collect();
        rows.sort_by_key(|run| run.id);
        let line = |run: &Run| {
            let count = if run.count > 1 {
                format!(" x{}", run.count)
            } else {
                String::new()
            };
            let late = run
                .started
                .filter(|started| *started != run.due)
                .map_or(String::new(), |started| format!(" at {}", clock(started)));
            format!("{} {}{count}{late}", clock(run.due), run.outcome)
        };
        rows.into_iter().map(line).collect()
    }
}
