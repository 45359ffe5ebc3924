"""The effect of an HTTP request, and its revert by a compensating request."""

import hashlib
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path

from takeback.effects.base.context import Site
from takeback.effects.base.effect import Effect, Stuck
from takeback.effects.http import edits
from takeback.effects.http.compare import DESTRUCTIVE, Observed, ResourceComparison, previewed_writes
from takeback.effects.http.delete_compensation import Deletion
from takeback.effects.http.idempotency import Key, send_once
from takeback.effects.http.redaction import as_bytes, shown
from takeback.effects.http.sending import StoredRequest, prepare, refused
from takeback.effects.http.stored_body import StoredBody
from takeback.store.system.atomic_files import read_json, write_json

_LARGEST_MASK = 20_000
_OLDER = "Its idempotency key had been used before the run, so it changed nothing."
_REPEAT = "It shares its idempotency key with another request, and they are compensated once."


def path_of(url: str) -> list[str]:
    """The host of an address, and the parts of its path."""
    return url.partition("?")[0].partition("://")[2].rstrip("/").split("/")


class RequestEffect(Effect):
    kind = "http"

    method: str
    url: str
    """Like `body`, only to be shown: its secrets are gone."""
    body: str = ""
    status: int | None = None
    why_not: str | None = None
    undo: StoredRequest | None = None
    awaited: str | None = None
    """The template, until the reply has filled it."""
    operation: str | None = None
    """The same for requests that are repeats of one another, by their idempotency key."""
    key_digest: str | None = None
    at: float = 0
    observed: Observed = Observed()
    keys_recorded: bool = False
    """Each use of its compensation's key is on record. Release 0.3 kept none."""

    @property
    def summary(self) -> str:
        return f"{self.method} {self.url.partition('?')[0]}"

    @property
    def irreversible(self) -> str | None:
        return self.why_not

    @property
    def resources(self) -> Sequence[Sequence[str]]:
        if self.undo is None:
            return ()
        path = path_of(self.undo.url)
        sets_it_back = self.compares_first or path == path_of(self.url)
        # Any other adds something below that address, as one refund among many does.
        return [path if sets_it_back else [*path, str(self.at)]]

    @property
    def compares_first(self) -> bool:
        return self.undo is not None and self.undo.method in DESTRUCTIVE

    @property
    def is_confirmed(self) -> bool:
        """Whether the server has said that it was carried out.

        A 302 may as well lead to a login page as to the result.
        """
        return self.status == 303 or (self.status is not None and 200 <= self.status < 300)

    def heading(self) -> Iterable[str]:
        yield f"+ {self.method} {self.url} ({self.status or 'no reply'})"
        yield from (f"+   {line}" for line in self.body.splitlines() if not self.observed.salt)
        if self.why_not:
            yield f"No compensation. {self.why_not}"

    def describe(self, site: Site) -> Iterable[str]:
        yield from self.heading()
        if self.undo:
            yield f"Compensation: {self.undo.method} {shown(self.undo.url)}"
            yield from (f"    {line}" for line in shown(self.undo.body).splitlines())
        elif self.awaited and not self.why_not:
            yield f"Compensation, which needs the reply: {self.awaited}"

    def in_clear(self, site: Site) -> "RequestEffect | None":
        """Keep the compensating request, and of the bodies only digests. Those still show an edit."""
        if self.observed.salt:
            return self
        observed = self.observed.model_copy(update={"salt": site.key})
        if after := observed.after:
            body = after.body(site.recorder) or b""
            mask = edits.masked(body, site.key)
            observed.masked_after = (mask if len(mask) < _LARGEST_MASK else edits.masked(body, site.key, True)).decode()
            observed.after = StoredBody(content_type=after.content_type)
        sent = edits.masked(as_bytes(self.body), site.key).decode()
        return self.model_copy(update={"url": self.url.partition("?")[0], "body": sent, "observed": observed})

    def older_mark(self, site: Site) -> Path:
        """The file that exists once a repeat has shown that this request only replayed one from before the run."""
        name = hashlib.sha256(repr((self.method, self.url, self.at)).encode()).hexdigest()[:32]
        return site.recorder.folder / "effects" / f"http-older-{name}"

    def check(self, site: Site) -> Sequence[str]:
        if self.older_mark(site).exists():
            return [_OLDER]
        previewed: dict[str | None, list[str]] = {}
        if site.preview:
            previewed = site.preview.shared("http", lambda: nullcontext({}))
        if self._is_repeat(site, [*self._compensated(site), *previewed.get(self.operation, [])]):
            return [_REPEAT]
        request = prepare(site.recorder, undo := self._undo())
        comparison = self._deletion(site) if undo.method == "DELETE" else self._comparison(site)
        will = f"Send {undo}{comparison.preview() if comparison else ''}"
        if self.operation:
            previewed.setdefault(self.operation, []).append(self._identity(site))
        previewed_writes(site).append(str(request.url).partition("?")[0])
        return [will]

    def revert(self, site: Site) -> str | None:
        if self.older_mark(site).exists():
            return _OLDER
        if self._is_repeat(site, self._compensated(site)):
            return _REPEAT
        note = self._deletion(site).carry_out() if self._undo().method == "DELETE" else self._compensate(site)
        if self.operation:
            done = read_json(self._record(site)) or {}
            write_json(self._record(site), {**done, self._identity(site): time.time()})
        return note

    def _compensate(self, site: Site) -> str | None:
        if (comparison := self._comparison(site)) and (now := comparison.read()[0]) is not None:
            comparison.check(now)
        response = send_once(site, undo := self._undo(), self._key(site))
        if not response.is_success:
            caveat = "" if self.is_confirmed else " The request itself may never have been carried out."
            raise Stuck(f"{refused(undo, response)}{caveat}")
        if comparison:
            write_json(site.folder / "overwritten", True)
        is_queued = response.status_code == 202
        return f"{undo} was accepted, and the server will carry it out later." if is_queued else None

    def _comparison(self, site: Site) -> ResourceComparison | None:
        """The comparison before a PUT or a PATCH, if it knows what to find and has not been carried out yet."""
        recreates = (self.method, self._undo().method) == ("DELETE", "PUT") and self.is_confirmed
        knows_what_to_find = self.observed.after or recreates
        if not knows_what_to_find or (site.folder / "overwritten").exists():
            return None
        return ResourceComparison(site, self._undo(), self.observed, as_bytes(self.body))

    def _deletion(self, site: Site) -> Deletion:
        has_landed = self.is_confirmed and (self.status != 202 or self.observed.after is not None)
        return Deletion(site, self._undo(), self.observed, as_bytes(self.body), self._key(site), has_landed)

    def _key(self, site: Site) -> Key:
        text = self._identity(site)[:32] if self.operation and self.undo else site.key
        return Key(text, maybe_used=site.moves > 0 and not self.keys_recorded)

    def _undo(self) -> StoredRequest:
        if self.undo is None:
            reply = f"It got {self.status}" if self.status else "Its reply was lost"
            raise Stuck(f"{reply}, so it may have been carried out. Its compensation needs the reply: {self.awaited}")
        return self.undo

    def _identity(self, site: Site) -> str:
        """A digest of its compensation.

        It is the same for its repeats, each of which has put its own key for `{key}`.
        """
        undo = self._undo()
        named = repr((self.operation, undo.method, undo.url, undo.body)).replace(site.key, "{key}")
        return hashlib.sha256(named.encode()).hexdigest()

    def _is_repeat(self, site: Site, compensated: Sequence[str]) -> bool:
        return self._identity(site) in compensated if self.undo else bool(compensated)

    def _compensated(self, site: Site) -> list[str]:
        """The compensations of its repeats that were sent after it."""
        done = read_json(self._record(site)) if self.operation else None
        return [identity for identity, at in (done or {}).items() if at > self.at]

    def _record(self, site: Site) -> Path:
        return site.recorder.folder / "effects" / f"http-{self.operation}"
