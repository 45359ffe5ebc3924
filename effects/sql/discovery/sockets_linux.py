"""Listening sockets on Linux, from /proc. It shows all sockets, but only one's own processes' descriptors."""

import os
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from takeback.effects.sql.discovery import socket_table
from takeback.effects.sql.discovery.sockets import POSTGRES, Holder, Socket, reached

_LISTENING, _ACCEPTING = "0A", "00010000"
_NEVER_LISTENS = re.compile(r"psql|pg_\w+|(ba|da|z)?sh|less|more|pager|sudo|su|systemd|\(sd-pam\)")
_US = "thread-self"


def on_port(port: int, process: int | str = _US) -> list[Socket]:
    """The sockets that listen on a port, in the network of that process."""
    return [each for each in _listening(process) if each.port == port]


def _listening(process: int | str) -> list[Socket]:
    if process == _US:
        with suppress(OSError):  # A sandbox may have no such service.
            return list(socket_table.listening())
    found = []
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        if family == socket.AF_INET6 and not os.path.exists(f"/proc/{process}/net/{table}"):
            continue
        for fields in _rows(process, table):
            if fields[3] != _LISTENING:  # Listeners come first, and connections may be many.
                break
            address, _, number = fields[1].partition(":")
            packed = b"".join(struct.pack("=I", int(address[at : at + 8], 16)) for at in range(0, len(address), 8))
            found.append(Socket(socket.inet_ntop(family, packed), int(number, 16), int(fields[7]), int(fields[9])))
    return found


def on_path(path: str) -> list[Socket]:
    try:
        uid = os.stat(path).st_uid
    except (FileNotFoundError, NotADirectoryError):
        return []
    named = _unix_sockets(os.path.basename(path), _US)
    return [Socket(path, 0, uid, inode) for bound, inode in named if os.path.realpath(bound) == path]


def holder_of(listening: Socket, process: int | str = _US) -> Holder | None:
    """The process that holds a socket, or None if that cannot be told."""
    # A server's first process holds its sockets, and is the likeliest, so that few are searched.
    processes = sorted(_processes(), key=lambda each: (each[1] not in POSTGRES, each[0]))
    hidden = []
    for pid, program in processes:
        holds = _holds(pid, listening)
        if holds:
            return Holder(pid, program, _command(pid))
        may_hold_it = holds is None and _uid(pid) == listening.uid and _network(pid) == _network(process)
        if may_hold_it:
            hidden.append(Holder(pid, program))
    return _inferred(listening, hidden, process)


def behind_docker_proxy(listening: Socket) -> int | None:
    """PostgreSQL's process, if the proxy of that socket leads to it. This needs no right to ask Docker."""
    processes = _processes()
    for proxy in (pid for pid, program in processes if program == "docker-proxy" and _uid(pid) == listening.uid):
        options = dict(re.findall(r" -([\w-]+) ([^- ]\S*)", _command(proxy)))
        bound = options.get("proto"), options.get("host-ip"), options.get("host-port")
        if bound != ("tcp", listening.address, str(listening.port)) or _network(proxy) != _network(_US):
            continue
        ip = options.get("container-ip", "")
        port = int(options.get("container-port", 0))
        networks = {_network(pid): pid for pid, program in processes if program in POSTGRES}
        owners = [pid for pid in networks.values() if _has_address(pid, ip)]
        if len(owners) == 1:  # Another engine's network may have the same addresses.
            holders = [holder_of(each, owners[0]) for each in reached(on_port(port, owners[0]), ip)]
            if len(holders) == 1 and holders[0] and holders[0].program in POSTGRES:
                return holders[0].pid
    return None


def _has_address(pid: int, ip: str) -> bool:
    with suppress(OSError):
        routes = Path(f"/proc/{pid}/net/fib_trie").read_text()
        return bool(re.search(rf"-- {re.escape(ip)}\n\s+/32 host LOCAL", routes))
    return False


def _network(process: int | str) -> int | None:
    """An id of a process's network namespace. Unlike the link to that namespace, any user can read it."""
    with suppress(OSError):
        return os.stat(f"/proc/{process}/net/tcp").st_ino
    return None


def _command(pid: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").replace("\0", " ")
    return ""


def _inferred(listening: Socket, hidden: list[Holder], process: int | str) -> Holder | None:
    """Infer a socket's holder among `hidden`, its user's processes whose descriptors cannot be read.

    PgBouncer, too, commonly runs as the user `postgres`.
    """
    servers = [each for each in hidden if each.program in POSTGRES]
    others = [each.program for each in hidden if each not in servers and not _NEVER_LISTENS.fullmatch(each.program)]
    if not servers:
        return None
    # Clusters of one user cannot be told apart from here, but they do not share a port.
    if not others:
        return servers[0]
    if not listening.port:
        return servers[0] if _is_locked(listening.address, listening.uid) else None
    if set(others) != {"pgbouncer"}:
        return None
    # Each PgBouncer has one port. If that many ports are not PostgreSQL's, the rest are.
    ports = {each.port for each in _listening(process) if each.uid == listening.uid}
    paths = [(port, path) for port in ports for path, _ in _unix_sockets(f".s.PGSQL.{port}", process)]
    locked = {port for port, path in paths if _is_locked(path, listening.uid)}
    return servers[0] if listening.port in locked and len(ports - locked) >= len(others) else None


def _is_locked(path: str, uid: int | None) -> bool:
    """Whether a socket has a lock file. PostgreSQL keeps a lock file beside its socket. Poolers and tunnels do not."""
    with suppress(OSError):
        return os.stat(f"{path}.lock").st_uid == uid
    return False


def _unix_sockets(name: str, process: int | str) -> list[tuple[str, int]]:
    rows = (fields for fields in _rows(process, "unix") if len(fields) > 7 and fields[3] == _ACCEPTING)
    named = ((" ".join(fields[7:]), int(fields[6])) for fields in rows)
    return [(path, inode) for path, inode in named if os.path.basename(path) == name]


def _rows(process: int | str, table: str) -> Iterator[list[str]]:
    with open(f"/proc/{process}/net/{table}", errors="surrogateescape") as file:
        next(file, None)
        yield from map(str.split, file)


def _processes() -> list[tuple[int, str]]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [(pid, program) for pid in pids if (program := _program(pid))]


def _program(pid: int) -> str | None:
    with suppress(OSError), open(f"/proc/{pid}/comm", "rb", buffering=0) as file:
        return os.fsdecode(file.read(64)).strip()
    return None


def _uid(pid: int) -> int | None:
    """A process's effective user. The owner of its folder in /proc is root if it has changed its user."""
    with suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_bytes().partition(b"\nUid:")[2].split()[1])
    return None


def _holds(pid: int, listening: Socket) -> bool | None:
    """Whether a process holds the socket, or None if its descriptors are hidden."""
    try:
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(FileNotFoundError):
                if os.readlink(f"/proc/{pid}/fd/{descriptor}") == f"socket:[{listening.inode}]":
                    return True
    except PermissionError:
        return None
    except OSError:
        return False
    return False
