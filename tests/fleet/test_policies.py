"""Policies and operations hold for the job, whichever host is asked and whichever runs it."""

import json
import time

import pytest

from .audit import covered, faults_of_starts, instant
from .network import until
from .scenes import EACH_SECOND, GATE, everywhere, let_pass, noting, open_gate, running, starts


def only_on(fleet, taker):
    """Drains the other hosts."""
    taker.ctl("resume", "--all")
    for host in fleet.others(taker):
        host.ctl("pause", "--all")


def test_a_pause_on_one_host_holds_on_all_until_another_resumes(fleet):
    a, b, c = fleet.start()
    fleet.define(tick=fleet.job(noting(), EACH_SECOND))
    starts(fleet, "tick", 1)

    a.ctl("pause", "tick", "--reason", "disk swap")
    paused = time.time()
    until(lambda: c.json("list", "tick")[0]["paused"])
    assert "disk swap" in c.ctl("why", "tick")
    until(lambda: sum(len(covered(row)) for row in b.rows("tick", outcome="skipped")) >= 3)
    assert not [start for start in starts(fleet) if start.due > paused + 0.05]

    c.ctl("resume", "tick")
    until(lambda: starts(fleet)[-1].due > paused + 1)


def test_skip_leaves_out_one_due_time(fleet):
    a, b, c = fleet.start()
    fleet.define(tick=fleet.job(noting(), EACH_SECOND, overlap="allow"))
    starts(fleet, "tick", 1)

    b.ctl("skip", "tick")
    due = instant(everywhere(fleet.hosts, "tick", outcome="skipped")["due"])
    until(lambda: starts(fleet)[-1].due > due + 1)
    assert [len(covered(row)) for row in a.rows("tick", outcome="skipped")] == [1]
    assert due not in {start.due for start in starts(fleet)}


def test_trigger_relays_output_and_status_from_another_host(fleet):
    a, b = fleet.start("ab")
    retry = {"attempts": 2, "delay": "100ms"}
    fleet.define(talk=fleet.job("echo $CRONWARD_HOST $CRONWARD_ATTEMPT; exit 7", retry=retry))
    only_on(fleet, b)

    done = a.run("trigger", "--wait", "talk")
    assert (done.returncode, done.stdout) == (7, "b 1\nb 2\n")


def test_cancel_reaches_the_host_that_runs_it(fleet):
    fleet.start()
    fleet.define(slow=fleet.job(noting(GATE), retry={"attempts": 2}))
    start, host, (other, third) = running(fleet, "slow")

    other.ctl("cancel", start.run)
    third.ctl("wait", start.run)
    assert not everywhere(fleet.hosts, "slow", id=start.run, outcome="cancelled")["retry"]


def test_dead_letters_are_replayed_and_dismissed_from_any_host(fleet):
    a, b, c = fleet.start()
    fleet.define(flaky=fleet.job(noting("test -e $OUT/go")))

    def letters_everywhere(count):
        return [until(lambda: len(host.json("failed")) == count) for host in fleet.hosts]

    assert a.run("trigger", "--wait", "flaky").returncode == 1
    letters_everywhere(1)
    b.ctl("dismiss", "flaky")
    letters_everywhere(0)

    assert a.run("trigger", "--wait", "flaky").returncode == 1
    letters_everywhere(1)
    open_gate(fleet)
    c.ctl("replay", "--wait", starts(fleet)[1].run)
    letters_everywhere(0)
    _, failed, replayed = starts(fleet)
    assert replayed.due == failed.due


def test_a_breaker_counts_the_failures_of_all_hosts(fleet):
    a, b, c = fleet.start()
    fleet.define(flaky=fleet.job(noting("false"), breaker={"failures": 3, "cooldown": "1h"}))
    for host in fleet.hosts:
        only_on(fleet, host)
        host.run("trigger", "--wait", "flaky")
    assert [start.host for start in starts(fleet)] == ["a", "b", "c"]

    only_on(fleet, a)
    everywhere([a], "flaky", host="c", outcome="failure")
    refused = a.run("trigger", "--wait", "flaky")
    assert refused.returncode and "breaker" in refused.stderr
    assert len(starts(fleet)) == 3

    b.ctl("reset", "flaky")
    a.run("trigger", "--wait", "flaky")
    assert len(starts(fleet)) == 4


