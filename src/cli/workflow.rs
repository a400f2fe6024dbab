//! `workflow`: one workflow run as a tree.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::history::row;
use super::screen::{STRONG, cell, plain};
use super::{Failure, Outcome, Session};
use crate::job::{Run, RunId};
use crate::protocol::History;

/// Deeper steps are not indented further.
const MAX_INDENT: usize = 60;

impl Session {
    pub(super) fn workflow(&mut self, word: String) -> Outcome {
        let newest = self
            .call(&History {
                jobs: Some(vec![word.clone()]),
                ..History::default()
            })?
            .runs;
        let id = newest.iter().find_map(|run| run.workflow).ok_or_else(|| {
            Failure::Refused(format!("{word} has not been part of a workflow run"))
        })?;
        let mut runs = self.pages(
            History {
                workflow: Some(id),
                ..History::default()
            },
            usize::MAX,
        )?;
        runs.reverse();

        let due = runs.first().map(|run| run.due);
        if self.json {
            self.screen
                .json(&json!({ "id": id, "due": due, "runs": runs }))?;
            return Ok(0);
        }
        let due = due.map_or(String::new(), |due| {
            format!(", due at {}", self.screen.time(due))
        });
        self.screen
            .line(cell(STRONG, format_args!("workflow run {id}{due}")))?;
        let step = |(branch, run): (String, &Run)| {
            let [id, _, _, outcome, took, note] = row(&self.screen, run);
            [
                plain(format_args!("{branch}{}", run.job)),
                id,
                outcome,
                took,
                note,
            ]
        };
        let rows: Vec<_> = tree(&runs).into_iter().map(step).collect();
        self.screen
            .table(Some(["STEP", "RUN", "OUTCOME", "TOOK", "NOTE"]), rows)?;
        Ok(0)
    }
}

/// Each run with the lines that lead to it. Another try at a step stands beside the first, and a
/// join under the step that ended last.
fn tree(runs: &[Run]) -> Vec<(String, &Run)> {
    let (mut above, mut below) = (
        BTreeMap::<RunId, (&Run, Option<RunId>)>::new(),
        BTreeMap::<Option<RunId>, Vec<&Run>>::new(),
    );
    for run in runs {
        let parent = run
            .parent
            .and_then(|id| above.get(&id))
            .and_then(|(parent, its)| {
                if parent.job == run.job {
                    *its
                } else {
                    Some(parent.id)
                }
            });
        above.insert(run.id, (run, parent));
        below.entry(parent).or_default().push(run);
    }

    let last: BTreeSet<RunId> = below
        .values()
        .filter_map(|runs| Some(runs.last()?.id))
        .collect();
    let children = |parent, stem: String| {
        below
            .get(&parent)
            .into_iter()
            .flatten()
            .rev()
            .map(move |run| (stem.clone(), *run))
    };
    let (mut lines, mut unvisited) = (Vec::new(), Vec::from_iter(children(None, String::new())));
    while let Some((stem, run)) = unvisited.pop() {
        let (fork, onward) = match (above[&run.id].1, last.contains(&run.id)) {
            (None, _) => ("", ""),
            (_, true) => ("└─ ", "   "),
            (_, false) => ("├─ ", "│  "),
        };
        unvisited.extend(children(
            Some(run.id),
            stem.chars()
                .chain(onward.chars())
                .take(MAX_INDENT)
                .collect(),
        ));
        lines.push((stem + fork, run));
    }
    lines
}
