//! The job's own process, from `fork` to `exec`.

use std::convert::Infallible;
use std::ffi::{CString, OsStr};
use std::io::{self, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{self, AccessFlags, Pid, Uid};

use super::environment::{Environment, Variables};

use super::{Entry, Failure, Limit, Record, Spec, Start, within_setup_limit};
use crate::sys::accounts::Identity;
use crate::sys::pam::Session;
use crate::sys::process::{self, CStrings};
use crate::sys::tree::ProcessId;
use crate::sys::{clock, files, sharing};
use crate::text::Text;

pub(super) struct Child<'a> {
    pub spec: &'a Spec,
    pub record: &'a Record,
    pub link: &'a UnixStream,
    pub identity: &'a Identity,
    pub keeper: ProcessId,
    pub session: Option<&'a Session>,
    /// The time since boot at which its lease runs out.
    pub start_by: Option<Duration>,
}

/// How long a condition's command may take, in seconds.
const CONDITION_LIMIT: u32 = 60;

struct Ready {
    job: Program,
    condition: Option<Program>,
    variables: CStrings,
}

struct Program {
    path: CString,
    arguments: CStrings,
}

/// A pipe that the job may open again, as `>/dev/stderr` does.
pub(super) fn pipe_for(identity: &Identity) -> Result<(PipeReader, PipeWriter), Failure> {
    let (reader, writer) = io::pipe().map_err(Failure::at("cannot make a pipe"))?;
    if Uid::effective().is_root() {
        // Refused only for a user whom this namespace lacks, which is reported at the change of user.
        let _ = unistd::fchown(&writer, Some(identity.uid), None);
    }
    Ok((reader, writer))
}

