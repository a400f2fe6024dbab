//! Several hosts on simulated clocks, with a NATS that only keeps messages in order.

mod pages;
mod random;
mod scenarios;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{at, job, span};
use crate::engine::{Action, Duty, Engine, Engines, Inherited, Now, Ticket, Verdict};
use crate::job::{
    Job, JobName, JobState, LedgerCopy, Life, Notification, Outcome, Presence, Run, RunId,
};
use crate::schedule::Timestamp;

const STEP: Duration = Duration::from_millis(10);

fn shared(name: &str, schedule: &str, keys: &str) -> Job {
    job(name, schedule, &format!("fleet = 'one'\n{keys}"))
}

/// Times are those of the world, since its beginning.
#[derive(Debug)]
struct Process {
    run: Run,
    host: usize,
    began: Duration,
    /// When it does, or has.
    ends: Duration,
    /// When its keeper ends it.
    fence: Option<Duration>,
    is_over: bool,
}

#[derive(Default)]
struct Host {
    /// `None` while no daemon runs.
    engines: Option<Engines>,
    jobs: Vec<Job>,
    ahead: Duration,
    life: Life,
    is_cut_off: bool,
    /// The last message of each ledger that its bridge has passed on.
    read: BTreeMap<JobName, u64>,
    answers: Vec<JobName>,
    presence: Option<Presence>,
    leases: BTreeMap<RunId, Duration>,
    /// As a new daemon would find them.
    records: BTreeMap<RunId, Run>,
    copies: BTreeMap<JobName, LedgerCopy>,
    states: BTreeMap<JobName, JobState>,
    rows: BTreeMap<RunId, Run>,
    notes: Vec<String>,
}

/// When it arrives, who is told if they are still there, its ledger, what it follows, and its text.
type Offer = (Duration, Option<usize>, JobName, u64, Arc<str>);

struct World {
    time: Duration,
    hosts: Vec<Host>,
    ledgers: BTreeMap<JobName, Vec<Arc<str>>>,
    offers: Vec<Offer>,
    latency: Duration,
    /// NATS takes every offer, whatever came before it.
    is_lax: bool,
    processes: Vec<Process>,
    /// How long a run takes, and how it ends.
    takes: Duration,
    outcome: Outcome,
    told: Vec<Notification>,
    verdicts: BTreeMap<Ticket, Verdict>,
    refused: Vec<String>,
    lives: u64,
}

impl World {
    /// Three hosts, just before 12:00:00.
    fn new(jobs: &[Job]) -> Self {
        let host = |_| Host {
            jobs: jobs.to_vec(),
            ..Host::default()
        };
        let mut world = Self {
            time: Duration::ZERO,
            hosts: (0..3).map(host).collect(),
            ledgers: BTreeMap::new(),
            offers: Vec::new(),
            latency: Duration::ZERO,
            is_lax: false,
            processes: Vec::new(),
            takes: span("100ms"),
            outcome: Outcome::Success,
            told: Vec::new(),
            verdicts: BTreeMap::new(),
            refused: Vec::new(),
            lives: 0,
        };
        (0..3).for_each(|host| world.boot(host));
        world.pass(span("200ms"));
        world
    }

    fn wall(&self) -> Timestamp {
        at("11:59:59.500") + self.time
    }

    fn now(&self, host: usize) -> Now {
        Now {
            wall: self.wall() + self.hosts[host].ahead,
            uptime: self.time,
        }
    }

    fn boot(&mut self, host: usize) {
        self.lives += 1;
        self.hosts[host].life = Life(self.lives);
        self.start_daemon(host);
    }

    fn start_daemon(&mut self, index: usize) {
        let (now, host) = (self.now(index), &mut self.hosts[index]);
        let last_run = host
            .rows
            .keys()
            .chain(host.records.keys())
            .max()
            .map_or(0, |id| id.0);
        let mut jobs = host.jobs.clone();
        let mut engines = Engines::new(
            Engine::new(now, host.states.clone(), RunId(last_run + 1)),
            host.life,
            host.copies.clone(),
        );
        engines.start_sharing(
            now,
            &mut jobs,
            &[],
            host.records.values().cloned().collect(),
        );
        engines.local.start(now, Inherited::default(), jobs);
        engines.attach(format!("host{index}").into());
        host.engines = Some(engines);
        if !host.is_cut_off {
            self.connect(index);
        }
    }

    fn connect(&mut self, host: usize) {
        self.hosts[host].is_cut_off = false;
        self.decide(host, |engines, now| engines.connect(now, host as u64 + 1));
    }

    /// Its offers may still arrive.
    fn drop_bridge(&mut self, host: usize) {
        self.offers
            .iter_mut()
            .for_each(|offer| _ = offer.1.take_if(|from| *from == host));
        (self.hosts[host].read, self.hosts[host].answers) = Default::default();
    }

