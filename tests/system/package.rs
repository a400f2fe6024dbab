//! The daemon as its package installs it.

use serde_json::{Value, json};

use crate::machine::*;

const SOCKET: &str = "/run/cronward/control.sock";

fn installed(name: &str, suite: &str) -> Machine {
    let machine = Machine::boot(name, suite, &["passwd", "cron-daemon-common"]);
    machine.install();
    machine
}

#[test]
fn a_dropped_in_job_runs_as_its_user_with_its_output_in_cronctl_and_the_journal() {
    for suite in [DEBIAN_12, DEBIAN_13] {
        let host = installed(&format!("install-{suite}"), suite);
        assert_eq!(
            host.sh("systemctl is-active cronward; systemctl is-enabled cronward"),
            "active\nenabled\n"
        );
        assert_eq!(host.sh("systemd-analyze verify cronward.service --man=no 2>&1; find /usr/*bin/cron* -perm /6000"), "");

        host.sh("groupadd -g 3000 extra; useradd -m -u 2000 -U -G extra ann; echo LANG=de_DE.UTF-8 >/etc/default/locale");
        host.add_job("hello", "schedule = '@every 2s'\nuser = 'ann'\ncommand = 'echo $(id) $PWD $LANG ${NOTIFY_SOCKET-}${INVOCATION_ID-}'");
        let expected =
            "uid=2000(ann) gid=2000(ann) groups=2000(ann),3000(extra) /home/ann de_DE.UTF-8";
        let entry = until_some("the output is in the journal", || {
            let entries = host.sh("journalctl CRONWARD_JOB=hello -o json");
            entries
                .lines()
                .map(|line| serde_json::from_str::<Value>(line).unwrap())
                .find(|entry| entry["MESSAGE"] == expected)
        });
        assert_eq!(
            [
                &entry["SYSLOG_IDENTIFIER"],
                &entry["PRIORITY"],
                &entry["_SYSTEMD_UNIT"]
            ],
            ["cronward", "6", "cronward.service"]
        );
        assert_eq!(
            host.sh(&format!(
                "cronctl logs {}",
                entry["CRONWARD_RUN"].as_str().unwrap()
            ))
            .trim(),
            expected
        );
        until("the status line names the job", || {
            host.unit_property("StatusText").contains("next: hello at")
        });
        host.sh("systemctl reload cronward");

        host.sh("apt-get purge -y cronward");
        assert!(!host.succeeds("systemctl is-active cronward || test -e /var/lib/cronward"));
    }
}

#[test]
fn an_upgrade_under_a_printing_job_loses_no_line_and_not_its_exit_status() {
    let host = installed("upgrade", DEBIAN_13);
    let script = "i=0; until [ -e /srv/stop ]; do i=$((i+1)); echo line $i; sleep 0.002; done; echo $i >/srv/count; exit 42";
    host.add_job(
        "printer",
        &format!("schedule = '@manual'\ncommand = '{script}'"),
    );
    host.sh("cronctl trigger printer");

    let old_daemon = host.unit_property("MainPID");
    host.sh("cd /srv; dpkg-deb -R cronward.deb next; sed -i 's/^Version: .*/&+next/' next/DEBIAN/control; dpkg-deb -Znone -b next cronward.deb");
    host.install();
    assert!(
        host.unit_property("MainPID") != old_daemon
            && host.sh("dpkg-query -W cronward").contains("+next")
    );
    assert_eq!(
        host.json("cronctl history printer --json")[0]["outcome"],
        "running"
    );

    host.sh("touch /srv/stop; cronctl wait printer");
    let history = host.json("cronctl history printer --json");
    assert_eq!(
        (history.as_array().unwrap().len(), &history[0]["exit_code"]),
        (1, &json!(42))
    );
    let expected = host.sh("seq -f 'line %.0f' $(cat /srv/count)");
    assert!(host.sh("cronctl logs printer") == expected);
    until("the journal has every line", || {
        host.sh("journalctl CRONWARD_JOB=printer -o cat | grep ^line") == expected
    });
}

#[test]
fn varlinkctl_introspects_the_socket_and_triggers_a_job() {
    let host = installed("varlink", DEBIAN_13);
    host.add_job("a", "schedule = '@manual'\ncommand = 'echo hi'");
    assert!(
        host.sh(&format!("varlinkctl info {SOCKET}"))
            .contains("io.cronward")
    );
    // Unlike `introspect`, this fails on a description that it cannot parse.
    assert!(
        host.sh(&format!("varlinkctl list-methods {SOCKET}"))
            .contains("io.cronward.Trigger")
    );
    host.sh(&format!(
        "varlinkctl introspect {SOCKET} io.cronward | varlinkctl validate-idl"
    ));

    let reply = host.json(&format!(
        r#"varlinkctl call {SOCKET} io.cronward.Trigger '{{"job":"a"}}'"#
    ));
    let run = &reply["run"]["id"];
    let pieces = host.sh(&format!(
        r#"varlinkctl call --more {SOCKET} io.cronward.Logs '{{"run":{run},"follow":true}}'"#
    ));
    assert!(pieces.contains("aGkK"), "{pieces}");
}

