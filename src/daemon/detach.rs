//! Going into the background, as plain `cron` does.

use std::fs::File;
use std::io::{self, Read, Write};

use nix::unistd;

use super::startup::failed;
use crate::sys::process;

/// Runs `daemon` in a new session, and returns once it has called its argument to say that it is
/// ready, or has failed. Call this before there is a second thread.
pub(super) fn detach(
    daemon: impl FnOnce(&mut dyn FnMut()) -> Result<(), String>,
) -> Result<(), String> {
    const READY: &str = "ready";

    let (mut reader, writer) = io::pipe().map_err(failed("cannot make a pipe"))?;
    let null = File::options()
        .read(true)
        .write(true)
        .open("/dev/null")
        .map_err(failed("cannot open /dev/null"))?;
    let forked = process::fork_single_threaded(move || {
        let _ = (
            unistd::setsid(),
            unistd::chdir("/"),
            unistd::dup2_stdin(&null),
            unistd::dup2_stdout(&null),
            unistd::dup2_stderr(&null),
        );
        let mut writer = Some(writer);
        let mut tell = |word: &str| {
            drop(
                writer
                    .take()
                    .map(|mut writer| writer.write_all(word.as_bytes())),
            )
        };
        let result = daemon(&mut || tell(READY));
        i32::from(result.map_err(|error| tell(&error)).is_err())
    });
    forked
        .map_err(io::Error::from)
        .map_err(failed("cannot fork"))?;

    let mut word = String::new();
    let _ = reader.read_to_string(&mut word);
    match word.as_str() {
        READY => Ok(()),
        "" => Err("the daemon died while starting".into()),
        _ => Err(word),
    }
}
