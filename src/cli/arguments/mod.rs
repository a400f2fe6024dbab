//! The command line of `cronctl`. Its help and its manual page are made from this.

mod options;

use std::path::PathBuf;

use clap::{Parser, Subcommand};

pub(super) use options::*;

use super::complete;
use crate::layout::RootOption;
use crate::schedule::Span;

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

// Only the options of the command that is given get built.
#[derive(Subcommand)]
#[command(defer = true)]
pub(super) enum Command {
    /// Show health, counts, and whatever needs attention
    Status {
        /// Print one line and exit as a Nagios plugin does: 0 OK, 1 warning, 2 critical, 3 unknown
        #[arg(long)]
        check: bool,
    },
    /// List jobs with their last and next runs, those that need attention first
    List(Listing),
    /// Say why a job did or did not run, and what to do
    Why {
        /// A job's name, a file's path, or a piece of a command
        #[arg(value_name = "JOB", add = complete::jobs())]
        job: String,
        /// Such as 02:30, yesterday 02:30 or 2027-03-01T09:00; without it, now
        #[arg(value_name = "TIME")]
        time: Vec<String>,
    },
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
        #[arg(value_name = "JOB|RUN", add = complete::jobs())]
        job: String,
        /// Keep printing until the run has ended
        #[arg(short, long)]
        follow: bool,
    },
    /// Show the newest workflow run of a job, or that of the run with this id, as a tree
    Workflow {
        /// A job's name, or a run's id
        #[arg(value_name = "JOB|RUN", add = complete::jobs())]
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
        #[arg(add = complete::jobs())]
        name: String,
    },
    /// Try out an alert
    #[command(subcommand)]
    Alert(AlertCommand),
    /// Make, list and revoke tokens for the HTTP API
    #[command(subcommand)]
    Token(TokenCommand),
    /// Print a link that signs in to the dashboard once, with your own rights
    Web,
    /// List the hosts that share jobs with this one
    Fleet,
    /// Serve an assistant over standard input and output, by the Model Context Protocol, with your own rights
    Mcp {
        /// Also let it trigger, pause, resume, cancel and replay
        #[arg(long)]
        allow_write: bool,
    },
    /// Print runs and changes as they happen; with --json, one object to a line
    Events(Jobs),
    /// Print metrics as Prometheus text
    Metrics,
    /// Return once all files are in force, and fail if one is broken; changes also take effect without this
    Reload {
        /// Report only on these files or folders, and fail unless each is in force
        #[arg(value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Print nothing; the exit status tells whether there are errors
        #[arg(short, long)]
        quiet: bool,
    },
    /// Find errors and likely mistakes in job files or crontabs, or with no FILE in all that are installed; needs no daemon
    Check(Checking),
    /// Show which jobs would appear, vanish or move if these files were installed; needs no daemon
    Diff {
        /// A file, in place of the installed one of its name; or a folder, in place of all of jobs.d or cron.d
        #[arg(value_name = "PATH", required = true)]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        tables: Tables,
        /// Take PATH as if it were installed at DEST
        #[arg(long = "as", value_name = "DEST")]
        dest: Option<PathBuf>,
    },
    /// Show what would run, by the daemon's own rules on a pretend clock; needs no daemon
    Forecast(Forecasting),
    /// Lay out TOML files in one way, keeping their comments; needs no daemon
    Fmt {
        /// Changed in place; - is standard input and output
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
        /// Change nothing, and exit with 1 if a file would change
        #[arg(long)]
        check: bool,
    },
    /// Print the JSON Schema of job files, for editors; needs no daemon
    Schema {
        /// That of cronward.toml instead
        #[arg(long)]
        host: bool,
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

#[derive(Subcommand)]
pub(super) enum AlertCommand {
    /// Have an alert send a test, and wait until that is delivered
    Test {
        /// The NAME of an [alert.NAME]
        name: String,
    },
}

#[derive(Subcommand)]
pub(super) enum TokenCommand {
    /// Make a token and print it, this once
    Create(Granting),
    /// List the tokens, without their secrets
    List,
    /// End a token at once, with the streams that use it
    Revoke {
        /// The token's name
        name: String,
    },
}
