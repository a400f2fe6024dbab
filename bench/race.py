"""The schedulers side by side, and beside the floor: a bare posix_spawn loop."""

import itertools
import resource
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from .contenders import Contender, CronwardFiles, CronwardLines, Systemd, When
from .measure import build, percentile, sleep_until, starts, table

BURST = 1000
ROUNDS = 3
# Each burst has the machine to itself for this many seconds, some of them before it is due.
SLOT, LEAD = 20, 7
FLOORS = {"the floor": False, "the floor, through a shell": True}


class Floor:
    def __init__(self) -> None:
        self.folder = tempfile.TemporaryDirectory(dir="/var/tmp")
        self.floor, self.probe = (
            build(program, Path(self.folder.name)) for program in ("floor", "probe")
        )

    def start(self, due: float, count: int, has_shell: bool) -> tuple[list[float], float]:
        """Returns how late each start was and the CPU time of all, in ms."""
        log = Path(self.folder.name) / "out"
        log.unlink(missing_ok=True)
        command = (
            ["/bin/sh", "-c", f"{self.probe} {log}"] if has_shell else [str(self.probe), str(log)]
        )
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([str(self.floor), str(due), str(count), *command], check=True)
        cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        return [(start - due) * 1e3 for start in starts(log)], cpu * 1e3


def single(contenders: Sequence[Contender], minutes: int) -> None:
    """Those that know seconds are due every other second, each at a moment that it has to itself."""
    phases = {CronwardFiles: 0.0, CronwardLines: 1.0, Systemd: 0.25}
    floor = Floor()
    for contender in contenders:
        phase = phases.get(type(contender))
        seconds = [0.0] if phase is None else [second + phase for second in range(0, 60, 2)]
        contender.load([When(second=",".join(f"{second:g}" for second in seconds))])

    first, late = (int(time.time()) // 2 + 2) * 2, defaultdict[str, list[float]](list)
    for second, (name, has_shell) in zip(
        range(first, first + 60 * minutes), itertools.cycle(FLOORS.items())
    ):
        late[name] += floor.start(second + 0.75, 1, has_shell)[0]
    for contender in contenders:
        phase, period = phases.get(type(contender), 0), 2 if contender.has_seconds else 60
        late[contender.name] = [
            (start - phase) % period * 1e3 for start in contender.starts() if start > first
        ]

    rows = (
        (name, len(ms), median(ms), percentile(ms, 0.99), median(ms) / median(late["the floor"]))
        for name, ms in late.items()
    )
    table(
        "One job: ms from its due time to its main()",
        ["Scheduler", "Starts", "Median", "p99", "Median / floor"],
        rows,
    )


def burst(contenders: Sequence[Contender], _minutes: int) -> None:
    floor, by_name = Floor(), {contender.name: contender for contender in contenders}
    first = (int(time.time()) + LEAD + 5 * len(contenders)) // SLOT * SLOT + SLOT
    dues: dict[int, str] = {}

    def book(name: str, second: int) -> When:
        free = (
            due for due in itertools.count(first, SLOT) if due % 60 == second and due not in dues
        )
        booked = list(itertools.islice(free, ROUNDS))
        dues.update(dict.fromkeys(booked, name))
        return When(str(second), ",".join(str(due // 60 % 60) for due in booked))

    later_seconds = itertools.cycle([SLOT, 2 * SLOT])
    for contender in contenders:
        contender.load(
            [book(contender.name, next(later_seconds) if contender.has_seconds else 0)] * BURST
        )
    for name in FLOORS:
        book(name, next(later_seconds) if any(due % 60 == 0 for due in dues) else 0)

    rounds: dict[str, list[tuple[float, ...]]] = {name: [] for name in [*FLOORS, *by_name]}
    for due, name in sorted(dues.items()):
        sleep_until(due - LEAD)
        if name in FLOORS:
            late, cpu = floor.start(due, BURST, FLOORS[name])
        else:
            before = by_name[name].host_cpu_ms()
            sleep_until(due - LEAD + SLOT)
            cpu = by_name[name].host_cpu_ms() - before
            late = [(start - due) * 1e3 for start in by_name[name].starts() if start > due - LEAD]
        if len(late) != BURST or late[0] < 0:
            raise SystemExit(
                f"{name} started {len(late)} of {BURST} jobs in its slot, or one too early"
            )
        rounds[name].append((late[0], median(late), late[-1], cpu / BURST))

    medians = {
        name: [median(column) for column in zip(*figures)] for name, figures in rounds.items()
    }
    table(
        f"{BURST:,} jobs due at once: ms until they start, as the median of {ROUNDS} rounds",
        ["Scheduler", "First", "Median", "Last", "Host CPU per run", "Last / floor"],
        (
            (name, *figures, figures[2] / medians["the floor"][2])
            for name, figures in medians.items()
        ),
    )


def idle(contenders: Sequence[Contender], minutes: int) -> None:
    month = str((time.gmtime().tm_mon + 5) % 12 + 1)
    jobs = [
        When("0", str(n % 60), str(n // 60 % 24), str(1 + n // 1440), month) for n in range(10_000)
    ]
    few, load_ms = [], []
    for contender in contenders:
        contender.load(jobs[:10])
        time.sleep(2)
        few.append(contender.usage().private)
        before = contender.load(jobs)
        time.sleep(3)
        load_ms.append(contender.usage().cpu_ms - before)

    time.sleep(10)
    first = [contender.usage() for contender in contenders]
    time.sleep(60 * minutes)
    last = [contender.usage() for contender in contenders]
    table(
        "10,000 jobs that are not due; memory in MiB",
        [
            "Scheduler",
            "Private",
            "Resident",
            "Private, 10 jobs",
            "CPU ms to load",
            "Wake-ups a minute",
        ],
        (
            (
                contender.name,
                end.private / 1024,
                end.resident / 1024,
                small / 1024,
                ms,
                (end.wake_ups - start.wake_ups) / minutes,
            )
            for contender, small, ms, start, end in zip(contenders, few, load_ms, first, last)
        ),
    )
