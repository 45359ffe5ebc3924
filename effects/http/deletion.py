"""A compensation that is a DELETE: compare first, and call the resource gone only if that has been seen."""

import hashlib
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import httpx
from pydantic import BaseModel

from takeback.contract.text import REDACTED, some
from takeback.effects.effect import Stuck
from takeback.effects.http import edits
from takeback.effects.http.idempotency import KEY_HEADER, Key, send_once
from takeback.effects.http.kept import Kept, foreseen_bodies, parsed
from takeback.effects.http.sealing import unseal
from takeback.effects.http.sending import GONE, Call, credentials_of, fetch, refused, settings_of, status_of
from takeback.effects.site import Site
from takeback.store.durable import write_file

IF_HANDLED = "If you have made sure yourself, take the run over and hand it back with this ticked as handled."
_FORCE = "--force deletes it regardless."


class Observed(BaseModel):
    """What was read around a request, at the address that its compensation deletes."""

    existed: bool = False
    """Before the request, and not by the run's doing."""
    after: Kept | None = None
    listed: bool = False
    """The collection above it could be read too, so losing the right to it shows there."""
    ignore: Sequence[str] = ()


def reading(undo: Call) -> Call:
    """The GET for what a DELETE removes, with the same credentials."""
    headers = {
        name: value
        for name, value in undo.headers.items()
        if not name.startswith(("content-", "if-")) and not KEY_HEADER.fullmatch(name)
    }
    return Call(method="GET", url=undo.url, headers={**headers, "cache-control": "no-cache"})


def listing(undo: Call) -> Call:
    path, mark, query = undo.url.partition("?")
    above = path.rstrip("/").rpartition("/")[0] if path.rstrip("/").count("/") > 2 else path
    return reading(undo).model_copy(update={"url": above + mark + query})


def shows_resource(undo: Call, response: httpx.Response, body: bytes, sent_type: str | None) -> bool:
    """Not a site's page for any address, nor the whole collection of which a query or a body names one member."""
    is_page = "html" in response.headers.get("content-type", "") and "html" not in (sent_type or "")
    is_collection = undo.body or ("?" in undo.url and isinstance(parsed(body), list))
    return response.status_code == 200 and not is_page and not is_collection


def deleted_mark(site: Site, undo: Call) -> Path:
    """It exists once a compensation of this run has deleted that resource."""
    name = hashlib.sha256(repr((undo.url, undo.body)).encode()).hexdigest()[:32]
    return site.ledger.folder / "effects" / f"http-deleted-{name}"


def foreseen_writes(site: Site) -> list[str]:
    """The addresses that the checks before this one would have changed, in ways that only the server knows."""
    return site.rehearsal.shared("http.writes", lambda: nullcontext([])) if site.rehearsal else []


