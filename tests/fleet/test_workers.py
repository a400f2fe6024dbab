"""The two example workers, and the protocol by hand, with a worker's permissions and no more."""

import json
import signal
import sys

import pytest

from .client import Client
from .network import until
from .rig import PROJECT, built
from .scenes import everywhere

WORKERS = {
    "python": [sys.executable, PROJECT / "examples/worker.py"],
    "rust": [built("debug") / "examples/worker"],
}
ENDLESS = {"steps": 10_000}


@pytest.fixture(params=WORKERS)
def hire(request, fleet, desk):
    """Defines the job `bill`, and starts a worker for it."""

    def start(**keys):
        fleet.start("ab")
        fleet.define(bill=fleet.job(worker="billing", **keys))
        login = {"NATS_USER": "billing", "NATS_PASSWORD": "WORKER_PASSWORD"}
        env = {"NATS_URL": "nats://10.0.0.1:4222", "NATS_CA": str(fleet.ca), **login}
        return desk.serve("worker", *WORKERS[request.param], "billing", env=env)

    yield start
    assert not any("Violation" in node.log() for node in fleet.nodes)


def at_work(host):
    (run,) = host.json("trigger", "bill")["runs"]
    until(lambda: "step 1\n" in host.run("logs", run["id"]).stdout)
    return run["id"]


def test_a_workers_progress_and_result_become_the_run(fleet, hire):
    hire(metadata={"steps": 15})
    for host in fleet.hosts:
        output = host.ctl("trigger", "--wait", "bill")
        assert output.endswith("".join(f"step {n + 1}\n" for n in range(15)))
        assert output.count("step") == 15
    assert [host.json("fleet")["refused"] for host in fleet.hosts] == [0, 0]


def test_a_workers_failure_is_retried(fleet, hire):
    hire(metadata={"exit_code": 4}, retry={"attempts": 2, "delay": "100ms"})
    done = fleet.hosts[0].run("trigger", "--wait", "bill")
    assert (done.returncode, done.stdout.count("step 3\n")) == (4, 2)
    everywhere(fleet.hosts, "bill", attempt=2, outcome="failure", exit_code=4)


def test_a_cancelled_worker_stops_and_takes_the_next_task(fleet, hire):
    hire(metadata=ENDLESS)
    for host, other in (fleet.hosts, fleet.hosts[::-1]):
        run = at_work(host)
        everywhere([other], "bill", id=run, outcome="running")
        other.ctl("cancel", run)
        everywhere(fleet.hosts, "bill", id=run, outcome="cancelled")


def test_a_silent_worker_has_its_run_lost_and_gives_it_up(fleet, hire):
    worker = hire(metadata=ENDLESS, lease="10s")
    run = at_work(fleet.hosts[0])

    worker.send_signal(signal.SIGSTOP)
    everywhere(fleet.hosts, "bill", id=run, outcome="lost")
    worker.send_signal(signal.SIGCONT)
    # It does one task at a time, so it has stopped the first.
    at_work(fleet.hosts[0])


def test_a_worker_whose_host_has_died_stops_before_the_retry(fleet, hire):
    hire(metadata=ENDLESS, lease="10s", retry={"attempts": 2, "delay": "100ms"})
    run = at_work(fleet.hosts[0])
    host = fleet.host(everywhere(fleet.hosts, "bill", id=run, outcome="running")["host"])

    host.power_off()
    (other,) = fleet.others(host)
    second = everywhere([other], "bill", attempt=2, outcome="running")
    until(lambda: "step 1\n" in other.run("logs", second["id"]).stdout)


def test_only_the_first_ack_and_reports_in_turn_count(fleet, desk, client):
    (host,) = fleet.start("a")
    fleet.define(bill=fleet.job(worker="billing", lease="5m", metadata={"region": "eu"}))
    worker = Client(fleet, desk, "billing", "WORKER_PASSWORD")
    (run,) = host.json("trigger", "bill")["runs"]

    def pull():
        message = worker.request("$JS.API.CONSUMER.MSG.NEXT.CRONWARD_WORK.billing", b"1")
        return message and message.data

    task = json.loads(until(pull))
    assert (task["run"], task["job"], task["attempt"]) == (run["id"], "bill", 1)
    assert (task["metadata"], task["patience_seconds"]) == ({"region": "eu"}, 60)

    def assert_refused(subject, report):
        before = host.json("fleet")["refused"]
        answer = worker.ask(subject, report, timeout=30)
        assert answer["go"] is False and answer["error"]
        until(lambda: host.json("fleet")["refused"] > before)

    assert_refused(task["report"], {"type": "result", "seq": 1, "exit_code": 0})
    first = worker.ask(task["report"], {"type": "ack", "worker": "one", "new": 1}, timeout=30)
    assert first["go"] is True
    assert worker.ask(task["report"], {"type": "ack", "worker": "two"}, timeout=30)["go"] is False
    assert_refused(task["report"], {"type": "result", "seq": 1, "exit_code": 0})

    subject = first["report"]
    for report in (b"{", {"type": "unknown"}, {"type": "result", "seq": 1, "exit_code": 256}):
        assert_refused(subject, report)
    # The host's answer must not go where the worker itself may not publish.
    worker.publish(subject, {"type": "progress", "seq": 1, "output": "once\n"}, "cronward.ledger.x")
    for _ in range(2):
        progress = {"type": "progress", "seq": 1, "output": "once\n"}
        assert worker.ask(subject, progress, timeout=30)["go"] is True
    result = {"type": "result", "seq": 2, "exit_code": 5, "output": "done\n"}
    assert worker.ask(subject, result, timeout=30)["go"] is False

    everywhere([host], "bill", outcome="failure", exit_code=5)
    assert "error" in client.api("STREAM.MSG.GET.CRONWARD", {"last_by_subj": "cronward.ledger.x"})
    output = host.ctl("logs", "bill")
    assert output.endswith("once\ndone\n") and output.count("once") == 1
