"""Plans the revert of a repository's own folder. Its settings, filters and hooks have no part in this."""

import os
from dataclasses import replace
from functools import partial

from takeback.effects.files.git.history import History
from takeback.effects.files.git.plan.config import plan_config
from takeback.effects.files.git.plan.index import plan_index
from takeback.effects.files.git.plan.reflogs import plan_logs
from takeback.effects.files.git.plan.reftable import plan_as_loose, plan_tables, plan_unread
from takeback.effects.files.git.plan.removal import leave_whole, name_missing_folder, plan_removal
from takeback.effects.files.git.reflogs import STASH_LOG
from takeback.effects.files.git.refs import LARGEST_POINTER, common_dir_of, heads_of, plan_refs, ref_files, will_exist
from takeback.effects.files.git.reftable import as_loose, is_lasting, is_viewed, list_of
from takeback.effects.files.git.remotes import plan_shallow
from takeback.effects.files.git.repository import BOOKKEEPING, OBJECT_STORES, REFTABLE, repositories
from takeback.effects.files.git.subfolder import name_rewritten_outside
from takeback.effects.files.paths import ancestors_of, parent_of
from takeback.effects.files.plan.planner import FilePlan, why_unprotected
from takeback.store.blobs.store import Damaged
from takeback.store.snapshots.trees import FILE, FOLDER, Entry, kind_of
from takeback.store.system.paths import is_within

_OBJECT_LOOKUPS = ("objects/info/", "objects/pack/multi-pack-index", "objects/maintenance.lock")


def plan_repositories(plan: FilePlan) -> set[str]:
    """Plan every change inside a git folder, and return those paths."""
    found = {f"{git_dir}/{name}" for git_dir, names in repositories(plan.changeset).items() for name in names}
    if found:
        _plan_repositories(replace(plan, changeset=as_loose(plan.changeset)))
    return found


def _plan_repositories(plan: FilePlan) -> None:
    changed = repositories(plan.changeset)
    changes = plan.changeset.changes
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
        planner = partial(_plan_repository, common_dir=common_dir, members=members, made=made)
        try:
            if is_viewed(plan.changeset, common_dir):
                plan_as_loose(plan, common_dir, planner)
            elif any(is_lasting(plan.changeset, git_dir) and list_of(git_dir) in changes for git_dir in members):
                plan_unread(plan, common_dir, planner)
            else:
                planner(plan)
        except Damaged as error:
            leave_whole(plan, common_dir, error.reason)
    if plan.problems:
        _keep_pointers(plan)


def _plan_repository(plan: FilePlan, common_dir: str, members: dict[str, list[str]], made: set[str]) -> None:
    """Plan a repository with its linked worktrees, whose HEADs depend on the branches, and the other way round."""
    history = History(plan, common_dir)
    for git_dir, names in members.items():
        _plan_files(plan, git_dir, names, history)
    for git_dir in sorted(made & members.keys() - {common_dir}):
        plan_removal(plan, git_dir)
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
        _keep_off_missing_branch(plan, f"{git_dir}/HEAD", common_dir, stuck)
    for git_dir, names in members.items():
        logged = {
            name.removeprefix("logs/") for name in names if name.startswith("logs/") and _is_file(plan, git_dir, name)
        }
        if git_dir not in made:
            plan_logs(plan, git_dir, {*logged, *concerned[git_dir]} - stuck, history)
        for ref in logged & stuck:
            plan.leave(f"{git_dir}/logs/{ref}", "")
    if common_dir in made:
        return plan_removal(plan, common_dir)
    if any(_may_name_objects(path[len(common_dir) + 1 :]) for path in plan.writes if is_within(path, common_dir)):
        _bring_back_objects(plan, common_dir)
    _settle_git_folders(plan, common_dir)
    for git_dir in members.keys() - {common_dir}:
        name_missing_folder(plan, git_dir)
    name_rewritten_outside(plan, common_dir, history)


def _is_file(plan: FilePlan, git_dir: str, name: str) -> bool:
    return any(kind_of(side) not in (None, FOLDER) for side in plan.changeset.sides(f"{git_dir}/{name}"))


def _may_name_objects(name: str) -> bool:
    return not name.startswith((*OBJECT_STORES, *BOOKKEEPING, "config", "hooks/", "modules/"))


def _keep_off_taken_branch(plan: FilePlan, head: str, common_dir: str) -> None:
    """Leave a HEAD whose branch another worktree has now, since git lets only one have it."""
    wanted = plan.writes.get(head)
    if not wanted or wanted.size > LARGEST_POINTER or not (plan.read(wanted) or b"").startswith(b"ref:"):
        return
    for other in set(heads_of(plan, common_dir)) - {head}:
        before = plan.changeset.sides(other).before
        now = plan.outcome(other)
        if now and now.ref == wanted.ref != (before and before.ref):
            plan.leave(head, "its branch has been checked out in another worktree since")


