//! Every method: its parameters, its reply and its access rule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::views::*;
use super::{Access, Method};
use crate::job::{Change, Diagnostic, JobName, Run, RunId};
use crate::schedule::Timestamp;

/// The most items in one reply.
pub const PAGE: usize = 1000;

/// Something that is done once for each method.
pub(super) trait Visitor {
    fn visit<M: Method>(&mut self);
}

macro_rules! methods {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* } -> $reply:ty, $access:ident, streams: $streams:literal;
    )+) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
            #[serde(deny_unknown_fields)]
            pub struct $name {
                $($(#[$field_doc])* pub $field: $type,)*
            }

            impl Method for $name {
                const NAME: &'static str = stringify!($name);
                const ACCESS: Access = Access::$access;
                const STREAMS: bool = $streams;
                type Reply = $reply;
            }
        )+

        pub(super) fn visit_all(visitor: &mut impl Visitor) {
            $(visitor.visit::<$name>();)+
        }
    };
}

methods! {
    /// Health, counts, and whatever needs attention.
    Status {} -> StatusReply, VisibleJobs, streams: false;

    /// Jobs in order of name; with no jobs or tags, all of them.
    List {
        /// Names or globs. Each has to match something.
        jobs: Option<Vec<String>>,
        /// Adds the jobs that have any of these tags.
        tags: Option<Vec<String>>,
        /// The last name of the page before.
        after: Option<String>,
    } -> ListReply, VisibleJobs, streams: false;

    /// Every setting of a job, and where it came from.
    Show {
        job: String,
    } -> ShowReply, VisibleJobs, streams: false;

    /// Skips the due times of these jobs until Resume. Runs that are going go on.
    Pause {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> PauseReply, VisibleJobs, streams: false;

    /// Lifts a pause.
    Resume {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> PauseReply, VisibleJobs, streams: false;

    /// Runs a job now, under its rules. Replies without waiting for the end.
    Trigger {
        job: String,
        /// Run it even if it is paused.
        force: Option<bool>,
    } -> TriggerReply, VisibleJobs, streams: false;

    /// Tells runs to end, and what ended runs have left behind: SIGTERM to all processes, then SIGKILL.
    Cancel {
        /// Names, globs or run ids.
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> CancelReply, VisibleJobs, streams: false;

    /// Replies once none of these is running.
    Wait {
        /// Names, globs or run ids.
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        run: Option<RunId>,
        /// Also wait for processes that ended runs have left behind.
        background: Option<bool>,
    } -> WaitReply, VisibleJobs, streams: false;

    /// Runs, newest first.
    History {
        /// Names or globs, or one run id.
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        run: Option<RunId>,
        /// Only runs with a lower id: the last id of the page before.
        before: Option<RunId>,
        /// At most 1000; 20 if not given.
        limit: Option<usize>,
    } -> HistoryReply, VisibleJobs, streams: false;

    /// Who paused, resumed, triggered or cancelled what, and what came and went; newest first.
    Changes {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        /// At most 1000; 20 if not given.
        limit: Option<usize>,
    } -> ChangesReply, VisibleJobs, streams: false;

    /// The output of a run, in pieces. Call it with "more".
    Logs {
        /// A name, for the job's newest run that started; or a run id.
        job: Option<String>,
        run: Option<RunId>,
        /// How many bytes of the output to pass over.
        offset: Option<u64>,
        /// Go on until the run has ended.
        follow: Option<bool>,
    } -> LogsReply, VisibleJobs, streams: true;

    /// The caller's own crontab.
    GetCrontab {
        /// The table that the last change replaced or removed, instead.
        previous: Option<bool>,
    } -> CrontabReply, OwnTable, streams: false;

    /// Checks and installs the caller's own crontab, or removes it.
    SetCrontab {
        /// In Base64.
        text: Option<String>,
        /// Instead of a text.
        remove: Option<bool>,
        /// In Base64: change nothing unless the table is this.
        expected: Option<String>,
    } -> ChangedReply, OwnTable, streams: false;

    /// Reads all files now. Replies once what they say is in force.
    Reload {} -> ReloadReply, Admin, streams: false;
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StatusReply {
    pub version: String,
    pub pid: u32,
    pub started: Timestamp,
    /// The host's zone.
    pub timezone: String,
    pub stopping: bool,
    pub jobs: usize,
    pub paused: usize,
    pub running: usize,
    /// How many jobs have a last run that failed, timed out, was missed or was lost.
    pub failing: usize,
    /// The first of those, and of the jobs that the takeover from cron paused.
    pub attention: Vec<JobSummary>,
    /// The job that runs next.
    pub next: Option<JobSummary>,
    /// What the daemon itself cannot do at present. Jobs keep running.
    pub degraded: Vec<String>,
    /// Errors and warnings about files.
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListReply {
    pub jobs: Vec<JobSummary>,
    /// There is another page.
    pub more: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ShowReply {
    pub job: JobSummary,
    /// The schedule in English.
    pub words: String,
    pub upcoming: Vec<Timestamp>,
    pub settings: Vec<ShownSetting>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PauseReply {
    pub changed: bool,
    pub jobs: Vec<PausedJob>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TriggerReply {
    pub run: Run,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CancelReply {
    pub changed: bool,
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WaitReply {
    /// The runs that were waited for.
    pub runs: Vec<RunId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HistoryReply {
    pub runs: Vec<Run>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangesReply {
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LogsReply {
    pub run: RunId,
    pub job: JobName,
    /// How many bytes before this piece were not kept.
    pub omitted: u64,
    /// Standard output and standard error together, in Base64.
    pub data: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ReloadReply {
    /// Whether this reload was the one to change a job; the daemon also reloads by itself.
    pub changed: bool,
    pub jobs: usize,
    pub problems: Vec<Diagnostic>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CrontabReply {
    /// In Base64; null if there is no table.
    pub text: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangedReply {
    pub changed: bool,
}
