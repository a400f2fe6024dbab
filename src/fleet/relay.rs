//! The process that a keeper runs in place of an outside worker.
//!
//! It puts the task on the queue, prints what the worker reports, and exits with the worker's code. So a
//! worker's run has its output, timeout and cancel by the same means as any other, and outlives the daemon.

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use async_nats::Subject;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use signal_hook::consts::{SIGKILL, SIGTERM};
use signal_hook::low_level::{pipe, raise};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::nats::{self, Nats, PATIENCE, Stream, TASKS_KEPT, unanswered};
use super::session;
use crate::layout::Layout;
use crate::protocol::bridge::{Handover, REFUSE};
use crate::text::printable;

/// JetStream may be choosing a leader.
const TRIES: u32 = 10;

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Report {
    Ack {
        worker: String,
    },
    Progress {
        seq: u64,
        output: Option<String>,
    },
    Result {
        seq: u64,
        exit_code: u8,
        output: Option<String>,
    },
}

/// What has passed between the relay and the workers.
struct Exchange {
    /// The subject that any worker knows, and that which only the first is told.
    open: String,
    private: String,
    /// The last `seq`, once a worker has the task.
    seq: Option<u64>,
    is_stopping: bool,
    exit_code: Option<u8>,
}

impl Exchange {
    /// The answer and what to print, or why the report is refused.
    fn take(&mut self, subject: &str, payload: &[u8]) -> Result<(Value, String), &'static str> {
        let report = serde_json::from_slice(payload).map_err(|_| "it is malformed")?;
        let (seq, exit_code, output) = match report {
            Report::Ack { worker } if subject == self.open && self.seq.is_none() => {
                self.seq = Some(0);
                let line = format!(
                    "cronward: taken by the worker {:.200}\n",
                    printable(&worker)
                );
                return Ok((json!({ "go": true, "report": self.private }), line));
            }
            Report::Ack { .. } => return Err("another worker has the task"),
            Report::Progress { seq, output } => (seq, None, output),
            Report::Result {
                seq,
                exit_code,
                output,
            } => (seq, Some(exit_code), output),
        };

        let last = self
            .seq
            .filter(|_| subject == self.private)
            .ok_or("it is not from the worker that has the task")?;
        if seq < last.max(1) {
            return Err("its `seq` has passed");
        }
        (self.seq, self.exit_code) = (Some(seq), exit_code);
        let go = !self.is_stopping && exit_code.is_none();
        Ok((
            json!({ "go": go }),
            output.filter(|_| seq > last).unwrap_or_default(),
        ))
    }
}

fn on_sigterm() -> std::io::Result<UnixStream> {
    let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
    pipe::register(SIGTERM, theirs)?;
    ours.set_nonblocking(true)?;
    UnixStream::from_std(ours)
}

/// Returns the queue's stream, and the task's place in it.
async fn enqueue(
    nats: &Nats,
    Handover { queue, task, .. }: &Handover,
) -> Result<(Stream, u64), String> {
    let stream = nats.work(std::slice::from_ref(queue)).await?;
    let text = serde_json::to_vec(task).map_err(|error| error.to_string())?;
    let sent = nats
        .jetstream
        .publish(nats::subject("work", queue), text.into())
        .await;
    Ok((
        stream,
        sent.map_err(unanswered)?
            .await
            .map_err(unanswered)?
            .sequence,
    ))
}

pub async fn run(layout: &Layout) -> Result<ExitCode, String> {
    let mut handover: Handover =
        serde_json::from_reader(std::io::stdin().lock()).map_err(|error| error.to_string())?;
    let patience = Duration::try_from_secs_f64(handover.task.patience_seconds)
        .map_err(|error| error.to_string())?;
    let nats = Nats::connect(&handover.settings).await?;

    let unique = || nats.client.new_inbox().split_off(nats::INBOX.len() + 1);
    let base = nats::subject("report", unique());
    let mut reports = nats
        .client
        .subscribe(format!("{base}.*"))
        .await
        .map_err(unanswered)?;
    let mut exchange = Exchange {
        open: format!("{base}.ack"),
        private: format!("{base}.{}", unique()),
        seq: None,
        is_stopping: false,
        exit_code: None,
    };
    handover.task.report = exchange.open.clone();

    // A task that goes out twice is still taken only once.
    let mut tries = 1..TRIES;
    let (stream, place) = loop {
        match enqueue(&nats, &handover).await {
            Err(_) if tries.next().is_some() => sleep(PATIENCE / 2).await,
            enqueued => break enqueued?,
        }
    };

    println!("cronward: handed to the queue {}", handover.queue);

    let mut stop = on_sigterm().map_err(|error| error.to_string())?;
    let mut deadline = Instant::now() + TASKS_KEPT;
    while exchange.exit_code.is_none() {
        let report = tokio::select! {
            Some(report) = reports.next() => report,
            _ = stop.read_u8(), if !exchange.is_stopping => {
                exchange.is_stopping = true;
                deadline = Instant::now() + exchange.seq.map_or(Duration::ZERO, |_| patience);
                continue;
            }
            () = sleep_until(deadline) => break,
        };

        let (answer, printed) = match exchange.take(&report.subject, &report.payload) {
            Ok(taken) if exchange.is_stopping => taken,
            Ok(taken) => {
                deadline = Instant::now() + 2 * patience;
                taken
            }
            Err(why) => {
                let counted =
                    json!({ "why": format!("a report about run {}: {why}", handover.task.run) });
                let _ = timeout(patience / 10, session::call(layout, REFUSE, counted)).await;
                (json!({ "go": false, "error": why }), String::new())
            }
        };
        let mut output = std::io::stdout();
        let _ = output
            .write_all(printed.as_bytes())
            .and_then(|()| output.flush());
        // With this host's rights, an answer could reach what the worker itself may not.
        let is_harmless =
            |inbox: &Subject| !inbox.starts_with('$') && !inbox.starts_with("cronward.");
        if let Some(worker) = report.reply.filter(is_harmless) {
            let _ = nats.client.publish(worker, answer.to_string().into()).await;
        }
    }

    let _ = timeout(PATIENCE, nats.client.flush()).await;
    match (exchange.exit_code, exchange.seq) {
        (Some(code), _) => Ok(code.into()),
        (None, None) => {
            let _ = stream.delete_message(place).await;
            Err(format!("no worker of {} has taken the run", handover.queue))
        }
        (None, Some(_)) => {
            eprintln!("cronward: the worker has gone silent");
            // Any exit code could be a worker's. A relay that dies of a signal has its run lost.
            raise(SIGKILL)
                .map(|()| ExitCode::FAILURE)
                .map_err(|error| error.to_string())
        }
    }
}
