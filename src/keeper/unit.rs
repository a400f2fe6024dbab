//! A run in a transient systemd unit. The job's process is then `systemd-run`, as root, which hands
//! the job's input and output to the unit and exits as the unit's command did.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::sys::signal::Signal;
use nix::unistd::Uid;

use super::child::{Invocation, invocations};
use super::environment::{Environment, Variables};
use super::{Failure, Spec, Unit};
use crate::sys::accounts::Identity;
use crate::text::Text;

const SYSTEMD_RUN: &str = "/usr/bin/systemd-run";
const SYSTEMCTL: &str = "/usr/bin/systemctl";
/// systemd takes a death by SIGTERM, SIGINT, SIGHUP or SIGPIPE for a success.
const FAIL_IF_KILLED: &str = "ExecStopPost=+/usr/bin/test ${EXIT_CODE} = exited";

impl Spec {
    /// Anyone can read a unit's properties, so its variables go through this file.
    pub(super) fn unit_variables(&self) -> PathBuf {
        self.record.with_extension("env")
    }
}

impl Unit {
    /// The job's command and its condition's, each in a unit.
    pub(super) fn commands(
        &self,
        spec: &Spec,
        identity: &Identity,
        environment: Environment<'_>,
    ) -> Result<(Invocation, Option<Invocation>), Failure> {
        if !Path::new("/run/systemd/system").is_dir() || !Uid::effective().is_root() {
            let lack = if Uid::effective().is_root() {
                "this host does not run systemd"
            } else {
                "the daemon does not run as root"
            };
            return Err(format!(
                "it has `systemd` settings and {lack}; it is not run without them"
            )
            .into());
        }

        let as_user = identity.act_as(|| {
            environment
                .finish()
                .and_then(|variables| Ok((invocations(spec, &variables)?, variables)))
        });
        let ((job, condition), variables) =
            as_user.map_err(Failure::at("cannot act as the job's user"))??;
        let _ = fs::remove_file(spec.unit_variables());
        let file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(spec.unit_variables());
        file.and_then(|mut file| file.write_all(&env_file(&variables)))
            .map_err(Failure::at("cannot hand the variables to systemd"))?;

        let wrap = |part: &str, (program, words): Invocation| {
            let options = [
                "systemd-run",
                "--quiet",
                "--wait",
                "--pipe",
                "--collect",
                "--no-ask-password",
            ]
            .map(String::from);
            let names = [
                format!("--unit={}{part}", self.prefix),
                format!("--description=cronward run {}", spec.run),
            ];
            let properties = properties(spec, identity)
                .into_iter()
                .chain(self.properties.iter().cloned())
                .map(|property| format!("--property={property}"));
            let options = options
                .into_iter()
                .chain(names)
                .chain(properties)
                .chain(["--".into()])
                .map(|option| Text::from(&option));
            // systemd would put variables in place of `$NAME`.
            let literal = |word: &Text| {
                Text::from(
                    &word
                        .as_bytes()
                        .split(|byte| *byte == b'$')
                        .collect::<Vec<_>>()
                        .join(&b"$$"[..])[..],
                )
            };
            (
                SYSTEMD_RUN.into(),
                options
                    .chain([program.as_os_str().as_bytes().into()])
                    .chain(words.iter().skip(1).map(literal))
                    .collect(),
            )
        };
        Ok((
            wrap("job", job),
            condition.map(|condition| wrap("condition", condition)),
        ))
    }

    /// What sends a signal to every process of the run.
    pub fn signaller(&self, signal: Signal) -> Command {
        let mut command = Command::new(SYSTEMCTL);
        command.args([
            "kill",
            "--no-ask-password",
            "--signal",
            signal.as_str(),
            &format!("{}*", self.prefix),
        ]);
        command
            .env_clear()
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }
}

/// What the keeper would otherwise do to the process itself.
fn properties(spec: &Spec, identity: &Identity) -> Vec<String> {
    let directory = spec
        .directory
        .as_ref()
        .map_or_else(|| format!("-{}", identity.home.display()), Text::to_string);
    let limit = |value: u64| {
        if value == libc::RLIM_INFINITY {
            "infinity".into()
        } else {
            value.to_string()
        }
    };
    let mut properties = vec![
        FAIL_IF_KILLED.into(),
        "IgnoreSIGPIPE=no".into(),
        format!("EnvironmentFile={}", spec.unit_variables().display()),
        format!("WorkingDirectory={directory}"),
        format!("TimeoutStopSec={}ms", spec.kill_after.as_millis().max(1)),
    ];
    properties.extend(spec.user.iter().map(|_| format!("User={}", identity.name)));
    properties.extend(spec.group.iter().map(|_| format!("Group={}", identity.gid)));
    properties.extend(
        spec.pam
            .then(|| format!("PAMName={}", crate::sys::pam::SERVICE.to_string_lossy())),
    );
    properties.extend(spec.umask.map(|umask| format!("UMask={umask:04o}")));
    properties.extend(spec.nice.map(|nice| format!("Nice={nice}")));
    properties.extend(spec.io_priority.iter().flat_map(|(class, level)| {
        [
            format!("IOSchedulingClass={class}"),
            format!("IOSchedulingPriority={level}"),
        ]
    }));
    properties.extend(spec.limits.iter().map(|each| {
        format!(
            "Limit{}={}:{}",
            each.name.to_uppercase(),
            limit(each.soft),
            limit(each.hard)
        )
    }));
    // In case the keeper is killed.
    properties.extend(spec.timeout.map(|timeout| {
        format!(
            "RuntimeMaxSec={}",
            (timeout + spec.kill_after).as_secs() + 5
        )
    }));
    properties
}

fn env_file(variables: &Variables) -> Vec<u8> {
    let line = |(name, value): (&Text, &Text)| {
        let escaped = value.as_bytes().iter().flat_map(|byte| {
            b"\"\\$`"
                .contains(byte)
                .then_some(b'\\')
                .into_iter()
                .chain([*byte])
        });
        [
            name.as_bytes(),
            b"=\"",
            &escaped.collect::<Vec<_>>(),
            b"\"\n",
        ]
        .concat()
    };
    variables.iter().flat_map(line).collect()
}
