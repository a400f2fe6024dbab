//! The host's settings file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::jobs::shared_layer;
use super::reader::{self, Reader, Value};
use super::{Context, FleetSettings, Reading, Web};

use crate::job::{Count, Dialect, Layer, Limits, Origin, Size};
use crate::schedule::{Span, Zone, Zones};

#[derive(Clone, Debug, PartialEq)]
pub struct HostSettings {
    pub timezone: Option<String>,
    pub shutdown_timeout: Span,
    pub max_running: Option<Count>,
    pub max_starts_per_second: Option<Count>,
    pub max_jobs: Option<Count>,
    pub defaults: Arc<Layer>,
    pub history: Retention,
    pub crontabs: Crontabs,
    pub textfile: Option<PathBuf>,
    pub web: Web,
    pub fleet: FleetSettings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Crontabs {
    pub enabled: bool,
    /// `None` leaves it to the package.
    pub dialect: Option<Dialect>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub keep: Span,
    pub max_size: Size,
    pub max_output: Size,
}

impl Default for HostSettings {
    fn default() -> Self {
        Self {
            timezone: None,
            shutdown_timeout: Span::secs(30),
            max_running: None,
            max_starts_per_second: None,
            max_jobs: None,
            defaults: Arc::default(),
            history: Retention::default(),
            textfile: None,
            web: Web::default(),
            fleet: FleetSettings::default(),
            crontabs: Crontabs {
                enabled: true,
                dialect: None,
            },
        }
    }
}

impl HostSettings {
    pub fn limits(&self) -> Limits {
        Limits {
            max_running: self.max_running.map(|most| most.0),
            max_starts_per_second: self.max_starts_per_second.map(|most| most.0),
        }
    }

    pub fn zone(&self, zones: &mut Zones) -> Result<Zone, String> {
        match &self.timezone {
            Some(name) => zones.get(name),
            None => zones.host(),
        }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            keep: Span::secs(30 * 86_400),
            max_size: Size(1 << 30),
            max_output: Size(16 << 20),
        }
    }
}

pub fn read_host_settings(
    path: &Path,
    bytes: &[u8],
    context: &mut Context<'_>,
) -> Reading<HostSettings> {
    reader::read(path, bytes, context, |reader, document| {
        let mut host = HostSettings::default();
        for (key, value) in document {
            match key.get_ref().as_ref() {
                name @ "timezone" => {
                    let span = value.span();
                    host.timezone = reader.value(name, value, "\"Europe/Berlin\"");
                    host.timezone
                        .iter()
                        .for_each(|zone| reader.check_zone(span.clone(), zone));
                }
                name @ "shutdown_timeout" => set(
                    &mut host.shutdown_timeout,
                    reader.value(name, value, "\"30s\""),
                ),
                name @ "max_running" => host.max_running = reader.value(name, value, "16"),
                name @ "max_starts_per_second" => {
                    host.max_starts_per_second = reader.value(name, value, "10")
                }
                name @ "max_jobs" => host.max_jobs = reader.value(name, value, "5000"),
                name @ "defaults" => {
                    let origin = Origin::Defaults { path: path.into() };
                    host.defaults = Arc::new(shared_layer(reader, value, name, origin));
                }
                "web" => host.web = super::web::read(reader, value),
                "fleet" => host.fleet = super::fleet::read(reader, value),
                "metrics" => host.textfile = textfile(reader, value),
                "history" => host.history = retention(reader, value),
                "crontabs" => read_crontabs(reader, value, &mut host.crontabs),
                name @ ("job" | "override" | "pool" | "calendar" | "alert") => {
                    let help = "move it to a file in /etc/cronward/jobs.d";
                    reader.error(
                        key.span(),
                        format!("`{name}` does not belong here"),
                        Some(help.into()),
                    );
                }
                _ => reader.unknown_key(
                    &key,
                    [
                        "timezone",
                        "shutdown_timeout",
                        "max_running",
                        "max_starts_per_second",
                        "max_jobs",
                        "defaults",
                        "history",
                        "crontabs",
                        "metrics",
                        "web",
                        "fleet",
                    ],
                ),
            }
        }
        host
    })
}

fn retention(reader: &mut Reader<'_, '_>, table: Value<'_>) -> Retention {
    let mut history = Retention::default();
    for (key, value) in reader.entries(table, "history") {
        match key.get_ref().as_ref() {
            name @ "keep" => set(&mut history.keep, reader.value(name, value, "\"30d\"")),
            name @ "max_size" => set(&mut history.max_size, reader.value(name, value, "\"1GiB\"")),
            name @ "max_output" => set(
                &mut history.max_output,
                reader.value(name, value, "\"16MiB\""),
            ),
            _ => reader.unknown_key(&key, ["keep", "max_size", "max_output"]),
        }
    }
    history
}

fn read_crontabs(reader: &mut Reader<'_, '_>, table: Value<'_>, crontabs: &mut Crontabs) {
    for (key, value) in reader.entries(table, "crontabs") {
        match key.get_ref().as_ref() {
            name @ "enabled" => set(&mut crontabs.enabled, reader.value(name, value, "false")),
            name @ "dialect" => crontabs.dialect = reader.value(name, value, "\"cronie\""),
            _ => reader.unknown_key(&key, ["enabled", "dialect"]),
        }
    }
}

fn textfile(reader: &mut Reader<'_, '_>, table: Value<'_>) -> Option<PathBuf> {
    const EXAMPLE: &str = "\"/var/lib/prometheus/node-exporter/cronward.prom\"";
    let mut textfile = None;
    for (key, value) in reader.entries(table, "metrics") {
        match (key.get_ref().as_ref(), value.get_ref().as_str()) {
            ("textfile", Some(path)) if path.starts_with('/') && path.ends_with(".prom") => {
                textfile = Some(path.into())
            }
            ("textfile", _) => reader.bad_value(
                value.span(),
                "textfile",
                "expected a full path that ends in .prom",
                EXAMPLE,
            ),
            _ => reader.unknown_key(&key, ["textfile"]),
        }
    }
    textfile
}

fn set<T>(setting: &mut T, read: Option<T>) {
    if let Some(value) = read {
        *setting = value;
    }
}
