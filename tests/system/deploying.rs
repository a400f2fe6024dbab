//! The manual's Ansible task and Puppet resource, the metrics under promtool, and completion in real shells.

use crate::machine::*;

fn block(language: &str) -> &'static str {
    include_str!("../../docs/deploying.md")
        .split(&format!("```{language}\n"))
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap()
}

#[test]
fn a_job_is_deployed_with_validation_and_then_monitored_and_completed() {
    let host = Machine::boot(
        "deploying",
        DEBIAN_13,
        &[
            "cron-daemon-common",
            "ansible-core",
            "puppet-agent",
            "promtool",
            "fish",
            "zsh",
        ],
    );
    host.install();
    host.write("/srv/play.yml", block("yaml"));
    host.write("/srv/site.pp", block("puppet"));

    for (hour, deploy) in [
        (
            2,
            "LC_ALL=C.UTF-8 ansible-playbook -i localhost, -c local /srv/play.yml",
        ),
        (
            3,
            "puppet apply --detailed-exitcodes /srv/site.pp || [ $? = 2 ]",
        ),
    ] {
        let job = |schedule: &str| {
            host.write(
                "/srv/backup.toml",
                &format!("[job.backup]\nschedule = '{schedule}'\ncommand = 'true'\n"),
            )
        };
        job(&format!("0 {hour} * * *"));
        host.sh(deploy);
        assert_eq!(
            host.json("cronctl list backup --json")[0]["schedule"],
            format!("0 {hour} * * *")
        );
        job("0 25 * * *");
        assert!(
            !host.succeeds(deploy) && host.succeeds("cronctl check"),
            "{deploy}"
        );
    }

    host.sh("cronctl trigger -w backup; cronctl metrics | promtool check metrics; promtool check rules /usr/share/cronward/prometheus-rules.yml");
    let metrics = host.sh("cronctl metrics");
    for name in host
        .sh("grep -o 'cronward_[a-z_]*' /usr/share/cronward/prometheus-rules.yml")
        .lines()
    {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
    }

    assert_eq!(
        host.sh("fish -c 'complete -C \"cronctl why bac\"' 2>/dev/null"),
        "backup\n"
    );
    let typed = r#"zmodload zsh/zpty; zpty z zsh -f; zpty -w z 'autoload compinit; compinit -u -D'; zpty -w -n z $'cronctl why bac\t'; zpty -r z seen '*backup*'"#;
    host.write("/srv/typed.zsh", typed);
    host.sh("TERM=xterm timeout 60 zsh /srv/typed.zsh");
}
