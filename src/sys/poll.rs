//! Descriptors that the event loop waits on.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::clock::Alarm;

/// # Safety
///
/// The type owns one descriptor, which stays open and the same for as long as the value lives.
pub unsafe trait Owner: AsRawFd {}

// SAFETY: it owns its descriptor and closes it only when dropped.
unsafe impl Owner for OwnedFd {}
// SAFETY: as above.
unsafe impl Owner for UnixStream {}
// SAFETY: as above.
unsafe impl Owner for Alarm {}

pub fn register<T: Owner>(owner: T, interest: Interest) -> io::Result<AsyncFd<T>> {
    // SAFETY: the result owns `owner`, which keeps the descriptor valid.
    Ok(unsafe { AsyncFd::register_with_interest(owner, interest) }?)
}
