"""Decide which paths a snapshot covers, and which it leaves out."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from takeback.contract.policy.settings import WorkspaceSettings

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

CACHE_FOLDERS = (
    b"/__pycache__",
    b"/.mypy_cache",
    b"/.pytest_cache",
    b"/.ruff_cache",
    b"/.parcel-cache",
    b"/.turbo",
    b"/.next/cache",
    b"/node_modules/.cache",
    b"/node_modules/.vite",
)


def is_live_database(names: Collection[bytes]) -> bool:
    """Whether a folder with these names in it belongs to a running PostgreSQL server."""
    return b"postmaster.pid" in names and b"PG_VERSION" in names


@dataclass(frozen=True)
class SnapshotScope:
    workspace: str
    settings: WorkspaceSettings
    home: str
    """Never captured: a store that held itself would grow with each snapshot."""
    git_parts: tuple[str, ...] = field(default=(), repr=False)
    """Folders that are left out of a repository outside the workspace: too large, or not this worktree's."""
    mounts: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    """Those that the run began with."""

    def git_parts_in(self, root: str) -> list[str]:
        return [part for part in self.git_parts if part.startswith(root + "/")]

    def leaves_out(self, path: bytes, is_folder: bool) -> bool:
        if is_folder and (path == self._home or path in self._git_parts):
            return True
        verdict = self._pattern_verdict(path, is_folder)
        return self.is_cache(path) and is_folder if verdict is None else verdict

    def ignores(self, path: bytes, is_folder: bool) -> bool:
        """Whether a pattern of the policy ignores this path."""
        return bool(self._pattern_verdict(path, is_folder))

    def is_cache(self, path: bytes) -> bool:
        """Whether this is a folder that rebuilds itself, and that no pattern has asked to protect."""
        return path.endswith(CACHE_FOLDERS) and self._pattern_verdict(path, True) is not False

    def _pattern_verdict(self, path: bytes, is_folder: bool) -> bool | None:
        # A pattern such as `logs/` or `build` is not meant for git's own folders or branch names.
        if not self.settings.ignore or not path.startswith(self._prefix) or b"/.git/" in path:
            return None
        relative = os.fsdecode(path[len(self._prefix) :]) + ("/" if is_folder else "")
        return self._patterns.check_file(relative).include

    @cached_property
    def _patterns(self) -> "GitIgnoreSpec":
        from takeback.contract.policy.ignore_patterns import compile_patterns

        return compile_patterns(self.settings.ignore)

    @cached_property
    def _prefix(self) -> bytes:
        return os.fsencode(self.workspace) + b"/"

    @cached_property
    def _git_parts(self) -> set[bytes]:
        return set(map(os.fsencode, self.git_parts))

    @cached_property
    def _home(self) -> bytes:
        return os.fsencode(self.home)
