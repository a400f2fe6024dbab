//! Lines for syslog's cron facility, sent without ever waiting longer than the caller says.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};

use super::Level;

fn connect() -> io::Result<UnixDatagram> {
    let socket = UnixDatagram::unbound()?;
    socket
        .connect("/dev/log")
        .and_then(|()| socket.set_nonblocking(true))?;
    Ok(socket)
}

fn has_room(socket: &UnixDatagram, patience: Duration) -> bool {
    ppoll(
        &mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)],
        Some(patience.into()),
        None,
    ) != Ok(0)
}

pub fn is_stalled(patience: Duration) -> bool {
    connect().is_ok_and(|socket| !has_room(&socket, patience))
}

/// Returns `false` only if there is a syslog and it had no room.
pub fn send(tag: &str, level: Level, line: &str, patience: Duration) -> bool {
    let severity = match level {
        Level::Error => libc::LOG_ERR,
        Level::Warning => libc::LOG_WARNING,
        Level::Info | Level::Output => libc::LOG_INFO,
    };
    let Ok(socket) = connect() else { return true };
    let message = format!(
        "<{}>{tag}[{}]: {line}",
        libc::LOG_CRON | severity,
        std::process::id()
    );
    has_room(&socket, patience)
        && !socket
            .send(message.as_bytes())
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
