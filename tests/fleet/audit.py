"""Holds what jobs wrote when they started against what a host's history says."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

Row = dict[str, Any]
# For bash. One short write to a file that is open for appending is never split.
NOTE = (
    "echo $CRONWARD_JOB $CRONWARD_DUE $CRONWARD_ATTEMPT $CRONWARD_HOST $CRONWARD_RUN"
    " $EPOCHREALTIME >>$OUT/starts"
)


def instant(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


@dataclass(frozen=True)
class Start:
    job: str
    due: int
    attempt: int
    host: str
    run: int
    time: float

    @classmethod
    def parse(cls, line: str) -> "Start":
        job, due, attempt, host, run, time = line.split()
        return cls(job, int(instant(due)), int(attempt), host, int(run), float(time))

    @property
    def key(self) -> tuple[str, int, int]:
        return self.job, self.due, self.attempt


def covered(row: Row) -> list[tuple[str, int, int]]:
    """The attempts that a row accounts for, if its job is due each second."""
    first, last = int(instant(row["due"])), int(instant(row.get("last_due") or row["due"]))
    return [(row["job"], due, row["attempt"]) for due in range(first, last + 1)]


def faults_of_starts(starts: list[Start]) -> Iterator[str]:
    for key, times in Counter(start.key for start in starts).items():
        if times > 1:
            yield f"started {times} times: {key}"
    for start in starts:
        if start.time < start.due:
            yield f"started early: {start}"


def faults_of_history(
    jobs: Iterable[str], dues: range, starts: list[Start], rows: list[Row]
) -> Iterator[str]:
    expected = {(job, due, 1) for job in jobs for due in dues}
    accounted = Counter(key for row in rows for key in covered(row))
    for key in sorted(expected - set(accounted)):
        yield f"in no row: {key}"
    for key, times in accounted.items():
        if times > 1:
            yield f"in {times} rows: {key}"
        if (*key[:2], 1) not in expected:
            yield f"never due: {key}"

    by_id = {row["id"]: row for row in rows}
    for start in starts:
        row = by_id.get(start.run)
        if not row or covered(row) != [start.key] or row["host"] != start.host:
            yield f"a start without its row: {start}, {row}"
        elif row["outcome"] in ("missed", "skipped"):
            yield f"ran, though its row says not: {row}"

    started = {start.run for start in starts}
    for row in rows:
        if row["outcome"] in ("success", "failure") and row["id"] not in started:
            yield f"never ran: {row}"
        if row["outcome"] in ("queued", "running"):
            yield f"never ended: {row}"
        if (row.get("count") or 1) != len(covered(row)):
            yield f"miscounted: {row}"
        if row.get("retry") and row["retry"] not in by_id:
            yield f"its retry has no row: {row}"


def outcomes(rows: list[Row]) -> dict[tuple[str, int, int], str]:
    return {key: row["outcome"] for row in rows for key in covered(row)}


def faults(
    jobs: list[str], dues: range, starts: list[Start], histories: dict[str, list[Row]]
) -> list[str]:
    found = list(faults_of_starts(starts))
    for host, rows in histories.items():
        found += (f"on {host}, {it}" for it in faults_of_history(jobs, dues, starts, rows))

    (first, agreed), *others = ((host, outcomes(rows)) for host, rows in histories.items())
    for host, own in others:
        for key in sorted(agreed.keys() & own.keys()):
            if own[key] != agreed[key]:
                found.append(f"{first} says {agreed[key]} and {host} {own[key]}: {key}")
    return found
