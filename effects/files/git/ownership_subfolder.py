"""Decides whose a commit or a staged file is, where the workspace is one folder of a checkout."""

from contextlib import suppress

from takeback.contract.text import some
from takeback.effects.files.git import index
from takeback.effects.files.git.exclude_from_action import Amendment
from takeback.effects.files.git.objects import GitFailed, is_id, objects_of
from takeback.effects.files.git.refs import common_dir_of
from takeback.effects.files.git.repository import repositories
from takeback.effects.files.git.subfolder import Checkout, changed_by, is_commit
from takeback.effects.files.git.worktrees import Worktree
from takeback.store.system.paths import is_within

_MERGING = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "SQUASH_MSG")


def divide_checkout(amendment: Amendment, checkout: Checkout, workspace: str) -> list[str]:
    """Keep out of the action what a person or another run did in another folder, with the same HEAD and index."""
    git_dir = checkout.git_dir
    common_dir = common_dir_of(checkout.git_dir)
    if not any(path.endswith("/.git") and is_within(path, workspace) for path in amendment.changes):
        for module in repositories(amendment.original):
            if is_within(module, f"{git_dir}/modules") and amendment.original.sides(f"{module}/HEAD").before is None:
                for path in amendment.changed_in(module):
                    amendment.drop(path)  # A new submodule, whose files are elsewhere.
    commits = list(filter(is_commit, checkout.moves_of_head(amendment.original)))
    with suppress(GitFailed):
        if commits:
            with objects_of(common_dir) as objects:
                changed = (changed_by(objects, line) for line in commits)
                if any(names and all(map(checkout.is_outside, names)) for names in changed):
                    amendment.doubtful |= {*amendment.changed_in(common_dir)}
                    return []
        with suppress(index.UnreadableIndex):
            return _divide_index(amendment, checkout)
    return []


def _divide_index(amendment: Amendment, checkout: Checkout) -> list[str]:
    """Divide the index: what was staged outside the workspace stays staged.

    What was committed or unstaged there returns.
    """
    path = f"{checkout.git_dir}/index"
    common_dir = common_dir_of(checkout.git_dir)
    if path not in amendment.changes:
        return []
    (before, _), (after, algorithm) = (index.load(amendment.blobs, side) for side in amendment.changes[path])
    was, became = index.staged(before), index.staged(after)
    changed = {name for name in was.keys() | became.keys() if was.get(name) != became.get(name)}
    moves = checkout.moves_of_head(amendment.original)
    is_merging = any(amendment.original.sides(f"{checkout.git_dir}/{name}").after for name in _MERGING)
    if not after or is_merging or not any(map(checkout.is_outside, changed)):
        return []
    head = moves[-1].new if moves else next(iter(Worktree(amendment, common_dir, checkout.git_dir).commits), b"")
    with objects_of(common_dir) as objects:
        committed = objects.files_in(head) if is_id(head) else {}
    staged = {name for name in changed if (after[name][0].id if name in after else None) != committed.get(name)}
    if not (outside := set(filter(checkout.is_outside, staged))):
        return []
    if staged != outside or any(line.message.startswith(b"reset") for line in moves):
        amendment.doubtful.add(path)  # `git add -A` in the workspace would have done the same.
        return []
    kept = {name: stages for name, stages in before.items() if name not in outside}
    kept |= {name: after[name] for name in outside & after.keys()}
    is_all = outside == changed
    data = amendment.text(amendment.changes[path].after, index.LARGEST)
    amendment.set_before(path, data if is_all else index.serialize(kept, algorithm))
    named = some(sorted(map(checkout.path_of, outside)))
    return [f"Staged outside the workspace meanwhile, and no part of this run: {named}."]
