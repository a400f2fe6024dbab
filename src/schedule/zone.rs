//! Time zones: the system's tzdata, and the mapping between instants and wall-clock readings.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use std::{env, fmt, fs};

use chrono::{DateTime, FixedOffset, NaiveDateTime, Offset, Utc};
use tz::timezone::{LocalTimeType, Transition};

use super::Timestamp;

const DAY: i64 = 86_400;
const LOCALTIME: &str = "/etc/localtime";
const ZONEINFO: &str = "/usr/share/zoneinfo/";

/// chrono-tz's zones, one to a line in both, as `build.rs` writes them.
const NAMES: &str = include_str!(concat!(env!("OUT_DIR"), "/zone-names"));
const CHANGES: &str = include_str!(concat!(env!("OUT_DIR"), "/zone-changes"));

/// A named set of clock rules. Cheap to clone.
#[derive(Clone, PartialEq, Eq)]
pub struct Zone(Arc<(Box<str>, tz::TimeZone)>);

/// The instants, in Unix seconds, at which a zone's clocks show one reading.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Shown {
    Once(i64),
    Twice(i64, i64),
    /// The reading was skipped by the clock change at this instant.
    Never(i64),
}

impl Zone {
    pub fn utc() -> Self {
        static UTC: LazyLock<Zone> = LazyLock::new(|| Zone::new("UTC", tz::TimeZone::utc()));
        UTC.clone()
    }

    fn new(name: &str, rules: tz::TimeZone) -> Self {
        Self(Arc::new((name.into(), rules)))
    }

    pub fn name(&self) -> &str {
        &self.0.0
    }

    /// Seconds east of UTC at an instant.
    pub fn offset(&self, secs: i64) -> i64 {
        let zone = self.0.1.as_ref();
        // A table without a closing rule ends at its last transition, whose offset holds on.
        let last = || {
            zone.local_time_types()
                .get(zone.transitions().last()?.local_time_type_index())
        };
        let kind = zone.find_local_time_type(secs).ok().or_else(last);
        kind.map_or(0, |kind| kind.ut_offset().into())
    }

    pub fn local(&self, time: Timestamp) -> DateTime<FixedOffset> {
        let offset = FixedOffset::east_opt(self.offset(time.secs()) as i32);
        time.utc().with_timezone(&offset.unwrap_or(Utc.fix()))
    }

    /// When the clocks first show `reading`, or else when they skip it.
    pub fn instant(&self, reading: NaiveDateTime) -> Timestamp {
        let fraction = Duration::from_micros(reading.and_utc().timestamp_subsec_micros().into());
        match self.shown(reading.and_utc().timestamp()) {
            Shown::Once(secs) | Shown::Twice(secs, _) => Timestamp::from_secs(secs) + fraction,
            Shown::Never(secs) => Timestamp::from_secs(secs),
        }
    }

    /// `reading` counts seconds as if the zone's wall clock were UTC.
    pub(super) fn shown(&self, reading: i64) -> Shown {
        // No offset reaches a day, and no zone changes its clocks twice within two.
        let (before, after) = (self.offset(reading - DAY), self.offset(reading + DAY));
        if before == after {
            return Shown::Once(reading - before);
        }

        let (old, new) = (reading - before, reading - after);
        match (self.offset(old) == before, self.offset(new) == after) {
            (true, true) => Shown::Twice(old, new),
            (true, false) => Shown::Once(old),
            (false, true) => Shown::Once(new),
            (false, false) => Shown::Never(self.change_between(new, old)),
        }
    }

    /// The first instant in `(early, late]` whose offset differs from that at `early`.
    pub(super) fn change_between(&self, mut early: i64, mut late: i64) -> i64 {
        let before = self.offset(early);
        while late - early > 1 {
            let middle = early.midpoint(late);
            if self.offset(middle) == before {
                early = middle;
            } else {
                late = middle;
            }
        }
        late
    }
}

impl Default for Zone {
    fn default() -> Self {
        Self::utc()
    }
}

impl fmt::Debug for Zone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A name that is no zone's. Showing it looks for the nearest one, which is slow.
#[derive(Debug)]
pub struct UnknownZone(String);

impl fmt::Display for UnknownZone {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&unknown(&self.0))
    }
}

/// Reads zones from tzdata, each once. Make a new one to see changed files.
pub struct Zones {
    folder: PathBuf,
    known: HashMap<String, Zone>,
}

impl Default for Zones {
    fn default() -> Self {
        Self::in_folder(env::var_os("TZDIR").map_or(ZONEINFO.into(), PathBuf::from))
    }
}

impl Zones {
    pub fn in_folder(folder: PathBuf) -> Self {
        Self {
            folder,
            known: HashMap::new(),
        }
    }

    /// The zone with this IANA name, in any letter case.
    pub fn get(&mut self, name: &str) -> Result<Zone, String> {
        self.find(name).ok_or_else(|| unknown(name))
    }

