"""Journaling one request around its sending. It does no I/O of its own, so that both kinds of client can drive it."""

import hashlib
import logging
import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

import httpx

from takeback.contract.policy_http import Template
from takeback.contract.text import clean, size_text
from takeback.effects.http import rules
from takeback.effects.http.filling import Filler, Reply, Unusable, body_of, carried, check_reusable
from takeback.effects.http.replaced import Kept, Replaced
from takeback.effects.http.requested import Requested
from takeback.effects.http.rules import Plan, Restore
from takeback.effects.http.sealing import Sealer, as_bytes, as_text
from takeback.effects.http.sending import GONE, Call, not_allowed, settings_of, status_of
from takeback.effects.ledger import Entry, Ledger
from takeback.store.blobs import Blobs

_NO_RULE = "No rule under [http] in the policy says how to undo it, and its caller gave no undo."
_NEVER_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError, httpx.UnsupportedProtocol)
_NOT_CARRIED_OUT = (300, 301, 304, 307, 308, 501, 505, 511)
_SHOWN_BYTES = 2000
_SEARCHED_BYTES = 100_000


@dataclass(frozen=True)
class Send:
    request: httpx.Request
    read: int = 0
    """The most of the reply's body to read ahead. Its stream still gives all of it."""
    own: bool = False
    """Nobody else sees the reply, so it is closed."""


Steps = Generator[Send, Reply, httpx.Response]


