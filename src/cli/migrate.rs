//! `migrate`.

use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::arguments::Tables;
use super::screen::{WARY, tell};
use super::{Failure, Outcome, Session};
use crate::config::Context;
use crate::crontab::{self, Table};
use crate::schedule::Zones;
use crate::source::{self, FileKind};
use crate::sys;

impl Session {
    pub(super) fn migrate(&mut self, path: &Path, tables: Tables, user: Option<String>) -> Outcome {
        let text = source::read_file(path).map_err(|error| {
            Failure::Refused(format!(
                "cannot read {}: {}",
                path.display(),
                sys::describe(&error)
            ))
        })?;
        let kind = tables
            .kind()
            .or(FileKind::of(path))
            .filter(|kind| *kind != FileKind::Jobs)
            .unwrap_or(FileKind::UserTable);
        let place = user
            .filter(|_| kind == FileKind::UserTable)
            .map_or_else(|| kind.place(path), |user| format!("crontab/{user}"));
        let dialect = tables
            .dialect
            .unwrap_or_else(|| source::dialect(&self.layout, &source::host_settings(&self.layout)));
        let table = Table {
            place: &place,
            ..Table::loose(path, place.strip_prefix("crontab/"), dialect)
        };

        let context = &mut Context {
            zones: &mut Zones::default(),
            host: source::host_id(),
            account_exists: &mut |_, _| true,
        };
        let reading = crontab::read_table(&table, &text, context);
        if reading.content.is_none() {
            return Err(Failure::Refused(
                reading
                    .diagnostics
                    .iter()
                    .map(ToString::to_string)
                    .collect(),
            ));
        }
        let (toml, left_out) =
            crontab::migrate(&table, source::spool::without_header(&text), context);

        if self.json {
            self.screen.json(&json!({ "toml": toml, "left_out": left_out.len(), "problems": reading.diagnostics }))?;
        } else {
            reading
                .diagnostics
                .iter()
                .for_each(|problem| tell(WARY, "warning", &problem.to_string()));
            if !left_out.is_empty() {
                tell(
                    WARY,
                    "warning",
                    "lines that are wrong, or not UTF-8, are kept as comments that start with \"Not carried over\"",
                );
            }
            std::io::stdout().write_all(toml.as_bytes())?;
        }
        Ok(u8::from(!left_out.is_empty()))
    }
}
