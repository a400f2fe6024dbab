//! The log: journald under systemd, syslog in the background, else stderr.
//!
//! Each can stall, so entries pass through a bounded queue to a thread of their own.

pub mod syslog;

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::layer::SubscriberExt;

use crate::text::printable;

const QUEUE_BYTES: usize = 8 << 20;
/// What an entry costs the queue beyond its message.
const ENTRY_BYTES: usize = 128;
/// How long a log that takes nothing may hold up an exit.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    Journal,
    Syslog,
    #[default]
    Stderr,
}

impl Target {
    /// The journal, if systemd connected stderr to it.
    pub fn detect() -> Self {
        let stderr = std::fs::metadata("/proc/self/fd/2")
            .map(|file| format!("{}:{}", file.dev(), file.ino()));
        match (std::env::var("JOURNAL_STREAM"), stderr) {
            (Ok(stream), Ok(stderr)) if stream == stderr => Self::Journal,
            _ => Self::Stderr,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level {
    Error,
    Warning,
    Info,
    /// Lines that a job printed.
    Output,
}

pub struct Entry {
    level: Level,
    message: String,
    job: Option<String>,
    run: Option<u64>,
}

impl Entry {
    pub fn new(level: Level, message: impl Into<String>) -> Self {
        Self {
            level,
            message: message.into(),
            job: None,
            run: None,
        }
    }

    pub fn job(self, job: &str) -> Self {
        Self {
            job: Some(job.into()),
            ..self
        }
    }

    pub fn run(self, run: u64) -> Self {
        Self {
            run: Some(run),
            ..self
        }
    }

    /// Queues the entry, or counts it as dropped if the queue is full. Never blocks.
    pub fn log(self) {
        let Some(queue) = QUEUE.get() else { return };
        if queue.counts.bytes.load(Relaxed) > QUEUE_BYTES {
            queue
                .counts
                .dropped
                .fetch_add(self.message.lines().count(), Relaxed);
            return;
        }
        queue
            .counts
            .bytes
            .fetch_add(self.message.len() + ENTRY_BYTES, Relaxed);
        let _ = queue.sender.send(Message::Entry(self));
    }
}

pub fn error(message: impl Into<String>) {
    Entry::new(Level::Error, message).log();
}

pub fn warning(message: impl Into<String>) {
    Entry::new(Level::Warning, message).log();
}

pub fn info(message: impl Into<String>) {
    Entry::new(Level::Info, message).log();
}

enum Message {
    Entry(Entry),
    Flush(mpsc::Sender<()>),
}

#[derive(Default)]
struct Counts {
    bytes: AtomicUsize,
    dropped: AtomicUsize,
    written: AtomicUsize,
}

struct Queue {
    sender: mpsc::Sender<Message>,
    counts: Arc<Counts>,
}

static QUEUE: OnceLock<Queue> = OnceLock::new();

/// Starts the log's thread, once. A process that still has to fork must wait with this.
pub fn start(target: Target) {
    QUEUE.get_or_init(|| {
        let (sender, messages) = mpsc::channel();
        let counts = Arc::<Counts>::default();
        let shared = Arc::clone(&counts);
        // Without a thread there is no log, which must not stop a job.
        let _ = std::thread::Builder::new()
            .name("log".into())
            .spawn(move || serve(target, messages, &shared));
        Queue { sender, counts }
    });
}

/// Whether entries are being dropped because the log does not keep up.
pub fn is_stalled() -> bool {
    QUEUE
        .get()
        .is_some_and(|queue| queue.counts.dropped.load(Relaxed) > 0)
}

/// Waits for the queue to empty, as long as it makes progress.
pub fn flush() {
    let Some(queue) = QUEUE.get() else { return };
    let (done, flushed) = mpsc::channel();
    let _ = queue.sender.send(Message::Flush(done));
    loop {
        let written = queue.counts.written.load(Relaxed);
        let waiting = flushed.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout);
        if !waiting || queue.counts.written.load(Relaxed) == written {
            return;
        }
    }
}

fn serve(target: Target, messages: mpsc::Receiver<Message>, counts: &Counts) {
    let write = match target {
        Target::Journal if connect_journal() => to_journal,
        Target::Syslog => to_syslog,
        Target::Journal | Target::Stderr => to_stderr,
    };
    for message in messages {
        let entry = match message {
            Message::Entry(entry) => entry,
            Message::Flush(done) => {
                let _ = done.send(());
                continue;
            }
        };

        for line in entry.message.lines() {
            write(&entry, line);
            counts.written.fetch_add(1, Relaxed);
        }

        let size = entry.message.len() + ENTRY_BYTES;
        let emptied = counts.bytes.fetch_sub(size, Relaxed) == size;
        let dropped = if emptied {
            counts.dropped.swap(0, Relaxed)
        } else {
            0
        };
        if dropped > 0 {
            let note = format!(
                "the log did not keep up and lacks {dropped} lines; cronctl history and logs have them"
            );
            let about_output = if entry.level == Level::Output {
                entry
            } else {
                Entry::new(Level::Info, "")
            };
            write(
                &Entry {
                    level: Level::Warning,
                    ..about_output
                },
                &note,
            );
        }
    }
}

fn connect_journal() -> bool {
    let Ok(layer) = tracing_journald::layer() else {
        return false;
    };
    let layer = layer
        .with_field_prefix(None)
        .with_syslog_identifier("cronward".into())
        .with_priority_mappings(PriorityMappings {
            info: Priority::Informational,
            ..PriorityMappings::new()
        })
        // Facility 9 is cron.
        .with_custom_fields([("SYSLOG_FACILITY", "9")]);
    tracing::subscriber::set_global_default(tracing_subscriber::registry().with(layer)).is_ok()
}

fn to_journal(entry: &Entry, line: &str) {
    macro_rules! send {
        ($level:ident, $message:expr) => {
            tracing::$level!(
                CRONWARD_JOB = entry.job,
                CRONWARD_RUN = entry.run,
                "{}",
                $message
            )
        };
    }

    let event = || match &entry.job {
        Some(job) => format!("{job}: {}", printable(line)),
        None => printable(line).into_owned(),
    };
    match entry.level {
        Level::Error => send!(error, event()),
        Level::Warning => send!(warn, event()),
        Level::Info => send!(info, event()),
        Level::Output => send!(info, line),
    }
}

fn to_stderr(entry: &Entry, line: &str) {
    // One write, so that lines from several processes do not mix.
    let line = format!(
        "{} {}\n",
        humantime::format_rfc3339_millis(SystemTime::now()),
        in_words(entry, line)
    );
    let _ = std::io::stderr().write_all(line.as_bytes());
}

fn to_syslog(entry: &Entry, line: &str) {
    while !syslog::send("cronward", entry.level, &in_words(entry, line), PATIENCE) {}
}

fn in_words(entry: &Entry, line: &str) -> String {
    let (level, separator) = match entry.level {
        Level::Error => ("error: ", ": "),
        Level::Warning => ("warning: ", ": "),
        Level::Info => ("", ": "),
        Level::Output => ("", " | "),
    };
    let job = entry
        .job
        .as_ref()
        .map_or(String::new(), |job| format!("{job}{separator}"));
    format!("{level}{job}{}", printable(&line.replace('\t', "    ")))
}
