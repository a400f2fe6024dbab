//! Pauses. A job stands still while it, or the whole host, has any; each is lifted on its own.

use std::fmt;

use super::{Engine, JobView, Now};
use crate::job::{Cause, JobName, OnResume, Pause, Run};
use crate::schedule::Timestamp;

/// What the host's own holds are kept under. No job can have this name.
pub const EVERY_JOB: &str = "*";
/// Of one job, or of the host.
const MAX_HOLDS: usize = 100;

impl fmt::Display for Pause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.dormant, &self.by) {
            (Some(why), _) => write!(f, "paused at the takeover: {why}")?,
            (None, Some(by)) => write!(
                f,
                "{}paused by {by}",
                if self.all { "all jobs " } else { "" }
            )?,
            (None, None) => write!(f, "paused by `paused = true`")?,
        }
        self.hold
            .iter()
            .try_for_each(|hold| write!(f, " (hold {hold})"))?;
        self.until
            .iter()
            .try_for_each(|until| write!(f, " until {}", until.whole_second()))?;
        self.reason
            .iter()
            .try_for_each(|reason| write!(f, ": {reason}"))
    }
}

impl<'a> JobView<'a> {
    pub fn holds(&self) -> impl Iterator<Item = &'a Pause> + use<'a> {
        self.state
            .more
            .holds
            .iter()
            .chain(self.engine.maintenance())
    }

    pub fn pause(&self) -> Option<&'a Pause> {
        self.holds().next()
    }
}

impl Engine {
    /// The holds on every job.
    pub fn maintenance(&self) -> &[Pause] {
        // Its name sorts before any job's.
        let first = self
            .slots
            .first_key_value()
            .filter(|(name, _)| &***name == EVERY_JOB);
        first.map_or(&[], |(_, slot)| &slot.state.more.holds)
    }

    /// Puts a hold on a job, or on [`EVERY_JOB`], in place of any of the same name. Returns whether
    /// that changed anything; `None` if there are too many.
    pub fn hold(&mut self, now: Now, name: &JobName, pause: Pause) -> Option<bool> {
        self.catch_up_with(now);
        let pause = Pause {
            all: &**name == EVERY_JOB,
            ..pause
        };
        let changed = self.update(name, |state| {
            let holds = &mut state.more.holds;
            match holds.iter().position(|old| old.hold == pause.hold) {
                // Asking again without a reason takes none away.
                Some(index)
                    if holds[index].until == pause.until
                        && pause
                            .reason
                            .as_ref()
                            .is_none_or(|_| holds[index].reason == pause.reason) =>
                {
                    return Some(false);
                }
                Some(index) => holds[index] = pause.clone(),
                None if holds.len() >= MAX_HOLDS => return None,
                None => holds.push(pause.clone()),
            }
            Some(true)
        })?;

        if changed {
            let words = Pause {
                by: Some(String::new()),
                ..pause.clone()
            }
            .to_string()
            .replacen(" by ", "", 1);
            self.note(now, Some(name), words, pause.by.as_deref());
            self.holds_changed(now, name);
        }
        Some(changed)
    }

    /// Lifts one hold, or with no name the plain pause. Returns whether it was there.
    pub fn lift(&mut self, now: Now, name: &JobName, hold: Option<&str>, by: &str) -> bool {
        self.catch_up_with(now);
        self.lift_where(now, name, |pause| pause.hold.as_deref() == hold, Some(by))
    }

    pub(super) fn lift_expired(&mut self, now: Now, name: &JobName, time: Timestamp) {
        self.lift_where(
            now,
            name,
            |pause| pause.until.is_some_and(|until| until <= time),
            None,
        );
    }

    fn lift_where(
        &mut self,
        now: Now,
        name: &JobName,
        is_over: impl Fn(&Pause) -> bool,
        by: Option<&str>,
    ) -> bool {
        let lifted: Vec<Pause> = self.update(name, |state| {
            state
                .more
                .holds
                .extract_if(.., |pause| is_over(pause))
                .collect()
        });
        for pause in &lifted {
            let (all, hold) = (
                if pause.all { "all jobs " } else { "" },
                pause.hold.as_ref().map(|hold| format!(" (hold {hold})")),
            );
            self.note(
                now,
                Some(name),
                format!("{all}resumed{}", hold.unwrap_or_default()),
                by,
            );
        }
        if !lifted.is_empty() {
            self.holds_changed(now, name);
        }
        !lifted.is_empty()
    }

    /// Puts back holds that could not be read when the daemon started.
    pub fn restore_holds(&mut self, now: Now, name: &JobName, holds: &[Pause]) {
        self.catch_up_with(now);
        self.update(name, |state| state.more.restore(holds));
        self.holds_changed(now, name);
    }

    fn holds_changed(&mut self, now: Now, name: &JobName) {
        let names = if &**name == EVERY_JOB {
            self.slots.keys().cloned().collect()
        } else {
            vec![name.clone()]
        };
        for name in &names {
            self.plan(name);
            self.run_on_resume(now, name);
        }
    }

    pub(super) fn run_on_resume(&mut self, now: Now, name: &JobName) {
        let Some(view) = self.job(name).filter(|view| view.pause().is_none()) else {
            return;
        };
        let Some(due) = view.state.more.skipped_by_pause else {
            return;
        };
        let is_wanted = view.job.settings().on_resume == OnResume::Latest;
        self.update(name, |state| state.more.skipped_by_pause = None);
        if is_wanted {
            let run: Run = self.new_run(name, Cause::Resume, due);
            let _ = self.offer(now, run);
        }
    }
}
