//! Files go live by themselves, however they are written.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{chown, lchown, symlink};

use nix::sys::signal::Signal;

use crate::harness::*;

const FOLDER: &str = "etc/cronward/jobs.d";

fn job(name: &str) -> String {
    manual(name, &format!("echo {name}"), "")
}

#[track_caller]
fn comes_to(host: &Host, names: &[&str]) {
    until(&format!("the jobs are {names:?}"), || host.names() == names);
}

fn problems(host: &Host) -> String {
    host.json(&["status"])["problems"].to_string()
}

/// As `ln -sfn` does it.
fn swap_link(host: &Host, target: &str, link: &str) {
    symlink(target, host.path("new-link")).unwrap();
    fs::rename(host.path("new-link"), host.path(link)).unwrap();
}

#[test]
fn a_file_written_in_place_renamed_or_deleted() {
    let host = Host::started("");
    for name in ["first", "second"] {
        host.write(JOBS, &job(name));
        comes_to(&host, &[name]);
    }
    for name in ["third", "fourth"] {
        host.write("staged", &job(name));
        fs::rename(host.path("staged"), host.path(JOBS)).unwrap();
        comes_to(&host, &[name]);
    }
    fs::remove_file(host.path(JOBS)).unwrap();
    comes_to(&host, &[]);
}

#[test]
fn a_folder_that_is_replaced_removed_or_made_later() {
    let host = Host::started(&job("first"));
    host.write("staged/x.toml", &job("second"));
    fs::rename(host.path(FOLDER), host.path("old")).unwrap();
    fs::rename(host.path("staged"), host.path(FOLDER)).unwrap();
    comes_to(&host, &["second"]);

    for name in ["third", "fourth", "fifth"] {
        fs::remove_dir_all(host.path("etc")).unwrap();
        host.write(JOBS, &job(name));
        comes_to(&host, &[name]);
        host.write(JOBS, &job("edited"));
        comes_to(&host, &["edited"]);
    }

    host.write("usr/lib/cronward/jobs.d/p.toml", &job("packaged"));
    comes_to(&host, &["edited", "packaged"]);
}

/// The layout of a Kubernetes ConfigMap, and of Nix.
#[test]
fn links_that_are_swapped_and_targets_that_are_edited() {
    let host = Host::started("");
    host.write("store/1/x.toml", &job("first"));
    host.write("store/2/x.toml", &job("second"));
    swap_link(&host, "1", "store/current");
    swap_link(&host, "../../../store/current/x.toml", JOBS);
    comes_to(&host, &["first"]);
    swap_link(&host, "2", "store/current");
    comes_to(&host, &["second"]);
    host.write("store/2/x.toml", &job("edited"));
    comes_to(&host, &["edited"]);

    fs::remove_dir_all(host.path(FOLDER)).unwrap();
    swap_link(&host, host.path("store/1").to_str().unwrap(), FOLDER);
    comes_to(&host, &["first"]);
    host.write("store/1/y.toml", &job("more"));
    comes_to(&host, &["first", "more"]);
}

#[test]
fn half_a_file_never_runs_even_on_reload_or_restart() {
    let mut host = Host::started(&job("old"));
    let mut file = fs::File::create(host.path(JOBS)).unwrap();
    file.write_all(job("half").as_bytes()).unwrap();
    host.ok(&["reload"]);
    assert_eq!(host.names(), ["old"]);
    host.stop(Signal::SIGTERM);
    host.start();
    assert_eq!(host.names(), ["old"]);

    file.write_all(job("whole").as_bytes()).unwrap();
    drop(file);
    comes_to(&host, &["half", "whole"]);
}

#[test]
fn a_file_cut_short_by_a_full_disk_never_runs() {
    if skipped_without_namespaces() {
        return;
    }
    let host = Host::new();
    host.write("source", &format!("{}{}", job("half"), "#".repeat(100_000)));
    let script = format!(
        "cd $CRONWARD_ROOT; mkdir {FOLDER}; mount -t tmpfs -o size=16k,mode=755 none {FOLDER}; cp source {JOBS}; '{CRONCTL}' check"
    );
    let output = host
        .command("unshare")
        .args(["-m", "sh", "-c", &script])
        .output()
        .unwrap();
    assert!(
        text(&output.stdout).contains("may be cut short")
            && text(&output.stdout).contains("0 jobs"),
        "{output:?}"
    );
}