@pytest.mark.parametrize(
    "overlap, meanwhile, finally_",
    [
        ("skip", ["running", "skipped"], ["success", "skipped"]),
        ("queue", ["running", "queued"], ["success", "success"]),
        ("replace", ["cancelled", "running"], ["cancelled", "success"]),
        ("allow", ["running", "running"], ["success", "success"]),
    ],
)
def test_overlap_counts_a_run_on_another_host(fleet, overlap, meanwhile, finally_):
    fleet.start("ab")
    lock = "" if overlap == "allow" else "exec 9>$OUT/lock; flock -n 9 || exit 1; "
    fleet.define(slow=fleet.job(noting(lock + GATE), overlap=overlap))
    _, host, (other,) = running(fleet, "slow")

    def outcomes_become(expected):
        for it in fleet.hosts:
            until(lambda: [row["outcome"] for row in it.rows("slow")] == expected)

    only_on(fleet, other)
    other.run("trigger", "slow")
    outcomes_become(meanwhile)
    open_gate(fleet)
    outcomes_become(finally_)
    assert all(start.host == other.name for start in starts(fleet)[1:])


def test_a_workflow_goes_on_at_another_host(fleet):
    fleet.start()
    fleet.define(
        first=fleet.job(noting(GATE)),
        second=fleet.job(noting(), None, after={"first": "success"}),
        rescue=fleet.job(noting(), None, after={"first": "failure"}),
        last=fleet.job(noting(), None, after={"first": "success", "second": "success"}),
    )
    start, host, (other, _) = running(fleet, "first")

    only_on(fleet, other)
    open_gate(fleet)
    everywhere(fleet.hosts, "last", outcome="success", host=other.name)
    everywhere(fleet.hosts, "rescue", outcome="skipped", host=None)
    assert [(it.job, it.due) for it in starts(fleet)] == [
        (job, start.due) for job in ("first", "second", "last")
    ]
    assert len(host.json("workflow", "first")["runs"]) == 4


def test_due_times_that_no_host_saw_are_caught_up_once_or_missed(fleet):
    fleet.start()
    keys = {"schedule": EACH_SECOND, "grace": "1s"}
    fleet.define(
        owed=fleet.job(noting(), catch_up="all", queue={"depth": 100}, **keys),
        plain=fleet.job(noting(), **keys),
    )
    starts(fleet, "owed", 1), starts(fleet, "plain", 1)

    for host in fleet.hosts:
        host.kill_daemon()
    gap = range(int(time.time()) + 2, int(time.time()) + 5)
    until(lambda: time.time() > gap.stop + 1)
    for host in fleet.hosts:
        host.start_daemon()

    until(lambda: {start.due for start in starts(fleet, "owed")} >= set(gap))
    for host in fleet.hosts:
        missed = until(lambda: host.rows("plain", outcome="missed"))
        assert [due for row in missed for _, due, _ in covered(row) if due in gap] == list(gap)
    assert not list(faults_of_starts(starts(fleet)))


def test_an_alert_is_sent_by_one_host(fleet):
    a, b, c = fleet.start()
    alert = f'[alert.ops]\ncommand = "echo $(cat) >>{fleet.out}/alerts"\nuser = "nobody"\n'
    fleet.define(
        alert,
        flaky=fleet.job("test -e $OUT/go", alerts=["ops"]),
        clock=fleet.job(noting(), EACH_SECOND),
    )

    only_on(fleet, a)
    a.run("trigger", "--wait", "flaky")
    until(lambda: fleet.lines("alerts"))
    only_on(fleet, b)
    open_gate(fleet)
    c.ctl("trigger", "--wait", "flaky")
    until(lambda: len(fleet.lines("alerts")) >= 2)

    let_pass(fleet)
    sent = [json.loads(line) for line in fleet.lines("alerts")]
    assert [(it["event"], it["run"]["host"]) for it in sent] == [
        ("failure", "a"),
        ("recovery", "b"),
    ]
