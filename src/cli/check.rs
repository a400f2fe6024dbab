//! `check`, `fmt` and `schema`.

use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use serde_json::json;

use super::arguments::Checking;
use super::{Failure, Outcome, Session};
use crate::job::Severity;
use crate::source::{self, Catalog, Proposal};
use crate::{config, lint, sys};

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
        let judges_modes = dest.is_none();
        let (count, jobs, mut problems) = if files.is_empty() && dest.is_none() {
            let scan = Catalog::offline(self.layout.clone()).scan();
            (scan.jobs.len(), scan.jobs, scan.diagnostics)
        } else {
            let proposal = self.proposal(files, tables, dest)?;
            let trial = source::try_out(
                &self.layout,
                &Proposal {
                    is_for_this_host: !judges_modes,
                    ..proposal
                },
            );
            (trial.own.len(), trial.touched, trial.diagnostics)
        };
        problems.extend(lint::lint(&jobs, self.screen.now, judges_modes));

        let ok = !problems
            .iter()
            .any(|problem| problem.is_error() || (strict && problem.severity == Severity::Warning));
        match self.json {
            true => self
                .screen
                .json(&json!({ "ok": ok, "jobs": count, "problems": problems }))?,
            false => self.report(count, &problems, "would load")?,
        }
        Ok(u8::from(!ok))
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
