//! Pages as text. Whatever comes from NATS is checked here, before the engine or the store sees it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use crate::job::{
    JobName, JobState, Lease, Letter, Life, Outcome, Page, Run, RunId, SharedState, check_name,
};
use crate::schedule::Timestamp;

const FORMAT: u32 = 1;
/// No count gets this far, so adding to one never overflows, in Rust or in SQLite.
const MOST: u64 = 1 << 52;
/// Counting a job's due times from an earlier date would take long, and no fleet is that old.
const EARLIEST: Timestamp = Timestamp::from_secs(1_700_000_000);

pub(super) enum Fault {
    /// It is of a later format.
    Ahead,
    /// There has been a page with this number.
    Behind(u64),
    Bad(&'static str),
}

#[derive(Deserialize)]
struct Heading {
    format: u32,
    ledger: JobName,
    number: u64,
}

pub(super) fn next(ledger: &JobName, last: u64, author: Life) -> Page {
    Page {
        format: FORMAT,
        ledger: ledger.clone(),
        number: last + 1,
        author,
        ..Page::default()
    }
}

pub(super) fn write(page: &Page) -> Arc<str> {
    serde_json::to_string(page).unwrap_or_default().into()
}

/// `last` is the number of the newest page so far.
pub(super) fn read(text: &str, ledger: &JobName, last: u64) -> Result<Page, Fault> {
    let bad = |why| Err(Fault::Bad(why));
    let page = serde_json::from_str::<Page>(text)
        .ok()
        .filter(|page| page.format == FORMAT);
    let Some(page) = page else {
        return match serde_json::from_str::<Heading>(text) {
            Ok(later)
                if later.format > FORMAT && later.ledger == *ledger && later.number > last =>
            {
                Err(Fault::Ahead)
            }
            _ => bad("it is malformed"),
        };
    };
    match page {
        _ if page.ledger != *ledger => bad("it is about another job"),
        _ if page.number <= last => Err(Fault::Behind(page.number)),
        _ if !is_sound(&page) => bad("no host could have written it"),
        _ => Ok(page),
    }
}

fn is_sound(page: &Page) -> bool {
    let SharedState {
        jobs,
        waiting,
        running,
        stretches,
        ..
    } = &page.state;
    let is_row = |run: &Run| is_sound_run(run) && jobs.contains_key(&run.job);
    let is_leased = |Lease { run, result, .. }: &Lease| {
        let is_its_own = |result: &Run| {
            is_row(result)
                && (result.id, &result.job) == (run.id, &run.job)
                && result.outcome != Outcome::Running
        };
        run.outcome == Outcome::Running
            && run.host.is_some()
            && result.as_deref().is_none_or(is_its_own)
    };
    let mut ids = BTreeSet::new();
    page.number < MOST
        && jobs
            .iter()
            .all(|(name, state)| check_name(name).is_ok() && is_sound_state(name, state))
        && page
            .state
            .active()
            .all(|run| is_row(run) && ids.insert(run.id))
        && waiting
            .iter()
            .all(|run| run.outcome == Outcome::Queued && run.host.is_none())
        && running.iter().all(is_leased)
        && page
            .rows
            .iter()
            .chain(&page.counted)
            .chain(stretches)
            .all(|run| is_row(run) && run.outcome.is_final())
        && page.state.flows.keys().all(|id| id.is_shared())
        && page
            .state
            .flows
            .values()
            .flat_map(|flow| flow.steps.values().flatten())
            .all(|(_, id)| id.is_shared())
        && page.changes.iter().all(|change| change.owner.is_none())
}

fn is_sound_run(run: &Run) -> bool {
    let mut ids = [Some(run.id), run.workflow, run.parent, run.retry]
        .into_iter()
        .flatten();
    let mut counts = [Some(run.count), run.peak_memory_bytes, run.output_bytes]
        .into_iter()
        .flatten();
    ids.all(RunId::is_shared)
        && counts.all(|count| count < MOST)
        && run.attempt > 0
        && run.owner.is_none()
        && run.cpu_seconds.is_none_or(is_a_duration)
        && run
            .host
            .as_deref()
            .is_none_or(|host| check_name(host).is_ok())
}

fn is_a_duration(seconds: f64) -> bool {
    (0.0..1e12).contains(&seconds)
}

fn is_sound_state(name: &JobName, state: &JobState) -> bool {
    let more = &state.more;
    let is_sound_letter = |letter: &Letter| {
        is_sound_run(&letter.run)
            && letter.run.job == *name
            && (letter.earlier.len() as u64 + 1..MOST).contains(&letter.count)
            && letter
                .earlier
                .iter()
                .all(|run| run.id.is_shared() && run.workflow.is_none_or(RunId::is_shared))
    };
    (state.mark >= EARLIEST || state.placement == 0)
        && [more.runs, more.unlisted.success, more.unlisted.skipped]
            .iter()
            .all(|count| *count < MOST)
        && more.letters.iter().all(is_sound_letter)
        && more.keys.iter().all(|key| key.run.is_shared())
        && state
            .last
            .as_ref()
            .and_then(|last| last.typical_seconds)
            .is_none_or(is_a_duration)
}

pub(super) fn highest_id(page: &Page) -> RunId {
    let lasts = page
        .state
        .jobs
        .values()
        .filter_map(|state| Some(state.last.as_ref()?.id));
    let rows = page
        .state
        .active()
        .chain(&page.rows)
        .chain(&page.counted)
        .map(|run| run.id);
    rows.chain(lasts)
        .filter(|id| id.is_shared())
        .max()
        .unwrap_or(RunId(0))
}

/// Whether the others have to hear of it. Hosts can differ on why a run waits, so that does not count.
pub(super) fn is_news(page: &Page, before: &SharedState) -> bool {
    let waiting = |state: &SharedState| {
        Vec::from_iter(state.waiting.iter().map(|run| (run.id, run.not_before)))
    };
    let running = |state: &SharedState| {
        Vec::from_iter(state.running.iter().map(|lease| {
            (
                lease.run.clone(),
                lease.cancel.clone(),
                lease.result.is_some(),
            )
        }))
    };
    let after = &page.state;
    page.renews
        || !(page.rows.is_empty() && page.counted.is_empty() && page.changes.is_empty())
        || (&after.jobs, &after.fitted, &after.flows)
            != (&before.jobs, &before.fitted, &before.flows)
        || waiting(after) != waiting(before)
        || running(after) != running(before)
}
