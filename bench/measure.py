"""What the parts of the benchmark share: the probe, the kernel's counters, and tables."""

import math
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent


def build(program: str, folder: Path) -> Path:
    """Statically, so that the job itself costs as little as it can."""
    source, flags = PROJECT / f"bench/{program}.c", [
        "-O2",
        "-static",
        "-Wall",
        "-Wextra",
        "-Werror",
    ]
    subprocess.run(["gcc", *flags, "-o", folder / program, source], check=True)
    return folder / program


def starts(log: Path) -> list[float]:
    """The times that the probe has noted, in order."""
    return sorted(map(float, log.read_text().split())) if log.exists() else []


def sleep_until(instant: float) -> None:
    time.sleep(max(0, instant - time.time()))


def percentile(values: Sequence[float], share: float) -> float:
    return sorted(values)[math.ceil(len(values) * share) - 1]


@dataclass
class Usage:
    """Of some processes together. Memory is in KiB."""

    resident: int = 0
    private: int = 0
    cpu_ms: float = 0
    wake_ups: int = 0

    @classmethod
    def of(cls, pids: Iterable[int]) -> "Usage":
        usage = cls()
        for pid in pids:
            process = Path(f"/proc/{pid}")
            status = dict(
                line.split(":", 1) for line in (process / "status").read_text().splitlines()
            )
            usage.resident += int(status["VmRSS"].split()[0])
            usage.private += int(status["RssAnon"].split()[0])
            # The process's own CPU clock, which also counts threads that have ended.
            usage.cpu_ms += time.clock_gettime(~pid << 3 | 2) * 1e3
            usage.wake_ups += sum(
                int(task.read_text().split()[2]) for task in process.glob("task/*/schedstat")
            )
        return usage


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    print(f"\n{title}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)
