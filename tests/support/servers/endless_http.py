"""A server whose replies never end."""

import socketserver
import threading
import zlib
from contextlib import suppress

import pytest

_OK = b"HTTP/1.1 200 OK\r\n"


class EndlessServer(socketserver.ThreadingTCPServer):
    """A request's path chooses how: /flood, /gzip, or else a drip of headers. With a `greeting`, it drips that."""

    daemon_threads = True
    greeting = None

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.port = self.server_address[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.requests = []
        self.closing = threading.Event()


class _Handler(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(OSError):
            for piece in self._pieces():
                self.wfile.write(piece)

    def _pieces(self):
        server = self.server
        while server.greeting and not server.closing.wait(0.02):
            yield server.greeting
        request = self.rfile.readline().decode()
        server.requests.append(request)
        if "/flood" in request:
            yield _OK + b"\r\n"
            while not server.closing.is_set():
                yield b"x" * 65536
        elif "/gzip" in request:
            yield _OK + b"Content-Encoding: gzip\r\n\r\n"
            packer = zlib.compressobj(wbits=31)
            while not server.closing.is_set():
                yield packer.compress(b"x" * 1_000_000) + packer.flush(zlib.Z_SYNC_FLUSH)
        else:
            yield _OK + b"X-Drip: "
            while not server.closing.wait(0.02):
                yield b"x"


@pytest.fixture
def endless():
    with EndlessServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()
