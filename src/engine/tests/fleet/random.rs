//! Hosts that die and are cut off at random, with skewed clocks and a NATS that can be slow.

use std::collections::BTreeSet;

use super::*;
use crate::job::Overlap;

fn jobs() -> Vec<Job> {
    let keys = |more: &str| format!("lease = '2s'\ngrace = '1s'\n{more}");
    vec![
        shared("plain", "@every 1s", &keys("")),
        shared(
            "retried",
            "@every 2s",
            &keys("retry = { attempts = 3, delay = '200ms' }"),
        ),
        shared(
            "queued",
            "*/2 * * * * *",
            &keys("overlap = 'queue'\ncatch_up = 'all'"),
        ),
        shared("parallel", "@every 1s", &keys("overlap = 'allow'")),
        shared("rare", "@every 10s", &keys("")),
        shared("step", "@manual", &keys("after = { retried = 'any' }")),
    ]
}

fn disturb(world: &mut World, random: &mut fastrand::Rng) {
    world.latency = STEP * [0, 0, 0, 3, 20, 150][random.usize(..6)];
    world.takes = STEP * [1, 10, 90, 300, 700][random.usize(..5)];
    world.outcome = [Outcome::Success, Outcome::Success, Outcome::Failure][random.usize(..3)];

    let host = random.usize(..3);
    match (
        world.hosts[host].engines.is_some(),
        world.hosts[host].is_cut_off,
        random.u8(..5),
    ) {
        (false, _, 0) => {
            world.cut_power(host);
            world.boot(host);
        }
        (false, ..) => world.start_daemon(host),
        (true, true, 0..3) => world.connect(host),
        (true, _, 0 | 1) => world.cut_off(host),
        (true, _, 2 | 3) => world.kill_daemon(host),
        (true, ..) => {
            world.cut_power(host);
            world.lives += 1;
            world.hosts[host].life = Life(world.lives);
        }
    }
}

fn check(world: &World, until: Timestamp) {
    assert_eq!(
        world
            .refused
            .iter()
            .find(|why| !world.is_lax || !why.ends_with("read before")),
        None
    );
    let mut begun = BTreeSet::new();
    for process in &world.processes {
        let Run {
            job, due, attempt, ..
        } = &process.run;
        assert!(begun.insert((job, due, attempt)), "twice: {process:?}");
    }

    let rows = |host: usize| {
        Vec::from_iter(
            world.hosts[host]
                .rows
                .values()
                .filter(|run| run.due <= until),
        )
    };
    assert!(
        (1..3).all(|host| rows(host) == rows(0)),
        "the histories differ"
    );
    for job in jobs() {
        let mut own = Vec::from_iter(
            world
                .processes
                .iter()
                .filter(|process| process.run.job == *job.name()),
        );
        own.sort_by_key(|process| (process.began, process.ends));
        for pair in own
            .windows(2)
            .filter(|_| job.settings().overlap != Overlap::Allow)
        {
            assert!(pair[0].ends <= pair[1].began, "two copies: {pair:#?}");
        }

        let first_rows = || {
            rows(0)
                .into_iter()
                .filter(|run| run.job == *job.name() && run.attempt == 1)
        };
        for due in job
            .timeline_from(until)
            .after(at("12:00:00"))
            .take_while(|due| *due <= until)
        {
            let covering = first_rows()
                .filter(|run| (run.due..=run.last_due.unwrap_or(run.due)).contains(&due));
            assert_eq!(covering.count(), 1, "the rows of {} at {due}", job.name());
        }
    }

    for run in rows(0) {
        let process = world
            .processes
            .iter()
            .find(|process| process.run.id == run.id);
        match process.map(|process| process.run.outcome) {
            Some(outcome) => assert!([outcome, Outcome::Lost].contains(&run.outcome), "{run:?}"),
            None => assert!(
                [Outcome::Skipped, Outcome::Missed, Outcome::Lost].contains(&run.outcome),
                "{run:?}"
            ),
        }
    }
}

#[test]
fn no_due_time_runs_twice_or_beside_itself_or_goes_unaccounted_for() {
    let mut starts = 0;
    for seed in crate::asked_seeds().unwrap_or(0..6) {
        eprintln!("seed {seed}");
        let (mut world, mut random) = (World::new(&jobs()), fastrand::Rng::with_seed(seed));
        world
            .hosts
            .iter_mut()
            .for_each(|host| host.ahead = STEP * [0, 1, 40, 150][random.usize(..4)]);
        world.is_lax = seed % 2 == 1;
        for _ in 0..40 {
            world.pass(STEP * random.u32(1..250));
            disturb(&mut world, &mut random);
        }

        (world.latency, world.takes, world.outcome) = (Duration::ZERO, STEP, Outcome::Success);
        for host in 0..3 {
            if world.hosts[host].engines.is_none() {
                world.start_daemon(host);
            }
            world.cut_off(host);
            world.connect(host);
        }
        let until = world.wall();
        world.pass(span("20s"));
        check(&world, until);
        starts += world.processes.len();
    }
    eprintln!("{starts} starts");
}
