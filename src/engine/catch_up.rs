//! Which of the due times that passed unseen still get a run.

use std::time::Duration;

use super::JobView;
use super::clock::Lapse;
use crate::job::{CatchUp, Cause};
use crate::schedule::Timestamp;

/// No timer is exact, so even `grace = "0s"` allows this much.
const LEAST_GRACE: Duration = Duration::from_secs(1);

impl JobView<'_> {
    /// Those in `(after, newest]` that run, oldest first. `now` is on the job's own clock.
    pub(super) fn chosen(
        &self,
        after: Timestamp,
        newest: Timestamp,
        now: Timestamp,
        lapse: Lapse,
    ) -> Vec<(Timestamp, Cause)> {
        let (settings, timeline) = (self.job.settings(), self.timeline());
        let timely = match lapse {
            _ if now.since(newest) <= settings.grace.0.max(LEAST_GRACE) => Some(newest),
            Lapse::Short => timeline.last_fixed(after, newest),
            Lapse::Long | Lapse::Downtime | Lapse::NoHost => None,
        };
        // `@after` asks for a rest between runs, and a longer one does no harm.
        let timely = timely.or_else(|| timeline.rested(after, newest));

        let room = settings.queue.depth.saturating_sub(
            self.waiting()
                .filter(|run| run.cause == Cause::CatchUp)
                .count(),
        );
        let most = match settings.catch_up {
            CatchUp::None => 0,
            CatchUp::Latest => {
                usize::from(timely.is_none() || timely != self.last_allowed(after, newest))
                    .min(room)
            }
            CatchUp::All => room,
        };
        let latest = (most > 0)
            .then(|| self.last_allowed(after, newest))
            .flatten();
        let older = std::iter::successors(latest, |due| {
            self.last_allowed(after, *due - Timestamp::TICK)
        });
        let mut dues: Vec<Timestamp> = older
            .filter(|due| Some(*due) != timely)
            .take(most)
            .collect();

        // Behind a backlog, the timely one takes its place in the line.
        let cause = if dues.is_empty() {
            Cause::Schedule
        } else {
            Cause::CatchUp
        };
        dues.extend(timely);
        dues.sort_unstable();
        dues.into_iter().map(|due| (due, cause)).collect()
    }
}
