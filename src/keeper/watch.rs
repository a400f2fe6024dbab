//! The keeper's wait: output, the timeout, a cancel, and the end of the job.

use std::io::{ErrorKind, PipeReader, Read};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant, SystemTime};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::time::TimeValLike;
use nix::unistd::Pid;

use super::lease::Fence;
use super::mail::Body;
use super::output::CHUNK;
use super::relay::Relay;
use super::{DOORBELL, Ending, Failure, Record, Spec, Stop};
use crate::sys::process::{self, Reaped};
use crate::sys::tree;

/// A process can fork between being listed and being killed, so SIGKILL is sent until none is left.
const KILL_AGAIN: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Phase {
    /// Until the timeout, if there is one.
    Running(Option<Instant>),
    /// The whole tree has had SIGTERM, and gets SIGKILL at this time.
    Stopping(Stop, Instant),
}

pub(super) struct Watch<'a> {
    spec: &'a Spec,
    record: &'a Record,
    job: Option<Pid>,
    signals: SignalFd,
    /// `None` once every writer has closed it.
    output: Option<PipeReader>,
    /// Closes at the job's `exec`.
    exec_notice: Option<PipeReader>,
    /// `None` once it has acted, or the run has ended.
    fence: Option<Fence<'a>>,
    is_fenced: bool,
    buffer: Vec<u8>,
    relay: Relay<'a>,
    phase: Phase,
    pub exit: Option<ExitStatus>,
    /// Another child that is waited for, with its status once it has ended.
    helper: Option<(Pid, Option<ExitStatus>)>,
    has_children: bool,
    /// The doorbell has rung since the record was last read.
    rang: bool,
}

impl<'a> Watch<'a> {
    pub fn new(spec: &'a Spec, record: &'a Record, output: PipeReader) -> Result<Self, Failure> {
        let signals = SigSet::from_iter([Signal::SIGCHLD, DOORBELL]);
        let signals =
            SignalFd::with_flags(&signals, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC);
        let signals = fcntl(&output, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).and(signals);
        let fence = spec.lease.as_ref().map(Fence::new).transpose();
        Ok(Self {
            spec,
            record,
            job: None,
            signals: signals.map_err(Failure::at("cannot watch the job"))?,
            output: Some(output),
            exec_notice: None,
            fence: fence.map_err(Failure::at("cannot watch the lease"))?,
            is_fenced: false,
            buffer: Vec::new(),
            relay: Relay::new(spec),
            phase: Phase::Running(None),
            exit: None,
            helper: None,
            has_children: true,
            rang: false,
        })
    }

    /// The timeout starts then.
    pub fn until_exec(&mut self, job: Pid, exec_notice: Option<PipeReader>) {
        (self.job, self.exec_notice) = (Some(job), exec_notice);
        if self
            .watch_until(|watch| watch.exec_notice.is_none())
            .is_none()
        {
            self.phase = Phase::Running(self.spec.timeout.map(|timeout| Instant::now() + timeout));
        }
    }

    /// Waits until the main process has exited or, if the run was stopped, until all have.
    pub fn until_the_end(&mut self) -> Ending {
        let stopped_by = self.watch_until(|watch| watch.exit.is_some());
        let time = SystemTime::now();
        (self.exec_notice, self.fence, self.phase) = (None, None, Phase::Running(None));
        self.read_backlog();

        let usage = getrusage(UsageWho::RUSAGE_CHILDREN).ok();
        let cpu_time =
            usage.map(|usage| (usage.user_time() + usage.system_time()).num_microseconds());
        Ending {
            time: Some(time),
            exit_code: self.exit.and_then(|exit| exit.code()),
            signal: self.exit.and_then(|exit| exit.signal()),
            stopped_by,
            is_fenced: self.is_fenced,
            cpu_time: cpu_time.map(|micros| Duration::from_micros(micros.unsigned_abs())),
            peak_memory: usage.map(|usage| usage.max_rss() as u64 * 1024),
            output_bytes: Some(self.relay.total),
            output_error: self.relay.error.clone(),
            lingering: self.has_children || self.output.is_some(),
        }
    }

    pub fn until(&mut self, time: Instant) {
        while Instant::now() < time && !self.is_cancelled() {
            self.wait(Some(time));
        }
    }

    pub fn until_output_closes(&mut self) {
        self.watch_until(|watch| watch.output.is_none());
        self.read_backlog();
    }

    /// `None` if the job has printed nothing.
    pub fn take_mail_body(&mut self) -> Option<Body> {
        self.relay.mail.take()
    }

    /// Waits for a child that was started after the run had ended, and kills it if it takes too long.
    pub fn until_exit_of(&mut self, helper: Pid, patience: Duration) -> ExitStatus {
        (self.helper, self.has_children) = (Some((helper, None)), true);
        let deadline = Instant::now() + patience;
        loop {
            let is_cancelled = self.is_cancelled();
            match self.helper {
                Some((_, Some(status))) => return status,
                _ if Instant::now() < deadline && !is_cancelled => self.wait(Some(deadline)),
                _ => {
                    tree::signal_tree(helper, None, Signal::SIGKILL);
                    let _ = nix::sys::signal::kill(helper, Signal::SIGKILL);
                    self.wait(None);
                }
            }
        }
    }

    fn is_cancelled(&mut self) -> bool {
        self.rang = self.rang && self.record.status().cancel.is_some();
        self.rang
    }

