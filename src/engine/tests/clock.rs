use super::*;

fn fixed_and_wild(time: &str) -> Host {
    Host::new(
        time,
        [
            job("fixed", "15,45 12 * * *", ""),
            job("wild", "*/15 * * * *", ""),
        ],
    )
}

#[test]
fn a_short_jump_forward_starts_each_fixed_job_once_and_replays_no_frequent_one() {
    let mut host = fixed_and_wild("12:01");
    host.set_clock("15:00:59");
    assert_eq!(
        host.history("fixed"),
        ["12:15 missed", "12:45 running at 15:00:59"]
    );
    assert_eq!(
        host.history("wild"),
        ["12:15 missed x11", "15:00 running at 15:00:59"]
    );
    assert_eq!(
        host.notes,
        ["the clock jumped forward by 2h 59m 59s, or the host was suspended"]
    );
}

#[test]
fn a_stall_is_a_jump_forward() {
    let mut host = fixed_and_wild("12:01");
    host.pass(span("19m"));
    host.decide(Engine::tick);
    assert_eq!(
        [host.history("fixed"), host.history("wild")],
        [["12:15 running at 12:20"], ["12:15 missed"]]
    );
}

#[test]
fn a_long_suspend_is_downtime_however_recent_the_due_time() {
    let mut host = Host::new("09:00", [job("fixed", "15 12 * * *", "")]);
    host.set_clock("12:20");
    assert_eq!(host.history("fixed"), ["12:15 missed"]);
}

#[test]
fn a_short_step_back_repeats_only_frequent_jobs_even_across_a_restart() {
    let mut host = fixed_and_wild("12:01");
    host.run_until("12:20");
    host.set_clock("12:10");
    host.restart_after("1s");
    host.run_until("12:50");
    assert_eq!(host.history("fixed"), ["12:15 success", "12:45 success"]);
    assert_eq!(
        host.history("wild"),
        [
            "12:15 success",
            "12:15 success",
            "12:30 success",
            "12:45 success"
        ]
    );
    assert_eq!(host.notes, ["the clock was set back by 10m"]);
}

#[test]
fn a_nudge_back_repeats_nothing() {
    let mut host = fixed_and_wild("12:14");
    host.run_until("12:15:00.5");
    host.set_clock("12:14:59.5");
    host.run_until("12:16");
    assert_eq!(
        (host.history("wild"), host.notes.len()),
        (vec!["12:15 success".into()], 0)
    );
}

#[test]
fn a_run_that_is_prepared_waits_for_the_new_clock() {
    let mut host = Host::new("12:14", [job("fixed", "15 12 * * *", "")]);
    host.run_until("12:14:59.9");
    host.set_clock("11:00");
    assert!(
        host.prepared.is_empty(),
        "it would hold a process for over an hour"
    );
    host.run_until("12:16");
    assert_eq!(host.history("fixed"), ["12:15 success"]);
}

#[test]
fn correcting_a_wrong_date_strands_nothing() {
    for while_down in [false, true] {
        let jobs = [
            job("fixed", "15 12 * * *", ""),
            job("every", "@every 20m", ""),
            job("after", "@after 20m", ""),
        ];
        let mut host = Host::new("2099-01-01T12:14", jobs);
        host.run_for(span("21m"));
        host.rows.clear();
        if while_down {
            host.now.wall = at("12:00");
            host.restart_after("0s");
        } else {
            host.set_clock("12:00");
        }
        host.run_until("12:21");
        assert_eq!(
            [host.history("fixed"), host.history("every")],
            [["12:15 success"], ["12:20 success"]]
        );
        assert_eq!(host.history("after").len(), 1);
    }
}

#[test]
fn each_expression_of_a_list_keeps_its_own_rule() {
    let mut host = Host::new("12:01", [job("a", "['10 12 * * *', '*/15 * * * *']", "")]);
    host.run_until("12:20");
    host.set_clock("12:05");
    host.run_until("12:20");
    assert_eq!(
        host.history("a"),
        ["12:10 success", "12:15 success", "12:15 success"]
    );
}
