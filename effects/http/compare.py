"""Reading what a compensation is about to delete or overwrite, so that it spares what someone has edited since."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import httpx
from pydantic import BaseModel

from takeback.contract.text import REDACTED, some
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck
from takeback.effects.http import edits
from takeback.effects.http.idempotency import KEY_HEADER
from takeback.effects.http.redaction import as_bytes, unredact
from takeback.effects.http.sending import GONE, StoredRequest, fetch, refused
from takeback.effects.http.stored_body import StoredBody, parsed, previewed_bodies

DESTRUCTIVE = ("DELETE", "PUT", "PATCH")
"""Their address names the resource, so a GET of it shows what they would destroy."""


class Observed(BaseModel):
    """What was read around a request, at the address of its compensation."""

    existed: bool = False
    """Before the request, and not by the run's doing."""
    after: StoredBody | None = None
    listed: bool = False
    """The collection above it could be read too, so losing the right to it shows there."""
    ignore: Sequence[str] = ()
    salt: str | None = None
    """If it is set, the request's body is masked with it, and `after` has no blob."""
    masked_after: str | None = None


def reading(undo: StoredRequest) -> StoredRequest:
    """The GET of a compensation's address, with the same credentials."""
    headers = {
        name: value
        for name, value in undo.headers.items()
        if not name.startswith(("content-", "if-")) and not KEY_HEADER.fullmatch(name)
    }
    return StoredRequest(method="GET", url=undo.url, headers={**headers, "cache-control": "no-cache"})


def shows_resource(undo: StoredRequest, response: httpx.Response, body: bytes, sent_type: str | None) -> bool:
    """Whether a reply shows the resource itself.

    A site's page for any address does not, nor the whole collection of which a query or a body names one member.
    """
    is_page = "html" in response.headers.get("content-type", "") and "html" not in (sent_type or "")
    is_list = isinstance(parsed(body), list) and not isinstance(parsed(undo.body), list)
    is_collection = (undo.body and undo.method == "DELETE") or (is_list and (undo.body or "?" in undo.url))
    return response.status_code == 200 and not is_page and not is_collection


def previewed_writes(site: Site) -> list[str]:
    """The addresses that this preview's earlier checks would have changed, in ways that only the server knows."""
    return site.preview.shared("http.writes", lambda: nullcontext([])) if site.preview else []


@dataclass(frozen=True)
class ResourceComparison:
    site: Site
    undo: StoredRequest
    observed: Observed
    sent: bytes
    """The request's body, as it is shown."""

    @property
    def place(self) -> str:
        return str(self.undo).partition(" ")[2]

    def preview(self) -> str:
        """Compare, and return the end of the preview's line."""
        url = self._url
        bodies = previewed_bodies(self.site)
        if any(f"{each}/".startswith(f"{url.partition('?')[0]}/") for each in previewed_writes(self.site)):
            return ", unless it is then not as the request left it"
        now = bodies[url] if url in bodies else self.read(retry=False)[0]
        if now is None:
            return ", as it is now, if it is there" if self.undo.method == "DELETE" else ""
        return ". A later change is lost for good" if self.check(now, retry=False) else ""

    def read(self, retry: bool = True) -> tuple[bytes | None, str | None]:
        """Fetch the resource's body and its ETag. There is no body if it is gone, or has never been readable."""
        after = self.observed.after
        call = reading(self.undo)
        must_compare = after is not None and not self.site.force
        try:
            response = fetch(self.site.recorder, call, retry and must_compare)
        except Stuck:
            if must_compare:
                raise
            return None, None
        if shows_resource(self.undo, response, response.content, after.content_type if after else None):
            return response.content, response.headers.get("etag")
        if must_compare and response.status_code not in GONE:
            raise refused(call, response, "It cannot be compared with what is there now:")
        return None, None

    def check(self, now: bytes, retry: bool = True) -> bool:
        """Return whether the compensation would destroy an edit. If so it raises `Stuck`, unless it is forced."""
        edited = self.edits_among(self._at_stake(self._changed(now), now))
        if edited and (again := self.read(retry)[0]) is not None:
            # What changes at every read is no edit, but what the request set may be under someone's hands right now.
            edited -= edits.changed_fields(now, again) - {(), *edits.fields_of(self.sent)}
        if edited and not self.site.force:
            hint = "" if () in edited else " If the server sets those itself, list them in `ignore`."
            changed = f"{self.place} has been changed since, in {some(edits.names_of(edited))}, so it is left."
            raise Stuck(f"{changed}{hint} --force sends the {self.undo.method} regardless.")
        return bool(edited)

    def edits_among(self, changed: set[edits.Field]) -> set[edits.Field]:
        stamps = edits.stamps_of(self.site.recorder, self._url).read()
        return edits.edits_among(changed, self.sent, [*self.observed.ignore, *stamps])

    @property
    def _url(self) -> str:
        return unredact(self.site.recorder.vault, self.undo.url)

    def _changed(self, now: bytes) -> set[edits.Field]:
        observed = self.observed
        if observed.salt:
            is_whole = observed.masked_after is not None and not observed.masked_after.startswith("{")
            now = edits.masked(now, observed.salt, is_whole)
        if observed.masked_after is not None:
            return edits.changed_fields(observed.masked_after.encode(), now)
        if self.observed.after:
            return edits.changed_fields(self.observed.after.body(self.site.recorder) or b"", now)
        if self.undo.method == "PUT":  # The request deleted it, so whatever is there is someone's new work.
            return edits.fields_of(now)
        hidden = edits.changed_fields(self.sent, self.sent.replace(REDACTED.encode(), b""))
        return edits.contradicted_fields(self.sent, now) - hidden

    def _at_stake(self, changed: set[edits.Field], now: bytes) -> set[edits.Field]:
        """The changed fields that the compensation would overwrite.

        A PUT replaces every field and a PATCH those that it names, but what they would set anyway is not lost.
        """
        if self.undo.method == "DELETE":
            return changed
        body = as_bytes(unredact(self.site.recorder.vault, self.undo.body))
        if "x-www-form-urlencoded" in self.undo.headers.get("content-type", ""):
            form = httpx.QueryParams(body.decode(errors="replace"))
            return {
                field for field in changed & {(name,) for name in form} if edits.text_at(now, field) != form[field[0]]
            }
        if self.undo.method == "PATCH":
            return changed & edits.contradicted_fields(body, now)
        return changed & edits.changed_fields(body, now)
