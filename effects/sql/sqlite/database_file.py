"""Creating or deleting the database's file, where a change has deleted or created it."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from takeback.effects.base.effect import Stuck
from takeback.effects.base.sqlite_files import holders_of, members_of
from takeback.effects.sql.sqlite.change import FileProperties, SqliteChange
from takeback.effects.sql.sqlite.query_runner import Handle, literal, opened


def facts(db: Handle, schema: str, mode: int) -> FileProperties:
    return FileProperties(
        stat.S_IMODE(mode), db.one("PRAGMA encoding"), db.one(f"PRAGMA {schema}.journal_mode") == "wal"
    )


def stamp_of(path: str) -> list[list[int]]:
    """The inode, size and times of the file and of its write-ahead log. Each ends with the time of the last change."""
    stamp = []
    for each in (path, f"{path}-wal"):
        with suppress(FileNotFoundError):
            status = os.stat(each)
            changed = status.st_ctime_ns if each == path else status.st_mtime_ns  # As root, a reader chowns the log.
            stamp.append([status.st_ino, status.st_size, status.st_mtime_ns, changed])
    return stamp


@contextmanager
def for_restoring(path: str, change: SqliteChange, may_be_absent: bool, is_copy: bool) -> Iterator[Handle | None]:
    """Open the database, after making it if the change deleted it.

    Yields None if the change created it, and it is gone again.
    """
    deleted = change.before.file
    if not os.path.exists(path) and not deleted:
        may_be_reverted_already = change.after.file and may_be_absent
        if change and not may_be_reverted_already:
            raise Stuck("The database has been moved or deleted since.")
        yield None
        return
    if os.path.islink(path):
        raise Stuck("The database has been replaced by a link since.")
    if deleted and not os.path.exists(path):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with opened(path, "rwc"):
            os.chmod(path, deleted.mode)
    with opened(path) as db:
        if is_copy:
            db.run("PRAGMA synchronous = OFF")
        if deleted and not db.one("PRAGMA page_count"):
            db.run(f"PRAGMA encoding = {literal(deleted.encoding)}")
            db.run(f"PRAGMA journal_mode = {'WAL' if deleted.wal else 'DELETE'}")
        yield db


def remove_if_new(path: str, change: SqliteChange) -> list[str]:
    """Delete a file that the change created, once its contents have been reverted. Returns notes."""
    if not (change.after.file and os.path.exists(path)):
        return []
    if holder := holders_of({path}).get(path):
        return [f"the file stays, because process {holder} has it open"]
    with opened(path) as db:
        db.run("BEGIN IMMEDIATE")
        if db.one("SELECT count(*) FROM sqlite_master WHERE name NOT GLOB 'sqlite_*'"):
            return ["the file stays, because it holds what others have created since"]
        for each in members_of(path):
            with suppress(FileNotFoundError):
                os.unlink(each)
    return []
