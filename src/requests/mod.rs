//! What HTTP and MCP offer: each of the socket's methods, and a few requests that are made of them.
//!
//! All go through the socket, so the daemon alone decides who may do what.

mod derived;
pub mod output;
pub mod why;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use derived::{AwaitRun, CreateJob, Health, HealthReply, Next, OneRun};
pub use output::Output;
pub use why::Why;

use crate::protocol::{Client, ClientError, Method, Tokens};

pub trait Request: DeserializeOwned + JsonSchema + Send + 'static {
    type Reply: Serialize + JsonSchema;
    /// The daemon's rule for each method that it calls.
    const TOKENS: &'static [Tokens];

    fn perform(self, client: &mut Client) -> Result<Self::Reply, ClientError>;
}

impl<M: Method + Send + 'static> Request for M {
    type Reply = M::Reply;
    const TOKENS: &'static [Tokens] = &[M::TOKENS];

    fn perform(self, client: &mut Client) -> Result<Self::Reply, ClientError> {
        const { assert!(!M::STREAMS) };
        client.call(&self)
    }
}

/// Reads parameters, with an error that names the one at fault.
pub fn parse<R: DeserializeOwned>(
    parameters: serde_json::Map<String, serde_json::Value>,
) -> Result<R, String> {
    serde_path_to_error::deserialize(serde_json::Value::Object(parameters))
        .map_err(|error| error.to_string())
}
