//! The jobs that `cronctl add` has stored: root's as `NAME.toml`, a user's as `USER@NAME.toml`.
//! A stored calendar lies beside them, as `calendar+NAME.toml`.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use super::GoodCopy;
use super::listing::ADDED;
use super::reader::Reader;
use crate::config::added_name;
use crate::job::{Diagnostic, Dialect, JobName, Layer, check_name};
use crate::layout::Layout;
use crate::sys::files;

/// Of each user but root.
const MAX_JOBS: usize = 1000;
const MAX_BYTES: usize = 64 * 1024;

/// No job's name starts like this.
const CALENDAR: &str = "calendar+";

pub(super) fn is_calendar(place: &str) -> bool {
    place
        .strip_prefix(ADDED)
        .is_some_and(|file| file.starts_with(CALENDAR))
        && user_of(place).is_none()
}

#[derive(Clone)]
pub struct Added {
    pub name: JobName,
    pub path: PathBuf,
    file: String,
    layout: Layout,
}

/// The user whose own job is in this place.
pub(super) fn user_of(place: &str) -> Option<&str> {
    Some(place.strip_prefix(ADDED)?.rsplit_once('@')?.0)
}

impl Added {
    /// `name` has passed [`check_name`].
    pub fn new(layout: &Layout, user: Option<&str>, name: &str) -> Self {
        let file = format!(
            "{}{name}.toml",
            user.map_or(String::new(), |user| format!("{user}@"))
        );
        Self {
            name: added_name(user, name),
            path: layout.added_jobs().join(&file),
            file,
            layout: layout.clone(),
        }
    }

    pub fn calendar(layout: &Layout, name: &str) -> Self {
        Self::new(layout, None, &format!("{CALENDAR}{name}"))
    }

    /// `None` if no added job can have this name.
    pub fn named(layout: &Layout, name: &str) -> Option<Self> {
        let (user, name) = name
            .strip_prefix("user/")
            .and_then(|rest| rest.split_once('/'))
            .map_or((None, name), |(user, name)| (Some(user), name));
        check_name(name)
            .is_ok()
            .then(|| Self::new(layout, user, name))
    }

    /// What is wrong with `text` on its own, or with having one more job.
    pub fn check(&self, text: &str, defaults: &Layer) -> Vec<Diagnostic> {
        let place = format!("{ADDED}{}", self.file);
        if let Some(user) = user_of(&place) {
            let is_sibling = |entry: &fs::DirEntry| {
                entry.path() != self.path
                    && user_of(&format!("{ADDED}{}", entry.file_name().display())) == Some(user)
            };
            let others = fs::read_dir(self.layout.added_jobs())
                .into_iter()
                .flatten()
                .flatten()
                .filter(is_sibling)
                .count();
            if others >= MAX_JOBS || text.len() > MAX_BYTES {
                return vec![Diagnostic::error(
                    &self.path,
                    format!("a user can add {MAX_JOBS} jobs of up to 64 KiB each"),
                )];
            }
        }
        let copy = GoodCopy {
            path: self.path.clone(),
            text: text.into(),
            owner: None,
            has_other_names: false,
        };
        Reader::new(self.layout.clone())
            .jobs(&place, &copy, defaults, Dialect::default())
            .diagnostics
    }

    /// Stores a text, or with `None` removes the job. Returns the text before.
    pub fn replace(&self, text: Option<&str>) -> io::Result<Option<String>> {
        let folder = self.layout.added_jobs();
        files::make_folder(&folder, 0o700)?;
        let old = match fs::read_to_string(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            old => Some(old?),
        };
        match text {
            _ if text == old.as_deref() => {}
            Some(text) => super::spool::replace(&folder, &self.file, text.as_bytes(), None)?,
            None => fs::remove_file(&self.path).and_then(|()| File::open(folder)?.sync_all())?,
        }
        Ok(old)
    }
}
