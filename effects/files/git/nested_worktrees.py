"""Decides whose the changes are in worktrees inside the workspace, such as `.claude/worktrees/x`.

The snapshots hold their files, whoever writes them. One that the run has made or removed, or that its agent says it
works in, is the run's. What changes in any other is that of a run at work there, or else ambiguous.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from takeback.contract.text import some
from takeback.effects.files.git.exclude_from_action import Amendment
from takeback.effects.files.git.worktrees import Worktree, linked_worktrees
from takeback.effects.files.paths import ancestors_of
from takeback.store.snapshots.trees import FOLDER, kind_of
from takeback.store.system.paths import is_within
from takeback.store.system.worktrees import repository_around


@dataclass
class CallFacts:
    """What the run knows of a call, besides its two snapshots."""

    since_ns: int = 0
    made: list[str] = field(default_factory=list)
    """The worktrees that the run has made in its workspace. It is brought up to date."""
    named: Collection[str] = ()
    """The files that the call said it would write."""
    ran_in: Collection[str] = ()
    """The folders in which its agent ran commands."""
    commands: Collection[str] = ()
    """Its command lines."""
    has_another_run: Callable[[str], bool] = lambda folder: False
    """Whether one was at work in a folder meanwhile."""


@dataclass
class NestedWorktrees:
    """The nested worktrees that are not the run's, by their git folders."""

    others: set[str] = field(default_factory=set)
    doubtful: set[str] = field(default_factory=set)
    removed: set[str] = field(default_factory=set)
    """These come back, but a commit that was made in one may be another's."""
    notices: list[str] = field(default_factory=list)


def divide_nested(amendment: Amendment, workspace: str, known: CallFacts) -> NestedWorktrees:
    nested = NestedWorktrees()
    common_dir = repository_around(workspace)
    linked = linked_worktrees(amendment, common_dir) if common_dir else []
    inside = {it.folder: it for it in linked if it.folder and it.folder.startswith(f"{workspace}/")}
    moved_out = (it for it in linked if it not in inside.values() and it.wrote("gitdir") and not it.came_or_went)
    nested.doubtful |= {it.git_dir for it in moved_out if is_within(it.first_folder or "", workspace)}
    made: list[str] = []
    divided: set[str] = set()
    for folder, worktree in sorted(inside.items(), reverse=True):  # One may hold another.
        was_there, is_there = amendment.original.sides(f"{folder}/.git")
        paths = {path for path in amendment.changes if is_within(path, folder)} - divided
        divided |= paths
        is_made = not was_there or folder in known.made
        made += [folder] if is_made and is_there else []
        if not is_there:
            if was_there and not is_made:
                (nested.removed if worktree.came_or_went else nested.doubtful).add(worktree.git_dir)
        elif (paths or worktree.was_worked_in) and known.has_another_run(folder):
            nested.others.add(worktree.git_dir)
            made = [each for each in made if was_there or each != folder]
            nested.notices += _give_up(amendment, paths - _with_folders(known.named), folder)
        elif not is_made and not any(is_within(place, folder) for place in known.ran_in):
            _mark_ambiguous(amendment, worktree, paths - _with_folders(known.named), nested)
    known.made[:] = made
    return nested


def _with_folders(paths: Collection[str]) -> set[str]:
    return {*paths, *(folder for path in paths for folder in ancestors_of(path))}


def _give_up(amendment: Amendment, paths: set[str], folder: str) -> list[str]:
    for path in paths:
        amendment.drop(path)
    names = some(sorted(path.removeprefix(f"{folder}/") for path in paths - {folder}))
    return [f"Changed in {folder}, where another run works, and no part of this run: {names}."] if names else []


def _mark_ambiguous(amendment: Amendment, worktree: Worktree, paths: set[str], nested: NestedWorktrees) -> None:
    # A folder goes only when it is empty, and one that comes back harms nobody.
    amendment.doubtful |= {path for path in paths if {*map(kind_of, amendment.changes[path])} != {FOLDER, None}}
    (nested.doubtful if paths or worktree.was_worked_in else nested.others).add(worktree.git_dir)
