//! The schedule of a crontab line. Cron's grammar is narrower than that of job files, and where
//! both take the same text, such as `22-2`, they can mean different things.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Cursor, Remark, is_blank};
use crate::job::Dialect;
use crate::schedule::{Field, Form, Pattern, Schedule, nickname};

pub(super) const FIELDS: [Field; 5] = [
    Field::Minute,
    Field::Hour,
    Field::Day,
    Field::Month,
    Field::Weekday,
];

#[derive(Debug)]
pub(super) struct Timing {
    /// The fields with one space between them, or the `@` word.
    pub text: String,
    pub form: Form,
    /// Its only weekdays are a range that ends in Sunday, which cronie matches only since 2025.
    pub needs_recent_cronie: bool,
}

/// Reads a schedule on its own. `seed` decides what `~` stands for.
pub fn read_schedule(
    text: &str,
    dialect: Dialect,
    seed: u64,
) -> Result<(Schedule, Vec<String>), String> {
    let (cursor, mut warnings) = (&mut Cursor::new(text.trim().as_bytes()), Vec::new());
    let words = |remark: Remark| {
        [Some(remark.message), remark.help]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; ")
    };
    let timing = read(cursor, dialect, seed, &mut warnings).map_err(words)?;
    if !cursor.rest().is_empty() {
        return Err(
            "a schedule in a crontab has five fields, or is one word such as @daily".into(),
        );
    }
    Ok((
        Schedule::of(&timing.text, timing.form, 0),
        warnings.into_iter().map(words).collect(),
    ))
}

pub(super) fn read(
    cursor: &mut Cursor<'_>,
    dialect: Dialect,
    seed: u64,
    warnings: &mut Vec<Remark>,
) -> Result<Timing, Remark> {
    if cursor.peek() == Some(b'@') {
        let (word, span) = cursor.word();
        let text = String::from_utf8_lossy(word).into_owned();
        return match nickname(&text) {
            Some(fields) => Ok(Timing {
                text,
                ..read(&mut Cursor::new(fields.as_bytes()), dialect, seed, warnings)?
            }),
            None if text == "@reboot" => Ok(Timing {
                text,
                form: Form::Reboot,
                needs_recent_cronie: false,
            }),
            None => Err(
                Remark::new(span, "bad time specifier: a crontab has no such word").help(
                    "write @reboot, @hourly, @daily, @weekly, @monthly or @yearly, in lower case",
                ),
            ),
        };
    }

    let (mut sets, mut words, mut needs_recent_cronie) = ([0; 5], Vec::new(), false);
    for (field, set) in FIELDS.into_iter().zip(&mut sets) {
        let (word, span) = cursor.word();
        let mut reader = Reader {
            field,
            dialect,
            seed,
            cursor: Cursor::new(word),
            set: 0,
            up_to_sunday: 0,
            reversed: None,
        };
        reader
            .list()
            .map_err(|why| Remark::new(span.clone(), format!("bad {}: {why}", field.name())))?;
        warnings.extend(reader.warning(cursor.line, span));
        needs_recent_cronie |= reader.set == 0 && reader.up_to_sunday != 0;
        *set = reader.set | reader.up_to_sunday;
        words.push(String::from_utf8_lossy(word));
    }

    let has_star = |index: usize| words[index].starts_with('*');
    let [minutes, hours, days, months, weekdays] = sets;
    let pattern = Pattern {
        seconds: 1,
        minutes,
        hours: hours as u32,
        days: days as u32,
        months: months as u16,
        weekdays: (weekdays & 0x7f | weekdays >> 7) as u8,
        both_days: has_star(2) || has_star(4),
        wild: has_star(0) || has_star(1),
        rare: None,
    };
    Ok(Timing {
        text: words.join(" "),
        form: Form::Cron(pattern),
        needs_recent_cronie,
    })
}

/// Reads one field.
struct Reader<'a> {
    field: Field,
    dialect: Dialect,
    seed: u64,
    cursor: Cursor<'a>,
    set: u64,
    up_to_sunday: u64,
    /// The first range that runs backwards: where it is, its ends and its step.
    reversed: Option<(Range<usize>, u32, u32, u32)>,
}

