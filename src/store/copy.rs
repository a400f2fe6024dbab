//! The control state's last good copy: when it is made, and what it takes to go on from it.
//!
//! A copy is soon behind. What has run since is in the history, so a copy leaves out all that is
//! open and says that it is a copy, and whoever reads it brings it up to date from there.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use rusqlite::{Connection, OpenFlags};

use super::database::Database;
use super::{Remembered, Row, history, state};
use crate::job::Outcome;
use crate::schedule::Timestamp;
use crate::sys;

/// How long the copy may lack what a person has changed, and anything else.
const SOON: Duration = Duration::from_secs(1);
const LATER: Duration = Duration::from_secs(3600);
/// Copying takes at most one part in this many of the store's time.
const SHARE: u32 = 100;

#[derive(Default)]
pub(super) struct Copier {
    due: Option<Instant>,
    earliest: Option<Instant>,
    pub error: Option<String>,
}

impl Copier {
    pub fn changed(&mut self, by_a_person: bool) {
        let due = Some(Instant::now() + if by_a_person { SOON } else { LATER }).max(self.earliest);
        self.due = self.due.into_iter().chain(due).min();
    }

    /// How long until a copy is due, if there is anything to copy.
    pub fn patience(&self) -> Option<Duration> {
        self.due
            .map(|due| due.saturating_duration_since(Instant::now()))
    }

    pub fn copy(&mut self, state: &mut Database) {
        let began = Instant::now();
        self.error = save(state).err();
        let rest = if self.error.is_some() {
            Duration::from_secs(10)
        } else {
            began.elapsed() * SHARE
        };
        self.earliest = Some(Instant::now() + rest);
        self.due = self.earliest.filter(|_| self.error.is_some());
    }
}

/// SQLite reads every row for this, so damage is found, not copied.
fn save(state: &mut Database) -> Result<(), String> {
    let copy = state.copy_path();
    let staged = copy.with_added_extension("new");
    let saved = state.with(|connection| {
        let _ = fs::remove_file(&staged);
        let _ = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&staged);
        connection.execute(
            "VACUUM INTO CAST(? AS TEXT)",
            [staged.as_os_str().as_bytes()],
        )?;
        Connection::open(&staged)?.execute_batch(state::AS_A_COPY)
    });
    let install = |()| {
        File::open(&staged)
            .and_then(|file| file.sync_all())
            .and_then(|()| fs::rename(&staged, &copy))
            .map_err(|error| sys::describe(&error))
    };
    saved
        .and_then(install)
        .inspect_err(|_| drop(fs::remove_file(&staged)))
}

/// For a control state that cannot be opened. The copy has no log, so this works on a read-only disk.
pub(super) fn read(copy: &Path) -> Option<Remembered> {
    let connection = Connection::open_with_flags(copy, OpenFlags::SQLITE_OPEN_READ_ONLY).ok()?;
    let version: u32 = connection
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .ok()?;
    (version <= state::FORMAT.newest_usable).then(|| state::read(&connection).ok())?
}

/// Adds the runs that the history has as open, and moves each mark past all that it lists. With no
/// history to go by, anything until now may have run.
pub(super) fn bring_up_to_date(remembered: &mut Remembered, history: &mut Database) {
    let listed = history.with(|connection| {
        Ok((
            history::open_runs(connection)?,
            history::newest_due_times(connection)?,
        ))
    });
    let listed = listed.ok().filter(|_| !history.is_new);
    for (name, state) in &mut remembered.jobs {
        let newest = listed
            .as_ref()
            .map_or(Some(Timestamp::from(SystemTime::now())), |(_, newest)| {
                newest.get(name).copied()
            });
        state.mark = state.mark.max(newest.unwrap_or_default());
    }
    // What is open of a fleet job is in its ledger.
    for run in listed
        .into_iter()
        .flat_map(|(open, _)| open)
        .filter(|run| !run.id.is_shared())
    {
        remembered.open_runs.entry(run.id).or_insert(Row {
            waiting: run.outcome == Outcome::Queued,
            ..run.into()
        });
    }
}
