//! `cronward-web`: the dashboard and the HTTP API, as one more client of the socket.
//!
//! It has no rights of its own. Each call carries its request's token, which only the daemon can judge.

mod api;
mod daemon;
mod failure;
mod guard;
mod openapi;
mod pages;
mod parameters;
mod server;
mod session;
mod streams;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use clap::Parser;
use nix::unistd::Uid;

use crate::config::Web;
use crate::layout::{Layout, RootOption};
use crate::source;

/// Serves the dashboard, the HTTP API and the metrics of cronward
///
/// It reads [web] in /etc/cronward/cronward.toml when it starts, and never runs as root.
#[derive(Parser)]
#[command(name = "cronward-web", version)]
pub struct Options {
    #[command(flatten)]
    root: RootOption,

    /// Listen here rather than where the settings say
    #[arg(long, value_name = "ADDRESS:PORT")]
    listen: Option<SocketAddr>,
}

struct Site {
    settings: Web,
    daemon: daemon::Connections,
    attempts: session::Attempts,
}

type Shared = Arc<Site>;

pub fn main() -> ExitCode {
    let options = Options::parse();
    match run(&options.root.layout(), options.listen) {
        Ok(()) => ExitCode::SUCCESS,
        Err(why) => {
            eprintln!("cronward-web: {}", crate::text::printable(&why));
            ExitCode::FAILURE
        }
    }
}

fn run(layout: &Layout, listen: Option<SocketAddr>) -> Result<(), String> {
    if Uid::effective().is_root() {
        return Err("root never listens on a network; use `systemctl enable --now cronward-web`, or another user".into());
    }
    let mut settings = source::read_host_settings(layout)?.web;
    settings.listen = listen.unwrap_or(settings.listen);
    if !settings.listen.ip().is_loopback() && settings.tls.is_none() && settings.url.is_none() {
        return Err(format!(
            "on {}, tokens would cross the network in the clear; give [web] a `certificate` and `key`, or the `url` of its proxy",
            settings.listen
        ));
    }

    let site = Arc::new(Site {
        settings,
        daemon: daemon::Connections::new(layout.socket()),
        attempts: session::Attempts::default(),
    });
    let routes = api::routes(&site.settings)
        .merge(pages::routes())
        .merge(session::routes());
    let app = guard::around(routes, &site);
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .map_err(|error| error.to_string())?;
    runtime.block_on(server::serve(&site.settings, app))
}
