//! Tokens: what one may do, and what callers are told of them.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::schedule::Timestamp;

/// Something that a token may be used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Scope {
    ReadJobs,
    TriggerJobs,
    OperateJobs,
    WriteJobs,
    WriteCalendars,
    ReadRuns,
    ReadLogs,
    WriteDeadLetters,
    ReadMetrics,
}

pub const SCOPES: [(Scope, &str); 9] = [
    (Scope::ReadJobs, "jobs:read"),
    (Scope::TriggerJobs, "jobs:trigger"),
    (Scope::OperateJobs, "jobs:operate"),
    (Scope::WriteJobs, "jobs:write"),
    (Scope::WriteCalendars, "calendars:write"),
    (Scope::ReadRuns, "runs:read"),
    (Scope::ReadLogs, "logs:read"),
    (Scope::WriteDeadLetters, "dead-letters:write"),
    (Scope::ReadMetrics, "metrics:read"),
];

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(SCOPES[*self as usize].1)
    }
}

impl FromStr for Scope {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = SCOPES
            .iter()
            .find(|(_, name)| name.eq_ignore_ascii_case(text.trim()));
        found
            .map(|(scope, _)| *scope)
            .ok_or_else(|| format!("the scopes are {}", SCOPES.map(|(_, name)| name).join(", ")))
    }
}

impl TryFrom<String> for Scope {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Scope> for String {
    fn from(scope: Scope) -> Self {
        scope.to_string()
    }
}

/// Which tokens a method takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tokens {
    None,
    Any,
    With(Scope),
}

/// A token, without its secret.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TokenInfo {
    pub name: String,
    #[schemars(with = "Vec<String>")]
    pub scopes: Vec<Scope>,
    /// It is only for the jobs that this glob matches.
    pub job: Option<String>,
    /// Who the jobs that it makes belong to, and run as.
    pub user: Option<String>,
    pub created: Timestamp,
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SecretReply {
    /// It is stored hashed, and cannot be shown again.
    pub token: String,
    pub expires: Option<Timestamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TokensReply {
    pub tokens: Vec<TokenInfo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct LinkReply {
    pub link: String,
    pub expires: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WhoamiReply {
    /// What the caller's changes are recorded under.
    pub name: String,
    pub token: Option<TokenInfo>,
    /// The host's name and zone.
    pub host: String,
    pub timezone: String,
}
