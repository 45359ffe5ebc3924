"""Describes the refs that a changeset moves, with the commits that each loses and gains."""

import os
import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import islice

from takeback.contract.json_type import Json
from takeback.contract.text import clean, count
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.objects import GitFailed, GitObjects, is_id, objects_of
from takeback.effects.files.git.reflogs import STASH_LOG, lines_of
from takeback.effects.files.git.refs import PACKED, STASH, RefReader, TooLarge, common_dir_of, ref_files
from takeback.effects.files.git.reftable import as_loose
from takeback.effects.files.git.reftable_conversion import LIST
from takeback.effects.files.git.repository import REFTABLE, repositories
from takeback.effects.files.paths import relative
from takeback.store.blobs.store import Damaged

MOST_COMMITS = 5
"""That are named for one ref, in each direction."""
MOST_REFS = 20
"""Whose commits are looked up, in one git folder."""
LONGEST_SUBJECT = 72
_LONGEST_NAME = 200
_CUT_WORD = re.compile(r"[!-~]*…$")
_MOST_BRANCHES = 1000
_OPERATIONS = {
    "MERGE_HEAD": "merge",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_START": "bisect",
}


@dataclass(frozen=True)
class CommitSummary:
    id: str
    subject: str
    """An agent's text: redacted, escaped and bounded."""


@dataclass(frozen=True)
class Commits:
    newest: list[CommitSummary] = field(default_factory=list)
    total: int = 0

    def __str__(self) -> str:
        named = ", ".join(f'"{commit.subject}"' for commit in self.newest)
        return named + (f" and {more:,} more" if (more := self.total - len(self.newest)) else "")

    def public(self) -> Json:
        return {"newest": [{"id": each.id, "subject": each.subject} for each in self.newest], "total": self.total}


@dataclass(frozen=True)
class RefMove:
    git_dir: str
    ref: str
    """`HEAD`, or a whole name such as `refs/heads/main`."""
    old: str | None
    new: str | None
    """An id, the name of another ref, or None where it does not exist."""
    loses: Commits = field(default_factory=Commits)
    gains: Commits = field(default_factory=Commits)
    """For the stash, its entries. Both are empty where git cannot tell."""

    @property
    def description(self) -> str:
        """The move in words, such as `refs/heads/main 1a2b3c4d -> 5e6f7a8b: loses "Fix the parser"`."""
        moved = f"{self.ref} {_short(self.old)} -> {_short(self.new)}"
        commits = [f"{verb} {each}" for verb, each in (("loses", self.loses), ("gains", self.gains)) if each.total]
        return f"{moved}: {'; '.join(commits)}" if commits else moved

    def public(self, workspace: str) -> Json:
        return {
            "gitDir": relative(self.git_dir, workspace),
            "ref": self.ref,
            "old": self.old,
            "new": self.new,
            "loses": self.loses.public(),
            "gains": self.gains.public(),
            "description": self.description,
        }


def ref_moves(changeset: Changeset) -> list[RefMove]:
    """List the refs that move from `before` to `after`: for an effect what the action did, for a receipt the revert."""
    moves = []
    changeset = as_loose(changeset)
    for git_dir, names in sorted(repositories(changeset).items()):
        with suppress(Damaged, TooLarge):
            moves += _Moves(changeset, git_dir).among(names)
    return moves


def git_lines(changeset: Changeset, workspace: str) -> list[str]:
    """Return a line for each ref that moves, and for what else changes in git's state."""
    lines = []
    changeset = as_loose(changeset)
    for git_dir, names in sorted(repositories(changeset).items()):
        try:
            texts = [move.description for move in _Moves(changeset, git_dir).among(names)]
        except Damaged as error:
            texts = [error.reason]
        except TooLarge as error:
            texts = [str(error)]
        if len(texts) > MOST_REFS:
            texts[MOST_REFS:] = [f"{count(len(texts) - MOST_REFS, 'more ref')} besides"]
        texts += _besides_refs(changeset, git_dir, names)
        lines += [f"{relative(git_dir, workspace)}: {text}" for text in texts or ["git's own files, and no ref"]]
    return lines


def _besides_refs(changeset: Changeset, git_dir: str, names: list[str]) -> list[str]:
    texts = ["refs in the reftable"] if f"{REFTABLE}{LIST}" in names else []
    for name in sorted(_OPERATIONS.keys() & names):
        before, after = changeset.sides(f"{git_dir}/{name}")
        if not (before and after):
            texts.append(f"a {_OPERATIONS[name]} is {'now' if after else 'no longer'} in progress")
    parts = (("the index", "index"), ("the settings", "config"), ("the hooks", "hooks/"))
    return texts + [words for words, start in parts if any(name.startswith(start) for name in names)]


