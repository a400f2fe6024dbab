//! A run's output as text.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Request;
use crate::job::{JobName, RunId};
use crate::protocol::{Client, ClientError, Logs, Method, Tokens};

const USUAL_PAGE: u64 = 64 << 10;
const LARGEST_PAGE: u64 = 1 << 20;

/// A page of a run's output: standard output and standard error together.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Output {
    /// A name, for the job's newest run that started.
    pub job: Option<String>,
    pub run: Option<RunId>,
    /// How many bytes to pass over: the "next_offset" of the page before.
    pub offset: Option<u64>,
    /// Begin no more than this many bytes before the end.
    pub tail: Option<u64>,
    /// In bytes: at most 1048576, and 65536 if not given.
    pub limit: Option<u64>,
}

#[derive(Serialize, JsonSchema)]
pub struct OutputReply {
    pub run: RunId,
    pub job: JobName,
    /// Bytes that are not UTF-8 are replaced.
    pub text: String,
    /// The exact bytes, if they are not UTF-8.
    pub base64: Option<String>,
    /// How many bytes, before or within this page, were passed over or not kept.
    pub omitted: u64,
    pub next_offset: u64,
    /// The page is full.
    pub more: bool,
}

/// Takes off the end of `bytes` the start of a character that the next piece finishes.
pub fn split_unfinished(bytes: &mut Vec<u8>) -> Vec<u8> {
    let last = bytes
        .utf8_chunks()
        .last()
        .map_or(&[][..], |chunk| chunk.invalid());
    let length = if str::from_utf8(last).is_err_and(|error| error.error_len().is_none()) {
        last.len()
    } else {
        0
    };
    bytes.split_off(bytes.len() - length)
}

impl Request for Output {
    type Reply = OutputReply;
    const TOKENS: &'static [Tokens] = &[<Logs as Method>::TOKENS];

    fn perform(self, client: &mut Client) -> Result<OutputReply, ClientError> {
        let Self {
            job,
            run,
            offset,
            tail,
            limit,
        } = self;
        // Four bytes hold any character.
        let limit = limit.unwrap_or(USUAL_PAGE).clamp(4, LARGEST_PAGE);
        let (mut bytes, mut omitted, mut about) = (Vec::new(), 0, None);
        for piece in client.stream(&Logs {
            job,
            run,
            offset,
            tail,
            limit: Some(limit),
            follow: None,
        }) {
            let piece = piece?;
            bytes.extend(piece.bytes()?);
            (omitted, about) = (omitted + piece.omitted, Some((piece.run, piece.job)));
        }

        let ((run, job), more) = (
            about.ok_or(ClientError::Disconnected)?,
            bytes.len() as u64 == limit,
        );
        more.then(|| split_unfinished(&mut bytes));
        Ok(OutputReply {
            run,
            job,
            text: String::from_utf8_lossy(&bytes).into(),
            base64: str::from_utf8(&bytes)
                .is_err()
                .then(|| STANDARD.encode(&bytes)),
            omitted,
            next_offset: offset
                .unwrap_or_default()
                .saturating_add(omitted + bytes.len() as u64),
            more,
        })
    }
}
