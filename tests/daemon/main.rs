//! The programs as real processes, each test under a root folder of its own.

mod added;
mod alerts;
mod answers;
#[path = "../support/cases.rs"]
mod cases;
mod commands;
mod crashes;
mod cron_options;
mod crontab_command;
mod crontab_input;
mod crontabs;
mod docs;
mod files;
mod harness;
mod links;
mod policies;
mod process;
mod screens;
mod socket;
mod stopping;
mod succession;
#[path = "../support/waiting.rs"]
mod waiting;
