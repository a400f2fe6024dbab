//! Methods that give out and take back tokens and sessions.

use std::rc::Rc;
use std::time::Duration;

use nix::unistd::Uid;

use crate::daemon::Daemon;
use crate::daemon::callers::is_admin;
use crate::daemon::scheduler::now;
use crate::daemon::tokens::{Grant, Kind, Token};
use crate::job::{MAX_NAME, check_name};
use crate::protocol::*;
use crate::sys::accounts;

const MAX_TOKENS: usize = 1000;
/// Of one user. Past that, their oldest ends.
const MAX_SESSIONS: usize = 16;
const LINK_LASTS: Duration = Duration::from_secs(300);
const SESSION_LASTS: Duration = Duration::from_secs(12 * 3600);

impl Daemon {
    pub(super) fn whoami(&self, caller: &Caller) -> WhoamiReply {
        WhoamiReply {
            name: caller.name.clone(),
            token: caller.token.clone(),
            host: nix::unistd::gethostname()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
            timezone: self.loaded.borrow().zone.name().into(),
        }
    }

    pub(super) async fn create_token(
        self: &Rc<Self>,
        caller: &Caller,
        CreateToken {
            name,
            mut scopes,
            job,
            user,
            expires,
        }: CreateToken,
    ) -> Result<SecretReply, Error> {
        check_name(&name).map_err(Error::invalid)?;
        scopes.sort_unstable();
        scopes.dedup();
        let faults = [
            (scopes.is_empty(), "give at least one scope"),
            (
                scopes.contains(&Scope::WriteJobs) && user.is_none(),
                "jobs:write needs a user, whom its jobs run as",
            ),
            (
                job.as_ref()
                    .is_some_and(|glob| !(1..=2 * MAX_NAME).contains(&glob.len())),
                "the glob is empty or longer than any name",
            ),
            (
                expires.is_some_and(|end| end <= now().wall),
                "it would have expired already",
            ),
        ];
        faults
            .iter()
            .find(|(is_so, _)| *is_so)
            .map_or(Ok(()), |(_, why)| Err(Error::invalid(*why)))?;

        let look_up = move || {
            user.map(|name| {
                accounts::user(&name)
                    .ok()
                    .flatten()
                    .ok_or_else(|| Error::invalid(format!("there is no user `{name}`")))
            })
            .transpose()
        };
        let user = tokio::task::spawn_blocking(look_up)
            .await
            .map_err(|error| error.to_string())??;
        let uid = user.as_ref().map_or(Uid::effective(), |user| user.uid);
        let role = if is_admin(uid.as_raw()) {
            Role::Admin
        } else {
            Role::Operator
        };

        let others = self.keyring.all(|grant| grant.kind == Kind::Token);
        if others.iter().any(|token| token.grant.info.name == name) {
            return Err(Error::Conflict {
                message: format!("there is a token `{name}` already; revoke it first"),
            });
        }
        if others.len() >= MAX_TOKENS {
            return Err(Error::Refused {
                message: format!("there can be {MAX_TOKENS} tokens; revoke some"),
            });
        }
        let info = TokenInfo {
            name: name.clone(),
            scopes,
            job,
            user: user.map(|user| user.name),
            created: now().wall,
            expires,
        };
        let token = self.keyring.issue(Grant {
            kind: Kind::Token,
            may_schedule: info.user.is_some(),
            info,
            uid: uid.as_raw(),
            role,
        })?;
        self.keyring
            .save()
            .await
            .inspect_err(|_| _ = self.keyring.revoke(|token| is_named(token, &name)))?;
        self.decide(|engine, now| {
            engine.note_privately(now, format!("token {name} created"), &caller.name)
        });
        Ok(SecretReply { token, expires })
    }

    pub(super) fn list_tokens(&self) -> TokensReply {
        let tokens = self.keyring.all(|grant| grant.kind != Kind::Link);
        TokensReply {
            tokens: tokens
                .iter()
                .map(|token| token.grant.info.clone())
                .collect(),
        }
    }

    pub(super) async fn revoke_token(
        self: &Rc<Self>,
        caller: &Caller,
        name: &str,
    ) -> Result<ChangedReply, Error> {
        let was_there = self.keyring.revoke(|token| is_named(token, name));
        // Also if it is gone: the last try may have failed to store that.
        self.keyring
            .save()
            .await
            .map_err(|error| format!("it is revoked, but a restart would undo that: {error}"))?;
        if !was_there {
            return Err(Error::NotFound {
                message: format!("there is no token `{name}`; see `cronctl token list`"),
            });
        }
        self.decide(|engine, now| {
            engine.note_privately(now, format!("token {name} revoked"), &caller.name)
        });
        Ok(ChangedReply { changed: true })
    }

    /// For a session with the caller's own rights.
    pub(super) fn sign_in_link(&self, caller: &Caller) -> Result<LinkReply, Error> {
        if !caller.may_schedule && caller.role == Role::User {
            return Err(Error::PermissionDenied {
                message: "there are no jobs that you may see".into(),
            });
        }
        let is_theirs = |scope: &Scope| match scope {
            Scope::WriteCalendars => caller.role == Role::Admin,
            Scope::WriteJobs => caller.may_schedule,
            Scope::ReadMetrics => caller.role != Role::User,
            _ => true,
        };
        let (created, scopes) = (
            now().wall,
            SCOPES
                .into_iter()
                .map(|(scope, _)| scope)
                .filter(is_theirs)
                .collect(),
        );
        let info = TokenInfo {
            // No token can have such a name.
            name: format!("web/{}", caller.name),
            scopes,
            job: None,
            user: Some(caller.name.clone()),
            created,
            expires: Some(created + LINK_LASTS),
        };
        let code = self.issue_briefly(Grant {
            kind: Kind::Link,
            info,
            uid: caller.uid,
            role: caller.role,
            may_schedule: caller.may_schedule,
        })?;
        // A browser sends what follows the # to no server, and so into no log.
        Ok(LinkReply {
            link: format!(
                "{}#/sign-in/{code}",
                self.loaded.borrow().host.web.address()
            ),
            expires: created + LINK_LASTS,
        })
    }

    pub(super) async fn sign_in(&self, code: &str) -> Result<SecretReply, Error> {
        let mut grant = self.keyring.redeem(code)?;
        let expires = Some(now().wall + SESSION_LASTS);
        (grant.kind, grant.info.expires) = (Kind::Session, expires);
        let token = self.issue_briefly(grant)?;
        // People need the dashboard most when the disk is full.
        let _ = self.keyring.save().await;
        Ok(SecretReply { token, expires })
    }

    pub(super) async fn sign_out(&self, own: Option<&Token>) -> Result<ChangedReply, Error> {
        let changed = self.keyring.revoke(|token| {
            token.grant.kind == Kind::Session && own.is_some_and(|own| std::ptr::eq(own, token))
        });
        if changed {
            self.keyring.save().await?;
        }
        Ok(ChangedReply { changed })
    }

    fn issue_briefly(&self, grant: Grant) -> Result<String, Error> {
        let theirs = self
            .keyring
            .all(|other| (other.kind, other.uid) == (grant.kind, grant.uid));
        let oldest = theirs.first().filter(|_| theirs.len() >= MAX_SESSIONS);
        self.keyring.revoke(|token| {
            token.grant.kind != Kind::Token
                && (token.check().is_err()
                    || oldest.is_some_and(|oldest| std::ptr::eq(&**oldest, token)))
        });
        self.keyring.issue(grant)
    }
}

fn is_named(token: &Token, name: &str) -> bool {
    token.grant.info.name == name
}
