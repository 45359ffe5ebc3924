"""Back up a home while it is in use, and unpack a backup.

Each part is copied before those that it refers to, so nothing in it dangles.

The lists of runs come first, then Temporal's database, the runs' folders, the index and the packs. So the copy is like
a home whose worker has been away for a moment: its logs are a little ahead of its workflows.
"""

import json
import os
import sqlite3
import stat
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from blake3 import blake3

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.store import disk_reserve, machine_id
from takeback.store.blobs import usage_lock
from takeback.store.blobs.index import BlobIndex
from takeback.store.home import Home
from takeback.store.maintenance import leftovers
from takeback.store.maintenance.owners import ADOPTING, RUNS, STEPS, names_in
from takeback.store.runs import local_lease
from takeback.store.runs.log import now
from takeback.store.snapshots.capture import Progress, no_progress
from takeback.store.system.atomic_files import (
    make_folder,
    naming,
    open_private,
    read_hint,
    remove,
    sync_file,
    sync_folder,
    write_all,
    write_json,
)
from takeback.store.system.paths import is_within

FORMAT = 2
SUMMARY, LISTING = "backup.json", "files.jsonl"
DATABASE = "services/temporal.db"
KEY_RECORDS = "services/key-of-*.json"
"""The ids of the payload keys in use, without which no worker of the home starts, and the server's own key."""
_FIRST = ("format.json", "workspaces", "ids", "attached", "conversations", "installed")
_LEFT_OUT = ("packs", "cache", "locks", "tmp", "collected", disk_reserve.NAME, leftovers.TRASH, ADOPTING)
_BLOCK = 1 << 20


@dataclass(frozen=True)
class Backup:
    folder: Path
    taken_at: str
    runs: int
    size: int
    has_temporal: bool
    listing: str
    """Its digest."""
    machine: str | None = None
    """The fingerprint of the one that was backed up."""

    @classmethod
    def open(cls, folder: Path) -> "Backup":
        fields = (read_hint(folder / SUMMARY) if folder.is_dir() else None) or {}
        if isinstance(fields, dict) and fields.pop("format", FORMAT) not in (1, FORMAT):
            raise TakebackError("store_format", printable(f"A later release wrote {folder}. Upgrade takeback."))
        with suppress(TypeError):
            return cls(folder, **fields)
        reason = f"{folder} is not a folder that `takeback backup` has finished: it has no valid {SUMMARY}."
        raise TakebackError("bad_backup", printable(reason))

    def unpack(self, target: Path, progress: Progress = no_progress) -> None:
        """Copy the backup's files into a folder, checking each against its digest."""
        done = 0
        for entry in self._entries():
            path = target / entry["path"]
            if not is_within(os.path.realpath(path.parent), str(target)):
                raise self._damaged(LISTING, "names a path outside the home")
            make_folder(path.parent)
            if "link" in entry:
                path.symlink_to(entry["link"])
                continue
            try:
                if _copy(self.folder / entry["path"], path, entry["mode"], entry["mtime"])[1] != entry["digest"]:
                    raise self._damaged(entry["path"], "does not match its digest")
            except FileNotFoundError:
                raise self._damaged(entry["path"], "is missing") from None
            progress("Restoring", done := done + entry["size"], self.size)
        _sync_folders(target)

    def _entries(self) -> Iterator[dict[str, Any]]:
        listing = self.folder / LISTING
        if not listing.is_file() or _digest_of(listing) != self.listing:
            raise self._damaged(LISTING, "is missing, or does not match its digest")
        with listing.open("rb") as lines:
            for entry in map(json.loads, lines):
                if ".." in PurePosixPath(entry["path"]).parts:
                    raise self._damaged(LISTING, "names a path outside the home")
                yield entry

    def _damaged(self, name: str, how: str) -> TakebackError:
        return TakebackError("bad_backup", printable(f"{self.folder / name} {how}. Nothing was restored."))


def back_up(home: Home, folder: Path, timeout: float = 600) -> Backup:
    """Copy a home into a folder that is new or empty."""
    if is_within(os.path.realpath(folder), str(home.path)):
        raise TakebackError("bad_destination", printable(f"{folder} lies inside takeback's own home."))
    is_occupied = os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir()))
    if is_occupied:
        raise TakebackError("bad_destination", printable(f"{folder} exists, and is not an empty folder."))
    packs = home.store_folder("packs")
    with usage_lock.maintenance_lock(packs, timeout):
        is_new = not folder.exists()
        # Whoever creates it owns the folder, and may clear it.
        listing = open_private(make_folder(folder) / LISTING, os.O_WRONLY | os.O_EXCL)
        try:
            return _Copying(home, folder, listing).copy_all()
        except BaseException:
            for name in ("store", "services", LISTING):
                remove(folder / name)
            if is_new:
                with suppress(OSError):
                    folder.rmdir()
            raise
        finally:
            os.close(listing)


