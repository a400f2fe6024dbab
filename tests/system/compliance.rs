//! The same probes against Debian's cron, cronie and cronward. Each has to come out the same, or
//! be listed here with the reason why not.

use std::collections::{BTreeMap, BTreeSet};

use crate::cases::cases;
use crate::machine::*;

/// A probe, whether it differs from Debian's cron and from cronie, and why.
const DIFFERENCES: &[(&str, bool, bool, &str)] = &[
    (
        "table crlf-line",
        true,
        false,
        "a file with CRLF reads like a clean one",
    ),
    ("file bad-line", true, false, "a bad line costs only itself"),
    (
        "file unknown-user",
        true,
        false,
        "so does a line with an unknown user",
    ),
    (
        "file no-newline",
        true,
        true,
        "a file with no final newline reads like a clean one",
    ),
    (
        "file bare-variable",
        true,
        false,
        "so does one with a bare MAILTO=",
    ),
    (
        "file hard-link",
        true,
        false,
        "any user could switch a file off by linking to it",
    ),
    (
        "file users-link",
        false,
        true,
        "only root may have a hand in what leads to a system table",
    ),
    (
        "mail spaced",
        true,
        true,
        "a MAILTO with spaces reads like a clean one",
    ),
    (
        "mail variables",
        true,
        true,
        "X-Cron-Env headers leak a table's secrets",
    ),
    ("install V=", true, false, "a bare NAME= is an empty value"),
    ("install V= ", true, false, "as above"),
    ("install MAILTO=", true, false, "as above"),
    (
        "install \u{feff}# bom",
        true,
        true,
        "a byte-order mark is passed over",
    ),
    (
        "install * * * * * true",
        true,
        true,
        "a missing final newline is added",
    ),
    (
        "install 1009 bytes",
        true,
        false,
        "a command may be as long as the kernel allows",
    ),
    (
        "crontab headerless",
        true,
        false,
        "only cron's own header is hidden, not the user's first three comments",
    ),
];

const SENDMAIL: &str = r#"#!/bin/sh
umask 077
{ echo "$* as $(id -un)"; cat; } >/srv/mail/$(id -un)
"#;

/// A file in /etc/cron.d, what is done to it, and its text. `RAN` notes that a line has run.
const FILES: &[(&str, &str, &str)] = &[
    ("A_b-9", ":", "* * * * * root RAN\n"),
    ("a.b", ":", "* * * * * root RAN\n"),
    ("a.dpkg-old", ":", "* * * * * root RAN\n"),
    ("a.rpmnew", ":", "* * * * * root RAN\n"),
    ("a~", ":", "* * * * * root RAN\n"),
    ("m600", "chmod 600 $f", "* * * * * root RAN\n"),
    ("m755", "chmod 755 $f", "* * * * * root RAN\n"),
    ("m664", "chmod 664 $f", "* * * * * root RAN\n"),
    ("users", "chown ann $f", "* * * * * root RAN\n"),
    (
        "link",
        "mv $f /srv/target; ln -s /srv/target $f",
        "* * * * * root RAN\n",
    ),
    (
        "users-link",
        "mv $f /srv/target2; ln -s /srv/target2 $f; chown -h ann $f",
        "* * * * * root RAN\n",
    ),
    ("hard-link", "ln $f /srv/second", "* * * * * root RAN\n"),
    (
        "bad-line",
        ":",
        "61 * * * * root true\n* * * * * root RAN\n",
    ),
    (
        "unknown-user",
        ":",
        "* * * * * ghost true\n* * * * * root RAN\n",
    ),
    ("no-newline", ":", "* * * * * root RAN"),
    ("bare-variable", ":", "MAILTO=\n* * * * * root RAN\n"),
    ("dash", ":", "-* * * * * root RAN\n"),
    ("twice", ":", "* * * * * root RAN\n* * * * * root RAN\n"),
];

