"""Snapshots: what stood at some paths at one moment, as trees of blobs."""

import os
import struct
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from takeback.store.blobs.store import Blobs
from takeback.store.system.paths import is_within

FILE, FOLDER, LINK, FIFO, SOCKET, UNPROTECTED = "fdlpsu"
IGNORED = "i"
"""Only its name and inode are kept, to tell where it moves. No reader of trees sees it without asking."""

_FORMAT_2 = b"\x02"
"""Trees of format 1 start with a kind."""
_HEADER = struct.Struct("<BHQHHQIII")
_LENGTHS = struct.Struct("<11xHH16xI")
_FORMAT_1_HEADER = struct.Struct("<BHQHH")
LINK_TARGET = "->"


class Entry(NamedTuple):
    """One file, folder or link in a snapshot's tree.

    Two are equal if a person would call them the same. Their inodes do not count, nor what is not known of one.
    """

    kind: str
    mode: int = 0
    size: int = 0
    """Of a file. For what is not protected, a fingerprint that shows when it changes."""
    ref: bytes = b""
    """A file's or tree's digest, a link's target, or why it is not protected."""
    metadata: bytes | None = None
    """Encoded `Metadata`. None if it is not known, as in format 1, or is left to whoever writes the entry."""
    inode: int = 0
    """For what is not protected, a fingerprint that a rename keeps."""
    links: int = 1
    """How many names it has, here or anywhere."""
    generation: int = 0
    """Of the inode, if it has several names."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Entry) or self[:4] != other[:4]:
            return False
        return self.metadata == other.metadata or self.metadata is None or other.metadata is None

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self[:4])

    def bare(self) -> "Entry":
        """Return the entry without a folder's contents."""
        return Entry(FOLDER, self.mode, 0, b"", self.metadata, self.inode) if self.kind == FOLDER else self

    @property
    def link_key(self) -> "LinkKey":
        """A key that is the same for the hard links of one file. Inode numbers alone repeat across file systems."""
        return self.inode, self.generation, self


LinkKey = tuple[int, int, Entry]


class Change(NamedTuple):
    before: Entry | None
    after: Entry | None


Tree = dict[bytes, Entry]
Difference = tuple[str, Entry | None, Entry | None]


def kind_of(entry: Entry | None) -> str | None:
    return entry.kind if entry else None


def encode_tree(tree: Tree) -> bytes:
    pack = _HEADER.pack
    return _FORMAT_2 + b"".join(
        [
            pack(ord(kind), mode, size, len(name), len(ref), inode, links, generation, len(metadata))
            + name
            + ref
            + metadata
            if metadata
            else pack(ord(kind), mode, size, len(name), len(ref), inode, links, generation, 0) + name + ref
            for name in sorted(tree)
            for kind, mode, size, ref, metadata, inode, links, generation in (tree[name],)
        ]
    )


def decode_tree(data: bytes, with_ignored: bool = False) -> Tree:
    """Decode a tree. Raises `ValueError` or `struct.error` for what is no tree."""
    if not data.startswith(_FORMAT_2):
        return _decode_format_1(data)
    # `tuple.__new__` skips the named tuple's constructor, which is half of this loop's time.
    unpack = _HEADER.unpack_from
    header_size = _HEADER.size
    make = tuple.__new__
    end = len(data)
    tree = {}
    offset = 1
    hidden = -1 if with_ignored else ord(IGNORED)
    while offset < end:
        kind, mode, size, name_length, ref_length, inode, links, generation, metadata_length = unpack(data, offset)
        name_start = offset + header_size
        ref_start = name_start + name_length
        ref_end = ref_start + ref_length
        offset = ref_end + metadata_length
        if kind != hidden:
            fields = (chr(kind), mode, size, data[ref_start:ref_end], data[ref_end:offset], inode, links, generation)
            tree[data[name_start:ref_start]] = make(Entry, fields)
    if offset != end:
        raise ValueError("It is no tree.")
    return tree


