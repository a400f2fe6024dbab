//! Promises 1 and 2 and every limit, under all policies at once with restarts, reloads and clock steps.

use fastrand::Rng;

use super::*;
use crate::job::Overlap;

const SCHEDULES: [&str; 6] = [
    "* * * * *",
    "*/20 * * * * *",
    "*/3 * * * *",
    "@every 7m",
    "@manual",
    "@manual",
];
const POLICIES: [&str; 13] = [
    "retry = { attempts = 3, delay = '20s' }",
    "breaker = { failures = 2, cooldown = '3m' }",
    "pool = 'p'",
    "priority = 3",
    "catch_up = 'all'",
    "on_resume = 'latest'",
    "condition = { command = 'true', wait = '40s', interval = '15s' }",
    "calendar = 'c'",
    "late_after = '5m'",
    "grace = '5m'",
    "dead_letter = false",
    "spread = '15s'",
    "skip_codes = [75]",
];
const POOL: usize = 2;
const DEPTH: usize = 3;

/// What the checks rest on stays the same through reloads.
fn make(index: usize, seed: u64, random: &mut Rng) -> Job {
    let overlap = ["skip", "queue", "replace", "allow"][(seed as usize + index) % 4];
    let after = [
        "",
        "",
        "",
        "",
        "after = { j0 = 'success' }",
        "after = { j0 = 'any', j4 = 'any' }",
    ][index];
    let ttl = if random.bool() { ", ttl = '2m'" } else { "" };
    let keys: Vec<&str> = POLICIES
        .into_iter()
        .filter(|_| random.u8(..3) == 0)
        .collect();
    let calendar = if keys.contains(&"calendar = 'c'") {
        "[calendar.c]\nhours = ['00:00-12:20', '12:30-24:00']"
    } else {
        ""
    };
    let text = format!(
        "overlap = '{overlap}'\nqueue = {{ depth = {DEPTH}{ttl} }}\n{after}\n{}\n[pool.p]\nsize = {POOL}\n{calendar}",
        keys.join("\n")
    );
    job(&format!("j{index}"), SCHEDULES[index], &text)
}

/// A step back may repeat a due time, so those seeds check all but that.
fn sets_back(seed: u64) -> bool {
    seed >= 90
}

fn disturb(host: &mut Host, seed: u64, random: &mut Rng) {
    use Outcome::{Failure, Queued, Skipped, Success, Timeout};
    let index = random.usize(..SCHEDULES.len());
    let (name, scale) = (format!("j{index}"), 10u64.pow(random.u32(..8)));
    let (lapse, row) = (
        Duration::from_millis(random.u64(..2 * scale)),
        random.choice(host.rows.values()).cloned(),
    );
    match (random.u32(..13), row) {
        (0, _) => host.restart_after(&Span(lapse).to_string()),
        (1, _) => host.pass(lapse),
        (2, _) if sets_back(seed) && random.bool() => {
            host.set_clock(&(host.now.wall - lapse).to_string())
        }
        (2, _) => host.now.wall = host.now.wall + lapse,
        (3, _) => drop(host.set_paused(
            random.choice([&*name, &*name, EVERY_JOB]).unwrap(),
            random.u8(..3) == 0,
        )),
        (4, _) => drop(host.hold(
            &name,
            Some("deploy"),
            Some(&(host.now.wall + span("3m")).to_string()),
        )),
        (5, _) => drop(host.trigger(&name, random.bool())),
        (6, _) => host.load(make(index, seed, random)),
        (7, _) => host.duration = Duration::from_millis(random.u64(..90_000)),
        (8, _) => {
            _ = host.decide(|engine, now| engine.skip_next(now, &name.as_str().into(), "root"))
        }
        (9, Some(row)) if row.outcome.is_final() => drop(host.replay(&row)),
        (10, _) => host
            .engine
            .active()
            .last()
            .cloned()
            .iter()
            .for_each(|run| host.decide(|engine, now| engine.cancel(now, run, "root"))),
        _ => host.script(
            &name,
            &[(); 8].map(|()| {
                random
                    .choice([Success, Success, Failure, Failure, Timeout, Skipped, Queued])
                    .unwrap()
            }),
        ),
    }
}

