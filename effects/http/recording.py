"""Journaling one request around its sending. It does no I/O of its own, so that any client can drive it."""

import hashlib
import logging
import time
from collections.abc import Generator
from typing import Any

import httpx

from takeback.contract.policy.http import Template
from takeback.contract.text import clean, size_text
from takeback.effects.base.recorder import EffectRecorder, OpenEffect
from takeback.effects.http import replayed_replies, rules
from takeback.effects.http.compare import DESTRUCTIVE
from takeback.effects.http.idempotency import KEY_HEADER, is_replayed
from takeback.effects.http.redaction import RequestRedactor, as_bytes
from takeback.effects.http.request_effect import RequestEffect
from takeback.effects.http.resource_reads import ResourceReader
from takeback.effects.http.restore_effect import RestoreEffect
from takeback.effects.http.rules import CompensationPlan, Restore
from takeback.effects.http.send_protocol import NeverSent, NoReply, Send, Sends
from takeback.effects.http.sending import GONE, StoredRequest, not_allowed, settings_of, status_of
from takeback.effects.http.stored_body import StoredBody
from takeback.effects.http.templates import (
    ClientDefaults,
    HttpReply,
    TemplateFiller,
    Unusable,
    body_of,
    carried,
    check_reusable,
)

_NO_RULE = "No rule under [http] in the policy says how to undo it, and its caller gave no undo."
_WHOSE_REPLAY = (
    "The server replayed an earlier reply to its idempotency key. That may be older than the run, "
    "or belong to a try that the client's own transport repeated."
)
_NOT_CARRIED_OUT = (300, 301, 304, 307, 308, 501, 505, 511)
_SHOWN_BYTES = 2000
_SEARCHED_BYTES = 100_000


