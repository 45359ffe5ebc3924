"""Stores what other processes changed during an action. No revert takes that back, and each one lists it."""

from collections.abc import Iterable
from dataclasses import replace

from takeback.contract.text import printable
from takeback.effects.files import describe
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.paths import relative
from takeback.store.blobs.store import Blobs
from takeback.store.snapshots.trees import FOLDER, Change, kind_of


def save(changeset: Changeset, others: dict[str, Change], workspace: str) -> str | None:
    """Store the names of such changes, and return the reference. A git folder stands for all that is in it."""
    if not others:
        return None
    visible, git_dirs = describe.visible_changes(replace(changeset, changes=others))
    listed = {f"{relative(git_dir, workspace)}/": "modified" for git_dir in git_dirs}
    for path, change in visible.items():
        is_folder = kind_of(change.after or change.before) == FOLDER
        listed[relative(path, workspace) + "/" * is_folder] = describe.verb(change)
    return changeset.blobs.put_json({"kept": sorted([printable(path), verb] for path, verb in listed.items())})


def combined(blobs: Blobs, refs: Iterable[str]) -> dict[str, str]:
    """Return what the stored changes of several actions come to, oldest first: each path with its verb."""
    net: dict[str, str] = {}
    for ref in dict.fromkeys(refs):
        for path, verb in blobs.get_json(ref)["kept"]:
            earlier = net.pop(path, None)
            if (earlier, verb) != ("added", "deleted"):
                net[path] = "added" if earlier == "added" else "modified" if earlier == "deleted" else verb
    return dict(sorted(net.items()))
