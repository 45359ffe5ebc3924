"""Checks that the commits which a revert would point at still exist.

Where a snapshot has all of a repository's objects, they do.
"""

import glob
from collections.abc import Collection
from contextlib import AbstractContextManager
from functools import cached_property

from takeback.effects.files.git.objects import GitFailed, GitObjects, is_id, objects_of
from takeback.effects.files.plan.planner import FilePlan, why_unprotected

PRUNED = "git has pruned {}, and the repository was too large to be stored"


class History:
    def __init__(self, plan: FilePlan, common_dir: str) -> None:
        self._plan, self._common_dir = plan, common_dir

    @cached_property
    def is_stored(self) -> bool:
        before = self._plan.changeset.before
        folder = f"{self._common_dir}/objects"
        if before.get(folder) is None:
            return False
        return not why_unprotected(before.get(folder), *before.children(before.get(f"{folder}/pack")).values())

    def missing(self, ids: Collection[bytes]) -> set[bytes]:
        """Return the objects that have gone, or all of them if git cannot tell."""
        if self.is_stored or not (ids := set(filter(is_id, ids))):
            return set()
        try:
            with self.objects() as objects:
                return objects.missing(ids)
        except GitFailed:
            return set(ids)

    def broken(self, tips: Collection[bytes], sound: Collection[bytes]) -> dict[bytes, str]:
        """Say why each tip is not whole. What leads to the `sound` ones is not looked at."""
        if self.is_stored or not (tips := set(filter(is_id, tips))):
            return {}
        is_partial_clone = bool(glob.glob("*.promisor", root_dir=f"{self._common_dir}/objects/pack"))
        try:
            with self.objects() as objects:
                lost = objects.missing(tips)
                known = set(filter(is_id, sound))
                known -= objects.missing(known)
                if not is_partial_clone and not objects.are_whole(rest := tips - lost, known):
                    lost |= {tip for tip in rest if not objects.are_whole([tip], known)}
        except GitFailed as error:
            return dict.fromkeys(tips, f"its commit may have been pruned, and {error}")
        return {tip: PRUNED.format(f"commit {tip[:8].decode()} or a part of it") for tip in lost}

    def objects(self) -> AbstractContextManager[GitObjects]:
        return objects_of(self._common_dir, self._plan.changeset)
