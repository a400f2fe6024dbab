//! A job as orders for a keeper.

use std::os::unix::ffi::OsStrExt;

use nix::unistd::Uid;

use super::Daemon;
use super::launcher::sibling;
use crate::job::{Dialect, IoClass, Job, Run};
use crate::keeper::lease::Lease;
use crate::keeper::{EnvFile, Limit, Spec, Unit};
use crate::protocol::bridge::{Handover, Task};
use crate::text::Text;

impl Daemon {
    pub(super) fn spec(&self, run: &Run, job: &Job) -> Spec {
        let (spec, settings) = (self.spec_of_command(run, job), job.settings());
        let Some(worker) = &settings.worker else {
            return spec;
        };

        let patience = settings.lease.notice();
        let task = Task {
            run: run.id,
            job: run.job.clone(),
            due: run.due,
            attempt: run.attempt,
            metadata: settings.metadata.0.clone(),
            report: String::new(),
            patience_seconds: patience.as_secs_f64(),
        };
        let fleet = self.loaded.borrow().host.fleet.clone();
        let user = Uid::effective().is_root().then(|| fleet.user.clone());
        let handover = serde_json::to_vec(&Handover {
            settings: fleet,
            queue: worker.0.clone(),
            task,
        })
        .unwrap_or_default();
        let program = sibling("cronward-fleet").unwrap_or_default();
        let argv = [
            program.as_os_str(),
            "--relay".as_ref(),
            "--root".as_ref(),
            self.layout.root().as_os_str(),
        ];
        // The relay reads the fleet's credentials, so nothing of the job's may reach into it.
        Spec {
            argv: argv.map(|word| word.as_bytes().into()).into(),
            stdin: handover[..].into(),
            user,
            group: None,
            directory: Some("/".into()),
            pam: false,
            unit: None,
            env_files: Vec::new(),
            env: Vec::new(),
            // A worker that cannot be told to stop takes this long to do so by itself.
            kill_after: spec.kill_after.max(patience),
            lease: spec.lease.map(|lease| Lease {
                notice: patience,
                ..lease
            }),
            is_relay: true,
            ..spec
        }
    }

    fn spec_of_command(&self, run: &Run, job: &Job) -> Spec {
        let settings = job.settings();
        let shell = &settings.shell.0.0;
        let mut argv: Vec<Text> = settings
            .wrapper
            .iter()
            .flat_map(|wrapper| wrapper.0.to_vec())
            .collect();
        argv.extend(job.command().argv(&settings.shell));

        let about_run = [
            ("CRONWARD_JOB", run.job.to_string()),
            ("CRONWARD_RUN", run.id.to_string()),
            ("CRONWARD_DUE", run.due.to_string()),
            ("CRONWARD_ATTEMPT", run.attempt.to_string()),
        ];
        let path = settings.usual_path();
        let mut base_env = vec![
            ("SHELL".into(), shell[0].clone()),
            ("PATH".into(), path.into()),
        ];
        if settings.cron().is_none() {
            base_env.extend(
                about_run
                    .iter()
                    .map(|(name, value)| (Text::from(name), Text::from(value))),
            );
        }
        base_env.extend(
            run.host
                .as_deref()
                .map(|host| ("CRONWARD_HOST".into(), host.into())),
        );
        if settings.off_calendar.direction().is_some() {
            base_env.push((
                "CRONWARD_NOMINAL".into(),
                Text::from(&run.nominal.unwrap_or(run.due).to_string()),
            ));
        }
        if settings.cron().map(|line| line.dialect) == Some(Dialect::Cronie) {
            base_env.extend(own_locale());
        }
        let env = settings
            .env
            .variables
            .iter()
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?)));

        let env_files = settings.env_files.0.iter().map(|file| EnvFile {
            path: file.path.clone(),
            optional: file.optional,
        });
        let limits = settings.limits.0.iter().map(|(name, limit)| Limit {
            name: name.to_string(),
            soft: limit.soft,
            hard: limit.hard,
        });
        let history = self.loaded.borrow().host.history;
        Spec {
            job: run.job.to_string(),
            run: run.id.0,
            due: Some(run.due.into()),
            argv,
            stdin: settings.stdin.0.clone(),
            user: settings.user.as_ref().map(|user| user.0.clone()),
            group: settings.group.as_ref().map(|group| group.0.clone()),
            directory: settings
                .directory
                .as_ref()
                .map(|directory| directory.0.clone()),
            umask: settings.is_given("umask").then_some(settings.umask.0),
            pam: settings.pam,
            cron: settings.cron().map(|line| self.cron_spec(job, line)),
            nice: settings.nice.map(|nice| nice.0),
            io_priority: settings.io_class.map(|class| match class {
                IoClass::Realtime(level) => (1, level),
                IoClass::BestEffort(level) => (2, level),
                IoClass::Idle => (3, 0),
            }),
            limits: limits.collect(),
            condition: settings
                .condition
                .as_ref()
                .map(|condition| condition.command.argv(&settings.shell)),
            unit: settings.systemd.as_ref().map(|unit| Unit {
                // Another daemon, under --root, counts its runs from 1 too.
                prefix: format!("cronward-{}-run-{}-", std::process::id(), run.id),
                properties: unit
                    .0
                    .iter()
                    .flat_map(|(name, values)| {
                        values.iter().map(move |value| format!("{name}={value}"))
                    })
                    .collect(),
            }),
            is_users: job.source().owner.is_some() && settings.cron().is_none(),
            base_env,
            env_files: env_files.collect(),
            env: env.collect(),
            timeout: settings.timeout.map(|timeout| timeout.0.0),
            kill_after: settings.kill_after.0,
            lease: job.is_fenced(run).then(|| Lease {
                file: self.layout.leases().join(run.id.to_string()),
                notice: settings
                    .lease
                    .notice()
                    .min(settings.kill_after.0)
                    .max(settings.lease.notice() / 10),
            }),
            is_relay: false,
            success_codes: settings.success_codes.0.clone(),
            skip_codes: settings
                .skip_codes
                .as_ref()
                .map(|codes| codes.0.clone())
                .unwrap_or_default(),
            output: self.layout.output().join(run.id.to_string()),
            max_output: history.max_output.0.min(history.max_size.0 / 4),
            log: self.log,
            result_copy: self.layout.results().join(run.id.to_string()),
            lingering_link: self.layout.lingering().join(run.id.to_string()),
            record: self.layout.records().join(run.id.to_string()),
            root: self.layout.root().into(),
        }
    }
}

/// The variables that cronie passes on from its own environment.
fn own_locale() -> impl Iterator<Item = (Text, Text)> {
    std::env::vars_os()
        .filter(|(name, _)| {
            name == "LANG" || name == "LANGUAGE" || name.as_bytes().starts_with(b"LC_")
        })
        .map(|(name, value)| (name.as_bytes().into(), value.as_bytes().into()))
}
