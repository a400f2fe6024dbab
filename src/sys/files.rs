//! Files: reading what others may control, and the room left to write.

use std::fs::{DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};
use nix::sys::statfs;
use nix::sys::statvfs::fstatvfs;

/// Opens a regular file for reading. A FIFO or device is refused without blocking.
pub fn open_regular(path: &Path) -> io::Result<(File, Metadata)> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::new(
            io::ErrorKind::InvalidInput,
            "not a regular file",
        ));
    }
    Ok((file, metadata))
}

/// Reads to the end, unless that is more than `limit` bytes away.
pub fn read_at_most(source: impl Read, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        let message = format!("larger than the limit of {}", bytesize::ByteSize(limit));
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(bytes)
}

/// Whether any process has the file open for writing. `false` where the kernel cannot tell.
pub fn is_being_written(file: &File) -> bool {
    const F_SETSIG: i32 = 10;

    let descriptor = file.as_raw_fd();
    // SAFETY: these calls take only integers. A read lease is refused exactly while the file has a
    // writer. One who opens it in the moment that we hold the lease raises a signal, so that is
    // set to one whose default is to be ignored.
    let refused = unsafe {
        libc::fcntl(descriptor, F_SETSIG, libc::SIGURG);
        let refused = Errno::result(libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK))
            == Err(Errno::EAGAIN);
        libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_UNLCK);
        refused
    };

    // Network file systems also refuse a lease that their server has not delegated.
    refused && !statfs::fstatfs(file).is_ok_and(is_remote)
}

fn is_remote(system: statfs::Statfs) -> bool {
    // NFS, two kinds of CIFS, 9P and Ceph.
    [0x6969, 0xff53_4d42, 0xfe53_4d42, 0x0102_1997, 0x00c3_6400]
        .contains(&(system.filesystem_type().0 as u32))
}

/// Whether a folder's content can change with no word from inotify.
pub fn changes_unseen(folder: &Path) -> bool {
    statfs::statfs(folder).is_ok_and(|system| {
        is_remote(system) || system.filesystem_type() == statfs::FUSE_SUPER_MAGIC
    })
}

/// Whether any file that matters is mounted on its own. Its folder hears nothing of a change to it.
pub fn is_any_mounted(matters: impl Fn(&Path) -> bool) -> bool {
    let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    let mut points = mounts
        .lines()
        .filter_map(|line| line.split(' ').nth(1))
        .map(Path::new);
    points.any(|point| matters(point) && point.is_file())
}

#[derive(Clone, Copy, Debug)]
pub struct Space {
    /// Bytes that an ordinary user could still write.
    pub free: u64,
    pub total: u64,
}

/// `None` for a file system that is read-only or has no size.
pub fn space(file: impl AsFd) -> Option<Space> {
    let system = fstatvfs(file).ok()?;
    let bytes = |blocks| blocks * system.fragment_size();
    let sized = system.blocks() > 0
        && !system
            .flags()
            .contains(nix::sys::statvfs::FsFlags::ST_RDONLY);
    sized.then(|| Space {
        free: bytes(system.blocks_available()),
        total: bytes(system.blocks()),
    })
}

/// Whether less than 64 MiB, or a twentieth of a small disk, is left. That much is for others.
pub fn is_nearly_full(file: impl AsFd) -> bool {
    space(file).is_some_and(|disk| disk.free < (disk.total / 20).min(64 << 20))
}

/// Sets room aside for the file to grow to `size`, where the file system can.
pub fn reserve(file: &File, size: u64) -> io::Result<()> {
    match fallocate(
        file,
        FallocateFlags::FALLOC_FL_KEEP_SIZE,
        0,
        size as libc::off_t,
    ) {
        Err(Errno::EOPNOTSUPP) => Ok(()),
        result => Ok(result?),
    }
}

/// Makes a missing folder with exactly `mode`, and missing parents that all may enter.
pub fn make_folder(path: &Path, mode: u32) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent()
        .map_or(Ok(()), |parent| make_folder(parent, 0o755))?;
    match DirBuilder::new().mode(mode).create(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists && path.is_dir() => Ok(()),
        created => {
            created.and_then(|()| std::fs::set_permissions(path, PermissionsExt::from_mode(mode)))
        }
    }
}

/// A file with no name, in memory.
pub fn anonymous_file() -> io::Result<File> {
    Ok(nix::sys::memfd::memfd_create("cronward", nix::sys::memfd::MFdFlags::MFD_CLOEXEC)?.into())
}

/// Puts `text` at `path` whole or not at all, and durably. `staged` is a name in the same folder that
/// nothing else uses; whatever is there is removed, not opened. `dress` gives the file its mode and owner.
pub fn replace(
    path: &Path,
    staged: &Path,
    text: &[u8],
    dress: impl FnOnce(&File) -> io::Result<()>,
) -> io::Result<()> {
    let _ = std::fs::remove_file(staged);
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(staged)?;
    let written = file
        .write_all(text)
        .and_then(|()| dress(&file))
        .and_then(|()| file.sync_all());
    // A reader waits while a file is open for writing.
    drop(file);

    written
        .and_then(|()| std::fs::rename(staged, path))
        .inspect_err(|_| drop(std::fs::remove_file(staged)))?;
    path.parent()
        .map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
