//! `next`.

use chrono::SecondsFormat;

use super::arguments::Next;
use super::screen::{FAINT, STRONG, WARY, cell, plain, tell};
use super::{Failure, Outcome, Session};
use crate::crontab;
use crate::job::Job;
use crate::schedule::{Schedule, Timeline, Zone, Zones};
use crate::source::{self, Catalog};

impl Session {
    pub(super) fn next(&mut self, arguments: Next) -> Outcome {
        let (schedule, zone, job) = self
            .schedule_and_zone(&arguments)
            .map_err(Failure::Refused)?;
        let shown_in = schedule.own_zone().unwrap_or(&zone);
        let from = arguments
            .from
            .map_or(self.screen.now, |from| from.in_zone(shown_in));
        let mut timeline = Timeline::starting(&schedule, &zone, from);
        timeline.anchor = job.map_or(timeline.anchor, |job| job.anchor(timeline.anchor));
        let times: Vec<_> = timeline
            .after(from)
            .take(arguments.count as usize)
            .collect();

        if self.json {
            let times = times.iter().map(|due| {
                shown_in
                    .local(*due)
                    .to_rfc3339_opts(SecondsFormat::AutoSi, false)
            });
            self.screen.json(&times.collect::<Vec<_>>())?;
            return Ok(0);
        }

        let place = if schedule.own_zone().is_some() {
            String::new()
        } else {
            format!(" ({})", zone.name())
        };
        self.screen.line(format_args!(
            "{}{}",
            cell(STRONG, schedule.describe()),
            plain(place)
        ))?;
        let rows = times.iter().map(|due| {
            [
                plain(shown_in.local(*due).format("%a %F %T %:z")),
                cell(FAINT, self.screen.relative(*due)),
            ]
        });
        let rows: Vec<_> = rows.collect();
        self.screen.table(None, rows)?;
        if times.len() < arguments.count as usize && !schedule.follows_runs() {
            self.screen.line(cell(
                FAINT,
                if times.is_empty() {
                    "no due time is coming"
                } else {
                    "and no more"
                },
            ))?;
        }
        Ok(0)
    }

    fn schedule_and_zone(&self, arguments: &Next) -> Result<(Schedule, Zone, Option<Job>), String> {
        let zones = &mut Zones::default();
        let name = arguments.job.as_deref().unwrap_or_default();
        let (schedule, job) = match (&arguments.expression, arguments.dialect) {
            (Some(expression), Some(dialect)) => {
                let (schedule, warnings) =
                    crontab::read_schedule(expression, dialect, source::host_id().seed(name))?;
                warnings
                    .iter()
                    .for_each(|warning| tell(WARY, "warning", warning));
                (schedule, None)
            }
            (Some(expression), None) => {
                let schedule = Schedule::parse(&[expression], source::host_id().seed(name), zones);
                (schedule.map_err(|(_, message)| message)?, None)
            }
            (None, _) => {
                let jobs = Catalog::offline(self.layout.clone()).scan().jobs;
                let job = jobs.iter().find(|job| &**job.name() == name);
                let job = job.ok_or_else(|| {
                    format!("no installed file defines a job `{name}`; see `cronctl check`")
                })?;
                (job.schedule().clone(), Some(job.clone()))
            }
        };

        let zone = match (&arguments.timezone, &job) {
            (Some(name), _) => zones.get(name)?,
            (None, Some(job)) => job.zone().clone(),
            (None, None) => source::host_settings(&self.layout).zone(zones)?,
        };
        Ok((schedule, zone, job))
    }
}
