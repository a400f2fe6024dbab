//! What is wrong with the store, in words for the status.

use std::fs;

use super::Notice;
use super::database::Database;
use super::worker::Worker;
use crate::sys::files;

impl Worker {
    pub(super) fn report_health(&mut self) {
        if std::mem::take(&mut self.state.is_behind) {
            let _ = self.notices.send(Notice::Behind);
        }

        let aside = |database: &Database, what| {
            let fate = if database.is_new {
                " and has started afresh"
            } else {
                ""
            };
            let path = database
                .set_aside
                .as_ref()
                .filter(|path| path.exists())?
                .display();
            Some(format!(
                "the {what} was damaged{fate}; the old file is {path}"
            ))
        };
        self.is_short_of_space =
            fs::File::open(self.layout.state()).is_ok_and(files::is_nearly_full);
        let problems = [
            self.is_short_of_space.then(|| {
                format!(
                    "{} is nearly full, so output is not being kept",
                    self.layout.state().display()
                )
            }),
            self.state_error
                .as_ref()
                .map(|error| format!("control state is not being stored: {error}")),
            self.history_error
                .as_ref()
                .map(|error| format!("the history is not being stored: {error}")),
            self.copier
                .error
                .as_ref()
                .filter(|_| self.state_error.is_none())
                .map(|error| format!("no copy of the control state is being kept: {error}")),
            self.sweep_error
                .as_ref()
                .map(|error| format!("old history is not being removed: {error}")),
            aside(
                &self.state,
                if self.state.is_new {
                    "control state, with all pauses,"
                } else {
                    "control state"
                },
            ),
            aside(&self.history, "history"),
        ];
        let problems: Vec<String> = problems.into_iter().flatten().collect();
        if problems != self.reported {
            self.reported.clone_from(&problems);
            let _ = self.notices.send(Notice::Health(problems));
        }
    }
}
