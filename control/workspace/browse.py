"""Looking at a workspace's folders and files, without ever leaving it.

Each part of a path is opened from the folder before it, and none may be a link. In paths and names, a byte that is
not UTF-8 is spelled `\\xNN`, and a backslash that would read as the start of such a spelling is `\\x5c`.
"""

import codecs
import errno
import os
import re
import stat
from contextlib import ExitStack, suppress
from itertools import islice

from takeback.contract.errors import TakebackError, explain
from takeback.contract.json_type import Json
from takeback.contract.text import clean
from takeback.store.home import Home

MOST_BYTES = 256 << 10
MOST_ENTRIES = 1000
MOST_SORTED = 20_000
_MOST_PARTS = 256
_SPELLED = rb"x(5c|[89a-f][0-9a-f])"
_OPEN = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def look(root: str, relative: str) -> Json:
    """Return a folder's entries or a file's text, at a path as this function spells it. `root` is a real path."""
    parts = _parts(relative)
    path = _spell(b"/".join(parts))
    try:
        with ExitStack() as opened:
            fd = _open_root(root, opened)
            for name in parts:
                fd = _open_in(fd, name, opened, path)
            return {"path": path, **(_folder(fd) if stat.S_ISDIR(os.fstat(fd).st_mode) else _file(fd))}
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.EMLINK):
            raise _outside(path, "leads through a link") from None
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG):
            raise TakebackError("unknown_path", clean(f"There is no {path} in the workspace.")) from None
        raise explain(error) from None


def _parts(relative: str) -> list[bytes]:
    try:
        spelled = relative.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise TakebackError("unknown_path", "That is not the name of a file.") from None
    path = re.sub(rb"\\" + _SPELLED, lambda match: bytes([int(match[1], 16)]), spelled)
    parts = [part for part in path.split(b"/") if part not in (b"", b".")]
    if path.startswith(b"/") or b"\0" in path or b".." in parts:
        raise _outside(relative, "is not a path within the workspace")
    if len(parts) > _MOST_PARTS:
        raise TakebackError("unknown_path", "That path is nested too deep.")
    return parts


def _spell(name: bytes) -> str:
    return re.sub(rb"\\(?=" + _SPELLED + b")", rb"\\x5c", name).decode(errors="backslashreplace")


def _open_root(root: str, opened: ExitStack) -> int:
    """Open the workspace's folder without following a link.

    The folders above it may be links by now too, and need not be readable.
    """
    passing = getattr(os, "O_PATH", os.O_RDONLY) | os.O_NOFOLLOW | os.O_DIRECTORY
    fd = None
    try:
        for name in ("/", *filter(None, root.split("/"))):
            fd = os.open(name, passing, dir_fd=fd)
            opened.callback(os.close, fd)
        fd = os.open(".", _OPEN, dir_fd=fd)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        raise TakebackError("workspace_missing", clean(f"The workspace {root} was moved or deleted.")) from None
    opened.callback(os.close, fd)
    return fd


def _open_in(folder: int, name: bytes, opened: ExitStack, path: str) -> int:
    # Merely opening a FIFO or a device does something, so look first. What was opened is checked again.
    _check_kind(os.lstat(name, dir_fd=folder), path)
    fd = os.open(name, _OPEN, dir_fd=folder)
    opened.callback(os.close, fd)
    status = os.fstat(fd)
    _check_kind(status, path)
    with suppress(OSError):
        if os.path.samestat(status, os.stat(Home.locate().path)):
            raise _outside(path, "is takeback's own home, with its tokens and the secrets of every run")
    return fd


def _check_kind(status: os.stat_result, path: str) -> None:
    if stat.S_ISLNK(status.st_mode):
        raise _outside(path, "leads through a link")
    if stat.S_IFMT(status.st_mode) not in _KINDS:
        raise TakebackError("not_a_file", clean(f"{path} is neither a file nor a folder."))


def _folder(fd: int) -> Json:
    with os.scandir(fd) as found:
        items = [(not item.is_dir(follow_symlinks=False), item.name) for item in islice(found, MOST_SORTED)]
    entries = []
    for _, name in sorted(items)[:MOST_ENTRIES]:
        with suppress(OSError):  # It has just gone.
            entries.append(_entry(fd, os.fsencode(name)))
    return {"kind": "folder", "entries": entries, "truncated": len(items) > MOST_ENTRIES}


def _entry(folder: int, name: bytes) -> Json:
    status = os.lstat(name, dir_fd=folder)
    kind = _KINDS.get(stat.S_IFMT(status.st_mode), "other")
    entry = {"name": _spell(name), "kind": kind, "size": status.st_size if kind == "file" else 0}
    return {**entry, "target": _spell(os.readlink(name, dir_fd=folder))} if kind == "link" else entry


def _file(fd: int) -> Json:
    with open(fd, "rb", closefd=False) as file:
        data = file.read(MOST_BYTES + 1)
    truncated = len(data) > MOST_BYTES
    data = data[:MOST_BYTES]
    # A character that the limit cuts in two is dropped.
    text = None if b"\0" in data else codecs.getincrementaldecoder("utf-8")("replace").decode(data, not truncated)
    return {"kind": "file", "size": os.fstat(fd).st_size, "text": text, "truncated": truncated}


def _outside(path: str, why: str) -> TakebackError:
    return TakebackError("outside_workspace", clean(f"{path[:200]} {why}, so it is not shown."))