impl Reader<'_> {
    fn list(&mut self) -> Result<(), String> {
        self.item()?;
        while self.cursor.eat(b',') {
            self.item()?;
        }
        match self.cursor.peek() {
            Some(byte) if self.dialect == Dialect::Cronie => {
                Err(format!("cronie has no `{}` here", byte.escape_ascii()))
            }
            _ => Ok(()),
        }
    }

    fn item(&mut self) -> Result<(), String> {
        let ((min, max), start) = (self.field.bounds(), self.cursor.at);
        let is_cronie = self.dialect == Dialect::Cronie;
        let (first, last) = if self.cursor.eat(b'*') {
            (min, max)
        } else {
            let first = if is_cronie && self.cursor.peek() == Some(b'~') {
                min
            } else {
                self.value()?
            };
            if is_cronie && self.cursor.eat(b'~') {
                return self.random(first);
            }
            if self.cursor.peek() == Some(b'/') {
                return Err(format!("a step needs a range, as in {first}-{max}/2"));
            }
            if !self.cursor.eat(b'-') {
                self.set |= 1 << first;
                return Ok(());
            }
            (first, self.value()?)
        };

        let step = if self.cursor.eat(b'/') {
            number(self.token()).filter(|step| *step > 0)
        } else {
            Some(1)
        };
        let step = step.ok_or("a step is a number from 1 up, as in */15")?;
        let values = |last| {
            (first..=last)
                .step_by(step as usize)
                .fold(0, |set: u64, value| set | 1 << value)
        };
        if is_cronie && self.field == Field::Weekday && first > 0 && last == 0 {
            self.up_to_sunday |= values(7);
        } else if first > last {
            self.reversed
                .get_or_insert((start..self.cursor.at, first, last, step));
        }
        self.set |= values(last);
        Ok(())
    }

    /// cronie draws again each time that it reads the file, which can run a job twice in a day.
    fn random(&mut self, first: u32) -> Result<(), String> {
        let last = if matches!(self.cursor.peek(), None | Some(b',')) {
            self.field.bounds().1
        } else {
            self.value()?
        };
        let choices = last
            .checked_sub(first)
            .ok_or("write the lower end of a random range first")?
            + 1;
        let hash = xxh3_64_with_seed(
            self.field.name().as_bytes(),
            self.seed.wrapping_add(self.cursor.at as u64),
        );
        self.set |= 1 << (u64::from(first) + hash % u64::from(choices));
        Ok(())
    }

    fn token(&mut self) -> &[u8] {
        self.cursor.take(u8::is_ascii_alphanumeric)
    }

    fn value(&mut self) -> Result<u32, String> {
        let ((min, max), names, token) = (self.field.bounds(), self.field.names(), self.token());
        let named = names
            .iter()
            .position(|name| name.as_bytes()[..3].eq_ignore_ascii_case(token));
        let value = named
            .map(|index| min + index as u32)
            .or(number(token))
            .filter(|value| (min..=max).contains(value));
        let or_name = if names.is_empty() {
            ""
        } else {
            ", or a name of three letters"
        };
        value.ok_or_else(|| format!("write a number from {min} to {max}{or_name}"))
    }

    /// Says so if the field is valid but surely not what was meant, with the line that would be.
    fn warning(&self, line: &[u8], span: Range<usize>) -> Option<Remark> {
        let text = |bytes| String::from_utf8_lossy(bytes);
        let (min, max) = self.field.bounds();
        if let Some((range, first, last, step)) = &self.reversed {
            let range = span.start + range.start..span.start + range.end;
            let both = match (self.field, *last) {
                _ if *step > 1 => {
                    let cycle = if self.field == Field::Weekday {
                        7
                    } else {
                        max + 1 - min
                    };
                    let values = (*first..=last + cycle).step_by(*step as usize);
                    let values = values.map(|value| (min + (value - min) % cycle).to_string());
                    values.collect::<Vec<_>>().join(",")
                }
                (Field::Weekday, 0) => format!("{first}-7"),
                _ => format!("{first}-{max},{min}-{last}"),
            };
            let message = format!(
                "`{}` matches nothing: ranges in a crontab do not wrap",
                text(&line[range.clone()])
            );
            let help = format!(
                "to mean that, write: {}{both}{}",
                text(&line[..range.start]),
                text(&line[range.end..])
            );
            return Some(Remark::new(range, message).help(help));
        }

        let (kept, junk) = line[span.clone()].split_at(self.cursor.at);
        let message = format!(
            "cron ignores `{}`, and reads this field as `{}`",
            text(junk),
            text(kept)
        );
        let help = match (self.field, junk) {
            (_, []) => return None,
            (Field::Weekday, [b'#', nth @ b'1'..=b'5']) if self.set.count_ones() == 1 => {
                nth_weekday_line(
                    line,
                    span.end,
                    self.set.trailing_zeros() % 7,
                    u32::from(nth - b'0'),
                )
            }
            (_, [b'~', ..]) => "only cronie has random ranges; a job file can use H(10-20)".into(),
            _ => format!(
                "to say so, write: {}{}",
                text(&line[..span.start + kept.len()]),
                text(&line[span.end..])
            ),
        };
        Some(Remark::new(span, message).help(help))
    }
}

/// Too many digits give the largest number, which is out of any range and wider than any step.
fn number(token: &[u8]) -> Option<u32> {
    let digits = str::from_utf8(token)
        .ok()
        .filter(|token| !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_digit()))?;
    Some(digits.parse().unwrap_or(u32::MAX))
}

/// A day field that starts with `*` makes day and weekday both count, and `*/32` itself is only the 1st.
fn nth_weekday_line(line: &[u8], fields_end: usize, weekday: u32, nth: u32) -> String {
    let cursor = &mut Cursor::new(line);
    cursor.take(is_blank);
    let [minute, hour, _, month] = [(); 4].map(|()| String::from_utf8_lossy(cursor.word().0));
    let (days, rest) = (
        format!("{}-{}", nth * 7 - 6, (nth * 7).min(31)),
        String::from_utf8_lossy(&line[fields_end..]),
    );
    match (nth, weekday) {
        (1, _) => {
            format!("to mean that, write: {minute} {hour} */32,{days} {month} {weekday}{rest}")
        }
        (_, 0) => format!("to mean that, write: {minute} {hour} {days} {month} */7{rest}"),
        _ => format!(
            "to mean that, write `{minute} {hour} {days} {month} *` and start the command with: [ $(date +\\%w) = {weekday} ] &&"
        ),
    }
}
