//! Who may do what. The caller is whoever the kernel says is at the other end of the socket.

use super::Error;
use crate::job::{Diagnostic, Visible};

/// The group whose members may see and operate system jobs.
pub const OPERATORS: &str = "cronward";

#[derive(Clone, Copy, Debug, PartialEq)]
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
}

#[derive(Clone, Debug)]
pub struct Caller {
    pub uid: u32,
    /// Recorded with each change.
    pub name: String,
    pub role: Role,
    /// `cron.allow` and `cron.deny` let this user have jobs.
    pub may_schedule: bool,
}

impl Caller {
    pub fn check(&self, access: Access) -> Result<(), Error> {
        match (access, self.role) {
            (Access::VisibleJobs, _) | (Access::Admin, Role::Admin) => Ok(()),
            (Access::Operator, Role::User) => Err(Error::PermissionDenied {
                message: "only root and the group cronward may do this".into(),
            }),
            (Access::Operator, _) => Ok(()),
            (Access::OwnJobs, _) if self.may_schedule => Ok(()),
            (Access::OwnJobs, _) => Err(Error::PermissionDenied {
                message: "cron.allow or cron.deny does not let you have jobs".into(),
            }),
            (Access::Admin, _) => Err(Error::PermissionDenied {
                message: "only root may do this".into(),
            }),
        }
    }

    /// The jobs that the caller may see and operate. Any other does not exist, to them.
    pub fn visible(&self) -> Visible {
        Visible {
            everyone: self.role == Role::Admin,
            system: self.role != Role::User,
            owner: self.may_schedule.then_some(self.uid),
        }
    }

    /// Whether the caller may see the variables and input of a job of `owner`.
    pub fn may_see_secrets(&self, owner: Option<u32>) -> bool {
        self.role == Role::Admin || (owner.is_some() && self.visible().owner == owner)
    }

    /// What the caller may learn of a problem with a file. Its words can quote a secret.
    pub fn redact(&self, problem: &Diagnostic) -> Option<Diagnostic> {
        let owner = problem.owner;
        let problem = self.visible().includes(owner).then(|| problem.clone())?;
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
            let caller = Caller {
                uid: 1000,
                name: "user".into(),
                role,
                may_schedule,
            };
            assert_eq!(
                [system, own, other].map(|owner| caller.visible().includes(owner)),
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
