//! Which new line takes the place of which old one. An edited line is a new job, with a new name.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::Hash;

use serde::{Deserialize, Serialize};

use crate::job::{Definitions, JobName};
use crate::text::Text;

/// What tells which line an edited one was.
#[derive(Clone, Serialize, Deserialize)]
struct Line {
    name: JobName,
    command: Option<Text>,
    variables_hash: Option<u64>,
    last_assignment_hash: Option<u64>,
}

fn lines(table: &Definitions) -> Vec<Line> {
    let lines = table.iter().map(|job| Line {
        name: job.name().clone(),
        command: job.command().map(|command| command.text()),
        variables_hash: job.layer().cron.as_ref().map(|line| line.variables_hash),
        last_assignment_hash: job
            .layer()
            .cron
            .as_ref()
            .map(|line| line.last_assignment_hash),
    });
    lines.collect()
}

/// A line that is in only one version of a table, and the nearest line above it that is in both.
type Odd<'a> = (&'a Line, Option<&'a JobName>);

/// How many lines of one table are remembered while it has bad lines.
const MAX_MISSING: usize = 10_000;

/// One table from version to version. Stored as JSON while it misses lines.
#[derive(Default, Serialize, Deserialize)]
pub struct Succession {
    /// Lines that went while the table had bad lines, and so may come back when those are mended.
    missing: Vec<Line>,
}

impl Succession {
    /// Pairs of an old and a new name: lines with the same command, and then lines in the same place.
    pub fn next(
        &mut self,
        old: &Definitions,
        new: &Definitions,
        has_bad_lines: bool,
    ) -> Vec<(JobName, JobName)> {
        let (old, new) = (&lines(old), &lines(new));
        let (mut gone, mut added) = (odd_lines(old, new), odd_lines(new, old));
        let earlier = std::mem::take(&mut self.missing);
        let mut missing = odd_lines(&earlier, new);
        // A line that is back as it was has its own state.
        let names: HashSet<&JobName> = earlier.iter().map(|job| &job.name).collect();
        added.retain(|(job, _)| !names.contains(&job.name));

        let mut pairs = pair_by_command(&mut gone, &mut added);
        pairs.extend(pair_by_command(&mut missing, &mut added));
        if has_bad_lines {
            let lines = gone.iter().chain(&missing).take(MAX_MISSING);
            self.missing = lines.map(|(job, _)| Line::clone(job)).collect();
        }
        pairs.extend(pair_by(&mut gone, &mut added, |(_, above)| above));
        pairs
    }

    pub fn misses_lines(&self) -> bool {
        !self.missing.is_empty()
    }
}

/// Of several lines with one command, those under the same variables belong together.
fn pair_by_command<'a>(
    gone: &mut Vec<Odd<'a>>,
    added: &mut Vec<Odd<'a>>,
) -> Vec<(JobName, JobName)> {
    let mut pairs = pair_by(gone, added, |(job, _)| (&job.command, job.variables_hash));
    pairs.extend(pair_by(gone, added, |(job, _)| {
        (&job.command, job.last_assignment_hash)
    }));
    pairs.extend(pair_by(gone, added, |(job, _)| &job.command));
    pairs
}

fn odd_lines<'a>(these: &'a [Line], others: &[Line]) -> Vec<Odd<'a>> {
    let (common, mut above): (HashSet<&JobName>, _) =
        (others.iter().map(|job| &job.name).collect(), None);
    let odd = |job: &'a Line| {
        above = if common.contains(&job.name) {
            Some(&job.name)
        } else {
            above
        };
        (above != Some(&job.name)).then_some((job, above))
    };
    these.iter().filter_map(odd).collect()
}

/// Takes the pairs with equal keys, in order, out of both lists.
fn pair_by<'a, K: Hash + Eq>(
    gone: &mut Vec<Odd<'a>>,
    added: &mut Vec<Odd<'a>>,
    key: fn(Odd<'a>) -> K,
) -> Vec<(JobName, JobName)> {
    let mut waiting = HashMap::<K, VecDeque<&JobName>>::new();
    gone.iter()
        .for_each(|odd| waiting.entry(key(*odd)).or_default().push_back(&odd.0.name));

    let mut pairs = Vec::new();
    added.retain(|odd| {
        let old = waiting.get_mut(&key(*odd)).and_then(VecDeque::pop_front);
        pairs.extend(old.map(|old| (old.clone(), odd.0.name.clone())));
        old.is_none()
    });
    let paired: HashSet<&JobName> = pairs.iter().map(|(old, _)| old).collect();
    gone.retain(|(job, _)| !paired.contains(&job.name));
    pairs
}
