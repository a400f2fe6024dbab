//! Events and output as they happen, as server-sent events.

use std::convert::Infallible;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};

use super::failure::Failure;
use super::{Shared, daemon};
use crate::job::RunId;
use crate::protocol::{Client, ClientError, Events, EventsReply, Logs};
use crate::requests::output::split_unfinished;
use crate::requests::{Output, Request};

/// How far the daemon is read ahead of a slow client.
const BACKLOG: usize = 8;

/// A run's output, until it has ended: "output" events with {text, omitted, next_offset}, and then "end".
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Following {
    run: RunId,
    /// How many bytes to pass over.
    offset: Option<u64>,
    /// Begin no more than this many bytes before the end.
    tail: Option<u64>,
}

/// Hangs up on the daemon when the client has gone.
struct Line(UnixStream);

impl Drop for Line {
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// As JSON, so that no line break in it can begin another event.
fn event(name: &str, data: impl Serialize) -> Event {
    Event::default().event(name).data(json!(data).to_string())
}

pub(super) async fn events(site: Shared, token: String, call: Events) -> Result<Response, Failure> {
    respond(site, token, move |client, send| {
        for reply in client.stream(&call) {
            send(match reply? {
                EventsReply { run: Some(run), .. } => event("run", run),
                EventsReply {
                    change: Some(change),
                    ..
                } => event("change", change),
                EventsReply { lost: 0, .. } => event("ready", json!({})),
                EventsReply { lost, .. } => event("lost", json!({ "count": lost })),
            })?;
        }
        Ok(())
    })
    .await
}

pub(super) async fn output(
    site: Shared,
    token: String,
    Following { run, offset, tail }: Following,
) -> Result<Response, Failure> {
    respond(site, token, move |client, send| {
        // A run that prints nothing would not say for a long time whether it may be read.
        Output { run: Some(run), limit: Some(0), ..Output::default() }.perform(client)?;
        send(event("ready", json!({})))?;

        let (mut reached, mut bytes) = (offset.unwrap_or_default(), Vec::new());
        for piece in client.stream(&Logs { run: Some(run), offset, tail, follow: Some(true), ..Logs::default() }) {
            let piece = piece?;
            bytes.extend(piece.bytes()?);
            let unfinished = if piece.data.is_empty() { Vec::new() } else { split_unfinished(&mut bytes) };
            reached = reached.saturating_add(piece.omitted + bytes.len() as u64);
            if piece.omitted > 0 || !bytes.is_empty() {
                send(event("output", json!({ "text": String::from_utf8_lossy(&bytes), "omitted": piece.omitted, "next_offset": reached })))?;
            }
            bytes = unfinished;
        }
        send(event("end", json!({})))
    })
    .await
}

type Sink<'a> = &'a mut dyn FnMut(Event) -> Result<(), ClientError>;

/// An error before the first event is the response; a later one is an "error" event.
async fn respond(
    site: Shared,
    token: String,
    relay: impl FnOnce(&mut Client, Sink<'_>) -> Result<(), ClientError> + Send + 'static,
) -> Result<Response, Failure> {
    let (turn, (sender, mut events), (connected, line)) = (
        daemon::turn_for_a_long_call()?,
        mpsc::channel(BACKLOG),
        oneshot::channel(),
    );
    tokio::task::spawn_blocking(move || {
        let relayed = site.daemon.connect(Some(token)).and_then(|mut client| {
            client.set_timeout(None);
            let _ = connected.send(Line(client.handle()?));
            relay(&mut client, &mut |event| {
                sender
                    .blocking_send(Ok(event))
                    .map_err(|_| ClientError::Disconnected)
            })
        });
        let _ = relayed.map_err(|error| sender.blocking_send(Err(Failure::from(error))));
        drop(turn);
    });

    let line = line.await;
    let mut first = events.recv().await.transpose()?;
    let stream = futures_util::stream::poll_fn(move |context| {
        let _held = &line;
        let next = first
            .take()
            .map_or_else(|| events.poll_recv(context), |first| Some(Ok(first)).into());
        next.map(|next| {
            next.map(|next| {
                Ok::<_, Infallible>(next.unwrap_or_else(|failure| event("error", failure)))
            })
        })
    });
    // nginx would hold the events back.
    Ok((
        [("x-accel-buffering", "no")],
        Sse::new(stream).keep_alive(KeepAlive::default()),
    )
        .into_response())
}
