//! What a run's record means for the history.

use nix::sys::signal::Signal;

use crate::job::{Outcome, Run};
use crate::keeper::{Ending, Spec, Status, Stop};
use crate::schedule::{Span, Timestamp};

/// The row for a run of which the record will say no more than `status`.
pub(super) fn conclude(run: Run, spec: &Spec, status: Status, now: Timestamp) -> Run {
    let started = status.started.map(|start| Timestamp::from(start.time));
    let ending = status.ending.clone().unwrap_or_default();
    let run = Run {
        started,
        ended: status
            .ending
            .as_ref()
            .and_then(|ending| ending.time)
            .map(Timestamp::from),
        exit_code: status
            .failure
            .as_ref()
            .map_or(ending.exit_code, |failure| failure.exit_code),
        signal: ending.signal,
        cpu_seconds: ending.cpu_time.map(|time| time.as_secs_f64()),
        peak_memory_bytes: ending.peak_memory,
        output_bytes: ending.output_bytes,
        ..run
    };

    let detours = [
        (
            status.has_local_account,
            "its groups are only those in /etc/group",
        ),
        (status.in_pam, "it ran without PAM, which hung or crashed"),
    ];
    let detours = detours
        .into_iter()
        .filter(|(was_taken, _)| *was_taken && started.is_some())
        .map(|(_, words)| words.to_string());
    let (outcome, reason) = match status {
        Status {
            started: None,
            cancel: Some(reason),
            ..
        } => (Outcome::Cancelled, Some(reason)),
        Status {
            unmet: Some(_),
            cancel: Some(reason),
            ..
        } => (Outcome::Cancelled, Some(reason)),
        Status {
            unmet: Some(reason),
            ..
        } => (Outcome::Queued, Some(reason)),
        Status {
            failure: Some(failure),
            ..
        } => (Outcome::Failure, Some(failure.reason)),
        Status {
            started: None,
            in_pam: true,
            ..
        } => (
            Outcome::Failure,
            Some("it did not start: PAM hung or crashed".into()),
        ),
        Status { started: None, .. } => (
            Outcome::Failure,
            Some("it did not start: setting it up hung, or its keeper was killed".into()),
        ),
        Status { ending: None, .. } => (
            Outcome::Lost,
            Some("its keeper died, so its exit status is unknown".into()),
        ),
        Status {
            ending: Some(ending),
            cancel,
            ..
        } => judge(&ending, spec, cancel),
    };

    let cut = ending
        .output_error
        .map(|error| format!("some output was not kept: {error}"));
    let reason = reason
        .into_iter()
        .chain(cut)
        .chain(detours)
        .reduce(|first, second| format!("{first}; {second}"));
    // A run that could not start is over at once; when a lost one ended is not known.
    Run {
        outcome,
        reason,
        ended: run.ended.or(started.is_none().then_some(now)),
        ..run
    }
}

fn judge(ending: &Ending, spec: &Spec, cancel: Option<String>) -> (Outcome, Option<String>) {
    match (ending.stopped_by, ending.exit_code) {
        (Some(Stop::Timeout), _) => (
            Outcome::Timeout,
            Some(format!(
                "still running after {}",
                Span(spec.timeout.unwrap_or_default())
            )),
        ),
        (Some(Stop::Cancel), _) if ending.is_fenced => (
            Outcome::Lost,
            Some("it was ended, since its host could not renew its lease".into()),
        ),
        (Some(Stop::Cancel), _) => (Outcome::Cancelled, cancel),
        (None, None) if spec.is_relay => (
            Outcome::Lost,
            Some("contact with its worker was lost".into()),
        ),
        (None, Some(code)) if spec.success_codes.contains(&(code as u8)) => {
            (Outcome::Success, None)
        }
        (None, Some(code)) if spec.skip_codes.contains(&(code as u8)) => (
            Outcome::Skipped,
            Some(format!("nothing to do: exit code {code}")),
        ),
        (None, Some(code)) => (Outcome::Failure, Some(format!("exit code {code}"))),
        (None, None) => {
            let number = ending.signal.unwrap_or_default();
            let name = Signal::try_from(number)
                .map_or_else(|_| format!("signal {number}"), |signal| signal.to_string());
            (Outcome::Failure, Some(format!("killed by {name}")))
        }
    }
}
