//! systemd's EnvironmentFile syntax. A leading `export` is allowed too, as shells read such files.

use crate::text::Text;

#[derive(Debug, Default, PartialEq)]
pub(super) struct Parsed {
    pub variables: Vec<(Text, Text)>,
    pub ignored_lines: Vec<usize>,
    pub unclosed_quote: Option<usize>,
}

pub(super) fn parse(saved: &[u8]) -> Parsed {
    let text = crate::text::lines(saved).collect::<Vec<_>>().join(&b'\n');
    let (mut parsed, mut rest, mut number) = (Parsed::default(), text.as_slice(), 1);
    while !rest.is_empty() {
        let line = rest.split(|byte| *byte == b'\n').next().unwrap_or_default();
        let mut length = line.len();
        match (
            line.trim_ascii_start().first(),
            line.iter().position(|byte| *byte == b'='),
        ) {
            (None | Some(b'#' | b';'), _) => {}
            (_, None) => parsed.ignored_lines.push(number),
            (_, Some(equals)) => {
                let Some((value, used)) = value(&rest[equals + 1..]) else {
                    return Parsed {
                        unclosed_quote: Some(number),
                        ..parsed
                    };
                };
                length = equals + 1 + used;
                match name(&line[..equals]) {
                    Some(name) => parsed.variables.push((name.into(), Text::from(&value))),
                    None => parsed.ignored_lines.push(number),
                }
            }
        }
        number += rest[..length].split(|byte| *byte == b'\n').count();
        rest = rest.get(length + 1..).unwrap_or_default();
    }
    parsed
}

fn name(text: &[u8]) -> Option<&[u8]> {
    let text = text.trim_ascii();
    let name = text.strip_prefix(b"export ").unwrap_or(text).trim_ascii();
    let is_valid = !name.first()?.is_ascii_digit()
        && name.iter().all(|b| b.is_ascii_alphanumeric() || *b == b'_');
    is_valid.then_some(name)
}

/// The value that `text` starts with, and how many bytes it takes; `None` if a quote stays open.
fn value(text: &[u8]) -> Option<(Vec<u8>, usize)> {
    let (mut value, mut bytes) = (Vec::new(), text.iter().copied());
    // Quotes count only until the first bare character. Bare blanks at the end do not count.
    let (mut is_bare, mut kept) = (false, 0);
    loop {
        let used = text.len() - bytes.len();
        match bytes.next() {
            None | Some(b'\n') => {
                value.truncate(kept);
                return Some((value, used));
            }
            Some(blank @ (b' ' | b'\t')) => {
                value.extend(is_bare.then_some(blank));
                continue;
            }
            Some(quote @ (b'\'' | b'"')) if !is_bare => loop {
                match bytes.next()? {
                    byte if byte == quote => break,
                    b'\\' if quote == b'"' => match bytes.next()? {
                        b'\n' => {}
                        escaped @ (b'"' | b'\\' | b'`' | b'$') => value.push(escaped),
                        other => value.extend([b'\\', other]),
                    },
                    byte => value.push(byte),
                }
            },
            Some(byte) => {
                value.extend(if byte == b'\\' {
                    bytes.next().filter(|next| *next != b'\n')
                } else {
                    Some(byte)
                });
                is_bare = true;
            }
        }
        kept = value.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_read_as_systemd_reads_them() {
        for (line, value) in [
            ("A=b c  ", "b c"),
            ("  A = b # not a comment", "b # not a comment"),
            ("A=", ""),
            ("A=' $x\\ '", " $x\\ "),
            ("A=\"1\\\"\\$\\n\\\n2\"", "1\"$\\n2"),
            ("A='one\ntwo' \"three\"", "one\ntwothree"),
            ("A=it's\\ \\\nok", "it's ok"),
            ("export A=b=c", "b=c"),
            ("\u{feff}A=\"1\r\n2\"\r\n", "1\n2"),
        ] {
            let expected = Parsed {
                variables: vec![("A".into(), value.into())],
                ..Parsed::default()
            };
            assert_eq!(parse(line.as_bytes()), expected, "{line:?}");
        }
    }

    #[test]
    fn faults_are_found_by_line() {
        let parsed = parse(b"# A=1\n; B=2\n\nC='x\ny'\nstray\n1X=2\nD=\"open\nE=5\n");
        assert_eq!(
            (
                parsed.variables.len(),
                parsed.ignored_lines,
                parsed.unclosed_quote
            ),
            (1, vec![6, 7], Some(8))
        );
    }
}
