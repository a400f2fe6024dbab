//! Jobs coming, changing and going. None of it starts a run, except that a job which was in force
//! when the last daemon stopped picks up where it left off.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::clock::{Lapse, set_back};
use super::{Action, Engine, Now, Refusal};
use crate::job::{Job, JobName, JobState, Pause};
use crate::schedule::{Timeline, Timestamp};

impl Engine {
    /// Puts jobs in force as the daemon starts. Any other that is remembered is gone. `former` are
    /// definitions that the last daemon had, and that may have changed since.
    pub fn load_first(&mut self, now: Now, former: Vec<Arc<Job>>, jobs: Vec<Arc<Job>>) {
        self.last_look = now;
        let current: BTreeMap<_, _> = jobs
            .iter()
            .filter(|_| !former.is_empty())
            .map(|job| (&job.name, times(job)))
            .collect();
        for job in former
            .iter()
            .filter(|job| current.get(&job.name) != Some(&times(job)))
        {
            let Some(slot) = self
                .slots
                .get_mut(&job.name)
                .filter(|slot| slot.state.times() == Some(times(job)))
            else {
                continue;
            };
            slot.job = Some(Arc::clone(job));
            self.write_off(now, &job.name);
            self.slots
                .entry(Arc::clone(&job.name))
                .and_modify(|slot| slot.job = None);
        }
        jobs.into_iter().for_each(|job| self.put(now, job));

        let absent = self
            .slots
            .iter()
            .filter(|(_, slot)| slot.job.is_none() && !slot.state.gone);
        for name in absent.map(|(name, _)| Arc::clone(name)).collect::<Vec<_>>() {
            self.retire(now, &name);
        }
        self.settle_due_times(now, Lapse::Downtime);
    }

    /// Puts a new or changed job in force. A run that is going keeps the definition that it has.
    /// Returns whether anything changed.
    pub fn load(&mut self, now: Now, job: Arc<Job>) -> bool {
        self.catch_up_with(now);
        let old = self.job(&job.name).map(|view| view.job);
        if old == Some(&job) {
            return false;
        }
        // A job that only moved within its file has not changed.
        let changed = old.is_none_or(|old| {
            Job {
                line: job.line,
                ..Job::clone(old)
            } != *job
        });
        if changed {
            self.note(
                now,
                Some((&job.name, job.source.owner)),
                if old.is_none() { "added" } else { "changed" },
                None,
            );
        }
        self.put(now, job);
        changed
    }

    /// Returns whether the job was in force.
    pub fn unload(&mut self, now: Now, name: &JobName) -> bool {
        self.catch_up_with(now);
        let was_loaded = self.job(name).is_some();
        if was_loaded {
            self.retire(now, name);
        }
        was_loaded
    }

    /// Call this before loading crontab jobs that another cron has been running. They owe nothing
    /// for that time, and those that it was not running stay asleep.
    pub fn take_over(&mut self, now: Now, jobs: &[Arc<Job>]) {
        for (job, line) in jobs
            .iter()
            .filter_map(|job| Some((job, job.settings.cron()?)))
        {
            let pause = line.dormant.clone().map(|why| {
                Box::new(Pause {
                    since: now.wall,
                    by: None,
                    dormant: Some(why),
                })
            });
            if let Some(pause) = &pause {
                self.note(
                    now,
                    Some((&job.name, job.source.owner)),
                    Refusal::Paused(Pause::clone(pause)).to_string(),
                    None,
                );
            }
            self.update(&job.name, |state| {
                (state.gone, state.pause) = (true, state.pause.take().or(pause))
            });
        }
    }

    /// Call this before loading a crontab line that replaces another: it is paused if that one was.
    pub fn hand_on(&mut self, old: &JobName, new: &JobName) {
        let mut pause = None;
        self.update(old, |state| pause = state.pause.clone());
        self.update(new, |state| state.pause = pause);
    }

    /// Drops the state of a job that is gone, once its history is too.
    pub fn forget(&mut self, name: &JobName) {
        if self.job(name).is_none()
            && self.running_of(name).next().is_none()
            && self.slots.remove(name).is_some()
        {
            self.actions.push(Action::Save(Arc::clone(name), None));
        }
    }

    fn put(&mut self, now: Now, job: Arc<Job>) {
        let old = self.job(&job.name).map(|view| view.job);
        let rules_changed =
            old.is_some_and(|old| old.schedule != job.schedule || old.zone != job.zone);
        let (timetable, placement) = times(&job);
        self.update(&job.name, |state| {
            set_back(state, now.wall, Duration::ZERO);
            if timetable != 0 && (rules_changed || state.times() != Some((timetable, placement))) {
                state.mark = state.mark.max(now.wall);
            }
            if state.timetable != timetable {
                (state.anchor, state.idle_since) = (now.wall.whole_second(), Some(state.mark));
            }
            // A rest that ran out while the job was gone starts over.
            let timeline = Timeline {
                idle_since: state.idle_since,
                ..Timeline::starting(&job.schedule, &job.zone, now.wall)
            };
            if timeline.rested(Timestamp::default(), state.mark).is_some() {
                state.idle_since = Some(state.mark);
            }
            (state.timetable, state.placement) = (timetable, placement);
            follow_paused_key(state, job.settings.paused, now);
            follow_dormancy(state, &job);
            state.gone = false;
        });

        let name = Arc::clone(&job.name);
        self.slots
            .entry(Arc::clone(&name))
            .and_modify(|slot| slot.job = Some(job));
        self.plan(&name);
    }

    fn retire(&mut self, now: Now, name: &JobName) {
        let job = self.slots.get_mut(name).and_then(|slot| slot.job.take());
        self.stretches.remove(name);
        self.update(name, |state| state.gone = true);
        self.note(
            now,
            Some((name, job.and_then(|job| job.source.owner))),
            "removed",
            None,
        );
        self.plan(name);
    }
}

/// The `timetable` and `placement` of [`JobState`].
fn times(job: &Job) -> (u64, u64) {
    let text = job
        .schedule
        .expressions()
        .fold(0, |hash, text| xxh3_64_with_seed(text.as_bytes(), hash));
    let zone = xxh3_64_with_seed(job.zone.name().as_bytes(), 0);
    (
        if job.settings.enabled { text | 1 } else { 0 },
        job.schedule.fingerprint(zone),
    )
}

impl JobState {
    /// What was in force up to the mark and after it, if anything.
    fn times(&self) -> Option<(u64, u64)> {
        (!self.gone && self.timetable != 0).then_some((self.timetable, self.placement))
    }
}

/// Setting `paused` pauses, and taking it out lifts that pause but not a person's.
fn follow_paused_key(state: &mut JobState, paused: bool, now: Now) {
    match (std::mem::replace(&mut state.loaded_paused, paused), paused) {
        (false, true) => drop(state.pause.get_or_insert(Box::new(Pause {
            since: now.wall,
            by: None,
            dormant: None,
        }))),
        (true, false) => drop(
            state
                .pause
                .take_if(|pause| pause.by.is_none() && pause.dormant.is_none()),
        ),
        _ => {}
    }
}

/// Mending what kept cron from running a job lifts the pause that the takeover put on it.
fn follow_dormancy(state: &mut JobState, job: &Job) {
    let why = job.settings.cron().and_then(|line| line.dormant.clone());
    if let Some(pause) = state
        .pause
        .take_if(|pause| pause.dormant.is_some())
        .filter(|_| why.is_some())
    {
        state.pause = Some(Box::new(Pause {
            dormant: why,
            ..*pause
        }));
    }
}
