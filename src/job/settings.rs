//! Every key of a job, declared once: its type, default, meaning and an example.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::fleet::{Fleet, LeaseTime, Worker};
use super::policy::*;
use super::resources::{IoClass, Limits, Nice};
use super::unit::Unit;
use super::values::*;
use super::{Alert, CronLine};
use crate::schedule::{Calendar, Span, Zone};

pub const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What the reference and error messages say about a key.
#[derive(Debug)]
pub struct Key {
    pub name: &'static str,
    pub meaning: &'static str,
    pub example: &'static str,
}

macro_rules! settings {
    ($($(#[doc = $doc:literal])+ $variant:ident, $name:ident: $type:ty = $default:expr, like $example:literal;)+) => {
        /// The keys of a job other than `schedule` and `command`, which few jobs share.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(#[doc = $doc])+ pub $name: $type,)+
            /// What these values were made from, weakest first.
            pub layers: Vec<Arc<Layer>>,
            pub links: Links,
        }

        /// One key with its value.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Setting {
            $($variant($type),)+
        }

        pub const KEYS: &[Key] = &[
            Key { name: "schedule", meaning: "When the job is due: one expression or a list. A job with `after` needs none.", example: r#""30 2 * * *""# },
            Key {
                name: "command",
                meaning: "A string for the shell, or an array that is run with no shell.",
                example: r#"["/usr/bin/backup", "--all"]"#,
            },
            $(Key { name: stringify!($name), meaning: concat!($($doc),+).trim_ascii(), example: $example },)+
        ];

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)+ layers: Vec::new(), links: Links::default() }
            }
        }

        impl Settings {
            fn replace(&mut self, setting: Setting) {
                match setting {
                    $(Setting::$variant(value) => self.$name = value,)+
                }
            }

            /// Each key with its value in JSON.
            pub fn values(&self) -> Vec<(&'static str, Value)> {
                vec![$((stringify!($name), json!(self.$name)),)+]
            }
        }

        impl Setting {
            /// `None` if there is no such key.
            pub fn read<'de, D: Deserializer<'de>>(key: &str, value: D) -> Option<Result<Self, D::Error>> {
                match key {
                    $(stringify!($name) => Some(<$type>::deserialize(value).map(Self::$variant)),)+
                    _ => None,
                }
            }

            /// The setting that undoes whatever weaker layers gave for `key`.
            pub fn cleared(key: &str) -> Option<Self> {
                match key {
                    $(stringify!($name) => Some(Self::$variant($default)),)+
                    _ => None,
                }
            }

            pub fn key(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => stringify!($name),)+
                }
            }
        }
    };
}

