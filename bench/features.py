"""What the other schedulers have no figure for, through the interfaces that users call."""

import json
import sqlite3
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from statistics import median

from .daemon import JOBS, Daemon, children, fresh, job_name, until, varied_jobs
from .measure import Usage, build, percentile, sleep_until, starts, table

Rows = Iterator[Sequence[object]]
MILLION = 1_000_000


def manual(name: str, command: Sequence[str], keys: str = "") -> str:
    return f'[job.{name}]\nschedule = "@manual"\ncommand = {json.dumps(command)}\n{keys}\n'


def probing(daemon: Daemon, name: str, schedule: str, keys: str = "") -> str:
    command = json.dumps([str(daemon.root / "probe"), str(daemon.root / name.split("-")[0])])
    return f'[job.{name}]\nschedule = "{schedule}"\ncommand = {command}\n{keys}\n'


def lateness(daemon: Daemon, name: str, since: float) -> list[float]:
    return [start % 1 * 1e3 for start in starts(daemon.root / name) if start > since]


def loading() -> None:
    def rows() -> Rows:
        shapes = [
            (10_000, 100, False),
            (100_000, 100, False),
            (10_000, 1, False),
            (10_000, 10_000, False),
            (100_000, 100_000, False),
            (10_000, 100, True),
        ]
        for count, each, as_lines in shapes:
            with fresh() as daemon:
                daemon.write_files(
                    varied_jobs(count, as_lines),
                    each,
                    "etc/cron.d/{}" if as_lines else JOBS + "/{}.toml",
                )
                # Until then the daemon cannot trust a file's times, and reads it at each look.
                time.sleep(3)
                usages = []
                for _ in range(2):
                    daemon.stop()
                    daemon.start()
                    time.sleep(1)
                    usages.append(daemon.usage())
                shape = f"{count:,} {'crontab lines' if as_lines else 'jobs'}, {each:,} to a file"
                yield shape, *(usage.cpu_ms for usage in usages), max(
                    usage.private for usage in usages
                ) / 1024, edit(daemon, as_lines)

    table(
        "Loading varied jobs of 16 users",
        ["Input", "CPU ms, first start", "Restart", "Private MiB", "ms until an edit is in force"],
        rows(),
    )


def edit(daemon: Daemon, as_lines: bool) -> float:
    """From closing a file with one more job, until the daemon says that it has that job."""
    path, times = daemon.root / ("etc/cron.d/0" if as_lines else f"{JOBS}/0.toml"), []
    with subprocess.Popen(
        ["cronctl", "events", "--json"],
        env=daemon.env,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
    ) as events:
        assert events.stdout
        for number in range(5):
            time.sleep(0.3)
            with path.open("a") as file:
                file.write(
                    f"0 0 29 2 * root true {number}\n"
                    if as_lines
                    else manual(f"new{number}", ["true"])
                )
            start = time.perf_counter()
            while b"added" not in events.stdout.readline():
                assert events.poll() is None
            times.append((time.perf_counter() - start) * 1e3)
        events.terminate()
    return median(times)


def punctuality() -> None:
    def row(situation: str, late: Sequence[float]) -> Sequence[object]:
        return situation, len(late), median(late), max(late)

    def rows() -> Rows:
        policies = {
            "no policy": "",
            "as another user": 'user = "nobody"',
            "a timeout": 'timeout = "1m"',
            "a pool": 'pool = "p"\n[pool.p]\nsize = 2',
        }
        for situation, keys in policies.items():
            with fresh() as daemon:
                build("probe", daemon.root)
                daemon.write("tick", "")
                (daemon.root / "tick").chmod(0o666)
                daemon.write(f"{JOBS}/tick.toml", probing(daemon, "tick", "* * * * * *", keys))
                daemon.start()
                since = time.time() + 1
                time.sleep(11)
                yield row(situation, lateness(daemon, "tick", since))

        with fresh() as daemon:
            build("probe", daemon.root)
            daemon.write_files([*varied_jobs(100_000), probing(daemon, "tick", "* * * * * *")], 100)
            daemon.start()
            since = time.time() + 1
            while time.time() < since + 15:
                daemon.write(
                    "etc/cronward/cronward.toml", f'[defaults]\nenv.CHANGE = "{time.time()}"\n'
                )
                daemon.json("reload")
            yield row("while 100,000 jobs change again and again", lateness(daemon, "tick", since))

    table(
        "A job due each second: ms until it starts",
        ["Situation", "Starts", "Median", "Worst"],
        rows(),
    )


