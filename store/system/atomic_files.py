"""Write and read private files so that a crash leaves each either old or new."""

import fcntl
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError

_after_write: ContextVar[Callable[[Path], None] | None] = ContextVar("takeback.after_write", default=None)


@contextmanager
def after_each_write(copy: Callable[[Path], None]) -> Iterator[None]:
    """Make each durable `write_file` within it return only once `copy` has had the file."""
    token = _after_write.set(copy)
    try:
        yield
    finally:
        _after_write.reset(token)


def sync_file(fd: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
    else:
        os.fdatasync(fd)


def sync_folder(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def make_folder(path: Path) -> Path:
    """Create a folder and its parents, for their owner alone, whatever the umask."""
    if not path.is_dir():
        make_folder(path.parent)
        with suppress(FileExistsError):
            path.mkdir(0o700)
            path.chmod(0o700)
            sync_folder(path.parent)
    return path


def open_private(path: Path, flags: int) -> int:
    fd = os.open(path, flags | os.O_CREAT, 0o600)
    os.fchmod(fd, 0o600)
    return fd


@contextmanager
def naming(path: Path | str) -> Iterator[None]:
    """Add a file's name to the errors of `write` and `fsync`, which carry none."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def write_all(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        view = view[os.write(fd, view) :]


def append_to(path: Path, data: bytes) -> None:
    """Append to a file, without syncing it."""
    fd = open_private(path, os.O_WRONLY | os.O_APPEND)
    try:
        with naming(path):
            write_all(fd, data)
    finally:
        os.close(fd)


def write_file(path: Path, data: bytes, durable: bool = True) -> None:
    """Replace a file in one step."""
    fd, temporary = tempfile.mkstemp(dir=make_folder(path.parent), prefix=".", suffix=".tmp")
    try:
        with naming(path):
            os.fchmod(fd, 0o600)
            write_all(fd, data)
            if durable:
                sync_file(fd)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise
    finally:
        os.close(fd)
    if durable:
        sync_folder(path.parent)
        if copy := _after_write.get():
            copy(path)


def remove(path: Path) -> None:
    """Remove a file, or a folder with all in it, read-only ones too. No link is followed."""
    if path.is_symlink() or not path.is_dir():
        return path.unlink(missing_ok=True)
    path.chmod(0o700)
    for folder, subfolders, _ in os.walk(path):
        for inner in (Path(folder, name) for name in subfolders):
            if not inner.is_symlink():
                inner.chmod(0o700)
    shutil.rmtree(path)


def write_json(path: Path, value: object, durable: bool = True) -> None:
    write_file(path, json.dumps(value).encode(), durable)


def read_json(path: Path) -> Any:
    """Read a JSON file, or return None if there is none."""
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise TakebackError("store_damaged", f"{path} is damaged: it is not valid JSON.") from None


def read_hint(path: Path) -> Any:
    """Read a JSON file that is not synced, so that a damaged one means the same as none."""
    try:
        return read_json(path)
    except TakebackError:
        return None
