//! Puts what the files say in force.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;

use super::recovery::Found;
use super::scheduler::now;
use super::watcher::Update;
use super::{Daemon, Loaded, Part};
use crate::engine::{Engine, Inherited, Now};
use crate::job::{Diagnostic, Flow, RunId, Severity};
use crate::log;
use crate::protocol::ReloadReply;
use crate::source::Scan;
use crate::store::Write;

/// Jobs that are loaded between two looks at the timer.
const STEP: usize = 100;
const BACKLOG: usize = 500;
/// After a change to this many jobs, the engine tidies up, if it has nothing to do for this long.
const SWEEPING: usize = 1000;
const QUIET: std::time::Duration = std::time::Duration::from_millis(200);

impl Daemon {
    pub(super) fn load_first(
        self: &Rc<Self>,
        mut update: Update,
        found: Vec<Found>,
        flows: BTreeMap<RunId, Flow>,
    ) {
        self.take_in(&mut update);
        self.recover(
            found,
            Inherited {
                flows,
                jobs: update.scan.former,
                ..Inherited::default()
            },
            update.scan.jobs,
        );
        self.choose_named_jobs();
    }

    pub(super) async fn follow_files(self: Rc<Self>, mut updates: UnboundedReceiver<Update>) {
        while let Some(mut update) = updates.recv().await {
            self.mend_door();
            self.take_in(&mut update);
            let Update {
                mut scan, askers, ..
            } = update;

            let changed = self
                .decide_for_all(|engines, now| engines.share(now, &mut scan.jobs, &scan.removed))
                | self
                    .in_steps(&scan.removed, |engine, now, name| engine.unload(now, name))
                    .await
                | self
                    .in_steps(&scan.jobs, |engine, now, job| engine.load(now, job.clone()))
                    .await;
            let is_sweeping = scan.jobs.len() >= SWEEPING;
            drop(scan);
            self.choose_named_jobs();
            self.announce_queues();
            self.files_changed.notify_one();

            if !askers.is_empty() {
                let _ = self.synced().await;
                self.manager.reloaded();
            }
            for asker in askers {
                let (jobs, problems) = (
                    self.engine.borrow().jobs().count(),
                    self.loaded.borrow().problems.clone(),
                );
                let _ = asker.send(ReloadReply {
                    changed,
                    jobs,
                    problems,
                });
            }
            tokio::task::spawn_local(Rc::clone(&self).tidy_up(is_sweeping));
        }
    }

    /// Applies `change` to each of `items` without holding up a due job. Returns whether any had an effect.
    async fn in_steps<T>(
        self: &Rc<Self>,
        items: &[T],
        change: impl Fn(&mut Engine, Now, &T) -> bool,
    ) -> bool {
        let (mut changes, mut stored) = (0, 0);
        for step in items.chunks(STEP) {
            changes += self
                .decide(|engine, now| step.iter().filter(|item| change(engine, now, item)).count());
            // A start waits for the store, so the store's queue has to stay short.
            if changes - stored >= BACKLOG {
                let _ = self.synced().await;
                stored = changes;
            }
            tokio::task::yield_now().await;
        }
        changes > 0
    }

    /// Gives back the memory that loading took. The engine's maps go into the gaps that this leaves.
    pub(super) async fn tidy_up(self: Rc<Self>, is_sweeping: bool) {
        let _ = self.store.drop_caches().await;
        let is_quiet = self
            .engine
            .borrow()
            .next_wake()
            .is_none_or(|wake| wake > now().wall + QUIET);
        if is_sweeping && is_quiet {
            self.engine.borrow_mut().local.compact();
            let _ = self.store.drop_caches().await;
        }
    }

    pub(super) fn reload(&self) -> oneshot::Receiver<ReloadReply> {
        self.manager.reloading();
        self.watcher.reload()
    }

    fn take_over(self: &Rc<Self>, scan: &mut Scan) {
        let mut jobs = std::mem::take(&mut scan.taken_over);
        self.decide(|engine, now| {
            // A job that is in force as it is has been taken over before.
            jobs.retain(|job| engine.job(job.name()).is_none_or(|view| view.job != job));
            engine.take_over(now, &jobs)
        });
        if let Some(left) = scan.takeover_left.take() {
            let (stored, marker) = (self.store.sync(), self.layout.takeover_marker());
            tokio::task::spawn_local(async move { stored.await.map(|()| left.write(&marker)) });
        }
    }

    /// Everything but the jobs themselves.
    fn take_in(self: &Rc<Self>, update: &mut Update) {
        let scan = &mut update.scan;
        self.decide(|engine, _| {
            scan.successors
                .iter()
                .for_each(|(old, new)| engine.hand_on(old, new))
        });
        self.take_over(scan);
        self.report(Part::Crontabs, scan.rival.take().into_iter().collect());

        let copies = scan
            .copies
            .drain(..)
            .map(|(place, copy)| Write::Copy(place, copy));
        // The built-in limits must not get at a history that the settings allowed to grow.
        let retention = (!scan.host_is_unknown).then_some(Write::Retention(scan.host.history));
        self.store.write(copies.chain(retention).collect());

        let problems = std::mem::take(&mut scan.diagnostics);
        let errors = log_new(&problems, &self.loaded.borrow().problems);
        self.decide(|engine, now| {
            engine.set_limits(scan.host.limits());
            if let [first, others @ ..] = &errors[..] {
                let more = if others.is_empty() {
                    String::new()
                } else {
                    format!(" (and {} more)", others.len())
                };
                engine.announce_config(now, &scan.alerts, &format!("{first}{more}"));
            }
        });
        if self.loaded.borrow().host.fleet != scan.host.fleet {
            self.fleet.hang_up();
        }
        *self.loaded.borrow_mut() = Loaded {
            host: scan.host.clone(),
            zone: scan.zone.clone(),
            dialect: scan.dialect,
            alerts: std::mem::take(&mut scan.alerts),
            calendars: std::mem::take(&mut scan.calendars),
            problems,
        };
        self.report_alerts();
        self.report(
            Part::Watches,
            update.watch_error.take().into_iter().collect(),
        );
        self.manager.status_changed();
    }
}

/// Returns where the new errors in root's files are. Their words can quote a secret.
fn log_new(problems: &[Diagnostic], before: &[Diagnostic]) -> Vec<String> {
    let mut errors = Vec::new();
    let before: HashSet<&Diagnostic> = before.iter().collect();
    for problem in problems.iter().filter(|problem| !before.contains(problem)) {
        // The advice for a crontab can quote a whole line.
        let quotes_a_line = problem.excerpt.is_some() && !problem.file.ends_with(".toml");
        let words = Diagnostic {
            help: problem.help.clone().filter(|_| !quotes_a_line),
            ..problem.clone()
        }
        .to_string();

        errors.extend(
            (problem.is_error() && problem.owner.is_none())
                .then(|| format!("`cronctl check` finds an error in {}", problem.place())),
        );
        match problem.severity {
            Severity::Error => log::error(words),
            Severity::Warning => log::warning(words),
            Severity::Note => {}
        }
    }
    errors
}
