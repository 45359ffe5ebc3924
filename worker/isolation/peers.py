"""Finding the user at the other end of a loopback connection, by Linux's `sock_diag`."""

import socket
import struct

Address = tuple[str, int]

_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_TCP_ESTABLISHED = 1
_ALL_BITS = 0xFFFFFFFF
_HEADER = struct.Struct("=IHHII")  # nlmsghdr
_REQUEST = struct.Struct("=BBxxI36sIII")  # inet_diag_req_v2
_RESPONSE = struct.Struct("=xB62xII")  # Of inet_diag_msg: the state, the user and the inode.


class Peers:
    """Looks up who owns a connection, in the network in which it was made, wherever its process goes afterwards."""

    def __init__(self) -> None:
        self._kernel = socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG)

    def user_of(self, peer: Address, own: Address) -> int | None:
        """The user id of the peer's socket. None unless a process still holds that socket open."""
        ends = struct.pack("!HH16s16s", peer[1], own[1], socket.inet_aton(peer[0]), socket.inet_aton(own[0]))
        request = _REQUEST.pack(socket.AF_INET, socket.IPPROTO_TCP, _ALL_BITS, ends, 0, _ALL_BITS, _ALL_BITS)
        header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
        self._kernel.send(header + request)
        response = self._kernel.recv(4096)
        if _HEADER.unpack_from(response)[1] != _SOCK_DIAG_BY_FAMILY:
            return None
        state, user, inode = _RESPONSE.unpack_from(response, _HEADER.size)
        # A socket that was closed is reported as root's, and one that has gone as any listener on its port.
        return int(user) if state == _TCP_ESTABLISHED and inode else None
