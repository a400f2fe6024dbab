//! Waiting for a condition, never for a fixed time.

use std::time::{Duration, Instant};

/// Only a test that is about to fail waits this long.
const DEADLINE: Duration = Duration::from_secs(90);

/// Asks until the answer is `Some`.
#[track_caller]
pub fn until_some<T>(what: &str, mut ask: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask() {
            return answer;
        }
        assert!(
            started.elapsed() < DEADLINE,
            "timed out waiting until {what}"
        );
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        );
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    until_some(what, || holds().then_some(()));
}
