"""The trial's checker finds each kind of fault that is put into a sound record."""

from dataclasses import replace

import pytest

from .audit import Start, faults


def at(second):
    return f"1970-01-01T00:00:{second:02}Z"


def row(id, due, outcome, host=None, **more):
    return dict(id=id, job="j", due=at(due), outcome=outcome, host=host, attempt=1) | more


def found(doctor):
    starts = [
        Start.parse(f"j {at(0)} 1 a 10 0.01"),
        Start.parse(f"j {at(4)} 1 b 12 4.01"),
        Start.parse(f"j {at(4)} 2 a 13 9.5"),
    ]
    sound = [
        row(10, 0, "success", "a"),
        row(11, 1, "missed", count=3, last_due=at(3)),
        row(12, 4, "lost", "b", retry=13),
        row(13, 4, "success", "a", attempt=2),
        row(14, 5, "lost", "b"),
    ]
    rows = [dict(it) for it in sound]
    doctor(starts, rows)
    return faults(["j"], range(6), starts, {"a": sound, "b": rows})


DOCTORED = {
    "started 2 times": lambda starts, rows: starts.append(replace(starts[0], host="c")),
    "started early": lambda starts, rows: starts.append(replace(starts.pop(), time=3.99)),
    "on b, in no row": lambda starts, rows: rows.pop(),
    "in 2 rows": lambda starts, rows: rows.append(row(15, 2, "skipped")),
    "never due": lambda starts, rows: rows.append(row(15, 6, "skipped")),
    "a start without its row": lambda starts, rows: starts.append(Start("j", 2, 1, "a", 11, 2.1)),
    "on b, a start without its row": lambda starts, rows: rows[0].update(host="c"),
    "ran, though": lambda starts, rows: rows[0].update(outcome="missed"),
    "never ran": lambda starts, rows: starts.pop(0),
    "never ended": lambda starts, rows: rows[4].update(outcome="running"),
    "miscounted": lambda starts, rows: rows[1].update(count=2),
    "its retry has no row": lambda starts, rows: rows[4].update(retry=99),
    "a says success and b lost": lambda starts, rows: rows[0].update(outcome="lost"),
}


def test_a_sound_record_passes():
    assert found(lambda starts, rows: None) == []


@pytest.mark.parametrize("fault", DOCTORED)
def test_a_doctored_record_fails(fault):
    assert any(fault in line for line in found(DOCTORED[fault]))
