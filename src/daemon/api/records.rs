//! Methods that look at the past: runs, changes and output.

use std::io::ErrorKind;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::selection::Selection;
use crate::daemon::Daemon;
use crate::daemon::server::Exchange;
use crate::job::Run;
use crate::keeper::output::{self, Piece};
use crate::protocol::bridge::OutputWanted;
use crate::protocol::*;
use crate::store::Filter;
use crate::sys;

const DEFAULT_LIMIT: usize = 20;
/// How often a followed run's output file is looked at.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

impl Daemon {
    async fn filter(
        &self,
        caller: &Caller,
        selection: Selection,
        limit: Option<usize>,
    ) -> Result<Filter, Error> {
        let jobs = if selection.is_empty() {
            None
        } else {
            Some(self.select_with_past(caller, selection).await?)
        };
        Ok(Filter {
            jobs,
            visible: caller.visible().clone(),
            limit: limit.unwrap_or(DEFAULT_LIMIT).min(PAGE),
            ..Filter::default()
        })
    }

    pub(super) async fn history(
        &self,
        caller: &Caller,
        call: History,
    ) -> Result<HistoryReply, Error> {
        let selection = Selection::from((call.jobs, call.tags));
        let by_word = match &selection.words[..] {
            [word] => self.as_run_id(caller, word),
            _ => None,
        };
        let runs = match call.run.or(by_word) {
            Some(id) => vec![self.find_run(caller, id).await?],
            None => {
                self.store
                    .runs(Filter {
                        before: call.before,
                        workflow: call.workflow,
                        due_before: call.due_before,
                        ..self.filter(caller, selection, call.limit).await?
                    })
                    .await?
            }
        };
        Ok(HistoryReply { runs })
    }

    pub(super) async fn changes(
        &self,
        caller: &Caller,
        call: Changes,
    ) -> Result<ChangesReply, Error> {
        let filter = self
            .filter(caller, (call.jobs, call.tags).into(), call.limit)
            .await?;
        Ok(ChangesReply {
            changes: self.store.changes(filter).await?,
        })
    }

    /// Sends every piece but the last, which is empty, and returns that.
    pub(super) async fn logs(
        &self,
        exchange: &mut Exchange<'_>,
        call: Logs,
    ) -> Result<LogsReply, Error> {
        let mut run = self.run_to_read(exchange.caller, &call).await?;
        let (id, job) = (run.id, run.job.clone());
        let reply = |piece: Piece| LogsReply {
            run: id,
            job: job.clone(),
            omitted: piece.omitted,
            data: STANDARD.encode(piece.bytes),
        };

        let (mut offset, mut tail, mut left) = (
            call.offset.unwrap_or_default(),
            call.tail,
            call.limit.unwrap_or(u64::MAX),
        );
        loop {
            // Looked at before reading: all of a run's output is in its file before the run ends.
            let is_going = self.engine.borrow().active_run(&run.job, run.id).is_some();
            if left == 0 {
                return Ok(reply(Piece::default()));
            }
            if id.is_shared() && run.host.is_none() {
                run = self.find_run(exchange.caller, id).await?;
            }
            let wanted = OutputWanted {
                run: id,
                offset,
                tail: tail.take(),
            };
            let mut piece = match self.other_host_of(&run) {
                Some(host) => self.fetch_output(host, wanted).await?,
                None => self.read_own_output(wanted).await?,
            };
            piece.bytes.truncate(left.try_into().unwrap_or(usize::MAX));
            left -= piece.bytes.len() as u64;
            if piece.advance() > 0 {
                offset += piece.advance();
                exchange.reply(&reply(piece), true).await?;
            } else if is_going && call.follow == Some(true) {
                let _ = exchange
                    .unless_abandoned(tokio::time::timeout(
                        FOLLOW_INTERVAL,
                        self.run_ended.notified(),
                    ))
                    .await?;
            } else {
                return Ok(reply(Piece {
                    omitted: run.output_bytes.unwrap_or_default().saturating_sub(offset),
                    ..piece
                }));
            }
        }
    }

    async fn run_to_read(&self, caller: &Caller, call: &Logs) -> Result<Run, Error> {
        let word = call.job.as_deref();
        if let Some(id) = call.run.or_else(|| self.as_run_id(caller, word?)) {
            return self.find_run(caller, id).await;
        }

        let word = word.ok_or(Error::InvalidParameter {
            parameter: "job".into(),
        })?;
        let filter = self
            .filter(
                caller,
                Selection {
                    words: vec![word.into()],
                    tags: Vec::new(),
                },
                Some(1),
            )
            .await?;
        let newest = self
            .store
            .runs(Filter {
                only_tried: true,
                ..filter
            })
            .await?
            .pop();
        match newest {
            Some(Run {
                started: None,
                id,
                reason: Some(reason),
                ..
            }) => Err(Error::NotFound {
                message: format!("run {id} of {word} has no output: {reason}"),
            }),
            Some(run) => Ok(run),
            None => Err(Error::NotFound {
                message: format!("no run of {word} has started; see `cronctl history {word}`"),
            }),
        }
    }

    pub(in crate::daemon) async fn read_own_output(
        &self,
        OutputWanted { run, offset, tail }: OutputWanted,
    ) -> Result<Piece, Error> {
        let path = self.layout.output().join(run.to_string());
        let read = move || {
            let file = std::fs::File::open(path)?;
            let from = tail
                .map_or(Ok(0), |tail| {
                    output::total(&file).map(|total| total.saturating_sub(tail))
                })?
                .max(offset);
            output::read(&file, from).map(|piece| Piece {
                omitted: piece.omitted + (from - offset),
                ..piece
            })
        };
        match tokio::task::spawn_blocking(read)
            .await
            .unwrap_or_else(|error| Err(error.into()))
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Piece::default()),
            read => Ok(read.map_err(|error| {
                format!(
                    "cannot read the output of run {run}: {}",
                    sys::describe(&error)
                )
            })?),
        }
    }
}
