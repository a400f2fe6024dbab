//! Methods that look ahead: the forecast, and the timeline around the present.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::sync::Semaphore;

use super::selection::{Selection, visible_jobs};
use crate::daemon::Daemon;
use crate::daemon::scheduler::now;
use crate::engine::{self, JobView, Standing, USUAL_DURATION};
use crate::job::{JobName, Outcome, Run};
use crate::protocol::*;
use crate::schedule::Timestamp;
use crate::store::Filter;

const DAY: Duration = Duration::from_secs(86_400);
const LONGEST: Duration = Duration::from_secs(366 * 86_400);
/// How many runs are played through, which includes those of other jobs in the same pool or workflow.
const MAX_PLAYED: u64 = 20_000;
/// A forecast takes a core, and a second copy of the jobs' state.
static TURN: Semaphore = Semaphore::const_new(1);
static QUEUE: Semaphore = Semaphore::const_new(4);

const MAX_LANES: usize = 100;
const CELLS: u32 = 144;
const ROWS_OF_A_LANE: usize = 1500;

fn range(from: Timestamp, until: Option<Timestamp>) -> Result<(Timestamp, Timestamp), Error> {
    let until = until.unwrap_or(from + DAY);
    let is_sound = from >= Timestamp::default()
        && until > from
        && until.since(from) <= LONGEST
        && until < Timestamp::from_secs(1 << 33);
    is_sound.then_some((from, until)).ok_or_else(|| {
        Error::invalid(
            "the range has to end after it begins, within 366 days, between 1970 and 2242",
        )
    })
}

fn typical(view: &JobView<'_>) -> Option<Duration> {
    Duration::try_from_secs_f64(view.state.last.as_ref()?.typical_seconds?).ok()
}

impl Daemon {
    pub(super) async fn forecast(
        &self,
        caller: &Caller,
        call: Forecast,
    ) -> Result<ForecastReply, Error> {
        let (from, until) = range(call.from.unwrap_or(now().wall), call.until)?;
        let names = self.select_if_any(caller, &Selection::from((call.jobs, call.tags)))?;
        let place = QUEUE.try_acquire().map_err(|_| Error::Full {
            message: "too many forecasts are being made; try again".into(),
        })?;
        let turn = (place, TURN.acquire().await);
        let (limit, limits) = (
            call.limit.unwrap_or(PAGE).min(PAGE),
            self.loaded.borrow().host.limits(),
        );

        let (shown, jobs, standings, durations) = {
            let engine = self.engine.borrow();
            let shown: BTreeSet<JobName> = names.unwrap_or_else(|| {
                visible_jobs(&engine, caller)
                    .map(|view| view.job.name().clone())
                    .collect()
            });
            let standings: HashMap<JobName, Standing> = engine
                .jobs()
                .filter_map(|view| Some((view.standing()?, view.job.name())))
                .map(|(standing, name)| (name.clone(), standing))
                .collect();
            let durations: HashMap<JobName, Duration> = engine
                .jobs()
                .filter_map(|view| Some((typical(&view)?, view.job.name())))
                .map(|(time, name)| (name.clone(), time))
                .collect();
            (
                shown,
                Vec::from_iter(engine.jobs().map(|view| view.job.clone())),
                standings,
                durations,
            )
        };
        let play = move || {
            let assume =
                |name: &JobName| (durations.get(name).copied().unwrap_or(USUAL_DURATION), 0);
            let mut forecast = engine::Forecast {
                jobs,
                limits,
                standings: &standings,
                assume: &assume,
                from,
                until,
            };
            forecast.narrow_to(|job| shown.contains(job.name()));
            let is_all_shown = forecast.jobs.iter().all(|job| shown.contains(job.name()));
            let most = if is_all_shown {
                2 * PAGE as u64
            } else {
                MAX_PLAYED
            };
            let (mut runs, reached) = forecast.rows(most, |run| shown.contains(&run.job));
            runs.sort_by_key(|run| run.due);
            // A page ends between two due times, and after at least one.
            let until = runs
                .get(limit)
                .map_or(reached, |cut| cut.due.max(runs[0].due + Timestamp::TICK));
            runs.retain(|run| run.due < until || until == reached);
            let omitted = runs.len().saturating_sub(limit);
            runs.truncate(limit);
            drop(turn);
            ForecastReply {
                from,
                until,
                runs,
                omitted,
            }
        };
        Ok(tokio::task::spawn_blocking(play)
            .await
            .map_err(|error| error.to_string())?)
    }

