//! The history: runs and changes. Times are microseconds since the Unix epoch.

use std::collections::BTreeMap;

use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ToSql, ValueRef};
use rusqlite::{Connection, Result, params};
use serde::de::{DeserializeOwned, IntoDeserializer};
use serde::{Deserialize, Serialize};

use super::database::{self, Format};
use crate::job::{Change, JobName, Outcome, Run, RunId, Visible};
use crate::schedule::Timestamp;

pub(super) const FORMAT: Format = Format {
    file: "history.db",
    version: 1,
    newest_usable: 1,
    pragmas: "PRAGMA busy_timeout = 500",
    // `age` is the counter of that name when the row was made: seconds that a daemon has been
    // running. Unlike the date, it cannot be wrong.
    schema: "
        CREATE TABLE counter (name TEXT PRIMARY KEY, value INTEGER NOT NULL) WITHOUT ROWID;
        CREATE TABLE run (
            id INTEGER PRIMARY KEY, job TEXT NOT NULL, owner INTEGER, cause TEXT NOT NULL,
            due INTEGER NOT NULL, started INTEGER, ended INTEGER, attempt INTEGER NOT NULL,
            outcome TEXT NOT NULL, exit_code INTEGER, signal INTEGER, reason TEXT,
            count INTEGER NOT NULL, last_due INTEGER, actor TEXT,
            cpu_seconds REAL, peak_memory_bytes INTEGER, output_bytes INTEGER,
            forced INTEGER NOT NULL, nominal INTEGER, workflow INTEGER, parent INTEGER, retry INTEGER,
            queued INTEGER, not_before INTEGER, unmet_since INTEGER, pool TEXT,
                        disk_bytes INTEGER NOT NULL, growing INTEGER NOT NULL, age INTEGER NOT NULL
        );
        CREATE INDEX run_by_job ON run (job);
        CREATE INDEX run_by_owner ON run (owner) WHERE owner IS NOT NULL;
        CREATE INDEX run_by_workflow ON run (workflow) WHERE workflow IS NOT NULL;
        CREATE INDEX run_with_output ON run (job, id, disk_bytes) WHERE disk_bytes > 0;
        CREATE INDEX run_growing ON run (id) WHERE growing;
        CREATE TABLE change (
            id INTEGER PRIMARY KEY, job TEXT, owner INTEGER, time INTEGER NOT NULL,
            what TEXT NOT NULL, actor TEXT, age INTEGER NOT NULL
        );
        CREATE INDEX change_by_job ON change (job);
    ",
    additions: &[("run", "host", "ALTER TABLE run ADD COLUMN host TEXT")],
};

const RUN_COLUMNS: &str = "id, job, owner, cause, due, started, ended, attempt, outcome, exit_code, signal, reason, \
                           count, last_due, actor, cpu_seconds, peak_memory_bytes, output_bytes, \
                           forced, nominal, workflow, parent, retry, queued, not_before, unmet_since, pool, host";

/// A run as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub run: Run,
    /// Something may still add to its output.
    #[serde(default)]
    pub growing: bool,
    /// It has certainly not started.
    #[serde(default)]
    pub waiting: bool,
    /// It has been counted, and neither its row nor its output is kept.
    #[serde(default)]
    pub unlisted: bool,
}