    fn cut_off(&mut self, host: usize) {
        self.drop_bridge(host);
        self.hosts[host].is_cut_off = true;
        self.decide(host, Engines::disconnect);
    }

    fn kill_daemon(&mut self, host: usize) {
        self.drop_bridge(host);
        self.hosts[host].engines = None;
    }

    fn cut_power(&mut self, host: usize) {
        self.kill_daemon(host);
        for process in self
            .processes
            .iter_mut()
            .filter(|process| process.host == host && !process.is_over)
        {
            (process.ends, process.is_over) = (self.time.max(process.began), true);
        }
        self.hosts[host]
            .records
            .values_mut()
            .for_each(|run| run.outcome = Outcome::Lost);
    }

    fn decide<T>(
        &mut self,
        host: usize,
        decision: impl FnOnce(&mut Engines, Now) -> T,
    ) -> Option<T> {
        let now = self.now(host);
        let engines = self.hosts[host].engines.as_mut()?;
        let result = decision(engines, now);
        engines
            .take_actions(now, now.uptime)
            .into_iter()
            .for_each(|action| self.perform(host, action));
        Some(result)
    }

    fn ask<T>(
        &mut self,
        host: usize,
        job: &str,
        request: impl Fn(&mut Engine, Now, &JobName) -> T,
    ) -> T {
        for _ in 0..100 {
            let asked = self.decide(host, |engines, now| {
                engines.ask(now, job, |engine, now| request(engine, now, &job.into()))
            });
            self.pass(5 * STEP);
            if let Some((result, ticket)) = asked.unwrap().unwrap()
                && self.verdicts[&ticket] == Verdict::Taken
            {
                return result;
            }
        }
        panic!("NATS never took the request");
    }

    fn perform(&mut self, index: usize, action: Action) {
        let (now, host) = (self.now(index), &mut self.hosts[index]);
        match action {
            Action::Prepare(run, job) => {
                assert_eq!(host.records.insert(run.id, run.clone()), None);
                let began = self.time + run.due.since(now.wall).min(span("1s"));
                let fence = job.is_fenced(&run).then(|| host.leases[&run.id]);
                let run = Run {
                    outcome: self.outcome,
                    ..run
                };
                self.processes.push(Process {
                    run,
                    host: index,
                    began,
                    ends: began + self.takes,
                    fence,
                    is_over: false,
                });
            }
            Action::Cancel(id, _) => {
                for process in self
                    .processes
                    .iter_mut()
                    .filter(|process| process.run.id == id && !process.is_over)
                {
                    (process.ends, process.run.outcome) =
                        (self.time.max(process.began), Outcome::Cancelled);
                }
            }
            Action::Record(run) => {
                host.records.remove(&run.id);
                host.rows.insert(run.id, run);
            }
            Action::Abort(id) => {
                host.records.remove(&id);
                host.rows
                    .retain(|_, run| run.id != id || run.outcome.is_final());
            }
            Action::Save(name, Some(state)) => drop(host.states.insert(name, state)),
            Action::Notify(notification) => self.told.push(*notification),
            Action::Note(change) => host.notes.push(change.what),
            Action::Fleet(Duty::Follow(ledger, after)) => {
                host.read.insert(ledger.clone(), after);
                host.answers.push(ledger);
            }
            Action::Fleet(Duty::Leave(ledger)) => drop(host.read.remove(&ledger)),
            Action::Fleet(Duty::Offer(ledger, after, text)) => {
                let is_open = self
                    .offers
                    .iter()
                    .any(|offer| (offer.1, &offer.2) == (Some(index), &ledger));
                assert!(
                    !is_open && !host.answers.contains(&ledger),
                    "two answers about {ledger} would be mixed up"
                );
                self.offers
                    .push((self.time + self.latency, Some(index), ledger, after, text))
            }
            Action::Fleet(Duty::Announce(presence)) => host.presence = Some(presence),
            Action::Fleet(Duty::Answer(ticket, verdict)) => {
                drop(self.verdicts.insert(ticket, verdict))
            }
            Action::Fleet(Duty::Extend(id, end)) => {
                host.leases.insert(id, end);
                let own = self
                    .processes
                    .iter_mut()
                    .filter(|process| process.run.id == id && process.host == index);
                own.for_each(|process| process.fence = process.fence.and(Some(end)));
            }
            Action::Fleet(Duty::Mirror(run)) => drop(host.rows.insert(run.id, *run)),
            Action::Fleet(Duty::Store(ledger, Some(copy))) => {
                drop(host.copies.insert(ledger, *copy))
            }
            Action::Fleet(Duty::Store(ledger, None)) => drop(host.copies.remove(&ledger)),
            _ => {}
        }
    }

