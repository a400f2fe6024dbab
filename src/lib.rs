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
