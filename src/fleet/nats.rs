//! The connection to NATS, and the streams and subjects that a fleet has there.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::context::{ContextBuilder, PublishError};
use async_nats::jetstream::message::{PublishMessage, StreamMessage};
use async_nats::jetstream::stream::{
    self, Config, LastRawMessageErrorKind, RawMessageError, Republish, RetentionPolicy, StorageType,
};
use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, Message, jetstream};
use tokio::sync::watch;

use crate::config::FleetSettings;
use crate::sys;

/// How long NATS may take over anything.
pub const PATIENCE: Duration = Duration::from_secs(2);
const PAGES_KEPT: i64 = 1000;
/// How long a silent host stays listed, and keeps its number.
const HOSTS_KEPT: Duration = Duration::from_secs(7 * 86_400);
pub const TASKS_KEPT: Duration = Duration::from_secs(86_400);
/// When a task that a worker has pulled and not acknowledged comes again.
const REDELIVERY: Duration = Duration::from_secs(10);
const REPLICAS: usize = 3;
/// It is also what NATS takes unless told otherwise.
pub const MAX_MESSAGE: usize = 1 << 20;
pub const INBOX: &str = "cronward.inbox";

pub type Stream = stream::Stream<stream::Info>;

/// A dot would split a name in two, and no name has a tilde.
pub fn subject(kind: &str, name: impl Display) -> String {
    format!("cronward.{kind}.{}", name.to_string().replace('.', "~"))
}

/// Where the stream has a message that it has republished, and where the one before it on its subject.
pub fn place_of(message: &Message) -> Option<(u64, u64)> {
    let header = |name| message.headers.as_ref()?.get(name)?.as_str().parse().ok();
    header("Nats-Sequence").zip(header("Nats-Last-Sequence"))
}

/// What cannot be one of our messages becomes an empty one, which the daemon refuses.
pub fn text_of(payload: &[u8]) -> String {
    let is_plain = |text: &&str| text.len() <= MAX_MESSAGE && !text.bytes().any(|byte| byte < b' ');
    str::from_utf8(payload)
        .ok()
        .filter(is_plain)
        .unwrap_or_default()
        .into()
}

/// With this, "there is none" is no error.
pub fn found(
    result: Result<StreamMessage, RawMessageError>,
) -> Result<Option<StreamMessage>, String> {
    match result {
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        result => result.map(Some).map_err(unanswered),
    }
}

pub fn unanswered(error: impl Display) -> String {
    format!("JetStream does not answer ({error}); it has to be on, with most of its servers up")
}

pub struct Nats {
    pub client: Client,
    pub jetstream: jetstream::Context,
    /// Why the connection has been broken, once it has.
    pub broken: watch::Receiver<Option<String>>,
}

fn read_secret(path: &Path) -> Result<String, String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {}", path.display(), sys::describe(&error)))?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

fn options(settings: &FleetSettings) -> Result<ConnectOptions, String> {
    let mut options = ConnectOptions::new()
        .name(format!("cronward {}", settings.name()))
        .require_tls(settings.needs_tls())
        .ignore_discovered_servers()
        // Workers may subscribe to the usual one.
        .custom_inbox_prefix(INBOX)
        .connection_timeout(PATIENCE)
        .request_timeout(Some(PATIENCE))
        .ping_interval(PATIENCE)
        .subscription_capacity(1024);
    // The library's words for a file that it cannot read do not name it.
    let pem_files = settings
        .certificate
        .iter()
        .flat_map(|(certificate, key)| [certificate, key]);
    pem_files
        .chain(&settings.ca)
        .try_for_each(|path| read_secret(path).map(drop))?;

    if let Some(ca) = &settings.ca {
        options = options.add_root_certificates(ca.clone());
    }
    if let Some((certificate, key)) = settings.certificate.clone() {
        options = options.add_client_certificate(certificate, key);
    }
    if let Some((login, file)) = &settings.login {
        options = options.user_and_password(login.clone(), read_secret(file)?);
    }
    match &settings.credentials {
        Some(file) => options
            .credentials(&(read_secret(file)? + "\n"))
            .map_err(|_| format!("{} is not a NATS credentials file", file.display())),
        None => Ok(options),
    }
}

impl Nats {
    pub async fn connect(settings: &FleetSettings) -> Result<Self, String> {
        let (breaks, broken) = watch::channel(None);
        let on_event = move |event| {
            let why = match event {
                Event::Disconnected | Event::LameDuckMode => {
                    Some("the connection to NATS was lost".into())
                }
                Event::ServerError(error) => Some(format!("NATS says: {error}")),
                _ => None,
            };
            breaks.send_if_modified(|first| {
                first.is_none() && why.map(|why| *first = Some(why)).is_some()
            });
            async {}
        };
        let connected = options(settings)?
            .event_callback(on_event)
            .connect(&settings.servers)
            .await;
        let client = connected.map_err(|error| {
            let servers = settings.servers.join(", ");
            match error.kind() {
                ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
                    format!("NATS at {servers} refuses this host's credentials; check those in [fleet]")
                }
                _ => format!("cannot connect to NATS at {servers}: {error}; check `servers`, and `ca` and `tls`, in [fleet]"),
            }
        })?;

