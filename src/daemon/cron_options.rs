//! The options of Debian's cron and of cronie, for scripts that call them and for EXTRA_OPTS in
//! /etc/default/cron.

use std::convert::Infallible;

use clap::Args;

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Options of cron")]
pub(super) struct CronOptions {
    /// Stay in the foreground, even when called as cron or crond
    #[arg(short = 'f')]
    pub foreground: bool,
    /// What to log about crontab jobs, as a sum: 1 starts, 2 ends, 4 failures, 8 process ids
    #[arg(short = 'L', value_name = "LEVEL")]
    pub log_level: Option<u8>,
    /// Take the names in /etc/cron.d by the rules of the LSB
    #[arg(short = 'l')]
    pub lsb_names: bool,
    /// Put the full host name in the subject of mail; when called as crond, the same as -f
    #[arg(short = 'n')]
    pub full_host_name: bool,
    /// Give mail to COMMAND, which is split at blanks, instead of sendmail; off sends none
    #[arg(short = 'm', value_name = "COMMAND", value_parser = for_good)]
    pub mailer: Option<&'static str>,
    /// Send no mail; the output is in cronctl logs, not in syslog
    #[arg(short = 's')]
    no_mail: bool,
    /// Ignored: changes to files are always followed
    #[arg(short = 'i')]
    no_inotify: bool,
    /// Ignored, with a warning: the rules for a table's owner and mode always hold
    #[arg(short = 'p')]
    any_table: bool,
    /// Ignored, with a warning: jobs never get the daemon's PATH
    #[arg(short = 'P')]
    own_path: bool,
    /// Ignored: there are no debugging flags
    #[arg(short = 'x', value_name = "FLAGS", value_parser = for_good)]
    debug: Option<&'static str>,
    /// Refused: cronctl trigger runs jobs at once
    #[arg(short = 'N')]
    run_all: bool,
    /// Refused: hosts cannot share a spool
    #[arg(short = 'c')]
    cluster: bool,
}

fn for_good(value: &str) -> Result<&'static str, Infallible> {
    Ok(String::from(value).leak())
}

impl CronOptions {
    pub fn sends_mail(&self) -> bool {
        !self.no_mail && self.mailer != Some("off")
    }

    /// Why to go on would run jobs that the caller did not mean to.
    pub fn refusal(&self) -> Option<&'static str> {
        if self.run_all {
            Some("-N is not supported; to run jobs now, start the daemon and use `cronctl trigger`")
        } else {
            self.cluster.then_some(
                "-c is not supported: each host that shares the spool would run its jobs",
            )
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = &'static str> {
        let any_table = "-p is ignored; `cronctl check` lists the tables that are refused";
        let own_path = "-P is ignored; set PATH in the table, or with `env` in an override";
        [(self.any_table, any_table), (self.own_path, own_path)]
            .into_iter()
            .filter_map(|(is_given, warning)| is_given.then_some(warning))
    }
}
