//! The requests that the worker answers, as opposed to those that it writes.

use super::Worker;
use crate::job::{Run, RunId};
use crate::store::database::{self};
use crate::store::{Filter, Notice, Request, history};
use std::collections::BTreeMap;

impl Worker {
    /// Returns `false` once the store is closed.
    pub(super) fn answer(&mut self, question: Request) -> bool {
        match question {
            Request::Runs(filter, reply) => drop(reply.send(self.runs(&filter))),
            Request::Changes(filter, reply) => {
                let _ = reply.send(
                    self.history
                        .with(|connection| history::changes(connection, &filter)),
                );
            }
            Request::Swept(result) => {
                self.sweeper.is_busy = false;
                self.sweep_error = result.as_ref().err().cloned();
                self.sweep_error
                    .iter()
                    .for_each(|_| self.sweeper.try_again_soon());
                if let (Ok(expired @ [_, ..]), None) = (result.as_deref(), &self.history_error) {
                    let _ = self.notices.send(Notice::Expired(expired.to_vec()));
                }
                self.report_health();
                self.drop_caches();
            }
            Request::DropCaches(reply) => {
                self.drop_caches();
                let _ = reply.send(Ok(()));
            }
            Request::Close(reply) => {
                self.pending_state.is_urgent = true;
                self.write_state();
                if self.copier.patience().is_some() && self.state_error.is_none() {
                    self.copy_state();
                }
                let age = self.sweeper.age();
                let _ = self
                    .history
                    .with(|connection| database::raise_counter(connection, "age", age));
                self.state.close();
                self.history.close();
                let _ = reply.send(self.state_error.take().map_or(Ok(()), Err));
                return false;
            }
            Request::Write(_) | Request::Sync(_) => {}
        }
        true
    }

    pub(super) fn drop_caches(&self) {
        self.state.release_memory();
        self.history.release_memory();
        crate::sys::release_memory();
    }

    /// Rows that could not be written yet count too, and are all there is if the file is unreadable.
    pub(crate) fn runs(&mut self, filter: &Filter) -> Result<Vec<Run>, String> {
        let stored = self
            .history
            .with(|connection| history::runs(connection, filter));
        let stored = if self.history_error.is_some() {
            stored.unwrap_or_default()
        } else {
            stored?
        };
        let waiting = self
            .pending_history
            .runs
            .values()
            .rev()
            .flatten()
            .filter(|row| !row.unlisted)
            .map(|row| &row.run);
        let waiting = waiting
            .filter(|run| filter.matches(run))
            .take(filter.limit)
            .cloned();
        let merged: BTreeMap<RunId, Run> = stored
            .into_iter()
            .chain(waiting)
            .map(|run| (run.id, run))
            .collect();
        Ok(merged.into_values().rev().take(filter.limit).collect())
    }
}
