//! Takes a job's output to its file, and to the log or a mail. None of them can hold the job up.

use std::time::Duration;

use super::Spec;
use super::mail::Body;
use super::output::Writer;
use crate::log::{self, Entry, Level};
use crate::sys;

/// A longer line is logged in parts.
const MAX_LINE: usize = 32 * 1024;
/// The unit has no rate limit, so that one job cannot silence another. This bounds each run instead.
const MAX_LOGGED: u64 = 16 << 20;
/// journald looks up a sender's unit when it gets to the message, so the sender must still exist.
const JOURNAL_LOOKUP: Duration = Duration::from_millis(200);

pub(super) struct Relay<'a> {
    spec: &'a Spec,
    writer: Option<Writer>,
    /// The last write failed.
    has_gap: bool,
    unfinished_line: Vec<u8>,
    pub mail: Option<Body>,
    pub total: u64,
    pub error: Option<String>,
}

impl<'a> Relay<'a> {
    pub fn new(spec: &'a Spec) -> Self {
        Self {
            spec,
            writer: None,
            has_gap: false,
            unfinished_line: Vec::new(),
            mail: None,
            total: 0,
            error: None,
        }
    }

    pub fn take(&mut self, bytes: &[u8]) {
        if self.spec.max_output > 0
            && let Err(error) = self.store(bytes)
        {
            (self.has_gap, self.error) = (true, Some(sys::describe(&error)));
        }

        let cron = self.spec.cron.as_ref();
        if self.total == 0 && cron.is_some_and(|cron| cron.mail.is_some()) {
            self.mail = Body::new().ok();
        }
        self.mail.iter_mut().for_each(|mail| mail.add(bytes));

        // Nobody expects the output of a crontab line in the log, where others can read it.
        let was_logging = self.total < MAX_LOGGED && cron.is_none();
        self.total += bytes.len() as u64;
        if was_logging {
            self.log(bytes);
        }
        if was_logging && self.total >= MAX_LOGGED {
            self.end_line();
            self.entry(
                Level::Warning,
                "further output of this run is only in `cronctl logs`".into(),
            );
        }
    }

    /// A run that prints nothing gets no file.
    fn store(&mut self, bytes: &[u8]) -> std::io::Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(Writer::create(&self.spec.output, self.spec.max_output)?),
        };
        writer.survive_removal(&self.spec.output)?;
        if self.has_gap {
            writer.write(b"\n[cronward: some output could not be kept here]\n")?;
            self.has_gap = false;
        }
        writer.write(bytes)
    }

    fn log(&mut self, bytes: &[u8]) {
        let (lines, rest) = bytes.split_at(
            bytes
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |last| last + 1),
        );
        self.unfinished_line.extend(lines);
        if !lines.is_empty() || self.unfinished_line.len() > MAX_LINE {
            self.end_line();
        }
        self.unfinished_line.extend(rest);
    }

    pub fn end_line(&mut self) {
        if !self.unfinished_line.is_empty() {
            let text = std::mem::take(&mut self.unfinished_line);
            self.entry(Level::Output, String::from_utf8_lossy(&text).into_owned());
        }
    }

    fn entry(&self, level: Level, message: String) {
        log::start(self.spec.log);
        Entry::new(level, message)
            .job(&self.spec.job)
            .run(self.spec.run)
            .log();
    }

    pub fn finish(mut self) {
        self.end_line();
        log::flush();
        if (self.total > 0 || self.spec.cron.is_some()) && self.spec.log == log::Target::Journal {
            std::thread::sleep(JOURNAL_LOOKUP);
        }
    }
}
