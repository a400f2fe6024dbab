"""Hosts die or are cut off, and servers too."""

import fcntl
import time

import pytest

from .audit import faults_of_starts
from .network import until
from .scenes import EACH_SECOND, GATE, everywhere, let_pass, noting, open_gate, running, starts

# Long enough that a busy machine still renews it.
LEASE = "6s"
RETRY = {"attempts": 2, "delay": "100ms"}
# It lives until SIGKILL, and a second copy notes that it met the first.
STUBBORN = noting(f"trap '' TERM; exec 9>$OUT/lock; flock -n 9 || echo >>$OUT/met; {GATE}")


def is_locked(fleet):
    with (fleet.out / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def test_the_run_of_a_dead_host_is_lost_and_goes_elsewhere_only_with_retry(fleet):
    a, b, c = fleet.start()
    fleet.define(
        plain=fleet.job(noting(GATE), lease=LEASE),
        retried=fleet.job(noting(GATE), lease=LEASE, retry=RETRY),
    )
    b.ctl("pause", "--all"), c.ctl("pause", "--all")
    running(fleet, "plain"), running(fleet, "retried")
    b.ctl("resume", "--all"), c.ctl("resume", "--all")

    a.power_off()
    open_gate(fleet)
    assert not everywhere([b, c], "plain", outcome="lost", host="a")["retry"]
    second = everywhere([b, c], "retried", outcome="success", attempt=2)
    everywhere([b, c], "retried", outcome="lost", host="a", retry=second["id"])

    a.start()
    everywhere([a], "plain", outcome="lost")
    everywhere([a], "retried", outcome="success", id=second["id"])
    assert [it.key[::2] for it in starts(fleet)] == [("plain", 1), ("retried", 1), ("retried", 2)]


def test_a_host_that_is_cut_off_says_so_and_runs_only_its_local_jobs(fleet):
    a, b, c = fleet.start()
    shared = {f"tick-{n}": fleet.job(noting(), EACH_SECOND, lease=LEASE) for n in range(5)}
    fleet.define(**shared)
    own = {"own": fleet.job(noting(), EACH_SECOND), "manual": fleet.job(noting())}
    local = fleet.job("echo >>$OUT/local", EACH_SECOND, fleet=None, overlap="allow")
    a.define({**shared, **own, "local": local})
    starts(fleet, "own", 1)

    fleet.cut_off(a)
    cut, ticks = time.time(), len(fleet.lines("local"))
    assert len(until(a.trouble)) == 1
    assert a.run("trigger", "manual").returncode == 1
    until(lambda: len(fleet.lines("local")) > ticks + 3)
    until(lambda: len([start for start in starts(fleet) if start.due > cut + 1]) >= 10)
    assert "a" not in {start.host for start in starts(fleet) if start.due > cut + 1}
    assert {row["host"] for row in a.rows("local")} == {None}
    assert {row["outcome"] for row in a.rows("local")} <= {"success", "running"}

    fleet.switch.heal()
    fleet.settle()
    until(lambda: starts(fleet, "own")[-1].due > cut + 1)
    assert not list(faults_of_starts(starts(fleet)))
    assert not starts(fleet, "manual")


@pytest.mark.parametrize("fault", ["cut off", "no daemon and no bridge"])
def test_the_keeper_ends_a_run_before_another_copy_starts(fleet, fault):
    fleet.start()
    fleet.define(sole=fleet.job(STUBBORN, lease=LEASE, retry=RETRY))
    first, host, others = running(fleet, "sole")
    until(lambda: is_locked(fleet))

    if fault == "cut off":
        fleet.cut_off(host)
    else:
        host.kill_daemon(), host.kill_bridge()
    second = starts(fleet, "sole", 2)[1]
    assert second.host != first.host and second.attempt == 2

    open_gate(fleet)
    everywhere(others, "sole", id=second.run, outcome="success")
    assert not fleet.lines("met")

    if fault == "cut off":
        fleet.switch.heal()
    else:
        host.start_daemon(), host.start_bridge()
    everywhere([host], "sole", id=second.run, outcome="success")
    everywhere(fleet.hosts, "sole", id=first.run, outcome="lost")


def test_without_the_fence_two_copies_can_meet(fleet):
    fleet.start("ab")
    fleet.define(sole=fleet.job(STUBBORN, lease=LEASE, retry=RETRY, fence=False))
    _, host, _ = running(fleet, "sole")

    fleet.cut_off(host)
    until(lambda: fleet.lines("met"))


def test_a_run_that_nothing_could_repeat_survives_a_cut_and_its_row_is_corrected(fleet):
    fleet.start()
    far = f"0 0 1 {(time.gmtime().tm_mon + 5) % 12 + 1} *"
    fleet.define(rare=fleet.job(STUBBORN, far, timezone="UTC", lease=LEASE))
    start, host, others = running(fleet, "rare")

    fleet.cut_off(host)
    everywhere(others, "rare", id=start.run, outcome="lost")
    assert is_locked(fleet)
    assert others[0].run("trigger", "--wait", "rare").returncode != 0

    open_gate(fleet)
    until(lambda: not is_locked(fleet))
    fleet.switch.heal()
    everywhere(fleet.hosts, "rare", id=start.run, outcome="success", host=host.name)
    assert len(starts(fleet)) == 1


def test_a_run_outlasts_its_lease_and_a_restart_of_daemon_and_bridge(fleet):
    fleet.start()
    fleet.define(slow=fleet.job(noting(f"{GATE}; echo done"), lease="10s", retry=RETRY))
    start, host, others = running(fleet, "slow")

    host.kill_daemon(), host.start_daemon()
    fleet.settle()
    host.kill_bridge(), host.start_bridge()
    until(lambda: time.time() > start.time + 12)

    open_gate(fleet)
    everywhere(fleet.hosts, "slow", id=start.run, outcome="success")
    assert others[0].ctl("logs", start.run) == "done\n"
    assert len(starts(fleet)) == 1


def test_a_run_with_the_usual_lease_outlasts_the_death_of_the_leading_server(fleet, client):
    fleet.start()
    fleet.define(
        slow=fleet.job(noting(GATE), retry=RETRY),
        clock=fleet.job(noting(), EACH_SECOND, overlap="allow"),
    )
    start, _, _ = running(fleet, "slow")

    client.leader().power_off()
    let_pass(fleet, 4)
    open_gate(fleet)
    everywhere(fleet.hosts, "slow", id=start.run, outcome="success")
    assert not list(faults_of_starts(starts(fleet)))


def test_nothing_starts_without_a_majority_and_nothing_is_repeated_after(fleet):
    a, b = fleet.start("ab")
    fleet.define(clock=fleet.job(noting(), EACH_SECOND, overlap="allow", catch_up="all"))
    let_pass(fleet)

    for node in fleet.nodes[1:]:
        node.kill()
    down = time.time()
    until(lambda: a.trouble() and b.trouble() and time.time() > down + 3)
    assert not [start for start in starts(fleet) if start.due > down + 1]

    fleet.nodes[0].kill()
    for node in fleet.nodes:
        node.start()
    fleet.settle()
    let_pass(fleet, 4)
    assert not list(faults_of_starts(starts(fleet)))


def test_a_host_that_is_cut_off_can_cancel_its_own_run(fleet):
    fleet.start("ab")
    fleet.define(slow=fleet.job(noting(f"trap 'echo >$OUT/ended; exit' TERM; {GATE}"), fence=False))
    start, host, _ = running(fleet, "slow")
    fleet.cut_off(host)
    until(host.trouble)

    host.ctl("cancel", "slow")
    until(lambda: fleet.lines("ended"))
    fleet.switch.heal(host)
    everywhere(fleet.hosts, "slow", id=start.run, outcome="cancelled")
