"""A repository's own folder. Its settings, filters and hooks have no part in this."""

import os
from collections.abc import Iterable
from contextlib import suppress

from takeback.contract.text import some
from takeback.effects import git_index
from takeback.effects.changeset import Changeset, ancestors_of, parent_of
from takeback.effects.git_history import PRUNED, History
from takeback.effects.git_logs import STASH_LOG
from takeback.effects.git_plan_logs import plan_logs
from takeback.effects.git_refs import (
    LARGEST_POINTER,
    PACKED,
    TooLarge,
    common_dir_of,
    heads_of,
    packed_refs,
    plan_refs,
    ref_files,
)
from takeback.effects.git_reftable import REFTABLE, plan_reftable
from takeback.effects.git_remotes import plan_shallow
from takeback.effects.git_subfolder import rewritten_outside
from takeback.effects.plan import CHANGED_SINCE, Plan, why_unprotected
from takeback.store.blobs import Damaged
from takeback.store.locks import is_within
from takeback.store.trees import FOLDER, Entry, Snapshot, kind_of

_SIGNS = ("/objects/", "/refs/", "/packed-refs", "/reftable/")
_OBJECT_STORES = ("objects/", "lfs/")
_OBJECT_LOOKUPS = ("objects/info/", "objects/pack/multi-pack-index", "objects/maintenance.lock")
_BOOKKEEPING = ("FETCH_HEAD", "ORIG_HEAD", "AUTO_MERGE", "COMMIT_EDITMSG", "gc.", "info/refs", "sharedindex.")


def repositories(changeset: Changeset) -> dict[str, list[str]]:
    """The changed paths inside each git folder, relative to it."""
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
    """The changed paths that hold refs, by their git folder."""
    found = {}
    for git_dir, names in repositories(changeset).items():
        if refs := [*ref_files(changeset, git_dir, names), *(name for name in names if name.startswith(REFTABLE))]:
            found[git_dir] = [f"{git_dir}/{name}" for name in refs]
    return found


def _is_git_dir(snapshot: Snapshot, folder: str) -> bool:
    names = snapshot.children(snapshot.get(folder))
    return b"HEAD" in names and (
        b"objects" in names or b"commondir" in names or (b"refs" in names and b"config" in names)
    )


def reflogs(changeset: Changeset) -> set[str]:
    """The changed ones. A revert adds to them, so they are never again as they were."""
    found = repositories(changeset).items()
    return {f"{at}/{name}" for at, names in found for name in names if name.startswith("logs/") and name != STASH_LOG}


def plan_repositories(plan: Plan) -> set[str]:
    """Plan every change inside a git folder, and return those paths."""
    changed, changes = repositories(plan.changeset), plan.changeset.changes
    made = {
        git_dir
        for git_dir, names in changed.items()
        if "HEAD" in (new := {name for name in names if not changes[f"{git_dir}/{name}"].before})
        and new & {"objects", "commondir"}
    }
    # Inner ones first: a repository can go only if its submodules and worktrees can.
    for common_dir in sorted(set(map(common_dir_of, changed)), reverse=True):
        members = {git_dir: changed.get(git_dir, []) for git_dir in (*changed, common_dir)}
        members = {git_dir: names for git_dir, names in members.items() if common_dir_of(git_dir) == common_dir}
        try:
            _plan_repository(plan, common_dir, members, made)
        except Damaged as error:
            _leave_whole(plan, common_dir, error.reason)
    if plan.problems:
        _keep_pointers(plan)
    return {f"{git_dir}/{name}" for git_dir, names in changed.items() for name in names}


def _plan_repository(plan: Plan, common_dir: str, members: dict[str, list[str]], made: set[str]) -> None:
    """With its linked worktrees, whose HEADs depend on the branches, and the other way round."""
    history = History(plan, common_dir)
    for git_dir, names in members.items():
        _plan_files(plan, git_dir, names, history)
    for git_dir in sorted(made & members.keys() - {common_dir}):
        _plan_removal(plan, git_dir)
    for git_dir, names in members.items():
        if "HEAD" in names and not plan.force:
            _keep_off_taken_branch(plan, f"{git_dir}/HEAD", common_dir)
    concerned: dict[str, set[str]] = {}
    stuck: set[str] = set()
    for git_dir, names in members.items():
        files = [*ref_files(plan.changeset, git_dir, names), *({STASH_LOG} & {*names})]
        concerned[git_dir], staying = (
            plan_refs(plan, git_dir, files, history) if files or "config" in names else (set(), set())
        )
        stuck |= staying
        for name in set(files) - staying:  # A ref's file may have taken the place of a folder, or the other way round.
            if kind_of(plan.changeset.sides(f"{git_dir}/{name}").before) == FOLDER:
                plan.restore_if_untouched(f"{git_dir}/{name}")
    for git_dir, names in members.items():
        if "HEAD" in names and _pointer_in(plan, f"{git_dir}/HEAD", "ref:") in stuck:
            _keep_on_branch(plan, git_dir, git_dir in made)
    for git_dir, names in members.items():
        logged = {
            name.removeprefix("logs/") for name in names if name.startswith("logs/") and _is_file(plan, git_dir, name)
        }
        if git_dir not in made:
            plan_logs(plan, git_dir, {*logged, *concerned[git_dir]} - stuck, history)
        for ref in logged & stuck:
            plan.leave(f"{git_dir}/logs/{ref}", "")
    if common_dir in made:
        return _plan_removal(plan, common_dir)
    if any(_may_name_objects(path[len(common_dir) + 1 :]) for path in plan.writes if is_within(path, common_dir)):
        _bring_back_objects(plan, common_dir)
    _make_room(plan, common_dir)


