"""Recovers work that git held only between two snapshots: a stash or a branch that came and went within one call.

Git deletes a log with its ref. What remains is a stash's commit among the loose objects, and a branch's name in the log
of the HEAD that was on it. Each is written into what the action found, so that a revert returns it.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from takeback.effects.files.git.exclude_from_action import Amendment
from takeback.effects.files.git.objects import GitFailed, GitObjects, id_of_file, is_id, objects_of
from takeback.effects.files.git.reflogs import STASH_LOG, ReflogLine, lines_of
from takeback.effects.files.git.refs import STASH
from takeback.effects.files.git.stash import as_log
from takeback.effects.files.git.worktrees import CHECKOUT, HEADS, Worktree

_STASH = re.compile(rb"(?:parent \w+\n){2,3}author .*\ncommitter (.*)\n(?:.+\n)*\n((?:WIP on|On) [^:\n]+: .*)")


def recover_vanished(
    amendment: Amendment, common_dir: str, here: Worktree, unseen: list[Worktree], since_ns: int
) -> list[str]:
    """Add such work to what the action found, and return what the person should know.

    `unseen` are the worktrees with files that are not the run's.
    """
    # A stash rewrites the index.
    if not (active := [each for each in unseen if each.folder and (each.moves or each.wrote("index"))]):
        return []
    found: list[str] = []
    with suppress(GitFailed), objects_of(common_dir) as objects:
        if entries := list(_stashes(amendment, common_dir, objects, here, active, since_ns)):
            _return_to_stash(amendment, common_dir, entries)
            found += [f"the stash {entry.new[:8].decode()}" for entry in entries]
        for ref, tip in _branches(amendment, common_dir, objects, [each for each in active if each is not here]):
            amendment.set_ref_before(common_dir, ref, tip)
            found.append(f"{ref} at {tip[:8].decode()}")
    return [f"Made and removed in one call, and it may be yours: {it}. A revert returns it." for it in found]


def _stashes(
    amendment: Amendment, common_dir: str, objects: GitObjects, here: Worktree, active: list[Worktree], since_ns: int
) -> Iterator[ReflogLine]:
    logs = amendment.original.sides(f"{common_dir}/{STASH_LOG}")
    known = {line.new for log in logs for line in lines_of(amendment.blobs, log)}
    for id, text in objects.commits_among(_new_objects(amendment, common_dir, since_ns) - known):
        # Git applies an autostash itself, or else adds it to the stash.
        if (stash := _STASH.search(text)) and not stash[2].endswith(b": autostash"):
            entry = ReflogLine(b"", id, stash[1], stash[2])
            origins = (each for each in active if each.is_on_branch_of(entry))
            if any(_has_left(amendment, objects, id, origin, here) for origin in origins):
                yield entry


def _new_objects(amendment: Amendment, common_dir: str, since_ns: int) -> set[bytes]:
    store = f"{common_dir}/objects"
    changeset = amendment.original
    paths = [path for path, (before, _) in changeset.changes.items() if not before and path.startswith(f"{store}/")]
    if changeset.after.get(store) is None:  # It is too large for the snapshots.
        for folder in (f"{store}/{number:02x}" for number in range(256)):
            with suppress(OSError):
                if os.stat(folder).st_mtime_ns >= since_ns:
                    with os.scandir(folder) as items:
                        paths += [item.path for item in items if item.stat().st_mtime_ns >= since_ns]
    return set(filter(is_id, (os.fsencode(path[len(store) :]).replace(b"/", b"") for path in paths)))


def _has_left(amendment: Amendment, objects: GitObjects, stash: bytes, origin: Worktree, here: Worktree) -> bool:
    """Whether it took an edit out of a file that no revert returns, and that has not got it back."""
    base, _, *untracked = objects.parents(stash)
    was, stashed = objects.files_in(base), objects.files_in(stash)
    for commit in untracked:
        stashed |= objects.files_in(commit)
    for name in {name for name, _ in was.items() ^ stashed.items()}:
        path = f"{origin.folder}/{os.fsdecode(name)}"
        if origin is here and amendment.original.before.get(path):
            continue
        now = id_of_file(path, len(stash))
        has_arrived = f"{here.folder}/{os.fsdecode(name)}" in amendment.original.changes
        if now != stashed.get(name) and (now == was.get(name) or has_arrived):
            return True
    return False


def _return_to_stash(amendment: Amendment, common_dir: str, entries: list[ReflogLine]) -> None:
    log = f"{common_dir}/{STASH_LOG}"
    before = amendment.changes[log].before if log in amendment.changes else amendment.original.sides(log).after
    entries = lines_of(amendment.blobs, before) + sorted(entries, key=lambda entry: entry.seconds)
    amendment.set_before(log, as_log(entries))
    amendment.set_ref_before(common_dir, STASH, entries[-1].new)


def _branches(
    amendment: Amendment, common_dir: str, objects: GitObjects, others: list[Worktree]
) -> Iterator[tuple[str, bytes]]:
    """Yield the vanished branches with commits that the worktree which made them has not merged."""
    for worktree in others:
        left = {found[1]: line.old for line in worktree.moves if (found := CHECKOUT.match(line.message))}
        made = {line.new for line in worktree.moves if line.message.startswith(b"commit")}
        for name, tip in left.items():
            ref = HEADS + os.fsdecode(name)
            is_gone = (
                tip in made and not is_id(name) and b".." not in name and not any(amendment.values(common_dir, ref))
            )
            if is_gone and objects.count(tip, [worktree.moves[-1].new]):
                yield ref, tip
