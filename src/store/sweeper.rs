//! When the history is due for a sweep: as it ages, and as it grows.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::output::disk_bytes;
use crate::config::Retention;
use crate::job::RunId;

/// How often the output of runs that are going is measured.
const LIVE_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Sweeper {
    output: PathBuf,
    /// The history's age counter at `opened`.
    age: u64,
    opened: Instant,
    /// `None` until the host settings are known, and nothing is swept before.
    retention: Option<Retention>,
    next_sweep: Instant,
    growth: u64,
    /// With the size of their output when last measured.
    going: BTreeMap<RunId, u64>,
    next_measure: Instant,
    pub is_busy: bool,
}

impl Sweeper {
    pub fn new(output: PathBuf, age: u64) -> Self {
        let now = Instant::now();
        Self {
            output,
            age,
            opened: now,
            retention: None,
            next_sweep: now,
            growth: 0,
            going: BTreeMap::new(),
            next_measure: now,
            is_busy: false,
        }
    }

    pub fn age(&self) -> u64 {
        self.age + self.opened.elapsed().as_secs()
    }

    pub fn set_retention(&mut self, retention: Retention) {
        if self.retention.replace(retention) != Some(retention) {
            self.next_sweep = Instant::now();
        }
    }

    pub fn try_again_soon(&mut self) {
        self.next_sweep = self.next_sweep.min(Instant::now() + LIVE_INTERVAL);
    }

    pub fn started(&mut self, id: RunId) {
        if self.going.is_empty() {
            self.next_measure = Instant::now() + LIVE_INTERVAL;
        }
        self.going.insert(id, 0);
    }

    pub fn ended(&mut self, id: RunId) {
        self.going.remove(&id);
    }

    pub fn grown_by(&mut self, bytes: u64) {
        self.growth += bytes;
    }

    /// How long until [`Self::take_turn`] may have something to say.
    pub fn patience(&self) -> Duration {
        if self.retention.is_none() || self.is_busy {
            return Duration::MAX;
        }
        let next = if self.going.is_empty() {
            self.next_sweep
        } else {
            self.next_sweep.min(self.next_measure)
        };
        next.saturating_duration_since(Instant::now())
    }

    /// The limits to sweep by, if it is time.
    pub fn take_turn(&mut self) -> Option<Retention> {
        let (now, retention) = (Instant::now(), self.retention.filter(|_| !self.is_busy)?);
        if self.next_measure <= now {
            self.next_measure = now + LIVE_INTERVAL;
            for (id, known) in &mut self.going {
                let measured = disk_bytes(&self.output, id.0);
                self.growth += measured.saturating_sub(std::mem::replace(known, measured));
            }
        }
        if now < self.next_sweep && self.growth <= retention.max_size.0 / 20 {
            return None;
        }

        self.next_sweep =
            now + (retention.keep.0 / 10).clamp(Duration::from_secs(1), Duration::from_secs(3600));
        self.growth = 0;
        Some(retention)
    }
}
