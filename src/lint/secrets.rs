//! Secrets in files that every user can read.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::job::{Channel, Diagnostic, Job, Origin, Setting, Severity};
use crate::sys::files;

const TELLING_ENDS: [&str; 8] = [
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "_PWD",
    "SECRET",
    "TOKEN",
    "API_KEY",
    "ACCESS_KEY",
];

fn is_secret(name: &str) -> bool {
    TELLING_ENDS
        .iter()
        .any(|end| name.trim().to_ascii_uppercase().ends_with(end))
}

fn is_public(path: &Path) -> bool {
    let has = |path: &Path, bit| path.metadata().is_ok_and(|found| found.mode() & bit != 0);
    path.canonicalize().is_ok_and(|path| {
        has(&path, 0o004) && path.ancestors().skip(1).all(|folder| has(folder, 0o001))
    })
}

fn warning(path: &Path, what: &str) -> Option<Diagnostic> {
    is_public(path).then(|| {
        Diagnostic::new(
            Severity::Warning,
            path,
            format!("every user can read this file, and it holds {what}"),
        )
        .help("run `chmod 600` on it")
    })
}

pub(super) fn findings(job: &Job, judges_modes: bool) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    for layer in job.settings.layers.iter().filter(|_| judges_modes) {
        let path = match &layer.origin {
            Origin::Job => &job.source.path,
            Origin::Defaults { path } | Origin::Override { path, .. } => path,
        };
        let variables = layer.settings.iter().filter_map(|setting| {
            if let Setting::Env(env) = setting {
                Some(env.variables.iter())
            } else {
                None
            }
        });
        let secret = variables.flatten().find(|(name, value)| {
            is_secret(&name.lossy())
                && value
                    .as_ref()
                    .is_some_and(|value| !value.as_bytes().is_empty())
        });
        found.extend(secret.and_then(|(name, _)| warning(path, &name.lossy())));
    }

    for alert in job.settings.links.alerts.iter().filter(|alert| {
        judges_modes
            && matches!(
                alert.channel,
                Channel::Webhook { .. } | Channel::Ping { .. }
            )
    }) {
        found.extend(warning(
            &alert.path,
            &format!("the URL of the alert {}", alert.name),
        ));
    }

    for path in job
        .settings
        .env_files
        .0
        .iter()
        .map(|file| Path::new(file.path.as_os_str()))
    {
        let text = files::open_regular(path)
            .and_then(|(file, _)| files::read_at_most(file, 1 << 20))
            .unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let mut names = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'))
            .filter_map(|line| line.split_once('=')?.0.split_whitespace().last());
        found.extend(
            names
                .find(|name| is_secret(name))
                .and_then(|name| warning(path, name)),
        );
    }
    found
}
