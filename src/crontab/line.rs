//! A table line by line. There are no trailing comments and no continuation lines.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::fields::{self, Timing};
use super::variable::{self, Variable};
use super::{Cursor, Remark, Table, command, is_blank, is_space};
use crate::job::Dialect;
use crate::text::BYTE_ORDER_MARK;

/// The kernel's limit on one argument or variable, less its closing NUL.
const MAX_LINE: usize = 128 * 1024 - 1;

/// No other cron has this error.
pub(super) const HIDES_LINES: &str = "bad line: it holds several, ended by CR alone";

pub(super) struct Line<'a> {
    pub number: u32,
    /// Without a byte-order mark or line end.
    pub text: &'a [u8],
    /// As it is in the file, up to and including its newline.
    pub saved: &'a [u8],
    pub item: Result<Item<'a>, Remark>,
    pub warnings: Vec<Remark>,
}

pub(super) enum Item<'a> {
    Blank,
    Comment,
    Variable(Variable<'a>),
    Job(Entry<'a>),
}

pub(super) struct Entry<'a> {
    pub timing: Timing,
    pub user: Option<(String, Range<usize>)>,
    /// Before `%` and backslashes are dealt with.
    pub command: &'a [u8],
    /// cronie's leading `-`.
    pub is_quiet: bool,
    /// cronie's `-n`.
    pub mails_only_failures: bool,
    /// Of all of the above: the same however the line is spaced, and wherever it stands.
    pub hash: u64,
}

/// `seed` decides what `~` stands for.
pub(super) fn lines<'a>(
    text: &'a [u8],
    table: &Table<'_>,
    seed: u64,
) -> impl Iterator<Item = Line<'a>> {
    let has_newlines = text.contains(&b'\n');
    text.split_inclusive(|byte| *byte == b'\n')
        .zip(1..)
        .map(move |(saved, number)| {
            // Tables are often put together with `cat`, so the mark can start any line.
            let text = saved.strip_prefix(BYTE_ORDER_MARK).unwrap_or(saved);
            let text = &text[..text.len()
                - text
                    .iter()
                    .rev()
                    .take_while(|byte| matches!(byte, b'\r' | b'\n'))
                    .count()];
            let mut warnings = Vec::new();
            Line {
                number,
                text,
                saved,
                item: item(text, has_newlines, table, seed, &mut warnings),
                warnings,
            }
        })
}

fn item<'a>(
    line: &'a [u8],
    has_newlines: bool,
    table: &Table<'_>,
    seed: u64,
    warnings: &mut Vec<Remark>,
) -> Result<Item<'a>, Remark> {
    let first = line.iter().find(|byte| !is_space(byte));
    // A comment that holds the rest of the file would hide every job without a word.
    let hides_lines = || {
        let mut rests = line.split(|byte| *byte == b'\r').skip(1);
        rests.any(|rest| match has_newlines {
            true => matches!(entry(rest, table, seed, &mut Vec::new()), Ok(Item::Job(_))),
            false => matches!(rest, [b'0'..=b'9' | b'*' | b'@', ..]),
        })
    };
    match first {
        None => return Ok(Item::Blank),
        Some(_) if hides_lines() => {
            return Err(Remark::new(0..0, HIDES_LINES).help("save the file with Unix line ends"));
        }
        Some(b'#') => return Ok(Item::Comment),
        Some(_) if line.contains(&0) => {
            return Err(Remark::new(0..0, "bad line: it holds a NUL byte")
                .help("save the file as UTF-8, not UTF-16"));
        }
        Some(_) if line.len() > MAX_LINE => {
            return Err(Remark::new(0..0, "command too long: a line can be 128 KiB"));
        }
        Some(_) => {}
    }
    if let Some(variable) = variable::read(line, table.dialect) {
        return Ok(if variable.name.is_empty() {
            Item::Blank
        } else {
            Item::Variable(variable)
        });
    }

    entry(line, table, seed, warnings).map_err(|fault| {
        let is_assignment = fault.message.starts_with("bad minute") && first.is_some_and(u8::is_ascii_alphabetic) && line.contains(&b'=');
        if !is_assignment {
            return fault;
        }
        let fault = Remark::new(0..line.len(), "bad minute: this is neither a job nor a valid variable");
        fault.help("write NAME=value or NAME=\"value\", with no `export` before it and nothing after the closing quote")
    })
}

fn entry<'a>(
    line: &'a [u8],
    table: &Table<'_>,
    seed: u64,
    warnings: &mut Vec<Remark>,
) -> Result<Item<'a>, Remark> {
    let (cursor, is_cronie) = (&mut Cursor::new(line), table.dialect == Dialect::Cronie);
    let words = line.split(is_space).filter(|word| !word.is_empty());
    let hash = words.fold(0, |hash, word| xxh3_64_with_seed(word, hash));

    cursor.take(is_blank);
    let is_quiet = is_cronie && cursor.eat(b'-');
    if is_quiet && !table.is_roots() {
        return Err(Remark::new(
            cursor.at - 1..cursor.at,
            "bad option: only root may keep a job out of the log",
        ));
    }
    let timing = fields::read(cursor, table.dialect, seed ^ hash, warnings)?;
    if cursor.peek() == Some(b'*') {
        return Err(Remark::new(
            cursor.at..cursor.at + 1,
            "bad command: a crontab has five time fields, and no seconds",
        ));
    }

    let user = table
        .user
        .is_none()
        .then(|| cursor.word())
        .map(|(name, span)| (String::from_utf8_lossy(name).into_owned(), span));
    let mails_only_failures = is_cronie && options(cursor)?;
    if cursor.rest().is_empty() {
        let missing = if user.is_some() {
            "a system table needs a user and then a command"
        } else {
            "there is none"
        };
        // Debian runs an empty command, unless the line ends in the middle of looking for the user.
        if is_cronie || user.is_some_and(|(_, span)| span.end == line.len()) {
            return Err(Remark::new(
                cursor.at..cursor.at,
                format!("bad command: {missing}"),
            ));
        }
        warnings.push(Remark::new(
            cursor.at..cursor.at,
            "this line has no command, and does nothing",
        ));
        return Ok(Item::Blank);
    }

    warnings.extend(command::warning(line, cursor.at));
    Ok(Item::Job(Entry {
        timing,
        user,
        command: cursor.rest(),
        is_quiet,
        mails_only_failures,
        hash,
    }))
}

/// Whether `-n` comes before the command.
fn options(cursor: &mut Cursor<'_>) -> Result<bool, Remark> {
    let mut seen = false;
    while cursor.peek() == Some(b'-') {
        let (option, span) = cursor.word();
        if option != b"-n" || std::mem::replace(&mut seen, true) {
            return Err(Remark::new(
                span,
                "bad option: only one -n may come before the command",
            ));
        }
    }
    Ok(seen)
}
