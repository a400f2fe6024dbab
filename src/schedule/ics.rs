//! The days that the events of an iCalendar file cover.
//!
//! No error quotes the file: root reads it, and someone else may decide what its path leads to.

use std::collections::{BTreeSet, HashMap};

use chrono::{Datelike, Days, NaiveDate, Weekday};

const LAST_YEAR: i32 = 2199;
const MAX_DAYS: usize = 200_000;
const WEEKDAYS: [&str; 7] = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"];

/// An error comes with the line on which its event begins.
pub fn holidays(saved: &[u8]) -> Result<BTreeSet<NaiveDate>, (u32, &'static str)> {
    let mut lines = crate::text::lines(saved)
        .map(String::from_utf8_lossy)
        .zip(1..)
        .peekable();
    let (mut days, mut is_complete) = (BTreeSet::new(), false);
    let (mut event, mut nested) = (None::<(u32, HashMap<String, String>)>, 0);
    while let Some((line, number)) = lines.next() {
        let mut line = line.into_owned();
        while let Some((folded, _)) = lines.next_if(|(next, _)| next.starts_with([' ', '\t'])) {
            line += &folded[1..];
        }
        // None of the values that matter has a colon, but a parameter before it can.
        let line = line.trim().to_ascii_uppercase();
        let (name, value) = (
            line.split([':', ';']).next().unwrap_or_default(),
            line.rsplit(':').next().unwrap_or_default(),
        );

        match (name, value, &mut event) {
            ("BEGIN", "VEVENT", _) => (event, nested) = (Some((number, HashMap::new())), 0),
            ("END", "VEVENT", Some((start, properties))) => {
                add_event(properties, &mut days).map_err(|why| (*start, why))?;
                event = None;
            }
            ("END", "VCALENDAR", None) => is_complete = true,
            ("BEGIN", _, Some(_)) => nested += 1,
            ("END", _, Some(_)) => nested -= 1,
            (_, _, Some((_, properties))) if nested == 0 => {
                let known = properties.entry(name.into()).or_default();
                known.extend([if known.is_empty() { "" } else { "," }, value]);
            }
            _ => {}
        }
    }
    if is_complete {
        Ok(days)
    } else {
        Err((
            1,
            "it is not an iCalendar file, or is cut short: it has no END:VCALENDAR",
        ))
    }
}

fn date(value: &str) -> Option<NaiveDate> {
    NaiveDate::parse_from_str(value.get(..8)?, "%Y%m%d").ok()
}

fn add_event(
    properties: &HashMap<String, String>,
    days: &mut BTreeSet<NaiveDate>,
) -> Result<(), &'static str> {
    let property = |name: &str| properties.get(name).map(String::as_str);
    if property("STATUS") == Some("CANCELLED") {
        return Ok(());
    }

    let first = property("DTSTART")
        .and_then(date)
        .ok_or("this event has no valid DTSTART")?;
    let length = match (
        property("DTEND"),
        property("DURATION").and_then(|duration| duration.strip_prefix('P')),
    ) {
        // The end is not part of the event, so a day that it only begins is not either.
        (Some(end), _) => {
            let reaches_into_day = end.get(9..).is_some_and(|time| !time.starts_with("000000"));
            (date(end).ok_or("this event has a bad DTEND")? - first).num_days()
                + i64::from(reaches_into_day)
        }
        (None, Some(duration)) => [('D', 1), ('W', 7)]
            .into_iter()
            .find_map(|(unit, days)| {
                Some(i64::from(duration.split_once(unit)?.0.parse::<u16>().ok()?) * days)
            })
            .unwrap_or(1),
        (None, None) => 1,
    };

    let listed = |name| {
        property(name)
            .into_iter()
            .flat_map(|list| list.split(','))
            .filter_map(date)
    };
    let mut starts: BTreeSet<NaiveDate> = listed("RDATE").chain([first]).collect();
    starts.extend(property("RRULE").map(|rule| yearly(rule, first).ok_or("only yearly rules by month and day can be used; list this event's dates instead")).transpose()?.into_iter().flatten());
    listed("EXDATE").for_each(|date| _ = starts.remove(&date));

    let length = length.max(1) as usize;
    if days.len() + starts.len().saturating_mul(length) > MAX_DAYS {
        return Err("the events cover too many days");
    }
    days.extend(
        starts
            .iter()
            .flat_map(|start| start.iter_days().take(length)),
    );
    Ok(())
}

/// `None` for any rule but a yearly one on one day of one month.
fn yearly(rule: &str, first: NaiveDate) -> Option<Vec<NaiveDate>> {
    let mut parts: HashMap<&str, &str> = rule
        .split(';')
        .filter_map(|part| part.split_once('='))
        .collect();
    parts.remove("WKST");
    let has_month = parts.contains_key("BYMONTH");
    let mut number = |name, default: u32| {
        parts.remove(name).map_or(Some(default), |value| {
            value.parse().ok().filter(|number| *number > 0)
        })
    };
    let (interval, count) = (number("INTERVAL", 1)?, number("COUNT", u32::MAX)?);
    let (month, day) = (
        number("BYMONTH", first.month())?,
        number("BYMONTHDAY", first.day())?,
    );
    let until = parts.remove("UNTIL").map_or(Some(NaiveDate::MAX), date)?;

    let nth_weekday = parts.remove("BYDAY").map(|value| {
        let (nth, name) = value.split_at_checked(value.len().checked_sub(2)?)?;
        let weekday =
            Weekday::try_from(WEEKDAYS.iter().position(|known| *known == name)? as u8).ok()?;
        Some((
            nth.parse::<i8>()
                .ok()
                .filter(|nth| *nth != 0 && has_month)?,
            weekday,
        ))
    });
    if parts.remove("FREQ") != Some("YEARLY") || !parts.is_empty() || nth_weekday == Some(None) {
        return None;
    }

    let in_year = |year| match nth_weekday.flatten() {
        None => NaiveDate::from_ymd_opt(year, month, day),
        Some((nth @ 1.., weekday)) => {
            NaiveDate::from_weekday_of_month_opt(year, month, weekday, nth as u8)
        }
        Some((nth, weekday)) => {
            let last = [5, 4]
                .into_iter()
                .find_map(|nth| NaiveDate::from_weekday_of_month_opt(year, month, weekday, nth))?;
            last.checked_sub_days(Days::new(7 * (u64::from(nth.unsigned_abs()) - 1)))
        }
    };
    let dates = (first.year()..=LAST_YEAR)
        .step_by(interval as usize)
        .filter_map(in_year);
    Some(
        dates
            .filter(|date| (first..=until).contains(date))
            .take(count as usize)
            .collect(),
    )
}
