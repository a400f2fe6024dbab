//! Where a request's token comes from: its Authorization header, or a browser's session.
//!
//! A browser keeps its token in two halves. One is a cookie, which scripts cannot read. The other, the
//! *proof*, is sent as a header, which other sites cannot send and other ports of this host never see.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde_json::json;

use super::failure::Failure;
use super::guard::text;
use super::{Shared, daemon, parameters};
use crate::config::Web;
use crate::protocol::{SignIn, SignOut, Whoami};
use crate::requests;

const PROOF: &str = "x-cronward-proof";
/// From one address, within this time.
const MAX_FAILURES: usize = 10;
const WINDOW: Duration = Duration::from_secs(60);
const MAX_ADDRESSES: usize = 10_000;

/// A browser has one set of cookies for all ports of a host, and each port may be a tunnel to another server.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = text(headers, "host").and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    format!("cronward{}", port.unwrap_or_default())
}

pub(super) struct Token(pub String);

impl FromRequestParts<Shared> for Token {
    type Rejection = Failure;

    async fn from_request_parts(
        Parts { headers, .. }: &mut Parts,
        _: &Shared,
    ) -> Result<Self, Failure> {
        let bearer = text(headers, "authorization")
            .and_then(|value| value.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let cookies = headers
            .get_all(header::COOKIE)
            .into_iter()
            .flat_map(|value| value.to_str().unwrap_or_default().split(';'));
        let cookie = cookies
            .filter_map(|cookie| cookie.trim().split_once('='))
            .find(|(name, _)| *name == cookie_name(headers));
        match (bearer, cookie, text(headers, PROOF)) {
            (Some((_, token)), ..) => Ok(Self(token.trim().into())),
            (None, Some((_, half)), Some(proof)) => Ok(Self(format!("{half}{proof}"))),
            _ => Err(Failure::new(
                StatusCode::UNAUTHORIZED,
                "send `Authorization: Bearer TOKEN`; `cronctl token create` makes one",
            )),
        }
    }
}

/// When each address has begun to sign in, but for the times that it was not refused.
#[derive(Default)]
pub(super) struct Attempts(Mutex<HashMap<IpAddr, Vec<Instant>>>);

impl Attempts {
    fn begin(&self, peer: IpAddr) -> Result<(), Failure> {
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        all.retain(|_, times| {
            times.retain(|time| time.elapsed() < WINDOW);
            !times.is_empty()
        });
        if all.get(&peer).map_or(all.len() >= MAX_ADDRESSES, |times| {
            times.len() >= MAX_FAILURES
        }) {
            return Err(Failure::too_many(
                "too many attempts to sign in; wait a minute",
            ));
        }
        all.entry(peer).or_default().push(Instant::now());
        Ok(())
    }

    fn take_back(&self, peer: IpAddr) {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get_mut(&peer)
            .map(Vec::pop);
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Credential {
    /// From a sign-in link.
    Code(String),
    Token(String),
}

pub(super) fn routes() -> Router<Shared> {
    Router::new().route("/session", post(sign_in).delete(sign_out))
}

fn cookie(settings: &Web, headers: &HeaderMap, half: &str) -> [(header::HeaderName, String); 1] {
    let (secure, age) = (
        if settings.address().starts_with("https:") {
            "; Secure"
        } else {
            ""
        },
        if half.is_empty() { 0 } else { 12 * 3600 },
    );
    [(
        header::SET_COOKIE,
        format!(
            "{}={half}; Path={}/; Max-Age={age}; HttpOnly; SameSite=Strict{secure}",
            cookie_name(headers),
            settings.prefix()
        ),
    )]
}

async fn sign_in(
    State(site): State<Shared>,
    Extension(peer): Extension<IpAddr>,
    headers: HeaderMap,
    request: Request,
) -> Result<Response, Failure> {
    let credential =
        requests::parse(parameters::body(request).await?).map_err(Failure::malformed)?;
    site.attempts.begin(peer)?;
    let token = match credential {
        Credential::Code(code) => daemon::call(site.clone(), None, false, |client| {
            client.call(&SignIn { code })
        })
        .await
        .map(|reply| reply.token),
        Credential::Token(token) => {
            daemon::call(site.clone(), Some(token.clone()), false, |client| {
                client.call(&Whoami {})
            })
            .await
            .map(|_| token)
        }
    };
    if !token
        .as_ref()
        .is_err_and(|failure| failure.status == StatusCode::UNAUTHORIZED)
    {
        site.attempts.take_back(peer);
    }
    let token = token?;
    let (half, proof) = token.split_at(token.floor_char_boundary(token.len() / 2));
    Ok((
        cookie(&site.settings, &headers, half),
        Json(json!({ "proof": proof })),
    )
        .into_response())
}

async fn sign_out(
    State(site): State<Shared>,
    Token(token): Token,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let reply = daemon::call(site.clone(), Some(token), false, |client| {
        client.call(&SignOut {})
    })
    .await?;
    Ok((cookie(&site.settings, &headers, ""), Json(reply)).into_response())
}
