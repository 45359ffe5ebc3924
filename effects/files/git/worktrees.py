"""Reads a repository's worktrees, and what git's own records show that each did between two snapshots."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from takeback.effects.files.git import config
from takeback.effects.files.git.exclude_from_action import Amendment
from takeback.effects.files.git.objects import is_id
from takeback.effects.files.git.reflogs import LARGEST_LOG, ReflogLine, added_lines
from takeback.effects.files.git.refs import LARGEST_POINTER
from takeback.effects.files.git.reftable import is_viewed, list_of
from takeback.effects.files.git.reftable_conversion import LIST
from takeback.effects.files.git.repository import REFTABLE
from takeback.effects.files.paths import parent_of
from takeback.store.snapshots.trees import Change
from takeback.store.system.paths import is_within
from takeback.store.system.worktrees import git_dir_at, nearest_checkout

HEADS = "refs/heads/"
CHECKOUT = re.compile(rb"checkout: moving from (\S+) to (\S+)")
_STASHED_ON = re.compile(rb"(?:WIP on|On) ([^:]+):")
_SIGNS_OF_WORK: tuple[str, ...] = ("HEAD", "ORIG_HEAD", "COMMIT_EDITMSG", "AUTO_MERGE", "MERGE_HEAD")
"""Not the index or FETCH_HEAD, which an editor rewrites by itself. A fetch is a weaker sign, and counted apart."""


@dataclass(eq=False)
class Worktree:
    amendment: Amendment
    common_dir: str
    git_dir: str

    @cached_property
    def folder(self) -> str | None:
        """Where its files are, if the repository says."""
        if self.git_dir == self.common_dir:
            return parent_of(self.git_dir) if self.git_dir.endswith("/.git") else None
        return self._folder_in(self._texts("gitdir")[1]) or self.first_folder

    @property
    def first_folder(self) -> str | None:
        """Where a linked one was before."""
        return self._folder_in(self._texts("gitdir")[0])

    def _folder_in(self, pointer: str) -> str | None:
        return parent_of(os.path.normpath(os.path.join(self.git_dir, pointer))) if pointer else None

    @cached_property
    def is_bare(self) -> bool:
        """Whether it is a bare repository, whose HEAD names a branch that it has not checked out."""
        if self.git_dir != self.common_dir:
            return False
        configs = (self._sides(name).after for name in ("config", "config.worktree"))
        text = b"\n".join(self.amendment.text(entry, config.LARGEST) for entry in configs)
        return config.values(text).get(((b"core", b""), b"bare"), [])[-1:] == [b"true"]

    @cached_property
    def moves(self) -> list[ReflogLine]:
        return [] if self.is_bare else added_lines(self.amendment.blobs, self._sides("logs/HEAD"))

    @property
    def keeps_a_log(self) -> bool:
        return self._sides("logs/HEAD").after is not None

    @cached_property
    def branches(self) -> set[str]:
        """The branches that it has had checked out."""
        if self.is_bare:
            return set()
        named = [*self._texts("HEAD"), *self._texts("rebase-merge/head-name"), *self._texts("rebase-apply/head-name")]
        visited = (name for line in self.moves if (found := CHECKOUT.match(line.message)) for name in found.groups())
        return {name.removeprefix("ref: ") for name in named} | {HEADS + os.fsdecode(name) for name in visited}

    @property
    def last_branch(self) -> str:
        return self._texts("HEAD")[1].removeprefix("ref: ")

    @cached_property
    def commits(self) -> set[bytes]:
        """The commits that it has had checked out."""
        found = {id for line in self.moves for id in line[:2]}
        for side, head in enumerate([] if self.is_bare else self._texts("HEAD")):
            branch = head.removeprefix("ref: ")
            value = self.amendment.values(self.common_dir, branch)[side] if branch != head else os.fsencode(head)
            found.add(value or b"")
        return set(filter(is_id, found))

    @property
    def was_detached(self) -> bool:
        return any(is_id(os.fsencode(name.removeprefix(HEADS))) for name in self.branches)

    @cached_property
    def was_worked_in(self) -> bool:
        signs, changeset = _SIGNS_OF_WORK, self.amendment.original
        if changeset.sides(list_of(self.common_dir)).after and not is_viewed(changeset, self.common_dir):
            signs = (*signs, "index" if self.git_dir == self.common_dir else f"{REFTABLE}{LIST}")  # HEAD is not read.
        return not self.is_bare and (bool(self.moves) or any(map(self.wrote, signs)))

    def is_on_branch_of(self, stash: ReflogLine) -> bool:
        named = _STASHED_ON.match(stash.message)
        branch = os.fsdecode(named[1]) if named else None
        return self.was_detached if branch == "(no branch)" else f"{HEADS}{branch}" in self.branches

    def had_left(self, commit: bytes, path: str) -> bool:
        """Whether it had moved on from a commit by the time that a file was written. A reftable has no times."""
        if not self.moves or self.moves[-1].new == commit:
            return False
        if is_viewed(self.amendment.original, self.common_dir):
            return True
        with suppress(OSError):
            return os.lstat(path).st_mtime_ns > os.lstat(f"{self.git_dir}/logs/HEAD").st_mtime_ns
        return False

    def wrote(self, name: str) -> bool:
        before, after = self.amendment.original.sides(f"{self.git_dir}/{name}")
        return after is not None and before != after

    def has_fetched(self, id: bytes) -> bool:
        fetched = self.amendment.original.sides(f"{self.git_dir}/FETCH_HEAD").after
        return self.wrote("FETCH_HEAD") and id in self.amendment.text(fetched, LARGEST_LOG)

    def has_moved(self, line: ReflogLine) -> bool:
        """Whether a line of a branch's log was written from here."""
        return any(line.new == own.new and not CHECKOUT.match(own.message) for own in self.moves)

    @property
    def came_or_went(self) -> bool:
        return not all(self.amendment.original.sides(f"{self.git_dir}/HEAD"))

    @property
    def is_damaged(self) -> bool:
        """Whether it has lost records and still has its files. Git removes the two together."""
        sides = (self.amendment.original.sides(f"{self.git_dir}/{name}") for name in ("HEAD", "gitdir", "index"))
        has_files = self.git_dir == self.common_dir or os.path.lexists(f"{self.folder}/.git")
        return has_files and any(before and not after for before, after in sides)

    def _sides(self, name: str) -> Change:
        changeset = self.amendment.original
        if entry := changeset.context.get(f"{self.git_dir}/{REFTABLE}{name}"):  # Of a reftable that came or went.
            return Change(*(side and entry for side in changeset.sides(list_of(self.git_dir))))
        return changeset.sides(f"{self.git_dir}/{name}")

    def _texts(self, name: str) -> list[str]:
        texts = (self.amendment.text(side, LARGEST_POINTER).strip() for side in self._sides(name))
        return [os.fsdecode(text).replace("\0", "") for text in texts]


