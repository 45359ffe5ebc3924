"""Tracking a session of requests, in its adapters."""

import ssl
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import httpx
import requests
import urllib3
from requests.adapters import BaseAdapter, HTTPAdapter
from requests.cookies import extract_cookies_to_jar
from requests.utils import resolve_proxies

from takeback.effects.base.recorder import EffectRecorder
from takeback.effects.http.clients import urllib3_retries
from takeback.effects.http.clients.attempt import Attempt, head_of, recorder_for, request_of
from takeback.effects.http.clients.urllib3_bodies import read_ahead
from takeback.effects.http.send_protocol import Send
from takeback.effects.http.templates import ClientDefaults, HttpReply

_READ_TO_FREE_A_CONNECTION = 1_000_000


def track(session: requests.Session) -> None:
    if not isinstance(getattr(session.get_adapter, "__self__", None), _Tracker):
        tracker = _Tracker(session)
        vars(session).update(get_adapter=tracker.get_adapter, request=tracker.request)


class _Tracker:
    def __init__(self, session: requests.Session) -> None:
        self.session = session
        self._replaced = {name: vars(session).get(name) for name in ("get_adapter", "request")}

    def original(self, name: str) -> Any:
        """The session's own method. It is looked up each time, because mocks and tracing patch the class."""
        return self._replaced[name] or getattr(type(self.session), name).__get__(self.session)

    def get_adapter(self, url: str) -> "_Adapter":
        return _Adapter(self, self.original("get_adapter")(url))

    def request(self, *args: Any, extensions: Mapping[str, Any] | None = None, **options: Any) -> Any:
        """The session's `request`, which also takes httpx's `extensions`."""
        if extensions:
            hooks = (options.get("hooks") or {}).get("response") or self.session.hooks.get("response") or []
            undo = _CallersUndo(extensions.get("undo"))
            options["hooks"] = {"response": [*([hooks] if callable(hooks) else hooks), undo]}
        return self.original("request")(*args, **options)


class _CallersUndo:
    """A hook that does nothing. Only its hooks stay with a request through redirects and auth flows."""

    def __init__(self, undo: object) -> None:
        self.undo = undo

    def __call__(self, *_: object, **__: object) -> None:
        return None


class _Adapter:
    """Stands for one of the session's adapters, whose attributes can still be read and set through it."""

    _tracker: _Tracker
    _inner: BaseAdapter

    def __init__(self, tracker: _Tracker, inner: BaseAdapter) -> None:
        vars(self).update(_tracker=tracker, _inner=inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._inner, name, value)

    def send(self, request: requests.PreparedRequest, **options: Any) -> requests.Response:
        if recorder := recorder_for(request.method or ""):
            response = _Sending(recorder, self._tracker, self._inner, request, options).send()
        else:
            response = self._inner.send(request, **options)
        vars(response)["connection"] = self  # Digest authentication sends the request again through this.
        return response


