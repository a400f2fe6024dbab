//! Mails a job's output through sendmail, as the job's user. The run is over by then, and its
//! output is in the history whatever the mailer does.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::unistd::Pid;

use super::cron_log::CronLog;
use super::output::{self, Writer};
use super::watch::Watch;
use super::{Mail, Spec};
use crate::sys::accounts::Identity;
use crate::sys::{self, files, process};

/// Of more output than this, the start and the end are mailed. Mail servers refuse much more.
const MAX_BODY: u64 = 8 << 20;
/// A mailer that takes longer is killed.
const PATIENCE: Duration = Duration::from_secs(600);
const MAILERS: [&str; 2] = ["usr/sbin/sendmail", "usr/lib/sendmail"];

/// The output, in memory: the mail matters most when the disk is full.
pub(super) struct Body {
    file: File,
    writer: Writer,
}

impl Body {
    pub fn new() -> io::Result<Self> {
        let file = files::anonymous_file()?;
        Ok(Self {
            writer: Writer::new(file.try_clone()?, MAX_BODY),
            file,
        })
    }

    pub fn add(&mut self, bytes: &[u8]) {
        let _ = self.writer.write(bytes);
    }
}

/// The program and its arguments. Those that start with an option are for sendmail.
fn mailer<'a>(root: &Path, mail: &'a Mail) -> Option<(PathBuf, &'a [String])> {
    if let [program, arguments @ ..] = &mail.arguments[..]
        && !program.starts_with('-')
    {
        return Some((program.into(), arguments));
    }
    Some((sendmail(root)?, &mail.arguments))
}

/// The one below `root`, or else the host's.
pub fn sendmail(root: &Path) -> Option<PathBuf> {
    [root, Path::new("/")]
        .into_iter()
        .flat_map(|root| MAILERS.map(|mailer| root.join(mailer)))
        .find(|mailer| mailer.exists())
}

/// Sends the mail, if one is due, and logs what became of it.
pub(super) fn deliver(
    spec: &Spec,
    identity: &Identity,
    watch: &mut Watch<'_>,
    log: &mut CronLog<'_>,
) {
    let has_failed = watch.exit.is_none_or(|exit| !exit.success());
    let Some(mail) = log
        .cron
        .mail
        .as_ref()
        .filter(|mail| has_failed || !mail.only_on_failure)
    else {
        return;
    };
    if mail.waits_for_background {
        log.flush();
        watch.until_output_closes();
    }
    let Some(body) = watch.take_mail_body() else {
        return;
    };

    let kept = format!("the output is in `cronctl logs {}`", spec.run);
    let Some((mailer, arguments)) = mailer(&spec.root, mail) else {
        return log.say(format!("(CRON) info (No MTA installed; {kept})"));
    };
    let suffix = if has_failed && log.marks_failures() {
        " (failed)"
    } else {
        ""
    };
    let trouble = match send(&mailer, arguments, mail, suffix, &body, identity)
        .map(|mailer| watch.until_exit_of(mailer, PATIENCE))
    {
        Ok(status) if status.success() => return,
        Ok(status) => format!("ended with {status}"),
        Err(error) => format!("could not be run: {}", sys::describe(&error)),
    };
    log.say(format!(
        "({}) MAIL ({} {trouble}; {kept})",
        identity.name,
        mailer.display()
    ));
}

/// Starts the mailer with the whole message as its input, so that nothing has to feed it.
fn send(
    mailer: &Path,
    arguments: &[String],
    mail: &Mail,
    subject_suffix: &str,
    body: &Body,
    identity: &Identity,
) -> io::Result<Pid> {
    let mut message = files::anonymous_file()?;
    for header in &mail.headers {
        let suffix = if header.as_bytes().starts_with(b"Subject:") {
            subject_suffix
        } else {
            ""
        };
        message.write_all(&[header.as_bytes(), suffix.as_bytes(), b"\n"].concat())?;
    }
    message.write_all(b"\n")?;

    let mut offset = 0;
    while let piece = output::read(&body.file, offset)?
        && piece.advance() > 0
    {
        if piece.omitted > 0 {
            write!(
                message,
                "\n[cronward: {} bytes are left out of this mail]\n",
                piece.omitted
            )?;
        }
        message.write_all(&piece.bytes)?;
        offset += piece.advance();
    }
    message.rewind()?;

    let mut command = Command::new(mailer);
    command
        .args(arguments)
        .stdin(message)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
        .env_clear()
        .env("HOME", &identity.home)
        .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command.envs(["USER", "LOGNAME"].map(|name| (name, &identity.name)));
    process::spawn_as(command, identity)
}
