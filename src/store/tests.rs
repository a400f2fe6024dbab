use std::fs;

use rusqlite::Connection;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use super::retention::{ALWAYS_KEPT, Sweep};
use super::*;
use crate::job::{Cause, Outcome, Size, Visible};
use crate::schedule::{Span, Timestamp};

struct Fixture {
    _root: tempfile::TempDir,
    layout: Layout,
}

impl Fixture {
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::new(root.path());
        for folder in [layout.output(), layout.records()] {
            fs::create_dir_all(folder).unwrap();
        }
        Self {
            _root: root,
            layout,
        }
    }

    fn open(&self) -> (Store, Remembered, UnboundedReceiver<Notice>) {
        let (notify, notices) = unbounded_channel();
        let (store, remembered) = Store::open(&self.layout, notify).unwrap();
        (store, remembered, notices)
    }

    async fn store(&self, writes: impl IntoIterator<Item = Write>) {
        let (store, ..) = self.open();
        store.write(writes.into_iter().collect());
        store.close().await.unwrap();
    }

    fn print(&self, id: u64, bytes: usize) {
        fs::write(self.layout.output().join(id.to_string()), vec![b'x'; bytes]).unwrap();
    }

    fn sweep(&self, retention: Retention, age: u64, gone: &[&str]) -> Vec<JobName> {
        let (database, gone) = (
            self.layout.state().join("history.db"),
            gone.iter().map(|name| (*name).into()).collect(),
        );
        Sweep {
            database,
            output: self.layout.output(),
            retention,
            age,
            gone,
        }
        .run()
        .unwrap()
    }

    async fn ids(&self, filter: Filter) -> Vec<u64> {
        let (store, ..) = self.open();
        let runs = store.runs(filter).await.unwrap();
        store.close().await.unwrap();
        runs.iter().map(|run| run.id.0).collect()
    }
}

fn run(id: u64, job: &str, owner: Option<u32>) -> Run {
    let time = Timestamp::from_micros(1_800_000_000_000_001 + id as i64);
    Run {
        started: Some(time),
        outcome: Outcome::Success,
        ..Run::new(RunId(id), job.into(), owner, Cause::Schedule, time)
    }
}

fn finished(run: Run) -> Write {
    Write::Finished(run.into())
}

fn everything() -> Filter {
    Filter {
        visible: Visible {
            everyone: true,
            ..Visible::default()
        },
        limit: 1000,
        ..Filter::default()
    }
}

fn paused() -> JobState {
    let mut state = JobState::default();
    state.more.holds.push(crate::job::Pause {
        by: Some("root".into()),
        ..Default::default()
    });
    state
}

#[tokio::test]
async fn what_is_stored_comes_back_whole() {
    let fixture = Fixture::new();
    let time = Some(Timestamp::from_secs(7));
    let full = Run {
        ended: time,
        last_due: time,
        exit_code: Some(3),
        signal: Some(9),
        count: 4,
        by: Some("ann".into()),
        cpu_seconds: Some(0.25),
        peak_memory_bytes: Some(1 << 33),
        output_bytes: Some(12),
        ..run(1, "a", Some(1000)).with_outcome(Outcome::Failure, "it's \"broken\"")
    };
    let (intent, copy) = (
        Run {
            outcome: Outcome::Queued,
            ..run(7, "a", None)
        },
        GoodCopy {
            path: "/a".into(),
            text: vec![0, 255],
            owner: Some(7),
            has_other_names: false,
        },
    );
    let copy_write = Write::Copy("a".into(), Some(copy.clone()));
    fixture
        .store([
            finished(full.clone()),
            Write::Intent(intent.clone()),
            Write::State("a".into(), Some(paused())),
            copy_write,
        ])
        .await;

    let (store, remembered, _) = fixture.open();
    assert_eq!(store.runs(everything()).await.unwrap(), [full]);
    assert_eq!(
        (
            remembered.jobs,
            remembered.last_run,
            &remembered.copies["a"]
        ),
        (vec![("a".into(), paused())], 7, &copy)
    );
    assert_eq!(
        remembered
            .open_runs
            .into_values()
            .map(|row| row.run)
            .collect::<Vec<_>>(),
        [intent]
    );
}

