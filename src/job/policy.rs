//! The values of the keys through which a job looks after itself.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::values::{Command, choice, integer, read_with, string};
use super::{JobName, Outcome, check_name};
use crate::schedule::{Direction, Moment, Span, Timestamp, Zone};
use crate::text::nearest;

const MAX_DEPTH: i64 = 1000;
const MAX_METADATA: usize = 16 * 1024;

read_with! {
    Queue => Queue::read;
    Retry => Retry::read;
    Breaker => Breaker::read;
    After => After::read;
    Condition => Condition::read;
    Bound => Bound::read;
    Metadata => Metadata::read;
    Name => |value| string(value).and_then(|name| check_name(name).map(|()| Name(name.into())));
    Count => |value| integer(value, 1, i64::MAX).map(|count| Count(count as u64));
    CatchUp => |value| choice(value, &[("none", CatchUp::None), ("latest", CatchUp::Latest), ("all", CatchUp::All)]);
    OnResume => |value| choice(value, &[("skip", OnResume::Skip), ("latest", OnResume::Latest)]);
    OffCalendar => |value| choice(value, &[("skip", OffCalendar::Skip), ("next", OffCalendar::Next), ("previous", OffCalendar::Previous)]);
}

/// An inline table whose keys are known.
pub(super) struct Fields<'a>(&'a Map<String, Value>);

impl<'a> Fields<'a> {
    pub fn of(value: &'a Value, known: &[&str]) -> Result<Self, String> {
        let table = value.as_object().ok_or("expected a table in braces")?;
        let Some(unknown) = table.keys().find(|key| !known.contains(&key.as_str())) else {
            return Ok(Self(table));
        };
        Err(match nearest(unknown, known.iter().copied()) {
            Some(key) => format!("unknown key `{unknown}`; did you mean `{key}`?"),
            None => format!("unknown key `{unknown}`; there are {}", known.join(", ")),
        })
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.0
            .get(key)
            .map(read)
            .transpose()
            .map_err(|why| format!("in `{key}`: {why}"))
    }

    pub fn required<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Value) -> Result<T, String>,
    ) -> Result<T, String> {
        self.optional(key, read)?
            .ok_or_else(|| format!("it needs `{key}`"))
    }
}

pub(super) fn span(value: &Value) -> Result<Span, String> {
    value
        .as_str()
        .ok_or("expected a duration in quotes, with a unit")?
        .parse()
}

