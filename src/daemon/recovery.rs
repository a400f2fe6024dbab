//! The runs that the last daemon left open.
//!
//! | Left behind | Meaning |
//! |---|---|
//! | a last word in the control state | it only has to reach the history |
//! | a waiting run with no record of a start | it waits on |
//! | a record with a result | it ended while no daemon ran |
//! | a record of this boot, started | it is going, or its keeper died: adopt it |
//! | a record of this boot, not started | revoke it; its due time is still open |
//! | a record of another boot, or an intent alone | it may have started: lost |

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::rc::Rc;

use super::Daemon;
use super::conclusion::conclude;
use crate::engine::Inherited;
use crate::job::{Cause, Job, Outcome, Run, RunId};
use crate::keeper::{Entry, Record};
use crate::layout::Layout;
use crate::schedule::Timestamp;
use crate::store::{self, Row, Write};

pub(super) enum Found {
    Settled(Row),
    Ended(Run),
    Going(Run, Record),
    Unstarted(Run),
    Waiting(Run),
    /// A record that says nothing, or that has been dealt with already.
    Void(RunId),
}

impl Found {
    pub fn id(&self) -> RunId {
        match self {
            Self::Settled(Row { run, .. })
            | Self::Ended(run)
            | Self::Going(run, _)
            | Self::Unstarted(run)
            | Self::Waiting(run) => run.id,
            Self::Void(id) => *id,
        }
    }
}

pub(super) fn find(
    layout: &Layout,
    boot: &str,
    now: Timestamp,
    mut open: BTreeMap<RunId, Row>,
) -> Vec<Found> {
    let recorded = [layout.records(), layout.results()]
        .into_iter()
        .flat_map(|folder| store::numbered_files(&folder));
    let ids: BTreeSet<RunId> = recorded.map(RunId).chain(open.keys().copied()).collect();
    ids.into_iter()
        .map(|id| judge(layout, boot, now, id, open.remove(&id)))
        .collect()
}

fn judge(layout: &Layout, boot: &str, now: Timestamp, id: RunId, open: Option<Row>) -> Found {
    let lost = |run: Run| {
        run.with_outcome(
            Outcome::Lost,
            "the host went down while it was running or about to start",
        )
    };
    let read = |folder: std::path::PathBuf| {
        let path = folder.join(id.to_string());
        let record = Record::open(&path)
            .or_else(|_| fs::File::open(&path).map(Record::from))
            .ok()?;
        Some((record.header::<Run>().ok()?, record))
    };
    // The copy is made first, so it has a result whenever the record does.
    let copy = read(layout.results()).filter(|(_, copy)| copy.status().ending.is_some());

    let waiting = open
        .as_ref()
        .filter(|row| row.waiting)
        .map(|row| row.run.clone());
    let (has_intent, ((made_in, run, spec), record)) =
        match (open, copy.or_else(|| read(layout.records()))) {
            (Some(row), _) if row.run.outcome.is_final() => return Found::Settled(row),
            (Some(row), None) if row.waiting => return Found::Waiting(row.run),
            (Some(intent), None) => return Found::Ended(lost(intent.run)),
            (None, None) => return Found::Void(id),
            (intent, Some(recorded)) => (intent.is_some(), recorded),
        };

    if made_in == boot && record.status().started.is_none() {
        let _ = record.append(&Entry::Revoked);
    }
    let status = record.status();
    let started = status.started.map(|start| start.time.into());
    if let Some(run) = waiting.filter(|_| started.is_none() || status.unmet.is_some()) {
        return Found::Waiting(run);
    }
    match status {
        _ if status.ending.is_some() => Found::Ended(conclude(run, &spec, status, now)),
        _ if made_in != boot && (has_intent || started.is_some()) => {
            Found::Ended(lost(Run { started, ..run }))
        }
        _ if started.is_some() => Found::Going(
            Run {
                started,
                outcome: Outcome::Running,
                ..run
            },
            record,
        ),
        // Without an intent it was either withdrawn, or nothing stored since has passed its due time.
        _ if has_intent || run.cause == Cause::Boot => Found::Unstarted(run),
        _ => Found::Void(id),
    }
}

/// Sorts what was found into `inherited`. Returns what to store, and the runs to adopt.
pub(super) fn inherit(
    found: Vec<Found>,
    inherited: &mut Inherited,
) -> (Vec<Write>, Vec<(Run, Record)>) {
    let (mut writes, mut going) = (Vec::new(), Vec::new());
    for found in found {
        match found {
            Found::Waiting(run) => inherited.waiting.push(run),
            Found::Unstarted(run) => inherited.unstarted.push(run),
            Found::Ended(run) => inherited.ended.push(run),
            Found::Going(run, record) => {
                writes.extend([Write::Intent(run.clone()), Write::Started(run.clone())]);
                inherited.going.push(run.clone());
                going.push((run, record));
            }
            Found::Settled(row) => writes.push(Write::Finished(row)),
            Found::Void(id) => writes.push(Write::Withdrawn(id)),
        }
    }
    (writes, going)
}

impl Daemon {
    /// Puts the first jobs in force, with all that the last daemon left.
    pub(super) fn recover(
        self: &Rc<Self>,
        found: Vec<Found>,
        mut inherited: Inherited,
        mut jobs: Vec<Job>,
    ) {
        let (mut writes, going) = inherit(found, &mut inherited);
        // Their ledgers say what becomes of these. One that has not started is given back from there.
        let is_shared = |run: &mut Run| run.id.is_shared();
        writes.extend(
            inherited
                .unstarted
                .extract_if(.., is_shared)
                .map(|run| Write::Withdrawn(run.id)),
        );
        let mut runs = Vec::from_iter(inherited.going.extract_if(.., is_shared));
        store::numbered_files(&self.layout.leases())
            .map(RunId)
            .filter(|id| runs.iter().all(|run| run.id != *id))
            .for_each(|id| self.drop_lease(id));
        runs.extend(inherited.ended.extract_if(.., is_shared));

        going
            .into_iter()
            .for_each(|(run, record)| self.adopt(run, record));
        self.store.write(writes);
        self.decide_for_all(|engines, now| {
            engines.start_sharing(now, &mut jobs, &inherited.jobs, runs);
            inherited.jobs.retain(|job| !job.is_shared());
            engines.local.start(now, inherited, jobs);
        });
    }

    /// For a control state that has gone back to its copy, or has started afresh.
    pub(super) fn store_everything(self: &Rc<Self>) {
        self.decide_for_all(|engines, _| engines.save_everything());
        let intents: Vec<Write> = self
            .runs
            .borrow()
            .values()
            .map(|live| Write::Intent(live.run.clone()))
            .collect();
        let unsent =
            self.outbox.unsent().into_iter().map(|notification| {
                Write::Notification(notification.id, Some(Box::new(notification)))
            });
        self.store.write(
            intents
                .into_iter()
                .chain(unsent)
                .chain([Write::Whole])
                .collect(),
        );
    }
}
