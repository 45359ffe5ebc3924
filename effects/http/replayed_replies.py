"""Telling whose work a reply is, when the server has replayed it from an earlier use of an idempotency key."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from takeback.effects.base.context import Site
from takeback.effects.http.request_effect import RequestEffect
from takeback.effects.http.sending import server_time
from takeback.effects.http.stored_body import parsed
from takeback.effects.http.templates import HttpReply
from takeback.store.runs import effect_log
from takeback.store.system.atomic_files import write_file

_TIMES_OF_CREATION = ("created", "created_at", "createdAt")
_CLOCKS_DIFFER_BY = 60


def earlier_requests(site: Site) -> Iterator[RequestEffect]:
    """The other recorded requests that may have been carried out, oldest first."""
    for stored in effect_log.load_all(site.recorder.log) if site.recorder.log.path.exists() else ():
        if effect_log.base_kind(stored.kind) == RequestEffect.kind and not stored.empty and stored.key != site.key:
            yield RequestEffect.model_validate(stored.data)


def tries_before(site: Site, replayed: RequestEffect) -> list[RequestEffect]:
    return [each for each in earlier_requests(site) if _shares_key(each, replayed)]


def disown(site: Site, tries: list[RequestEffect]) -> None:
    """Mark earlier tries as having changed nothing.

    Their lost replies were replays too, so their compensation would take back what is older than the run.
    """
    for each in tries:
        write_file(each.older_mark(site), b"")


def predates(reply: HttpReply, first: RequestEffect) -> bool:
    """Whether a reply says that its resource is older than the first try, which must then have been a replay too."""
    fields = parsed(reply.body or b"")
    sent = parsed(first.body)
    if not isinstance(fields, dict) or not first.at:
        return False
    tried = first.at + server_time(reply.response) - time.time()
    times = (_seconds(fields.get(name)) for name in _TIMES_OF_CREATION if not (isinstance(sent, dict) and name in sent))
    return any(created is not None and created < tried - _CLOCKS_DIFFER_BY for created in times)


def _shares_key(one: RequestEffect, other: RequestEffect) -> bool:
    if (one.method, one.url) != (other.method, other.url):
        return False
    if one.key_digest and other.key_digest:
        return one.key_digest == other.key_digest
    return (one.operation, one.body) == (other.operation, other.body)  # The key may be in the body.


def _seconds(value: object) -> float | None:
    """Parse a time, but only one that cannot be misread: with a zone, or in Unix seconds of this century."""
    if isinstance(value, int | float):
        return value if value > 1e9 else None
    with suppress(ValueError, TypeError):
        when = datetime.fromisoformat(value)  # type: ignore[arg-type]
        return when.timestamp() if when.tzinfo else None
    return None
