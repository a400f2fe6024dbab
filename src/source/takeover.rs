//! Which crontabs have yet to pass from another cron to cronward. Each does when it is first read.

use std::fs;
use std::io;
use std::path::Path;

use super::Scan;
use super::listing::{CRON_D, ETC_CRONTAB, USER_TABLES};
use super::names::Files;
use crate::job::Job;

/// The marker holds a line for each that is left. An empty one stands for all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Takeover {
    /// Places, and kinds of place, which end in a slash.
    pending: Vec<String>,
}

impl Takeover {
    pub(super) fn read(marker: &Path) -> Self {
        let text = fs::read_to_string(marker).unwrap_or_default();
        let mut pending: Vec<String> = text.lines().map(String::from).collect();
        if pending.is_empty() && marker.exists() {
            pending.extend([ETC_CRONTAB, CRON_D, USER_TABLES].map(String::from));
        }
        Self { pending }
    }

    pub fn write(&self, marker: &Path) -> io::Result<()> {
        match self.pending.is_empty() {
            true => fs::remove_file(marker),
            false => fs::write(marker, self.pending.join("\n") + "\n"),
        }
    }

    /// Marks the jobs of the scan that come from another cron, and strikes off what it has read.
    pub(super) fn advance(&mut self, files: &Files, scan: &mut Scan) {
        if self.pending.is_empty() || !scan.runs_crontabs {
            return;
        }
        let is_pending = |job: &&Job| {
            let place = job.name().rsplit_once(':');
            place.is_some_and(|(place, _)| self.covers(place))
        };
        scan.taken_over = scan.jobs.iter().filter(is_pending).cloned().collect();

        let is_unlisted =
            |place: &&String| scan.unlisted.iter().any(|kind| place.starts_with(kind));
        let unread = files
            .iter()
            .filter(|(place, file)| file.is_unread && self.covers(place) && !is_unlisted(place))
            .map(|(place, _)| place);
        let pending = self.pending.iter().filter(is_unlisted).chain(unread);
        let left = Self {
            pending: pending.cloned().collect(),
        };
        if left != *self {
            *self = left.clone();
            scan.takeover_left = Some(left);
        }
    }

    fn covers(&self, place: &str) -> bool {
        self.pending
            .iter()
            .any(|entry| entry == place || (entry.ends_with('/') && place.starts_with(entry)))
    }
}
