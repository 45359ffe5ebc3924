"""A shop's API on loopback: charges and refunds, items, documents, and faults to order."""

import gzip
import hashlib
import json
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote

import pytest


@dataclass
class Seen:
    method: str
    target: str
    headers: dict
    body: bytes

    def __str__(self):
        return f"{self.method} {self.target}"


class Shop(ThreadingHTTPServer):
    """`script` maps "METHOD /path" to its next answers: (status, headers, body), "lost", or a function."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http://{self.host}"
        self.reset()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reset(self):
        self.seen, self.script, self.replies = [], {}, {}
        self.charges, self.refunds, self.items, self.documents = {}, [], {}, {}
        self.stamping, self.writes = False, 0
        self.shows_items, self.marks_replays, self.closed_for_refunds = True, False, False
        return self

    def handle_error(self, *_):
        """A client that hangs up is no news."""

    @property
    def changes(self):
        return [str(each) for each in self.seen if each.method != "GET"]

    def answer(self, request):
        self.seen.append(request)
        scripted = self.script.get(f"{request.method} {request.target.partition('?')[0]}")
        fault = scripted.pop(0) if scripted else None
        if answer := fault(request) if callable(fault) else fault != "lost" and fault:
            return answer
        key = request.method == "POST" and request.headers.get("idempotency-key")
        if reply := self.replies.get(key):
            reply = reply[0], reply[1] | ({"Idempotent-Replayed": "true"} if self.marks_replays else {}), reply[2]
        else:
            reply = self.act(request)
            self.replies.update({key: reply} if key else {})
        return None if fault == "lost" else reply

    def act(self, request):
        path = [unquote(each) for each in request.target.partition("?")[0].removeprefix("/v1").split("/")[1:]]
        match request.method, path:
            case "POST", ["charges"]:
                charge = {"id": f"ch_{len(self.charges) + 1}", **fields_of(request)}
                self.charges[charge["id"]] = charge
                return 201, {}, charge
            case "POST", ["refunds"] if self.closed_for_refunds:
                return 400, {}, {"error": "the balance is too low"}
            case "POST", ["refunds"]:
                self.refunds.append(fields_of(request))
                return 201, {}, {}
            case "POST", ["items"]:
                name = fields_of(request).get("id", str(len(self.items) + 1))
                self.items[name] = request.body
                return 201, {"Location": f"/items/{len(self.items)}"}, {"id": name}
            case "GET", ["items"] if self.shows_items:
                return 200, {}, list(self.items)
            case "GET", ["items", name] if self.shows_items and name in self.items:
                return 200, {"Content-Type": "application/json"}, self.items[name]
            case "DELETE", ["items", name]:
                return 404 if self.items.pop(name, None) is None else 204, {}, b""
            case _, ["documents", name]:
                return self.on_document(request, name)
        return 404, {}, b""

    def on_document(self, request, name):
        kind, body = self.documents.get(name, (None, None))
        tag = body is not None and f'"{hashlib.md5(body).hexdigest()}"'
        if request.headers.get("if-match", tag) != tag or (tag and "if-none-match" in request.headers):
            return 412, {}, b""
        if body is None and request.method != "PUT":
            return 404, {}, b""
        if request.method == "GET":
            return 200, {"Content-Type": kind, "ETag": tag}, body
        if request.method == "DELETE":
            del self.documents[name]
            return 204, {}, b""
        new, self.writes = request.body, self.writes + 1
        if request.method == "PATCH" or self.stamping:
            fields = {**(json.loads(body) if request.method == "PATCH" else {}), **json.loads(new)}
            fields.pop("password", None)
            new = json.dumps(fields | ({"version": self.writes} if self.stamping else {})).encode()
        self.documents[name] = (request.headers.get("content-type", "text/plain"), new)
        return 201 if body is None else 204, {}, b""


def fields_of(request):
    if "form" in request.headers.get("content-type", ""):
        return dict(parse_qsl(request.body.decode()))
    return json.loads(request.body or "{}")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while not chunks or chunks[-1]:
            chunks.append(self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2])
        return b"".join(chunks)

    def serve(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.answer(Seen(self.command, self.path, headers, self.read_body()))
        if reply is None:
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        status, extra, body = reply
        if not isinstance(body, bytes):
            body, extra = json.dumps(body).encode(), {"Content-Type": "application/json", **extra}
        if body and "gzip" in headers.get("accept-encoding", ""):
            body, extra = gzip.compress(body), {"Content-Encoding": "gzip", **extra}
        self.close_connection = "Content-Length" in extra  # The body is cut short.
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **extra}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve


@pytest.fixture(scope="session")
def shops():
    with Shop() as one, Shop() as other:
        yield one, other
        one.shutdown()
        other.shutdown()


@pytest.fixture
def shop(shops):
    return shops[0].reset()


@pytest.fixture
def other_shop(shops):
    return shops[1].reset()
