"""Commands and steps that several tests share."""

from typing import Any

from .audit import NOTE, Row, Start
from .network import until
from .rig import Fleet, Host

EACH_SECOND = "* * * * * *"
GATE = "until [ -e $OUT/go ]; do sleep 0.1; done"


def noting(rest: str = "true") -> list[str]:
    """A command that notes its start, and then does the rest."""
    return ["bash", "-c", f"{NOTE}; {rest}"]


def starts(fleet: Fleet, job: str | None = None, at_least: int = 0) -> list[Start]:
    def noted() -> list[Start]:
        return [it for it in map(Start.parse, fleet.lines("starts")) if job in (None, it.job)]

    until(lambda: len(noted()) >= at_least)
    return noted()


def running(fleet: Fleet, job: str) -> tuple[Start, Host, list[Host]]:
    """Triggers a job. Returns its start, its host, and the others once they know of it."""
    earlier = len(starts(fleet, job))
    fleet.hosts[0].ctl("trigger", job)
    start = starts(fleet, job, earlier + 1)[earlier]
    everywhere(fleet.hosts, job, id=start.run, outcome="running")
    host = fleet.host(start.host)
    return start, host, fleet.others(host)


def everywhere(hosts: list[Host], job: str, **fields: Any) -> Row:
    """Waits until each of the hosts has such a row."""
    return [until(lambda: host.rows(job, **fields))[0] for host in hosts][0]


def open_gate(fleet: Fleet) -> None:
    (fleet.out / "go").touch()


def let_pass(fleet: Fleet, seconds: int = 2) -> None:
    """Waits for that many more runs of the job `clock`."""
    starts(fleet, "clock", len(starts(fleet, "clock")) + seconds)
