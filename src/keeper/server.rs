//! The fork server: a small process with one thread, so that the daemon's size costs a keeper nothing.
//!
//! Each message from the daemon is a group of runs that share their user and their use of PAM, as a
//! record and a link for each. What they share is done once, in a process that may hang.

use std::fs::File;
use std::io::{self, Stdin};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::{Mode, umask};
use nix::unistd;

use super::session::Pam;
use super::{Entry, Failure, Record, SETUP_LIMIT, Spec, keep};
use crate::sys::accounts::Identity;
use crate::sys::lookup::{Lookup, Sources};
use crate::sys::{self, process, socket};

pub const MAX_GROUP: usize = socket::MAX_DESCRIPTORS / 2;

const LOOKUP_PATIENCE: Duration = Duration::from_secs(5);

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
    process::set_ignored(Signal::SIGCHLD, false);
    let children = SignalFd::with_flags(
        &Signal::SIGCHLD.into(),
        SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
    )?;

    let (daemon, null) = (io::stdin(), File::open("/dev/null")?);
    while let Some(descriptors) = next_message(&daemon, &children)? {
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
    process::tend_children(true);
    Ok(())
}

/// A job can stop its keeper, which then has to be continued.
fn next_message(daemon: &Stdin, children: &SignalFd) -> io::Result<Option<Vec<OwnedFd>>> {
    loop {
        let mut polled =
            [daemon.as_fd(), children.as_fd()].map(|source| PollFd::new(source, PollFlags::POLLIN));
        let _ = poll(&mut polled, PollTimeout::NONE);
        let [has_message, has_news] = polled.map(|source| source.any() == Some(true));
        if has_news {
            let _ = children.read_signal();
            process::tend_children(false);
        }
        if has_message {
            return socket::receive_descriptors(daemon);
        }
    }
}

/// With whether it comes from the local files alone, since the name service does not answer.
fn identify(spec: &Spec) -> Result<(Identity, bool), Failure> {
    let start = |sources| {
        Lookup::start(spec.user.as_deref(), spec.group.as_deref(), sources)
            .map_err(Failure::at("cannot make a process"))
    };
    let mut lookup = start(Sources::Configured)?;
    if let Some(found) = lookup.wait(LOOKUP_PATIENCE) {
        return Ok((found?, false));
    }
    if let Some(Ok(local)) = start(Sources::Files)?.wait(LOOKUP_PATIENCE) {
        return Ok((local, true));
    }
    let found = lookup.wait(Duration::from_secs(SETUP_LIMIT.into()));
    Ok((
        found.unwrap_or_else(|| {
            Err("cannot look up its user: the name service does not answer".into())
        })?,
        false,
    ))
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
    // A child that is reaped unseen does not count towards the job's CPU time and memory.
    process::set_ignored(Signal::SIGCHLD, true);
    let (identity, is_local) = identify(&spec)?;
    process::set_ignored(Signal::SIGCHLD, false);
    orders
        .iter()
        .filter(|_| is_local)
        .for_each(|order| drop(order.record.append(&Entry::LocalAccount)));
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
    process::tend_children(true);
    Ok(())
}

impl Order {
    fn spec(&self) -> Result<Spec, Failure> {
        self.record
            .spec()
            .map_err(Failure::at("cannot read the run's record"))
    }
}
