//! Keeps the history within `keep` and `max_size`.
//!
//! A sweep runs on a thread and a connection of its own, in short steps, so that it never holds up
//! an intent. It spares the rows of runs that are going, and the newest of each job that is in force.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags, Result};

use super::database;
use super::output::disk_bytes;
use crate::config::Retention;
use crate::job::JobName;

/// Rows of each job that neither age nor size removes.
pub(super) const ALWAYS_KEPT: u64 = 10;
/// About what a row takes, with its indexes.
pub(super) const ROW_BYTES: u64 = 200;
const STEP: u64 = 500;
const VACUUM_STEP: u64 = 100;

pub(super) struct Sweep {
    pub database: PathBuf,
    pub output: PathBuf,
    pub retention: Retention,
    pub age: u64,
    pub gone: HashSet<JobName>,
}

/// What one job takes up.
struct Weight {
    job: JobName,
    output: u64,
    rows: u64,
}

impl Weight {
    fn bytes(&self) -> u64 {
        self.output + self.rows * ROW_BYTES
    }
}

impl Sweep {
    /// Returns the jobs that are gone and have nothing left.
    pub fn run(&self) -> Result<Vec<JobName>> {
        let connection =
            &mut Connection::open_with_flags(&self.database, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch("PRAGMA cache_size = -256; PRAGMA synchronous = NORMAL")?;
        database::limit_log(connection)?;

        self.measure_growing_output(connection)?;
        self.expire(connection)?;
        self.shrink(connection)?;
        while pages(connection, "freelist_count")? > VACUUM_STEP {
            connection.pragma(None, "incremental_vacuum", VACUUM_STEP, |_| Ok(()))?;
            make_way(connection)?;
        }

        let sql = "SELECT EXISTS (SELECT 1 FROM run WHERE job = ?1) OR EXISTS (SELECT 1 FROM change WHERE job = ?1)";
        let mut has_history = connection.prepare(sql)?;
        let is_spent = |job: &&JobName| has_history.query_one([job], |row| row.get(0)) == Ok(false);
        Ok(self.gone.iter().filter(is_spent).cloned().collect())
    }

    fn measure_growing_output(&self, connection: &Connection) -> Result<()> {
        for (id, known) in pairs(
            connection,
            "SELECT id, disk_bytes FROM run WHERE growing",
            [],
        )? {
            let measured = disk_bytes(&self.output, id);
            if measured != known {
                connection.execute("UPDATE run SET disk_bytes = ? WHERE id = ?", [measured, id])?;
            }
        }
        Ok(())
    }

    fn expire(&self, connection: &mut Connection) -> Result<()> {
        let cutoff = self.age.saturating_sub(self.retention.keep.0.as_secs());
        let sql = "DELETE FROM change WHERE id IN (SELECT id FROM change WHERE age < ? LIMIT ?)";
        while connection.execute(sql, [cutoff, STEP])? > 0 {
            make_way(connection)?;
        }

        for job in jobs(connection)? {
            let kept = if self.gone.contains(&job) {
                0
            } else {
                ALWAYS_KEPT
            };
            while !self
                .remove_oldest(connection, &job, kept, cutoff, STEP)?
                .is_empty()
            {}
        }
        Ok(())
    }

    /// Takes from the largest job of the largest owner: its oldest output, or else its oldest rows.
    fn shrink(&self, connection: &mut Connection) -> Result<()> {
        let limit = self.retention.max_size.0;
        let in_database = (pages(connection, "page_count")? - pages(connection, "freelist_count")?)
            * pages(connection, "page_size")?;
        let sql = "SELECT coalesce(sum(disk_bytes), 0) FROM run WHERE disk_bytes > 0";
        let used = in_database + connection.query_one(sql, [], |row| row.get::<_, u64>(0))?;
        if used <= limit {
            return Ok(());
        }

        // Going a tenth below the limit makes the next sweep a while off.
        let mut excess = used - (limit - limit / 10);
        let mut owners = weights(connection)?;
        while excess > 0
            && let Some(jobs) = owners
                .iter_mut()
                .filter(|jobs| !jobs.is_empty())
                .max_by_key(|jobs| jobs.iter().map(Weight::bytes).sum::<u64>())
        {
            jobs.sort_by_key(Weight::bytes);
            let Some(mut largest) = jobs.pop() else { break };
            let before = largest.bytes();
            self.trim(connection, &mut largest, excess.min(before / 8).max(1))?;
            excess = excess.saturating_sub(before - largest.bytes());
            jobs.extend((largest.bytes() < before).then_some(largest));
        }
        Ok(())
    }

    fn trim(&self, connection: &mut Connection, weight: &mut Weight, wanted: u64) -> Result<()> {
        let before = weight.bytes();
        if weight.output < weight.rows * ROW_BYTES {
            let rows = wanted.div_ceil(ROW_BYTES).min(STEP);
            for (_, bytes) in
                self.remove_oldest(connection, &weight.job, ALWAYS_KEPT, i64::MAX as u64, rows)?
            {
                (weight.rows, weight.output) = (
                    weight.rows.saturating_sub(1),
                    weight.output.saturating_sub(bytes),
                );
            }
        }
        if weight.bytes() < before {
            return Ok(());
        }

        // A run that is going comes last. Its keeper notices, and keeps what follows.
        let sql = "SELECT id, disk_bytes FROM run WHERE job = ? AND disk_bytes > 0 ORDER BY outcome = 'running', id LIMIT ?";
        let mut chosen = pairs(connection, sql, (&weight.job, STEP))?;
        chosen.retain(|(_, bytes)| {
            let is_needed = before - weight.bytes() < wanted;
            weight.output = weight
                .output
                .saturating_sub(if is_needed { *bytes } else { 0 });
            is_needed
        });
        self.discard(
            connection,
            &chosen,
            "UPDATE run SET disk_bytes = 0 WHERE id = ?",
        )
    }

    /// Removes up to `most` rows made before `age`, sparing the newest `kept`.
    fn remove_oldest(
        &self,
        connection: &mut Connection,
        job: &JobName,
        kept: u64,
        age: u64,
        most: u64,
    ) -> Result<Vec<(u64, u64)>> {
        let sql = "SELECT id, disk_bytes FROM (SELECT id, disk_bytes, age, outcome FROM run WHERE job = ?1 ORDER BY id LIMIT ?4 + 100)
                   WHERE age < ?3 AND outcome NOT IN ('queued', 'running')
                   AND id <= (SELECT id FROM run WHERE job = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2) LIMIT ?4";
        let rows = pairs(connection, sql, (job, kept, age, most))?;
        self.discard(connection, &rows, "DELETE FROM run WHERE id = ?")?;
        Ok(rows)
    }

    /// The file goes first, so that a crash leaves none that no row counts.
    fn discard(&self, connection: &mut Connection, rows: &[(u64, u64)], sql: &str) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        for (id, _) in rows {
            let path = self.output.join(id.to_string());
            // Removing frees nothing while a keeper has the file open.
            let file = fs::File::options().write(true).open(&path);
            let _ = fs::remove_file(path)
                .and(file)
                .and_then(|file| file.set_len(0));
        }
        database::transaction(connection, false, |connection| {
            rows.iter()
                .try_for_each(|(id, _)| connection.prepare_cached(sql)?.execute([id]).map(drop))
        })?;
        make_way(connection)?;
        Ok(())
    }
}

