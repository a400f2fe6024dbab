"""Which host takes a run, and what the others know of it."""

import time

from .audit import faults_of_starts
from .network import until
from .scenes import EACH_SECOND, GATE, everywhere, noting, open_gate, running, starts


def test_each_due_time_starts_once_and_all_hosts_take_some(fleet):
    fleet.start()
    fleet.define(**{f"tick.{n}": fleet.job(noting(), EACH_SECOND) for n in range(10)})

    noted = starts(fleet, at_least=60)
    until(lambda: {start.host for start in starts(fleet)} == set("abc"))
    assert not list(faults_of_starts(starts(fleet)))
    for start in noted[:3]:
        everywhere(fleet.hosts, start.job, id=start.run, host=start.host, outcome="success")
        assert start.run >= 10**11


def test_hosts_agree_on_hashed_and_counted_due_times(fleet):
    jobs = {
        "hashed": fleet.job(noting(), "H H * * *", timezone="Europe/Berlin"),
        "spread": fleet.job(noting(), "@daily", timezone="UTC", spread="20h"),
        "counted": fleet.job(noting(), "@every 3s"),
    }
    for host in fleet.start():
        host.define(jobs)

    assert all(start.due % 3 == 0 for start in starts(fleet, "counted", 2))
    for job in ("hashed", "spread"):
        assert len({host.json("list", job)[0]["next"] for host in fleet.hosts}) == 1


def test_a_job_runs_only_where_its_file_is(fleet):
    a, b, c = fleet.start()
    b.define({"tick": fleet.job(noting(), EACH_SECOND)})
    assert {start.host for start in starts(fleet, "tick", 4)} == {"b"}


def test_a_full_host_leaves_runs_to_others_and_then_they_wait(fleet):
    a, b, c = fleet.start(max_running=1)
    fleet.define(**{f"slow-{n}": fleet.job(noting(GATE)) for n in range(4)})

    a.ctl("trigger", "slow-*")
    assert sorted(start.host for start in starts(fleet, at_least=3)) == ["a", "b", "c"]
    until(lambda: sorted(row["outcome"] for row in b.rows()) == ["queued", *["running"] * 3])
    assert len(starts(fleet)) == 3

    open_gate(fleet)
    until(lambda: len(c.rows(outcome="success")) == 4)


def test_a_drained_host_takes_nothing_and_the_others_go_on(fleet):
    a, b, c = fleet.start()
    a.ctl("pause", "--all")
    until(lambda: [it["name"] for it in b.json("fleet")["hosts"] if not it["taking"]] == ["a"])
    fleet.define(**{f"tick-{n}": fleet.job(noting(), EACH_SECOND) for n in range(10)})

    assert "a" not in {start.host for start in starts(fleet, at_least=30)}
    assert not [row for row in b.rows(outcome="skipped") if "pause" in row["reason"]]

    a.ctl("resume", "--all")
    until(lambda: "a" in {start.host for start in starts(fleet)})


def test_others_take_the_turns_of_a_dead_host(fleet):
    a, b, c = fleet.start()
    jobs = {f"tick-{n}": fleet.job(noting(), EACH_SECOND, overlap="allow") for n in range(10)}
    fleet.define(**jobs)
    until(lambda: "c" in {start.host for start in starts(fleet)})

    c.power_off()
    # It may have claimed the very next one.
    since = int(time.time()) + 2
    expected = {(job, due, 1) for job in jobs for due in range(since, since + 3)}
    until(lambda: {start.key for start in starts(fleet)} >= expected)


def test_hosts_are_listed_and_differing_definitions_reported(fleet):
    a, b = fleet.start("ab")
    c = fleet.add("c", name="third")
    fleet.define(same=fleet.job("true"), odd=fleet.job("true"))
    c.define({"same": fleet.job("true"), "odd": fleet.job("false")})

    def differences(host):
        found = host.json("fleet")["differences"]
        return [(it["job"], [way["hosts"] for way in it["versions"]]) for it in found]

    for host in fleet.hosts:
        until(lambda: differences(host) == [("odd", [["a", "b"], ["third"]])])
    listed = {(it["name"], it["alive"], it["jobs"]) for it in a.json("fleet")["hosts"]}
    assert listed == {("a", True, 2), ("b", True, 2), ("third", True, 2)}
    assert all(word in a.run("fleet").stdout for word in ("third", "odd"))

    c.define({"same": fleet.job("true"), "odd": fleet.job("true")})
    until(lambda: not differences(a))


def test_history_why_and_logs_name_the_host_from_anywhere(fleet):
    for name in ("alpha", "bravo", "charlie"):
        fleet.add(name)
    fleet.settle()
    fleet.define(talk=fleet.job(noting(f"echo from $CRONWARD_HOST; {GATE}; echo bye; exit 3")))
    start, host, (other, third) = running(fleet, "talk")

    following = other.begin("logs", "-f", "talk")
    assert following.stdout.readline() == f"from {host.name}\n"
    open_gate(fleet)
    assert following.communicate(timeout=60)[0] == "bye\n"

    everywhere(fleet.hosts, "talk", id=start.run, host=host.name, exit_code=3)
    assert third.ctl("logs", start.run) == f"from {host.name}\nbye\n"
    assert host.name in third.ctl("history", "talk")
    assert host.name in third.json("why", "talk")[0]["answer"]

    host.power_off()
    refused = third.run("logs", start.run)
    assert refused.returncode == 1 and host.name in refused.stderr


def test_a_host_that_joins_later_learns_the_history_and_the_pause(fleet):
    a, b = fleet.start("ab")
    fleet.define(once=fleet.job(noting()))
    a.ctl("trigger", "--wait", "once")
    a.ctl("pause", "once")

    (c,) = fleet.start("c")
    c.define({"once": fleet.job(noting())})
    everywhere([c], "once", id=starts(fleet)[0].run, outcome="success")
    until(lambda: c.json("list", "once")[0]["paused"])


def test_no_command_or_variable_reaches_nats(fleet):
    a, b = fleet.start("ab")
    fleet.define(visible=fleet.job("true secret-word", env={"KEY": "secret-value"}))
    a.ctl("trigger", "--wait", "visible")

    stored = b"".join(it.read_bytes() for it in fleet.root.glob("nats?/jetstream/$G/**/*.blk"))
    assert b"visible" in stored and b"secret-" not in stored


def test_draining_waits_only_for_the_hosts_own_runs(fleet):
    a, b = fleet.start("ab")
    gate = "until [ -e $OUT/$CRONWARD_HOST ]; do sleep 0.1; done"
    fleet.define(slow=fleet.job(noting(gate), overlap="allow"))
    for host in (a, b):
        host.ctl("trigger", "slow")
    assert {start.host for start in starts(fleet, at_least=2)} == {"a", "b"}

    draining = a.begin("pause", "--all", "--wait")
    draining.stdout.readline()
    assert draining.poll() is None
    (fleet.out / "a").touch()
    assert draining.wait(60) == 0
    assert [row["host"] for row in a.rows(outcome="running")] == ["b"]
