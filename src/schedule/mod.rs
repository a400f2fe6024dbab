//! Expressions and zones: when is a job due next?

mod calendar;
mod clock;
mod describe;
mod fields;
mod ics;
mod moving;
mod pattern;
#[cfg(test)]
mod tests;
mod time;
mod timeline;
mod words;
mod zone;

use std::time::Duration;

use arcstr::Substr;
use chrono::NaiveDateTime;
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use calendar::{Calendar, Dates, Direction, MAX_GAPS};
pub use clock::{Clock, roughly};
pub use fields::{Field, nickname};
pub use ics::holidays;
pub use moving::Moves;
pub use pattern::Pattern;
pub use time::{Span, Timestamp};
pub use timeline::Timeline;
pub use zone::{UnknownZone, Zone, Zones};

/// The longest expression, in bytes.
pub const MAX_EXPRESSION: usize = 1024;
/// The most expressions in one schedule.
pub const MAX_EXPRESSIONS: usize = 1000;

/// One or more expressions. An instant that several of them name is one due time.
#[derive(Clone, Debug, PartialEq)]
pub struct Schedule {
    /// The expressions as written, one to a line.
    text: Substr,
    rules: Rules,
}

/// Most schedules are one form and nothing else, and those need no allocation.
#[derive(Clone, Debug, PartialEq)]
enum Rules {
    Plain(Form),
    Full {
        /// Each with the zone of its `CRON_TZ=` prefix, which beats the job's.
        forms: Box<[(Form, Option<Zone>)]>,
        /// Seconds by which patterns are due after the times that they name.
        delay: u32,
    },
}

#[derive(Clone, Copy)]
struct Rule<'a> {
    form: &'a Form,
    zone: Option<&'a Zone>,
}

