//! The tokens, sign-in links and sessions that are valid, by the hashes of their secrets.
//!
//! They have a file of their own, so that no older copy of anything can bring a revoked one back.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify};

use super::scheduler::now;
use crate::protocol::{Caller, Error, Role, TokenInfo};
use crate::sys::{self, files};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    Token,
    /// It is good only for getting a session, once.
    Link,
    Session,
}

/// Stored as JSON. A field that is added needs a default.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grant {
    pub kind: Kind,
    pub info: TokenInfo,
    pub uid: u32,
    pub role: Role,
    pub may_schedule: bool,
}

/// What the host says of a token's user.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub may_schedule: bool,
    pub is_operator: bool,
}

pub(super) struct Token {
    pub grant: Grant,
    /// When its user was last looked up, and whether they were found.
    pub standing: Cell<Option<(Instant, Option<Standing>)>>,
    is_revoked: Cell<bool>,
    revoked: Notify,
}

pub(super) struct Keyring {
    path: PathBuf,
    valid: RefCell<BTreeMap<String, Rc<Token>>>,
    /// Why the file could not be read. It is not written over then.
    pub fault: Option<String>,
    saving: Mutex<()>,
}

fn hash(secret: &str) -> String {
    URL_SAFE_NO_PAD.encode(digest(&SHA256, secret.as_bytes()))
}

fn refused() -> Error {
    Error::Unauthenticated {
        message: "the token is unknown, revoked or expired".into(),
    }
}

impl Token {
    fn new(grant: Grant) -> Rc<Self> {
        Rc::new(Self {
            grant,
            standing: Cell::default(),
            is_revoked: Cell::new(false),
            revoked: Notify::new(),
        })
    }

    pub fn check(&self) -> Result<(), Error> {
        let is_over =
            self.is_revoked.get() || self.grant.info.expires.is_some_and(|end| end <= now().wall);
        if is_over { Err(refused()) } else { Ok(()) }
    }

    /// Resolves once it is valid no more.
    pub async fn lapsed(&self) -> Error {
        while self.check().is_ok() {
            let left = self
                .grant
                .info
                .expires
                .map_or(Duration::MAX, |end| end.since(now().wall));
            let _ = tokio::time::timeout(left, self.revoked.notified()).await;
        }
        refused()
    }
}

impl Grant {
    pub fn into_caller(self) -> Caller {
        let name = match self.kind {
            Kind::Token => format!("token {}", self.info.name),
            Kind::Link | Kind::Session => {
                format!("{} (web)", self.info.user.as_deref().unwrap_or_default())
            }
        };
        Caller::new(
            self.uid,
            name,
            self.role,
            self.may_schedule,
            Some(self.info),
        )
    }
}

impl Keyring {
    pub fn open(path: PathBuf) -> Self {
        let stored: io::Result<BTreeMap<String, Grant>> = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(BTreeMap::new()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        let fault = stored.as_ref().err().map(|error| {
            format!(
                "no token works: cannot read {}: {}",
                path.display(),
                sys::describe(error)
            )
        });
        let valid = stored
            .unwrap_or_default()
            .into_iter()
            .map(|(hash, grant)| (hash, Token::new(grant)));
        Self {
            path,
            valid: RefCell::new(valid.collect()),
            fault,
            saving: Mutex::default(),
        }
    }

    fn find(&self, secret: &str, is_link: bool) -> Result<Rc<Token>, Error> {
        let found = self.valid.borrow().get(&hash(secret)).cloned();
        let token = found
            .filter(|token| (token.grant.kind == Kind::Link) == is_link)
            .ok_or_else(refused)?;
        token.check().map(|()| token)
    }

    pub fn authenticate(&self, secret: &str) -> Result<Rc<Token>, Error> {
        self.find(secret, false)
    }

    pub fn redeem(&self, link: &str) -> Result<Grant, Error> {
        let link = self.find(link, true).map_err(|_| Error::Unauthenticated {
            message: "the link has been used or has expired; run `cronctl web` for another".into(),
        })?;
        self.revoke(|token| std::ptr::eq(token, &*link));
        Ok(link.grant.clone())
    }

    /// Oldest first.
    pub fn all(&self, wanted: impl Fn(&Grant) -> bool) -> Vec<Rc<Token>> {
        let mut found = Vec::from_iter(
            self.valid
                .borrow()
                .values()
                .filter(|token| wanted(&token.grant))
                .cloned(),
        );
        found.sort_by_key(|token| token.grant.info.created);
        found
    }

    /// Returns the secret.
    pub fn issue(&self, grant: Grant) -> Result<String, Error> {
        let random: [u8; 32] = ring::rand::generate(&ring::rand::SystemRandom::new())
            .map_err(|_| "the kernel gives no random bytes".to_string())?
            .expose();
        let secret = format!("cw_{}", URL_SAFE_NO_PAD.encode(random));
        self.valid
            .borrow_mut()
            .insert(hash(&secret), Token::new(grant));
        Ok(secret)
    }

    /// Also ends the calls that they are used in. Returns whether there was any.
    pub fn revoke(&self, is_meant: impl Fn(&Token) -> bool) -> bool {
        let mut valid = self.valid.borrow_mut();
        let revoked = valid
            .extract_if(.., |_, token| is_meant(token))
            .map(|(_, token)| {
                token.is_revoked.set(true);
                token.revoked.notify_waiters();
            });
        revoked.count() > 0
    }

    pub async fn save(&self) -> Result<(), String> {
        self.fault.clone().map_or(Ok(()), Err)?;
        let _turn = self.saving.lock().await;
        let text = {
            let valid = self.valid.borrow();
            // A link that came back with a restart could be used twice.
            let lasting = valid
                .iter()
                .map(|(hash, token)| (hash, &token.grant))
                .filter(|(_, grant)| grant.kind != Kind::Link);
            serde_json::to_vec_pretty(&BTreeMap::from_iter(lasting))
                .map_err(|error| error.to_string())?
        };
        let path = self.path.clone();
        let written = tokio::task::spawn_blocking(move || {
            files::replace(&path, &path.with_extension("new"), &text, |_| Ok(()))
        })
        .await;
        written
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| {
                format!(
                    "cannot write {}: {}",
                    self.path.display(),
                    sys::describe(&error)
                )
            })
    }
}
