"""Puts file changes, and the plan for their revert, into words."""

from collections import Counter

from takeback.contract.text import count, printable, some
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.repository import repositories
from takeback.effects.files.paths import parent_of, relative
from takeback.effects.files.plan.planner import FilePlan
from takeback.effects.files.plan.unstored import moves_of
from takeback.store.snapshots.trees import FOLDER, Change, kind_of

EDITS_LABEL = "Edits"
NAMED_TO_AN_AGENT = 30
_LONGEST_PATH = 60
DISCARDED = "it had filled the disk, and no copy is kept"


def verb(change: Change) -> str:
    return "added" if change.before is None else "deleted" if change.after is None else "modified"


def visible_changes(changeset: Changeset) -> tuple[dict[str, Change], list[str]]:
    """Return the changes that a person would list, and the git folders that changed besides."""
    inside_git = repositories(changeset)
    hidden = {f"{git_dir}/{name}" for git_dir, names in inside_git.items() for name in names} | inside_git.keys()
    implied = {parent_of(path) for path in changeset.changes}
    visible = {
        path: change
        for path, change in sorted(changeset.changes.items())
        if path not in hidden and not (path in implied and {*map(kind_of, change)} == {FOLDER, None})
    }
    return visible, sorted(inside_git)


def summary(changeset: Changeset, workspace: str, most_named: int = 3) -> str:
    """Summarise a changeset, as in `3 files: 2 modified, 1 deleted (a.py, b.py, .env); git state`."""
    visible, git_dirs = visible_changes(changeset)
    parts = []
    if visible:
        verbs = Counter(map(verb, visible.values()))
        counts = ", ".join(f"{verbs[word]:,} {word}" for word in ("modified", "added", "deleted") if verbs[word])
        shallow_first = sorted(visible, key=lambda path: path.count("/"))
        examples = some((_end_of(relative(path, workspace)) for path in shallow_first), most_named)
        parts.append(f"{count(len(visible), 'file')}: {counts} ({examples})")
    if git_dirs:
        parts.append("git state")
    return printable("; ".join(parts))


def _end_of(path: str) -> str:
    return path if len(path) <= _LONGEST_PATH else "…" + path[1 - _LONGEST_PATH :]


def problems(plan: FilePlan, workspace: str) -> list[str]:
    found = sorted(plan.problems.items())
    lines = [f"{relative(path, workspace)}: {why}" for path, why in found if why]
    return lines or [f"{relative(path, workspace)}: it was left as it is" for path, _ in found]


def notes(plan: FilePlan, workspace: str) -> list[str]:
    merged = [f"{relative(path, workspace)}: later edits are kept" for path in sorted(plan.merged)]
    kept = [f"{relative(path, workspace)}/ stays: it holds other files" for path in sorted(plan.kept_folders)]
    gone = [f"{relative(path, workspace)}: {DISCARDED}" for path in sorted(plan.discarded & plan.writes.keys())]
    if plan.rebuilt:
        kept.append(f"{some(relative(path, workspace) for path in plan.rebuilt)}: rebuilt since, so left in place")
    for path in sorted(plan.invalidated - plan.problems.keys()):
        gone.append(f"{relative(path, workspace)}: deleted, so that the next build takes nothing for up to date")
    moved = [
        f"{relative(place, workspace)}: moved back to {relative(origin, workspace)}"
        for place, origin in sorted(moves_of(plan.changeset).items())
        if plan.writes.get(origin) and plan.writes.get(place, True) is None
    ]
    return gone + moved + merged + kept
