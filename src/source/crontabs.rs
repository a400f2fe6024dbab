//! Whether the crontabs are cronward's to run, and what changes when they come to be.

use std::collections::BTreeMap;

use super::names::Files;
use super::rival::{self, Claim};
use super::{Scan, Takeover};
use crate::job::{Diagnostic, Severity};
use crate::layout::Layout;
use crate::text::counted;

/// How many of a file's jobs a forewarning names.
const NAMED: usize = 20;

pub(super) enum Crontabs {
    Offline,
    Daemon {
        lsb_names: bool,
        claim: Option<Claim>,
    },
}

impl Crontabs {
    pub fn has_lsb_names(&self) -> bool {
        matches!(
            self,
            Self::Daemon {
                lsb_names: true,
                ..
            }
        )
    }

    pub fn are_ours(&mut self, layout: &Layout, scan: &mut Scan, takeover: &mut Takeover) -> bool {
        let is_enabled = scan.host.crontabs.enabled;
        let Self::Daemon { claim, .. } = self else {
            return is_enabled;
        };
        if !is_enabled || claim.is_some() {
            *claim = claim.take().filter(|_| is_enabled);
            return is_enabled;
        }

        match Claim::take(layout) {
            Ok(taken) => {
                (*claim, *takeover) = (Some(taken), Takeover::read(&layout.takeover_marker()))
            }
            Err(rival) => {
                let _ = std::fs::write(layout.takeover_marker(), "");
                (scan.rival, scan.interest.retry) = (Some(rival), true);
            }
        }
        claim.is_some()
    }

    /// For `cronctl check` on a host that has yet to change over: what will differ from cron.
    pub fn forewarnings(&self, layout: &Layout, files: &Files) -> Vec<Diagnostic> {
        if !matches!(self, Self::Offline) || !rival::takeover_is_ahead(layout) {
            return Vec::new();
        }

        let mut warnings = Vec::new();
        for version in files.values().filter_map(|file| file.in_force.as_ref()) {
            let mut by_reason = BTreeMap::<&str, Vec<String>>::new();
            for job in version.content.jobs.iter() {
                if let Some(reason) = job
                    .layer()
                    .cron
                    .as_ref()
                    .and_then(|line| line.dormant.as_deref())
                {
                    by_reason.entry(reason).or_default().push(format!(
                        "{} (line {})",
                        job.name(),
                        job.line()
                    ));
                }
            }
            warnings.extend(by_reason.into_iter().map(|(reason, jobs)| {
                let message = format!(
                    "{} will be loaded paused: {reason}",
                    counted(jobs.len(), "job")
                );
                let help = format!(
                    "mend that, or use `cronctl resume`, to start {}",
                    jobs[..jobs.len().min(NAMED)].join(", ")
                );
                Diagnostic::new(Severity::Warning, &version.source.path, message).help(help)
            }));
            warnings.extend(version.content.differences.iter().cloned());
        }

        let message =
            "cronward takes these crontabs over from cron; it runs no @reboot job for that";
        let help =
            "cron(8) of the cronward package lists the few ways in which it differs for all jobs";
        warnings.push(Diagnostic::new(Severity::Note, &layout.etc_crontab(), message).help(help));
        warnings
    }
}
