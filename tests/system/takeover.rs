//! From cron to cronward and back.

use std::collections::BTreeSet;
use std::process::Command;

use crate::machine::*;

const TABLES: &str = "cd /; find etc/crontab etc/cron.d var/spool/cron/crontabs -type f -printf '%p %u %g %m ' -exec md5sum {} \\; | sort";

#[test]
fn a_host_goes_from_cron_to_cronward_and_back_with_nothing_lost() {
    // autolog depends on cron by name, and sysstat brings a file in /etc/cron.d.
    let host = Machine::boot(
        "takeover",
        DEBIAN_12,
        &["cron", "autolog", "sysstat", "exim4-daemon-light"],
    );
    let table = "# one\n# two\n# three\n# four\n* * * * * date +\\%R >>/srv/minutes\n@reboot touch /home/ann/booted\n@yearly echo a letter\n";
    host.write("/srv/table", table);
    host.write("/etc/cron.d/ignored", "* * * * * root touch /srv/woken");
    host.sh("useradd -m ann; chmod 1777 /srv; runuser -u ann crontab /srv/table; dpkg-deb -x /srv/cronward.deb /srv/unpacked");
    let before = host.sh(TABLES);
    assert!(before.contains("cron.d/sysstat"));
    let minutes = || {
        host.read("/srv/minutes")
            .lines()
            .map(String::from)
            .collect::<Vec<_>>()
    };

    let warning = "1 job will be loaded paused: cron was ignoring this file (line 1: it does not end in a newline)";
    assert!(
        host.sh("/srv/unpacked/usr/bin/cronctl check")
            .contains(warning)
    );
    until("cron has run the line", || !minutes().is_empty());
    assert!(host.install().contains(warning));
    assert_eq!(
        host.sh(
            "stat -c '%a %G' /usr/bin/crontab; dpkg-query -W -f '${db:Status-Status}\\n' autolog"
        ),
        "755 root\ninstalled\n"
    );
    assert_eq!(host.sh("runuser -u ann -- crontab -l"), table);

    let daemon = host.unit_property("MainPID");
    host.sh("systemctl restart cron; service cron reload; systemctl enable cron");
    assert!(
        host.unit_property("MainPID") != daemon
            && host.sh("cronctl list").contains("cron.d/sysstat:")
    );
    host.sh(
        "runuser -u ann -- cronctl trigger -w $(cronctl list | grep 'a letter' | cut -d ' ' -f 1)",
    );
    until("the mail has arrived", || {
        host.read("/var/mail/ann").contains("\n\na letter\n")
    });
    assert!(host.read("/var/mail/ann").contains("Subject: Cron <ann@"));

    let so_far = minutes().len();
    until("cronward has run the line", || minutes().len() > so_far);
    assert!(
        host.sh("journalctl -t CRON")
            .contains("]: (ann) CMD (date +%R >>/srv/minutes)")
    );
    host.sh("apt-get install -y --no-download cron; systemctl is-active cron; test ! -e /usr/bin/cronctl; ! grep -q cronward /etc/init.d/cron");
    assert_eq!(
        (host.sh(TABLES), host.sh("runuser -u ann -- crontab -l")),
        (before, table.into())
    );

    let so_far = minutes().len();
    until("cron has run the line again", || minutes().len() > so_far);
    // The minute that cron has just run is within the grace of the state that cronward left.
    host.install();
    host.sh("cronctl wait '*'");
    assert_eq!(
        minutes().iter().collect::<BTreeSet<_>>().len(),
        minutes().len(),
        "{:?}",
        minutes()
    );
    assert!(!host.succeeds("test -e /home/ann/booted || test -e /srv/woken"));

    host.sh("runuser -u ann crontab /srv/table; dpkg --purge cron");
    host.reboot();
    until("the @reboot line has run", || {
        host.succeeds("test -e /home/ann/booted")
    });
    host.sh("apt-get install -y --no-download cron; dpkg --purge cronward; systemctl is-active cron; systemctl is-enabled cron");
    assert_eq!(host.sh("runuser -u ann -- crontab -l"), table);
}

