//! A job's state or a history row in plain words.

use super::{Answer, answer};
use crate::job::{Outcome, Pause, Run};
use crate::protocol::{JobSummary, ShowReply};
use crate::schedule::Clock;

/// What a row's reason can say, and the step that then helps. `JOB` and `RUN` stand for its own.
const STEPS: [(&str, &str); 19] = [
    (
        "there is no user",
        "create the user, or mend the name in FILE",
    ),
    (
        "there is no group",
        "create the group, or mend the name in FILE",
    ),
    (
        "PAM refused",
        "look for an expired account with `chage -l USER`, then at /etc/pam.d/cronward",
    ),
    ("cannot enter", "create the folder, or let USER into it"),
    (
        "env file",
        "create that file, or put a `-` before its path in FILE",
    ),
    (
        "still going",
        "`cronctl cancel JOB` ends a run that hangs, and a `timeout` would do so by itself; `overlap = \"queue\"` keeps such due times",
    ),
    (
        "the run before it",
        "wait, or end that one with `cronctl cancel`",
    ),
    (
        "its queue of",
        "its runs take longer than the time between them; see `cronctl history JOB`",
    ),
    (
        "the pool",
        "wait, or raise the pool's `size`; `cronctl list --state running` shows who has it",
    ),
    (
        "the host is at",
        "wait, or raise that limit in cronward.toml",
    ),
    (
        "breaker",
        "mend the cause, which `cronctl logs JOB` shows, then `cronctl reset JOB`",
    ),
    (
        "calendar",
        "`cronctl trigger --force JOB` runs it all the same",
    ),
    (
        "condition",
        "try the command of its `condition` as USER; `cronctl show JOB` has it",
    ),
    (
        "ended as",
        "`cronctl workflow RUN` shows the step that failed; replay that one",
    ),
    (
        "to retry",
        "`cronctl logs JOB` shows why the last attempt failed",
    ),
    (
        "SIGKILL",
        "the kernel does that when memory runs out; see `journalctl -k -g oom`",
    ),
    ("paused", "`cronctl replay RUN` makes up for it"),
    (
        "no host has taken it",
        "`cronctl fleet` shows which hosts are up and not drained",
    ),
    (
        "may still be on",
        "make sure that it has ended there; `cronctl trigger --force JOB` then runs it",
    ),
];

pub(super) fn at_present(
    clock: &Clock,
    ShowReply {
        job,
        waiting,
        words,
        ..
    }: &ShowReply,
    rows: &[Run],
) -> Answer {
    let name = &job.name;
    if !job.enabled {
        return answer(
            name,
            format!("{name} is switched off by `enabled = false`."),
            format!("take that out; `cronctl show {name}` says where it is"),
        );
    }
    if let Some(pause) = job.holds.first() {
        let lifts: Vec<String> = job
            .holds
            .iter()
            .map(|pause| format!("`{}`", lift(name, pause)))
            .collect();
        return answer(
            name,
            format!("{name} is {pause} (since {}).", clock.time(pause.since))
                .replace("is all jobs paused", "is, like all jobs, paused"),
            lifts.join(" and "),
        );
    }
    if let Some(until) = job.breaker_until {
        let text = format!(
            "{name} is stopped by its breaker until {}, after {} failures in a row.",
            clock.time(until),
            job.failures
        );
        return Answer {
            run: rows.iter().find(|run| run.outcome.is_failure()).cloned(),
            ..answer(name, text, fill(STEPS[10].1, job, None))
        };
    }
    let failed = job
        .last
        .as_ref()
        .filter(|_| job.failing && job.running.is_empty())
        .and_then(|last| {
            rows.iter()
                .find(|run| run.id == last.id && run.outcome.is_trouble())
        });
    let is_step = job.schedule.contains("after ");
    let is_over = job.next.is_none()
        && job.running.is_empty()
        && !is_step
        && !["@manual", "@triggered", "@none", "@reboot", "@after"]
            .iter()
            .any(|form| job.schedule.contains(form));
    let mut told = match (
        waiting.first().or(failed).or(rows.first()),
        &job.last,
        job.next,
    ) {
        (Some(run), ..) => about_run(clock, job, run),
        (None, last, next) => {
            let text = match (last, next) {
                (Some(last), _) => format!(
                    "{name} last ended as {} at {}.",
                    last.outcome,
                    clock.time_and_relative(last.time)
                ),
                (None, Some(next)) => format!(
                    "{name} has not run yet: it is not due until {}.",
                    clock.time_and_relative(next)
                ),
                (None, None) if is_step => {
                    format!("{name} has not run yet: it runs {}.", job.schedule)
                }
                (None, None) => format!("{name} has not run; its schedule is: {words}."),
            };
            answer(
                name,
                text,
                format!("`cronctl trigger --wait {name}` runs it now"),
            )
        }
    };

    if job.late {
        told.answer = format!(
            "{name} is late: it has not succeeded within its `late_after`. {}",
            told.answer
        );
    }
    if is_over {
        told.answer += " No due time is coming: its schedule, `not_after`, `max_runs` or calendar allows no more.";
        told.next_step = told
            .next_step
            .filter(|_| {
                told.run
                    .as_ref()
                    .is_some_and(|run| run.outcome != Outcome::Success)
            })
            .or(Some(format!("`cronctl show {name}` has those keys")));
    }
    told
}