class _Copying:
    def __init__(self, home: Home, folder: Path, listing: int) -> None:
        self._home = home
        self._folder = folder
        self._listing = listing
        self._size = self._began_ns = 0

    def copy_all(self) -> Backup:
        store = self._home.path / "store"
        for name in _FIRST:
            self._tree(f"store/{name}")
        taken_at = now()
        self._began_ns = time.time_ns()
        if has_temporal := (self._home.path / DATABASE).exists():
            self._database()
        for record in self._home.path.glob(KEY_RECORDS):
            self._tree(str(record.relative_to(self._home.path)))
        rest = (name for name in names_in(store) if name not in (*_FIRST, *_LEFT_OUT, RUNS, STEPS))
        for name in (RUNS, STEPS, *rest):
            self._tree(f"store/{name}")
        self._packs()
        sync_file(self._listing)
        _sync_folders(self._folder)
        runs = len(names_in(self._folder / "store" / RUNS))
        listing = _digest_of(self._folder / LISTING)
        fields = {"taken_at": taken_at, "runs": runs, "size": self._size, "has_temporal": has_temporal}
        fields["machine"] = machine_id.fingerprint()
        write_json(self._folder / SUMMARY, {"format": FORMAT, **fields, "listing": listing})
        return Backup.open(self._folder)

    def _tree(self, name: str) -> None:
        source = self._home.path / name
        with suppress(FileNotFoundError):
            status = source.lstat()
            if stat.S_ISDIR(status.st_mode):
                # What a log refers to is written before it, and so is copied after it.
                for inner in sorted(os.listdir(source), key=lambda inner: inner != "log"):
                    self._tree(f"{name}/{inner}")
            elif stat.S_ISLNK(status.st_mode):
                self._list({"path": name, "link": os.readlink(source)})
            elif stat.S_ISREG(status.st_mode) and not self._would_mislead(source, status):
                self._file(name, status)

    def _would_mislead(self, source: Path, status: os.stat_result) -> bool:
        """Whether a file must be left out, because it would be wrong after a restore.

        A lease's deadline holds only here and now. A later revert's result is one that no workflow has asked for. A
        later upload may have sent what the copy lacks.
        """
        is_later = 0 < self._began_ns <= status.st_mtime_ns
        if source.parent.name == "shared":
            return source.name.startswith("until-") or (source.name == local_lease.PROGRESS and is_later)
        return source.parent.name == "reverts" and is_later

    def _file(self, name: str, status: os.stat_result, most: int | None = None) -> None:
        make_folder((self._folder / name).parent)
        size, digest = _copy(self._home.path / name, self._folder / name, most=most)
        self._note(name, size, digest, status)

    def _database(self) -> None:
        target = self._folder / DATABASE
        os.close(open_private(make_folder(target.parent) / target.name, os.O_WRONLY))
        try:
            with (
                closing(sqlite3.connect(self._home.path / DATABASE, timeout=120)) as source,
                closing(sqlite3.connect(target)) as copy,
            ):
                source.backup(copy)
                copy.execute("PRAGMA journal_mode = DELETE")  # So that it is one file, whoever looks into it.
        except sqlite3.Error as error:
            raise TakebackError("io_error", f"Temporal's database could not be copied: {error}.") from None
        self._note_made(DATABASE)

    def _packs(self) -> None:
        """Copy the index, and as much of each pack as it knows of. Only gc shortens that part."""
        name = "store/packs/index.db"
        os.close(open_private(make_folder((self._folder / name).parent) / "index.db", os.O_WRONLY))
        with closing(BlobIndex(self._home.store_folder("packs"), blocks_gc=False)) as index:
            index.copy_to(self._folder / name)
        with closing(sqlite3.connect(self._folder / name)) as copy:
            sizes = copy.execute("SELECT name, size FROM packs WHERE size").fetchall()
        self._note_made(name)
        for pack, size in sizes:
            with suppress(FileNotFoundError):  # The copy then knows it to be missing too.
                self._file(f"store/packs/{pack}", (self._home.path / "store" / "packs" / pack).stat(), size)

    def _note_made(self, name: str) -> None:
        status = (self._folder / name).stat()
        self._note(name, status.st_size, _digest_of(self._folder / name), status)

    def _note(self, name: str, size: int, digest: str, status: os.stat_result) -> None:
        facts = {"size": size, "digest": digest, "mode": status.st_mode & 0o700, "mtime": status.st_mtime_ns}
        self._list({"path": name, **facts})
        self._size += size

    def _list(self, entry: dict[str, object]) -> None:
        with naming(self._folder / LISTING):
            write_all(self._listing, json.dumps(entry).encode() + b"\n")


def _copy(
    source: Path, target: Path, mode: int = 0o600, mtime: int | None = None, most: int | None = None
) -> tuple[int, str]:
    """Copy a file, and return the size and the digest.

    It stops at the present size, so that it ends even if the file keeps growing.
    """
    hasher = blake3()
    copied = 0
    with source.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        left = size if most is None else min(size, most)
        fd = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode | 0o600)
        try:
            while block := file.read(min(left - copied, _BLOCK)):
                with naming(target):
                    write_all(fd, block)
                hasher.update(block)
                copied += len(block)
            if mtime is not None:
                os.utime(fd, ns=(mtime, mtime))
            sync_file(fd)
        finally:
            os.close(fd)
    return copied, hasher.hexdigest()


def _digest_of(path: Path) -> str:
    return blake3().update_mmap(path).hexdigest()


def _sync_folders(top: Path) -> None:
    for folder, _, _ in os.walk(top):
        sync_folder(Path(folder))
