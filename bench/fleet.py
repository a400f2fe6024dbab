"""A fleet on a three-node NATS cluster, all on this machine: how late runs start, and how many."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from tests.fleet.audit import instant
from tests.fleet.rig import Fleet, installed

from .measure import build, percentile, sleep_until, starts, table

Row = tuple[object, ...]
LATENESS_SECONDS, RATE_SECONDS = 120, 20
RATES = [100, 200, 300, 400]


@contextmanager
def started(programs: Path, hosts: str) -> Iterator[Fleet]:
    with Fleet(programs) as running:
        build("probe", running.root)
        running.start(hosts)
        yield running


def probing(fleet: Fleet, log: str, schedule: str, /, **keys: Any) -> Any:
    return fleet.job([str(fleet.root / "probe"), str(fleet.out / log)], schedule, **keys)


def lateness(programs: Path, hosts: str) -> Iterator[Row]:
    """A fleet job has the even seconds, and a local one the odd."""
    with started(programs, hosts) as fleet:
        shared = probing(fleet, "fleet", "0-58/2 * * * * *")
        fleet.define(shared=shared)
        local = probing(fleet, "local", "1-59/2 * * * * *", fleet=None)
        fleet.hosts[0].define({"shared": shared, "local": local})
        time.sleep(3)

        def watch(case: str) -> Iterator[Row]:
            since = math.ceil(time.time())
            sleep_until(since + LATENESS_SECONDS + 1)
            for kind, phase in (("fleet", 0), ("local", 1)):
                times = [it for it in starts(fleet.out / kind) if 0 < it - since < LATENESS_SECONDS]
                late = [(it - phase) % 2 * 1e3 for it in times]
                ran = f"{len(late)} of {LATENESS_SECONDS // 2}"
                yield case, kind, ran, median(late), percentile(late, 0.99)

        yield from watch(f"{len(hosts)}")
        sleep_until(math.ceil(time.time() / 2) * 2 + 1.5)
        fleet.hosts[-1].power_off()
        yield from watch(f"{len(hosts)}, from the death of an idle one")


def rate(programs: Path, hosts: str, shared: bool, jobs: int, spread: bool) -> tuple[float, Row]:
    """There are `jobs` due times a second. A job that is still going at one loses that run."""

    def schedule(n: int) -> str:
        return f"@every {1000 + n % 101}ms" if spread else "* * * * * *"

    with started(programs, hosts) as fleet:
        keys = {"fleet": "one" if shared else None}
        numbers = range(math.ceil(jobs * 1.05) if spread else jobs)
        fleet.define(**{f"job-{n}": probing(fleet, "all", schedule(n), **keys) for n in numbers})
        since = math.ceil(time.time()) + 5
        sleep_until(since + RATE_SECONDS + 2)
        rows = fleet.hosts[0].rows(outcome="success")

    times = [(instant(row["due"]), instant(row["started"])) for row in rows]
    late = [(start - due) * 1e3 for due, start in times if 0 <= due - since < RATE_SECONDS]
    ran = len(late) / RATE_SECONDS
    kind, shape = "fleet" if shared else "local", "spread out" if spread else "together"
    return ran, (len(hosts), kind, shape, jobs, ran, median(late), percentile(late, 0.99))


def rates(programs: Path) -> Iterator[Row]:
    """More and more, until the hosts fall behind."""
    for hosts, shared in (("a", False), ("abc", True)):
        for spread in (True, False):
            for jobs in RATES if shared else [200]:
                ran, row = rate(programs, hosts, shared, jobs, spread)
                yield row
                if ran < jobs * 0.95:
                    break


def fleet() -> None:
    with installed("release") as programs:
        table(
            "From the due time to the start of the job's process",
            ["Hosts", "Job", "Ran", "Median ms late", "p99"],
            lateness(programs, "abc"),
        )
        table(
            f"Jobs that are due each second, for {RATE_SECONDS} seconds",
            ["Hosts", "Jobs", "Due times", "Due a second", "Ran a second", "Median ms late", "p99"],
            rates(programs),
        )
