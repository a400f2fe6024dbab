//! Unix sockets: passing descriptors, and who is at the other end.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::socket::{
    self, AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType,
};

/// In one message.
pub const MAX_DESCRIPTORS: usize = 64;

/// A connected pair that keeps messages apart and reports when the other end closes.
pub fn message_pair() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socket::socketpair(
        AddressFamily::Unix,
        SockType::SeqPacket,
        None,
        SockFlag::SOCK_CLOEXEC,
    )?)
}

/// Never blocks.
pub fn send_descriptors(socket: impl AsFd, descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let descriptors: Vec<_> = descriptors.iter().map(AsRawFd::as_raw_fd).collect();
    let (data, rights) = (
        [IoSlice::new(&[0])],
        [ControlMessage::ScmRights(&descriptors)],
    );
    let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
    socket::sendmsg::<()>(socket.as_fd().as_raw_fd(), &data, &rights, flags, None)?;
    Ok(())
}

/// The descriptors of the next message; `None` once the other end has closed.
pub fn receive_descriptors(socket: impl AsFd) -> io::Result<Option<Vec<OwnedFd>>> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([i32; MAX_DESCRIPTORS]));
    let mut data = [IoSliceMut::new(&mut byte)];
    let message = socket::recvmsg::<()>(
        socket.as_fd().as_raw_fd(),
        &mut data,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )?;

    let mut received = Vec::new();
    for control in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(descriptors) = control {
            // SAFETY: the kernel just made these descriptors, and nothing else owns them.
            received.extend(
                descriptors
                    .into_iter()
                    .map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }),
            );
        }
    }
    Ok((message.bytes > 0).then_some(received))
}

/// The supplementary groups that the peer had when it connected.
pub fn peer_groups(socket: impl AsFd) -> io::Result<Vec<u32>> {
    let mut groups = vec![0u32; 64];
    loop {
        let mut size = size_of_val(groups.as_slice()) as libc::socklen_t;
        let (socket, buffer) = (socket.as_fd().as_raw_fd(), groups.as_mut_ptr().cast());
        // SAFETY: `buffer` has room for `size` bytes.
        let result = Errno::result(unsafe {
            libc::getsockopt(
                socket,
                libc::SOL_SOCKET,
                libc::SO_PEERGROUPS,
                buffer,
                &mut size,
            )
        });
        groups.resize(size as usize / size_of::<u32>(), 0);
        if result != Err(Errno::ERANGE) {
            return Ok(result.map(|_| groups)?);
        }
    }
}

/// Calls `bind` or `connect` with a name for `path` that fits the 107 bytes of a socket address.
pub fn with_address<T>(path: &Path, open: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    match (path.parent(), path.file_name()) {
        (Some(folder), Some(name)) if path.as_os_str().len() > 107 => {
            let folder = std::fs::File::options()
                .read(true)
                .custom_flags(libc::O_PATH)
                .open(folder)?;
            open(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        _ => open(path),
    }
}
