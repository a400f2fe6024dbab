//! `cronward-fleet`: the bridge between the daemon's socket and NATS, and the relay to outside workers.
//!
//! It decides nothing and knows no command. All that it keeps is lost when NATS or the daemon goes,
//! and it then starts over.

mod hosts;
mod ledger;
mod nats;
mod output;
mod relay;
mod session;

use std::process::ExitCode;

use clap::Parser;
use nix::unistd::Uid;

use crate::layout::RootOption;
use crate::text::printable;

/// Shares this host's fleet jobs with other hosts, through NATS JetStream
///
/// It follows [fleet] in /etc/cronward/cronward.toml, and never runs as root. `cronctl fleet` shows how it is doing.
#[derive(Parser)]
#[command(name = "cronward-fleet", version)]
pub struct Options {
    #[command(flatten)]
    root: RootOption,

    /// Stand in for the worker of one run, as the daemon asks
    #[arg(long, hide = true)]
    relay: bool,
}

pub fn main() -> ExitCode {
    run(&Options::parse()).unwrap_or_else(|why| {
        eprintln!("cronward-fleet: {}", printable(&why));
        ExitCode::FAILURE
    })
}

fn run(options: &Options) -> Result<ExitCode, String> {
    if Uid::effective().is_root() {
        return Err("root never talks to NATS; use `systemctl enable --now cronward-fleet`, or the `user` of [fleet]".into());
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let (runtime, layout) = (
        runtime.map_err(|error| error.to_string())?,
        options.root.layout(),
    );
    let result = tokio::task::LocalSet::new().block_on(&runtime, async {
        match options.relay {
            true => relay::run(&layout).await,
            false => session::keep_up(&layout).await,
        }
    });
    // A name lookup may hang.
    runtime.shutdown_background();
    result
}
