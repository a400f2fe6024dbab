//! `cronward-fleet` as the package installs it.

use crate::machine::*;

#[test]
fn the_bridge_is_off_until_enabled_and_then_shares_jobs_from_a_sandbox() {
    let host = Machine::boot("fleet", DEBIAN_13, &["nats-server", "cron-daemon-common"]);
    host.install();
    assert!(
        !host.succeeds("systemctl is-enabled cronward-fleet || systemctl is-active cronward-fleet")
    );

    host.write(
        "/etc/nats-server.conf",
        "listen: 127.0.0.1:4222\njetstream {}\nauthorization { user: u, password: secret }\n",
    );
    host.write(
        "/etc/cronward/cronward.toml",
        "[fleet]\nservers = 'localhost'\nlogin = 'u'\npassword_file = '/etc/cronward/password'\n",
    );
    host.sh("echo secret | install -g cronward-fleet -m 640 /dev/stdin /etc/cronward/password; systemctl restart nats-server");
    host.add_job(
        "hello",
        "schedule = '@manual'\ncommand = 'id -un; sleep 2'\nfleet = 'one'",
    );
    assert!(
        host.sh("cronctl status")
            .contains("systemctl enable --now cronward-fleet")
    );

    host.sh("systemctl enable --now cronward-fleet; systemd-analyze security --threshold=20 cronward-fleet");
    let is_connected = || host.json("cronctl fleet --json")["connected"] == true;
    until("it is connected", is_connected);
    assert_eq!(
        host.sh("ps -o user:20= -C cronward-fleet").trim(),
        "cronward-fleet"
    );

    host.sh("cronctl trigger hello; systemctl restart cronward cronward-fleet; cronctl wait hello");
    let row = &host.json("cronctl history --json hello")[0];
    assert_eq!(
        (&row["outcome"], &row["host"]),
        (&"success".into(), &host.sh("uname -n").trim().into())
    );
    assert_eq!(host.sh("cronctl logs hello"), "root\n");

    host.sh("apt-get remove -y cronward");
    assert!(!host.succeeds("pgrep cronward-fleet"));
}
