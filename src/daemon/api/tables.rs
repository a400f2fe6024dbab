//! Methods through which a user's `crontab` reaches their own table. Only root can open the spool,
//! and the daemon takes bytes from them, never a path.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::daemon::Daemon;
use crate::protocol::*;
use crate::source::spool::{Expected, Spool, Written};
use crate::sys::{self, accounts};

impl Daemon {
    pub(super) async fn get_crontab(
        &self,
        caller: &Caller,
        call: GetCrontab,
    ) -> Result<CrontabReply, Error> {
        let text = self.in_spool(caller, move |spool, user, uid| {
            Ok(if call.previous == Some(true) {
                spool.read_previous(user)
            } else {
                spool.read(user, uid)
            })
        });
        Ok(CrontabReply {
            text: text.await?.map(|text| STANDARD.encode(text)),
        })
    }

    pub(super) async fn set_crontab(
        &self,
        caller: &Caller,
        call: SetCrontab,
    ) -> Result<ChangedReply, Error> {
        let written = self.in_spool(caller, move |spool, user, uid| {
            let decode = |name: &str, text: Option<String>| {
                text.map(|text| STANDARD.decode(text))
                    .transpose()
                    .map_err(|_| Error::InvalidParameter {
                        parameter: name.into(),
                    })
            };
            let (text, expected) = (
                decode("text", call.text)?,
                decode("expected", call.expected)?,
            );
            if text.is_none() != (call.remove == Some(true)) {
                return Err(Error::InvalidParameter {
                    parameter: "text".into(),
                });
            }
            let faults = text
                .as_ref()
                .map(|text| spool.check(user, "-".as_ref(), text))
                .unwrap_or_default();
            if let Some(fault) = faults.iter().find(|fault| fault.is_error()) {
                return Err(Error::Refused {
                    message: fault.to_string(),
                });
            }
            Ok(spool.write(
                user,
                uid,
                text.as_deref(),
                expected
                    .as_deref()
                    .map_or(Expected::Anything, Expected::Text),
            ))
        });
        match written.await? {
            Written::Conflict => Err(Error::Conflict {
                message: "the table was changed meanwhile".into(),
            }),
            written => Ok(ChangedReply {
                changed: written == Written::Changed,
            }),
        }
    }

    async fn in_spool<T: Send + 'static>(
        &self,
        caller: &Caller,
        work: impl FnOnce(&Spool, &str, u32) -> Result<io::Result<T>, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (layout, dialect, uid) = (
            self.layout.clone(),
            self.loaded.borrow().dialect,
            caller.uid,
        );
        let done = tokio::task::spawn_blocking(move || {
            // Without a name the table would seem to be missing, and a script would then replace it.
            let user = accounts::user_by_id(uid)
                .ok_or_else(|| format!("cannot find the account of uid {uid}"))?;
            let result = work(&Spool::new(&layout, dialect), &user, uid)?;
            Ok(result.map_err(|error| {
                format!("cannot use the table of {user}: {}", sys::describe(&error))
            })?)
        });
        done.await.map_err(|error| error.to_string())?
    }
}
