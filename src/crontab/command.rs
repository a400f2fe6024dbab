//! The rest of a line: a command, and after an unescaped `%` its input.

use super::{Remark, is_blank};
use crate::job::Dialect;

/// The command as the shell gets it, and its standard input.
pub(super) fn split(raw: &[u8], dialect: Dialect) -> (Vec<u8>, Vec<u8>) {
    let end = bare_percents(raw).next().unwrap_or(raw.len());
    let (mut command, mut bytes) = (Vec::with_capacity(end), raw[..end].iter().copied());
    while let Some(byte) = bytes.next() {
        match (byte, if byte == b'\\' { bytes.next() } else { None }) {
            (_, Some(b'%')) => command.push(b'%'),
            (_, Some(b'\\')) if dialect == Dialect::Debian => command.push(b'\\'),
            (_, escaped) => command.extend([byte].into_iter().chain(escaped)),
        }
    }
    (command, input(raw.get(end + 1..).unwrap_or_default()))
}

/// Here a backslash escapes only the `%` right after it, even if it follows another.
fn input(raw: &[u8]) -> Vec<u8> {
    let mut input = Vec::with_capacity(raw.len());
    for (index, byte) in raw.iter().enumerate() {
        match byte {
            b'\\' if raw.get(index + 1) == Some(&b'%') => {}
            b'%' if index == 0 || raw[index - 1] != b'\\' => input.push(b'\n'),
            _ => input.push(*byte),
        }
    }
    input.extend(input.last().filter(|last| **last != b'\n').map(|_| b'\n'));
    input
}

fn bare_percents(raw: &[u8]) -> impl Iterator<Item = usize> {
    let mut escaped = false;
    (0..raw.len()).filter(move |index| {
        let was_escaped = std::mem::replace(&mut escaped, false);
        escaped = !was_escaped && raw[*index] == b'\\';
        !was_escaped && raw[*index] == b'%'
    })
}

/// Whether the end of the line is surely no part of what the shell runs.
pub(super) fn ends_in_input_or_comment(raw: &[u8]) -> bool {
    if bare_percents(raw).next().is_some() {
        return true;
    }
    let (mut quote, mut starts_word, mut bytes) = (None, true, raw.iter());
    while let Some(byte) = bytes.next() {
        match (quote, *byte) {
            (None, b'#') if starts_word => return true,
            (None, b'\'' | b'"' | b'`') => quote = Some(*byte),
            (None, b'$') if bytes.as_slice().starts_with(b"{") => quote = Some(b'}'),
            (Some(close), _) if close == *byte => quote = None,
            (None | Some(b'"' | b'`' | b'}'), b'\\') => drop(bytes.next()),
            _ => {}
        }
        starts_word = is_blank(byte) || b";&".contains(byte);
    }
    false
}

/// Says so if the `%` that ends the command at `line[start..]` was surely not meant to: it follows
/// a `+` or a digit, leaves a quote or parenthesis open, starts a URL's escape, or shares its line
/// with a `\%`.
pub(super) fn warning(line: &[u8], start: usize) -> Option<Remark> {
    let raw = &line[start..];
    let command = &raw[..bare_percents(raw).next()?];
    let count = |wanted: u8| command.iter().filter(|byte| **byte == wanted).count();
    let is_open = b"'\"`".iter().any(|quote| count(*quote) % 2 == 1)
        || count(b'(') > count(b')')
        || count(b'{') > count(b'}');
    let input = &raw[command.len() + 1..];
    let is_in_url = match input {
        // A word, such as "Dear".
        [_, _, _, ..] if input[..3].iter().all(u8::is_ascii_alphabetic) => false,
        [high, low, ..] => high.is_ascii_hexdigit() && low.is_ascii_hexdigit(),
        _ => false,
    };
    if !is_open
        && !is_in_url
        && !raw.windows(2).any(|pair| pair == b"\\%")
        && !command
            .last()
            .is_some_and(|last| *last == b'+' || last.is_ascii_digit())
    {
        return None;
    }

    let (mut mended, mut copied) = (Vec::new(), 0);
    for at in bare_percents(raw).map(|at| start + at) {
        mended.extend(line[copied..at].iter().chain(b"\\"));
        copied = at;
    }
    mended.extend(&line[copied..]);
    let at = start + command.len();
    let remark = Remark::new(
        at..at + 1,
        "this `%` ends the command, and the rest of the line is its input",
    );
    Some(remark.help(format!(
        "to keep it in the command, write: {}",
        String::from_utf8_lossy(&mended)
    )))
}