def _keep_off_missing_branch(plan: FilePlan, head: str, common_dir: str, stuck: set[str]) -> None:
    wanted = plan.writes.get(head)
    if stuck and wanted and wanted.size <= LARGEST_POINTER and plan.disk.entry(head):
        ref = os.fsdecode(plan.read(wanted) or b"").removeprefix("ref:").strip()
        if ref in stuck and not will_exist(plan, common_dir, ref):
            plan.leave(head, f"its branch {ref} cannot return")


def _keep_on_branch(plan: FilePlan, git_dir: str, was_made: bool) -> None:
    if was_made:
        leave_whole(plan, git_dir, "this repository has been worked in since")
    else:
        plan.leave(f"{git_dir}/HEAD", "it stays on the branch that has moved")


def _keep_pointers(plan: FilePlan) -> None:
    """Keep the `.git` file of a submodule or worktree that stays, or git could not open it."""
    for path, (before, _) in plan.changeset.changes.items():
        if before is None and path.endswith("/.git"):
            text = _pointer_in(plan, path, "gitdir:")
            if text and os.path.normpath(os.path.join(parent_of(path), text, "HEAD")) in plan.problems:
                plan.leave(path, "")


def _plan_files(plan: FilePlan, git_dir: str, names: list[str], history: History) -> None:
    """Plan all in a git folder but refs and their logs."""
    tables = sorted(name for name in names if name.startswith(REFTABLE) and not name.endswith(".lock"))
    if tables:
        plan_tables(plan, git_dir, tables)
    for name in sorted(set(names) - {*ref_files(plan.changeset, git_dir, names), *tables}):
        path = f"{git_dir}/{name}"
        if name.startswith("sharedindex.") and not _index_goes_back(plan, git_dir):
            pass  # It is one half of the index that stays.
        elif name.startswith(_OBJECT_LOOKUPS) or name.startswith(BOOKKEEPING):
            plan.restore_if_untouched(path)
        elif (name + "/").startswith(OBJECT_STORES):
            _plan_object(plan, git_dir, path)
        elif (name + "/").startswith("logs/"):
            if not _is_file(plan, git_dir, name):
                plan.restore_if_untouched(path)
        elif name == "index":
            plan_index(plan, path, history)
        elif name == "shallow":
            plan_shallow(plan, git_dir, history)
        elif name in ("config", "config.worktree"):
            plan_config(plan, path)
        elif name.startswith("refs/") and not _is_file(plan, git_dir, name) and kind_of(plan.disk.entry(path)) == FILE:
            pass  # A later ref has the name of this folder.
        else:
            plan.restore(path)
        if name.endswith("HEAD"):
            _keep_off_lost_commit(plan, path, name, history)


def _keep_off_lost_commit(plan: FilePlan, path: str, name: str, history: History) -> None:
    if not (entry := plan.writes.get(path)) or entry.size > LARGEST_POINTER:
        return
    for why in history.broken((plan.read(entry) or b"").split()[:1], []).values():
        if name.startswith(BOOKKEEPING):
            del plan.writes[path]
        else:
            plan.leave(path, why)


def _settle_git_folders(plan: FilePlan, git_dir: str) -> None:
    """Make and keep git's folders as the plan needs them. Git does the same, so those are nobody's change."""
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


def _index_goes_back(plan: FilePlan, git_dir: str) -> bool:
    return plan.outcome(f"{git_dir}/index") == plan.changeset.sides(f"{git_dir}/index").before


def _pointer_in(plan: FilePlan, path: str, prefix: str) -> str:
    """Return where `HEAD` or a `.git` file points. One that is too large for that points nowhere."""
    entry = plan.disk.entry(path)
    text = plan.read(entry) if entry and entry.size <= LARGEST_POINTER else None
    return os.fsdecode(text or b"").removeprefix(prefix).strip()


def _plan_object(plan: FilePlan, git_dir: str, path: str) -> None:
    """Plan an object. Objects come back, but never go: later commits may rest on them."""
    before, after = plan.changeset.sides(path)
    if before is not None and (after is not None or not _is_there(plan, path)):
        plan.restore(path)
        plan.first[path] = git_dir


def _bring_back_objects(plan: FilePlan, git_dir: str) -> None:
    """Restore the objects that a later `git gc` has pruned, since the restored refs may point at them."""
    objects = plan.changeset.before.walk(f"{git_dir}/objects")
    for path, entry in objects:
        lookup = path[len(git_dir) + 1 :].startswith(_OBJECT_LOOKUPS)
        if not lookup and not why_unprotected(entry) and not _is_there(plan, path):
            plan.write(path, entry)
            plan.first[path] = git_dir


def _is_there(plan: FilePlan, path: str) -> bool:
    # Without reading it: an object's name already says what it holds.
    if path in plan.disk.assumed or kind_of(plan.disk.entry(parent_of(path))) != FOLDER:
        return plan.disk.entry(path) is not None
    return os.path.lexists(path)
