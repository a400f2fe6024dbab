//! Crontab text to job definitions, read exactly as Debian's cron or cronie reads it.
//!
//! A crontab is bytes, not text, and a user's is untrusted: it is capped, and nothing in it panics.

mod command;
mod fields;
mod jobs;
mod line;
pub mod mail;
mod migrate;
mod names;
mod succession;
mod takeover;
#[cfg(test)]
mod tests;
mod variable;

use std::ops::Range;
use std::path::Path;

pub use fields::read_schedule;
pub use jobs::read_table;
pub use migrate::migrate;
pub use succession::Succession;

use crate::job::{Diagnostic, Dialect, Severity};

/// The largest table of a user other than root, in bytes.
pub const MAX_USER_TABLE: u64 = 1 << 20;

/// Which table some text is.
#[derive(Clone, Copy)]
pub struct Table<'a> {
    pub path: &'a Path,
    /// What the names of its jobs start with, such as `cron.d/certbot`.
    pub place: &'a str,
    /// Whose table it is. A system table names a user on each line instead.
    pub user: Option<&'a str>,
    pub dialect: Dialect,
    /// Why the cron before cronward ignored the whole file, if that has nothing to do with its text.
    pub was_ignored: Option<&'a str>,
    /// Whether that cron read a bare `NAME=`. Debian's does from version 3.0pl1-187.
    pub took_bare_variables: &'a dyn Fn() -> bool,
}

impl<'a> Table<'a> {
    /// A table that is judged on its own.
    pub fn loose(path: &'a Path, user: Option<&'a str>, dialect: Dialect) -> Self {
        Self {
            path,
            place: "",
            user,
            dialect,
            was_ignored: None,
            took_bare_variables: &|| true,
        }
    }

    fn is_roots(&self) -> bool {
        self.user.is_none_or(|user| user == "root")
    }
}

/// Something to say about part of a line.
#[derive(Debug, PartialEq)]
struct Remark {
    span: Range<usize>,
    /// For an error, cron's own words come first, then a colon.
    message: String,
    help: Option<String>,
}

impl Remark {
    fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        Self {
            span,
            message: message.into(),
            help: None,
        }
    }

    fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(help.into()),
            ..self
        }
    }

    fn diagnostic(self, severity: Severity, path: &Path, number: u32, line: &[u8]) -> Diagnostic {
        let shown = |end: usize| String::from_utf8_lossy(&line[..end.min(line.len())]);
        let diagnostic = self.help.into_iter().fold(
            Diagnostic::new(severity, path, self.message),
            Diagnostic::help,
        );
        diagnostic.on_line(number).quoting(
            &shown(line.len()),
            shown(self.span.start).len()..shown(self.span.end).len(),
        )
    }
}

fn is_blank(byte: &u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

/// As the C library has it, which includes the vertical tab.
fn is_space(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == 0x0b
}

/// A place in a line.
#[derive(Clone, Copy)]
struct Cursor<'a> {
    line: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    fn new(line: &'a [u8]) -> Self {
        Self { line, at: 0 }
    }

    fn rest(&self) -> &'a [u8] {
        &self.line[self.at..]
    }

    fn peek(&self) -> Option<u8> {
        self.rest().first().copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_there = self.peek() == Some(byte);
        self.at += usize::from(is_there);
        is_there
    }

    fn take(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let rest = self.rest();
        let taken = &rest[..rest.iter().take_while(|byte| wanted(byte)).count()];
        self.at += taken.len();
        taken
    }

    /// The next run of non-blanks, and where it is. Passes the blanks after it.
    fn word(&mut self) -> (&'a [u8], Range<usize>) {
        let start = self.at;
        let word = self.take(|byte| !is_blank(byte));
        self.take(is_blank);
        (word, start..start + word.len())
    }
}
