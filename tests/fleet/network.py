"""Machines made of namespaces, and the switch between them.

The namespaces have no names. Only this process holds them, so they go with it however it ends.
"""

import ctypes
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

LIBC = ctypes.CDLL(None, use_errno=True)
KINDS = {"net": 0x40000000, "pid": 0x20000000}
ENV = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "TZ": "UTC"}
# As process 1, cat reaps orphans by ignoring SIGCHLD, and ends when the rig's pipe closes.
BOOT = """
hostname "$1"
mount -t tmpfs -o mode=755 run "$2/run"
mount -t tmpfs shm /dev/shm
echo up
exec env --ignore-signal=CHLD cat
"""
T = TypeVar("T")


def until(
    find: Callable[[], T], seconds: float = 60, pause: float = 0.1, tell: Callable[[], object] = str
) -> T:
    """`tell` says how things stand, if the time runs out."""
    deadline = time.monotonic() + seconds
    while not (found := find()):
        assert time.monotonic() < deadline, f"it did not come true. {tell()}"
        time.sleep(pause)
    return found


def checked(result: int) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def entered(kind: str, path: str | None = None) -> Iterator[None]:
    """What this thread makes meanwhile is in that namespace, or without a path in a new one."""
    with open(f"/proc/thread-self/ns/{kind}") as home:
        if path:
            with open(path) as namespace:
                checked(LIBC.setns(namespace.fileno(), KINDS[kind]))
        else:
            checked(LIBC.unshare(KINDS[kind]))
        try:
            yield
        finally:
            checked(LIBC.setns(home.fileno(), KINDS[kind]))


class Stack:
    """A network namespace."""

    def __init__(self, cleanup: ExitStack) -> None:
        with entered("net"):
            held = cleanup.enter_context(open("/proc/thread-self/ns/net"))
        self.path = f"/proc/{os.getpid()}/fd/{held.fileno()}"

    def inside(self) -> AbstractContextManager[None]:
        return entered("net", self.path)

    def batch(self, command: str, *lines: str) -> None:
        with self.inside():
            subprocess.run(command.split(), input="\n".join(lines), env=ENV, text=True, check=True)

    def ip(self, *lines: str) -> None:
        self.batch("ip -batch -", *lines)


class Switch(Stack):
    def __init__(self, cleanup: ExitStack) -> None:
        super().__init__(cleanup)
        self.ip("link add switch up type bridge")
        self.machines: list["Machine"] = []
        self.cuts: set[tuple["Machine", "Machine"]] = set()

    def cut(self, machine: "Machine", others: Iterable["Machine"]) -> None:
        """Packets between them vanish, and neither side is told."""
        self.change({(machine, other) for other in others if other is not machine} | self.cuts)

    def heal(self, machine: "Machine | None" = None) -> None:
        """Undoes the cuts of that machine, or all."""
        self.change({cut for cut in self.cuts if machine and cut[0] is not machine})

    def change(self, cuts: set[tuple["Machine", "Machine"]]) -> None:
        touched = {end for cut in cuts ^ self.cuts for end in cut}
        self.cuts = cuts
        for machine in touched:
            machine.ignore({end for cut in cuts if machine in cut for end in cut} - {machine})


class Machine(Stack):
    """Has its own network, processes and host name, and a `run` folder in memory."""

    def __init__(self, cleanup: ExitStack, switch: Switch, root: Path, address: str) -> None:
        super().__init__(cleanup)
        self.switch, self.root, self.name, self.address = switch, root, root.name, address
        self.init: subprocess.Popen[str] | None = None
        self.processes: list[subprocess.Popen[str]] = []
        (root / "run").mkdir(parents=True)

        self.port = f"port{address.split('.')[-1]}"
        switch.ip(f"link add {self.port} up master switch type veth peer eth0 netns {self.path}")
        self.ip("link set lo up", f"address add {address}/24 dev eth0", "link set eth0 up")
        switch.machines.append(self)
        cleanup.callback(self.power_off)

    def ignore(self, others: Iterable["Machine"]) -> None:
        self.batch(
            "nft -f -",
            "table ip rig",
            "delete table ip rig",
            "table ip rig { chain input { type filter hook input priority 0; }; }",
            *(f"add rule ip rig input ip saddr {other.address} drop" for other in others),
        )

    def power_on(self) -> None:
        self.switch.ip(f"link set {self.port} master switch")
        words = ["unshare", "--uts", "--mount-proc", "sh", "-ec", BOOT, "boot", self.name]
        with self.inside(), entered("pid"):
            self.init = subprocess.Popen(
                [*words, self.root],
                env=ENV,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        assert self.init.stdout and self.init.stdout.readline() == "up\n"

    def power_off(self) -> None:
        """Ends every process. The cable goes first, so that no peer hears a connection close."""
        if not self.init:
            return
        self.switch.ip(f"link set {self.port} nomaster")
        self.init.kill()
        # Process 1 cannot end until the others are reaped.
        for process in [*self.processes, self.init]:
            with process:
                pass
        self.init, self.processes = None, []

    def spawn(
        self, *words: str | Path, uid: int = 0, env: dict[str, str] = {}, **options: Any
    ) -> "subprocess.Popen[str]":
        assert self.init, f"{self.name} is off"
        enter = f"nsenter -t {self.init.pid} --net --uts --mount -S {uid} -G {uid}".split()
        with entered("pid", f"/proc/{self.init.pid}/ns/pid"):
            process = subprocess.Popen(
                [*enter, *words], env={**ENV, **env}, stdin=subprocess.DEVNULL, text=True, **options
            )
        self.processes = [*(old for old in self.processes if old.returncode is None), process]
        return process

    def serve(self, log: str, *words: str | Path, **options: Any) -> "subprocess.Popen[str]":
        with (self.root / f"{log}.log").open("a") as file:
            return self.spawn(*words, stdout=file, stderr=file, **options)

    def write(self, path: str, text: str) -> Path:
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file
