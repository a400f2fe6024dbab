//! The files in force, and what each new look at the disk changes.

mod versions;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::compose::Basis;
use super::crontabs::Crontabs;
use super::disk::{Rule, Stamp};
use super::holidays::Holidays;
use super::names::{self, Files, Verdicts, World, world};
use super::reader::Reader;
use super::takeover::Takeover;
use super::tracked::{Tracked, Verdict};
use super::{GoodCopies, Interest, Scan, dialect};
use crate::config::HostSettings;
use crate::crontab::Succession;
use crate::job::{Diagnostic, Dialect, Job, JobName};
use crate::layout::Layout;
use crate::schedule::{Zone, Zones};
use crate::sys::trust::{self, Guide};

pub(super) const HOST_KEY: &str = "cronward.toml";
/// What the places start with in which `successions` are stored.
const MISSING_LINES: &str = "missing:";
const HESITATION: Duration = Duration::from_millis(500);

pub struct Catalog {
    reader: Reader,
    crontabs: Crontabs,
    zone_files: Vec<(PathBuf, Option<Stamp>)>,
    host: Tracked<HostSettings>,
    files: Files,
    holidays: Holidays,
    /// By place, for the crontabs whose bad lines may be edits of good ones.
    successions: HashMap<String, Succession>,
    takeover: Takeover,
    /// What the crontabs were last read in.
    dialect: Dialect,
    /// What the jobs were last composed with; `None` if they all have to be composed again.
    basis: Option<Basis>,
    has_scanned: bool,
    had_settings: bool,
    missing_since: Option<Instant>,
}

impl Catalog {
    /// For a look at what a daemon would load.
    pub fn offline(layout: Layout) -> Self {
        Self::new(layout, GoodCopies::new(), Crontabs::Offline)
    }

    /// `copies` are the files that were in force when the last daemon stopped.
    pub fn for_daemon(layout: Layout, copies: GoodCopies, lsb_names: bool) -> Self {
        Self::new(
            layout,
            copies,
            Crontabs::Daemon {
                lsb_names,
                claim: None,
            },
        )
    }

    fn new(layout: Layout, mut copies: GoodCopies, crontabs: Crontabs) -> Self {
        let mut reader = Reader::new(layout);
        let host = copies
            .remove(HOST_KEY)
            .map_or_else(Tracked::default, |copy| {
                Tracked::remembered(&copy, &mut |copy| {
                    reader.host_settings(&copy.path, &copy.text)
                })
            });

        let stored = copies.extract_if(|place, _| place.starts_with(MISSING_LINES));
        let successions = stored
            .filter_map(|(place, copy)| {
                Some((
                    place[MISSING_LINES.len()..].into(),
                    serde_json::from_slice(&copy.text).ok()?,
                ))
            })
            .collect();
        let holidays = Holidays::remembered(&mut copies);
        let settings = settings(&host);
        let dialect = dialect(&reader.layout, &settings);
        let remember = |(place, copy): (String, _)| {
            let file = Tracked::remembered(&copy, &mut |copy| {
                reader.jobs(&place, copy, &settings.defaults, dialect)
            });
            (place, file)
        };
        let files = copies.into_iter().map(remember).collect();
        Self {
            reader,
            crontabs,
            zone_files: Vec::new(),
            host,
            files,
            holidays,
            successions,
            takeover: Takeover::default(),
            dialect,
            basis: None,
            has_scanned: false,
            had_settings: false,
            missing_since: None,
        }
    }

