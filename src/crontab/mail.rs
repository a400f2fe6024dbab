//! `MAILTO` and `MAILFROM`. Their values become arguments of sendmail, so only plain addresses pass.

use crate::job::Dialect;

/// The addresses with bare commas between them, empty for no mail; `None` if one is not plain.
pub fn recipients(value: &[u8], dialect: Dialect) -> Option<String> {
    let text = expanded(str::from_utf8(value).ok()?, dialect);
    let addresses: Vec<&str> = text
        .split(',')
        .map(str::trim)
        .filter(|address| !address.is_empty())
        .collect();
    addresses
        .iter()
        .all(|address| is_plain(address, dialect))
        .then(|| addresses.join(","))
}

pub fn sender(value: &[u8], dialect: Dialect) -> Option<String> {
    recipients(value, dialect).filter(|address| !address.is_empty())
}

fn is_plain(address: &str, dialect: Dialect) -> bool {
    let punctuation = if dialect == Dialect::Debian {
        "@!:%-._+=/"
    } else {
        "@!:%-._+"
    };
    address.starts_with(|c: char| c.is_ascii_alphanumeric())
        && address
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c))
}

/// cronie fills in `$NAME` from the daemon's own environment. Any user can write a `MAILTO`, so
/// here that is limited to names that hold no secret; the others are empty.
fn expanded(text: &str, dialect: Dialect) -> String {
    let (Dialect::Cronie, Some((head, rest))) = (dialect, text.split_once('$')) else {
        return text.into();
    };
    let fill = |part: &str| {
        let is_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let braced = part.strip_prefix('{').and_then(|part| part.split_once('}'));
        let (name, tail) = braced
            .unwrap_or_else(|| part.split_at(part.find(|c| !is_name(c)).unwrap_or(part.len())));
        let is_harmless = ["USER", "LOGNAME", "HOSTNAME"].contains(&name)
            || name.starts_with("MAILTO")
            || name.starts_with("MAILFROM");
        std::env::var(name)
            .ok()
            .filter(|_| is_harmless)
            .unwrap_or_default()
            + tail
    };
    head.to_owned() + &rest.split('$').map(fill).collect::<String>()
}
