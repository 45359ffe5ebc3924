"""Compares the originals that the tracer has stored with what is there now, and adds the changes to an action."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from takeback.contract.text import clean, some
from takeback.effects.base.sqlite_files import database_of, members_of
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.outside import moves, tokens
from takeback.effects.files.outside.layout import SPOOLS
from takeback.effects.files.outside.places import Places
from takeback.effects.files.outside.repositories import repositories_around
from takeback.effects.files.outside.servers import LiveServers
from takeback.effects.files.outside.spool import Original, Spools
from takeback.effects.files.outside_part import Coverage, Entries, OutsidePart
from takeback.effects.files.paths import ancestors_of, parent_of
from takeback.store.blobs.store import Blobs
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.runs.traced_processes import open_for_writing
from takeback.store.snapshots.scan import unprotected
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.stat_cache import UNTRUSTED, identity, stamp
from takeback.store.snapshots.trees import FILE, FOLDER, UNPROTECTED, Change, Entry, kind_of

_MAY_BE_UNDER_WAY_NS = 10**9
_AFTER_ANY_OTHER = 2**63
_SQLITE_PAGE = 512


def outside_changes(
    run: StoredRun, state: LogState, blobs: Blobs, scope: SnapshotScope, log: LogTransaction | None
) -> "OutsideChanges | None":
    """Return the changes so far, if a tracer has stored anything. With the `log`, their action ends here."""
    if not os.path.isdir(run.folder / SPOOLS):
        return None
    found = OutsideChanges(run, state, blobs, scope, ends_action=log is not None)
    if log:
        for text in found.notices():
            log.add("noticed", text=clean(text))
    return found


class OutsideChanges:
    """What has changed outside the workspace since the last action's end, at the paths that the run has touched."""

    def __init__(self, run: StoredRun, state: LogState, blobs: Blobs, scope: SnapshotScope, ends_action: bool) -> None:
        """Look at those paths. With `ends_action`, which needs the log's lock, later calls belong to the next one."""
        self._run, self._blobs, self._scope = run, blobs, scope
        self._spools = Spools(run.folder, state.outside_seal or 0)
        self._changes: dict[str, Change] = {}
        self._servers: dict[str, Change] = {}
        self._renewed: list[str] = []
        self._sealed_at_ns = time.time_ns()
        seal = self._spools.seal() if ends_action else None
        self._spools.read(only_sealed=ends_action)
        if self._spools.is_empty:
            return
        self._spools.store(blobs, ends_action)
        self._disk = Disk(blobs, scope)
        databases = {each["name"] for each in state.databases or () if each["snapshot"]}
        originals = {path: it for path, it in self._spools.originals.items() if database_of(path) not in databases}
        self._compare(originals)
        if seal:
            carried = self._still_being_written(originals)
            blobs.commit()
            self._spools.finish(carried)
            state.outside_seal = seal

    def notices(self) -> Iterator[str]:
        """Say what stays changed, and is no reason to call a revert incomplete."""
        if renewed := some(sorted(self._renewed)):
            yield f"A login token was renewed in {renewed}. No revert takes that back: the old one may be void."
        if gone := {path for path, (before, after) in self._changes.items() if kind_of(before) == FOLDER and not after}:
            places = Places(self._run.spec.environment or os.environ, self._scope.workspace, self._scope.home)
            if folders := some(sorted(gone & places.agents_folders)):
                yield f"A revert returns the settings and logins in {folders}, and not the agent's own state."

    def added_to(self, changeset: Changeset, others_before_ns: int) -> Changeset:
        """Add the changes of single paths. A file that arrived, and is older than that moment, may be an only copy."""
        if not self._spools.originals:
            return changeset
        coverage = Coverage(changeset.before.roots, self._scope.git_parts)
        outside = {path: change for path, change in self._changes.items() if not coverage.holds(path)}
        before, after = repositories_around(self._blobs, self._scope, coverage, outside)
        return replace(
            changeset,
            changes=changeset.changes | self._changes,  # A path that was tracked meanwhile has its first state here.
            context=changeset.context | self._side_files(outside),
            moved_from=moves.moved_from(changeset, outside, others_before_ns),
            linked_from={path: link for path, link in changeset.linked_from.items() if path not in outside},
            outside=OutsidePart(before, after, self._scope.git_parts),
        )

    def with_servers(self, changeset: Changeset) -> Changeset:
        """Add the data folders of live servers in which the run has written."""
        return replace(changeset, changes=changeset.changes | self._servers) if self._servers else changeset

    def _compare(self, originals: dict[str, Original]) -> None:
        servers = LiveServers()
        servers.found = {path: why for path, it in originals.items() if (why := _why_live(it.entry))}
        entries = _with_hard_links({path: each.entry for path, each in originals.items()})
        unstored = {each.inode: each for each in entries.values() if each and each.kind == UNPROTECTED}
        for path, original in originals.items():
            before = entries[path]
            if server := path if path in servers.found else servers.around(parent_of(path)):
                live = Entry(UNPROTECTED, ref=servers.found[server].encode())
                is_new = server in entries and entries[server] is None
                self._servers[server] = Change(None if is_new else live, live._replace(size=1))
            elif (after := self._now(path, original, unstored)) != before:
                if kind_of(before) == FOLDER and after and after.kind == UNPROTECTED:
                    before = after._replace(size=0, inode=0)  # Nothing knows all that the folder held.
                self._changes[path] = Change(before, after)
        self._renewed = [path for path, it in self._changes.items() if tokens.is_renewed(self._blobs, path, it)]
        for path in (*self._renewed, *self._servers):
            self._changes.pop(path, None)
        self._drop_folders_of_the_left_out()

    def _now(self, path: str, original: Original, unstored: dict[int, Entry]) -> Entry | None:
        if (original.stamp != UNTRUSTED or unstored) and (status := self._disk.status(path)):
            if stamp(status) == original.stamp:
                return original.entry
            if moved := unstored.get(identity(status)):  # So that it is moved back, as a large file is.
                return unprotected(status, moved.ref.decode())
        return self._disk.actual(path)

    def _drop_folders_of_the_left_out(self) -> None:
        """Drop new folders that only hold what is left out, such as `~/.local` for an agent's state."""
        new = {path for path, (before, after) in self._changes.items() if not before and kind_of(after) == FOLDER}
        needed = {parent_of(path) for path in (*self._changes, *self._servers) if path not in new} if new else set()
        for folder in sorted(new, reverse=True):
            if folder not in needed and _holds_something(folder):
                del self._changes[folder]
            else:
                needed.add(parent_of(folder))

    def _side_files(self, changes: dict[str, Change]) -> Entries:
        """Return the unchanged files of each SQLite database, which goes back as a whole or not at all."""
        databases = {
            database_of(path)
            for path, change in changes.items()
            if database_of(path) != path
            or any(side and side.kind == FILE and side.size and not side.size % _SQLITE_PAGE for side in change)
        }
        members = (path for database in databases for path in members_of(database) if path not in changes)
        return {path: self._disk.actual(path) for path in members if os.path.isfile(path)}

    def _still_being_written(self, originals: dict[str, Original]) -> dict[str, Original]:
        """Return the next action's originals of the paths that may change with no further call.

        Those are open for writing, or their call had been let through just now.
        """
        if not originals:
            return {}
        since = self._sealed_at_ns - _MAY_BE_UNDER_WAY_NS
        recent = {path: pid for path, (at_ns, pid) in self._spools.last_calls.items() if at_ns > since}
        alive = {pid for pid in set(recent.values()) if os.path.exists(f"/proc/{pid}")}
        times = {path: _AFTER_ANY_OTHER for path, pid in recent.items() if pid in alive}
        times |= dict.fromkeys(open_for_writing(self._run.folder), self._sealed_at_ns)
        carried = {}
        for path in times.keys() & originals.keys() - self._servers.keys():
            if self._servers and not self._servers.keys().isdisjoint(ancestors_of(path)):
                continue
            known = originals[path]
            entry = self._changes[path].after if path in self._changes else self._now(path, known, {})
            if entry is known.entry or kind_of(entry) != UNPROTECTED or (entry and entry.inode):
                carried[path] = Original(times[path], entry, self._stamp_of(path, entry, known))
        return carried

    def _stamp_of(self, path: str, entry: Entry | None, known: Original) -> int:
        if entry is known.entry:
            return known.stamp
        status = self._disk.status(path) if kind_of(entry) == UNPROTECTED else None
        return stamp(status) if status else UNTRUSTED


def _why_live(entry: Entry | None) -> str | None:
    """Return why a server's folder is not protected. No other unprotected entry lacks an inode."""
    return entry.ref.decode() if entry and entry.kind == UNPROTECTED and not entry.inode else None


def _with_hard_links(entries: Entries) -> Entries:
    """Make the last name of a file, which was stored after the others had been deleted, a link again."""
    linked = {each.inode: each for each in entries.values() if each and each.kind == FILE and each.links > 1}
    if not linked:
        return entries
    return {
        path: linked[each.inode] if each and linked.get(each.inode) == each else each for path, each in entries.items()
    }


def _holds_something(folder: str) -> bool:
    with suppress(OSError), os.scandir(folder) as items:
        return next(items, None) is not None
    return False
