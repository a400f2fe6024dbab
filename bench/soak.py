"""Half an hour and over 500,000 runs: nothing may grow, and the disk has to stay within max_size."""

import subprocess
import time
from pathlib import Path

from .daemon import Daemon, children, fresh
from .measure import table

JOBS, MINUTES, LEAST_RUNS, MAX_SIZE_MIB = 320, 30, 500_000, 64


def job(number: int) -> str:
    """Most are quiet. Some print, fail and are retried, time out, or leave a child behind."""
    kinds = [
        '["seq", "2000"]',
        '["false"]\nretry = { attempts = 2, delay = "100ms" }\nalerts = []',
        '["sleep", "5"]\ntimeout = "200ms"\nalerts = []',
        '"sleep 0.3 &"',
    ]
    command = kinds[number % 40] if number % 40 < len(kinds) else '["true"]'
    return f'[job.j{number}]\nschedule = "* * * * * *"\noverlap = "allow"\ncommand = {command}\n'


def runs(daemon: Daemon) -> int:
    lines = subprocess.check_output(["cronctl", "metrics"], env=daemon.env, text=True).splitlines()
    return next(
        int(line.split()[1])
        for line in lines
        if line.startswith("cronward_run_duration_seconds_count")
    )


def at_rest(daemon: Daemon) -> tuple[int, int, int]:
    """Private KiB, descriptors, and processes below the fork server, zombies included."""
    assert daemon.process
    daemon.json("pause", "--all", "--wait")
    time.sleep(3)
    daemon.json("reload")
    time.sleep(1)
    server, *others = children(daemon.process.pid)
    figures = (
        daemon.usage().private,
        len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir())),
        len(others + children(server)),
    )
    daemon.json("resume", "--all")
    return figures


def soak() -> None:
    with fresh() as daemon:
        daemon.write("etc/cronward/cronward.toml", f'[history]\nmax_size = "{MAX_SIZE_MIB}MiB"\n')
        daemon.write_files([job(number) for number in range(JOBS)], 100)
        daemon.start()
        began, rows = time.monotonic(), []
        while time.monotonic() < began + 60 * MINUTES or runs(daemon) < LEAST_RUNS:
            disk = 0.0
            for _ in range(60):
                time.sleep(5)
                (daemon.root / "log").write_text("")
                usage = subprocess.run(
                    ["du", "-sk", daemon.root / "var/lib/cronward"], capture_output=True
                )
                disk = max(disk, int(usage.stdout.split()[0]) / 1024)
            rows.append(
                (round((time.monotonic() - began) / 60), runs(daemon), *at_rest(daemon), disk)
            )

    table(
        "Soak",
        ["Minutes", "Runs", "Private KiB", "Descriptors", "Processes left", "Most MiB on disk"],
        rows,
    )
    early, last = rows[1], rows[-1]
    if (
        last[2] > early[2] * 1.2
        or last[3] > early[3]
        or any(row[4] or row[5] > MAX_SIZE_MIB for row in rows)
    ):
        raise SystemExit("something has grown")
