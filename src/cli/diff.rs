//! `diff`: what installing some files would do to the host's jobs.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::json;

use super::arguments::Tables;
use super::screen::{BAD, GOOD, WARY, cell, plain, tell};
use super::{Failure, Outcome, Session};
use crate::engine::{Engine, JobView};
use crate::job::{Diagnostic, Job, JobName};
use crate::schedule::Timestamp;
use crate::source::{self, FileKind, Proposal};
use crate::sys;

#[derive(Serialize)]
struct Difference {
    job: JobName,
    /// `added`, `removed` or `changed`.
    change: &'static str,
    /// Values are left out: they can be secrets.
    keys: Vec<&'static str>,
    old_next: Option<Timestamp>,
    new_next: Option<Timestamp>,
}

impl Session {
    pub(super) fn diff(
        &mut self,
        paths: Vec<PathBuf>,
        tables: Tables,
        dest: Option<PathBuf>,
    ) -> Outcome {
        let proposal = Proposal {
            is_for_this_host: true,
            ..self.proposal(paths, tables, dest)?
        };
        let trial = source::try_out(&self.layout, &proposal);
        self.refuse_errors(&trial.diagnostics)?;
        warn_of_gaps(&trial.installed_problems);

        let [old, new] =
            [trial.before, trial.after].map(|jobs| Engine::fresh(self.screen.now, jobs));
        let names: BTreeSet<&JobName> = old
            .jobs()
            .chain(new.jobs())
            .map(|view| view.job.name())
            .collect();
        let next = |view: Option<JobView<'_>>| view?.upcoming().next();
        let compare = |name: &JobName| {
            let (old, new) = (old.job(name), new.job(name));
            let (change, keys) = match (old, new) {
                (Some(old), Some(new)) => (
                    "changed",
                    Some(changed_keys(old.job, new.job)).filter(|keys| !keys.is_empty())?,
                ),
                (None, _) => ("added", Vec::new()),
                (_, None) => ("removed", Vec::new()),
            };
            Some(Difference {
                job: name.clone(),
                change,
                keys,
                old_next: next(old),
                new_next: next(new),
            })
        };
        let differences: Vec<Difference> = names.into_iter().filter_map(compare).collect();

        if self.json {
            self.screen.json(&differences)?;
        } else if differences.is_empty() {
            self.screen.line("no job would change")?;
        } else {
            let time = |time: Option<Timestamp>| {
                time.map_or("none".into(), |time| self.screen.time(time).to_string())
            };
            let row = |Difference {
                           job,
                           change,
                           keys,
                           old_next,
                           new_next,
                       }: &Difference| {
                let (style, mark, times) = match *change {
                    "added" => (GOOD, '+', time(*new_next)),
                    "removed" => (BAD, '-', format!("was {}", time(*old_next))),
                    _ if old_next == new_next => (WARY, '~', time(*new_next)),
                    _ => (
                        WARY,
                        '~',
                        format!("{} → {}", time(*old_next), time(*new_next)),
                    ),
                };
                [
                    cell(style, format_args!("{mark} {job}")),
                    plain(times),
                    plain(keys.join(", ")),
                ]
            };
            let rows: Vec<_> = differences.iter().map(row).collect();
            self.screen.table(Some(["  JOB", "NEXT", "KEYS"]), rows)?;
        }
        Ok(0)
    }

