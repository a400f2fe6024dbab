//! `cronctl`: the client, and the tools that need no daemon.

mod added;
mod arguments;
mod check;
mod complete;
mod control;
pub mod crontab;
mod diff;
mod events;
mod fleet;
mod forecast;
mod history;
mod list;
mod logs;
mod mcp;
mod migrate;
mod next;
mod pause;
mod policies;
mod screen;
mod show;
mod status;
mod timeline;
mod tokens;
mod why;
mod workflow;

use std::io;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;

pub use arguments::Arguments;
use arguments::{AlertCommand, Command};
use screen::Screen;

use crate::layout::Layout;
use crate::protocol::{Client, ClientError, Method};

/// How long a command that waits gives a daemon to come back.
const RESTART_PATIENCE: Duration = Duration::from_secs(30);

/// The exit status, or why there is none.
type Outcome = Result<u8, Failure>;

enum Failure {
    Refused(String),
    Client(ClientError),
    Output(io::Error),
}

struct Session {
    layout: Layout,
    json: bool,
    screen: Screen,
    client: Option<Client>,
}

pub fn main() -> ExitCode {
    complete::if_asked();
    let Arguments {
        root,
        json,
        command,
    } = Arguments::parse();
    let mut session = Session {
        layout: root.layout(),
        json,
        screen: Screen::new(),
        client: None,
    };
    let outcome = session.run(command);
    let flushed = session.screen.flush();

    ExitCode::from(
        match outcome.and_then(|status| Ok(flushed.map(|()| status)?)) {
            Ok(status) => status,
            // What a shell reports for a program that dies of SIGPIPE.
            Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => 141,
            Err(failure) => {
                let (status, message) = failure.report();
                if json {
                    let _ = session
                        .screen
                        .json(&serde_json::json!({ "error": message }));
                }
                status
            }
        },
    )
}

impl Session {
    fn run(&mut self, command: Command) -> Outcome {
        match command {
            Command::Status { check: false } => self.status(),
            Command::Status { check: true } => self.status_for_monitor(),
            Command::List(jobs) => self.list(jobs),
            Command::Show(jobs) => self.show(jobs.0),
            Command::Pause(pausing) => self.pause(pausing),
            Command::Resume(held) => self.resume(held),
            Command::Skip(jobs) => self.skip(jobs.0),
            Command::Failed(jobs) => self.failed(jobs),
            Command::Replay { run, start } => self.replay(run, start),
            Command::Dismiss(jobs) => self.dismiss(jobs.0),
            Command::Reset(jobs) => self.reset(jobs.0),
            Command::Workflow { run } => self.workflow(run),
            Command::Add(adding) => self.add(adding),
            Command::Remove { name } => self.remove(name),
            Command::Alert(AlertCommand::Test { name }) => self.test_alert(name),
            Command::Trigger { jobs, start } => self.trigger(jobs.0, start),
            Command::Cancel(jobs) => self.cancel(jobs.0),
            Command::Wait { jobs, timeout } => self.wait(jobs.0, timeout),
            Command::History { jobs, count } => self.history(jobs, count),
            Command::Changes { jobs, count } => self.changes(jobs, count),
            Command::Logs { job, follow } => self.logs(job, follow),
            Command::Why { job, time } => self.why(&job, &time),
            Command::Events(jobs) => self.events(jobs),
            Command::Token(command) => self.token(command),
            Command::Web => self.web(),
            Command::Fleet => self.fleet(),
            Command::Mcp { allow_write } => self.mcp(allow_write),
            Command::Metrics => self.metrics(),
            Command::Reload { files, quiet } => self.reload(&files, quiet),
            Command::Check(checking) => self.check(checking),
            Command::Diff {
                paths,
                tables,
                dest,
            } => self.diff(paths, tables, dest),
            Command::Forecast(forecasting) => self.forecast(forecasting),
            Command::Fmt { files, check } => self.fmt(&files, check),
            Command::Schema { host } => self.schema(host),
            Command::Migrate { file, tables, user } => self.migrate(&file, tables, user),
            Command::Next(arguments) => self.next(arguments),
        }
    }

    fn client(&mut self) -> Result<&mut Client, ClientError> {
        let client = self
            .client
            .take()
            .map_or_else(|| Client::connect(&self.layout.socket()), Ok)?;
        Ok(self.client.insert(client))
    }

    fn call<M: Method>(&mut self, method: &M) -> Result<M::Reply, Failure> {
        Ok(self.client()?.call(method)?)
    }

    /// Prints `reply` as JSON, or else `lines`, or `otherwise` if there are none.
    fn conclude(
        &mut self,
        reply: &impl serde::Serialize,
        lines: impl IntoIterator<Item = String>,
        otherwise: &str,
    ) -> Outcome {
        let lines = Vec::from_iter(lines);
        match (self.json, lines.is_empty()) {
            (true, _) => self.screen.json(reply)?,
            (_, true) => self.screen.line(otherwise)?,
            (_, false) => lines
                .iter()
                .try_for_each(|line| self.screen.line(screen::plain(line)))?,
        }
        Ok(0)
    }

    /// Repeats `attempt` if the daemon goes away and comes back: runs outlive it, so waits do too.
    fn across_restarts<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut deadline = None;
        loop {
            match attempt(self) {
                Err(Failure::Client(ClientError::Disconnected)) => {
                    deadline = Some(Instant::now() + RESTART_PATIENCE)
                }
                Err(Failure::Client(ClientError::NoDaemon(..)))
                    if deadline.is_some_and(|deadline| Instant::now() < deadline) => {}
                result => return result,
            }
            self.client = None;
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Failure {
    /// Says what went wrong, and returns the exit status and those words.
    fn report(&self) -> (u8, String) {
        let (status, message) = match self {
            Self::Refused(message) => (1, message.clone()),
            Self::Client(error @ ClientError::NoDaemon(..)) => (
                3,
                format!("{error}; is it running? See `systemctl status cronward`"),
            ),
            Self::Client(error @ ClientError::Disconnected) => (3, error.to_string()),
            Self::Client(error) => (1, error.to_string()),
            Self::Output(error) => (
                1,
                format!("cannot write the output: {}", crate::sys::describe(error)),
            ),
        };
        screen::tell(screen::BAD, "error", &message);
        (status, message)
    }
}

impl From<ClientError> for Failure {
    fn from(error: ClientError) -> Self {
        Self::Client(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}
