//! Jobs coming, changing and going. None of it starts a run, except that a job which was in force
//! when the last daemon stopped picks up where it left off.

use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::clock::{Lapse, set_back};
use super::{Action, Engine, Now};
use crate::job::{Job, JobName, JobState, Pause};

impl Engine {
    /// Puts jobs in force as the daemon starts. Any other that is remembered is gone.
    pub fn load_first(&mut self, now: Now, jobs: impl IntoIterator<Item = Arc<Job>>) {
        self.last_look = now;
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
        let times_moved =
            old.is_some_and(|old| old.schedule != job.schedule || old.zone != job.zone);
        let timetable = timetable(&job);
        self.update(&job.name, |state| {
            set_back(state, now.wall, Duration::ZERO);
            let is_new = std::mem::replace(&mut state.timetable, timetable) != timetable;
            if is_new || times_moved {
                state.mark = state.mark.max(now.wall);
            }
            if is_new {
                (state.anchor, state.idle_since) = (now.wall.whole_second(), Some(state.mark));
            }
            follow_paused_key(state, job.settings.paused, now);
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
        self.update(name, |state| (state.timetable, state.gone) = (0, true));
        self.note(
            now,
            Some((name, job.and_then(|job| job.source.owner))),
            "removed",
            None,
        );
        self.plan(name);
    }
}

fn timetable(job: &Job) -> u64 {
    let hash = job
        .schedule
        .expressions()
        .fold(0, |hash, text| xxh3_64_with_seed(text.as_bytes(), hash));
    if job.settings.enabled { hash | 1 } else { 0 }
}

/// Setting `paused` pauses, and taking it out lifts that pause but not a person's.
fn follow_paused_key(state: &mut JobState, paused: bool, now: Now) {
    match (std::mem::replace(&mut state.loaded_paused, paused), paused) {
        (false, true) => drop(state.pause.get_or_insert(Box::new(Pause {
            since: now.wall,
            by: None,
        }))),
        (true, false) => drop(state.pause.take_if(|pause| pause.by.is_none())),
        _ => {}
    }
}
