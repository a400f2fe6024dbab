//! `events` and `metrics`.

use std::io::{self, Write};

use super::arguments::Jobs;
use super::history::row;
use super::screen::{FAINT, STRONG, WARY, cell, plain, tell};
use super::{Outcome, Session};
use crate::protocol::{Events, EventsReply, Metrics};
use crate::text::counted;

impl Session {
    pub(super) fn events(&mut self, jobs: Jobs) -> Outcome {
        let call = Events {
            jobs: Some(jobs.names),
            tags: Some(jobs.tags),
        };
        self.across_restarts(|session| {
            session.client()?;
            let Self {
                client: Some(client),
                screen,
                json,
                ..
            } = session
            else {
                return Ok(0);
            };
            for event in client.stream(&call) {
                let event = event?;
                screen.clock.now = std::time::SystemTime::now().into();
                match &event {
                    EventsReply {
                        run: None,
                        change: None,
                        lost: 0,
                    } => tell(FAINT, "note", "waiting for events"),
                    _ if *json => writeln!(io::stdout(), "{}", serde_json::json!(event))?,
                    EventsReply { run: Some(run), .. } => {
                        let [id, _, _, outcome, _, note] = row(screen, run);
                        screen.line(format_args!(
                            "{}  {}  run {id} {outcome}  {note}",
                            screen.time(screen.now),
                            cell(STRONG, &run.job)
                        ))?;
                    }
                    EventsReply {
                        change: Some(change),
                        ..
                    } => {
                        let (job, by) = (
                            change.job.as_deref().unwrap_or("-"),
                            change
                                .by
                                .as_ref()
                                .map_or(String::new(), |by| format!(" by {by}")),
                        );
                        screen.line(format_args!(
                            "{}  {}  {}",
                            screen.time(change.time),
                            cell(STRONG, job),
                            plain(change.what.clone() + &by)
                        ))?;
                    }
                    EventsReply { lost, .. } => tell(
                        WARY,
                        "warning",
                        &format!(
                            "{} came too fast, and are left out",
                            counted(*lost, "event")
                        ),
                    ),
                }
                screen.flush()?;
            }
            Ok(0)
        })
    }

    pub(super) fn metrics(&mut self) -> Outcome {
        let reply = self.call(&Metrics {})?;
        match self.json {
            true => self.screen.json(&reply)?,
            false => self.screen.line(reply.text.trim_end())?,
        }
        Ok(0)
    }
}
