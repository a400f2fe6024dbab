//! Dead letters: runs that failed for good, kept until someone replays or dismisses them.

use super::{Engine, Now, Refusal};
use crate::job::{Cause, Job, JobName, Letter, Outcome, Policies, Run, RunId};

/// Past this many for one job, its two oldest become one.
const MAX_LETTERS: usize = 50;

pub(super) fn file(state: &mut Policies, job: &Job, run: &Run) {
    let letters = &mut state.letters;
    let open = letters.last_mut().filter(|letter| letter.open);
    match open {
        Some(letter) if run.outcome == Outcome::Success => letter.open = false,
        _ if !run.outcome.is_failure() || !job.settings.dead_letter => {}
        Some(letter) => {
            (letter.first, letter.count, letter.run) =
                (letter.first.min(run.id), letter.count + 1, run.clone())
        }
        None => letters.push(Letter {
            run: run.clone(),
            first: run.id,
            count: 1,
            open: true,
        }),
    }

    if letters.len() > MAX_LETTERS {
        let oldest = letters.remove(0);
        (letters[0].first, letters[0].count) = (oldest.first, letters[0].count + oldest.count);
    }
}

impl Letter {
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
        self.drop_letter(&old.job, old.id);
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
