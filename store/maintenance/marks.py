"""The mark phase of `gc`: the set of blobs that are needed.

It is kept in a scratch database, so that memory does not grow with the store.
"""

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Self

from takeback.contract.errors import TakebackError
from takeback.store.blobs.packs import RECORD_HEADER
from takeback.store.blobs.store import Blobs
from takeback.store.maintenance import reachability

_IN_MEMORY = 100_000
_CACHE_KIB = 32 << 10
_MARKED = 1 << 7
"""In `parts`, a bit that stands for none of them."""


class Marks:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self._db = sqlite3.connect("", isolation_level=None)
        self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        self._db.execute("CREATE TABLE marks (digest BLOB PRIMARY KEY, parts INT) WITHOUT ROWID")
        self._db.execute("BEGIN")
        self._recent: dict[bytes, int] = {}
        self._new: list[bytes] = []
        self.size = 0
        """Of the marked blobs, as they are stored."""
        self.missing: list[bytes] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._db.close()
        if isinstance(error, sqlite3.Error):
            raise TakebackError("io_error", f"A scratch file failed: {error}. Set TMPDIR to a disk with room.")

    def add(self, roots: Iterable[bytes]) -> bool:
        """Mark these blobs and all below them. Returns whether all are there, and could be read."""
        unreadable: list[bytes] = []
        missing = len(self.missing)
        for _ in reachability.walk(self._blobs, roots, self, unreadable.append):
            pass
        self._count_sizes()
        return not unreadable and len(self.missing) == missing

    def forget_visits(self) -> None:
        """Make the next walk look below each marked blob again. The marks stay."""
        self._db.execute("UPDATE marks SET parts = ?", (_MARKED,))
        self._recent = {}

    @contextmanager
    def trial(self) -> Iterator[Callable[[], None]]:
        """Yield a function that removes the marks made since."""
        size = self.size
        missing = len(self.missing)

        def roll_back() -> None:
            self._db.execute("ROLLBACK TO trial")
            self._recent = {}
            self.size = size
            del self.missing[missing:]

        self._db.execute("SAVEPOINT trial")
        yield roll_back
        self._db.execute("RELEASE trial")

    def among(self, digests: Sequence[bytes]) -> set[bytes]:
        found: set[bytes] = set()
        for some in reachability.batched(digests):
            query = f"SELECT digest FROM marks WHERE digest IN ({','.join('?' * len(some))})"
            found.update(digest for (digest,) in self._db.execute(query, some))
        return found

    def is_first(self, digest: bytes) -> bool:
        part = 1 << reachability.part_of(digest)
        if self._recent.get(digest, 0) & part:
            return False
        if len(self._recent) > _IN_MEMORY:
            self._recent = {}
        digest = bytes(digest)
        (parts,) = self._db.execute("SELECT parts FROM marks WHERE digest = ?", (digest,)).fetchone() or (0,)
        self._recent[digest] = parts | part
        if parts & part:
            return False
        self._db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", (digest, parts | part))
        if not parts:
            self._new.append(digest)
            if len(self._new) >= reachability.BATCH:
                self._count_sizes()
        return True

    def _count_sizes(self) -> None:
        new = self._new
        self._new = []
        stored = self._blobs.stored(new)
        self.size += sum(RECORD_HEADER.size + length for _, _, length in stored.values())
        self.missing += [digest for digest in new if digest not in stored]