/// In thousandths, so that it can be compared and hashed.
fn ratio(value: &Value, min: f64, max: f64) -> Result<Ratio, String> {
    let number = value.as_f64().filter(|number| (min..=max).contains(number));
    number
        .map(|number| Ratio((number * 1000.0).round() as u32))
        .ok_or_else(|| format!("expected a number from {min} to {max}"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ratio(u32);

impl Ratio {
    pub fn get(self) -> f64 {
        f64::from(self.0) / 1000.0
    }
}

impl Serialize for Ratio {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.get())
    }
}

/// The name of a pool or calendar.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Name(pub std::sync::Arc<str>);

/// One or more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Count(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CatchUp {
    None,
    Latest,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnResume {
    Skip,
    Latest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OffCalendar {
    Skip,
    Next,
    Previous,
}

impl OffCalendar {
    pub fn direction(self) -> Option<Direction> {
        match self {
            Self::Skip => None,
            Self::Next => Some(Direction::Next),
            Self::Previous => Some(Direction::Previous),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Queue {
    pub depth: usize,
    pub ttl: Option<Span>,
}

impl Queue {
    pub(super) const USUAL: Self = Self {
        depth: 10,
        ttl: None,
    };

    fn read(value: &Value) -> Result<Self, String> {
        let fields = Fields::of(value, &["depth", "ttl"])?;
        let depth = fields.optional("depth", |depth| integer(depth, 1, MAX_DEPTH))?;
        Ok(Self {
            depth: depth.map_or(Self::USUAL.depth, |depth| depth as usize),
            ttl: fields.optional("ttl", span)?,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Retry {
    /// With the first; `None` is unlimited.
    #[serde(serialize_with = "or_unlimited")]
    pub attempts: Option<u32>,
    pub backoff: Backoff,
    pub delay: Span,
    pub max_delay: Span,
    pub factor: Ratio,
    pub jitter: Ratio,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Backoff {
    Exponential,
    Linear,
    Fixed,
}

fn or_unlimited<S: Serializer>(attempts: &Option<u32>, serializer: S) -> Result<S::Ok, S::Error> {
    attempts
        .map_or(Value::from("unlimited"), Value::from)
        .serialize(serializer)
}

impl Retry {
    fn read(value: &Value) -> Result<Self, String> {
        let fields = Fields::of(
            value,
            &[
                "attempts",
                "backoff",
                "delay",
                "max_delay",
                "factor",
                "jitter",
            ],
        )?;
        let attempts = fields.required("attempts", |attempts| {
            match choice(attempts, &[("unlimited", ())]) {
                Ok(()) => Ok(None),
                Err(_) => integer(attempts, 1, 1_000_000)
                    .map(|count| Some(count as u32))
                    .map_err(|why| why + ", or \"unlimited\""),
            }
        })?;
        let kinds = [
            ("exponential", Backoff::Exponential),
            ("linear", Backoff::Linear),
            ("fixed", Backoff::Fixed),
        ];
        let delay = fields.optional("delay", span)?.unwrap_or(Span::secs(2));
        let retry = Self {
            attempts,
            backoff: fields
                .optional("backoff", |backoff| choice(backoff, &kinds))?
                .unwrap_or(Backoff::Exponential),
            delay,
            max_delay: fields
                .optional("max_delay", span)?
                .unwrap_or(delay.max(Span::secs(300))),
            factor: fields
                .optional("factor", |factor| ratio(factor, 1.0, 1000.0))?
                .unwrap_or(Ratio(2000)),
            jitter: fields
                .optional("jitter", |jitter| ratio(jitter, 0.0, 1.0))?
                .unwrap_or(Ratio(100)),
        };
        match retry {
            _ if retry.max_delay < delay => {
                Err(format!("`max_delay` is below `delay`, which is {delay}"))
            }
            _ if attempts.is_none() && delay.0.is_zero() => {
                Err("unlimited attempts need a `delay` above zero".into())
            }
            _ => Ok(retry),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Breaker {
    pub failures: u32,
    pub cooldown: Span,
}

impl Breaker {
    fn read(value: &Value) -> Result<Self, String> {
        let fields = Fields::of(value, &["failures", "cooldown"])?;
        let failures =
            fields.required("failures", |failures| integer(failures, 1, 1_000_000))? as u32;
        Ok(Self {
            failures,
            cooldown: fields.required("cooldown", span)?,
        })
    }
}

/// The steps that have to end first, and how.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct After(pub BTreeMap<JobName, Ending>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Success,
    Failure,
    Skipped,
    Any,
}

impl Ending {
    pub fn is_met_by(self, outcome: Outcome) -> bool {
        match self {
            Self::Success => outcome == Outcome::Success,
            Self::Failure => outcome.is_failure(),
            Self::Skipped => outcome == Outcome::Skipped,
            Self::Any => true,
        }
    }
}

impl After {
    fn read(value: &Value) -> Result<Self, String> {
        let endings = [
            ("success", Ending::Success),
            ("failure", Ending::Failure),
            ("skipped", Ending::Skipped),
            ("any", Ending::Any),
        ];
        let step = |(name, ending): (&String, &Value)| {
            Ok((name.as_str().into(), choice(ending, &endings)?))
        };
        let table = value
            .as_object()
            .filter(|table| !table.is_empty())
            .ok_or("expected a table of jobs, each with how it has to end")?;
        table
            .iter()
            .map(step)
            .collect::<Result<_, String>>()
            .map(Self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Condition {
    pub command: Command,
    pub wait: Span,
    pub interval: Span,
}

impl Condition {
    fn read(value: &Value) -> Result<Self, String> {
        let fields = Fields::of(value, &["command", "wait", "interval"])?;
        let wait = fields.optional("wait", span)?.unwrap_or(Span::secs(0));
        let usual = Span::secs((wait.0.as_secs() / 20).clamp(1, 30));
        let interval = fields.optional("interval", span)?.unwrap_or(usual);
        if interval.0 < Duration::from_millis(100) {
            return Err("`interval` has to be 100ms or more".into());
        }
        Ok(Self {
            command: fields.required("command", Command::read)?,
            wait,
            interval,
        })
    }
}

/// A date and time, or a whole day.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(transparent)]
pub struct Bound {
    text: String,
    #[serde(skip)]
    moment: Moment,
}

impl Bound {
    fn read(value: &Value) -> Result<Self, String> {
        let text = string(value)?.trim();
        Ok(Self {
            moment: text.parse()?,
            text: text.into(),
        })
    }

    pub(super) fn is_local(&self) -> bool {
        matches!(self.moment, Moment::Local(_))
    }

    pub fn first(&self, zone: &Zone) -> Timestamp {
        self.moment.in_zone(zone)
    }

    pub fn last(&self, zone: &Zone) -> Timestamp {
        match self.moment {
            Moment::Local(day) if !self.text.contains(':') => {
                zone.instant(day + chrono::Days::new(1)) - Timestamp::TICK
            }
            moment => moment.in_zone(zone),
        }
    }
}

/// Any table.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Metadata(pub Map<String, Value>);

impl Metadata {
    fn read(value: &Value) -> Result<Self, String> {
        let table = value
            .as_object()
            .filter(|_| value.to_string().len() <= MAX_METADATA);
        table
            .cloned()
            .map(Self)
            .ok_or_else(|| "expected a table of at most 16 KiB".into())
    }
}