    /// Like [`Self::get`], without the cost of saying what is wrong.
    pub fn find(&mut self, name: &str) -> Option<Zone> {
        if let Some(zone) = self.known.get(name) {
            return Some(zone.clone());
        }

        let zone = self.read(name).or_else(|| {
            let (index, name) = NAMES
                .lines()
                .enumerate()
                .find(|(_, listed)| listed.eq_ignore_ascii_case(name.trim()))?;
            self.read(name)
                .or_else(|| Some(Zone::new(name, builtin(index)?)))
        })?;
        self.known.insert(name.into(), zone.clone());
        Some(zone)
    }

    fn read(&self, name: &str) -> Option<Zone> {
        // The name becomes a path, so it has no dots and is not absolute.
        let is_word = |part: &str| {
            !part.is_empty()
                && part
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"_+-".contains(&b))
        };
        name.split('/')
            .all(is_word)
            .then(|| read_file(name, &self.folder.join(name)))?
    }

    /// The host's zone as the C library finds it: `TZ`, else `/etc/localtime`, else UTC.
    pub fn host(&mut self) -> Result<Zone, String> {
        let variable = env::var("TZ").unwrap_or_default();
        if Self::means_host(&variable) {
            let target = fs::read_link(LOCALTIME).unwrap_or_default();
            let name = target
                .to_str()
                .and_then(|path| path.rsplit_once("zoneinfo/"));
            let zone = read_file(
                name.map_or("localtime", |(_, name)| name),
                LOCALTIME.as_ref(),
            );
            return Ok(zone.unwrap_or_else(Zone::utc));
        }

        self.as_variable(&variable)
            .map_err(|error| format!("the TZ variable names an {error}"))
    }

    /// Whether a `TZ` variable with this value leaves the zone to the host.
    pub fn means_host(value: &str) -> bool {
        matches!(value.trim_start_matches(':'), "" | LOCALTIME)
    }

    /// A zone as a `TZ` variable gives it: by name, by its path in tzdata, or as rules such as `JST-9`.
    pub fn as_variable(&mut self, value: &str) -> Result<Zone, UnknownZone> {
        let name = value.trim_start_matches(':');
        let name = name.strip_prefix(ZONEINFO).unwrap_or(name);
        let zone = self.find(name).or_else(|| {
            // With no folder to look in, the value is never taken for a path.
            let rules =
                tz::TimeZoneSettings::new(&[], |_| Err("not a file".into())).parse_posix_tz(name);
            Some(Zone::new(name, rules.ok()?))
        });
        zone.ok_or_else(|| UnknownZone(name.into()))
    }

    /// The files whose change would change a zone that was read.
    pub fn files(&self) -> Vec<PathBuf> {
        let mut files: Vec<_> = self
            .known
            .values()
            .map(|zone| self.folder.join(zone.name()))
            .collect();
        files.sort();
        files.push(LOCALTIME.into());
        files
    }
}

/// For hosts without tzdata. These rules age with the program, so the system's come first.
fn builtin(index: usize) -> Option<tz::TimeZone> {
    let numbers = || CHANGES.lines().nth(index).unwrap_or_default().split(' ');
    let offsets = numbers()
        .step_by(2)
        .map(|offset| LocalTimeType::with_ut_offset(offset.parse().ok()?).ok());
    let changes = numbers()
        .skip(1)
        .step_by(2)
        .zip(1..)
        .map(|(time, offset)| Some(Transition::new(time.parse().ok()?, offset)));
    tz::TimeZone::new(
        changes.collect::<Option<_>>()?,
        offsets.collect::<Option<_>>()?,
        Vec::new(),
        None,
    )
    .ok()
}

fn read_file(name: &str, path: &Path) -> Option<Zone> {
    let rules = tz::TimeZone::from_tz_data(&fs::read(path).ok()?).ok()?;
    Some(Zone::new(name, rules))
}

fn unknown(name: &str) -> String {
    let wanted: String = name
        .to_lowercase()
        .replace(' ', "_")
        .chars()
        .take(64)
        .collect();
    let distance = |listed: &&str| {
        let listed = listed.to_lowercase();
        let city = listed.rsplit('/').next().unwrap_or_default();
        strsim::osa_distance(&wanted, &listed).min(strsim::osa_distance(&wanted, city))
    };
    let nearest = NAMES.lines().min_by_key(distance);
    match nearest.filter(|nearest| distance(nearest) <= wanted.len() / 4) {
        Some(nearest) => format!("unknown time zone `{name}`; did you mean `{nearest}`?"),
        None => format!("unknown time zone `{name}`; write an IANA name such as `Europe/Berlin`"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_without_tzdata_still_has_zones() {
        let zone = Zones::in_folder("/nonexistent".into())
            .get("asia/tokyo")
            .unwrap();
        assert_eq!(
            (zone.name(), zone.offset(1_800_000_000)),
            ("Asia/Tokyo", 9 * 3600)
        );
    }

    #[test]
    fn a_name_is_never_a_path() {
        for name in ["../zoneinfo/UTC", "/usr/share/zoneinfo/UTC", ""] {
            assert!(Zones::default().get(name).is_err(), "{name}");
        }
    }

    #[test]
    fn a_misspelt_zone_gets_a_suggestion() {
        for name in ["Europe/Berln", "Berlin"] {
            assert!(
                Zones::default()
                    .get(name)
                    .unwrap_err()
                    .contains("mean `Europe/Berlin`")
            );
        }
    }
}
