"""A network namespace, whose loopback interface nobody outside it can reach."""

import fcntl
import os
import socket
import struct
import subprocess
from pathlib import Path

from takeback.worker.isolation import libc
from takeback.worker.isolation.base import PrivateNetwork, die_with_parent

_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


class Namespace(PrivateNetwork):
    """A new network namespace. Making one moves this process into it for good, and open sockets stay outside."""

    def __init__(self) -> None:
        user, group = os.geteuid(), os.getegid()
        if user == 0:
            libc.call("unshare", _CLONE_NEWNET)  # In a user namespace, root could not open other users' files.
        else:
            libc.call("unshare", _CLONE_NEWUSER | _CLONE_NEWNET)
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))

    def start(self, command: list[str]) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(command, preexec_fn=die_with_parent)

    def new_socket(self) -> socket.socket:
        return socket.socket()
