//! A run's record: the file through which daemons and the keeper agree on what happened.
//!
//! It is lines of JSON: a header, then entries that any party appends. Appends are atomic, which
//! settles the one race that matters. Whichever of "started" and "revoked" (or "cancel") comes
//! first holds, so a run that one daemon has written off can never start for another. The record is
//! locked from its creation until the keeper has written the result or died.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::signal::Signal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Spec;
use crate::sys::tree::ProcessId;
use crate::sys::{self, files};

/// Set aside when the record is made, so that a file system that fills up cannot lose the result.
const ROOM_FOR_ENTRIES: u64 = 2048;

pub struct Record(File);

#[derive(Serialize, Deserialize)]
struct Header<R, S> {
    boot: String,
    /// The daemon's own description of the run.
    run: R,
    spec: S,
}

/// An entry that a reader does not know is passed over.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Started(Start),
    Revoked,
    Cancel {
        reason: String,
    },
    Unmet {
        reason: String,
    },
    Failed(Failure),
    /// The name service did not answer, and the local files stood in for it.
    LocalAccount,
    InPam(bool),
    Ended(Ending),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Start {
    pub time: SystemTime,
    pub uptime: Duration,
    pub job: ProcessId,
    pub keeper: ProcessId,
}

/// Why the command could not be run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub reason: String,
    /// What a shell would exit with, where it has a code for this.
    pub exit_code: Option<i32>,
    /// The host is out of processes, descriptors or memory, which can pass.
    #[serde(default)]
    pub is_shortage: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub time: Option<SystemTime>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub stopped_by: Option<Stop>,
    /// It was cancelled by its keeper, since its lease was running out.
    pub is_fenced: bool,
    pub cpu_time: Option<Duration>,
    pub peak_memory: Option<u64>,
    pub output_bytes: Option<u64>,
    /// Why some of the output could not be kept.
    pub output_error: Option<String>,
    /// Background children live on, and may add to the output.
    pub lingering: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    Timeout,
    Cancel,
}

/// What the entries add up to.
#[derive(Debug, Default)]
pub struct Status {
    pub started: Option<Start>,
    /// It never started and never will.
    pub revoked: bool,
    pub cancel: Option<String>,
    /// Why its condition kept the command from being run.
    pub unmet: Option<String>,
    pub failure: Option<Failure>,
    pub has_local_account: bool,
    /// A keeper has called PAM and not come back.
    pub in_pam: bool,
    pub ending: Option<Ending>,
}

impl Status {
    pub(super) fn has_run(&self) -> bool {
        self.started.is_some() && self.unmet.is_none()
    }
}

impl Failure {
    /// For `map_err`.
    pub fn at<E: Into<io::Error>>(what: impl std::fmt::Display) -> impl FnOnce(E) -> Self {
        move |error| {
            let error = error.into();
            let is_shortage = matches!(
                error.raw_os_error(),
                Some(
                    libc::EAGAIN | libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::ETOOMANYREFS
                )
            );
            Self {
                is_shortage,
                ..format!("{what}: {}", sys::describe(&error)).into()
            }
        }
    }
}

impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self {
            reason,
            exit_code: None,
            is_shortage: false,
        }
    }
}

impl From<File> for Record {
    fn from(file: File) -> Self {
        Self(file)
    }
}

impl std::os::fd::AsFd for Record {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Record {
    /// With no `path` the record is in memory, and no later daemon can adopt the run.
    pub fn create(
        path: Option<&Path>,
        boot: &str,
        run: &impl Serialize,
        spec: &Spec,
    ) -> io::Result<Self> {
        let header = line(&Header {
            boot: boot.into(),
            run,
            spec,
        })?;
        let create = |path| {
            File::options()
                .read(true)
                .append(true)
                .create_new(true)
                .mode(0o600)
                .open(path)
        };
        let mut file = path.map_or_else(files::anonymous_file, create)?;

        let written = files::reserve(&file, header.len() as u64 + ROOM_FOR_ENTRIES);
        let written = written
            .and_then(|()| file.lock())
            .and_then(|()| file.write_all(&header));
        if let (Err(_), Some(path)) = (&written, path) {
            let _ = fs::remove_file(path);
        }
        written.map(|()| Self(file))
    }

    pub fn open(path: &Path) -> io::Result<Self> {
        File::options().read(true).append(true).open(path).map(Self)
    }

