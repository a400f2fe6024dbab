//! `diff`: what installing some files would do to the host's jobs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;

use super::arguments::Tables;
use super::screen::{BAD, GOOD, WARY, cell, plain};
use super::{Failure, Outcome, Session};
use crate::engine::{Engine, JobView};
use crate::job::{Diagnostic, Job, JobName};
use crate::schedule::Timestamp;
use crate::source::{self, Proposal};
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
    pub(super) fn diff(&mut self, paths: Vec<PathBuf>, tables: Tables) -> Outcome {
        let proposal = Proposal {
            is_for_this_host: true,
            ..self.proposal(paths, tables)?
        };
        let trial = source::try_out(&self.layout, &proposal);
        self.refuse_errors(&trial.diagnostics)?;

        let [old, new] =
            [trial.before, trial.after].map(|jobs| Engine::fresh(self.screen.now, jobs));
        let names: BTreeSet<&JobName> = old
            .jobs()
            .chain(new.jobs())
            .map(|view| &view.job.name)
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

    /// A folder stands for all of `cron.d` if that is its name, or else for all of `jobs.d`.
    pub(super) fn proposal(
        &self,
        paths: Vec<PathBuf>,
        tables: Tables,
    ) -> Result<Proposal, Failure> {
        let mut proposal = Proposal {
            kind: tables.kind(),
            dialect: tables.dialect,
            ..Proposal::default()
        };
        for path in paths {
            let mut files = vec![path.clone()];
            if path.is_dir() {
                let is_cron_d = path
                    .canonicalize()
                    .is_ok_and(|path| path.ends_with("cron.d"));
                let entries = path.read_dir().and_then(|entries| {
                    entries
                        .map(|entry| Ok(entry?.path()))
                        .collect::<Result<Vec<_>, _>>()
                });
                files = entries.map_err(|error| {
                    Failure::Refused(format!(
                        "cannot list {}: {}",
                        path.display(),
                        sys::describe(&error)
                    ))
                })?;
                files.retain(|file| {
                    !file
                        .file_name()
                        .unwrap_or_default()
                        .as_encoded_bytes()
                        .starts_with(b".")
                        && (is_cron_d || file.extension() == Some("toml".as_ref()))
                });
                files.sort();
                proposal.replaced.push(if is_cron_d {
                    self.layout.cron_d()
                } else {
                    self.layout.admin_jobs()
                });
            }
            proposal
                .files
                .extend(files.into_iter().map(|file| (file.clone(), file)));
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

fn changed_keys(old: &Job, new: &Job) -> Vec<&'static str> {
    let (was, is) = (&old.settings.links, &new.settings.links);
    let alerts = |job: &Job| {
        job.settings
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
        ("schedule", old.schedule != new.schedule),
        ("command", old.command != new.command),
        ("timezone", old.zone.name() != new.zone.name()),
        ("pool", was.pool_size != is.pool_size),
        ("calendar", was.calendar != is.calendar),
        ("alerts", alerts(old) != alerts(new)),
    ];
    let others = old
        .settings
        .values()
        .into_iter()
        .zip(new.settings.values())
        .map(|((key, was), (_, is))| (key, was != is));
    let mut seen = BTreeSet::new();
    own.into_iter()
        .chain(others)
        .filter(|(key, differs)| *differs && seen.insert(*key))
        .map(|(key, _)| key)
        .collect()
}
