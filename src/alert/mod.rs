//! `cronward-alert`: delivers one notification, outside the daemon and never as root.
//!
//! Standard input is an [`Order`], and standard output the [`Verdict`], both in JSON.

mod http;
mod message;

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::{self, Pid, Uid};
use serde::{Deserialize, Serialize};

use self::message::Message;
use crate::job::{Channel, Notification};
use crate::keeper::{self, output};
use crate::sys::accounts::Identity;
use crate::sys::{self, files, process};

/// A delivery that takes longer is ended, with all that it has started.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How much of the end of a run's output is sent.
const TAIL: u64 = 4096;
/// Who sends an alert that names no user: the first of these that exists.
const SENDERS: [&str; 2] = ["cronward-alert", "nobody"];

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub notification: Notification,
    pub channel: Channel,
    pub sender: Option<String>,
    /// The file with the run's output.
    pub output: Option<PathBuf>,
    pub root: PathBuf,
}

/// Why it was not delivered. The words hold no URL, since that is often a secret.
pub type Verdict = Result<(), String>;

pub fn main() -> ExitCode {
    if io::IsTerminal::is_terminal(&io::stdin()) || std::env::args_os().len() > 1 {
        eprintln!("cronward-alert is started by cronward; see cronward-alert(8)");
        return ExitCode::from(2);
    }
    let tell = |verdict: Verdict| drop(writeln!(io::stdout(), "{}", serde_json::json!(verdict)));
    let is_leader = unistd::setsid().is_ok();
    process::unblock_signals();
    std::thread::spawn(move || {
        std::thread::sleep(PATIENCE);
        tell(Err(format!("no answer within {}s", PATIENCE.as_secs())));
        let _ = is_leader.then(|| killpg(Pid::this(), Signal::SIGKILL));
        std::process::exit(1);
    });

    tell(
        serde_json::from_reader(io::stdin().lock())
            .map_err(|error| format!("cannot read the order: {error}"))
            .and_then(deliver),
    );
    ExitCode::SUCCESS
}

fn deliver(order: Order) -> Verdict {
    let length = order
        .notification
        .run
        .as_ref()
        .and_then(|run| run.output_bytes)
        .unwrap_or_default();
    let output = order
        .output
        .and_then(|path| tail(&File::open(path).ok()?, length).ok())
        .unwrap_or_default();
    let identity = give_up_root(order.sender.as_deref())?;
    let message = Message::new(&order.notification, &output);

    match &order.channel {
        Channel::Mail(addresses) => {
            let mailer = keeper::sendmail(&order.root).ok_or("this host has no sendmail")?;
            let users = [order
                .notification
                .user
                .clone()
                .unwrap_or_else(|| "root".into())];
            let to = if addresses.is_empty() {
                &users[..]
            } else {
                addresses
            };
            run(
                Command::new(mailer).args(["-i", "--"]).args(to),
                &message.mail(to),
                &identity,
            )
        }
        Channel::Command(argv) => {
            let (program, arguments) = argv.split_first().ok_or("the command is empty")?;
            let mut command = Command::new(program.as_os_str());
            run(
                command
                    .args(arguments.iter().map(|word| word.as_os_str()))
                    .envs(message.variables()),
                &message.json(),
                &identity,
            )
        }
        Channel::Webhook {
            url,
            secret,
            headers,
        } => http::webhook(url, secret.as_deref(), headers, &message),
        Channel::Ping {
            start,
            success,
            fail,
        } => http::ping([start, success, fail], &message),
    }
}

fn tail(file: &File, length: u64) -> io::Result<Vec<u8>> {
    let (mut offset, mut bytes) = (length.saturating_sub(TAIL), Vec::new());
    while offset < length
        && let piece = output::read(file, offset)?
        && piece.advance() > 0
    {
        offset += piece.advance();
        bytes.extend(piece.bytes);
    }
    bytes.truncate(TAIL as usize);
    Ok(bytes)
}

fn give_up_root(sender: Option<&str>) -> Result<Identity, String> {
    let identity = match sender {
        None if Uid::effective().is_root() => Identity::look_up(Some(SENDERS[0]), None)
            .or_else(|_| Identity::look_up(Some(SENDERS[1]), None))?,
        sender => Identity::look_up(sender, None)?,
    };
    if identity.uid.is_root() {
        return Err(format!(
            "an alert is never sent as root, which `{}` is",
            identity.name
        ));
    }
    identity.assume_irrevocably(|| {})?;
    process::close_others_on_exec().map_err(|error| sys::describe(&error))?;
    Ok(identity)
}

/// Runs a program on `input`. The start of what it prints explains a failure.
fn run(command: &mut Command, input: &[u8], identity: &Identity) -> Verdict {
    let program = command.get_program().display().to_string();
    let mut attempt = || {
        let (mut stdin, mut said) = (files::anonymous_file()?, files::anonymous_file()?);
        stdin.write_all(input).and(stdin.rewind())?;
        command
            .env("HOME", &identity.home)
            .envs(["USER", "LOGNAME"].map(|name| (name, &identity.name)));
        let status = command
            .stdin(stdin)
            .stdout(Stdio::null())
            .stderr(said.try_clone()?)
            .status()?;
        said.rewind()?;
        files::read_at_most(io::Read::take(said, 200), 200).map(|said| (status, said))
    };
    match attempt() {
        Ok((status, _)) if status.success() => Ok(()),
        Ok((status, said)) => Err(format!(
            "{program} ended with {status} {}",
            String::from_utf8_lossy(&said)
        )
        .trim()
        .into()),
        Err(error) => Err(format!("cannot run {program}: {}", sys::describe(&error))),
    }
}
