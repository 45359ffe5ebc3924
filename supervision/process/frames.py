"""The messages between a supervisor and the `takeback run` in the foreground."""

import socket
import struct

OUTPUT, ERRORS = b"1", b"2"
"""From the supervisor: bytes of that stream. From the foreground: nobody reads that stream any more."""
GO = b"g"
"""From the foreground: start the command, or continue it after Ctrl-Z."""
STARTED, SUSPENDED, EXITED, PROGRESS, RECORDED = b"s", b"z", b"x", b"p", b"r"

_HEADER = struct.Struct("<cI")


def send(link: socket.socket, kind: bytes, body: bytes = b"") -> None:
    link.sendall(_HEADER.pack(kind, len(body)) + body)


def receive(link: socket.socket) -> tuple[bytes, bytes] | None:
    """Read one message, or return None when the other side is gone."""
    header = _exactly(link, _HEADER.size)
    if header is None:
        return None
    kind, size = _HEADER.unpack(header)
    body = _exactly(link, size)
    return None if body is None else (kind, body)


def _exactly(link: socket.socket, size: int) -> bytes | None:
    data = b""
    while len(data) < size:
        try:
            more = link.recv(size - len(data))
        except ConnectionError:
            return None
        if not more:
            return None
        data += more
    return data