def _decode_format_1(data: bytes) -> Tree:
    tree, offset = {}, 0
    while offset < len(data):
        kind, mode, size, name_length, ref_length = _FORMAT_1_HEADER.unpack_from(data, offset)
        ref_start = offset + _FORMAT_1_HEADER.size + name_length
        offset = ref_start + ref_length
        if chr(kind) not in "fdlpsu" or offset > len(data):
            raise ValueError("It is no tree.")
        tree[data[ref_start - name_length : ref_start]] = Entry(chr(kind), mode, size, data[ref_start:offset])
    return tree


def _encoded_entries(data: bytes) -> set[bytes]:
    unpack = _LENGTHS.unpack_from
    header_size = _HEADER.size
    end = len(data)
    entries, offset = set(), 1
    while offset < end:
        name_length, ref_length, metadata_length = unpack(data, offset)
        start = offset
        offset = offset + header_size + name_length + ref_length + metadata_length
        entries.add(data[start:offset])
    return entries


def _without_common(one: bytes, other: bytes) -> tuple[Tree, Tree]:
    """Decode the entries in which two trees differ. Most of a folder stays the same, and need not be decoded."""
    if one.startswith(_FORMAT_2) and other.startswith(_FORMAT_2):
        ones = _encoded_entries(one)
        others = _encoded_entries(other)
        one = _FORMAT_2 + b"".join(ones - others)
        other = _FORMAT_2 + b"".join(others - ones)
    return decode_tree(one, True), decode_tree(other, True)


def entry_to_json(entry: Entry | None) -> list[object] | None:
    if entry is None:
        return None
    kind, mode, size, ref, metadata, inode, links, generation = entry
    return [kind, mode, size, ref.hex(), None if metadata is None else metadata.hex(), inode, links, generation]


def entry_from_json(fields: list[Any] | None) -> Entry | None:
    """Decode an entry from its fields. Format 1 has only the first four."""
    if not fields:
        return None
    metadata = None if len(fields) == 4 or fields[4] is None else bytes.fromhex(fields[4])
    return Entry(fields[0], int(fields[1]), int(fields[2]), bytes.fromhex(fields[3]), metadata, *fields[5:])


