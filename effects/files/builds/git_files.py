"""Tells which files git tracks, and which it ignores. Git is not run."""

import os
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from takeback.effects.files.builds.project_files import ProjectFiles
from takeback.effects.files.git import index
from takeback.effects.files.paths import ancestors_of, parent_of

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

_PLACEHOLDERS = (".gitkeep", ".keep", ".gitignore")
_ANY_FILE = "any file"


class GitFiles:
    def __init__(self, files: ProjectFiles) -> None:
        self._files = files
        self._work_trees: dict[str, _WorkTree | None] = {"": None}

    def tracks(self, path: str) -> bool:
        tree = self._work_tree(parent_of(path))
        if tree is None:
            return False
        return not tree.ignores(path) if tree.tracked is None else path in tree.tracked

    def tracks_files_in(self, folder: str) -> bool:
        """Whether git tracks a file in a folder. One that only keeps the folder in the repository does not count."""
        tree = self._work_tree(folder)
        if tree is None:
            return False
        if tree.tracked is None:
            return not self.ignores_files_in(folder)
        return any(path.startswith(f"{folder}/") and not path.endswith(_PLACEHOLDERS) for path in tree.tracked)

    def ignores_files_in(self, folder: str) -> bool:
        tree = self._work_tree(folder)
        return tree is not None and tree.ignores(f"{folder}/{_ANY_FILE}")

    def _work_tree(self, folder: str) -> "_WorkTree | None":
        if folder not in self._work_trees:
            is_top = self._files.has(f"{folder}/.git")
            self._work_trees[folder] = _WorkTree(self._files, folder) if is_top else self._work_tree(parent_of(folder))
        return self._work_trees[folder]


class _WorkTree:
    def __init__(self, files: ProjectFiles, top: str) -> None:
        self._files, self._top = files, top
        self._patterns: dict[str, GitIgnoreSpec] = {}

    @cached_property
    def tracked(self) -> frozenset[str] | None:
        """The tracked paths, or None if the index does not list them all, as a split or a sparse one does not."""
        path = f"{self._git_dir}/index"
        try:
            return frozenset().union(*(_paths_in(data, self._top) for data in self._files.versions(path)))
        except index.UnreadableIndex:
            return None

    def ignores(self, path: str) -> bool:
        for folder in ancestors_of(path):
            verdict = self._patterns_in(folder).check_file(path[len(folder) + 1 :]).include
            if verdict is not None or folder == self._top:
                return bool(verdict)
        return False

    @cached_property
    def _git_dir(self) -> str:
        for text in self._files.texts(f"{self._top}/.git"):
            if text.startswith("gitdir: ") and "\0" not in text:
                return os.path.normpath(os.path.join(self._top, text.removeprefix("gitdir: ").strip()))
        return f"{self._top}/.git"

    def _patterns_in(self, folder: str) -> "GitIgnoreSpec":
        from takeback.contract.policy.ignore_patterns import check_limits, compile_patterns

        if folder not in self._patterns:
            texts = self._files.texts(f"{self._git_dir}/info/exclude") if folder == self._top else []
            texts += sorted(self._files.texts(f"{folder}/.gitignore"))
            lines = [line for text in texts for line in text.splitlines() if line and not line.startswith("#")]
            self._patterns[folder] = compile_patterns([])
            with suppress(ValueError):
                check_limits(lines)
                self._patterns[folder] = compile_patterns(lines)
        return self._patterns[folder]


@lru_cache(2)
def _paths_in(data: bytes, top: str) -> frozenset[str]:
    """Return the paths in an index. It is cached, since a long revert asks about the same one for each action."""
    return frozenset(f"{top}/{os.fsdecode(name)}" for name in index.parse(data)[0])
