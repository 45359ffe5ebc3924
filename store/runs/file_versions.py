"""The tracer's notes of what a run found in a file and what it left there, and the copies that they name.

The time between the two is a *span*. What differs across a span is the run's change, and what differs between two
spans is somebody else's. A `TracedChange` under the followed roots begins a span, and so does a `FOUND` note.
"""

import os
import stat
from contextlib import suppress
from typing import Any, NamedTuple

from takeback.store.runs.trace_record import FileStamp

FOLLOWS = "follows"
"""The note with the `roots` that are followed from then on, and whether the tracer `skips_bytecode` under them."""
BYTECODE = "/__pycache__/"
"""Half the calls of installing a Python package are in such folders, which snapshots leave out by default."""
FOUND, LEFT = "found", "left"
"""The notes that begin and end spans. Their `versions` have a `FileVersion` for each path."""
MIXED = "mixed"
"""The note with the `paths` that another process has written during their spans, each with the inode that it has."""
ASKED = "trace-asked"
"""The file by which a reader has the tracer bring these notes up to date. The tracer then deletes it."""
COPIES = "local/copies"
"""In the run's folder, where no shared store gets it. A copy is named by its time, and lasts until it is recorded."""


class FileVersion(NamedTuple):
    """What was at a path at one moment."""

    stamp: FileStamp | None
    metadata: str | None = None
    """Encoded `Metadata`, in hex. None if the run found the file as a snapshot has it, or as it had left it itself."""
    contents: str | None = None
    """A symbolic link's target, or the name of a file's copy if one was made."""

    @classmethod
    def read(cls, fields: list[Any]) -> "FileVersion":
        return cls(fields[0] and FileStamp(*fields[0]), *fields[1:])

    @property
    def contents_key(self) -> tuple[int, int, int] | None:
        """What stays the same for as long as nobody writes the file."""
        return self.stamp and (self.stamp.inode, self.stamp.size, self.stamp.mtime_ns)

    def is_same_as(self, other: "FileVersion") -> bool:
        """Whether nothing shows a change between the two. A folder's times are those of what it holds."""
        if self.stamp is None or other.stamp is None:
            return self.stamp is other.stamp
        if None not in (self.metadata, other.metadata) and self.metadata != other.metadata:
            return False
        is_unwritten = stat.S_ISDIR(self.stamp.mode) or self.contents_key == other.contents_key
        return is_unwritten and self.stamp.mode == other.stamp.mode


def discard_copies(run_folder: str | os.PathLike[str], before_ns: int) -> None:
    folder = os.path.join(run_folder, COPIES)
    with suppress(OSError):
        for name in os.listdir(folder):
            if name.isdecimal() and int(name) < before_ns:
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(folder, name))