/// SQLite's locks are not fair: a waiting writer gets in only if it finds a gap. And its log starts
/// over only once all of it has been copied, which never happens while two writers take turns.
fn make_way(connection: &Connection) -> Result<()> {
    // Someone else's reader can keep the log from being copied for any length of time.
    for _ in 0..100 {
        std::thread::sleep(Duration::from_millis(2));
        let frames = |row: &rusqlite::Row<'_>| Ok((row.get::<_, i64>(1)?, row.get::<_, i64>(2)?));
        let (logged, copied) = connection.query_one("PRAGMA wal_checkpoint(NOOP)", [], frames)?;
        if logged < database::LOG_PAGES || logged == copied {
            break;
        }
        connection.query_one("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
    }
    Ok(())
}

fn pages(connection: &Connection, pragma: &str) -> Result<u64> {
    connection.pragma_query_value(None, pragma, |row| row.get(0))
}

fn pairs(
    connection: &Connection,
    sql: &str,
    parameters: impl rusqlite::Params,
) -> Result<Vec<(u64, u64)>> {
    connection
        .prepare_cached(sql)?
        .query_map(parameters, |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect()
}

fn jobs(connection: &Connection) -> Result<Vec<JobName>> {
    connection
        .prepare("SELECT DISTINCT job FROM run")?
        .query_map([], |row| row.get(0))?
        .collect()
}

/// The jobs of each owner. One job at a time, since the log grows for as long as a read lasts.
fn weights(connection: &Connection) -> Result<Vec<Vec<Weight>>> {
    let mut owners = BTreeMap::<Option<u32>, Vec<Weight>>::new();
    let mut statement = connection.prepare(
        "SELECT (SELECT owner FROM run WHERE job = ?1 ORDER BY id DESC LIMIT 1),
         (SELECT coalesce(sum(disk_bytes), 0) FROM run WHERE job = ?1 AND disk_bytes > 0),
         (SELECT count(*) FROM run WHERE job = ?1)",
    )?;
    for job in jobs(connection)? {
        let (owner, output, rows) = statement.query_one([&job], |row| row.try_into())?;
        owners
            .entry(owner)
            .or_default()
            .push(Weight { job, output, rows });
    }
    Ok(owners.into_values().collect())
}