def throughput() -> None:
    def rows() -> Rows:
        with fresh() as daemon:
            build("probe", daemon.root)
            daemon.write_files(
                [probing(daemon, f"tick-{number}", "* * * * * *") for number in range(500)], 100
            )
            daemon.start()
            first, seconds = int(time.time()) + 3, 30
            sleep_until(first + seconds + 1)
            late = [
                start % 1 * 1e3
                for start in starts(daemon.root / "tick")
                if first <= start < first + seconds
            ]
            outcomes = [run["outcome"] for run in daemon.json("history", "-n", str(500 * seconds))]
            yield "500 jobs due each second: starts a second", len(late) / seconds
            yield "their p99 lateness, ms", percentile(late, 0.99)
            yield "their rows that are skipped, missed or failed", sum(
                outcome not in ("success", "running") for outcome in outcomes
            )

        with fresh() as daemon:
            daemon.write("lines", ("word " * 15 + "last\n") * 1_250_000)
            printers = {
                "zeroes": "head -c 2000000000 /dev/zero",
                "log lines": "cat" + f" {daemon.root}/lines" * 20,
            }
            jobs = [
                manual(name.split()[0], ["sh", "-c", command]) for name, command in printers.items()
            ]
            daemon.write_files([*jobs, manual("sleeper", ["sh", "-c", "echo hello; sleep 2"])], 100)
            daemon.start()
            for name in printers:
                job = name.split()[0]
                start = time.perf_counter()
                daemon.json("trigger", job)
                daemon.json("wait", job)
                yield f"2 GB of {name} captured, MB/s", daemon.json("history", job)[0][
                    "output_bytes"
                ] / 1e6 / (time.perf_counter() - start)

            assert daemon.process
            server = children(daemon.process.pid)[0]
            until(lambda: not children(server))
            daemon.json("trigger", "sleeper")
            time.sleep(1)
            yield "private memory of a keeper, KiB", Usage.of(children(server)).private

    table("Throughput", ["Work", "Figure"], rows())


def copy_runs(daemon: Daemon, jobs: int) -> None:
    """Fills the history with copies of its one row: half for the first job, the rest spread over all."""
    with closing(sqlite3.connect(daemon.root / "var/lib/cronward/history.db")) as history, history:
        history.create_function("job_name", 1, job_name)
        columns = [column[1] for column in history.execute("PRAGMA table_info(run)")]
        changed = {"id": "id + n", "job": f"job_name(n % 2 * (n / 2 % {jobs}))", "disk_bytes": "0"}
        changed |= {
            column: f"{column} - ({MILLION} - n) * 1000000"
            for column in ("due", "started", "ended")
        }
        history.execute(
            f"WITH RECURSIVE counting(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counting WHERE n < {MILLION}) "
            f"INSERT INTO run SELECT {', '.join(changed.get(column, column) for column in columns)} FROM counting, (SELECT * FROM run LIMIT 1)"
        )


