//! What sets a crontab line apart from a job in a job file.

use std::str::FromStr;

use serde::{Deserialize, Deserializer, de};

/// Whose reading of a crontab holds, where the two differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Dialect {
    #[default]
    Debian,
    Cronie,
}

impl Dialect {
    /// The `PATH` of a line whose table sets none.
    pub fn path(self) -> &'static str {
        match self {
            Self::Debian => "/usr/bin:/bin",
            Self::Cronie => "/usr/bin:/bin:/usr/sbin:/sbin",
        }
    }
}

impl FromStr for Dialect {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_lowercase().as_str() {
            "debian" => Ok(Self::Debian),
            "cronie" => Ok(Self::Cronie),
            _ => Err("expected \"debian\" or \"cronie\""),
        }
    }
}

impl<'de> Deserialize<'de> for Dialect {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CronLine {
    pub dialect: Dialect,
    /// Its runs stay out of the log.
    pub is_quiet: bool,
    pub mails_only_failures: bool,
    /// These two tell which of several lines with one command an edited line was.
    pub variables_hash: u64,
    pub last_assignment_hash: u64,
    /// Why the cron before cronward would not have been running it.
    pub dormant: Option<String>,
}
