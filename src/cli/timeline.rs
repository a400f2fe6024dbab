//! A forecast as a picture, and what piles up in it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Session;
use super::history::row;
use super::screen::{FAINT, STRONG, cell, plain, roughly};
use crate::job::{JobName, Outcome, Run};
use crate::schedule::Timestamp;
use crate::text::counted;

const CELLS: usize = 48;
/// Runs at once that are worth a word.
const CROWD: usize = 3;
/// Of each kind.
const MAX_PILE_UPS: usize = 10;

/// Of several things in one cell, the later one here shows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Mark {
    Nothing,
    Skipped,
    Ran,
    Replaced,
    Waited,
    Failed,
}

#[derive(Clone, Copy)]
struct Bar {
    first: Timestamp,
    last: Timestamp,
    mark: Mark,
}

/// What is drawn and said of one job's rows.
#[derive(Default)]
pub(super) struct Lane {
    bars: Vec<Bar>,
    /// Due times that were left out for other runs.
    crowded_out: u64,
    /// Of first attempts that start or are still waiting.
    waits: Vec<(Timestamp, Option<Timestamp>)>,
}

pub(super) type Lanes = BTreeMap<JobName, Lane>;

impl Lane {
    pub fn add(&mut self, run: &Run) {
        let mut draw = |first, last: Option<_>, mark| {
            self.bars.push(Bar {
                first,
                last: last.unwrap_or(Timestamp::MAX),
                mark,
            })
        };
        match (run.started, run.outcome) {
            (Some(started), outcome) if outcome.is_trouble() => {
                draw(started, run.ended, Mark::Failed)
            }
            (Some(started), Outcome::Cancelled) => draw(started, run.ended, Mark::Replaced),
            (Some(started), _) => draw(started, run.ended, Mark::Ran),
            (None, Outcome::Queued) => {}
            (None, _) => draw(run.due, run.last_due.or(Some(run.due)), Mark::Skipped),
        }
        if let Some(queued) = run.queued.filter(|queued| {
            run.started
                .map_or(!run.outcome.is_final(), |started| started > *queued)
        }) {
            draw(queued, run.started, Mark::Waited);
            self.waits
                .extend((run.attempt == 1).then_some((queued, run.started)));
        }

        let is_crowding = |reason: &String| {
            ["still going", "is full", "its ttl"]
                .iter()
                .any(|why| reason.contains(why))
        };
        if run.outcome == Outcome::Skipped && run.reason.as_ref().is_some_and(is_crowding) {
            self.crowded_out += run.count;
        }
    }

    /// Call this after the last row.
    pub fn end_at(&mut self, end: Timestamp) {
        self.bars.retain(|bar| bar.first <= end);
        self.bars
            .iter_mut()
            .for_each(|bar| bar.last = bar.last.min(end));
        self.bars.sort_by_key(|bar| bar.first);
        self.waits
            .iter_mut()
            .for_each(|(_, started)| *started = started.or(Some(end)));
    }

    fn runs(&self) -> impl Iterator<Item = &Bar> + Clone {
        self.bars
            .iter()
            .filter(|bar| matches!(bar.mark, Mark::Ran | Mark::Replaced | Mark::Failed))
    }
}

/// The most runs that go at once, and when they first do.
fn peak(lanes: &Lanes) -> Option<(usize, Timestamp)> {
    let (mut starts, mut ends): (Vec<_>, Vec<_>) = lanes
        .values()
        .flat_map(Lane::runs)
        .map(|run| (run.first, run.last))
        .unzip();
    starts.sort_unstable();
    ends.sort_unstable();
    let mut ended = 0;
    let levels = starts.iter().zip(1usize..).map(|(start, begun)| {
        ended += ends[ended..].iter().take_while(|end| *end <= start).count();
        (begun.saturating_sub(ended), Reverse(*start))
    });
    levels.max().map(|(level, Reverse(time))| (level, time))
}

