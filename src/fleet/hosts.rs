//! This host's number and its word that it is there, and those of the others.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, SystemTime};

use async_nats::Subscriber;
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::message::StreamMessage;
use futures_util::StreamExt;
use tokio::sync::watch;
use tokio::time::timeout;

use super::nats::{self, Stream, found, place_of, text_of, unanswered};
use super::session::Session;
use crate::job::{MAX_SKEW, Presence, RunId};
use crate::protocol::bridge::News;
use crate::schedule::Span;

/// What each host last said, by its number. It is kept over a cut, so that not all is fetched again.
#[derive(Default)]
pub struct Hosts(BTreeMap<u64, Word>);

struct Word {
    sequence: u64,
    text: String,
    time: SystemTime,
}

impl From<StreamMessage> for Word {
    fn from(message: StreamMessage) -> Word {
        Word {
            sequence: message.sequence,
            text: text_of(&message.payload),
            time: message.time.into(),
        }
    }
}

pub struct Member {
    pub number: u64,
    /// That of its last word.
    sequence: u64,
    stream: Stream,
    beats: Subscriber,
}

fn number_in(subject: &str) -> Option<u64> {
    subject
        .rsplit('.')
        .next()?
        .parse()
        .ok()
        .filter(|number| (1..RunId::HOSTS).contains(number))
}

async fn say(
    session: &Session,
    number: u64,
    after: u64,
    presence: &Presence,
) -> Result<Option<u64>, String> {
    let text = serde_json::to_vec(presence).map_err(|error| error.to_string())?;
    match session
        .nats
        .append(nats::subject("host", number), after, text)
        .await
    {
        Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => Ok(None),
        said => said.map(Some).map_err(unanswered),
    }
}

impl Hosts {
    /// Takes a number, and tells the daemon of all hosts.
    pub async fn join(&mut self, session: &Session, presence: &Presence) -> Result<Member, String> {
        let stream = session.nats.hosts().await?;
        let beats = session
            .nats
            .client
            .subscribe(nats::subject("beat", "*"))
            .await
            .map_err(unanswered)?;
        self.catch_up(session, &stream).await?;

        let (mut number, mut after) = self.vacancy(presence)?;
        let sequence = loop {
            if let Some(sequence) = say(session, number, after, presence).await? {
                break sequence;
            }
            self.look_up(&stream, number).await?;
            (number, after) = self.vacancy(presence)?;
        };

        self.look_up(&stream, number).await?;
        // A leader that has been cut off answers for a while after the next has taken over.
        let own = self.0.get(&number).filter(|own| own.sequence == sequence);
        let (ours, theirs) = (
            SystemTime::now(),
            own.ok_or_else(|| unanswered("its servers disagree"))?.time,
        );
        let skew = ours
            .duration_since(theirs)
            .unwrap_or_else(|behind| behind.duration());
        if skew > MAX_SKEW {
            let way = if ours > theirs { "ahead of" } else { "behind" };
            return Err(format!(
                "this host's clock is {} {way} NATS's; set the one that is wrong",
                Span::secs(skew.as_secs() / 60 * 60)
            ));
        }

        for (number, Word { text, time, .. }) in &self.0 {
            let age = theirs.duration_since(*time).unwrap_or_default();
            session
                .daemon
                .tell(News::Host {
                    number: *number,
                    text: text.clone(),
                    age,
                })
                .await;
        }
        Ok(Member {
            number,
            sequence,
            stream,
            beats,
        })
    }

    async fn catch_up(&mut self, session: &Session, stream: &Stream) -> Result<(), String> {
        let state = &stream.cached_info().state;
        self.0.retain(|_, word| {
            (state.first_sequence..=state.last_sequence).contains(&word.sequence)
        });
        let mut at = self
            .0
            .values()
            .map(|word| word.sequence)
            .max()
            .unwrap_or_default();
        let next = |at| {
            stream
                .raw_message_builder()
                .sequence(at + 1)
                .next_by_subject(nats::subject("host", "*"))
        };
        while at < state.last_sequence
            && let Some(word) = found(next(at).send().await)?
        {
            at = word.sequence;
            match number_in(&word.subject) {
                Some(number) => drop(self.0.insert(number, word.into())),
                None => {
                    session
                        .daemon
                        .tell(News::Refused(
                            "a message about a host that has no number".into(),
                        ))
                        .await
                }
            }
        }
        Ok(())
    }