    /// Children that the job left behind have no timeout, but can be cancelled. They would die of
    /// SIGPIPE if nobody read their output.
    pub fn outlast_background_children(&mut self) {
        self.watch_until(|watch| !watch.has_children);
        self.read_backlog();
    }

    /// The pipe may have been passed to a process that is no descendant.
    pub fn finish(mut self) {
        while self.output.is_some() {
            self.wait(None);
        }
        self.relay.finish();
    }

    /// Returns what stopped the tree, if that came first.
    fn watch_until(&mut self, is_done: fn(&Self) -> bool) -> Option<Stop> {
        loop {
            let is_cancelled = self.is_cancelled();
            match self.phase {
                Phase::Running(_) if is_done(self) => return None,
                Phase::Stopping(stop, _) if !self.has_children => return Some(stop),
                Phase::Running(_) if is_cancelled => self.stop(Stop::Cancel),
                Phase::Running(Some(timeout)) if timeout <= Instant::now() => {
                    self.stop(Stop::Timeout)
                }
                Phase::Stopping(stop, kill) if kill <= Instant::now() => {
                    self.signal_all(Signal::SIGKILL);
                    self.phase = Phase::Stopping(stop, Instant::now() + KILL_AGAIN);
                }
                Phase::Running(deadline) => self.wait(deadline),
                Phase::Stopping(_, kill) => self.wait(Some(kill)),
            }
        }
    }

    /// Sleeps until something happens, and takes it in.
    fn wait(&mut self, deadline: Option<Instant>) {
        let (output, exec_notice) = (self.output.as_ref(), self.exec_notice.as_ref());
        let sources = [
            output.map(AsFd::as_fd),
            exec_notice.map(AsFd::as_fd),
            self.fence.as_ref().map(AsFd::as_fd),
            Some(self.signals.as_fd()),
        ];
        let mut polled: Vec<_> = sources
            .iter()
            .flatten()
            .map(|source| PollFd::new(*source, PollFlags::POLLIN))
            .collect();
        let timeout =
            deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()).into());
        let _ = ppoll(&mut polled, timeout, None);

        let mut ready = polled.iter().map(|source| source.any().unwrap_or(true));
        let [has_output, has_exec, has_lease, has_signal] =
            sources.map(|source| source.is_some() && ready.next() == Some(true));
        if has_output {
            self.read_output();
        }
        self.exec_notice.take_if(|_| has_exec);
        if has_signal {
            self.take_signals();
        }
        if let Some(left) = self
            .fence
            .as_ref()
            .filter(|_| has_lease)
            .and_then(Fence::check)
        {
            self.end_within(left);
        }
    }

    fn end_within(&mut self, left: Duration) {
        let end = Instant::now() + left;
        self.fence = None;
        if matches!(self.phase, Phase::Running(_)) && self.exit.is_none() {
            self.is_fenced = true;
            self.stop(Stop::Cancel);
        }
        if let Phase::Stopping(_, kill) = &mut self.phase {
            *kill = end.min(*kill);
        }
    }

    fn take_signals(&mut self) {
        while let Ok(Some(signal)) = self.signals.read_signal() {
            self.rang |= signal.ssi_signo == DOORBELL as u32;
        }

        self.has_children = loop {
            match process::reap() {
                Reaped::Child(pid, status) if Some(pid) == self.job => {
                    self.exit = self.exit.or(Some(status))
                }
                Reaped::Child(pid, status) if self.helper == Some((pid, None)) => {
                    self.helper = Some((pid, Some(status)))
                }
                Reaped::Child(..) => {}
                Reaped::NoneReady => break true,
                Reaped::NoChildren => break false,
            }
        };
    }

    fn stop(&mut self, stop: Stop) {
        self.rang = false;
        self.signal_all(Signal::SIGTERM);
        // A stopped process acts on nothing until it is continued.
        self.signal_all(Signal::SIGCONT);
        self.phase = Phase::Stopping(stop, Instant::now() + self.spec.kill_after);
    }

    fn signal_all(&self, signal: Signal) {
        // systemd-run is left to see the unit end, unless that takes too long.
        if let Some(unit) = &self.spec.unit {
            let _ = unit.signaller(signal).status();
            if signal != Signal::SIGKILL {
                return;
            }
        }

        // Once the main process is reaped, its number may come to name someone else's group.
        tree::signal_tree(
            Pid::this(),
            self.job.filter(|_| self.exit.is_none()),
            signal,
        );
    }

    /// Reads what the pipe holds now, but no more: a background child may write for ever.
    fn read_backlog(&mut self) {
        let capacity = self
            .output
            .as_ref()
            .and_then(|pipe| fcntl(pipe, FcntlArg::F_GETPIPE_SZ).ok());
        let until = self.relay.total + capacity.map_or(0, |bytes| bytes.unsigned_abs().into());
        while self.relay.total <= until && self.read_output() {}
        self.relay.end_line();
    }

    /// Whether there was anything to read.
    fn read_output(&mut self) -> bool {
        let Some(pipe) = &mut self.output else {
            return false;
        };
        // Most jobs print little, and every page of a keeper counts.
        self.buffer
            .resize(if self.relay.total < 4096 { 1024 } else { CHUNK }, 0);
        match pipe.read(&mut self.buffer) {
            Ok(length @ 1..) => {
                self.relay.take(&self.buffer[..length]);
                return true;
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            Ok(0) | Err(_) => self.output = None,
        }
        false
    }
}
