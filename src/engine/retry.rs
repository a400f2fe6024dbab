//! Another attempt at a run that failed or timed out. A lost run may have done its work, and gets none,
//! unless it is a fleet job's: to go elsewhere when a host dies is what `retry` is for there.

use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Action, Engine, Now, runs};
use crate::job::{Backoff, Job, Retry, Run};

/// How long to wait after this attempt; `None` if it was the last.
pub(super) fn delay(job: &Job, failed: &Run) -> Option<Duration> {
    let retry = job
        .settings()
        .retry
        .filter(|retry| retry.attempts.is_none_or(|most| failed.attempt < most))?;
    let hash = xxh3_64_with_seed(
        job.name().as_bytes(),
        job.settings().links.host_seed ^ failed.id.0,
    );
    Some(backoff(
        retry,
        failed.attempt,
        hash as f64 / u64::MAX as f64,
    ))
}

/// `chance`, from 0 to 1, places the delay within its jitter.
fn backoff(retry: Retry, attempt: u32, chance: f64) -> Duration {
    let growth = match retry.backoff {
        Backoff::Exponential => retry.factor.get().powf(f64::from(attempt - 1)).min(1e18),
        Backoff::Linear => f64::from(attempt),
        Backoff::Fixed => 1.0,
    };
    let (most, jitter) = (retry.max_delay.0.as_secs_f64(), retry.jitter.get());
    let plain = (retry.delay.0.as_secs_f64() * growth).min(most);
    Duration::from_millis(
        ((plain * (1.0 + jitter * (2.0 * chance - 1.0))).min(most) * 1000.0).round() as u64,
    )
}

impl Engine {
    pub(super) fn retry(&mut self, now: Now, failed: Run, delay: Duration) {
        let (name, ended) = (
            failed.job.clone(),
            failed.ended.unwrap_or(now.wall).min(now.wall),
        );
        let Run {
            nominal,
            workflow,
            forced,
            ..
        } = failed;
        let next = Run {
            attempt: failed.attempt.saturating_add(1),
            parent: Some(failed.id),
            not_before: Some(ended + delay),
            reason: Some("waiting to retry".into()),
            by: failed.by.clone(),
            nominal,
            workflow,
            forced,
            ..self.new_run(&name, failed.cause, failed.due)
        };

        self.update(&name, |state| runs::remember(state, &failed, ended));
        let is_new = !self.has_inherited(&next);
        self.actions.push(Action::Record(Run {
            retry: is_new.then_some(next.id),
            ..failed
        }));
        if is_new {
            self.enqueue(next);
        }
        self.plan(&name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(keys: serde_json::Value, chance: f64) -> Vec<u128> {
        let retry: Retry = serde_json::from_value(keys).unwrap();
        [1, 2, 3, 9, u32::MAX]
            .map(|attempt| backoff(retry, attempt, chance).as_millis())
            .into()
    }

    #[test]
    fn each_backoff_grows_as_it_should_and_never_past_its_cap() {
        let keys = |backoff| serde_json::json!({ "attempts": "unlimited", "backoff": backoff });
        assert_eq!(
            delays(keys("exponential"), 0.5),
            [2000, 4000, 8000, 300_000, 300_000]
        );
        assert_eq!(
            delays(keys("linear"), 0.5),
            [2000, 4000, 6000, 18_000, 300_000]
        );
        assert_eq!(delays(keys("fixed"), 0.5), [2000; 5]);
        assert_eq!(
            delays(keys("exponential"), 0.0),
            [1800, 3600, 7200, 270_000, 270_000]
        );
        assert_eq!(
            delays(keys("exponential"), 1.0),
            [2200, 4400, 8800, 300_000, 300_000]
        );
    }
}
