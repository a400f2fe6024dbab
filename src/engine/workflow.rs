//! Workflows: jobs that run `after` others.
//!
//! A workflow run has the id and due time of the run that began it. Each job downstream of that
//! one is decided once, when all that it waits for have ended: it is taken on, or gets a row that
//! says which of them did not end as it asked.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Engine, JobView, Now};
use crate::job::{Cause, Flow, Job, JobName, Outcome, Run, RunId};

#[derive(Default)]
pub(super) struct Workflows {
    /// The jobs that name each job in their `after`.
    followers: BTreeMap<JobName, BTreeSet<JobName>>,
    pub flows: BTreeMap<RunId, Flow>,
    /// Steps that have ended and whose followers have yet to be looked at. A long chain of skipped
    /// steps is worked off from here, not from the stack.
    ended: Vec<(RunId, JobName, RunId)>,
    is_advancing: bool,
    /// Changed since they were last stored.
    unsaved: BTreeSet<RunId>,
}

impl Workflows {
    pub fn rewire(&mut self, old: Option<&Job>, new: Option<&Job>) {
        for (job, step) in old
            .iter()
            .flat_map(|job| job.settings().after.0.keys().map(move |step| (job, step)))
        {
            self.followers
                .entry(step.clone())
                .and_modify(|followers| _ = followers.remove(job.name()));
        }
        for (job, step) in new
            .iter()
            .flat_map(|job| job.settings().after.0.keys().map(move |step| (job, step)))
        {
            self.followers
                .entry(step.clone())
                .or_default()
                .insert(job.name().clone());
        }
    }

    /// A run of a job that others follow begins a workflow run, unless it is part of one.
    pub fn enrol(&self, run: &mut Run) {
        if self.followers_of(&run.job).next().is_some() {
            run.workflow.get_or_insert(run.id);
        }
    }

    fn followers_of(&self, name: &str) -> impl Iterator<Item = &JobName> + use<'_> {
        self.followers.get(name).into_iter().flatten()
    }

    /// Every job downstream of `name`.
    fn downstream(&self, name: &str) -> BTreeSet<&JobName> {
        let (mut found, mut unvisited) = (BTreeSet::new(), Vec::from_iter(self.followers_of(name)));
        while let Some(name) = unvisited.pop() {
            if found.insert(name) {
                unvisited.extend(self.followers_of(name));
            }
        }
        found
    }
}

impl Engine {
    /// The job that begins the workflow of `name`, and all downstream of it; none if there is no such workflow.
    pub fn workflow_of(&self, name: &str) -> Vec<JobView<'_>> {
        let before = |view: &JobView<'_>| self.job(view.job.settings().after.0.keys().next()?);
        // No cycle is loaded, but one can exist for a moment while files change.
        let first = std::iter::successors(self.job(name), before)
            .take(self.slots.len())
            .last();
        let steps = first
            .map(|first| self.workflows.downstream(first.job.name()))
            .unwrap_or_default();
        first
            .filter(|_| !steps.is_empty())
            .into_iter()
            .chain(steps.into_iter().filter_map(|step| self.job(step)))
            .collect()
    }

    pub(super) fn step_ended(&mut self, now: Now, run: &Run) {
        let Some(id) = run.workflow else { return };
        let begin = || Flow {
            first: run.job.clone(),
            due: run.due,
            steps: BTreeMap::new(),
        };
        self.workflows
            .flows
            .entry(id)
            .or_insert_with(begin)
            .steps
            .insert(run.job.clone(), Some((run.outcome, run.id)));
        self.workflows.ended.push((id, run.job.clone(), run.id));
        if std::mem::replace(&mut self.workflows.is_advancing, true) {
            return;
        }

        while let Some((id, name, last)) = self.workflows.ended.pop() {
            self.workflows.unsaved.insert(id);
            for follower in self
                .workflows
                .followers_of(&name)
                .cloned()
                .collect::<Vec<_>>()
            {
                self.decide_step(now, id, &follower, last);
            }
        }
        self.workflows.is_advancing = false;
    }

    fn decide_step(&mut self, now: Now, id: RunId, name: &JobName, parent: RunId) {
        let (Some(flow), Some(job)) = (self.workflows.flows.get(&id), self.definition(name)) else {
            return;
        };
        let after = &job.settings().after.0;
        let downstream = std::cell::LazyCell::new(|| self.workflows.downstream(&flow.first));
        let is_going = |step: &JobName| flow.steps.get(step).is_some_and(Option::is_none);
        let is_to_come =
            |step: &JobName| !flow.steps.contains_key(step) && downstream.contains(step);
        if flow.steps.contains_key(name)
            || after.keys().any(is_going)
            || after.keys().any(is_to_come)
        {
            return;
        }

        let unmet =
            after.iter().find_map(
                |(step, wanted)| match flow.steps.get(step).copied().flatten() {
                    Some((outcome, _)) if wanted.is_met_by(outcome) => None,
                    Some((outcome, _)) => Some(format!("{step} ended as {outcome}")),
                    None => Some(format!("{step} is not part of this workflow run")),
                },
            );
        let due = flow.due;
        let run = Run {
            workflow: Some(id),
            parent: Some(parent),
            ..self.new_run(name, Cause::Workflow, due)
        };
        self.workflows
            .flows
            .entry(id)
            .and_modify(|flow| _ = flow.steps.insert(name.clone(), None));
        match unmet {
            _ if self.has_inherited(&run) => {}
            Some(reason) => self.end(now, run.with_outcome(Outcome::Skipped, reason)),
            None => drop(self.offer(now, run)),
        }
    }

    /// Makes `replay` its step's run, and has the steps downstream of it decided afresh. `rows`
    /// stand in for a workflow run that is over.
    pub(super) fn reopen_step(&mut self, replay: &Run, rows: &[Run]) {
        let Some(id) = replay.workflow else { return };
        let first = rows.iter().min_by_key(|row| row.id).unwrap_or(replay);
        let mut flow = self.workflows.flows.remove(&id).unwrap_or_else(|| {
            let mut rows: Vec<&Run> = rows.iter().filter(|row| row.outcome.is_final()).collect();
            rows.sort_by_key(|row| row.id);
            let steps = rows
                .iter()
                .map(|row| (row.job.clone(), Some((row.outcome, row.id))))
                .collect();
            Flow {
                first: first.job.clone(),
                due: replay.due,
                steps,
            }
        });

        let downstream = self.workflows.downstream(&replay.job);
        flow.steps
            .retain(|step, ended| ended.is_none() || !downstream.contains(step));
        flow.steps.insert(replay.job.clone(), None);
        self.workflows.flows.insert(id, flow);
        self.workflows.unsaved.insert(id);
    }

    pub(super) fn save_flows(&mut self) {
        std::mem::take(&mut self.workflows.unsaved)
            .into_iter()
            .for_each(|id| self.save_flow(id));
    }

    /// One with no step going is over.
    fn save_flow(&mut self, id: RunId) {
        let flow = self
            .workflows
            .flows
            .get(&id)
            .filter(|flow| flow.steps.values().any(Option::is_none))
            .cloned();
        if flow.is_none() {
            self.workflows.flows.remove(&id);
        }
        self.actions.push(Action::SaveFlow(id, flow));
    }
}
