"""Find the blobs that a run or a step needs. In doubt, a blob counts as needed."""

import json
import os
import struct
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, Protocol, TypeVar

from takeback.store.blobs import pins
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.maintenance import reference_scan
from takeback.store.snapshots.chunks import CHUNK, DIGEST_SIZE
from takeback.store.snapshots.trees import FILE, FOLDER, LINK_TARGET, Entry, decode_tree, entry_from_json

T = TypeVar("T")

BATCH = 500
_NAME_NO_BLOB = ("output", "transcript", "spec.json", "secrets.json", "trace", pins.FILE_NAME)
_CHANGESET = {"before", "after", "changes", "doubtful", "context"}


class Ref(bytes):
    """The digest of a blob that must be stored, and may refer to others. Plain bytes are a guess at one."""


class Leaf(Ref):
    """The digest of a blob that refers to nothing, and so need not be read."""


class _Tree(Ref):
    pass


class _Chunks(Ref):
    pass


class OutsideRef(bytes):
    """The digest of a changeset's part outside the workspace. Only the machine on which that was changed has it."""


class LinkTargetRef(bytes):
    """The digest of a file outside the workspace that a link leads to. Another machine need not have it."""


class Visited(Protocol):
    def is_first(self, digest: bytes) -> bool:
        """Note a visit, and return whether it is the first.

        One blob can play two parts, such as a file's and a tree's, and each counts apart.
        """


def part_of(digest: bytes) -> int:
    return {Leaf: 0, _Tree: 1, _Chunks: 2}.get(type(digest), 3)


def roots_of(source: Path | bytes) -> Iterator[bytes]:
    """Yield the digests that a run's or a step's folder names, or one file in it, or some whole lines of one.

    Some may repeat.
    """
    if isinstance(source, bytes):
        yield from reference_scan.in_text(source)
    elif source.name == pins.FILE_NAME:
        with suppress(FileNotFoundError), source.open("rb") as file:
            yield from pinned_in(file)
    elif source.is_dir():
        for path in _files(source, _NAME_NO_BLOB):
            with suppress(FileNotFoundError):
                yield from reference_scan.in_file(path)
        yield from roots_of(source / pins.FILE_NAME)
    else:
        with suppress(FileNotFoundError):
            yield from reference_scan.in_file(source)


def pinned_in(lines: Iterable[bytes]) -> Iterator[Ref]:
    return (Ref(digest) if refers else Leaf(digest) for digest, refers in pins.in_lines(lines))


def walk(
    blobs: Blobs,
    roots: Iterable[bytes],
    visited: Visited,
    on_damage: Callable[[bytes], object] | None = None,
    withheld: tuple[type[bytes], ...] = (),
) -> Iterator[bytes]:
    """Yield each blob at or below the roots, after all that lie below it, and once for each part that it plays.

    What has been visited is passed over with all below it. Without `on_damage`, it raises `Damaged` where it cannot
    tell what lies below. References of the `withheld` types are not followed.
    """
    stack: list[tuple[bytes | None, Iterator[bytes]]] = [(None, _without_false_guesses(blobs, roots))]
    while stack:
        parent, rest = stack[-1]
        for digest in rest:
            if isinstance(digest, withheld) or not visited.is_first(digest):
                continue
            try:
                below = [child for _, child in children(blobs, digest)]
            except Damaged:
                if on_damage is None:
                    raise
                on_damage(digest)
                below = []
            if below:
                stack.append((digest, _without_false_guesses(blobs, below)))
                break
            yield digest
        else:
            stack.pop()
            if parent:
                yield parent


def children(blobs: Blobs, digest: bytes) -> list[tuple[str, bytes]]:
    """List the blobs that one refers to.

    Each has its name in a tree, or its whole path in a snapshot or a changeset, or nothing.
    """
    if isinstance(digest, Leaf):
        return []
    data = blobs.get(bytes(digest))
    if isinstance(digest, _Tree):
        return _of_tree(decode_tree(data))
    if isinstance(digest, _Chunks):
        return [("", Leaf(chunk)) for chunk in reference_scan.joined(data)]
    for shaped in (_of_json, _of_possible_tree):
        with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError, struct.error):
            return shaped(data)
    listed = reference_scan.joined(data)
    if listed and not blobs.stored([*listed[:4], *listed[-4:]]):
        listed = []
    return [("", guess) for guess in (*listed, *reference_scan.in_text(data))]


def batched(items: Iterable[T], size: int = BATCH) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, size)):
        yield batch


def _without_false_guesses(blobs: Blobs, digests: Iterable[bytes]) -> Iterator[bytes]:
    for batch in batched(digests):
        guesses = list({digest for digest in batch if not isinstance(digest, Ref)})
        stored = blobs.stored(guesses) if guesses else {}
        yield from (digest for digest in batch if isinstance(digest, Ref) or digest in stored)


def _of_json(data: bytes) -> list[tuple[str, bytes]]:
    """List the children of a snapshot or a changeset. Raises for anything else."""
    if not data.startswith((b'{"/', b'{"before":')):
        raise ValueError
    fields: dict[str, Any] = json.loads(data)
    if not fields.keys() >= _CHANGESET:
        return _of_entries((path, _checked(entry)) for path, entry in fields.items())
    sides = [(path, side) for path, both in fields["changes"].items() for side in both]
    entries = _of_entries((path, _checked(entry)) for path, entry in [*sides, *fields["context"].items()])
    if "outside" in fields:
        entries.append(("", OutsideRef.fromhex(fields["outside"]["ref"])))
    return [*entries, *(("", Ref(bytes.fromhex(fields[side]))) for side in ("before", "after"))]


def _checked(fields: Any) -> Entry | None:
    is_entry = isinstance(fields, list) and len(fields) in (4, 8) and len(fields[0]) == 1
    if fields is not None and not is_entry:
        raise ValueError
    return entry_from_json(fields)


def _of_possible_tree(data: bytes) -> list[tuple[str, bytes]]:
    tree = decode_tree(data)
    if list(tree) != sorted(tree) or not all(tree):
        raise ValueError
    return _of_tree(tree)


def _of_tree(tree: dict[bytes, Entry]) -> list[tuple[str, bytes]]:
    return _of_entries((os.fsdecode(name), entry) for name, entry in tree.items())


def _of_entries(entries: Iterable[tuple[str, Entry | None]]) -> list[tuple[str, bytes]]:
    found: list[tuple[str, bytes]] = []
    for name, entry in entries:
        if entry and len(entry.ref) == DIGEST_SIZE:
            if entry.kind == FOLDER:
                found.append((name, _Tree(entry.ref)))
            elif entry.kind == FILE and name.startswith(LINK_TARGET + "/"):
                found.append((name, LinkTargetRef(entry.ref)))
            elif entry.kind == FILE:
                found.append((name, _Chunks(entry.ref) if entry.size > CHUNK else Leaf(entry.ref)))
    return found


def _files(folder: Path, skipped: Container[str] = ()) -> Iterator[Path]:
    with suppress(FileNotFoundError):
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                yield from _files(Path(entry.path))
            elif entry.name.endswith(".contents"):  # Of files outside the workspace, on their way into the store.
                continue
            elif entry.name not in skipped and entry.is_file(follow_symlinks=False):
                yield Path(entry.path)
