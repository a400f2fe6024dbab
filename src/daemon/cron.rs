//! What a keeper has to do for a crontab line beyond running it: cron's log lines and mail.

use super::Daemon;
use crate::crontab::mail;
use crate::job::{CronLine, Dialect, Job};
use crate::keeper::{Cron, Mail};
use crate::log::Target;
use crate::text::Text;

/// A header line may not be longer than 998 bytes.
const MAX_HEADER: usize = 900;

impl Daemon {
    pub(super) fn cron_spec(&self, job: &Job, line: &CronLine) -> Cron {
        let command = job.command().text();
        let is_cronie = line.dialect == Dialect::Cronie;
        let (log_tag, end_word, usual_level) = if is_cronie {
            ("CROND", "CMDEND", 3)
        } else {
            ("CRON", "END", 1)
        };
        Cron {
            mail: self.mail(job, line, &command),
            command,
            sets_user_and_locale: is_cronie,
            homeless_directory: (!is_cronie).then(|| self.layout.spool()),
            log_tag: log_tag.into(),
            end_word: end_word.into(),
            log_level: if line.is_quiet {
                0
            } else {
                self.cron_options.log_level.unwrap_or(usual_level)
            },
            uses_syslog: self.log != Target::Stderr || self.layout.root() == "/",
        }
    }

    fn mail(&self, job: &Job, line: &CronLine, command: &Text) -> Option<Mail> {
        let variable = |name| job.settings().env.get(name).map(Text::as_bytes);
        let user = job
            .settings()
            .user
            .as_ref()
            .map_or(&self.user, |user| &user.0);
        let to = match variable("MAILTO") {
            Some(value) => mail::recipients(value, line.dialect)?,
            None => user.clone(),
        };
        if to.is_empty() || to.starts_with('-') || !self.cron_options.sends_mail() {
            return None;
        }

        let sender = variable("MAILFROM").and_then(|value| mail::sender(value, line.dialect));
        let (from, arguments) = match (line.dialect, sender) {
            (Dialect::Debian, sender) => (
                sender.unwrap_or("root (Cron Daemon)".into()),
                format!("-FCronDaemon -i -B8BITMIME -oem {to}"),
            ),
            (Dialect::Cronie, sender) => {
                let sender = sender.as_ref().unwrap_or(user);
                (
                    format!("\"(Cron Daemon)\" <{sender}>"),
                    format!("-FCronDaemon -i -odi -oem -oi -t -f {sender}"),
                )
            }
        };

        let host = nix::unistd::gethostname()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let host = if self.cron_options.full_host_name {
            &host
        } else {
            host.split('.').next().unwrap_or_default()
        };
        let mut headers = vec![
            header("From", from.as_bytes()),
            Text::from(&format!("To: {to}")),
            header(
                "Subject",
                &[
                    format!("Cron <{user}@{host}> ").as_bytes(),
                    command.as_bytes(),
                ]
                .concat(),
            ),
            header("MIME-Version", b"1.0"),
            header(
                "Content-Type",
                variable("CONTENT_TYPE").unwrap_or(b"text/plain; charset=UTF-8"),
            ),
            header(
                "Content-Transfer-Encoding",
                // With `auto`, Debian's cron chooses the encoding.
                variable("CONTENT_TRANSFER_ENCODING")
                    .filter(|encoding| !matches!(*encoding, b"auto" | b""))
                    .unwrap_or(b"8bit"),
            ),
        ];
        if line.dialect == Dialect::Cronie {
            headers.extend([
                header("Auto-Submitted", b"auto-generated"),
                header("Precedence", b"bulk"),
            ]);
        }

        let mailer = self
            .cron_options
            .mailer
            .filter(|mailer| !mailer.trim().is_empty());
        Some(Mail {
            arguments: mailer
                .unwrap_or(&arguments)
                .split_ascii_whitespace()
                .map(String::from)
                .collect(),
            headers,
            only_on_failure: line.mails_only_failures,
            waits_for_background: line.dialect == Dialect::Cronie,
        })
    }
}

/// A control character could start another header.
fn header(name: &str, value: &[u8]) -> Text {
    let value = value
        .iter()
        .take(MAX_HEADER)
        .map(|byte| if byte.is_ascii_control() { b' ' } else { *byte });
    Text::from(
        &format!("{name}: ")
            .bytes()
            .chain(value)
            .collect::<Vec<u8>>(),
    )
}
