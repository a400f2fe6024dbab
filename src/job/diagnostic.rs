//! What is wrong with a file, where, and how to mend it.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many characters of a long line are shown on each side of a fault's start.
const CONTEXT: usize = 100;
const MAX_MESSAGE: usize = 600;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

/// A problem with a file.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: String,
    pub line: Option<u32>,
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
    pub excerpt: Option<Excerpt>,
    /// The user whose own table this is about.
    #[serde(skip)]
    pub owner: Option<u32>,
}

/// The line at fault, and the byte range in it to point at.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Excerpt {
    pub text: String,
    pub start: usize,
    pub end: usize,
}

impl Diagnostic {
    pub fn new(severity: Severity, file: &Path, message: impl Into<String>) -> Self {
        let message = shortened(message.into());
        Self {
            severity,
            file: file.display().to_string(),
            line: None,
            message,
            help: None,
            excerpt: None,
            owner: None,
        }
    }

    pub fn error(file: &Path, message: impl Into<String>) -> Self {
        Self::new(Severity::Error, file, message)
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(shortened(help.into())),
            ..self
        }
    }

    pub fn on_line(self, line: u32) -> Self {
        Self {
            line: Some(line),
            ..self
        }
    }

    /// Points at `span`, a range of bytes in the text of the line.
    pub fn quoting(self, line: &str, span: Range<usize>) -> Self {
        let start = line.floor_char_boundary(span.start);
        let from = line.floor_char_boundary(start.saturating_sub(CONTEXT));
        let to = line.floor_char_boundary(start + CONTEXT);
        let end = line.floor_char_boundary(span.end).clamp(start, to);
        Self {
            excerpt: Some(Excerpt {
                text: line[from..to].into(),
                start: start - from,
                end: end - from,
            }),
            ..self
        }
    }

    /// Whether its file or line is not in force as it stands.
    pub fn keeps_from_loading(&self) -> bool {
        self.is_error()
            || ["ignored", "not loaded", "not read"]
                .iter()
                .any(|start| self.message.starts_with(start))
    }

    /// `FILE:LINE`, or the file alone.
    pub fn place(&self) -> String {
        self.line
            .iter()
            .fold(self.file.clone(), |file, line| format!("{file}:{line}"))
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

fn shortened(mut text: String) -> String {
    if text.len() > MAX_MESSAGE {
        text.replace_range(text.floor_char_boundary(MAX_MESSAGE).., "…");
    }
    text
}

impl fmt::Display for Diagnostic {
    /// On one line and without the excerpt, which may hold a secret: this is what gets logged.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.place(), self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "; {help}"))
    }
}
