"""Decides when remote-tracking refs go back: only with their remote, when that was added, removed or readdressed.

They say what a remote was last seen to hold. A revert does not reach the remote, so otherwise they stay.
"""

import os
import re
from collections.abc import Iterable
from functools import cached_property

from takeback.effects.files.git import config
from takeback.effects.files.git.history import History
from takeback.effects.files.git.objects import GitFailed, is_id
from takeback.effects.files.git.reflogs import added_lines
from takeback.effects.files.plan.planner import FilePlan
from takeback.store.snapshots.trees import FILE, Entry

REMOTES = "refs/remotes/"
_FROM_A_REMOTE = re.compile(rb"update by push|fetch|pull|clone|remote|rebase|.*: (fast-forward|forced-update|storing)")


class Remotes:
    """A repository's remotes. Use it once `config` has been planned."""

    def __init__(self, plan: FilePlan, git_dir: str) -> None:
        self._plan, self._git_dir = plan, git_dir

    def is_as_the_remote(self, ref: str, exists_after: bool) -> bool:
        """Whether the action moved it by talking to a remote that is to stay."""
        if not ref.startswith(REMOTES) or _is_of(ref, self._changed):
            return False
        changeset, git_dir = self._plan.changeset, self._git_dir
        log = changeset.sides(f"{git_dir}/logs/{ref}")
        if exists_after:
            lines = added_lines(changeset.blobs, log)
            return log.after is None or any(_FROM_A_REMOTE.match(line.message) for line in lines)
        # Git deletes a ref's log with it, and never these.
        around = (changeset.sides(f"{git_dir}/{name}") for name in ("refs", "packed-refs"))
        return log.after is None and all(after or not before for before, after in around)

    def is_orphaned(self, ref: str) -> bool:
        return _is_of(ref, self.leaving)

    @cached_property
    def leaving(self) -> set[bytes]:
        """The remotes that the revert removes."""
        path = f"{self._git_dir}/config"
        if path not in self._plan.writes:
            return set()
        return self._in(self._plan.disk.entry(path)).keys() - self._in(self._plan.outcome(path)).keys()

    @cached_property
    def _changed(self) -> set[bytes]:
        before, after = map(self._in, self._plan.changeset.sides(f"{self._git_dir}/config"))
        return {name for name in before.keys() | after.keys() if before.get(name) != after.get(name)}

    def _in(self, entry: Entry | None) -> dict[bytes, bytes]:
        return config.remotes(_text(self._plan, entry))


def _is_of(ref: str, remotes: Iterable[bytes]) -> bool:
    return any(ref.startswith(f"{REMOTES}{os.fsdecode(name)}/") for name in remotes)


def _text(plan: FilePlan, entry: Entry | None) -> bytes:
    return (plan.read(entry) or b"") if entry and entry.size <= config.LARGEST else b""


def plan_shallow(plan: FilePlan, git_dir: str, history: History) -> None:
    """Plan the file `shallow`.

    What was fetched stays, so git must still be told where a history that was fetched in part ends.
    """
    path = f"{git_dir}/shallow"
    before = plan.changeset.sides(path).before
    now = plan.disk.entry(path)
    was = set(_text(plan, before).split())
    ends = set(filter(is_id, _text(plan, now).split())) - was
    try:
        with history.objects() as objects:
            ends = {commit for commit in ends if objects.missing(objects.parents(commit))}
    except GitFailed:
        pass
    if ends and now and now.kind == FILE:
        plan.write(path, plan.disk.keep(b"".join(id + b"\n" for id in sorted(was | ends)), now.mode))
    else:
        plan.restore_if_untouched(path)
