//! A table's lines as job definitions. A bad line costs only itself.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::line::{Entry, Item, Line, lines};
use super::names::{Assignments, Names};
use super::variable::{self, Variable};
use super::{Remark, Table, command, mail, takeover};
use crate::config::{AccountKind, Context, JobFile, Reading};
use crate::job::{
    Account, Command, CronLine, Definition, Definitions, Diagnostic, Dialect, Env, Input, Layer,
    Overlap, Setting, Severity, Shell,
};
use crate::schedule::{Schedule, Zone};
use crate::text::Text;

const MAX_USER_JOBS: usize = 10_000;
const MAX_ROOT_JOBS: usize = 200_000;
const MAX_VARIABLES: usize = 1000;
/// Each assignment after a job makes another copy of the variables. This bounds all copies together.
const MAX_COPIED: usize = 250_000;
const MAX_DIAGNOSTICS: usize = 100;
const MAX_WARNINGS: usize = MAX_DIAGNOSTICS / 2;

pub(super) type Variables = Arc<BTreeMap<Text, Option<Text>>>;

pub(super) fn variable<'v>(variables: &'v Variables, name: &str) -> Option<&'v Text> {
    variables.get(&Text::from(name))?.as_ref()
}

/// A job line, with the variables as they stand there.
struct Found<'a> {
    number: u32,
    entry: Entry<'a>,
    variables: Variables,
    assignments: Assignments,
    zone: Option<Zone>,
    /// Why the old cron was not running this line, the rest of the file aside.
    dormant: Option<String>,
}

struct Reader<'a, 'c> {
    table: &'a Table<'a>,
    context: &'a mut Context<'c>,
    variables: Variables,
    assignments: Assignments,
    zone: Option<Zone>,
    copied: usize,
    found: Vec<Found<'a>>,
    diagnostics: Vec<Diagnostic>,
    /// Why the old cron was ignoring the whole file.
    ignored: Option<String>,
    differences: Vec<Diagnostic>,
    has_unknown_account: bool,
}

/// The content is `None` only for a table that is past a limit.
pub fn read_table(table: &Table<'_>, text: &[u8], context: &mut Context<'_>) -> Reading<JobFile> {
    let seed = context.host.seed(table.place);
    let mut reader = Reader {
        table,
        context,
        variables: Variables::default(),
        assignments: Assignments::default(),
        zone: None,
        copied: 0,
        found: Vec::new(),
        diagnostics: Vec::new(),
        ignored: table.was_ignored.map(String::from),
        differences: Vec::new(),
        has_unknown_account: false,
    };

    let max_jobs = if table.is_roots() {
        MAX_ROOT_JOBS
    } else {
        MAX_USER_JOBS
    };
    for line in lines(text, table, seed) {
        let number = line.number;
        reader.take(line);
        let excess = match reader.found.len() {
            jobs if jobs > max_jobs => {
                format!("too many entries: a table can have {max_jobs} jobs")
            }
            _ if reader.variables.len() > MAX_VARIABLES || reader.copied > MAX_COPIED => {
                "too many environment variables".into()
            }
            _ => continue,
        };
        return Reading::refused(
            Diagnostic::error(table.path, excess)
                .on_line(number)
                .help("split the table"),
        );
    }

    let content = Some(reader.define());
    Reading {
        content,
        diagnostics: reader.diagnostics,
        has_unknown_account: reader.has_unknown_account,
    }
}

