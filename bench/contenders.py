"""Each scheduler as Debian 13 installs it, on a throwaway host of its own."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from .measure import PROJECT, Usage, build, starts

PROBE = ["/srv/probe", "/srv/out"]
JOBS_IN_A_FILE = 100


class When(NamedTuple):
    """Each field is `*`, or numbers with commas between them."""

    second: str = "0"
    minute: str = "*"
    hour: str = "*"
    day: str = "*"
    month: str = "*"

    def cron(self) -> str:
        return f"{self.minute} {self.hour} {self.day} {self.month} *"


class Contender:
    name: str
    package = "cron"
    unit = "cron"
    has_seconds = False

    def __init__(self, key: str) -> None:
        self.host = f"cronward-bench-{key}"

    def testbed(self, verb: str, *arguments: str) -> str:
        command = [str(PROJECT / "tests/system/testbed"), verb, self.host, *arguments]
        return subprocess.check_output(
            command, text=True, env={**os.environ, "TESTBED_SUITE": "trixie"}
        )

    def sh(self, script: str) -> str:
        return self.testbed("run", "sh", "-ec", script)

    def set_up(self) -> None:
        self.testbed("destroy")
        self.root = Path(self.testbed("create", self.package).strip())
        build("probe", self.root / "srv")
        self.testbed("boot")
        self.install()
        self.sh("rm -f /etc/crontab /etc/cron.d/*; systemctl stop '*.timer'")

    def install(self) -> None:
        pass

    def write(self, path: str, text: str) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def write_files(self, pattern: str, jobs: Sequence[str]) -> None:
        for first in range(0, len(jobs), JOBS_IN_A_FILE):
            self.write(pattern.format(first), "".join(jobs[first : first + JOBS_IN_A_FILE]))

    def define(self, jobs: Sequence[When]) -> None:
        lines = [
            f"{when.cron()} root {' '.join(PROBE)} {number}\n" for number, when in enumerate(jobs)
        ]
        self.write_files("etc/cron.d/race{}", lines)

    def load(self, jobs: Sequence[When]) -> float:
        """Returns the CPU time, in ms, that the scheduler had used before it saw the jobs."""
        self.sh(f"systemctl stop {self.unit}")
        self.define(jobs)
        self.sh(f"systemctl start {self.unit}")
        return 0

    def cgroup(self) -> Path:
        return Path(self.testbed("cgroup").strip())

    def usage(self) -> Usage:
        return Usage.of(map(int, (self.own_cgroup() / "cgroup.procs").read_text().split()))

    def own_cgroup(self) -> Path:
        return self.cgroup() / f"payload/system.slice/{self.unit}.service"

    def host_cpu_ms(self) -> float:
        return int((self.cgroup() / "cpu.stat").read_text().split()[1]) / 1e3

    def starts(self) -> list[float]:
        return starts(self.root / PROBE[1].lstrip("/"))


class Cron(Contender):
    name = "Debian's cron"


class Cronie(Contender):
    name = package = unit = "cronie"


class Busybox(Contender):
    name = "busybox crond"
    package = unit = "busybox"

    def install(self) -> None:
        self.write(
            "etc/systemd/system/busybox.service",
            "[Service]\nExecStart=/usr/bin/busybox crond -f -c /srv/tabs\n",
        )

    def define(self, jobs: Sequence[When]) -> None:
        self.write("srv/tabs/root", "".join(f"{when.cron()} {' '.join(PROBE)}\n" for when in jobs))


class Systemd(Contender):
    name = "systemd timers"
    package = "systemd"
    has_seconds = True

    def load(self, jobs: Sequence[When]) -> float:
        for number, (second, minute, hour, day, month) in enumerate(jobs):
            unit, calendar = (
                f"etc/systemd/system/race{number}",
                f"*-{month}-{day} {hour}:{minute}:{second}",
            )
            self.write(f"{unit}.timer", f"[Timer]\nOnCalendar={calendar}\nAccuracySec=1us\n")
            self.write(
                f"{unit}.service",
                f"[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=oneshot\nExecStart={' '.join(PROBE)}\n",
            )
        wants = "".join(f"Wants=race{number}.timer\n" for number in range(len(jobs)))
        self.write("etc/systemd/system/race.target", f"[Unit]\n{wants}")
        before = self.usage().cpu_ms
        self.sh("systemctl daemon-reload; systemctl start race.target")
        return before

    def own_cgroup(self) -> Path:
        return self.cgroup() / "payload/init.scope"


class CronwardLines(Contender):
    name = "cronward, crontab lines"
    unit = "cronward"
    has_seconds = True

    def install(self) -> None:
        shutil.copy(
            next(PROJECT.glob("target/debian/cronward_*.deb")), self.root / "srv/cronward.deb"
        )
        self.sh("apt-get install -y /srv/cronward.deb >/srv/install.log 2>&1")

    def define(self, jobs: Sequence[When]) -> None:
        super().define(jobs)
        # A line cannot name seconds. An override moves its times, and it still gets its shell and PAM.
        if jobs[0].second != "0":
            schedule = f"{jobs[0].second} {jobs[0].cron()}"
            self.write(
                "etc/cronward/jobs.d/race.toml",
                f'[override."cron.d/race*"]\nschedule = "{schedule}"\n',
            )


class CronwardFiles(CronwardLines):
    name = "cronward, job files"

    def define(self, jobs: Sequence[When]) -> None:
        def job(number: int, when: When) -> str:
            schedule = when.cron() if when.second == "0" else f"{when.second} {when.cron()}"
            return f'[job.race{number}]\nschedule = "{schedule}"\nuser = "root"\ncommand = {[*PROBE, str(number)]}\n'

        self.write_files(
            "etc/cronward/jobs.d/race{}.toml", [job(*each) for each in enumerate(jobs)]
        )


CONTENDERS: dict[str, type[Contender]] = {
    "cronward": CronwardFiles,
    "cronward-tab": CronwardLines,
    "systemd": Systemd,
    "busybox": Busybox,
    "cronie": Cronie,
    "cron": Cron,
}


@contextmanager
def entered(keys: Sequence[str]) -> Iterator[list[Contender]]:
    contenders = [CONTENDERS[key](key) for key in keys]
    with ExitStack() as stack:
        for contender in contenders:
            stack.callback(contender.testbed, "destroy")
            contender.set_up()
        yield contenders