class Recording:
    def __init__(self, recorder: EffectRecorder, client: ClientDefaults, request: httpx.Request) -> None:
        self._recorder, self._client, self._request = recorder, client, request
        self._settings = settings_of(recorder)
        self._site = recorder.new_site()
        self._redactor = RequestRedactor(recorder.vault, request)
        self._url = request.url.copy_with(userinfo=b"", fragment=None)
        self._filler: TemplateFiller | None = None
        self._reader = ResourceReader(self._site, self._redactor, request)

    def sends(self, by_network: bool, may_retry: bool) -> Sends:
        """Journal the request, and yield each request that the client is to send for that.

        Give `may_retry` if the transport below may send a request again unseen.
        """
        request = self._request
        plan = rules.given(request.extensions.get("undo"), request.method)
        plan = plan or rules.by_rule(self._recorder.settings("http").get("rules", ()), request)
        only_reads = plan and plan.how is None and not (plan.any_host and not_allowed(self._settings, request.url))
        if only_reads:
            yield Send(request)
            return
        effect = self._bare()
        try:
            effect = yield from self._planned(effect, plan, by_network)
        except Unusable as why:
            effect.why_not = str(why)
        entry = self._recorder.begin(effect, effect.summary, self._site)
        try:
            yield from self._sent(entry, effect, may_retry)
        except BaseException as error:
            if isinstance(error, NeverSent):
                entry.nothing_changed()
            entry.end("unknown")
            raise
        if plan and effect.why_not and effect.status:
            logging.getLogger("takeback").warning("%s", clean(f"{effect.summary} is irreversible. {effect.why_not}"))

    def _bare(self) -> RequestEffect:
        request = self._request
        body = body_of(self._request)
        if body is None or b"\0" in body:
            text = "(a stream)" if body is None else f"({size_text(len(body))} of binary data)"
        else:
            text = self._redactor.hide(body[:_SEARCHED_BYTES].decode(errors="replace"))
            text = text if len(text) <= _SHOWN_BYTES else f"{text[:_SHOWN_BYTES]}… ({size_text(len(body))})"
        effect = RequestEffect(method=request.method, url=self._redactor.hide(str(self._url), True), body=text)
        effect.at = time.time()
        effect.keys_recorded = True
        if key := next((value for name, value in request.headers.items() if KEY_HEADER.fullmatch(name)), None):
            named = f"{request.method} {self._url} {key}".encode()
            effect.key_digest = hashlib.sha256(named).hexdigest()
            effect.operation = hashlib.sha256(named + (body or b"")).hexdigest()
        return effect

    def _planned(
        self, effect: RequestEffect, plan: CompensationPlan | None, by_network: bool
    ) -> Generator[Send, HttpReply, RequestEffect]:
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
        filler = TemplateFiller(plan.how, plan, self._request, self._client, self._redactor, self._site.key)
        self._check_allowed(filler.destination())
        filler.inherited(filler.destination())
        if not self._recorder.vault.keeps_credentials:
            self._recorder.check_travels(filler.credentials(), filler.needs_secret_of_reply)
        if any(name.startswith("response.") for name in plan.how.placeholders()):
            effect.awaited = f"{plan.how.method} {self._redactor.hide(plan.how.url, True)}"
            effect.awaited += f" with {{{'}, {'.join(plan.how.placeholders())}}}"
        elif plan.status:
            effect.awaited = f"it is right only after {' or '.join(map(str, plan.status))}"
        else:
            effect.undo = self._filled(filler)
            effect.observed.existed = yield from self._reader.finds_older(effect.undo)
        effect.observed.ignore = list(plan.ignore)
        self._filler = filler
        return effect

    def _sent(self, entry: OpenEffect, effect: RequestEffect, may_retry: bool) -> Sends:
        wanted = self._filler.template.placeholders() if self._filler else []
        needs_body = any(name.startswith("response.") and not name.startswith("response.headers.") for name in wanted)
        needs_body |= bool(self._filler and effect.operation)  # A replay may say how old it is.
        reply = yield Send(self._request, self._settings.max_body_size if needs_body else 0)
        response = reply.response
        if response.is_client_error or response.status_code in _NOT_CARRIED_OUT:
            entry.nothing_changed()
            return
        effect.status = response.status_code
        if is_replayed(response) and not self._adopt_replay(effect, reply, may_retry):
            entry.nothing_changed("ok" if effect.is_confirmed else "failed")
            return
        if not effect.is_confirmed:
            entry.end("unknown", effect)
            return
        try:
            if isinstance(effect, RestoreEffect):
                yield from self._read_after(effect, response)
            elif self._filler and effect.awaited and not effect.why_not:
                if (statuses := self._filler.plan.status) and response.status_code not in statuses:
                    raise Unusable(f"It got {status_of(response)}, which is not in its rule's status.")
                self._filler.reply = reply
                effect.undo = self._filled(self._filler)
                effect.awaited = None
        except Unusable as why:
            effect.why_not = str(why)
        if effect.undo and effect.undo.method in DESTRUCTIVE and not effect.why_not:
            entry.revise(effect)  # The reply must not be lost to a crash in the reads.
            yield from self._reader.read_after(effect, effect.undo)
        entry.end("ok", effect)

    def _adopt_replay(self, effect: RequestEffect, reply: HttpReply, may_retry: bool) -> bool:
        """Decide whether a replayed reply stands for something that this action has to take back."""
        tries = replayed_replies.tries_before(self._site, effect)
        # With no key in a header, two compensations could not be told to be one.
        if any((each.is_confirmed and not each.why_not) or (each.undo and not each.operation) for each in tries):
            return False
        if replayed_replies.predates(reply, tries[0] if tries else effect):
            replayed_replies.disown(self._site, tries)
            return False
        if tries:  # Their replies went missing, and this is the one that they had.
            effect.operation = tries[0].operation
        elif may_retry:
            effect.why_not = _WHOSE_REPLAY
        return bool(tries) or may_retry

    def _filled(self, filler: TemplateFiller) -> StoredRequest:
        try:
            self._check_allowed(filler.url())
            return filler.call()
        except (httpx.InvalidURL, ValueError):
            raise Unusable("The values for its compensation do not make a valid request.") from None

    def _check_allowed(self, url: httpx.URL) -> None:
        if why := not_allowed(self._settings, url):
            raise Unusable(why)

    def _read_before(self, effect: RequestEffect, restore: Restore) -> Generator[Send, HttpReply, RestoreEffect]:
        self._recorder.check_gate()
        check_reusable(headers := self._reading_headers())
        before = yield from self._read()
        body = body_of(self._request)
        fields: dict[str, Any] = {**dict(effect), "body": "", "before": before, "ignore": list(restore.ignore)}
        if self._request.method == "DELETE":
            fields["sent"] = StoredBody()
        elif body is not None and len(body) <= self._settings.max_body_size:
            fields["sent"] = self._keep(body, None)
        redacted = {name: self._redactor.header(name, value) for name, value in headers.items()}
        return RestoreEffect(
            **fields,
            read=StoredRequest(method="GET", url=self._redactor.redact(str(self._url), "url"), headers=redacted),
        )

    def _read_after(self, effect: RestoreEffect, response: httpx.Response) -> Generator[Send, HttpReply, None]:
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

    def _read(self) -> Generator[Send, HttpReply, StoredBody]:
        headers = [(name.encode(), as_bytes(value)) for name, value in self._reading_headers().items()]
        request = httpx.Request("GET", self._url, headers=headers)
        try:
            reply = yield Send(request, self._settings.max_body_size, own=True)
        except NoReply as error:
            raise Unusable(f"What it replaces could not be read first ({error}).") from None
        if reply.response.status_code in GONE:
            return StoredBody()
        if reply.response.status_code != 200:
            raise Unusable(f"What it replaces could not be read first: GET got {status_of(reply.response)}.")
        if reply.body is None:
            limit = size_text(self._settings.max_body_size)
            raise Unusable(f"What it replaces could not be kept. The limit is {limit} (max_body_size, under [http]).")
        return self._keep(reply.body, reply.response.headers.get("content-type"))

    def _keep(self, body: bytes, content_type: str | None) -> StoredBody:
        return StoredBody.of(self._recorder, self._redactor, body, content_type)
