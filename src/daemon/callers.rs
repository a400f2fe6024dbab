//! Who is on a connection, and how many connections each user may have.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::{Duration, Instant};

use nix::unistd::Uid;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;

use super::Daemon;
use super::ration::Ration;
use super::tokens::{Kind, Standing, Token};
use crate::protocol::{Caller, Error, OPERATORS, Role, WEB_USER};
use crate::sys::accounts::{self, Identity};
use crate::sys::socket;

const PER_ADMIN: usize = 1024;
const PER_USER: usize = 32;
/// With this many of users' connections, each may have fewer; with this many users, no other comes in.
const CROWD: usize = 256;
const PER_USER_IN_A_CROWD: usize = 2;
/// A lookup that hangs keeps its thread, and root's calls need threads too.
static LOOKUPS: Semaphore = Semaphore::const_new(16);
const LOOKUP_PATIENCE: Duration = Duration::from_secs(5);
const STANDING_LASTS: Duration = Duration::from_secs(5);

pub(super) fn is_admin(uid: u32) -> bool {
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
        let fleet = self.loaded.borrow().host.fleet.clone();
        let look_up = move || {
            let is_operator = matches!(accounts::group(OPERATORS), Ok(Some(gid)) if groups.contains(&gid.as_raw()));
            let name = accounts::user_name(uid);
            let is_service = name == WEB_USER || (name == fleet.user && !fleet.servers.is_empty());
            let may_schedule = !is_service && crate::source::may_schedule(&layout, &name, dialect);
            let role = if is_operator && !is_service {
                Role::Operator
            } else {
                Role::User
            };
            Caller::new(uid, name, role, may_schedule, None)
        };
        let caller = in_turn(look_up).await?;
        if caller.name == WEB_USER {
            self.seats.1.set(Some(uid));
        }
        Ok(caller)
    }

    /// A token has no more than its user is allowed now.
    pub(super) async fn identify_bearer(&self, token: &Token) -> Result<Caller, Error> {
        let mut grant = token.grant.clone();
        let Some(name) = grant
            .info
            .user
            .clone()
            .filter(|_| grant.role != Role::Admin)
        else {
            return Ok(grant.into_caller());
        };

        let (layout, dialect, uid) = (self.layout.clone(), self.loaded.borrow().dialect, grant.uid);
        let look_up = move || {
            let account = Identity::look_up(Some(&name), None)
                .ok()
                .filter(|account| account.uid.as_raw() == uid)?;
            let is_operator = matches!(accounts::group(OPERATORS), Ok(Some(gid)) if account.groups.contains(&gid));
            Some(Standing {
                may_schedule: crate::source::may_schedule(&layout, &name, dialect),
                is_operator,
            })
        };
        let (checked, standing) = match token
            .standing
            .get()
            .filter(|(checked, _)| checked.elapsed() < STANDING_LASTS)
        {
            Some(known) => known,
            None => (Instant::now(), in_turn(look_up).await?),
        };
        token.standing.set(Some((checked, standing)));

        let Standing {
            may_schedule,
            is_operator,
        } = standing.ok_or_else(|| Error::Unauthenticated {
            message: "the token's user does not exist".into(),
        })?;
        grant.may_schedule &= may_schedule;
        // A token has its view of the system's jobs from root, who made it.
        if grant.kind == Kind::Session && !is_operator {
            grant.role = Role::User;
        }
        Ok(grant.into_caller())
    }
}

async fn in_turn<T: Send + 'static>(
    look_up: impl FnOnce() -> T + Send + 'static,
) -> Result<T, String> {
    let done = async {
        let turn = LOOKUPS.acquire().await;
        tokio::task::spawn_blocking(move || (look_up(), turn).0).await
    };
    let found = tokio::time::timeout(LOOKUP_PATIENCE, done)
        .await
        .ok()
        .and_then(Result::ok);
    found.ok_or_else(|| "cannot look up who you are: the name service is not answering".into())
}
