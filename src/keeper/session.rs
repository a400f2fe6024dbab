//! A run's PAM session, which the keeper opens and closes around the job.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Uid;

use super::{Entry, Record, Spec, within_setup_limit};
use crate::log::syslog;
use crate::sys::accounts::Identity;
use crate::sys::clock;
use crate::sys::pam::{self, Session};
use crate::sys::process::RESOURCES;

const LOG_PATIENCE: Duration = Duration::from_millis(100);

/// A keeper that gets here later than this before the due time has been told to go already.
const HEAD_START: Duration = Duration::from_millis(100);

pub(super) struct Pam {
    pub session: Session,
    /// The keeper's own, from before pam_limits set the user's.
    limits: Vec<(Resource, (u64, u64))>,
}

/// Only root can open sessions, and a unit has systemd open its own.
fn is_wanted(spec: &Spec) -> bool {
    spec.pam && spec.unit.is_none() && Uid::effective().is_root()
}

fn own_folder(spec: &Spec) -> Option<PathBuf> {
    Some(spec.root.join("etc/pam.d"))
        .filter(|folder| spec.root != *"/" && folder.join("cronward").exists())
}

impl Pam {
    /// For a process that is about to fork several keepers, which then need not load them each.
    pub fn load_modules(spec: &Spec, user: &str) {
        if is_wanted(spec) {
            pam::set_module_log(true);
            within_setup_limit(|| pam::load_modules(user, own_folder(spec).as_deref()));
        }
    }

    /// Once PAM has hung or crashed, root's job goes without: there is nothing that PAM could keep from root.
    pub fn open(spec: &Spec, record: &Record, identity: &Identity) -> Result<Option<Self>, String> {
        if !is_wanted(spec) || (identity.uid.is_root() && record.status().in_pam) {
            return Ok(None);
        }

        let limits = RESOURCES
            .iter()
            .filter_map(|(_, resource)| Some((*resource, getrlimit(*resource).ok()?)))
            .collect();

        pam::set_module_log(syslog::is_stalled(LOG_PATIENCE));
        // What pam_time has refused ahead of time is asked again, and has to be asked at the due time.
        spec.due
            .into_iter()
            .filter(|due| *due < SystemTime::now() + HEAD_START)
            .for_each(clock::sleep_the_moment_until);
        let _ = record.append(&Entry::InPam(true));
        let session =
            within_setup_limit(|| Session::open(&identity.name, own_folder(spec).as_deref()));
        let _ = record.append(&Entry::InPam(false));
        Ok(session?.map(|session| Self { session, limits }))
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
