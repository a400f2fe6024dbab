"""The HTTP API and the dashboard, with 10,000 jobs and a million runs."""

import http.client
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from statistics import median

from playwright.sync_api import sync_playwright

from .daemon import JOBS, PROGRAMS, Daemon, fresh, job_name, varied_jobs
from .features import copy_runs, lateness, manual, probing
from .measure import build, percentile, table

READS = [
    "/v1/status",
    "/v1/jobs?limit=50",
    "/v1/jobs?limit=50&contains=tenant+99",
    "/v1/jobs/JOB",
    "/v1/jobs/JOB/health",
    "/v1/jobs/JOB/runs",
    "/v1/jobs/JOB/why",
    "/v1/jobs/hello/logs",
    "/v1/runs",
    "/v1/dead-letters",
    "/v1/jobs",
    "/v1/timeline?jobs=JOB",
    "/v1/forecast",
    "/metrics",
]
SCOPES = [f"--scope={what}:read" for what in ("jobs", "runs", "logs", "metrics")]
ROWS_ARE_DRAWN = "() => document.querySelector('tbody tr') && document.querySelector('.figure') && performance.now()"


@contextmanager
def serving(daemon: Daemon) -> Iterator[str]:
    """Yields the address of cronward-web."""
    program = shutil.copy(PROGRAMS / "cronward-web", daemon.root)
    with subprocess.Popen(
        [program, "--listen", "127.0.0.1:0"],
        env=daemon.env,
        user=65534,
        stderr=subprocess.PIPE,
        text=True,
    ) as web:
        assert web.stderr
        try:
            yield web.stderr.readline().split()[-1]
        finally:
            web.terminate()


def read_ms(address: str, token: str, path: str) -> float:
    times = []
    with closing(http.client.HTTPConnection(address)) as connection:
        for _ in range(25):
            start = time.perf_counter()
            connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            response = connection.getresponse()
            response.read()
            times.append((time.perf_counter() - start) * 1e3)
            if response.status != 200:
                raise SystemExit(f"{path} gave {response.status}")
            time.sleep(0.02)
    return median(times)


def overview_ms(link: str) -> float:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--no-proxy-server"]
        ).new_page()
        page.goto(link)
        times: list[float] = []
        for _ in range(9):
            time.sleep(1)
            page.reload(wait_until="commit")
            times.append(page.wait_for_function(ROWS_ARE_DRAWN).json_value())
        return median(times)


def under_load(daemon: Daemon, url: str | None, token: str) -> tuple[int, float, float]:
    """Requests a second, and the median and p90 lateness of a job."""
    since, seconds, rate = time.time(), 30, 0
    if url:
        words = ["wrk", "-t1", "-c16", f"-d{seconds}", "-H", f"Authorization: Bearer {token}", url]
        report = subprocess.check_output(words, text=True)
        if "Non-2xx" in report:
            raise SystemExit(report)
        rate = round(float(report.split("Requests/sec:")[1].split()[0]))
    else:
        time.sleep(seconds)
    late = lateness(daemon, "tick", since)
    return rate, median(late), percentile(late, 0.9)


def web() -> None:
    with fresh() as daemon:
        build("probe", daemon.root)
        daemon.write_files([*varied_jobs(10_000), manual("hello", ["echo", "hello"])], 100)
        daemon.start()
        daemon.time("cronctl trigger --wait hello", repeats=1)
        daemon.stop()
        copy_runs(daemon, 10_000)
        daemon.start()
        token = daemon.json("token", "create", "bench", *SCOPES)["token"]
        time.sleep(10)

        with serving(daemon) as address:
            rows = [
                (f"`GET {path}`", read_ms(address, token, path.replace("JOB", job_name(0))))
                for path in READS
            ]
            link = f"http://{address}/#{daemon.json('web')['link'].split('#')[1]}"
            rows.append(
                (
                    "the overview in Chromium, until its figures and rows are drawn",
                    overview_ms(link),
                )
            )
            table("HTTP, with 10,000 jobs and a million runs", ["Request", "ms"], rows)

            daemon.write(f"{JOBS}/tick.toml", probing(daemon, "tick", "* * * * * *"))
            loads = [
                ("none", None),
                *(
                    (f"`{path}`", f"http://{address}{path}")
                    for path in ("/v1/status", "/v1/jobs", "/v1/runs")
                ),
            ]
            table(
                "A job due each second, while 16 clients ask as fast as they can",
                ["Load", "Requests a second", "Median ms late", "p90"],
                ((name, *under_load(daemon, url, token)) for name, url in loads),
            )
