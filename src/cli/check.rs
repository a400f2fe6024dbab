//! `check`, `fmt` and `schema`.

use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::arguments::Checking;
use super::{Failure, Outcome, Session};
use crate::job::{Diagnostic, Severity};
use crate::layout::Layout;
use crate::schedule::Timestamp;
use crate::source::{self, Catalog, Proposal};
use crate::{config, lint, sys};

#[derive(serde::Serialize)]
pub(super) struct Report {
    ok: bool,
    jobs: usize,
    pub problems: Vec<Diagnostic>,
}

/// With no `proposal`, all that is installed.
pub(super) fn examine(
    layout: &Layout,
    proposal: Option<&Proposal>,
    now: Timestamp,
    is_strict: bool,
) -> Report {
    let (count, jobs, mut problems) =
        match proposal.map(|proposal| source::try_out(layout, proposal)) {
            Some(trial) => (trial.own.len(), trial.touched, trial.diagnostics),
            None => {
                let scan = Catalog::offline(layout.clone()).scan();
                (scan.jobs.len(), scan.jobs, scan.diagnostics)
            }
        };
    problems.extend(lint::lint(
        &jobs,
        now,
        proposal.is_none_or(|proposal| !proposal.is_for_this_host),
    ));
    let ok = !problems
        .iter()
        .any(|problem| problem.is_error() || (is_strict && problem.severity == Severity::Warning));
    Report {
        ok,
        jobs: count,
        problems,
    }
}

impl Session {
    pub(super) fn check(
        &mut self,
        Checking {
            files,
            tables,
            dest,
            strict,
        }: Checking,
    ) -> Outcome {
        let is_for_this_host = dest.is_some();
        let proposal = (is_for_this_host || !files.is_empty())
            .then(|| self.proposal(files, tables, dest))
            .transpose()?;
        let report = examine(
            &self.layout,
            proposal
                .map(|proposal| Proposal {
                    is_for_this_host,
                    ..proposal
                })
                .as_ref(),
            self.screen.now,
            strict,
        );
        match self.json {
            true => self.screen.json(&report)?,
            false => self.report(report.jobs, &report.problems, "would load")?,
        }
        Ok(u8::from(!report.ok))
    }

    pub(super) fn fmt(&mut self, files: &[PathBuf], only_checks: bool) -> Outcome {
        let (mut changed, mut status) = (Vec::new(), 0);
        for path in files {
            let failed = |why: String| Failure::Refused(format!("{}: {why}", path.display()));
            let saved = source::read_file(path).map_err(|error| sys::describe(&error));
            let saved = saved.and_then(|bytes| {
                String::from_utf8(bytes).map_err(|_| "this is not UTF-8 text".into())
            });
            let formatted =
                saved.and_then(|saved| config::format(&saved).map(|tidy| (tidy != saved, tidy)));
            let written = formatted.and_then(|(differs, tidy)| match () {
                () if only_checks => Ok(differs),
                () if path == "-" => io::stdout()
                    .write_all(tidy.as_bytes())
                    .map(|()| false)
                    .map_err(|error| sys::describe(&error)),
                () => differs
                    .then(|| rewrite(path, &tidy))
                    .transpose()
                    .map(|_| differs)
                    .map_err(|error| sys::describe(&error)),
            });
            match written {
                Ok(differs) => changed.extend(differs.then(|| path.display().to_string())),
                Err(why) => status = failed(why).report().0,
            }
        }

        if self.json && files.iter().all(|path| path != "-" || only_checks) {
            self.screen.json(
                &json!({ "changed": !only_checks && !changed.is_empty(), "files": changed }),
            )?;
        } else {
            let verb = if only_checks {
                "would change"
            } else {
                "formatted"
            };
            changed.iter().try_for_each(|path| {
                self.screen
                    .line(super::screen::plain(format_args!("{verb} {path}")))
            })?;
        }
        Ok(status.max(u8::from(only_checks && !changed.is_empty())))
    }

    pub(super) fn schema(&mut self, of_host: bool) -> Outcome {
        self.screen.json(&config::schema(of_host))?;
        Ok(0)
    }
}

/// Whole or not at all, with the mode and owner that the file has.
fn rewrite(path: &Path, text: &str) -> io::Result<()> {
    let (path, old) = (path.canonicalize()?, path.metadata()?);
    let staged = path.with_file_name(format!(".cronctl-fmt-{}", std::process::id()));
    sys::files::replace(&path, &staged, text.as_bytes(), |file| {
        fchown(file, Some(old.uid()), Some(old.gid()))
            .and_then(|()| file.set_permissions(old.permissions()))
    })
}
