//! The files in force, and what each new look at the disk changes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::accounts::Accounts;
use super::compose::{Composer, Overrides};
use super::disk::Stamp;
use super::names::{self, Files, Verdicts};
use super::tracked::{Tracked, Verdict, Version};
use super::{GoodCopies, Interest, Scan, host_id, listing, loose};
use crate::config::{self, Context, HostId, HostSettings};
use crate::job::{Diagnostic, JobName, Layer};
use crate::layout::Layout;
use crate::schedule::{Zone, Zones};
use crate::sys::trust;

pub(super) const HOST_KEY: &str = "cronward.toml";
const HESITATION: Duration = Duration::from_millis(500);

pub struct Catalog {
    layout: Layout,
    host_id: HostId,
    zones: Zones,
    zone_files: Vec<(PathBuf, Option<Stamp>)>,
    accounts: Accounts,
    host: Tracked<HostSettings>,
    files: Files,
    /// What the jobs were last composed with; `None` if they all have to be composed again.
    basis: Option<Basis>,
    has_scanned: bool,
    had_settings: bool,
    missing_since: Option<Instant>,
}

#[derive(PartialEq)]
struct Basis {
    defaults: Arc<Layer>,
    overrides: Vec<Arc<Layer>>,
    zone: Zone,
    /// `[defaults]` may name a user, but is not in force.
    default_user_is_unknown: bool,
}

impl Catalog {
    /// `copies` are the files that were in force when the last daemon stopped.
    pub fn new(layout: Layout, mut copies: GoodCopies) -> Self {
        let (host_id, mut zones, mut accounts) = (host_id(), Zones::default(), Accounts::default());
        let account_exists = &mut |kind, name: &str| accounts.exists(kind, name);
        let context = &mut Context {
            zones: &mut zones,
            host: host_id,
            account_exists,
        };

        let host = copies
            .remove(HOST_KEY)
            .map_or_else(Tracked::default, |copy| {
                Tracked::remembered(&copy, &mut |path, text| {
                    config::read_host_settings(path, text, context)
                })
            });
        let defaults = settings(&host).defaults;
        let parse =
            &mut |path: &Path, text: &[u8]| config::read_job_file(path, text, &defaults, context);
        let files = copies
            .into_iter()
            .map(|(key, copy)| (key, Tracked::remembered(&copy, parse)))
            .collect();

        Self {
            layout,
            host_id,
            zones,
            zone_files: Vec::new(),
            accounts,
            host,
            files,
            basis: None,
            has_scanned: false,
            had_settings: false,
            missing_since: None,
        }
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
        self.accounts.forget();
        if self
            .zone_files
            .iter()
            .any(|(path, stamp)| zone_stamp(path) != *stamp)
        {
            (self.zones, self.basis) = (Zones::default(), None);
        }

        let mut verdicts = self.examine(&mut scan);
        names::reject_clashes(&mut self.files, &mut verdicts);
        if !verdicts.is_empty() && !self.has_scanned {
            let mut before = Scan {
                host: scan.host.clone(),
                ..Scan::default()
            };
            self.compose(&BTreeSet::new(), &mut before);
            (scan.former, self.basis) = (before.jobs, None);
        }
        self.has_scanned = true;
        let changed = self.settle(verdicts, &mut scan);
        self.compose(&changed, &mut scan);

        let problems = self.files.values().flat_map(|file| &file.diagnostics);
        scan.diagnostics
            .extend(self.host.diagnostics.iter().chain(problems).cloned());
        scan.diagnostics.sort_by(|a, b| a.file.cmp(&b.file));
        self.watch_the_host(&mut scan.interest);
        scan
    }

    /// Takes in the host settings, and gives a verdict on each job file that may have to change.
    fn examine(&mut self, scan: &mut Scan) -> Verdicts {
        let (root, interest) = (self.layout.root(), &mut scan.interest);
        let account_exists = &mut |kind, name: &str| self.accounts.exists(kind, name);
        let context = &mut Context {
            zones: &mut self.zones,
            host: self.host_id,
            account_exists,
        };

        let parse = &mut |path: &Path, text: &[u8]| config::read_host_settings(path, text, context);
        let verdict = self
            .host
            .examine(&self.layout.host_settings(), root, interest, parse);
        let missing_since = self.missing_since.take().unwrap_or_else(Instant::now);
        let mut hesitates = |interest: &mut Interest| {
            self.missing_since = Some(missing_since).filter(|since| since.elapsed() < HESITATION);
            interest.retry |= self.missing_since.is_some();
            self.missing_since.is_some()
        };
        if !(matches!(verdict, Verdict::Vanish) && hesitates(interest)) {
            scan.copies.extend(
                self.host
                    .settle(verdict)
                    .map(|copy| (HOST_KEY.into(), copy)),
            );
        }
        scan.host = settings(&self.host);
        self.had_settings |= self.host.in_force.is_some() || !self.host.diagnostics.is_empty();
        scan.host_is_unknown = self.had_settings && self.host.in_force.is_none();

        let Some(paths) = listing::job_files(&self.layout, interest, &mut scan.diagnostics) else {
            interest.retry = true;
            return Verdicts::new();
        };

        let mut verdicts = Verdicts::new();
        for (key, file) in self
            .files
            .iter_mut()
            .filter(|(key, _)| !paths.contains_key(*key))
        {
            file.diagnostics.clear();
            verdicts.insert(key.clone(), Verdict::Vanish);
        }
        let parse = &mut |path: &Path, text: &[u8]| {
            config::read_job_file(path, text, &scan.host.defaults, context)
        };
        for (key, path) in paths {
            match self
                .files
                .entry(key.clone())
                .or_default()
                .examine(&path, root, interest, parse)
            {
                Verdict::Keep => {}
                verdict => drop(verdicts.insert(key, verdict)),
            }
        }

        // If anything else changed, the jobs may have moved to another file, which has to get them.
        let only_vanished = !verdicts.is_empty()
            && verdicts
                .values()
                .all(|verdict| matches!(verdict, Verdict::Vanish));
        if only_vanished && hesitates(interest) {
            verdicts.clear();
        }
        verdicts
    }

