"""Planning the removal of a repository, or a worktree, that an action made."""

from takeback.effects.git import BOOKKEEPING, OBJECT_STORES
from takeback.effects.git_refs import (
    PACKED,
    TooLarge,
    packed_refs,
)
from takeback.effects.plan import Plan, why_unprotected
from takeback.store.trees import FOLDER, kind_of


def plan_removal(plan: Plan, git_dir: str) -> None:
    """A repository that the action made goes whole, or stays whole if anyone has worked in it since."""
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


def _has_problem(plan: Plan, git_dir: str) -> bool:
    return any(path.startswith(git_dir + "/") for path in plan.problems)


def _has_new_work(plan: Plan, git_dir: str) -> bool:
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


def _may_hold_own_refs(plan: Plan, packed: str) -> bool:
    try:
        return any(not ref.startswith("refs/remotes/") for ref in packed_refs(plan, plan.outcome(packed)))
    except TooLarge:
        return True


def leave_whole(plan: Plan, git_dir: str, why: str) -> None:
    for path in {*plan.writes, *plan.changeset.changes, *plan.problems}:
        if path.startswith(git_dir + "/"):
            plan.leave(path, "")
            plan.problems[path] = ""
    plan.leave(git_dir, why)
