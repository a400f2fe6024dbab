//! Pools, and the host's limits on running and starting.
//!
//! Root's runs are measured only against one another, so that no user's job can hold them up.
//! Users' runs get what all runs together leave.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::{Engine, Now};
use crate::job::{Job, JobName, Limits, Run};
use crate::schedule::Timestamp;

/// Of one user's own jobs. Each takes a process of root's, a record and two descriptors.
const PER_USER: u64 = 1000;
const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Capacity {
    limits: Limits,
    /// The uptime of the last second's starts: root's, and everyone's.
    starts: [VecDeque<Duration>; 2],
    /// How many runs each user has that are prepared or going.
    of_user: BTreeMap<u32, u64>,
    /// The pools of the runs on this host that another engine decides about, by ledger.
    guests: BTreeMap<JobName, Vec<Option<Arc<str>>>>,
    /// The host takes no runs of this ledger.
    is_closed: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    Pool(Arc<str>),
    /// For root's runs, or for users'.
    Host(usize),
    User(u32),
}

/// What a run has to wait for, and when that may end by itself.
pub(super) struct Shortage {
    pub of: Resource,
    pub reason: String,
    pub until: Option<Timestamp>,
}

/// What is running.
#[derive(Default)]
pub(super) struct Load {
    /// Root's runs, and everyone's.
    running: [u64; 2],
    pools: BTreeMap<Arc<str>, u64>,
}

pub(super) fn is_users(owner: Option<u32>) -> bool {
    owner.is_some_and(|uid| uid != 0)
}

impl Load {
    pub fn add(&mut self, owner: Option<u32>, pool: Option<&Arc<str>>) {
        self.running[usize::from(is_users(owner))..]
            .iter_mut()
            .for_each(|count| *count += 1);
        if let Some(pool) = pool {
            *self.pools.entry(Arc::clone(pool)).or_default() += 1;
        }
    }
}

impl Capacity {
    pub fn applies_to(&self, job: &Job) -> bool {
        self.is_closed || self.limits != Limits::default() || job.settings().pool.is_some()
    }

    pub fn shortage(&self, now: Now, job: &Job, load: &Load) -> Option<Shortage> {
        let class = usize::from(is_users(job.source().owner));
        if self.is_closed {
            return Some(Shortage {
                of: Resource::Host(class),
                reason: "no host has taken it yet".into(),
                until: None,
            });
        }
        if let Some((pool, size)) = job
            .settings()
            .pool
            .as_ref()
            .zip(job.settings().links.pool_size)
            && load.pools.get(&pool.0).is_some_and(|used| *used >= size)
        {
            return Some(Shortage {
                of: Resource::Pool(Arc::clone(&pool.0)),
                reason: format!("the pool {} is full", pool.0),
                until: None,
            });
        }
        if let Some(uid) = job.source().owner.filter(|_| self.is_used_up_by(job)) {
            return Some(Shortage {
                of: Resource::User(uid),
                reason: format!("its user has {PER_USER} runs going"),
                until: None,
            });
        }
        let of_host = |limit: &str, until| Shortage {
            of: Resource::Host(class),
            reason: format!("the host is at its `{limit}`"),
            until,
        };
        if self
            .limits
            .max_running
            .is_some_and(|most| load.running[class] >= most)
        {
            return Some(of_host("max_running", None));
        }

        let starts = &self.starts[class];
        let oldest = starts.get(
            starts
                .len()
                .checked_sub(self.limits.max_starts_per_second? as usize)?,
        )?;
        let left = (*oldest + SECOND)
            .checked_sub(now.uptime)
            .filter(|left| !left.is_zero())?;
        Some(of_host(
            "max_starts_per_second",
            Some(now.wall + left + Timestamp::TICK),
        ))
    }

    pub fn is_used_up_by(&self, job: &Job) -> bool {
        job.source()
            .owner
            .and_then(|uid| self.of_user.get(&uid))
            .is_some_and(|count| *count >= PER_USER)
    }

    /// Call this with 1 when a run comes to be prepared or going, and with -1 when it no longer is.
    pub fn count(&mut self, run: &Run, step: i64) {
        if let Some(uid) = run.owner.filter(|_| is_users(run.owner)) {
            let count = self.of_user.entry(uid).or_default();
            *count = count.saturating_add_signed(step);
        }
    }

    pub fn count_start(&mut self, now: Now, owner: Option<u32>) {
        for starts in self.starts[usize::from(is_users(owner))..]
            .iter_mut()
            .filter(|_| self.limits.max_starts_per_second.is_some())
        {
            while starts
                .pop_front_if(|start| *start + SECOND <= now.uptime)
                .is_some()
            {}
            starts.push_back(now.uptime);
        }
    }
}

impl Engine {
    pub fn set_limits(&mut self, limits: Limits) {
        if std::mem::replace(&mut self.capacity.limits, limits) != limits {
            self.queue.is_stale = true;
            self.prepared
                .keys()
                .cloned()
                .collect::<Vec<_>>()
                .iter()
                .for_each(|name| self.plan(name));
        }
    }

    /// Counting takes a pass over all runs, which is worth it only if one of `jobs` is under a limit or a pool.
    pub(super) fn load_now<'a>(&self, jobs: impl Iterator<Item = &'a JobName>) -> Load {
        self.load_if(
            jobs.filter_map(|name| self.job(name))
                .any(|view| self.capacity.applies_to(view.job)),
        )
    }

    pub(super) fn load_if(&self, is_needed: bool) -> Load {
        let mut load = Load::default();
        if is_needed {
            self.places()
                .for_each(|(owner, pool)| load.add(owner, pool));
        }
        load
    }

    /// The owner and the pool of each run on this host.
    fn places(&self) -> impl Iterator<Item = (Option<u32>, Option<&Arc<str>>)> {
        let is_counted = |run: &&Run| {
            self.seat
                .as_ref()
                .is_none_or(|seat| !seat.leased.contains(&run.id))
        };
        let own = self
            .running
            .values()
            .filter(is_counted)
            .map(|run| (run.owner, run.pool.as_ref()));
        own.chain(
            self.capacity
                .guests
                .values()
                .flatten()
                .map(|pool| (None, pool.as_ref())),
        )
    }

    pub(super) fn set_guests(&mut self, ledger: &JobName, pools: Vec<Option<Arc<str>>>) {
        let guests = &mut self.capacity.guests;
        self.queue.is_stale |= guests.remove(ledger).unwrap_or_default() != pools;
        guests.extend((!pools.is_empty()).then(|| (ledger.clone(), pools)));
    }

    /// What this host has left for an engine that decides about `jobs`, which are root's.
    pub(super) fn capacity_for<'a>(
        &self,
        mut jobs: impl Iterator<Item = &'a Job>,
        is_open: bool,
    ) -> Capacity {
        let mut capacity = Capacity {
            is_closed: !is_open,
            ..Capacity::default()
        };
        if jobs.any(|job| self.capacity.applies_to(job)) {
            let roots = self.places().filter(|(owner, _)| !is_users(*owner));
            capacity.guests.insert(
                JobName::default(),
                roots.map(|(_, pool)| pool.cloned()).collect(),
            );
            (capacity.limits, capacity.starts) =
                (self.capacity.limits, self.capacity.starts.clone());
        }
        capacity
    }
}
