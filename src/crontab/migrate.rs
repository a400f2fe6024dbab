//! A table as a job file that does the same.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::sync::Arc;

use toml::Value;

use super::fields::{FIELDS, Timing};
use super::jobs::{Variables, variable};
use super::line::{Entry, Item, lines};
use super::{Table, command};
use crate::config::Context;
use crate::job::{Dialect, check_name};
use crate::schedule::{Form, Pattern, Schedule, Zone, Zones};
use crate::text::printable;

/// Programs that only set the scene for the one that the job is about.
const PRELUDES: [&str; 8] = ["cd", "test", "[", "command", "sleep", ".", "if", "export"];
const WRAPPERS: [&str; 17] = [
    "nice", "ionice", "flock", "timeout", "env", "exec", "nohup", "chronic", "sudo", "then", "sh",
    "bash", "php", "perl", "python", "python3", "ruby",
];

/// Comments stay where they are. A line that cannot be carried over becomes one, and its number is returned.
pub fn migrate(table: &Table<'_>, text: &[u8], context: &mut Context<'_>) -> (String, Vec<u32>) {
    let (mut out, mut left_out) = (String::new(), Vec::new());
    let (mut variables, mut names) = (Variables::default(), Names::default());
    for line in lines(text, table, context.host.seed(table.place)) {
        let shown = printable(&String::from_utf8_lossy(line.text.trim_ascii()).replace('\t', " "))
            .into_owned();
        let job = match line.item {
            Ok(Item::Blank) if out.is_empty() || out.ends_with("\n\n") => Some(String::new()),
            Ok(Item::Blank) => Some("\n".into()),
            Ok(Item::Comment) => Some(format!("{shown}\n")),
            Ok(Item::Variable(assignment)) => {
                Arc::make_mut(&mut variables)
                    .insert(assignment.name.into(), Some(assignment.value.into()));
                Some(String::new())
            }
            Ok(Item::Job(entry)) => job(table, &entry, &variables, &mut names, context),
            Err(_) => None,
        };
        out += &job.unwrap_or_else(|| {
            left_out.push(line.number);
            format!("# Not carried over: {shown}\n")
        });
    }
    (format!("{}\n", out.trim_end()), left_out)
}

/// `None` if something in it is not UTF-8, which TOML has to be, or if its zone has no name.
fn job(
    table: &Table<'_>,
    entry: &Entry<'_>,
    variables: &Variables,
    names: &mut Names,
    context: &mut Context<'_>,
) -> Option<String> {
    let (script, input) = command::split(entry.command, table.dialect);
    let (script, input) = (
        String::from_utf8(script).ok()?,
        String::from_utf8(input).ok()?,
    );
    let value_of = |name| variable(variables, name).map(|value| value.lossy().into_owned());

    let mut env = toml::Table::from_iter([("PATH".into(), table.dialect.path().into())]);
    for (name, value) in variables.iter() {
        let (name, value) = (
            str::from_utf8(name.as_bytes()).ok()?,
            str::from_utf8(value.as_ref()?.as_bytes()).ok()?,
        );
        if name != "LOGNAME" && (name != "USER" || table.dialect == Dialect::Debian) {
            env.insert(name.into(), value.into());
        }
    }

    let zone = variable(variables, "CRON_TZ")
        .filter(|_| table.dialect == Dialect::Cronie)
        .and_then(|value| super::variable::zone(value.as_bytes(), context.zones).0);
    let zone = match zone {
        Some(zone) => Some(iana_name(&zone, context.zones)?),
        None => None,
    };
    // A blank after a backslash is part of the last word.
    let command = Some(script.trim_end_matches([' ', '\t']))
        .filter(|command| !command.ends_with('\\'))
        .unwrap_or(&script);

    let user = entry
        .user
        .as_ref()
        .map(|(name, _)| name.as_str())
        .or(table.user);
    let keys = [
        ("schedule", Some(expression(&entry.timing).into())),
        ("timezone", zone.map(Value::from)),
        ("user", user.map(Value::from)),
        ("command", Some(command.into())),
        ("stdin", (!input.is_empty()).then(|| input.into())),
        (
            "shell",
            value_of("SHELL")
                .filter(|shell| shell != "/bin/sh")
                .map(Value::from),
        ),
        (
            "directory",
            value_of("HOME")
                .filter(|home| home.starts_with('/'))
                .map(Value::from),
        ),
        ("env", Some(env.into())),
        ("overlap", Some("allow".into())),
        ("pam", Some(true.into())),
    ];

    let mut out = format!("[job.{}]\n", names.fresh(table.place, &script));
    for (key, value) in keys {
        let _ = value.map(|value: Value| writeln!(out, "{key} = {value}"));
    }
    if value_of("MAILTO").is_none_or(|to| !to.is_empty()) {
        out += "# Its output is no longer mailed: see `cronctl logs`.\n";
    }
    if table.dialect == Dialect::Cronie && value_of("RANDOM_DELAY").is_some() {
        out += "# RANDOM_DELAY no longer applies: the key `spread` does the same.\n";
    }
    Some(out + "\n")
}

