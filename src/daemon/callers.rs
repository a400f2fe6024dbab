//! Who is on a connection, and how many connections each user may have.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use nix::unistd::Uid;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use super::Daemon;
use super::ration::Ration;
use crate::protocol::{Caller, Error, OPERATORS, Role, WEB_USER};
use crate::sys::{accounts, socket};

const PER_ADMIN: usize = 1024;
const PER_USER: usize = 32;
/// With this many of users' connections, each may have fewer; with this many users, no other comes in.
const CROWD: usize = 256;
const PER_USER_IN_A_CROWD: usize = 2;
/// A lookup that hangs keeps its thread, and root's calls need threads too.
static LOOKUPS: Semaphore = Semaphore::const_new(16);
const LOOKUP_PATIENCE: Duration = Duration::from_secs(5);

fn is_admin(uid: u32) -> bool {
    uid == 0 || uid == Uid::effective().as_raw()
}

/// The references to a user's ration count their connections. With the uid of `cronward-web`, once that has called.
#[derive(Default)]
pub(super) struct Seats(RefCell<HashMap<u32, Weak<Ration>>>, Cell<Option<u32>>);

/// Counts one connection until it is dropped.
pub(super) struct Seat(Rc<Ration>, u32);

impl Seats {
    pub fn take(&self, uid: u32) -> Result<Seat, Error> {
        let mut seats = self.0.borrow_mut();
        seats.retain(|_, ration| ration.strong_count() > 0);
        let has_many = |uid| is_admin(uid) || self.1.get() == Some(uid);
        let own = seats.get(&uid).map_or(0, Weak::strong_count);
        let users = seats
            .iter()
            .filter(|(uid, _)| !has_many(**uid))
            .map(|(_, ration)| ration.strong_count());
        let is_full = match has_many(uid) {
            true => own >= PER_ADMIN,
            false => {
                own >= PER_USER
                    || (own >= PER_USER_IN_A_CROWD && users.sum::<usize>() >= CROWD)
                    || seats.len() >= CROWD
            }
        };
        if is_full {
            return Err(Error::Full {
                message: "too many connections; close some and try again".into(),
            });
        }

        let ration = seats.get(&uid).and_then(Weak::upgrade).unwrap_or_default();
        seats.insert(uid, Rc::downgrade(&ration));
        Ok(Seat(ration, uid))
    }
}

impl Seat {
    pub fn ration(&self) -> Option<&Ration> {
        (!is_admin(self.1)).then_some(&self.0)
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
            return Ok(Caller::new(uid, name, Role::Admin, true, None));
        }

        let mut groups = socket::peer_groups(stream).unwrap_or_default();
        groups.push(gid);
        let (layout, dialect) = (self.layout.clone(), self.loaded.borrow().dialect);
        let look_up = move || {
            let is_operator = matches!(accounts::group(OPERATORS), Ok(Some(gid)) if groups.contains(&gid.as_raw()));
            let name = accounts::user_name(uid);
            let may_schedule =
                name != WEB_USER && crate::source::may_schedule(&layout, &name, dialect);
            let role = if is_operator && name != WEB_USER {
                Role::Operator
            } else {
                Role::User
            };
            Caller::new(uid, name, role, may_schedule, None)
        };
        let in_turn = async {
            let turn = LOOKUPS.acquire().await;
            tokio::task::spawn_blocking(move || (look_up(), turn).0).await
        };
        match tokio::time::timeout(LOOKUP_PATIENCE, in_turn).await {
            Ok(Ok(caller)) => {
                self.seats.1.update(|web| {
                    if caller.name == WEB_USER {
                        Some(uid)
                    } else {
                        web
                    }
                });
                Ok(caller)
            }
            _ => Err(
                "cannot look up who you are: the name service is not answering"
                    .to_string()
                    .into(),
            ),
        }
    }
}
