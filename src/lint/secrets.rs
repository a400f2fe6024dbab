//! Secrets in files that every user can read.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use crate::job::{Channel, Diagnostic, Job, Origin, Setting, Severity};
use crate::sys::files;

const TELLING_ENDS: [&str; 11] = [
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "_PWD",
    "SECRET",
    "TOKEN",
    "API_KEY",
    "ACCESS_KEY",
    "SECRET_KEY",
    "PRIVATE_KEY",
    "_PASS",
];

fn is_secret(name: &str) -> bool {
    TELLING_ENDS
        .iter()
        .any(|end| name.trim().to_ascii_uppercase().ends_with(end))
}

/// The name of a secret that `text` spells out: in `NAME=value`, `--name=value` or a URL.
fn spelt_out(text: &str) -> Option<String> {
    text.split_whitespace().find_map(|word| {
        let is_literal = |value: &str| {
            !value.is_empty() && !value.trim_start_matches('"').starts_with(['$', '`'])
        };
        let login = word
            .split_once("://")
            .and_then(|(_, rest)| rest.split('/').next()?.split_once('@')?.0.split_once(':'));
        let assigned = word
            .split_once('=')
            .filter(|(name, value)| is_secret(name) && is_literal(value));
        assigned.map(|(name, _)| name.into()).or(login
            .filter(|(_, password)| is_literal(password))
            .map(|_| "a URL with a password".into()))
    })
}

/// Unlike the rest, this differs between jobs that share their settings.
pub(super) fn in_command(job: &Job) -> Option<Diagnostic> {
    warning(
        &job.source().path,
        &spelt_out(&job.command().text().to_string())?,
    )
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
    for layer in job.settings().layers.iter().filter(|_| judges_modes) {
        let path = match &layer.origin {
            Origin::Job => &job.source().path,
            Origin::Defaults { path } | Origin::Override { path, .. } => path,
        };
        let variables = layer.settings.iter().filter_map(|setting| {
            if let Setting::Env(env) = setting {
                Some(env.variables.iter())
            } else {
                None
            }
        });
        let secret = variables
            .flatten()
            .find_map(|(name, value)| spelt_out(&format!("{name}={}", value.as_ref()?)));
        found.extend(secret.and_then(|name| warning(path, &name)));
    }

    for alert in job.settings().links.alerts.iter().filter(|alert| {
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
        .settings()
        .env_files
        .0
        .iter()
        .map(|file| Path::new(file.path.as_os_str()))
    {
        let text = files::open_regular(path)
            .and_then(|(file, _)| files::read_at_most(file, 1 << 20))
            .unwrap_or_default();
        let text = String::from_utf8_lossy(&text);
        let mut lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        found.extend(
            lines
                .find_map(spelt_out)
                .and_then(|name| warning(path, &name)),
        );
    }
    found
}
