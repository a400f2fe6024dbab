//! The command line of `cronctl`. Its help and its manual page are made from this.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand};

use crate::job::Dialect;
use crate::layout::RootOption;
use crate::schedule::{Moment, Span};
use crate::source::FileKind;

/// See and control the jobs of cronward
///
/// JOB is a name or a glob, such as 'backup-*'; one that matches nothing is an error. The exit
/// status is 0 if done, 1 if refused or failed, 2 for wrong usage, and 3 if no daemon is running.
#[derive(Parser)]
#[command(name = "cronctl", version)]
pub struct Arguments {
    #[command(flatten)]
    pub(super) root: RootOption,

    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,

    #[command(subcommand)]
    pub(super) command: Command,
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show health, counts, and whatever needs attention
    Status {
        /// Print one line and exit as a Nagios plugin does: 0 OK, 1 warning, 2 critical
        #[arg(long)]
        check: bool,
    },
    /// List jobs, with their last and next runs
    List(Jobs),
    /// Show every setting of a job, and where it came from
    Show(SomeJobs),
    /// Skip a job's due times and hold its waiting runs until it is resumed; a run that is going goes on
    Pause(Pausing),
    /// Lift the pause that was made with the same --hold and --all
    Resume(Held),
    /// Leave out only a job's next due time
    Skip(SomeJobs),
    /// Run a job now, under its own rules
    Trigger {
        #[command(flatten)]
        jobs: SomeJobs,
        #[command(flatten)]
        start: Starting,
    },
    /// End a job's runs, or the run with this id, with all of their processes; drop those that wait
    Cancel(SomeJobs),
    /// Wait until no process of a job, or of the run with this id, is left
    Wait {
        #[command(flatten)]
        jobs: SomeJobs,
        /// Give up after this long, such as 5m, with exit status 1
        #[arg(long, value_name = "DURATION")]
        timeout: Option<Span>,
    },
    /// Show what ran, what did not, and why; newest first
    History {
        #[command(flatten)]
        jobs: Jobs,
        /// How many rows
        #[arg(short = 'n', long, value_name = "N", default_value_t = 20)]
        count: usize,
    },
    /// Show who paused, resumed, triggered or cancelled what, and which jobs came and went
    Changes {
        #[command(flatten)]
        jobs: Jobs,
        /// How many rows, up to 1000
        #[arg(short = 'n', long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u16).range(..=1000))]
        count: u16,
    },
    /// Print the output of a job's newest run, or of the run with this id
    Logs {
        /// A job's name, or a run's id
        #[arg(value_name = "JOB|RUN")]
        job: String,
        /// Keep printing until the run has ended
        #[arg(short, long)]
        follow: bool,
    },
    /// Show the newest workflow run of a job, or that of the run with this id, as a tree
    Workflow {
        /// A job's name, or a run's id
        #[arg(value_name = "JOB|RUN")]
        run: String,
    },
    /// List the dead letters: runs that failed for good, and were neither replayed nor dismissed
    Failed(Jobs),
    /// Run an ended run again, with its due time; a workflow run carries on from there
    Replay {
        /// A run's id
        run: u64,
        #[command(flatten)]
        start: Starting,
    },
    /// Drop a job's dead letters, or the one with this run id
    Dismiss(SomeJobs),
    /// Close a job's breaker
    Reset(SomeJobs),
    /// Store a job that has no file, or change one
    Add(Adding),
    /// Remove a job that was added
    Remove {
        /// The job's name
        name: String,
    },
    /// Try out an alert
    #[command(subcommand)]
    Alert(AlertCommand),
    /// Read all files now and report their errors; changes also take effect without this
    Reload {
        /// Print nothing; the exit status tells whether there are errors
        #[arg(short, long)]
        quiet: bool,
    },
    /// Check job files or crontabs, or with no FILE all that are installed; needs no daemon
    Check {
        /// A job file, unless its path or an option says otherwise; - is standard input
        #[arg(value_name = "FILE", required_if_eq_any = [("crontab", "true"), ("cron_d", "true")])]
        files: Vec<PathBuf>,
        #[command(flatten)]
        tables: Tables,
    },
    /// Print a crontab as a job file that does the same; needs no daemon
    Migrate {
        /// A user's table, unless its path or an option says otherwise; - is standard input
        #[arg(value_name = "FILE")]
        file: PathBuf,
        #[command(flatten)]
        tables: Tables,
        /// Whose table it is, if that is neither you nor told by its path
        #[arg(long, value_name = "USER", conflicts_with = "cron_d")]
        user: Option<String>,
    },
    /// Explain a schedule and print its next times; needs no daemon
    Next(Next),
}

#[derive(Args, Clone)]
pub(super) struct Jobs {
    /// Names or globs
    #[arg(value_name = "JOB")]
    pub names: Vec<String>,
    /// The jobs with this tag
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
}

#[derive(Subcommand)]
pub(super) enum AlertCommand {
    /// Have an alert send a test, and wait until that is delivered
    Test {
        /// The NAME of an [alert.NAME]
        name: String,
    },
}

#[derive(Args)]
pub(super) struct Held {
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
pub(super) struct Pausing {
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
pub(super) struct Starting {
    /// Run it in spite of a pause, its calendar, its dates or its breaker
    #[arg(long)]
    pub force: bool,
    /// Relay the output of each attempt, and the exit status of the last; 0 for any of its success_codes and skip_codes, 124 for a timeout
    #[arg(short, long)]
    pub wait: bool,
}

#[derive(Args)]
pub(super) struct Adding {
    /// The job's name; for a user other than root it becomes user/USER/NAME
    pub name: String,
    /// When the job is due, as in a job file; can be given more than once
    #[arg(short, long, value_name = "EXPR", required_unless_present = "settings")]
    pub schedule: Vec<String>,
    /// Any other key of a job file, such as timeout=1h or 'retry={attempts=3}'
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = super::added::setting)]
    pub settings: Vec<(String, serde_json::Value)>,
    /// Remove the job after its last run
    #[arg(long)]
    pub rm: bool,
    /// A program and its arguments, or one word for the shell
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<String>,
}

#[derive(Args, Clone, Copy)]
pub(super) struct Tables {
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
pub(super) struct SomeJobs(pub Jobs);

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
pub(super) struct Next {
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
    #[arg(long, value_name = "NAME")]
    pub job: Option<String>,
    /// Read EXPR as a crontab of debian or cronie does, rather than as a job file does
    #[arg(long, value_name = "NAME", requires = "expression")]
    pub dialect: Option<Dialect>,
}
