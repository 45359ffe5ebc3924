"""The requests that the journaling code yields, for a synchronous or an asynchronous client to send."""

from collections.abc import Generator
from dataclasses import dataclass

import httpx

from takeback.effects.http.templates import HttpReply


@dataclass(frozen=True)
class Send:
    request: httpx.Request
    read: int = 0
    """The most of the reply's body to read ahead. Its stream still gives all of it."""
    own: bool = False
    """Nobody else sees the reply, so it is closed."""

    def limit_for(self, head: httpx.Response) -> int:
        """How much to read of this reply: nothing of a refusal, or of a stream of events, which may never end."""
        is_endless = "event-stream" in head.headers.get("content-type", "")
        return 0 if is_endless or head.is_client_error else self.read


class NoReply(Exception):
    """Thrown in for a request that got no reply. Its text is the name of the client's own error."""


class NeverSent(NoReply):
    """It is certain that the server got none of the request."""


Sends = Generator[Send, HttpReply, None]