class Snapshot:
    """The state of some roots at one moment. Roots are absolute real paths. A root that did not exist has no entry."""

    def __init__(
        self, blobs: Blobs, roots: dict[str, Entry | None], link_targets: dict[str, Entry | None] | None = None
    ) -> None:
        self.roots = roots
        self.link_targets = link_targets or {}
        """Files outside the roots that a symbolic link leads to."""
        self._blobs = blobs
        self._trees: dict[bytes, Tree] = {}
        self.trees_at_hand: dict[bytes, bytes] = {}
        """Those that taking it has read or written. They are the very ones that a comparison with the last needs."""
        self._compared: tuple[Snapshot, list[Difference]] | None = None

    @classmethod
    def load(cls, blobs: Blobs, ref: str) -> "Snapshot":
        snapshot = cls(blobs, {})
        for name, fields in blobs.get_json(ref).items():
            entries = snapshot.link_targets if name.startswith(LINK_TARGET) else snapshot.roots
            entries[name.removeprefix(LINK_TARGET)] = entry_from_json(fields)
        return snapshot

    def save(self) -> str:
        entries = {**self.roots, **{LINK_TARGET + path: entry for path, entry in self.link_targets.items()}}
        return self._blobs.put_json({name: entry_to_json(entry) for name, entry in entries.items()})

    def children(self, entry: Entry | None) -> Tree:
        if entry is None or entry.kind != FOLDER:
            return {}
        if entry.ref not in self._trees:
            self._trees[entry.ref] = decode_tree(self._blobs.get(entry.ref))
        return self._trees[entry.ref]

    def get(self, path: str) -> Entry | None:
        root = max((root for root in self.roots if is_within(path, root)), key=len, default=None)
        if root is None:
            return self.link_targets.get(path)
        entry = self.roots[root]
        for name in filter(None, os.fsencode(path[len(root) :]).split(b"/")):
            entry = self.children(entry).get(name)
        return entry

    def walk(self, path: str) -> Iterator[tuple[str, Entry]]:
        """Yield what is at a path, and everything under it."""
        top = self.get(path)
        stack = [(path, top)] if top else []
        while stack:
            path, entry = stack.pop()
            yield path, entry.bare()
            stack += [(f"{path}/{os.fsdecode(name)}", child) for name, child in self.children(entry).items()]

    def ignored_in(self, path: str, most_entries: int | None = None) -> Iterator[tuple[str, Entry]]:
        """Yield the ignored entries under a path, the shallowest first."""
        folders = deque([(path, self.get(path))])
        seen = 0
        while folders and (most_entries is None or seen < most_entries):
            path, folder = folders.popleft()
            for name, entry in decode_tree(self._encoded_tree(folder), True).items():
                seen += 1
                if entry.kind == IGNORED:
                    yield f"{path}/{os.fsdecode(name)}", entry
                elif entry.kind == FOLDER:
                    folders.append((f"{path}/{os.fsdecode(name)}", entry))

    @cached_property
    def hard_links(self) -> dict[LinkKey, set[str]]:
        """The names here of each file that has several. It reads every tree."""
        found: dict[LinkKey, set[str]] = {}
        for root in self.roots:
            for path, entry in self.walk(root):
                if entry.links > 1:
                    found.setdefault(entry.link_key, set()).add(path)
        return found

    def changes_to(self, later: "Snapshot") -> dict[str, Change]:
        """Return every path that differs, under the roots that both know. Equal sides mean other hard links."""
        changes = {}
        for path, old, new in self.differences_to(later):
            before = old.bare() if old and old.kind != IGNORED else None
            after = new.bare() if new and new.kind != IGNORED else None
            if before and after and max(before.links, after.links) > 1:
                differs = self._linked_file_differs(later, path, before, after)
            else:
                differs = before != after
            if differs:
                changes[path] = Change(before, after)
        return changes

    def _linked_file_differs(self, later: "Snapshot", path: str, before: Entry, after: Entry) -> bool:
        """Whether a file with several names has changed.

        A name that it gains or loses elsewhere, as when pnpm installs another project, is no change.
        """
        if before.kind == after.kind == UNPROTECTED:
            return (before.inode, before.mode) != (after.inode, after.mode)
        if before != after or before.inode in (0, after.inode):
            return before != after
        return self.hard_links.get(before.link_key, {path}) != later.hard_links.get(after.link_key, {path})

    def differences_to(self, later: "Snapshot") -> list[Difference]:
        """List the raw differences, also of ignored paths, and where only an inode differs."""
        if self._compared is None or self._compared[0] is not later:
            self._compared = later, list(self._compare(later))
        return self._compared[1]

    def _compare(self, later: "Snapshot") -> Iterator[Difference]:
        olds = self.roots | self.link_targets
        news = later.roots | later.link_targets
        stack = [(root, entry, news[root]) for root, entry in olds.items() if root in news]
        while stack:
            path, old, new = found = stack.pop()
            yield found
            kinds = (kind_of(old), kind_of(new))
            can_look_inside = FOLDER in kinds and UNPROTECTED not in kinds
            if can_look_inside and (old and old.ref) != (new and new.ref):
                earlier = (old and later.trees_at_hand.get(old.ref)) or self._encoded_tree(old)
                were, are = _without_common(earlier, later._encoded_tree(new))
                differing = were.keys() | are.keys()
                stack += [(f"{path}/{os.fsdecode(name)}", were.get(name), are.get(name)) for name in differing]

    def _encoded_tree(self, entry: Entry | None) -> bytes:
        if entry is None or entry.kind != FOLDER:
            return b""
        return self.trees_at_hand.get(entry.ref) or self._blobs.get(entry.ref)
