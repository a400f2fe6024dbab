//! `[web]` in the host's settings.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use super::reader::{Reader, Value};

#[derive(Clone, Debug, PartialEq)]
pub struct Web {
    pub listen: SocketAddr,
    /// Where browsers reach it, with no slash at the end.
    pub url: Option<String>,
    /// The files of the certificate and of its key.
    pub tls: Option<(PathBuf, PathBuf)>,
}

impl Default for Web {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9417).into(),
            url: None,
            tls: None,
        }
    }
}

/// Into its authority and its path.
fn split(url: &str) -> Option<(&str, &str)> {
    let rest = url
        .strip_prefix("https://")
        .or(url.strip_prefix("http://"))?;
    Some(rest.split_at(rest.find('/').unwrap_or(rest.len())))
}

impl Web {
    /// That of the dashboard.
    pub fn address(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        match &self.url {
            Some(url) => format!("{url}/"),
            None if self.listen.ip().is_unspecified() => format!(
                "{scheme}://{}:{}/",
                nix::unistd::gethostname().unwrap_or_default().display(),
                self.listen.port()
            ),
            None => format!("{scheme}://{}/", self.listen),
        }
    }

    pub fn authority(&self) -> Option<&str> {
        Some(split(self.url.as_ref()?)?.0)
    }

    /// Empty, or a path that starts with a slash.
    pub fn prefix(&self) -> &str {
        self.url
            .as_deref()
            .and_then(split)
            .map_or("", |(_, path)| path)
    }
}

pub(super) fn read(reader: &mut Reader<'_, '_>, table: Value<'_>) -> Web {
    let (mut web, mut files, whole) = (Web::default(), [None, None], table.span());
    for (key, value) in reader.entries(table, "web") {
        let (name, text) = (
            key.get_ref().as_ref(),
            value.get_ref().as_str().unwrap_or_default().trim(),
        );
        let mut refuse = |why, example| reader.bad_value(value.span(), name, why, example);
        let is_plain = text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b":/.-_~[]".contains(&byte));
        match name {
            "listen" => match text.replace("localhost:", "127.0.0.1:").parse() {
                Ok(address) => web.listen = address,
                Err(_) => refuse("expected an IP address and a port", "\"127.0.0.1:9417\""),
            },
            "url"
                if is_plain && split(text).is_some_and(|(authority, _)| !authority.is_empty()) =>
            {
                web.url = Some(text.trim_end_matches('/').into())
            }
            "url" => refuse(
                "expected http:// or https://, a host, and perhaps a plain path",
                "\"https://ops.example.com/cron\"",
            ),
            "certificate" | "key" if text.starts_with('/') => {
                files[usize::from(name == "key")] = Some(text.into())
            }
            "certificate" | "key" => refuse("expected a full path", "\"/etc/cronward/web.pem\""),
            _ => reader.unknown_key(&key, ["listen", "url", "certificate", "key"]),
        }
    }
    match files {
        [Some(certificate), Some(key)] => web.tls = Some((certificate, key)),
        [None, None] => {}
        _ => reader.error(
            whole,
            "TLS needs both `certificate` and `key`",
            Some("they may name the same file".into()),
        ),
    }
    web
}
