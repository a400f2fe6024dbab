//! Schedules in plain words: `every 15 minutes`, `every mon,thu at 9:30`.

use super::fields::{self, number};
use super::{Form, Span};

const FORMS: &str =
    "write it like `every 15 minutes`, `every weekday at 02:00` or `every mon,thu at 9:30`";

/// `text` is what follows `every`, in lower case.
pub(super) fn parse(text: &str) -> Result<Vec<Form>, String> {
    let cron = |text: &str| fields::parse(text, 0).map(Form::Cron);
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        if text.contains(" at ") {
            return Err(format!("an interval has no time of day; {FORMS}"));
        }
        return Ok(vec![interval(text.parse()?)?]);
    }

    let (days, times) = match text.split_once(" at ") {
        Some((days, times)) => (days, Some(times)),
        None => (text, None),
    };
    let date = match (days, times) {
        ("second" | "minute" | "hour", None) => return parse(&format!("1 {days}")),
        ("day", _) => "* * *".into(),
        ("weekday" | "weekdays", _) => "* * mon-fri".into(),
        ("weekend" | "weekends", _) => "* * sat,sun".into(),
        ("week", _) => "* * sun".into(),
        ("month", _) => "1 * *".into(),
        ("year", _) => "1 1 *".into(),
        _ => format!("* * {}", list(days).collect::<Vec<_>>().join(",")),
    };

    let at = |time| {
        let (hour, minute) =
            time_of_day(time).ok_or_else(|| format!("`{time}` is not a time of day; {FORMS}"))?;
        cron(&format!("{minute} {hour} {date}"))
            .map_err(|_| format!("`{days}` names no days; {FORMS}"))
    };
    list(times.unwrap_or("midnight")).map(at).collect()
}

fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',')
        .flat_map(|part| part.split(" and "))
        .map(str::trim)
}

/// An interval that divides the minute, hour or day keeps to the clock; any other is a fixed rate.
fn interval(span: Span) -> Result<Form, String> {
    let secs = if span.0.subsec_nanos() == 0 {
        span.0.as_secs()
    } else {
        0
    };
    let divides =
        |unit: u64, whole: u64| secs > 0 && secs.is_multiple_of(unit) && whole.is_multiple_of(secs);
    let text = if divides(1, 60) {
        format!("*/{secs} * * * * *")
    } else if divides(60, 3600) {
        format!("*/{} * * * *", secs / 60)
    } else if secs == 86_400 {
        "0 0 * * *".into()
    } else if divides(3600, 86_400) {
        format!("0 */{} * * *", secs / 3600)
    } else {
        return super::period(span).map(Form::Every);
    };
    fields::parse(&text, 0).map(Form::Cron)
}

fn time_of_day(text: &str) -> Option<(u32, u32)> {
    let (clock, half) = match (text, text.strip_suffix("am"), text.strip_suffix("pm")) {
        ("midnight", ..) => return Some((0, 0)),
        ("noon", ..) => return Some((12, 0)),
        (_, Some(clock), _) => (clock.trim(), Some(0)),
        (_, _, Some(clock)) => (clock.trim(), Some(12)),
        _ => (text, None),
    };
    let (hour, minute) = clock.split_once(':').unwrap_or((clock, "00"));
    let hour = match half {
        Some(half) => number(hour, 1, 12)? % 12 + half,
        None => number(hour, 0, 23)?,
    };
    Some((hour, number(minute, 0, 59).filter(|_| minute.len() == 2)?))
}
