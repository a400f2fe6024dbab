//! Where the cron before cronward read a table more strictly, and so silently ran less of it.

use super::line::{Entry, HIDES_LINES, Item, Line};
use super::{Table, command, is_blank, variable};
use crate::job::Dialect;
use crate::text::BYTE_ORDER_MARK;

const DEBIAN_MAX_COMMAND: usize = 998;
const DEBIAN_MAX_VARIABLE: usize = 998;
const DEBIAN_MAX_LINES: u32 = 10_003;

/// What the old cron had against a line. Debian's then ignored the whole file, cronie that line.
pub(super) fn rejection(line: &Line<'_>, table: &Table<'_>) -> Option<String> {
    let is_debian = table.dialect == Dialect::Debian;
    let has_content = matches!(line.item, Ok(Item::Job(_) | Item::Variable(_)));
    let fault = match &line.item {
        Err(fault) if fault.message == HIDES_LINES => return None,
        Err(fault) => fault.message.split(':').next().unwrap_or_default(),
        _ if line.saved.starts_with(BYTE_ORDER_MARK) => "it starts with a byte-order mark",
        _ if has_content && !line.saved.ends_with(b"\n") => "it does not end in a newline",
        _ if !is_debian => return None,
        Ok(Item::Blank)
            if line.saved.trim_ascii().is_empty()
                && !line
                    .saved
                    .iter()
                    .all(|byte| is_blank(byte) || *byte == b'\n') =>
        {
            "it is empty but for a CR"
        }
        Ok(Item::Variable(variable)) if variable.is_bare && !(table.took_bare_variables)() => {
            "its value is empty and not in quotes"
        }
        Ok(Item::Variable(_)) if loses_its_quote(line.text) => {
            "its variable is in quotes and over 998 bytes long"
        }
        Ok(Item::Job(entry)) if entry.command.len() > DEBIAN_MAX_COMMAND => {
            "its command is over 998 bytes long"
        }
        _ if line.number > DEBIAN_MAX_LINES => "the file is over 10,000 lines long",
        Ok(_) => return None,
    };
    Some(format!("line {}: {fault}", line.number))
}

/// Debian's cron cuts a long assignment short before it reads it.
fn loses_its_quote(line: &[u8]) -> bool {
    let kept = line.trim_ascii_start().get(..DEBIAN_MAX_VARIABLE);
    kept.is_some_and(|kept| variable::read(kept, Dialect::Debian).is_none())
}

/// Why a line that the old cron did read came to nothing.
pub(super) fn futility(
    line: &Line<'_>,
    entry: &Entry<'_>,
    shell: Option<&[u8]>,
) -> Option<&'static str> {
    // Cron left the CR in the command, where it spoils the last word.
    if line.saved.ends_with(b"\r\n") && !command::ends_in_input_or_comment(entry.command) {
        Some("cron took the CR at the end of the line as part of the command")
    } else if shell.is_some_and(|shell| !shell.contains(&b'/')) {
        Some("cron could not find its SHELL, which is not a full path")
    } else {
        entry
            .timing
            .needs_recent_cronie
            .then_some("cronie before 2025 matched no day in a range that ends in Sunday")
    }
}