impl From<Run> for Row {
    fn from(run: Run) -> Self {
        Self {
            growing: run.outcome == Outcome::Running,
            waiting: false,
            unlisted: false,

            run,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// `None` is every job.
    pub jobs: Option<Vec<JobName>>,
    pub run: Option<RunId>,
    pub before: Option<RunId>,
    pub workflow: Option<RunId>,
    pub due_before: Option<Timestamp>,
    /// Stops at the first row that was over by then.
    pub since: Option<Timestamp>,
    /// Leaves out rows that are waiting, or were skipped or missed without a start.
    pub only_tried: bool,
    pub visible: Visible,
    pub limit: usize,
}

/// What is still to be written; `None` deletes a run that had not ended.
#[derive(Default)]
pub(super) struct Pending {
    pub runs: BTreeMap<RunId, Option<Row>>,
    pub changes: Vec<Change>,
}

/// `disk_bytes` measures a run's output file.
pub(super) fn write(
    connection: &mut Connection,
    pending: &Pending,
    age: u64,
    disk_bytes: impl Fn(&Row) -> u64,
) -> Result<()> {
    let has_last_word = pending
        .runs
        .values()
        .flatten()
        .any(|row| row.run.outcome.is_final());
    database::transaction(connection, has_last_word, |connection| {
        // A row that has ended stays as it is, whatever is replayed after a crash; a stretch only grows.
        // The host of a run that a fleet has given up as lost may come back and know better.
        let mut put = connection.prepare_cached(&format!(
            "REPLACE INTO run ({RUN_COLUMNS}, disk_bytes, growing, age)
             SELECT ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17, ?18, ?19, ?20, ?21,
                    ?22, ?23, ?24, ?25, ?26, ?27, ?28, ?29, ?30, ?31
             WHERE NOT EXISTS (SELECT 1 FROM run WHERE id = ?1 AND outcome NOT IN ('queued', 'running') AND count >= ?13
                               AND (outcome != 'lost' OR host IS NULL OR ?9 IN ('queued', 'running')))"
        ))?;
        for (id, row) in &pending.runs {
            let Some(
                row @ Row {
                    run,
                    growing,
                    unlisted: false,
                    ..
                },
            ) = row
            else {
                connection
                    .prepare_cached(
                        "DELETE FROM run WHERE id = ? AND outcome IN ('queued', 'running')",
                    )?
                    .execute([id.0])?;
                continue;
            };
            #[rustfmt::skip]
            put.execute(params![
                id.0, run.job, run.owner, run.cause.to_string(), run.due, run.started, run.ended, run.attempt,
                run.outcome.to_string(), run.exit_code, run.signal, run.reason, run.count, run.last_due, run.by,
                run.cpu_seconds, run.peak_memory_bytes, run.output_bytes, run.forced, run.nominal,
                run.workflow.map(|id| id.0), run.parent.map(|id| id.0), run.retry.map(|id| id.0), run.queued,
                run.not_before, run.unmet_since, run.pool, run.host, disk_bytes(row), growing, age,
            ])?;
        }

        for change in &pending.changes {
            let sql =
                "INSERT INTO change (job, owner, time, what, actor, age) VALUES (?, ?, ?, ?, ?, ?)";
            connection.prepare_cached(sql)?.execute((
                &change.job,
                change.owner,
                change.time,
                &change.what,
                &change.by,
                age,
            ))?;
        }
        database::raise_counter(connection, "age", age)
    })
}

pub(super) fn last_run(connection: &Connection) -> Result<u64> {
    connection.query_one("SELECT coalesce(max(id), 0) FROM run", [], |row| row.get(0))
}

/// This and the next read the whole table.
pub(super) fn open_runs(connection: &Connection) -> Result<Vec<Run>> {
    let sql = format!("SELECT {RUN_COLUMNS} FROM run WHERE outcome IN ('queued', 'running')");
    connection.prepare(&sql)?.query_map([], read_run)?.collect()
}

pub(super) fn newest_due_times(connection: &Connection) -> Result<BTreeMap<JobName, Timestamp>> {
    let sql = "SELECT job, max(coalesce(last_due, due)) FROM run WHERE cause IN ('schedule', 'catch_up') GROUP BY job";
    connection
        .prepare(sql)?
        .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect()
}

pub(super) fn runs(connection: &Connection, filter: &Filter) -> Result<Vec<Run>> {
    select(connection, filter, "run", RUN_COLUMNS, read_run)
}

fn read_run(row: &rusqlite::Row<'_>) -> Result<Run> {
    Ok(Run {
        id: RunId(row.get(0)?),
        job: row.get(1)?,
        owner: row.get(2)?,
        cause: row.get::<_, Word<_>>(3)?.0,
        due: row.get(4)?,
        started: row.get(5)?,
        ended: row.get(6)?,
        attempt: row.get(7)?,
        outcome: row.get::<_, Word<_>>(8)?.0,
        exit_code: row.get(9)?,
        signal: row.get(10)?,
        reason: row.get(11)?,
        count: row.get(12)?,
        last_due: row.get(13)?,
        by: row.get(14)?,
        cpu_seconds: row.get(15)?,
        peak_memory_bytes: row.get(16)?,
        output_bytes: row.get(17)?,
        forced: row.get(18)?,
        nominal: row.get(19)?,
        workflow: row.get::<_, Option<u64>>(20)?.map(RunId),
        parent: row.get::<_, Option<u64>>(21)?.map(RunId),
        retry: row.get::<_, Option<u64>>(22)?.map(RunId),
        queued: row.get(23)?,
        not_before: row.get(24)?,
        unmet_since: row.get(25)?,
        pool: row.get(26)?,
        host: row.get(27)?,
    })
}

pub(super) fn changes(connection: &Connection, filter: &Filter) -> Result<Vec<Change>> {
    select(
        connection,
        filter,
        "change",
        "id, job, owner, time, what, actor",
        |row| {
            Ok(Change {
                job: row.get(1)?,
                owner: row.get(2)?,
                time: row.get(3)?,
                what: row.get(4)?,
                by: row.get(5)?,
            })
        },
    )
}

/// Asks once for each job, so that each answer comes straight off an index, and merges by id.
fn select<T>(
    connection: &Connection,
    filter: &Filter,
    table: &str,
    columns: &str,
    read: fn(&rusqlite::Row<'_>) -> Result<T>,
) -> Result<Vec<T>> {
    let visible = match filter.visible {
        Visible { everyone: true, .. } => "1",
        Visible { system: true, .. } => "(owner IS NULL OR owner = ?4)",
        Visible { .. } => "owner = ?4",
    };
    let job = if filter.jobs.is_some() {
        "job = ?3"
    } else {
        "1"
    };
    let tried = if filter.only_tried {
        "(started IS NOT NULL OR outcome NOT IN ('queued', 'skipped', 'missed'))"
    } else {
        "1"
    };
    let workflow = filter
        .workflow
        .map_or("1".into(), |id| format!("workflow = {id}"));
    let due = filter
        .due_before
        .map_or("1".into(), |time| format!("due < {}", time.micros()));
    let since = filter.since.map_or("1".into(), |time| format!(
        "id > coalesce((SELECT id FROM run WHERE {job} AND outcome NOT IN ('queued', 'running') AND coalesce(ended, last_due, started, due) < {} ORDER BY id DESC LIMIT 1), 0)", time.micros()));
    // To SQLite a bracket begins a set.
    let names = filter
        .visible
        .names
        .as_ref()
        .map(|glob| glob.to_string().replace('[', "[[]"));
    let mut statement = connection.prepare_cached(&format!(
        "SELECT {columns} FROM {table} WHERE id BETWEEN ?1 AND ?2 AND {job} AND {visible} AND {tried} AND {workflow} AND {due}
         AND {since} AND (?6 IS NULL OR job GLOB ?6) ORDER BY id DESC LIMIT ?5"
    ))?;

    let (mut lowest, highest) = filter.ids();
    let jobs = filter
        .jobs
        .as_ref()
        .map_or(vec![None], |jobs| jobs.iter().map(Some).collect());
    let mut found = BTreeMap::<u64, T>::new();
    for job in jobs {
        let parameters = (
            lowest,
            highest,
            job,
            filter.visible.owner,
            filter.limit,
            &names,
        );
        for row in statement.query_map(parameters, |row| Ok((row.get(0)?, read(row)?)))? {
            found.extend([row?]);
            if found.len() > filter.limit {
                lowest = found.pop_first().map_or(lowest, |(id, _)| id);
            }
        }
    }
    Ok(found.into_values().rev().collect())
}

impl Filter {
    /// The lowest and highest id that can match.
    fn ids(&self) -> (u64, u64) {
        let highest = self
            .before
            .map_or(u64::MAX, |before| before.0.saturating_sub(1));
        let (lowest, highest) = self
            .run
            .map_or((0, highest), |run| (run.0, run.0.min(highest)));
        (lowest.min(i64::MAX as u64), highest.min(i64::MAX as u64))
    }

    /// The same test as the query makes, for rows that could not be written yet.
    pub(super) fn matches(&self, run: &Run) -> bool {
        let (lowest, highest) = self.ids();
        (lowest..=highest).contains(&run.id.0)
            && self
                .jobs
                .as_ref()
                .is_none_or(|jobs| jobs.contains(&run.job))
            && self.visible.has_run(run)
            && self.due_before.is_none_or(|time| run.due < time)
            && self.workflow.is_none_or(|id| run.workflow == Some(id))
            && !(self.only_tried
                && run.started.is_none()
                && matches!(
                    run.outcome,
                    Outcome::Queued | Outcome::Skipped | Outcome::Missed
                ))
    }
}

impl ToSql for JobName {
    fn to_sql(&self, target: Assign) -> Result<()> {
        str::to_sql(self, target)
    }
}

impl FromSql for JobName {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_str().map(Self::from)
    }
}

impl ToSql for Timestamp {
    fn to_sql(&self, target: Assign) -> Result<()> {
        self.micros().to_sql(target)
    }
}

impl FromSql for Timestamp {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        value.as_i64().map(Self::from_micros)
    }
}

/// An enum stored by its name in JSON.
struct Word<T>(T);

impl<T: DeserializeOwned> FromSql for Word<T> {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        let word: serde::de::value::StrDeserializer<'_, serde::de::value::Error> =
            value.as_str()?.into_deserializer();
        T::deserialize(word).map(Self).map_err(FromSqlError::other)
    }
}
