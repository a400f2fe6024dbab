//! Lines for syslog's cron facility, sent without ever waiting longer than the caller says.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};

use super::Level;

/// With what has to end each message. Some syslog daemons take only streams.
fn connect() -> nix::Result<(OwnedFd, &'static str)> {
    let open = |kind, end| {
        let socket = socket::socket(
            AddressFamily::Unix,
            kind,
            SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC,
            None,
        )?;
        socket::connect(socket.as_raw_fd(), &UnixAddr::new("/dev/log")?).map(|()| (socket, end))
    };
    match open(SockType::Datagram, "") {
        Err(Errno::EPROTOTYPE) => open(SockType::Stream, "\0"),
        opened => opened,
    }
}

fn has_room(socket: &OwnedFd, patience: Duration) -> bool {
    ppoll(
        &mut [PollFd::new(socket.as_fd(), PollFlags::POLLOUT)],
        Some(patience.into()),
        None,
    ) != Ok(0)
}

pub fn is_stalled(patience: Duration) -> bool {
    connect().is_ok_and(|(socket, _)| !has_room(&socket, patience))
}

/// Returns `false` only if there is a syslog and it had no room.
pub fn send(tag: &str, level: Level, line: &str, patience: Duration) -> bool {
    let severity = match level {
        Level::Error => libc::LOG_ERR,
        Level::Warning => libc::LOG_WARNING,
        Level::Info | Level::Output => libc::LOG_INFO,
    };
    let Ok((socket, end)) = connect() else {
        return true;
    };
    let message = format!(
        "<{}>{tag}[{}]: {line}{end}",
        libc::LOG_CRON | severity,
        std::process::id()
    );
    has_room(&socket, patience)
        && socket::send(
            socket.as_raw_fd(),
            message.as_bytes(),
            MsgFlags::MSG_NOSIGNAL,
        ) != Err(Errno::EAGAIN)
}
