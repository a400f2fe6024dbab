//! The store's thread: gathers writes, commits them in a safe order, and answers questions.

mod questions;

use std::collections::VecDeque;
use std::fs;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;

use super::copy::{self, Copier};
use super::database::{self, Database};
use super::output::{self, clear_unlisted_output, numbered_files};
use super::retention;
use super::sweeper::Sweeper;
use super::{Notice, Remembered, Request, Row, Write, history, state};
use crate::job::{Change, RunId};
use crate::layout::Layout;

const RETRY: Duration = Duration::from_secs(2);
/// How many rows, and how many records under /run, wait for a database that cannot be written.
const MAX_BACKLOG: usize = 20_000;

pub(crate) struct Worker {
    pub(super) layout: Layout,
    pub(super) state: Database,
    pub(super) history: Database,
    pending_state: state::Pending,
    pending_history: history::Pending,
    /// Runs whose records can go once the control state is written.
    settled: VecDeque<RunId>,
    pub(super) state_error: Option<String>,
    pub(super) history_error: Option<String>,
    pub(super) sweep_error: Option<String>,
    pub(super) is_short_of_space: bool,
    pub(super) reported: Vec<String>,

    /// The control state could not be read. Writing over it would erase the pauses in it.
    is_unread: bool,
    sweeper: Sweeper,
    pub(super) copier: Copier,

    inbox: Sender<Request>,
    pub(super) notices: UnboundedSender<Notice>,
}

impl Worker {
    pub(super) fn open(
        layout: Layout,
        inbox: Sender<Request>,
        notices: UnboundedSender<Notice>,
    ) -> (Self, Remembered) {
        let mut state = Database::new(&layout.state(), &state::FORMAT);
        let mut history = Database::new(&layout.state(), &history::FORMAT);
        let remembered = state.with(|connection| state::read(connection));
        let counters = history.with(|connection| {
            Ok((
                history::last_run(connection)?,
                database::counter(connection, "age")?,
            ))
        });
        let (state_error, history_error) = (
            remembered.as_ref().err().cloned(),
            counters.as_ref().err().cloned(),
        );

        let (last_row, age) = counters.unwrap_or_default();
        let mut remembered = remembered
            .ok()
            .or_else(|| copy::read(&state.copy_path()))
            .unwrap_or_default();
        if remembered.is_copy || state.is_new {
            copy::bring_up_to_date(&mut remembered, &mut history);
        }
        state.is_behind |= remembered.is_copy && state_error.is_none();
        remembered.last_run = remembered.last_run.max(last_row);
        // An id that is used again would show another run's output.
        if state.is_new || remembered.is_copy || state_error.is_some() {
            remembered.last_run =
                numbered_files(&layout.output()).fold(remembered.last_run, u64::max);
        }
        if history.is_new {
            clear_unlisted_output(&layout, history.set_aside.as_deref());
        }

        for database in [&mut state, &mut history] {
            database.set_aside = database.find_set_aside();
        }

        let (is_unread, sweeper) = (state_error.is_some(), Sweeper::new(layout.output(), age));
        let mut worker = Self {
            layout,
            state,
            history,
            pending_state: state::Pending::default(),
            pending_history: history::Pending::default(),
            settled: VecDeque::new(),
            state_error,
            history_error,
            sweep_error: None,
            is_short_of_space: false,
            reported: Vec::new(),
            is_unread,
            sweeper,
            copier: Copier::default(),
            inbox,
            notices,
        };
        worker.report_health();
        (worker, remembered)
    }

