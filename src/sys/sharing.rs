//! A child that borrows its parent's memory until it calls `exec`.
//!
//! A forked copy of the memory has to be torn down by `exec`, at the one moment that has to be fast.
//! `vfork` would avoid that too, but its waiting parent counts towards the load average.

use std::ffi::{c_int, c_void};
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous, mprotect};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

const STACK: NonZeroUsize = NonZeroUsize::new(4 << 20).unwrap();
/// A whole number of pages of any size.
const GUARD: usize = 64 << 10;
/// How long the child's user can hold the parent up by stopping the child, in milliseconds.
const STOP_LIMIT: u16 = 10_000;
/// After this many times as long, the child is killed: `exec` can hang on a file system that does.
const ROUNDS: u32 = 15;

/// The child is not in the middle of changing the memory.
static IS_AT_REST: AtomicBool = AtomicBool::new(false);

/// Makes a system call in which the child can be killed without taking its parent along.
pub fn at_rest<T>(call: impl FnOnce() -> T) -> T {
    IS_AT_REST.store(true, SeqCst);
    let result = call();
    IS_AT_REST.store(false, SeqCst);
    result
}

/// Runs `child` in a new process, and returns once that has called `exec` or has ended.
///
/// The caller must have only one thread, and all signals blocked. If the child is killed outside
/// [`at_rest`], the memory may be in any state, and this process exits on the spot.
pub fn lend_memory_until_exec(mut child: &mut dyn FnMut() -> i32) -> io::Result<Pid> {
    extern "C" fn enter(child: *mut c_void) -> c_int {
        // SAFETY: this is the pointer that `clone` was given below, and the parent leaves it alone.
        let code = unsafe { (*child.cast::<&mut dyn FnMut() -> i32>())() };
        IS_AT_REST.store(true, SeqCst);
        code
    }

    // The kernel closes the child's end only after it has let go of the memory.
    let (released, held) = io::pipe()?;
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_STACK | MapFlags::MAP_NORESERVE;
    IS_AT_REST.store(false, SeqCst);

    // SAFETY: the stack is a new mapping with a guard below it, which is never
    // unmapped. From `clone` until then, the parent makes only system calls that touch nothing but
    // its own stack, so the child has the heap and all statics to itself, as a called function would.
    unsafe {
        let stack = mmap_anonymous(
            None,
            STACK,
            ProtFlags::PROT_READ | ProtFlags::PROT_WRITE,
            flags,
        )?;
        mprotect(stack, GUARD, ProtFlags::PROT_NONE)?;
        let top = stack.as_ptr().byte_add(STACK.get());
        let pid = Pid::from_raw(Errno::result(libc::clone(
            enter,
            top,
            libc::CLONE_VM | libc::SIGCHLD,
            (&raw mut child).cast(),
        ))?);

        drop(held);
        let mut rounds = 0..ROUNDS;
        while poll(
            &mut [PollFd::new(released.as_fd(), PollFlags::empty())],
            STOP_LIMIT,
        ) != Ok(1)
        {
            let _ = kill(
                pid,
                rounds.next().map_or(Signal::SIGKILL, |_| Signal::SIGCONT),
            );
        }
        if !IS_AT_REST.load(SeqCst) {
            libc::_exit(1);
        }
        Ok(pid)
    }
}
