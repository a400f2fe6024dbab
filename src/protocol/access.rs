//! Who may do what. The caller is whoever the kernel says is at the other end of the socket.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{Error, Scope, TokenInfo, Tokens};
use crate::job::{Diagnostic, JobName, Visible};

/// The group whose members may see and operate system jobs.
pub const OPERATORS: &str = "cronward";

/// `cronward-web` runs as this user, who has no jobs and many connections.
pub const WEB_USER: &str = "cronward-web";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Root, or the daemon's own user.
    Admin,
    Operator,
    User,
}

/// What a method asks of its caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// Anyone may call it, and it sees only the caller's [`Caller::visible`] jobs.
    VisibleJobs,
    /// It is about the caller's own jobs, which `cron.allow` and `cron.deny` have to allow.
    OwnJobs,
    /// It is about the whole host, and changes nothing.
    Operator,
    Admin,
    /// Root, or any token with its scope.
    Delegated,
}

#[derive(Clone, Debug)]
pub struct Caller {
    /// For a token, that of the user whom it is bound to.
    pub uid: u32,
    /// Recorded with each change.
    pub name: String,
    pub role: Role,
    /// `cron.allow` and `cron.deny` let this user have jobs.
    pub may_schedule: bool,
    /// It narrows what the rest allows.
    pub token: Option<TokenInfo>,
    visible: Visible,
}

impl Caller {
    pub fn new(
        uid: u32,
        name: String,
        role: Role,
        may_schedule: bool,
        token: Option<TokenInfo>,
    ) -> Self {
        let names = token
            .as_ref()
            .and_then(|token| token.job.as_deref())
            .map(|glob| Arc::new(WildMatch::new(glob)));
        let visible = Visible {
            everyone: role == Role::Admin,
            system: role != Role::User,
            owner: may_schedule.then_some(uid),
            names,
        };
        Self {
            uid,
            name,
            role,
            may_schedule,
            token,
            visible,
        }
    }

    /// The account, where `name` may be a token's.
    pub fn user(&self) -> &str {
        self.token
            .as_ref()
            .and_then(|token| token.user.as_ref())
            .unwrap_or(&self.name)
    }

    /// Whose own the jobs that they add are; `None` makes system jobs, which no token can.
    pub fn owner_of_additions(&self) -> Option<&str> {
        (self.role != Role::Admin || self.token.is_some()).then(|| self.user())
    }

    pub fn check_token(&self, needed: Tokens) -> Result<(), Error> {
        let message = match (&self.token, needed) {
            (Some(_), Tokens::None) => "no token may do this".into(),
            (Some(token), Tokens::With(scope)) if !token.scopes.contains(&scope) => {
                format!("the token lacks the scope {scope}")
            }
            _ => return Ok(()),
        };
        Err(Error::PermissionDenied { message })
    }

    /// Whether a job of their own could have this name.
    pub fn check_name(&self, name: &JobName) -> Result<(), Error> {
        let message = format!("the token is not for a job named {name}");
        self.visible
            .includes(Some(name), Some(self.uid))
            .then_some(())
            .ok_or(Error::PermissionDenied { message })
    }

    /// Forcing a run overrules pauses, so a token has to be able to lift them.
    pub fn check_force(&self, force: Option<bool>) -> Result<bool, Error> {
        match force {
            Some(true) => self
                .check_token(Tokens::With(Scope::OperateJobs))
                .map(|()| true),
            _ => Ok(false),
        }
    }

    pub fn check(&self, access: Access) -> Result<(), Error> {
        match (access, self.role) {
            (Access::Admin | Access::Delegated, _) if self.visible.names.is_some() => {
                Err(Error::PermissionDenied {
                    message: "this concerns the whole host, and the token is for only some jobs"
                        .into(),
                })
            }
            (Access::Delegated, _) if self.token.is_some() => Ok(()),
            (Access::VisibleJobs, _) | (Access::Admin | Access::Delegated, Role::Admin) => Ok(()),
            (Access::Operator, Role::User) => Err(Error::PermissionDenied {
                message: "only root and the group cronward may do this".into(),
            }),
            (Access::Operator, _) => Ok(()),
            (Access::OwnJobs, _) if self.may_schedule => Ok(()),
            (Access::OwnJobs, _) => Err(Error::PermissionDenied {
                message: "cron.allow or cron.deny does not let you have jobs".into(),
            }),
            (Access::Admin | Access::Delegated, _) => Err(Error::PermissionDenied {
                message: "only root may do this".into(),
            }),
        }
    }

    /// The jobs that the caller may see and operate. Any other does not exist, to them.
    pub fn visible(&self) -> &Visible {
        &self.visible
    }

    /// Whether the caller may see the variables and input of a job of `owner`.
    pub fn may_see_secrets(&self, owner: Option<u32>) -> bool {
        let is_own = owner.is_some() && self.visible.owner == owner;
        match self.token {
            Some(_) => is_own && self.check_token(Tokens::With(Scope::WriteJobs)).is_ok(),
            None => is_own || self.role == Role::Admin,
        }
    }

    /// What the caller may learn of a problem with a file. Its words can quote a secret.
    pub fn redact(&self, problem: &Diagnostic) -> Option<Diagnostic> {
        let owner = problem.owner;
        let problem = self
            .visible
            .includes(None, owner)
            .then(|| problem.clone())?;
        if self.may_see_secrets(owner) || problem.line.is_none() {
            return Some(problem);
        }
        let help = Some("root can see it with `cronctl check`".into());
        Some(Diagnostic {
            message: "this line has a problem".into(),
            help,
            excerpt: None,
            ..problem
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_role_sees_what_it_should() {
        let (system, own, other) = (None, Some(1000), Some(1001));
        for (role, may_schedule, sees, secrets) in [
            (Role::Admin, false, [true, true, true], [true, true, true]),
            (
                Role::Operator,
                true,
                [true, true, false],
                [false, true, false],
            ),
            (Role::User, true, [false, true, false], [false, true, false]),
            (
                Role::User,
                false,
                [false, false, false],
                [false, false, false],
            ),
        ] {
            let caller = Caller::new(1000, "user".into(), role, may_schedule, None);
            assert_eq!(
                [system, own, other].map(|owner| caller.visible().includes(None, owner)),
                sees,
                "{role:?}"
            );
            assert_eq!(
                [system, own, other].map(|owner| caller.may_see_secrets(owner)),
                secrets,
                "{role:?}"
            );
            assert_eq!(caller.check(Access::Admin).is_ok(), role == Role::Admin);
        }
    }
}
