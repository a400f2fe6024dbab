//! What jobs refer to by name: `[pool.N]`, `[calendar.N]` and `[alert.N]`.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde_json::Value as Json;

use super::AccountKind;
use super::reader::{Name, Reader, Value};
use crate::job::{Alert, AlertDraft, Count, check_name, one_or_many, string};
use crate::schedule::Calendar;

pub(super) const CALENDAR_KEYS: [(&str, &str); 6] = [
    ("weekdays", r#"["mon-fri"]"#),
    ("hours", r#"["22:00-06:00"]"#),
    ("include", r#"["2027-04-03"]"#),
    ("exclude", r#"["12-25", "2027-08-01..2027-08-14"]"#),
    ("exclude_ics", r#""/etc/cronward/holidays.ics""#),
    ("timezone", r#""Europe/Berlin""#),
];

/// Each has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Job,
    Pool,
    Calendar,
    Alert,
}

pub type Keys = Arc<serde_json::Map<String, Json>>;

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub name: Arc<str>,
    pub line: u32,
    pub body: Body,
    /// For a calendar, its table as written.
    pub keys: Option<Keys>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Pool(u64),
    /// With the holiday files that have yet to be added to it.
    Calendar(Arc<Calendar>, Vec<PathBuf>),
    Alert(Arc<Alert>),
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["job", "pool", "calendar", "alert"][*self as usize])
    }
}

impl Object {
    pub fn kind(&self) -> Kind {
        match self.body {
            Body::Pool(_) => Kind::Pool,
            Body::Calendar(..) => Kind::Calendar,
            Body::Alert(_) => Kind::Alert,
        }
    }
}

pub(super) type ReadBody = fn(&mut Reader<'_, '_>, &Name<'_>, Value<'_>) -> Option<Body>;

pub(super) fn objects(
    reader: &mut Reader<'_, '_>,
    tables: Value<'_>,
    kind: Kind,
    body: ReadBody,
) -> Vec<Object> {
    let entries = reader.entries(tables, &format!("{kind}.NAME"));
    let read = |(name, table): (Name<'_>, Value<'_>)| {
        if let Err(message) = check_name(name.get_ref()) {
            reader.error(name.span(), message, None);
        }
        let keys = (kind == Kind::Calendar)
            .then(|| Keys::deserialize(table.clone().into_deserializer()).unwrap_or_default());
        Some(Object {
            keys,
            body: body(reader, &name, table)?,
            name: name.get_ref().as_ref().into(),
            line: reader.line(&name.span()),
        })
    };
    entries.into_iter().filter_map(read).collect()
}

/// Hands each known key to `set`. Returns whether all were good.
fn each_key(
    reader: &mut Reader<'_, '_>,
    table: Value<'_>,
    kind: Kind,
    keys: &[(&str, &str)],
    mut set: impl FnMut(&mut Reader<'_, '_>, &str, &Json) -> Result<(), String>,
) -> bool {
    let mut is_good = true;
    for (name, value) in reader.entries(table, &format!("{kind}.NAME")) {
        let (span, known) = (
            value.span(),
            keys.iter().find(|(key, _)| key == name.get_ref()),
        );
        let Some((key, example)) = known else {
            reader.unknown_key(&name, keys.iter().map(|(key, _)| *key));
            is_good = false;
            continue;
        };
        let result = reader
            .value(key, value, example)
            .map(|value| set(reader, key, &value));
        is_good &= result.is_some_and(|result| {
            result
                .map_err(|why| reader.bad_value(span, key, &why, example))
                .is_ok()
        });
    }
    is_good
}

pub(super) fn pool(reader: &mut Reader<'_, '_>, name: &Name<'_>, table: Value<'_>) -> Option<Body> {
    let mut size = None;
    let is_good = each_key(
        reader,
        table,
        Kind::Pool,
        &[("size", "2")],
        |_, _, value| {
            let count = serde_json::from_value::<Count>(value.clone())
                .map_err(|_| "a pool needs at least 1 place, or no job could ever start")?;
            size = Some(count.0);
            Ok(())
        },
    );
    if is_good && size.is_none() {
        reader.error(
            name.span(),
            format!("pool `{}` has no `size`", name.get_ref()),
            Some("add a line such as: size = 2".into()),
        );
    }
    size.map(Body::Pool)
}

pub(super) fn calendar(
    reader: &mut Reader<'_, '_>,
    name: &Name<'_>,
    table: Value<'_>,
) -> Option<Body> {
    let (mut calendar, mut files) = (Calendar::default(), Vec::new());
    let is_good = each_key(
        reader,
        table,
        Kind::Calendar,
        &CALENDAR_KEYS,
        |reader, key, value| {
            if matches!(key, "weekdays" | "hours") && one_or_many(value).next().is_none() {
                return Err(
                    "an empty list would allow nothing; leave the key out to allow all".into(),
                );
            }
            one_or_many(value).map(string).try_for_each(|text| {
                let text = text?.trim();
                match key {
                    "weekdays" => calendar.add_weekdays(text)?,
                    "hours" => calendar.add_hours(text)?,
                    "include" => calendar.include.push(text.parse()?),
                    "exclude" => calendar.exclude.push(text.parse()?),
                    "exclude_ics" => files.push(reader.path.with_file_name(text)),
                    _ => calendar.zone = Some(reader.context.zones.get(text)?),
                }
                Ok(())
            })
        },
    );
    if is_good && !calendar.allows_some_day() {
        let help = "take something out of `exclude`, or add to `weekdays` or `include`";
        reader.error(
            name.span(),
            format!("calendar `{}` allows no day", name.get_ref()),
            Some(help.into()),
        );
    }
    Some(Body::Calendar(Arc::new(calendar), files))
}

pub(super) fn alert(
    reader: &mut Reader<'_, '_>,
    name: &Name<'_>,
    table: Value<'_>,
) -> Option<Body> {
    let mut draft = AlertDraft::default();
    each_key(reader, table, Kind::Alert, &Alert::KEYS, |_, key, value| {
        draft.set(key, value)
    })
    .then_some(())?;
    let alert = draft
        .finish(name.get_ref(), reader.path)
        .map_err(|why| {
            reader.error(
                name.span(),
                format!("bad alert `{}`: {why}", name.get_ref()),
                None,
            )
        })
        .ok()?;
    alert
        .user
        .iter()
        .for_each(|user| reader.check_account(name.span(), AccountKind::User, &user.0));
    Some(Body::Alert(Arc::new(alert)))
}
