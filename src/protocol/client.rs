//! A blocking client.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::wire::{self, Call, Reply};
use super::{Error, INTERFACE, Method};
use crate::sys::{self, socket};

pub struct Client {
    socket: PathBuf,
    stream: BufReader<UnixStream>,
    /// What calls are made with, rather than the process's own rights.
    pub token: Option<String>,
}

#[derive(serde::Deserialize)]
struct Verdict {
    error: Option<String>,
}

#[derive(Debug)]
pub enum ClientError {
    /// Nothing listens on the socket.
    NoDaemon(PathBuf, io::Error),
    /// The daemon went away in the middle of a call.
    Disconnected,
    TimedOut,
    Garbled(serde_json::Error),
    Daemon(Error),
}

impl Client {
    pub fn connect(path: &Path) -> Result<Self, ClientError> {
        let stream = socket::with_address(path, |address| UnixStream::connect(address));
        stream
            .map(|stream| Self {
                socket: path.into(),
                stream: BufReader::new(stream),
                token: None,
            })
            .map_err(|error| ClientError::NoDaemon(path.into(), error))
    }

    /// A second connection with the same rights.
    pub fn another(&self) -> Result<Self, ClientError> {
        Ok(Self {
            token: self.token.clone(),
            ..Self::connect(&self.socket)?
        })
    }

    /// Between calls, whether the daemon has not hung up.
    pub fn is_open(&self) -> bool {
        poll(
            &mut [PollFd::new(
                self.stream.get_ref().as_fd(),
                PollFlags::POLLIN,
            )],
            PollTimeout::ZERO,
        ) == Ok(0)
    }

    /// For another thread to hang up with.
    pub fn handle(&self) -> Result<UnixStream, ClientError> {
        self.stream
            .get_ref()
            .try_clone()
            .map_err(|error| ClientError::NoDaemon(self.socket.clone(), error))
    }

    /// How long to wait for each reply; `None` is for ever.
    pub fn set_timeout(&self, timeout: Option<Duration>) {
        let _ = self
            .stream
            .get_ref()
            .set_read_timeout(timeout.map(|timeout| timeout.max(Duration::from_millis(1))));
    }

    /// Every page of a list.
    pub fn all_jobs(
        &mut self,
        mut call: super::List,
    ) -> Result<Vec<super::JobSummary>, ClientError> {
        let mut all = Vec::new();
        loop {
            let page = self.call(&call)?;
            all.extend(page.jobs);
            if !page.more {
                return Ok(all);
            }
            call.after = all
                .last()
                .map(|job: &super::JobSummary| job.name.to_string());
        }
    }

    pub fn call<M: Method>(&mut self, method: &M) -> Result<M::Reply, ClientError> {
        self.send(method)?;
        Ok(self.receive::<M>()?.parameters)
    }

    /// The replies of a method that streams.
    pub fn stream<M: Method>(
        &mut self,
        method: &M,
    ) -> impl Iterator<Item = Result<M::Reply, ClientError>> + use<'_, M> {
        let mut next = Some(self.send(method));
        std::iter::from_fn(move || {
            let reply = next.take()?.and_then(|()| self.receive::<M>());
            next = reply
                .as_ref()
                .is_ok_and(|reply| reply.continues)
                .then_some(Ok(()));
            Some(reply.map(|reply| reply.parameters))
        })
    }

    fn send<M: Method>(&mut self, method: &M) -> Result<(), ClientError> {
        let call = Call {
            method: format!("{INTERFACE}.{}", M::NAME),
            parameters: Some(method),
            more: M::STREAMS,
            oneway: false,
            token: self.token.clone(),
        };
        // If the daemon has hung up, its reason is waiting to be read.
        let _ = self
            .stream
            .get_mut()
            .write_all(&wire::frame(&call).map_err(ClientError::Garbled)?);
        Ok(())
    }

    fn receive<M: Method>(&mut self) -> Result<Reply<M::Reply>, ClientError> {
        let mut message = Vec::new();
        match self.stream.read_until(0, &mut message) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                return Err(ClientError::TimedOut);
            }
            Ok(_) if message.pop() == Some(0) => {}
            Ok(_) | Err(_) => return Err(ClientError::Disconnected),
        }

        // An error can pass for a reply whose fields are all optional, but no reply for an error.
        match serde_json::from_slice(&message) {
            Ok(Verdict { error: None }) => {
                serde_json::from_slice(&message).map_err(ClientError::Garbled)
            }
            _ => Err(serde_json::from_slice(&message)
                .map_or_else(ClientError::Garbled, ClientError::Daemon)),
        }
    }
}

impl From<Error> for ClientError {
    fn from(error: Error) -> Self {
        Self::Daemon(error)
    }
}

impl std::fmt::Display for ClientError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NoDaemon(path, error) => write!(
                f,
                "cannot reach the daemon at {}: {}",
                path.display(),
                sys::describe(error)
            ),
            Self::Disconnected => f.write_str("the daemon went away"),
            Self::TimedOut => f.write_str("the daemon did not answer in time"),
            Self::Garbled(error) => write!(
                f,
                "cannot understand the daemon, which may be of another release: {error}"
            ),
            Self::Daemon(error) => error.fmt(f),
        }
    }
}