#[test]
fn without_systemd_the_init_script_and_plain_cron_work_and_a_live_cron_keeps_the_crontabs() {
    let host = Machine::boot("rival", DEBIAN_13, &["cron"]);
    host.sh("cp /usr/sbin/cron /srv/cron");
    host.install();
    host.sh("systemctl stop cronward; /srv/cron; systemctl start cronward");
    assert!(
        host.sh("cronctl status").contains("another cron daemon")
            && host.json("cronctl list --json") == serde_json::json!([])
    );
    host.sh("kill $(cat /run/crond.pid)");
    until("cronward has the crontabs", || {
        host.succeeds("cronctl list 'etc/crontab:*'")
    });
    assert!(!host.succeeds("/srv/cron"));

    host.sh("systemctl stop cronward; export SYSTEMCTL_SKIP_REDIRECT=1; /etc/init.d/cron start; /etc/init.d/cron restart; pgrep -x cron; cronctl list 'etc/*'");
    host.sh("SYSTEMCTL_SKIP_REDIRECT=1 /etc/init.d/cron stop; ! cronctl status");
    assert!(
        host.sh("journalctl -t cronward")
            .matches("is ready with")
            .count()
            >= 4
    );
}

#[test]
fn a_cron_that_was_switched_off_leaves_cronward_off() {
    for verb in ["disable", "mask"] {
        let host = Machine::boot("off", DEBIAN_12, &["cron"]);
        host.sh(&format!("systemctl {verb} --now cron"));
        assert!(host.install().contains("systemctl enable --now cronward"));
        host.sh("apt-get install -y --reinstall /srv/cronward.deb");
        assert!(!host.succeeds("systemctl is-active cronward || systemctl is-enabled cronward"));
        host.sh("systemctl enable --now cronward; cronctl list 'etc/crontab:*'");
    }
}

/// Debian's rpm can unpack it but not run its scripts for real, so those are only linted.
#[test]
fn the_rpm_holds_a_daemon_with_cronies_dialect_and_paths() {
    let root = tempfile::tempdir().unwrap();
    let sh = |script: &str| {
        let prelude = format!(
            "RPM=$(ls {PROJECT}/target/rpm/*.rpm); rpm() {{ command rpm --dbpath $PWD/db \"$@\"; }}; "
        );
        succeed(
            Command::new("sh")
                .args(["-ec", &(prelude + script)])
                .current_dir(root.path())
                .env("CRONWARD_ROOT", root.path()),
        )
    };
    assert!(
        sh("rpm -qp --obsoletes $RPM").starts_with("cronie <")
            && sh("rpm -qp --provides $RPM").contains("cron-daemon")
    );
    sh(
        "for tag in PREIN POSTIN POSTTRANS PREUN; do rpm -qp --qf \"%{$tag}\" $RPM | shellcheck -s sh -; done",
    );

    std::fs::write(
        root.path().join("anacrontab"),
        "# 1 2 a b\nRANDOM_DELAY=45\n1\t5\tcron.daily\tnice run-parts /etc/cron.daily\n7 10 mine backup\n",
    )
    .unwrap();
    assert!(
        sh("rpm -qp --qf '%{PREIN}' $RPM | sed -n '/^  own=/,/^  fi/p' | sed s,/etc/anacrontab,anacrontab, | sh 2>&1")
            .ends_with(":\n7 10 mine backup\n")
    );

    sh("command rpm --root $PWD --install --nodeps --noscripts $RPM");
    assert_eq!(
        sh(
            "find usr -perm /6000; echo '~ * * * * true' | usr/bin/crontab -; cat var/spool/cron/root"
        ),
        "~ * * * * true\n"
    );
    assert!(sh("usr/bin/cronctl check").ends_with("5 jobs would load, no errors\n"));
    let names = sh("usr/sbin/crond; usr/bin/cronctl list; kill $(cat run/crond.pid)");
    assert!(
        names.contains("crontab/root:") && names.contains("cron.d/0hourly:"),
        "{names}"
    );
}
