//! Jobs coming, changing and going. None of it starts a run.

use std::collections::BTreeMap;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::clock::set_back;
use super::{Action, EVERY_JOB, Engine, Now, of_job};
use crate::job::{Job, JobName, JobState, Pause};
use crate::schedule::{Timeline, Timestamp};

impl Engine {
    /// `former` are definitions that the last daemon had, and that may have changed since.
    pub(super) fn load_first(&mut self, now: Now, former: &[Job], jobs: Vec<Job>) {
        let mut former: BTreeMap<&JobName, &Job> =
            former.iter().map(|job| (job.name(), job)).collect();
        for job in jobs {
            self.fit(now, former.remove(job.name()), job);
        }
        for job in former.into_values() {
            if self.stored_times(job.name()) == Some(times(job)) {
                self.write_off_as(now, job);
            }
        }

        let absent = self
            .slots
            .iter()
            .filter(|(name, slot)| slot.job.is_none() && !slot.state.gone && &***name != EVERY_JOB);
        for name in absent.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.retire(now, &name);
        }
        self.set_timer(&EVERY_JOB.into());
        let spent: Vec<_> = self
            .jobs()
            .filter(|view| view.is_spent())
            .map(|view| Action::Spent(view.job.name().clone()))
            .collect();
        self.actions.extend(spent);
    }

    /// Puts a job in force over a state that was stored, perhaps under its `old` definition.
    pub(super) fn fit(&mut self, now: Now, old: Option<&Job>, job: Job) {
        let new = times(&job);
        if let Some(stored) = self
            .stored_times(job.name())
            .filter(|stored| *stored != new)
        {
            // If the host's zone has changed, no old definition gives the old times. The new one is nearest.
            let nearest = old
                .filter(|old| times(old) == stored)
                .or((stored.0 == new.0).then_some(&job));
            nearest
                .into_iter()
                .for_each(|job| self.write_off_as(now, job));
        }
        self.put(now, job);
    }

    /// For a state that is to follow another host's definition. This one owes nothing from before `since`.
    pub(super) fn put_as_it_stands(&mut self, since: Now, job: Job) {
        let name = job.name().clone();
        if job.settings().enabled && self.stored_times(&name) != Some(times(&job)) {
            self.update(&name, |state| state.mark = state.mark.max(since.wall));
        }
        self.set_definition(&name, Some(job));
    }

    fn stored_times(&self, name: &str) -> Option<(u64, u64)> {
        self.slots.get(name)?.state.times()
    }

    fn write_off_as(&mut self, now: Now, job: &Job) {
        self.slots
            .entry(job.name().clone())
            .and_modify(|slot| slot.job = Some(job.clone()));
        self.write_off(now, job.name());
        self.slots
            .entry(job.name().clone())
            .and_modify(|slot| slot.job = None);
    }

    /// Puts a new or changed job in force. A run that is going keeps the definition that it has.
    /// Returns whether anything changed.
    pub fn load(&mut self, now: Now, job: Job) -> bool {
        self.catch_up_with(now);
        let (name, old) = (job.name().clone(), self.definition(job.name()));
        let changed = old.as_ref().is_none_or(|old| !old.means_the_same_as(&job));
        if !changed {
            // The old one would keep all of its file's old version in memory.
            self.set_definition(&name, Some(job));
            return false;
        }

        self.put(now, job);
        self.note(
            now,
            Some(&name),
            if old.is_none() { "added" } else { "changed" },
            None,
        );
        // Taking out `paused = true` is an edit, which sets nothing off.
        if self.job(&name).is_some_and(|view| {
            view.pause().is_none() && view.state.more.skipped_by_pause.is_some()
        }) {
            self.update(&name, |state| state.more.skipped_by_pause = None);
        }
        true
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
    pub fn take_over(&mut self, now: Now, jobs: &[Job]) {
        for (job, line) in jobs
            .iter()
            .filter_map(|job| Some((job, job.settings().cron()?)))
        {
            let pause = line.dormant.clone().map(|why| Pause {
                since: now.wall,
                dormant: Some(why),
                ..Pause::default()
            });
            self.update(job.name(), |state| {
                state.gone = true;
                pause
                    .into_iter()
                    .for_each(|pause| pause_plainly(state, pause));
            });
        }
    }

    /// Call this before loading a crontab line that replaces another: it is paused if that one was.
    pub fn hand_on(&mut self, old: &JobName, new: &JobName) {
        let holds = self
            .slots
            .get(old)
            .map(|slot| slot.state.more.holds.clone())
            .unwrap_or_default();
        self.update(new, |state| state.more.holds = holds);
    }

    /// Drops the state of a job that is gone: once its history is too, or because it was removed by name.
    pub fn forget(&mut self, name: &JobName) {
        if self.job(name).is_none()
            && of_job(&self.running, name).next().is_none()
            && self.slots.remove(name).is_some()
        {
            self.set_timer(name);
            self.actions.push(Action::Save(name.clone(), None));
        }
    }

    fn put(&mut self, now: Now, job: Job) {
        let (name, old) = (job.name().clone(), self.definition(job.name()));
        let rules_changed = old.as_ref().is_some_and(|old| {
            let is_moved = old.settings().off_calendar.direction().is_some()
                && old.settings().links.calendar != job.settings().links.calendar;
            old.schedule() != job.schedule() || old.zone() != job.zone() || is_moved
        });

        let (timetable, placement) = times(&job);
        self.update(&name, |state| {
            // A fleet job's mark may be from a clock that is ahead of this one.
            if !job.is_shared() {
                set_back(state, now.wall, Duration::ZERO);
            }
            if placement != 0 && (rules_changed || state.times() != Some((timetable, placement))) {
                state.mark = state.mark.max(now.wall);
            }
            if state.timetable != timetable {
                (state.anchor, state.idle_since) = (now.wall.whole_second(), Some(state.mark));
                (state.more.runs, state.more.skip) = (0, None);
            }
            // A rest that ran out while the job was off or gone starts over.
            let timeline = Timeline {
                idle_since: state.idle_since,
                ..Timeline::starting(job.schedule(), job.zone(), now.wall)
            };
            if timeline.rested(Timestamp::default(), state.mark).is_some() {
                state.idle_since = Some(state.mark);
            }
            (state.timetable, state.placement, state.gone) = (timetable, placement, false);
            follow_keys(state, &job, now.wall);
        });

        self.set_definition(&name, Some(job));
    }

    /// The job is known by this copy of its name from now on.
    fn set_definition(&mut self, name: &JobName, job: Option<Job>) {
        let mut slot = self.slots.remove(name).unwrap_or_default();
        self.workflows.rewire(slot.job.as_ref(), job.as_ref());
        slot.job = job;
        self.slots.insert(name.clone(), slot);
        self.plan(name);
    }

    /// Maps that have grown entry by entry are half empty. This takes a pass over all jobs.
    pub fn compact(&mut self) {
        self.slots = std::mem::take(&mut self.slots).into_iter().collect();
        self.agenda.compact();
    }

    fn retire(&mut self, now: Now, name: &JobName) {
        self.note(now, Some(name), "removed", None);

        self.stretches.remove(name);
        // On its own, it does not keep the other names of its file in memory.
        let name = &JobName::from(&**name);
        self.update(name, |state| state.gone = true);
        self.set_definition(name, None);
    }
}

