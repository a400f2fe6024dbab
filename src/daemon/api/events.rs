//! What happens, as it happens.

use std::sync::Arc;

use tokio::sync::broadcast::error::RecvError;
use wildmatch::WildMatch;

use super::selection::{Selection, is_glob};
use crate::daemon::Daemon;
use crate::daemon::server::Exchange;
use crate::job::{Change, Run};
use crate::protocol::*;

impl Daemon {
    pub(in crate::daemon) fn publish(&self, run: Option<&Run>, change: Option<&Change>) {
        if self.events.receiver_count() > 0 {
            let _ = self.events.send(Arc::new(EventsReply {
                run: run.cloned(),
                change: change.cloned(),
                lost: 0,
            }));
        }
    }

    /// Ends only when the caller hangs up.
    pub(super) async fn stream_events(
        &self,
        exchange: &mut Exchange<'_>,
        selection: Selection,
    ) -> Result<EventsReply, Error> {
        let names = self.select_if_any(exchange.caller, &selection)?;
        // Jobs that come later count too.
        let globs: Vec<WildMatch> = selection
            .words
            .iter()
            .filter(|word| is_glob(word))
            .map(|word| WildMatch::new(word))
            .collect();
        let has_tag = |name: &str| {
            self.engine.borrow().job(name).is_some_and(|view| {
                view.job
                    .settings()
                    .tags
                    .0
                    .iter()
                    .any(|tag| selection.tags.contains(tag))
            })
        };
        let (visible, mut events) = (exchange.caller.visible(), self.events.subscribe());
        let is_wanted = |event: &EventsReply| {
            let about_run = event.run.as_ref().map(|run| (Some(&run.job), run.owner));
            about_run
                .or(event
                    .change
                    .as_ref()
                    .map(|change| (change.job.as_ref(), change.owner)))
                .is_none_or(|(job, owner)| {
                    visible.includes(job, owner)
                        && names.as_ref().is_none_or(|names| {
                            job.is_some_and(|job| {
                                names.contains(job)
                                    || globs.iter().any(|glob| glob.matches(job))
                                    || has_tag(job)
                            })
                        })
                })
        };

        let mut event = Arc::default();
        loop {
            if is_wanted(&event) {
                exchange.reply(&event, true).await?;
            }
            event = match exchange.unless_abandoned(events.recv()).await? {
                Ok(event) => event,
                Err(RecvError::Lagged(lost)) => Arc::new(EventsReply {
                    lost,
                    ..EventsReply::default()
                }),
                Err(RecvError::Closed) => return Ok(EventsReply::default()),
            };
        }
    }
}
