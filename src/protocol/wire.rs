//! Varlink's framing: one JSON object, then a NUL.

use serde::{Deserialize, Serialize};

/// The longest call, in bytes: room for a user's table and the one that it replaces, in Base64.
pub const MAX_CALL: usize = 3 << 20;
/// The longest of any other call, unless it is root's.
pub const USUAL_CALL: usize = 128 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct Call<P> {
    pub method: String,
    pub parameters: Option<P>,
    /// The caller takes several replies.
    #[serde(default)]
    pub more: bool,
    /// The caller wants no reply.
    #[serde(default)]
    pub oneway: bool,
    /// The call is made with this token's rights, rather than the caller's own.
    #[serde(
        rename = "io.cronward.token",
        default,
        skip_serializing_if = "Option::is_none"
    )]
    pub token: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply<P> {
    pub parameters: P,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues: bool,
}

pub fn frame(message: &impl Serialize) -> serde_json::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(0);
    Ok(bytes)
}
