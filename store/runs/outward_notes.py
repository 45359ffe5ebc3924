"""The notes in the tracer's record about what reached beyond a run's own processes, and reading them.

topic       fields
host        `launch`, `host` (a name, an address, or a daemon's socket) and `port`, which is 0 for a socket
daemon      `name`, such as "Docker", and the client's `pid`
outward     `launch`, `process`, the redacted `line`, and `why` it cannot be undone
outward end `launch`, `process`, `why`, and the `status` as `subprocess` gives it
"""

import os
import zlib
from collections.abc import Sequence

from takeback.store.runs.trace_record import TraceRecord

HOST, DAEMON, OUTWARD, OUTWARD_END = "host", "daemon", "outward", "outward end"
OWN_COMMAND = "own command"
"""The request by which `commands.run` tells the tracer of a command that it has journaled itself."""


def hash_of(words: Sequence[str]) -> int:
    """Name a command in a request, however long it is."""
    return zlib.crc32(b"\0".join(map(os.fsencode, words)))


def daemons_used(run_folder: str | os.PathLike[str], start: int = 0, end: int | None = None) -> list[str]:
    """Name the container and build daemons that the run connected to between two places of its record.

    Such a daemon writes files on the run's behalf, and the tracer does not see that.
    """
    return list(dict.fromkeys(note.fields["name"] for note in TraceRecord(run_folder).notes(DAEMON, start, end)))
