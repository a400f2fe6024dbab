//! What loads, but probably does not do what its author meant. Only `cronctl check` looks for this.

mod command;
mod schedule;
mod secrets;

use std::collections::HashSet;
use std::sync::Arc;

use crate::engine::Engine;
use crate::job::{Diagnostic, Job, Severity};
use crate::schedule::Timestamp;

/// What is odd about a job, and what to do.
type Finding = (String, String);

/// `judges_modes` is false for a file that is going to be installed with a mode of its own.
pub fn lint(jobs: &[Job], now: Timestamp, judges_modes: bool) -> Vec<Diagnostic> {
    let (engine, mut programs, mut warnings) = (
        Engine::fresh(now, jobs.to_vec()),
        command::Programs::default(),
        Vec::new(),
    );
    let mut judged = HashSet::new();
    for view in engine.jobs().filter(|view| view.job.settings().enabled) {
        let (job, has_command) = (view.job, view.job.settings().worker.is_none());
        let findings = schedule::findings(&view)
            .into_iter()
            .chain(
                has_command
                    .then(|| command::findings(job))
                    .into_iter()
                    .flatten(),
            )
            .chain(has_command.then(|| programs.finding(job)).flatten());
        warnings.extend(findings.map(|(what, help)| {
            Diagnostic::new(
                Severity::Warning,
                &job.source().path,
                format!("`{}` {what}", job.name()),
            )
            .on_line(job.line())
            .help(help)
        }));
        warnings.extend(judges_modes.then(|| secrets::in_command(job)).flatten());
        if judged.insert((Arc::as_ptr(job.source()), Arc::as_ptr(job.settings()))) {
            warnings.extend(secrets::findings(job, judges_modes));
        }
    }

    let mut seen = HashSet::new();
    warnings.retain(|warning| seen.insert(warning.clone()));
    warnings.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    warnings
}
