//! What every request passes, and what every response gets.

use std::net::IpAddr;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};

use super::Shared;
use super::failure::Failure;
use crate::config::Web;

const HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) fn around(routes: Router<Shared>, site: &Shared) -> Router {
    let routes = routes
        .fallback(async || {
            Failure::new(
                StatusCode::NOT_FOUND,
                "there is no such path; /v1/openapi.json lists them",
            )
        })
        .method_not_allowed_fallback(async || {
            Failure::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this path does not take that method",
            )
        })
        .with_state(site.clone());
    // Around the router, since it changes the path.
    Router::new()
        .fallback_service(routes)
        .layer(middleware::from_fn_with_state(site.clone(), guard))
}

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers
        .get(name)
        .map(|value| value.to_str().unwrap_or_default())
}

/// Any other name could be one that a stranger's page has pointed at this address.
fn is_ours(host: &str, settings: &Web) -> bool {
    let name_in = |authority: &str| {
        Some(
            authority
                .parse::<Authority>()
                .ok()?
                .host()
                .to_ascii_lowercase(),
        )
    };
    let own = nix::unistd::gethostname().unwrap_or_default();
    name_in(host).is_some_and(|name| {
        name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || name == "localhost"
            || own.eq_ignore_ascii_case(&name)
            || settings.authority().and_then(name_in) == Some(name)
    })
}

fn refusal(headers: &HeaderMap, settings: &Web) -> Option<Failure> {
    let host = text(headers, "host").unwrap_or_default();
    if !is_ours(host, settings) {
        return Some(Failure::new(
            StatusCode::FORBIDDEN,
            "this is not a name of this host; set it as `url` under [web]",
        ));
    }
    let from = text(headers, header::ORIGIN.as_str())?
        .split_once("://")
        .map_or("", |(_, authority)| authority);
    let is_own = [Some(host), settings.authority()]
        .into_iter()
        .flatten()
        .any(|own| own.eq_ignore_ascii_case(from));
    (!is_own).then(|| {
        Failure::new(
            StatusCode::FORBIDDEN,
            "requests from other sites are refused",
        )
    })
}

async fn guard(State(site): State<Shared>, mut request: Request, next: Next) -> Response {
    // A proxy may pass the sub-path on or take it off.
    let (prefix, asked) = (
        site.settings.prefix(),
        request
            .uri()
            .path_and_query()
            .map_or("", |path| path.as_str()),
    );
    let rest = asked.strip_prefix(prefix).filter(|_| !prefix.is_empty());
    let mut response = match (refusal(request.headers(), &site.settings), rest) {
        (Some(failure), _) => failure.into_response(),
        (None, Some("")) => Redirect::temporary(&format!("{prefix}/")).into_response(),
        (None, rest) => {
            if let Some(Ok(uri)) = rest.filter(|rest| rest.starts_with('/')).map(str::parse) {
                *request.uri_mut() = uri;
            }
            next.run(request).await
        }
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| {
        (
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        )
    }));
    response
}
