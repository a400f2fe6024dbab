//! The control socket: the Varlink interface `io.cronward`, who may call what, and a client.
//!
//! The types here are the one definition of the interface. Its description for other Varlink
//! clients is derived from them.

mod access;
pub mod bridge;
mod client;
mod idl;
mod methods;
mod replies;
mod tokens;
mod views;
pub mod wire;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use access::{Access, Caller, OPERATORS, Role, WEB_USER};
pub use client::{Client, ClientError};
pub use idl::description;
pub use methods::*;
pub use replies::*;
pub use tokens::*;
pub use views::*;

pub const INTERFACE: &str = "io.cronward";

/// The parameters of a method, which stand for the method itself.
pub trait Method: Serialize + DeserializeOwned + JsonSchema {
    const NAME: &'static str;
    const ACCESS: Access;
    const TOKENS: Tokens;
    /// It sends any number of replies, and has to be called with `more`.
    const STREAMS: bool;
    type Reply: Serialize + DeserializeOwned + JsonSchema;
}

/// An error reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "error", content = "parameters")]
pub enum Error {
    #[serde(rename = "io.cronward.NotFound")]
    NotFound { message: String },
    #[serde(rename = "io.cronward.Refused")]
    Refused { message: String },
    #[serde(rename = "io.cronward.PermissionDenied")]
    PermissionDenied { message: String },
    #[serde(rename = "io.cronward.Unauthenticated")]
    Unauthenticated { message: String },
    #[serde(rename = "io.cronward.Invalid")]
    Invalid { message: String },
    #[serde(rename = "io.cronward.Full")]
    Full { message: String },
    #[serde(rename = "io.cronward.Conflict")]
    Conflict { message: String },
    #[serde(rename = "io.cronward.Failed")]
    Failed { message: String },
    #[serde(rename = "org.varlink.service.InterfaceNotFound")]
    InterfaceNotFound { interface: String },
    #[serde(rename = "org.varlink.service.MethodNotFound")]
    MethodNotFound { method: String },
    #[serde(rename = "org.varlink.service.InvalidParameter")]
    InvalidParameter { parameter: String },
    #[serde(rename = "org.varlink.service.ExpectedMore")]
    ExpectedMore {},
}

/// The interface's own errors, with what they mean.
const ERRORS: [(&str, &str); 8] = [
    (
        "NotFound",
        "No such job or run, or none that the caller may see.",
    ),
    (
        "Refused",
        "The job's rules or the daemon's state do not allow it now.",
    ),
    ("PermissionDenied", "The caller may not do this."),
    (
        "Unauthenticated",
        "The token is unknown, revoked or expired.",
    ),
    ("Invalid", "A value is wrong."),
    ("Full", "A queue has no room now."),
    ("Conflict", "It is no longer as the caller expected."),
    ("Failed", "The daemon tried and could not."),
];

impl Error {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid {
            message: message.into(),
        }
    }
}

impl From<String> for Error {
    fn from(message: String) -> Self {
        Self::Failed { message }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotFound { message }
            | Self::Refused { message }
            | Self::PermissionDenied { message }
            | Self::Unauthenticated { message }
            | Self::Invalid { message }
            | Self::Full { message }
            | Self::Conflict { message }
            | Self::Failed { message } => f.write_str(message),
            Self::InterfaceNotFound { interface: name } | Self::MethodNotFound { method: name } => {
                write!(
                    f,
                    "the daemon does not know {name}; restart it if it was upgraded"
                )
            }
            Self::InvalidParameter { parameter } => {
                write!(f, "the parameter `{parameter}` is missing or wrong")
            }
            Self::ExpectedMore {} => f.write_str("this method has to be called with `more`"),
        }
    }
}
