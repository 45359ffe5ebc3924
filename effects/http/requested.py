"""A request in the journal, with the request that compensates it."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

from takeback.effects.effect import Effect, Stuck
from takeback.effects.http.sealing import shown
from takeback.effects.http.sending import GONE, Call, prepare, send, status_of
from takeback.effects.site import Site
from takeback.store.durable import read_json, write_json

_REPEAT = "It shares its idempotency key with another request, and they are compensated once."


class Requested(Effect):
    kind = "http"

    method: str
    url: str
    """Like `body`, only to be shown: its secrets are gone."""
    body: str = ""
    status: int | None = None
    why_not: str | None = None
    undo: Call | None = None
    awaited: str | None = None
    """The template, until the reply has filled it."""
    operation: str | None = None
    """The same for requests that are repeats of one another, by their idempotency key."""
    at: float = 0

    @property
    def summary(self) -> str:
        return f"{self.method} {self.url.partition('?')[0]}"

    @property
    def irreversible(self) -> str | None:
        return self.why_not

    def heading(self) -> Iterable[str]:
        yield f"+ {self.method} {self.url} ({self.status or 'no reply'})"
        yield from (f"+   {line}" for line in self.body.splitlines())
        if self.why_not:
            yield f"No compensation. {self.why_not}"

    def describe(self, site: Site) -> Iterable[str]:
        yield from self.heading()
        if self.undo:
            yield f"Compensation: {self.undo.method} {shown(self.undo.url)}"
            yield from (f"    {line}" for line in shown(self.undo.body).splitlines())
        elif self.awaited and not self.why_not:
            yield f"Compensation, which needs the reply: {self.awaited}"

    def check(self, site: Site) -> Sequence[str]:
        foreseen: dict[str | None, list[str]] = {}
        if site.rehearsal:
            foreseen = site.rehearsal.shared("http", lambda: nullcontext({}))
        if self._is_repeat([*self._compensated(site), *foreseen.get(self.operation, [])]):
            return [_REPEAT]
        prepare(site.ledger, undo := self._undo())
        if self.operation:
            foreseen.setdefault(self.operation, []).append(self._identity)
        return [f"Send {undo}" + (", which deletes it for good, as it is now" if undo.method == "DELETE" else "")]

    def revert(self, site: Site) -> str | None:
        if self._is_repeat(self._compensated(site)):
            return _REPEAT
        undo = self._undo()
        key = self._identity[:32] if self.operation else site.key
        response = send(site.ledger, undo.model_copy(update={"headers": {"idempotency-key": key, **undo.headers}}))
        gone = undo.method == "DELETE" and response.status_code in GONE
        if not response.is_success and not gone:
            doubt = " The request itself may never have been carried out." if site.outcome == "unknown" else ""
            raise Stuck(f"Its compensation, {undo}, got {status_of(response)}.{doubt}")
        if self.operation:
            write_json(self._record(site), {**(read_json(self._record(site)) or {}), self._identity: time.time()})
        if response.status_code == 202:
            return f"{undo} was accepted, and the server will carry it out later."
        return "It was gone already." if gone else None

    def _undo(self) -> Call:
        if self.undo is None:
            reply = f"It got {self.status}" if self.status else "Its reply was lost"
            raise Stuck(f"{reply}, so it may have been carried out. Its compensation needs the reply: {self.awaited}")
        return self.undo

    @property
    def _identity(self) -> str:
        undo = self._undo()
        return hashlib.sha256(repr((self.operation, undo.method, undo.url, undo.body)).encode()).hexdigest()

    def _is_repeat(self, compensated: Sequence[str]) -> bool:
        return self._identity in compensated if self.undo else bool(compensated)

    def _compensated(self, site: Site) -> list[str]:
        """The compensations of its repeats that were sent after it."""
        done = read_json(self._record(site)) if self.operation else None
        return [identity for identity, at in (done or {}).items() if at > self.at]

    def _record(self, site: Site) -> Path:
        return site.ledger.folder / "effects" / f"http-{self.operation}"
