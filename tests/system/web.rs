//! `cronward-web` as the package installs it.

use crate::machine::*;
use crate::waiting::until;

#[test]
fn the_dashboard_is_off_until_enabled_and_then_serves_from_a_sandbox() {
    let host = Machine::boot("web", DEBIAN_13, &["curl", "cron-daemon-common"]);
    host.install();
    assert!(
        !host.succeeds("systemctl is-enabled cronward-web || systemctl is-active cronward-web")
    );
    host.sh(
        "systemctl enable --now cronward-web; systemd-analyze security --threshold=20 cronward-web",
    );
    assert_eq!(
        host.sh("ps -o user:20= -C cronward-web").trim(),
        "cronward-web"
    );

    host.add_job("hello", "schedule = '@manual'\ncommand = 'echo hello'");
    let token = host.sh("cronctl token create ci --scope jobs:trigger --scope logs:read");
    let curl = format!(
        "curl -fsS -H 'Authorization: Bearer {}' http://127.0.0.1:9417",
        token.trim()
    );
    assert_eq!(
        host.json(&format!("{curl}/v1/jobs/hello/trigger -X POST"))["run"]["by"],
        "token ci"
    );

    host.sh("cronctl wait hello; systemctl stop cronward");
    assert!(!host.succeeds(&format!("{curl}/ready")));
    host.sh("systemctl start cronward");
    until("it has found the daemon again", || {
        host.succeeds(&format!("{curl}/ready"))
    });
    assert_eq!(
        host.json(&format!("{curl}/v1/jobs/hello/logs"))["text"],
        "hello\n"
    );

    host.sh("apt-get remove -y cronward");
    assert!(!host.succeeds("pgrep cronward-web"));
}
