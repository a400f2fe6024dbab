"""A release daemon under --root, and inputs of several shapes for it."""

import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from .measure import PROJECT, Usage

PROGRAMS = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")) / "release"
JOBS = "etc/cronward/jobs.d"
WORDS = "backup report sync rotate purge index mail billing search images".split()
USERS = (
    "root daemon bin sys games man lp mail news uucp proxy www-data backup list irc nobody".split()
)


def until(is_so: Callable[[], object], pause: float = 0.001) -> None:
    deadline = time.monotonic() + 120
    while not is_so():
        if time.monotonic() > deadline:
            raise SystemExit("gave up waiting for the daemon")
        time.sleep(pause)


def job_name(number: int) -> str:
    return f"{WORDS[number % 10]}-{WORDS[number // 10 % 10]}-{number}"


def varied_jobs(count: int, as_lines: bool = False) -> list[str]:
    """Not due for months, each with its own schedule and a command of usual length."""
    chance, month = random.Random(count), (time.gmtime().tm_mon + 5) % 12 + 1

    def job(number: int) -> str:
        minute = chance.choice(
            [
                f"{chance.randrange(60)}",
                f"*/{chance.randrange(2, 30)}",
                f"{chance.randrange(20)},45",
            ]
        )
        hour = chance.choice(
            [f"{chance.randrange(24)}", f"{chance.randrange(9)}-{chance.randrange(12, 24)}"]
        )
        schedule, user = f"{minute} {hour} {chance.randrange(1, 29)} {month} *", chance.choice(
            USERS
        )
        command = f"/usr/local/bin/{chance.choice(WORDS)} --tenant {number} --quiet"
        if as_lines:
            return f"{schedule} {user} {command}\n"
        keys = chance.choice(["", 'timeout = "1h"\n', "retry = { attempts = 3 }\n"])
        return f'[job.{job_name(number)}]\nschedule = "{schedule}"\nuser = "{user}"\ncommand = "{command}"\n{keys}'

    return [job(number) for number in range(count)]


class Daemon:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.env = {"PATH": f"{PROGRAMS}:/usr/bin:/bin", "CRONWARD_ROOT": str(root), "TZ": "UTC"}
        self.process: subprocess.Popen[bytes] | None = None

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def write_files(self, jobs: Sequence[str], each: int, pattern: str = JOBS + "/{}.toml") -> None:
        for first in range(0, len(jobs), each):
            self.write(pattern.format(first), "".join(jobs[first : first + each]))

    def start(self) -> None:
        with (self.root / "log").open("a") as log:
            log.truncate(0)
            self.process = subprocess.Popen(["cronward"], env=self.env, stderr=log)
        until(lambda: "is ready" in (self.root / "log").read_text(), 0.005)

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None

    def usage(self) -> Usage:
        assert self.process
        return Usage.of([self.process.pid, *children(self.process.pid)])

    def json(self, *arguments: str) -> Any:
        return json.loads(subprocess.check_output(["cronctl", "--json", *arguments], env=self.env))

    def time(self, *commands: str, repeats: int = 15) -> float:
        """The median wall time in ms of whole processes, which take turns if there are several."""
        times = []
        for words in [command.split() for command in commands] * repeats:
            quiet = [(os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)]
            start = time.perf_counter()
            _, status = os.waitpid(
                os.posix_spawn(PROGRAMS / words[0], words, self.env, file_actions=quiet), 0
            )
            times.append((time.perf_counter() - start) * 1e3)
            if status:
                raise SystemExit(f"`{' '.join(words)}` failed")
            time.sleep(0.02)
        return median(times)


def children(pid: int) -> list[int]:
    return list(
        map(int, subprocess.run(["pgrep", "-P", str(pid)], stdout=subprocess.PIPE).stdout.split())
    )


@contextmanager
def fresh() -> Iterator[Daemon]:
    """As on a host, the state is on a disk and /run is in memory."""
    daemon, run = Daemon(Path(tempfile.mkdtemp(dir="/var/tmp"))), tempfile.mkdtemp(dir="/dev/shm")
    daemon.root.chmod(0o755)
    os.chmod(run, 0o755)
    (daemon.root / "run").symlink_to(run)
    try:
        yield daemon
    finally:
        daemon.stop()
        shutil.rmtree(daemon.root)
        shutil.rmtree(run)
