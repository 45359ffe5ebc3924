"""Reads git's index, and merges it entry by entry. `git status` rewrites the file without changing what is staged."""

import hashlib
import struct
from bisect import bisect_left
from dataclasses import dataclass

from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.chunks import stored_bytes
from takeback.store.snapshots.trees import FILE, Entry

LARGEST = 64 << 20
"""Of the file, and of all its names: version 4 stores only how each differs from the one before."""
_HEADER = struct.Struct(">4sII")
_STAT_SIZE = 40
_EXTENDED = 0x4000
_NAME_LENGTH = 0x0FFF
_SUBMODULE = 0o160000


class UnreadableIndex(Exception):
    """The index is damaged, too large, or in a form whose entries are not all in the file (split or sparse)."""


@dataclass(frozen=True)
class _Staged:
    fixed: bytes
    """The entry as stored, up to its name."""

    @property
    def meaning(self) -> bytes:
        """Mode, object and flags, without the cached file times."""
        return self.fixed[24:28] + self.fixed[_STAT_SIZE:]

    @property
    def mtime(self) -> int:
        return int.from_bytes(self.fixed[8:12]) * 10**9 + int.from_bytes(self.fixed[12:16])

    @property
    def id(self) -> bytes:
        size = 32 if len(self.fixed) > _STAT_SIZE + 32 else 20
        return self.fixed[_STAT_SIZE : _STAT_SIZE + size].hex().encode()

    @property
    def is_submodule(self) -> bool:
        """Whether it is a submodule, whose object is in another repository."""
        return int.from_bytes(self.fixed[24:28]) == _SUBMODULE


Index = dict[bytes, list[_Staged]]
"""By path. A path in conflict has several stages."""


def load(blobs: Blobs, entry: Entry | None) -> tuple[Index, str]:
    if entry and (entry.kind != FILE or entry.size > LARGEST):
        raise UnreadableIndex
    return parse(stored_bytes(blobs, entry) if entry else None)


def parse(data: bytes | None) -> tuple[Index, str]:
    """Return the entries, and the name of the repository's hash."""
    if data is None:
        return {}, ""
    for algorithm in ("sha1", "sha256"):
        size = hashlib.new(algorithm).digest_size
        if data[-size:] in (hashlib.new(algorithm, data[:-size]).digest(), bytes(size)):
            try:
                return _entries(data[:-size], size), algorithm
            except (struct.error, ValueError, IndexError, UnreadableIndex):
                continue
    raise UnreadableIndex


def _entries(data: bytes, hash_size: int) -> Index:
    signature, version, count = _HEADER.unpack_from(data)
    if signature != b"DIRC" or version not in (2, 3, 4):
        raise UnreadableIndex
    index: Index = {}
    offset, name = _HEADER.size, b""
    size_of_names = 0
    for _ in range(count):
        (flags,) = struct.unpack_from(">H", data, offset + _STAT_SIZE + hash_size)
        start, offset = offset, offset + _STAT_SIZE + hash_size + (4 if flags & _EXTENDED else 2)
        fixed = data[start:offset]
        shared = b""
        if version == 4:
            dropped, offset = _varint(data, offset)
            shared = name[: len(name) - dropped]
        end = data.index(b"\0", offset)
        name = shared + data[offset:end]
        size_of_names += len(name)
        if flags & _NAME_LENGTH != min(len(name), _NAME_LENGTH) or size_of_names > LARGEST:
            raise UnreadableIndex
        offset = end + 1 if version == 4 else start + ((end - start + 8) & ~7)
        index.setdefault(name, []).append(_Staged(fixed))
    while offset < len(data):
        extension, size = struct.unpack_from(">4sI", data, offset)
        if not extension[:1].isupper():  # Only an extension with a capital letter may be dropped.
            raise UnreadableIndex
        offset += 8 + size
    return index


def _varint(data: bytes, offset: int) -> tuple[int, int]:
    value = data[offset] & 0x7F
    while data[offset] & 0x80:
        if value > LARGEST:
            raise UnreadableIndex
        offset += 1
        value = ((value + 1) << 7) | (data[offset] & 0x7F)
    return value, offset + 1


def staged(index: Index) -> dict[bytes, list[bytes]]:
    return {path: [stage.meaning for stage in stages] for path, stages in index.items()}


def objects_in(index: Index) -> dict[bytes, bytes]:
    """Return a path for each id that the repository must have."""
    return {stage.id: path for path, stages in index.items() for stage in stages if not stage.is_submodule}


def take_back(before: Index, after: Index, now: Index, force: bool) -> tuple[Index, list[bytes]]:
    """Return `now` without the change from `before` to `after`, and the paths that have been staged again since."""
    was, became, is_now = staged(before), staged(after), staged(now)
    result = dict(now)
    conflicts = []
    for path in sorted(was.keys() | became.keys()):
        if was.get(path) in (became.get(path), is_now.get(path)):
            continue
        if is_now.get(path) != became.get(path) and not force:
            conflicts.append(path)
        elif path in before:
            result[path] = before[path]
        else:
            del result[path]
    return result, conflicts + _also_folders(sorted(result))


def _also_folders(paths: list[bytes]) -> list[bytes]:
    """Return those of these sorted paths that others lie in."""
    following = (bisect_left(paths, path + b"/") for path in paths)
    return [
        path for path, at in zip(paths, following, strict=True) if at < len(paths) and paths[at].startswith(path + b"/")
    ]


def serialize(index: Index, algorithm: str) -> bytes:
    plain_size = _STAT_SIZE + hashlib.new(algorithm).digest_size + 2
    entries = [(path, stage.fixed) for path in sorted(index) for stage in index[path]]
    version = 3 if any(len(fixed) > plain_size for _, fixed in entries) else 2
    parts = [_HEADER.pack(b"DIRC", version, len(entries))]
    for path, fixed in entries:
        # With its times and size cleared, git compares the file itself instead of trusting a stale entry.
        entry = bytes(24) + fixed[24:28] + bytes(12) + fixed[_STAT_SIZE:] + path
        parts.append(entry + bytes(8 - len(entry) % 8))
    body = b"".join(parts)
    return body + hashlib.new(algorithm, body).digest()