settings! {
    /// What runs a string command: a path, or an array that the command is appended to.
    Shell, shell: Shell = Shell::default(), like r#"["bash", "-euo", "pipefail", "-c"]"#;
    /// Who the job runs as, by name or number, looked up at each run. Without it, the daemon's user.
    User, user: Option<Account> = None, like r#""postgres""#;
    /// The job's primary group. Without it, the user's. The user's supplementary groups always apply.
    Group, group: Option<Account> = None, like r#""backup""#;
    /// Files of variables in systemd's EnvironmentFile syntax, read at each run. A leading `-` makes one optional.
    EnvFiles, env_files: EnvFiles = EnvFiles::default(), like r#"["/etc/app/secrets", "-/etc/default/app"]"#;
    /// Variables, which beat those from `env_files`.
    Env, env: Env = Env::cleared(), like r#"{ RAILS_ENV = "production" }"#;
    /// The working directory. Without it, the user's home, or `/` if that is missing.
    Directory, directory: Option<AbsolutePath> = None, like r#""/srv/app""#;
    /// The file mode creation mask, in octal.
    Umask, umask: Umask = Umask(0o022), like r#""027""#;
    /// Text for the job's standard input.
    Stdin, stdin: Input = Input::default(), like r#""yes\n""#;
    /// The IANA zone that the schedule is read in. Without it, the host's.
    Timezone, timezone: Option<String> = None, like r#""Europe/Berlin""#;
    /// How long a run may take before all of its processes get SIGTERM.
    Timeout, timeout: Option<Timeout> = None, like r#""1h""#;
    /// How long after that SIGTERM, or one from `cronctl cancel`, SIGKILL follows.
    KillAfter, kill_after: Span = Span::secs(10), like r#""30s""#;
    /// The exit codes that count as success.
    SuccessCodes, success_codes: ExitCodes = ExitCodes(vec![0]), like "[0, 24]";
    /// The exit codes that mean "nothing to do": the run counts as skipped, and is not retried.
    SkipCodes, skip_codes: Option<ExitCodes> = None, like "[75]";
    /// What a new run does while another is going or waiting to retry: `skip`, `queue`, `replace` or `allow`.
    Overlap, overlap: Overlap = Overlap::Skip, like r#""allow""#;
    /// How many runs may wait (`depth`, up to 1000), and for how long (`ttl`).
    Queue, queue: Queue = Queue::USUAL, like r#"{ depth = 3, ttl = "1h" }"#;
    /// The `[pool.NAME]` whose places the job shares with others.
    Pool, pool: Option<Name> = None, like r#""db""#;
    /// Of the runs that wait for a pool or the host, those with a higher number start first.
    Priority, priority: i32 = 0, like "10";
    /// How late the newest due time may still start, such as after a restart.
    Grace, grace: Span = Span::secs(60), like r#""10m""#;
    /// Which older due times still run after downtime or suspend: `none`, `latest`, or `all`, up to the queue's depth.
    CatchUp, catch_up: CatchUp = CatchUp::None, like r#""latest""#;
    /// Delays each due time by a part of this that is fixed for the host and job.
    Spread, spread: Option<Span> = None, like r#""10m""#;
    /// Further attempts after a failure or timeout: `attempts`, `backoff`, `delay`, `max_delay`, `factor`, `jitter`.
    Retry, retry: Option<Retry> = None, like "{ attempts = 3 }";
    /// That many `failures` in a row stop the job for `cooldown`; then it gets one trial run.
    Breaker, breaker: Option<Breaker> = None, like r#"{ failures = 5, cooldown = "1h" }"#;
    /// `false` keeps runs that fail for good out of `cronctl failed`, as is the default for crontab lines.
    DeadLetter, dead_letter: bool = true, like "false";
    /// The jobs that have to end first, each as `success`, `failure`, `skipped` or `any`.
    After, after: After = After::default(), like r#"{ extract = "success" }"#;
    /// The `[calendar.NAME]` that says on which days and hours the job may run.
    Calendar, calendar: Option<Name> = None, like r#""business""#;
    /// What a due time on a closed day does: `skip`, or move to the `next` or `previous` open one.
    OffCalendar, off_calendar: OffCalendar = OffCalendar::Skip, like r#""previous""#;
    /// A `command` that has to exit with 0 first. It is tried each `interval` until `wait` is over.
    Condition, condition: Option<Condition> = None, like r#"{ command = "mountpoint -q /backup", wait = "10m" }"#;
    /// The first date, or date and time, at which the job may run.
    NotBefore, not_before: Option<Bound> = None, like r#""2027-03-01T09:00""#;
    /// The last. A date alone includes its whole day.
    NotAfter, not_after: Option<Bound> = None, like r#""2027-12-31""#;
    /// How many runs the job gets in all. A change of its schedule starts the count over.
    MaxRuns, max_runs: Option<Count> = None, like "1";
    /// `false` switches the job off: it has no due times and cannot be triggered.
    Enabled, enabled: bool = true, like "false";
    /// `true` loads the job paused, until `cronctl resume`.
    Paused, paused: bool = false, like "true";
    /// `latest` runs the newest due time that a pause skipped, once it is lifted.
    OnResume, on_resume: OnResume = OnResume::Skip, like r#""latest""#;
    /// The `[alert.NAME]`s that tell of this job; `[]` for none. Without it, trouble is mailed to its user.
    Alerts, alerts: Option<Tags> = None, like r#"["ops"]"#;
    /// The job is late, and its alerts say so, once it has not succeeded for this long.
    LateAfter, late_after: Option<Span> = None, like r#""26h""#;
    /// `false` only counts scheduled runs that succeed or are skipped, for very frequent jobs.
    History, history: bool = true, like "false";
    /// The CPU priority, from -20 (highest) to 19.
    Nice, nice: Option<Nice> = None, like "10";
    /// The I/O class: `idle`, `best-effort` or `realtime`, the last two with an optional level from `:0` (highest) to `:7`.
    IoClass, io_class: Option<IoClass> = None, like r#""best-effort:7""#;
    /// Resource limits by their setrlimit(2) names: a number, a size, `unlimited`, or `SOFT:HARD`.
    Limits, limits: Limits = Limits::default(), like r#"{ nofile = 4096, as = "2GiB" }"#;
    /// `true` has PAM check the account and open a session, with its limits and variables, as for a crontab line.
    Pam, pam: bool = false, like "true";
    /// A program and arguments to put before the command.
    Wrapper, wrapper: Option<Argv> = None, like r#"["flock", "/run/lock/db"]"#;
    /// Properties of a transient systemd unit for each run, such as a sandbox or a memory limit.
    Systemd, systemd: Option<Unit> = None, like r#"{ MemoryMax = "1G", ProtectSystem = "strict" }"#;
    /// `one` has each due time run on one of the hosts that have this job, through NATS.
    Fleet, fleet: Option<Fleet> = None, like r#""one""#;
    /// How long the host of a fleet job's run may be silent before the run is lost.
    Lease, lease: LeaseTime = LeaseTime::USUAL, like r#""5m""#;
    /// `false` lets a fleet job's run go on when its host is cut off, though another copy may start.
    Fence, fence: bool = true, like "false";
    /// In place of a fleet job's `command`: the queue from which outside workers pull its runs.
    Worker, worker: Option<Worker> = None, like r#""billing""#;
    /// Any table. It is passed on to alerts and workers.
    Metadata, metadata: Metadata = Metadata::default(), like r#"{ team = "payments" }"#;
    /// What the job is for, shown by `cronctl show`.
    Description, description: Option<Description> = None, like r#""Nightly database dump""#;
    /// Names that select the job in `cronctl`, with `--tag`.
    Tags, tags: Tags = Tags::default(), like r#"["backup", "db"]"#;
}