/// The `timetable` and `placement` of [`JobState`].
fn times(job: &Job) -> (u64, u64) {
    let settings = job.settings();
    let text = job
        .schedule()
        .expressions()
        .fold(0, |hash, text| xxh3_64_with_seed(text.as_bytes(), hash));
    let (first, last) = job.window();
    let bounds = [
        first.micros() as u64,
        last.micros() as u64,
        settings.max_runs.map_or(0, |most| most.0),
        settings.off_calendar as u64,
    ];
    let rest = xxh3_64_with_seed(
        bounds.map(u64::to_le_bytes).as_flattened(),
        xxh3_64_with_seed(job.zone().name().as_bytes(), 0),
    );
    (
        text | 1,
        if settings.enabled {
            job.schedule().fingerprint(rest) | 1
        } else {
            0
        },
    )
}

impl JobState {
    /// What was in force up to the mark and after it, if anything.
    fn times(&self) -> Option<(u64, u64)> {
        (!self.gone && self.placement != 0).then_some((self.timetable, self.placement))
    }
}

/// Unless the job has a plain pause already.
fn pause_plainly(state: &mut JobState, pause: Pause) {
    if state.more.holds.iter().all(|old| old.hold.is_some()) {
        state.more.holds.push(pause);
    }
}

/// Brings the state in line with the keys that it follows.
fn follow_keys(state: &mut JobState, job: &Job, now: Timestamp) {
    let settings = job.settings();
    // Setting `paused` pauses, and taking it out lifts that pause but not a person's.
    match (
        std::mem::replace(&mut state.loaded_paused, settings.paused),
        settings.paused,
    ) {
        (false, true) => pause_plainly(
            state,
            Pause {
                since: now,
                ..Pause::default()
            },
        ),
        (true, false) => state
            .more
            .holds
            .retain(|pause| pause.by.is_some() || pause.dormant.is_some()),
        _ => {}
    }

    // Mending what kept cron from running a job lifts the pause that the takeover put on it.
    let why = settings.cron().and_then(|line| line.dormant.as_ref());
    let more = &mut *state.more;
    more.holds.retain_mut(|pause| {
        let was_dormant = pause.dormant.take().is_some();
        pause.dormant = why.filter(|_| was_dormant).cloned();
        !was_dormant || why.is_some()
    });

    let is_watched = settings.late_after.is_some() && settings.enabled;
    (more.succeeded, more.is_late) = (
        more.succeeded.or(Some(now)).filter(|_| is_watched),
        more.is_late && is_watched,
    );
    more.breaker_opened = more.breaker_opened.filter(|_| settings.breaker.is_some());
    more.runs = settings.max_runs.map_or(0, |_| more.runs);
}
