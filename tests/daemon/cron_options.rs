//! The options and mail settings that the replaced crons had.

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
