//! Times as a reader wants them: in their zone, and from where they stand.

use std::cell::OnceCell;
use std::fmt::Display;
use std::time::Duration;

use super::{Timestamp, Zone, Zones};

pub struct Clock {
    zone: OnceCell<Zone>,
    pub now: Timestamp,
}

/// A length of time in its largest unit.
pub fn roughly(duration: Duration) -> String {
    match duration.as_secs() {
        secs @ ..90 => format!("{secs} s"),
        secs @ ..5400 => format!("{} min", (secs + 30) / 60),
        secs @ ..172_800 => format!("{} h", (secs + 1800) / 3600),
        secs => format!("{} days", (secs + 43_200) / 86_400),
    }
}

impl Clock {
    /// With no `zone`, that of this process.
    pub fn new(now: Timestamp, zone: Option<Zone>) -> Self {
        Self {
            zone: zone.map_or_else(OnceCell::new, OnceCell::from),
            now,
        }
    }

    pub fn zone(&self) -> &Zone {
        self.zone
            .get_or_init(|| Zones::default().host().unwrap_or_else(|_| Zone::utc()))
    }

    pub fn time(&self, time: Timestamp) -> impl Display + use<> {
        self.zone().local(time).format("%F %T")
    }

    /// The daemon's words give times in UTC.
    pub fn localized(&self, text: impl Display) -> String {
        let word = |word: &str| match word
            .split_once('Z')
            .and_then(|(time, rest)| Some((format!("{time}Z").parse().ok()?, rest)))
        {
            Some((time, rest)) => format!("{}{rest}", self.time(time)),
            None => word.into(),
        };
        text.to_string()
            .split(' ')
            .map(word)
            .collect::<Vec<_>>()
            .join(" ")
    }

    pub fn relative(&self, time: Timestamp) -> String {
        match time > self.now {
            true => format!(
                "in {}",
                roughly(time.since(self.now) + Duration::from_millis(500))
            ),
            false => format!("{} ago", roughly(self.now.since(time))),
        }
    }

    pub fn time_and_relative(&self, time: Timestamp) -> String {
        format!("{} ({})", self.time(time), self.relative(time))
    }
}
