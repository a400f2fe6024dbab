//! One SQLite file: opening it, its format version, and what happens when it is damaged.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode};

use crate::sys::{self, files};

/// The write-ahead log is folded back at half this size and then reused, so with this much set
/// aside, a full disk still takes intents and results.
pub(super) const LOG_RESERVE: u64 = 2 << 20;
/// A log of this many pages is copied to its database.
pub(super) const LOG_PAGES: i64 = 250;

pub(super) struct Format {
    pub file: &'static str,
    /// Stored as SQLite's `user_version`.
    pub version: u32,
    /// The newest version that this release may open.
    pub newest_usable: u32,
    pub pragmas: &'static str,
    pub schema: &'static str,
    /// A table, a column, and what makes that. A release that does not know them can use the file all the same.
    pub additions: &'static [(&'static str, &'static str, &'static str)],
}

pub(super) struct Database {
    format: &'static Format,
    pub path: PathBuf,
    connection: Option<Connection>,
    has_failed: bool,
    /// The file was made by this process.
    pub is_new: bool,
    /// Where a damaged file went.
    pub set_aside: Option<PathBuf>,
    /// That has happened since this was last cleared.
    pub is_behind: bool,
}

enum Error {
    Sqlite(rusqlite::Error),
    Other(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Database {
    pub fn new(folder: &Path, format: &'static Format) -> Self {
        Self {
            format,
            path: folder.join(format.file),
            connection: None,
            has_failed: false,
            is_new: false,
            set_aside: None,
            is_behind: false,
        }
    }

    /// Runs `work`, opening the file if need be. A damaged file is set aside, and `work` gets its
    /// copy or else a new one.
    pub fn with<T>(
        &mut self,
        mut work: impl FnMut(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, String> {
        let mut attempt = |database: &mut Self| -> Result<T, Error> {
            let connection = database
                .connection
                .take()
                .map_or_else(|| database.open(), Ok)?;
            Ok(work(database.connection.insert(connection))?)
        };
        let mut result = attempt(self);
        // The copy can be damaged too.
        for _ in 0..2 {
            if matches!(&result, Err(Error::Sqlite(error)) if is_damage(error)) {
                result = self.put_aside().and_then(|()| attempt(self));
            }
        }
        result.map_err(|error| match error {
            Error::Sqlite(error) => format!("{}: {error}", self.path.display()),
            Error::Other(message) => format!("{}: {message}", self.path.display()),
        })
    }

    /// With its log and its copy.
    pub fn disk_bytes(&self) -> u64 {
        LOG_RESERVE
            + [&self.path, &self.copy_path()]
                .iter()
                .filter_map(|path| path.metadata().ok())
                .map(|file| file.len())
                .sum::<u64>()
    }

    pub fn copy_path(&self) -> PathBuf {
        with_suffix(&self.path, ".copy")
    }

    /// The newest damaged file that nobody has removed, whichever daemon set it aside.
    pub fn find_set_aside(&self) -> Option<PathBuf> {
        let prefix = format!("{}.damaged-", self.format.file);
        let is_one = |path: &PathBuf| {
            path.file_name()
                .and_then(|name| name.to_str()?.strip_prefix(&prefix))
                .is_some_and(|time| time.parse::<u64>().is_ok())
        };
        fs::read_dir(self.path.parent()?)
            .ok()?
            .flatten()
            .map(|entry| entry.path())
            .filter(is_one)
            .max()
    }

    /// Drops the pages that SQLite has cached. The kernel has them too.
    pub fn release_memory(&self) {
        self.connection
            .iter()
            .for_each(|connection| drop(connection.release_memory()));
    }

    /// After a failure the next use opens the file afresh, which is how a read-only one becomes writable again.
    pub fn write(
        &mut self,
        mut work: impl FnMut(&mut Connection) -> rusqlite::Result<()>,
    ) -> Result<(), String> {
        let has_failed = self.has_failed;
        let result = self.with(|connection| {
            // After a failed sync the log can have a hole that only the disk knows of. Nothing may come to lie behind it.
            if has_failed {
                connection
                    .execute_batch("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(RESTART)")?;
            }
            work(connection)
        });
        self.has_failed = result.is_err();
        self.connection.take_if(|_| result.is_err());
        result
    }

    fn open(&mut self) -> Result<Connection, Error> {
        // SQLite gives its other files the mode of this one.
        let _ = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&self.path);
        // SQLite would take a file that has lost all of its content for a new one.
        if self.path.metadata().is_ok_and(|file| file.len() == 0) && self.copy_path().exists() {
            self.put_aside()?;
        }
        let connection = Connection::open(&self.path)?;
        // Closing would delete the log, and with it the room that is set aside.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch(self.format.pragmas)?;

        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version > self.format.newest_usable {
            return Err(Error::Other(format!(
                "format {version} is from a later release, so the file is left as it is"
            )));
        }
        if version == 0 {
            connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL")?;
        }
        connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA cache_size = -128")?;
        limit_log(&connection)?;
        if version == 0 {
            let Format {
                schema, version, ..
            } = self.format;
            connection.execute_batch(&format!(
                "BEGIN; {schema} PRAGMA user_version = {version}; COMMIT;"
            ))?;
            self.is_new = true;
        }
        for (table, column, sql) in self.format.additions {
            if !connection.column_exists(None, *table, *column)? {
                // A file that cannot be written is still worth reading, and is opened anew after each write that fails.
                let _ = connection.execute_batch(sql);
            }
        }

        self.reserve_log();
        Ok(connection)
    }

    /// Leaves everything in the one file, so that it can be copied or replaced on its own.
    pub fn close(&mut self) {
        if let Some(connection) = self.connection.take() {
            let _ = connection.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
            self.reserve_log();
        }
    }

    /// SQLite holds no lock on the log, so opening and closing it here drops none.
    fn reserve_log(&self) {
        if let Ok(log) = File::options()
            .write(true)
            .open(with_suffix(&self.path, "-wal"))
        {
            let _ = files::reserve(&log, LOG_RESERVE);
        }
    }

    fn put_aside(&mut self) -> Result<(), Error> {
        self.connection = None;
        let time = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_micros();
        let aside = with_suffix(&self.path, &format!(".damaged-{time}"));
        let failed = |error| {
            Error::Other(format!(
                "damaged, and cannot be set aside: {}",
                sys::describe(&error)
            ))
        };
        for suffix in ["-wal", "-shm"] {
            let _ = fs::rename(with_suffix(&self.path, suffix), with_suffix(&aside, suffix));
        }
        fs::rename(&self.path, &aside).map_err(failed)?;
        let _ = fs::rename(self.copy_path(), &self.path);
        (self.set_aside, self.is_behind) = (Some(aside), true);
        Ok(())
    }
}

fn is_damage(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    )
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Runs `work` in one transaction. Without `durable`, a power cut may undo it whole.
pub(super) fn transaction(
    connection: &mut Connection,
    durable: bool,
    work: impl FnOnce(&Connection) -> rusqlite::Result<()>,
) -> rusqlite::Result<()> {
    connection.execute_batch(if durable {
        "PRAGMA synchronous = FULL"
    } else {
        "PRAGMA synchronous = NORMAL"
    })?;
    let transaction =
        connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
    work(&transaction)?;
    transaction.commit()
}

pub(super) fn counter(connection: &Connection, name: &str) -> rusqlite::Result<u64> {
    let sql = "SELECT coalesce(max(value), 0) FROM counter WHERE name = ?";
    connection.query_one(sql, [name], |row| row.get(0))
}

/// Counters only go up.
pub(super) fn raise_counter(
    connection: &Connection,
    name: &str,
    value: u64,
) -> rusqlite::Result<()> {
    let sql =
        "INSERT INTO counter VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2 WHERE value < ?2";
    connection
        .prepare_cached(sql)?
        .execute((name, value))
        .map(drop)
}

/// A log that has grown past its reserve shrinks to that when it starts over.
pub(super) fn limit_log(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "wal_autocheckpoint", LOG_PAGES)?;
    connection.pragma_update(None, "journal_size_limit", LOG_RESERVE)
}