    /// A folder stands for all of `cron.d` or all of `jobs.d`.
    pub(super) fn proposal(
        &self,
        paths: Vec<PathBuf>,
        tables: Tables,
        dest: Option<PathBuf>,
    ) -> Result<Proposal, Failure> {
        let mut proposal = Proposal {
            kind: tables.kind(),
            dialect: tables.dialect,
            ..Proposal::default()
        };
        match (&paths[..], dest) {
            ([file], Some(dest)) if source::is_read(&dest) => {
                return Ok(Proposal {
                    files: vec![(file.clone(), dest)],
                    ..proposal
                });
            }
            ([_], Some(dest)) => {
                return Err(Failure::Refused(format!(
                    "cronward would not read {}; job files go in {}",
                    dest.display(),
                    self.layout.admin_jobs().display()
                )));
            }
            (_, Some(_)) => return Err(Failure::Refused("--as takes exactly one file".into())),
            (_, None) => {}
        }

        for path in paths {
            let files = if path.is_dir() {
                let is_cron_d = tables.kind() == Some(FileKind::SystemTable)
                    || path
                        .canonicalize()
                        .is_ok_and(|path| path.ends_with("cron.d"));
                proposal.replaced.push(if is_cron_d {
                    self.layout.cron_d()
                } else {
                    self.layout.admin_jobs()
                });
                files_in(&path, is_cron_d)
                    .map_err(|why| Failure::Refused(format!("{}: {why}", path.display())))?
            } else {
                vec![path]
            };
            // A path that tells nothing is taken for the installed table of its name, if there is one.
            let dest =
                |file: &Path| match file.file_name().map(|name| self.layout.cron_d().join(name)) {
                    _ if file == "-" && tables.kind().is_none() => "-.toml".into(),
                    Some(table)
                        if tables.kind().or(FileKind::of(file)).is_none() && table.is_file() =>
                    {
                        table
                    }
                    _ => file.into(),
                };
            proposal
                .files
                .extend(files.into_iter().map(|file| (file.clone(), dest(&file))));
        }
        Ok(proposal)
    }

    pub(super) fn refuse_errors(&mut self, diagnostics: &[Diagnostic]) -> Result<(), Failure> {
        let errors: Vec<Diagnostic> = diagnostics
            .iter()
            .filter(|found| found.is_error())
            .cloned()
            .collect();
        match errors.first() {
            None => Ok(()),
            Some(first) if self.json => Err(Failure::Refused(first.to_string())),
            Some(_) => {
                self.screen
                    .diagnostics(&errors)
                    .and_then(|()| self.screen.flush())?;
                Err(Failure::Refused("these files would not load".into()))
            }
        }
    }
}

fn files_in(folder: &Path, is_cron_d: bool) -> Result<Vec<PathBuf>, String> {
    let entries = folder.read_dir().and_then(|entries| {
        entries
            .map(|entry| Ok(entry?.path()))
            .collect::<Result<Vec<_>, _>>()
    });
    let mut files = entries.map_err(|error| sys::describe(&error))?;
    files.retain(|file| {
        !file
            .file_name()
            .unwrap_or_default()
            .as_encoded_bytes()
            .starts_with(b".")
            && (is_cron_d || file.extension() == Some("toml".as_ref()))
    });
    files.sort();
    (!files.is_empty())
        .then_some(files)
        .ok_or_else(|| "there is no job file in this folder; for crontabs, give --cron-d".into())
}

/// Only the daemon has the last good version of a file.
pub(super) fn warn_of_gaps(installed_problems: &[Diagnostic]) {
    let files: BTreeSet<&str> = installed_problems
        .iter()
        .filter(|problem| problem.is_error())
        .map(|problem| problem.file.as_str())
        .collect();
    for file in files {
        tell(
            WARY,
            "warning",
            &format!(
                "{file} is broken or unreadable, so jobs that the daemon has from it may be missing here"
            ),
        );
    }
}

fn changed_keys(old: &Job, new: &Job) -> Vec<&'static str> {
    let (was, is) = (&old.settings().links, &new.settings().links);
    let alerts = |job: &Job| {
        job.settings()
            .links
            .alerts
            .iter()
            .map(|alert| {
                (
                    alert.on.clone(),
                    alert.after_failures,
                    alert.throttle,
                    json!(alert.channel),
                )
            })
            .collect::<Vec<_>>()
    };
    let own = [
        ("schedule", old.schedule() != new.schedule()),
        ("command", old.command() != new.command()),
        ("timezone", old.zone().name() != new.zone().name()),
        ("pool", was.pool_size != is.pool_size),
        ("calendar", was.calendar != is.calendar),
        ("alerts", alerts(old) != alerts(new)),
    ];
    let others = old
        .settings()
        .values()
        .into_iter()
        .zip(new.settings().values())
        .map(|((key, was), (_, is))| (key, was != is));
    let mut seen = BTreeSet::new();
    own.into_iter()
        .chain(others)
        .filter(|(key, differs)| *differs && seen.insert(*key))
        .map(|(key, _)| key)
        .collect()
}