class _Moves:
    def __init__(self, changeset: Changeset, git_dir: str) -> None:
        self._changeset = changeset
        self._git_dir = git_dir
        self._common_dir = common_dir_of(git_dir)
        self._reader = RefReader(changeset.blobs)

    def among(self, names: list[str]) -> list[RefMove]:
        changeset, git_dir = self._changeset, self._git_dir
        refs = {*self._reader.touched(ref_files(changeset, git_dir, names), changeset.sides(f"{git_dir}/{PACKED}"))}
        refs |= {ref for ref, name in (("HEAD", "HEAD"), (STASH, STASH_LOG)) if name in names}
        moves: list[RefMove] = []
        with ExitStack() as stack:
            objects = None
            for ref in sorted(refs, key=lambda ref: (not ref.startswith(("HEAD", "refs/heads/", STASH)), ref)):
                old, new = self._values(git_dir, ref)
                move = RefMove(git_dir, clean(ref, _LONGEST_NAME), _shown(old), _shown(new))
                if ref == STASH:
                    move = self._with_entries(move)
                elif old != new and len(moves) < MOST_REFS:
                    with suppress(GitFailed):
                        objects = objects or stack.enter_context(objects_of(self._common_dir, changeset))
                        move = self._with_commits(move, old, new, objects)
                if old != new or move.loses.total or move.gains.total:
                    moves.append(move)
        return moves

    def _values(self, git_dir: str, ref: str) -> list[bytes | None]:
        loose, packed = (self._changeset.sides(f"{git_dir}/{name}") for name in (ref, PACKED))
        return [self._reader.value(ref, *side) for side in zip(loose, packed, strict=True)]

    def _with_entries(self, move: RefMove) -> RefMove:
        was, became = (lines_of(self._changeset.blobs, side) for side in self._changeset.sides(self._stash_log))
        sides = []
        for these, those in ((was, became), (became, was)):
            others = {line.new for line in those}
            only = [line for line in reversed(these) if line.new not in others]
            named = [_commit(os.fsdecode(line.new), os.fsdecode(line.message)) for line in only[:MOST_COMMITS]]
            sides.append(Commits(named, len(only)))
        return replace(move, loses=sides[0], gains=sides[1])

    @property
    def _stash_log(self) -> str:
        return f"{self._git_dir}/{STASH_LOG}"

    def _with_commits(self, move: RefMove, old: bytes | None, new: bytes | None, objects: GitObjects) -> RefMove:
        """Add the commits that a ref loses and gains.

        A ref that comes or goes is compared with the branches, and so is a HEAD that joins or leaves one.
        """
        loses = _only_in(objects, old, [new] if new and is_id(new) else self._branches(after=True))
        gains = _only_in(objects, new, [old] if old and is_id(old) else self._branches(after=False))
        return replace(move, loses=loses, gains=gains)

    def _branches(self, after: bool) -> list[bytes]:
        changeset, common_dir = self._changeset, self._common_dir
        snapshot = changeset.after if after else changeset.before
        loose = (path[len(common_dir) + 1 :] for path, _ in snapshot.walk(f"{common_dir}/refs/heads"))
        known = (path.removeprefix(f"{common_dir}/") for path in (*changeset.changes, *changeset.context))
        packed = self._reader.table(changeset.sides(f"{common_dir}/{PACKED}")[after])
        names = (ref for ref in dict.fromkeys((*loose, *known, *packed)) if ref.startswith("refs/heads/"))
        values = (self._values(common_dir, ref)[after] for ref in islice(names, _MOST_BRANCHES))
        return [value for value in values if value and is_id(value)]


def _only_in(objects: GitObjects, tip: bytes | None, without: list[bytes]) -> Commits:
    if not (tip and is_id(tip)):
        return Commits()
    # Cut only after it is redacted, since half of a secret is not recognised.
    found = objects.subjects(tip, without, MOST_COMMITS + 1, 4 * LONGEST_SUBJECT)
    total = objects.count(tip, without) if len(found) > MOST_COMMITS else len(found)
    return Commits([_commit(*each) for each in found[:MOST_COMMITS]], total)


def _commit(id: str, subject: str) -> CommitSummary:
    # No word is cut in two, since the console could not recognise the first half of a run's secret.
    return CommitSummary(clean(id, _LONGEST_NAME), _CUT_WORD.sub("…", clean(subject, LONGEST_SUBJECT)))


def _shown(value: bytes | None) -> str | None:
    return clean(os.fsdecode(value).removeprefix("ref: "), _LONGEST_NAME) if value else None


def _short(value: str | None) -> str:
    return "(none)" if value is None else value[:8] if is_id(value.encode()) else value