#[test]
fn a_broken_file_keeps_its_last_good_version_across_kill_9_and_is_reported_until_mended() {
    let mut host = Host::started(&job("a"));
    host.write(JOBS, &manual("a", "echo new", "timout = '1h'"));
    for _ in 0..2 {
        let reload = host.ctl(&["reload"]);
        let report = text(&reload.stdout);
        assert!(
            reload.status.code() == Some(1)
                && report.contains("jobs.toml:4:1")
                && report.contains("4 | timout = '1h'"),
            "{report}"
        );
        assert!(problems(&host).contains("did you mean `timeout`?"));
        assert_eq!(host.ok(&["trigger", "-w", "a"]), "a\n");
        host.stop(Signal::SIGKILL);
        host.start();
    }

    host.write(JOBS, &manual("a", "echo new", ""));
    until("the report is gone", || problems(&host) == "[]");
    assert_eq!(host.ok(&["trigger", "-w", "a"]), "new\n");
}

#[test]
fn a_running_job_keeps_its_definition_and_a_vanished_one_its_history() {
    let host = Host::started(&manual(
        "a",
        &format!("{}; exit 3", await_file("go")),
        "success_codes = [3]",
    ));
    host.ok(&["trigger", "a"]);
    host.write(JOBS, "");
    comes_to(&host, &[]);
    host.write("out/go", "");
    host.ok(&["wait", "a"]);
    assert_eq!(host.ended("a").outcome, cronward::job::Outcome::Success);
}

#[test]
fn root_loads_nothing_that_another_user_could_write_or_swap() {
    if skipped_without_root() {
        return;
    }
    let host = Host::started("");
    host.write("store/x.toml", &job("a"));
    swap_link(&host, "../../../store/x.toml", JOBS);

    let owner = |path: &'static str| {
        (
            path,
            Box::new(|path, bad| chown(path, Some(if bad { NOBODY } else { 0 }), None).unwrap())
                as Box<dyn Fn(_, bool)>,
        )
    };
    let mode = |path, bad_mode: u32| {
        let set = move |path, bad| {
            fs::set_permissions(
                path,
                std::os::unix::fs::PermissionsExt::from_mode(if bad { bad_mode } else { 0o755 }),
            )
            .unwrap()
        };
        (path, Box::new(set) as Box<dyn Fn(_, bool)>)
    };
    let link = (
        JOBS,
        Box::new(|path, bad| lchown(path, Some(if bad { NOBODY } else { 0 }), None).unwrap())
            as Box<dyn Fn(_, bool)>,
    );
    for (path, spoil) in [
        owner("store/x.toml"),
        owner("store"),
        link,
        mode("store/x.toml", 0o664),
        mode(FOLDER, 0o775),
        mode("store", 0o1777),
        mode("etc", 0o757),
    ] {
        comes_to(&host, &["a"]);
        spoil(host.path(path), true);
        comes_to(&host, &[]);
        assert!(
            problems(&host).contains(host.path(path).to_str().unwrap()),
            "{path}"
        );
        spoil(host.path(path), false);
    }
}

#[test]
fn a_change_of_tzdata_moves_the_jobs_in_that_zone() {
    let zone = |name| format!("/usr/share/zoneinfo/{name}");
    if skipped_without("tzdata", fs::exists(zone("Asia/Tokyo")).unwrap()) {
        return;
    }
    let mut host = Host::new();
    host.write("zones/Test/Zone", "");
    fs::copy(zone("Asia/Tokyo"), host.path("zones/Test/Zone")).unwrap();
    let keys = "schedule = '0 12 * * *'\ntimezone = 'Test/Zone'\ncommand = 'true'\n";
    host.write(
        JOBS,
        &format!(
            "[job.a]\n{keys}[job.b]\nschedule = 'CRON_TZ=Test/Zone 0 12 * * *'\ncommand = 'true'\n"
        ),
    );
    host.start_with(host.command(CRONWARD).env("TZDIR", host.path("zones")));

    let all_due_at = |time: &str| {
        host.json(&["list"])
            .as_array()
            .unwrap()
            .iter()
            .all(|job| job["next"].as_str().unwrap().ends_with(time))
    };
    assert!(all_due_at("T03:00:00Z"));
    fs::copy(zone("Asia/Kolkata"), host.path("zones/new")).unwrap();
    fs::rename(host.path("zones/new"), host.path("zones/Test/Zone")).unwrap();
    until("both jobs have moved", || all_due_at("T06:30:00Z"));
}
