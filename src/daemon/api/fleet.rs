//! The fleet, as this host sees it.

use std::collections::BTreeMap;

use super::control::is_running;
use crate::daemon::Daemon;
use crate::daemon::scheduler::now;
use crate::engine::Peer;
use crate::job::{Diagnostic, Severity};
use crate::protocol::*;

/// How many hosts of each definition a warning names.
const NAMED: usize = 3;

impl Daemon {
    pub(super) fn fleet(&self) -> Result<FleetReply, Error> {
        let (engines, settings, now) = (
            self.engine.borrow(),
            self.loaded.borrow().host.fleet.clone(),
            now(),
        );
        if !self.is_in_a_fleet() {
            let path = self.layout.host_settings();
            let message = format!(
                "this host is in no fleet; give [fleet] in {} its `servers`",
                path.display()
            );
            return Err(Error::NotFound { message });
        }

        let mut running = BTreeMap::<&str, usize>::new();
        let going = engines.active().filter(|run| is_running(run));
        going
            .filter_map(|run| run.host.as_deref())
            .for_each(|host| *running.entry(host).or_default() += 1);
        let describe = |peer: &Peer| FleetHost {
            name: peer.presence.name.to_string(),
            alive: peer.is_alive(now),
            taking: peer.is_alive(now) && peer.presence.is_taking,
            seen: peer.seen,
            version: peer.presence.version.clone(),
            jobs: peer.presence.ledgers.values().map(BTreeMap::len).sum(),
            running: running
                .get(&*peer.presence.name)
                .copied()
                .unwrap_or_default(),
        };
        let mut hosts = Vec::from_iter(engines.roster().peers().map(describe));
        // A host that comes back at once from a crash has a new number.
        hosts.sort_by(|a, b| a.name.cmp(&b.name).then(b.seen.cmp(&a.seen)));
        hosts.dedup_by(|older, newer| older.name == newer.name && !older.alive);

        let differences = engines.roster().differences(now).into_iter();
        Ok(FleetReply {
            name: settings.name(),
            connected: engines.is_connected(),
            trouble: self.fleet_trouble(),
            server: self.fleet.server.borrow().clone(),
            refused: self.fleet.refused.get(),
            hosts,
            differences: differences
                .map(|(job, versions)| Difference {
                    job: job.clone(),
                    versions: versions
                        .into_iter()
                        .map(|hosts| Version { hosts })
                        .collect(),
                })
                .collect(),
        })
    }

    /// A warning for each of this host's jobs that some host defines otherwise.
    pub(super) fn differences(&self, caller: &Caller) -> Vec<Diagnostic> {
        let engines = self.engine.borrow();
        let warn = |(name, versions): (&crate::job::JobName, Vec<Vec<std::sync::Arc<str>>>)| {
            let job = engines
                .job(name)
                .filter(|view| caller.visible().has_job(view.job))?
                .job;
            let hosts = |hosts: &Vec<_>| match hosts.split_at_checked(NAMED) {
                Some((named, others @ [_, ..])) => {
                    format!("{} and {} more", named.join(", "), others.len())
                }
                _ => hosts.join(", "),
            };
            let ways = Vec::from_iter(versions.iter().map(hosts)).join("; another on ");
            let message = format!("hosts define job `{name}` differently: one way on {ways}");
            let warning = Diagnostic::new(Severity::Warning, &job.source().path, message);
            Some(warning.help("give them the same files and the same tzdata"))
        };
        engines
            .roster()
            .differences(now())
            .into_iter()
            .filter_map(warn)
            .collect()
    }
}
