"""Finds which of a changeset's paths lie in a git folder."""

from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.reflogs import STASH_LOG
from takeback.effects.files.git.refs import ref_files
from takeback.effects.files.paths import parent_of
from takeback.store.snapshots.trees import Snapshot

REFTABLE = "reftable/"
_SIGNS = ("/objects/", "/refs/", "/packed-refs", "/reftable/")
OBJECT_STORES = ("objects/", "lfs/")
BOOKKEEPING = ("FETCH_HEAD", "ORIG_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "gc.", "info/refs", "sharedindex.")


def repositories(changeset: Changeset) -> dict[str, list[str]]:
    """Return the changed paths inside each git folder, relative to it."""
    owners: dict[str, str | None] = {"": None}
    # A bare repository has any name. Looking into every changed folder for one would be slow.
    hinted = {path.rpartition(sign)[0] for sign in _SIGNS for path in changeset.changes if sign in path}

    def owner(folder: str) -> str | None:
        if folder not in owners:
            is_root = folder in changeset.after.roots  # A bare repository may hold the workspace.
            above = None if is_root else owner(parent_of(folder))
            # Below `.git`, the folders of submodules and worktrees have any name.
            likely = is_root or above is not None or folder.endswith((".git", ".bare")) or folder in hinted
            found = likely and any(_is_git_dir(side, folder) for side in (changeset.before, changeset.after))
            owners[folder] = folder if found else above
        return owners[folder]

    grouped: dict[str, list[str]] = {}
    for path in changeset.changes:
        if git_dir := owner(parent_of(path)):
            grouped.setdefault(git_dir, []).append(path[len(git_dir) + 1 :])
    return grouped


def moved_refs(changeset: Changeset) -> dict[str, list[str]]:
    """Return the changed paths that hold refs, by their git folder."""
    found = {}
    for git_dir, names in repositories(changeset).items():
        if refs := [*ref_files(changeset, git_dir, names), *(name for name in names if name.startswith(REFTABLE))]:
            found[git_dir] = [f"{git_dir}/{name}" for name in refs]
    return found


def _is_git_dir(snapshot: Snapshot, folder: str) -> bool:
    names = snapshot.children(snapshot.get(folder))
    has_or_shares_objects = b"objects" in names or b"commondir" in names
    has_refs_and_config = b"refs" in names and b"config" in names
    return b"HEAD" in names and (has_or_shares_objects or has_refs_and_config)


def reflogs(changeset: Changeset) -> set[str]:
    """Return the changed reflogs. A revert adds to them, so they are never again as they were."""
    found = repositories(changeset).items()
    return {f"{at}/{name}" for at, names in found for name in names if name.startswith("logs/") and name != STASH_LOG}
