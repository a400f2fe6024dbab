//! `crontab`, with the messages and exit codes of cron's: tools match them.
//!
//! Exit status 1 is what cron's has for "no table", and Ansible then writes a new one. So whatever
//! keeps a table from being read exits with 2.

mod edit;
mod tables;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use nix::unistd::Uid;
use tables::Tables;

use crate::job::Dialect;
use crate::layout::{Layout, RootOption};
use crate::log::{Level, syslog};
use crate::source::spool::{Expected, Spool, Written};
use crate::source::{self, read_file};
use crate::sys::{self, accounts};
use crate::text::printable;

/// Install, list, edit or remove a user's table of jobs
#[derive(Parser)]
#[command(name = "crontab", version, args_override_self = true)]
pub struct Arguments {
    #[command(flatten)]
    root: RootOption,
    /// Use this user's table; only root may name another user
    #[arg(short = 'u', value_name = "USER")]
    user: Option<String>,
    /// Print the table
    #[arg(short = 'l', group = "operation")]
    list: bool,
    /// Edit the table with VISUAL or EDITOR
    #[arg(short = 'e', group = "operation")]
    edit: bool,
    /// Remove the table
    #[arg(short = 'r', group = "operation")]
    remove: bool,
    /// Print the table that the last change replaced or removed
    #[arg(long, group = "operation")]
    previous: bool,
    /// Ask before removing
    #[arg(short = 'i')]
    interactive: bool,
    /// Only check FILE; also -T
    #[arg(short = 'n', short_alias = 'T', conflicts_with_all = ["list", "edit", "remove", "previous"])]
    check: bool,
    /// Install this file as the table; - or no argument at all reads standard input
    #[arg(value_name = "FILE", group = "operation")]
    file: Option<PathBuf>,
}

/// Words for standard error, and an exit status.
struct Stop(u8, String);

impl Stop {
    fn refused(message: impl Into<String>) -> Self {
        Self(1, message.into())
    }

    fn failed(why: impl std::fmt::Display) -> Self {
        Self(2, format!("crontab: {}", printable(&why.to_string())))
    }

    /// Saves input that cannot be read a second time, and says where.
    fn keeping(self, text: &[u8]) -> Self {
        let saved = nix::unistd::mkstemp(&std::env::temp_dir().join("crontab.XXXXXX"))
            .map_err(io::Error::from)
            .and_then(|(file, path)| File::from(file).write_all(text).map(|()| path));
        let fate = match saved {
            Ok(path) => format!("input left in {}", path.display()),
            Err(error) => format!("cannot save the input: {}", sys::describe(&error)),
        };
        Self(self.0, format!("{}\ncrontab: {fate}", self.1))
    }

    fn denied(user: &str) -> Self {
        Self::refused(format!(
            "You ({user}) are not allowed to use this program (crontab)\nSee crontab(1) for more information"
        ))
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::failed(sys::describe(&error))
    }
}

struct Session {
    layout: Layout,
    spool: Spool,
    caller: String,
    user: String,
    uid: u32,
}

pub fn main() -> ExitCode {
    let result = match Arguments::try_parse() {
        Ok(arguments) => run(arguments),
        Err(help) if !help.use_stderr() => help.print().map_err(Stop::from),
        Err(error) if error.kind() == clap::error::ErrorKind::ArgumentConflict => {
            Err(usage("only one operation permitted"))
        }
        Err(error) => Err(usage(
            error
                .to_string()
                .lines()
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: "),
        )),
    };
    ExitCode::from(result.map_or_else(
        |Stop(status, message)| {
            let _ = writeln!(io::stderr(), "{message}");
            status
        },
        |()| 0,
    ))
}

fn usage(why: &str) -> Stop {
    let forms = "usage:\tcrontab [-u user] [-n] file\n\tcrontab [-u user] [-i] { -e | -l | -r | --previous }";
    Stop::refused(format!("crontab: usage error: {why}\n{forms}"))
}

fn run(arguments: Arguments) -> Result<(), Stop> {
    let session = Session::new(arguments.root.layout(), arguments.user.as_deref())?;
    match arguments {
        Arguments { list: true, .. } => session.list(false),
        Arguments { previous: true, .. } => session.list(true),
        Arguments { edit: true, .. } => session.edit(),
        Arguments {
            remove: true,
            interactive,
            ..
        } => session.remove(interactive),
        Arguments {
            file: None,
            user: Some(_),
            ..
        } if session.spool.dialect == Dialect::Debian || io::stdin().is_terminal() => {
            Err(usage("file name must be specified for replace"))
        }
        Arguments { file, check, .. } => {
            session.replace(file.as_deref().unwrap_or(Path::new("-")), check)
        }
    }
}

impl Session {
    fn new(layout: Layout, named: Option<&str>) -> Result<Self, Stop> {
        let own = Uid::current();
        let caller = accounts::user_by_id(own.as_raw())
            .ok_or_else(|| Stop::failed(format!("your uid, {own}, has no account")))?;
        let (user, uid) = match named.map(|name| (name, nix::unistd::User::from_name(name))) {
            None => (caller.clone(), own),
            Some((_, Ok(Some(user)))) if own.is_root() || user.uid == own => (user.name, user.uid),
            Some((_, Ok(Some(_)))) => return Err(Stop::refused("must be privileged to use -u")),
            Some((name, Ok(None))) => {
                return Err(Stop::refused(format!(
                    "crontab:  user `{}' unknown",
                    printable(name)
                )));
            }
            Some((name, Err(error))) => {
                return Err(Stop::failed(format!(
                    "cannot look up {name}: {}",
                    error.desc()
                )));
            }
        };

        let dialect = source::dialect(&layout, &source::host_settings(&layout));
        // For anyone else the daemon decides, since the lists may be readable only by root.
        if own.is_root()
            && !uid.is_root()
            && dialect == Dialect::Debian
            && !source::may_schedule(&layout, &user, dialect)
        {
            return Err(Stop::refused(format!(
                "The user {user} cannot use this program (crontab)"
            )));
        }
        Ok(Self {
            spool: Spool::new(&layout, dialect),
            layout,
            caller,
            user,
            uid: uid.as_raw(),
        })
    }

