//! Drop-in files, and their `[job.N]` and `[override.N]`.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::de::IntoDeserializer;

use super::objects::{self, Kind, Object, objects};
use super::reader::{self, Name, Reader, Value};
use super::{AccountKind, Context, Reading};
use crate::job::{
    Definition, Definitions, Diagnostic, KEYS, Key, Layer, MAX_NAME, Origin, Setting, check_name,
};
use crate::schedule::Schedule;
use crate::text::nearest;

#[derive(Debug, Default, PartialEq)]
pub struct JobFile {
    pub jobs: Arc<Definitions>,
    pub overrides: Vec<Arc<Layer>>,
    pub objects: Vec<Object>,
    /// For a crontab: what cronward does with it that cron did not.
    pub differences: Vec<Diagnostic>,
}

/// `defaults` may give what a job would otherwise lack.
pub fn read_job_file(
    path: &Path,
    bytes: &[u8],
    defaults: &Layer,
    context: &mut Context<'_>,
) -> Reading<JobFile> {
    reader::read(path, bytes, context, |reader, document| {
        let mut file = JobFile::default();
        for (key, value) in document {
            let misplaced = |help: &str| {
                (
                    format!("`{}` does not belong here", key.get_ref()),
                    Some(help.into()),
                )
            };
            let (message, help) = match key.get_ref().as_ref() {
                "job" => {
                    file.jobs = Arc::new(Definitions::pack(&jobs(reader, value, defaults)));
                    continue;
                }
                "override" => {
                    file.overrides = overrides(reader, value);
                    continue;
                }
                name @ ("pool" | "calendar" | "alert") => {
                    let (kind, body): (_, objects::ReadBody) = match name {
                        "pool" => (Kind::Pool, objects::pool),
                        "calendar" => (Kind::Calendar, objects::calendar),
                        _ => (Kind::Alert, objects::alert),
                    };
                    if value.get_ref().is_table() {
                        file.objects.extend(objects(reader, value, kind, body));
                        continue;
                    }
                    misplaced("put a line [job.NAME] above it")
                }
                "fleet" if !value.get_ref().is_table() => {
                    misplaced("put a line [job.NAME] above it")
                }
                "defaults" | "history" | "crontabs" | "metrics" | "web" | "fleet" => {
                    misplaced("move it to /etc/cronward/cronward.toml")
                }
                name if KEYS.iter().any(|known| known.name == name) => {
                    misplaced("put a line [job.NAME] above it")
                }
                _ => {
                    reader.unknown_key(&key, ["job", "override", "pool", "calendar", "alert"]);
                    continue;
                }
            };
            reader.error(key.span(), message, help);
        }
        file
    })
}

pub(super) fn jobs(
    reader: &mut Reader<'_, '_>,
    tables: Value<'_>,
    defaults: &Layer,
) -> Vec<Definition> {
    let entries = reader.entries(tables, "job.NAME");
    let mut shared = HashSet::<Arc<Layer>>::new();
    let define = |(name, table): (Name<'_>, Value<'_>)| {
        if let Err(message) = check_name(name.get_ref()) {
            reader.error(name.span(), message, None);
        }
        let is_step = table
            .get_ref()
            .get("after")
            .is_some_and(|after| after.get_ref().is_table());
        let has_worker = table.get_ref().get("worker").is_some() || defaults.gives("worker");
        for key in &KEYS[usize::from(is_step)..2 - usize::from(has_worker)] {
            require(reader, &name, &table, key, defaults);
        }

        let seed = reader.context.host.seed(name.get_ref());
        let (mut layer, schedule) = keys(reader, table, "job.NAME", seed);
        let command = layer.command.take();
        layer.in_definition.extend(
            schedule
                .as_ref()
                .map(|_| "schedule")
                .into_iter()
                .chain(command.as_ref().map(|_| "command")),
        );
        let layer = shared
            .get(&layer)
            .cloned()
            .unwrap_or_else(|| Arc::new(layer));
        shared.insert(Arc::clone(&layer));
        let line = reader.line(&name.span());
        Definition {
            name: name.get_ref().as_ref().into(),
            line,
            schedule,
            command,
            layer,
        }
    };
    entries.into_iter().map(define).collect()
}

