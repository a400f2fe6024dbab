//! What becomes of a due time: it is taken on, or a row says why not.

use std::sync::Arc;

use super::clock::Lapse;
use super::{Action, Engine, JobView, Now, Refusal, runs};
use crate::job::{Cause, Event, JobName, JobState, Outcome, Run};
use crate::schedule::Timestamp;

/// Due times in a row that are left out for one reason.
struct Stretch {
    first: Timestamp,
    last: Timestamp,
    count: u64,
    outcome: Outcome,
    reason: String,
}

impl JobView<'_> {
    /// The due times in `(after, until]`, left out for this reason unless the calendar allowed none.
    fn stretch(
        &self,
        after: Timestamp,
        until: Timestamp,
        outcome: Outcome,
        reason: &str,
    ) -> Option<Stretch> {
        let timeline = self.timeline();
        let first = timeline.next(after).filter(|first| *first <= until)?;
        let (last, count) = (timeline.last(after, until)?, timeline.count(after, until));
        let (outcome, reason) = match &self.job.settings().calendar {
            Some(name) if self.last_allowed(after, until).is_none() => (
                Outcome::Skipped,
                Refusal::OffCalendar(Arc::clone(&name.0)).to_string(),
            ),
            _ if timeline.is_cut_short(count) => (
                outcome,
                format!("{reason} (there were more than are counted)"),
            ),
            _ => (outcome, reason.into()),
        };
        Some(Stretch {
            first,
            last,
            count,
            outcome,
            reason,
        })
    }
}

impl Engine {
    /// Goes through due times and timers in the order in which they came.
    pub(super) fn settle_due_times(&mut self, now: Now, lapse: Lapse) {
        while !self.stopping {
            let timer = self
                .timers
                .first()
                .filter(|(time, _)| *time <= now.wall)
                .cloned();
            // A due time at the very end of a pause is not skipped.
            let until = timer
                .as_ref()
                .map_or(now.wall, |(time, _)| *time - Timestamp::TICK);
            match (
                self.agenda
                    .first()
                    .filter(|(wake, _)| *wake <= until)
                    .cloned(),
                timer,
            ) {
                (Some((_, name)), _) => {
                    self.settle(now, &name, lapse);
                    self.plan(&name);
                    self.report_if_spent(&name);
                }
                (None, Some((time, name))) => {
                    self.lift_expired(now, &name, time);
                    self.check_lateness(now, &name);
                    self.set_timer(&name);
                }
                (None, None) => return,
            }
        }
    }

    /// Accounts for each of a job's due times from the next one until now, or until its pause ends.
    fn settle(&mut self, now: Now, name: &JobName, lapse: Lapse) {
        let Some((view, first)) = self
            .job(name)
            .and_then(|view| Some((view, view.next_due()?)))
        else {
            return;
        };
        let (before, own_now) = (first - Timestamp::TICK, now.wall - view.lag());

        if let Some(pause) = view.pause() {
            let pause_ends = pause
                .until
                .map_or(own_now, |until| {
                    own_now.min(until - view.lag() - Timestamp::TICK)
                })
                .max(first);
            let skipped = view.stretch(before, pause_ends, Outcome::Skipped, &pause.to_string());
            let newest = view
                .last_allowed(before, pause_ends)
                .filter(|_| view.job.settings().on_resume == crate::job::OnResume::Latest);
            if newest.is_some() {
                self.update(name, |state| state.more.skipped_by_pause = newest);
            }
            return self.leave_out(now, name, skipped);
        }

        let newest = view.timeline().last(first, own_now).unwrap_or(first);
        let mut reached = before;
        let mut plan = Vec::new();
        for (due, cause) in view.chosen(before, newest, own_now, lapse) {
            let missed = (due > first).then(|| {
                view.stretch(
                    reached,
                    due - Timestamp::TICK,
                    Outcome::Missed,
                    lapse.reason(),
                )
            });
            plan.push((missed.flatten(), due, cause));
            reached = due;
        }
        let rest = (reached < newest)
            .then(|| view.stretch(reached, newest, Outcome::Missed, lapse.reason()))
            .flatten();

        for (missed, due, cause) in plan {
            self.leave_out(now, name, missed);
            self.judge(now, name, due, cause);
        }
        self.leave_out(now, name, rest);
    }