    async fn look_up(&mut self, stream: &Stream, number: u64) -> Result<(), String> {
        let word = found(
            stream
                .get_last_raw_message_by_subject(&nats::subject("host", number))
                .await,
        )?;
        self.0.remove(&number);
        self.0.extend(word.map(|word| (number, word.into())));
        Ok(())
    }

    /// The host's own number, or that which it had before it went down, or a free one; with its last word.
    fn vacancy(&self, own: &Presence) -> Result<(u64, u64), String> {
        let find = |is_it: &dyn Fn(&Presence, Duration) -> bool| {
            let mut words = self.0.iter();
            let found = words.find(|(_, word)| {
                serde_json::from_str(&word.text)
                    .is_ok_and(|said| is_it(&said, word.time.elapsed().unwrap_or_default()))
            });
            found.map(|(number, word)| (*number, word.sequence))
        };
        // Hosts that come up together try different ones.
        let numbers =
            (0..RunId::HOSTS).map(|step| (own.life.0 % RunId::HOSTS + step) % RunId::HOSTS);
        find(&|said, _| said.life == own.life)
            .or_else(|| {
                find(&|said, age| said.name == own.name && age > said.interval.0 * 3 + MAX_SKEW)
            })
            .or_else(|| {
                Some((
                    numbers
                        .filter(|number| *number > 0)
                        .find(|number| !self.0.contains_key(number))?,
                    0,
                ))
            })
            .ok_or_else(|| {
                format!(
                    "the fleet has had {} hosts within a week, and has no number left",
                    RunId::HOSTS - 1
                )
            })
    }

    pub async fn keep_in_touch(
        &mut self,
        session: &Session,
        Member {
            number,
            mut sequence,
            stream,
            mut beats,
        }: Member,
        mut presence: watch::Receiver<Presence>,
    ) -> Result<Infallible, String> {
        let speak = async {
            loop {
                let interval = presence.borrow().interval.0;
                let _ = timeout(interval, presence.changed()).await;
                let own = presence.borrow_and_update().clone();
                // Runs can go on while only this stream is without a leader.
                match say(session, number, sequence, &own).await {
                    Ok(Some(said)) => sequence = said,
                    Ok(None) => {
                        let mut last = Self::default();
                        last.look_up(&stream, number).await?;
                        let own = last
                            .vacancy(&own)
                            .ok()
                            .filter(|(found, _)| *found == number);
                        sequence = own
                            .ok_or("this host has lost its number; connecting again")?
                            .1;
                    }
                    Err(_) => {}
                }
            }
        };
        let listen = async {
            while let Some(beat) = beats.next().await {
                let (text, known) = (
                    text_of(&beat.payload),
                    number_in(&beat.subject).zip(place_of(&beat)),
                );
                let news = match known.map(|(number, (sequence, _))| {
                    (
                        number,
                        sequence,
                        self.0.get(&number).map(|old| old.sequence),
                    )
                }) {
                    Some((_, sequence, old)) if old == Some(sequence) => continue,
                    Some((number, sequence, old)) if old < Some(sequence) => {
                        self.0.insert(
                            number,
                            Word {
                                sequence,
                                text: text.clone(),
                                time: SystemTime::now(),
                            },
                        );
                        News::Host {
                            number,
                            text,
                            age: Duration::ZERO,
                        }
                    }
                    // It may have been overtaken by catching up, or the one before was not from the stream.
                    Some((number, ..)) => {
                        self.0.remove(&number);
                        continue;
                    }
                    None => {
                        News::Refused("a message about a host: it is not from the stream".into())
                    }
                };
                session.daemon.tell(news).await;
            }
            Err("the connection to NATS was lost".into())
        };
        tokio::select! {
            ended = speak => ended,
            ended = listen => ended,
        }
    }
}
