"""The part of a changeset that lies outside the workspace, which is stored as a changeset of its own.

Nothing pins that one, and an upload does not follow the reference to it, so its contents stay on this machine.
"""

import json
from collections.abc import Iterable
from typing import NamedTuple

from takeback.contract.json_type import Json
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.snapshots.trees import UNPROTECTED, Change, Entry, Snapshot, entry_from_json, entry_to_json

ON_ANOTHER_MACHINE = "it was changed outside the workspace, and its copy is not on this machine"

Entries = dict[str, Entry | None]


class Coverage:
    """Tells which paths a run's snapshots hold: those under its roots, apart from some folders that are left out."""

    def __init__(self, roots: Iterable[str], left_out: Iterable[str] = ()) -> None:
        verdicts = {f"{folder}/": False for folder in left_out} | {f"{root.rstrip('/')}/": True for root in roots}
        self._deepest_first = sorted(verdicts.items(), reverse=True)

    def holds(self, path: str) -> bool:
        path += "/"
        for prefix, is_held in self._deepest_first:
            if path.startswith(prefix):
                return is_held
        return False


class OutsidePart(NamedTuple):
    """What a changeset knows of the place outside its roots, besides the changes there."""

    before: Entries
    after: Entries
    """The git folders that have changed there, on either side. They count as further roots of its snapshots."""
    left_out: tuple[str, ...] = ()
    """Folders under the roots that the snapshots leave out, and that are outside too."""

    def reversed(self) -> "OutsidePart":
        return OutsidePart(self.after, self.before, self.left_out)


def joined(earlier: OutsidePart | None, later: OutsidePart | None) -> OutsidePart | None:
    if not (earlier and later):
        return earlier or later
    return OutsidePart(later.before | earlier.before, earlier.after | later.after, later.left_out)


def save_outside(blobs: Blobs, part: OutsidePart, changes: dict[str, Change], context: Entries) -> Json:
    """Store the part, and return what its changeset keeps of it. That names the paths, for another machine."""

    def put(value: Json) -> str:
        return blobs.put_unpinned(json.dumps(value, separators=(",", ":")).encode(), verify=True).hex()

    def as_json(entries: Entries) -> Json:
        return {path: entry_to_json(entry) for path, entry in entries.items()}

    paths = sorted(changes)
    stored = {
        "before": put(as_json(part.before)),
        "after": put(as_json(part.after)),
        "changes": {path: list(map(entry_to_json, changes[path])) for path in paths},
        "doubtful": [],
        "context": as_json(context),
    }
    return {"ref": put(stored), "paths": paths, "leftOut": list(part.left_out)}


def load_outside(blobs: Blobs, kept: Json) -> tuple[OutsidePart, dict[str, Change], Entries]:
    """Return a part with its changes and its context. If it cannot be read, each of its paths is unprotected."""
    left_out = tuple(kept["leftOut"])
    try:
        stored = blobs.get_json(kept["ref"])
        before, after = (Snapshot.load(blobs, stored[side]).roots for side in ("before", "after"))
    except Damaged as error:
        why = (ON_ANOTHER_MACHINE if error.what == "missing" else error.reason).encode()
        unknown = Change(Entry(UNPROTECTED, ref=why), Entry(UNPROTECTED, size=1, ref=why))
        return OutsidePart({}, {}, left_out), dict.fromkeys(kept["paths"], unknown), {}
    changes = {path: Change(*map(entry_from_json, sides)) for path, sides in stored["changes"].items()}
    context = {path: entry_from_json(entry) for path, entry in stored["context"].items()}
    return OutsidePart(before, after, left_out), changes, context