    fn judge(&mut self, now: Now, name: &JobName, due: Timestamp, cause: Cause) {
        if self
            .prepared
            .get(name)
            .is_some_and(|(run, _)| (run.due, run.cause) == (due, cause))
        {
            return self.start_prepared(now, name);
        }

        let Some(refusal) = self
            .job(name)
            .and_then(|view| view.refusal(now.wall, cause, due, false))
        else {
            self.pass_due_time(name, due);
            let run = self.new_run(name, cause, due);
            return drop(self.admit(now, run));
        };
        if refusal.is_overlap() {
            self.update(name, |state| {
                state.more.overlaps = state.more.overlaps.saturating_add(1)
            });
        }
        let skipped = Stretch {
            first: due,
            last: due,
            count: 1,
            outcome: Outcome::Skipped,
            reason: refusal.to_string(),
        };
        let row = self.add_to_history(now, name, skipped);

        // Nobody needs to be told of what they have asked for.
        if let Some(job) = self
            .definition(name)
            .filter(|_| refusal.is_overlap() || matches!(refusal, Refusal::BreakerOpen(_)))
        {
            self.announce(now, &job, Event::Skipped, Some(&row));
        }
    }

    /// Accounts for the downtime of a schedule that has been changed or removed since.
    pub(super) fn write_off(&mut self, now: Now, name: &JobName) {
        let view = self.job(name).filter(|view| view.next_due().is_some());
        let missed = view.and_then(|view| {
            let lapse = if view.job.is_shared() {
                Lapse::NoHost
            } else {
                Lapse::Downtime
            };
            view.stretch(view.state.mark, now.wall, Outcome::Missed, lapse.reason())
        });
        self.leave_out(now, name, missed);
    }

    /// Accounts for the due times between a stored mark and a run that only its record tells of.
    pub(super) fn write_off_gap(&mut self, name: &JobName, stored: &JobState, before: Timestamp) {
        let view = self
            .job(name)
            .filter(|view| view.state.timetable == stored.timetable && stored.placement != 0);
        let reason = "the daemon ended before it could store why this did not run";
        // By the state as it was stored: the clock may have been set back since.
        let gap = view.and_then(|view| {
            JobView {
                state: stored,
                ..view
            }
            .stretch(
                stored.mark,
                before - Timestamp::TICK,
                Outcome::Missed,
                reason,
            )
        });
        if let Some(gap) = gap {
            let row = self.row_for(name, gap);
            self.actions.push(Action::Record(row));
        }
    }

    fn row_for(
        &mut self,
        name: &JobName,
        Stretch {
            first,
            last,
            count,
            outcome,
            reason,
        }: Stretch,
    ) -> Run {
        Run {
            count,
            last_due: (count > 1).then_some(last),
            ..self
                .new_run(name, Cause::Schedule, first)
                .with_outcome(outcome, reason)
        }
    }

    fn leave_out(&mut self, now: Now, name: &JobName, stretch: Option<Stretch>) {
        let Some(row) = stretch.map(|stretch| self.add_to_history(now, name, stretch)) else {
            return;
        };
        if let Some(job) = self
            .definition(name)
            .filter(|_| row.outcome == Outcome::Missed)
        {
            self.update(name, |state| {
                runs::remember(state, &row, row.last_due.unwrap_or(row.due))
            });
            self.announce(now, &job, Event::Missed, Some(&row));
        }
    }

    /// Joins the stretch to the job's newest row if that has the same reason.
    fn add_to_history(&mut self, now: Now, name: &JobName, stretch: Stretch) -> Run {
        let Stretch {
            first,
            last,
            count,
            outcome,
            ..
        } = stretch;
        self.update(name, |state| {
            (state.mark, state.idle_since) = (last, Some(now.wall))
        });
        let continues = |row: &Run| {
            row.outcome == outcome
                && row.reason.as_ref() == Some(&stretch.reason)
                && row.due < first
        };
        if let Some(row) = self.stretches.get_mut(name).filter(|row| continues(row)) {
            (row.count, row.last_due) = (row.count + count, Some(last));
            self.actions.push(Action::Record(row.clone()));
            return row.clone();
        }

        let row = self.row_for(name, stretch);
        let job = self.definition(name);
        self.record(&row, job.as_ref());
        self.stretches.remove(name);
        if job.is_some_and(|job| job.settings().history) {
            self.stretches.insert(name.clone(), row.clone());
        }
        row
    }
}
