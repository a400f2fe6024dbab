"""What arrives from NATS and is not as it should be is counted, and starts nothing."""

import base64
import json

import pytest

from .network import until
from .scenes import everywhere, noting, starts

MALFORMED = [b"", b"\xff\x00", b"{", b"[]", b'{"type": "unknown"}', b"[" * 100_000]


def refused(host):
    return host.json("fleet")["refused"]


def stored(client, subject):
    """The messages of a subject, oldest first."""
    last = client.api("STREAM.INFO.CRONWARD")["state"]["last_seq"]
    found = (client.api("STREAM.MSG.GET.CRONWARD", {"seq": n + 1}) for n in range(last))
    messages = [it["message"] for it in found if it.get("message", {}).get("subject") == subject]
    return [base64.b64decode(message["data"]) for message in messages]


@pytest.fixture
def host(fleet):
    """One of two, whose job `once` has run once."""
    a, b = fleet.start("ab")
    fleet.define(once=fleet.job(noting()), other=fleet.job(noting()))
    a.ctl("trigger", "--wait", "once")
    everywhere(fleet.hosts, "once", outcome="success")
    assert refused(a) == refused(b) == 0
    return a


def send_each(client, host, subject, messages):
    for message in messages:
        before = refused(host)
        client.publish(subject, message)
        until(lambda: refused(host) > before)


def assert_unharmed(fleet):
    """The job still runs when it is asked to, and has not otherwise."""
    fleet.hosts[1].ctl("trigger", "--wait", "once")
    for host in fleet.hosts:
        until(lambda: [row["outcome"] for row in host.rows()] == ["success"] * 2)
    assert [start.job for start in starts(fleet)] == ["once"] * 2


@pytest.mark.parametrize(
    "subject",
    ["ledger.once", "news.once", "host.stranger", "beat.stranger", "output.a"],
)
def test_a_malformed_message_is_counted(fleet, client, host, subject):
    send_each(client, host, f"cronward.{subject}", MALFORMED)
    assert_unharmed(fleet)
    assert host.sees() == {"a", "b"}


@pytest.mark.parametrize("subject", ["ledger.once", "news.once", "ledger.other"])
def test_a_replayed_decision_is_counted(fleet, client, host, subject):
    decisions = stored(client, "cronward.ledger.once")
    assert len(decisions) >= 2
    send_each(client, host, f"cronward.{subject}", decisions)
    assert_unharmed(fleet)


def test_a_decision_about_an_unknown_job_starts_nothing(fleet, client, host):
    for decision in stored(client, "cronward.ledger.once"):
        forged = json.loads(decision.replace(b"once", b"unknown"))
        forged["command"] = f"touch {fleet.out}/forged"
        client.publish("cronward.ledger.unknown", forged)

    assert_unharmed(fleet)
    assert not (fleet.out / "forged").exists()
