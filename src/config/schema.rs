//! JSON Schemas for editors, made from the keys' declarations and from what their readers accept.

use serde_json::{Map, Value, json};

use super::objects::CALENDAR_KEYS;
use crate::job::{Alert, KEYS, Key, Setting, Settings};

/// Each with its table, an example and its meaning.
pub const HOST_KEYS: [(&str, &str, &str, &str); 26] = [
    (
        "",
        "timezone",
        r#""Europe/Berlin""#,
        "The zone of jobs that name none. Without it, the host's.",
    ),
    (
        "",
        "shutdown_timeout",
        r#""30s""#,
        "How long a stopping daemon waits for running jobs. The default is 30s.",
    ),
    (
        "",
        "max_running",
        "64",
        "How many runs go at once. Without it, any number.",
    ),
    (
        "",
        "max_starts_per_second",
        "20",
        "How many runs start in a second. Without it, any number.",
    ),
    (
        "",
        "max_jobs",
        "5000",
        "How many jobs are loaded. Without it, any number.",
    ),
    (
        "history",
        "keep",
        r#""30d""#,
        "How long rows and output are kept. The default is 30d.",
    ),
    (
        "history",
        "max_size",
        r#""1GiB""#,
        "The most that the history and all output take. The default is 1GiB.",
    ),
    (
        "history",
        "max_output",
        r#""16MiB""#,
        "Past this much output, a run keeps the start and the end. The default is 16MiB.",
    ),
    (
        "crontabs",
        "enabled",
        "true",
        "Whether to run /etc/crontab, /etc/cron.d and the users' tables. The default is true.",
    ),
    (
        "crontabs",
        "dialect",
        r#""debian""#,
        "`debian` or `cronie`. Without it, that of the cron which the package replaces.",
    ),
    (
        "metrics",
        "textfile",
        r#""/var/lib/prometheus/node-exporter/cronward.prom""#,
        "Where to keep the metrics for node_exporter. Without it, nowhere.",
    ),
    (
        "web",
        "listen",
        r#""127.0.0.1:9417""#,
        "Where cronward-web listens. The default is 127.0.0.1:9417.",
    ),
    (
        "web",
        "url",
        r#""https://ops.example.com/cron""#,
        "Where browsers reach it, if that is a proxy or another name.",
    ),
    (
        "web",
        "certificate",
        r#""/etc/cronward/web.crt""#,
        "A chain in PEM. With it, cronward-web speaks TLS.",
    ),
    (
        "web",
        "key",
        r#""/etc/cronward/web.key""#,
        "Its key in PEM, which the user cronward-web has to be able to read.",
    ),
    (
        "fleet",
        "servers",
        r#"["nats1.example.com", "nats2.example.com:4222"]"#,
        "The NATS servers through which fleet jobs are shared.",
    ),
    (
        "fleet",
        "name",
        r#""web-3""#,
        "What the other hosts know this one as. Without it, its host name.",
    ),
    (
        "fleet",
        "user",
        r#""cronward-fleet""#,
        "Whom cronward-fleet runs as. The default is cronward-fleet.",
    ),
    (
        "fleet",
        "tls",
        "true",
        "Whether servers have to speak TLS. Without it, unless all are on this host.",
    ),
    (
        "fleet",
        "ca",
        r#""/etc/cronward/nats-ca.crt""#,
        "The certificates in PEM that servers are checked against. Without it, the system's.",
    ),
    (
        "fleet",
        "certificate",
        r#""/etc/cronward/nats.crt""#,
        "A client certificate in PEM.",
    ),
    (
        "fleet",
        "key",
        r#""/etc/cronward/nats.key""#,
        "Its key in PEM.",
    ),
    (
        "fleet",
        "credentials",
        r#""/etc/cronward/nats.creds""#,
        "A NATS credentials file.",
    ),
    ("fleet", "login", r#""cronward""#, "A NATS user."),
    (
        "fleet",
        "password_file",
        r#""/etc/cronward/nats.password""#,
        "The file with that user's password.",
    ),
    (
        "fleet",
        "allow_old_cluster",
        "true",
        "Whether to use a cluster older than NATS 2.10, which can lose a claim when a server fails. The default is false.",
    ),
];

fn example(toml: &str) -> Value {
    json!(toml.parse::<toml::Value>().ok())
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
        Value::String(_) | Value::Null => "string",
    }
}

fn table(properties: impl IntoIterator<Item = (impl Into<String>, Value)>) -> Value {
    let properties: Map<_, _> = properties
        .into_iter()
        .map(|(name, schema)| (name.into(), schema))
        .collect();
    json!({ "type": "object", "additionalProperties": false, "properties": properties })
}

fn job_key(key: &Key, defaults: &[(&str, Value)]) -> Value {
    let accepts = |value: &Value| {
        Setting::read(key.name, value)
            .map_or(value.is_string() || value.is_array(), |read| read.is_ok())
    };
    let own = example(key.example);
    let others = [
        own[0].clone(),
        json!([own]),
        json!("/a"),
        json!(["a"]),
        json!(1),
    ];
    let mut types: Vec<&str> = others
        .iter()
        .filter(|value| !value.is_null() && accepts(value))
        .chain([&own])
        .map(type_of)
        .collect();
    // `false` clears a key.
    types.extend(Setting::cleared(key.name).map(|_| "boolean"));
    types.sort_unstable();
    types.dedup();

    let is_choice = own.is_string() && !accepts(&json!("a")) && !accepts(&json!("/a"));
    let choices = key
        .meaning
        .split('`')
        .skip(1)
        .step_by(2)
        .map(Value::from)
        .filter(|word| is_choice && *word != own && accepts(word));
    let mut schema = json!({ "description": key.meaning, "type": types, "examples": choices.chain([own.clone()]).collect::<Vec<_>>() });
    if let Some((_, default)) = defaults.iter().find(|(name, value)| {
        *name == key.name && !value.is_object() && accepts(value) && !value.is_null()
    }) {
        schema["default"] = default.clone();
    }
    schema
}

/// That of `cronward.toml`, or else of a job file.
pub fn schema(of_host: bool) -> Value {
    let (defaults, keys) = (
        Settings::default().values(),
        json!({ "$ref": "#/definitions/keys" }),
    );
    let named = |each: Value| json!({ "type": "object", "additionalProperties": each });
    let objects = |keys: &[(&str, &str)]| {
        named(table(keys.iter().map(|(name, like)| {
            (*name, json!({ "examples": [example(like)] }))
        })))
    };
    let host = |within: &'static str| {
        let keys = HOST_KEYS.iter().filter(move |(table, ..)| *table == within);
        keys.map(|(_, name, like, meaning)| {
            (
                *name,
                json!({ "description": meaning, "examples": [example(like)] }),
            )
        })
    };

    let mut schema = match of_host {
        true => table(
            host("")
                .chain(
                    ["history", "crontabs", "metrics", "web", "fleet"]
                        .map(|name| (name, table(host(name)))),
                )
                .chain([("defaults", keys)]),
        ),
        false => table([
            ("job", named(keys.clone())),
            ("override", named(keys)),
            ("pool", objects(&[("size", "2")])),
            ("calendar", objects(&CALENDAR_KEYS)),
            ("alert", objects(&Alert::KEYS)),
        ]),
    };
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = if of_host {
        "cronward host settings"
    } else {
        "cronward job file"
    }
    .into();
    schema["definitions"] =
        json!({ "keys": table(KEYS.iter().map(|key| (key.name, job_key(key, &defaults)))) });
    schema
}