def linked_worktrees(amendment: Amendment, common_dir: str) -> list[Worktree]:
    sides = amendment.original.before, amendment.original.after
    names = {os.fsdecode(name) for side in sides for name in side.children(side.get(f"{common_dir}/worktrees"))}
    return [Worktree(amendment, common_dir, f"{common_dir}/worktrees/{name}") for name in sorted(names)]


def worktrees_of(
    amendment: Amendment, common_dir: str, workspace: str, foreign: set[str]
) -> tuple[list[Worktree], list[Worktree]]:
    """Return the worktrees that are the run's, because it covers their files or works in them, and the others.

    The one that it works in comes first. `foreign` has the git folders of any that it covers and does not own.
    """
    changeset = amendment.original
    main = Worktree(amendment, common_dir, common_dir)
    linked = linked_worktrees(amendment, common_dir)
    if not linked:
        return [main], []
    top = nearest_checkout(workspace)
    here = top and git_dir_at(f"{top}/.git")

    def is_covered(worktree: Worktree) -> bool:
        """Whether snapshots hold its files, which they do not if the policy ignores it."""
        return any(worktree.folder and side.get(worktree.folder) for side in (changeset.before, changeset.after))

    # The command may have deleted the `.git` file that says where it is.
    around = [each for each in linked if each.git_dir == here or (each.folder and is_within(workspace, each.folder))]
    own = [each for each in linked if each in around or (is_covered(each) and each.git_dir not in foreign)]
    works_in_main = not around and (here == common_dir or is_within(common_dir, workspace))
    if is_covered(main) or not own or works_in_main:
        own.append(main)
    own.sort(key=lambda each: each.git_dir != here)
    return own, [each for each in (main, *linked) if each not in own]
