"""Decides whose a change to git's state is, where others can work in the same repository during a call.

What is known to be another worktree's is no part of the action. What may be is ambiguous (`doubtful`): a revert names
it, and takes it back only by force.
"""

import os
import re
from contextlib import suppress
from dataclasses import replace
from enum import Enum, auto

from takeback.contract.text import some
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git import config
from takeback.effects.files.git.command_line_parsing import GitCommands
from takeback.effects.files.git.exclude_from_action import Amendment
from takeback.effects.files.git.nested_worktrees import CallFacts, NestedWorktrees, divide_nested
from takeback.effects.files.git.objects import GitFailed, objects_of
from takeback.effects.files.git.ownership_subfolder import divide_checkout
from takeback.effects.files.git.reflogs import STASH_LOG, ReflogLine, added_lines, lines_of
from takeback.effects.files.git.refs import PACKED, STASH, TooLarge, common_dir_of, ref_files
from takeback.effects.files.git.reftable import as_loose, is_viewed
from takeback.effects.files.git.remotes import REMOTES
from takeback.effects.files.git.repository import repositories
from takeback.effects.files.git.stash import as_log, only_in
from takeback.effects.files.git.subfolder import Checkout
from takeback.effects.files.git.vanished_work import recover_vanished
from takeback.effects.files.git.worktrees import HEADS, Worktree, worktrees_of
from takeback.store.blobs.store import Damaged
from takeback.store.snapshots.trees import FOLDER, UNPROTECTED, Change, Entry, kind_of

_OF_EACH_WORKTREE = ("logs/HEAD/", "info/sparse-checkout/", "refs/bisect/", "refs/worktree/", "refs/rewritten/")
_SHARED = ("refs", "logs", "worktrees", "config", "hooks", "info", "branches", "remotes", "reftable", "description")
_STORAGE = ("objects", "lfs", "rr-cache", "shallow", PACKED, "gc.pid", "gc.log", "config.lock", f"{PACKED}.lock")
"""Shared too. Any other name is the main worktree's own."""
_HEAD = ("HEAD", "logs/HEAD")
_CREATED_FROM = b"branch: Created from "
_RENAMED = re.compile(rb"Branch: renamed (\S+) to ")
_MOST_TAGS = 50


class Whose(Enum):
    OWN = auto()
    OTHERS = auto()
    UNKNOWN = auto()


def own_changes(changeset: Changeset, workspace: str, known: CallFacts) -> tuple[Changeset, list[str]]:
    """Return the action's own changes, and what the person should know of the rest."""
    if not changeset.changes:
        return changeset, []
    changeset = as_loose(changeset)
    amendment = Amendment(changeset)
    changed = repositories(changeset)
    nested = divide_nested(amendment, workspace, known)
    notices = nested.notices
    checkout = Checkout.around(workspace, changeset)
    for common_dir in sorted(set(map(common_dir_of, changed))):
        if not all(changeset.sides(f"{common_dir}/HEAD")):
            continue  # It was made or destroyed as a whole.
        own, others = worktrees_of(amendment, common_dir, workspace, nested.others | nested.doubtful)
        shared = _SharedRepository(amendment, common_dir, own, others, nested, GitCommands(known.commands))
        try:
            if others or nested.removed:
                notices += shared.divide(changed.get(common_dir, []))
            unseen = [*others, *(each for each in own if checkout and each.git_dir == checkout.git_dir)]
            notices += recover_vanished(amendment, common_dir, own[0], unseen, known.since_ns)
        except (TooLarge, Damaged):
            shared.mark_all_ambiguous()
    if checkout and checkout.git_dir in changed:
        with suppress(TooLarge, Damaged):
            notices += divide_checkout(amendment, checkout, workspace)
    began_ns = known.since_ns if checkout and changed else 0
    return replace(amendment.result(), began_ns=began_ns), notices


def with_lost(changeset: Changeset, lost: list[str]) -> Changeset:
    """Add the deletion of stores of objects that snapshots leave out, and so cannot show."""
    change = Change(Entry(UNPROTECTED, ref=b"it was too large to be stored"), None)
    return replace(changeset, changes=dict.fromkeys(lost, change) | changeset.changes) if lost else changeset


