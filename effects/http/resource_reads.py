"""Reading a resource around a request whose compensation deletes or overwrites it.

If they fail, the request still goes on.
"""

import hashlib
from collections.abc import Generator

import httpx

from takeback.contract.errors import TakebackError
from takeback.effects.base.context import Site
from takeback.effects.base.effect import Stuck
from takeback.effects.http.compare import reading, shows_resource
from takeback.effects.http.delete_compensation import deleted_mark, listing
from takeback.effects.http.redaction import RequestRedactor
from takeback.effects.http.replayed_replies import earlier_requests
from takeback.effects.http.request_effect import RequestEffect
from takeback.effects.http.send_protocol import NoReply, Send
from takeback.effects.http.sending import StoredRequest, credentials_of, prepare, settings_of
from takeback.effects.http.stored_body import StoredBody
from takeback.effects.http.templates import HttpReply
from takeback.store.system.atomic_files import read_hint, write_json


class ResourceReader:
    def __init__(self, site: Site, redactor: RequestRedactor, request: httpx.Request) -> None:
        self._site = site
        self._recorder = site.recorder
        self._redactor = redactor
        self._request = request

    def finds_older(self, undo: StoredRequest) -> Generator[Send, HttpReply, bool]:
        """Whether what it would delete is there already, and no earlier request of the run has made it."""
        # What is posted to and deleted at one address, such as a lock, can be read in either state.
        is_switch = self._request.method == "POST" and httpx.URL(undo.url).path == self._request.url.path
        if undo.method != "DELETE" or is_switch:
            return False
        self._recorder.check_gate()
        if (yield from self._resource(undo)) is None:
            return False
        own = (each for each in earlier_requests(self._site) if each.undo and not each.observed.existed)
        return deleted_mark(self._site, undo).exists() or not any(
            each.undo and each.undo.url == undo.url for each in own
        )

    def read_after(self, effect: RequestEffect, undo: StoredRequest) -> Generator[Send, HttpReply, None]:
        if found := (yield from self._resource(undo)):
            effect.observed.after = StoredBody.of(self._recorder, self._redactor, *found)
            if undo.method == "DELETE" and credentials_of(undo):
                effect.observed.listed = yield from self._can_read(listing(undo))

    def _resource(self, undo: StoredRequest) -> Generator[Send, HttpReply, tuple[bytes, str | None] | None]:
        """Read the resource's body and its content type."""
        reply = yield from self._get(reading(undo), settings_of(self._recorder).max_body_size)
        sent_type = self._request.headers.get("content-type")
        if reply and reply.body is not None and shows_resource(undo, reply.response, reply.body, sent_type):
            return reply.body, reply.response.headers.get("content-type")
        return None

    def _can_read(self, collection: StoredRequest) -> Generator[Send, HttpReply, bool]:
        """Whether the collection can be read. It is asked once in a run, since a list may be costly."""
        name = hashlib.sha256(collection.model_dump_json().encode()).hexdigest()[:32]
        known = read_hint(path := self._recorder.folder / "effects" / f"http-listed-{name}")
        if known is None and (reply := (yield from self._get(collection, 0))):
            write_json(path, known := reply.response.is_success, durable=False)
        return bool(known)

    def _get(self, call: StoredRequest, read: int) -> Generator[Send, HttpReply, HttpReply | None]:
        try:
            return (yield Send(prepare(self._recorder, call), read, own=True))
        except (NoReply, Stuck, TakebackError):
            return None