impl Session {
    /// With the offset, since a forecast is how people try out a clock change.
    pub(super) fn forecast_row(&self, run: &Run) -> [super::screen::Cell; 5] {
        let [_, job, _, outcome, _, note] = row(&self.screen, run);
        let local = |time| self.screen.zone().local(time);
        [
            plain(local(run.due).format("%a %F %T %:z")),
            job,
            super::screen::or_dash(run.started.map(|started| local(started).format("%T"))),
            outcome,
            note,
        ]
    }

    pub(super) fn timeline(
        &mut self,
        lanes: &Lanes,
        from: Timestamp,
        until: Timestamp,
    ) -> std::io::Result<()> {
        let width = until.since(from).max(Timestamp::TICK);
        let index = |time: Timestamp| {
            ((time.since(from).as_micros() * CELLS as u128 / width.as_micros()) as usize)
                .min(CELLS - 1)
        };
        let lane = |(name, lane): (&JobName, &Lane)| {
            let mut cells = [Mark::Nothing; CELLS];
            for &Bar { first, last, mark } in &lane.bars {
                cells[index(first)..=index((last - Timestamp::TICK).max(first))]
                    .iter_mut()
                    .for_each(|cell| *cell = mark.max(*cell));
            }
            let sign = |mark| match mark {
                Mark::Nothing => '·',
                Mark::Skipped => '-',
                Mark::Ran | Mark::Replaced => '█',
                Mark::Waited => '░',
                Mark::Failed => '✗',
            };
            [
                cell(STRONG, name),
                plain(String::from_iter(cells.map(sign))),
                plain(lane.runs().count()),
            ]
        };

        let (first, last) = (
            self.screen.time(from).to_string(),
            self.screen.time(until).to_string(),
        );
        let axis = format!("{first}{last:>0$}", CELLS - first.len());
        self.screen
            .table(Some(["JOB", &axis, "RUNS"]), lanes.iter().map(lane))?;
        self.screen.line(cell(
            FAINT,
            format_args!(
                "\u{2588} running  ░ waiting  - skipped  ✗ failed  (each is {})",
                roughly(width / CELLS as u32)
            ),
        ))
    }

    pub(super) fn pile_ups(&self, lanes: &Lanes) -> Vec<String> {
        let peak = peak(lanes)
            .filter(|(level, _)| *level >= CROWD)
            .map(|(level, time)| {
                let going = lanes.iter().flat_map(|(name, lane)| {
                    lane.runs()
                        .filter(|run| (run.first..run.last).contains(&time))
                        .map(|_| &**name)
                });
                let names: Vec<&str> = going.take(6).collect();
                format!(
                    "{level} runs go at once at {}: {}{}",
                    self.screen.time(time),
                    names.join(", "),
                    if level > 6 { ", …" } else { "" }
                )
            });
        let overlaps = lanes
            .iter()
            .filter(|(_, lane)| lane.crowded_out > 0)
            .map(|(name, lane)| {
                format!(
                    "{name} loses {} to runs that have not ended",
                    counted(lane.crowded_out, "due time")
                )
            });
        let waits = lanes.iter().filter_map(|(name, lane)| {
            let waits = lane
                .waits
                .iter()
                .filter_map(|(queued, started)| Some(started.as_ref()?.since(*queued)));
            let longest = waits.max().filter(|wait| wait.as_secs() > 0)?;
            Some(format!(
                "{name} waits up to {} for its turn",
                roughly(longest)
            ))
        });
        let collisions = lanes.iter().filter_map(|(name, lane)| {
            let cut_short = lane.runs().filter(|run| run.mark == Mark::Replaced).count();
            let beside = lane
                .runs()
                .zip(lane.runs().skip(1))
                .filter(|(before, run)| before.last > run.first)
                .count();
            match (cut_short, beside) {
                (0, 0) => None,
                (0, _) => Some(format!(
                    "{name} starts {} while the one before is still going",
                    counted(beside, "run")
                )),
                _ => Some(format!(
                    "{name} has {} replaced before the end",
                    counted(cut_short, "run")
                )),
            }
        });
        peak.into_iter()
            .chain(collisions.take(MAX_PILE_UPS))
            .chain(overlaps.take(MAX_PILE_UPS))
            .chain(waits.take(MAX_PILE_UPS))
            .collect()
    }
}
