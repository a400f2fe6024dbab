//! Alerts: what to tell whom, and one thing that is to be told.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::policy::{Fields, span};
use super::values::{Account, Command, choice, integer, one_or_many, string};
use super::{JobName, Run};
use crate::schedule::{Span, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Failure,
    Late,
    Missed,
    Skipped,
    Breaker,
    Config,
    Recovery,
    Start,
    Success,
    Test,
}

impl Event {
    const NAMED: [(&str, Self); 9] = [
        ("failure", Self::Failure),
        ("late", Self::Late),
        ("missed", Self::Missed),
        ("skipped", Self::Skipped),
        ("breaker", Self::Breaker),
        ("config", Self::Config),
        ("recovery", Self::Recovery),
        ("start", Self::Start),
        ("success", Self::Success),
    ];
    const TROUBLES_AND_RECOVERY: [Self; 5] = [
        Self::Failure,
        Self::Late,
        Self::Missed,
        Self::Breaker,
        Self::Recovery,
    ];

    pub fn is_trouble(self) -> bool {
        !matches!(
            self,
            Self::Recovery | Self::Start | Self::Success | Self::Test
        )
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    /// Empty for the mail that a job gets if it names no alert.
    pub name: Arc<str>,
    /// The file that defines it.
    pub path: PathBuf,
    pub on: Vec<Event>,
    pub after_failures: u32,
    pub throttle: Option<Span>,
    /// Who sends it.
    pub user: Option<Account>,
    pub channel: Channel,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Channel {
    /// With no address, to the job's user.
    Mail(Vec<String>),
    Command(Vec<crate::text::Text>),
    Webhook {
        url: String,
        secret: Option<String>,
        headers: BTreeMap<String, String>,
    },
    Ping {
        start: Option<String>,
        success: Option<String>,
        fail: Option<String>,
    },
}

impl Alert {
    /// With an example of each.
    pub const KEYS: [(&str, &str); 9] = [
        ("on", r#"["failure", "recovery"]"#),
        ("after_failures", "3"),
        ("throttle", r#""1h""#),
        ("user", r#""monitor""#),
        ("mail", r#""ops@example.org""#),
        ("command", r#"["/usr/local/bin/page", "--urgent"]"#),
        ("webhook", r#""https://example.org/hook""#),
        ("secret", r#""a long random string""#),
        ("ping", r#""https://example.org/ping/KEY""#),
    ];

    pub fn builtin() -> Self {
        let on = vec![
            Event::Failure,
            Event::Late,
            Event::Missed,
            Event::Skipped,
            Event::Recovery,
        ];
        Self {
            name: "".into(),
            path: PathBuf::new(),
            on,
            after_failures: 1,
            throttle: Some(Span::secs(86_400)),
            user: None,
            channel: Channel::Mail(Vec::new()),
        }
    }

    pub fn is_builtin(&self) -> bool {
        self.name.is_empty()
    }
}

/// An `[alert.N]` table as far as it has been read.
#[derive(Default)]
pub struct AlertDraft {
    on: Option<Vec<Event>>,
    after_failures: Option<u32>,
    throttle: Option<Span>,
    user: Option<Account>,
    secret: Option<String>,
    channels: Vec<Channel>,
}

impl AlertDraft {
    /// `key` is one of [`Alert::KEYS`].
    pub fn set(&mut self, key: &str, value: &Value) -> Result<(), String> {
        match key {
            "on" => {
                self.on = Some(
                    one_or_many(value)
                        .map(|event| choice(event, &Event::NAMED))
                        .collect::<Result<_, _>>()?,
                )
            }
            "after_failures" => self.after_failures = Some(integer(value, 1, 1_000_000)? as u32),
            "throttle" => self.throttle = Some(span(value)?),
            "user" => match Account::read(value)? {
                Account(name) if name == "root" || name == "0" => {
                    return Err("an alert is never sent as root".into());
                }
                user => self.user = Some(user),
            },
            "secret" => self.secret = Some(string(value)?.into()),
            "mail" => self.channels.push(Channel::Mail(addresses(value)?)),
            "command" => self.channels.push(Channel::Command(
                Command::read(value)?.argv(&super::Shell::default()),
            )),
            "webhook" => self.channels.push(webhook(value)?),
            _ => self.channels.push(ping(value)?),
        }
        Ok(())
    }

    pub fn finish(self, name: &str, path: &Path) -> Result<Alert, String> {
        let Ok([mut channel]) = <[Channel; 1]>::try_from(self.channels) else {
            return Err("give exactly one of `mail`, `command`, `webhook` and `ping`".into());
        };
        match (&mut channel, self.secret) {
            (Channel::Webhook { secret, .. }, Some(given)) => *secret = Some(given),
            (_, Some(_)) => return Err("only a `webhook` takes a `secret`".into()),
            (_, None) => {}
        }

        let usual = match channel {
            Channel::Ping { .. } => vec![Event::Start, Event::Success, Event::Failure],
            _ => Event::TROUBLES_AND_RECOVERY.into(),
        };
        let on = self.on.unwrap_or(usual);
        if on.is_empty() {
            return Err("`on` names no event, so the alert would never be sent".into());
        }
        Ok(Alert {
            name: name.into(),
            path: path.into(),
            on,
            after_failures: self.after_failures.unwrap_or(1),
            throttle: self.throttle,
            user: self.user,
            channel,
        })
    }
}

/// They become arguments of sendmail.
fn addresses(value: &Value) -> Result<Vec<String>, String> {
    let lists = one_or_many(value)
        .map(string)
        .collect::<Result<Vec<_>, _>>()?;
    let addresses: Vec<String> = lists
        .iter()
        .flat_map(|list| list.split(','))
        .map(|address| address.trim().into())
        .collect();
    let is_plain = |address: &String| {
        address.starts_with(|c: char| c.is_ascii_alphanumeric())
            && address
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "@%-._+='".contains(c))
    };
    (!addresses.is_empty() && addresses.iter().all(is_plain))
        .then_some(addresses)
        .ok_or_else(|| "expected plain addresses".into())
}

/// The message leaves the value out: such a URL is often a secret.
fn url(value: &Value) -> Result<String, String> {
    let url = string(value)?.trim();
    let host = url.strip_prefix("https://").or(url.strip_prefix("http://"));
    let is_valid = host.is_some_and(|host| !host.is_empty() && !host.starts_with('/'))
        && url.chars().all(|c| c.is_ascii_graphic());
    is_valid.then(|| url.into()).ok_or_else(|| {
        "expected a URL that starts with https:// or http:// and has no spaces".into()
    })
}

fn webhook(value: &Value) -> Result<Channel, String> {
    if value.is_string() {
        return Ok(Channel::Webhook {
            url: url(value)?,
            secret: None,
            headers: BTreeMap::new(),
        });
    }
    let header = |(name, value): (&String, &Value)| match string(value)? {
        text if text.contains(char::is_control)
            || name.is_empty()
            || !name
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) =>
        {
            Err(format!("`{name}` is not a valid header"))
        }
        text => Ok((name.clone(), text.into())),
    };
    let fields = Fields::of(value, &["url", "secret", "headers"])?;
    let headers = fields.optional("headers", |table| {
        table
            .as_object()
            .ok_or("expected a table")?
            .iter()
            .map(header)
            .collect()
    })?;
    Ok(Channel::Webhook {
        url: fields.required("url", url)?,
        secret: fields.optional("secret", string)?.map(String::from),
        headers: headers.unwrap_or_default(),
    })
}

fn ping(value: &Value) -> Result<Channel, String> {
    if value.is_string() {
        let base = url(value)?;
        let (path, query) = base.split_at(base.find('?').unwrap_or(base.len()));
        let below = |name| Some(format!("{}/{name}{query}", path.trim_end_matches('/')));
        return Ok(Channel::Ping {
            start: below("start"),
            fail: below("fail"),
            success: Some(base),
        });
    }
    let fields = Fields::of(value, &["start", "success", "fail"])?;
    match [
        fields.optional("start", url)?,
        fields.optional("success", url)?,
        fields.optional("fail", url)?,
    ] {
        [None, None, None] => Err("give at least one of `start`, `success` and `fail`".into()),
        [start, success, fail] => Ok(Channel::Ping {
            start,
            success,
            fail,
        }),
    }
}

/// One thing that an alert has to tell. It is stored until it has been delivered or given up on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    /// The same on every try, so that a receiver can tell a repeat.
    pub id: u64,
    pub alert: Arc<str>,
    pub event: Event,
    pub time: Timestamp,
    pub message: String,
    pub job: Option<JobName>,
    pub owner: Option<u32>,
    /// Who the job runs as.
    pub user: Option<String>,
    pub description: Option<String>,
    pub tags: Vec<String>,
    pub metadata: Map<String, Value>,
    pub run: Option<Run>,
}

impl Notification {
    /// About no job in particular.
    pub fn new(id: u64, alert: &Alert, event: Event, time: Timestamp, message: String) -> Self {
        let (alert, tags, metadata) = (Arc::clone(&alert.name), Vec::new(), Map::new());
        Self {
            id,
            alert,
            event,
            time,
            message,
            job: None,
            owner: None,
            user: None,
            description: None,
            tags,
            metadata,
            run: None,
        }
    }
}
