//! Making processes, and the attributes that they inherit.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use nix::errno::Errno;
use nix::sys::resource::Resource;
use nix::sys::signal::{self, SigHandler, SigSet, Signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, ForkResult, Pid};

use super::accounts::{self, Identity};

/// Runs `child` in a copy of this process, which exits with its result.
///
/// The caller must have only one thread: the copy allocates and takes locks freely.
pub fn fork_single_threaded(child: impl FnOnce() -> i32) -> nix::Result<Pid> {
    // SAFETY: with one thread, no lock is held by a thread that the copy lacks.
    match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Ok(child),
        ForkResult::Child => {
            let code = child();
            // SAFETY: _exit skips the exit handlers, which belong to the parent.
            unsafe { libc::_exit(code) }
        }
    }
}

/// Starts a program as `identity`, with no signal blocked. The caller reaps it.
pub fn spawn_as(mut command: Command, identity: &Identity) -> io::Result<Pid> {
    let (uid, gid, groups, is_root) = (
        identity.uid,
        identity.gid,
        identity.groups.clone(),
        unistd::geteuid().is_root(),
    );
    let become_user = move || {
        unblock_signals();
        if is_root {
            unistd::setgroups(&groups)?;
        }
        Ok(unistd::setresgid(gid, gid, gid).and_then(|()| accounts::become_user(uid))?)
    };
    close_others_on_exec()?;
    // SAFETY: between fork and exec the closure makes only system calls, and allocates nothing.
    let child = unsafe { command.pre_exec(become_user) }.spawn()?;
    Ok(Pid::from_raw(child.id() as i32))
}

pub enum Reaped {
    Child(Pid, ExitStatus),
    NoneReady,
    NoChildren,
}

/// Collects one child that has ended. nix's `waitpid` loses the status of a real-time signal.
pub fn reap() -> Reaped {
    let mut status = 0;
    // SAFETY: `status` is a valid place for the call to write to.
    match unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) } {
        -1 => Reaped::NoChildren,
        0 => Reaped::NoneReady,
        pid => Reaped::Child(Pid::from_raw(pid), ExitStatus::from_raw(status)),
    }
}

/// Reaps the children that have ended, and continues any that has been stopped. With `waits`, it does
/// so until none is left.
pub fn tend_children(waits: bool) {
    let flags = if waits {
        WaitPidFlag::WUNTRACED
    } else {
        WaitPidFlag::WUNTRACED | WaitPidFlag::WNOHANG
    };
    loop {
        match waitpid(None, Some(flags)) {
            Ok(WaitStatus::Stopped(child, _)) => drop(signal::kill(child, Signal::SIGCONT)),
            Ok(WaitStatus::StillAlive) | Err(Errno::ECHILD) => return,
            _ => {}
        }
    }
}

pub fn set_ignored(signal: Signal, is_ignored: bool) {
    let action = if is_ignored {
        SigHandler::SigIgn
    } else {
        SigHandler::SigDfl
    };
    // SAFETY: no handler is installed, so no code of ours can run in signal context.
    let _ = unsafe { signal::signal(signal, action) };
}

/// Gives every signal its default action, which `exec` does not do for ignored ones.
pub fn default_signal_actions() {
    for number in 1..=libc::SIGRTMAX() {
        // The kernel's sigaction, all zeroes for the default. The C library would refuse to touch
        // signals 32 and 33, which its own posix_spawn leaves ignored.
        let action = [0u64; 4];
        let set_size = libc::SIGRTMAX() as usize / 8;
        // SAFETY: `action` is at least as large as the kernel's struct, and installs no handler.
        unsafe {
            libc::syscall(
                libc::SYS_rt_sigaction,
                number,
                action.as_ptr(),
                0usize,
                set_size,
            )
        };
    }
}

pub fn unblock_signals() {
    let _ = SigSet::empty().thread_set_mask();
}

/// Marks every descriptor above the standard three to close at `exec`, whoever opened it.
pub fn close_others_on_exec() -> io::Result<()> {
    // SAFETY: setting a flag on descriptors invalidates none of them.
    if unsafe {
        libc::syscall(
            libc::SYS_close_range,
            3,
            u32::MAX,
            libc::CLOSE_RANGE_CLOEXEC,
        )
    } == 0
    {
        return Ok(());
    }

    // Before Linux 5.11.
    for entry in std::fs::read_dir("/proc/self/fd")? {
        if let Ok(descriptor @ 3..) = entry?.file_name().to_string_lossy().parse::<i32>() {
            // SAFETY: as above.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}

pub fn set_nice(nice: i32) -> nix::Result<()> {
    // SAFETY: the call takes only integers.
    Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, nice) }).map(drop)
}

/// `class` and `level` as ioprio_set(2) numbers them.
pub fn set_io_priority(class: u8, level: u8) -> nix::Result<()> {
    const WHO_PROCESS: i32 = 1;
    let priority = i32::from(class) << 13 | i32::from(level);
    // SAFETY: the call takes only integers.
    Errno::result(unsafe { libc::syscall(libc::SYS_ioprio_set, WHO_PROCESS, 0, priority) })
        .map(drop)
}

/// Every resource limit, by the lower-case end of its name in setrlimit(2).
pub const RESOURCES: [(&str, Resource); 16] = [
    ("as", Resource::RLIMIT_AS),
    ("core", Resource::RLIMIT_CORE),
    ("cpu", Resource::RLIMIT_CPU),
    ("data", Resource::RLIMIT_DATA),
    ("fsize", Resource::RLIMIT_FSIZE),
    ("locks", Resource::RLIMIT_LOCKS),
    ("memlock", Resource::RLIMIT_MEMLOCK),
    ("msgqueue", Resource::RLIMIT_MSGQUEUE),
    ("nice", Resource::RLIMIT_NICE),
    ("nofile", Resource::RLIMIT_NOFILE),
    ("nproc", Resource::RLIMIT_NPROC),
    ("rss", Resource::RLIMIT_RSS),
    ("rtprio", Resource::RLIMIT_RTPRIO),
    ("rttime", Resource::RLIMIT_RTTIME),
    ("sigpending", Resource::RLIMIT_SIGPENDING),
    ("stack", Resource::RLIMIT_STACK),
];

/// Arguments or variables laid out for `execve`, so that the call itself allocates nothing.
pub struct CStrings {
    _owned: Vec<std::ffi::CString>,
    pointers: Vec<*const libc::c_char>,
}

impl CStrings {
    pub fn new(strings: impl IntoIterator<Item = Vec<u8>>) -> Result<Self, std::ffi::NulError> {
        let owned = strings
            .into_iter()
            .map(std::ffi::CString::new)
            .collect::<Result<Vec<_>, _>>()?;
        let pointers = owned
            .iter()
            .map(|string| string.as_ptr())
            .chain([std::ptr::null()])
            .collect();
        Ok(Self {
            _owned: owned,
            pointers,
        })
    }
}

/// Returns only if it fails.
pub fn exec(program: &std::ffi::CStr, arguments: &CStrings, variables: &CStrings) -> Errno {
    // SAFETY: both arrays end in a null pointer, and point into strings that they own.
    super::sharing::at_rest(|| unsafe {
        libc::execve(
            program.as_ptr(),
            arguments.pointers.as_ptr(),
            variables.pointers.as_ptr(),
        )
    });
    Errno::last()
}
