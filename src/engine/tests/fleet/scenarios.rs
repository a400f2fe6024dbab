//! One thing going wrong at a time.

use std::collections::BTreeSet;

use super::*;
use crate::engine::{EVERY_JOB, Refusal};
use crate::job::{Event, Limits, MAX_SKEW, Pause};

fn trigger(world: &mut World, host: usize, job: &str, force: bool) -> Result<Run, Refusal> {
    world.ask(host, job, |engine, now, name| {
        engine.trigger(now, name, force, "root")
    })
}

fn pause(engine: &mut Engine, now: Now, name: &JobName) {
    engine.hold(
        now,
        name,
        Pause {
            by: Some("root".into()),
            ..Pause::default()
        },
    );
}

fn runners(world: &World) -> BTreeSet<usize> {
    world.processes.iter().map(|process| process.host).collect()
}

#[test]
fn hosts_take_turns_at_two_pages_a_run_and_a_dead_one_delays_nothing() {
    let mut world = World::new(&[shared("a", "@every 1s", "")]);
    world.pass(span("30s"));
    assert_eq!(
        (runners(&world).len(), world.ledgers["a"].len()),
        (3, 1 + 2 * 30)
    );

    world.cut_power(0);
    world.pass(span("30s"));
    assert_eq!(world.history(1), ["a success"; 60]);
    assert!(
        world
            .processes
            .iter()
            .all(|process| process.began.subsec_millis() == 500)
    );
}

#[test]
fn every_counts_from_the_epoch_whenever_a_host_loaded_it() {
    let mut world = World::new(&[shared("a", "@every 7s", "")]);
    world.pass(span("15s"));
    assert_eq!(
        Vec::from_iter(
            world
                .processes
                .iter()
                .map(|process| process.run.due.secs() % 7)
        ),
        [0, 0]
    );
}

#[test]
fn the_run_of_a_dead_host_is_lost_and_goes_elsewhere_only_with_retry() {
    for (keys, rows) in [
        ("", &["a lost"][..]),
        ("retry = { attempts = 2 }", &["a lost", "a#2 success"]),
    ] {
        let mut world = World::new(&[shared("a", "@manual", keys)]);
        world.takes = span("100s");
        trigger(&mut world, 0, "a", false).unwrap();
        world.pass(span("70s"));
        world.cut_power(0);
        world.pass(span("49s"));
        assert_eq!(world.history(1), ["a running"]);
        world.pass(span("110s"));
        assert_eq!(world.history(1), rows);
    }
}

#[test]
fn a_run_that_nothing_waits_for_outlasts_a_cut_and_keeps_others_from_starting() {
    let mut world = World::new(&[shared("a", "0 * * * *", "")]);
    world.takes = span("3m");
    world.pass(span("1s"));
    let (runner, other) = world.runner();
    world.cut_off(runner);
    world.pass(span("2m"));
    assert_eq!(world.history(other), ["a lost"]);
    assert!(matches!(
        trigger(&mut world, other, "a", false),
        Err(Refusal::Stray(_))
    ));

    world.pass(span("2m"));
    world.connect(runner);
    world.pass(span("1s"));
    assert_eq!(world.history(other), ["a success"]);
    assert!(
        world.hosts[other].copies["a"].state.jobs["a"]
            .more
            .letters
            .is_empty()
    );
    assert!(trigger(&mut world, other, "a", false).is_ok());
}

#[test]
fn an_outage_of_nats_loses_no_run_that_could_go_on() {
    let mut world = World::new(&[shared("a", "0 * * * *", "")]);
    world.takes = span("3m");
    world.pass(span("1s"));
    let (runner, other) = world.runner();
    (0..3).for_each(|host| world.cut_off(host));
    world.pass(span("2m"));
    world.connect(other);
    world.pass(span("30s"));
    world.connect(runner);
    world.pass(span("1m"));
    assert_eq!(
        (world.history(other), world.told.len()),
        (vec!["a success".into()], 0)
    );
}

#[test]
fn a_claim_that_its_daemon_never_heard_of_is_given_back() {
    let mut world = World::new(&[shared("a", "0 * * * *", "")]);
    world.latency = span("100ms");
    while world.offers.is_empty() {
        world.pass(STEP);
    }
    let claimer = world.offers[0].1.unwrap();
    world.kill_daemon(claimer);
    world.pass(span("5s"));
    assert!(world.processes.is_empty());
    world.start_daemon(claimer);
    world.pass(span("2s"));
    assert_eq!(
        (world.history(0), world.processes.len()),
        (vec!["a success".into()], 1)
    );
}

#[test]
fn due_times_that_no_host_could_take_are_missed_once() {
    let mut world = World::new(&[shared("a", "@every 10s", "grace = '1s'")]);
    (0..3).for_each(|host| world.cut_off(host));
    world.pass(span("35s"));
    (0..3).for_each(|host| world.connect(host));
    world.pass(span("1s"));
    assert_eq!(world.history(2), ["a missed x4"]);
    assert_eq!(
        Vec::from_iter(world.told.iter().map(|told| told.event)),
        [Event::Missed]
    );
}