    /// Carries out the verdicts, and returns the keys of the files that changed. Every job that
    /// they held counts as removed until it is composed again.
    fn settle(&mut self, verdicts: Verdicts, scan: &mut Scan) -> BTreeSet<String> {
        let mut changed = BTreeSet::new();
        for (key, verdict) in verdicts {
            let Some(file) = self.files.get_mut(&key) else {
                continue;
            };
            let old_jobs = file
                .in_force
                .iter()
                .flat_map(|version| &version.content.jobs);
            scan.removed
                .extend(old_jobs.map(|job| Arc::clone(&job.name)));
            scan.copies
                .extend(file.settle(verdict).map(|copy| (key.clone(), copy)));
            changed.insert(key);
        }
        self.files
            .retain(|_, file| file.in_force.is_some() || !file.diagnostics.is_empty());
        changed
    }

    fn compose(&mut self, changed: &BTreeSet<String>, scan: &mut Scan) {
        scan.zone = scan.host.zone(&mut self.zones).unwrap_or_else(|message| {
            scan.diagnostics.push(
                Diagnostic::error(&self.layout.host_settings(), message)
                    .help("UTC is used instead"),
            );
            Zone::utc()
        });

        let versions = || {
            self.files
                .iter()
                .filter_map(|(key, file)| Some((key, file.in_force.as_ref()?)))
        };
        let layers = versions()
            .flat_map(|(_, version)| &version.content.overrides)
            .cloned()
            .collect();
        let default_user_is_unknown =
            scan.host_is_unknown && loose::may_name_a_user(&self.layout.host_settings());
        let basis = Basis {
            defaults: Arc::clone(&scan.host.defaults),
            overrides: layers,
            zone: scan.zone.clone(),
            default_user_is_unknown,
        };
        if default_user_is_unknown {
            let message = "jobs that name no user are not loaded until this file is mended, since it may give them one";
            scan.diagnostics
                .push(Diagnostic::error(&self.layout.host_settings(), message));
        }
        let all_changed = self.basis.as_ref() != Some(&basis);
        let Basis {
            defaults,
            overrides: layers,
            zone: host_zone,
            ..
        } = self.basis.insert(basis);

        let overrides = &Overrides::new(layers);
        let (host, zones) = (self.host_id, &mut self.zones);
        let mut composer = Composer {
            defaults,
            overrides,
            host,
            host_zone,
            zones,
            shared: HashMap::new(),
        };
        for (
            key,
            Version {
                source, content, ..
            },
        ) in versions()
        {
            let is_new = all_changed || changed.contains(key);
            for job in content
                .jobs
                .iter()
                .filter(|job| is_new || job.schedule.is_none() || job.command.is_none())
            {
                match composer.job(job, source) {
                    Some(job) if default_user_is_unknown && job.settings.user.is_none() => {
                        scan.removed.push(job.name)
                    }
                    Some(job) => scan.jobs.extend(is_new.then(|| Arc::new(job))),
                    None => {
                        let message = format!(
                            "job `{}` is not loaded: [defaults] no longer gives what it lacks",
                            job.name
                        );
                        let error = Diagnostic::error(&source.path, message).on_line(job.line);
                        scan.diagnostics
                            .push(error.help("give it a `schedule` and a `command`"));
                        scan.removed.push(Arc::clone(&job.name));
                    }
                }
            }
        }

        if !scan.removed.is_empty() {
            let present: HashSet<&JobName> = scan.jobs.iter().map(|job| &job.name).collect();
            scan.removed.retain(|name| !present.contains(name));
        }
        let names = versions()
            .flat_map(|(_, version)| &version.content.jobs)
            .map(|job| &*job.name);
        scan.diagnostics.extend(overrides.unmatched(names));
    }

    /// Adds what matters outside cronward's own folders: the zones in use, and missing accounts.
    fn watch_the_host(&mut self, interest: &mut Interest) {
        self.zone_files = self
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
        if self.accounts.any_missing() {
            paths.extend(["/etc/passwd", "/etc/group"].map(Path::new));
            interest.retry = true;
        }
        for path in paths {
            interest.add(trust::follow(path, self.layout.root()).entries);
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
