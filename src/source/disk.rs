//! Reads one file, if it is safe to and its writer has finished.

use std::fs::{File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use nix::unistd::Uid;

use super::{GoodCopy, Interest};
use crate::crontab::MAX_USER_TABLE;
use crate::job::Dialect;
use crate::sys::trust::Guide;
use crate::sys::{self, files, trust};

/// The largest file, in bytes: some 150,000 jobs.
pub const MAX_FILE: u64 = 16 << 20;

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
        let changed = UNIX_EPOCH.checked_add(Duration::from_secs(self.0[3]));
        changed
            .and_then(|changed| changed.elapsed().ok())
            .is_some_and(|age| age > Duration::from_secs(2))
    }
}

/// Who may own a file, and with what mode.
#[derive(Clone, Copy)]
pub(super) enum Rule {
    Toml,
    /// A job that this user has added. The file is root's.
    AddedBy(u32),
    SystemTable(Dialect),
    UserTable(Dialect, u32),
}

pub(super) enum Found {
    Unchanged,
    Text(GoodCopy, Option<Stamp>),
    Missing,
    /// Must not be in force, in this version or an earlier one.
    Refused(String),
    /// Says nothing against the earlier version.
    Unreadable(String),
    BeingWritten,
}

impl Rule {
    pub fn owner(self) -> Option<u32> {
        match self {
            Self::UserTable(_, uid) | Self::AddedBy(uid) => Some(uid),
            Self::Toml | Self::SystemTable(_) => None,
        }
    }

    /// `on_the_way` is the flaw, if any, in the folders and links that lead from `path` to `end`.
    fn flaw(
        self,
        path: &Path,
        end: &Path,
        file: &Metadata,
        on_the_way: Option<String>,
    ) -> Option<String> {
        let mode = file.mode() & 0o7777;
        let wrong_mode = |right| {
            Some(format!(
                "cron does not take the mode {mode:03o}; run `chmod {right}` on it"
            ))
        };
        match self {
            Self::SystemTable(Dialect::Cronie) if mode & 0o7533 != 0o400 => wrong_mode(644),
            Self::Toml | Self::AddedBy(_) | Self::SystemTable(_) if Uid::effective().is_root() => {
                on_the_way.or_else(|| trust::flaw(end, file))
            }
            Self::Toml | Self::AddedBy(_) | Self::SystemTable(_) => {
                (mode & 0o002 != 0).then(|| "anyone can write to it; run `chmod o-w` on it".into())
            }

            Self::UserTable(Dialect::Debian, _) if path.is_symlink() => Some("it is a link".into()),
            Self::UserTable(Dialect::Debian, _) if mode != 0o600 => wrong_mode(600),
            Self::UserTable(Dialect::Cronie, _) if mode & 0o7533 != 0o400 => wrong_mode(600),
            Self::UserTable(..) if file.nlink() != 1 => Some("it has a second hard link".into()),
            Self::UserTable(_, uid) if file.uid() == uid => None,
            // The user sees lines that are wrong, so they must not be able to lead a link to root's files.
            Self::UserTable(..) if file.uid() == 0 => on_the_way.filter(|_| path.is_symlink()),
            Self::UserTable(..) => Some(format!(
                "it belongs to uid {}, not to its user or to root",
                file.uid()
            )),
        }
    }
}

pub(super) fn read(
    path: &Path,
    guide: &mut Guide<'_>,
    rule: Rule,
    known: Option<Stamp>,
    interest: &mut Interest,
) -> Found {
    let route = guide.follow(path);
    interest.add(route.entries);
    let copy = |text, has_other_names| GoodCopy {
        path: path.into(),
        text,
        owner: rule.owner(),
        has_other_names,
    };
    let is_as_known = |end: &Path| {
        route.seen.as_ref().is_some_and(|seen| {
            known == Some(Stamp::of(seen))
                && rule.flaw(path, end, seen, route.flaw.clone()).is_none()
        })
    };
    let opened = match route.end {
        Ok(end) if is_as_known(&end) => return Found::Unchanged,
        Ok(end) if end == Path::new("/dev/null") => {
            return Found::Text(copy(Vec::new(), false), None);
        }
        Ok(end) => files::open_regular(&end).map(|(file, metadata)| (end, file, metadata)),
        Err(error) => Err(error),
    };

    let found = opened.and_then(|(end, file, metadata)| {
        let stamp = Stamp::of(&metadata);
        if let Some(flaw) = rule.flaw(path, &end, &metadata, route.flaw) {
            return Ok(Found::Refused(flaw));
        }
        let limit = if rule.owner().is_some_and(|uid| uid != 0) {
            MAX_USER_TABLE + 1024
        } else {
            MAX_FILE
        };
        Ok(match read_whole(&file, stamp, limit)? {
            Some(text) => Found::Text(
                copy(text, metadata.nlink() > 1),
                stamp.is_reliable().then_some(stamp),
            ),
            None => Found::BeingWritten,
        })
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

/// `None` if someone is writing to it.
fn read_whole(file: &File, stamp: Stamp, limit: u64) -> io::Result<Option<Vec<u8>>> {
    if files::is_being_written(file) {
        return Ok(None);
    }
    let text = files::read_at_most(file, limit)?;
    if files::is_being_written(file) || Stamp::of(&file.metadata()?) != stamp {
        return Ok(None);
    }

    if !text.ends_with(b"\n") && files::space(file).is_some_and(|space| space.free < 64 * 1024) {
        return Err(io::Error::other(
            "the disk is full and the last line is unfinished, so it may be cut short",
        ));
    }
    Ok(Some(text))
}

impl Interest {
    pub(super) fn add(&mut self, entries: Vec<PathBuf>) {
        let covered = |entry: &Path| {
            entry
                .parent()
                .is_none_or(|folder| self.folders.contains(folder))
        };
        self.entries
            .extend(entries.into_iter().filter(|entry| !covered(entry)));
    }
}
