//! What outlives the daemon: control state in one SQLite database, the history in another.
//!
//! One thread does all the writing and reading, so the event loop never waits for a disk. Whatever
//! has queued up is written together, with one sync. What cannot be written is kept and tried again.

mod copy;
mod database;
mod health;
mod history;
mod output;
mod retention;
mod state;
mod sweeper;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::mpsc;

use tokio::sync::{mpsc::UnboundedSender, oneshot};

pub use history::{Filter, Row};
pub use output::numbered_files;
pub use state::Remembered;
#[cfg(test)]
pub(crate) use worker::Worker;

use crate::config::Retention;
use crate::job::{Change, Flow, JobName, JobState, LedgerCopy, Notification, Pause, Run, RunId};
use crate::layout::Layout;
use crate::source::GoodCopy;

#[derive(Debug)]
pub enum Write {
    /// A run is about to be prepared. If no more is heard of it, it may have started.
    Intent(Run),
    /// A run is waiting, and has certainly not started.
    Waiting(Run),
    Started(Run),
    /// The last word on a run. Its record is removed once this is safe.
    Finished(Row),
    /// The run never started. Its record is removed once this is safe.
    Withdrawn(RunId),
    /// A fleet job's run that is waiting or going. What is open of it is in its ledger.
    Heard(Run),
    Ledger(JobName, Option<Box<LedgerCopy>>),
    State(JobName, Option<JobState>),
    Flow(RunId, Option<Flow>),
    /// Something that an alert has to tell; `None` once that is over.
    Notification(u64, Option<Box<Notification>>),
    Change(Change),
    Copy(String, Option<GoodCopy>),
    Retention(Retention),
    /// All that [`Notice::Behind`] asked for has been written.
    Whole,
}

/// What the store has to say unasked.
#[derive(Debug)]
pub enum Notice {
    /// Everything that is wrong with it now.
    Health(Vec<String>),
    /// The control state has gone back to its copy or started afresh, and has to be written whole.
    Behind,
    /// Pauses in a control state that could not be read at first.
    Pauses(Vec<(JobName, Vec<Pause>)>),
    /// Jobs that are gone and have no history left.
    Expired(Vec<JobName>),
}

enum Request {
    Write(Vec<Write>),
    Sync(oneshot::Sender<Result<(), String>>),
    Runs(Filter, oneshot::Sender<Result<Vec<Run>, String>>),
    Changes(Filter, oneshot::Sender<Result<Vec<Change>, String>>),
    Swept(Result<Vec<JobName>, String>),
    DropCaches(oneshot::Sender<Result<(), String>>),
    Close(oneshot::Sender<Result<(), String>>),
}

#[derive(Clone)]
pub struct Store(mpsc::Sender<Request>);

impl Store {
    /// Opens what can be opened. What cannot is a matter of [`Notice::Health`], not a reason to stop.
    pub fn open(
        layout: &Layout,
        notices: UnboundedSender<Notice>,
    ) -> std::io::Result<(Self, Remembered)> {
        let (sender, requests) = mpsc::channel();
        let (worker, remembered) = worker::Worker::open(layout.clone(), sender.clone(), notices);
        std::thread::Builder::new()
            .name("store".into())
            .spawn(move || worker.serve(&requests))?;
        Ok((Self(sender), remembered))
    }

    /// The control state among `writes` is stored all together or not at all.
    pub fn write(&self, writes: Vec<Write>) {
        if !writes.is_empty() {
            let _ = self.0.send(Request::Write(writes));
        }
    }

    /// Resolves once the control state written so far would survive a power cut.
    pub fn sync(&self) -> impl Future<Output = Result<(), String>> + use<> {
        self.ask(Request::Sync)
    }

    /// Newest first. Sees everything written before.
    pub fn runs(&self, filter: Filter) -> impl Future<Output = Result<Vec<Run>, String>> + use<> {
        self.ask(|reply| Request::Runs(filter, reply))
    }

    pub fn changes(
        &self,
        filter: Filter,
    ) -> impl Future<Output = Result<Vec<Change>, String>> + use<> {
        self.ask(|reply| Request::Changes(filter, reply))
    }

    /// Resolves once the store holds neither what was written so far, nor cached pages.
    pub fn drop_caches(&self) -> impl Future<Output = Result<(), String>> + use<> {
        self.ask(Request::DropCaches)
    }

    pub fn close(&self) -> impl Future<Output = Result<(), String>> + use<> {
        self.ask(Request::Close)
    }

    fn ask<T, F>(&self, request: F) -> impl Future<Output = Result<T, String>> + use<T, F>
    where
        F: FnOnce(oneshot::Sender<Result<T, String>>) -> Request,
    {
        let (reply, answer) = oneshot::channel();
        let _ = self.0.send(request(reply));
        async {
            answer
                .await
                .unwrap_or_else(|_| Err("the store is closed".into()))
        }
    }
}