#[test]
fn a_full_or_drained_host_leaves_runs_to_the_others_and_takes_them_once_it_can() {
    let jobs = ["a", "b", "c", "d", "e"].map(|name| shared(name, "0 * * * *", ""));
    let mut world = World::new(&jobs);
    world.takes = span("10s");
    for host in 0..2 {
        world.decide(host, |engines, _| {
            engines.local.set_limits(Limits {
                max_running: Some(1),
                ..Limits::default()
            })
        });
    }
    world.decide(2, |engines, now| {
        pause(&mut engines.local, now, &EVERY_JOB.into())
    });
    world.pass(span("5s"));
    assert_eq!((world.processes.len(), runners(&world)), (2, [0, 1].into()));
    world.pass(span("10s"));
    assert_eq!((world.processes.len(), runners(&world)), (4, [0, 1].into()));

    world.decide(2, |engines, now| {
        engines.local.lift(now, &EVERY_JOB.into(), None, "root")
    });
    world.pass(span("1s"));
    assert_eq!((world.processes.len(), world.runner().0), (5, 2));
}

#[test]
fn hosts_that_define_a_job_differently_settle_down_and_share_its_due_times() {
    let mut world = World::new(&[shared("a", "@every 2s", "")]);
    world.pass(span("1s"));
    world.define(1, &[shared("a", "@every 3s", "")]);
    world.pass(span("11s"));
    assert_eq!(
        Vec::from_iter(
            world
                .processes
                .iter()
                .map(|process| process.run.due.secs() % 60)
        ),
        [0, 2, 3, 4, 6, 8, 9, 10]
    );

    world.define(2, &[shared("a", "@every 2s", "paused = true")]);
    world.pass(span("2s"));
    let pages = world.ledgers["a"].len();
    world.pass(span("6s"));
    assert_eq!(world.ledgers["a"].len(), pages + 4);
    let roster = world.hosts[0].engines.as_ref().unwrap().roster();
    assert_eq!(
        roster.differences(world.now(0))[&JobName::from("a")].len(),
        3
    );
}

#[test]
fn a_host_that_lacks_a_step_takes_no_part_in_the_workflow() {
    let jobs = [
        shared("a", "@every 1s", ""),
        shared("b", "@manual", "after = { a = 'success' }"),
    ];
    let mut world = World::new(&jobs[..1]);
    world.pass(span("1s"));
    world.define(1, &jobs);
    world.pass(span("1s"));
    world.processes.clear();
    world.pass(span("10s"));
    assert_eq!((world.processes.len(), runners(&world)), (20, [1].into()));
    assert_eq!(
        world.hosts[0]
            .engines
            .as_ref()
            .unwrap()
            .troubles(world.now(0))
            .len(),
        1
    );
}

#[test]
fn a_job_that_is_removed_from_a_host_still_reports_its_run_there() {
    let mut world = World::new(&[shared("a", "@manual", "lease = '2s'")]);
    world.takes = span("10s");
    trigger(&mut world, 0, "a", false).unwrap();
    world.define(0, &[]);
    world.pass(span("3s"));
    world.kill_daemon(0);
    world.start_daemon(0);
    world.pass(span("10s"));
    assert_eq!(world.history(1), ["a success"]);
    assert!(world.hosts[0].copies.is_empty() && world.hosts[0].read.is_empty());
}

#[test]
fn a_pause_outlasts_the_loss_of_all_that_nats_had() {
    let mut world = World::new(&[shared("a", "@every 1s", "")]);
    world.ask(0, "a", pause);
    world.ledgers.clear();
    for host in 0..3 {
        world.hosts[host].read.insert("a".into(), 0);
        world.decide(host, |engines, now| engines.read(now, "a", 0, "").unwrap());
    }
    world.pass(span("3s"));
    assert_eq!(world.history(1), ["a skipped x3"]);
}

#[test]
fn a_job_takes_its_pause_along_into_the_fleet_and_out_of_it() {
    let (own, of_fleet) = ([job("a", "@every 1s", "")], [shared("a", "@every 1s", "")]);
    let is_paused = |world: &World| {
        world.hosts[0]
            .engines
            .as_ref()
            .unwrap()
            .job("a")
            .unwrap()
            .pause()
            .is_some()
    };
    let mut world = World::new(&[]);
    world.define(0, &own);
    world.decide(0, |engines, now| {
        pause(&mut engines.local, now, &"a".into())
    });
    world.define(0, &of_fleet);
    world.pass(span("2s"));
    assert!(is_paused(&world) && world.processes.is_empty());

    world.ask(0, "a", |engine, now, name| {
        engine.lift(now, name, None, "root")
    });
    world.define(0, &own);
    assert!(!is_paused(&world));
}

