//! The way to the spool: root opens it, and anyone else asks the daemon.

use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use nix::unistd::Uid;

use super::{Session, Stop};
use crate::protocol::{Client, ClientError, Error, GetCrontab, SetCrontab};
use crate::source::spool::{Expected, Written};

/// A writer gives up on the daemon before a reader does, so that in one pipeline it cannot succeed
/// where the reader has failed.
const READER_PATIENCE: Duration = Duration::from_secs(30);
const WRITER_PATIENCE: Duration = Duration::from_secs(25);

pub(super) struct Tables<'a> {
    session: &'a Session,
    /// `None` where the spool can be opened.
    daemon: Option<Client>,
    /// Each daemon makes a new one.
    socket: Option<(u64, SystemTime)>,
}

impl<'a> Tables<'a> {
    pub fn read(session: &Session, previous: bool) -> Result<Option<Vec<u8>>, Stop> {
        let Session {
            spool, user, uid, ..
        } = session;
        if opens_the_spool(session) {
            return Ok(if previous {
                spool.read_previous(user)
            } else {
                spool.read(user, *uid)
            }?);
        }
        let (_, text) = fetch(session, previous, READER_PATIENCE)?;
        text.map(|text| STANDARD.decode(text))
            .transpose()
            .map_err(Stop::failed)
    }

    /// A connection on which the table has just been read.
    pub fn reach(session: &'a Session) -> Result<Self, Stop> {
        let daemon = (!opens_the_spool(session))
            .then(|| fetch(session, false, WRITER_PATIENCE))
            .transpose()?;
        let socket = session.layout.socket().metadata();
        Ok(Self {
            session,
            daemon: daemon.map(|(client, _)| client),
            socket: socket
                .ok()
                .and_then(|file| Some((file.ino(), file.modified().ok()?))),
        })
    }

    /// Connects again, since the daemon hangs up on a caller who is silent for long. It has to be
    /// the same daemon: between two, a reader in the same pipeline may have failed.
    pub fn renew(self) -> Result<Self, Stop> {
        if self.daemon.is_none() {
            return Ok(self);
        }
        drop(self.daemon);
        let renewed = Self::reach(self.session)?;
        match renewed.socket == self.socket {
            true => Ok(renewed),
            false => Err(Stop::failed(
                "the daemon was restarted while the input was being read",
            )),
        }
    }

    pub fn write(&mut self, text: Option<&[u8]>, expected: Expected<'_>) -> Result<Written, Stop> {
        let Session {
            spool, user, uid, ..
        } = self.session;
        let Some(daemon) = &mut self.daemon else {
            return Ok(spool.write(user, *uid, text, expected)?);
        };

        let expected = match expected {
            Expected::Anything => None,
            Expected::Text(text) => Some(STANDARD.encode(text)),
        };
        daemon.set_timeout(None);
        match daemon.call(&SetCrontab {
            text: text.map(|text| STANDARD.encode(text)),
            remove: Some(text.is_none()),
            expected,
        }) {
            Ok(reply) => Ok(if reply.changed {
                Written::Changed
            } else {
                Written::Unchanged
            }),
            Err(ClientError::Daemon(Error::Conflict { .. })) => Ok(Written::Conflict),
            Err(error) => Err(Stop::failed(error)),
        }
    }
}

/// Root does, and so does a user below a `--root` of their own.
fn opens_the_spool(session: &Session) -> bool {
    let own = Uid::effective();
    own.is_root()
        || session
            .layout
            .root()
            .metadata()
            .is_ok_and(|root| root.uid() == own.as_raw())
}

/// Reads the table through the daemon, trying until it is there.
fn fetch(
    session: &Session,
    previous: bool,
    patience: Duration,
) -> Result<(Client, Option<String>), Stop> {
    let deadline = Instant::now() + patience;
    loop {
        let attempt = Client::connect(&session.layout.socket()).and_then(|mut client| {
            client.set_timeout(Some(deadline.saturating_duration_since(Instant::now())));
            client
                .call(&GetCrontab {
                    previous: Some(previous),
                })
                .map(|reply| (client, reply.text))
        });
        match attempt {
            Ok(fetched) => return Ok(fetched),
            Err(ClientError::Daemon(Error::PermissionDenied { .. })) => {
                return Err(Stop::denied(&session.user));
            }
            Err(error) if Instant::now() >= deadline => return Err(Stop::failed(error)),
            Err(_) => std::thread::sleep(Duration::from_millis(200)),
        }
    }
}