def commands() -> None:
    job, other = job_name(0), job_name(1)
    quick = [
        ["cronctl --version"],
        ["cronctl status"],
        [f"cronctl pause {other}", f"cronctl resume {other}"],
        ["cronctl trigger hello"],
        ["crontab -l"],
        [f"cronctl show {job}"],
        ["cronctl history"],
        [f"cronctl history {job}"],
        [f"cronctl why {job}"],
        ["cronctl logs hello"],
        ["cronctl failed"],
        ["cronctl metrics"],
        ["cronctl trigger --wait hello"],
        ["cronctl next @daily"],
    ]
    slow = [
        ["cronctl list"],
        ["cronctl list --json"],
        ["cronctl add extra --schedule @manual -- true", "cronctl remove extra"],
        ["cronctl reload"],
        ["cronctl check"],
        ["cronctl forecast --for 365d"],
    ]
    columns = []
    for count, has_history in [(100, False), (10_000, True)]:
        with fresh() as daemon:
            daemon.write_files(
                [*varied_jobs(count), manual("hello", ["echo", "hello"], 'overlap = "allow"')], 100
            )
            subprocess.run(["crontab", "-"], input=b"0 0 29 2 * true\n", env=daemon.env, check=True)
            daemon.start()
            daemon.time("cronctl trigger --wait hello", repeats=1)
            if has_history:
                daemon.stop()
                copy_runs(daemon, count)
                daemon.start()
            time.sleep(3)
            columns.append(
                [daemon.time(*each) for each in quick]
                + [daemon.time(*each, repeats=5) for each in slow]
            )

    names = (
        ", ".join(
            f"`{command.replace(job, 'JOB').replace(other, 'JOB').replace('hello', 'JOB')}`"
            for command in each
        )
        for each in quick + slow
    )
    table(
        "Commands: ms for the whole process",
        ["Command", "100 jobs", "10,000 jobs, a million runs"],
        zip(names, *columns),
    )

    with fresh() as daemon:
        daemon.write_files(
            [
                f'[job.j{number}]\nschedule = "{number % 60} * * * *"\ncommand = "true"\n'
                for number in range(1000)
            ],
            100,
        )
        forecasts = [f"cronctl forecast --for 30d{form}" for form in ("", " --takes 20m")]
        table(
            "A month of 1,000 hourly jobs",
            ["Command", "ms"],
            ((f"`{command}`", daemon.time(command, repeats=3)) for command in forecasts),
        )


def scaling() -> None:
    job = '[job.j{n}]\nschedule = "@manual"\ncommand = "true"\n'
    shapes = {
        "jobs with their own variables": ("a.toml", job + 'env.A = "{n}"\n'),
        "overrides by name": ("a.toml", job + '[override.j{n}]\ntimeout = "1h"\n'),
        "steps of one chain": (
            "a.toml",
            '[job.j{next}]\ncommand = "true"\nafter = {{ j{n} = "any" }}\n',
        ),
        "pools and calendars": (
            "a.toml",
            job
            + 'pool = "p{n}"\ncalendar = "c{n}"\n[pool.p{n}]\nsize = 1\n[calendar.c{n}]\nexclude = ["12-25"]\n',
        ),
        "errors in a job file": ("a.toml", job + "timeuot = {n}\n"),
        "equal crontab lines": ("cron.d/a", "0 0 29 2 * root true\n"),
        "bad crontab lines": ("cron.d/a", "61 0 * * * root true {n}\n"),
    }

    def check(name: str, item: str, count: int) -> tuple[float, float]:
        with fresh() as daemon:
            first = job.format(n=0) if "after" in item else ""
            daemon.write(name, first + "".join(item.format(n=n, next=n + 1) for n in range(count)))
            with subprocess.Popen(
                ["time", "-f", "%e %M", "cronctl", "check", str(daemon.root / name)],
                env=daemon.env,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
            ) as timed:
                seconds, kib = timed.communicate()[1].split()[-2:]
            return float(seconds) * 1e3, int(kib) / 1024

    rows = ((shape, *check(*made, 5000), *check(*made, 50_000)) for shape, made in shapes.items())
    table(
        "`cronctl check` of one file",
        ["Input", "5,000: ms", "Peak MiB", "50,000: ms", "Peak MiB"],
        rows,
    )


PARTS = {
    "scaling": scaling,
    "loading": loading,
    "punctuality": punctuality,
    "throughput": throughput,
    "commands": commands,
}
