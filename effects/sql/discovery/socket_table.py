"""Listing Linux's listening TCP sockets, by sock_diag(7)."""

import os
import socket
import struct
from collections.abc import Iterator

from takeback.effects.sql.discovery.sockets import Socket

_AF_NETLINK, _SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _ERROR, _DONE, _LISTENING = 16, 4, 20, 0x301, 2, 3, 1 << 10
_HEADER = struct.Struct("=IHH8x")
_REQUEST = struct.Struct("=BB2xI48x")
_ANSWER = struct.Struct("=4x2s2x16s40xII")
"""The port, the address, the user and the inode."""


def listening() -> Iterator[Socket]:
    with socket.socket(_AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as kernel:
        for family, size in ((socket.AF_INET, 4), (socket.AF_INET6, 16)):
            request = _REQUEST.pack(family, socket.IPPROTO_TCP, _LISTENING)
            kernel.send(_HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP_REQUEST) + request)
            for answer in _answers(kernel):
                port, address, uid, inode = _ANSWER.unpack_from(answer)
                yield Socket(socket.inet_ntop(family, address[:size]), int.from_bytes(port), uid, inode)


def _answers(kernel: socket.socket) -> Iterator[bytes]:
    while True:
        data = kernel.recv(1 << 16)
        while data:
            length, kind, _ = _HEADER.unpack_from(data)
            body, data = data[_HEADER.size : length], data[(length + 3) & ~3 :]
            if kind in (_ERROR, _DONE):
                if number := -struct.unpack_from("=i", body)[0]:
                    raise OSError(number, os.strerror(number))
                return
            yield body
