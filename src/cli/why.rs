//! `why`.

use super::screen::{FAINT, cell, plain};
use super::{Failure, Outcome, Session};
use crate::protocol::{Client, ClientError};
use crate::requests::why::{Answer, Inquiry, answer, period};

impl Session {
    pub(super) fn why(&mut self, word: &str, time: &[String]) -> Outcome {
        let asked = (!time.is_empty())
            .then(|| period(&self.screen, &time.join(" ")))
            .transpose()
            .map_err(Failure::Refused)?;
        let (answers, status) = match Client::connect(&self.layout.socket()).and_then(
            |mut client| {
                Inquiry {
                    client: &mut client,
                    clock: &self.screen,
                    files: Some(&self.layout),
                }
                .answers(word, asked)
            },
        ) {
            Err(ClientError::NoDaemon(..)) => {
                let step = "start it with `systemctl start cronward`; `journalctl -u cronward` says why it stopped";
                (
                    vec![answer(
                        word,
                        "No job is running, because the daemon is not.".into(),
                        step.to_string(),
                    )],
                    3,
                )
            }
            answers => (answers?, 0),
        };

        if self.json {
            self.screen.json(&answers)?;
            return Ok(status);
        }
        for Answer {
            answer,
            next_step,
            output,
            ..
        } in &answers
        {
            self.screen.line(plain(self.screen.localized(answer)))?;
            for (label, text) in [("output", output), ("next", next_step)] {
                text.iter().try_for_each(|text| {
                    self.screen.line(format_args!(
                        "  {} {}",
                        cell(FAINT, format_args!("{label}:")),
                        plain(text)
                    ))
                })?;
            }
        }
        Ok(status)
    }
}
