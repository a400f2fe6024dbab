//! The six digits that end a line's name, and what tells identical lines apart.

use std::collections::{HashMap, HashSet};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::text::Text;

/// Hashes of the assignments above a line.
#[derive(Clone, Copy, Default)]
pub(super) struct Assignments {
    /// Of the variables as they stand, in whatever order they were set.
    pub all: u64,
    /// Of the nearest assignments that have no job between them.
    pub block: u64,
    pub last: u64,
    has_job: bool,
}

impl Assignments {
    pub fn add(&mut self, name: &[u8], value: &[u8], replaced: Option<Text>) {
        let hash = |value: &[u8]| xxh3_64_with_seed(value, xxh3_64(name));
        self.last = hash(value);
        self.all ^= self.last ^ replaced.map_or(0, |old| hash(old.as_bytes()));
        if std::mem::take(&mut self.has_job) {
            self.block = 0;
        }
        self.block = self.block.wrapping_add(self.last);
    }

    pub fn at_job(&mut self) -> Self {
        self.has_job = true;
        *self
    }
}

pub(super) struct Names {
    /// The lines that stand under more than one block of assignments.
    twins: HashSet<u64>,
    repeats: HashMap<u64, u64>,
    taken: HashSet<u64>,
}

impl Names {
    /// Takes the hash of each line of a table, with that of its block.
    pub fn among(lines: impl Iterator<Item = (u64, u64)>) -> Self {
        let mut first_blocks = HashMap::new();
        let twins =
            lines.filter(|(line, block)| first_blocks.entry(*line).or_insert(*block) != block);
        Self {
            twins: twins.map(|(line, _)| line).collect(),
            repeats: HashMap::new(),
            taken: HashSet::new(),
        }
    }

    /// Identical lines under different assignments do different things, so neither may come by the
    /// other's name. Other identical lines, and the rare two that share six digits, go by order.
    pub fn next(&mut self, line: u64, block: u64) -> u64 {
        let hash = match self.twins.contains(&line) {
            true => xxh3_64_with_seed(&block.to_le_bytes(), line),
            false => line,
        };
        let repeat = self.repeats.entry(hash).or_default();
        loop {
            *repeat += 1;
            let suffix = xxh3_64_with_seed(&hash.to_le_bytes(), *repeat) & 0xff_ffff;
            if self.taken.insert(suffix) {
                return suffix;
            }
        }
    }
}
