//! What becomes of a due time: it starts, or a row says why not.

use std::sync::Arc;
use std::time::Duration;

use super::clock::Lapse;
use super::{Action, Engine, Now, Refusal};
use crate::job::{Cause, JobName, LastRun, Outcome, Run};
use crate::schedule::{Timeline, Timestamp};

/// No timer is exact, so even `grace = "0s"` allows this much.
const LEAST_GRACE: Duration = Duration::from_secs(1);

/// The first and last of some due times, and their number.
type Stretch = (Timestamp, Timestamp, u64);

fn stretch(timeline: &Timeline<'_>, after: Timestamp, until: Timestamp) -> Option<Stretch> {
    let first = timeline.next(after).filter(|first| *first <= until)?;
    Some((
        first,
        timeline.last(after, until)?,
        timeline.count(after, until),
    ))
}

impl Engine {
    pub(super) fn settle_due_times(&mut self, now: Now, lapse: Lapse) {
        while let Some((due, name)) = self
            .agenda
            .first()
            .filter(|(due, _)| *due <= now.wall && !self.stopping)
            .cloned()
        {
            self.settle(now, &name, due, lapse);
            self.plan(&name);
        }
    }

    /// Accounts for each of a job's due times from `first` until now. At most one of them starts.
    fn settle(&mut self, now: Now, name: &JobName, first: Timestamp, lapse: Lapse) {
        let Some(view) = self.job(name) else { return };
        let (timeline, before) = (view.timeline(), first - Timestamp::TICK);
        let newest = timeline.last(first, now.wall).unwrap_or(first);
        let stretch = |after, until| stretch(&timeline, after, until);

        if let Some(paused @ Refusal::Paused(_)) = view.obstacle() {
            let skipped = stretch(before, newest);
            return self.leave_out(now, name, skipped, Outcome::Skipped, paused.to_string());
        }

        let chosen = match lapse {
            _ if now.wall.since(newest) <= view.job.settings.grace.0.max(LEAST_GRACE) => {
                Some(newest)
            }
            Lapse::Short => timeline.last_fixed(before, newest),
            Lapse::Long | Lapse::Downtime => None,
        };
        // `@after` asks for a rest between runs, and a longer one does no harm.
        let Some(chosen) = chosen.or_else(|| timeline.rested(before, newest)) else {
            let missed = stretch(before, newest);
            return self.leave_out(now, name, missed, Outcome::Missed, lapse.reason().into());
        };

        let earlier = (chosen > first)
            .then(|| stretch(before, chosen - Timestamp::TICK))
            .flatten();
        let later = (chosen < newest).then(|| stretch(chosen, newest)).flatten();
        let obstacle = view.obstacle();
        self.leave_out(now, name, earlier, Outcome::Missed, lapse.reason().into());
        match obstacle {
            Some(obstacle) => self.leave_out(
                now,
                name,
                Some((chosen, chosen, 1)),
                Outcome::Skipped,
                obstacle.to_string(),
            ),
            None => drop(self.start(now, name, Cause::Schedule, chosen, None)),
        }
        self.leave_out(now, name, later, Outcome::Missed, lapse.reason().into());
    }

    /// Accounts for the downtime of a schedule that has been changed or removed since.
    pub(super) fn write_off(&mut self, now: Now, name: &JobName) {
        let Some(view) = self.job(name) else { return };
        let missed = stretch(&view.timeline(), view.state.mark, now.wall);
        self.leave_out(
            now,
            name,
            missed,
            Outcome::Missed,
            Lapse::Downtime.reason().into(),
        );
    }

    /// Records due times that do not start.
    fn leave_out(
        &mut self,
        now: Now,
        name: &JobName,
        stretch: Option<Stretch>,
        outcome: Outcome,
        reason: String,
    ) {
        let Some((first, last, count)) = stretch else {
            return;
        };
        let is_cut_short = self
            .job(name)
            .is_some_and(|view| view.timeline().is_cut_short(count));
        let reason = if is_cut_short {
            reason + " (there were more than are counted)"
        } else {
            reason
        };
        let continues = |row: &Run| {
            row.outcome == outcome && row.reason.as_ref() == Some(&reason) && row.due < first
        };
        let row = match self.stretches.remove(name).filter(continues) {
            Some(row) => Run {
                count: row.count + count,
                last_due: Some(last),
                ..row
            },
            None => {
                let row = self
                    .new_run(name, Cause::Schedule, first)
                    .with_outcome(outcome, reason);
                Run {
                    count,
                    last_due: (count > 1).then_some(last),
                    ..row
                }
            }
        };

        self.actions.push(Action::Record(row.clone()));
        self.update(name, |state| {
            (state.mark, state.idle_since) = (last, Some(now.wall));
            if outcome == Outcome::Missed {
                state.last = Some(Box::new(LastRun {
                    id: row.id,
                    outcome,
                    time: last,
                    exit_code: None,
                    reason: row.reason.clone(),
                }));
            }
        });
        self.stretches.insert(Arc::clone(name), row);
    }
}
