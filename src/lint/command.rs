//! Commands that hide a failure, or cannot be run.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Finding;
use crate::job::{Command, Job};
use crate::sys::accounts::Identity;

/// What a shell does by itself.
const BUILT_IN: &str = ". : [ alias break builtin case cd command declare echo eval exec exit export false for function if kill let local \
    printf pwd read readonly return select set shift shopt source test time trap true type ulimit umask unset until wait while";

pub(super) fn findings(job: &Job) -> Vec<Finding> {
    let (is_cron, mut findings) = (job.settings().cron().is_some(), missing_paths(job));
    let argv = job.command().argv(&job.settings().shell);
    let script = match &argv[..] {
        [shell, .., option, script]
            if shell.as_bytes().ends_with(b"sh") && option.as_bytes().ends_with(b"c") =>
        {
            script.lossy()
        }
        _ => return findings,
    };
    let has_pipefail = argv.iter().any(|word| word.lossy().contains("pipefail"));
    let only_feeds_text = script.matches('|').count() == 1
        && !script.contains([';', '&', '\n'])
        && ["echo ", "printf "]
            .iter()
            .any(|word| script.starts_with(word));
    if has_pipe(&script) && !has_pipefail && !only_feeds_text {
        let help = match is_cron {
            true => "set SHELL=/bin/bash, and start the command with `set -o pipefail;`",
            false => r#"add: shell = ["bash", "-o", "pipefail", "-c"]"#,
        };
        findings.push((
            "succeeds whenever the last command of its pipeline does, even if another fails".into(),
            help.into(),
        ));
    }
    if !is_cron && script.contains("\\%") {
        findings.push((
            "has a `\\%`, which only a crontab needs".into(),
            "write a plain %; within quotes the backslash would stay".into(),
        ));
    }
    findings
}

/// A condition or a wrapper may wait for a mount, and a unit may have a root of its own.
fn may_see_other_files(job: &Job) -> bool {
    let has_own_root = job.settings().systemd.as_ref().is_some_and(|unit| {
        unit.0
            .keys()
            .any(|name| name.starts_with("Root") || name.starts_with("Bind"))
    });
    has_own_root || job.settings().wrapper.is_some() || job.settings().condition.is_some()
}

fn missing_paths(job: &Job) -> Vec<Finding> {
    let settings = job.settings();
    let shell = settings
        .shell
        .0
        .0
        .first()
        .filter(|_| matches!(job.command(), Command::Shell(_)))
        .map(|shell| ("shell", shell));
    let env_files = settings
        .env_files
        .0
        .iter()
        .filter(|file| !file.optional)
        .map(|file| ("env file", &file.path));
    let needed = shell
        .into_iter()
        .chain(
            settings
                .directory
                .as_ref()
                .map(|folder| ("directory", &folder.0)),
        )
        .chain(env_files);
    let is_missing = |path: &Path| path.is_absolute() && matches!(path.try_exists(), Ok(false));
    let missing = needed
        .filter(|(_, path)| !may_see_other_files(job) && is_missing(path.as_os_str().as_ref()));
    missing
        .map(|(what, path)| {
            (
                format!("needs the {what} {path}, which does not exist"),
                "mend the path, or create it".into(),
            )
        })
        .collect()
}

/// Outside quotes and comments. In a `case` or a here-document, a bar may be no pipe.
fn has_pipe(script: &str) -> bool {
    let (mut characters, mut until, mut before) = (script.chars().peekable(), None, ' ');
    while let Some(character) = characters.next() {
        match (character, until) {
            (_, Some(end)) if character == end => until = None,
            ('\\', None | Some('"')) => _ = characters.next(),
            ('\'' | '"', None) => until = Some(character),
            ('#', None) if before.is_whitespace() => until = Some('\n'),
            ('|', None) if characters.next_if_eq(&'|').is_none() && before != '>' => {
                return !script.contains("esac") && !script.contains("<<");
            }
            _ => {}
        }
        before = character;
    }
    false
}

