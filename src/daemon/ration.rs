//! One user's share of the event loop, however many connections they keep busy.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::ready;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

/// A user gets one part in this many of the time.
const SHARE: u32 = 4;
/// What they can save up by doing nothing.
const ALLOWANCE: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Ration {
    rests_until: Cell<Option<Instant>>,
    /// Held from the reading of a long call until its reply.
    pub long_call: Mutex<()>,
}

impl Ration {
    pub async fn limit<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut rest) = (pin!(work), pin!(sleep(Duration::ZERO)));
        poll_fn(|context| {
            while let Some(until) = self
                .rests_until
                .get()
                .filter(|until| *until > Instant::now())
            {
                rest.as_mut().reset(until);
                ready!(rest.as_mut().poll(context));
            }
            let began = Instant::now();
            let polled = work.as_mut().poll(context);
            let from = self
                .rests_until
                .get()
                .max(began.checked_sub(ALLOWANCE * SHARE))
                .unwrap_or(began);
            self.rests_until.set(Some(from + began.elapsed() * SHARE));
            polled
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn two_busy_connections_rest_for_three_times_as_long_as_they_work() {
        let (ration, began, step) = (Ration::default(), Instant::now(), Duration::from_millis(10));
        let busy = || {
            ration.limit(async {
                for _ in 0..3 {
                    std::thread::sleep(step);
                    tokio::task::yield_now().await;
                }
            })
        };
        tokio::join!(busy(), busy());
        assert!(began.elapsed() >= (step * 6 - ALLOWANCE) * SHARE);
    }
}
