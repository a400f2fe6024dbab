//! One spell of being connected to both the daemon and NATS.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use serde_json::{Value, json};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::mpsc::unbounded_channel;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::hosts::Hosts;
use super::nats::{self, Nats, Stream};
use super::{ledger, output};
use crate::job::Presence;
use crate::layout::Layout;
use crate::protocol::bridge::{ATTACH, News, Order, PULSE};
use crate::protocol::{Error, wire};
use crate::sys::{self, socket};
use crate::text::printable;

/// The wait between two tries doubles from the first to the last.
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LAST_WAIT: Duration = Duration::from_secs(1);
/// After a step of the clock this large, it has to be held against NATS's again.
const STEP: Duration = Duration::from_secs(60);

/// The way to the daemon. One that is slow holds up whatever has news for it.
pub struct Daemon(Mutex<OwnedWriteHalf>);

impl Daemon {
    /// If the daemon has gone, the reading side finds out.
    pub async fn tell(&self, news: News) {
        let _ = self
            .0
            .lock()
            .await
            .write_all(&wire::frame(&news).unwrap_or_default())
            .await;
    }
}

pub struct Session {
    pub daemon: Rc<Daemon>,
    pub nats: Nats,
    pub ledgers: Stream,
    began: (SystemTime, Instant),
}

impl Session {
    pub fn has_the_clock_been_set(&self) -> bool {
        let (expected, now) = (self.began.0 + self.began.1.elapsed(), SystemTime::now());
        now.duration_since(expected)
            .unwrap_or_else(|behind| behind.duration())
            > STEP
    }
}

/// Makes one call, and returns the connection.
pub async fn call(
    layout: &Layout,
    method: &str,
    parameters: Value,
) -> Result<(BufReader<OwnedReadHalf>, OwnedWriteHalf), String> {
    let path = layout.socket();
    let exchange = async {
        let stream = socket::with_address(&path, |address| {
            std::os::unix::net::UnixStream::connect(address)
        })?;
        stream.set_nonblocking(true)?;
        let (reader, mut writer) = UnixStream::from_std(stream)?.into_split();
        writer
            .write_all(&wire::frame(
                &json!({ "method": method, "parameters": parameters }),
            )?)
            .await?;
        let mut reader = BufReader::new(reader);
        Ok((wire::receive::<Value>(&mut reader).await?, reader, writer))
    };
    let unreached = |error| {
        format!(
            "cannot reach the daemon at {}: {}",
            path.display(),
            sys::describe(&error)
        )
    };
    let (reply, reader, writer) = exchange.await.map_err(unreached)?;
    match serde_json::from_value::<Error>(reply) {
        Ok(error) => Err(format!("the daemon says: {error}")),
        Err(_) => Ok((reader, writer)),
    }
}

/// Starts over whenever anything fails. It never returns.
pub async fn keep_up(layout: &Layout) -> Result<ExitCode, String> {
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
    let (mut hosts, mut said, mut wait) = (Hosts::default(), String::new(), FIRST_WAIT);
    loop {
        let mut was_up = false;
        let Err(why) = attach(layout, &mut hosts, &mut was_up).await;
        if was_up || why != said {
            eprintln!("cronward-fleet: {}", printable(&why));
        }
        (said, wait) = (
            why,
            if was_up {
                FIRST_WAIT
            } else {
                (wait * 2).min(LAST_WAIT)
            },
        );
        sleep(wait).await;
    }
}

async fn attach(
    layout: &Layout,
    hosts: &mut Hosts,
    was_up: &mut bool,
) -> Result<Infallible, String> {
    let (mut orders, writer) = call(layout, ATTACH, json!({})).await?;
    let daemon = Rc::new(Daemon(Mutex::new(writer)));
    let Err(why) = serve(hosts, &mut orders, &daemon, was_up).await;
    daemon.tell(News::Down(why.clone())).await;
    Err(why)
}

async fn next_order(orders: &mut BufReader<OwnedReadHalf>) -> Result<Order, String> {
    wire::receive(orders)
        .await
        .map_err(|_| "the daemon has hung up; connecting again".into())
}

