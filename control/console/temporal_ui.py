"""A proxy that lets only operators reach Temporal's UI, which can terminate runs and has no sign-in of its own.

It gets a port of its own, so that its scripts cannot read the console's token. An operator's link has a ticket, which
is exchanged for a cookie. Both derive from that person's token, and so end with it.
"""

import asyncio
import hmac
import http.client
import io
import os
import socket
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import Receive, Scope, Send

from takeback.control.console.tokens import ConsoleUsers
from takeback.worker.embedded.server import EmbeddedServer
from takeback.worker.isolation import LOOPBACK
from takeback.worker.isolation.peers import Peers

_LONGEST_WAIT = 90.0
"""The UI's own polls take up to a minute."""
_FOR_ONE_CONNECTION = ("connection", "keep-alive", "transfer-encoding", "content-length", "upgrade", "date")
_HEADERS = {"X-Frame-Options": "DENY", "Referrer-Policy": "same-origin", "Cross-Origin-Resource-Policy": "same-origin"}
_SIGN_IN = "Only an operator may use Temporal's UI. Open it by the link in the console, or from `takeback up`."


def link(port: int, token_digest: str, path: str = "/") -> str:
    return f"http://{LOOPBACK}:{port}{path}?ticket={_ticket(token_digest)}"


def page_of(workflow_id: str, namespace: str) -> str:
    return f"/namespaces/{quote(namespace)}/workflows/{quote(workflow_id, safe='')}"


def _ticket(token_digest: str) -> str:
    return hmac.digest(token_digest.encode(), b"temporal ui", "sha256").hex()


class TemporalUi:
    """The ASGI application of that proxy."""

    def __init__(self, server: EmbeddedServer, users: ConsoleUsers, port: int) -> None:
        self._server = server
        self._users = users
        self._peers = Peers()
        self._cookie_name = f"takeback-ui-{port}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = await self._answer(Request(scope, receive))
        response.headers.update(_HEADERS)
        await response(scope, receive, send)

    async def _answer(self, request: Request) -> Response:
        if not _is_from_its_own_page(request):
            return PlainTextResponse("Temporal's UI is not served to other sites, or under other names.", 403)
        if ticket := request.query_params.get("ticket"):
            return self._sign_in(request, ticket)
        if not self._is_operator(request):
            return PlainTextResponse(_SIGN_IN, 401)
        try:
            response = await asyncio.wait_for(self._forward(request), _LONGEST_WAIT)
        except (OSError, ValueError, IndexError):
            return PlainTextResponse("Temporal's server does not answer. `takeback up` starts it.", 502)
        # They may have been removed while a poll waited.
        return response if self._is_operator(request) else PlainTextResponse(_SIGN_IN, 401)

    def _sign_in(self, request: Request, ticket: str) -> Response:
        if not any(hmac.compare_digest(ticket.encode(), each.encode()) for each in self._tickets()):
            return PlainTextResponse(_SIGN_IN, 401)
        path = request.scope["raw_path"].decode("latin-1").lstrip("/\\")
        response = RedirectResponse(f"/{path}", 303)
        response.set_cookie(self._cookie_name, self._cookie_for(request, ticket), httponly=True, samesite="lax")
        return response

    def _is_operator(self, request: Request) -> bool:
        shown = request.cookies.get(self._cookie_name, "").encode()
        return any(hmac.compare_digest(shown, self._cookie_for(request, each).encode()) for each in self._tickets())

    def _tickets(self) -> list[str]:
        return [_ticket(digest) for digest in self._users.operators_digests().values()]

    def _cookie_for(self, request: Request, ticket: str) -> str:
        """Derive a cookie from a ticket and the local user who connects.

        A browser sends a cookie to every port of a host, so it must be of no use to the machine's other users.
        """
        user = self._peers.user_of(request.scope["client"], request.scope["server"])
        return hmac.digest(ticket.encode(), str(user).encode(), "sha256").hex()

    async def _forward(self, request: Request) -> Response:
        """Forward a request by HTTP/1.0, whose answer is never chunked, and ends with its connection."""
        body = await request.body()
        query = request.scope["query_string"]
        target = request.scope["raw_path"] + (b"?" + query if query else b"")
        lines = [b"%s %s HTTP/1.0" % (request.method.encode(), target), b"content-length: %d" % len(body)]
        lines += [b"%s: %s" % pair for pair in request.headers.raw if pair[0].decode() not in _FOR_ONE_CONNECTION]
        reader, writer = await asyncio.open_unix_connection(sock=self._connect())
        try:
            writer.write(b"\r\n".join([*lines, b"", body]))
            answer = io.BytesIO(await reader.read())
        finally:
            writer.close()
        status = int(answer.readline().split()[1])
        headers = http.client.parse_headers(answer)
        response = Response(answer.read(), status)
        for name, value in headers.items():
            if name.lower() not in _FOR_ONE_CONNECTION:
                response.headers.append(name, value)
        return response

    def _connect(self) -> socket.socket:
        """Connect to the UI's socket through its folder's descriptor, because a socket's path may have only about a
        hundred bytes.
        """
        folder = os.open(self._server.ui_socket.parent, os.O_RDONLY)
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(f"/proc/self/fd/{folder}/{self._server.ui_socket.name}")
                return connection.dup()
        finally:
            os.close(folder)


def _is_from_its_own_page(request: Request) -> bool:
    """Whether a request comes from the UI's own page, or follows a link to it from another site."""
    headers = request.headers
    host = headers.get("host", "").lower()
    name, _, port = host.partition(":")
    if name not in (LOOPBACK, "localhost") or not port.isdecimal():
        return False
    if headers.get("origin", f"http://{host}").lower() != f"http://{host}":
        return False
    follows_a_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
    return follows_a_link or headers.get("sec-fetch-site", "none") in ("same-origin", "none")