#[test]
fn a_host_that_has_missed_pages_keeps_no_row_of_a_run_that_is_over() {
    let mut world = World::new(&[shared("a", "@manual", "")]);
    world.takes = span("1s");
    trigger(&mut world, 0, "a", false).unwrap();
    world.cut_off(1);
    world.pass(span("2s"));
    world.ask(0, "a", pause);
    world.connect(1);
    world.hosts[1]
        .read
        .insert("a".into(), world.ledgers["a"].len() as u64 - 1);
    world.pass(STEP);
    assert_eq!(world.history(1), [""; 0]);
    assert!(
        world.hosts[1]
            .notes
            .iter()
            .any(|note| note.starts_with("1 decision passed"))
    );
}

#[test]
fn alerts_that_are_decided_together_have_ids_of_their_own() {
    let mut world = World::new(&["a", "b"].map(|name| shared(name, "@every 10s", "grace = '1s'")));
    (0..3).for_each(|host| world.cut_off(host));
    world.pass(span("5s"));
    world.connect(0);
    world.pass(span("1s"));
    assert_eq!(
        BTreeSet::from_iter(world.told.iter().map(|told| told.id)).len(),
        2
    );
}

#[test]
fn what_follows_from_a_run_is_left_to_others_once_its_host_lacks_the_job() {
    let jobs = [
        shared("a", "@manual", "retry = { attempts = 2 }"),
        shared("b", "@manual", "after = { a = 'success' }"),
    ];
    for left in [&[], &jobs[..1]] {
        let mut world = World::new(&jobs);
        (world.takes, world.outcome) = (span("2s"), Outcome::Failure);
        trigger(&mut world, 0, "a", false).unwrap();
        world.outcome = Outcome::Success;
        world.define(0, left);
        world.pass(span("10s"));
        assert_eq!(world.history(1), ["a failure", "a#2 success", "b success"]);
        assert!(world.history(0)[0] == "a failure" && world.hosts[0].records.is_empty());
    }
}

#[test]
fn a_job_that_is_switched_off_on_one_host_goes_on_on_the_others() {
    let keys = "retry = { attempts = 2 }\n";
    let mut world = World::new(&[shared("a", "@manual", keys)]);
    world.define(
        1,
        &[shared("a", "@manual", &format!("{keys}enabled = false"))],
    );
    world.outcome = Outcome::Failure;
    trigger(&mut world, 0, "a", false).unwrap();
    world.pass(span("5s"));
    assert_eq!(world.history(1), ["a failure", "a#2 failure"]);
    assert!(!runners(&world).contains(&1));
}

#[test]
fn a_job_that_joins_or_leaves_the_fleet_waits_for_the_run_that_is_going() {
    let (own, of_fleet) = ([job("a", "@every 1s", "")], [shared("a", "@every 1s", "")]);
    for (before, after, others) in [(&own, &of_fleet, &of_fleet[..]), (&of_fleet, &own, &[])] {
        let mut world = World::new(&[]);
        world.takes = span("5500ms");
        world.define(0, before);
        world.pass(span("1s"));
        world.define(0, after);
        (1..3).for_each(|host| world.define(host, others));
        world.pass(span("6s"));
        assert_eq!(
            Vec::from_iter(
                world
                    .processes
                    .iter()
                    .map(|process| process.run.due.secs() % 60)
            ),
            [0, 6]
        );
    }
}

#[test]
fn a_spared_run_has_ended_before_a_host_whose_clock_is_ahead_starts_the_next() {
    let mut world = World::new(&[shared("a", "*/15 * * * *", "")]);
    world.takes = span("1h");
    world.pass(span("1s"));
    let (runner, other) = world.runner();
    world.cut_off(runner);
    world.hosts[other].ahead = 2 * MAX_SKEW;
    world.decide(other, |_, _| ());
    world.pass(span("5m"));
    let [first, second] = &world.processes[..] else {
        panic!("{:?}", world.processes)
    };
    assert!(
        span("2m") < first.ends && first.ends < second.began,
        "{first:?} {second:?}"
    );
}

#[test]
fn of_claims_that_nats_lets_through_together_the_first_holds() {
    let mut world = World::new(&[shared("a", "@every 1s", "")]);
    (world.is_lax, world.latency) = (true, span("100ms"));
    world.pass(span("3s"));
    assert!(world.ledgers["a"].len() > 1 + 2 * 3);
    assert_eq!((world.processes.len(), world.refused.len()), (3, 0));
    assert_eq!(world.history(2), ["a success"; 3]);
}

#[test]
fn a_claim_that_is_given_back_before_its_due_time_is_made_again() {
    let mut world = World::new(&[shared("a", "0 * * * *", "")]);
    while world.offers.is_empty() {
        world.pass(STEP);
    }
    let claimer = world.offers[0].1.unwrap();
    world.kill_daemon(claimer);
    world.start_daemon(claimer);
    world.pass(span("2s"));
    assert_eq!(
        (world.history(0), world.processes.len()),
        (vec!["a success".into()], 1)
    );
}
