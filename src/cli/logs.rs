//! `logs`: byte for byte in a pipe, and as harmless text on a terminal.

use std::io::{self, IsTerminal, Write};

use anstream::adapter::StripBytes;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use super::screen::{WARY, tell};
use super::{Failure, Outcome, Session};
use crate::protocol::{ClientError, Logs, LogsReply};
use crate::requests::output::split_unfinished;
use crate::text::{counted, printable};

impl Session {
    pub(super) fn logs(&mut self, job: String, follow: bool) -> Outcome {
        let call = Logs {
            job: Some(job),
            follow: Some(follow),
            ..Logs::default()
        };
        if !self.json {
            return self.relay(call).map(|()| 0);
        }

        let (mut json, mut output, mut omitted) = (json!({}), Vec::new(), 0);
        self.each_piece(call, |piece, bytes| {
            omitted += piece.omitted;
            json = json!({ "run": piece.run, "job": piece.job, "omitted": omitted });
            output.write_all(bytes)
        })?;
        json["output"] = String::from_utf8_lossy(&output).into();
        if str::from_utf8(&output).is_err() {
            json["output_base64"] = STANDARD.encode(output).into();
        }
        self.screen.json(&json)?;
        Ok(0)
    }

    pub(super) fn relay(&mut self, call: Logs) -> Result<(), Failure> {
        let mut out = io::stdout().lock();
        let mut tamer = out.is_terminal().then(Tamer::default);
        self.each_piece(call, |piece, bytes| {
            if piece.omitted > 0 {
                tell(
                    WARY,
                    "note",
                    &format!(
                        "{} of output were not kept here, for lack of room or by the limits of [history]",
                        counted(piece.omitted, "byte")
                    ),
                );
            }
            match &mut tamer {
                Some(tamer) => out.write_all(tamer.tame(bytes).as_bytes())?,
                None => out.write_all(bytes)?,
            }
            out.flush()
        })
    }

    pub(super) fn each_piece(
        &mut self,
        mut call: Logs,
        mut take: impl FnMut(&LogsReply, &[u8]) -> io::Result<()>,
    ) -> Result<(), Failure> {
        self.across_restarts(|session| {
            for piece in session.client()?.stream(&call.clone()) {
                let piece = piece?;
                let bytes = piece.bytes().map_err(ClientError::from)?;
                call.run = Some(piece.run);
                *call.offset.get_or_insert(0) += piece.omitted + bytes.len() as u64;
                take(&piece, &bytes)?;
            }
            Ok(())
        })
    }
}

/// Takes out escape sequences, which can retitle, redraw or query a terminal.
#[derive(Default)]
struct Tamer {
    sequences: StripBytes,
    /// The start of a character whose end is in the next piece.
    unfinished: Vec<u8>,
}

impl Tamer {
    fn tame(&mut self, piece: &[u8]) -> String {
        let mut bytes = std::mem::take(&mut self.unfinished);
        bytes.extend(self.sequences.strip_next(piece).flatten());
        self.unfinished = split_unfinished(&mut bytes);

        let text = String::from_utf8_lossy(&bytes);
        let parts = text
            .split_inclusive(['\n', '\r', '\t'])
            .map(|part| part.split_at(part.trim_end_matches(['\n', '\r', '\t']).len()));
        parts
            .map(|(words, space)| printable(words).into_owned() + space)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_text_and_no_commands_however_the_output_is_cut() {
        let output = "\x1b[31mré\x1b[0m\td\x1b]0;title\x07\u{9b}2J\r\n".as_bytes();
        for size in 1..output.len() {
            let mut tamer = Tamer::default();
            assert_eq!(
                output
                    .chunks(size)
                    .map(|piece| tamer.tame(piece))
                    .collect::<String>(),
                "ré\td\\u{9b}2J\r\n"
            );
        }
    }
}
