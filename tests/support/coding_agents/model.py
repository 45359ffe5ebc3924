"""A model's API on loopback, whose replies are scripted. A dialect for each agent puts them in its provider's words."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Shell:
    command: str


@dataclass
class Write:
    """A new file, by the agent's own tool for edits. The path is relative to the workspace."""

    path: str
    content: str


@dataclass
class Ask:
    question: str
    choices: tuple = ("A", "B")


@dataclass
class Tool:
    """Any other call, in the agent's own terms."""

    name: str
    input: object


@dataclass
class Fault:
    kind: str
    """`rate` (a 429, with `after` as its Retry-After), `plan` (a usage limit that resets in `after` seconds),
    `overloaded`, `login`, `context`, `server`, or for Claude Code `bad_request`."""
    after: float | None = None


@dataclass
class Response:
    body: str
    status: int = 200
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    number: int
    """Counts up, so that each call can have an id of its own."""

    @property
    def text(self):
        return json.dumps(self.body, ensure_ascii=False)

    @property
    def model(self):
        return self.body["model"]


def events(*items):
    """Server-sent events. An item's `type` names its event."""
    named = (f"event: {item['type']}\n" if "type" in item else "" for item in items)
    body = "".join(f"{name}data: {json.dumps(item)}\n\n" for name, item in zip(named, items, strict=True))
    return Response(body, headers={"content-type": "text/event-stream"})


class Model:
    """A reply is text, a call, a list of calls, a `Fault`, a `Response`, or a function of the request that returns one.

    The last reply of the script repeats. Only requests that the dialect calls turns use the script up.
    """

    def __init__(self, dialect):
        self.dialect, self.script, self.turns, self.strays = dialect, ["done"], [], []
        self.closed = threading.Event()
        self._lock, self._count = threading.Lock(), 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _handler(self))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def says(self, *replies):
        self.script = list(replies)
        return self

    def silence(self, request):
        """As a reply: none ever comes."""
        self.closed.wait()

    def close(self):
        self.closed.set()
        self._server.shutdown()
        self._server.server_close()

    def answer(self, path, headers, body):
        with self._lock:
            self._count += 1
            request, reply = Request(path, headers, body, self._count), "A summary."
            if self.dialect.is_turn(request):
                self.turns.append(request)
                reply = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        while callable(reply):
            reply = reply(request)
        return reply if reply is None or isinstance(reply, Response) else self.dialect.respond(reply, request)


def _handler(model):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            if not self.path.startswith("/"):
                return self.do_CONNECT()
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
            if response := model.answer(self.path, {k.lower(): v for k, v in self.headers.items()}, body):
                self.reply(response)

        def do_GET(self):
            return self.reply(Response("{}", 404)) if self.path.startswith("/") else self.do_CONNECT()

        do_HEAD = do_GET

        def do_CONNECT(self):
            """It is the agent's proxy too, and lets nothing out."""
            model.strays.append(self.path)
            self.reply(Response("", 403))

        def reply(self, response):
            body = response.body.encode()
            with suppress(OSError):
                self.send_response(response.status)
                for name, value in {"content-type": "application/json", **response.headers}.items():
                    self.send_header(name, str(value))
                self.send_header("content-length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    return Handler
