"""Sending a compensation at most once, under an idempotency key.

A server may replay its first reply to a key for a day, a refusal too, so a refusal has to be followed by a new key. But
a new key carries the request out again. So it is taken only when nothing can have been done under the old one.
"""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass

import httpx

from takeback.effects.base.context import Site
from takeback.effects.http.sending import RequestUnanswered, StoredRequest, is_in_progress, prepare, send
from takeback.store.system.atomic_files import read_json, write_json

KEY_HEADER = re.compile(r"(?i).*idempoten\w*[-_](?:key|token)")
_REPLAY_HEADER = re.compile(r"(?i)(?:x-)?idempoten(?:t|cy)-replay(?:ed)?")
_NOT_NOW = (425, 429)
_UNDER_WAY = (408, 409)


@dataclass(frozen=True)
class Key:
    text: str
    maybe_used: bool = False
    """It may have been sent with no record of that."""

    def for_another(self, request: str) -> "Key":
        """Derive a key for another request. A server refuses one key for two requests."""
        return Key(hashlib.sha256(f"{self.text}{request}".encode()).hexdigest()[:32], self.maybe_used)


def is_replayed(response: httpx.Response) -> bool:
    """Whether the server has done nothing, and repeats what it answered to this key before."""
    return any(_REPLAY_HEADER.fullmatch(name) and value.lower() == "true" for name, value in response.headers.items())


def send_once(site: Site, call: StoredRequest, key: Key, content: bytes | None = None) -> httpx.Response:
    """Send a request so that it is carried out at most once, over all the calls with this key."""
    response = _send_under_key(site, call, key, content)
    if is_replayed(response) and _is_refusal(response):  # Of an earlier try, whose cause may have been mended.
        return _send_under_key(site, call, key, content)
    return response


def _send_under_key(site: Site, call: StoredRequest, key: Key, content: bytes | None) -> httpx.Response:
    path = site.recorder.folder / "effects" / f"http-key-{key.text}"
    record = read_json(path) or {"refusals": 0, "used": key.maybe_used}
    refusals, used = record["refusals"], record["used"]
    request = _with_key(prepare(site.recorder, call, content), site.key, key, refusals)

    def on_attempt(answer: httpx.Response | httpx.RequestError) -> None:
        nonlocal refusals, used
        if isinstance(answer, httpx.RequestError):
            used |= not isinstance(answer, httpx.ConnectError | httpx.ConnectTimeout)
        elif not _is_refusal(answer):
            used |= answer.status_code not in (*_NOT_NOW, 307, 308)
        # A fresh refusal, as of an expired token, says nothing of what an earlier attempt did. A replayed one does.
        elif not used or is_replayed(answer):
            refusals = refusals + 1
            used = False

    write_json(path, {"refusals": refusals, "used": True})  # For a crash in the middle.
    try:
        response = send(site.recorder, call, request, on_attempt=on_attempt)
    except RequestUnanswered:
        write_json(path, {"refusals": refusals, "used": used})
        raise
    if not response.is_success:
        with suppress(OSError):  # The key is then kept.
            write_json(path, {"refusals": refusals, "used": used})
    return response


def _is_refusal(response: httpx.Response) -> bool:
    """Whether the server has refused the request for good.

    A 409 may also say that the key is still being worked on, unless it is that key's stored reply.
    """
    code = response.status_code
    if code in _UNDER_WAY:
        return is_replayed(response) and not is_in_progress(response)
    return response.is_client_error and code not in _NOT_NOW


def _with_key(request: httpx.Request, placeholder: str, first: Key, refusals: int) -> httpx.Request:
    """Put the key in the request's header, and wherever the undo has `{key}`.

    One that the undo sets in another way gets a suffix.
    """
    key = first.for_another(f"after {refusals}").text if refusals else first.text
    old, new = placeholder.encode(), key.encode()
    headers = {}
    for name, value in request.headers.raw:
        is_own_key = refusals and KEY_HEADER.fullmatch(name.decode()) and old not in value
        headers[name.lower()] = b"%s-%d" % (value, refusals) if is_own_key else value.replace(old, new)
    headers.setdefault(b"idempotency-key", new)
    url = str(request.url).replace(placeholder, key)
    content = request.content.replace(old, new)
    return httpx.Request(request.method, url, headers=headers, content=content or None)
