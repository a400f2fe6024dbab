//! Where the cron before cronward read a table more strictly, and so silently ran less of it.

use super::Table;
use super::is_blank;
use super::line::{Entry, Item, Line};
use crate::job::Dialect;
use crate::text::BYTE_ORDER_MARK;

const DEBIAN_MAX_COMMAND: usize = 998;
const DEBIAN_MAX_LINES: u32 = 10_003;

/// What the old cron had against a line. Debian's then ignored the whole file, cronie that line.
pub(super) fn rejection(line: &Line<'_>, table: &Table<'_>) -> Option<String> {
    let is_debian = table.dialect == Dialect::Debian;
    let has_content = matches!(line.item, Ok(Item::Job(_) | Item::Variable(_)));
    let fault = match &line.item {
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
        Ok(Item::Job(entry)) if entry.command.len() > DEBIAN_MAX_COMMAND => {
            "its command is over 998 bytes long"
        }
        _ if line.number > DEBIAN_MAX_LINES => "the file is over 10,000 lines long",
        Ok(_) => return None,
    };
    Some(format!("line {}: {fault}", line.number))
}

/// Why a line that the old cron did read came to nothing.
pub(super) fn futility(
    line: &Line<'_>,
    entry: &Entry<'_>,
    shell: Option<&[u8]>,
) -> Option<&'static str> {
    // Cron left the CR in the command, where it spoils the name of a lone program, or a `2>&1`.
    let is_spoilt = !entry.command.iter().any(|byte| b" \t%".contains(byte))
        || matches!(entry.command, [.., b'>', b'&', b'1' | b'2']);
    if line.saved.ends_with(b"\r\n") && is_spoilt {
        Some("cron took the CR at the end of the line as part of the command, which then failed")
    } else if shell.is_some_and(|shell| !shell.contains(&b'/')) {
        Some("cron could not find its SHELL, which is not a full path")
    } else {
        entry
            .timing
            .needs_recent_cronie
            .then_some("cronie before 2025 matched no day in a range that ends in Sunday")
    }
}
