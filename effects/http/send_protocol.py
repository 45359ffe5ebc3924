"""The requests that the journaling code yields, for a synchronous or an asynchronous client to send."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import httpx

from takeback.effects.http.templates import HttpReply


@dataclass(frozen=True)
class Send:
    request: httpx.Request
    read: int = 0
    """The most of the reply's body to read ahead. Its stream still gives all of it."""
    own: bool = False
    """Nobody else sees the reply, so it is closed."""


Sends = Generator[Send, HttpReply, httpx.Response]


def extensions_of(request: httpx.Request) -> dict[str, Any]:
    """A request's extensions, for a read that goes with it.

    The request's own reply may still hold the pool's only connection.
    """
    kept = {name: value for name, value in request.extensions.items() if name not in ("undo", "target")}
    return {**kept, "timeout": {**kept.get("timeout", {}), "pool": 1.0}}
