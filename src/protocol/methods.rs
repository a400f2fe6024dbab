//! Every method: its parameters, the type of its reply, and its access rule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::replies::*;
use super::{Access, Method};
use crate::job::RunId;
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

    /// Skips the due times of these jobs, and holds their waiting runs. Runs that are going go on.
    Pause {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        /// Instead, every job on the host, even those that come later. Only for root.
        all: Option<bool>,
        /// Names a pause of its own, which only a Resume with that name lifts.
        hold: Option<String>,
        /// When it ends by itself.
        until: Option<Timestamp>,
        reason: Option<String>,
    } -> PauseReply, VisibleJobs, streams: false;

    /// Lifts the pause that was made with the same "all" and "hold".
    Resume {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        all: Option<bool>,
        hold: Option<String>,
    } -> PauseReply, VisibleJobs, streams: false;

    /// Leaves out the next due time of these jobs.
    Skip {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> SkipReply, VisibleJobs, streams: false;

    /// Runs a job now, under its rules. Replies without waiting for the end.
    Trigger {
        job: String,
        /// Run it in spite of a pause, its calendar, its dates or its breaker.
        force: Option<bool>,
    } -> TriggerReply, VisibleJobs, streams: false;

    /// Runs that failed for good, newest first.
    DeadLetters {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> DeadLettersReply, VisibleJobs, streams: false;

    /// Runs an ended run again, with its due time. Its workflow run carries on from there.
    Replay {
        run: u64,
        /// As for Trigger.
        force: Option<bool>,
    } -> TriggerReply, VisibleJobs, streams: false;

    /// Drops dead letters.
    Dismiss {
        /// Names, globs or run ids.
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> DismissReply, VisibleJobs, streams: false;

    /// Closes the breakers of these jobs.
    Reset {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> JobsReply, VisibleJobs, streams: false;

    /// Stores a job, in place of any that was added under this name. Replies once it is in force.
    Add {
        name: String,
        /// The keys of a job file.
        settings: Option<serde_json::Map<String, serde_json::Value>>,
        /// Remove it after its last run.
        transient: Option<bool>,
    } -> AddReply, OwnJobs, streams: false;

    /// Removes a job that was added. A run that is going goes on.
    Remove {
        name: String,
    } -> ChangedReply, OwnJobs, streams: false;

    /// Has an alert send a test. Replies once that is delivered.
    TestAlert {
        name: String,
    } -> ChangedReply, Admin, streams: false;

    /// Drops waiting runs, and tells others to end, and what ended runs have left behind: SIGTERM to all processes, then SIGKILL.
    Cancel {
        /// Names, globs or run ids.
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> CancelReply, VisibleJobs, streams: false;

    /// Replies once none of these jobs is running, and each of these runs has ended.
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
        /// Only the steps of this workflow run.
        workflow: Option<RunId>,
        /// Only rows that were due before this.
        due_before: Option<Timestamp>,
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

    /// Runs and changes as they happen. Call it with "more". The first reply is empty.
    Events {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> EventsReply, VisibleJobs, streams: true;

    /// Prometheus text.
    Metrics {} -> MetricsReply, Operator, streams: false;

    /// The caller's own crontab.
    GetCrontab {
        /// The table that the last change replaced or removed, instead.
        previous: Option<bool>,
    } -> CrontabReply, OwnJobs, streams: false;

    /// Checks and installs the caller's own crontab, or removes it.
    SetCrontab {
        /// In Base64.
        text: Option<String>,
        /// Instead of a text.
        remove: Option<bool>,
        /// In Base64: change nothing unless the table is this.
        expected: Option<String>,
    } -> ChangedReply, OwnJobs, streams: false;

    /// Reads all files now. Replies once what they say is in force.
    Reload {} -> ReloadReply, Admin, streams: false;
}
