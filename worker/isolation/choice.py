"""Choosing how to protect the server, by trying each kind of private network in a process of its own.

A system may allow the first half of one and refuse the rest, as Ubuntu does with namespaces, and there is no way back.
"""

import os
import socket
import subprocess
import sys
from typing import Literal

from takeback.worker.isolation import LOOPBACK
from takeback.worker.isolation.base import PrivateNetwork
from takeback.worker.isolation.namespace import Namespace
from takeback.worker.isolation.peers import Peers
from takeback.worker.isolation.signed_sockets import SignedSockets

Protection = Literal["namespace", "signed_sockets", "key"]
NETWORKS: dict[Protection, type[PrivateNetwork]] = {"namespace": Namespace, "signed_sockets": SignedSockets}
DESCRIPTIONS: dict[Protection, str] = {
    "namespace": "the server is in a network namespace, and only your own processes can reach it",
    "signed_sockets": "the server's sockets are signed, and only your own processes can reach it",
    "key": "this system cannot isolate the server, so a key protects your runs. Other users can disrupt them",
}


def best_protection() -> Protection:
    if sys.platform == "linux":
        for name in NETWORKS:
            trial = [sys.executable, "-P", "-m", __name__, name]
            if subprocess.run(trial, stdin=subprocess.DEVNULL, capture_output=True).returncode == 0:
                return name
    return "key"


def _works(network: type[PrivateNetwork]) -> bool:
    with socket.create_server((LOOPBACK, 0)) as listener, socket.create_connection(listener.getsockname()) as client:
        if Peers().user_of(client.getsockname(), listener.getsockname()) != os.geteuid():
            return False
    listen = f"import _socket; _socket.socket().bind(({LOOPBACK!r}, 0))"
    return network().start([sys.executable, "-I", "-S", "-c", listen]).wait() == 0


if __name__ == "__main__":
    sys.exit(not any(_works(network) for name, network in NETWORKS.items() if name == sys.argv[1]))