    pub(super) fn serve(mut self, requests: &Receiver<Request>) {
        let mut questions = VecDeque::new();
        loop {
            let first = match requests.recv_timeout(if questions.is_empty() {
                self.patience()
            } else {
                Duration::ZERO
            }) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };

            let mut syncs = Vec::new();
            for request in first.into_iter().chain(requests.try_iter()) {
                match request {
                    Request::Write(writes) => {
                        writes.into_iter().for_each(|write| self.queue(write))
                    }
                    Request::Sync(reply) => syncs.push(reply),
                    question => questions.push_back(question),
                }
            }

            self.write_state();
            for reply in syncs {
                let _ = reply.send(self.state_error.clone().map_or(Ok(()), Err));
            }
            self.write_history();
            self.report_health();

            // One at a time and root's first, so that users' slow questions hold up little else.
            let is_users = |question: &Request| matches!(question, Request::Runs(filter, _) | Request::Changes(filter, _) if !filter.visible.everyone);
            let next = questions.remove(
                questions
                    .iter()
                    .position(|question| !is_users(question))
                    .unwrap_or(0),
            );
            if next.is_some_and(|question| !self.answer(question)) {
                return;
            }
            self.sweep_if_due();
            if self.copier.patience() == Some(Duration::ZERO) {
                self.copy_state();
                self.drop_caches();
                self.report_health();
            }
        }
    }

    fn patience(&self) -> Duration {
        let failing =
            self.state_error.is_some() || self.history_error.is_some() || self.is_short_of_space;
        let waits = [
            Some(self.sweeper.patience()),
            self.copier.patience(),
            failing.then_some(RETRY),
        ];
        waits.into_iter().flatten().min().unwrap_or_default()
    }

    pub(crate) fn copy_state(&mut self) {
        self.copier.copy(&mut self.state);
    }

    pub(crate) fn queue(&mut self, write: Write) {
        self.copier.changed(matches!(
            &write,
            Write::Copy(..) | Write::Whole | Write::Change(Change { by: Some(_), .. })
        ));
        let (state, history) = (&mut self.pending_state, &mut self.pending_history);
        state.is_urgent |= !matches!(
            write,
            Write::Started(_) | Write::Heard(_) | Write::Change(_) | Write::Retention(_)
        );
        match write {
            Write::Intent(run) => drop(state.open_runs.insert(run.id, Some(run.into()))),
            Write::Waiting(run) => {
                self.sweeper.ended(run.id);
                let row = Row {
                    waiting: true,
                    ..run.into()
                };
                history.runs.insert(row.run.id, Some(row.clone()));
                state.open_runs.insert(row.run.id, Some(row));
            }
            Write::Started(run) => {
                self.sweeper.started(run.id);
                history.runs.insert(run.id, Some(run.into()));
            }
            Write::Finished(row) => {
                self.sweeper.ended(row.run.id);
                self.settled.push_back(row.run.id);
                state.open_runs.insert(row.run.id, Some(row.clone()));
                history.runs.insert(row.run.id, Some(row));
            }
            Write::Withdrawn(id) => {
                self.settled.push_back(id);
                state.open_runs.insert(id, None);
                history.runs.insert(id, None);
            }
            Write::Heard(run) => {
                let row = Row {
                    growing: false,

                    ..run.into()
                };
                history.runs.insert(row.run.id, Some(row));
            }
            Write::Ledger(name, copy) => drop(state.ledgers.insert(name, copy)),
            Write::State(name, job) => drop(state.jobs.insert(name, job)),
            Write::Flow(id, flow) => drop(state.flows.insert(id.0, flow)),
            Write::Notification(id, notification) => {
                drop(state.notifications.insert(id, notification))
            }
            Write::Copy(place, copy) => drop(state.copies.insert(place, copy)),
            Write::Change(change) => history
                .changes
                .extend((history.changes.len() < MAX_BACKLOG).then_some(change)),
            Write::Whole => state.is_whole = true,
            Write::Retention(retention) => self.sweeper.set_retention(retention),
        }
    }

    pub(crate) fn write_state(&mut self) {
        if !self.pending_state.is_urgent && self.state_error.is_none() {
            return;
        }

        let read = if self.is_unread {
            self.read_pauses()
        } else {
            Ok(())
        };
        self.state_error = read
            .and_then(|()| {
                self.state
                    .write(|connection| state::write(connection, &self.pending_state))
            })
            .err();
        if self.state_error.is_none() {
            self.pending_state = state::Pending::default();
        }
    }

    fn remove_records(&mut self) {
        let spared = if self.state_error.is_some() {
            MAX_BACKLOG
        } else {
            0
        };

        for id in self
            .settled
            .drain(..self.settled.len().saturating_sub(spared))
        {
            for folder in [self.layout.results(), self.layout.records()] {
                let _ = fs::remove_file(folder.join(id.to_string()));
            }
            if self.state_error.is_some() {
                self.pending_state.open_runs.remove(&id);
            }
        }
    }

    fn read_pauses(&mut self) -> Result<(), String> {
        let stored = self.state.with(|connection| state::read(connection))?.jobs;
        let pauses: Vec<_> = stored
            .into_iter()
            .map(|(name, state)| (name, state.more.holds.clone()))
            .filter(|(_, holds)| !holds.is_empty())
            .collect();
        for (name, holds) in &pauses {
            if let Some(Some(state)) = self.pending_state.jobs.get_mut(name) {
                state.more.restore(holds);
            }
        }
        let _ = self.notices.send(Notice::Pauses(pauses));
        self.is_unread = false;
        Ok(())
    }

    /// Records go last: until the history has a run, a damaged control state would leave no trace of it.
    pub(crate) fn write_history(&mut self) {
        self.write_rows();
        self.remove_records();
    }

    fn write_rows(&mut self) {
        let (age, output) = (self.sweeper.age(), self.layout.output());
        let pending = &mut self.pending_history;
        if pending.runs.is_empty() && pending.changes.is_empty() && self.history_error.is_none() {
            return;
        }

        for row in pending.runs.values().flatten().filter(|row| row.unlisted) {
            let _ = fs::remove_file(output.join(row.run.id.to_string()));
        }

        let added = std::cell::Cell::new(0);
        let measure = |row: &Row| {
            let has_output = row.run.started.is_some()
                && row.run.outcome.is_final()
                && row.run.output_bytes != Some(0);
            let bytes = if has_output {
                output::disk_bytes(&output, row.run.id.0)
            } else {
                0
            };
            added.set(added.get() + bytes + retention::ROW_BYTES);
            bytes
        };
        self.history_error = self
            .history
            .write(|connection| history::write(connection, pending, age, measure))
            .err();

        let mut spared = 0;
        if self.history_error.is_none() {
            pending.changes = Vec::new();
            self.sweeper.grown_by(added.get());
        } else {
            spared = MAX_BACKLOG;
        }

        while pending.runs.len() > spared
            && let Some((id, row)) = pending.runs.pop_first()
        {
            if row.is_some_and(|row| row.run.outcome.is_final()) {
                self.pending_state.open_runs.insert(id, None);
            }
        }
    }

    fn sweep_if_due(&mut self) {
        let Some(mut retention) = self.sweeper.take_turn() else {
            return;
        };
        // Opening the history also refuses one from a later release.
        let age = self.sweeper.age();
        if self
            .history
            .with(|connection| database::raise_counter(connection, "age", age).or(Ok(())))
            .is_err()
        {
            return;
        }

        let gone = self
            .state
            .with(|connection| state::gone_jobs(connection))
            .into_iter()
            .flatten()
            .collect();
        // The limit has to hold until the next sweep, and with the store's other files.
        let (most, others) = (
            retention.max_size.0,
            self.state.disk_bytes() + 2 * database::LOG_RESERVE,
        );
        retention.max_size.0 -= most / 10 + others.min(most / 4);
        let sweep = retention::Sweep {
            database: self.history.path.clone(),
            output: self.layout.output(),
            retention,
            age,
            gone,
        };
        let inbox = self.inbox.clone();
        let run = move || {
            drop(inbox.send(Request::Swept(
                sweep.run().map_err(|error| error.to_string()),
            )))
        };
        self.sweeper.is_busy = std::thread::Builder::new()
            .name("sweep".into())
            .spawn(run)
            .is_ok();
    }
}

#[cfg(test)]
impl Worker {
    /// With no thread: the caller takes each step.
    pub(crate) fn by_hand(layout: Layout) -> (Self, Remembered) {
        Self::open(
            layout,
            std::sync::mpsc::channel().0,
            tokio::sync::mpsc::unbounded_channel().0,
        )
    }
}
