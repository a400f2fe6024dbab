//! Varlink's framing: one JSON object, then a NUL.

use std::io;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc::UnboundedReceiver;

use super::bridge::MAX_FRAME;

/// The longest call, in bytes: room for a user's table and the one that it replaces, in Base64.
pub const MAX_CALL: usize = 3 << 20;
/// The longest of any other call, unless it is root's.
pub const USUAL_CALL: usize = 128 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct Call<P> {
    pub method: String,
    pub parameters: Option<P>,
    /// The caller takes several replies.
    #[serde(default)]
    pub more: bool,
    /// The caller wants no reply.
    #[serde(default)]
    pub oneway: bool,
    /// The call is made with this token's rights, rather than the caller's own.
    #[serde(
        rename = "io.cronward.token",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub token: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply<P> {
    pub parameters: P,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues: bool,
}

pub fn frame(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(0);
    Ok(bytes)
}

/// The next frame between the daemon and its bridge.
pub async fn receive<T: DeserializeOwned>(
    reader: &mut (impl AsyncBufRead + Unpin),
) -> io::Result<T> {
    let mut message = Vec::new();
    reader
        .take(MAX_FRAME as u64)
        .read_until(0, &mut message)
        .await?;
    match message.split_last() {
        Some((0, json)) => Ok(serde_json::from_slice(json)?),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// Sends all that comes, until that is `None`.
pub async fn send_all<T: Serialize>(
    messages: &mut UnboundedReceiver<Option<T>>,
    writer: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let mut batch = Vec::new();
    while messages.recv_many(&mut batch, 64).await > 0 {
        let frames: Vec<_> = batch
            .iter()
            .map_while(Option::as_ref)
            .map(frame)
            .collect::<Result<_, _>>()?;
        writer.write_all(&frames.concat()).await?;
        if frames.len() < batch.len() {
            break;
        }
        batch.clear();
    }
    Ok(())
}