fn lift(name: &str, pause: &Pause) -> String {
    format!(
        "cronctl resume {}{}",
        if pause.all { "--all" } else { name },
        pause
            .hold
            .as_ref()
            .map_or(String::new(), |hold| format!(" --hold {hold}"))
    )
}

pub(super) fn about_run(clock: &Clock, job: &JobSummary, run: &Run) -> Answer {
    let (name, reason) = (&job.name, run.reason.as_deref().unwrap_or_default());
    let when = match run.last_due {
        Some(last) => format!("from {} to {}", clock.time(run.due), clock.time(last)),
        None => format!("at {}", clock.time(run.started.unwrap_or(run.due))),
    } + &run
        .host
        .as_ref()
        .map_or(String::new(), |host| format!(" on {host}"));
    let attempts = if run.attempt > 1 {
        format!(", in attempt {}", run.attempt)
    } else {
        String::new()
    };
    let next = job.next.map_or(String::new(), |next| {
        format!(" It is next due {}.", clock.relative(next))
    });

    let (text, step) = match (run.outcome, run.exit_code) {
        (Outcome::Success, _) => (
            format!("{name} ran {when} and succeeded.{next}"),
            Some("`cronctl logs RUN` shows its output"),
        ),
        (Outcome::Running, _) => (
            format!("{name} has been running since {}.", &when[3..]),
            Some("follow it with `cronctl logs -f RUN`, or end it with `cronctl cancel RUN`"),
        ),
        (Outcome::Queued, _) => (
            format!("{name} has yet to start its run due {when}: {reason}."),
            None,
        ),
        (Outcome::Skipped, _) => (format!("{name} was skipped {when}: {reason}.{next}"), None),
        (Outcome::Missed, _) => (
            format!("{name} was missed {when}: {reason}."),
            Some("`cronctl replay RUN` runs it now; `catch_up = \"latest\"` would do so by itself"),
        ),
        (Outcome::Cancelled, _) => (
            format!("{name} was ended early {when}: {reason}."),
            Some("`cronctl replay RUN` runs it again"),
        ),
        (Outcome::Lost, _) => (
            format!("{name} may or may not have finished its run {when}: {reason}."),
            Some("see `cronctl logs RUN`; if it did not, `cronctl replay RUN`"),
        ),
        (Outcome::Timeout, _) => (
            format!("{name} started {when} and timed out{attempts}: {reason}."),
            Some("`cronctl logs RUN` shows how far it got; raise `timeout` if it needs longer"),
        ),
        (Outcome::Failure, Some(127)) => (
            format!("{name} failed {when}, because a command was not found ({reason})."),
            Some(
                "write the command's full path in FILE, or set PATH there: a job does not have your shell's",
            ),
        ),
        (Outcome::Failure, Some(126)) => (
            format!("{name} failed {when}, because a command could not be executed ({reason})."),
            Some("give it a #! line, and let USER execute it with `chmod +x`"),
        ),
        (Outcome::Failure, Some(137)) => (
            format!(
                "{name} failed {when}{attempts}: {reason}, which is how a shell reports SIGKILL."
            ),
            None,
        ),
        (Outcome::Failure, _) => (format!("{name} failed {when}{attempts}: {reason}."), None),
    };
    let by_reason = || {
        STEPS
            .iter()
            .find(|(words, _)| {
                reason.contains(words) || (*words == "SIGKILL" && run.exit_code == Some(137))
            })
            .map(|(_, step)| *step)
    };
    let usual = run
        .outcome
        .is_failure()
        .then_some("`cronctl logs RUN` has all its output; once mended, `cronctl replay RUN`");
    Answer {
        run: Some(run.clone()),
        ..answer(
            name,
            text,
            step.or_else(by_reason)
                .or(usual)
                .map(|step| fill(step, job, Some(run))),
        )
    }
}

/// In one pass, so that no name is taken for a placeholder.
fn fill(step: &str, job: &JobSummary, run: Option<&Run>) -> String {
    let word = |piece: &str| {
        let word = piece.trim_end_matches(|c: char| !c.is_ascii_uppercase());
        let value = match word {
            "JOB" => job.name.to_string(),
            "RUN" => run.map(|run| run.id.to_string()).unwrap_or_default(),
            "USER" => job.user.clone(),
            "FILE" => format!("{}:{}", job.source, job.line),
            _ => word.into(),
        };
        value + &piece[word.len()..]
    };
    step.split(' ').map(word).collect::<Vec<_>>().join(" ")
}