#[test]
fn nothing_is_lost_or_repeated_and_no_limit_is_passed() {
    for seed in 0..120 {
        let random = &mut Rng::with_seed(seed);
        let mut host = Host::new(
            "12:00",
            Vec::from_iter((0..SCHEDULES.len()).map(|index| make(index, seed, random))),
        );
        let limits = Limits {
            max_running: (seed % 3 == 0).then_some(3),
            max_starts_per_second: (seed % 5 == 0).then_some(2),
        };
        host.limit(limits);
        for _ in 0..80 {
            let to_minute =
                Timestamp::from_secs(host.now.wall.secs() / 60 * 60 + 60).since(host.now.wall);
            let wait = [
                to_minute.saturating_sub(Duration::from_millis(random.u64(..700))),
                Duration::from_millis(random.u64(..100_000)),
            ];
            host.run_for(random.choice(wait).unwrap());
            disturb(&mut host, seed, random);
            for view in host.engine.jobs() {
                let waiting = |catches_up| {
                    view.waiting()
                        .filter(|run| {
                            !run.is_under_way() && (run.cause == Cause::CatchUp) == catches_up
                        })
                        .count()
                };
                assert!(
                    waiting(false) <= DEPTH && waiting(true) <= DEPTH + 1,
                    "seed {seed}: {}",
                    view.job.name()
                );
            }
        }

        // With nothing in the way, all that was taken on comes to an end.
        (host.scripts, host.duration) = (BTreeMap::new(), Duration::from_millis(100));
        let (end, names) = (host.now.wall, Vec::from_iter(host.jobs.keys().cloned()));
        names
            .iter()
            .map(|name| &**name)
            .chain([EVERY_JOB])
            .for_each(|name| _ = host.set_paused(name, false));
        host.run_for(span("20m"));
        let is_old = |run: &&Run| run.due <= end;
        assert_eq!(
            host.rows
                .values()
                .filter(is_old)
                .find(|run| !run.outcome.is_final()),
            None,
            "seed {seed}"
        );
        assert_eq!(
            host.flows.values().find(|flow| flow.due <= end),
            None,
            "seed {seed}"
        );
        let is_unexplained = |run: &&Run| {
            run.started.is_none()
                && run.outcome != Outcome::Skipped
                && run.outcome.is_final()
                && run.reason.is_none()
        };
        assert_eq!(host.rows.values().find(is_unexplained), None, "seed {seed}");

        check_due_times(&host, end, seed);
        check_starts(&host, limits, seed);
    }
}

/// Each has exactly one first attempt, or a place in one stretch.
fn check_due_times(host: &Host, end: Timestamp, seed: u64) {
    for job in host.jobs.values().filter(|_| !sets_back(seed)) {
        let next = host.first_unaccounted(job, &[Cause::Schedule, Cause::CatchUp], seed);
        assert!(
            next.is_none_or(|next| next > end),
            "seed {seed}: {} stopped before {next:?}",
            job.name()
        );
    }

    let mut attempts = BTreeSet::new();
    for run in host.rows.values().filter(|run| run.attempt > 1) {
        let before = &host.rows[&run.parent.unwrap()];
        assert!(
            run.attempt <= 3
                && attempts.insert(before.id)
                && (before.due, before.attempt + 1) == (run.due, run.attempt),
            "seed {seed}: {run:?}"
        );
    }
}

fn check_starts(host: &Host, limits: Limits, seed: u64) {
    // A new daemon counts its starts from nothing.
    let is_too_fast = |three: &&[(Now, Run, Vec<Run>)]| {
        let (first, last) = (three[0].0.uptime, three[2].0.uptime);
        last - first < span("1s")
            && !host
                .restarts
                .iter()
                .any(|time| (first..=last).contains(time))
    };
    assert_eq!(
        limits
            .max_starts_per_second
            .and(host.starts.windows(3).find(is_too_fast))
            .map(|three| &three[2].1),
        None,
        "seed {seed}"
    );

    let mut started = BTreeSet::new();
    for (now, run, others) in &host.starts {
        let context = || format!("seed {seed}: {run:?} beside {others:?}");
        // Only a run whose condition was not met is started again.
        assert!(
            started.insert(run.id) || run.unmet_since.is_some(),
            "{}",
            context()
        );
        assert!(
            run.not_before.is_none_or(|time| time <= now.wall),
            "{}",
            context()
        );
        assert!(
            limits
                .max_running
                .is_none_or(|most| (others.len() as u64) < most),
            "{}",
            context()
        );
        assert!(
            run.pool.is_none() || others.iter().filter(|other| other.pool.is_some()).count() < POOL,
            "{}",
            context()
        );
        assert!(
            host.jobs[&run.job].settings().overlap == Overlap::Allow
                || others.iter().all(|other| other.job != run.job),
            "{}",
            context()
        );
    }
}
