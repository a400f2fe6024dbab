//! Runs in transient units, and alerts from the package, under a real systemd.

use crate::machine::*;

const SANDBOX: &str = "schedule = '@manual'\nuser = 'ann'\nsystemd = { ProtectSystem = 'strict', ReadWritePaths = ['/srv/open'] }";

#[test]
fn a_sandboxed_job_is_confined_and_otherwise_like_any_other() {
    for suite in [DEBIAN_12, DEBIAN_13] {
        let host = Machine::boot(
            &format!("sandbox-{suite}"),
            suite,
            &["passwd", "cron-daemon-common"],
        );
        host.install();
        host.sh("useradd -m ann; install -d -o ann /srv/open /srv/closed; echo 'TOKEN=hunter2' >/etc/token; chmod 600 /etc/token");
        let ended = |job: &str| {
            host.json(&format!("cronctl wait {job}; cronctl history {job} --json"))[0].clone()
        };

        let probe = r#"read line; echo $(id -un) $PWD $(umask) $line "$ODD" $TOKEN; touch /srv/open/a; touch /srv/closed/a || exit 7"#;
        let keys = r#"stdin = "in\n"
env.ODD = 'a "b" \ $HOME %h'
env_files = ['/etc/token']
umask = '027'
condition = { command = '! touch /srv/closed/b' }"#;
        host.add_job(
            "probe",
            &format!("{SANDBOX}\n{keys}\ncommand = '''{probe}'''"),
        );
        let output = host.sh("cronctl trigger -w probe || echo status $?");
        assert!(
            output.starts_with("ann /home/ann 0027 in a \"b\" \\ $HOME %h hunter2\n"),
            "{output}"
        );
        assert!(
            output.ends_with("Read-only file system\nstatus 7\n"),
            "{output}"
        );
        assert_eq!(
            host.sh("ls /srv/open /srv/closed"),
            "/srv/closed:\n\n/srv/open:\na\n"
        );

        let lasting = "command = 'setsid sleep 600 & echo $$ >/srv/open/pid; echo started; wait'\nenv_files = ['/etc/token']";
        host.add_job("long", &format!("{SANDBOX}\n{lasting}"));
        let start = || {
            host.sh("cronctl trigger long");
            until("it has started", || {
                host.sh("cronctl logs long") == "started\n"
            });
        };
        start();
        let visible = host.sh("systemctl show 'cronward-*-run-*'; cat /run/systemd/transient/cronward-* /proc/[0-9]*/cmdline || true");
        assert!(visible.contains("ProtectSystem=strict") && !visible.contains("hunter2"));
        host.sh("systemctl restart cronward; cronctl cancel long");
        assert_eq!(ended("long")["outcome"], "cancelled");
        start();
        host.sh("kill $(cat /srv/open/pid)");
        assert_eq!(ended("long")["outcome"], "failure");

        host.add_job("stubborn", &format!("{SANDBOX}\ntimeout = '1s'\nkill_after = '1s'\ncommand = 'trap \"\" TERM; sleep 600'"));
        assert_eq!(host.sh("cronctl trigger -w stubborn || echo $?"), "124\n");
        until("nothing is left", || {
            host.sh("systemctl list-units --all --no-legend 'cronward-*'; find /run/cronward -name '*.env'").is_empty()
        });

        host.add_job("typo", "schedule = '@manual'\ncommand = 'touch /srv/open/typo'\nsystemd = { ProtectSystme = 'strict' }");
        assert!(
            host.sh("! cronctl trigger -w typo; test ! -e /srv/open/typo")
                .contains("ProtectSystme")
        );

        host.add_job("told", "schedule = '@manual'\ncommand = 'false'\nalerts = ['id']\n[alert.id]\ncommand = 'id -un >/tmp/told'");
        host.sh("cronctl trigger told");
        until("the alert has run", || {
            host.sh("cat /tmp/told || true") == "cronward-alert\n"
        });
    }
}
