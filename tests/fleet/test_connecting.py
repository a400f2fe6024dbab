"""Each way to log in, and one clear line for each way to get it wrong."""

import re
import shutil
import subprocess

import pytest

from .audit import faults_of_starts
from .credentials import operator_mode
from .network import until
from .rig import PROJECT, Node, make_certificates
from .scenes import EACH_SECOND, noting, starts

NO_PASSWORD = {"login": None, "password_file": None}


def reconfigure(fleet, change):
    for node in fleet.nodes:
        node.configure(change((node.root / "nats-server.conf").read_text()))
    fleet.form_cluster()


def without_users(text):
    return text.split("\nauthorization {")[0]


def assert_works(fleet, **keys):
    host = fleet.add("a", **keys)
    fleet.settle()
    host.define({"once": fleet.job(noting())})
    host.ctl("trigger", "--wait", "once")
    assert [start.host for start in starts(fleet)] == ["a"]
    return host


def assert_complains(fleet, host, pattern):
    host.define({"shared": fleet.job(noting()), "local": fleet.job("true", fleet=None)})
    until(lambda: any(re.search(pattern, line, re.I) for line in host.trouble()))
    (line,) = host.trouble()
    assert "\n" not in line and len(line) < 300
    assert host.run("trigger", "shared").returncode == 1
    host.ctl("trigger", "--wait", "local")
    assert not starts(fleet)

    host.define({"clock": fleet.job("echo >>$OUT/clock", EACH_SECOND, fleet=None)})
    until(lambda: len(fleet.lines("clock")) > 2)
    assert (host.root / "daemon.log").read_text().count(line) <= 2


@pytest.mark.parametrize("server", ["nats://10.0.0.1:4222", "tls://10.0.0.2:4222", "10.0.0.3:4222"])
def test_a_password_logs_in(fleet, client, server):
    assert_works(fleet, servers=[server])
    config = client.api("STREAM.INFO.CRONWARD")["config"]
    assert (config["storage"], config["num_replicas"], config["max_age"]) == ("file", 3, 0)


def test_a_creds_file_logs_in(fleet):
    settings, creds = operator_mode()
    (fleet.keys / "host.creds").write_text(creds)
    reconfigure(fleet, lambda text: without_users(text) + settings)
    assert_works(fleet, credentials=fleet.keys / "host.creds", **NO_PASSWORD)


def test_a_client_certificate_logs_in(fleet):
    request = (
        "openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=host -keyout host.key -out host.pem"
        " -CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE"
    )
    subprocess.run(request.split(), cwd=fleet.keys, check=True, capture_output=True)
    (fleet.keys / "host.key").chmod(0o644)
    verify = f'\ntls {{\n  verify_and_map: true\n  ca_file: "{fleet.ca}"'
    users = '\nauthorization { users: [{ user: "CN=host" }] }\n'
    reconfigure(fleet, lambda text: without_users(text).replace("\ntls {", verify) + users)

    keys = {"certificate": fleet.keys / "host.pem", "key": fleet.keys / "host.key"}
    assert_works(fleet, **keys, **NO_PASSWORD)


def plain_server(fleet):
    node = Node(*fleet.place("plain"))
    node.configure(f'jetstream {{ store_dir: "{node.root}" }}')
    node.start()
    return {"servers": [f"{node.address}:4222"], "ca": None, **NO_PASSWORD}


def test_a_single_server_without_tls_does_if_that_is_asked_for(fleet):
    assert_works(fleet, tls=False, **plain_server(fleet))


def test_a_server_without_tls_is_otherwise_refused(fleet):
    assert_complains(fleet, fleet.add("a", **plain_server(fleet)), "TLS")


@pytest.mark.parametrize("server", ["10.0.0.1:4223", "10.0.0.99:4222"])
def test_a_wrong_address_is_named(fleet, server):
    assert_complains(fleet, fleet.add("a", servers=[server]), re.escape(server))


def test_a_wrong_password_is_reported_and_never_shown(fleet):
    (fleet.keys / "password").write_text("hunter2\n")
    host = fleet.add("a")
    assert_complains(fleet, host, "password|credentials|login")
    shown = [log.read_text() for log in host.root.glob("*.log")] + host.trouble()
    assert "hunter2" not in "".join(shown)


def test_settings_that_are_mended_take_effect_without_a_restart(fleet):
    host = fleet.add("a", login="stranger")
    until(lambda: any("credentials" in line for line in host.trouble()))

    file = host.root / "etc/cronward/cronward.toml"
    file.chmod(0o600)
    file.write_text(file.read_text().replace("stranger", "cronward"))
    fleet.settle()


def test_a_password_file_that_the_bridge_cannot_read_is_named(fleet):
    (fleet.keys / "password").chmod(0o600)
    assert_complains(fleet, fleet.add("a"), "keys/password")


@pytest.mark.parametrize("ca", ["another", "the system's"])
def test_a_wrong_ca_is_reported(fleet, ca):
    file = make_certificates(fleet.root / "other") if ca == "another" else None
    assert_complains(fleet, fleet.add("a", ca=file), "certificate")


def test_an_old_cluster_is_refused_unless_allowed_and_its_racing_claims_start_once(fleet):
    for node in fleet.nodes:
        node.program = PROJECT / "target/fleet/bookworm/usr/sbin/nats-server"
    reconfigure(fleet, lambda text: text)
    careful = fleet.add("d")
    assert_complains(fleet, careful, r"2\.10")
    careful.power_off()
    fleet.hosts.remove(careful)

    for name in "abc":
        fleet.add(name, allow_old_cluster=True)
    fleet.settle()
    fleet.define(**{f"tick-{n}": fleet.job(noting(), EACH_SECOND, spread="2ms") for n in range(60)})
    assert not list(faults_of_starts(starts(fleet, at_least=600)))


def test_a_bridge_that_is_not_running_is_reported(fleet):
    (host,) = fleet.start("a")
    host.kill_bridge()
    assert_complains(fleet, host, "cronward-fleet")


@pytest.mark.parametrize(
    "flaw, pattern",
    [
        ({"storage": "memory"}, "memory"),
        ({"max_age": 3600 * 10**9}, "age"),
        ({"num_replicas": 1}, "replica"),
    ],
)
def test_a_stream_that_could_forget_is_refused(fleet, client, flaw, pattern):
    republish = {"src": "cronward.ledger.>", "dest": "cronward.news.>"}
    config = {"name": "CRONWARD", "subjects": [republish["src"]], "republish": republish}
    until(
        lambda: "config"
        in client.api("STREAM.CREATE.CRONWARD", config | {"num_replicas": 3} | flaw)
    )
    assert_complains(fleet, fleet.add("a"), pattern)


def test_a_host_whose_clock_is_far_from_the_servers_takes_nothing(fleet):
    host = fleet.add("a")
    host.kill_bridge()
    (library,) = PROJECT.glob("target/fleet/bookworm/usr/lib/*/faketime/libfaketime.so.1")
    faked = "FAKETIME=+630", "FAKETIME_DONT_FAKE_MONOTONIC=1"
    host.start_bridge("env", f"LD_PRELOAD={shutil.copy(library, fleet.keys)}", *faked)
    assert_complains(fleet, host, "clock is 10m ahead of NATS")
