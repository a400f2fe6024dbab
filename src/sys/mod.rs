//! System calls that the standard library lacks, and all of the crate's `unsafe`.

#![allow(unsafe_code)]

pub mod accounts;
pub mod clock;
pub mod files;
pub mod pam;
pub mod poll;
pub mod process;
pub mod sharing;
pub mod socket;
pub mod tree;
pub mod trust;

/// Gives freed heap back to the kernel. The allocator would keep what parsing a large file took.
pub fn release_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: malloc_trim has no preconditions and touches only free chunks.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Makes all threads share one heap: `release_memory` cannot shrink the top of any other.
pub fn use_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: mallopt only sets a tuning value.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// An I/O error in words, without the standard library's "(os error N)".
pub fn describe(error: &std::io::Error) -> String {
    match error.raw_os_error() {
        Some(code) => nix::errno::Errno::from_raw(code).desc().into(),
        None => error.to_string(),
    }
}