def _is_file(plan: Plan, git_dir: str, name: str) -> bool:
    return any(kind_of(side) not in (None, FOLDER) for side in plan.changeset.sides(f"{git_dir}/{name}"))


def _may_name_objects(name: str) -> bool:
    return not name.startswith((*_OBJECT_STORES, *_BOOKKEEPING, "config", "hooks/", "modules/"))


def _keep_off_taken_branch(plan: Plan, head: str, common_dir: str) -> None:
    """Git lets only one worktree have a branch."""
    wanted = plan.writes.get(head)
    if not wanted or wanted.size > LARGEST_POINTER or not (plan.read(wanted) or b"").startswith(b"ref:"):
        return
    for other in set(heads_of(plan, common_dir)) - {head}:
        before, now = plan.changeset.sides(other).before, plan.outcome(other)
        if now and now.ref == wanted.ref != (before and before.ref):
            plan.leave(head, "its branch has been checked out in another worktree since")


def _keep_on_branch(plan: Plan, git_dir: str, was_made: bool) -> None:
    if was_made:
        _leave_whole(plan, git_dir, "this repository has been worked in since")
    else:
        plan.leave(f"{git_dir}/HEAD", "it stays on the branch that has moved")


def _keep_pointers(plan: Plan) -> None:
    """A submodule or worktree that stays needs its `.git` file, or git cannot open it."""
    for path, (before, _) in plan.changeset.changes.items():
        if before is None and path.endswith("/.git"):
            text = _pointer_in(plan, path, "gitdir:")
            if text and os.path.normpath(os.path.join(parent_of(path), text, "HEAD")) in plan.problems:
                plan.leave(path, "")


def _plan_removal(plan: Plan, git_dir: str) -> None:
    """A repository that the action made goes whole, or stays whole if anyone has worked in it since."""
    if not plan.force and (_has_problem(plan, git_dir) or _has_new_work(plan, git_dir)):
        return _leave_whole(plan, git_dir, "this repository has been worked in since")
    inside = plan.disk.children(git_dir)
    for path in inside:
        if why := why_unprotected(plan.disk.entry(path)):
            return _leave_whole(plan, git_dir, why)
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
        if (name + "/").startswith((*_OBJECT_STORES, "logs/", "refs/remotes/", *_BOOKKEEPING)):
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


def _leave_whole(plan: Plan, git_dir: str, why: str) -> None:
    for path in {*plan.writes, *plan.changeset.changes, *plan.problems}:
        if path.startswith(git_dir + "/"):
            plan.leave(path, "")
            plan.problems[path] = ""
    plan.leave(git_dir, why)


def _plan_files(plan: Plan, git_dir: str, names: list[str], history: History) -> None:
    """All but refs and their logs."""
    tables = sorted(name for name in names if name.startswith(REFTABLE))
    if tables:
        plan_reftable(plan, git_dir, tables)
    for name in sorted(set(names) - {*ref_files(plan.changeset, git_dir, names), *tables}):
        path = f"{git_dir}/{name}"
        if name.startswith("sharedindex.") and not _index_goes_back(plan, git_dir):
            pass  # It is one half of the index that stays.
        elif name.startswith(_OBJECT_LOOKUPS) or name.startswith(_BOOKKEEPING):
            plan.restore_if_untouched(path)
        elif (name + "/").startswith(_OBJECT_STORES):
            _plan_object(plan, git_dir, path)
        elif (name + "/").startswith("logs/"):
            if not _is_file(plan, git_dir, name):
                plan.restore_if_untouched(path)
        elif name == "index":
            _plan_index(plan, path, history)
            if path not in plan.problems and (why := rewritten_outside(plan, git_dir, history)):
                plan.problems[path] = why  # It is written all the same, so that `git restore` can finish the job.
        elif name == "shallow":
            plan_shallow(plan, git_dir, history)
        else:
            plan.restore(path)
        if name.endswith("HEAD"):
            _keep_off_lost_commit(plan, path, name, history)


