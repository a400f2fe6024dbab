//! Reads a file of any kind with what it needs to know about the host.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use super::accounts::{Accounts, Lookup};
use super::disk::Rule;
use super::listing::{ADDED, JOB_FILES, USER_TABLES, is_toml};
use super::tracked::{Tracked, Verdict};
use super::{GoodCopy, Interest, added, host_id, rival};
use crate::config::{self, AccountKind, Context, HostId, HostSettings, JobFile, Reading};
use crate::crontab::{self, Table};
use crate::job::{Diagnostic, Dialect, Layer};
use crate::layout::Layout;
use crate::schedule::Zones;
use crate::sys::trust::Guide;

const MAX_SHARED: usize = 100;

pub(super) struct Reader {
    pub layout: Layout,
    pub host: HostId,
    pub zones: Zones,
    pub accounts: Accounts,
    /// So that jobs with equal keys share them across files too.
    layers: HashSet<Arc<Layer>>,
    took_bare_variables: OnceCell<bool>,
}

impl Reader {
    pub fn new(layout: Layout) -> Self {
        Self {
            layout,
            host: host_id(),
            zones: Zones::default(),
            accounts: Accounts::default(),
            layers: HashSet::new(),
            took_bare_variables: OnceCell::new(),
        }
    }

    pub fn host_settings(&mut self, path: &Path, text: &[u8]) -> Reading<HostSettings> {
        let account_exists = &mut |kind, name: &str| self.accounts.exists(kind, name);
        config::read_host_settings(
            path,
            text,
            &mut Context {
                zones: &mut self.zones,
                host: self.host,
                account_exists,
            },
        )
    }

    /// Reads a job file or a crontab, as its place says.
    pub fn jobs(
        &mut self,
        place: &str,
        copy: &GoodCopy,
        defaults: &Layer,
        dialect: Dialect,
    ) -> Reading<JobFile> {
        let mut reading = self.parse(place, copy, defaults, dialect);
        let jobs = reading
            .content
            .as_mut()
            .and_then(|file| Arc::get_mut(&mut file.jobs));
        // The layers of a table share its variables, which comparing would go through for each.
        if let Some(jobs) = jobs.filter(|jobs| jobs.layers().len() <= MAX_SHARED) {
            jobs.share_layers(&mut self.layers);
        }
        reading
    }

    pub fn forget_unused_layers(&mut self) {
        self.layers.retain(|layer| Arc::strong_count(layer) > 1);
    }

    fn parse(
        &mut self,
        place: &str,
        copy: &GoodCopy,
        defaults: &Layer,
        dialect: Dialect,
    ) -> Reading<JobFile> {
        let account_exists = &mut |kind, name: &str| self.accounts.exists(kind, name);
        let context = &mut Context {
            zones: &mut self.zones,
            host: self.host,
            account_exists,
        };
        if place.starts_with(JOB_FILES) {
            return config::read_job_file(&copy.path, &copy.text, defaults, context);
        }

        if added::is_calendar(place) {
            return config::read_calendar(&copy.path, &copy.text, context);
        }
        if place.starts_with(ADDED) {
            return config::read_added(
                &copy.path,
                &copy.text,
                added::user_of(place),
                defaults,
                context,
            );
        }

        let table = Table {
            place,
            // Any user could switch a file off that way, so cronward has no such rule.
            was_ignored: (copy.has_other_names && dialect == Dialect::Debian)
                .then_some("it has a second hard link"),
            took_bare_variables: &|| {
                *self
                    .took_bare_variables
                    .get_or_init(|| rival::took_bare_variables(&self.layout))
            },
            ..Table::loose(&copy.path, place.strip_prefix(USER_TABLES), dialect)
        };
        crontab::read_table(&table, &copy.text, context)
    }

    pub fn examine(
        &mut self,
        file: &mut Tracked<JobFile>,
        (place, path): (&str, &Path),
        guide: &mut Guide<'_>,
        defaults: &Layer,
        dialect: Dialect,
        interest: &mut Interest,
    ) -> Verdict<JobFile> {
        let rule = match place
            .strip_prefix(USER_TABLES)
            .or(added::user_of(place))
            .map(|user| self.accounts.look_up(AccountKind::User, user))
        {
            None if is_toml(place) => Rule::Toml,
            None => Rule::SystemTable(dialect),
            Some(Lookup::Found(uid)) if is_toml(place) => Rule::AddedBy(uid),
            Some(Lookup::Found(uid)) => Rule::UserTable(dialect, uid),
            Some(Lookup::Missing) => {
                let warning = Diagnostic::new(
                    crate::job::Severity::Warning,
                    path,
                    "not loaded: there is no user of this name",
                );
                return file.refuse(warning);
            }
            Some(Lookup::Unknown) => {
                return file.postpone(Diagnostic::error(path, "cannot look up its user"), interest);
            }
        };

        let guesses = self.accounts.guesses;
        let verdict = file.examine(path, guide, rule, interest, &mut |copy| {
            self.jobs(place, copy, defaults, dialect)
        });
        // Debian's cron ignored a whole file for one unknown user, so the takeover needs the answer.
        if self.accounts.guesses != guesses && matches!(rule, Rule::SystemTable(_)) {
            (file.is_unread, file.is_settled, interest.retry) = (true, false, true);
        }
        file.diagnostics
            .iter_mut()
            .for_each(|diagnostic| diagnostic.owner = rule.owner());
        verdict
    }
}