class _SharedRepository:
    """Divides the changes in one repository between the run's worktrees and the others."""

    def __init__(
        self,
        amendment: Amendment,
        common_dir: str,
        own: list[Worktree],
        others: list[Worktree],
        nested: NestedWorktrees,
        commands: GitCommands,
    ) -> None:
        self._amendment = amendment
        self._common_dir = common_dir
        self._own, self._others = own, others
        self._commands = commands
        self._busy = [each for each in others if each.was_worked_in or each.wrote("FETCH_HEAD")]
        self._without_evidence = Whose.UNKNOWN if self._busy else Whose.OWN
        """Who made a deletion. Returning what was deleted destroys nothing."""
        self._if_untied = Whose.UNKNOWN if any(not each.is_bare for each in others) else self._without_evidence
        """Who wrote what is new or has moved. A tag or a setting leaves no sign of work where it was made."""
        self._came_or_went = [each for each in others if each.came_or_went and not each.is_damaged]
        is_anyone_about = any(each.was_worked_in and each not in self._came_or_went for each in others)
        self._unexplained = [] if is_anyone_about else self._came_or_went
        """Git does not record from where a worktree was added or removed."""
        self._unexplained = [it for it in self._unexplained if it.git_dir not in nested.others]
        self._unexplained += [it for it in others if it.git_dir in nested.doubtful]
        self._removed = [it for it in own if it.git_dir in nested.removed]
        self._theirs: list[str] = []
        self._verdicts: dict[str, Whose] = {}
        self._tags_looked_at = 0

    def divide(self, names: list[str]) -> list[str]:
        amendment, common_dir = self._amendment, self._common_dir
        for worktree in self._others:
            if worktree in self._unexplained:
                amendment.doubtful |= {*amendment.changed_in(worktree.git_dir)}
            else:
                self._drop_state_of(worktree)
        names = [name for name in names if f"{common_dir}/{name}" in amendment.changes]
        packed = amendment.original.sides(f"{common_dir}/{PACKED}")
        refs = set(amendment.reader.touched(ref_files(amendment.original, common_dir, names), packed))
        refs |= {name.removeprefix("logs/").removesuffix(".lock") for name in names if self._is_log_or_lock(name)}
        for ref in sorted(refs - {STASH}):
            self._divide_ref(ref)
        if STASH in refs:
            self._divide_stash()
        for bare in (each for each in self._others if each.is_bare):
            self._divide_bare_head(bare)
        notices = self._divide_config() if "config" in names else []
        if self._busy:
            self._divide_the_rest(names)
        worktrees = [f"the worktree {each.folder}" for each in self._came_or_went if each not in self._unexplained]
        if not (theirs := [*self._theirs, *worktrees]):
            return notices
        return [*notices, f"Changed from another worktree meanwhile, and no part of this run: {some(theirs)}."]

    def mark_all_ambiguous(self) -> None:
        if self._busy:
            self._amendment.doubtful |= {*self._amendment.changed_in(self._common_dir)}

    def _is_log_or_lock(self, name: str) -> bool:
        is_file = FOLDER not in map(kind_of, self._amendment.original.sides(f"{self._common_dir}/{name}"))
        return is_file and (name.startswith("logs/refs/") or (name.startswith("refs/") and name.endswith(".lock")))

    def _drop_state_of(self, worktree: Worktree) -> None:
        """Drop another worktree's HEAD, its index and whatever it has in progress from the action."""
        if worktree.is_damaged:
            return
        git_dir = worktree.git_dir
        for path in self._amendment.changed_in(git_dir):
            name = path[len(git_dir) + 1 :]
            is_shared = not name or name.partition("/")[0] in (*_SHARED, *_STORAGE)
            if git_dir == self._common_dir and is_shared and not f"{name}/".startswith(_OF_EACH_WORKTREE):
                continue
            if worktree.is_bare and name in _HEAD:
                continue
            was_only_expired = name == "logs/HEAD" and not worktree.was_worked_in and worktree.keeps_a_log
            if not was_only_expired:
                self._amendment.drop(path)

    def _divide_bare_head(self, bare: Worktree) -> None:
        """Attribute a bare repository's HEAD, which follows its branch when that is renamed."""
        whose = self._verdicts.get(bare.last_branch, Whose.OTHERS)
        if whose is Whose.UNKNOWN:
            self._amendment.doubtful.add(f"{bare.git_dir}/HEAD")
        elif whose is Whose.OTHERS and not bare.is_damaged:
            for name in _HEAD:
                self._amendment.drop(f"{bare.git_dir}/{name}")

    def _divide_ref(self, ref: str) -> None:
        amendment, common_dir = self._amendment, self._common_dir
        old, new = amendment.values(common_dir, ref)
        path = f"{common_dir}/{ref}"
        log = f"{common_dir}/logs/{ref}"
        lines = added_lines(amendment.blobs, amendment.original.sides(log))
        if old == new and not lines and f"{path}.lock" not in amendment.changes:
            return
        whose = self._verdicts[ref] = self._whose(ref, old, new, lines)
        if whose is Whose.OTHERS:
            amendment.set_ref_before(common_dir, ref, new)
            amendment.drop(log)
            amendment.drop(f"{path}.lock")
            self._theirs += [ref] if old != new else []
        elif whose is Whose.UNKNOWN and old != new:
            amendment.set_ref_before(common_dir, ref, old)
            amendment.doubtful |= {path if path in amendment.changes else f"{common_dir}/{PACKED}"}

    def _whose(self, ref: str, old: bytes | None, new: bytes | None, lines: list[ReflogLine]) -> Whose:
        if ref.startswith(REMOTES):
            return Whose.OWN  # A revert leaves these as the remote is.
        if old and new and any(ref in each.branches for each in self._removed):
            return Whose.UNKNOWN
        is_here = any(ref in each.branches for each in self._own)
        if holders := [each for each in self._others if ref in each.branches]:
            return self._whose_checked_out(ref, new, lines, holders, is_here)
        if is_here:
            return Whose.OWN
        is_named = self._commands.name_ref(ref)
        if new is None or old == new:
            whose = self._without_evidence
        else:
            whose = self._whose_written(ref, old, new, lines, is_named)
        return Whose.OWN if is_named and whose is Whose.UNKNOWN else whose

    def _whose_written(self, ref: str, old: bytes | None, new: bytes, lines: list[ReflogLine], is_named: bool) -> Whose:
        """Attribute a ref that is new or has moved, and that no worktree has had checked out."""
        everyone = (*self._own, *self._others)
        last = lines[-1].message if lines else b""
        may_be_fetched = last.startswith((b"fetch", b"pull")) or not (lines and ref.startswith(HEADS))
        if may_be_fetched and not is_named and (fetchers := [each for each in everyone if each.has_fetched(new)]):
            return Whose.OWN if fetchers[0] in self._own else Whose.OTHERS
        whose = self._made_in(self._standing_at(ref, new, lines), self._if_untied)
        # Any worktree can name the run's branch or commit as a start, or move a ref to where it stands itself.
        may_be_anothers = self._busy and (self._commands.are_known or old)
        if whose is Whose.OWN and may_be_anothers:
            return Whose.UNKNOWN
        return Whose.UNKNOWN if whose is Whose.OTHERS and old else whose

    def _standing_at(self, ref: str, new: bytes, lines: list[ReflogLine]) -> list[Worktree]:
        """Return the worktrees that stood where a ref starts."""
        if lines and ref.startswith(HEADS):
            # Git names the current branch, unless it was given a start.
            start = HEADS + os.fsdecode(lines[0].message.removeprefix(_CREATED_FROM))
            if renamed := _RENAMED.match(lines[-1].message):
                start = os.fsdecode(renamed[1])
            if on_it := [each for each in (*self._own, *self._others) if start in each.branches]:
                return on_it
        commit = self._commit_of(new)
        at_it = [each for each in (*self._own, *self._others) if commit in each.commits]
        still_at_it = [each for each in at_it if not each.had_left(commit, f"{self._common_dir}/{ref}")]
        has_times = not is_viewed(self._amendment.original, self._common_dir)
        return still_at_it or [each for each in at_it if each in self._others or not has_times]

    def _whose_checked_out(
        self, ref: str, new: bytes | None, lines: list[ReflogLine], holders: list[Worktree], is_here: bool
    ) -> Whose:
        """Attribute a branch that another worktree has.

        Git refuses to move or delete a branch that another worktree has, unless it is made to.
        """
        moved_there = any(each.has_moved(line) for each in holders for line in lines)
        if all(each in self._unexplained for each in holders) and not is_here:
            return Whose.UNKNOWN
        if is_here:
            moved_here = any(each.has_moved(line) for each in self._own for line in lines)
            return Whose.OWN if not moved_there else Whose.UNKNOWN if moved_here else Whose.OTHERS
        if new is None:
            return Whose.OWN if any(each.last_branch == ref for each in holders) else Whose.OTHERS
        is_seen = any(not each.keeps_a_log or new in {line.new for line in each.moves} for each in holders)
        return Whose.OTHERS if is_seen or not lines else Whose.UNKNOWN

    def _made_in(self, candidates: list[Worktree], if_none: Whose) -> Whose:
        """Attribute something new that bears the mark of these worktrees."""
        elsewhere = [each for each in candidates if each in self._others]
        is_busy = any(each.was_worked_in for each in elsewhere)
        if not candidates:
            return if_none
        if len(elsewhere) < len(candidates):
            return Whose.UNKNOWN if is_busy else Whose.OWN
        return Whose.OTHERS if is_busy else Whose.UNKNOWN

    def _commit_of(self, id: bytes) -> bytes:
        self._tags_looked_at += 1
        if self._tags_looked_at <= _MOST_TAGS and not any(id in each.commits for each in (*self._own, *self._others)):
            with suppress(GitFailed), objects_of(self._common_dir) as objects:
                return objects.commit_of(id)
        return id

    def _divide_stash(self) -> None:
        amendment = self._amendment
        log = f"{self._common_dir}/{STASH_LOG}"
        before, after = (lines_of(amendment.blobs, side) for side in amendment.original.sides(log))
        made = {
            entry: self._made_in(self._on_branch_of(entry, made=True), self._if_untied)
            for entry in only_in(after, before)
        }
        dropped = {entry: self._who_dropped(entry) for entry in only_in(before, after)}
        if theirs := [entry for entry, whose in {**made, **dropped}.items() if whose is Whose.OTHERS]:
            entries = only_in(before, theirs) + [entry for entry in theirs if entry in made]
            is_all = not only_in(entries, after) and not only_in(after, entries)
            text = amendment.text(amendment.original.sides(log).after, 1 << 30) if is_all else as_log(entries)
            amendment.set_before(log, text or None)
            amendment.set_ref_before(self._common_dir, STASH, (after if is_all else entries)[-1].new if text else None)
            self._theirs.append(STASH)
        if Whose.UNKNOWN in (*made.values(), *dropped.values()):
            amendment.doubtful |= {log, f"{self._common_dir}/{STASH}"}

    def _on_branch_of(self, entry: ReflogLine, made: bool = False) -> list[Worktree]:
        found = [each for each in (*self._own, *self._others) if each.is_on_branch_of(entry)]
        # `git stash` resets the worktree that it is run in.
        resetting = [each for each in found if any(line.message.startswith(b"reset") for line in each.moves)]
        return resetting if made and resetting else found

    def _who_dropped(self, entry: ReflogLine) -> Whose:
        """Attribute a dropped stash entry.

        `git stash pop` merges, which leaves AUTO_MERGE. `git stash drop` leaves nothing.
        """
        if any(each.wrote("AUTO_MERGE") for each in self._own):
            return Whose.UNKNOWN if any(each.wrote("AUTO_MERGE") for each in self._on_others(entry)) else Whose.OWN
        if any(each.wrote("AUTO_MERGE") for each in self._on_others(entry)):
            return Whose.OTHERS
        return Whose.OWN if any(each in self._own for each in self._on_branch_of(entry)) else self._without_evidence

    def _on_others(self, entry: ReflogLine) -> list[Worktree]:
        return [each for each in self._on_branch_of(entry) if each in self._others]

    def _divide_config(self) -> list[str]:
        """Divide the settings.

        A branch's section is of whoever has the branch: `git push -u` and `git switch` write it.
        """
        amendment = self._amendment
        path = f"{self._common_dir}/config"
        texts = [amendment.text(side, config.LARGEST) for side in amendment.original.sides(path)]
        if not all(texts):
            return []
        here = {ref for each in self._own for ref in each.branches}
        there = {*self._theirs, *(ref for each in self._others for ref in each.branches)} - here
        here |= {
            ref
            for ref, whose in self._verdicts.items()
            if whose is Whose.OWN and _is_made_or_gone(amendment, self._common_dir, ref)
        }
        changed = config.changed_keys(*texts)
        remaining = config.values(texts[1])
        theirs = {key for key in changed if _branch_of(key) in there}
        if theirs:
            amendment.set_before(
                path, texts[1] if theirs == changed else config.with_keys_of(texts[1], theirs, texts[0])
            )
        untied = {
            key for key in changed - theirs if _branch_of(key) not in here and not self._commands.name_setting(key)
        }
        unknown = {
            key for key in untied if (self._if_untied if key in remaining else self._without_evidence) is Whose.UNKNOWN
        }
        if not unknown:
            return []
        amendment.doubtful.add(path)
        return [f"These settings of git may have been changed from another worktree: {config.named(unknown)}."]

    def _divide_the_rest(self, names: list[str]) -> None:
        amendment, common_dir = self._amendment, self._common_dir
        amendment.doubtful |= {f"{common_dir}/{name}" for name in names if name.startswith(("hooks/", "reftable/"))}
        for name in names:
            top = name.partition("/")[0]
            path = f"{common_dir}/{name}"
            # No revert deletes an object, so those that are new need no owner.
            if top in _STORAGE and top not in (PACKED, "shallow") and amendment.original.sides(path).before is None:
                amendment.drop(path)


def _branch_of(key: config.Key) -> str | None:
    kind, name = key[0]
    return HEADS + os.fsdecode(name) if kind == b"branch" else None


def _is_made_or_gone(amendment: Amendment, common_dir: str, ref: str) -> bool:
    return not all(amendment.values(common_dir, ref))