/// A user's table, and what is then done to the user (`$u`) or to the table's file (`$f`).
const ACCOUNTS: &[(&str, &str, &str)] = &[
    (
        "mail to",
        ":",
        "MAILTO=a@example.test,b@example.test\nMAILFROM=f@example.test\n* * * * * echo x\n",
    ),
    (
        "mail spaced",
        ":",
        "MAILTO=a@example.test, b@example.test\n* * * * * echo x\n",
    ),
    ("mail off", ":", "MAILTO=\"\"\n* * * * * echo x\n"),
    ("mail unsafe", ":", "MAILTO=-oQ/tmp\n* * * * * echo x\n"),
    (
        "mail unsafe sender",
        ":",
        "MAILFROM=Ops <f@example.test>\n* * * * * echo x\n",
    ),
    ("mail silent failure", ":", "* * * * * false\n"),
    ("mail percent", ":", "* * * * * echo 5\\% >&2 #%in\n"),
    ("mail only failures", ":", "* * * * * -n echo x\n"),
    (
        "mail background",
        ":",
        "* * * * * (sleep 2; echo late) & echo early\n",
    ),
    ("mail variables", ":", "TOKEN=s3cret\n* * * * * echo x\n"),
    (
        "environment",
        ":",
        "* * * * * env | sort; umask; id -Gn; [ -p /dev/stdin ] && echo pipe\n",
    ),
    (
        "limits",
        "echo $u - nofile 77 >>/etc/security/limits.conf",
        "* * * * * ulimit -n\n",
    ),
    ("groups", "usermod -G users,mail $u", "* * * * * id -Gn\n"),
    (
        "locked",
        "usermod -L -s /usr/sbin/nologin $u",
        "* * * * * echo ran\n",
    ),
    ("expired", "usermod -e 1 $u", "* * * * * echo ran\n"),
    ("homeless", "rm -r /home/$u", "* * * * * pwd\n"),
    ("denied", "echo $u >>/etc/cron.deny", "* * * * * echo ran\n"),
    ("spool 644", "chmod 644 $f", "* * * * * echo ran\n"),
    ("spool root's", "chown root $f", "* * * * * echo ran\n"),
    ("spool another's", "chown ann $f", "* * * * * echo ran\n"),
    (
        "spool link",
        "mv $f /srv/$u; ln -s /srv/$u $f",
        "* * * * * echo ran\n",
    ),
];

/// Calls of `crontab` by a user, in order. Their exit status and standard output are compared.
const CALLS: &[(&str, &str)] = &[
    ("none", "crontab -l 2>&1"),
    ("remove none", "crontab -r 2>&1"),
    (
        "install",
        "printf '# mine\\n5 4 * * * true\\n' | crontab - && crontab -l",
    ),
    ("bad", "echo bad | crontab - || crontab -l"),
    (
        "append",
        "(crontab -l; echo '@daily x') | crontab - && crontab -l",
    ),
    ("other user", "crontab -u root -l"),
    ("missing file", "crontab /nonexistent"),
    ("two operations", "crontab -l -r"),
    ("failed editor", "EDITOR=false crontab -e"),
    (
        "edit",
        "EDITOR='sleep 1; sed -i s/true/false/' crontab -e >/dev/null && crontab -l",
    ),
    ("remove", "crontab -r >/dev/null && crontab -l 2>&1"),
];

type Observations = BTreeMap<String, String>;

fn observe(name: &str, suite: &str, cron: &str, replace: bool) -> Observations {
    let host = Machine::boot(name, suite, &[cron, "passwd"]);
    if replace {
        host.install();
    }
    let unit = if replace { "cronward" } else { cron };
    host.write("/usr/sbin/sendmail", SENDMAIL);
    host.sh("chmod +x /usr/sbin/sendmail; ln -s ../sbin/sendmail /usr/lib/sendmail; install -d -m 1777 /srv/mail /srv/ran; useradd -m ann");
    host.sh("echo FROM_PAM=yes >>/etc/environment; echo PATH=/loses >>/etc/environment; touch /etc/cron.deny");

    let mut seen = observe_crontab(&host);
    host.sh(&format!("systemctl stop {unit}"));
    let users = set_up_tables(&host);
    host.sh(&format!(
        "rm -f /run/cron*.reboot /run/cronward/booted; systemctl start {unit}"
    ));

    until("the minute's jobs have ended", || {
        host.succeeds(&format!("test -e /srv/ran/A_b-9 && test $(date +%-S) -ge 8 && ! ps -eo user,unit | grep -v ^root | grep -q {unit}.service"))
    });
    host.sh(&format!("systemctl stop {unit}"));
    for (file, ..) in FILES {
        seen.insert(
            format!("file {file}"),
            host.read(&format!("/srv/ran/{file}")),
        );
    }
    for (probe, user) in users {
        let mail = host.read(&format!("/srv/mail/{user}"));
        let (head, body) = mail.split_once("\n\n").unwrap_or_default();
        let shown = ["-F", "From:", "To:", "Subject:", "X-Cron-Env: <TOKEN"];
        let head = head.lines().filter(|line| {
            probe.starts_with("mail") && shown.iter().any(|start| line.starts_with(start))
        });
        seen.insert(
            probe.clone(),
            head.chain([body]).collect::<Vec<_>>().join("\n"),
        );
    }
    let log = host.sh("journalctl SYSLOG_FACILITY=9 -p info..info -o json --output-fields MESSAGE,SYSLOG_IDENTIFIER | grep 'ran/A_b-9'");
    let log = log
        .lines()
        .map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let log: BTreeSet<String> = log
        .map(|entry| {
            format!("{} {}", entry["SYSLOG_IDENTIFIER"], entry["MESSAGE"]).replace("( ", "(")
        })
        .collect();
    seen.insert("log".into(), format!("{log:?}"));
    seen
}

