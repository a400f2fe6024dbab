//! `fleet`.

use super::screen::{BAD, GOOD, STRONG, WARY, cell, plain};
use super::{Outcome, Session};
use crate::protocol::{Fleet, FleetHost};
use crate::text::counted;

impl Session {
    pub(super) fn fleet(&mut self) -> Outcome {
        let (fleet, screen) = (self.call(&Fleet {})?, &mut self.screen);
        if self.json {
            screen.json(&fleet)?;
            return Ok(0);
        }

        let name = cell(STRONG, &fleet.name);
        match (&fleet.trouble, &fleet.server) {
            (Some(why), _) => screen.line(format_args!(
                "{name} is {}: {}",
                cell(BAD, "cut off"),
                plain(why)
            ))?,
            (_, server) => screen.line(format_args!(
                "{name} is connected to {}",
                plain(server.as_deref().unwrap_or("NATS"))
            ))?,
        }
        let row = |host: &FleetHost| {
            let state = match (host.alive, host.taking) {
                _ if !fleet.connected => plain("unknown"),
                (true, true) => cell(GOOD, "up"),
                (true, false) => cell(WARY, "drained"),
                (false, _) => cell(BAD, "down"),
            };
            [
                cell(STRONG, &host.name),
                state,
                plain(screen.relative(host.seen)),
                plain(host.jobs),
                plain(host.running),
                plain(&host.version),
            ]
        };
        let rows = Vec::from_iter(fleet.hosts.iter().map(row));
        if !rows.is_empty() {
            screen.table(
                Some(["HOST", "STATE", "SEEN", "JOBS", "RUNNING", "VERSION"]),
                rows,
            )?;
        }

        for twins in fleet
            .hosts
            .chunk_by(|a, b| a.name == b.name)
            .filter(|hosts| hosts.len() > 1)
        {
            let words = format!(
                "{} hosts are called {}; give each a `name` in [fleet]",
                twins.len(),
                twins[0].name
            );
            screen.line(cell(WARY, words))?;
        }
        for difference in &fleet.differences {
            let ways = Vec::from_iter(
                difference
                    .versions
                    .iter()
                    .map(|version| version.hosts.join(", ")),
            );
            let job = cell(WARY, format!("{} differs:", difference.job));
            screen.line(format_args!(
                "{job} one way on {}",
                plain(ways.join("; another on "))
            ))?;
        }
        if fleet.refused > 0 {
            screen.line(cell(
                WARY,
                format!(
                    "{} from NATS refused; see the log",
                    counted(fleet.refused, "message")
                ),
            ))?;
        }
        Ok(0)
    }
}
