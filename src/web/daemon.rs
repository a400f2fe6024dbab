//! Connections to the daemon, which are made as they are needed and used again.

use std::path::PathBuf;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::Shared;
use super::failure::Failure;
use crate::protocol::{Client, ClientError};

const PATIENCE: Duration = Duration::from_secs(30);
static CALLS: Semaphore = Semaphore::const_new(12);
/// Streams and waits, each of which keeps a connection and a thread.
static LONG_CALLS: Semaphore = Semaphore::const_new(200);

pub(super) struct Connections {
    socket: PathBuf,
    idle: Mutex<Vec<Client>>,
}

impl Connections {
    pub fn new(socket: PathBuf) -> Self {
        Self {
            socket,
            idle: Mutex::default(),
        }
    }

    pub fn connect(&self, token: Option<String>) -> Result<Client, ClientError> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let reused = std::iter::from_fn(|| idle.pop()).find(Client::is_open);
        drop(idle);
        let mut client = reused.map_or_else(|| Client::connect(&self.socket), Ok)?;
        client.token = token;
        client.set_timeout(Some(PATIENCE));
        Ok(client)
    }
}

pub(super) fn turn_for_a_long_call() -> Result<SemaphorePermit<'static>, Failure> {
    LONG_CALLS
        .try_acquire()
        .map_err(|_| Failure::too_many("too many streams are open; close some and try again"))
}

/// `token` is `None` only for what needs no rights at all.
pub(super) async fn call<T: Send + 'static>(
    site: Shared,
    token: Option<String>,
    is_long: bool,
    work: impl FnOnce(&mut Client) -> Result<T, ClientError> + Send + 'static,
) -> Result<T, Failure> {
    let turn = if is_long {
        Ok(turn_for_a_long_call()?)
    } else {
        CALLS.acquire().await
    };
    let called = tokio::task::spawn_blocking(move || {
        let mut client = site.daemon.connect(token)?;
        let result = work(&mut client);
        // After any other error, a reply may still be on its way.
        if matches!(result, Ok(_) | Err(ClientError::Daemon(_))) && !is_long {
            client.token = None;
            site.daemon
                .idle
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(client);
        }
        drop(turn);
        result
    });
    Ok(called.await.unwrap_or(Err(ClientError::Disconnected))?)
}