class _Sending:
    """One call of an adapter, in which urllib3 may make several attempts."""

    def __init__(
        self,
        recorder: EffectRecorder,
        tracker: _Tracker,
        adapter: BaseAdapter,
        request: requests.PreparedRequest,
        options: dict[str, Any],
    ) -> None:
        self._recorder, self._tracker, self._adapter = recorder, tracker, adapter
        self._request, self._options = request, options
        self._described = _described(request)
        self._attempt: Attempt | None = None
        self._holds_connection = False

    def send(self) -> requests.Response:
        self.begin_attempt()
        try:
            with urllib3_retries.reported(self._adapter, self):
                response = self._adapter.send(self._request, **self._options)
            reply = self._reply(response)
        except BaseException as error:
            self.end_attempt(error)
            raise
        self._end(reply)
        return response

    def begin_attempt(self) -> None:
        params = self._tracker.session.params
        attempt = Attempt(
            self._recorder,
            self._described,
            ClientDefaults(params=params if isinstance(params, Mapping) else ()),
            by_network=self._described.url.scheme in ("http", "https"),
            may_retry=type(self._adapter).send is not HTTPAdapter.send,
        )
        attempt.begin(self._read)
        self._attempt = attempt

    def end_attempt(self, outcome: BaseException | urllib3.BaseHTTPResponse) -> None:
        if not isinstance(outcome, BaseException):
            self._holds_connection = True
            self._end(HttpReply(_head(outcome.status, outcome.headers)))
            self._holds_connection = False
        elif self._attempt:
            attempt, self._attempt = self._attempt, None
            attempt.fail(_was_never_sent(outcome))

    def _end(self, reply: HttpReply) -> None:
        attempt, self._attempt = self._attempt, None
        if attempt:
            attempt.end(reply, self._read)

    def _reply(self, response: requests.Response) -> HttpReply:
        head = _head(response.status_code, response.headers)
        limit = self._attempt.read_ahead(head) if self._attempt else 0
        if not limit and _waits_for_connections(self._adapter) and head.is_success and not self._options.get("stream"):
            limit = _READ_TO_FREE_A_CONNECTION
        if limit:  # The session would look for them in the stream that is replaced here.
            extract_cookies_to_jar(self._tracker.session.cookies, self._request, response.raw)
        body = _body(response, limit)
        self._holds_connection = body is None
        return HttpReply(head, body)

    def _read(self, send: Send) -> HttpReply:
        session = self._tracker.session
        request = requests.PreparedRequest()
        headers = {name.decode(): value.decode("latin-1") for name, value in send.request.headers.raw}
        request.prepare(send.request.method, str(send.request.url), headers)
        adapter = self._tracker.original("get_adapter")(request.url)
        if self._holds_connection and adapter is self._adapter and _waits_for_connections(adapter):
            raise TimeoutError  # The pool has no timeout, and the caller's reply may hold its only connection.
        options = {**self._options, "stream": True}
        if send.request.url.host != self._described.url.host:
            options["proxies"] = resolve_proxies(request, session.proxies, session.trust_env)
        with urllib3_retries.reported(adapter, None), adapter.send(request, **options) as response:
            head = _head(response.status_code, response.headers)
            return HttpReply(head, _body(response, send.limit_for(head)))


def _described(request: requests.PreparedRequest) -> httpx.Request:
    def on_the_wire(text: str | bytes) -> bytes:
        return text if isinstance(text, bytes) else text.encode("latin-1")

    headers = [(on_the_wire(name), on_the_wire(value)) for name, value in request.headers.items()]
    body = request.body.encode() if isinstance(request.body, str) else request.body or b""
    undos = (hook.undo for hook in request.hooks.get("response", ()) if isinstance(hook, _CallersUndo))
    whole = bytes(body) if isinstance(body, bytes | bytearray) else None
    return request_of(request.method or "", request.url or "", headers, whole, next(undos, None))


def _head(status: int, headers: Mapping[str, str]) -> httpx.Response:
    return head_of(status, [(name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()])


def _body(response: requests.Response, limit: int) -> bytes | None:
    """A reply's body, unless it is cut short or over the limit. Its reader still gets all of it."""
    if not limit:
        return None
    if isinstance(response.raw, urllib3.HTTPResponse) and not response.raw.tell():
        response.raw, body = read_ahead(response.raw, limit)
        return body
    with suppress(requests.RequestException, RuntimeError):  # The adapter has read it already, or has made it up.
        return response.content if len(response.content or b"") <= limit else None
    return None


def _waits_for_connections(adapter: BaseAdapter) -> bool:
    return isinstance(adapter, HTTPAdapter) and bool(adapter.poolmanager.connection_pool_kw.get("block"))


def _was_never_sent(error: object) -> bool:
    errors = urllib3.exceptions
    if isinstance(error, errors.ConnectTimeoutError | ssl.SSLCertVerificationError | requests.exceptions.InvalidURL):
        return True
    if isinstance(error, errors.MaxRetryError):
        return _was_never_sent(error.reason)
    if isinstance(error, errors.ProxyError):  # It is also raised when a proxy hangs up after it has got the request.
        return _was_never_sent(error.original_error)
    is_wrapper = isinstance(error, requests.ConnectionError | errors.SSLError)
    return isinstance(error, Exception) and is_wrapper and any(map(_was_never_sent, error.args[:1]))