        let info = client.server_info();
        if info.cluster.is_some()
            && !client.is_server_compatible(2, 10, 0)
            && !settings.allow_old_cluster
        {
            return Err(format!(
                "a cluster of NATS {} can lose a claim when a server fails; use 2.10 or later, or put `allow_old_cluster = true` in [fleet]",
                info.version
            ));
        }

        let jetstream = ContextBuilder::new()
            .timeout(PATIENCE)
            .ack_timeout(PATIENCE)
            .build(client.clone());
        Ok(Self {
            client,
            jetstream,
            broken,
        })
    }

    pub fn server(&self) -> String {
        let info = self.client.server_info();
        // One that has no name goes by a long id.
        let name = if info.server_name == info.server_id {
            format!("{}:{}", info.host, info.port)
        } else {
            info.server_name
        };
        format!("{name} (NATS {})", info.version)
    }

    /// Adds a message if the last on its subject is `after`, or with 0 if there is none. Returns its number.
    pub async fn append(
        &self,
        subject: String,
        after: u64,
        text: Vec<u8>,
    ) -> Result<u64, PublishError> {
        let message = PublishMessage::build()
            .expected_last_subject_sequence(after)
            .payload(text.into());
        Ok(self
            .jetstream
            .send_publish(subject, message)
            .await?
            .await?
            .sequence)
    }

    fn stream_of(&self, name: &str, kind: &str, echo: Option<&str>) -> Config {
        let is_clustered = self.client.server_info().cluster.is_some();
        Config {
            name: name.into(),
            subjects: vec![subject(kind, "*")],
            storage: StorageType::File,
            num_replicas: if is_clustered { REPLICAS } else { 1 },
            republish: echo.map(|echo| Republish {
                source: subject(kind, ">"),
                destination: subject(echo, ">"),
                headers_only: false,
            }),
            ..Config::default()
        }
    }

    /// One that exists is left as its admin has made it, unless it could forget a decision.
    pub async fn ledgers(&self) -> Result<Stream, String> {
        let wanted = Config {
            max_messages_per_subject: PAGES_KEPT,
            ..self.stream_of("CRONWARD", "ledger", Some("news"))
        };
        let stream = self
            .jetstream
            .get_or_create_stream(wanted.clone())
            .await
            .map_err(unanswered)?;
        let actual = &stream.cached_info().config;
        let faults = [
            (actual.storage != wanted.storage, "is kept in memory"),
            (
                actual.num_replicas < wanted.num_replicas,
                "has fewer than 3 replicas",
            ),
            (!actual.max_age.is_zero(), "has a max_age"),
            (
                actual.max_bytes > 0 || actual.max_messages > 0,
                "has a max_bytes or max_msgs",
            ),
            (
                actual.retention != wanted.retention,
                "has a retention other than limits",
            ),
            (
                actual.republish != wanted.republish,
                "does not republish to cronward.news.>",
            ),
        ];
        match faults.iter().find(|(is_so, _)| *is_so) {
            Some((_, fault)) => Err(format!(
                "the stream CRONWARD {fault}, so a run could start twice; mend it in NATS"
            )),
            None => Ok(stream),
        }
    }

    pub async fn hosts(&self) -> Result<Stream, String> {
        let config = Config {
            max_messages_per_subject: 1,
            max_age: HOSTS_KEPT,
            ..self.stream_of("CRONWARD_HOSTS", "host", Some("beat"))
        };
        self.jetstream
            .get_or_create_stream(config)
            .await
            .map_err(unanswered)
    }

    /// The workers' stream, with a consumer for each of `queues`.
    pub async fn work(&self, queues: &[Arc<str>]) -> Result<Stream, String> {
        let config = Config {
            retention: RetentionPolicy::WorkQueue,
            max_age: TASKS_KEPT,
            ..self.stream_of("CRONWARD_WORK", "work", None)
        };
        let stream = self
            .jetstream
            .get_or_create_stream(config)
            .await
            .map_err(unanswered)?;
        for queue in queues {
            let config = pull::Config {
                durable_name: Some(queue.to_string()),
                filter_subject: subject("work", queue),
                ack_policy: AckPolicy::Explicit,
                ack_wait: REDELIVERY,
                ..pull::Config::default()
            };
            stream
                .get_or_create_consumer(queue, config)
                .await
                .map_err(unanswered)?;
        }
        Ok(stream)
    }
}
