//! Promises 1, 2 and 4 on a simulated clock, with the real engine, store, records, recovery and files.
//!
//! The daemon dies between any two steps, the host loses power, the disk stalls, the control state is
//! damaged, files break, the clock jumps and the zone changes. `CRONWARD_SEEDS=17..18` replays a seed,
//! and tells each step.

mod host;

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::job::{Cause, JobName, Outcome, Pause, Run};
use crate::schedule::{Schedule, Timeline, Timestamp, Zone, Zones};
use host::{Host, Start};

/// Their due times are the same in each of [`ZONES`]. Each has a file of its own.
const JOBS: [(&str, &str, &str); 6] = [
    ("minutely", "* * * * *", ""),
    ("often", "*/20 * * * * *", "overlap = 'allow'"),
    (
        "fixed",
        "0,10,20,30,40,50 0-23 * * *",
        "catch_up = 'all'\ngrace = '5m'",
    ),
    (
        "retried",
        "*/3 * * * *",
        "retry = { attempts = 3, delay = '20s' }\n[job.step]\ncommand = 'true'\nafter = { retried = 'any' }",
    ),
    (
        "queued",
        "@every 70s",
        "overlap = 'queue'\nqueue = { depth = 2 }",
    ),
    ("replaced", "30 * * * * *", "overlap = 'replace'"),
];
const ZONES: [&str; 3] = ["UTC", "Asia/Tokyo", "America/New_York"];
/// 2027-01-04 12:00 UTC.
const BEGINNING: Timestamp = Timestamp::from_secs(1_799_064_000);

/// Seeds that reach a rare corner, and so always run.
const HARD: [u64; 3] = [695, 847, 867];

struct Trial {
    host: Host,
    random: Rng,
    seed: u64,
    /// From when a pause of `minutely` was confirmed, until it was asked to be lifted.
    pauses: Vec<(Timestamp, Timestamp)>,
    /// Something has happened that a run can be lost to.
    may_lose: bool,
}

impl Trial {
    fn sets_back(&self) -> bool {
        self.seed % 4 == 3
    }

    fn write_job(&mut self, (name, schedule, keys): (&str, &str, &str)) {
        let text = format!(
            "[job.{name}]\nschedule = '{schedule}'\ncommand = 'echo {}'\n{keys}\n",
            self.random.u8(..)
        );
        self.host.write(&format!("jobs.d/{name}.toml"), &text);
    }

    fn set_zone(&mut self) {
        let zone = self.random.choice(ZONES).unwrap();
        self.host.write(
            "cronward.toml",
            &format!("timezone = '{zone}'\n[crontabs]\nenabled = false\n"),
        );
    }

    fn disturb(&mut self) {
        let scale = 10u64.pow(self.random.u32(..8));
        let (lapse, job) = (
            Duration::from_millis(self.random.u64(..2 * scale)),
            self.random.choice(JOBS).unwrap(),
        );
        let (sets_back, host) = (self.sets_back(), &mut self.host);
        let kind = self.random.u8(..16);
        host.tell(format_args!("disturbance {kind}, {lapse:?}"));
        match kind {
            0..=3 => host.crash_after(self.random.u32(..12), lapse.min(Duration::from_secs(600))),
            4 => self.may_lose |= host.cut_power(lapse),
            5 => host.damage_control_state(),
            6 => host.stall_disk(self.random.bool()),
            7 if sets_back => host.set_clock(host.now.wall - lapse),
            7 | 8 => host.set_clock(host.now.wall + lapse),
            9 => self.write_job(job),
            10 => host.write(&format!("jobs.d/{}.toml", job.0), "[job.broken\n"),
            11 => self.set_zone(),
            12 => _ = host.decide(|engine, now| engine.trigger(now, &job.0.into(), false, "root")),
            13 => self.toggle_pause(),
            _ => host.duration = Duration::from_millis(self.random.u64(..100_000)),
        }
        if self.random.bool() {
            self.host.reload();
        }
    }

    fn toggle_pause(&mut self) {
        let (name, host) = (JobName::from("minutely"), &mut self.host);
        match self
            .pauses
            .last_mut()
            .filter(|(_, lifted)| *lifted == Timestamp::MAX)
        {
            Some((_, lifted)) => {
                *lifted = host.now.wall;
                host.decide(|engine, now| engine.lift(now, &name, None, "root"));
            }
            None => {
                let pause = Pause {
                    by: Some("root".into()),
                    ..Pause::default()
                };
                if host
                    .decide(|engine, now| engine.hold(now, &name, pause))
                    .is_some()
                    && host.confirm()
                {
                    self.pauses.push((host.now.wall, Timestamp::MAX));
                }
            }
        }
    }

