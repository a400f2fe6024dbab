//! `NAME = value` lines. Nothing in them is expanded or escaped.

use super::{Cursor, is_space};
use crate::job::Dialect;
use crate::schedule::{UnknownZone, Zone, Zones};

#[derive(Debug, PartialEq)]
pub(super) struct Variable<'a> {
    pub name: &'a [u8],
    pub value: &'a [u8],
    /// Nothing at all follows the `=`.
    pub is_bare: bool,
}

/// `None` if the line is no assignment, and so has to be a job.
pub(super) fn read(line: &[u8], dialect: Dialect) -> Option<Variable<'_>> {
    let cursor = &mut Cursor::new(line);
    cursor.take(is_space);
    let name = match quoted(cursor) {
        Some(name) => name.filter(|name| !name.contains(&b'='))?,
        None => cursor.take(|byte| !is_space(byte) && *byte != b'='),
    };
    cursor.take(is_space);
    cursor.eat(b'=').then_some(())?;
    cursor.take(is_space);

    let is_bare = cursor.rest().is_empty();
    let value = match quoted(cursor) {
        Some(value) => value.filter(|_| cursor.rest().iter().all(is_space))?,
        None => trim_end(cursor.rest()),
    };

    // Debian trims and unquotes once more, against its own manual.
    let value = match (dialect, trim_end(value)) {
        (Dialect::Debian, [open @ (b'"' | b'\''), inner @ .., close]) if open == close => inner,
        (Dialect::Debian, trimmed) => trimmed,
        (Dialect::Cronie, _) => value,
    };
    Some(Variable {
        name,
        value,
        is_bare,
    })
}

/// The zone that cronie's `CRON_TZ` sets, unless it is the host's. The C library takes an unknown
/// one for UTC.
pub(super) fn zone(value: &[u8], zones: &mut Zones) -> (Option<Zone>, Option<UnknownZone>) {
    let name = String::from_utf8_lossy(value);
    if Zones::means_host(&name) {
        return (None, None);
    }
    match zones.as_variable(&name) {
        Ok(zone) => (Some(zone), None),
        Err(error) => (Some(Zone::utc()), Some(error)),
    }
}

/// `None` if no quote opens here; `Some(None)` if it is never closed.
fn quoted<'a>(cursor: &mut Cursor<'a>) -> Option<Option<&'a [u8]>> {
    let quote = [b'"', b'\''].into_iter().find(|quote| cursor.eat(*quote))?;
    let inner = cursor.take(|byte| *byte != quote);
    Some(cursor.eat(quote).then_some(inner))
}

fn trim_end(text: &[u8]) -> &[u8] {
    &text[..text.len() - text.iter().rev().take_while(|byte| is_space(byte)).count()]
}
