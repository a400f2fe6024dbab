//! Standard output: aligned and coloured on a terminal, plain in a pipe.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};
use std::time::{Duration, SystemTime};

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use anstyle::{AnsiColor, Style};
use serde::Serialize;
use tabwriter::TabWriter;
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use crate::job::{Diagnostic, Outcome, Severity};
use crate::schedule::Clock;
pub(super) use crate::schedule::roughly;
use crate::text::printable;

pub(super) const PLAIN: Style = Style::new();
pub(super) const STRONG: Style = Style::new().bold();
pub(super) const FAINT: Style = Style::new().dimmed();
pub(super) const GOOD: Style = AnsiColor::Green.on_default();
pub(super) const BUSY: Style = AnsiColor::Cyan.on_default();
pub(super) const WARY: Style = AnsiColor::Yellow.on_default();
pub(super) const BAD: Style = AnsiColor::Red.on_default().bold();

/// Text that is safe to print: whatever came from a user has its control characters escaped.
pub(super) struct Cell(String);

pub(super) fn cell(style: Style, text: impl Display) -> Cell {
    Cell(format!("{style}{}{style:#}", printable(&text.to_string())))
}

pub(super) fn plain(text: impl Display) -> Cell {
    cell(PLAIN, text)
}

pub(super) fn or_dash(text: Option<impl Display>) -> Cell {
    text.map_or_else(|| cell(FAINT, "-"), plain)
}

impl Cell {
    pub fn then(self, other: Self) -> Self {
        Self(format!("{self} {other}"))
    }
}

/// Runs as marks, oldest first. They differ without colour too.
pub(super) fn strip(outcomes: &[Outcome]) -> Cell {
    let mark = |outcome: &Outcome| {
        cell(
            style_of(*outcome),
            match outcome {
                Outcome::Success => '✓',
                Outcome::Missed => '!',
                outcome if outcome.is_failure() => '✗',
                _ => '-',
            },
        )
        .0
    };
    Cell(outcomes.iter().map(mark).collect())
}

/// How long a run took.
pub(super) fn took(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..90 => format!("{:.1} s", duration.as_secs_f64()),
        _ => roughly(duration),
    }
}

/// Cuts a line of cells to `width` columns.
fn clipped(line: &str, width: usize) -> String {
    if line.len() <= width
        || anstream::adapter::strip_str(line)
            .map(UnicodeWidthStr::width)
            .sum::<usize>()
            <= width
    {
        return line.into();
    }
    let (mut used, mut in_style) = (0, false);
    let fits = |character: &char| {
        let is_style = in_style || *character == '\x1b';
        in_style = is_style && *character != 'm';
        used += if is_style {
            0
        } else {
            character.width().unwrap_or(0)
        };
        used < width
    };
    format!(
        "{}…{}",
        line.chars().take_while(fits).collect::<String>(),
        anstyle::Reset
    )
}

impl Display for Cell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

pub(super) fn style_of(outcome: Outcome) -> Style {
    match outcome {
        Outcome::Success => GOOD,
        Outcome::Queued | Outcome::Running => BUSY,
        outcome if outcome.is_trouble() => BAD,
        _ => WARY,
    }
}

/// A line on standard error.
pub(super) fn tell(style: Style, label: &str, message: &str) {
    let _ = writeln!(
        anstream::stderr(),
        "{} {}",
        cell(style, format_args!("{label}:")),
        plain(message)
    );
}

pub(super) struct Screen {
    out: BufWriter<anstream::Stdout>,
    pub clock: Clock,
}

impl std::ops::Deref for Screen {
    type Target = Clock;

    fn deref(&self) -> &Clock {
        &self.clock
    }
}

impl Screen {
    pub fn new() -> Self {
        Self {
            out: BufWriter::new(anstream::stdout()),
            clock: Clock::new(SystemTime::now().into(), None),
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    /// The caller wraps users' text in a [`Cell`].
    pub fn line(&mut self, text: impl Display) -> io::Result<()> {
        writeln!(self.out, "{text}")
    }

    /// Past the filter for colours, which would also take characters out of strings.
    pub fn json(&mut self, value: &impl Serialize) -> io::Result<()> {
        let mut out = BufWriter::new(io::stdout().lock());
        serde_json::to_writer_pretty(&mut out, value)?;
        writeln!(out).and_then(|()| out.flush())
    }

    pub fn table<const N: usize>(
        &mut self,
        header: Option<[&str; N]>,
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> io::Result<()> {
        self.lay_out(header, rows, usize::MAX)
    }

    /// That of the terminal, or `COLUMNS`. A pipe has no end.
    pub fn width() -> usize {
        let of_terminal =
            || terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| width.0.into());
        let width = std::env::var("COLUMNS")
            .ok()
            .and_then(|columns| columns.parse().ok())
            .or_else(of_terminal);
        width.filter(|width| *width > 0).unwrap_or(usize::MAX)
    }

    /// Like [`Self::table`], with each line cut to [`Self::width`].
    pub fn narrow_table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> io::Result<()> {
        self.lay_out(Some(header), rows, Self::width())
    }

    fn lay_out<const N: usize>(
        &mut self,
        header: Option<[&str; N]>,
        rows: impl IntoIterator<Item = [Cell; N]>,
        width: usize,
    ) -> io::Result<()> {
        let mut table = TabWriter::new(Vec::new()).ansi(true).minwidth(0);
        for row in header
            .map(|titles| titles.map(|title| cell(STRONG, title)))
            .into_iter()
            .chain(rows)
        {
            writeln!(table, "{}", row.map(|cell| cell.0).join("\t"))?;
        }
        let text = table
            .into_inner()
            .map_err(|error| io::Error::other(error.to_string()))?;
        String::from_utf8_lossy(&text)
            .lines()
            .try_for_each(|line| self.line(clipped(line.trim_end(), width)))
    }

    pub fn diagnostics(&mut self, diagnostics: &[Diagnostic]) -> io::Result<()> {
        diagnostics
            .iter()
            .try_for_each(|diagnostic| self.line(format_args!("{}\n", render(diagnostic))))
    }
}

fn render(diagnostic: &Diagnostic) -> String {
    let level = match diagnostic.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let (file, line) = (
        printable(&diagnostic.file),
        diagnostic.line.map(|line| line as usize),
    );
    let group = Group::with_title(level.primary_title(printable(&diagnostic.message)));

    // The three parts are escaped apart, so that the marker stays under its text.
    let parts = diagnostic.excerpt.as_ref().and_then(|excerpt| {
        let parts = [
            excerpt.text.get(..excerpt.start)?,
            excerpt.text.get(excerpt.start..excerpt.end)?,
            excerpt.text.get(excerpt.end..)?,
        ];
        Some(parts.map(|part| printable(&part.replace('\t', " ")).into_owned()))
    });
    let group = match (parts, line) {
        (Some(parts), Some(line)) => {
            let marked =
                AnnotationKind::Primary.span(parts[0].len()..parts[0].len() + parts[1].len());
            group.element(
                Snippet::source(parts.concat())
                    .path(file)
                    .line_start(line)
                    .annotation(marked),
            )
        }
        (_, Some(line)) => group.element(Origin::path(file).line(line)),
        (_, None) => group.element(Origin::path(file)),
    };
    let help = diagnostic
        .help
        .as_deref()
        .map(|help| Level::HELP.message(printable(help)));
    Renderer::styled().render(&[group.elements(help)])
}