fn require(
    reader: &mut Reader<'_, '_>,
    name: &Name<'_>,
    table: &Value<'_>,
    key: &Key,
    defaults: &Layer,
) {
    let Some(table) = table.get_ref().as_table() else {
        return;
    };
    // A misspelt or garbled key has its own message.
    let meant = |typed: &Name<'_>| nearest(typed.get_ref(), KEYS.iter().map(|key| key.name));
    let misspelt = || table.keys().any(|typed| meant(typed) == Some(key.name));
    if table.contains_key(key.name)
        || defaults.gives(key.name)
        || reader.has_syntax_errors()
        || misspelt()
    {
        return;
    }
    let message = format!("job `{}` has no `{}`", name.get_ref(), key.name);
    reader.error(
        name.span(),
        message,
        Some(format!(
            "add a line such as: {} = {}",
            key.name, key.example
        )),
    );
}

fn overrides(reader: &mut Reader<'_, '_>, tables: Value<'_>) -> Vec<Arc<Layer>> {
    let entries = reader.entries(tables, "override.NAME");
    let read = |(pattern, table): (Name<'_>, Value<'_>)| {
        if pattern.get_ref().len() > 2 * MAX_NAME {
            reader.error(pattern.span(), "this pattern is longer than any name", None);
        }
        let line = reader.line(&pattern.span());
        let origin = Origin::Override {
            pattern: pattern.get_ref().to_string(),
            path: reader.path.into(),
            line,
        };
        Arc::new(shared_layer(reader, table, "override.NAME", origin))
    };
    entries.into_iter().map(read).collect()
}

/// Reads a table whose keys apply to many jobs.
pub(super) fn shared_layer(
    reader: &mut Reader<'_, '_>,
    table: Value<'_>,
    header: &str,
    origin: Origin,
) -> Layer {
    let (layer, schedule) = keys(reader, table, header, 0);
    let schedule = schedule.map(|schedule| schedule.expressions().map(String::from).collect());
    Layer {
        origin,
        schedule,
        ..layer
    }
}

fn keys(
    reader: &mut Reader<'_, '_>,
    table: Value<'_>,
    header: &str,
    seed: u64,
) -> (Layer, Option<Schedule>) {
    let (mut layer, mut schedule) = (Layer::default(), None);
    for (name, value) in reader.entries(table, header) {
        match KEYS.iter().find(|key| key.name == name.get_ref()) {
            Some(key) if key.name == "schedule" => {
                schedule = read_schedule(reader, key, &value, seed)
            }
            Some(key) if key.name == "command" => {
                layer.command = reader.value(key.name, value, key.example)
            }
            Some(key) => layer.settings.extend(read_setting(reader, key, value)),
            None if value.get_ref().get("command").is_some() => {
                let help = "a name with a dot needs quotes, as in [job.\"db.backup\"]";
                reader.error(
                    name.span(),
                    format!("unknown key `{}`", name.get_ref()),
                    Some(help.into()),
                );
            }
            None => reader.unknown_key(&name, KEYS.iter().map(|key| key.name)),
        }
    }
    (layer, schedule)
}

fn read_schedule(
    reader: &mut Reader<'_, '_>,
    key: &Key,
    value: &Value<'_>,
    seed: u64,
) -> Option<Schedule> {
    let items: &[Value<'_>] = value
        .get_ref()
        .as_array()
        .map_or(std::slice::from_ref(value), |array| array);
    let Some(texts) = items
        .iter()
        .map(|item| item.get_ref().as_str())
        .collect::<Option<Vec<_>>>()
    else {
        reader.bad_value(
            value.span(),
            key.name,
            "expected a string or an array of strings",
            key.example,
        );
        return None;
    };
    let schedule = Schedule::parse(&texts, seed, reader.context.zones);
    schedule
        .map_err(|(index, message)| {
            reader.error(items.get(index).unwrap_or(value).span(), message, None)
        })
        .ok()
}

fn read_setting(reader: &mut Reader<'_, '_>, key: &Key, value: Value<'_>) -> Option<Setting> {
    let (span, is_false) = (value.span(), value.get_ref().as_bool() == Some(false));
    match Setting::read(key.name, value.into_deserializer())? {
        Ok(setting) => {
            check_against_host(reader, span, &setting);
            Some(setting)
        }
        Err(_) if is_false => Setting::cleared(key.name),
        Err(error) => {
            reader.bad_value(span, key.name, error.message(), key.example);
            None
        }
    }
}

fn check_against_host(reader: &mut Reader<'_, '_>, span: Range<usize>, setting: &Setting) {
    match setting {
        Setting::Timezone(Some(name)) => reader.check_zone(span, name),
        Setting::User(Some(user)) => reader.check_account(span, AccountKind::User, &user.0),
        Setting::Group(Some(group)) => reader.check_account(span, AccountKind::Group, &group.0),
        _ => {}
    }
}
