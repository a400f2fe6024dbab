//! System calls that the standard library lacks, and all of the crate's `unsafe`.

#![allow(unsafe_code)]

pub mod accounts;
pub mod clock;
pub mod files;
pub mod lookup;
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

/// Call this first, while there is one thread. All are to share one heap, since `release_memory` cannot
/// shrink the top of any other; and SQLite is to set no memory aside.
pub fn be_frugal() {
    // SAFETY: each option comes with the arguments that SQLite documents for it, and SQLite is not in use yet.
    unsafe {
        use rusqlite::ffi;
        ffi::sqlite3_config(
            ffi::SQLITE_CONFIG_PAGECACHE,
            std::ptr::null_mut::<libc::c_void>(),
            0,
            0,
        );
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_LOOKASIDE, 0, 0);
        ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0);
    }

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
