//! Who is on a connection, and how many connections each user may have.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use nix::unistd::Uid;
use tokio::net::UnixStream;

use super::Daemon;
use crate::protocol::{Caller, Error, OPERATORS, Role};
use crate::sys::{accounts, socket};

const PER_ADMIN: usize = 1024;
const PER_USER: usize = 32;
/// Of all users but the admins together, so that they cannot use up the daemon's descriptors.
const ALL_USERS: usize = 256;
const LOOKUP_PATIENCE: Duration = Duration::from_secs(5);

fn is_admin(uid: u32) -> bool {
    uid == 0 || uid == Uid::effective().as_raw()
}

#[derive(Clone, Default)]
pub(super) struct Seats(Rc<RefCell<HashMap<u32, usize>>>);

/// Counts one connection until it is dropped.
pub(super) struct Seat(Seats, u32);

impl Seats {
    pub fn take(&self, uid: u32) -> Result<Seat, Error> {
        let mut seats = self.0.borrow_mut();
        let own = seats.get(&uid).copied().unwrap_or_default();
        let users = || {
            seats
                .iter()
                .filter(|(uid, _)| !is_admin(**uid))
                .map(|(_, count)| count)
                .sum::<usize>()
        };
        if if is_admin(uid) {
            own >= PER_ADMIN
        } else {
            own >= PER_USER || users() >= ALL_USERS
        } {
            return Err(Error::Refused {
                message: "too many connections; close some and try again".into(),
            });
        }
        seats.insert(uid, own + 1);
        Ok(Seat(self.clone(), uid))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let mut seats = self.0.0.borrow_mut();
        if let Some(count @ 2..) = seats.remove(&self.1) {
            seats.insert(self.1, count - 1);
        }
    }
}

impl Daemon {
    /// An admin needs no lookup, so a hung name service never locks them out.
    pub(super) async fn identify(
        &self,
        stream: &UnixStream,
        uid: u32,
        gid: u32,
    ) -> Result<Caller, Error> {
        if is_admin(uid) {
            let name = if uid == 0 {
                "root".into()
            } else {
                self.user.clone()
            };
            return Ok(Caller {
                uid,
                name,
                role: Role::Admin,
                may_schedule: true,
            });
        }

        let mut groups = socket::peer_groups(stream).unwrap_or_default();
        groups.push(gid);
        let (layout, dialect) = (self.layout.clone(), self.loaded.borrow().dialect);
        let look_up = move || {
            let is_operator = matches!(accounts::group(OPERATORS), Ok(Some(gid)) if groups.contains(&gid.as_raw()));
            let name = accounts::user_name(uid);
            let may_schedule = crate::source::may_schedule(&layout, &name, dialect);
            Caller {
                uid,
                name,
                role: if is_operator {
                    Role::Operator
                } else {
                    Role::User
                },
                may_schedule,
            }
        };
        match tokio::time::timeout(LOOKUP_PATIENCE, tokio::task::spawn_blocking(look_up)).await {
            Ok(Ok(caller)) => Ok(caller),
            _ => Err(
                "cannot look up who you are: the name service is not answering"
                    .to_string()
                    .into(),
            ),
        }
    }
}