def _keep_off_lost_commit(plan: Plan, path: str, name: str, history: History) -> None:
    if not (entry := plan.writes.get(path)) or entry.size > LARGEST_POINTER:
        return
    for why in history.broken((plan.read(entry) or b"").split()[:1], []).values():
        if name.startswith(_BOOKKEEPING):
            del plan.writes[path]
        else:
            plan.leave(path, why)


def _make_room(plan: Plan, git_dir: str) -> None:
    """Git makes and removes its folders as it needs them, so those are nobody's change."""
    if kind_of(plan.disk.entry(git_dir)) != FOLDER:
        return
    inside = sorted((path for path in plan.writes if path.startswith(git_dir + "/")), reverse=True)
    for path in inside:
        for folder in ancestors_of(path) if plan.writes.get(path) else ():
            if folder == git_dir or plan.outcome(folder) is not None:
                break
            now = plan.disk.entry(folder)
            plan.write(folder, now if kind_of(now) == FOLDER else Entry(FOLDER, 0o755))
    for path in inside:
        is_gits = path[len(git_dir) + 1 :].partition("/")[0] in ("refs", "logs", "worktrees")
        if is_gits and plan.writes.get(path, True) is None and any(map(plan.outcome, plan.disk.children(path))):
            del plan.writes[path]


def _index_goes_back(plan: Plan, git_dir: str) -> bool:
    return plan.outcome(f"{git_dir}/index") == plan.changeset.sides(f"{git_dir}/index").before


def _pointer_in(plan: Plan, path: str, prefix: str) -> str:
    """Return where `HEAD` or a `.git` file points. One that is too large for that points nowhere."""
    entry = plan.disk.entry(path)
    text = plan.read(entry) if entry and entry.size <= LARGEST_POINTER else None
    return os.fsdecode(text or b"").removeprefix(prefix).strip()


def _plan_object(plan: Plan, git_dir: str, path: str) -> None:
    """Objects come back, but never go: later commits may rest on them."""
    before, after = plan.changeset.sides(path)
    if before is not None and (after is not None or not _is_there(plan, path)):
        plan.restore(path)
        plan.first[path] = git_dir


def _bring_back_objects(plan: Plan, git_dir: str) -> None:
    """What the restored refs point at may have been pruned since, by a `git gc` that was no part of this."""
    objects = plan.changeset.before.walk(f"{git_dir}/objects")
    for path, entry in objects:
        lookup = path[len(git_dir) + 1 :].startswith(_OBJECT_LOOKUPS)
        if not lookup and not why_unprotected(entry) and not _is_there(plan, path):
            plan.write(path, entry)
            plan.first[path] = git_dir


def _is_there(plan: Plan, path: str) -> bool:
    # Without reading it: an object's name already says what it holds.
    if path in plan.disk.pretend or kind_of(plan.disk.entry(parent_of(path))) != FOLDER:
        return plan.disk.entry(path) is not None
    return os.path.lexists(path)


def _plan_index(plan: Plan, path: str, history: History) -> None:
    _take_back_staging(plan, path)
    if plan.writes.get(path) and not history.is_stored:
        with suppress(git_index.Unreadable):
            now, result = (git_index.load(plan.disk.blobs, it)[0] for it in (plan.disk.entry(path), plan.writes[path]))
            returning = git_index.objects_in(result).items() - git_index.objects_in(now).items()
            lost = history.missing([id for id, _ in returning])
            if lost:
                plan.leave(path, PRUNED.format(f"what was staged for {_names(n for id, n in returning if id in lost)}"))


def _take_back_staging(plan: Plan, path: str) -> None:
    before, after = plan.changeset.sides(path)
    now = plan.disk.entry(path)
    if f"{path}.lock" not in plan.changeset.changes and plan.disk.entry(f"{path}.lock") and not plan.force:
        return plan.leave(path, "git is using it (index.lock exists)")
    if now is None or now in (before, after) or why_unprotected(before, now):
        return plan.restore(path)
    try:
        (was, _), (became, _), (is_now, algorithm) = (git_index.load(plan.disk.blobs, e) for e in (before, after, now))
    except git_index.Unreadable:
        return plan.write(path, before) if plan.force else plan.leave(path, CHANGED_SINCE)
    result, conflicts = git_index.take_back(was, became, is_now, plan.force)
    if conflicts and not plan.force:
        plan.leave(path, f"{_names(conflicts)} has been staged again since")
    elif conflicts or git_index.staged(result) == git_index.staged(was):
        plan.write(path, before)
    elif result != is_now:
        plan.write(path, plan.disk.keep(git_index.serialize(result, algorithm), now.mode))


def _names(paths: Iterable[bytes]) -> str:
    return some(sorted(map(os.fsdecode, paths)))
