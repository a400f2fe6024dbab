//! What is wrong only with several tables or files taken together.

use crate::harness::*;

const OTHER: &str = "etc/cronward/jobs.d/other.toml";

fn errors(host: &Host, arguments: &[&str]) -> String {
    let output = host.ctl(arguments);
    assert_eq!(output.status.code(), Some(1), "{}", text(&output.stdout));
    text(&output.stdout)
}

#[test]
fn an_impossible_setting_is_an_error_that_says_what_to_change() {
    let (host, job) = (Host::new(), |name: &str, keys: &str| {
        manual(name, "true", keys)
    });
    for (file, expected) in [
        (
            job("a", "pool = 'databse'") + "[pool.database]\nsize = 1",
            "did you mean `database`?",
        ),
        (job("a", "alerts = ['ops']"), "as [alert.ops]"),
        (job("a", "calendar = 'c'"), "there is no calendar `c`"),
        (job("a", "") + "[override.a]\npool = 'p'", "jobs.toml:5"),
        (job("a", "off_calendar = 'next'"), "but no `calendar`"),
        (job("a", "skip_codes = [0]"), "0 in both"),
        (
            job("a", "not_before = 2030-01-02\nnot_after = 2030-01-01"),
            "swap them",
        ),
        (job("a", "after.b = 'success'"), "there is no such job"),
        (job("a", "after.a = 'any'"), "a after a"),
        (
            job("a", "after.b = 'any'")
                + &job("b", "after.c = 'any'")
                + &job("c", "after.b = 'any'"),
            "b after c after b",
        ),
        (
            job("a", "") + &job("b", "") + &job("c", "after = { a = 'any', b = 'any' }"),
            "could never run",
        ),
        ("[job.a]\nschedule = '0 9 * * sat'\ncommand = 'true'\ncalendar = 'c'\n[calendar.c]\nweekdays = 'mon-fri'".into(), "is never due at a time"),
("[pool.p]\nsize = 0".into(), "at least 1 place"),
        ("[pool.p]".into(), "has no `size`"),
        (
            "[calendar.c]\nexclude = '01-01..12-31'".into(),
            "allows no day",
        ),
        (
            "[calendar.c]\nhours = '09:00-09:00'".into(),
            "allows no time",
        ),
        (
            "[calendar.c]\nexclude_ics = 'none.ics'".into(),
            "which cannot be read",
        ),
        ("[alert.a]\non = 'failure'".into(), "give exactly one of"),
        (
            "[alert.a]\nmail = '-oQ/tmp'".into(),
            "expected plain addresses",
        ),
        (
            "[alert.a]\ncommand = 'id'\nuser = 'root'".into(),
            "never sent as root",
        ),
    ] {
        host.write(JOBS, &file);
        for arguments in [
            &["check"][..],
            &["check", host.path(JOBS).to_str().unwrap()],
        ] {
            let errors = errors(&host, arguments);
            assert!(errors.contains(expected), "{file}\n{errors}");
        }
    }
}

#[test]
fn an_edit_that_breaks_a_link_leaves_the_last_good_version_in_force() {
    let mut host = Host::started(&manual("a", "true", "pool = 'db'"));
    assert!(host.names().is_empty());
    host.write(OTHER, "[pool.db]\nsize = 1\n");
    until("the job is in force", || host.names() == ["a"]);

    host.write(OTHER, "[pool.database]\nsize = 1\n");
    assert!(errors(&host, &["reload"]).contains("still uses it"));
    host.crash();
    host.ok(&["trigger", "-w", "a"]);
    host.write(JOBS, &manual("a", "true", "pool = 'database'"));
    host.ok(&["reload"]);
}

#[test]
fn a_job_runs_on_when_its_alert_is_gone() {
    let host = Host::started("");
    host.write(OTHER, "[alert.ops]\nmail = 'ops'\n");
    host.write(JOBS, &manual("a", "true", "alerts = ['ops']"));
    host.ok(&["reload"]);
    std::fs::remove_file(host.path(OTHER)).unwrap();
    assert!(errors(&host, &["reload"]).contains("there is no alert `ops`"));
    host.ok(&["trigger", "-w", "a"]);
}

#[test]
fn a_file_that_would_pass_max_jobs_is_turned_down() {
    let host = Host::started(&manual("a", "true", ""));
    host.settings("max_jobs = 2");
    host.ok(&["reload"]);
    host.write(OTHER, &(manual("b", "true", "") + &manual("c", "true", "")));
    assert!(errors(&host, &["reload"]).contains("`max_jobs` of 2"));
    assert_eq!(host.names(), ["a"]);
}

#[test]
fn a_holiday_file_is_followed_and_remembered() {
    const ICS: &str = "etc/cronward/holidays.ics";
    let holiday = |day: &str| {
        format!(
            "BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDTSTART;VALUE=DATE:{day}\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n"
        )
    };
    let mut host = Host::new();
    host.write(ICS, &holiday("20990302"));
    let job = "[job.a]\nschedule = '0 0 9 2 3 * 2099'\ncommand = 'echo $CRONWARD_NOMINAL'\ncalendar = 'c'\noff_calendar = 'next'\n";
    host.write(
        JOBS,
        &format!("{job}[calendar.c]\nexclude_ics = '../holidays.ics'\n"),
    );
    host.start();
    let next = |host: &Host| host.json(&["list"])[0]["next"].as_str().unwrap()[..10].to_owned();
    assert_eq!(next(&host), "2099-03-03");
    assert_eq!(
        host.ok(&["trigger", "-w", "a"]).trim(),
        host.ended("a").due.to_string()
    );

    std::fs::remove_file(host.path(ICS)).unwrap();
    host.crash();
    assert_eq!(next(&host), "2099-03-03");
    host.write(ICS, &holiday("20010101"));
    until("the new file is in force", || next(&host) == "2099-03-02");
    assert!(host.ok(&["status"]).contains("these holidays run out"));
}
