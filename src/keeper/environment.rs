//! A job's variables, built from nothing but its spec, its user and the host's locale.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::unistd::Uid;

use super::{EnvFile, Failure, Spec, env_file};
use crate::sys::accounts::Identity;
use crate::sys::pam::Session;
use crate::sys::{files, trust};
use crate::text::Text;

const MAX_FILE: u64 = 1 << 20;
const LOCALE_FILES: [&str; 2] = ["/etc/locale.conf", "/etc/default/locale"];

pub(super) type Variables = BTreeMap<Text, Text>;

/// The variables half-way: with what had to be read before privileges were dropped.
pub(super) struct Environment<'a> {
    spec: &'a Spec,
    variables: Variables,
    /// What a crontab cannot change.
    forced: Vec<(Text, Text)>,
    /// The text of each of the `env_files` that root alone controls.
    read_as_root: Vec<Option<Vec<u8>>>,
}

impl<'a> Environment<'a> {
    pub fn read_privileged(
        spec: &'a Spec,
        identity: &Identity,
        session: Option<&Session>,
    ) -> Result<Self, Failure> {
        let is_full = spec
            .cron
            .as_ref()
            .is_none_or(|cron| cron.sets_user_and_locale);
        let mut variables = if is_full { locale() } else { Variables::new() };
        for entry in session.map(Session::variables).unwrap_or_default() {
            let equals = entry.iter().position(|byte| *byte == b'=');
            variables
                .extend(equals.map(|at| (Text::from(&entry[..at]), Text::from(&entry[at + 1..]))));
        }

        let names = ["LOGNAME", "USER"]
            .into_iter()
            .take(if is_full { 2 } else { 1 });
        let names: Vec<_> = names
            .map(|name| (Text::from(name), Text::from(&identity.name)))
            .collect();
        variables.insert("HOME".into(), identity.home.as_os_str().as_bytes().into());
        variables.extend(names.clone());
        variables.extend(spec.base_env.iter().cloned());

        let read = |file: &EnvFile| {
            if spec.is_users {
                Ok(None)
            } else {
                read_if_trusted(file, &spec.root).map_err(file.failure())
            }
        };
        Ok(Self {
            spec,
            variables,
            forced: if spec.cron.is_some() {
                names
            } else {
                Vec::new()
            },
            read_as_root: spec.env_files.iter().map(read).collect::<Result<_, _>>()?,
        })
    }

    /// Reads the other files, with whatever rights the process has now.
    pub fn finish(mut self) -> Result<Variables, Failure> {
        for (file, text) in self.spec.env_files.iter().zip(self.read_as_root) {
            let text = match text.map_or_else(|| read(Path::new(file.path.as_os_str())), Ok) {
                Err(error) if file.optional && error.kind() == ErrorKind::NotFound => continue,
                text => text.map_err(file.failure())?,
            };

            let parsed = env_file::parse(&text);
            if let Some(line) = parsed.unclosed_quote {
                return Err(format!("{}:{line}: this quote is never closed", file.path).into());
            }
            // Standard error is the job's output by now. Ten lines never fill its pipe.
            for line in parsed.ignored_lines.iter().take(10) {
                eprintln!(
                    "cronward: {}:{line}: ignored, since it is not NAME=value",
                    file.path
                );
            }
            self.variables.extend(parsed.variables);
        }
        self.variables
            .extend(self.spec.env.iter().cloned().chain(self.forced));
        Ok(self.variables)
    }
}

impl EnvFile {
    fn failure(&self) -> impl FnOnce(io::Error) -> Failure {
        Failure::at(format!("cannot read the env file {}", self.path))
    }
}

fn locale() -> Variables {
    let text = LOCALE_FILES
        .into_iter()
        .find_map(|path| read(Path::new(path)).ok())
        .unwrap_or_default();
    let is_locale =
        |name: &Text| name.as_bytes().starts_with(b"LANG") || name.as_bytes().starts_with(b"LC_");
    env_file::parse(&text)
        .variables
        .into_iter()
        .filter(|(name, _)| is_locale(name))
        .collect()
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    files::read_at_most(files::open_regular(path)?.0, MAX_FILE)
}

/// Anyone else who controlled the path could point it at a file that only root may read.
fn read_if_trusted(file: &EnvFile, root: &Path) -> io::Result<Option<Vec<u8>>> {
    if !Uid::effective().is_root() {
        return Ok(None);
    }
    let trust::Route {
        flaw: None,
        end: Ok(path),
        ..
    } = trust::follow(Path::new(file.path.as_os_str()), root)
    else {
        return Ok(None);
    };
    let (opened, metadata) = files::open_regular(&path)?;
    trust::flaw(&path, &metadata)
        .is_none()
        .then(|| files::read_at_most(opened, MAX_FILE))
        .transpose()
}
