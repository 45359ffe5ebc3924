"""The process that starts the server in a private network, and passes its owner's connections on to it.

It reads what to do from the server's record. The two end together, also when that record is deleted.
"""

import os
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from takeback.store.system.process_id import identify, own_id
from takeback.worker.daemons import LOSS_POLL, Daemon
from takeback.worker.isolation import LOOPBACK, UI_SOCKET
from takeback.worker.isolation.base import PrivateNetwork
from takeback.worker.isolation.choice import NETWORKS
from takeback.worker.isolation.peers import Peers

_BLOCK = 1 << 16
_PAUSE_WHEN_OUT_OF_DESCRIPTORS = 0.1


def main(daemon: Daemon) -> None:
    facts, peers = daemon.facts, Peers()
    public = socket.create_server((LOOPBACK, facts["port"]))
    Path(UI_SOCKET).unlink(missing_ok=True)
    ui = socket.create_server(UI_SOCKET, family=socket.AF_UNIX)
    network = NETWORKS[facts["protection"]]()
    server = network.start(facts["command"])
    process = identify(server.pid)
    daemon.note(process=process, proxy=own_id())

    def is_owners(link: socket.socket) -> bool:
        return peers.user_of(link.getpeername(), link.getsockname()) == os.geteuid()

    _in_thread(_serve, public, is_owners, network, facts["privatePort"])
    _in_thread(_serve, ui, lambda link: True, network, facts["privateUiPort"])
    exited = _in_thread(server.wait)
    while exited.is_alive() and not daemon.has_lost(process):
        exited.join(LOSS_POLL)


def _in_thread(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def _serve(
    listener: socket.socket, admits: Callable[[socket.socket], bool], network: PrivateNetwork, port: int
) -> None:
    while True:
        try:
            link = listener.accept()[0]
        except OSError:
            time.sleep(_PAUSE_WHEN_OUT_OF_DESCRIPTORS)
            continue
        with suppress(OSError):  # It has hung up already.
            if admits(link):
                _in_thread(_connect, link, network, port)
                continue
        link.close()


def _connect(outer: socket.socket, network: PrivateNetwork, port: int) -> None:
    with suppress(OSError), outer, network.new_socket() as inner:
        inner.connect((LOOPBACK, port))
        for link in (outer, inner):
            if link.family == socket.AF_INET:
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        answers = _in_thread(_copy, inner, outer)
        _copy(outer, inner)
        answers.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_BLOCK):
            sink.sendall(data)
    for link in (source, sink):
        with suppress(OSError):
            link.shutdown(socket.SHUT_RDWR)


if __name__ == "__main__":
    try:
        main(Daemon(Path(sys.argv[1])))
    except OSError as error:
        sys.exit(f"Error: {error}")
    os._exit(0)
