//! Users and groups. Every lookup here goes through NSS and can hang.

use std::ffi::CString;
use std::path::PathBuf;

use nix::sys::prctl;
use nix::unistd::{self, Gid, Group, Uid, User};

/// Who a process is to become.
#[derive(Debug)]
pub struct Identity {
    pub name: String,
    pub home: PathBuf,
    pub uid: Uid,
    pub gid: Gid,
    pub groups: Vec<Gid>,
}

/// The highest id means "leave unchanged" to the kernel, so it is nobody's.
fn numeric(name: &str) -> Option<u32> {
    name.parse().ok().filter(|id| *id != u32::MAX)
}

/// The user with this name, or else this number.
pub fn user(name: &str) -> nix::Result<Option<User>> {
    match (User::from_name(name)?, numeric(name)) {
        (None, Some(uid)) => User::from_uid(uid.into()),
        (user, _) => Ok(user),
    }
}

/// The group with this name, or else this number, listed or not.
pub fn group(name: &str) -> nix::Result<Option<Gid>> {
    Ok(Group::from_name(name)?
        .map(|group| group.gid)
        .or(numeric(name).map(Gid::from)))
}

pub fn user_by_id(uid: u32) -> Option<String> {
    User::from_uid(uid.into())
        .ok()
        .flatten()
        .map(|user| user.name)
}

/// The name of a uid, or the number if it has none.
pub fn user_name(uid: u32) -> String {
    user_by_id(uid).unwrap_or_else(|| uid.to_string())
}

/// A change of user can make a process traceable again. Its saved id keeps the user out until that is undone.
pub(super) fn become_user(uid: Uid) -> nix::Result<()> {
    unistd::setresuid(uid, uid, Uid::effective())?;
    prctl::set_dumpable(false)?;
    unistd::setresuid(uid, uid, uid)
}

impl Identity {
    /// Without `user`, the user of this process; without `group`, the user's.
    pub fn look_up(user_name: Option<&str>, group_name: Option<&str>) -> Result<Self, String> {
        let gid = group_name.map(|name| match group(name) {
            Ok(gid) => gid.ok_or_else(|| format!("there is no group `{name}`")),
            Err(error) => Err(format!("cannot look up group `{name}`: {}", error.desc())),
        });
        let gid = gid.transpose()?;

        let name = user_name.map_or_else(|| Uid::effective().to_string(), String::from);
        let entry = user_name.map_or_else(|| User::from_uid(Uid::effective()), user);
        let failed = |error: nix::Error| format!("cannot look up user `{name}`: {}", error.desc());
        if let Some(user) = entry.map_err(failed)? {
            let c_name = CString::new(user.name.as_str()).unwrap_or_default();
            let gid = gid.unwrap_or(user.gid);
            let groups = unistd::getgrouplist(&c_name, gid).map_err(failed)?;
            return Ok(Self {
                name: user.name,
                home: user.dir,
                uid: user.uid,
                gid,
                groups,
            });
        }

        // Containers often run as a number that no file lists.
        let uid = numeric(&name)
            .map(Uid::from)
            .ok_or_else(|| format!("there is no user `{name}`"))?;
        let gid = gid.or((uid == Uid::effective()).then(Gid::effective));
        let gid =
            gid.ok_or_else(|| format!("user {name} has no account and so no group; set `group`"))?;
        Ok(Self {
            name,
            home: "/".into(),
            uid,
            gid,
            groups: vec![gid],
        })
    }

    /// By the mode alone; an ACL can allow more.
    pub fn may_execute(&self, mode: u32, owner: u32, group: u32, is_folder: bool) -> bool {
        match () {
            () if self.uid.is_root() => is_folder || mode & 0o111 != 0,
            () if self.uid.as_raw() == owner => mode & 0o100 != 0,
            () if self.groups.contains(&group.into()) => mode & 0o010 != 0,
            () => mode & 0o001 != 0,
        }
    }

    /// Has root do `work` with this identity's rights to files.
    pub fn act_as<T>(&self, work: impl FnOnce() -> T) -> nix::Result<T> {
        let (uid, gid) = (Uid::effective(), Gid::effective());
        unistd::setgroups(&self.groups)
            .and_then(|()| unistd::setegid(self.gid))
            .and_then(|()| unistd::seteuid(self.uid))?;
        let result = work();
        unistd::seteuid(uid)
            .and_then(|()| unistd::setegid(gid))
            .map(|()| result)
    }

    /// Becomes this identity for good, or fails. `add_groups` runs while that is still possible.
    pub fn assume_irrevocably(&self, add_groups: impl FnOnce()) -> Result<(), String> {
        let Self { uid, gid, .. } = *self;
        let failed =
            |error: nix::Error| format!("cannot become user `{}`: {}", self.name, error.desc());
        if Uid::effective().is_root() {
            unistd::setgroups(&self.groups).map_err(failed)?;
            add_groups();
        } else if uid != Uid::effective() {
            return Err(format!(
                "cannot become user `{}`: the daemon does not run as root",
                self.name
            ));
        }
        // A daemon that is not root cannot leave its own groups.
        unistd::setresgid(gid, gid, gid)
            .map_err(|error| format!("cannot change to group {gid}: {}", error.desc()))?;
        become_user(uid).map_err(failed)?;

        let (uids, gids) = (
            unistd::getresuid().map_err(failed)?,
            unistd::getresgid().map_err(failed)?,
        );
        if [uids.real, uids.effective, uids.saved] != [uid; 3]
            || [gids.real, gids.effective, gids.saved] != [gid; 3]
        {
            return Err(failed(nix::Error::EPERM));
        }
        Ok(())
    }
}
