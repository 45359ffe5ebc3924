"""Plans the revert of refs in a reftable: as loose files, which git then makes a new stack of.

The new stack takes the place of the one that was planned from in one rename, and only if that is still there.
"""

import re
from collections.abc import Callable
from dataclasses import replace

from takeback.effects.files.git.objects import GitFailed
from takeback.effects.files.git.plan.removal import leave_whole
from takeback.effects.files.git.reflogs import STASH_LOG
from takeback.effects.files.git.refs import PACKED
from takeback.effects.files.git.reftable import (
    ReftableStack,
    entries_of,
    git_dirs_of,
    is_lasting,
    list_of,
    unpacked,
    with_logs,
)
from takeback.effects.files.git.reftable_conversion import LIST, Files, as_files, as_tables, is_in_tables, is_sha256
from takeback.effects.files.git.repository import BOOKKEEPING
from takeback.effects.files.paths import ancestors_of
from takeback.effects.files.plan.planner import FilePlan, why_unprotected
from takeback.store.snapshots.trees import FILE, FOLDER, Entry, kind_of

_DELETION = re.compile(rb"^\w+ 0+ .*\n", re.MULTILINE)
"""A line of a reflog that leads to no commit. Git neither shows nor migrates it."""


def plan_as_loose(plan: FilePlan, common_dir: str, planner: Callable[[FilePlan], None]) -> None:
    """Plan a reftable as loose refs. If git cannot read or write the tables, nothing of the repository goes back."""
    disk, changeset = plan.disk, plan.changeset
    added = [it for it in disk.children(f"{common_dir}/worktrees") if not any(changeset.sides(list_of(it)))]
    git_dirs = [it for it in git_dirs_of(changeset, common_dir) if is_lasting(changeset, it)] + added
    try:
        stacks = {
            it: ReftableStack(disk.blobs, it, disk.entry)
            for it in git_dirs
            if it == common_dir or disk.entry(list_of(it))
        }
        view = replace(plan, disk=disk.with_assumed(_now(plan, stacks)))
        planner(view)
        wanted = {git_dir: _outcome(view, git_dir, stack.files()) for git_dir, stack in stacks.items()}
        for git_dir, stack in stacks.items():
            for path in _in_tables(git_dir, [*plan.writes, *plan.pinned]):
                plan.writes.pop(path, None)
                plan.pinned.discard(path)
            plan.pinned.update(f"{stack.folder}/{name}" for name in stack.entries)
            if wanted[git_dir] != stack.files():
                _replace(plan, stack, wanted[git_dir])
    except GitFailed as error:
        leave_whole(plan, common_dir, str(error))


def _in_tables(git_dir: str, paths: list[str]) -> list[str]:
    return [path for path in paths if path.startswith(f"{git_dir}/") and is_in_tables(path[len(git_dir) + 1 :])]


def _now(plan: FilePlan, stacks: dict[str, ReftableStack]) -> dict[str, Entry | None]:
    found: dict[str, Entry | None] = {}
    for git_dir, stack in stacks.items():
        changed = (path[len(git_dir) + 1 :] for path in _in_tables(git_dir, [*plan.changeset.changes]))
        found |= {f"{git_dir}/refs/heads": None}  # A stub, which keeps an older git out.
        for name, entry in entries_of(plan.disk.blobs, stack.files(), with_logs(changed)).items():
            found |= {f"{git_dir}/{folder}": Entry(FOLDER, 0o755) for folder in ancestors_of(name)}
            found[f"{git_dir}/{name}"] = entry
    return found


def _outcome(view: FilePlan, git_dir: str, now: Files) -> Files:
    """Return every ref and log as it is to be."""
    files = {name: data for name, data in now.items() if name.startswith("logs/")}
    for path in _in_tables(git_dir, [*view.disk.assumed, *view.writes]):
        entry = view.outcome(path)
        name = path[len(git_dir) + 1 :]
        if kind_of(entry) == FILE:
            data = view.read(entry) or b""
            files[name] = _DELETION.sub(b"", data) if name.startswith("logs/") else data
        else:
            files.pop(name, None)
    files = dict(unpacked(files))
    return {name: data for name, data in files.items() if name.removeprefix("logs/") in files and name != PACKED}


def _replace(plan: FilePlan, stack: ReftableStack, files: Files) -> None:
    lock = f"{stack.folder}/{LIST}.lock"
    like = stack.entries[LIST]
    if lock not in plan.changeset.changes and plan.disk.entry(lock) and not plan.force:
        raise GitFailed(f"git is using it ({LIST}.lock exists)")
    tables = as_tables(files, is_sha256(stack.tables()))
    if not like or unpacked(as_files(tables)) != files:
        raise GitFailed("git did not write its refs as they should be")
    for name, data in tables.items():
        plan.write(f"{stack.folder}/{name}", plan.disk.keep(data, like.mode)._replace(metadata=like.metadata))
    old = [name for name in stack.entries if name not in tables]
    for name in old:
        plan.write(f"{stack.folder}/{name}", None)
    plan.units.append([f"{stack.folder}/{name}" for name in (*tables, *old)])


def plan_unread(plan: FilePlan, common_dir: str, planner: Callable[[FilePlan], None]) -> None:
    """Plan tables that git cannot read.

    They go back only by force, all together, and only if no other worktree has refs there.
    """
    is_alone = not plan.disk.children(f"{common_dir}/worktrees")
    if plan.force and is_alone:
        return planner(plan)
    why = "its tables cannot be read"
    try:
        ReftableStack(plan.disk.blobs, common_dir, plan.disk.entry).files()
    except GitFailed as error:
        why = str(error)
    leave_whole(plan, common_dir, why + "; force takes back all of its refs and reflogs together" * is_alone)


def plan_tables(plan: FilePlan, git_dir: str, names: list[str]) -> None:
    """Plan a reftable that comes or goes as a whole, as files which are only valid together."""
    folder = f"{git_dir}/reftable"
    changed = [f"{git_dir}/{name}" for name in names]
    earlier = (path for path, _ in plan.changeset.before.walk(folder))
    members = sorted({*changed, *earlier, *plan.disk.children(folder)} - {folder})
    now = [plan.disk.entry(path) for path in members]
    before, after = map(list, zip(*map(plan.changeset.sides, members), strict=True))
    why = why_unprotected(*before, *now)
    may_overwrite = plan.force or now in (before, after)
    if why or not (may_overwrite or _holds_the_same(plan, git_dir)):
        for path in changed:
            plan.leave(path, (why or "refs have moved since, so they all stay") if path == changed[-1] else "")
        return
    for path, entry in zip(members, before, strict=True):
        plan.write(path, entry)
    plan.units.append(members)
    plan.pinned.update(members)


def _holds_the_same(plan: FilePlan, git_dir: str) -> bool:
    """Whether the refs are as the action left them.

    A later action and its revert leave other tables, and longer logs.
    """
    try:
        looks = (plan.disk.entry, lambda path: plan.changeset.sides(path).after)
        now, after = (ReftableStack(plan.disk.blobs, git_dir, look).files() for look in looks)
    except GitFailed:
        return False
    differing = {name for name, _ in now.items() ^ after.items()}
    return STASH_LOG not in differing and all(
        it.startswith(("logs/", "refs/remotes/", *BOOKKEEPING)) for it in differing
    )
