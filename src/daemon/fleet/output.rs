//! The output of fleet jobs' runs, which stays on the host that ran them.

use std::rc::Rc;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tokio::sync::{Semaphore, oneshot};

use crate::daemon::Daemon;
use crate::job::Run;
use crate::keeper::output::Piece;
use crate::protocol::Error;
use crate::protocol::bridge::{Order, Output, OutputWanted};

/// Each takes a thread.
static SUPPLIES: Semaphore = Semaphore::const_new(16);

impl Daemon {
    pub(in crate::daemon) fn is_here(&self, run: &Run) -> bool {
        run.host
            .as_deref()
            .is_none_or(|host| host == self.loaded.borrow().host.fleet.name())
    }

    /// The host that has a run's output, unless that is this one.
    pub(in crate::daemon) fn other_host_of(&self, run: &Run) -> Option<Arc<str>> {
        run.host
            .clone()
            .filter(|_| run.output_bytes != Some(0) && !self.is_here(run))
    }

    pub(in crate::daemon) async fn fetch_output(
        &self,
        host: Arc<str>,
        wanted: OutputWanted,
    ) -> Result<Piece, Error> {
        let run = wanted.run;
        let fetch = async {
            self.fleet_trouble().map_or(Ok(()), Err)?;
            let (ticket, (asker, answer)) = (self.fleet.last_fetch.get() + 1, oneshot::channel());
            self.fleet.last_fetch.set(ticket);
            self.fleet.fetches.borrow_mut().insert(ticket, asker);
            self.fleet
                .send(Order::Fetch(ticket, Arc::clone(&host), wanted));

            let Output { omitted, data } = answer
                .await
                .map_err(|_| "this host was cut off from NATS")??;
            let bytes = STANDARD.decode(data).ok().filter(|_| omitted < 1 << 52);
            Ok::<_, String>(Piece {
                omitted,
                bytes: bytes.ok_or("its answer is malformed")?,
            })
        };
        Ok(fetch.await.map_err(|why| {
            format!("the output of run {run} is on {host}, and out of reach: {why:.300}")
        })?)
    }

    pub(super) async fn supply_output(self: Rc<Self>, ticket: u64, wanted: OutputWanted) {
        let output = match SUPPLIES.try_acquire() {
            _ if !wanted.run.is_shared() => {
                self.fleet
                    .count_refusal("a request for output that is no fleet job's");
                Err("there is no such run".into())
            }
            Ok(_turn) => self
                .read_own_output(wanted)
                .await
                .map_err(|error| error.to_string()),
            Err(_) => Err("it is too busy".into()),
        };
        let encode = |piece: Piece| Output {
            omitted: piece.omitted,
            data: STANDARD.encode(piece.bytes),
        };
        self.fleet.send(Order::Supply(ticket, output.map(encode)));
    }
}
