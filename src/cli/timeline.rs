//! A forecast as a picture, and what piles up in it.

use std::collections::BTreeMap;

use super::Session;
use super::history::row;
use super::screen::{FAINT, STRONG, cell, plain, roughly};
use crate::job::{self, JobName, Run};
use crate::schedule::Timestamp;
use crate::text::counted;

const CELLS: usize = 48;
/// Runs at once that are worth a word.
const CROWD: usize = 3;
/// Of each kind.
const MAX_PILE_UPS: usize = 10;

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
        lanes: &BTreeMap<JobName, Vec<&Run>>,
        from: Timestamp,
        until: Timestamp,
    ) -> std::io::Result<()> {
        let width = until.since(from).max(Timestamp::TICK);
        let index = |time: Timestamp| {
            ((time.since(from).as_micros() * CELLS as u128 / width.as_micros()) as usize)
                .min(CELLS - 1)
        };
        let lane = |(name, runs): (&JobName, &Vec<&Run>)| {
            // Of several things in one cell, the later mark in this list shows.
            const MARKS: [char; 5] = ['·', '-', '█', '░', '✗'];
            let mut cells = [0; CELLS];
            let mut draw = |first, last: Timestamp, mark: usize| {
                cells[index(first)..=index((last - Timestamp::TICK).max(first))]
                    .iter_mut()
                    .for_each(|cell| *cell = mark.max(*cell))
            };
            for run in runs {
                match (run.started, run.outcome) {
                    (Some(started), outcome) => draw(
                        started,
                        run.ended.unwrap_or(until),
                        if outcome.is_trouble() { 4 } else { 2 },
                    ),
                    (None, job::Outcome::Queued) => {}
                    (None, _) => draw(run.due, run.last_due.unwrap_or(run.due), 1),
                }
                if let Some(queued) = run.queued.filter(|queued| {
                    run.started
                        .map_or(!run.outcome.is_final(), |started| started > *queued)
                }) {
                    draw(queued, run.started.unwrap_or(until), 3);
                }
            }
            [
                cell(STRONG, name),
                plain(String::from_iter(cells.map(|mark| MARKS[mark]))),
                plain(runs.iter().filter(|run| run.started.is_some()).count()),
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

    pub(super) fn pile_ups(
        &self,
        rows: &[Run],
        lanes: &BTreeMap<JobName, Vec<&Run>>,
        until: Timestamp,
    ) -> Vec<String> {
        let spans = || {
            rows.iter()
                .filter_map(|run| Some((run.started?, run.ended.unwrap_or(until), &run.job)))
        };
        let mut edges: Vec<(Timestamp, isize)> = spans()
            .flat_map(|(start, end, _)| [(start, 1), (end, -1)])
            .collect();
        edges.sort_unstable();
        let levels = edges.iter().scan(0, |level, (time, step)| {
            *level += step;
            Some((*level, std::cmp::Reverse(*time)))
        });
        let peak = levels
            .max()
            .filter(|(level, _)| *level >= CROWD as isize)
            .map(|(level, std::cmp::Reverse(time))| {
                let names: Vec<&str> = spans()
                    .filter(|(start, end, _)| (*start..*end).contains(&time))
                    .map(|(.., job)| &**job)
                    .take(6)
                    .collect();
                format!(
                    "{level} runs go at once at {}: {}{}",
                    self.screen.time(time),
                    names.join(", "),
                    if level > 6 { ", …" } else { "" }
                )
            });

        let overlaps = lanes.iter().filter_map(|(name, runs)| {
            let is_crowded_out = |run: &&&Run| {
                run.outcome == job::Outcome::Skipped
                    && ["still going", "is full", "its ttl"].iter().any(|why| {
                        run.reason
                            .as_ref()
                            .is_some_and(|reason| reason.contains(why))
                    })
            };
            let count: u64 = runs
                .iter()
                .filter(is_crowded_out)
                .map(|run| run.count)
                .sum();
            (count > 0).then(|| {
                format!(
                    "{name} loses {} to runs that have not ended",
                    counted(count, "due time")
                )
            })
        });
        let waits = lanes.iter().filter_map(|(name, runs)| {
            let waits = runs.iter().filter(|run| {
                run.attempt == 1 && (run.started.is_some() || !run.outcome.is_final())
            });
            let longest = waits
                .filter_map(|run| Some(run.started.unwrap_or(until).since(run.queued?)))
                .max()
                .filter(|wait| wait.as_secs() > 0)?;
            Some(format!(
                "{name} waits up to {} for its turn",
                roughly(longest)
            ))
        });
        let collisions = lanes.iter().filter_map(|(name, runs)| {
            let started: Vec<_> = runs.iter().filter(|run| run.started.is_some()).collect();
            let cut_short = started
                .iter()
                .filter(|run| run.outcome == job::Outcome::Cancelled)
                .count();
            let beside = started
                .windows(2)
                .filter(|pair| pair[0].ended.or(Some(until)) > pair[1].started)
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
