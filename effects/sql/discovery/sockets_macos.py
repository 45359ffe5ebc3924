"""Listening sockets on macOS, which shows an ordinary user only those of their own processes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

import psutil

from takeback.effects.sql.discovery.sockets import Holder, Socket


def on_port(port: int) -> list[Socket]:
    return [
        Socket(each.laddr.ip, port, holder=_holder(process))
        for process, each in _sockets("tcp")
        if each.status == psutil.CONN_LISTEN and each.laddr.port == port
    ]


def on_path(path: str) -> list[Socket]:
    """The sockets that listen at a path.

    Accepted connections have the same path, so of a server's processes only the first counts.
    """
    if not os.path.exists(path):
        return []
    holders: dict[str, Holder] = {}
    for process, each in _sockets("unix"):
        if os.path.basename(each.laddr) == os.path.basename(path) and os.path.realpath(each.laddr) == path:
            with suppress(psutil.Error):
                parent = process.parent()
                holder = _holder(parent if parent and parent.name() == process.name() else process)
                holders.setdefault(holder.program, holder)
    return [Socket(path, holder=holder) for holder in holders.values()]


def holder_of(listening: Socket) -> Holder | None:
    return listening.holder


def behind_docker_proxy(listening: Socket) -> int | None:
    """Always None: containers run in a virtual machine here, out of sight."""
    return None


def _sockets(kind: Literal["tcp", "unix"]) -> Iterator[tuple[psutil.Process, Any]]:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            yield from [(process, each) for each in process.net_connections(kind)]


def _holder(process: psutil.Process) -> Holder:
    with suppress(psutil.Error):
        return Holder(process.pid, process.name(), " ".join(process.cmdline()))
    return Holder(process.pid, "a process that has ended")
