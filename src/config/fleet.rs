//! `[fleet]` in the host's settings.

use std::net::IpAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::HOST_KEYS;
use super::reader::{Reader, Value};
use crate::job::check_name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FleetSettings {
    /// None if the host is in no fleet.
    pub servers: Vec<String>,
    name: Option<String>,
    /// Whom `cronward-fleet` runs as.
    pub user: String,
    tls: Option<bool>,
    pub allow_old_cluster: bool,
    pub ca: Option<PathBuf>,
    /// The files of a client certificate and of its key.
    pub certificate: Option<(PathBuf, PathBuf)>,
    pub credentials: Option<PathBuf>,
    /// A NATS user, and the file with their password.
    pub login: Option<(String, PathBuf)>,
}

impl Default for FleetSettings {
    fn default() -> Self {
        Self {
            servers: Vec::new(),
            name: None,
            user: "cronward-fleet".into(),
            tls: None,
            allow_old_cluster: false,
            ca: None,
            certificate: None,
            credentials: None,
            login: None,
        }
    }
}

impl FleetSettings {
    /// What the other hosts know this one as.
    pub fn name(&self) -> String {
        let of_host = || nix::unistd::gethostname().unwrap_or_default();
        self.name
            .clone()
            .unwrap_or_else(|| of_host().display().to_string())
    }

    pub fn needs_tls(&self) -> bool {
        let is_local = |server: &String| {
            host_of(server).is_some_and(|host| {
                host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            })
        };
        self.tls
            .unwrap_or(self.ca.is_some() || !self.servers.iter().all(is_local))
    }
}

/// `None` unless it is a host, with perhaps a scheme and a port. So no password can be in it.
fn host_of(server: &str) -> Option<&str> {
    let address = ["nats://", "tls://"]
        .iter()
        .find_map(|scheme| server.strip_prefix(scheme))
        .unwrap_or(server);
    let (host, port) = match address.strip_prefix('[') {
        Some(rest) => rest.split_once(']')?,
        None => address.split_at(address.find(':').unwrap_or(address.len())),
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte);
    let is_port = port.is_empty() || port.strip_prefix(':')?.parse::<u16>().is_ok();
    (!host.is_empty() && host.bytes().all(is_plain) && is_port).then_some(host)
}

fn servers(value: &Value<'_>) -> Option<Vec<String>> {
    let items = value
        .get_ref()
        .as_array()
        .map_or(std::slice::from_ref(value), |array| array);
    let server = |item: &Value<'_>| {
        let server = item.get_ref().as_str()?.trim().trim_end_matches('/');
        Some(server.to_ascii_lowercase()).filter(|server| host_of(server).is_some())
    };
    items.iter().map(server).collect()
}

pub(super) fn read(reader: &mut Reader<'_, '_>, table: Value<'_>) -> FleetSettings {
    let keys = || HOST_KEYS.iter().filter(|(table, ..)| *table == "fleet");
    let (mut fleet, whole) = (FleetSettings::default(), table.span());
    let (mut certificate, mut key_file, mut login, mut password) = (None, None, None, None);
    for (key, value) in reader.entries(table, "fleet") {
        let Some(&(_, name, example, _)) = keys().find(|(_, name, ..)| name == key.get_ref())
        else {
            reader.unknown_key(&key, keys().map(|(_, name, ..)| *name));
            continue;
        };
        let text = value.get_ref().as_str().unwrap_or_default().trim();
        let mut refuse = |why: &str| reader.bad_value(value.span(), name, why, example);
        match name {
            "servers" => match servers(&value) {
                Some(servers) => fleet.servers = servers,
                None => refuse("expected hosts and ports; a password goes in `password_file`"),
            },
            "allow_old_cluster" => {
                fleet.allow_old_cluster = reader.value(name, value, example) == Some(true)
            }
            "tls" => fleet.tls = reader.value(name, value, example),
            "name" => match check_name(text) {
                Ok(()) => fleet.name = Some(text.into()),
                Err(why) => refuse(&why),
            },
            "user" | "login" if text.is_empty() => refuse("expected a name"),
            "user" => fleet.user = text.into(),
            "login" => login = Some(text.into()),
            _ if !text.starts_with('/') => refuse("expected a full path"),
            "ca" => fleet.ca = Some(text.into()),
            "credentials" => fleet.credentials = Some(text.into()),
            "certificate" => certificate = Some(text.into()),
            "key" => key_file = Some(text.into()),
            _ => password = Some(text.into()),
        }
    }

    let faults = [
        (
            certificate.is_some() != key_file.is_some(),
            "a client certificate needs both `certificate` and `key`",
        ),
        (
            login.is_some() != password.is_some(),
            "`login` and `password_file` need each other",
        ),
    ];
    for (_, why) in faults.into_iter().filter(|(is_so, _)| *is_so) {
        reader.error(whole.clone(), why, None);
    }
    FleetSettings {
        certificate: certificate.zip(key_file),
        login: login.zip(password),
        ..fleet
    }
}