impl Child<'_> {
    /// If the process has yet to call `exec` on return, it comes with a pipe that closes when it does.
    pub fn start(&self, output: PipeWriter) -> io::Result<(Pid, Option<PipeReader>)> {
        if self.spec.condition.is_none() {
            return Ok((
                sharing::lend_memory_until_exec(&mut || self.run(&output))?,
                None,
            ));
        }
        // The keeper has to be awake while a condition runs, for its output and for a cancel.
        let (exec_notice, _pending) = io::pipe()?;
        Ok((
            process::fork_single_threaded(|| self.run(&output))?,
            Some(exec_notice),
        ))
    }

    /// Returns only if the command is not run.
    fn run(&self, output: &PipeWriter) -> i32 {
        let failure = match within_setup_limit(|| self.prepare(output)) {
            Ok(ready) => match self.wait_for_go() {
                Ok(true) => {
                    if let Some(reason) = self.unmet(&ready) {
                        return i32::from(self.record.append(&Entry::Unmet { reason }).is_err());
                    }
                    let Err(failure) = self.exec(&ready.job, &ready.variables);
                    // For a crontab line, the mail is how anyone learns of it.
                    self.spec
                        .cron
                        .iter()
                        .for_each(|_| eprintln!("{}", failure.reason));
                    failure
                }
                Ok(false) => return 0,
                Err(error) => Failure::at("cannot mark the run as started")(error),
            },
            Err(failure) => failure,
        };
        let _ = self.record.append(&Entry::Failed(failure));
        1
    }

    /// Everything that can be done before the due time.
    fn prepare(&self, output: &PipeWriter) -> Result<Ready, Failure> {
        let (spec, identity) = (self.spec, self.identity);
        unistd::setsid().map_err(Failure::at("cannot start a session"))?;
        self.connect(output)?;
        if let Some(unit) = &spec.unit {
            let environment = Environment::read_privileged(spec, identity, None)?;
            self.guard()?;
            let (job, condition) = unit.commands(spec, identity, environment)?;
            return Ready::new(job, condition, &Variables::new());
        }
        self.claim_resources()?;

        let environment = Environment::read_privileged(spec, identity, self.session)?;
        identity.assume_irrevocably(|| {
            self.session
                .into_iter()
                .for_each(Session::renew_credentials)
        })?;
        self.guard()?;

        let variables = environment.finish()?;
        spec.umask.map(Mode::from_bits_truncate).map(umask);
        self.enter_directory(&variables)?;

        let (job, condition) = invocations(spec, &variables)?;
        Ready::new(job, condition, &variables)
    }

    /// Until exec, this process holds the record and may hold secrets that only root can read.
    /// It must also not outlive its keeper while it waits.
    fn guard(&self) -> Result<(), Failure> {
        let guarded =
            prctl::set_dumpable(false).and_then(|()| prctl::set_pdeathsig(Signal::SIGKILL));
        guarded.map_err(Failure::at("cannot guard the process"))?;
        (unistd::getppid().as_raw() == self.keeper.pid)
            .then_some(())
            .ok_or_else(|| "its keeper died".to_string().into())
    }

    fn enter_directory(&self, variables: &Variables) -> Result<(), Failure> {
        let enter = |path: &Text| {
            unistd::chdir(path.as_os_str())
                .map_err(Failure::at(format_args!("cannot enter {path}")))
        };
        // The keeper's own folder is `/`, which stands in where nothing else can be entered.
        match (&self.spec.directory, &self.spec.cron) {
            (Some(path), _) => enter(path),
            (None, None) => unistd::chdir(&self.identity.home).or(Ok(())),
            (None, Some(cron)) => enter(
                &variables
                    .get(&Text::from("HOME"))
                    .cloned()
                    .unwrap_or_default(),
            )
            .or_else(|failure| {
                cron.homeless_directory
                    .as_ref()
                    .map(|folder| unistd::chdir(folder).unwrap_or_default())
                    .ok_or(failure)
            }),
        }
    }

    fn connect(&self, output: &PipeWriter) -> Result<(), Failure> {
        let text = self.spec.stdin.as_bytes();
        // Any pipe takes this much without a reader. More goes in a file, so nobody has to feed it.
        let input = if text.len() <= libc::PIPE_BUF {
            let (reader, mut writer) = pipe_for(self.identity)?;
            writer.write_all(text).map(|()| OwnedFd::from(reader))
        } else {
            files::anonymous_file().and_then(|mut file| {
                file.write_all(text)
                    .and(file.rewind())
                    .map(|()| file.into())
            })
        };

        let connected = input.and_then(|input| {
            unistd::dup2_stdin(input)?;
            unistd::dup2_stdout(output)?;
            unistd::dup2_stderr(output)?;
            process::close_others_on_exec()
        });
        connected.map_err(Failure::at("cannot connect standard input and output"))
    }

    /// What may need root: priorities, and room for limits above the inherited ones. The limits
    /// themselves come last, since they could keep this process from writing the record.
    fn claim_resources(&self) -> Result<(), Failure> {
        if let Some(nice) = self.spec.nice {
            process::set_nice(nice)
                .map_err(Failure::at(format_args!("cannot set nice to {nice}")))?;
        }
        if let Some((class, level)) = self.spec.io_priority {
            process::set_io_priority(class, level).map_err(Failure::at("cannot set io_class"))?;
        }
        self.spec.limits.iter().try_for_each(|limit| {
            limit.apply(|resource| {
                let (soft, hard) = getrlimit(resource)?;
                setrlimit(resource, soft.max(limit.soft), hard.max(limit.hard))
            })
        })
    }

    /// Whether the run is on. If so, the record says "started" and no daemon can take that back.
    fn wait_for_go(&self) -> io::Result<bool> {
        let (job, keeper) = (ProcessId::this(), self.keeper);
        process::default_signal_actions();
        process::unblock_signals();
        if self.record.status().revoked
            || sharing::at_rest(|| { self.link }.read_exact(&mut [0])).is_err()
        {
            return Ok(false);
        }

        prctl::set_pdeathsig(None)?;
        sharing::at_rest(|| self.spec.due.map(clock::sleep_the_moment_until));
        if self
            .start_by
            .is_some_and(|time| time <= clock::since_boot())
        {
            return Err(io::Error::other("its lease has run out"));
        }
        self.record.append(&Entry::Started(Start {
            time: SystemTime::now(),
            uptime: clock::uptime(),
            job,
            keeper,
        }))?;
        Ok(self.record.status().started.is_some())
    }

    /// Runs the condition, if there is one, as the job would be run but with its output discarded.
    fn unmet(&self, ready: &Ready) -> Option<String> {
        let program = ready.condition.as_ref()?;
        let check = process::fork_single_threaded(|| {
            let null = std::fs::File::options()
                .read(true)
                .write(true)
                .open("/dev/null");
            let _ = null.map(|null| {
                [
                    unistd::dup2_stdin(&null),
                    unistd::dup2_stdout(&null),
                    unistd::dup2_stderr(&null),
                ]
            });
            unistd::alarm::set(CONDITION_LIMIT);
            let Err(failure) = self.exec(program, &ready.variables);
            failure.exit_code.unwrap_or(1)
        });
        let why = match check.and_then(|check| waitpid(check, None)) {
            Ok(WaitStatus::Exited(_, 0)) => return None,
            Ok(WaitStatus::Exited(_, code)) => format!("exit code {code}"),
            Ok(WaitStatus::Signaled(_, Signal::SIGALRM, _)) => {
                format!("no answer within {CONDITION_LIMIT}s")
            }
            Ok(_) => "killed by a signal".into(),
            Err(error) => error.desc().into(),
        };
        Some(format!("its condition is not met: {why}"))
    }

    fn exec(&self, program: &Program, variables: &CStrings) -> Result<Infallible, Failure> {
        for limit in self.spec.limits.iter().filter(|_| self.spec.unit.is_none()) {
            limit.apply(|resource| setrlimit(resource, limit.soft, limit.hard))?;
        }

        let error = process::exec(&program.path, &program.arguments, variables);
        let hint = match error {
            Errno::ENOEXEC => "; a script needs a first line such as #!/bin/sh",
            Errno::ENOENT if unistd::access(&*program.path, AccessFlags::F_OK).is_ok() => {
                "; check the program on its #! line, and that the line does not end in CRLF"
            }
            _ => "",
        };
        let reason = format!(
            "cannot run {:.1000}: {}{hint}",
            program.path.to_string_lossy(),
            error.desc()
        );
        Err(Failure {
            exit_code: Some(if error == Errno::ENOENT { 127 } else { 126 }),
            ..reason.into()
        })
    }
}

