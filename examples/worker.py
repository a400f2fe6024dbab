#!/usr/bin/env python3
"""worker.py QUEUE: carries out the runs of cronward jobs that have `worker = "QUEUE"`.

Needs `pip install nats-py[nkeys]`, and NATS_URL in the environment. NATS_CA, NATS_USER,
NATS_PASSWORD and NATS_CREDS are optional. Put your own work in `work`.
"""

import asyncio
import json
import os
import socket
import ssl
import sys
import time
import traceback
from typing import Any

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.errors import Error

NAME = f"{socket.gethostname()}-{os.getpid()}"


async def work(task: dict[str, Any], output: list[str]) -> int:
    """Returns the exit code. It must never block, and must leave nothing running if cancelled."""
    metadata = task.get("metadata") or {}
    for step in range(1, metadata.get("steps", 3) + 1):
        await asyncio.sleep(0.1)
        output.append(f"step {step}\n")
    return int(metadata.get("exit_code", 0))


async def ask(client: Client, subject: str, message: dict[str, Any], timeout: float) -> Any:
    """The host's answer, or None."""
    try:
        reply = await client.request(subject, json.dumps(message).encode(), timeout)
    except Error:
        return None
    return json.loads(reply.data)


class Run:
    def __init__(self, client: Client, subject: str, patience: float, acked: float) -> None:
        self.client, self.subject, self.patience = client, subject, patience
        self.deadline = acked + patience
        self.seq = 0
        self.output: list[str] = []

    async def report(self, **message: Any) -> bool:
        """Sends until there is an answer or the patience is over, and says whether to go on."""
        self.seq += 1
        message.update(seq=self.seq, output="".join(self.output))
        self.output.clear()

        while (sent := time.monotonic()) < self.deadline:
            timeout = min(self.patience / 4, self.deadline - sent)
            if answer := await ask(self.client, self.subject, message, timeout):
                # From the sending: the host may have heard it long before its answer came.
                self.deadline = sent + self.patience
                return bool(answer["go"])
            await asyncio.sleep(min(0.05, self.deadline - time.monotonic()))
        return False


async def carry_out(client: Client, message: Msg) -> None:
    task = json.loads(message.data)
    patience, sent = task["patience_seconds"], time.monotonic()
    answer = await ask(client, task["report"], {"type": "ack", "worker": NAME}, patience / 2)
    if not answer:
        return
    await message.ack()
    if not answer["go"]:
        return

    run = Run(client, answer["report"], patience, sent)
    working = asyncio.create_task(work(task, run.output))
    while True:
        await asyncio.wait([working], timeout=min(1, patience / 4))
        if working.done() or not await run.report(type="progress"):
            break

    working.cancel()
    try:
        exit_code = await working
    except asyncio.CancelledError:
        exit_code = 143
    except Exception:
        run.output.append(traceback.format_exc())
        exit_code = 1
    await run.report(type="result", exit_code=exit_code)


async def main(queue: str) -> None:
    ca = os.environ.get("NATS_CA")
    client = await nats.connect(
        os.environ["NATS_URL"],
        tls=ssl.create_default_context(cafile=ca) if ca else None,
        user=os.environ.get("NATS_USER"),
        password=os.environ.get("NATS_PASSWORD"),
        user_credentials=os.environ.get("NATS_CREDS"),
        max_reconnect_attempts=-1,
    )
    tasks = await client.jetstream().pull_subscribe_bind(queue, "CRONWARD_WORK")
    while not client.is_closed:
        try:
            for message in await tasks.fetch(1, timeout=5):
                await carry_out(client, message)
        except asyncio.TimeoutError:
            pass
        except Error as error:
            print(error, file=sys.stderr)
            await asyncio.sleep(1)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    asyncio.run(main(sys.argv[1]))
