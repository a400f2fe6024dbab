//! Asking another host for a run's output, and answering.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use async_nats::{RequestErrorKind, Subject, Subscriber};
use futures_util::StreamExt;
use tokio::sync::Mutex;

use super::nats::{self, unanswered};
use super::session::Session;
use crate::protocol::bridge::{News, Output, OutputWanted};

pub async fn fetch(session: Rc<Session>, ticket: u64, host: Arc<str>, wanted: OutputWanted) {
    let question = serde_json::to_vec(&wanted).unwrap_or_default();
    let output = match session
        .nats
        .client
        .request(nats::subject("output", host), question.into())
        .await
    {
        Ok(answer) => serde_json::from_str(&nats::text_of(&answer.payload))
            .unwrap_or(Err("its answer is malformed".into())),
        Err(error) if error.kind() == RequestErrorKind::NoResponders => {
            Err("it is down or cut off".into())
        }
        Err(_) => Err("it does not answer".into()),
    };
    session.daemon.tell(News::Fetched(ticket, output)).await;
}

pub struct Server {
    questions: Mutex<Subscriber>,
    /// Where each answer goes.
    askers: RefCell<BTreeMap<u64, Subject>>,
}

impl Server {
    pub async fn new(session: &Session, host: &str) -> Result<Self, String> {
        let questions = session
            .nats
            .client
            .subscribe(nats::subject("output", host))
            .await
            .map_err(unanswered)?;
        Ok(Self {
            questions: Mutex::new(questions),
            askers: RefCell::default(),
        })
    }

    pub async fn serve(&self, session: &Session) -> Result<Infallible, String> {
        let (mut questions, mut ticket) = (self.questions.lock().await, 0);
        while let Some(question) = questions.next().await {
            ticket += 1;
            let news = match serde_json::from_slice(&question.payload).ok().zip(
                question
                    .reply
                    .filter(|asker| asker.starts_with(nats::INBOX)),
            ) {
                Some((wanted, asker)) => {
                    self.askers.borrow_mut().insert(ticket, asker);
                    News::Wanted(ticket, wanted)
                }
                None => News::Refused("a request for output: it is malformed".into()),
            };
            session.daemon.tell(news).await;
        }
        Err("the connection to NATS was lost".into())
    }

    pub async fn supply(&self, session: &Session, ticket: u64, output: &Result<Output, String>) {
        let asker = self.askers.borrow_mut().remove(&ticket);
        if let Some((asker, answer)) = asker.zip(serde_json::to_vec(output).ok()) {
            let _ = session.nats.client.publish(asker, answer.into()).await;
        }
    }
}
