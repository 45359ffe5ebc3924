"""What a revert has written, so that it can be told from what an agent's call has changed at the same time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from takeback.effects.base.sqlite_files import database_of
from takeback.effects.files.changeset import Changeset
from takeback.store.snapshots.trees import Change


@dataclass
class RevertWrites:
    """What one revert has written. Whoever reverts fills it in."""

    receipt: str | None = None
    """The stored changeset of what a revert of files has replaced."""
    is_outside: bool = False
    """It is of another kind of effect, and may have written in any database."""
    databases: Sequence[str] = ()
    """The database files that such a revert has written."""

    def removed_from(self, found: Changeset) -> Changeset:
        """Return the changes that the revert does not explain.

        In a path that it wrote, they count from what it left.
        """
        written = Changeset.load(found.blobs, self.receipt).changes if self.receipt else {}
        changes = {
            path: Change(written[path].after if path in written else before, after)
            for path, (before, after) in found.changes.items()
            if database_of(path) not in self.databases
        }
        return replace(found, changes={path: each for path, each in changes.items() if each.before != each.after})
