"""Plans the removal of a repository, or a worktree, that an action made."""

import os

from takeback.effects.files.git.refs import LARGEST_POINTER, PACKED, TooLarge, common_dir_of, packed_refs
from takeback.effects.files.git.repository import BOOKKEEPING, OBJECT_STORES
from takeback.effects.files.paths import parent_of
from takeback.effects.files.plan.planner import FilePlan, why_unprotected
from takeback.store.snapshots.trees import FOLDER, Entry, kind_of
from takeback.store.system.worktrees import git_dir_at


def plan_removal(plan: FilePlan, git_dir: str) -> None:
    """Remove a repository that the action made, or keep it whole if anyone has worked in it since."""
    for worktree in (git_dir, *plan.disk.children(f"{git_dir}/worktrees")):
        if folder := _folder_that_stays(plan, worktree):
            return leave_whole(plan, git_dir, f"the worktree {folder} needs it. `git worktree remove` deletes that")
    if not plan.force and (_has_problem(plan, git_dir) or _has_new_work(plan, git_dir)):
        return leave_whole(plan, git_dir, "this repository has been worked in since")
    inside = plan.disk.children(git_dir)
    for path in inside:
        if why := why_unprotected(plan.disk.entry(path)):
            return leave_whole(plan, git_dir, why)
        inside += plan.disk.children(path)
    for path in inside:
        before = plan.changeset.sides(path).before
        if before is None or path in plan.changeset.changes:
            plan.write(path, before)


def name_missing_folder(plan: FilePlan, git_dir: str) -> None:
    """Name a removed worktree whose records come back, but whose files no snapshot holds."""
    changeset = plan.changeset
    path = f"{git_dir}/gitdir"
    before, after = changeset.sides(path)
    if path not in changeset.changes or after or not changeset.sides(f"{common_dir_of(git_dir)}/HEAD").after:
        return
    pointer = _git_file_named(plan, git_dir, before)
    if pointer and not changeset.sides(pointer).before and not os.path.lexists(pointer):
        why = f"the worktree's folder {parent_of(pointer)} is not protected, and is still missing"
        plan.problems[path] = plan.problems.get(path) or why


def _folder_that_stays(plan: FilePlan, git_dir: str) -> str | None:
    """Return a linked worktree's folder if it stays, since git could not open it without these records."""
    pointer = _git_file_named(plan, git_dir, plan.disk.entry(f"{git_dir}/gitdir"))
    if not pointer or not os.path.isfile(pointer) or git_dir_at(pointer) != git_dir:
        return None
    goes = pointer in plan.changeset.changes and plan.changeset.changes[pointer].before is None
    is_gone = pointer in plan.disk.assumed and plan.disk.assumed[pointer] is None
    return None if goes or is_gone else parent_of(pointer)


def _git_file_named(plan: FilePlan, git_dir: str, gitdir: Entry | None) -> str | None:
    text = (plan.read(gitdir) or b"").strip() if gitdir and gitdir.size <= LARGEST_POINTER else b""
    return os.path.normpath(os.path.join(git_dir, os.fsdecode(text))) if text and b"\0" not in text else None


def _has_problem(plan: FilePlan, git_dir: str) -> bool:
    return any(path.startswith(git_dir + "/") for path in plan.problems)


def _has_new_work(plan: FilePlan, git_dir: str) -> bool:
    """Whether anything but git's bookkeeping and fetched history would be lost with the folder."""
    inside = plan.disk.children(git_dir)
    for path in inside:
        name = path[len(git_dir) + 1 :]
        if (name + "/").startswith((*OBJECT_STORES, "logs/", "refs/remotes/", *BOOKKEEPING)):
            continue
        if kind_of(plan.disk.entry(path)) == FOLDER:
            inside += plan.disk.children(path)
        elif name == PACKED:
            if _may_hold_own_refs(plan, path):
                return True
        elif plan.outcome(path) not in (None, plan.changeset.sides(path).before):
            return True
    return False


def _may_hold_own_refs(plan: FilePlan, packed: str) -> bool:
    try:
        return any(not ref.startswith("refs/remotes/") for ref in packed_refs(plan, plan.outcome(packed)))
    except TooLarge:
        return True


def leave_whole(plan: FilePlan, git_dir: str, why: str) -> None:
    for path in {*plan.writes, *plan.changeset.changes, *plan.problems}:
        if path.startswith(git_dir + "/"):
            plan.leave(path, "")
            plan.problems[path] = ""
    plan.leave(git_dir, why)
