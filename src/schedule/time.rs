//! Instants on the wall clock, and lengths of time as people write them.

use std::borrow::Cow;
use std::fmt;
use std::num::NonZeroU64;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use chrono::{DateTime, SecondsFormat, Utc};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const MICROS: i64 = 1_000_000;

/// An instant on the wall clock, in microseconds since the Unix epoch. RFC 3339 in JSON.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(NonZeroU64);

/// It is kept as its distance from `i64::MIN`, so that an `Option` of it takes no more room.
const BIAS: u64 = i64::MIN.cast_unsigned();

impl Default for Timestamp {
    fn default() -> Self {
        Self::from_micros(0)
    }
}

impl Timestamp {
    pub const MAX: Self = Self::from_micros(i64::MAX);
    pub const TICK: Duration = Duration::from_micros(1);

    pub const fn from_secs(secs: i64) -> Self {
        Self::from_micros(secs.saturating_mul(MICROS))
    }

    pub const fn from_micros(micros: i64) -> Self {
        match NonZeroU64::new(micros.cast_unsigned() ^ BIAS) {
            Some(distance) => Self(distance),
            None => Self(NonZeroU64::MIN),
        }
    }

    pub const fn micros(self) -> i64 {
        (self.0.get() ^ BIAS).cast_signed()
    }

    /// Whole seconds since the epoch, rounded down.
    pub const fn secs(self) -> i64 {
        self.micros().div_euclid(MICROS)
    }

    pub const fn whole_second(self) -> Self {
        Self::from_secs(self.secs())
    }

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(
            self.micros()
                .saturating_sub(earlier.micros())
                .max(0)
                .unsigned_abs(),
        )
    }

    pub fn utc(self) -> DateTime<Utc> {
        DateTime::from_timestamp_micros(self.micros()).unwrap_or(DateTime::<Utc>::MAX_UTC)
    }
}

fn micros(duration: Duration) -> i64 {
    duration.as_micros().try_into().unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self::from_micros(self.micros().saturating_add(micros(duration)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self::from_micros(self.micros().saturating_sub(micros(duration)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        Self::from_micros(time.duration_since(UNIX_EPOCH).map_or(0, micros))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + time.since(Timestamp::default())
    }
}

impl FromStr for Timestamp {
    type Err = chrono::ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        DateTime::parse_from_rfc3339(text).map(|time| Self::from_micros(time.timestamp_micros()))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.utc().to_rfc3339_opts(SecondsFormat::AutoSi, true))
    }
}

impl fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(|_| de::Error::custom("expected a time such as 2027-03-01T09:00:00Z"))
    }
}

impl JsonSchema for Timestamp {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Timestamp".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "date-time" })
    }
}

/// A length of time such as `90s` or `1h 30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

impl Span {
    const LONGEST: Duration = Duration::from_secs(36_500 * 86_400);

    pub const fn secs(secs: u64) -> Self {
        Self(Duration::from_secs(secs))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        for unit in text.split(|c: char| !c.is_alphabetic()) {
            let lower = unit.to_lowercase();
            if unit == "M" {
                return Err("`M` could be minutes or months; write `m` for minutes".into());
            }
            if lower.starts_with("mo") || lower.starts_with('y') {
                return Err("months and years vary in length; write days, such as `30d`".into());
            }
        }

        match humantime::parse_duration(&text.to_lowercase()) {
            Ok(duration) if duration <= Self::LONGEST => Ok(Self(duration)),
            Ok(_) | Err(humantime::DurationError::NumberOverflow) => {
                Err("a duration can be at most 36500d".into())
            }
            Err(_) if text.parse::<u64>().is_ok() => Err(format!(
                "`{text}` needs a unit, such as `{text}s` or `{text}m`"
            )),
            Err(_) => Err(format!(
                "`{text}` is not a duration; write a number and a unit (ms, s, m, h, d, w), such as `1h 30m`"
            )),
        }
    }
}

impl fmt::Display for Span {
    /// Stops at days, so that what is shown can be read back.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let days = self.0.as_secs() / 86_400;
        let rest = self.0 - Duration::from_secs(days * 86_400);
        match (days, humantime::format_duration(rest)) {
            (0, short) => short.fmt(f),
            _ if rest.is_zero() => write!(f, "{days}d"),
            (_, short) => write!(f, "{days}d {short}"),
        }
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_typed_and_back_as_shown() {
        for (text, secs) in [
            ("90s", 90),
            (" 1H 30m ", 5400),
            ("2 Days", 172_800),
            ("45d 1s", 3_888_001),
        ] {
            let span: Span = text.parse().unwrap();
            assert_eq!(span, Span::secs(secs), "{text}");
            assert_eq!(span.to_string().parse(), Ok(span));
        }
    }

    #[test]
    fn doubtful_durations_name_the_fix() {
        for (text, fix) in [
            ("5M", "`m`"),
            ("1month", "30d"),
            ("1y", "30d"),
            ("30", "`30s`"),
            ("99999w", "36500d"),
            ("soon", "unit"),
        ] {
            let error = text.parse::<Span>().unwrap_err();
            assert!(error.contains(fix), "{text}: {error}");
        }
    }
}