    fn pass(&mut self, time: Duration) {
        let end = self.time + time;
        while self.time < end {
            self.time += STEP;
            self.end_processes();
            self.take_offers();
            for host in 0..self.hosts.len() {
                self.deliver(host);
                let is_due = |world: &Self| {
                    let wake = world.hosts[host]
                        .engines
                        .as_ref()
                        .and_then(Engines::next_wake);
                    wake.is_some_and(|wake| wake <= world.now(host).wall)
                };
                let mut ticks = 0..3;
                while is_due(self) {
                    assert!(ticks.next().is_some(), "host {host} would spin");
                    self.decide(host, |engines, now| engines.local.tick(now));
                }
            }
        }
    }

    fn end_processes(&mut self) {
        let mut ended = Vec::new();
        for process in self.processes.iter_mut().filter(|process| !process.is_over) {
            if let Some(fence) = process
                .fence
                .filter(|fence| *fence <= self.time && *fence < process.ends)
            {
                (process.ends, process.run.outcome) = (fence.max(process.began), Outcome::Lost);
            }
            process.is_over = process.ends <= self.time;
            ended.extend(process.is_over.then(|| (process.host, process.run.clone())));
        }
        for (host, run) in ended {
            let run = Run {
                ended: Some(self.now(host).wall),
                ..run
            };
            self.hosts[host].records.insert(run.id, run.clone());
            self.decide(host, |engines, now| engines.finish(now, run));
        }
    }

    fn take_offers(&mut self) {
        let time = self.time;
        for (_, from, ledger, after, text) in self.offers.extract_if(.., |offer| offer.0 <= time) {
            let messages = self.ledgers.entry(ledger.clone()).or_default();
            messages.extend((self.is_lax || messages.len() as u64 == after).then_some(text));
            from.into_iter()
                .for_each(|host| self.hosts[host].answers.push(ledger.clone()));
        }
    }

    fn deliver(&mut self, host: usize) {
        let is_up = |host: &Host| host.engines.is_some() && !host.is_cut_off;
        if self.time.subsec_millis() == 100 && is_up(&self.hosts[host]) {
            for other in 0..self.hosts.len() {
                if let Some(presence) = self.hosts[other]
                    .presence
                    .as_ref()
                    .filter(|_| is_up(&self.hosts[other]))
                {
                    let text = serde_json::to_string(presence).unwrap();
                    self.decide(host, |engines, now| {
                        engines
                            .greet(now, other as u64 + 1, &text, Duration::ZERO)
                            .unwrap()
                    });
                }
            }
        }

        for (ledger, read) in self.hosts[host].read.clone() {
            let unread = self
                .ledgers
                .get(&ledger)
                .map_or(Vec::new(), |messages| messages[read as usize..].to_vec());
            for (text, sequence) in unread.iter().zip(read + 1..) {
                self.hosts[host]
                    .read
                    .entry(ledger.clone())
                    .and_modify(|read| *read = sequence);
                let read = self.decide(host, |engines, now| {
                    engines.read(now, &ledger, sequence, text)
                });
                self.refused.extend(read.and_then(Result::err));
            }
        }
        for ledger in std::mem::take(&mut self.hosts[host].answers) {
            self.decide(host, |engines, now| engines.answered(now, &ledger, None));
        }
    }

    fn define(&mut self, host: usize, jobs: &[Job]) {
        let before = std::mem::replace(&mut self.hosts[host].jobs, jobs.to_vec());
        let mut gone = Vec::from_iter(before.iter().map(|job| job.name().clone()));
        gone.retain(|name| jobs.iter().all(|job| job.name() != name));
        self.decide(host, |engines, now| {
            let mut jobs = jobs.to_vec();
            engines.share(now, &mut jobs, &gone);
            jobs.into_iter()
                .for_each(|job| _ = engines.local.load(now, job));
        });
    }

    /// The job and outcome of each row, with the attempt and the count where they are not 1.
    fn history(&self, host: usize) -> Vec<String> {
        let unless_one = |sign, number| {
            if number > 1 {
                format!("{sign}{number}")
            } else {
                String::new()
            }
        };
        let row = |run: &Run| {
            format!(
                "{}{} {}{}",
                run.job,
                unless_one("#", run.attempt.into()),
                run.outcome,
                unless_one(" x", run.count)
            )
        };
        self.hosts[host].rows.values().map(row).collect()
    }

    /// The host of the run that began last, and another.
    fn runner(&self) -> (usize, usize) {
        let host = self.processes.last().unwrap().host;
        (host, (host + 1) % self.hosts.len())
    }
}
