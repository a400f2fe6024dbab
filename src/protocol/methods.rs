//! Every method: its parameters, the type of its reply, and its access rule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::replies::*;
use super::tokens::*;
use super::views::JobCondition;
use super::{Access, Method};
use crate::job::RunId;
use crate::schedule::Timestamp;
use Scope::*;
use Tokens::With;

/// The most items in one reply.
pub const PAGE: usize = 1000;

/// Something that is done once for each method.
pub(super) trait Visitor {
    fn visit<M: Method>(&mut self);
}

macro_rules! methods {
    ($(
        $(#[$doc:meta])*
        $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ty,)* } -> $reply:ty, $access:ident, tokens: $tokens:expr, streams: $streams:literal;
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
                const TOKENS: Tokens = $tokens;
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
    Status {} -> StatusReply, VisibleJobs, tokens: With(ReadJobs), streams: false;

    /// Jobs in order of name; with no jobs or tags, all of them.
    List {
        /// Names or globs. Each has to match something.
        jobs: Option<Vec<String>>,
        /// Adds the jobs that have any of these tags.
        tags: Option<Vec<String>>,
        /// The last name of the page before.
        after: Option<String>,
        /// Only those that are in this state.
        state: Option<JobCondition>,
        /// Only those with this in their name, command or description.
        contains: Option<String>,
        /// At most 1000, which is also the default.
        limit: Option<usize>,
    } -> ListReply, VisibleJobs, tokens: With(ReadJobs), streams: false;

    /// Every setting of a job, and where it came from.
    Show {
        job: String,
    } -> ShowReply, VisibleJobs, tokens: With(ReadJobs), streams: false;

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
    } -> PauseReply, VisibleJobs, tokens: With(OperateJobs), streams: false;

    /// Lifts the pause that was made with the same "all" and "hold".
    Resume {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        all: Option<bool>,
        hold: Option<String>,
    } -> PauseReply, VisibleJobs, tokens: With(OperateJobs), streams: false;

    /// Leaves out the next due time of these jobs.
    Skip {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> SkipReply, VisibleJobs, tokens: With(OperateJobs), streams: false;

    /// Runs a job now, under its rules. Replies without waiting for the end.
    Trigger {
        job: String,
        /// Run it in spite of a pause, its calendar, its dates or its breaker. A token needs jobs:operate too.
        force: Option<bool>,
        /// A second call with the same key within a day starts nothing, and gets the first one's run.
        key: Option<String>,
    } -> TriggerReply, VisibleJobs, tokens: With(TriggerJobs), streams: false;

    /// Runs that failed for good, newest first.
    DeadLetters {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        /// Only those with a lower id: the last of the page before.
        before: Option<RunId>,
    } -> DeadLettersReply, VisibleJobs, tokens: With(ReadRuns), streams: false;

    /// Runs an ended run again, with its due time. Its workflow run carries on from there.
    Replay {
        run: u64,
        /// As for Trigger.
        force: Option<bool>,
    } -> TriggerReply, VisibleJobs, tokens: With(WriteDeadLetters), streams: false;

    /// Drops dead letters.
    Dismiss {
        /// Names, globs or run ids.
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        run: Option<RunId>,
    } -> DismissReply, VisibleJobs, tokens: With(WriteDeadLetters), streams: false;

    /// Closes the breakers of these jobs.
    Reset {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> JobsReply, VisibleJobs, tokens: With(OperateJobs), streams: false;

    /// Stores a job, in place of any that was added under this name. Replies once it is in force.
    Add {
        name: String,
        /// The keys of a job file.
        settings: Option<serde_json::Map<String, serde_json::Value>>,
        /// Remove it after its last run.
        transient: Option<bool>,
        /// Fail if there is a job of this name.
        only_new: Option<bool>,
    } -> AddReply, OwnJobs, tokens: With(WriteJobs), streams: false;

    /// Removes a job that was added. A run that is going goes on.
    Remove {
        name: String,
    } -> ChangedReply, OwnJobs, tokens: With(WriteJobs), streams: false;

    /// Has an alert send a test. Replies once that is delivered.
    TestAlert {
        name: String,
    } -> ChangedReply, Admin, tokens: With(OperateJobs), streams: false;

    /// Drops waiting runs, and tells others to end, and what ended runs have left behind: SIGTERM to all processes, then SIGKILL.
    Cancel {
        /// Names, globs or run ids.
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        run: Option<RunId>,
    } -> CancelReply, VisibleJobs, tokens: With(OperateJobs), streams: false;

    /// Replies once none of these jobs is running, and each of these runs has ended.
    Wait {
        /// Names, globs or run ids.
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        run: Option<RunId>,
        /// Also wait for processes that ended runs have left behind.
        background: Option<bool>,
    } -> WaitReply, VisibleJobs, tokens: With(ReadRuns), streams: false;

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
    } -> HistoryReply, VisibleJobs, tokens: With(ReadRuns), streams: false;

    /// Who paused, resumed, triggered or cancelled what, and what came and went; newest first.
    Changes {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        /// At most 1000; 20 if not given.
        limit: Option<usize>,
    } -> ChangesReply, VisibleJobs, tokens: With(ReadRuns), streams: false;

    /// The output of a run, in pieces. Call it with "more".
    Logs {
        /// A name, for the job's newest run that started; or a run id.
        job: Option<String>,
        run: Option<RunId>,
        /// How many bytes of the output to pass over.
        offset: Option<u64>,
        /// Begin no more than this many bytes before the end.
        tail: Option<u64>,
        /// Stop after this many bytes.
        limit: Option<u64>,
        /// Go on until the run has ended.
        follow: Option<bool>,
    } -> LogsReply, VisibleJobs, tokens: With(ReadLogs), streams: true;

    /// Runs and changes as they happen. Call it with "more". The first reply is empty.
    Events {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
    } -> EventsReply, VisibleJobs, tokens: With(ReadRuns), streams: true;

    /// Prometheus text.
    Metrics {} -> MetricsReply, Operator, tokens: With(ReadMetrics), streams: false;

    /// The caller's own crontab.
    GetCrontab {
        /// The table that the last change replaced or removed, instead.
        previous: Option<bool>,
    } -> CrontabReply, OwnJobs, tokens: Tokens::None, streams: false;

    /// Checks and installs the caller's own crontab, or removes it.
    SetCrontab {
        /// In Base64.
        text: Option<String>,
        /// Instead of a text.
        remove: Option<bool>,
        /// In Base64: change nothing unless the table is this.
        expected: Option<String>,
    } -> ChangedReply, OwnJobs, tokens: Tokens::None, streams: false;

    /// Reads all files now. Replies once what they say is in force.
    Reload {} -> ReloadReply, Admin, tokens: With(OperateJobs), streams: false;

    /// What would run, by the daemon's own rules on a pretend clock.
    Forecast {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        /// Now, if not given.
        from: Option<Timestamp>,
        /// A day later, if not given; at most 366 days later.
        until: Option<Timestamp>,
        /// At most 1000 rows, which is also the default.
        limit: Option<usize>,
    } -> ForecastReply, VisibleJobs, tokens: With(ReadJobs), streams: false;

    /// The past and coming runs of up to 100 jobs, merged to fit a picture.
    Timeline {
        jobs: Option<Vec<String>>,
        tags: Option<Vec<String>>,
        /// Twelve hours ago, if not given.
        from: Option<Timestamp>,
        /// A day later, if not given.
        until: Option<Timestamp>,
    } -> TimelineReply, VisibleJobs, tokens: With(ReadRuns), streams: false;

    /// The host's calendars.
    Calendars {} -> CalendarsReply, VisibleJobs, tokens: With(ReadJobs), streams: false;

    /// Stores a calendar, in place of any that was stored under this name.
    AddCalendar {
        name: String,
        /// The keys of a [calendar.NAME], other than exclude_ics.
        settings: serde_json::Map<String, serde_json::Value>,
    } -> ChangedReply, Delegated, tokens: With(WriteCalendars), streams: false;

    /// Removes a stored calendar that no job uses.
    RemoveCalendar {
        name: String,
    } -> ChangedReply, Delegated, tokens: With(WriteCalendars), streams: false;

    /// The hosts that share jobs with this one, and how its way to them is.
    Fleet {} -> FleetReply, Operator, tokens: With(ReadJobs), streams: false;

    /// Who the caller is taken for, and on which host.
    Whoami {} -> WhoamiReply, VisibleJobs, tokens: Tokens::Any, streams: false;

    /// Makes a token. A call uses one by having it in the field "io.cronward.token", beside "method".
    CreateToken {
        name: String,
        #[schemars(with = "Vec<String>")]
        scopes: Vec<Scope>,
        /// A glob: it is only for those jobs.
        job: Option<String>,
        user: Option<String>,
        expires: Option<Timestamp>,
    } -> SecretReply, Admin, tokens: Tokens::None, streams: false;

    /// Oldest first, with sessions as web/USER.
    ListTokens {} -> TokensReply, Admin, tokens: Tokens::None, streams: false;

    /// Also ends the calls that use it.
    RevokeToken {
        name: String,
    } -> ChangedReply, Admin, tokens: Tokens::None, streams: false;

    /// A link that signs in to the dashboard once, with the caller's rights.
    SignInLink {} -> LinkReply, VisibleJobs, tokens: Tokens::None, streams: false;

    /// Trades the code in such a link for a session's token.
    SignIn {
        code: String,
    } -> SecretReply, VisibleJobs, tokens: Tokens::None, streams: false;

    /// Ends the session whose token this is called with.
    SignOut {} -> ChangedReply, VisibleJobs, tokens: Tokens::Any, streams: false;
}