class Recording:
    def __init__(self, ledger: Ledger, client: httpx.Client | httpx.AsyncClient, request: httpx.Request) -> None:
        self._ledger, self._client, self._request = ledger, client, request
        self._settings, self._site = settings_of(ledger), ledger.new_site()
        self._sealer = Sealer(ledger.vault, request)
        self._url = request.url.copy_with(userinfo=b"", fragment=None)
        self._filler: Filler | None = None

    def steps(self, by_network: bool) -> Steps:
        request = self._request
        plan = rules.given(request.extensions.get("undo"), request.method)
        plan = plan or rules.by_rule(self._ledger.settings("http").get("rules", ()), request)
        if plan and plan.how is None and not (plan.any_host and not_allowed(self._settings, request.url)):
            return (yield Send(request)).response
        effect = self._bare()
        try:
            effect = yield from self._planned(effect, plan, by_network)
        except Unusable as why:
            effect.why_not = str(why)
        entry = self._ledger.begin(effect, effect.summary, self._site)
        try:
            response = yield from self._sent(entry, effect)
        except BaseException as error:
            if isinstance(error, _NEVER_SENT) or _is_malformed(error):
                entry.nothing_changed()
            entry.end("unknown")
            raise
        if plan and effect.why_not and effect.status:
            logging.getLogger("takeback").warning("%s", clean(f"{effect.summary} is irreversible. {effect.why_not}"))
        return response

    def _bare(self) -> Requested:
        request, body = self._request, body_of(self._request)
        if body is None or b"\0" in body:
            text = "(a stream)" if body is None else f"({size_text(len(body))} of binary data)"
        else:
            text = self._sealer.hide(body[:_SEARCHED_BYTES].decode(errors="replace"))
            text = text if len(text) <= _SHOWN_BYTES else f"{text[:_SHOWN_BYTES]}… ({size_text(len(body))})"
        effect = Requested(method=request.method, url=self._sealer.hide(str(self._url), True), body=text)
        if key := request.headers.get("idempotency-key"):
            effect.operation = hashlib.sha256(
                f"{request.method} {self._url} {key}".encode() + (body or b"")
            ).hexdigest()
            effect.at = time.time()
        return effect

    def _planned(self, effect: Requested, plan: Plan | None, by_network: bool) -> Generator[Send, Reply, Requested]:
        if plan is None:
            raise Unusable(_NO_RULE)
        if not by_network:
            raise Unusable(
                "It went to a Unix socket or an application in this process, where the worker cannot follow."
            )
        if plan.any_host or isinstance(plan.how, Restore):
            self._check_allowed(self._url)
        if isinstance(plan.how, Restore):
            return (yield from self._read_before(effect, plan.how))
        assert isinstance(plan.how, Template)
        filler = Filler(plan.how, plan, self._request, self._client, self._sealer, self._site.key)
        self._check_allowed(filler.destination())
        filler.inherited(filler.destination())
        if any(name.startswith("response.") for name in plan.how.placeholders()):
            effect.awaited = f"{plan.how.method} {self._sealer.hide(plan.how.url, True)}"
            effect.awaited += f" with {{{'}, {'.join(plan.how.placeholders())}}}"
        elif plan.status:
            effect.awaited = f"it is right only after {' or '.join(map(str, plan.status))}"
        else:
            effect.undo = self._filled(filler)
        self._filler = filler
        return effect

    def _sent(self, entry: Entry, effect: Requested) -> Steps:
        wanted = self._filler.template.placeholders() if self._filler else []
        needs_body = any(name.startswith("response.") and not name.startswith("response.headers.") for name in wanted)
        reply = yield Send(self._request, self._settings.max_body_size if needs_body else 0)
        response = reply.response
        if response.is_client_error or response.status_code in _NOT_CARRIED_OUT:
            entry.nothing_changed()
            return response
        effect.status = response.status_code
        # A 302 may as well lead to a login page as to the result.
        if not response.is_success and response.status_code != 303:
            entry.end("unknown", effect)
            return response
        try:
            if isinstance(effect, Replaced):
                yield from self._read_after(effect, response)
            elif self._filler and effect.awaited:
                if (statuses := self._filler.plan.status) and response.status_code not in statuses:
                    raise Unusable(f"It got {status_of(response)}, which is not in its rule's status.")
                self._filler.reply = reply
                effect.undo, effect.awaited = self._filled(self._filler), None
        except Unusable as why:
            effect.why_not = str(why)
        entry.end("ok", effect)
        return response

    def _filled(self, filler: Filler) -> Call:
        try:
            self._check_allowed(filler.url())
            return filler.call()
        except (httpx.InvalidURL, ValueError):
            raise Unusable("The values for its compensation do not make a valid request.") from None

    def _check_allowed(self, url: httpx.URL) -> None:
        if why := not_allowed(self._settings, url):
            raise Unusable(why)

    def _read_before(self, effect: Requested, restore: Restore) -> Generator[Send, Reply, Replaced]:
        self._ledger.check_gate()
        check_reusable(headers := self._reading_headers())
        before = yield from self._read()
        body = body_of(self._request)
        fields: dict[str, Any] = {**dict(effect), "body": "", "before": before, "ignore": list(restore.ignore)}
        if self._request.method == "DELETE":
            fields["sent"] = Kept()
        elif body is not None and len(body) <= self._settings.max_body_size:
            fields["sent"] = self._keep(body, None)
        sealed = {name: self._sealer.header(name, value) for name, value in headers.items()}
        return Replaced(**fields, read=Call(method="GET", url=self._sealer.seal(str(self._url), "url"), headers=sealed))

    def _read_after(self, effect: Replaced, response: httpx.Response) -> Generator[Send, Reply, None]:
        if response.status_code == 202:
            raise Unusable("The server will carry it out later, so what it leaves cannot be read.")
        try:
            effect.after = yield from self._read()
        except Unusable:
            return  # What was sent is compared instead.
        if effect.after.blob is None and effect.method != "DELETE":
            raise Unusable("What it wrote cannot be read back from the same address.")
        if effect.before.blob is None and effect.after.blob is None:
            raise Unusable("What it deleted could not be read from the same address.")

    def _reading_headers(self) -> dict[str, str]:
        return {**carried(self._request), "cache-control": "no-cache"}

    def _read(self) -> Generator[Send, Reply, Kept]:
        headers = [(name.encode(), as_bytes(value)) for name, value in self._reading_headers().items()]
        extensions = {name: value for name, value in self._request.extensions.items() if name != "undo"}
        request = httpx.Request("GET", self._url, headers=headers, extensions=extensions)
        try:
            reply = yield Send(request, self._settings.max_body_size, own=True)
        except httpx.RequestError as error:
            raise Unusable(f"What it replaces could not be read first ({type(error).__name__}).") from None
        if reply.response.status_code in GONE:
            return Kept()
        if reply.response.status_code != 200:
            raise Unusable(f"What it replaces could not be read first: GET got {status_of(reply.response)}.")
        if reply.body is None:
            limit = size_text(self._settings.max_body_size)
            raise Unusable(f"What it replaces could not be kept. The limit is {limit} (max_body_size, under [http]).")
        return self._keep(reply.body, reply.response.headers.get("content-type"))

    def _keep(self, body: bytes, content_type: str | None) -> Kept:
        with Blobs(self._ledger.home) as blobs:
            digest = blobs.put(as_bytes(self._sealer.seal(as_text(body))), verify=True)
            blobs.commit()
        return Kept(blob=digest.hex(), content_type=content_type)


def _is_malformed(error: BaseException) -> bool:
    """The head of a request is checked before any of it is sent."""
    return isinstance(error, httpx.LocalProtocolError) and str(error).startswith("Illegal ")