    /// Each due time has one row, or after a step back at least one.
    fn check_due_times(&self, rows: &[Run], end: Timestamp) {
        for (name, schedule, _) in JOBS {
            let (schedule, zone) = (
                Schedule::parse(&[schedule], 0, &mut Zones::default()).unwrap(),
                Zone::utc(),
            );
            let timeline = Timeline::starting(&schedule, &zone, BEGINNING);
            let is_own = |run: &&Run| {
                &*run.job == name
                    && run.attempt == 1
                    && matches!(run.cause, Cause::Schedule | Cause::CatchUp)
            };
            let mut rows: Vec<&Run> = rows.iter().filter(is_own).collect();
            rows.sort_by_key(|run| run.due);

            let mut reached = BEGINNING;
            for row in rows {
                let (next, last) = (
                    timeline.next(reached).unwrap(),
                    row.last_due.unwrap_or(row.due),
                );
                match self.sets_back() {
                    // A step back to before its anchor moves the times of `@every`, and puts others in the future again.
                    true => assert!(
                        row.due <= next || name == "queued" || next > end,
                        "{next} has no row: {row:?}"
                    ),
                    false => assert_eq!(
                        (row.due, row.count),
                        (next, timeline.count(reached, last)),
                        "{row:?}"
                    ),
                }
                reached = reached.max(last);
            }
            assert!(
                timeline.next(reached) > Some(end),
                "{name} stopped at {reached}"
            );
        }
    }

    fn check_starts(&self, rows: &[Run], end: Timestamp) {
        let (rows, mut seen) = (
            BTreeMap::from_iter(rows.iter().map(|row| (row.id, row))),
            BTreeMap::new(),
        );
        for Start {
            run,
            time,
            steps_back,
        } in &self.host.starts
        {
            let row = rows
                .get(&run.id)
                .unwrap_or_else(|| panic!("no row for {run:?}"));
            assert!(
                (&row.job, row.due) == (&run.job, run.due)
                    && !matches!(row.outcome, Outcome::Skipped | Outcome::Missed),
                "{run:?} ran, but {row:?}"
            );
            assert!(*time >= run.due || self.sets_back(), "early: {run:?}");
            assert!(
                seen.insert((run.id.to_string(), 0, 0), ()).is_none(),
                "twice: {run:?}"
            );
            if run.cause.is_due_time()
                && (run.queued.is_none() || !self.sets_back())
                && (run.attempt == 1 || !self.sets_back())
            {
                assert!(
                    seen.insert(
                        (format!("{} {}", run.job, run.due), run.attempt, *steps_back),
                        ()
                    )
                    .is_none(),
                    "twice: {run:?}"
                );
            }

            let is_paused = |(from, until): &(Timestamp, Timestamp)| {
                (*from + Duration::from_millis(100)..*until).contains(time)
            };
            assert!(
                &*run.job != "minutely" || self.sets_back() || !self.pauses.iter().any(is_paused),
                "paused: {run:?}"
            );
        }
        for row in rows.values().filter(|row| row.due <= end) {
            assert!(
                row.outcome.is_final() && (row.outcome != Outcome::Lost || self.may_lose),
                "{row:?}"
            );
            assert!(
                row.outcome != Outcome::Success || seen.contains_key(&(row.id.to_string(), 0, 0)),
                "never ran: {row:?}"
            );
        }
    }
}

/// Returns the starts, and the deaths of the daemon.
fn try_seed(seed: u64) -> (usize, u32) {
    let mut trial = Trial {
        host: Host::new(BEGINNING, seed),
        random: Rng::with_seed(seed),
        seed,
        pauses: Vec::new(),
        may_lose: false,
    };
    JOBS.into_iter().for_each(|job| trial.write_job(job));
    trial.set_zone();
    trial.host.start();
    trial.host.confirm();

    for _ in 0..40 {
        let now = trial.host.now.wall;
        let to_due_time = Timestamp::from_secs(now.secs() / 20 * 20 + 20).since(now);
        let waits = [
            to_due_time.saturating_sub(Duration::from_millis(trial.random.u64(..700))),
            Duration::from_millis(trial.random.u64(..60_000)),
        ];
        trial.host.run_for(trial.random.choice(waits).unwrap());
        trial.disturb();
    }

    let end = trial.host.now.wall;
    trial
        .pauses
        .iter_mut()
        .for_each(|(_, lifted)| *lifted = end.min(*lifted));
    let rows = trial.host.settle();
    trial.check_due_times(&rows, end);
    trial.check_starts(&rows, end);
    (trial.host.starts.len(), trial.host.deaths)
}

#[test]
fn every_due_time_is_accounted_for_once_whatever_fails() {
    let (mut starts, mut deaths, mut failed) = (0, 0, Vec::new());
    let seeds: Vec<u64> =
        crate::asked_seeds().map_or_else(|| (0..40).chain(HARD).collect(), Vec::from_iter);
    host::TELLS.set(seeds.len() == 1);
    for &seed in &seeds {
        match std::panic::catch_unwind(|| try_seed(seed)) {
            Ok(counts) => (starts, deaths) = (starts + counts.0, deaths + counts.1),
            Err(_) => {
                println!("that was seed {seed}");
                failed.push(seed);
            }
        }
    }
    println!(
        "{} seeds: {starts} starts, {deaths} deaths of the daemon",
        seeds.len()
    );
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
}
