//! The package on throwaway hosts with systemd as PID 1. `tests/system/run` builds it and runs these.

#[path = "../support/cases.rs"]
mod cases;
mod compliance;
mod deploying;
mod fleet;
mod machine;
mod package;
mod sandbox;
mod source;
mod takeover;
mod tools;
#[path = "../support/waiting.rs"]
mod waiting;
mod web;
