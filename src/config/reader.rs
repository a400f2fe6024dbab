//! Walks a parsed TOML document and collects what is wrong with it.

use std::ops::Range;
use std::path::Path;

use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::{AccountKind, Context, Reading};
use crate::job::Diagnostic;
use crate::text::nearest;

/// Past this many errors, a file's further ones are only counted.
const MAX_DIAGNOSTICS: usize = 100;

pub(super) type Name<'i> = Spanned<DeString<'i>>;
pub(super) type Value<'i> = Spanned<DeValue<'i>>;

pub(super) struct Reader<'a, 'c> {
    pub path: &'a Path,
    pub context: &'a mut Context<'c>,
    text: &'a str,
    line_starts: Vec<usize>,
    diagnostics: Vec<Diagnostic>,
    unreported: usize,
    /// What the parser made of these lines is a guess, so nothing more is said about them.
    garbled_lines: Vec<u32>,
    failed: bool,
    has_unknown_account: bool,
}

/// Parses `bytes` and hands the top-level table to `read`.
pub(super) fn read<T>(
    path: &Path,
    bytes: &[u8],
    context: &mut Context<'_>,
    read: impl FnOnce(&mut Reader<'_, '_>, DeTable<'_>) -> T,
) -> Reading<T> {
    let text = match str::from_utf8(bytes) {
        // The parser would leave the CR of each CRLF inside multi-line strings.
        Ok(text) => text.trim_start_matches('\u{feff}').replace("\r\n", "\n"),
        Err(error) => {
            let line = bytes[..error.valid_up_to()]
                .split(|byte| *byte == b'\n')
                .count();
            let diagnostic =
                Diagnostic::error(path, "this is not UTF-8 text").help("save the file as UTF-8");
            return Reading::refused(diagnostic.on_line(line as u32));
        }
    };

    let mut reader = Reader {
        path,
        context,
        text: &text,
        line_starts: [0]
            .into_iter()
            .chain(text.match_indices('\n').map(|(at, _)| at + 1))
            .collect(),
        diagnostics: Vec::new(),
        unreported: 0,
        garbled_lines: Vec::new(),
        failed: false,
        has_unknown_account: false,
    };
    let (document, errors) = DeTable::parse_recoverable(&text);
    for error in errors {
        reader.syntax_error(&error);
    }
    let content = read(&mut reader, document.into_inner());

    let Reader {
        mut diagnostics,
        unreported,
        failed,
        has_unknown_account,
        ..
    } = reader;
    diagnostics.sort_by_key(|diagnostic| diagnostic.line);
    if unreported > 0 {
        diagnostics.push(Diagnostic::error(
            path,
            format!("{unreported} more errors are not shown"),
        ));
    }
    Reading {
        content: (!failed).then_some(content),
        has_unknown_account,
        diagnostics,
    }
}

impl Reader<'_, '_> {
    pub fn line(&self, span: &Range<usize>) -> u32 {
        self.line_starts
            .partition_point(|start| *start <= span.start) as u32
    }

    pub fn has_syntax_errors(&self) -> bool {
        !self.garbled_lines.is_empty()
    }

    fn syntax_error(&mut self, error: &toml::de::Error) {
        let span = error.span().unwrap_or_default();
        let (line, message) = (self.line(&span), error.message());
        let help = if message.contains("escape") {
            "between double quotes a backslash starts an escape; use single quotes to keep it"
        } else if message.contains("duplicate") {
            "give each key and table once"
        } else {
            "write `key = \"value\"` with straight quotes, under a header such as [job.NAME]"
        };
        self.error(span, message, Some(help.into()));
        if self.garbled_lines.len() < MAX_DIAGNOSTICS {
            self.garbled_lines.push(line);
        }
    }

    pub fn error(&mut self, span: Range<usize>, message: impl Into<String>, help: Option<String>) {
        self.failed = true;
        self.report(span, message.into(), help);
    }

    fn report(&mut self, span: Range<usize>, message: String, help: Option<String>) {
        let line = self.line(&span);
        if self.garbled_lines.contains(&line) {
            return;
        }
        if self.diagnostics.len() == MAX_DIAGNOSTICS {
            self.unreported += 1;
            return;
        }

        let start = self.line_starts[line as usize - 1];
        let end = self
            .line_starts
            .get(line as usize)
            .map_or(self.text.len(), |next| next - 1);
        let diagnostic = Diagnostic {
            help,
            ..Diagnostic::error(self.path, message)
        };
        let span = span.start - start..span.end - start;
        self.diagnostics.push(
            diagnostic
                .on_line(line)
                .quoting(&self.text[start..end], span),
        );
    }

    pub fn unknown_key<'k>(
        &mut self,
        key: &Name<'_>,
        known: impl IntoIterator<Item = &'k str> + Clone,
    ) {
        let help = match nearest(key.get_ref(), known.clone()) {
            Some(name) => format!("did you mean `{name}`?"),
            None => format!(
                "the keys here are {}",
                known.into_iter().collect::<Vec<_>>().join(", ")
            ),
        };
        self.error(
            key.span(),
            format!("unknown key `{}`", key.get_ref()),
            Some(help),
        );
    }

    pub fn bad_value(&mut self, span: Range<usize>, key: &str, why: &str, example: &str) {
        self.error(
            span,
            format!("bad `{key}`: {why}"),
            Some(format!("for example: {key} = {example}")),
        );
    }

    pub fn value<T: DeserializeOwned>(
        &mut self,
        key: &str,
        value: Value<'_>,
        example: &str,
    ) -> Option<T> {
        let span = value.span();
        let read = T::deserialize(value.into_deserializer());
        read.map_err(|error| self.bad_value(span, key, error.message(), example))
            .ok()
    }

    /// The entries of a table in the file's order; none if `value` is something else.
    pub fn entries<'i>(&mut self, value: Value<'i>, header: &str) -> Vec<(Name<'i>, Value<'i>)> {
        let span = value.span();
        let DeValue::Table(table) = value.into_inner() else {
            self.error(
                span,
                "expected a table",
                Some(format!("start it with the line [{header}]")),
            );
            return Vec::new();
        };
        let mut entries: Vec<_> = table.into_iter().collect();
        entries.sort_by_key(|(key, _)| key.span().start);
        entries
    }

    pub fn check_zone(&mut self, span: Range<usize>, name: &str) {
        if let Err(message) = self.context.zones.get(name) {
            self.error(span, message, None);
        }
    }

    pub fn check_account(&mut self, span: Range<usize>, kind: AccountKind, name: &str) {
        if !(self.context.account_exists)(kind, name) {
            self.has_unknown_account = true;
            let noun = if kind == AccountKind::User {
                "user"
            } else {
                "group"
            };
            let help = format!("mend the name, or create the {noun} with `{noun}add`");
            self.report(
                span,
                format!("there is no {noun} `{name}` on this host"),
                Some(help),
            );
        }
    }
}
