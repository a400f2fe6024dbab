//! Errors as HTTP responses.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use crate::protocol::{ClientError, Error};

#[derive(Serialize, JsonSchema)]
pub(super) struct Failure {
    #[serde(skip)]
    pub status: StatusCode,
    /// The reason, in words.
    error: String,
}

/// Those that any request can get, with what each means.
pub(super) const STATUSES: [(u16, &str); 10] = [
    (400, "The request does not fit this description."),
    (401, "The token is missing, unknown, revoked or expired."),
    (403, "The token may not do this."),
    (
        404,
        "There is no such thing, or none that the token may see.",
    ),
    (
        409,
        "The job's state or rules do not allow it now, as when it is paused.",
    ),
    (413, "The body is too long."),
    (422, "A value is well-formed but wrong, such as a schedule."),
    (429, "A queue is full, or there are too many requests."),
    (500, "The daemon tried and could not."),
    (503, "The daemon is not there, or does not answer."),
];

impl Failure {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self {
            status,
            error: error.into(),
        }
    }

    pub fn malformed(error: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn too_many(error: &str) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, error)
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        let ClientError::Daemon(error) = error else {
            return Self::new(
                StatusCode::SERVICE_UNAVAILABLE,
                "the cronward daemon is not answering",
            );
        };
        let status = match error {
            Error::Unauthenticated { .. } => StatusCode::UNAUTHORIZED,
            Error::PermissionDenied { .. } => StatusCode::FORBIDDEN,
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::Refused { .. } | Error::Conflict { .. } => StatusCode::CONFLICT,
            Error::Invalid { .. } | Error::InvalidParameter { .. } => {
                StatusCode::UNPROCESSABLE_ENTITY
            }
            Error::Full { .. } => StatusCode::TOO_MANY_REQUESTS,
            Error::Failed { .. } | Error::ExpectedMore {} => StatusCode::INTERNAL_SERVER_ERROR,
            Error::InterfaceNotFound { .. } | Error::MethodNotFound { .. } => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((header::RETRY_AFTER, "5"))
            }
            _ => None,
        };
        let mut response = (self.status, Json(self)).into_response();
        response
            .headers_mut()
            .extend(advice.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}
