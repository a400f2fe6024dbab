//! Configuration management through cronward's `crontab`.

use crate::machine::*;

const PYTHON: &str = "
import sys
from crontab import CronTab
table = CronTab(user=sys.argv[1] if sys.argv[1] else True)
before = table.render()
jobs = list(table.find_comment('managed'))
if sys.argv[2]:
    (jobs[0] if jobs else table.new(command='echo managed', comment='managed')).minute.on(int(sys.argv[2]))
else:
    table.remove_all(comment='managed')
if table.render() != before:
    table.write()
    print('changed')
";

/// The command that sets a job's minute, or with `None` removes it; and what it prints if it changed anything.
type Tool = (fn(Option<u32>) -> String, &'static str);

fn ansible(minute: Option<u32>) -> String {
    let state = minute.map_or("state=absent".into(), |minute| {
        format!("minute={minute} job=\"echo managed\"")
    });
    format!("ansible localhost -c local -m cron -a 'name=managed user=ann {state}'")
}

fn puppet(minute: Option<u32>) -> String {
    let state = minute.map_or("ensure => absent".into(), |minute| {
        format!("minute => {minute}, command => \"echo managed\"")
    });
    format!("puppet apply -e 'cron {{ managed: user => ann, {state} }}'")
}

fn python(user: &str, minute: Option<u32>) -> String {
    format!(
        "python3 /srv/manage.py '{user}' '{}'",
        minute.map(|minute| minute.to_string()).unwrap_or_default()
    )
}

#[test]
fn ansible_puppet_and_python_add_change_and_remove_jobs_and_then_leave_them_alone() {
    let packages = [
        "cron-daemon-common",
        "passwd",
        "ansible-core",
        "puppet-agent",
        "puppet-module-puppetlabs-cron-core",
        "python3-crontab",
    ];
    let host = Machine::boot("tools", DEBIAN_13, &packages);
    host.install();
    host.write("/srv/manage.py", PYTHON);
    host.sh("useradd -m ann");

    let tools: [Tool; 5] = [
        (ansible, "CHANGED"),
        (
            |minute| {
                format!(
                    "cd /home/ann; runuser -u ann -- env HOME=/home/ann {}",
                    ansible(minute)
                )
            },
            "CHANGED",
        ),
        (puppet, "Cron[managed]"),
        (|minute| python("ann", minute), "changed"),
        (
            |minute| {
                format!(
                    "cd /; runuser -u ann -- env USER=ann {}",
                    python("", minute)
                )
            },
            "changed",
        ),
    ];
    for (command, changed) in tools {
        host.sh("crontab -u ann -r || true");
        for minute in [Some(5), Some(7), None] {
            let table = || host.sh("crontab -u ann -l");
            assert!(
                host.sh(&command(minute)).contains(changed),
                "{}",
                command(minute)
            );
            let written = table();
            assert!(
                !host.sh(&command(minute)).contains(changed) && table() == written,
                "{}",
                command(minute)
            );

            let jobs =
                host.json("cronctl reload >/dev/null; runuser -u ann -- cronctl list --json");
            let managed = jobs
                .as_array()
                .unwrap()
                .iter()
                .filter(|job| job["command"].as_str().unwrap().contains("managed"));
            assert_eq!(
                managed
                    .map(|job| job["schedule"].to_string())
                    .collect::<String>(),
                minute
                    .map(|minute| format!("\"{minute} * * * *\""))
                    .unwrap_or_default()
            );

            // From the second step on, the tool shares the table with a line of the user's own.
            if minute == Some(5) {
                host.sh("(crontab -u ann -l; echo '1 2 3 4 * echo own') | crontab -u ann -");
            }
        }
        assert!(
            host.sh("crontab -u ann -l")
                .contains("1 2 3 4 * echo own\n")
        );
    }
}
