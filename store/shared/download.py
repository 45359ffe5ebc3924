"""Download a run's folder and its blobs from the shared store."""

import os
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.shared.lease import Lease, LeaseRecord
from takeback.store.shared.parts import BLOB, FILE, TAIL, PartItem, newest_first
from takeback.store.system.atomic_files import make_folder, open_private, sync_file, sync_folder, write_all, write_file


def download(lease: Lease, record: LeaseRecord, home: Home, folder: Path) -> list[bytes]:
    """Download a run into an empty folder, and return the digests of its blobs."""
    digests: list[bytes] = []
    settled: set[str] = set()
    with Blobs(home) as blobs:
        for items in newest_first(lease, record.newest_part):
            digests += blobs.put_many([item.data for item in items if item.kind == BLOB], verify=True)
            for item in items:
                if item.kind == TAIL:
                    _write_tail(_place(folder, item), item)
                elif item.kind != BLOB and item.name not in settled:
                    settled.add(item.name)
                    if item.kind == FILE:
                        write_file(_place(folder, item), item.data)
        blobs.commit()
    for name in (name for name, size in record.sizes.items() if size):
        with (folder / name).open("rb") as file:
            sync_file(file.fileno())
    sync_folder(folder)
    return digests


def _place(folder: Path, item: PartItem) -> Path:
    if not {"", ".", ".."}.isdisjoint(item.name.split("/")):
        raise TakebackError("store_damaged", "The shared store names a file outside the run's folder.")
    return make_folder(folder) / item.name


def _write_tail(path: Path, item: PartItem) -> None:
    fd = open_private(path, os.O_WRONLY)
    try:
        os.lseek(fd, item.offset, os.SEEK_SET)
        write_all(fd, item.data)
    finally:
        os.close(fd)