    pub(super) async fn timeline(
        &self,
        caller: &Caller,
        call: Timeline,
    ) -> Result<TimelineReply, Error> {
        let (from, until) = range(call.from.unwrap_or(now().wall - DAY / 2), call.until)?;
        let names = self.select_if_any(caller, &Selection::from((call.jobs, call.tags)))?;
        let names: Vec<JobName> = match names {
            Some(names) => names.into_iter().take(MAX_LANES).collect(),
            None => visible_jobs(&self.engine.borrow(), caller)
                .take(MAX_LANES)
                .map(|view| view.job.name().clone())
                .collect(),
        };

        let (cell, mut lanes) = ((until.since(from) / CELLS).max(Timestamp::TICK), Vec::new());
        for job in names {
            let filter = Filter {
                jobs: Some(vec![job.clone()]),
                since: Some(from),
                due_before: Some(until),
                visible: caller.visible().clone(),
                limit: ROWS_OF_A_LANE,
                ..Filter::default()
            };
            let mut cells = BTreeMap::<u128, Bar>::new();
            let rows = self.store.runs(filter).await?;
            let cut = rows.get(ROWS_OF_A_LANE - 1).map(|oldest| past(oldest).from);
            for bar in rows.iter().map(past).filter(|bar| bar.until >= from) {
                let index = bar.from.since(from).as_micros() / cell.as_micros();
                let bar = cells.remove(&index).into_iter().fold(bar, merged);
                cells.insert(index, bar);
            }
            let coming = self
                .engine
                .borrow()
                .job(&job)
                .filter(|view| view.pause().is_none())
                .map(|view| coming(&view, from, until, cell));
            lanes.push(Lane {
                job,
                cut,
                bars: cells
                    .into_values()
                    .chain(coming.into_iter().flatten())
                    .collect(),
            });
        }
        Ok(TimelineReply { from, until, lanes })
    }
}

fn past(run: &Run) -> Bar {
    let from = run.started.unwrap_or(run.due);
    let until = if run.outcome.is_final() {
        run.ended
            .filter(|_| run.started.is_some())
            .or(run.last_due)
            .unwrap_or(from)
    } else {
        now().wall
    };
    Bar {
        from,
        until: until.max(from),
        outcome: Some(run.outcome),
        run: Some(run.id),
        count: run.count,
    }
}

/// It takes after the one that matters more.
fn merged(older: Bar, newer: Bar) -> Bar {
    let weight = |bar: &Bar| {
        bar.outcome.map(|outcome| {
            (
                outcome.is_trouble(),
                !outcome.is_final(),
                outcome == Outcome::Success,
            )
        })
    };
    let (from, until, count) = (
        older.from.min(newer.from),
        older.until.max(newer.until),
        older.count + newer.count,
    );
    Bar {
        from,
        until,
        count,
        ..if weight(&older) > weight(&newer) {
            older
        } else {
            newer
        }
    }
}

/// At most one to a cell.
fn coming(view: &JobView<'_>, from: Timestamp, until: Timestamp, cell: Duration) -> Vec<Bar> {
    let takes = typical(view).unwrap_or_default();
    let starts = std::iter::successors(view.upcoming_from(from).next(), |start| {
        view.upcoming_from(*start + cell).next()
    });
    starts
        .take_while(|start| *start < until)
        .map(|from| Bar {
            from,
            until: from + takes,
            outcome: None,
            run: None,
            count: 1,
        })
        .collect()
}
