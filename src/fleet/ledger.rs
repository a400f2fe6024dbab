//! Reading one ledger in order, and adding to it.
//!
//! NATS republishes each message with the number of the one before. That can get lost, so where the
//! numbers do not fit, the stream's leader is asked.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::context::PublishErrorKind;
use async_nats::{Message, Subscriber};
use futures_util::StreamExt;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::nats::{self, found, place_of, text_of};
use super::session::Session;
use crate::job::JobName;
use crate::protocol::bridge::News;

/// How long a ledger may be silent before it is checked for a message that got lost.
const SILENCE: Duration = Duration::from_secs(60);
/// How long an offer, or the page that has beaten it, may take to arrive.
const ECHO: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(200);

struct Reader {
    session: Rc<Session>,
    name: JobName,
    subject: String,
    /// The last message that the daemon has been given.
    at: u64,
    /// The last that was republished.
    heard: u64,
}

/// Ends when `offers` does.
pub async fn follow(
    session: Rc<Session>,
    name: JobName,
    at: u64,
    mut offers: UnboundedReceiver<(u64, Arc<str>)>,
) {
    let Ok(mut news) = session
        .nats
        .client
        .subscribe(nats::subject("news", &name))
        .await
    else {
        return;
    };
    let mut reader = Reader {
        session,
        subject: nats::subject("ledger", &name),
        name,
        at,
        heard: 0,
    };
    while reader.catch_up().await.is_err() {
        sleep(RETRY).await;
    }
    reader.answer(None).await;

    loop {
        tokio::select! {
            biased;
            Some(message) = news.next() => reader.hear(message).await,
            offer = offers.recv() => {
                let Some((after, text)) = offer else { return };
                let fault = reader.offer(after, &text, &mut news).await.err();
                reader.answer(fault).await;
            }
            () = sleep(SILENCE) => drop(reader.catch_up().await),
        }
    }
}

impl Reader {
    async fn answer(&self, fault: Option<String>) {
        self.session
            .daemon
            .tell(News::Answered(self.name.clone(), fault))
            .await;
    }

    async fn pass_on(&mut self, sequence: u64, payload: &[u8]) {
        (self.at, self.heard) = (sequence, self.heard.min(sequence));
        self.session
            .daemon
            .tell(News::Message(self.name.clone(), sequence, text_of(payload)))
            .await;
    }

    async fn hear(&mut self, message: Message) {
        let Some((sequence, before)) =
            place_of(&message).filter(|(sequence, _)| *sequence > self.heard)
        else {
            let why = format!(
                "a message about {}: it is not a new one from the stream",
                self.name
            );
            self.session.daemon.tell(News::Refused(why)).await;
            return drop(self.catch_up().await);
        };
        self.heard = sequence;
        match sequence > self.at {
            true if before == self.at => self.pass_on(sequence, &message.payload).await,
            true => drop(self.catch_up().await),
            // It came with catching up.
            false => {}
        }
    }

    async fn catch_up(&mut self) -> Result<(), String> {
        let session = Rc::clone(&self.session);
        let last = found(
            session
                .ledgers
                .get_last_raw_message_by_subject(&self.subject)
                .await,
        )?;
        let (sequence, payload) = last
            .map(|last| (last.sequence, last.payload))
            .unwrap_or_default();
        while self.at < sequence {
            let next = session
                .ledgers
                .raw_message_builder()
                .sequence(self.at + 1)
                .next_by_subject(self.subject.as_str());
            let next = found(next.send().await)?.ok_or("the ledger has been purged")?;
            self.pass_on(next.sequence, &next.payload).await;
            if self.at >= sequence {
                return Ok(());
            }
        }
        // Unless the message is still there, NATS has lost it, and the daemon goes on from what it has.
        if sequence < self.at {
            let own = found(session.ledgers.get_raw_message(self.at).await)?;
            if own.is_some_and(|own| *own.subject == self.subject) {
                return Err("NATS contradicts itself".into());
            }
            eprintln!(
                "cronward-fleet: NATS has lost the messages about {} from {sequence} to {}",
                self.name, self.at
            );
            self.pass_on(sequence, &payload).await;
        }
        self.heard = self.heard.min(sequence);
        Ok(())
    }

    /// Unless it fails, the page has been passed on or is certainly not stored. Even one that NATS has taken
    /// counts only in its place: a cluster of NATS 2.9 takes several that race, and then the first holds.
    async fn offer(&mut self, after: u64, text: &str, news: &mut Subscriber) -> Result<(), String> {
        if self.session.has_the_clock_been_set() {
            return Err("the clock was set".into());
        }
        if text.len() > nats::MAX_MESSAGE {
            return Err("its runs and dead letters take more than 1 MiB".into());
        }
        if after != self.at {
            return Ok(());
        }

        let stored = self
            .session
            .nats
            .append(self.subject.clone(), after, text.into())
            .await;
        let is_read = |at: u64| at != after && stored.as_ref().ok().is_none_or(|own| at >= *own);
        while !is_read(self.at)
            && let Ok(Some(message)) = timeout(ECHO, news.next()).await
        {
            self.hear(message).await;
        }
        if !is_read(self.at) {
            self.catch_up().await?;
        }
        match &stored {
            Err(error) if error.kind() != PublishErrorKind::WrongLastSequence => {
                Err(format!("NATS has not confirmed it: {error}"))
            }
            _ => is_read(self.at)
                .then_some(())
                .ok_or("NATS contradicts itself".into()),
        }
    }
}
