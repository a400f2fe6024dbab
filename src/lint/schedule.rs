//! Schedules that surprise.

use super::Finding;
use crate::engine::JobView;
use crate::schedule::{Form, Pattern};

pub(super) fn findings(view: &JobView<'_>) -> Vec<Finding> {
    let schedule = view.job.schedule();
    let has_step = schedule.expressions().any(|text| text.contains('/'));
    let patterns = schedule.forms().filter_map(|form| {
        if let Form::Cron(pattern) = form {
            Some(pattern)
        } else {
            None
        }
    });
    let mut findings: Vec<Finding> = patterns
        .flat_map(|pattern| {
            [
                every_minute(pattern),
                all_day(pattern),
                either_day(pattern),
                uneven(pattern).filter(|_| has_step),
            ]
        })
        .flatten()
        .collect();

    findings.extend(schedule.expressions().find_map(too_wide));

    let is_timed = schedule
        .forms()
        .any(|form| !matches!(form, Form::Manual | Form::Reboot));
    if is_timed && view.upcoming().next().is_none() {
        let help = "no coming time fits its schedule, calendar and dates; if that is meant, set `enabled = false`";
        findings.push(("is never due".into(), help.into()));
    }
    findings
}

/// A step that is past the end of its field.
fn too_wide(expression: &str) -> Option<Finding> {
    let fields: Vec<&str> = expression
        .split(' ')
        .filter(|field| !field.contains('='))
        .collect();
    let ranges = [
        (60, "second", "minute"),
        (60, "minute", "hour"),
        (24, "hour", "day"),
    ];
    fields
        .iter()
        .zip(&ranges[usize::from(fields.len() == 5)..])
        .find_map(|(field, (length, unit, whole))| {
            let step = field
                .strip_prefix("*/")?
                .parse::<u32>()
                .ok()
                .filter(|step| step > length)?;
            Some((
                format!("does not run every {step} {unit}s, but once each {whole}"),
                format!("write \"@every {step}{}\" in a job file", &unit[..1]),
            ))
        })
}

fn all_day(pattern: &Pattern) -> Option<Finding> {
    let is_one_day = pattern.days.count_ones() == 1 || pattern.weekdays.count_ones() == 1;
    (is_one_day && pattern.minutes.count_ones() == 60 && pattern.hours.count_ones() == 24).then(
        || {
            (
                "runs every minute of that day".into(),
                "to run it once, give it a minute and an hour".into(),
            )
        },
    )
}

/// A range of hours, as in `* 9-17`, is meant.
fn every_minute(pattern: &Pattern) -> Option<Finding> {
    let has_neighbours = pattern.hours & (pattern.hours >> 1) != 0;
    (pattern.minutes.count_ones() == 60 && !has_neighbours && pattern.hours != 0).then(|| {
        (
            format!(
                "runs every minute from {0:02}:00 to {0:02}:59",
                pattern.hours.trailing_zeros()
            ),
            "to run it once in the hour, write 0 for the minute".into(),
        )
    })
}

fn either_day(pattern: &Pattern) -> Option<Finding> {
    let is_narrow = (1..31).contains(&pattern.days.count_ones())
        && (1..7).contains(&pattern.weekdays.count_ones());
    let help = "in a job file, `+MON` asks for both and `MON#1` for the first Monday; in a crontab, test the weekday in the command";
    (is_narrow && !pattern.both_days).then(|| {
        (
            "runs when its day of the month OR its weekday matches".into(),
            help.into(),
        )
    })
}

fn uneven(pattern: &Pattern) -> Option<Finding> {
    [(pattern.seconds, 60, "second", "minute"), (pattern.minutes, 60, "minute", "hour"), (pattern.hours.into(), 24, "hour", "day")].into_iter().find_map(|(set, length, unit, whole)| {
        let step = (set >> 1).trailing_zeros() + 1;
        let is_step = step < length && set == (0..length).step_by(step as usize).fold(0u64, |set, value| set | 1 << value);
        (is_step && length % step != 0).then(|| {
            let what = format!("does not run every {step} {unit}s: the count starts over each {whole}, so one gap is {}", crate::text::counted(length % step, unit));
            (what, format!("for even gaps, write \"@every {step}{}\" in a job file", &unit[..1]))
        })
    })
}
