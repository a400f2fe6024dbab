//! What a job may use of the machine: priorities, limits and sizes.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::values::{integer, read_with, string};
use crate::schedule::Span;
use crate::text::nearest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Nice(pub i32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum IoClass {
    Realtime(u8),
    BestEffort(u8),
    Idle,
}

impl FromStr for IoClass {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase().replace('_', "-");
        let (class, level) = text.split_once(':').unwrap_or((&text, "4"));
        match (class, level.parse()) {
            ("realtime", Ok(level @ 0..=7)) => Ok(Self::Realtime(level)),
            ("best-effort", Ok(level @ 0..=7)) => Ok(Self::BestEffort(level)),
            _ if text == "idle" => Ok(Self::Idle),
            _ => Err("expected \"idle\", or \"best-effort\" or \"realtime\" with an optional level from :0 to :7".into()),
        }
    }
}

impl Serialize for IoClass {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Realtime(level) => serializer.collect_str(&format_args!("realtime:{level}")),
            Self::BestEffort(level) => serializer.collect_str(&format_args!("best-effort:{level}")),
            Self::Idle => serializer.serialize_str("idle"),
        }
    }
}

pub const LIMIT_NAMES: [&str; 16] = [
    "as",
    "core",
    "cpu",
    "data",
    "fsize",
    "locks",
    "memlock",
    "msgqueue",
    "nice",
    "nofile",
    "nproc",
    "rss",
    "rtprio",
    "rttime",
    "sigpending",
    "stack",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Limits(pub BTreeMap<&'static str, Limit>);

/// `u64::MAX` is unlimited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Limit {
    pub soft: u64,
    pub hard: u64,
}

impl Limits {
    fn read(value: &Value) -> Result<Self, String> {
        let limit = |(typed, value): (&String, &Value)| {
            let name = LIMIT_NAMES
                .into_iter()
                .find(|name| name.eq_ignore_ascii_case(typed));
            let name = name.ok_or_else(|| match nearest(typed, LIMIT_NAMES) {
                Some(name) => format!("unknown limit `{typed}`; did you mean `{name}`?"),
                None => format!(
                    "unknown limit `{typed}`; there are {}",
                    LIMIT_NAMES.join(", ")
                ),
            })?;
            let text = value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_lowercase);
            let (soft, hard) = text.split_once(':').unwrap_or((&text, &text));
            match (amount(name, soft.trim()), amount(name, hard.trim())) {
                (Some(soft), Some(hard)) if soft <= hard => Ok((name, Limit { soft, hard })),
                (Some(_), Some(_)) => {
                    Err(format!("the soft limit of {name} is above its hard limit"))
                }
                _ => Err(format!(
                    "`{text}` is no limit for {name}; write a number, \"unlimited\" or \"SOFT:HARD\""
                )),
            }
        };
        let table = value.as_object().ok_or("expected a table of limits")?;
        table.iter().map(limit).collect::<Result<_, _>>().map(Self)
    }
}

fn amount(limit: &str, text: &str) -> Option<u64> {
    match (limit, text) {
        (_, "unlimited" | "infinity") => Some(u64::MAX),
        ("as" | "core" | "data" | "fsize" | "memlock" | "msgqueue" | "rss" | "stack", _) => {
            text.parse().ok().map(|Size(bytes)| bytes)
        }
        ("cpu", _) => text
            .parse()
            .ok()
            .or_else(|| Some(text.parse::<Span>().ok()?.0.as_secs())),
        _ => text.parse().ok(),
    }
}

impl Serialize for Limit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let shown = |amount: u64| {
            if amount == u64::MAX {
                "unlimited".into()
            } else {
                amount.to_string()
            }
        };
        match *self {
            Self { soft, hard } if soft != hard => {
                serializer.collect_str(&format_args!("{}:{}", shown(soft), shown(hard)))
            }
            Self { soft: u64::MAX, .. } => serializer.serialize_str("unlimited"),
            Self { soft, .. } => serializer.serialize_u64(soft),
        }
    }
}

/// A number of bytes. A bare `K`, `M` or `G` counts in powers of 1024, as in systemd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd)]
pub struct Size(pub u64);

read_with! {
    Nice => |value| integer(value, -20, 19).map(|nice| Nice(nice as i32));
    IoClass => |value| string(value)?.parse();
    Limits => Limits::read;
    Size => |value| value.as_str().map_or_else(|| value.to_string().parse(), str::parse);
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let binary = if text
            .trim()
            .ends_with(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T'])
        {
            "iB"
        } else {
            ""
        };
        let size = format!("{}{binary}", text.trim()).parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.0))
            .map_err(|_| format!("`{text}` is not a size; write it like `16MiB`"))
    }
}
