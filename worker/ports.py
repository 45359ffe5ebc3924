"""Finding a free loopback port."""

import random
import socket
from collections.abc import Container
from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.worker.isolation import LOOPBACK

_PORTS = range(20000, 32000)  # Below those that the system hands to outgoing connections.


def free_port(preferred: int | None, taken: Container[int] = ()) -> int:
    for port in (preferred, *random.sample(_PORTS, 100)):
        if port and port not in taken:
            with suppress(OSError), socket.create_server((LOOPBACK, port)):
                return port
    raise TakebackError("server_failed", "No loopback port is free.")
