//! cronward, a replacement for cron. `docs/design.md` has the map of these modules.

pub mod alert;
pub mod cli;
pub mod config;
pub mod crontab;
pub mod daemon;
pub mod engine;
pub mod fleet;
pub mod job;
pub mod keeper;
pub mod layout;
pub mod lint;
pub mod log;
pub mod protocol;
pub mod requests;
pub mod schedule;
pub mod source;
pub mod store;
pub mod sys;
pub mod text;
pub mod web;

#[expect(deprecated, reason = "the other provider is a large C library")]
fn tls_provider() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

/// Those that `CRONWARD_SEEDS` asks a simulation for.
#[cfg(test)]
fn asked_seeds() -> Option<std::ops::Range<u64>> {
    let asked = std::env::var("CRONWARD_SEEDS").ok()?;
    let (first, end) = asked
        .split_once("..")
        .expect("write CRONWARD_SEEDS as 0..40");
    Some(first.parse().unwrap()..end.parse().unwrap())
}
