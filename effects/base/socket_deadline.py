"""A time limit for a whole exchange. A socket's own is for each read, so a server that drips would never meet it."""

import socket
import threading
from contextlib import suppress
from typing import Self


class SocketDeadline:
    """Shuts down the sockets that it watches when the time is up, which fails whatever waits on them."""

    def __init__(self, seconds: float) -> None:
        self.has_passed = False
        self._sockets: list[socket.socket] = []
        self._lock = threading.Lock()
        self._timer = threading.Timer(seconds, self._expire)
        self._timer.daemon = True

    def __enter__(self) -> Self:
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        with self._lock:
            while self._sockets:
                self._sockets.pop().close()

    def watch(self, connection: socket.socket) -> None:
        with self._lock:
            # A copy, because TLS takes the descriptor away from the socket that it wraps.
            self._sockets.append(socket.fromfd(connection.fileno(), connection.family, connection.type))
        if self.has_passed:
            self._expire()

    def _expire(self) -> None:
        with self._lock:
            self.has_passed = True
            for connection in self._sockets:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
