"""A NATS client on the rig, for tests that speak to the servers themselves."""

import asyncio
import json
import logging
import ssl
from contextlib import suppress
from typing import Any

import nats
from nats.aio.msg import Msg
from nats.errors import Error

from .network import Machine, until
from .rig import Fleet, Node

# It warns of each TLS connection that closes.
logging.getLogger("asyncio").setLevel(logging.ERROR)


class Client:
    """Connects anew each time, so that it needs no attention in between."""

    def __init__(self, fleet: Fleet, machine: Machine, user: str, password: str) -> None:
        self.fleet, self.machine, self.user, self.password = fleet, machine, user, password

    def request(
        self, subject: str, body: Any = b"", timeout: float = 5, reply: str | None = None
    ) -> Msg | None:
        """With `reply`, the answer goes to that subject, and is not waited for."""

        async def ignore(_: Exception) -> None:
            pass

        async def talk() -> Msg | None:
            client = await nats.connect(
                [f"nats://{node.address}:4222" for node in self.fleet.nodes],
                tls=ssl.create_default_context(cafile=self.fleet.ca),
                user=self.user,
                password=self.password,
                error_cb=ignore,
            )
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            try:
                if reply is None:
                    with suppress(Error):
                        return await client.request(subject, data, timeout, old_style=True)
                else:
                    await client.publish(subject, data, reply)
                    await client.flush()
                return None
            finally:
                await client.close()

        with self.machine.inside():
            return asyncio.run(talk())

    def publish(self, subject: str, body: Any, reply: str = "") -> None:
        self.request(subject, body, reply=reply)

    def ask(self, subject: str, body: Any = b"", timeout: float = 5) -> Any:
        reply = self.request(subject, body, timeout)
        return reply and json.loads(reply.data)

    def api(self, call: str, body: Any = b"") -> Any:
        """Asks JetStream until it is there to answer."""

        def answer() -> Any:
            found = self.ask(f"$JS.API.{call}", body, timeout=2)
            return found if found and found.get("error", {}).get("code") != 503 else None

        return until(answer)

    def leader(self) -> Node:
        """The server that leads the stream of claims."""
        name = until(lambda: str(self.api("STREAM.INFO.CRONWARD")["cluster"].get("leader", "")))
        return next(node for node in self.fleet.nodes if node.name == name)
