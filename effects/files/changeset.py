"""`Changeset`, the effect on files: the paths that changed, each with what it was and what it became."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from takeback.effects.files.outside_part import Coverage, OutsidePart, load_outside, save_outside
from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.trees import Change, Entry, Snapshot, entry_from_json, entry_to_json


@dataclass(frozen=True)
class Changeset:
    """A set of changed paths. Reverting it takes each from `after` to `before`.

    A redo reverts the revert's own changeset, which is called its receipt.
    """

    blobs: Blobs
    changes: dict[str, Change]
    before_ref: str
    after_ref: str
    """The snapshots on either side, which tell what stood around the changes."""
    context: dict[str, Entry | None] = field(default_factory=dict)
    """Unchanged paths that are known better than the snapshots know them."""
    doubtful: frozenset[str] = frozenset()
    """Ambiguous changes, which may not be the action's own."""
    moved_from: dict[str, str] = field(default_factory=dict)
    """Changes that came from where no snapshot sees, each with that path, or "" if it is not known."""
    linked_from: dict[str, str] = field(default_factory=dict)
    """Changes outside the roots, each with a symbolic link that leads there."""
    altered: dict[str, str] = field(default_factory=dict)
    """Ignored paths that were moved and changed as well, each with how. Nothing holds their originals."""
    began_ns: int = 0
    """When the action began, if git may have written files outside the roots."""
    outside: OutsidePart | None = None
    """Given if the run's processes were seen to work outside the roots. Their changes there are among the others."""
    mixed: frozenset[str] = frozenset()
    """The ambiguous changes that both the run and another process are known to have made.

    If the run wrote over the other's version, and that is stored, the context has it.
    """
    unknown: dict[str, str] = field(default_factory=dict)
    """The ambiguous changes of unknown origin, each with why. Not even force takes one, unless its path is named."""

    @classmethod
    def between(cls, blobs: Blobs, before_ref: str, after: Snapshot) -> "Changeset":
        before = Snapshot.load(blobs, before_ref)
        changeset = cls(blobs, before.changes_to(after), before_ref, after.save())
        vars(changeset).update(before=before, after=after)  # With what they have already read.
        return changeset

    @classmethod
    def load(cls, blobs: Blobs, ref: str) -> "Changeset":
        stored = blobs.get_json(ref)
        changes = {path: Change(*map(entry_from_json, sides)) for path, sides in stored["changes"].items()}
        context = {path: entry_from_json(entry) for path, entry in stored["context"].items()}
        origins = stored.get("movedFrom", {}), stored.get("linkedFrom", {}), stored.get("altered", {})
        doubtful = frozenset(stored["doubtful"])
        began_ns = stored.get("beganNs", 0)
        changeset = cls(blobs, changes, stored["before"], stored["after"], context, doubtful, *origins, began_ns)
        changeset = replace(changeset, mixed=frozenset(stored.get("mixed", ())), unknown=stored.get("unknown", {}))
        if "outside" not in stored:
            return changeset
        outside, more_changes, more_context = load_outside(blobs, stored["outside"])
        return replace(changeset, changes=changes | more_changes, context=context | more_context, outside=outside)

    def save(self) -> str:
        return self._ref

    @cached_property
    def _ref(self) -> str:
        changes, context = self.changes, self.context
        mixed = sorted(self.mixed & changes.keys())
        unknown = {path: why for path, why in self.unknown.items() if path in changes}
        apart: dict[str, object] = {name: it for name, it in (("mixed", mixed), ("unknown", unknown)) if it}
        if self.outside:
            outer_changes = {path: change for path, change in changes.items() if self.is_outside(path)}
            outer_context = {path: entry for path, entry in context.items() if self.is_outside(path)}
            apart["outside"] = save_outside(self.blobs, self.outside, outer_changes, outer_context)
            changes = {path: change for path, change in changes.items() if path not in outer_changes}
            context = {path: entry for path, entry in context.items() if path not in outer_context}
        return self.blobs.put_json(
            {
                "before": self.before_ref,
                "after": self.after_ref,
                "changes": {path: list(map(entry_to_json, changes[path])) for path in sorted(changes)},
                "doubtful": sorted(self.doubtful & self.changes.keys()),
                "context": {path: entry_to_json(entry) for path, entry in context.items()},
                "movedFrom": {path: origin for path, origin in self.moved_from.items() if path in self.changes},
                "linkedFrom": {path: link for path, link in self.linked_from.items() if path in self.changes},
                "altered": {path: how for path, how in self.altered.items() if path in self.changes},
                **({"beganNs": self.began_ns} if self.began_ns else {}),
                **apart,
            }
        )

    def only(self, paths: Iterable[str]) -> "Changeset":
        return replace(self, changes={path: self.changes[path] for path in paths if path in self.changes})

    def is_outside(self, path: str) -> bool:
        """Whether only the tracer can have stored a path. Its contents reach no viewer and no shared store."""
        return self.outside is not None and not self._coverage.holds(path)

    def without_outside(self) -> "Changeset":
        return self.only(path for path in self.changes if not self.is_outside(path)) if self.outside else self

    @cached_property
    def _coverage(self) -> Coverage:
        return Coverage(Snapshot.load(self.blobs, self.before_ref).roots, self.outside.left_out if self.outside else ())

    @cached_property
    def before(self) -> Snapshot:
        snapshot = Snapshot.load(self.blobs, self.before_ref)
        snapshot.roots |= self.outside.before if self.outside else {}
        return snapshot

    @cached_property
    def after(self) -> Snapshot:
        snapshot = Snapshot.load(self.blobs, self.after_ref)
        snapshot.roots |= self.outside.after if self.outside else {}
        return snapshot

    def sides(self, path: str) -> Change:
        """Return what stood at any path before and after, changed or not."""
        if path in self.changes:
            return self.changes[path]
        if path in self.context:
            return Change(self.context[path], self.context[path])
        before, after = self.before.get(path), self.after.get(path)
        return Change(before and before.bare(), after and after.bare())
