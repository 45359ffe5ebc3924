"""Tell a process that waits for work from one that hangs. Neither prints, writes or uses the CPU."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil

_CONTAINER_CLIENTS = {"docker", "docker-compose", "podman", "podman-compose", "nerdctl"}
"""What they run lives under a daemon, where neither its sockets nor its CPU can be seen."""
_FILE_WATCH = "anon_inode:inotify"


def is_serving(process: psutil.Process) -> bool:
    with suppress(psutil.Error, OSError):
        return process.name() in _CONTAINER_CLIENTS or _listens(process) or _watches_files(process)
    return False


def _listens(process: psutil.Process) -> bool:
    """Whether a process has a server's socket.

    Of Unix sockets, only a server's have a name. A datagram server has a port and no peer.
    """
    return any(
        link.status == psutil.CONN_LISTEN
        if link.type == socket.SOCK_STREAM and link.family != socket.AF_UNIX
        else link.laddr and not link.raddr
        for link in process.net_connections("all")
    )


def _watches_files(process: psutil.Process) -> bool:
    return any(os.readlink(fd) == _FILE_WATCH for fd in Path(f"/proc/{process.pid}/fd").glob("*"))