#[test]
fn the_group_cronward_operates_system_jobs_and_sees_no_environment_values() {
    let host = installed("operator", DEBIAN_13);
    host.sh("useradd -G cronward ann; useradd bob");
    host.add_job(
        "a",
        "schedule = '@manual'\ncommand = 'echo hi'\nenv.TOKEN = 's3cret'\nstdin = 's3cret'",
    );
    host.write(
        "/etc/cronward/jobs.d/broken.toml",
        "[job.b]\nenv.TOKEN = s3cret\n",
    );
    assert!(
        !host.succeeds("cronctl reload")
            && host
                .sh("cronctl status; cronctl show a")
                .matches("s3cret")
                .count()
                == 3
    );

    let seen = host.sh("runuser -u ann -- sh -ec 'cronctl status; cronctl show a; cronctl pause a; cronctl trigger -w --force a'");
    assert!(
        seen.contains("broken.toml:2")
            && seen.contains("TOKEN")
            && seen.ends_with("hi\n")
            && !seen.contains("s3cret"),
        "{seen}"
    );
    assert_eq!(host.json("cronctl list --json")[0]["pause"]["by"], "ann");
    assert!(
        !host.succeeds("runuser -u ann cronctl reload")
            && !host.succeeds("runuser -u bob cronctl resume a")
    );
    assert!(!host.sh("journalctl").contains("s3cret"));
}

#[test]
fn the_watchdog_replaces_a_stuck_daemon_and_spares_its_jobs() {
    let host = installed("watchdog", DEBIAN_13);
    host.sh("mkdir /etc/systemd/system/cronward.service.d");
    host.write(
        "/etc/systemd/system/cronward.service.d/quick.conf",
        "[Service]\nWatchdogSec=4\n",
    );
    host.sh("systemctl daemon-reload; systemctl restart cronward");
    host.add_job(
        "a",
        "schedule = '@manual'\ncommand = 'until [ -e /srv/stop ]; do sleep 0.1; done'",
    );
    host.sh("cronctl trigger a");

    let (daemon, first_ping) = (
        host.unit_property("MainPID"),
        host.unit_property("WatchdogTimestampMonotonic"),
    );
    until("an idle daemon has outlived the timeout", || {
        host.unit_property("WatchdogTimestampMonotonic")
            .parse::<u64>()
            .unwrap()
            > first_ping.parse::<u64>().unwrap() + 5_000_000
    });
    assert_eq!(host.unit_property("MainPID"), daemon);

    host.sh(&format!("kill -STOP {daemon}"));
    until("it is replaced", || {
        host.unit_property("NRestarts") == "1" && host.unit_property("ActiveState") == "active"
    });
    host.sh("touch /srv/stop; cronctl wait a");
    assert_eq!(
        host.json("cronctl history a --json")[0]["outcome"],
        "success"
    );
}

#[test]
fn a_stalled_or_stopped_journal_holds_up_no_job_and_a_reboot_repeats_none() {
    let host = installed("journal", DEBIAN_13);
    host.add_job("boot", "schedule = '@reboot'\ncommand = 'true'");
    host.add_job("noisy", "schedule = '@manual'\ncommand = 'seq 200000'");
    host.sh("systemctl restart cronward; pkill -STOP systemd-journal");
    assert_eq!(
        host.sh("cronctl trigger -w noisy | wc -l; cronctl trigger -w noisy | wc -l"),
        "200000\n200000\n"
    );
    host.sh("pkill -CONT systemd-journal; cronctl pause noisy");
    assert_eq!(host.json("cronctl history boot --json"), json!([]));

    host.sh("systemctl stop systemd-journald.socket systemd-journald-dev-log.socket systemd-journald.service");
    assert_eq!(
        host.sh("cronctl trigger -w --force noisy | wc -l"),
        "200000\n"
    );
    host.sh("systemctl start systemd-journald.socket systemd-journald.service; cronctl pause boot --hold back; cronctl resume boot --hold back");
    until("the journal is written again", || {
        host.succeeds("journalctl CRONWARD_JOB=boot | grep -q 'hold back'")
    });

    // One run ends when the host tells it to, and one is cut off.
    host.add_job("polite", "schedule = '@manual'\ncommand = 'trap \"echo bye; exit 3\" TERM; echo up; sleep 300 & wait'");
    host.add_job(
        "stubborn",
        "schedule = '@manual'\ncommand = 'echo up; kill -KILL $PPID; exec sleep 300'",
    );
    host.sh("cronctl trigger polite; cronctl trigger stubborn");
    until("both are going", || {
        host.succeeds("cronctl logs polite | grep -q up && pgrep -c sleep | grep -qx 2")
    });

    host.reboot();
    host.sh("cronctl wait boot");
    for (job, outcomes) in [
        ("polite", ["failure", "lost"]),
        ("stubborn", ["lost", "lost"]),
    ] {
        let history = host.json(&format!("cronctl history {job} --json"));
        assert!(
            history.as_array().unwrap().len() == 1
                && outcomes
                    .iter()
                    .any(|outcome| history[0]["outcome"] == *outcome),
            "{history}"
        );
    }
    let history = host.json("cronctl history boot --json");
    assert_eq!(
        (history.as_array().unwrap().len(), &history[0]["outcome"]),
        (1, &json!("success"))
    );
    assert_eq!(host.json("cronctl list noisy --json")[0]["paused"], true);
}
