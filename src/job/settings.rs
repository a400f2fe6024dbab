//! Every key of a job, declared once: its type, default, meaning and an example.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::CronLine;
use super::resources::{IoClass, Limits, Nice};
use super::values::*;
use crate::schedule::Span;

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
        }

        /// One key with its value.
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        pub enum Setting {
            $($variant($type),)+
        }

        pub const KEYS: &[Key] = &[
            Key { name: "schedule", meaning: "When the job is due: one expression or a list.", example: r#""30 2 * * *""# },
            Key {
                name: "command",
                meaning: "A string for the shell, or an array that is run with no shell.",
                example: r#"["/usr/bin/backup", "--all"]"#,
            },
            $(Key { name: stringify!($name), meaning: concat!($($doc),+).trim_ascii(), example: $example },)+
        ];

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: $default,)+ layers: Vec::new() }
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
    /// What a due time does while the job is still running: `skip` or `allow`.
    Overlap, overlap: Overlap = Overlap::Skip, like r#""allow""#;
    /// How late the newest due time may still start, such as after a restart.
    Grace, grace: Span = Span::secs(60), like r#""10m""#;
    /// `false` switches the job off: it has no due times and cannot be triggered.
    Enabled, enabled: bool = true, like "false";
    /// `true` loads the job paused, until `cronctl resume`.
    Paused, paused: bool = false, like "true";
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
    /// What the job is for, shown by `cronctl show`.
    Description, description: Option<Description> = None, like r#""Nightly database dump""#;
    /// Names that select the job in `cronctl`, with `--tag`.
    Tags, tags: Tags = Tags::default(), like r#"["backup", "db"]"#;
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
