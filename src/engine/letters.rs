//! Dead letters: runs that failed for good, kept until someone replays or dismisses them.

use super::{Engine, Now, Refusal};
use crate::job::{Cause, Failed, Job, JobName, Letter, Outcome, Policies, Run, RunId};
use crate::schedule::Timestamp;

/// Past this many for one job, its two oldest become one.
const MAX_LETTERS: usize = 50;

/// Of one letter's runs. Older ones are only counted.
const MAX_EARLIER: usize = 60;

pub(super) fn file(state: &mut Policies, job: &Job, run: &Run) {
    let letters = &mut state.letters;
    // A replay that has really run stands in for the run of its due time.
    if run.cause == Cause::Replay && run.outcome != Outcome::Cancelled {
        letters.retain_mut(|letter| letter.take_out(run.due));
    }

    match letters.last_mut().filter(|letter| letter.open) {
        Some(letter) if run.outcome == Outcome::Success => letter.open = false,
        _ if !run.outcome.is_failure() || !job.settings().dead_letter => {}
        Some(letter) => {
            let Run {
                id,
                due,
                outcome,
                workflow,
                ..
            } = std::mem::replace(&mut letter.run, run.clone());
            letter.earlier.push(Failed {
                id,
                due,
                outcome,
                workflow,
            });
            letter
                .earlier
                .drain(..letter.earlier.len().saturating_sub(MAX_EARLIER));
            (letter.first, letter.count) = (letter.first.min(run.id), letter.count + 1);
        }
        None => letters.push(Letter {
            run: run.clone(),
            first: run.id,
            count: 1,
            earlier: Vec::new(),
            open: true,
        }),
    }

    if letters.len() > MAX_LETTERS {
        let oldest = letters.remove(0);
        (letters[0].first, letters[0].count) = (oldest.first, letters[0].count + oldest.count);
    }
}

impl Letter {
    /// Takes out the run that was due then, if there is one. Returns whether any other is known.
    pub(super) fn take_out(&mut self, due: Timestamp) -> bool {
        let known = self.earlier.len();
        self.earlier.retain(|failed| failed.due != due);
        if self.run.due == due {
            let Some(Failed {
                id,
                due,
                outcome,
                workflow,
            }) = self.earlier.pop()
            else {
                return false;
            };
            self.run = Run {
                outcome,
                workflow,
                ..Run::new(
                    id,
                    self.run.job.clone(),
                    self.run.owner,
                    self.run.cause,
                    due,
                )
            };
        }
        self.count -= (known - self.earlier.len()) as u64;
        true
    }

    pub fn covers(&self, id: RunId) -> bool {
        (self.first..=self.run.id.max(self.first)).contains(&id) || self.run.id == id
    }
}

impl Engine {
    /// Drops the letter that covers a run. Returns whether there was one.
    pub fn dismiss(&mut self, now: Now, name: &JobName, id: RunId, by: &str) -> bool {
        let was_there = self.job(name).is_some() && self.drop_letter(name, id);
        if was_there {
            self.note(now, Some(name), format!("run {id} dismissed"), Some(by));
            self.report_if_spent(name);
        }
        was_there
    }

    /// Runs `old` again with its due time, under the job's rules. `steps` are the rows of its
    /// workflow run, which then carries on from there.
    pub fn replay(
        &mut self,
        now: Now,
        old: &Run,
        steps: &[Run],
        force: bool,
        by: &str,
    ) -> Result<Run, Refusal> {
        self.check_request(now, &old.job, Cause::Replay, force)?;
        let run = Run {
            parent: Some(old.id),
            nominal: old.nominal,
            workflow: old.workflow,
            forced: force,
            by: Some(by.into()),
            ..self.new_run(&old.job, Cause::Replay, old.due)
        };

        self.note(
            now,
            Some(&old.job),
            format!("run {} replayed as run {}", old.id, run.id),
            Some(by),
        );

        self.reopen_step(&run, steps);
        Ok(self.admit(now, run))
    }

    fn drop_letter(&mut self, name: &JobName, id: RunId) -> bool {
        self.update(name, |state| {
            let index = state
                .more
                .letters
                .iter()
                .position(|letter| letter.covers(id));
            index
                .map(|index| state.more.letters.remove(index))
                .is_some()
        })
    }
}