    fn contents(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.0.metadata()?.len() as usize];
        self.0.read_exact_at(&mut bytes, 0)?;
        Ok(bytes)
    }

    /// The boot that the record was made in, the daemon's description of the run, and the spec.
    pub fn header<R: DeserializeOwned>(&self) -> io::Result<(String, R, Spec)> {
        let contents = self.contents()?;
        let Header { boot, run, spec } =
            serde_json::from_slice(lines(&contents).next().unwrap_or_default())?;
        Ok((boot, run, spec))
    }

    pub fn spec(&self) -> io::Result<Spec> {
        self.header::<serde::de::IgnoredAny>()
            .map(|(_, _, spec)| spec)
    }

    pub fn append(&self, entry: &Entry) -> io::Result<()> {
        (&self.0).write_all(&line(entry)?)
    }

    pub fn status(&self) -> Status {
        let contents = self.contents().unwrap_or_default();
        let mut status = Status::default();
        for entry in lines(&contents)
            .skip(1)
            .filter_map(|line| serde_json::from_slice(line).ok())
        {
            status.revoked |=
                status.started.is_none() && matches!(entry, Entry::Revoked | Entry::Cancel { .. });
            match entry {
                Entry::Started(_) if status.revoked => {}
                // An earlier failure was that of a try which has been repeated.
                Entry::Started(start) => (status.started, status.failure) = (Some(start), None),
                Entry::Revoked => {}
                Entry::LocalAccount => status.has_local_account = true,
                Entry::InPam(is_in) => status.in_pam = is_in,
                Entry::Cancel { reason } => status.cancel = status.cancel.or(Some(reason)),
                Entry::Unmet { reason } => status.unmet = Some(reason),
                Entry::Failed(failure) => status.failure = Some(failure),
                Entry::Ended(ending) => status.ending = Some(ending),
            }
        }
        status
    }

    /// Keeps the run from starting, or has its keeper end it.
    pub fn cancel(&self, reason: String) {
        if self.status().cancel.is_none() {
            let _ = self.append(&Entry::Cancel { reason });
        }
        self.status().started.iter().for_each(|start| {
            [super::DOORBELL, Signal::SIGCONT]
                .into_iter()
                .for_each(|signal| start.keeper.signal(signal))
        });
    }

    /// The copy comes first: once the result is in the record, a daemon may clear both away.
    pub(crate) fn end(&self, ending: Ending, copy: Option<&PathBuf>) {
        let entry = Entry::Ended(ending);
        let write_copy = |path| {
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path)?;
            file.write_all(&[self.contents()?, line(&entry)?].concat())
        };
        let _ = copy.map(write_copy);
        let _ = self.append(&entry);
    }

    pub(super) fn release(&self) {
        let _ = self.0.unlock();
    }

    /// Blocks until the keeper has written the result or died. Only for a record that was opened,
    /// not created: the creator shares the keeper's lock.
    pub fn wait_for_keeper(&self) {
        while self
            .0
            .lock_shared()
            .is_err_and(|error| error.kind() == io::ErrorKind::Interrupted)
        {}
    }
}

fn line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(value)?;
    line.push(b'\n');
    Ok(line)
}

fn lines(contents: &[u8]) -> impl Iterator<Item = &[u8]> {
    contents.split_inclusive(|byte| *byte == b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status_after(entries: &[Entry]) -> Status {
        let record = Record::create(None, "boot", &(), &Spec::default()).unwrap();
        (&record.0)
            .write_all(b"{\"from_a_later_release\":1}\n")
            .unwrap();
        entries
            .iter()
            .for_each(|entry| record.append(entry).unwrap());
        record.status()
    }

    fn started() -> Entry {
        let this = ProcessId::this();
        Entry::Started(Start {
            time: SystemTime::UNIX_EPOCH,
            uptime: Duration::ZERO,
            job: this,
            keeper: this,
        })
    }

    #[test]
    fn the_first_of_started_and_revoked_holds() {
        let status = status_after(&[started(), Entry::Revoked]);
        assert!(status.started.is_some() && !status.revoked);

        for first in [
            Entry::Revoked,
            Entry::Cancel {
                reason: String::new(),
            },
        ] {
            let status = status_after(&[first, started()]);
            assert!(status.started.is_none() && status.revoked);
        }
    }
}
