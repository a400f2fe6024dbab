//! The options that commands share, and those of commands with many.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use crate::cli::{added, complete, forecast};
use crate::job::Dialect;
use crate::protocol::{JobCondition, Scope};
use crate::schedule::{Moment, Span};
use crate::source::FileKind;

#[derive(Args, Clone, Default)]
pub(in crate::cli) struct Jobs {
    /// Names or globs
    #[arg(value_name = "JOB", add = complete::jobs())]
    pub names: Vec<String>,
    /// The jobs with this tag
    #[arg(long = "tag", value_name = "TAG", add = complete::tags())]
    pub tags: Vec<String>,
}

#[derive(Args)]
pub(in crate::cli) struct Held {
    #[command(flatten)]
    pub jobs: Jobs,
    /// Every job on the host, as a maintenance window; only for root
    #[arg(long, conflicts_with_all = ["names", "tags"], required_unless_present_any = ["names", "tags"])]
    pub all: bool,
    /// A pause of its own, apart from any other
    #[arg(long, value_name = "NAME")]
    pub hold: Option<String>,
}

#[derive(Args)]
pub(in crate::cli) struct Pausing {
    #[command(flatten)]
    pub held: Held,
    /// End the pause after this long, such as 2h
    #[arg(long = "for", value_name = "DURATION")]
    pub duration: Option<Span>,
    /// End the pause at this time, such as 2027-03-01T09:00
    #[arg(long, value_name = "TIME", conflicts_with = "duration")]
    pub until: Option<Moment>,
    /// Why, for `show` and the history
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
    /// Return only once the runs that are going have ended
    #[arg(short, long)]
    pub wait: bool,
}

#[derive(Args, Clone, Copy)]
pub(in crate::cli) struct Starting {
    /// Run it in spite of a pause, its calendar, its dates or its breaker
    #[arg(long)]
    pub force: bool,
    /// Relay the output of each attempt, and the exit status of the last; 0 for any of its success_codes and skip_codes, 124 for a timeout
    #[arg(short, long)]
    pub wait: bool,
}

#[derive(Args)]
pub(in crate::cli) struct Adding {
    /// The job's name; for a user other than root it becomes user/USER/NAME
    pub name: String,
    /// When the job is due, as in a job file; can be given more than once
    #[arg(short, long, value_name = "EXPR", required_unless_present = "settings")]
    pub schedule: Vec<String>,
    /// Any other key of a job file, such as timeout=1h or 'retry={attempts=3}'
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = added::setting)]
    pub settings: Vec<(String, serde_json::Value)>,
    /// Remove the job after its last run
    #[arg(long)]
    pub rm: bool,
    /// A program and its arguments, or one word for the shell
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

#[derive(Args, Clone, Copy)]
pub(in crate::cli) struct Tables {
    /// FILE is a user's crontab
    #[arg(long)]
    crontab: bool,
    /// FILE is like those in /etc/cron.d, with a user on each line
    #[arg(long, conflicts_with = "crontab")]
    cron_d: bool,
    /// Read FILE as debian or cronie does, rather than as this host does
    #[arg(long, value_name = "NAME")]
    pub dialect: Option<Dialect>,
}

impl Tables {
    pub fn kind(self) -> Option<FileKind> {
        self.crontab
            .then_some(FileKind::UserTable)
            .or(self.cron_d.then_some(FileKind::SystemTable))
    }
}

/// Like [`Jobs`], but not none.
pub(in crate::cli) struct SomeJobs(pub Jobs);

impl clap::FromArgMatches for SomeJobs {
    fn from_arg_matches(matches: &clap::ArgMatches) -> Result<Self, clap::Error> {
        Jobs::from_arg_matches(matches).map(Self)
    }

    fn update_from_arg_matches(&mut self, matches: &clap::ArgMatches) -> Result<(), clap::Error> {
        self.0.update_from_arg_matches(matches)
    }
}

impl Args for SomeJobs {
    fn augment_args(command: clap::Command) -> clap::Command {
        Jobs::augment_args(command).mut_arg("names", |names| names.required_unless_present("tags"))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Jobs::augment_args_for_update(command)
    }
}

