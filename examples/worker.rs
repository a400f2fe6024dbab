//! A worker for cronward's fleet jobs: `worker QUEUE`. docs/workers.md has the messages.
//!
//! It connects to `NATS_URL`, with `NATS_CA`, and with `NATS_CREDS` or `NATS_USER` and `NATS_PASSWORD`.
//! Put your own work in `work`.

use std::env::var;
use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::{Client, ConnectOptions, Error};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{Instant, sleep, timeout, timeout_at};

#[derive(Deserialize)]
struct Task {
    metadata: Value,
    report: String,
    patience_seconds: f64,
}

/// Returns the exit code. It is dropped at any `await` if the run has to stop.
async fn work(metadata: &Value, output: UnboundedSender<String>) -> u64 {
    for step in 1..=metadata["steps"].as_u64().unwrap_or(3) {
        sleep(Duration::from_millis(100)).await;
        let _ = output.send(format!("step {step}\n"));
    }
    metadata["exit_code"].as_u64().unwrap_or(0)
}

async fn ask(client: &Client, subject: &str, report: &Value) -> Result<Value, Error> {
    let answer = client
        .request(subject.to_owned(), report.to_string().into())
        .await?;
    Ok(serde_json::from_slice(&answer.payload)?)
}

struct Reporter<'a> {
    client: &'a Client,
    subject: &'a str,
    patience: Duration,
    /// When the last report that was answered was sent.
    answered: Instant,
    seq: u64,
}

impl Reporter<'_> {
    /// Sends a report until it is answered or the patience is over. Returns whether to go on.
    async fn send(&mut self, mut report: Value) -> bool {
        self.seq += 1;
        report["seq"] = self.seq.into();
        let deadline = self.answered + self.patience;
        while Instant::now() < deadline {
            let sent = Instant::now();
            let next_try = deadline.min(sent + self.patience / 4);
            if let Ok(Ok(answer)) =
                timeout_at(next_try, ask(self.client, self.subject, &report)).await
            {
                self.answered = sent;
                return answer["go"] == true;
            }
            tokio::time::sleep_until(next_try).await;
        }
        false
    }
}

async fn carry_out(task: &Task, mut reporter: Reporter<'_>) {
    let (output, mut lines) = unbounded_channel();
    let progress = async {
        // An empty report shows that the worker is alive.
        while let Some(text) = timeout(reporter.patience / 4, lines.recv())
            .await
            .unwrap_or(Some(String::new()))
        {
            if !reporter
                .send(json!({ "type": "progress", "output": text }))
                .await
            {
                return Err(());
            }
        }
        Ok(())
    };
    let finished = tokio::try_join!(async { Ok(work(&task.metadata, output).await) }, progress);
    let exit_code = finished.map_or(1, |(code, ())| code);
    reporter
        .send(json!({ "type": "result", "exit_code": exit_code }))
        .await;
}

async fn connect() -> Result<Client, Error> {
    let mut options = ConnectOptions::new();
    if let Ok(ca) = var("NATS_CA") {
        options = options.add_root_certificates(ca.into()).require_tls(true);
    }
    if let Ok(file) = var("NATS_CREDS") {
        options = options.credentials_file(file).await?;
    }
    if let Ok(user) = var("NATS_USER") {
        options = options.user_and_password(user, var("NATS_PASSWORD")?);
    }
    Ok(options.connect(var("NATS_URL")?).await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let queue = std::env::args().nth(1).ok_or("usage: worker QUEUE")?;
    let name = format!(
        "{}-{}",
        nix::unistd::gethostname()?.display(),
        std::process::id()
    );
    let client = connect().await?;
    let jetstream = async_nats::jetstream::new(client.clone());
    let tasks: PullConsumer = loop {
        match jetstream
            .get_consumer_from_stream(&queue, "CRONWARD_WORK")
            .await
        {
            Ok(consumer) => break consumer,
            Err(error) => eprintln!("waiting for the queue {queue}: {error}"),
        }
        sleep(Duration::from_secs(1)).await;
    };

    loop {
        // One at a time, so that none waits here while another worker is idle.
        let mut batch = tasks
            .batch()
            .max_messages(1)
            .expires(Duration::from_secs(5))
            .messages()
            .await?;
        let Some(Ok(message)) = batch.next().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let Ok(task) = serde_json::from_slice::<Task>(&message.payload) else {
            message.ack().await?;
            continue;
        };

        let (answered, patience) = (
            Instant::now(),
            Duration::try_from_secs_f64(task.patience_seconds)?,
        );
        let hello = json!({ "type": "ack", "worker": name });
        let Ok(Ok(answer)) = timeout(patience, ask(&client, &task.report, &hello)).await else {
            continue;
        };
        message.ack().await?;
        if let (true, Some(subject)) = (answer["go"] == true, answer["report"].as_str()) {
            carry_out(
                &task,
                Reporter {
                    client: &client,
                    subject,
                    patience,
                    answered,
                    seq: 0,
                },
            )
            .await;
        }
    }
}
