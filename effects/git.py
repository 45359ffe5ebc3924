"""A repository's own folder. Git is never run: its settings, filters and hooks have no part in this."""

import os
from collections.abc import Iterable

from takeback.contract.text import some
from takeback.effects import git_index
from takeback.effects.changeset import Changeset, ancestors_of, parent_of
from takeback.effects.git_refs import LARGEST_POINTER, PACKED, STASH, TooLarge, packed_refs, plan_refs, ref_files
from takeback.effects.git_reftable import REFTABLE, plan_reftable
from takeback.effects.plan import CHANGED_SINCE, Plan, why_unprotected
from takeback.store.blobs import Damaged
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
            above = owner(parent_of(folder))
            # Below `.git`, the folders of submodules and worktrees have any name.
            likely = above is not None or folder.endswith((".git", ".bare")) or folder in hinted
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
    return b"HEAD" in names and (b"objects" in names or b"commondir" in names)


def plan_repositories(plan: Plan) -> set[str]:
    """Plan every change inside a git folder, and return those paths."""
    dealt_with = set()
    # Inner ones first: a repository can go only if its submodules and worktrees can.
    for git_dir, names in sorted(repositories(plan.changeset).items(), reverse=True):
        paths = [f"{git_dir}/{name}" for name in names]
        dealt_with.update(paths)
        try:
            made = {name for name, path in zip(names, paths, strict=True) if not plan.changeset.changes[path].before}
            if "HEAD" in made and made & {"objects", "commondir"}:
                _plan_removal(plan, git_dir, names)
            else:
                _plan_changes(plan, git_dir, names)
                _make_room(plan, git_dir)
        except Damaged as error:
            _leave_whole(plan, git_dir, error.reason)
    if plan.problems:
        _keep_pointers(plan)
    return dealt_with


def _keep_pointers(plan: Plan) -> None:
    """A submodule or worktree that stays needs its `.git` file, or git cannot open it."""
    for path, (before, _) in plan.changeset.changes.items():
        if before is None and path.endswith("/.git"):
            text = _pointer_in(plan, path, "gitdir:")
            if text and os.path.normpath(os.path.join(parent_of(path), text, "HEAD")) in plan.problems:
                plan.leave(path, "")


def _plan_removal(plan: Plan, git_dir: str, names: list[str]) -> None:
    """A repository that the action made goes whole, or stays whole if anyone has worked in it since."""
    _plan_changes(plan, git_dir, names)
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


def _plan_changes(plan: Plan, git_dir: str, names: list[str]) -> None:
    refs = ref_files(plan.changeset, git_dir, names)
    stuck_refs = plan_refs(plan, git_dir, refs) if refs else set()
    tables = sorted(name for name in names if name.startswith(REFTABLE))
    tables_move = bool(tables) and plan_reftable(plan, git_dir, tables)
    for name in sorted(set(names) - {*refs, *tables}):
        path = f"{git_dir}/{name}"
        if name.startswith("sharedindex.") and not _index_goes_back(plan, git_dir):
            pass  # It is one half of the index that stays.
        elif name.startswith(_OBJECT_LOOKUPS) or name.startswith(_BOOKKEEPING):
            plan.restore_if_untouched(path)
        elif (name + "/").startswith(_OBJECT_STORES):
            _plan_object(plan, git_dir, path)
        elif name.removeprefix("logs/") in stuck_refs or (name == "logs/HEAD" and stuck_refs):
            plan.leave(path, "")
        elif name == f"logs/{STASH}":
            plan.restore(path)
        elif name.startswith("logs/"):
            plan.restore_if_untouched(path)
        elif name == "index":
            _plan_index(plan, path)
        elif name == "HEAD" and _pointer_in(plan, path, "ref:") in stuck_refs:
            plan.leave(path, "it stays on the branch that has moved")
        else:
            plan.restore(path)
    for name in refs:  # A ref's file may have taken the place of a folder, or the other way round.
        if kind_of(plan.changeset.sides(f"{git_dir}/{name}").before) == FOLDER and name not in stuck_refs:
            plan.restore_if_untouched(f"{git_dir}/{name}")
    if any(f"{git_dir}/{name}" in plan.writes for name in ("HEAD", "index", PACKED)) or refs or tables_move:
        _bring_back_objects(plan, git_dir)


def _make_room(plan: Plan, git_dir: str) -> None:
    """Git removes its folders as they fall empty, so one that has gone since is nobody's change."""
    if kind_of(plan.disk.entry(git_dir)) != FOLDER:
        return
    for path in [path for path, entry in plan.writes.items() if entry and path.startswith(git_dir + "/")]:
        for folder in ancestors_of(path):
            if folder == git_dir or plan.outcome(folder) is not None:
                break
            now = plan.disk.entry(folder)
            plan.write(folder, now if kind_of(now) == FOLDER else Entry(FOLDER, 0o755))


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


def _plan_index(plan: Plan, path: str) -> None:
    before, after = plan.changeset.sides(path)
    now = plan.disk.entry(path)
    if f"{path}.lock" not in plan.changeset.changes and plan.disk.entry(f"{path}.lock") and not plan.force:
        return plan.leave(path, "git is using it (index.lock exists)")
    if now is None or now in (before, after) or why_unprotected(before, now):
        return plan.restore(path)
    try:
        if any(entry and entry.size > git_index.LARGEST for entry in (before, after, now)):
            raise git_index.Unreadable
        (was, _), (became, _), (is_now, algorithm) = (git_index.parse(plan.read(e)) for e in (before, after, now))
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
    return some(map(os.fsdecode, paths))
