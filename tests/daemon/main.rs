//! The programs as real processes, each test under a root folder of its own.

mod access;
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
mod faults;
mod files;
mod fleet;
mod formats;
mod harness;
mod hostile;
mod limits;
mod links;
#[path = "../support/parsers.rs"]
mod parsers;
mod policies;
mod process;
mod screens;
mod socket;
mod stopping;
mod succession;
mod tokens;
mod torture;
mod tricks;
#[path = "../support/waiting.rs"]
mod waiting;
