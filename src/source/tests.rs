use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;
use crate::job::{Command, Severity};

/// A root folder, and what a daemon would have in force from it.
struct Host {
    root: tempfile::TempDir,
    catalog: Catalog,
    copies: GoodCopies,
    jobs: BTreeMap<JobName, Job>,
    problems: Vec<Diagnostic>,
}

const A: &str = "etc/cronward/jobs.d/a.toml";
const B: &str = "etc/cronward/jobs.d/b.toml";
const SETTINGS: &str = "etc/cronward/cronward.toml";

fn job(name: &str, command: &str) -> String {
    format!("[job.{name}]\nschedule = '@daily'\ncommand = '{command}'\n")
}

impl Host {
    fn new() -> Self {
        let root = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(0o755))
            .tempdir()
            .unwrap();
        let catalog = Catalog::offline(Layout::new(root.path()));
        Self {
            root,
            catalog,
            copies: GoodCopies::new(),
            jobs: BTreeMap::new(),
            problems: Vec::new(),
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    fn write(&self, path: &str, text: &str) {
        crate::sys::files::make_folder(self.path(path).parent().unwrap(), 0o755).unwrap();
        fs::write(self.path(path), text).unwrap();
        self.chmod(path, 0o644);
    }

    fn chmod(&self, path: &str, mode: u32) {
        fs::set_permissions(self.path(path), PermissionsExt::from_mode(mode)).unwrap();
    }

    fn restart(&mut self) {
        // The old one has to let go of cron's lock first.
        self.catalog = Catalog::offline(Layout::new(self.root.path()));
        self.catalog =
            Catalog::for_daemon(Layout::new(self.root.path()), self.copies.clone(), false);
        self.jobs.clear();
    }

    /// Each job in force, as `name=command`.
    fn scan(&mut self) -> Vec<String> {
        let scan = self.catalog.scan();
        self.jobs.retain(|name, _| !scan.removed.contains(name));
        self.jobs
            .extend(scan.jobs.into_iter().map(|job| (job.name().clone(), job)));
        for (place, copy) in scan.copies {
            self.copies.remove(&place);
            self.copies.extend(copy.map(|copy| (place, copy)));
        }
        self.problems = scan.diagnostics;

        let line = |job: &Job| match &job.command() {
            Command::Shell(script) => format!("{}={script}", job.name()),
            Command::Argv(_) => job.name().to_string(),
        };
        self.jobs.values().map(line).collect()
    }

    fn says(&self, severity: Severity, words: &str) -> bool {
        self.problems
            .iter()
            .any(|problem| problem.severity == severity && problem.to_string().contains(words))
    }
}

#[test]
fn a_broken_file_keeps_its_last_good_version_across_restarts_until_deleted() {
    let mut host = Host::new();
    host.write(A, &job("a", "old"));
    host.scan();
    host.write(A, &(job("a", "new") + "oops"));
    host.write(B, &job("b", "fine"));
    for _ in 0..2 {
        assert_eq!(host.scan(), ["a=old", "b=fine"]);
        assert!(host.says(Severity::Error, "a.toml:4"));
        host.restart();
    }

    fs::remove_file(host.path(A)).unwrap();
    assert_eq!(host.scan(), ["b=fine"]);
    assert_eq!((host.problems.len(), host.copies.len()), (0, 1));
}

#[test]
fn a_name_defined_twice_stays_where_it_is_until_it_is_given_up() {
    let mut host = Host::new();
    host.write(B, &job("x", "first"));
    host.scan();
    host.write(A, &job("x", "second"));
    for _ in 0..2 {
        assert_eq!(host.scan(), ["x=first"]);
        assert!(
            host.says(Severity::Error, "a.toml:1: job `x` is already defined in")
                && host.says(Severity::Error, "b.toml:1")
        );
        host.restart();
    }

    host.write(B, "");
    assert_eq!(host.scan(), ["x=second"]);
    assert_eq!(host.problems, []);
}

#[test]
fn two_files_can_swap_their_jobs_at_once() {
    let mut host = Host::new();
    host.write(A, &job("x", "1"));
    host.write(B, &job("y", "1"));
    host.scan();
    host.write(A, &job("y", "2"));
    host.write(B, &job("x", "2"));
    assert_eq!(host.scan(), ["x=2", "y=2"]);
}

#[test]
fn a_file_under_etc_replaces_or_masks_the_packages() {
    let mut host = Host::new();
    host.write("usr/lib/cronward/jobs.d/a.toml", &job("packaged", "1"));
    assert_eq!(host.scan(), ["packaged=1"]);
    host.write(A, &job("own", "2"));
    assert_eq!(host.scan(), ["own=2"]);
    fs::remove_file(host.path(A)).unwrap();
    assert_eq!(host.scan(), ["packaged=1"]);
    symlink("/dev/null", host.path(A)).unwrap();
    assert!(host.scan().is_empty());
}

#[test]
fn defaults_and_overrides_reach_jobs_of_files_that_did_not_change() {
    let mut host = Host::new();
    host.write(A, &(job("db-1", "own") + "nice = 1\n" + &job("web", "own")));
    host.scan();
    host.write(SETTINGS, "timezone = 'Asia/Tokyo'\n[defaults]\nnice = 2\n");
    host.write(B, "[override.'db-*']\ncommand = 'overridden'\nschedule = 'H * * * *'\n[override.nobody]\nnice = 3\n");
    assert_eq!(host.scan(), ["db-1=overridden", "web=own"]);
    assert_eq!(
        host.jobs
            .values()
            .map(|job| job.settings().nice.unwrap().0)
            .collect::<Vec<_>>(),
        [1, 2]
    );
    assert_eq!(
        (
            host.jobs["web"].zone().name(),
            host.jobs["db-1"].schedule().expressions().next()
        ),
        ("Asia/Tokyo", Some("H * * * *"))
    );
    assert!(
        host.says(
            Severity::Warning,
            "b.toml:4: override `nobody` matches no job"
        ) && host.problems.len() == 1
    );

    fs::remove_file(host.path(B)).unwrap();
    assert_eq!(host.scan(), ["db-1=own", "web=own"]);
}

#[test]
fn a_job_that_loses_a_default_it_needs_is_reported() {
    let mut host = Host::new();
    host.write(SETTINGS, "[defaults]\nschedule = '@daily'\n");
    host.write(A, "[job.a]\ncommand = 'x'\n");
    assert_eq!(host.scan(), ["a=x"]);
    host.write(SETTINGS, "");
    for _ in 0..2 {
        assert!(host.scan().is_empty() && host.says(Severity::Error, "job `a`"));
    }
}

#[test]
fn an_unknown_user_never_displaces_a_working_version_nor_holds_back_a_new_file() {
    let mut host = Host::new();
    host.write(A, &job("a", "old"));
    host.scan();
    host.write(A, &(job("a", "new") + "user = 'no-such-user'\n"));
    host.write(
        B,
        &(job("b", "new") + &job("c", "new") + "user = 'no-such-user'\n"),
    );
    assert_eq!(host.scan(), ["a=old", "b=new", "c=new"]);
    assert!(
        host.says(Severity::Error, "a.toml:4: there is no user")
            && host.says(Severity::Error, "b.toml:7")
    );
}

#[test]
fn a_file_is_not_read_while_its_writer_has_it_open() {
    let mut host = Host::new();
    host.write(A, &job("a", "old"));
    host.scan();
    let mut file = fs::File::create(host.path(A)).unwrap();
    file.write_all(job("a", "half").as_bytes()).unwrap();
    assert_eq!(host.scan(), ["a=old"]);
    drop(file);
    assert_eq!(host.scan(), ["a=half"]);
}

#[test]
fn a_file_that_others_can_write_is_unloaded() {
    let mut host = Host::new();
    host.write(A, &job("a", "x"));
    host.scan();
    host.chmod(A, 0o646);
    assert!(
        host.scan().is_empty() && host.says(Severity::Error, "chmod") && host.copies.is_empty()
    );
}

#[test]
fn what_is_no_job_file_is_named_and_blocks_nothing() {
    let mut host = Host::new();
    for name in [
        "a.toml~",
        ".a.toml.swp",
        "a.toml.dpkg-old",
        "a.toml.rpmnew",
        "#a.toml#",
        "backup",
    ] {
        host.write(&format!("etc/cronward/jobs.d/{name}"), &job("a", "x"));
    }
    nix::unistd::mkfifo(&host.path(A), nix::sys::stat::Mode::S_IRWXU).unwrap();
    host.write(B, "");
    fs::File::options()
        .write(true)
        .open(host.path(B))
        .unwrap()
        .set_len(1 << 40)
        .unwrap();

    assert!(host.scan().is_empty());
    assert_eq!(
        host.problems
            .iter()
            .filter(|problem| problem.severity == Severity::Note)
            .count(),
        5
    );
    assert!(host.says(
        Severity::Warning,
        "backup: ignored: its name does not end in .toml"
    ));
    assert!(
        host.says(Severity::Error, "not a regular file")
            && host.says(Severity::Error, "limit of 16.0 MiB")
    );
}

#[test]
fn cron_allow_decides_alone_and_else_cron_deny() {
    let host = Host::new();
    let allowed = || {
        ["ann", "bob"]
            .map(|user| may_schedule(&Layout::new(host.root.path()), user, Dialect::Debian))
    };
    assert_eq!(allowed(), [true, true]);
    host.write("etc/cron.deny", "bob\r\n");
    assert_eq!(allowed(), [true, false]);
    host.write("etc/cron.allow", " bob");
    assert_eq!(allowed(), [false, true]);
}

#[test]
fn settings_that_cannot_be_loaded_never_turn_a_default_user_into_root() {
    let mut host = Host::new();
    host.write(
        A,
        &(job("plain", "x") + &job("own", "x") + "user = 'root'\n"),
    );
    host.write(SETTINGS, "typo = 1\n");
    assert_eq!(host.scan(), ["own=x", "plain=x"]);

    host.write(SETTINGS, "typo = 1\n[defaults]\nuser = 'nobody'\n");
    assert_eq!(host.scan(), ["own=x"]);
    host.write(SETTINGS, "[defaults]\nuser = 'nobody'\n");
    assert_eq!(host.scan(), ["own=x", "plain=x"]);
    host.chmod(SETTINGS, 0o666);
    assert_eq!(host.scan(), ["own=x"]);
    assert!(
        host.says(Severity::Error, "jobs that name no user") && host.catalog.scan().host_is_unknown
    );
}

#[test]
fn a_file_that_is_gone_only_for_a_moment_changes_nothing() {
    let mut host = Host::new();
    host.write(A, &job("a", "x"));
    host.write(SETTINGS, "[history]\nkeep = '365d'\n");
    host.scan();
    fs::remove_dir_all(host.path("etc")).unwrap();
    let scan = host.catalog.scan_after_event();
    assert!(scan.interest.retry && scan.removed.is_empty());
    assert_eq!(scan.host.history.keep.to_string(), "365d");
    assert!(host.scan().is_empty());
}
