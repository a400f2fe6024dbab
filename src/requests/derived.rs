//! Requests that are a step or two on top of a method.

use std::time::{Duration, SystemTime};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Request;
use crate::job::{Run, RunId};
use crate::protocol::{
    Add, AddReply, Client, ClientError, Error, History, List, Method, Tokens, Wait, Whoami,
};
use crate::schedule::{Schedule, Timeline, Timestamp, Zone, Zones};

fn gone() -> ClientError {
    Error::NotFound {
        message: "it is gone".into(),
    }
    .into()
}

/// Stores a new job, as the user that the token is bound to. Its name becomes user/USER/NAME.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateJob {
    name: String,
    /// The keys of a job file.
    settings: Map<String, Value>,
    /// Remove it after its last run.
    transient: Option<bool>,
}

impl Request for CreateJob {
    type Reply = AddReply;
    const TOKENS: &'static [Tokens] = &[<Add as Method>::TOKENS];

    fn perform(self, client: &mut Client) -> Result<AddReply, ClientError> {
        client.call(&Add {
            name: self.name,
            settings: Some(self.settings),
            transient: self.transient,
            only_new: Some(true),
        })
    }
}

/// One run.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OneRun {
    run: RunId,
}

impl Request for OneRun {
    type Reply = Run;
    const TOKENS: &'static [Tokens] = &[<History as Method>::TOKENS];

    fn perform(self, client: &mut Client) -> Result<Run, ClientError> {
        client
            .call(&History {
                run: Some(self.run),
                ..History::default()
            })?
            .runs
            .pop()
            .ok_or_else(gone)
    }
}

/// A run, once it has ended or the time is up.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwaitRun {
    run: RunId,
    /// How long to wait: at most 300, and 30 if not given.
    seconds: Option<u64>,
}

impl Request for AwaitRun {
    type Reply = Run;
    const TOKENS: &'static [Tokens] = &[<Wait as Method>::TOKENS];

    fn perform(self, client: &mut Client) -> Result<Run, ClientError> {
        let mut waiter = client.another()?;
        waiter.set_timeout(Some(Duration::from_secs(
            self.seconds.unwrap_or(30).min(300),
        )));
        match waiter.call(&Wait {
            run: Some(self.run),
            ..Wait::default()
        }) {
            Ok(_) | Err(ClientError::TimedOut) => OneRun { run: self.run }.perform(client),
            Err(error) => Err(error),
        }
    }
}

/// Whether a job is well. It is not while its breaker is open or it is late.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Health {
    /// A name, or a glob for several jobs.
    job: String,
}

#[derive(Serialize, JsonSchema)]
pub struct HealthReply {
    pub healthy: bool,
    reason: Option<String>,
}

impl Request for Health {
    type Reply = HealthReply;
    const TOKENS: &'static [Tokens] = &[<List as Method>::TOKENS];

    fn perform(self, client: &mut Client) -> Result<HealthReply, ClientError> {
        let jobs = client.all_jobs(List {
            jobs: Some(vec![self.job]),
            ..List::default()
        })?;
        let reason = jobs.iter().find_map(|job| match job.breaker_until {
            Some(until) => Some(format!(
                "the breaker of {} is open until {}",
                job.name,
                until.whole_second()
            )),
            None => job
                .late
                .then(|| format!("{} has not succeeded within its `late_after`", job.name)),
        });
        Ok(HealthReply {
            healthy: reason.is_none(),
            reason,
        })
    }
}

/// A schedule in words, and its next times.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Next {
    /// As in a job file, such as "30 2 * * mon-fri" or "every 15 minutes". Several make a list.
    schedule: Vec<String>,
    /// An IANA name; the host's zone if not given.
    timezone: Option<String>,
    /// The job whose name decides what H stands for.
    job: Option<String>,
    from: Option<Timestamp>,
    /// At most 100; 5 if not given.
    count: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct NextReply {
    words: String,
    timezone: String,
    times: Vec<Timestamp>,
}

/// With no `name`, the one that the daemon's jobs are in unless they name another.
pub(super) fn zone(
    client: &mut Client,
    zones: &mut Zones,
    name: Option<String>,
) -> Result<Zone, ClientError> {
    // Also with a name: this is what has the token checked.
    let of_host = client.call(&Whoami {})?.timezone;
    Ok(match name {
        Some(name) => zones.get(&name).map_err(Error::invalid)?,
        None => zones
            .as_variable(&of_host)
            .ok()
            .or_else(|| zones.host().ok())
            .unwrap_or_default(),
    })
}

impl Request for Next {
    type Reply = NextReply;
    const TOKENS: &'static [Tokens] = &[<Whoami as Method>::TOKENS];

    fn perform(self, client: &mut Client) -> Result<NextReply, ClientError> {
        let zones = &mut Zones::default();
        let zone = zone(client, zones, self.timezone)?;
        let seed = crate::source::host_id().seed(&self.job.unwrap_or_default());
        let schedule =
            Schedule::parse(&self.schedule, seed, zones).map_err(|(_, why)| Error::invalid(why))?;

        let from = self.from.unwrap_or(SystemTime::now().into());
        let times = Timeline::starting(&schedule, &zone, from)
            .after(from)
            .take(self.count.unwrap_or(5).min(100))
            .collect();
        Ok(NextReply {
            words: schedule.describe(),
            timezone: schedule.own_zone().unwrap_or(&zone).name().into(),
            times,
        })
    }
}