impl Rules {
    fn new(mut forms: Vec<(Form, Option<Zone>)>, delay: u32) -> Self {
        match (&forms[..], delay) {
            ([(_, None)], 0) => Self::Plain(forms.remove(0).0),
            _ => Self::Full {
                forms: forms.into(),
                delay,
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Cron(Pattern),
    Every(Duration),
    After(Duration),
    At(Moment),
    Reboot,
    Manual,
}

/// A date and time as typed: with an offset, or to be read in some zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Moment {
    Instant(Timestamp),
    Local(NaiveDateTime),
}

impl Moment {
    pub fn in_zone(self, zone: &Zone) -> Timestamp {
        match self {
            Self::Instant(instant) => instant,
            Self::Local(reading) => zone.instant(reading),
        }
    }
}

impl std::str::FromStr for Moment {
    type Err = String;

    /// RFC 3339, where the offset, the seconds or the whole time of day may be left out.
    fn from_str(typed: &str) -> Result<Self, String> {
        let text = typed.trim().to_ascii_uppercase().replacen(' ', "T", 1);
        let text = if text.contains('T') {
            text
        } else {
            text + "T00:00"
        };
        let moment = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"]
            .into_iter()
            .find_map(|format| {
                match chrono::DateTime::parse_from_str(&text, &format!("{format}%#z")) {
                    Ok(time) => time.to_rfc3339().parse().ok().map(Self::Instant),
                    Err(_) => NaiveDateTime::parse_from_str(&text, format)
                        .ok()
                        .map(Self::Local),
                }
            });
        moment.ok_or_else(|| {
            format!("`{typed}` is not a date and time; write it like 2027-03-01T09:00")
        })
    }
}

impl Schedule {
    /// `seed` decides what `H` stands for. An error comes with the index of its expression.
    pub fn parse(
        expressions: &[impl AsRef<str>],
        seed: u64,
        zones: &mut Zones,
    ) -> Result<Self, (usize, String)> {
        if !(1..=MAX_EXPRESSIONS).contains(&expressions.len()) {
            return Err((
                0,
                format!("give 1 to {MAX_EXPRESSIONS} schedules; `@manual` is never due"),
            ));
        }

        let (mut lines, mut rules) = (Vec::new(), Vec::new());
        for (index, expression) in expressions.iter().enumerate() {
            if expression.as_ref().len() > MAX_EXPRESSION {
                return Err((
                    index,
                    format!("a schedule can be at most {MAX_EXPRESSION} bytes long"),
                ));
            }
            let line = expression
                .as_ref()
                .split_whitespace()
                .collect::<Vec<_>>()
                .join(" ");
            let (zone, rest) = zone_prefix(&line, zones).map_err(|error| (index, error))?;
            let forms = forms(rest, seed).map_err(|error| (index, error))?;
            rules.extend(forms.into_iter().map(|form| (form, zone.clone())));
            lines.push(line);
        }
        Ok(Self {
            text: lines.join("\n").into(),
            rules: Rules::new(rules, 0),
        })
    }

    /// A schedule that has been read by another grammar.
    pub fn of(text: &str, form: Form, delay: u32) -> Self {
        Self {
            text: text.into(),
            rules: Rules::new(vec![(form, None)], delay),
        }
    }

    fn rules(&self) -> impl Iterator<Item = Rule<'_>> {
        let (plain, full) = match &self.rules {
            Rules::Plain(form) => (Some(Rule { form, zone: None }), &[][..]),
            Rules::Full { forms, .. } => (None, &forms[..]),
        };
        plain
            .into_iter()
            .chain(full.iter().map(|(form, zone)| Rule {
                form,
                zone: zone.as_ref(),
            }))
    }

    fn delay(&self) -> u32 {
        match self.rules {
            Rules::Plain(_) => 0,
            Rules::Full { delay, .. } => delay,
        }
    }

    pub fn forms(&self) -> impl Iterator<Item = &Form> {
        self.rules().map(|rule| rule.form)
    }

    /// The expressions, one to a line.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// A copy that keeps its text in `equal`.
    pub fn with_text(&self, equal: Substr) -> Self {
        Self {
            text: equal,
            rules: self.rules.clone(),
        }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &str> {
        self.text.lines()
    }

    /// Changes when the same text names other times, as `H` does on another host.
    pub fn fingerprint(&self, seed: u64) -> u64 {
        self.rules()
            .fold(seed ^ u64::from(self.delay()), |hash, rule| {
                let Form::Cron(pattern) = &rule.form else {
                    return hash;
                };
                let sets = [
                    pattern.seconds,
                    pattern.minutes,
                    pattern.hours.into(),
                    pattern.days.into(),
                    pattern.months.into(),
                    pattern.weekdays.into(),
                ];
                xxh3_64_with_seed(sets.map(u64::to_le_bytes).as_flattened(), hash)
            })
    }

    pub fn runs_at_boot(&self) -> bool {
        self.forms().any(|form| *form == Form::Reboot)
    }

    /// Whether it names an hour or a day, and no zone for that.
    pub fn depends_on_zone(&self) -> bool {
        let mut zoneless = self.rules().filter(|rule| rule.zone.is_none());
        zoneless.any(|rule| match rule.form {
            Form::Cron(pattern) => !pattern.is_the_same_each_hour(),
            form => matches!(form, Form::At(Moment::Local(_))),
        })
    }

    /// Whether the end of a run moves the next due time.
    pub fn follows_runs(&self) -> bool {
        self.rules().any(|rule| matches!(rule.form, Form::After(_)))
    }

    /// A copy whose `CRON_TZ=` zones are those that `zones` has now; `None` if it names no zone.
    pub fn with_current_zones(&self, zones: &mut Zones) -> Option<Self> {
        self.own_zone()?;
        let mut current = |zone: &Zone| zones.find(zone.name()).unwrap_or_else(|| zone.clone());
        let forms = self
            .rules()
            .map(|rule| (rule.form.clone(), rule.zone.map(&mut current)));
        Some(Self {
            text: self.text.clone(),
            rules: Rules::new(forms.collect(), self.delay()),
        })
    }

    /// The zone of the first `CRON_TZ=` prefix.
    pub fn own_zone(&self) -> Option<&Zone> {
        self.rules().find_map(|rule| rule.zone)
    }

    /// The schedule in English.
    pub fn describe(&self) -> String {
        let describe = |rule: Rule<'_>| {
            let words = match &rule.form {
                Form::Cron(pattern) => describe::describe(pattern),
                Form::Every(period) => format!(
                    "every {}, counted from when the job is first loaded",
                    Span(*period)
                ),
                Form::After(pause) => format!("{} after the end of the last run", Span(*pause)),
                Form::At(Moment::Instant(instant)) => format!("once, at {instant}"),
                Form::At(Moment::Local(reading)) => format!("once, at {reading}"),
                Form::Reboot => "once per boot".into(),
                Form::Manual => "only when triggered".into(),
            };
            match &rule.zone {
                Some(zone) => format!("{words} ({})", zone.name()),
                None => words,
            }
        };
        let words = self.rules().map(describe).collect::<Vec<_>>().join("; ");
        if self.delay() == 0 {
            words
        } else {
            format!(
                "{} after the time: {words}",
                Span::secs(self.delay().into())
            )
        }
    }
}

fn zone_prefix<'a>(line: &'a str, zones: &mut Zones) -> Result<(Option<Zone>, &'a str), String> {
    let (first, rest) = line.split_once(' ').unwrap_or((line, ""));
    match first.split_once('=') {
        Some((key, name))
            if key.eq_ignore_ascii_case("CRON_TZ") || key.eq_ignore_ascii_case("TZ") =>
        {
            Ok((Some(zones.get(name)?), rest))
        }
        _ => Ok((None, line)),
    }
}

fn forms(text: &str, seed: u64) -> Result<Vec<Form>, String> {
    let (word, rest) = text.split_once(' ').unwrap_or((text, ""));
    let form = match (word.to_ascii_lowercase().as_str(), rest) {
        ("every", _) => return words::parse(&rest.to_ascii_lowercase()),
        ("@every" | "@after", "") => {
            return Err(format!("`{word}` needs a duration, as in `{word} 10m`"));
        }
        ("@every", _) => Form::Every(period(rest.parse()?)?),
        ("@after", _) => Form::After(period(rest.parse()?)?),
        ("@at", _) => Form::At(rest.parse()?),
        ("@reboot", "") => Form::Reboot,
        ("@manual" | "@triggered" | "@none", "") => Form::Manual,
        (word, _) if word.starts_with('@') => match nickname(word).filter(|_| rest.is_empty()) {
            Some(fields) => Form::Cron(fields::parse(fields, seed)?),
            None => {
                return Err(format!(
                    "unknown schedule `{text}`; write @hourly, @daily, @weekly, @monthly, @yearly, @reboot, \
                     @manual, `@every 90s`, `@after 10m` or `@at 2027-03-01T09:00`"
                ));
            }
        },
        _ => Form::Cron(fields::parse(text, seed)?),
    };
    Ok(vec![form])
}

fn period(span: Span) -> Result<Duration, String> {
    if span < Span::secs(1) || !span.0.subsec_nanos().is_multiple_of(1_000_000) {
        return Err("an interval is 1s or longer, in whole milliseconds".into());
    }
    Ok(span.0)
}
