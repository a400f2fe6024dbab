"""Over 10,000 due times, while hosts and servers die and the network breaks."""

import os
import random
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime

from .audit import NOTE, Start, faults, outcomes
from .network import until

JOBS, SECONDS = 80, 130
RETRY = {"attempts": 3, "delay": "200ms"}
# What a job does once it has noted its start, and its keys.
KINDS = [
    *[("", {})] * 4,
    ("", {"overlap": "allow"}),
    ("", {"catch_up": "all"}),
    ("; sleep 0.6", {"overlap": "allow"}),
    ("; sleep 0.6", {"overlap": "allow", "retry": RETRY}),
    ("; sleep 0.3", {"overlap": "queue", "retry": RETRY}),
    ("; [[ $CRONWARD_ATTEMPT$CRONWARD_DUE != 1*[05]Z ]]", {"retry": RETRY}),
]
OF_HOSTS = ["host killed", "host cut off", "host killed", "daemon killed", "bridge killed"]
OF_SERVERS = ["leader killed", "server cut off", "server killed", "leader cut off"]


def plan(chance):
    """Steps of (second, lane, fault, which machine); a step without a fault mends the lane's last.

    The lanes run side by side, each with machines of its own and one fault at a time.
    """
    steps = []
    lanes = {"ab": (OF_HOSTS, 3, 8), "cd": (OF_HOSTS, 3, 8), "nats": (OF_SERVERS, 8, 15)}
    for lane, (kinds, least, most) in lanes.items():
        now, deck = 0, []
        while (now := now + chance.uniform(least, most)) < SECONDS - 3:
            deck = deck or chance.sample(kinds, len(kinds))
            steps.append((now, lane, deck.pop(), chance.randrange(6)))
            now = min(SECONDS, now + chance.uniform(0.5, 11))
            steps.append((now, lane, None, None))
    return sorted(steps, key=lambda step: step[0])


def inflict(fleet, client, lane, fault, which):
    """Returns what mends it."""
    victim, harm = fault.split(" ", 1)
    if victim == "leader":
        machine = client.leader()
    else:
        machine = fleet.nodes[which % 3] if lane == "nats" else fleet.host(lane[which % 2])

    if harm == "cut off":
        fleet.cut_off(machine)
        return lambda: fleet.switch.heal(machine)
    if victim == "daemon":
        machine.kill_daemon()
        return machine.start_daemon
    if victim == "bridge":
        machine.kill_bridge()
        return machine.start_bridge
    if lane == "nats" and which < 3:
        machine.kill()
    else:
        machine.power_off()
    return machine.start


def local(second):
    return datetime.fromtimestamp(second, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def test_no_due_time_runs_twice_or_goes_unaccounted_for(fleet, client, record_property):
    seed = int(os.environ.get("CRONWARD_SEED") or random.randrange(10**6))
    record_property("CRONWARD_SEED", seed)
    hosts = fleet.start("abcd")
    first = int(time.time()) + 8
    dues = range(first, first + SECONDS)
    usual = {"not_before": local(dues[0]), "not_after": local(dues[-1]), "timezone": "UTC"}
    usual |= {"lease": "6s", "grace": "5s"}
    jobs = {
        f"job-{n}": fleet.job(["bash", "-c", NOTE + rest], "* * * * * *", **usual, **keys)
        for n, (rest, keys) in enumerate(KINDS * (JOBS // len(KINDS)))
    }
    fleet.define(**jobs)
    assert time.time() < first

    steps, mend = plan(random.Random(seed)), {}
    for second, lane, fault, which in steps:
        time.sleep(max(0, first + second - time.time()))
        if fault:
            print(f"{local(time.time())} {lane}: {fault}, {which}")
            mend[lane] = inflict(fleet, client, lane, fault, which)
        else:
            print(f"{local(time.time())} {lane}: mended")
            mend.pop(lane)()
    time.sleep(max(0, dues.stop - time.time()))

    def audit():
        histories = {host.name: host.rows() for host in hosts}
        starts = [Start.parse(line) for line in fleet.lines("starts")]
        return faults(list(jobs), dues, starts, histories), starts, histories["a"]

    with suppress(AssertionError):
        until(lambda: not audit()[0], pause=3)
    found, starts, rows = audit()

    firsts = Counter(outcome for key, outcome in outcomes(rows).items() if key[2] == 1)
    ran = sum(start.attempt == 1 for start in starts)
    record_property("due times", f"{JOBS * SECONDS}, of which {ran} ran")
    record_property("their rows", dict(firsts.most_common()))
    record_property("retries", len(starts) - ran)
    record_property("faults", dict(Counter(step[2] for step in steps if step[2]).most_common()))
    assert not found, "\n".join([f"{len(found)} findings", *found[:: len(found) // 30 + 1]])
    # A fleet that starts nothing would pass all else.
    assert ran > JOBS * SECONDS / 10
    assert {start.host for start in starts} == set("abcd")
    fleet.settle()
    assert all(host.daemon.poll() is None and host.bridge.poll() is None for host in hosts)