/// What the names among a job's settings stand for on this host.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Links {
    pub zone: Zone,
    pub pool_size: Option<u64>,
    pub calendar: Option<Arc<Calendar>>,
    pub alerts: Vec<Arc<Alert>>,
    /// Makes `spread` and jitter differ between hosts.
    pub host_seed: u64,
}

/// The keys that one table gives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Layer {
    pub origin: Origin,
    /// Kept as text: `H` stands for something else in each job. A job's own is in its definition.
    pub schedule: Option<Vec<String>>,
    pub command: Option<Command>,
    pub settings: Vec<Setting>,
    /// Which of `schedule` and `command` a job's own table gives.
    pub in_definition: Vec<&'static str>,
    /// Set in the layer of a crontab line.
    pub cron: Option<CronLine>,
    /// The job was added to be removed after its last run.
    pub is_transient: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Origin {
    /// The job's own table.
    #[default]
    Job,
    Defaults {
        path: PathBuf,
    },
    Override {
        pattern: String,
        path: PathBuf,
        line: u32,
    },
}

impl Layer {
    /// Whether it would make a job a fleet job.
    pub fn shares(&self) -> bool {
        self.settings
            .iter()
            .any(|setting| matches!(setting, Setting::Fleet(Some(_))))
    }

    pub fn gives(&self, key: &str) -> bool {
        match key {
            _ if self.in_definition.contains(&key) => true,
            "schedule" => self.schedule.is_some(),
            "command" => self.command.is_some(),
            _ => self.settings.iter().any(|setting| setting.key() == key),
        }
    }
}

impl Settings {
    pub fn cron(&self) -> Option<&CronLine> {
        self.layers.iter().find_map(|layer| layer.cron.as_ref())
    }

    /// The job's `PATH`, unless it sets one.
    pub fn usual_path(&self) -> &'static str {
        self.cron().map_or(PATH, |line| line.dialect.path())
    }

    pub fn is_transient(&self) -> bool {
        self.layers.iter().any(|layer| layer.is_transient)
    }

    /// Whether the key has more than its built-in default.
    pub fn is_given(&self, key: &str) -> bool {
        self.layers.iter().any(|layer| layer.gives(key))
    }

    /// `env` merges; every other value replaces the one before.
    pub fn from_layers(layers: Vec<Arc<Layer>>) -> Self {
        Self::sharing(layers, &mut MergedEnvs::default())
    }

    /// Like [`Self::from_layers`], but jobs whose variables come from the same places share them.
    pub fn sharing(layers: Vec<Arc<Layer>>, merged: &mut MergedEnvs) -> Self {
        let (mut settings, mut envs) = (Self::default(), Vec::new());
        for setting in layers.iter().flat_map(|layer| &layer.settings) {
            match setting {
                Setting::Env(env) => envs.push(env),
                other => settings.replace(other.clone()),
            }
        }

        let key = envs.iter().map(|env| Arc::as_ptr(&env.variables).addr());
        let env = merged.0.entry(key.collect()).or_insert_with(|| {
            let mut all = Env::cleared();
            envs.iter().for_each(|env| all.merge(env));
            all
        });
        Self {
            layers,
            env: env.clone(),
            ..settings
        }
    }
}

/// By the addresses of their parts, so it must not outlive the layers that it is used with.
#[derive(Default)]
pub struct MergedEnvs(HashMap<Vec<usize>, Env>);
