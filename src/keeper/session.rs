//! A run's PAM session, which the keeper opens and closes around the job.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Uid;

use super::{Spec, within_setup_limit};
use crate::log::syslog;
use crate::sys::pam::{self, Session};
use crate::sys::process::RESOURCES;

const LOG_PATIENCE: Duration = Duration::from_millis(100);

pub(super) struct Pam {
    pub session: Session,
    /// The keeper's own, from before pam_limits set the user's.
    limits: Vec<(Resource, (u64, u64))>,
}

impl Pam {
    /// Only root can open sessions.
    pub fn open(spec: &Spec, user: &str) -> Result<Option<Self>, String> {
        // A unit has systemd open the session.
        if !spec.pam || spec.unit.is_some() || !Uid::effective().is_root() {
            return Ok(None);
        }

        let limits = RESOURCES
            .iter()
            .filter_map(|(_, resource)| Some((*resource, getrlimit(*resource).ok()?)))
            .collect();
        let own_folder = Some(spec.root.join("etc/pam.d"))
            .filter(|folder| spec.root != *"/" && folder.join("cronward").exists());
        pam::set_module_log(syslog::is_stalled(LOG_PATIENCE));
        let session = within_setup_limit(|| Session::open(user, own_folder.as_deref()))?;
        Ok(session.map(|session| Self { session, limits }))
    }

    /// Call this once the job has inherited the user's limits.
    pub fn restore_limits(&self) {
        for (resource, (soft, hard)) in &self.limits {
            let _ = setrlimit(*resource, *soft, *hard);
        }
    }

    pub fn close(self) {
        pam::set_module_log(syslog::is_stalled(LOG_PATIENCE));
        within_setup_limit(|| drop(self));
    }
}
