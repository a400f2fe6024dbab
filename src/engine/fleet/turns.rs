//! The other hosts, and whose turn it is. Nothing here has to be right for a run to start only once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Host;
use crate::engine::Now;
use crate::job::{Digest, JobName, Life, Presence, RunId, check_name};
use crate::schedule::{Span, Timestamp};

/// How long before a due time the first host claims it.
const LEAD: Duration = Duration::from_millis(50);
/// Many may be due together, and NATS takes them one by one. So claims are spread over this much for each.
const LEAD_PER_LEDGER: Duration = Duration::from_millis(2);
const LONGEST_LEAD: Duration = Duration::from_millis(500);
/// The time between two turns: twice what NATS takes over a page, within these.
const SHORTEST_TURN: Duration = Duration::from_millis(20);
const LONGEST_TURN: Duration = Duration::from_millis(500);
/// A host that has not said so many times that it is there is taken for dead.
const SILENCES: u32 = 3;

pub struct Peer {
    pub presence: Presence,
    pub seen: Timestamp,
    /// The uptime until which it counts as alive.
    alive_until: Duration,
}

impl Peer {
    pub fn is_alive(&self, now: Now) -> bool {
        now.uptime < self.alive_until
    }
}

/// By their numbers. This host is among them.
#[derive(Default)]
pub struct Roster {
    peers: BTreeMap<u64, Peer>,
    alive: usize,
    /// The most ledgers that any living host has.
    crowd: usize,
}

impl Roster {
    /// Returns whether turns may have changed.
    pub(super) fn greet(
        &mut self,
        now: Now,
        number: u64,
        text: &str,
        age: Duration,
    ) -> Result<bool, String> {
        let presence = serde_json::from_str(text)
            .ok()
            .filter(|presence: &Presence| {
                (1..RunId::HOSTS).contains(&number) && check_name(&presence.name).is_ok()
            });
        let mut presence = presence.ok_or("a message about a host: it is malformed")?;
        // Most hosts have the same jobs as some other.
        if let Some(twin) = self
            .peers()
            .find(|peer| peer.presence.ledgers == presence.ledgers)
        {
            presence.ledgers = Arc::clone(&twin.presence.ledgers);
        }

        let lasts = presence.interval.0.min(Duration::from_secs(3600)) * SILENCES;
        let peer = Peer {
            alive_until: now.uptime + lasts.saturating_sub(age),
            seen: now.wall - age,
            presence,
        };
        let is_news = self
            .peers
            .get(&number)
            .is_none_or(|old| old.presence != peer.presence);
        self.peers.insert(number, peer);
        let living = || self.peers.values().filter(|peer| peer.is_alive(now));
        let alive = living().count();
        self.crowd = living()
            .map(|peer| peer.presence.ledgers.len())
            .max()
            .unwrap_or_default();
        Ok(std::mem::replace(&mut self.alive, alive) != alive || is_news)
    }

    pub fn peers(&self) -> impl Iterator<Item = &Peer> {
        self.peers.values()
    }

    /// Even among the dead: their decisions stand.
    pub(super) fn has_other_releases(&self) -> bool {
        self.peers()
            .any(|peer| peer.presence.version != env!("CARGO_PKG_VERSION"))
    }

    /// How often a host says that it is there. Each hears of about three hosts a second, or of 1,000 jobs.
    pub(super) fn interval(&self, jobs: usize) -> Span {
        let seconds = (self.alive / 3).max(self.alive * jobs / 1000).max(2);
        Span::secs(seconds.next_power_of_two().min(1024) as u64)
    }

    /// The other living hosts that have a ledger, each with its jobs in that.
    pub(super) fn sharers<'a>(
        &'a self,
        now: Now,
        own: Life,
        ledger: &JobName,
    ) -> impl Iterator<Item = (&'a Presence, &'a BTreeMap<JobName, Digest>)> {
        let others = self
            .peers()
            .filter(move |peer| peer.is_alive(now) && peer.presence.life != own);
        others.filter_map(|peer| Some((&peer.presence, peer.presence.ledgers.get(ledger)?)))
    }

    /// The jobs that living hosts define in more than one way, with the hosts of each way.
    pub fn differences(&self, now: Now) -> BTreeMap<&JobName, Vec<Vec<Arc<str>>>> {
        let mut ways = BTreeMap::<&JobName, BTreeMap<Digest, Vec<Arc<str>>>>::new();
        for Peer { presence, .. } in self.peers().filter(|peer| peer.is_alive(now)) {
            for (job, digest) in presence.ledgers.values().flatten() {
                ways.entry(job)
                    .or_default()
                    .entry(*digest)
                    .or_default()
                    .push(Arc::clone(&presence.name));
            }
        }
        let in_order = |ways: BTreeMap<_, Vec<_>>| {
            let mut ways = Vec::from_iter(ways.into_values());
            ways.iter_mut().for_each(|hosts| hosts.sort());
            ways.sort();
            ways
        };
        ways.into_iter()
            .filter(|(_, ways)| ways.len() > 1)
            .map(|(job, ways)| (job, in_order(ways)))
            .collect()
    }
}

impl Host {
    /// One slow answer, such as the first, must not slow down the turns after it.
    pub(super) fn note_round_trip(&mut self, took: Duration) {
        let took = took.min((self.round_trip * 3).max(SHORTEST_TURN));
        self.round_trip = (self.round_trip * 7 + took) / 8;
    }

    /// The same on every host.
    pub(super) fn lead(&self, ledger: &JobName) -> Duration {
        let others = self.roster.crowd.saturating_sub(1).min(1000) as u32;
        let share = (xxh3_64_with_seed(ledger.as_bytes(), 0) % 1000) as u32;
        LEAD + (LEAD_PER_LEDGER * others).min(LONGEST_LEAD - LEAD) * share / 1000
    }

    /// How long it lets the others go first with the page after this one. One host has the first turn,
    /// one the second, two the third, four the fourth, and so on.
    pub(super) fn delay(&self, now: Now, ledger: &JobName, page: u64) -> Duration {
        let lot = |life: Life| {
            xxh3_64_with_seed(
                &life.0.to_le_bytes(),
                xxh3_64_with_seed(ledger.as_bytes(), page),
            )
        };
        let own = lot(self.life);
        let sharers = self.roster.sharers(now, self.life, ledger);
        let ahead = sharers
            .filter(|(peer, _)| peer.is_taking && lot(peer.life) < own)
            .count();
        let turn = ahead.checked_ilog2().map_or(0, |power| power + 1);
        (self.round_trip * 2).clamp(SHORTEST_TURN, LONGEST_TURN) * turn
    }
}
