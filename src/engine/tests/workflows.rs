//! Fan-out, joins, and carrying on after a failed step.

use super::*;
use crate::job::Outcome::{Failure, Success};

const STEPS: [&str; 6] = ["extract", "left", "right", "load", "page", "tidy"];

fn pipeline() -> Host {
    let step = |name, after: &str| job(name, "@manual", &format!("after = {{ {after} }}"));
    let jobs = [
        job("extract", "1 12 * * *", "retry = { attempts = 2 }"),
        step("left", "extract = 'success'"),
        step("right", "extract = 'success'"),
        step("load", "left = 'success', right = 'success'"),
        step("page", "right = 'failure'"),
        step("tidy", "load = 'any'"),
    ];
    Host {
        duration: span("10s"),
        ..Host::new("12:00", jobs)
    }
}

fn outcomes(host: &Host) -> [String; 6] {
    STEPS.map(|name| {
        host.rows_of(name)
            .iter()
            .map(|run| run.outcome.to_string())
            .collect::<Vec<_>>()
            .join(" ")
    })
}

#[test]
fn all_steps_share_one_id_and_due_time_through_retries_and_restarts() {
    let mut host = pipeline();
    host.script("extract", &[Failure, Success]);
    for _ in 0..40 {
        host.run_for(span("3s"));
        host.restart_after("1s");
    }
    assert_eq!(
        outcomes(&host),
        [
            "failure success",
            "success",
            "success",
            "success",
            "skipped",
            "success"
        ]
    );
    let first = host.rows_of("extract")[0].id;
    assert!(
        host.rows
            .values()
            .all(|run| (run.workflow, run.due) == (Some(first), at("12:01")))
    );
    assert!(host.flows.is_empty());
}

#[test]
fn replaying_a_failed_step_carries_on_from_there() {
    let mut host = pipeline();
    host.script("right", &[Failure, Success]);
    host.run_until("12:10");
    assert_eq!(
        outcomes(&host),
        [
            "success", "success", "failure", "skipped", "success", "success"
        ]
    );
    assert_eq!(
        host.rows_of("load")[0].reason.as_deref(),
        Some("right ended as failure")
    );

    host.replay(&host.rows_of("right")[0].clone()).unwrap();
    host.run_until("12:20");
    assert_eq!(
        outcomes(&host),
        [
            "success",
            "success",
            "failure success",
            "skipped success",
            "success skipped",
            "success success"
        ]
    );
    assert!(host.rows.values().all(|run| run.due == at("12:01")));
}

#[test]
fn a_pause_holds_a_step_and_those_after_it() {
    let mut host = pipeline();
    host.hold("left", None, Some("12:30"));
    host.run_until("12:29");
    assert_eq!(
        outcomes(&host),
        ["success", "queued", "success", "", "skipped", ""]
    );
    host.run_until("12:40");
    assert_eq!(host.history("load"), ["12:01 success at 12:30:10"]);
}

#[test]
fn a_join_never_mixes_two_workflow_runs() {
    let mut host = pipeline();
    host.script("left", &[Success, Failure]);
    host.script("right", &[Failure, Success]);
    host.run_until("12:10");
    host.trigger("extract", false).unwrap();
    host.run_until("12:20");
    assert_eq!(outcomes(&host)[3], "skipped skipped");
}

#[test]
fn each_workflow_run_gets_its_own_run_of_a_step_that_is_busy() {
    let mut host = pipeline();
    host.hold("left", None, Some("12:30"));
    for time in ["12:05", "12:10"] {
        host.run_until(time);
        host.trigger("extract", false).unwrap();
    }
    host.run_until("12:40");
    assert_eq!(outcomes(&host)[3], "success success success");
}
