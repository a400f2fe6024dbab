//! What people ask for, decided here or in the job's ledger.

use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};

use crate::daemon::Daemon;
use crate::engine::{Engine, Now, Verdict};
use crate::job::JobName;
use crate::protocol::Error;

/// How long a request waits for its turn at a ledger.
const PATIENCE: Duration = Duration::from_secs(10);
/// How many ledgers one request has waiting for NATS.
const AT_ONCE: usize = 32;

impl Daemon {
    /// Like [`Self::decide`]. For a fleet job, `decision` is made again until no other host was first.
    pub(in crate::daemon) async fn decide_about<T>(
        self: &Rc<Self>,
        job: &JobName,
        decision: impl Fn(&mut Engine, Now) -> T,
    ) -> Result<T, Error> {
        if !self.engine.borrow().is_shared(job) {
            return Ok(self.decide(decision));
        }

        let refused = |why| Error::Refused {
            message: format!("{job} is a fleet job, and nothing was done: {why}"),
        };
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.fleet_trouble()
                .map_or(Ok(()), |why| Err(refused(why)))?;
            let (asker, verdict) = oneshot::channel();
            let asked = self.decide_for_all(|engines, now| {
                let asked = engines.ask(now, job, &decision)?;
                self.fleet
                    .verdicts
                    .borrow_mut()
                    .extend(asked.as_ref().map(|(_, ticket)| (*ticket, asker)));
                Ok(asked)
            });
            if let Some((result, _)) = asked.map_err(refused)? {
                match verdict
                    .await
                    .map_err(|_| "the daemon is stopping".to_string())?
                {
                    Verdict::Taken => return Ok(result),
                    Verdict::Unconfirmed(why) => {
                        return Err(
                            format!("this may or may not take effect on {job}: {why}").into()
                        );
                    }
                    Verdict::Overtaken if Instant::now() < deadline => continue,
                    Verdict::Overtaken => {}
                }
            }
            let turn = timeout_at(deadline, self.fleet.answered.notified()).await;
            if turn.is_err() || Instant::now() >= deadline {
                return Err(refused(
                    "NATS is too busy, or this host is still catching up with it".into(),
                ));
            }
        }
    }

    /// Each of `items` with what was decided about it. The host's own jobs come first, and together.
    pub(in crate::daemon) async fn decide_each<I, T>(
        self: &Rc<Self>,
        items: impl IntoIterator<Item = I>,
        job: impl Fn(&I) -> &JobName,
        decision: impl Fn(&mut Engine, Now, &I) -> T,
    ) -> Result<Vec<(I, T)>, Error> {
        let (shared, local): (Vec<I>, Vec<I>) = items
            .into_iter()
            .partition(|item| self.engine.borrow().is_shared(job(item)));
        let mut decided: Vec<(I, T)> = self.decide(|engine, now| {
            local
                .into_iter()
                .map(|item| {
                    let result = decision(engine, now, &item);
                    (item, result)
                })
                .collect()
        });

        let one = async |item: I| {
            let result = self
                .decide_about(job(&item), |engine, now| decision(engine, now, &item))
                .await;
            result.map(|result| (item, result))
        };
        decided.extend(
            stream::iter(shared)
                .map(one)
                .buffered(AT_ONCE)
                .try_collect::<Vec<_>>()
                .await?,
        );
        Ok(decided)
    }
}
