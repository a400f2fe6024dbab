//! The options and mail settings that the replaced crons had.

use std::os::unix::fs::symlink;

use nix::sys::signal::Signal::SIGTERM;

use crate::crontabs::*;
use crate::harness::*;

#[test]
fn cronies_options_choose_the_mailer_or_none_and_the_rest_do_no_harm() {
    for (options, expected) in [
        (&["-m", "off"][..], None),
        (&["-s"], None),
        (&["-i", "-p", "-P", "-x", "sch"], Some("-FCronDaemon ")),
        (&["-m", "MAILER -t  own"], Some("-t own\n")),
    ] {
        let mut host = host_in("cronie");
        let mailer = host.path("usr/sbin/sendmail").display().to_string();
        let words = options.iter().map(|word| word.replace("MAILER", &mailer));
        host.start_with(host.command(CRONWARD).args(words));
        match (mail_of(&host, &line("echo x")), expected) {
            (Some(mail), Some(start)) => assert!(mail.starts_with(start), "{mail}"),
            (mail, _) => assert_eq!(mail.as_deref(), expected),
        }
        assert_eq!(
            host.read("log").contains("-P is ignored"),
            options.contains(&"-P")
        );
    }
}

#[test]
fn options_that_would_run_other_jobs_are_refused_with_a_reason() {
    for option in ["-N", "-c"] {
        let host = Host::new();
        let output = host.command(CRONWARD).arg(option).output().unwrap();
        assert!(!output.status.success() && text(&output.stderr).contains("is not supported"));
    }
}

#[test]
fn an_automatic_transfer_encoding_gives_a_valid_header() {
    let mut host = Host::new();
    host.start();
    let table = format!("CONTENT_TRANSFER_ENCODING=auto\n{}", line("echo x"));
    assert!(
        mail_of(&host, &table)
            .unwrap()
            .contains("-Encoding: 8bit\n")
    );
}

#[test]
fn called_as_cron_it_goes_to_the_background_unless_given_f_and_logs_by_l() {
    let mut host = Host::new();
    symlink(CRONWARD, host.path("cron")).unwrap();
    host.write(TABLE, &line("exit 3"));
    assert!(
        host.command(host.path("cron"))
            .output()
            .unwrap()
            .status
            .success()
    );
    let pid = host.json(&["status"])["pid"].as_i64().unwrap() as i32;
    let second = host.command(host.path("cron")).output().unwrap();
    signal(pid, SIGTERM);
    assert!(second.status.code() == Some(1) && text(&second.stderr).contains("another cronward"));
    until("it has stopped", || !is_alive(pid));

    host.start_with(host.command(host.path("cron")).args(["-f", "-L", "15"]));
    host.fails(&["trigger", "-w", "cron.d/t:*"]);
    until("the end is logged", || {
        host.read("log").contains(") END ([")
    });
    assert!(
        host.read("log").contains(") CMD ([")
            && host.read("log").contains("failed with exit status 3)")
    );
}
