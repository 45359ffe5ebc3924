"""Reading the client's messages, with a limit on each. The SDK would read a line of any length."""

import json
import os
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import BinaryIO

import anyio
from mcp import types

from takeback.contract.bounded_parsing import OverLimit, check_depth, parse_json

LARGEST_MESSAGE_MB = 32
MOST_ITEMS = 200_000
_LARGEST = LARGEST_MESSAGE_MB << 20
_EDGE = 1000
_ID = rb'"id"\s*:\s*(-?\d{1,18}|"[\w .:/-]{0,200}")'
# Only where it is certain to be the message's own: before any nested object, or after the last.
_LEADING_ID = re.compile(rb"\s*\{[^{\[]*?" + _ID)
_TRAILING_ID = re.compile(_ID + rb"[^{}\[\]]*\}\s*\Z")


def take_input() -> BinaryIO:
    """Return standard input, and leave the null device in its place, so that no child can read a message."""
    wire = os.fdopen(os.dup(0), "rb")
    with open(os.devnull, "rb") as null:
        os.dup2(null.fileno(), 0)
    return wire


async def lines_of(wire: BinaryIO, reply: Callable[[types.JSONRPCError], Awaitable[None]]) -> AsyncIterator[str]:
    """Yield each message that is within the limits. Any other gets an error for a reply."""
    limiter = anyio.CapacityLimiter(1)  # A cancel must be read even if every other thread is busy.
    while (message := await anyio.to_thread.run_sync(_read, wire, limiter=limiter)) is not None:
        if isinstance(message, str):
            yield message
        else:
            await reply(message)


def _read(wire: BinaryIO) -> str | types.JSONRPCError | None:
    line = wire.readline(_LARGEST + 1)
    if not line:
        return None
    if len(line) > _LARGEST:
        end = line[-_EDGE:]
        while not end.endswith(b"\n") and (more := wire.readline(1 << 20)):
            end = (end + more)[-_EDGE:]
        return _refusal(line[:_EDGE], end, f"it is larger than {LARGEST_MESSAGE_MB} MB")
    text = line.decode(errors="replace")
    try:
        check_depth(parse_json(text, MOST_ITEMS))
    except OverLimit as error:
        return _refusal(line[:_EDGE], line[-_EDGE:], str(error))
    except ValueError:
        pass  # The SDK answers what is not JSON.
    return text


def _refusal(start: bytes, end: bytes, why: str) -> types.JSONRPCError:
    found = _LEADING_ID.match(start) or _TRAILING_ID.search(end)
    request_id = None
    if found:
        request_id = json.loads(found[1]) if found[1].startswith(b'"') else int(found[1])
    error = types.ErrorData(code=types.INVALID_REQUEST, message=f"Nothing was done. The message was refused: {why}.")
    return types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)