impl<'a> Reader<'a, '_> {
    fn take(&mut self, mut line: Line<'a>) {
        let mut rejection = takeover::rejection(&line, self.table);
        let mut errors = Vec::new();
        let mut futility = None;
        match &line.item {
            Ok(Item::Variable(assignment)) => line.warnings.extend(self.assign(assignment, &line)),
            Ok(Item::Job(entry)) => {
                errors.extend(self.check_user(entry));
                let is_numeric = entry
                    .user
                    .as_ref()
                    .is_some_and(|(name, _)| name.parse::<u32>().is_ok());
                // cronie looked the user up at each run, as cronward does.
                if is_numeric || (!errors.is_empty() && self.table.dialect == Dialect::Debian) {
                    rejection = Some(format!("line {}: bad username", line.number));
                }
                futility = takeover::futility(
                    &line,
                    entry,
                    variable(&self.variables, "SHELL").map(Text::as_bytes),
                );
            }
            Ok(Item::Blank | Item::Comment) | Err(_) => {}
        }

        if self.table.dialect == Dialect::Debian && self.ignored.is_none() {
            self.ignored.clone_from(&rejection);
        }
        let Line {
            number,
            text,
            item,
            warnings,
            ..
        } = line;
        match item {
            Ok(Item::Job(entry)) => {
                let dormant = rejection
                    .map(|why| format!("cron was ignoring it ({why})"))
                    .or(futility.map(String::from));
                self.found.push(Found {
                    number,
                    entry,
                    variables: Arc::clone(&self.variables),
                    assignments: self.assignments.at_job(),
                    zone: self.zone.clone(),
                    dormant,
                });
            }
            Err(fault) => errors.push(fault),
            Ok(_) => {}
        }

        // Warnings never crowd out an error.
        let errors = errors
            .into_iter()
            .map(|error| (Severity::Error, error, MAX_DIAGNOSTICS));
        for (severity, remark, room) in errors.chain(
            warnings
                .into_iter()
                .map(|warning| (Severity::Warning, warning, MAX_WARNINGS)),
        ) {
            if self.diagnostics.len() < room {
                self.diagnostics
                    .push(remark.diagnostic(severity, self.table.path, number, text));
            }
        }
    }

    fn check_user(&mut self, entry: &Entry<'_>) -> Option<Remark> {
        let (name, span) = entry
            .user
            .as_ref()
            .filter(|(name, _)| !(self.context.account_exists)(AccountKind::User, name))?;
        self.has_unknown_account = true;
        let remark = Remark::new(
            span.clone(),
            format!("bad username: there is no user `{name}` on this host"),
        );
        Some(remark.help(
            "in /etc/crontab and /etc/cron.d, a user comes between the schedule and the command",
        ))
    }

    /// Returns a warning if the assignment does not do what it seems to.
    fn assign(
        &mut self,
        Variable { name, value, .. }: &Variable<'_>,
        line: &Line<'_>,
    ) -> Option<Remark> {
        self.copied += if Arc::strong_count(&self.variables) > 1 {
            self.variables.len()
        } else {
            0
        };
        let old = Arc::make_mut(&mut self.variables).insert(name.into(), Some(value.into()));
        self.assignments.add(name, value, old.flatten());

        let (text, dialect) = (String::from_utf8_lossy(value), self.table.dialect);
        let remark = |message: &str| Remark::new(0..line.text.len(), message);
        match (*name, dialect) {
            (b"MAILTO", _) if mail::recipients(value, dialect).is_none() => Some(
                remark("no mail is sent to this MAILTO")
                    .help("write plain addresses with commas between them, or \"\" for no mail"),
            ),
            (b"MAILTO", _) if value.contains(&b' ') && self.differences.len() < MAX_DIAGNOSTICS => {
                let message = "cron sent no mail to a MAILTO with spaces in it; cronward does";
                self.differences.push(
                    Diagnostic::new(Severity::Warning, self.table.path, message)
                        .on_line(line.number),
                );
                None
            }
            (b"MAILFROM", _) if !value.is_empty() && mail::sender(value, dialect).is_none() => {
                Some(remark("this MAILFROM is ignored").help("write one plain address"))
            }
            (b"CRON_TZ", Dialect::Debian) => Some(
                remark(
                    "Debian's cron passes CRON_TZ on as any variable, and keeps to the host's zone",
                )
                .help(format!(
                    "to mean that, put this in a job file: override.\"{}:*\".timezone = {text:?}",
                    self.table.place
                )),
            ),
            (b"CRON_TZ", Dialect::Cronie) => {
                let (zone, error) = variable::zone(value, self.context.zones);
                self.zone = zone;
                let error = error.filter(|_| self.diagnostics.len() < MAX_WARNINGS);
                error.map(|error| remark("these jobs follow UTC").help(error.to_string()))
            }
            (b"RANDOM_DELAY", Dialect::Cronie) if random_delay(value).is_none() => Some(
                remark("this RANDOM_DELAY is ignored")
                    .help("write a number of minutes, up to 1440"),
            ),
            _ => None,
        }
    }

    fn define(&mut self) -> JobFile {
        let ignored = self
            .ignored
            .take()
            .map(|why| format!("cron was ignoring this file ({why})"));
        let lines = self.found.iter();
        let mut names =
            Names::among(lines.map(|found| (found.entry.hash, found.assignments.block)));
        let mut layers = HashMap::new();
        let mut jobs = Vec::with_capacity(self.found.len());
        for found in std::mem::take(&mut self.found) {
            let Found {
                number,
                entry,
                variables,
                assignments,
                ..
            } = &found;
            let (script, input) = command::split(entry.command, self.table.dialect);

            let suffix = names.next(entry.hash, assignments.block);
            let line = CronLine {
                dialect: self.table.dialect,
                is_quiet: entry.is_quiet,
                mails_only_failures: entry.mails_only_failures,
                variables_hash: assignments.all,
                last_assignment_hash: assignments.last,
                dormant: ignored.clone().or(found.dormant.clone()),
            };
            let user = entry
                .user
                .as_ref()
                .map(|(name, _)| name.as_str())
                .or(self.table.user)
                .unwrap_or_default()
                .to_owned();
            let layer = layers
                .entry((Arc::as_ptr(variables), user, input, line))
                .or_insert_with_key(|(_, user, input, line)| {
                    Arc::new(found.layer(user, input, line.clone()))
                });

            let schedule = Schedule::of(
                &entry.timing.text,
                entry.timing.form.clone(),
                self.delay(variables),
            );
            jobs.push(Definition {
                name: format!("{}:{suffix:06x}", self.table.place).into(),
                line: *number,
                schedule: Some(schedule),
                command: Some(Command::Shell(Text::from(&script))),
                layer: Arc::clone(layer),
            });
        }
        JobFile {
            jobs: Arc::new(Definitions::pack(&jobs)),
            overrides: Vec::new(),
            objects: Vec::new(),
            differences: std::mem::take(&mut self.differences),
        }
    }

    /// In seconds. cronie draws its one factor at each start; here it is fixed for the host, so
    /// that a restart neither repeats nor skips a run.
    fn delay(&self, variables: &Variables) -> u32 {
        let most =
            variable(variables, "RANDOM_DELAY").filter(|_| self.table.dialect == Dialect::Cronie);
        let thousandths = (self.context.host.seed("RANDOM_DELAY") % 1000) as u32;
        most.and_then(|most| random_delay(most.as_bytes()))
            .map_or(0, |most| most * thousandths / 1000 * 60)
    }
}

impl Found<'_> {
    fn layer(&self, user: &str, input: &[u8], line: CronLine) -> Layer {
        let variables = &self.variables;
        let mut settings = vec![
            Setting::User(Some(Account(user.into()))),
            Setting::Overlap(Overlap::Allow),
            Setting::Pam(true),
        ];
        settings.extend(
            (!variables.is_empty()).then(|| Setting::Env(Env::from(Arc::clone(variables)))),
        );
        settings.extend((!input.is_empty()).then(|| Setting::Stdin(Input(input.into()))));
        settings.extend(
            variable(variables, "SHELL").map(|shell| Setting::Shell(Shell::at(shell.clone()))),
        );
        settings.extend(
            self.zone
                .as_ref()
                .map(|zone| Setting::Timezone(Some(zone.name().into()))),
        );
        Layer {
            settings,
            in_definition: vec!["schedule", "command"],
            cron: Some(line),
            ..Layer::default()
        }
    }
}

fn random_delay(value: &[u8]) -> Option<u32> {
    let digits = value
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    str::from_utf8(&value[..digits])
        .ok()?
        .parse()
        .ok()
        .filter(|minutes| *minutes <= 1440)
}
