"""Stores what each revert or redo of a file action wrote, and what it left. A history holds only the reference."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from takeback.contract.text import printable
from takeback.contract.views.revert_result import StuckPath, Written, WrittenPath
from takeback.effects.files import describe
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.ref_changes import git_lines, ref_moves
from takeback.effects.files.git.repository import repositories
from takeback.effects.files.outside_part import joined
from takeback.effects.files.paths import relative
from takeback.effects.files.reversal import Reversal
from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.trees import FOLDER, Change, kind_of


@dataclass(frozen=True)
class FileRevertRecord:
    receipt: Changeset
    merged: Collection[str] = ()
    problems: Collection[tuple[str, str]] = ()
    """Each path that was left, and why."""
    notes: Collection[str] = ()

    @classmethod
    def of(cls, reversal: Reversal, workspace: str) -> "FileRevertRecord":
        plan = reversal.plan
        return cls(
            reversal.receipt, sorted(plan.merged), sorted(plan.problems.items()), describe.notes(plan, workspace)
        )

    @classmethod
    def load(cls, blobs: Blobs, ref: str) -> "FileRevertRecord":
        stored = blobs.get_json(ref)
        return cls(**{**stored, "receipt": Changeset.load(blobs, stored["receipt"])})

    def save(self) -> str:
        return self.receipt.blobs.put_json({**vars(self), "receipt": self.receipt.save()})

    def stuck_paths(self, workspace: str) -> list[StuckPath]:
        explained = [(path, why) for path, why in self.problems if why]
        return [
            StuckPath(path=printable(relative(path, workspace)), why=printable(why or "it was left as it is"))
            for path, why in explained or self.problems
        ]

    def written(self, workspace: str, every_folder: bool = False, for_viewer: bool = False) -> Written:
        """List what was written. Without `every_folder`, a folder that only came or went with its files is left out.

        A viewer is told of no commit in a repository outside the workspace.
        """
        in_git = self.receipt.without_outside() if for_viewer else self.receipt
        changes, git_dirs = describe.visible_changes(self.receipt)
        if every_folder:
            inside = repositories(self.receipt)
            hidden = {f"{git_dir}/{name}" for git_dir, names in inside.items() for name in names} | inside.keys()
            changes = {path: change for path, change in sorted(self.receipt.changes.items()) if path not in hidden}
        merged = set(self.merged)
        paths = [
            WrittenPath(
                path=_as_text(relative(path, workspace)) + "/" * (kind_of(entry or replaced) == FOLDER),
                change="deleted" if entry is None else "merged" if path in merged else "restored",
            )
            for path, (replaced, entry) in changes.items()
        ]
        return Written(
            paths=paths,
            git=[printable(relative(each, workspace)) for each in git_dirs],
            refs=[move.public(workspace) for move in ref_moves(in_git)],
            git_lines=git_lines(in_git, workspace),
        )


def combined(records: Iterable[FileRevertRecord]) -> FileRevertRecord | None:
    """Return the net result of several reverts and redos, in their order."""
    changes: dict[str, Change] = {}
    merged: set[str] = set()
    receipt: Changeset | None = None
    for record in records:
        outside = joined(receipt.outside if receipt else None, record.receipt.outside)
        receipt = replace(receipt or record.receipt, after_ref=record.receipt.after_ref, outside=outside)
        merged.update(record.merged)
        for path, (replaced, written) in record.receipt.changes.items():
            earlier = changes.pop(path, None)
            # A single change may have equal sides, as when a hard link is made. Several may come to nothing.
            is_relinked = earlier and earlier.before and written and earlier.before.links != written.links
            cancels_out = earlier is not None and earlier.before == written and earlier.before != earlier.after
            if is_relinked or not cancels_out:
                changes[path] = Change(earlier.before if earlier else replaced, written)
    return FileRevertRecord(replace(receipt, changes=changes), merged) if receipt else None


def _as_text(path: str) -> str:
    """Return a path's real name for scripts, unless that is not UTF-8. Whoever shows it escapes it."""
    return printable(path) if any("\ud800" <= character <= "\udfff" for character in path) else path
