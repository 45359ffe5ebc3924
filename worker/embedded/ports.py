"""Finding a free loopback port."""

import random
import socket
from collections.abc import Container
from contextlib import suppress

from takeback.contract.errors import TakebackError
from takeback.store.system.polling import wait_until
from takeback.worker.isolation import LOOPBACK

_PORTS = range(20000, 32000)  # Below those that the system hands to outgoing connections.
_RELEASE_TIMEOUT = 1.0
"""A process that has just died keeps its port until the last of its threads has gone."""


def free_port(preferred: int | None, taken: Container[int] = ()) -> int:
    if preferred:
        wait_until(lambda: is_free(preferred), _RELEASE_TIMEOUT)
    for port in (preferred, *random.sample(_PORTS, 100)):
        if port and port not in taken and is_free(port):
            return port
    raise TakebackError("server_failed", "No loopback port is free.")


def is_free(port: int) -> bool:
    with suppress(OSError), socket.create_server((LOOPBACK, port)):
        return True
    return False