/// A job file takes no rules such as `JST-9`, but a fixed number of hours has a name too.
fn iana_name(zone: &Zone, zones: &mut Zones) -> Option<String> {
    const WEEK: i64 = 7 * 86_400;

    let offset = zone.offset(0);
    let is_fixed = offset % 3600 == 0 && (1..53).all(|week| zone.offset(week * WEEK) == offset);
    let fixed = is_fixed.then(|| format!("Etc/GMT{:+}", -offset / 3600));
    let named = zones.find(zone.name()).or_else(|| zones.find(&fixed?))?;
    Some(named.name().into())
}

/// The schedule as it is written, if a job file reads it the same; otherwise spelt out.
fn expression(timing: &Timing) -> String {
    let reads_the_same = |text: &str| {
        Schedule::parse(&[text], 0, &mut Zones::default())
            .is_ok_and(|schedule| schedule == Schedule::of(text, timing.form.clone(), 0))
    };
    let (Form::Cron(pattern), false) = (&timing.form, reads_the_same(&timing.text)) else {
        return timing.text.clone();
    };
    if !pattern.is_possible() {
        return "@manual".into();
    }

    let Pattern {
        minutes,
        hours,
        days,
        months,
        weekdays,
        ..
    } = *pattern;
    let sets = [
        minutes,
        hours.into(),
        days.into(),
        months.into(),
        weekdays.into(),
    ];
    let spell = |((field, set), word): ((crate::schedule::Field, u64), &str)| {
        let (min, max) = field.bounds();
        let values: Vec<String> = (min..=max)
            .filter(|value| set >> value & 1 == 1)
            .map(|value| value.to_string())
            .collect();
        match (word.starts_with('*'), values.len() as u32) {
            // Of a day and a weekday that may either match, one matches nothing: the other decides alone.
            (_, 0) => "*".into(),
            _ if word == "*" => word.into(),
            // A leading star has a meaning of its own, and this one adds only the first value.
            (true, _) => format!("*/{},{}", max + 1, values.join(",")),
            (false, _) => values.join(","),
        }
    };
    FIELDS
        .into_iter()
        .zip(sets)
        .zip(timing.text.split(' '))
        .map(spell)
        .collect::<Vec<_>>()
        .join(" ")
}

#[derive(Default)]
struct Names {
    taken: HashSet<String>,
    counts: HashMap<String, u32>,
}

impl Names {
    /// The table's name and the program's, such as `alice-backup`, made unique with a number.
    fn fresh(&mut self, place: &str, script: &str) -> String {
        let (table, program) = (
            slug(place.rsplit('/').next().unwrap_or_default()),
            slug(&program(script)),
        );
        let name = if program.starts_with(&table) {
            program
        } else {
            format!("{table}-{program}")
        };
        let name = Some(name.trim_matches('-'))
            .filter(|name| check_name(name).is_ok())
            .unwrap_or("job");

        let count = self.counts.entry(name.into()).or_default();
        loop {
            *count += 1;
            let candidate = if *count == 1 {
                name.into()
            } else {
                format!("{name}-{count}")
            };
            if self.taken.insert(candidate.clone()) {
                return candidate;
            }
        }
    }
}

fn slug(text: &str) -> String {
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    words
        .collect::<Vec<_>>()
        .join("-")
        .to_lowercase()
        .chars()
        .take(40)
        .collect()
}

/// What a command line is about: its first program that is neither a prelude nor a wrapper.
fn program(script: &str) -> String {
    let stem = |word: &str| {
        std::path::Path::new(word)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    let about = |part: &str| {
        let words: Vec<&str> = part.split_whitespace().collect();
        let is_scenery = |word: &&&str| {
            word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
                || word.contains(['=', '>'])
                || word.ends_with(".lock")
                || WRAPPERS.contains(&&*stem(word))
        };
        let program = words
            .iter()
            .find(|word| !is_scenery(word))
            .filter(|word| !PRELUDES.contains(word))?;
        // Debian's own lines differ only in the folder.
        Some(if stem(program) == "run-parts" {
            words.last()?.rsplit('/').next()?.into()
        } else {
            stem(program)
        })
    };
    script
        .split([';', '&', '|', '(', ')', '{', '}'])
        .find_map(about)
        .unwrap_or_default()
}
