import shutil

import pytest

from .client import Client
from .network import Machine
from .rig import PROJECT, Fleet, installed


@pytest.fixture(scope="session")
def programs():
    with installed("debug") as folder:
        yield folder


@pytest.fixture
def fleet(programs):
    with Fleet(programs) as running:
        yield running


@pytest.fixture
def desk(fleet):
    """A machine that is no host."""
    machine = Machine(*fleet.place("desk"))
    machine.power_on()
    return machine


@pytest.fixture
def client(fleet, desk):
    return Client(fleet, desk, "cronward", "HOST_PASSWORD")


def pytest_collection_modifyitems(items):
    """The trial takes longest, so it goes first."""
    items.sort(key=lambda item: item.path.name != "test_trial.py")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A failure shows the ends of the logs, and keeps the machines' files."""
    report = yield
    if report.failed and call.when == "call" and "fleet" in item.funcargs:
        fleet, kept = item.funcargs["fleet"], PROJECT / "target/fleet/failed" / item.name
        for machine in fleet.switch.machines:
            machine.power_off()
        shutil.rmtree(kept, ignore_errors=True)
        shutil.copytree(fleet.root, kept)
        report.sections.append(("files", str(kept)))
        for log in sorted(kept.glob("*/*.log")):
            end = log.read_text().splitlines()[-5 if log.name == "nats.log" else -15 :]
            report.sections.append((f"{log.parent.name}/{log.name}", "\n".join(end)))
    return report


def pytest_terminal_summary(terminalreporter):
    for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
        for name, value in report.user_properties:
            terminalreporter.write_line(f"{name}: {value}")