#[tokio::test]
async fn a_replay_after_a_crash_changes_no_finished_row() {
    let fixture = Fixture::new();
    fixture.store([finished(run(1, "a", None))]).await;
    fixture
        .store([finished(
            run(1, "a", None).with_outcome(Outcome::Lost, "replayed"),
        )])
        .await;
    fixture.store([Write::Withdrawn(RunId(1))]).await;
    assert_eq!(
        fixture.open().0.runs(everything()).await.unwrap(),
        [run(1, "a", None)]
    );
}

#[tokio::test]
async fn filters_select_the_same_rows_in_sql_and_in_memory() {
    let fixture = Fixture::new();
    let runs: Vec<Run> = (1..=60)
        .map(|id| {
            run(
                id,
                ["a", "b", "c"][id as usize % 3],
                [None, Some(1), Some(2), None][id as usize % 4],
            )
        })
        .collect();
    fixture.store(runs.iter().cloned().map(finished)).await;

    let (store, mut random) = (fixture.open().0, fastrand::Rng::with_seed(5));
    for _ in 0..300 {
        let filter = Filter {
            workflow: None,
            due_before: None,
            since: None,
            jobs: random.bool().then(|| {
                ["a", "b", "z"]
                    .into_iter()
                    .filter(|_| random.bool())
                    .map(Into::into)
                    .collect()
            }),
            run: (random.u8(..5) == 0).then(|| RunId(random.u64(..70))),
            before: random.bool().then(|| RunId(random.u64(..70))),
            only_tried: random.bool(),
            visible: Visible {
                everyone: random.u8(..4) == 0,
                system: random.bool(),
                owner: random.bool().then_some(1),
                names: random.bool().then(|| {
                    wildmatch::WildMatch::new(["a", "?", "*b", "[ab]"][random.usize(..4)]).into()
                }),
            },
            limit: random.usize(..30),
        };
        let expected: Vec<Run> = runs
            .iter()
            .rev()
            .filter(|run| filter.matches(run))
            .take(filter.limit)
            .cloned()
            .collect();
        assert_eq!(
            store.runs(filter.clone()).await.unwrap(),
            expected,
            "{filter:?}"
        );
    }
}

