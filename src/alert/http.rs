//! Webhooks and heartbeat pings.

use std::collections::BTreeMap;
use std::time::Duration;

use ring::hmac;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Error};

use super::{Message, Verdict};
use crate::job::Event;

const TIMEOUT: Duration = Duration::from_secs(20);

pub(super) fn webhook(
    url: &str,
    secret: Option<&str>,
    headers: &BTreeMap<String, String>,
    message: &Message<'_>,
) -> Verdict {
    let body = message.json();
    let mut all = BTreeMap::from([
        ("content-type".into(), "application/json".into()),
        ("x-cronward-event".into(), message.about.event.to_string()),
        ("x-cronward-delivery".into(), message.about.id.to_string()),
    ]);
    all.extend(secret.map(|secret| ("x-cronward-signature".into(), signature(secret, &body))));
    all.extend(
        headers
            .iter()
            .map(|(name, value)| (name.to_lowercase(), value.clone())),
    );
    post(url, all, &body)
}

pub(super) fn ping([start, success, fail]: [&Option<String>; 3], message: &Message<'_>) -> Verdict {
    let url = match message.about.event {
        Event::Start => start.as_ref(),
        Event::Test => success.as_ref().or(start.as_ref()).or(fail.as_ref()),
        event if event.is_trouble() => fail.as_ref(),
        _ => success.as_ref(),
    };
    let headers = BTreeMap::from([("content-type".into(), "text/plain; charset=utf-8".into())]);
    url.map_or(Ok(()), |url| {
        post(
            url,
            headers,
            format!("{}\n{}", message.about.message, message.output).as_bytes(),
        )
    })
}

fn signature(secret: &str, body: &[u8]) -> String {
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), body);
    tag.as_ref()
        .iter()
        .fold("sha256=".into(), |text, byte| format!("{text}{byte:02x}"))
}

fn post(url: &str, headers: BTreeMap<String, String>, body: &[u8]) -> Verdict {
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(crate::tls_provider())
        .build();
    // A redirect would turn the request into a GET with no body, which would then pass for delivered.
    let config = Agent::config_builder()
        .tls_config(tls)
        .timeout_global(Some(TIMEOUT))
        .max_redirects(0)
        .http_status_as_error(false);
    let agent: Agent = config
        .user_agent(concat!("cronward/", env!("CARGO_PKG_VERSION")))
        .build()
        .into();

    match headers
        .iter()
        .fold(agent.post(url), |request, (name, value)| {
            request.header(name, value)
        })
        .send(body)
    {
        Ok(response) if response.status().is_success() => Ok(()),
        Ok(response) => Err(format!("the server answered {}", response.status())),
        Err(Error::BadUri(_) | Error::Http(_)) => Err("the URL is not valid".into()),
        Err(Error::Io(error)) => Err(crate::sys::describe(&error)),
        Err(error) => Err(error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_signature_is_hmac_sha256() {
        // The second case of RFC 4231.
        assert_eq!(
            super::signature("Jefe", b"what do ya want for nothing?"),
            "sha256=5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
        );
    }
}
