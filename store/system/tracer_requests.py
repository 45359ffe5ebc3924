"""Let a traced process ask something of its tracer.

A request is a call that the tracer stops anyway, on a descriptor that cannot exist. So it needs no socket, works in
any sandbox, and does nothing where there is no tracer.
"""

import errno
import json
import os
import sys

DESCRIPTOR = -0x7A6B
LONGEST = 4 << 20
ANSWERS_FROM = 1000
"""An answer comes as an error number from here on, where the kernel has none."""

MAY_WATCH, WATCH, START_SERVICE, CATCH_UP = "may watch", "watch", "start service", "catch up"
"""The topics that the tracer answers itself, with 1 for yes and 0 for no. Others go to its observers."""
SEIZED, REFUSED, RECORDED, BEHIND = b"+", b"-", b".", b"!"
"""What a tracer sends to its supervisor: whether it traces the command, and whether all up to its end is on record."""


def ask_tracer(topic: str, **fields: object) -> int | None:
    """Return the tracer's answer, from 0 to 3000, or None if takeback does not trace this process."""
    if sys.platform != "linux":
        return None
    try:
        os.mkdir(json.dumps([topic, fields]), dir_fd=DESCRIPTOR)
    except OSError as error:
        if (number := error.errno or errno.EBADF) >= ANSWERS_FROM:
            return number - ANSWERS_FROM
    return None
