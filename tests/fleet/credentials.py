"""The keys and JWTs of a NATS server in operator mode, with one account and one user."""

import base64
import json
import os
import time
from typing import Any

import nkeys  # type: ignore[import]

NO_LIMITS = {"subs": -1, "data": -1, "payload": -1}


def encoded(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Key:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        seed = nkeys.encode_seed(os.urandom(32), getattr(nkeys, f"PREFIX_BYTE_{kind.upper()}"))
        self.pair = nkeys.from_seed(seed)
        self.seed, self.public = seed.decode(), self.pair.public_key.decode()

    def vouch_for(self, subject: "Key", **details: Any) -> str:
        claims = {
            "iat": int(time.time()),
            "iss": self.public,
            "sub": subject.public,
            "nats": {"type": subject.kind, "version": 2, **details},
        }
        header = {"typ": "JWT", "alg": "ed25519-nkey"}
        signed = ".".join(encoded(json.dumps(part).encode()) for part in (header, claims))
        return f"{signed}.{encoded(self.pair.sign(signed.encode()))}"


def operator_mode() -> tuple[str, str]:
    """Lines for the server's file, and the user's .creds."""
    operator, system, account, user = map(Key, ["operator", "account", "account", "user"])
    limits = {**NO_LIMITS, "conn": -1, "wildcards": True}
    storage = {"mem_storage": -1, "disk_storage": -1, "streams": -1, "consumer": -1}
    settings = f"""
operator: "{operator.vouch_for(operator)}"
system_account: {system.public}
resolver: MEMORY
resolver_preload {{
  {system.public}: "{operator.vouch_for(system, limits=limits)}"
  {account.public}: "{operator.vouch_for(account, limits=limits | storage)}"
}}
"""
    creds = f"""-----BEGIN NATS USER JWT-----
{account.vouch_for(user, **NO_LIMITS)}
------END NATS USER JWT------

-----BEGIN USER NKEY SEED-----
{user.seed}
------END USER NKEY SEED------
"""
    return settings, creds
