//! The engine on a pretend clock, with pretend runs.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::{Action, Engine, Inherited, Limits, Now};
use crate::job::{Job, JobName, Outcome, Pause, Run, RunId};
use crate::schedule::Timestamp;

pub struct Forecast {
    pub jobs: Vec<Job>,
    pub limits: Limits,
    pub standings: Vec<(JobName, Standing)>,
    pub from: Timestamp,
    pub until: Timestamp,
}

/// How a job stands in a running daemon.
pub struct Standing {
    pub holds: Vec<Pause>,
    pub skips: Option<Timestamp>,
    pub runs: u64,
    pub breaker_until: Option<Timestamp>,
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

impl Forecast {
    /// The rows for what is due from `from` until just before `until`, and how far it got: it stops
    /// after `most` starts. `assume` says how long a run takes and whether it fails.
    pub fn rows(
        self,
        most: usize,
        mut assume: impl FnMut(&Run) -> (Duration, bool),
    ) -> (Vec<Run>, Timestamp) {
        let origin = self.from - Timestamp::TICK;
        let at = |wall: Timestamp| Now {
            wall,
            uptime: wall.since(origin),
        };
        let (mut engine, mut now) = (Engine::fresh(origin, self.jobs), at(origin));
        engine.set_limits(self.limits);
        for (
            name,
            Standing {
                holds,
                skips,
                runs,
                breaker_until,
            },
        ) in self.standings
        {
            let Some(job) = engine.definition(&name) else {
                continue;
            };
            let opened = breaker_until
                .zip(job.settings().breaker)
                .map(|(until, breaker)| until - breaker.cooldown.0);
            engine.update(&name, |state| {
                let more = &mut *state.more;
                (more.holds, more.skip, more.runs, more.breaker_opened) = (
                    holds,
                    skips.map(|due| (due, "request".into())),
                    runs,
                    opened,
                );
            });
            engine.plan(&name);
        }

        let (mut rows, mut ends, mut end_of) = (BTreeMap::new(), BTreeMap::new(), HashMap::new());
        let mut starts = 0;
        loop {
            for action in engine.take_actions(now) {
                match action {
                    Action::Go(run) => {
                        let timeout = engine
                            .job(&run.job)
                            .and_then(|view| view.job.settings().timeout)
                            .map(|timeout| timeout.0.0);
                        let ended = ending(&run, assume(&run), timeout);
                        let key = (ended.ended.unwrap_or(now.wall), run.id);
                        end_of.insert(run.id, key);
                        ends.insert(key, ended);
                        rows.insert(run.id, run);
                        starts += 1;
                    }
                    Action::Cancel(id, reason) => {
                        let run = end_of.remove(&id).and_then(|key| ends.remove(&key));
                        ends.extend(run.map(|run| {
                            (
                                (now.wall, id),
                                Run {
                                    ended: Some(now.wall),
                                    ..run.with_outcome(Outcome::Cancelled, reason)
                                },
                            )
                        }));
                    }
                    Action::Wait(run) | Action::Record(run) | Action::Count(run) => {
                        drop(rows.insert(run.id, run))
                    }
                    _ => {}
                }
            }

            let end = ends.first_key_value().map(|((time, _), _)| *time);
            match end
                .into_iter()
                .chain(engine.next_wake())
                .min()
                .filter(|next| *next < self.until && starts < most)
            {
                Some(next) => now = at(next.max(now.wall)),
                None => break,
            }
            match ends
                .first_entry()
                .filter(|first| first.key().0 <= now.wall)
                .map(|first| first.remove())
            {
                Some(run) => {
                    end_of.remove(&run.id);
                    engine.finish(now, run);
                }
                None => engine.tick(now),
            }
        }
        (
            rows.into_values()
                .filter(|run| run.due < self.until)
                .collect(),
            if starts < most { self.until } else { now.wall },
        )
    }
}

fn ending(run: &Run, (takes, fails): (Duration, bool), timeout: Option<Duration>) -> Run {
    let after = |time| Run {
        ended: run.started.map(|started| started + time),
        ..run.clone()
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
