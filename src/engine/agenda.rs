//! When each job's next due time is to be judged, and when to start preparing for it.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::job::JobName;
use crate::schedule::Timestamp;

/// How long before its due time a lone run is prepared.
const LEAD: Duration = Duration::from_millis(500);
/// What each run that has to be prepared before another adds to that one's lead.
const LEAD_PER_RUN: Duration = Duration::from_millis(4);
/// How long before its due time a prepared run is told to go. Its process sleeps the rest, so the
/// start waits for one timer and for nothing that the daemon does.
const HEAD_START: Duration = Duration::from_millis(20);
/// What each run that is near adds to that, since each has to be told.
const HEAD_START_PER_RUN: Duration = Duration::from_micros(40);
pub(super) const LONGEST_HEAD_START: Duration = Duration::from_millis(100);
const LOOK_AHEAD: u32 = 2000;
/// Runs prepared in one go. They share one sync, and hold up the event loop together.
const BATCH: usize = 64;

type Entry = (Timestamp, JobName);

#[derive(Default)]
pub(super) struct Agenda {
    far: BTreeSet<Entry>,
    /// Those whose moment to be prepared has come.
    near: BTreeSet<Entry>,
}

impl Agenda {
    pub fn reschedule(&mut self, name: &JobName, old: Option<Timestamp>, new: Option<Timestamp>) {
        if let Some(entry) = old.map(|due| (due, name.clone())) {
            _ = self.near.remove(&entry) || self.far.remove(&entry);
        }
        self.far.extend(new.map(|due| (due, name.clone())));
    }

    pub fn compact(&mut self) {
        self.far = std::mem::take(&mut self.far).into_iter().collect();
    }

    pub fn first(&self) -> Option<&Entry> {
        self.near.first().into_iter().chain(self.far.first()).min()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        merged(self.near.iter(), self.far.iter(), |entry| *entry)
    }

    fn head_start(&self) -> Duration {
        let others = self.near.len().saturating_sub(1) as u32;
        (HEAD_START + HEAD_START_PER_RUN * others).min(LONGEST_HEAD_START)
    }

    /// The near entries whose head start has begun.
    pub fn imminent(&self, now: Timestamp) -> Vec<Entry> {
        let horizon = now + self.head_start();
        self.near
            .iter()
            .take_while(|(due, _)| *due <= horizon)
            .cloned()
            .collect()
    }

    /// Those that are imminent and still here were not prepared, and are judged at their due time.
    pub fn next_wake(&self, now: Timestamp) -> Option<Timestamp> {
        let early = self.head_start();
        let head_start = self
            .near
            .iter()
            .map(|(due, _)| *due - early)
            .find(|start| *start > now);
        let due = self
            .near
            .first()
            .map(|(due, _)| *due)
            .into_iter()
            .chain(head_start)
            .min();
        due.into_iter()
            .chain(self.next_batch().map(|(start, _)| start))
            .min()
    }

    /// The entries to prepare now.
    pub fn take_near(&mut self, now: Timestamp) -> Vec<Entry> {
        let size = self
            .next_batch()
            .filter(|(start, _)| *start <= now)
            .map_or(0, |(_, size)| size.min(BATCH));
        let batch: Vec<Entry> = (0..size).filter_map(|_| self.far.pop_first()).collect();
        self.near.extend(batch.iter().cloned());
        batch
    }

    /// The latest time at which preparing, in order, can begin and leave each run its lead; and how
    /// many entries lead up to the one that is tightest.
    fn next_batch(&self) -> Option<(Timestamp, usize)> {
        let horizon = self.far.first()?.0 + LEAD_PER_RUN * LOOK_AHEAD;
        let coming = self
            .far
            .iter()
            .take_while(|(due, _)| *due <= horizon)
            .zip(0..LOOK_AHEAD);
        coming
            .map(|((due, _), ahead)| (*due - (LEAD + LEAD_PER_RUN * ahead), ahead as usize + 1))
            .min()
    }
}

/// Two sorted series as one.
pub(super) fn merged<T, K: Ord>(
    one: impl Iterator<Item = T>,
    other: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = T> {
    let (mut one, mut other) = (one.peekable(), other.peekable());
    std::iter::from_fn(move || {
        one.next_if(|one| other.peek().is_none_or(|other| key(one) <= key(other)))
            .or_else(|| other.next())
    })
}
