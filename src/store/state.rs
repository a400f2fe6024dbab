//! Control state: each job's state, the last good copy of each file, and the runs, workflow runs
//! and notifications that are open.
//!
//! A run is open from its intent until its last word is safe in the history. That last word comes
//! here first, together with the mark that it moves, so the two can never disagree.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use rusqlite::{Connection, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Row;
use super::database::{self, Format};
use crate::job::{Flow, JobName, JobState, LedgerCopy, Notification, RunId};
use crate::source::{GoodCopies, GoodCopy};

pub(super) const FORMAT: Format = Format {
    file: "state.db",
    version: 1,
    // The next release may only add to this format, so that a rollback keeps every pause.
    newest_usable: 2,
    // With no shared-memory file to make, it opens on a full disk.
    pragmas: "PRAGMA locking_mode = EXCLUSIVE",
    schema: "
        CREATE TABLE counter (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
        CREATE TABLE job (name TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID;
        CREATE TABLE open_run (id INTEGER PRIMARY KEY, row TEXT NOT NULL);
        CREATE TABLE flow (id INTEGER PRIMARY KEY, row TEXT NOT NULL);
        CREATE TABLE notification (id INTEGER PRIMARY KEY, row TEXT NOT NULL);
        CREATE TABLE good_copy (place TEXT PRIMARY KEY, path BLOB NOT NULL, text BLOB NOT NULL, owner INTEGER);
    ",
    additions: &[("ledger", "name", "CREATE TABLE ledger (name TEXT PRIMARY KEY, copy TEXT NOT NULL) WITHOUT ROWID")],
};

/// Makes a copy of the file into one that says so, and has nothing open.
pub(super) const AS_A_COPY: &str = "
    PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;
    DELETE FROM open_run; DELETE FROM flow; DELETE FROM notification;
    REPLACE INTO counter VALUES ('is_copy', 1);
";

/// What the last daemon left.
#[derive(Debug, Default)]
pub struct Remembered {
    pub jobs: Vec<(JobName, JobState)>,
    pub open_runs: BTreeMap<RunId, Row>,
    pub flows: BTreeMap<RunId, Flow>,
    pub notifications: Vec<Notification>,
    pub copies: GoodCopies,
    pub ledgers: BTreeMap<JobName, LedgerCopy>,
    /// The highest id given out.
    pub last_run: u64,
    /// It is from the copy, and has not been written whole since.
    pub is_copy: bool,
}

/// What is still to be written; `None` deletes.
#[derive(Default)]
pub(super) struct Pending {
    pub jobs: BTreeMap<JobName, Option<JobState>>,
    pub open_runs: BTreeMap<RunId, Option<Row>>,
    pub flows: BTreeMap<u64, Option<Flow>>,
    pub notifications: BTreeMap<u64, Option<Box<Notification>>>,
    pub copies: BTreeMap<String, Option<GoodCopy>>,
    pub ledgers: BTreeMap<JobName, Option<Box<LedgerCopy>>>,
    /// Something here has to be written now, not just along with the next change.
    pub is_urgent: bool,
    pub is_whole: bool,
}

pub(super) fn read(connection: &Connection) -> Result<Remembered> {
    let mut remembered = Remembered {
        last_run: database::counter(connection, "run")?,
        is_copy: database::counter(connection, "is_copy")? > 0,
        open_runs: rows(connection, "open_run")?
            .map(|(id, row)| (RunId(id), row))
            .collect(),
        flows: rows(connection, "flow")?
            .map(|(id, flow)| (RunId(id), flow))
            .collect(),
        notifications: rows(connection, "notification")?
            .map(|(_, notification)| notification)
            .collect(),
        ..Remembered::default()
    };

    // A value that does not parse costs only itself.
    each(connection, "SELECT name, state FROM job", |row| {
        let name: JobName = row.get(0)?;
        remembered
            .jobs
            .extend(serde_json::from_str(&row.get::<_, String>(1)?).map(|state| (name, state)));
        Ok(())
    })?;
    each(
        connection,
        "SELECT place, path, text, owner FROM good_copy",
        |row| {
            let copy = GoodCopy {
                path: OsString::from_vec(row.get(1)?).into(),
                text: row.get(2)?,
                owner: row.get(3)?,
                has_other_names: false,
            };
            remembered.copies.insert(row.get(0)?, copy);
            Ok(())
        },
    )?;
    if connection.table_exists(None, "ledger")? {
        each(connection, "SELECT name, copy FROM ledger", |row| {
            let (name, copy): (JobName, String) = (row.get(0)?, row.get(1)?);
            remembered
                .ledgers
                .extend(serde_json::from_str(&copy).map(|copy| (name, copy)));
            Ok(())
        })?;
    }
    Ok(remembered)
}

fn rows<T: DeserializeOwned>(
    connection: &Connection,
    table: &str,
) -> Result<impl Iterator<Item = (u64, T)> + use<T>> {
    let mut found = Vec::new();
    each(
        connection,
        &format!("SELECT id, row FROM {table} ORDER BY id"),
        |row| {
            let id = row.get(0)?;
            found.extend(serde_json::from_str(&row.get::<_, String>(1)?).map(|value| (id, value)));
            Ok(())
        },
    )?;
    Ok(found.into_iter())
}

fn put<'a, T: Serialize + 'a>(
    connection: &Connection,
    table: &str,
    rows: impl Iterator<Item = (u64, &'a Option<T>)>,
) -> Result<()> {
    for (id, row) in rows {
        match row {
            Some(row) => connection
                .prepare_cached(&format!("REPLACE INTO {table} (id, row) VALUES (?, ?)"))?
                .execute((id, json(row)?))?,
            None => connection
                .prepare_cached(&format!("DELETE FROM {table} WHERE id = ?"))?
                .execute([id])?,
        };
    }
    Ok(())
}

fn each(
    connection: &Connection,
    sql: &str,
    visit: impl FnMut(&rusqlite::Row<'_>) -> Result<()>,
) -> Result<()> {
    connection.prepare(sql)?.query_map([], visit)?.collect()
}

pub(super) fn gone_jobs(connection: &Connection) -> Result<Vec<JobName>> {
    let sql = "SELECT name FROM job WHERE instr(state, '\"gone\":true')";
    connection
        .prepare(sql)?
        .query_map([], |row| row.get(0))?
        .collect()
}

pub(super) fn write(connection: &mut Connection, pending: &Pending) -> Result<()> {
    database::transaction(connection, true, |connection| {
        let sql = |sql| connection.prepare_cached(sql);
        for (name, state) in &pending.jobs {
            match state {
                Some(state) => sql("REPLACE INTO job (name, state) VALUES (?, ?)")?
                    .execute((name, json(state)?))?,
                None => sql("DELETE FROM job WHERE name = ?")?.execute([name])?,
            };
        }
        put(
            connection,
            "open_run",
            pending.open_runs.iter().map(|(id, row)| (id.0, row)),
        )?;
        put(
            connection,
            "flow",
            pending.flows.iter().map(|(id, flow)| (*id, flow)),
        )?;
        put(
            connection,
            "notification",
            pending.notifications.iter().map(|(id, row)| (*id, row)),
        )?;
        for (name, copy) in &pending.ledgers {
            match copy {
                Some(copy) => sql("REPLACE INTO ledger (name, copy) VALUES (?, ?)")?
                    .execute((name, json(copy)?))?,
                None => sql("DELETE FROM ledger WHERE name = ?")?.execute([name])?,
            };
        }
        for (place, copy) in &pending.copies {
            match copy {
                Some(GoodCopy {
                    path, text, owner, ..
                }) => sql("REPLACE INTO good_copy (place, path, text, owner) VALUES (?, ?, ?, ?)")?
                    .execute((place, path.as_os_str().as_bytes(), text, owner))?,
                None => sql("DELETE FROM good_copy WHERE place = ?")?.execute([place])?,
            };
        }
        if pending.is_whole {
            sql("DELETE FROM counter WHERE name = 'is_copy'")?.execute([])?;
        }
        let last_run = pending.open_runs.last_key_value();
        last_run.map_or(Ok(()), |(id, _)| {
            database::raise_counter(connection, "run", id.0)
        })
    })
}

fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}