impl Ready {
    fn new(
        job: Invocation,
        condition: Option<Invocation>,
        variables: &Variables,
    ) -> Result<Self, Failure> {
        let has_nul =
            |_| Failure::from("the command or a variable holds a NUL character".to_string());
        let program = |(path, words): Invocation| {
            Ok(Program {
                path: CString::new(path.as_os_str().as_bytes())?,
                arguments: CStrings::new(words.iter().map(|word| word.as_bytes().to_vec()))?,
            })
        };
        let variables = variables
            .iter()
            .map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes()].concat());
        Ok(Self {
            job: program(job).map_err(has_nul)?,
            condition: condition.map(program).transpose().map_err(has_nul)?,
            variables: CStrings::new(variables).map_err(has_nul)?,
        })
    }
}

impl Limit {
    fn apply(&self, set: impl FnOnce(Resource) -> nix::Result<()>) -> Result<(), Failure> {
        let resource = process::RESOURCES
            .iter()
            .find(|(name, _)| *name == self.name)
            .ok_or(Errno::EINVAL);
        let applied = resource.and_then(|(_, resource)| set(*resource));
        applied.map_err(Failure::at(format_args!(
            "cannot set the limit {}",
            self.name
        )))
    }
}

/// A program's file, and its arguments from the zeroth on.
pub(super) type Invocation = (PathBuf, Vec<Text>);

/// The job's command and its condition's.
pub(super) fn invocations(
    spec: &Spec,
    variables: &Variables,
) -> Result<(Invocation, Option<Invocation>), Failure> {
    let find = |argv: &Vec<Text>| {
        find_program(&argv.first().cloned().unwrap_or_default(), variables)
            .map(|path| (path, argv.clone()))
    };
    Ok((
        find(&spec.argv)?,
        spec.condition.as_ref().map(find).transpose()?,
    ))
}

/// Searches the job's own `PATH`, as its user and from its directory.
fn find_program(name: &Text, variables: &Variables) -> Result<PathBuf, Failure> {
    let not_found = |reason: String| Failure {
        exit_code: Some(127),
        ..reason.into()
    };
    let program = Path::new(name.as_os_str());
    if name.as_bytes().contains(&b'/') {
        return Ok(program.into());
    }

    let path = variables
        .get(&Text::from("PATH"))
        .map_or(OsStr::new(""), Text::as_os_str);
    let mut candidates = std::env::split_paths(path).map(|folder| folder.join(program));
    let found =
        candidates.find(|file| file.is_file() && unistd::access(file, AccessFlags::X_OK).is_ok());
    found.ok_or_else(|| not_found(format!("command not found on the job's PATH: {name:.1000}")))
}
