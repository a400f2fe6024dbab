//! The daemon's end of the fork server, which it starts again if it dies.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::startup::failed;
use crate::keeper::{Entry, Failure, MAX_GROUP, Record};
use crate::log;
use crate::sys::{poll, socket};

/// A server that takes nothing for this long is replaced.
const PATIENCE: Duration = Duration::from_secs(10);

/// What the runs of a group share: their user, their group, and whether they use PAM.
pub(super) type Kind = (Option<String>, Option<String>, bool);

struct Order {
    kind: Kind,
    record: Rc<Record>,
    link: UnixStream,
}

pub(super) struct Launcher(UnboundedSender<Order>);

struct Server {
    program: PathBuf,
    open_files: u64,
    socket: Option<AsyncFd<OwnedFd>>,
}

/// Another of the package's programs.
pub(super) fn sibling(name: &str) -> io::Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(name))
}

impl Launcher {
    pub fn start() -> Result<Self, String> {
        // The daemon holds two descriptors for each run. Jobs get the limit as it was.
        let (open_files, most) = getrlimit(Resource::RLIMIT_NOFILE)
            .map_err(io::Error::from)
            .map_err(failed("cannot read limits"))?;
        let _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);

        let program = sibling("cronward-keeper").map_err(failed("cannot find this program"))?;
        let mut server = Server {
            program,
            open_files,
            socket: None,
        };
        server.socket = Some(server.spawn().map_err(failed(format_args!(
            "cannot start {}",
            server.program.display()
        )))?);

        let (orders, queue) = unbounded_channel();
        tokio::task::spawn_local(server.serve(queue));
        Ok(Self(orders))
    }

    /// Has a keeper made for the record, and returns the link to it. If none can be made, the link
    /// closes and the record says why.
    pub fn launch(&self, record: &Rc<Record>, kind: Kind) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let _ = self.0.send(Order {
            kind,
            record: Rc::clone(record),
            link: theirs,
        });
        Ok(ours)
    }
}

impl Server {
    fn spawn(&self) -> io::Result<AsyncFd<OwnedFd>> {
        let (ours, theirs) = socket::message_pair()?;
        let mut command = Command::new(&self.program);
        command
            .arg(self.open_files.to_string())
            .env_clear()
            .current_dir("/");
        // The daemon's signal loop reaps it.
        command.stdin(theirs).stdout(Stdio::null()).spawn()?;
        poll::register(ours, Interest::WRITABLE)
    }

    async fn serve(mut self, mut queue: UnboundedReceiver<Order>) {
        // The server has to hold a whole group within the limit that jobs get.
        let (mut orders, size) = (
            Vec::new(),
            (self.open_files / 16).clamp(1, MAX_GROUP as u64) as usize,
        );
        while queue.recv_many(&mut orders, usize::MAX).await > 0 {
            orders.sort_by(|a, b| a.kind.cmp(&b.kind));
            for group in std::mem::take(&mut orders)
                .chunk_by(|a, b| a.kind == b.kind)
                .flat_map(|alike| alike.chunks(size))
            {
                self.deliver(group).await;
            }
        }
    }

    async fn deliver(&mut self, group: &[Order]) {
        let mut sent = self.send(group).await;
        if sent.is_err() {
            log::warning("the fork server is gone or stuck; starting another");
            sent = self.send(group).await;
        }
        if let Err(error) = sent {
            let entry = Entry::Failed(Failure::at("cannot start a keeper")(error));
            group
                .iter()
                .for_each(|order| drop(order.record.append(&entry)));
        }
    }

    async fn send(&mut self, group: &[Order]) -> io::Result<()> {
        let server = self.socket.take().map_or_else(|| self.spawn(), Ok)?;
        let descriptors: Vec<_> = group
            .iter()
            .flat_map(|order| [order.record.as_fd(), order.link.as_fd()])
            .collect();
        let send = |server: &OwnedFd| socket::send_descriptors(server, &descriptors);
        match send(server.get_ref()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                tokio::time::timeout(PATIENCE, server.async_io(Interest::WRITABLE, send)).await??;
            }
            sent => sent?,
        }
        self.socket = Some(server);
        Ok(())
    }
}