#[derive(Args)]
#[command(group = ArgGroup::new("what").args(["expression", "job"]).required(true).multiple(true))]
pub(in crate::cli) struct Next {
    /// A schedule in quotes, such as '30 2 * * mon-fri' or 'every 15 minutes'
    #[arg(value_name = "EXPR")]
    pub expression: Option<String>,
    /// How many times, up to 100000
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(..=100_000))]
    pub count: u32,
    /// Start after this time, such as 2027-03-01T09:00, rather than now
    #[arg(long, value_name = "TIME")]
    pub from: Option<Moment>,
    /// Read the schedule in this IANA zone rather than the host's
    #[arg(long, value_name = "ZONE")]
    pub timezone: Option<String>,
    /// The job whose name decides what H stands for; with no EXPR, use its installed schedule
    #[arg(long, value_name = "NAME", add = complete::jobs())]
    pub job: Option<String>,
    /// Read EXPR as a crontab of debian or cronie does, rather than as a job file does
    #[arg(long, value_name = "NAME", requires = "expression")]
    pub dialect: Option<Dialect>,
}

#[derive(Args)]
pub(in crate::cli) struct Listing {
    #[command(flatten)]
    pub jobs: Jobs,
    /// Only those that are failing, paused, running, queued, off or ok; several with commas
    #[arg(
        long,
        value_name = "STATE",
        value_delimiter = ',',
        hide_possible_values = true
    )]
    pub state: Vec<JobCondition>,
    /// Only those that run as this user
    #[arg(long, value_name = "USER")]
    pub user: Option<String>,
    /// Only those from a crontab, from toml or that were added, or from a path with this in it
    #[arg(long, value_name = "SOURCE")]
    pub source: Option<String>,
}

#[derive(Args)]
pub(in crate::cli) struct Checking {
    /// A job file or a folder of them, unless its path or an option says otherwise; - is standard input
    #[arg(value_name = "FILE", required_if_eq_any = [("crontab", "true"), ("cron_d", "true")])]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub tables: Tables,
    /// Judge FILE as if it were installed at DEST, among the files that are
    #[arg(long = "as", value_name = "DEST")]
    pub dest: Option<PathBuf>,
    /// Fail on warnings too
    #[arg(long)]
    pub strict: bool,
}

#[derive(Args)]
pub(in crate::cli) struct Forecasting {
    #[command(flatten)]
    pub jobs: Jobs,
    /// As if this file or folder were installed; it shows the jobs that this adds or changes
    #[arg(short, long = "file", value_name = "PATH")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub tables: Tables,
    /// Begin at this time, such as 2027-03-28T00:00, rather than now
    #[arg(long, value_name = "TIME")]
    pub from: Option<Moment>,
    /// End just before this time
    #[arg(long, value_name = "TIME", conflicts_with = "duration")]
    pub until: Option<Moment>,
    /// End after this long
    #[arg(long = "for", value_name = "DURATION", default_value = "24h")]
    pub duration: Span,
    /// Assume that runs take this long, rather than as long as recorded, or else a second
    #[arg(long, value_name = "[JOB=]DURATION", value_parser = forecast::takes)]
    pub takes: Vec<(String, Span)>,
    /// Assume that this job fails: always, or its first N attempts
    #[arg(long = "fail", value_name = "JOB[=N]", value_parser = forecast::fails)]
    pub fails: Vec<(String, u64)>,
    /// List each run, rather than draw a timeline
    #[arg(long)]
    pub runs: bool,
}

#[derive(Args)]
pub(in crate::cli) struct Granting {
    /// What its changes are recorded under
    pub name: String,
    /// What it may do: jobs:read, jobs:trigger, jobs:operate, jobs:write, calendars:write, runs:read, logs:read, dead-letters:write or metrics:read
    #[arg(long = "scope", value_name = "SCOPE", required = true, num_args = 1.., value_delimiter = ',')]
    pub scopes: Vec<Scope>,
    /// Only for the jobs that match
    #[arg(long, value_name = "GLOB")]
    pub job: Option<String>,
    /// Whose jobs it makes; it then sees no other user's
    #[arg(long, value_name = "USER")]
    pub user: Option<String>,
    /// End it after this long, such as 90d
    #[arg(long, value_name = "DURATION")]
    pub expires: Option<Span>,
}
