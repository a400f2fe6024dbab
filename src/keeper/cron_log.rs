//! The lines that cron logs about a job, which people and programs grep for.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::unistd::Pid;

use super::spec::Cron;
use crate::log::{self, Target, syslog};

/// The bits of Debian's `cron -L`.
const START: u8 = 1;
const END: u8 = 2;
const FAILURES: u8 = 4;
const PID: u8 = 8;

const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct CronLog<'a> {
    pub cron: &'a Cron,
    pub target: Target,
    pub user: &'a str,
    pub job: Pid,
    /// Lines that syslog had no room for while the job was running.
    pub waiting: Vec<String>,
}

impl CronLog<'_> {
    pub fn started(&mut self) {
        self.about_job(START, "CMD");
    }

    pub fn ended(&mut self, exit: Option<ExitStatus>) {
        let failure = exit
            .filter(|exit| !exit.success() && self.marks_failures())
            .map(|exit| match exit.code() {
                Some(code) => format!("failed with exit status {code}"),
                None => format!("terminated by signal {}", exit.signal().unwrap_or_default()),
            });
        if let Some(failure) = failure {
            self.say(format!("(CRON) error (grandchild #{} {failure})", self.job));
        }
        self.about_job(END, self.cron.end_word.as_str());
    }

    pub fn marks_failures(&self) -> bool {
        self.cron.log_level & FAILURES != 0
    }

    fn about_job(&mut self, bit: u8, word: &str) {
        if self.cron.log_level & bit != 0 {
            let pid = if self.cron.log_level & PID != 0 {
                format!("[{}] ", self.job)
            } else {
                String::new()
            };
            self.say(format!(
                "({}) {word} ({pid}{})",
                self.user,
                escaped(self.cron.command.as_bytes())
            ));
        }
    }

    pub fn say(&mut self, line: String) {
        if self.target == Target::Stderr {
            log::start(self.target);
            log::info(format!("{}[{}]: {line}", self.cron.log_tag, Pid::this()));
        }
        if self.cron.uses_syslog
            && !(self.waiting.is_empty()
                && syslog::send(&self.cron.log_tag, log::Level::Info, &line, Duration::ZERO))
        {
            self.waiting.push(line);
        }
    }

    pub fn flush(&mut self) {
        for line in self.waiting.drain(..) {
            syslog::send(&self.cron.log_tag, log::Level::Info, &line, PATIENCE);
        }
    }
}

/// As cron shows a command: control characters as `^I`, and high bytes in octal.
fn escaped(command: &[u8]) -> String {
    let show = |byte: &u8| match byte {
        ..b' ' | 0x7f => format!("^{}", char::from(byte ^ 0x40)),
        0x80.. => format!("\\{byte:03o}"),
        _ => char::from(*byte).to_string(),
    };
    command.iter().take(2000).map(show).collect()
}