@dataclass(frozen=True)
class Deletion:
    site: Site
    undo: Call
    key: Key
    observed: Observed
    sent: bytes
    """The request's body, as it is shown."""
    confirmed: bool
    """The server said that it had carried the request out."""

    def foresee(self) -> str:
        will, url, bodies = f"Send {self.undo}, which deletes it for good", self._url, foreseen_bodies(self.site)
        self._check_not_older()
        if any(f"{each}/".startswith(f"{url.partition('?')[0]}/") for each in foreseen_writes(self.site)):
            return f"{will}, unless it is then not as the request left it"
        now = bodies[url] if url in bodies else self._read(patient=False)[0]
        if now is None:
            return f"{will}, as it is now, if it is there"
        return will + (". A later change is lost for good" if self._compare(now, patient=False) else "")

    def carry_out(self) -> str | None:
        self._check_not_older()
        now, tag = self._read()
        if now is not None:
            if self._marked.exists():
                return None
            self._compare(now)
            write_file(self._was_read, b"")
        response = self._delete(now, tag)
        if response.status_code in GONE:
            self._check_gone(response, now)
            return "It was gone already."
        if not response.is_success:
            raise refused(self.undo, response)
        if not self._has_landed:
            self._check_something_was_deleted()
        write_file(self.site.folder / "deleted", b"")
        write_file(deleted_mark(self.site, self.undo), b"")
        if now is not None:
            self._await_change(now, response)
        elif response.status_code == 202:
            return f"{self.undo} was accepted, and the server will carry it out later."
        return None

    @property
    def _url(self) -> str:
        return unseal(self.site.ledger.vault, self.undo.url)

    @property
    def _place(self) -> str:
        return str(self.undo).partition(" ")[2]

    @property
    def _was_read(self) -> Path:
        """A revert has found the resource there."""
        return self.site.folder / "read"

    @property
    def _has_landed(self) -> bool:
        return self.confirmed or self._was_read.exists() or (self.site.folder / "deleted").exists()

    @property
    def _marked(self) -> Path:
        """The server keeps what is deleted, and has been seen to mark it so."""
        return self.site.folder / "marked"

    def _read(self, patient: bool = True) -> tuple[bytes | None, str | None]:
        """The body and its ETag. There is no body if it is gone, or has never been readable."""
        after, call = self.observed.after, reading(self.undo)
        must_compare = after is not None and not self.site.force
        try:
            response = fetch(self.site.ledger, call, patient and must_compare)
        except Stuck:
            if must_compare:
                raise
            return None, None
        if shows_resource(self.undo, response, response.content, after.content_type if after else None):
            return response.content, response.headers.get("etag")
        if must_compare and response.status_code not in GONE:
            raise refused(call, response, "It cannot be compared with what is there now:")
        return None, None

    def _check_not_older(self) -> None:
        if self.observed.existed and not self.site.force:
            raise Stuck(f"{self._place} was there before the request, so it is not the run's to delete. {_FORCE}")

    def _compare(self, now: bytes, patient: bool = True) -> bool:
        """Whether it has been edited, which only force lets pass."""
        edited = self._edits(now)
        if edited and (again := self._read(patient)[0]) is not None:
            edited -= edits.changed_fields(now, again) - {()}  # They change at every read.
        if edited and not self.site.force:
            hint = "" if () in edited else " If the server sets those itself, list them in `ignore`."
            where = some(edits.names_of(edited))
            raise Stuck(f"{self._place} has been changed since, in {where}, so it is left.{hint} {_FORCE}")
        return bool(edited)

    def _edits(self, now: bytes) -> set[edits.Field]:
        if self.observed.after:
            changed = edits.changed_fields(self.observed.after.body(self.site.ledger) or b"", now)
        else:
            hidden = edits.changed_fields(self.sent, self.sent.replace(REDACTED.encode(), b""))
            changed = edits.contradicted_fields(self.sent, now) - hidden
        return edits.edits_among(changed, self.sent, self._ignored)

    @property
    def _ignored(self) -> list[str]:
        return [*self.observed.ignore, *edits.Stamps(self.site.ledger.home, self._url).names()]

    def _delete(self, now: bytes | None, tag: str | None) -> httpx.Response:
        if now is not None and tag and not tag.startswith("W/") and not self.site.force:
            headers = {"if-match": tag.replace("$", "$$"), **self.undo.headers}
            response = send_once(self.site, self.undo.model_copy(update={"headers": headers}), self.key)
            if response.status_code not in (400, 412, 501):
                return response
            # Either it was edited just now, or its ETag is volatile, or the server takes no conditions.
            if (again := self._read()[0]) is not None:
                self._compare(again)
        return send_once(self.site, self.undo, self.key)

    def _check_gone(self, response: httpx.Response, now: bytes | None) -> None:
        got = f"Its compensation, {self.undo}, got {status_of(response)}"
        if now is not None and self._read()[0] is not None:
            raise Stuck(f"{got}, but it is still there. Its credentials may not be allowed to delete it.")
        if response.status_code == 410:
            return
        if not self._has_landed:
            raise Stuck(f"{got}. The request may still be carried out, so try again later. {IF_HANDLED}")
        if not (deleted_mark(self.site, self.undo).exists() or self._is_seen_missing(was_just_read=now is not None)):
            doubt = "which may mean a wrong address or a missing right, and not that it is gone"
            raise Stuck(f"{got}, {doubt}. {IF_HANDLED}")

    def _is_seen_missing(self, was_just_read: bool) -> bool:
        """These very credentials have read it before and find nothing now, though they still read its collection."""
        ledger = self.site.ledger
        is_renewed = any(ledger.vault.is_renewed(name) for name in credentials_of(self.undo))
        if not was_just_read and (is_renewed or not (self.observed.after or self._was_read.exists())):
            return False
        if fetch(ledger, reading(self.undo)).status_code not in GONE:
            return False
        return not self.observed.listed or fetch(ledger, listing(self.undo)).is_success

    def _check_something_was_deleted(self) -> None:
        """Some servers accept a DELETE of what is not there. One that refuses a second has carried out the first."""
        if send_once(self.site, self.undo, self.key.for_another(f"again {self.site.moves}")).status_code not in GONE:
            reason = f"{self.undo} is accepted also when nothing is there, and the request may still be carried out"
            raise Stuck(f"{reason}, so try again later. {IF_HANDLED}")

    def _await_change(self, before: bytes, response: httpx.Response) -> None:
        """It must be gone, or marked as deleted. A server may take a moment to show that."""
        settings = settings_of(self.site.ledger)
        for attempt in range(settings.max_attempts):
            if attempt:
                time.sleep(min(settings.backoff * 2 ** min(attempt - 1, 20), settings.max_wait / settings.max_attempts))
            if (now := self._read()[0]) is None:
                return
            if edits.edits_among(edits.changed_fields(before, now), self.sent, self._ignored):
                return write_file(self._marked, b"")
        raise Stuck(f"{self.undo} got {status_of(response)}, but it is still there, unchanged. Try again later.")
