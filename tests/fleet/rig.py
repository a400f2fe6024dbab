"""Three NATS servers, set up as the manual says, and cronward hosts that use them."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

from .network import Machine, Switch, until

PROJECT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", PROJECT / "target"))
SERVER = os.environ.get("NATS_SERVER", PROJECT / "target/fleet/trixie/usr/sbin/nats-server")
NOBODY = 65534


def built(profile: str) -> Path:
    return Path(os.environ.get("CRONWARD_PROGRAMS", TARGET / profile)).resolve()


def from_manual(language: str) -> str:
    """The first block of code in that language."""
    manual = (PROJECT / "docs/fleet-setup.md").read_text()
    return manual.split(f"```{language}\n")[1].split("```")[0]


def toml(keys: dict[str, Any]) -> str:
    """The lines of a table, without the keys that are None."""

    def value(it: Any) -> str:
        if isinstance(it, dict):
            return "{ " + ", ".join(toml(it).splitlines()) + " }"
        return json.dumps(str(it) if isinstance(it, Path) else it)

    return "".join(f"{key} = {value(it)}\n" for key, it in keys.items() if it is not None)


def kill(process: "subprocess.Popen[str]") -> None:
    process.kill()
    process.wait()


class Node(Machine):
    """A NATS server."""

    program = SERVER

    def configure(self, text: str) -> None:
        if " v2.9." in subprocess.check_output([self.program, "--version"], text=True):
            text = text.replace("sync_interval: always", "")
        self.write("nats-server.conf", text)

    def start(self) -> None:
        if not self.init:
            self.power_on()
        self.server = self.serve(
            "nats", self.program, "-m", "8222", "-c", self.root / "nats-server.conf"
        )

    def kill(self) -> None:
        kill(self.server)

    def wipe(self) -> None:
        self.power_off()
        shutil.rmtree(self.root / "jetstream", ignore_errors=True)
        self.write("nats.log", "")

    def followers(self) -> int:
        """How many servers follow this one as the leader of the cluster."""
        with self.inside(), closing(HTTPConnection("127.0.0.1:8222", timeout=10)) as monitor:
            try:
                monitor.request("GET", "/jsz")
                cluster = json.load(monitor.getresponse()).get("meta_cluster", {})
            except OSError:
                return 0
        return sum(replica["current"] for replica in cluster.get("replicas", []))

    def log(self) -> str:
        return (self.root / "nats.log").read_text()


class Host(Machine):
    """A daemon and its bridge."""

    programs: Path

    def configure(self, fleet: dict[str, Any], **settings: Any) -> None:
        self.write("etc/cronward/cronward.toml", f"{toml(settings)}[fleet]\n{toml(fleet)}")

    def start(self) -> None:
        self.power_on()
        self.start_daemon()
        self.start_bridge()

    def start_daemon(self) -> None:
        self.daemon = self.serve("daemon", self.programs / "cronward", "--root", self.root)
        until(lambda: self.run("status").returncode != 3, pause=0.02)

    def start_bridge(self, *wrapper: str) -> None:
        words = self.programs / "cronward-fleet", "--root", self.root
        self.bridge = self.serve("bridge", *wrapper, *words, uid=NOBODY)

    def kill_daemon(self) -> None:
        kill(self.daemon)

    def kill_bridge(self) -> None:
        kill(self.bridge)

    def define(self, jobs: dict[str, dict[str, Any]], more: str = "") -> None:
        tables = "".join(f'[job."{name}"]\n{toml(keys)}\n' for name, keys in jobs.items())
        self.write("etc/cronward/jobs.d/jobs.toml", tables + more)
        self.ctl("reload")

    def begin(self, *words: object) -> "subprocess.Popen[str]":
        cronctl = self.programs / "cronctl", "--root", self.root
        return self.spawn(
            *cronctl, *map(str, words), stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )

    def run(self, *words: object) -> "subprocess.CompletedProcess[str]":
        process = self.begin(*words)
        output, errors = process.communicate(timeout=60)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def ctl(self, *words: object) -> str:
        done = self.run(*words)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *words: object) -> Any:
        return json.loads(self.ctl("--json", *words))

    def rows(self, *jobs: str, **fields: object) -> list[dict[str, Any]]:
        """The history, oldest first, or the rows of it that have these fields."""
        rows = reversed(self.json("history", "-n", 1_000_000, *jobs))
        return [row for row in rows if all(row.get(key) == it for key, it in fields.items())]

    def trouble(self) -> list[str]:
        degraded = json.loads(self.run("--json", "status").stdout)["degraded"]
        return [line for line in degraded if line.startswith("fleet: ")]

    def sees(self) -> set[str]:
        """The hosts that it knows to be alive, if it is connected."""
        fleet = self.json("fleet")
        return {host["name"] for host in fleet["hosts"] if host["alive"] and fleet["connected"]}


class Fleet(ExitStack):
    """The servers, which start in about a second, and any hosts that are added."""

    def __init__(self, programs: Path) -> None:
        super().__init__()
        self.programs = programs
        self.hosts: list[Host] = []

    def __enter__(self) -> "Fleet":
        with ExitStack() as cleanup:
            cleanup.push(super().__exit__)
            self.callback(os.umask, os.umask(0o022))
            self.root = self.enter_context(open_folder())
            self.out, self.keys = self.root / "out", self.root / "keys"
            self.out.mkdir()
            self.out.chmod(0o1777)
            self.switch = Switch(self)
            self.start_servers()
            cleanup.pop_all()
        return self

    def start_servers(self) -> None:
        self.ca = make_certificates(self.keys)
        (self.keys / "password").write_text("HOST_PASSWORD\n")
        self.nodes = [Node(*self.place(f"nats{n}")) for n in (1, 2, 3)]
        for node in self.nodes:
            text = from_manual("conf").replace("nats1", node.name)
            text = text.replace("/etc/nats", str(self.keys))
            node.configure(text.replace("/var/lib/nats", str(node.root)))
        self.form_cluster()

    def form_cluster(self) -> None:
        """From empty stores. A server that misses the first election sometimes never joins."""
        for _ in range(20):
            for node in self.nodes:
                node.wipe()
            for node in self.nodes:
                node.start()
            with suppress(AssertionError):
                until(lambda: any(node.followers() == 2 for node in self.nodes), seconds=3)
                return
        raise AssertionError(f"the servers form no cluster:\n{self.nodes[0].log()}")

    def place(self, name: str) -> tuple[ExitStack, Switch, Path, str]:
        """What a new machine is made of."""
        return self, self.switch, self.root / name, f"10.0.0.{len(self.switch.machines) + 1}"

    def add(self, hostname: str, settings: dict[str, Any] = {}, **keys: Any) -> Host:
        """`keys` change the manual's [fleet] table."""
        manual = tomllib.loads(from_manual("toml"))["fleet"]
        here = {"user": "nobody", "ca": self.ca, "password_file": self.keys / "password"}
        host = Host(*self.place(hostname))
        host.programs = self.programs
        host.configure({**manual, **here, **keys}, **settings)
        (host.root / "etc/cronward/jobs.d").mkdir()
        host.write("etc/machine-id", os.urandom(16).hex() + "\n")
        host.start()
        self.hosts.append(host)
        return host

    def start(self, names: str = "abc", **settings: Any) -> list[Host]:
        hosts = [self.add(name, settings) for name in names]
        self.settle()
        return hosts

    def settle(self) -> None:
        """Waits until the hosts that are on see one another."""
        up = [host for host in self.hosts if host.init]
        for host in up:
            until(
                lambda: host.sees() >= {it.name for it in up} and not host.trouble(),
                tell=lambda: (host.trouble(), host.json("fleet")),
            )

    def define(self, more: str = "", **jobs: dict[str, Any]) -> None:
        for host in self.hosts:
            host.define(jobs, more)

    def job(self, command: Any = None, schedule: str | None = "@manual", **keys: Any) -> Any:
        usual = {"fleet": "one", "alerts": [], "env": {"OUT": self.out} if command else None}
        return {"schedule": schedule, "command": command, **usual, **keys}

    def host(self, name: str) -> Host:
        return next(host for host in self.hosts if host.name == name)

    def others(self, host: Host) -> list[Host]:
        return [other for other in self.hosts if other is not host]

    def cut_off(self, machine: Machine) -> None:
        """Parts a host from NATS, or a server from the other two."""
        self.switch.cut(machine, self.nodes)

    def lines(self, name: str) -> list[str]:
        """What the jobs have written to $OUT/NAME."""
        return (self.out / name).read_text().splitlines() if (self.out / name).exists() else []


def make_certificates(folder: Path) -> Path:
    """Returns the CA's."""
    folder.mkdir()
    subprocess.run(["sh", "-ec", from_manual("sh")], cwd=folder, check=True, capture_output=True)
    return folder / "ca.pem"


@contextmanager
def open_folder() -> Iterator[Path]:
    """Where any user can reach it, and on a disk, so that a sync costs what it would."""
    with tempfile.TemporaryDirectory(prefix="cronward-rig-", dir="/var/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@contextmanager
def installed(profile: str) -> Iterator[Path]:
    """A copy of the programs that the bridge's user can run."""
    if os.geteuid():
        raise SystemExit("the fleet's rig needs root, for its namespaces")
    # So that the folders are removed then too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with open_folder() as folder:
        for name in ("cronctl", "cronward", "cronward-alert", "cronward-fleet", "cronward-keeper"):
            shutil.copy(built(profile) / name, folder)
        yield folder
