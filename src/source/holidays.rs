//! The holiday files that calendars name, each with its last good version.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chrono::NaiveDate;

use super::disk::Rule;
use super::names::World;
use super::tracked::{Tracked, Verdict};
use super::{GoodCopies, GoodCopy, Scan};
use crate::config::{Body, Reading};
use crate::job::{Diagnostic, Severity};
use crate::schedule::{Calendar, Timestamp, holidays};

/// What the places of their good copies start with.
const PLACES: &str = "holidays:";
/// A file whose last day is nearer than this is reported.
const NOTICE: Duration = Duration::from_secs(30 * 86_400);

#[derive(Default)]
pub(super) struct Holidays(BTreeMap<PathBuf, Tracked<Arc<BTreeSet<NaiveDate>>>>);

fn parse(copy: &GoodCopy) -> Reading<Arc<BTreeSet<NaiveDate>>> {
    match holidays(&copy.text) {
        Ok(days) => Reading {
            content: Some(Arc::new(days)),
            diagnostics: Vec::new(),
            has_unknown_account: false,
        },
        Err((line, why)) => Reading::refused(Diagnostic::error(&copy.path, why).on_line(line)),
    }
}

impl Holidays {
    /// Takes its own out of `copies`.
    pub fn remembered(copies: &mut GoodCopies) -> Self {
        let own = copies.extract_if(|place, _| place.starts_with(PLACES));
        Self(
            own.map(|(_, copy)| (copy.path.clone(), Tracked::remembered(&copy, &mut parse)))
                .collect(),
        )
    }

    /// Reads the files that any of `worlds` names, and forgets all others.
    pub fn look(&mut self, worlds: &[World<'_>], root: &Path, scan: &mut Scan) {
        let objects = worlds
            .iter()
            .flat_map(World::values)
            .flat_map(|version| &version.content.objects);
        let wanted: BTreeSet<&PathBuf> = objects
            .flat_map(|object| {
                if let Body::Calendar(_, files) = &object.body {
                    &files[..]
                } else {
                    &[]
                }
            })
            .collect();
        let place = |path: &Path| format!("{PLACES}{}", path.display());
        scan.copies.extend(
            self.0
                .extract_if(.., |path, _| !wanted.contains(path))
                .map(|(path, _)| (place(&path), None)),
        );
        scan.interest.is_dated = !wanted.is_empty();

        let horizon = (Timestamp::from(SystemTime::now()) + NOTICE)
            .utc()
            .date_naive();
        for path in wanted {
            let file = self.0.entry(path.clone()).or_default();
            match file.examine(
                path,
                &mut crate::sys::trust::Guide::new(root),
                Rule::Toml,
                &mut scan.interest,
                &mut parse,
            ) {
                // Going without the holidays would run jobs on them.
                Verdict::Vanish => drop(file.reject(
                    vec![Diagnostic::error(path, "this holiday file is missing")],
                    path,
                )),
                verdict => scan
                    .copies
                    .extend(file.settle(verdict).map(|copy| (place(path), copy))),
            }
            scan.diagnostics.extend(file.diagnostics.iter().cloned());

            if let Some(days) = file
                .in_force
                .as_ref()
                .map(|version| &version.content)
                .filter(|days| days.last() < Some(&horizon))
            {
                let message = days
                    .last()
                    .map_or("this file has no holidays".into(), |last| {
                        format!("these holidays run out: the last is {last}")
                    });
                scan.diagnostics.push(
                    Diagnostic::new(Severity::Warning, path, message)
                        .help("replace the file with a newer one"),
                );
            }
        }
    }

    /// Fails with the first of `files` that has never been read.
    pub fn add_to<'a>(
        &self,
        calendar: &Arc<Calendar>,
        files: &'a [PathBuf],
    ) -> Result<Arc<Calendar>, &'a Path> {
        let mut days = BTreeSet::new();
        for path in files {
            days.extend(
                self.0
                    .get(path)
                    .and_then(|file| file.in_force.as_ref())
                    .ok_or(path.as_path())?
                    .content
                    .iter(),
            );
        }
        let mut calendar = Arc::clone(calendar);
        if !days.is_empty() {
            Arc::make_mut(&mut calendar).holidays = Arc::new(days);
        }
        Ok(calendar)
    }
}