    /// The jobs, and what is wrong between the files, with `loose` ones in their places and without
    /// those in the `replaced` folders. `judge` can add to the latter.
    pub(super) fn compose_with(
        mut self,
        loose: &World<'_>,
        replaced: &[PathBuf],
        host: &HostSettings,
        judge: impl FnOnce(&World<'_>) -> Vec<Diagnostic>,
    ) -> (Vec<Job>, Vec<Diagnostic>) {
        let (zone, no_verdicts) = (
            host.zone(&mut self.reader.zones)
                .unwrap_or_else(|_| Zone::utc()),
            Verdicts::new(),
        );
        let (mut scan, mut worlds) = (
            Scan {
                host: host.clone(),
                zone,
                ..Scan::default()
            },
            [world(&self.files, &no_verdicts)],
        );
        worlds[0].retain(|_, version| {
            !replaced
                .iter()
                .any(|folder| version.source.path.starts_with(folder))
        });
        worlds[0].extend(loose);
        self.holidays
            .look(&worlds, self.reader.layout.root(), &mut scan);
        let (basis, faults) = Basis::of(&worlds[0], &scan, &self.holidays, &mut self.reader);
        let composed = basis.compose(&worlds[0], |_| true, &mut self.reader);
        let mut found = judge(&worlds[0]);
        found.extend(
            faults
                .into_iter()
                .map(|fault| fault.diagnostic)
                .chain(scan.diagnostics)
                .chain(composed.diagnostics),
        );
        found.dedup();
        (composed.jobs, found)
    }

    /// The first scan reports every job; each later one, what changed.
    pub fn scan(&mut self) -> Scan {
        self.missing_since = Instant::now().checked_sub(HESITATION);
        self.scan_after_event()
    }

    /// Like [`Self::scan`], but a file that has only just vanished stays in force for a moment:
    /// editors and deployments remove files in order to replace them.
    pub fn scan_after_event(&mut self) -> Scan {
        let mut scan = Scan::default();
        if self.has_scanned {
            self.reader.accounts.forget();
        }
        if self
            .zone_files
            .iter()
            .any(|(path, stamp)| zone_stamp(path) != *stamp)
        {
            (self.reader.zones, self.basis) = (Zones::default(), None);
        }

        let missing_since = self.missing_since.take().unwrap_or_else(Instant::now);
        self.take_in_settings(&mut scan, missing_since);
        let mut verdicts = self.examine(&mut scan);
        // If anything else changed, the jobs may have moved to another file, which has to get them.
        let only_vanished = !verdicts.is_empty()
            && verdicts
                .values()
                .all(|verdict| matches!(verdict, Verdict::Vanish));
        if only_vanished && self.hesitates(missing_since, &mut scan.interest) {
            verdicts.clear();
        }
        let no_verdicts = Verdicts::new();
        self.holidays.look(
            &[
                world(&self.files, &no_verdicts),
                world(&self.files, &verdicts),
            ],
            self.reader.layout.root(),
            &mut scan,
        );
        names::reject_misfits(
            &mut self.files,
            &mut verdicts,
            scan.host.max_jobs,
            |world| Basis::of(world, &scan, &self.holidays, &mut self.reader).1,
        );

        if !std::mem::replace(&mut self.has_scanned, true) && !verdicts.is_empty() {
            let world = world(&self.files, &no_verdicts);
            let (basis, _) = Basis::of(&world, &scan, &self.holidays, &mut self.reader);
            scan.former = basis.compose(&world, |_| true, &mut self.reader).jobs;
        }
        let changed = self.settle(verdicts, &mut scan);
        self.compose(&changed, &mut scan);
        self.reader.forget_unused_layers();
        self.takeover.advance(&self.files, &mut scan);

        let problems = self.files.values().flat_map(|file| &file.diagnostics);
        scan.diagnostics
            .extend(self.host.diagnostics.iter().chain(problems).cloned());
        scan.diagnostics
            .extend(self.crontabs.forewarnings(&self.reader.layout, &self.files));
        scan.diagnostics.sort_by(|a, b| a.file.cmp(&b.file));
        self.watch_the_host(&mut scan.interest);
        scan
    }

    fn hesitates(&mut self, missing_since: Instant, interest: &mut Interest) -> bool {
        self.missing_since = Some(missing_since).filter(|since| since.elapsed() < HESITATION);
        interest.retry |= self.missing_since.is_some();
        self.missing_since.is_some()
    }

    fn take_in_settings(&mut self, scan: &mut Scan, missing_since: Instant) {
        let (path, root) = (
            self.reader.layout.host_settings(),
            self.reader.layout.root().to_owned(),
        );
        let verdict = self.host.examine(
            &path,
            &mut Guide::new(&root),
            Rule::Toml,
            &mut scan.interest,
            &mut |copy| self.reader.host_settings(&copy.path, &copy.text),
        );
        if !(matches!(verdict, Verdict::Vanish)
            && self.hesitates(missing_since, &mut scan.interest))
        {
            scan.copies.extend(
                self.host
                    .settle(verdict)
                    .map(|copy| (HOST_KEY.into(), copy)),
            );
        }

        scan.host = settings(&self.host);
        self.had_settings |= self.host.in_force.is_some() || !self.host.diagnostics.is_empty();
        scan.host_is_unknown = self.had_settings && self.host.in_force.is_none();
        scan.zone = scan
            .host
            .zone(&mut self.reader.zones)
            .unwrap_or_else(|message| {
                scan.diagnostics
                    .push(Diagnostic::error(&path, message).help("UTC is used instead"));
                Zone::utc()
            });

        scan.dialect = dialect(&self.reader.layout, &scan.host);
        if std::mem::replace(&mut self.dialect, scan.dialect) != scan.dialect {
            self.files
                .values_mut()
                .for_each(|file| file.is_settled = false);
        }
    }

    fn compose(&mut self, changed: &BTreeSet<String>, scan: &mut Scan) {
        let no_verdicts = Verdicts::new();
        let world = world(&self.files, &no_verdicts);
        let (basis, faults) = Basis::of(&world, scan, &self.holidays, &mut self.reader);
        let mut seen = HashSet::new();
        scan.diagnostics.extend(
            faults
                .into_iter()
                .map(|fault| fault.diagnostic)
                .filter(|diagnostic| seen.insert(diagnostic.clone())),
        );
        scan.alerts = basis.objects.alerts.values().cloned().collect();
        let objects = world.values().flat_map(|version| {
            version
                .content
                .objects
                .iter()
                .map(|object| (object, &version.source.path))
        });
        scan.calendars = objects
            .filter_map(|(object, path)| {
                Some((
                    Arc::clone(&object.name),
                    (path.clone(), object.keys.clone()?),
                ))
            })
            .collect();
        // An added job that a file hides has not taken its name away, whatever became of it.
        scan.removed.retain(|name| !basis.shadowed.contains(name));

        let all_changed = self.basis.as_ref() != Some(&basis);
        let composed = self.basis.insert(basis).compose(
            &world,
            |place| all_changed || changed.contains(place),
            &mut self.reader,
        );

        if !scan.removed.is_empty() {
            let present: HashSet<&JobName> = composed.jobs.iter().map(|job| job.name()).collect();
            scan.removed.retain(|name| !present.contains(name));
        }
        scan.jobs = composed.jobs;
        scan.removed.extend(composed.withheld);
        scan.diagnostics.extend(composed.diagnostics);
    }

    /// Adds what matters outside cronward's own folders: the zones in use, and missing accounts.
    fn watch_the_host(&mut self, interest: &mut Interest) {
        self.zone_files = self
            .reader
            .zones
            .files()
            .into_iter()
            .map(|path| (path.clone(), zone_stamp(&path)))
            .collect();
        let mut paths: Vec<&Path> = self
            .zone_files
            .iter()
            .map(|(path, _)| path.as_path())
            .collect();
        if self.reader.accounts.any_missing() {
            paths.extend(["/etc/passwd", "/etc/group"].map(Path::new));
            interest.retry = true;
        }
        // The daemon makes its socket again if that is removed.
        interest.entries.insert(self.reader.layout.socket());
        for path in paths {
            interest.add(trust::follow(path, self.reader.layout.root()).entries);
        }
    }
}

fn settings(host: &Tracked<HostSettings>) -> HostSettings {
    host.in_force
        .as_ref()
        .map(|version| version.content.clone())
        .unwrap_or_default()
}

fn zone_stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().as_ref().map(Stamp::of)
}
