"""The key of a home whose server cannot be isolated. It encrypts every payload, and shows which are the owner's."""

import base64
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from takeback.store.home import Home
from takeback.store.system.atomic_files import read_hint, read_json, write_json
from takeback.worker.isolation import LOOPBACK

_SIZE = 32


@dataclass(frozen=True)
class ServerKey:
    secret: bytes = field(repr=False)
    since: float
    """When it was made. What reached the server before then is believed without it."""

    @staticmethod
    def path_in(home: Home) -> Path:
        return home.path / "services" / "key-of-server.json"

    @classmethod
    def of(cls, home: Home) -> "ServerKey | None":
        """The home's key, if any. A home that has had one keeps it, because its histories replay only with it."""
        fields = read_json(cls.path_in(home))
        return cls(base64.b64decode(fields["secret"]), fields["since"]) if fields else None

    @classmethod
    def make(cls, home: Home) -> None:
        if cls.of(home) is None:
            secret = base64.b64encode(os.urandom(_SIZE)).decode()
            write_json(cls.path_in(home), {"secret": secret, "since": time.time()})

    @classmethod
    def for_address(cls, address: str) -> "ServerKey | None":
        """The key of the embedded server at this address, if any, for a program that was only told where it is."""
        is_readable = is_embedded(address) and os.access(cls.path_in(Home.locate()), os.R_OK)
        return cls.of(Home.locate()) if is_readable else None


def is_embedded(address: str) -> bool:
    """Whether the server at this address is the embedded one of this process's home."""
    host, _, port = address.rpartition(":")
    if host not in (LOOPBACK, "localhost"):
        return False
    path = Home.locate().path / "services" / "server.json"
    return os.access(path, os.R_OK) and str((read_hint(path) or {}).get("port")) == port
