//! Scenarios on a simulated clock.

mod alerts;
mod calendars;
mod clock;
mod control;
mod failures;
mod fleet;
mod holds;
mod mixed;
mod queues;
mod random;
mod restarts;
mod workflows;

use std::sync::Arc;
use std::time::Duration;

use super::*;
use crate::config::{Body, Context, HostId, read_job_file};
use crate::job::{
    Alert, ComposedFile, Definition, Definitions, Layer, Outcome, Pause, Settings, Source,
};
use crate::schedule::{Span, Timeline, Zone, Zones};

/// An engine with a pretend world: a clock, keepers that outlive it, and a store.
struct Host {
    engine: Engine,
    now: Now,
    jobs: BTreeMap<JobName, Job>,
    /// Definitions that were replaced while no daemon ran.
    former: Vec<Job>,
    /// How long each run takes.
    duration: Duration,
    /// How each job's coming runs end. The last stands for all later ones; with none, they succeed.
    scripts: BTreeMap<JobName, Vec<Outcome>>,
    limits: Limits,
    waiting: BTreeMap<RunId, Run>,
    flows: BTreeMap<RunId, Flow>,
    told: Vec<Notification>,
    spent: Vec<JobName>,
    restarts: Vec<Duration>,
    /// Each start, with the runs that were going then.
    starts: Vec<(Now, Run, Vec<Run>)>,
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

/// A job with this schedule and further keys. It is linked to any tables that follow those.
fn job(name: &str, schedule: &str, keys: &str) -> Job {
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
    let file = reading
        .content
        .unwrap_or_else(|| panic!("{:?}", reading.diagnostics));
    let mut settings = Settings::from_layers(file.jobs.layers().into());
    for object in file.objects {
        match object.body {
            Body::Pool(size) => settings.links.pool_size = Some(size),
            Body::Calendar(calendar, _) => settings.links.calendar = Some(calendar),
            Body::Alert(alert) => settings.links.alerts.push(alert),
        }
    }
    settings
        .links
        .alerts
        .extend((settings.links.alerts.is_empty()).then(|| Arc::new(Alert::builtin())));
    settings.links.zone = zones
        .get(settings.timezone.as_deref().unwrap_or("UTC"))
        .unwrap();
    composed(file.jobs.get(0).unpack(), Arc::new(settings), None)
}

fn composed(definition: Definition, settings: Arc<Settings>, owner: Option<u32>) -> Job {
    let file = ComposedFile {
        definitions: Arc::new(Definitions::pack(&[definition])),
        source: Arc::new(Source {
            path: "test.toml".into(),
            owner,
        }),
        settings: [settings].into(),
        schedules: BTreeMap::new(),
    };
    file.into_jobs().flatten().next().unwrap()
}

fn definition_of(job: &Job) -> Definition {
    Definition {
        name: job.name().clone(),
        line: 1,
        schedule: Some(job.schedule().clone()),
        command: Some(job.command()),
        layer: Arc::default(),
    }
}

/// The same job under another name and owner.
fn copy_of(job: &Job, name: &str, owner: Option<u32>) -> Job {
    composed(
        Definition {
            name: name.into(),
            ..definition_of(job)
        },
        Arc::clone(job.settings()),
        owner,
    )
}

impl Host {
    fn new(time: &str, jobs: impl IntoIterator<Item = Job>) -> Self {
        let now = Now {
            wall: at(time),
            uptime: Duration::ZERO,
        };
        let mut host = Self {
            engine: Engine::new(now, [], RunId(1)),
            now,
            jobs: jobs
                .into_iter()
                .map(|job| (job.name().clone(), job))
                .collect(),
            former: Vec::new(),
            duration: Duration::from_millis(100),
            scripts: BTreeMap::new(),
            limits: Limits::default(),
            waiting: BTreeMap::new(),
            flows: BTreeMap::new(),
            told: Vec::new(),
            spent: Vec::new(),
            restarts: Vec::new(),
            starts: Vec::new(),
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
        for action in self.engine.take_actions(self.now) {
            match action {
                Action::Prepare(run, _) => {
                    self.last_id = self.last_id.max(run.id.0);
                    self.waiting.remove(&run.id);
                    self.prepared.insert(run.id, run);
                }
                Action::Go(run) => {
                    assert!(
                        self.prepared.remove(&run.id).is_some(),
                        "started unprepared: {run:?}"
                    );
                    let wait = run.due.since(self.now.wall);
                    assert!(
                        wait <= agenda::LONGEST_HEAD_START
                            || run.queued.is_some()
                            || !run.cause.is_due_time(),
                        "started early: {run:?}"
                    );
                    let wait = wait.min(agenda::LONGEST_HEAD_START);
                    self.unprepared += usize::from(!known.contains(&run.id));
                    self.rows.insert(run.id, run.clone());
                    self.starts.push((
                        self.now,
                        run.clone(),
                        self.going.iter().map(|(_, run)| run.clone()).collect(),
                    ));
                    let outcome = match self.scripts.get_mut(&run.job) {
                        Some(script) if script.len() > 1 => script.remove(0),
                        script => script.map_or(Outcome::Success, |script| script[0]),
                    };
                    self.going.push((
                        self.now.uptime + wait + self.duration,
                        Run { outcome, ..run },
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
                    self.waiting.remove(&run.id);
                    self.rows.insert(run.id, run);
                }
                Action::Count(run) => {
                    drop((self.waiting.remove(&run.id), self.rows.remove(&run.id)))
                }
                Action::Wait(run) => {
                    self.last_id = self.last_id.max(run.id.0);
                    self.prepared.remove(&run.id);
                    self.waiting.insert(run.id, run.clone());
                    self.rows.insert(run.id, run);
                }
                Action::SaveFlow(id, Some(flow)) => drop(self.flows.insert(id, flow)),
                Action::SaveFlow(id, None) => drop(self.flows.remove(&id)),
                Action::Notify(notification) => self.told.push(*notification),
                Action::Spent(name) => self.spent.push(name),
                Action::Save(name, Some(state)) => drop(self.states.insert(name, state)),
                Action::Save(name, None) => drop(self.states.remove(&name)),
                Action::Fleet(duty) => unreachable!("{duty:?}"),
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
        self.engine.set_limits(self.limits);
        self.restarts.push(self.now.uptime);
        let inherited = Inherited {
            waiting: self.waiting.values().cloned().collect(),
            unstarted: self.prepared.values().cloned().collect(),
            going: self.going.iter().map(|(_, run)| run.clone()).collect(),
            ended: Vec::new(),
            flows: self.flows.clone(),
            jobs: std::mem::take(&mut self.former),
        };
        let jobs = self.jobs.values().cloned().collect();
        self.decide(|engine, now| engine.start(now, inherited, jobs));
    }

    fn load(&mut self, job: Job) {
        self.jobs.insert(job.name().clone(), job.clone());
        self.decide(|engine, now| engine.load(now, job));
    }

    fn unload(&mut self, name: &str) {
        self.jobs.remove(name);
        self.decide(|engine, now| engine.unload(now, &name.into()));
    }

    fn set_paused(&mut self, name: &str, paused: bool) -> bool {
        if paused {
            self.hold(name, None, None)
        } else {
            self.lift(name, None)
        }
    }

    fn hold(&mut self, name: &str, hold: Option<&str>, until: Option<&str>) -> bool {
        let pause = Pause {
            hold: hold.map(String::from),
            until: until.map(at),
            by: Some("root".into()),
            ..Pause::default()
        };
        self.decide(|engine, now| {
            engine.hold(
                now,
                &name.into(),
                Pause {
                    since: now.wall,
                    ..pause
                },
            )
        })
        .unwrap()
    }

    fn lift(&mut self, name: &str, hold: Option<&str>) -> bool {
        self.decide(|engine, now| engine.lift(now, &name.into(), hold, "root"))
    }

    fn script(&mut self, name: &str, outcomes: &[Outcome]) {
        self.scripts.insert(name.into(), outcomes.into());
    }

    fn limit(&mut self, limits: Limits) {
        self.limits = limits;
        self.decide(|engine, _| engine.set_limits(limits));
    }

    fn rows_of(&self, name: &str) -> Vec<&Run> {
        self.rows.values().filter(|run| &*run.job == name).collect()
    }

    fn replay(&mut self, old: &Run) -> Result<Run, Refusal> {
        let steps: Vec<Run> = self
            .rows
            .values()
            .filter(|run| run.workflow == old.workflow)
            .cloned()
            .collect();
        self.decide(|engine, now| engine.replay(now, old, &steps, false, "root"))
    }

    fn trigger(&mut self, name: &str, force: bool) -> Result<Run, Refusal> {
        self.decide(|engine, now| engine.trigger(now, &name.into(), force, "root"))
    }

    /// Checks that the rows cover each due time from 12:00 once, and returns the first that they do not reach.
    #[track_caller]
    fn first_unaccounted(&self, job: &Job, causes: &[Cause], seed: u64) -> Option<Timestamp> {
        let timeline = Timeline::starting(job.schedule(), job.zone(), at("12:00"));
        let mut rows = self.rows_of(job.name());
        rows.retain(|run| causes.contains(&run.cause) && run.attempt == 1);
        rows.sort_by_key(|run| run.due);
        let mut reached = at("12:00");
        for row in rows {
            let last = row.last_due.unwrap_or(row.due);
            assert_eq!(
                (Some(row.due), row.count),
                (timeline.next(reached), timeline.count(reached, last)),
                "seed {seed}: {row:?}"
            );
            reached = last;
        }
        timeline.next(reached)
    }

    /// A job's rows, oldest first: the due time in UTC, the outcome, the count if there are
    /// several, and the start if that was late.
    fn history(&self, name: &str) -> Vec<String> {
        let clock = |time: Timestamp| {
            time.utc()
                .format(if time.secs() % 60 == 0 { "%R" } else { "%T" })
                .to_string()
        };
        let rows = self.rows_of(name);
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
