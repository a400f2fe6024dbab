//! Reads one file, if it is safe to and its writer has finished.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use nix::unistd::Uid;

use super::Interest;
use crate::sys::{self, files, trust};

/// The largest file, in bytes: some 150,000 jobs.
pub(super) const MAX_FILE: u64 = 16 << 20;

/// Changes whenever a file does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Stamp([u64; 5]);

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self([
            file.dev(),
            file.ino(),
            file.size(),
            file.ctime() as u64,
            file.ctime_nsec() as u64,
        ])
    }

    /// File times are coarse: a second write soon after the first can leave the stamp as it is.
    fn is_reliable(self) -> bool {
        let changed = UNIX_EPOCH + Duration::from_secs(self.0[3]);
        changed
            .elapsed()
            .is_ok_and(|age| age > Duration::from_secs(2))
    }
}

pub(super) enum Found {
    Unchanged,
    Text(Vec<u8>, Option<Stamp>),
    Missing,
    /// Must not be in force, in this version or an earlier one.
    Refused(String),
    /// Says nothing against the earlier version.
    Unreadable(String),
    BeingWritten,
}

pub(super) fn read(
    path: &Path,
    root: &Path,
    known: Option<Stamp>,
    interest: &mut Interest,
) -> Found {
    let route = trust::follow(path, root);
    interest.add(route.entries);
    let opened = match route.end {
        Ok(end) if end == Path::new("/dev/null") => return Found::Text(Vec::new(), None),
        Ok(end) => files::open_regular(&end).map(|(file, metadata)| (end, file, metadata)),
        Err(error) => Err(error),
    };

    let found = opened.and_then(|(end, file, metadata)| {
        let flaw = if Uid::effective().is_root() {
            route.flaw.or_else(|| trust::flaw(&end, &metadata))
        } else {
            (metadata.mode() & 0o002 != 0)
                .then(|| "anyone can write to it; run `chmod o-w` on it".into())
        };
        match flaw {
            Some(flaw) => Ok(Found::Refused(flaw)),
            None if known == Some(Stamp::of(&metadata)) => Ok(Found::Unchanged),
            None => read_whole(&file, Stamp::of(&metadata)),
        }
    });
    found.unwrap_or_else(|error| match error.kind() {
        ErrorKind::NotFound if path.is_symlink() => {
            Found::Refused("it is a link to nothing".into())
        }
        ErrorKind::NotFound | ErrorKind::NotADirectory => Found::Missing,
        ErrorKind::InvalidInput => Found::Refused("it is not a regular file".into()),
        _ => Found::Unreadable(sys::describe(&error)),
    })
}

fn read_whole(file: &File, stamp: Stamp) -> io::Result<Found> {
    if files::is_being_written(file) {
        return Ok(Found::BeingWritten);
    }
    let text = files::read_at_most(file, MAX_FILE)?;
    if files::is_being_written(file) || Stamp::of(&file.metadata()?) != stamp {
        return Ok(Found::BeingWritten);
    }

    if !text.ends_with(b"\n") && files::space(file).is_some_and(|space| space.free < 64 * 1024) {
        return Ok(Found::Unreadable(
            "the disk is full and the last line is unfinished, so it may be cut short".into(),
        ));
    }
    Ok(Found::Text(text, stamp.is_reliable().then_some(stamp)))
}

impl Interest {
    pub(super) fn add(&mut self, entries: Vec<std::path::PathBuf>) {
        let covered = |entry: &Path| {
            entry
                .parent()
                .is_none_or(|folder| self.folders.contains(folder))
        };
        self.entries
            .extend(entries.into_iter().filter(|entry| !covered(entry)));
    }
}
