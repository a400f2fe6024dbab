//! `status` and `reload`.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::screen::{BAD, GOOD, STRONG, WARY, cell, plain, roughly, style_of};
use super::{Failure, Outcome, Session};
use crate::job::{Diagnostic, Severity};
use crate::protocol::{Reload, Status, StatusReply};
use crate::source::is_read;
use crate::text::counted;

/// As a Nagios plugin's exit status.
#[derive(Clone, Copy)]
enum Health {
    Ok = 0,
    Warning = 1,
    Critical = 2,
    Unknown = 3,
}

fn health(status: &StatusReply) -> (Health, &'static str) {
    if !status.degraded.is_empty() {
        (Health::Critical, "degraded")
    } else if status.stopping {
        (Health::Warning, "stopping")
    } else if !status.attention.is_empty() || status.problems.iter().any(Diagnostic::is_error) {
        (Health::Warning, "needs attention")
    } else {
        (Health::Ok, "healthy")
    }
}

fn counts(status: &StatusReply) -> String {
    let StatusReply {
        jobs,
        running,
        paused,
        failing,
        ..
    } = status;
    let queued = if status.queued > 0 {
        format!(", {} queued", status.queued)
    } else {
        String::new()
    };
    format!(
        "{}: {running} running{queued}, {paused} paused, {failing} failing",
        counted(*jobs, "job")
    )
}

/// Those of these files or folders, where whatever keeps one from being in force is an error.
fn problems_of(paths: &[PathBuf], all: &[Diagnostic]) -> Vec<Diagnostic> {
    let real = |path: &Path| {
        path.canonicalize()
            .or_else(|_| std::path::absolute(path))
            .unwrap_or_default()
    };
    let named: Vec<PathBuf> = paths.iter().map(|path| real(path)).collect();
    let of_named = all.iter().filter_map(|problem| {
        let file = real(problem.file.as_ref());
        let is_named = named.contains(&file);
        let severity = if is_named && problem.keeps_from_loading() {
            Severity::Error
        } else {
            problem.severity
        };
        (is_named || named.iter().any(|folder| file.starts_with(folder))).then(|| Diagnostic {
            severity,
            ..problem.clone()
        })
    });
    let unread = paths.iter().filter_map(|path| match () {
        () if path.symlink_metadata().is_err() => Some(
            Diagnostic::error(path, "there is no such file")
                .help("after deleting one, reload with no FILE"),
        ),
        () if path.extension() == Some("ics".as_ref()) => None,
        () => (!is_read(path) && !is_read(&path.join("any")))
            .then(|| Diagnostic::error(path, "cronward does not read this place")),
    });
    of_named.chain(unread).collect()
}

impl Session {
    pub(super) fn status(&mut self) -> Outcome {
        let status = self.call(&Status {})?;
        let (health, word) = health(&status);
        if self.json {
            let mut json = json!(status);
            json["health"] = word.into();
            self.screen.json(&json)?;
            return Ok(0);
        }

        let screen = &mut self.screen;
        let (word, up) = (
            cell([GOOD, WARY, BAD][health as usize], word),
            roughly(screen.now.since(status.started)),
        );
        screen.line(format_args!(
            "cronward {}: {word} (pid {}, up {up}, {})",
            plain(&status.version),
            status.pid,
            plain(&status.timezone)
        ))?;
        screen.line(
            counts(&status)
                + if status.own_jobs_only {
                    " (only your own are shown)"
                } else {
                    ""
                },
        )?;
        if let Some((job, due)) = status.next.as_ref().and_then(|job| Some((job, job.next?))) {
            screen.line(format_args!(
                "next: {} at {}",
                plain(&job.name),
                screen.time_and_relative(due)
            ))?;
        }
        for pause in &status.maintenance {
            screen.line(cell(WARY, screen.localized(pause)))?;
        }
        if status.dead_letters > 0 {
            screen.line(format_args!(
                "{}; see `cronctl failed`",
                cell(WARY, counted(status.dead_letters, "dead letter"))
            ))?;
        }
        for trouble in &status.degraded {
            screen.line(format_args!(
                "{} {}",
                cell(BAD, "degraded:"),
                plain(trouble)
            ))?;
        }

        let failing = status.attention.iter().filter_map(|job| {
            if let Some((pause, why)) = job
                .pause
                .as_ref()
                .and_then(|pause| Some((pause, pause.dormant.as_ref()?)))
            {
                return Some([
                    cell(STRONG, &job.name),
                    cell(WARY, "paused"),
                    plain(screen.relative(pause.since)),
                    plain("at the takeover"),
                    plain(why),
                ]);
            }
            if job.late {
                return Some([
                    cell(STRONG, &job.name),
                    cell(BAD, "late"),
                    plain(""),
                    plain(""),
                    plain("it has not succeeded within `late_after`"),
                ]);
            }
            let last = job.last.as_ref()?;
            let (outcome, reason) = (
                cell(style_of(last.outcome), last.outcome),
                last.reason.as_deref().unwrap_or_default(),
            );
            Some([
                cell(STRONG, &job.name),
                outcome,
                plain(screen.relative(last.time)),
                plain(format_args!("run {}", last.id)),
                plain(reason),
            ])
        });
        let failing: Vec<_> = failing.collect();
        if !failing.is_empty() {
            screen.line("")?;
            screen.table(None, failing)?;
        }
        if let Some(job) = status.attention.first() {
            screen.line(cell(
                super::screen::FAINT,
                format_args!("`cronctl why {}` says what to do", job.name),
            ))?;
        }
        if status.failing > status.attention.len() {
            screen.line(format_args!(
                "and {} more; see `cronctl list`",
                status.failing - status.attention.len()
            ))?;
        }
        if !status.problems.is_empty() {
            screen.line("")?;
            screen.diagnostics(&status.problems)?;
        }
        Ok(0)
    }

