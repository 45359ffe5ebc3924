"""Snapshots: what stood at some paths at one moment, as trees of blobs."""

import os
import struct
from collections.abc import Iterator
from typing import NamedTuple

from takeback.store.blobs import Blobs
from takeback.store.locks import is_within

FILE, FOLDER, LINK, FIFO, SOCKET, UNPROTECTED = "fdlpsu"

_ENTRY_HEADER = struct.Struct("<BHQHH")
_NAME_AND_REF_LENGTHS = struct.Struct("<11xHH")


class Entry(NamedTuple):
    kind: str
    mode: int = 0
    size: int = 0
    """Of a file. For what is not protected, a fingerprint that shows when it changes."""
    ref: bytes = b""
    """A file's or tree's digest, a link's target, or why it is not protected."""

    def bare(self) -> "Entry":
        """A folder by itself, without what it holds."""
        return Entry(FOLDER, self.mode) if self.kind == FOLDER else self


class Change(NamedTuple):
    before: Entry | None
    after: Entry | None


Tree = dict[bytes, Entry]


def kind_of(entry: Entry | None) -> str | None:
    return entry.kind if entry else None


def encode_tree(tree: Tree) -> bytes:
    pack = _ENTRY_HEADER.pack
    return b"".join(
        pack(ord(kind), mode, size, len(name), len(ref)) + name + ref
        for name, (kind, mode, size, ref) in sorted(tree.items())
    )


def decode_tree(data: bytes) -> Tree:
    # `tuple.__new__` skips the named tuple's constructor, which is half of this loop's time.
    unpack, header_size, make, end = _ENTRY_HEADER.unpack_from, _ENTRY_HEADER.size, tuple.__new__, len(data)
    tree, offset = {}, 0
    while offset < end:
        kind, mode, size, name_length, ref_length = unpack(data, offset)
        name_start = offset + header_size
        ref_start = name_start + name_length
        offset = ref_start + ref_length
        tree[data[name_start:ref_start]] = make(Entry, (chr(kind), mode, size, data[ref_start:offset]))
    return tree


def _encoded_entries(data: bytes) -> set[bytes]:
    unpack, header_size, end = _NAME_AND_REF_LENGTHS.unpack_from, _ENTRY_HEADER.size, len(data)
    entries, offset = set(), 0
    while offset < end:
        name_length, ref_length = unpack(data, offset)
        start, offset = offset, offset + header_size + name_length + ref_length
        entries.add(data[start:offset])
    return entries


def entry_to_json(entry: Entry | None) -> list[object] | None:
    return [entry.kind, entry.mode, entry.size, entry.ref.hex()] if entry else None


def entry_from_json(fields: list[str] | None) -> Entry | None:
    return Entry(fields[0], int(fields[1]), int(fields[2]), bytes.fromhex(fields[3])) if fields else None


class Snapshot:
    """Roots are absolute real paths. A root that did not exist has no entry."""

    def __init__(self, blobs: Blobs, roots: dict[str, Entry | None]) -> None:
        self.roots = roots
        self._blobs = blobs
        self._trees: dict[bytes, Tree] = {}

    @classmethod
    def load(cls, blobs: Blobs, ref: str) -> "Snapshot":
        return cls(blobs, {path: entry_from_json(entry) for path, entry in blobs.get_json(ref).items()})

    def save(self) -> str:
        return self._blobs.put_json({path: entry_to_json(entry) for path, entry in self.roots.items()})

    def children(self, entry: Entry | None) -> Tree:
        if entry is None or entry.kind != FOLDER:
            return {}
        if entry.ref not in self._trees:
            self._trees[entry.ref] = decode_tree(self._blobs.get(entry.ref))
        return self._trees[entry.ref]

    def get(self, path: str) -> Entry | None:
        root = max((root for root in self.roots if is_within(path, root)), key=len, default=None)
        if root is None:
            return None
        entry = self.roots[root]
        for name in filter(None, os.fsencode(path[len(root) :]).split(b"/")):
            entry = self.children(entry).get(name)
        return entry

    def walk(self, path: str) -> Iterator[tuple[str, Entry]]:
        """What is at a path, and everything under it."""
        top = self.get(path)
        stack = [(path, top)] if top else []
        while stack:
            path, entry = stack.pop()
            yield path, entry.bare()
            stack += [(f"{path}/{os.fsdecode(name)}", child) for name, child in self.children(entry).items()]

    def changes_to(self, later: "Snapshot") -> dict[str, Change]:
        """Every path that differs, under the roots that both know."""
        changes = {}
        stack = [(root, entry, later.roots[root]) for root, entry in self.roots.items() if root in later.roots]
        while stack:
            path, old, new = stack.pop()
            if old == new:
                continue
            change = Change(old.bare() if old else None, new.bare() if new else None)
            if change.before != change.after:
                changes[path] = change
            if UNPROTECTED in (kind_of(old), kind_of(new)):
                continue
            # Most of a folder stays the same, and need not be decoded.
            before, after = self._encoded_children(old), later._encoded_children(new)
            olds, news = decode_tree(b"".join(before - after)), decode_tree(b"".join(after - before))
            differing = olds.keys() | news.keys()
            stack += [(f"{path}/{os.fsdecode(name)}", olds.get(name), news.get(name)) for name in differing]
        return changes

    def _encoded_children(self, entry: Entry | None) -> set[bytes]:
        return _encoded_entries(self._blobs.get(entry.ref)) if entry and entry.kind == FOLDER else set()