/// Thousands of jobs often share a user and a program.
#[derive(Default)]
pub(super) struct Programs {
    users: HashMap<(Option<String>, Option<String>), Option<Identity>>,
    verdicts: HashMap<(u32, u32, String, String), Option<Finding>>,
}

impl Programs {
    pub fn finding(&mut self, job: &Job) -> Option<Finding> {
        let (settings, program) = (job.settings(), program(job)?);

        // An env file can set PATH, and a relative path starts from wherever the job does.
        if may_see_other_files(job)
            || (!program.starts_with('/')
                && (program.contains('/') || !settings.env_files.0.is_empty()))
        {
            return None;
        }

        let names = [&settings.user, &settings.group]
            .map(|account| account.as_ref().map(|account| account.0.clone()));
        let look_up = |(user, group): &(Option<String>, Option<String>)| {
            Identity::look_up(user.as_deref().or(Some("root")), group.as_deref()).ok()
        };
        let identity = self
            .users
            .entry(names.into())
            .or_insert_with_key(look_up)
            .as_ref()?;
        let path = settings
            .env
            .variables
            .get(&"PATH".into())
            .and_then(Option::as_ref)
            .map_or(settings.usual_path().into(), |path| {
                path.lossy().into_owned()
            });
        let key = (identity.uid.as_raw(), identity.gid.as_raw(), program, path);
        self.verdicts
            .entry(key)
            .or_insert_with_key(|(.., program, path)| verdict(program, path, identity))
            .clone()
    }
}

/// The first word, if that is plainly the name of a program.
fn program(job: &Job) -> Option<String> {
    let command = job.command();
    let script = match &command {
        Command::Argv(words) => return Some(words.0.first()?.lossy().into()),
        Command::Shell(script) => script.lossy(),
    };
    let is_posix_shell = job
        .settings()
        .shell
        .0
        .0
        .first()?
        .as_bytes()
        .ends_with(b"sh");
    let mut words = shlex::Shlex::new(&script).skip_while(|word| {
        word.contains('=') && !word.starts_with("PATH=") && !word.contains(['(', '`', ';'])
    });
    let first = words.next()?;
    let word = first.split([';', '&', '|', '<', '>']).next()?;
    let is_plain = word.starts_with(|c: char| !c.is_ascii_digit())
        && word
            .chars()
            .all(|c| c.is_alphanumeric() || "/._-+".contains(c));
    (is_posix_shell && is_plain && !BUILT_IN.split_whitespace().any(|known| known == word))
        .then(|| word.into())
}

fn verdict(program: &str, path: &str, identity: &Identity) -> Option<Finding> {
    let candidates: Vec<PathBuf> = if program.starts_with('/') {
        vec![program.into()]
    } else {
        path.split(':')
            .map(|folder| Path::new(folder).join(program))
            .collect()
    };
    // Whoever checks may not be able to look everywhere.
    let present: Vec<&PathBuf> = candidates
        .iter()
        .filter(|file| !matches!(file.try_exists(), Ok(false)))
        .collect();
    let obstacle = |file: &&PathBuf| {
        let is_closed = |part: &&Path| {
            part.metadata().is_ok_and(|found| {
                !identity.may_execute(found.mode(), found.uid(), found.gid(), found.is_dir())
            })
        };
        file.is_dir()
            .then_some(file.as_path())
            .or(file.ancestors().find(is_closed))
            .map(Path::to_owned)
    };
    match present
        .iter()
        .map(obstacle)
        .collect::<Option<Vec<_>>>()?
        .first()
    {
        None if program.starts_with('/') => Some((
            format!("runs {program}, which does not exist"),
            "mend the path, or install the program".into(),
        )),
        None => Some((
            format!("runs `{program}`, which is not on its PATH"),
            format!("write its full path, or set PATH; the job's is {path}"),
        )),
        Some(part) => Some((
            format!(
                "runs {program}, which the user {} may not execute",
                identity.name
            ),
            format!("see `ls -ld {}`; it may need `chmod +x`", part.display()),
        )),
    }
}
