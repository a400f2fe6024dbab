//! Starting and watching one run, in a process that outlives the daemon.
//!
//! The daemon writes a [`Record`] and hands it to the fork server, with one end of a socket, the
//! *link*. The server forks a keeper, which makes the job's process. That does all the slow work
//! and waits on the link for one byte, *go*; end of file instead means that the run is off.
//! Everything else is said through the record. The keeper closes the link once the result is there.

mod child;
mod cron_log;
mod env_file;
mod environment;
pub mod lease;
mod mail;
pub mod output;
mod record;
mod relay;
mod server;
mod session;
mod spec;
mod unit;
mod watch;

use std::fs;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{self, alarm};

pub use mail::sendmail;
pub use record::{Ending, Entry, Failure, Record, Start, Status, Stop};
pub use server::{MAX_GROUP, main};
pub use spec::{Cron, EnvFile, Limit, Mail, Spec, Unit};

use self::cron_log::CronLog;
use self::session::Pam;
use crate::sys::accounts::Identity;
use crate::sys::tree::ProcessId;

/// How long looking up the user and setting up the process may take, in seconds.
pub const SETUP_LIMIT: u32 = 60;
/// Closing a session and exiting cost about as much as a start. Of runs that start together, those that are
/// over at once put that off for this long, so that the others can start first.
const CROWD: Duration = Duration::from_secs(1);
/// Tells a keeper to read its record again. The signal itself means nothing: a job can send it too.
const DOORBELL: Signal = Signal::SIGUSR1;

/// One keeper, from start to end.
fn keep(
    record: &Record,
    link: &UnixStream,
    spec: &Spec,
    identity: &Identity,
    is_in_crowd: bool,
) -> Result<(), Failure> {
    unistd::setsid()
        .and_then(|_| prctl::set_child_subreaper(true))
        .map_err(Failure::at("cannot set up the keeper"))?;

    let pam = Pam::open(spec, record, identity)?;
    let (output, job_output) = child::pipe_for(identity)?;
    let mut watch = watch::Watch::new(spec, record, output)?;

    let child = child::Child {
        spec,
        record,
        link,
        identity,
        keeper: ProcessId::this(),
        session: pam.as_ref().map(|pam| &pam.session),
        start_by: spec.lease.as_ref().map(lease::Lease::runs_out),
    };
    let (job, exec_notice) = child
        .start(job_output)
        .map_err(Failure::at("cannot make a process"))?;
    pam.iter().for_each(Pam::restore_limits);

    watch.until_exec(job, exec_notice);
    let crowd_is_gone = is_in_crowd.then(|| Instant::now() + CROWD);
    let cron = spec.cron.as_ref().filter(|_| record.status().has_run());
    let mut cron_log = cron.map(|cron| CronLog {
        cron,
        target: spec.log,
        user: &identity.name,
        job,
        waiting: Vec::new(),
    });
    cron_log.iter_mut().for_each(CronLog::started);

    let ending = watch.until_the_end();
    spec.unit
        .iter()
        .for_each(|_| drop(fs::remove_file(spec.unit_variables())));
    let is_listed = ending.lingering && fs::hard_link(&spec.record, &spec.lingering_link).is_ok();
    // If the job never started, the record and its lock may pass to another keeper.
    if record.status().started.is_some() {
        // A run whose condition was not met gets a new record, which no copy may hide.
        let needs_copy = is_closed(link) && record.status().has_run();
        record.end(ending, needs_copy.then_some(&spec.result_copy));
        record.release();
    }
    let _ = link.shutdown(std::net::Shutdown::Both);

    if let Some(cron_log) = &mut cron_log {
        cron_log.ended(watch.exit);
        mail::deliver(spec, identity, &mut watch, cron_log);
        cron_log.flush();
    }
    crowd_is_gone.into_iter().for_each(|time| watch.until(time));
    pam.into_iter().for_each(Pam::close);

    watch.outlast_background_children();
    if is_listed {
        let _ = fs::remove_file(&spec.lingering_link);
    }
    watch.finish();
    Ok(())
}

/// Runs `work`, and dies if it hangs.
fn within_setup_limit<T>(work: impl FnOnce() -> T) -> T {
    let signal = SigSet::from(Signal::SIGALRM);
    alarm::set(SETUP_LIMIT);
    let _ = signal.thread_unblock();
    let result = work();
    let _ = signal.thread_block();
    alarm::cancel();
    result
}

fn is_closed(link: &UnixStream) -> bool {
    use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
    use std::os::fd::AsFd;

    // With nothing asked for, only a hang-up or an error is reported.
    poll(
        &mut [PollFd::new(link.as_fd(), PollFlags::empty())],
        PollTimeout::ZERO,
    ) == Ok(1)
}
