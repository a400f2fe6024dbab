//! Looking up an identity in a process of its own, which may hang, and which alone loads NSS's modules.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Gid, Pid};

use super::accounts::Identity;
use super::process::fork_single_threaded;

type Answer = Result<(String, OsString, u32, u32, Vec<u32>), String>;

/// Dropping it ends its process.
pub struct Lookup {
    process: Pid,
    answer: PipeReader,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sources {
    Configured,
    /// /etc/passwd and /etc/group.
    Files,
}

impl Lookup {
    /// As for [`Identity::look_up`]. The caller must have only one thread.
    pub fn start(user: Option<&str>, group: Option<&str>, sources: Sources) -> io::Result<Self> {
        let (answer, writer) = io::pipe()?;
        let process = fork_single_threaded(|| {
            let _ = prctl::set_pdeathsig(Signal::SIGKILL);
            if sources == Sources::Files {
                use_only_files();
            }
            let found: Answer = Identity::look_up(user, group).map(
                |Identity {
                     name,
                     home,
                     uid,
                     gid,
                     groups,
                 }| {
                    (
                        name,
                        home.into(),
                        uid.into(),
                        gid.into(),
                        groups.into_iter().map(u32::from).collect(),
                    )
                },
            );
            i32::from(
                (&writer)
                    .write_all(&serde_json::to_vec(&found).unwrap_or_default())
                    .is_err(),
            )
        })?;
        Ok(Self { process, answer })
    }

    /// `None` if there is no answer yet.
    pub fn wait(&mut self, patience: Duration) -> Option<Result<Identity, String>> {
        let polled = ppoll(
            &mut [PollFd::new(self.answer.as_fd(), PollFlags::POLLIN)],
            Some(patience.into()),
            None,
        );
        polled.ok().filter(|ready| *ready > 0)?;

        let mut bytes = Vec::new();
        let _ = self.answer.read_to_end(&mut bytes);
        let answer: Answer = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| Err("the name service crashed".into()));
        Some(answer.map(|(name, home, uid, gid, groups)| Identity {
            name,
            home: home.into(),
            uid: uid.into(),
            gid: gid.into(),
            groups: groups.into_iter().map(Gid::from).collect(),
        }))
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        // While its end of the pipe is open, the process is there and its pid is no other's.
        if ppoll(
            &mut [PollFd::new(self.answer.as_fd(), PollFlags::empty())],
            Some(Duration::ZERO.into()),
            None,
        ) == Ok(0)
        {
            let _ = kill(self.process, Signal::SIGKILL);
        }
        let _ = waitpid(self.process, None);
    }
}

/// Other C libraries have no NSS.
fn use_only_files() {
    #[cfg(target_env = "gnu")]
    for database in [c"passwd", c"group", c"initgroups"] {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: that is its signature in <nss.h>, and both arguments are C strings.
        unsafe { __nss_configure_lookup(database.as_ptr(), c"files".as_ptr()) };
    }
}
