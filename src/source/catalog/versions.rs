//! Which version of each job file is in force, and the jobs that follow from it.

use super::{Catalog, MISSING_LINES};
use crate::job::Severity;
use crate::source::listing::{Listing, is_toml};
use crate::source::names::Verdicts;
use crate::source::spool::Spool;
use crate::source::tracked::Verdict;
use crate::source::{GoodCopy, Scan};
use crate::sys::trust::Guide;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

impl Catalog {
    /// Gives a verdict on each job file and crontab that has to change.
    pub(super) fn examine(&mut self, scan: &mut Scan) -> Verdicts {
        let layout = self.reader.layout.clone();
        let runs_crontabs = self.crontabs.are_ours(&layout, scan, &mut self.takeover);
        scan.runs_crontabs = runs_crontabs;
        let mut listing = Listing::of_job_files(&layout, &mut scan.interest, &mut scan.diagnostics);
        if runs_crontabs {
            listing.add_crontabs(
                &Spool::new(&layout, self.dialect),
                self.crontabs.has_lsb_names(),
            );
        }
        let Listing {
            files: paths,
            unknown,
            ..
        } = listing;
        let is_known = |place: &str| !unknown.iter().any(|kind| place.starts_with(kind));

        let (mut verdicts, guide) = (Verdicts::new(), &mut Guide::new(layout.root()));
        for (place, file) in self
            .files
            .iter_mut()
            .filter(|(place, _)| is_known(place) && !paths.contains_key(*place))
        {
            verdicts.insert(place.clone(), file.vanish());
        }
        for (place, path) in paths.into_iter().filter(|(place, _)| is_known(place)) {
            let file = self.files.entry(place.clone()).or_default();
            let verdict = self.reader.examine(
                file,
                (&place, &path),
                guide,
                &scan.host.defaults,
                self.dialect,
                &mut scan.interest,
            );
            verdicts.extend((!matches!(verdict, Verdict::Keep)).then_some((place, verdict)));
        }
        scan.unlisted = unknown;
        verdicts.retain(|_, verdict| !matches!(verdict, Verdict::Keep));
        verdicts
    }

    /// Carries out the verdicts, and returns the places of the files that changed. Every job that
    /// they held counts as removed until it is composed again.
    pub(super) fn settle(&mut self, verdicts: Verdicts, scan: &mut Scan) -> BTreeSet<String> {
        let mut changed = BTreeSet::new();
        for (place, verdict) in verdicts {
            let Some(file) = self.files.get_mut(&place) else {
                continue;
            };
            let old_jobs = file
                .in_force
                .as_ref()
                .map(|version| Arc::clone(&version.content.jobs))
                .unwrap_or_default();
            scan.removed
                .extend(old_jobs.iter().map(|job| job.name().clone()));
            let succession = self.successions.remove(&place);
            scan.copies.extend(
                succession
                    .iter()
                    .map(|_| (format!("{MISSING_LINES}{place}"), None)),
            );
            let mut succession = succession.unwrap_or_default();
            if let (Verdict::Replace(new, _), false) = (
                &verdict,
                (old_jobs.is_empty() && !succession.misses_lines()) || is_toml(&place),
            ) {
                let mut problems = file.diagnostics.iter();
                let has_bad_lines = problems.any(|problem| problem.severity == Severity::Error);
                scan.successors.extend(succession.next(
                    &old_jobs,
                    &new.content.jobs,
                    has_bad_lines,
                ));
                if succession.misses_lines() {
                    let copy = GoodCopy {
                        path: PathBuf::new(),
                        text: serde_json::to_vec(&succession).unwrap_or_default(),
                        owner: None,
                        has_other_names: false,
                    };
                    scan.copies
                        .push((format!("{MISSING_LINES}{place}"), Some(copy)));
                    self.successions.insert(place.clone(), succession);
                }
            }
            scan.copies
                .extend(file.settle(verdict).map(|copy| (place.clone(), copy)));
            changed.insert(place);
        }
        self.files
            .retain(|_, file| file.in_force.is_some() || !file.diagnostics.is_empty());
        changed
    }
}
