"""The sweep phase of `gc`: drop unmarked blobs and compact the packs, beside writers and readers.

It may be cut off at any point.

1. `condemn` what is not marked. From then on a writer stores such a blob anew, and no cache vouches for it.
2. Wait for all who came before. Each has by then written down what it relied on.
3. Mark that too, and `drop` the condemned that are still not marked.
"""

import os
from collections.abc import Callable, Container, Iterator
from contextlib import closing
from operator import itemgetter
from pathlib import Path

from takeback.store.blobs.index import CONDEMNED, BlobIndex, Row
from takeback.store.blobs.packs import FULL_PACK, RECORD_HEADER, OpenPack
from takeback.store.maintenance.marks import Marks
from takeback.store.system.file_locks import try_lock

_ROWS_AT_ONCE = 2000
"""Few enough to hold up no writer, and for the index's journal to fit on a disk that is nearly full."""
_SORTED_AT_ONCE = 50_000
_COPIED_AT_ONCE = 16 << 20
_CONDEMN = f"UPDATE blobs SET damaged = damaged | {CONDEMNED} WHERE digest = ?"
_SPARE = f"UPDATE blobs SET damaged = damaged & ~{CONDEMNED} WHERE digest = ?"
_DROP = f"DELETE FROM blobs WHERE digest = ? AND damaged & {CONDEMNED}"
_MOVE = "UPDATE blobs SET pack = ?, offset = ? WHERE digest = ? AND pack = ? AND offset = ?"
_RESIZE = "INSERT OR REPLACE INTO packs VALUES (?, ?)"


def condemn(index: BlobIndex, marks: Marks) -> bool:
    """Flag the blobs that are not marked, and return whether any is flagged."""
    found = False
    for rows in index.rows(_ROWS_AT_ONCE):
        needed = marks.among([row[0] for row in rows])
        if new := [row[:1] for row in rows if row[0] not in needed and not row[4] & CONDEMNED]:
            index.change((_CONDEMN, new))
        found = found or bool(new) or any(row[4] & CONDEMNED for row in rows)
    if found:
        index.change(("UPDATE health SET epoch = epoch + 1", [()]))
    return found


def condemned(index: BlobIndex, marks: Marks) -> Iterator[tuple[list[bytes], list[bytes]]]:
    """Yield the condemned blobs in batches: those that have been marked since, and the others."""
    for rows in index.rows(_ROWS_AT_ONCE, f"damaged & {CONDEMNED}"):
        needed = marks.among([row[0] for row in rows])
        yield list(needed), [row[0] for row in rows if row[0] not in needed]


def drop(index: BlobIndex, marks: Marks) -> int:
    dropped = 0
    for needed, unneeded in condemned(index, marks):
        index.change((_SPARE, zip(needed)), (_DROP, zip(unneeded)))
        dropped += len(unneeded)
    return dropped


def compact(index: BlobIndex, packs: Path, slack: float, wait_for_earlier_users: Callable[[], None]) -> None:
    """Empty each pack of which more than the share `slack` is unused. The emptiest go first, which need least room."""
    used = index.used_sizes()
    sizes = index.pack_sizes()
    actual = {pack.name: pack.stat().st_size for pack in packs.glob("*.pack")}
    due = {name for name, size in actual.items() if size - used.get(name, 0) > size * slack}
    for name in sorted(due, key=lambda name: used.get(name, 0)):
        with (packs / name).open("r+b") as file:
            if not try_lock(file.fileno()):  # A writer has it. A later gc will compact it.
                continue
            if _move_out(index, packs, name, file.fileno(), due):
                wait_for_earlier_users()  # A reader may have looked a blob up before it moved.
                # The file stays, for the next writer. One that had opened it would write into a deleted file unawares.
                index.change((_RESIZE, [(name, 0)]))
                file.truncate(0)
                due.remove(name)
    if lost := sizes.keys() - actual.keys() - used.keys():
        unused = "DELETE FROM packs WHERE name = ?1 AND NOT EXISTS (SELECT 1 FROM blobs WHERE pack = ?1)"
        index.change((unused, zip(lost)))
    [(free,)] = index.ask("PRAGMA freelist_count")
    [(pages,)] = index.ask("PRAGMA page_count")
    if free > pages // 2:
        index.ask("VACUUM")


def in_pack_order(index: BlobIndex, where: str = "1", values: tuple[object, ...] = ()) -> Iterator[Row]:
    for rows in index.rows(_SORTED_AT_ONCE, where, values):
        yield from sorted(rows, key=itemgetter(1, 2))


def _move_out(index: BlobIndex, packs: Path, name: str, fd: int, avoid: Container[str]) -> bool:
    """Copy a pack's blobs to other packs, and return whether none is left.

    Where the pack and the index disagree, both stay as they are, to be mended.
    """
    batch: list[tuple[Row, bytes]] = []
    size, is_whole = 0, True
    for row in in_pack_order(index, "pack = ?", (name,)):
        header = RECORD_HEADER.pack(row[0], row[3])
        record = os.pread(fd, len(header) + min(row[3], FULL_PACK), max(0, row[2] - len(header)))
        if not record.startswith(header) or len(frame := record[len(header) :]) < row[3]:
            is_whole = False
            continue
        batch.append((row, frame))
        if (size := size + len(frame)) >= _COPIED_AT_ONCE or len(batch) >= 5 * _ROWS_AT_ONCE:
            _copy(index, packs, batch, avoid)
            batch, size = [], 0
    if batch:
        _copy(index, packs, batch, avoid)
    return is_whole


def _copy(index: BlobIndex, packs: Path, batch: list[tuple[Row, bytes]], avoid: Container[str]) -> None:
    with closing(OpenPack(packs, index.pack_sizes, avoid)) as pack:
        now = pack.append({row[0]: frame for row, frame in batch})
        pack.sync()
        moves = ((*now[row[0]][:2], *row[:3]) for row, _ in batch)
        index.change((_MOVE, moves), (_RESIZE, [(pack.name, pack.size)]))