fn observe_crontab(host: &Machine) -> Observations {
    let call = |script: &str| {
        host.write("/srv/call", script);
        host.sh("cd /; runuser -u ann -- env HOME=/home/ann sh /srv/call 2>/dev/null </dev/null || echo status $?")
    };
    let mut seen: Observations = CALLS
        .iter()
        .map(|(name, script)| (format!("crontab {name}"), call(script)))
        .collect();

    host.sh("f=/var/spool/cron/crontabs/ann; printf '#1\\n#2\\n#3\\n#4\\n' >$f; chown ann $f; chmod 600 $f");
    seen.insert("crontab headerless".into(), call("crontab -l"));
    for case in cases("syntax") {
        let table = case["crontab"].as_str().unwrap();
        host.write("/srv/table", table);
        let name = if table.len() > 99 {
            format!("{} bytes", table.len() - 1)
        } else {
            table
                .replace("\n* * * * * true\n", "")
                .trim_end_matches('\n')
                .into()
        };
        seen.insert(
            format!("install {name}"),
            call("crontab - </srv/table >/dev/null"),
        );
    }
    host.sh("rm /var/spool/cron/crontabs/ann");
    seen
}

/// Returns the user of each probe whose result is a mail.
fn set_up_tables(host: &Machine) -> Vec<(String, String)> {
    for (file, change, text) in FILES {
        host.write(
            &format!("/etc/cron.d/{file}"),
            &text.replace("RAN", &format!("echo ran >>/srv/ran/{file}")),
        );
        host.sh(&format!("f=/etc/cron.d/{file}; {change}"));
    }

    let recorded = cases("commands");
    let recorded = recorded.iter().map(|case| {
        (
            format!("table {}", case["id"].as_str().unwrap()),
            ":",
            case["crontab"].as_str().unwrap(),
        )
    });
    let (mut script, mut users) = (String::new(), Vec::new());
    for (index, (probe, change, text)) in recorded
        .chain(
            ACCOUNTS
                .iter()
                .map(|(probe, change, text)| (probe.to_string(), *change, *text)),
        )
        .enumerate()
    {
        host.write(&format!("/var/spool/cron/crontabs/u{index}"), text);
        script += &format!(
            "u=u{index}; f=/var/spool/cron/crontabs/$u; useradd -m $u; chown $u $f; chmod 600 $f; {change}\n"
        );
        users.push((probe, format!("u{index}")));
    }
    host.sh(&script);
    users
}

fn compare(suite: &str, cron: &str) {
    let [theirs, ours] = std::thread::scope(|scope| {
        let observers = [false, true].map(|replace| {
            scope.spawn(move || observe(&format!("{cron}-{replace}"), suite, cron, replace))
        });
        observers.map(|observer| observer.join().unwrap())
    });
    assert!(
        theirs["table plain"] == "hello\n" && theirs["log"].contains("CMD"),
        "the probes themselves do not work: {theirs:#?}"
    );

    let applies = |(probe, debian, cronie, _): &(&'static str, bool, bool, &str)| {
        (if cron == "cron" { *debian } else { *cronie }).then_some(*probe)
    };
    let deliberate: BTreeSet<&str> = DIFFERENCES.iter().filter_map(applies).collect();
    let surprises = theirs.iter().filter(|(probe, result)| {
        (ours[*probe] != **result) != deliberate.contains(probe.as_str())
    });
    let surprises: Vec<String> = surprises
        .map(|(probe, result)| {
            format!(
                "{probe}: {cron} gave {result:?}, cronward {:?}",
                ours[probe]
            )
        })
        .collect();
    assert!(
        surprises.is_empty() && deliberate.iter().all(|probe| ours.contains_key(*probe)),
        "{}",
        surprises.join("\n")
    );
}

#[test]
fn cronward_does_what_debians_cron_does() {
    compare(DEBIAN_12, "cron");
}

#[test]
fn cronward_does_what_cronie_does() {
    compare(DEBIAN_13, "cronie");
}
