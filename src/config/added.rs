//! What is stored through the socket: one `[job.N]` and whether it goes after its last run, or one `[calendar.N]`.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::objects::{self, Body, Kind, objects};
use super::{Context, JobFile, Reading, jobs, reader};
use crate::job::{Account, After, Definition, Definitions, JobName, Layer, Setting};

/// With these, a user's job can do nothing that their crontab could not.
const USER_KEYS: &str = "schedule command shell env env_files directory umask stdin timezone timeout kill_after success_codes \
    skip_codes overlap queue grace catch_up spread retry breaker dead_letter after condition not_before not_after max_runs \
    enabled paused on_resume late_after history wrapper description tags metadata";

/// The text to store.
pub fn write_added(
    name: &str,
    settings: &Map<String, Value>,
    is_transient: bool,
) -> Result<String, String> {
    toml::to_string(&json!({ "transient": is_transient, "job": { name: settings } })).map_err(
        |error| format!("the settings hold null, or something else that TOML cannot: {error}"),
    )
}

/// The keys in a text that [`write_added`] has made.
pub fn keys_of_added(text: &str) -> Option<Map<String, Value>> {
    toml::from_str::<Value>(text).ok()?["job"]
        .as_object()?
        .values()
        .next()?
        .as_object()
        .cloned()
}

pub fn write_calendar(name: &str, settings: &Map<String, Value>) -> Result<String, String> {
    toml::to_string(&json!({ "calendar": { name: settings } })).map_err(|error| {
        format!("the settings hold null, or something else that TOML cannot: {error}")
    })
}

pub fn read_calendar(path: &Path, bytes: &[u8], context: &mut Context<'_>) -> Reading<JobFile> {
    reader::read(path, bytes, context, |reader, mut document| {
        let read = |tables| objects(reader, tables, Kind::Calendar, objects::calendar);
        let objects = document.remove("calendar").map(read).unwrap_or_default();
        if objects
            .iter()
            .any(|object| matches!(&object.body, Body::Calendar(_, files) if !files.is_empty()))
        {
            reader.error(
                0..0,
                "only a calendar in a file may have `exclude_ics`",
                Some("list the days in `exclude`".into()),
            );
        }
        JobFile {
            objects,
            ..JobFile::default()
        }
    })
}

/// What a job that `user` adds as `name` is called.
pub fn added_name(user: Option<&str>, name: &str) -> JobName {
    match user.map(|user| format!("user/{user}/")) {
        Some(prefix) if !name.starts_with(&prefix) => (prefix + name).into(),
        _ => name.into(),
    }
}

/// `user` is `None` for one that root has added.
pub fn read_added(
    path: &Path,
    bytes: &[u8],
    user: Option<&str>,
    defaults: &Layer,
    context: &mut Context<'_>,
) -> Reading<JobFile> {
    reader::read(path, bytes, context, |reader, mut document| {
        let is_transient = document
            .get("transient")
            .and_then(|value| value.get_ref().as_bool())
            == Some(true);
        let Some(tables) = document.remove("job") else {
            return JobFile::default();
        };

        let keys = tables
            .get_ref()
            .as_table()
            .into_iter()
            .flat_map(|jobs| jobs.values())
            .filter_map(|job| job.get_ref().as_table())
            .flat_map(|job| job.keys());
        let is_roots = |key: &str| {
            Setting::cleared(key).is_some()
                && !USER_KEYS.split_whitespace().any(|allowed| allowed == key)
        };
        for key in keys.filter(|key| user.is_some() && is_roots(key.get_ref())) {
            reader.error(
                key.span(),
                format!("only root may set `{}`", key.get_ref()),
                None,
            );
        }

        let no_defaults = Layer::default();
        let own = |job: Definition| {
            let mut layer = Layer {
                is_transient,
                ..Layer::clone(&job.layer)
            };
            for setting in &mut layer.settings {
                if let Setting::After(After(steps)) = setting {
                    *steps = steps
                        .iter()
                        .map(|(step, ending)| (added_name(user, step), *ending))
                        .collect();
                }
            }
            layer.settings.extend(user.into_iter().flat_map(|user| {
                [
                    Setting::User(Some(Account(user.into()))),
                    Setting::Pam(true),
                ]
            }));
            Definition {
                name: added_name(user, &job.name),
                layer: Arc::new(layer),
                ..job
            }
        };
        let jobs = jobs::jobs(
            reader,
            tables,
            if user.is_some() {
                &no_defaults
            } else {
                defaults
            },
        );
        JobFile {
            jobs: Arc::new(Definitions::pack(&Vec::from_iter(
                jobs.into_iter().map(own),
            ))),
            ..JobFile::default()
        }
    })
}
