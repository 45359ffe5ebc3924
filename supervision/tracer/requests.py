"""What the tracer does for takeback's own code inside a run, and for which processes."""

import os
import re
from contextlib import ExitStack
from functools import cache
from typing import Any

from takeback.store.system import tracer_requests
from takeback.supervision.tracer.tracees import Thread

TOPICS = (tracer_requests.MAY_WATCH, tracer_requests.WATCH, tracer_requests.START_SERVICE)
_RIGHTS = re.compile(rb"\n(?:Uid|Gid|Groups|CapEff|CapBnd):.*")
_PLACES = ("root", "ns/mnt", "ns/user", "ns/net", "ns/pid", "ns/ipc")


def is_as_free_as_tracer(thread: Thread) -> bool:
    try:
        return not thread.process.is_confined and _standing(thread.tid) == _own_standing()
    except OSError:
        return False


@cache
def _own_standing() -> list[object]:
    return _standing("self")


@cache
def _places() -> list[str]:
    """List those that this kernel has."""
    return [name for name in _PLACES if os.path.lexists(f"/proc/self/{name}")]


def _standing(process: int | str) -> list[object]:
    with open(f"/proc/{process}/status", "rb", buffering=0) as status:
        rights = _RIGHTS.findall(status.readall())
    try:
        with open(f"/proc/{process}/attr/current", "rb") as file:
            label = file.read()
    except OSError:  # No security module labels processes.
        label = b""
    places = [os.readlink(f"/proc/{process}/{name}") for name in _places()]
    return [label, *places, *rights]


def start_service(thread: Thread, fields: dict[str, Any]) -> None:
    """Do the tracer's part of `detached.start_through_tracer`."""
    from takeback.store.system.detached import start_orphan

    with ExitStack() as stack:

        def borrow(name: str, flags: int) -> int:
            fd = os.open(thread.folder + b"fd/%d" % fields[name], flags | os.O_NONBLOCK | os.O_NOCTTY)
            stack.callback(os.close, fd)
            os.set_blocking(fd, True)
            return fd

        stdin, output = borrow("stdin", os.O_RDONLY), borrow("output", os.O_WRONLY | os.O_APPEND)
        answer = borrow("pid", os.O_WRONLY)
        os.write(answer, b"%d" % start_orphan(fields["command"], fields["environment"], fields["cwd"], stdin, output))