    fn log(&self, action: &str) {
        if self.layout.root() == "/" {
            syslog::send(
                "crontab",
                Level::Info,
                &format!("({}) {action} ({})", self.caller, self.user),
                Duration::from_millis(100),
            );
        }
    }

    fn no_table(&self) -> Stop {
        Stop::refused(format!("no crontab for {}", self.user))
    }

    fn list(&self, previous: bool) -> Result<(), Stop> {
        let text = Tables::read(self, previous)?;
        self.log("LIST");
        let text = text.ok_or_else(|| {
            if previous {
                Stop::refused(format!("no earlier crontab for {}", self.user))
            } else {
                self.no_table()
            }
        })?;

        let mut out = io::stdout().lock();
        let written = if out.is_terminal() {
            // A CR or an escape sequence could hide a line from whoever is reading.
            let shown = |line: &str| {
                line.split('\t')
                    .map(printable)
                    .collect::<Vec<_>>()
                    .join("\t")
            };
            String::from_utf8_lossy(&text)
                .split_terminator('\n')
                .try_for_each(|line| writeln!(out, "{}", shown(line)))
        } else {
            out.write_all(&text)
        };
        match written.and_then(|()| out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn remove(&self, interactive: bool) -> Result<(), Stop> {
        Tables::read(self, false)?.ok_or_else(|| self.no_table())?;
        if interactive && !ask(&format!("crontab: really delete {}'s crontab?", self.user))? {
            return Ok(());
        }
        Tables::reach(self)?.write(None, Expected::Anything)?;
        self.log("DELETE");
        Ok(())
    }

    fn replace(&self, path: &Path, only_check: bool) -> Result<(), Stop> {
        // Reached before the input is read: in `(crontab -l; echo …) | crontab -`, a daemon that
        // was not there for the first must not be there for the second.
        let tables = (!only_check).then(|| Tables::reach(self)).transpose()?;
        if path == "-" && io::stdin().is_terminal() && !only_check {
            eprintln!(
                "crontab: reading a new table; Ctrl-D installs it, Ctrl-C leaves the old one"
            );
        }
        let text = read_file(path).map_err(|error| {
            Stop::refused(format!("{}: {}", path.display(), sys::describe(&error)))
        })?;
        self.check(path, &text)?;

        match tables {
            Some(tables) => tables
                .renew()
                .and_then(|mut tables| self.install(&mut tables, &text, Expected::Anything))
                .map(drop)
                .map_err(|stop| match path != "-" && path.is_file() {
                    true => stop,
                    false => stop.keeping(&text),
                }),
            None => Ok(writeln!(
                io::stderr(),
                "The syntax of the crontab file was successfully checked."
            )?),
        }
    }

    fn install(
        &self,
        tables: &mut Tables<'_>,
        text: &[u8],
        expected: Expected<'_>,
    ) -> Result<Written, Stop> {
        let written = tables.write(Some(text), expected)?;
        if written != Written::Conflict {
            self.log("REPLACE");
        }
        Ok(written)
    }

    /// Prints what is wrong with a table. An error's first line is cron's own.
    fn check(&self, path: &Path, text: &[u8]) -> Result<(), Stop> {
        let faults = self.spool.check(&self.user, path, text);
        for fault in &faults {
            let (first, rest) = match fault.message.split_once(": ").filter(|_| fault.is_error()) {
                Some((first, rest)) => (first.into(), Some(rest)),
                None if fault.is_error() => (fault.message.clone(), None),
                None => (format!("warning: {}", fault.message), None),
            };
            let mut lines = vec![format!(
                "\"{}\":{}: {first}",
                fault.file,
                fault.line.unwrap_or_default()
            )];
            let details = [
                fault.excerpt.as_ref().map(|excerpt| excerpt.text.as_str()),
                rest,
                fault.help.as_deref(),
            ];
            lines.extend(
                details
                    .into_iter()
                    .flatten()
                    .map(|detail| format!("    {}", detail.replace('\t', " "))),
            );
            lines
                .iter()
                .try_for_each(|line| writeln!(io::stderr(), "{}", printable(line)))?;
        }
        match faults.iter().any(|fault| fault.is_error()) {
            true => Err(Stop::refused("errors in crontab file, can't install.")),
            false => Ok(()),
        }
    }
}

/// The end of the input is a no.
fn ask(question: &str) -> io::Result<bool> {
    loop {
        write!(io::stdout(), "{question} (y/n) ").and_then(|()| io::stdout().flush())?;
        let mut answer = String::new();
        match (
            io::stdin().read_line(&mut answer)?,
            answer.trim_start().chars().next(),
        ) {
            (_, Some('y' | 'Y')) => return Ok(true),
            (0, _) | (_, Some('n' | 'N')) => return Ok(false),
            _ => {}
        }
    }
}