    pub(super) fn status_for_monitor(&mut self) -> Outcome {
        let status = self.client().and_then(|client| {
            client.set_timeout(Some(std::time::Duration::from_secs(10)));
            client.call(&Status {})
        });
        let (health, summary) = match status {
            Ok(status) if status.own_jobs_only && status.degraded.is_empty() => (
                Health::Unknown,
                "this user sees no system job; add it to the group cronward".into(),
            ),
            Ok(status) => {
                let failing = status.attention.iter().filter_map(|job| {
                    Some(format!(
                        "{}: {}",
                        job.name,
                        if !job.failing {
                            "paused".into()
                        } else if job.late {
                            "late".into()
                        } else {
                            job.last.as_ref()?.outcome.to_string()
                        }
                    ))
                });
                let errors = status
                    .problems
                    .iter()
                    .filter(|problem| problem.is_error())
                    .map(|problem| format!("error in {}", problem.file));
                let mut parts: Vec<String> = [counts(&status)]
                    .into_iter()
                    .chain(status.degraded.clone())
                    .chain(failing)
                    .chain(errors)
                    .collect();
                parts.dedup();
                (health(&status).0, parts[..parts.len().min(6)].join("; "))
            }
            Err(error) => (Health::Critical, error.to_string()),
        };

        let word = ["OK", "WARNING", "CRITICAL", "UNKNOWN"][health as usize];
        match self.json {
            true => self
                .screen
                .json(&json!({ "state": word, "summary": summary }))?,
            // Nagios reads what follows a bar as measurements.
            false => self.screen.line(plain(format_args!(
                "CRONWARD {word} - {}",
                summary.replace('|', "/")
            )))?,
        }
        Ok(health as u8)
    }

    pub(super) fn reload(&mut self, files: &[PathBuf], quiet: bool) -> Outcome {
        let mut reply = self.call(&Reload {})?;
        if !files.is_empty() {
            reply.problems = problems_of(files, &reply.problems);
        }
        let status = u8::from(reply.problems.iter().any(Diagnostic::is_error));
        if self.json {
            self.screen.json(&reply)?;
        } else if !quiet {
            self.report(reply.jobs, &reply.problems, "in force")?;
        }
        Ok(status)
    }

    /// Prints diagnostics and sums them up.
    pub(super) fn report(
        &mut self,
        jobs: usize,
        diagnostics: &[Diagnostic],
        state: &str,
    ) -> Result<(), Failure> {
        let errors = diagnostics
            .iter()
            .filter(|diagnostic| diagnostic.is_error())
            .count();
        let verdict = if errors == 0 {
            cell(GOOD, "no errors")
        } else {
            cell(BAD, counted(errors, "error"))
        };
        let warnings = diagnostics
            .iter()
            .filter(|found| found.severity == Severity::Warning)
            .count();
        let verdict = if warnings == 0 {
            verdict
        } else {
            verdict.then(cell(
                WARY,
                format_args!("({})", counted(warnings, "warning")),
            ))
        };
        self.screen.diagnostics(diagnostics)?;
        Ok(self
            .screen
            .line(format_args!("{} {state}, {verdict}", counted(jobs, "job")))?)
    }
}
