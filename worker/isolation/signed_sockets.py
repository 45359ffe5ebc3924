"""Sockets that talk only to those with the same secret, for systems that forbid namespaces.

Linux drops every TCP segment that lacks the signature which a socket expects (RFC 2385). The server knows nothing of
that, so a seccomp filter hands each of its `socket` calls to this process, which answers with a socket that has the
secret. That takes no privilege. If this process dies, those calls fail.
"""

import ctypes
import errno
import fcntl
import os
import socket
import struct
import subprocess
import threading
from contextlib import suppress
from functools import partial

from takeback.worker.isolation import libc
from takeback.worker.isolation.base import PrivateNetwork, die_with_parent

_SOCKET_AND_SECCOMP_CALLS = {"x86_64": (41, 317), "aarch64": (198, 277)}

_TCP_MD5SIG_EXT = 32
_TCP_MD5SIG_FLAG_PREFIX = 1
_SIGNATURE = struct.Struct("=H126xBBH4x80s")  # tcp_md5sig
_SOCKET_TYPE_BITS = 0xF

_BPF_LOAD, _BPF_JUMP_IF_EQUAL, _BPF_RETURN = 0x20, 0x15, 0x06
_SECCOMP_RET_USER_NOTIF = 0x7FC00000
_SECCOMP_RET_ALLOW = 0x7FFF0000
_SECCOMP_SET_MODE_FILTER = 1
_SECCOMP_FILTER_FLAG_NEW_LISTENER = 8
_SECCOMP_IOCTL_NOTIF_RECV = 0xC0502100
_SECCOMP_IOCTL_NOTIF_SEND = 0xC0182101
_SECCOMP_IOCTL_NOTIF_ADDFD = 0x40182103
_SECCOMP_USER_NOTIF_FLAG_CONTINUE = 1
_SECCOMP_ADDFD_FLAG_SEND = 2  # Since Linux 5.14.
_CALL = struct.Struct("=Q24xQQ32x")  # Of seccomp_notif: its id, and the first two arguments.
_RESULT = struct.Struct("=QqiI")  # seccomp_notif_resp
_DESCRIPTOR = struct.Struct("=QIIII")  # seccomp_notif_addfd


class SignedSockets(PrivateNetwork):
    def __init__(self) -> None:
        machine = os.uname().machine
        if machine not in _SOCKET_AND_SECCOMP_CALLS:
            raise OSError(errno.ENOSYS, f"no system call numbers are known for {machine}")
        self._socket_call, self._seccomp_call = _SOCKET_AND_SECCOMP_CALLS[machine]
        secret = os.urandom(32)
        # A prefix of no bits means every address, so that coming from 127.0.0.2 is no way round it.
        self._signature = _SIGNATURE.pack(socket.AF_INET, _TCP_MD5SIG_FLAG_PREFIX, 0, len(secret), secret)

    def new_socket(self) -> socket.socket:
        signed = socket.socket()
        signed.setsockopt(socket.IPPROTO_TCP, _TCP_MD5SIG_EXT, self._signature)
        return signed

    def start(self, command: list[str]) -> "subprocess.Popen[bytes]":
        ours, theirs = socket.socketpair()
        with ours, theirs:
            process = subprocess.Popen(command, preexec_fn=partial(self._install_filter, theirs))
            (calls,) = socket.recv_fds(ours, 1, 1)[1]
        threading.Thread(target=self._answer_calls, args=(calls,), daemon=True).start()
        return process

    def _install_filter(self, parent: socket.socket) -> None:
        """Install the seccomp filter in the child, and send the parent the descriptor from which calls are read."""
        die_with_parent()
        steps = [
            (_BPF_LOAD, 0, 0, 0),  # The number of the call.
            (_BPF_JUMP_IF_EQUAL, 0, 1, self._socket_call),
            (_BPF_RETURN, 0, 0, _SECCOMP_RET_USER_NOTIF),
            (_BPF_RETURN, 0, 0, _SECCOMP_RET_ALLOW),
        ]
        code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
        program = ctypes.create_string_buffer(struct.pack("HP", len(steps), ctypes.addressof(code)))
        libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
        arguments = (_SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_NEW_LISTENER, ctypes.addressof(program))
        socket.send_fds(parent, [b"."], [libc.call("syscall", self._seccomp_call, *arguments)])

    def _answer_calls(self, calls: int) -> None:
        while True:
            with suppress(FileNotFoundError, InterruptedError):  # A signal came to the caller, which will call again.
                call = fcntl.ioctl(calls, _SECCOMP_IOCTL_NOTIF_RECV, bytes(_CALL.size))
                id, family, kind = _CALL.unpack(call)
                try:
                    self._answer(calls, id, family, kind)
                except OSError as error:
                    fcntl.ioctl(calls, _SECCOMP_IOCTL_NOTIF_SEND, _RESULT.pack(id, 0, -(error.errno or errno.EIO), 0))

    def _answer(self, calls: int, id: int, family: int, kind: int) -> None:
        is_tcp = family in (socket.AF_INET, socket.AF_INET6) and kind & _SOCKET_TYPE_BITS == socket.SOCK_STREAM
        if not is_tcp:
            fcntl.ioctl(calls, _SECCOMP_IOCTL_NOTIF_SEND, _RESULT.pack(id, 0, 0, _SECCOMP_USER_NOTIF_FLAG_CONTINUE))
            return
        if family == socket.AF_INET6:
            raise OSError(errno.EAFNOSUPPORT, "the signature is for IPv4")
        with self.new_socket() as signed:
            signed.setblocking(not kind & socket.SOCK_NONBLOCK)
            given = _DESCRIPTOR.pack(id, _SECCOMP_ADDFD_FLAG_SEND, signed.fileno(), 0, kind & socket.SOCK_CLOEXEC)
            fcntl.ioctl(calls, _SECCOMP_IOCTL_NOTIF_ADDFD, given)