#[tokio::test]
async fn a_damaged_history_is_set_aside_and_costs_no_control_state() {
    let fixture = Fixture::new();
    fixture
        .store([
            finished(run(9, "a", None)),
            Write::State("a".into(), Some(paused())),
        ])
        .await;
    fs::write(fixture.layout.state().join("history.db"), [b'x'; 8192]).unwrap();

    let (store, remembered, mut notices) = fixture.open();
    assert_eq!(
        (remembered.jobs, remembered.last_run),
        (vec![("a".into(), paused())], 9)
    );
    let Some(Notice::Health(troubles)) = notices.recv().await else {
        panic!("nothing was said")
    };
    assert_eq!(
        fs::read(troubles[0].rsplit(' ').next().unwrap()).unwrap(),
        [b'x'; 8192]
    );
    store.write(vec![finished(run(10, "a", None))]);
    assert_eq!(store.runs(everything()).await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_history_from_a_later_release_is_left_alone_while_control_state_one_ahead_is_used() {
    let fixture = Fixture::new();
    fixture
        .store([Write::State("a".into(), Some(paused()))])
        .await;
    for file in ["history.db", "state.db"] {
        let connection = Connection::open(fixture.layout.state().join(file)).unwrap();
        assert_eq!(
            connection.pragma_query_value(None, "user_version", |row| row.get(0)),
            Ok(1)
        );
        connection
            .execute_batch("PRAGMA user_version = 2; CREATE TABLE later (x)")
            .unwrap();
    }
    let history = || fs::read(fixture.layout.state().join("history.db")).unwrap();
    let before = history();

    let (store, remembered, mut notices) = fixture.open();
    store.write(vec![
        finished(run(1, "a", None)),
        Write::Retention(Retention::default()),
    ]);
    assert_eq!(store.runs(everything()).await.unwrap().len(), 1);
    store.close().await.unwrap();
    assert_eq!(remembered.jobs, [("a".into(), paused())]);
    assert!(
        matches!(notices.recv().await, Some(Notice::Health(troubles)) if troubles[0].contains("later release"))
    );
    assert!(history() == before);
}

#[tokio::test]
async fn age_removes_all_but_the_newest_rows_and_the_date_removes_none() {
    let fixture = Fixture::new();
    let ancient = |id, job| Run {
        due: Timestamp::default(),
        ..run(id, job, None)
    };
    let going = Write::Started(Run {
        outcome: Outcome::Running,
        ..ancient(1, "a")
    });
    fixture.print(2, 10);
    fixture
        .store(
            (2..=1200)
                .map(|id| finished(ancient(id, "a")))
                .chain([going, finished(ancient(1201, "gone"))]),
        )
        .await;

    let retention = Retention {
        keep: Span::secs(1000),
        ..Retention::default()
    };
    assert!(fixture.sweep(retention, 900, &["gone"]).is_empty());
    assert_eq!(
        fixture
            .ids(Filter {
                limit: 2000,
                ..everything()
            })
            .await
            .len(),
        1201
    );

    assert_eq!(fixture.sweep(retention, 2000, &["gone"]), ["gone".into()]);
    assert_eq!(
        fixture.ids(everything()).await,
        (1201 - ALWAYS_KEPT..=1200)
            .rev()
            .chain([1])
            .collect::<Vec<_>>()
    );
    assert_eq!(numbered_files(&fixture.layout.output()).count(), 0);
}

#[tokio::test]
async fn size_takes_from_the_largest_owner_first_and_counts_live_output() {
    let fixture = Fixture::new();
    fixture.store([]).await;
    (1..=20).for_each(|id| fixture.print(id, 100 << 10));
    let quiet = (1..=4).map(|id| finished(run(id, "backup", None)));
    let noisy = (5..=20).map(|id| finished(run(id, "noisy", Some(1000))));
    fixture
        .store(quiet.chain(noisy).chain([Write::Started(Run {
            outcome: Outcome::Running,
            ..run(21, "noisy", Some(1000))
        })]))
        .await;

    let retention = Retention {
        max_size: Size(2300 << 10),
        ..Retention::default()
    };
    fixture.sweep(retention, 0, &[]);
    assert_eq!(numbered_files(&fixture.layout.output()).count(), 20);

    fixture.print(21, 1000 << 10);
    fixture.sweep(retention, 0, &[]);
    let mut kept: Vec<u64> = numbered_files(&fixture.layout.output()).collect();
    kept.sort_unstable();
    assert_eq!(kept, [1, 2, 3, 4, 15, 16, 17, 18, 19, 20, 21]);
    assert_eq!(fixture.ids(everything()).await.len(), 21);
}

#[tokio::test]
async fn control_state_that_is_unreadable_at_first_is_not_written_over() {
    let fixture = Fixture::new();
    fixture
        .store([Write::State("a".into(), Some(paused()))])
        .await;
    let set_version = |version| {
        Connection::open(fixture.layout.state().join("state.db"))
            .unwrap()
            .pragma_update(None, "user_version", version)
    };
    set_version(99).unwrap();
    assert_eq!(
        Worker::by_hand(fixture.layout.clone()).1.jobs[0].1.more,
        paused().more
    );
    fs::remove_file(fixture.layout.state().join("state.db.copy")).unwrap();

    let (store, remembered, mut notices) = fixture.open();
    store.write(vec![Write::State("a".into(), Some(JobState::default()))]);
    assert!(remembered.jobs.is_empty() && store.sync().await.is_err());
    set_version(1).unwrap();
    store.close().await.unwrap();

    assert!(
        std::iter::from_fn(|| notices.try_recv().ok())
            .any(|notice| matches!(notice, Notice::Pauses(pauses) if pauses.len() == 1))
    );
    assert_eq!(fixture.open().1.jobs, [("a".into(), paused())]);
}

#[tokio::test]
async fn a_log_that_a_long_read_has_swollen_shrinks_again() {
    let fixture = Fixture::new();
    let (store, path) = (fixture.open().0, fixture.layout.state().join("history.db"));
    let write = async |ids: std::ops::Range<u64>| {
        let wordy =
            |id| finished(run(id, "a", None).with_outcome(Outcome::Failure, "x".repeat(4000)));
        store.write(ids.map(wordy).collect());
        store.sync().await.unwrap();
        store.runs(everything()).await.unwrap();
        path.with_extension("db-wal").metadata().unwrap().len()
    };
    write(1..2).await;
    let reader = Connection::open(&path).unwrap();
    reader
        .execute_batch("BEGIN; CREATE TEMP TABLE seen AS SELECT id FROM run")
        .unwrap();
    assert!(write(2..2000).await > 3 * database::LOG_RESERVE);

    reader.execute_batch("COMMIT").unwrap();
    write(2000..2001).await;
    assert_eq!(write(2001..2002).await, database::LOG_RESERVE);
}
