//! `crontab` reading a table from its standard input.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;

use crate::crontab_command::{crontab, feed};
use crate::crontabs::{host_in, me};
use crate::harness::*;

#[test]
fn only_cronie_reads_a_named_users_table_from_a_pipe_with_no_dash() {
    for (dialect, status, table) in [("cronie", 0, "@daily x\n"), ("debian", 1, "")] {
        let host = host_in(dialect);
        assert_eq!(
            crontab(&host, &format!("-u {}", me()), "@daily x\n").0,
            status
        );
        assert_eq!(crontab(&host, "-l", "").1, table);
    }
}

#[test]
fn a_table_is_installed_though_the_daemon_hung_up_while_it_was_read() {
    if skipped_without_root() {
        return;
    }
    let host = Host::new();
    host.write("run/cronward/unused", "");
    let listener = UnixListener::bind(host.path("run/cronward/control.sock")).unwrap();
    host.chmod("run/cronward/control.sock", 0o666);
    // It stands in for a daemon whose patience with the first connection has run out.
    let daemon = std::thread::spawn(move || {
        let mut call = Vec::new();
        for replies in [&["{}"][..], &["{}", r#"{"changed":true}"#]] {
            let mut stream = BufReader::new(listener.accept().unwrap().0);
            for reply in replies {
                call.clear();
                stream.read_until(0, &mut call).unwrap();
                write!(stream.get_mut(), "{{\"parameters\":{reply}}}\0").unwrap();
            }
        }
        text(&call)
    });

    let (status, _, message) = feed(host.as_user(NOBODY, CRONTAB).arg("-"), "@daily x\n");
    assert_eq!(status, 0, "{message}");
    assert!(daemon.join().unwrap().contains("SetCrontab"));
}
