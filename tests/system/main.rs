//! The package on throwaway hosts with systemd as PID 1. `tests/system/run` builds it and runs these.

mod machine;
mod package;
mod source;
#[path = "../support/waiting.rs"]
mod waiting;