async fn serve(
    hosts: &mut Hosts,
    orders: &mut BufReader<OwnedReadHalf>,
    daemon: &Rc<Daemon>,
    was_up: &mut bool,
) -> Result<Infallible, String> {
    let (Order::Settings(settings), Order::Announce(presence)) =
        (next_order(orders).await?, next_order(orders).await?)
    else {
        return Err("the daemon is of another release; restart both".into());
    };
    let nats = Nats::connect(&settings).await?;
    let mut broken = nats.broken.clone();
    let work = async {
        let (began, ledgers) = ((SystemTime::now(), Instant::now()), nats.ledgers().await?);
        let session = Rc::new(Session {
            daemon: Rc::clone(daemon),
            nats,
            ledgers,
            began,
        });
        let (member, outputs) = (
            hosts.join(&session, &presence).await?,
            output::Server::new(&session, &presence.name).await?,
        );
        daemon
            .tell(News::Up {
                number: member.number,
                server: session.nats.server(),
            })
            .await;
        *was_up = true;
        eprintln!(
            "cronward-fleet: connected to {}",
            printable(&session.nats.server())
        );

        let (announce, announced) = watch::channel(presence);
        tokio::select! {
            ended = obey(&session, orders, &outputs, announce) => ended,
            ended = hosts.keep_in_touch(&session, member, announced) => ended,
            ended = outputs.serve(&session) => ended,
            ended = probe(&session) => ended,
        }
    };
    tokio::select! {
        biased;
        Ok(why) = broken.wait_for(Option::is_some) => Err(why.clone().unwrap_or_default()),
        ended = work => ended,
    }
}

/// Only the stream's leader answers this, so it fails on a server that is cut off from the others.
async fn probe(session: &Session) -> Result<Infallible, String> {
    loop {
        sleep(PULSE).await;
        nats::found(
            session
                .ledgers
                .get_last_raw_message_by_subject(&nats::subject("ledger", "~"))
                .await,
        )?;
        if session.has_the_clock_been_set() {
            return Err("the clock was set; connecting again".into());
        }
        session.daemon.tell(News::Pulse).await;
    }
}

async fn obey(
    session: &Rc<Session>,
    orders: &mut BufReader<OwnedReadHalf>,
    outputs: &output::Server,
    announce: watch::Sender<Presence>,
) -> Result<Infallible, String> {
    let (mut tasks, mut followed) = (JoinSet::new(), BTreeMap::new());
    let mut making_queues: Option<tokio::task::AbortHandle> = None;
    loop {
        while tasks.try_join_next().is_some() {}
        match next_order(orders).await? {
            Order::Follow(name, after) => {
                let (offer, offers) = unbounded_channel();
                let task = tasks.spawn_local(ledger::follow(
                    Rc::clone(session),
                    name.clone(),
                    after,
                    offers,
                ));
                followed
                    .insert(name, (offer, task))
                    .iter()
                    .for_each(|(_, old)| old.abort());
            }
            Order::Settings(_) => return Err("the settings have changed".into()),
            Order::Leave(name) => drop(followed.remove(&name)),
            Order::Offer(name, after, text) => drop(
                followed
                    .get(&name)
                    .map(|(offer, _)| offer.send((after, text))),
            ),
            Order::Announce(presence) => drop(announce.send_replace(presence)),
            Order::Queues(queues) => {
                let task = tasks.spawn_local(make_queues(Rc::clone(session), queues));
                making_queues
                    .replace(task)
                    .iter()
                    .for_each(|old| old.abort());
            }
            Order::Fetch(ticket, host, wanted) => {
                drop(tasks.spawn_local(output::fetch(Rc::clone(session), ticket, host, wanted)))
            }
            Order::Supply(ticket, output) => outputs.supply(session, ticket, &output).await,
        }
    }
}

/// So that workers can wait on them before the first run.
async fn make_queues(session: Rc<Session>, queues: Vec<Arc<str>>) {
    while !queues.is_empty() && session.nats.work(&queues).await.is_err() {
        sleep(PULSE).await;
    }
}
