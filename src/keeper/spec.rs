//! What a keeper is asked to do.
//!
//! Stored as JSON in the run's record. A field that is added needs a default, and none may change
//! its meaning: after an upgrade or a rollback, the daemon and its keepers are a release apart.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::log;
use crate::text::Text;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub job: String,
    pub run: u64,
    /// Go comes a little early, and the job's process sleeps until this.
    pub due: Option<SystemTime>,

    pub argv: Vec<Text>,
    pub stdin: Text,
    pub user: Option<String>,
    pub group: Option<String>,
    /// `None` is the user's home.
    pub directory: Option<Text>,
    /// `None` is 022, or what PAM sets.
    pub umask: Option<u32>,
    pub pam: bool,
    /// Set for a crontab line.
    pub cron: Option<Cron>,
    pub nice: Option<i32>,
    /// Class and level, as ioprio_set(2) numbers them.
    pub io_priority: Option<(u8, u8)>,
    pub limits: Vec<Limit>,
    /// Has to exit with 0 first.
    pub condition: Option<Vec<Text>>,
    pub unit: Option<Unit>,
    /// A user has written the job, so nothing is read for it as root.
    pub is_users: bool,

    /// Over PAM's, the user's `HOME`, `USER` and `LOGNAME`, and the host's locale; under `env_files`.
    pub base_env: Vec<(Text, Text)>,
    pub env_files: Vec<EnvFile>,
    pub env: Vec<(Text, Text)>,

    pub timeout: Option<Duration>,
    pub kill_after: Duration,
    /// Set for a fleet's run that must not outlast its lease.
    pub lease: Option<super::lease::Lease>,
    /// The program only stands in for an outside worker.
    pub is_relay: bool,
    /// For whichever daemon concludes the run: a run keeps the definition that it started with.
    pub success_codes: Vec<u8>,
    pub skip_codes: Vec<u8>,

    pub output: PathBuf,
    pub max_output: u64,
    pub log: log::Target,
    /// The record's own path, and the name that it keeps while background children live on.
    pub record: PathBuf,
    pub lingering_link: PathBuf,
    /// Where the finished record is copied if the daemon that started the run is gone.
    pub result_copy: PathBuf,
    /// Folders above this one are not judged.
    pub root: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EnvFile {
    pub path: Text,
    pub optional: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Limit {
    pub name: String,
    pub soft: u64,
    pub hard: u64,
}

/// The transient systemd unit that the job runs in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Unit {
    /// What the names of the run's units start with.
    pub prefix: String,
    /// Each as `NAME=value`.
    pub properties: Vec<String>,
}

/// How cron runs a job, where that differs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Cron {
    /// As the log shows it.
    pub command: Text,
    pub sets_user_and_locale: bool,
    /// Where the job runs if `HOME` is missing. With none, it does not.
    pub homeless_directory: Option<PathBuf>,
    pub log_tag: String,
    pub end_word: String,
    /// The bits of Debian's `cron -L`.
    pub log_level: u8,
    pub uses_syslog: bool,
    pub mail: Option<Mail>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mail {
    /// Sendmail's, if the first is an option; otherwise another program and its own.
    pub arguments: Vec<String>,
    pub headers: Vec<Text>,
    pub only_on_failure: bool,
    /// It is sent once background children have closed the output too.
    pub waits_for_background: bool,
}
