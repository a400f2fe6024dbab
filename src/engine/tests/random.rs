//! Promises 1 and 2 under a random mix of everything that can happen.

use super::*;
use crate::job::Cause;

#[test]
fn every_due_time_has_exactly_one_row() {
    let schedules = [
        "* * * * *",
        "*/20 * * * * *",
        "0,30 12-23 * * *",
        "@every 7m",
        "['5 * * * *', '*/5 * * * *']",
    ];
    for seed in 0..150 {
        let mut random = fastrand::Rng::with_seed(seed);
        let make = |index: usize, random: &mut fastrand::Rng| {
            let keys = format!(
                "overlap = '{}'\ngrace = '{}s'",
                random.choice(["skip", "allow"]).unwrap(),
                random.u32(..200)
            );
            job(&format!("j{index}"), schedules[index], &keys)
        };
        let mut host = Host::new(
            "12:00",
            (0..schedules.len())
                .map(|index| make(index, &mut random))
                .collect::<Vec<_>>(),
        );

        for _ in 0..60 {
            // Often stop within the last moments before a due time, when runs are prepared.
            let to_minute =
                Timestamp::from_secs(host.now.wall.secs() / 60 * 60 + 60).since(host.now.wall);
            let wait = if random.bool() {
                to_minute.saturating_sub(Duration::from_millis(random.u64(..700)))
            } else {
                Duration::from_millis(random.u64(..100_000))
            };
            host.run_for(wait);

            let index = random.usize(..schedules.len());
            let (name, scale) = (format!("j{index}"), 10u64.pow(random.u32(..8)));
            let lapse = Duration::from_millis(random.u64(..2 * scale));
            match random.u32(..7) {
                0 => host.restart_after(&Span(lapse).to_string()),
                1 => host.pass(lapse),
                2 => host.now.wall = host.now.wall + lapse,
                3 => drop(host.set_paused(&name, random.bool())),
                4 => drop(host.trigger(&name, random.bool())),
                5 => host.load(make(index, &mut random)),
                _ => host.duration = Duration::from_millis(random.u64(..150_000)),
            }
        }
        host.decide(Engine::tick);

        for job in host.jobs.values() {
            let next = host.first_unaccounted(job, &[Cause::Schedule], seed);
            assert!(
                next > Some(host.now.wall),
                "seed {seed}: {} stopped before {next:?}",
                job.name()
            );
        }
    }
}
