//! The fork server: a small process with one thread, so that the daemon's size costs a keeper nothing.
//!
//! Each message from the daemon is a group of runs that share their user and their use of PAM, as a
//! record and a link for each. What they share is done once, in a process that may hang.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::wait;
use nix::unistd;

use super::session::Pam;
use super::{Entry, Failure, Record, Spec, keep, within_setup_limit};
use crate::sys::accounts::Identity;
use crate::sys::{self, process, socket};

pub const MAX_GROUP: usize = socket::MAX_DESCRIPTORS / 2;

struct Order {
    record: Record,
    link: UnixStream,
}

/// Standard input is its socket; the one argument is the limit on open files
/// that the daemon had before it raised its own.
pub fn main() -> ExitCode {
    let Some(open_files) = std::env::args().nth(1).and_then(|limit| limit.parse().ok()) else {
        eprintln!("cronward-keeper is started by cronward; see cronward-keeper(8)");
        return ExitCode::from(2);
    };
    match serve(open_files) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cronward-keeper: {}", sys::describe(&error));
            ExitCode::FAILURE
        }
    }
}

fn serve(open_files: u64) -> io::Result<()> {
    setrlimit(
        Resource::RLIMIT_NOFILE,
        open_files,
        getrlimit(Resource::RLIMIT_NOFILE)?.1,
    )?;
    process::close_others_on_exec()?;
    unistd::setsid()?;
    umask(Mode::from_bits_truncate(0o022));
    // When the host shuts down, keepers stay to record how their jobs ended.
    SigSet::all().thread_set_mask()?;
    process::set_ignored(Signal::SIGCHLD, true);

    let (daemon, null) = (io::stdin(), File::open("/dev/null")?);
    while let Some(descriptors) = socket::receive_descriptors(&daemon)? {
        let mut orders = orders(descriptors);
        let forked = process::fork_single_threaded(|| {
            // The daemon has to see the server's socket close when the server dies.
            let _ = unistd::dup2_stdin(&null);
            lead(&mut orders).unwrap_or_else(|failure| fail(&orders, &failure));
            0
        });
        if let Err(error) = forked {
            fail(&orders, &Failure::at("cannot make a process")(error));
        }
    }
    Ok(())
}

fn orders(descriptors: Vec<OwnedFd>) -> Vec<Order> {
    let mut descriptors = descriptors.into_iter();
    std::iter::from_fn(|| {
        Some(Order {
            record: File::from(descriptors.next()?).into(),
            link: descriptors.next()?.into(),
        })
    })
    .collect()
}

fn fail(orders: &[Order], failure: &Failure) {
    orders
        .iter()
        .for_each(|order| drop(order.record.append(&Entry::Failed(failure.clone()))));
}

/// Makes a keeper for each order, or becomes that of the only one.
fn lead(orders: &mut Vec<Order>) -> Result<(), Failure> {
    let Some(first) = orders.first() else {
        return Ok(());
    };
    let spec = first.spec()?;
    let identity =
        within_setup_limit(|| Identity::look_up(spec.user.as_deref(), spec.group.as_deref()))?;
    if orders.len() == 1 {
        return keep(&first.record, &first.link, &spec, &identity, false);
    }

    Pam::load_modules(&spec, &identity.name);
    while !orders.is_empty() {
        let order = [orders.remove(0)];
        let report = |failure| fail(&order, &failure);
        let forked = process::fork_single_threaded(|| {
            // A link or a lock that another keeper held would hide the death of its own.
            orders.clear();
            let [order] = &order;
            order
                .spec()
                .and_then(|spec| keep(&order.record, &order.link, &spec, &identity, true))
                .unwrap_or_else(report);
            0
        });
        forked
            .map(drop)
            .map_err(Failure::at("cannot make a process"))
            .unwrap_or_else(report);
    }
    // With SIGCHLD ignored, this returns once all have ended. It spares PID 1 from reaping them.
    let _ = wait();
    Ok(())
}

impl Order {
    fn spec(&self) -> Result<Spec, Failure> {
        self.record
            .spec()
            .map_err(Failure::at("cannot read the run's record"))
    }
}
