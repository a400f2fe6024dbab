//! The programs as real processes, each test under a root folder of its own.

mod commands;
mod crashes;
mod docs;
mod files;
mod harness;
mod process;
mod socket;
mod stopping;
#[path = "../support/waiting.rs"]
mod waiting;
