"""The checks that every request passes before it reaches a route: its host, its origin, its size and its sender."""

import asyncio
import hmac
import ipaddress
import logging
from collections.abc import Awaitable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from takeback.contract.errors import TakebackError, explain
from takeback.contract.model.requests import PAYLOAD_LIMIT
from takeback.contract.text import LABEL_LIMIT, clean
from takeback.control.console.responses import refusal
from takeback.control.console.settings import PROXY_SECRET_VARIABLE, ConsoleSettings
from takeback.control.console.tokens import ConsoleUser, ConsoleUsers, secret_from

HEALTH_PATH = "/healthz"
PROXY_HEADER = "X-Takeback-Proxy"
CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "manifest-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)
_CHECK_ACCESS_EVERY = 0.25
_HEADERS = {
    "Content-Security-Policy": CONTENT_POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class AccessMiddleware:
    def __init__(self, app: ASGIApp, settings: ConsoleSettings, users: ConsoleUsers) -> None:
        self._app = app
        self._settings = settings
        self._users = users
        self._public = urlsplit(settings.public_url or "")
        self._proxy_secret = secret_from(PROXY_SECRET_VARIABLE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_api = scope["path"].startswith("/api/")
        has_answered = False

        async def send_if_still_allowed(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._check_again(scope)
            await send_guarded(message)

        async def send_guarded(message: Message) -> None:
            nonlocal has_answered
            if message["type"] == "http.response.start":
                has_answered = True
                cache = "no-store" if is_api else "no-cache"
                MutableHeaders(scope=message).update({**_HEADERS, "Cache-Control": cache})
            await send(message)

        try:
            headers = Headers(scope=scope)
            if scope["path"] != HEALTH_PATH:  # A probe comes by whatever address it has.
                self._check_host(headers.get("host", ""))
            if is_api:
                self._check_origin(headers)
                scope["console_user"] = self._identify(headers)
            if scope["method"] not in ("GET", "HEAD"):
                _check_body(headers)
            answering = self._app(scope, receive, send_if_still_allowed if is_api else send_guarded)
            # A request that changes something is not cut off half way. Only its answer is withheld.
            await (self._while_allowed(scope, answering) if is_api and scope["method"] == "GET" else answering)
        except Exception as error:
            if not isinstance(error, TakebackError):
                logging.getLogger(__name__).exception("A request failed")
            if not has_answered:
                await refusal(self._error_to_tell(scope, error))(scope, receive, send_guarded)

    def _error_to_tell(self, scope: Scope, error: Exception) -> TakebackError:
        """Choose the error to answer with.

        A run's refusal tells of the run too, so it is withheld from a user who has lost access.
        """
        try:
            if "console_user" in scope:
                self._check_again(scope)
        except TakebackError as lost_access:
            return lost_access
        return explain(error)

    async def _while_allowed(self, scope: Scope, answering: Awaitable[None]) -> None:
        """Wait for an answer, but end a long poll as soon as its sender has lost their access."""
        task = asyncio.ensure_future(answering)
        try:
            while not (await asyncio.wait([task], timeout=_CHECK_ACCESS_EVERY))[0]:
                self._check_again(scope)
            task.result()
        finally:
            task.cancel()

    def _check_again(self, scope: Scope) -> None:
        """Refuse a request whose token has been removed or replaced, or has another role, since it arrived."""
        if self._identify(Headers(scope=scope)) != scope["console_user"]:
            raise TakebackError("unauthorized", "Your role has changed. Sign in again.")

    def _check_host(self, host: str) -> None:
        """Refuse an unknown host name, against DNS rebinding.

        Someone else's page can reach this port under a name of theirs, but not under a bare address.
        """
        name = _name_in(host)
        is_own_name = name in ("localhost", self._public.hostname, self._settings.host)
        if not (name and (is_own_name or _is_address(name))):
            reason = "The console is not served under this host name. Start it with --public-url."
            raise TakebackError("foreign_host", reason)

    def _check_origin(self, headers: Headers) -> None:
        own = {f"http://{headers['host']}".lower()}
        if self._public.hostname:
            usual_port = ":443" if self._public.scheme == "https" else ":80"
            own.add(f"{self._public.scheme}://{self._public.netloc.removesuffix(usual_port)}".lower())
        is_own = "origin" not in headers or headers["origin"].lower() in own
        if not is_own or headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            reason = "The request came from another site's page. Behind a proxy, start the console with --public-url."
            raise TakebackError("foreign_origin", reason)

    def _identify(self, headers: Headers) -> ConsoleUser:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        user = self._vouched_for(headers) or (scheme.lower() == "bearer" and self._users.with_token(token.strip()))
        if not user:
            raise TakebackError("unauthorized", "Sign in with the link that `takeback console` prints.")
        return user

    def _vouched_for(self, headers: Headers) -> ConsoleUser | None:
        settings = self._settings
        shown = headers.get(PROXY_HEADER, "").encode("latin-1")
        if not (self._proxy_secret and hmac.compare_digest(shown, self._proxy_secret.encode())):
            return None
        names = headers.getlist(settings.user_header)
        if len(names) != 1 or not (name := _as_utf8(names[0]).strip()):
            return None
        groups = {group.strip() for group in _as_utf8(headers.get(settings.groups_header, "")).split(",")}
        return ConsoleUser(clean(name, LABEL_LIMIT), "operator" if groups & {*settings.operator_groups} else "viewer")


def _check_body(headers: Headers) -> None:
    length = headers.get("content-length", "0")
    is_unbounded = "transfer-encoding" in headers or not length.isdecimal()
    if is_unbounded or int(length) > 2 * PAYLOAD_LIMIT:
        raise TakebackError("too_large", f"A request needs a Content-Length, of at most {PAYLOAD_LIMIT:,} bytes.")
    if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise TakebackError("malformed", "A request needs the Content-Type application/json.")


def _as_utf8(value: str) -> str:
    return value.encode("latin-1").decode(errors="replace")


def _name_in(host: str) -> str | None:
    try:
        return None if any(mark in host for mark in "@/\\") else urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
