"""A daemon under --root, with cronward-web in front of it."""

import contextlib
import getpass
import http.client
import json
import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target")) / "debug"
SERVERS = PROJECT / "target/web/servers"
IS_ROOT = os.geteuid() == 0
USER = "nobody" if IS_ROOT else getpass.getuser()
AS_USER = {"user": 65534, "group": 65534} if IS_ROOT else {}
SCOPES = "jobs:read jobs:trigger jobs:operate jobs:write calendars:write runs:read logs:read dead-letters:write metrics:read".split()
MARKUP = "<img src=x onerror=alert(1)>"

JOBS = f"""
[job.hello]
schedule = "0 0 29 2 *"
command = ["echo", "hello {MARKUP}"]
description = "Greets {MARKUP}"

[job.gated]
schedule = "@manual"
command = 'echo first; until [ -e $OUT/go ] || [ ! -d $OUT ]; do sleep 0.02; done; echo second'
overlap = "queue"
queue = {{ depth = 1 }}

[job.flaky]
schedule = "@manual"
command = 'test -e $OUT/mended || {{ echo broken; exit 3; }}'
dead_letter = true
breaker = {{ failures = 2, cooldown = "1h" }}
alerts = []

[job.report]
after = {{ hello = "success" }}
command = ["true"]
"""


def until(find, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, "it did not come true"
        time.sleep(0.05)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Site(contextlib.ExitStack):
    def __enter__(self):
        super().__enter__()
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.root.chmod(0o755)
        self.env = {"PATH": "/usr/bin:/bin", "CRONWARD_ROOT": str(self.root), "TZ": "UTC"}
        (self.root / "out").mkdir()
        (self.root / "out").chmod(0o1777)
        # Where another user can reach it.
        subprocess.run(["install", PROGRAMS / "cronward-web", self.root], check=True)
        self.write("etc/cronward/jobs.d/jobs.toml", JOBS)
        self.write(
            "etc/pam.d/cronward",
            "".join(f"{kind} required pam_permit.so\n" for kind in ("auth", "account", "session")),
        )
        self.settings("")
        self.start_daemon()
        self.ctl("reload")
        self.start_web()
        self.admin = self.token("admin", *SCOPES, options=["--user", USER])
        return self

    def write(self, path, text=""):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(text)

    def settings(self, text):
        self.write(
            "etc/cronward/cronward.toml", f'{text}\n[defaults]\nenv.OUT = "{self.root}/out"\n'
        )

    def spawn(self, *words, **options):
        process = self.enter_context(subprocess.Popen(words, env=self.env, **options))
        self.callback(process.kill)
        return process

    def start_daemon(self):
        self.daemon = self.spawn(PROGRAMS / "cronward")
        until(lambda: self.run("status").returncode == 0)

    def web_with(self, *options):
        web = self.spawn(
            self.root / "cronward-web", *options, stderr=subprocess.PIPE, text=True, **AS_USER
        )
        return web, web.stderr.readline()

    def start_web(self):
        self.web, said = self.web_with("--listen", "127.0.0.1:0")
        assert "is listening on" in said
        self.address = said.split()[-1]
        self.url = f"http://{self.address}/"

    def join_fleet(self, name):
        port = str(free_port())
        listen = "-a", "127.0.0.1", "-p", port
        self.spawn(SERVERS / "usr/sbin/nats-server", "-js", "-sd", self.root / "nats", *listen)
        self.settings(f'[fleet]\nservers = "127.0.0.1:{port}"\nname = "{name}"\nuser = "{USER}"')
        self.ctl("reload")
        subprocess.run(["install", PROGRAMS / "cronward-fleet", self.root], check=True)
        self.spawn(self.root / "cronward-fleet", **AS_USER)
        until(lambda: self.json("fleet")["connected"])

    def run(self, *words):
        return subprocess.run(
            [PROGRAMS / "cronctl", *words], env=self.env, capture_output=True, text=True
        )

    def ctl(self, *words):
        done = self.run(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def json(self, *words):
        return json.loads(self.ctl("--json", *words))

    def token(self, name, *scopes, options=()):
        return self.ctl(
            "token", "create", name, *(f"--scope={scope}" for scope in scopes), *options
        )

    def link(self, url=None):
        return (url or self.url) + "#" + self.ctl("web").split("#")[1]

    def open(self, line, body=None, token=None, headers={}):
        connection = http.client.HTTPConnection(self.address, timeout=30)
        self.callback(connection.close)
        bearer = {} if token == "" else {"Authorization": f"Bearer {token or self.admin}"}
        text = json.dumps(body) if isinstance(body, dict) else body
        connection.request(*line.split(), text, {**bearer, **headers})
        return connection.getresponse()

    def ask(self, line, body=None, expect=200, **options):
        """`line` is such as "GET /v1/jobs"."""
        response = self.open(line, body, **options)
        text = response.read().decode()
        assert response.status == expect, text
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text
