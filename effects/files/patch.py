"""Turns file changes into patches, one a file, for `takeback diff`."""

import os
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, field

from takeback.contract.text import printable, size_text
from takeback.effects.files import describe, selectors
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.line_matching import unified_hunks
from takeback.effects.files.patch_redaction import Hide, redacted_lines
from takeback.effects.files.paths import relative
from takeback.effects.files.permissions import differing_attributes
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.secrets.files import is_secret_file
from takeback.store.snapshots.chunks import stored_bytes
from takeback.store.snapshots.metadata import Metadata
from takeback.store.snapshots.trees import FIFO, FILE, FOLDER, LINK, SOCKET, UNPROTECTED, Change, Entry

LARGEST_PATCH = 2 << 20
_KINDS = {FILE: "file", FOLDER: "folder", LINK: "link", FIFO: "FIFO", SOCKET: "socket", UNPROTECTED: "unprotected"}


@dataclass
class FilePatch:
    path: str
    status: str
    kind: str
    old_path: str | None = None
    added: int = 0
    removed: int = 0
    remark: str | None = None
    """Why there are no lines to show."""
    lines: list[str] = field(default_factory=list)


def net_changes(changesets: Iterable[Changeset], paths: list[str]) -> list[tuple[str, Change]]:
    """Join the changes to each path over several changesets, where nobody else changed it in between."""
    chains: dict[str, list[Change]] = {}
    for changeset in changesets:
        selected = changeset.only(selectors.matching(changeset, paths))
        for path, change in describe.visible_changes(selected)[0].items():
            chain = chains.setdefault(path, [])
            if chain and chain[-1].after == change.before:
                change = Change(chain.pop().before, change.after)
                if change.before == change.after:
                    continue
            chain.append(change)
    return [(path, change) for path in sorted(chains) for change in chains[path]]


def patches(
    blobs: Blobs,
    changes: list[tuple[str, Change]],
    workspace: str,
    hide: Hide | None = None,
    withheld: Container[str] = (),
) -> Iterator[FilePatch]:
    """Yield a patch for each change.

    With `hide`, a file that is made for secrets has no lines, and the others are redacted. Neither have the
    `withheld` paths, which lie outside the workspace.
    """
    deleted = {before: path for path, (before, after) in changes if before and not after and before.size}
    renames = {
        path: deleted.pop(after) for path, (before, after) in changes if after and not before and after in deleted
    }
    moved_away = set(renames.values())
    for path, change in changes:
        shown = relative(path, workspace)
        if path in renames:
            yield FilePatch(shown, "renamed", "file", old_path=relative(renames[path], workspace))
        elif path in withheld and (path not in moved_away or change.after):
            kind = _KINDS[next(side for side in change[::-1] if side).kind]
            yield FilePatch(shown, describe.verb(change), kind, remark="hidden, because it lies outside the workspace")
        elif path not in moved_away or change.after:
            yield _patch(blobs, shown, change, hide)


def _patch(blobs: Blobs, path: str, change: Change, hide: Hide | None) -> FilePatch:
    before, after = change
    sides = [side for side in change if side]
    patch = FilePatch(path, describe.verb(change), _KINDS[sides[-1].kind])
    if hide and is_secret_file(path) and any(side.kind != FOLDER for side in sides):
        patch.remark = "hidden, because it is made for secrets"
        return patch
    if before and after and before.kind != after.kind:
        patch.lines.append(f"was a {_KINDS[before.kind]}, is a {_KINDS[after.kind]}")
    elif before and after and before.mode != after.mode:
        patch.lines += [f"old mode {before.mode:04o}", f"new mode {after.mode:04o}"]
    if before and after and before.kind == after.kind:
        patch.lines += _metadata_lines(before, after)
    if unprotected := next((side for side in sides if side.kind == UNPROTECTED), None):
        patch.remark = f"not protected, because {unprotected.ref.decode()}"
    elif any(side.size > LARGEST_PATCH for side in sides):
        patch.remark = f"large, {_sizes(change)}"
    elif (before and before.ref) != (after and after.ref):
        try:
            old = _contents(blobs, before)
            new = _contents(blobs, after)
            _add_hunks(patch, change, old, new)
            if hide:
                patch.lines = list(redacted_lines(patch.lines, old, new, hide))
        except Damaged as error:
            patch.remark = error.reason
    return patch


def _metadata_lines(before: Entry, after: Entry) -> Iterator[str]:
    if before == after:
        yield "changed hard links"
    elif before.metadata is not None and after.metadata is not None:
        old, new = Metadata.decode(before.metadata), Metadata.decode(after.metadata)
        if (old.owner, old.group) != (new.owner, new.group):
            yield from (f"old owner {old.owner}:{old.group}", f"new owner {new.owner}:{new.group}")
        yield from (printable(f"changed {name}") for name in differing_attributes(old, new))


def _sizes(change: Change) -> str:
    return " to ".join(size_text(side.size) for side in change if side)


def _contents(blobs: Blobs, entry: Entry | None) -> bytes:
    if entry and entry.kind == LINK:
        return b"link to " + entry.ref + b"\n"
    return stored_bytes(blobs, entry) if entry and entry.kind == FILE else b""


def _add_hunks(patch: FilePatch, change: Change, old: bytes, new: bytes) -> None:
    if b"\0" in old or b"\0" in new:
        patch.remark = f"binary, {_sizes(change)}"
        return
    name = printable(patch.path).lstrip("/")
    if old != new:
        patch.lines.append(f"--- a/{name}" if change.before else "--- /dev/null")
        patch.lines.append(f"+++ b/{name}" if change.after else "+++ /dev/null")
    for line in unified_hunks(_lines(old), _lines(new)):
        patch.lines.append(line.removesuffix("\n"))
        if not line.endswith("\n"):
            patch.lines.append("\\ No newline at end of file")
        patch.added += line.startswith("+")
        patch.removed += line.startswith("-")


def _lines(data: bytes) -> list[str]:
    *whole, last = os.fsdecode(data).split("\n")
    return [line + "\n" for line in whole] + ([last] if last else [])
