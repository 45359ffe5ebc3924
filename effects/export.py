"""Copying files out of the store: as they were at a point, or what reverts replaced. No run is changed."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import takewhile, zip_longest
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.plain import Json
from takeback.contract.text import some
from takeback.effects.changeset import Changeset, parent_of
from takeback.effects.commit_files import files_at
from takeback.effects.describe import relative
from takeback.effects.export_folder import ExportFolder
from takeback.effects.git_objects import Unanswered
from takeback.effects.last_left import Left, states_of
from takeback.effects.points import Commit, Point, shown_time
from takeback.effects.rebuild import Rebuild
from takeback.effects.replaced import Receipt, receipts_in
from takeback.effects.sqlite_files import members_of
from takeback.effects.timeline import SQLITE, Timeline
from takeback.store.blobs import Blobs, Damaged
from takeback.store.locks import is_within
from takeback.store.runs import StoredRun
from takeback.store.trees import FILE, FOLDER, UNPROTECTED, Entry, Snapshot, kind_of

OUTSIDE = "takeback-outside"
"""The folder of an export that holds tracked paths outside the workspace, each under its absolute path."""
_RECORDS = "the run's records"
_BEHIND = "it was not stored after a revert, and is as it was before that"
_UNTRACKED = "it lies outside the workspace, and was not tracked at that point"
_NO_DUMP = "only SQLite databases are exported"


@dataclass
class Exported:
    files: int = 0
    missing: dict[str, str] = field(default_factory=dict)
    """What belongs in the export and is not there, or not as it was, with the reason."""
    notes: list[str] = field(default_factory=list)
    outside: dict[str, str] = field(default_factory=dict)
    """For each tracked path outside the workspace, where its copy is."""
    versions: list[Json] = field(default_factory=list)
    """The folders of an export of what was replaced."""


class _Export:
    def __init__(self, timeline: Timeline, blobs: Blobs, folder: ExportFolder, go_on: Callable[[], None]) -> None:
        self.timeline, self.blobs, self.folder, self.go_on = timeline, blobs, folder, go_on
        self.workspace = timeline.run.spec.workspace
        self.result = Exported()
        self._lacking: list[str] = []

    def write(self, left: Left, root: str, target: str, shown_under: str = "") -> None:
        rebuild = Rebuild(self.blobs, left, root, target, self.go_on)
        gaps = dict.fromkeys(left.behind, _BEHIND) | rebuild.salvage(target_exists=target == self.folder.path)
        self.result.files += rebuild.files
        self._lacking += (f"{path} ({why})" for path, why in sorted(rebuild.lacking.items()))
        for path, why in gaps.items():
            self.result.missing[os.path.join(shown_under, relative(path, self.workspace))] = why

    def outside_folder(self, target: str, own: Left) -> str:
        """Under a name that the workspace does not use."""
        name, stored = OUTSIDE, Snapshot(self.blobs, {self.workspace: own.root})
        with suppress(Damaged):
            while own.written.get(path := f"{self.workspace}/{name}") or stored.get(path):
                name += "_"
        return f"{target}/{name}"

    def note_damage(self, error: Damaged) -> None:
        self.result.missing.setdefault(_RECORDS, f"some files may be from an earlier moment: {error.reason}")

    def finish(self) -> Exported:
        for reason in self.timeline.damage[:1]:
            self.result.missing.setdefault(_RECORDS, reason)
        if self._lacking:
            self.result.notes.insert(0, f"Written with less access than they had: {some(self._lacking, 3, '; ')}.")
        return self.result


def export_at(point: Point, folder: ExportFolder, go_on: Callable[[], None] = lambda: None) -> Exported:
    with Blobs(point.timeline.run.home) as blobs:
        return _AtPoint(point.timeline, blobs, folder, go_on).run(point)


def export_replaced(run: StoredRun, folder: ExportFolder, go_on: Callable[[], None] = lambda: None) -> Exported:
    with Blobs(run.home) as blobs:
        return _Replaced(Timeline.read(run), blobs, folder, go_on).run()


class _AtPoint(_Export):
    def run(self, point: Point) -> Exported:
        lefts = self._states(point)
        self._add_databases(point, lefts)
        if point.commit and point.commit.later_head:
            self._take_back_later_commits(point, point.commit, lefts)
        own = lefts.pop(self.workspace)
        widest_mode = self.folder.open(self.workspace)
        outside = self.outside_folder(self.folder.path, own)
        for root, left in sorted(lefts.items()):
            if left.entry_of(root):
                self.folder.make_private(parent_of(outside + root))
                self.write(left, root, outside + root)
                self.result.outside[root] = outside + root
        # Last, since this opens the folder to others.
        if (top := own.entry_of(self.workspace)) and top.kind == FOLDER:
            own.written[self.workspace] = top._replace(mode=top.mode & widest_mode)
            self.write(own, self.workspace, self.folder.path)
        self._add_notes(point, own)
        return self.finish()

    def _states(self, point: Point) -> dict[str, Left]:
        moments = self.timeline.moments
        tracked = moments[-1].head.get("tracked", []) if moments else []
        lefts = {root: left for root in (self.workspace, *tracked) if (left := self._state_of(root, point))}
        if self.workspace not in lefts:
            reason = f"The store has no readable snapshot of run {self.timeline.run.spec.run_id} from that time."
            raise TakebackError("store_damaged" if self.result.missing else "workspace_missing", reason)
        if later := [root for root in tracked if root not in lefts]:
            self.result.notes.append(f"Not yet tracked at that point: {some(later)}.")
        return lefts

    def _state_of(self, root: str, point: Point) -> Left | None:
        notes = self.timeline.notes_until(point.moment, self.blobs, self.note_damage)
        states = states_of(root, self.blobs, notes, self.note_damage)
        newest = next(states, None)
        if newest is None:
            return self._as_first_tracked(root, point) if root != self.workspace else None
        if point.kind == "end" and root == self.workspace and kind_of(newest.entry_of(root)) != FOLDER:
            earlier = next((left for left in states if kind_of(left.entry_of(root)) == FOLDER), None)
            return replace(earlier, vanished=True) if earlier else newest
        return newest

    def _as_first_tracked(self, root: str, point: Point) -> Left | None:
        """A path that was tracked before the run's next change is as a rollback to the point would leave it."""
        for moment in self.timeline.moments[point.moment + 1 :]:
            with suppress(Damaged):
                ref = self.blobs.get_json(moment.side[0])[moment.side[1]] if moment.side else None
                if ref := ref or (moment.note and moment.note.snapshot):
                    roots = Snapshot.load(self.blobs, ref).roots
                    if root in roots:
                        return Left(roots[root])
            if moment.side:
                break
        return None

    def _take_back_later_commits(self, point: Point, commit: Commit, lefts: dict[str, Left]) -> None:
        side = self.timeline.moments[point.moment].side
        assert side
        try:
            files = files_at(commit, Changeset.load(self.blobs, side[0]))
        except (Unanswered, Damaged) as error:
            self.result.missing[commit.id] = f"the files are as {commit.action} left them, at a later commit: {error}"
            return
        for root, left in lefts.items():
            left.written |= {path: entry for path, entry in files.items() if is_within(path, root)}
        self.result.notes.append(
            "Its action went on to other commits. What those changed is as in this one. "
            "All else, git's own state too, is as the action left it."
        )

    def _add_databases(self, point: Point, lefts: dict[str, Left]) -> None:
        moments = self.timeline.moments
        tracked, head = self._databases_at(point), moments[point.moment].head
        # Release 0.2.0 kept no snapshot of the files at the end of a command that had changed only rows.
        files_may_be_older = head.get("actions") and not (head.get("snapshot") or head.get("baseline"))
        for name, database in tracked.items():
            if not os.path.isabs(name):
                self.result.missing[name] = _NO_DUMP
            elif files_may_be_older or kind_of(self._members(lefts, name)[0]) != FILE:
                self._add_tracked_database(point, lefts, database)
        unstored = moments[(self.timeline.last_stored(point.moment) or 0) + 1 : point.moment + 1]
        transactions: dict[str, list[Json]] = {}
        for effect in filter(None, (moment.transaction for moment in unstored)):
            transactions.setdefault(effect["data"]["path"], []).append(effect)
        for path, effects in transactions.items():
            self._replay(lefts, path, effects)
        for effect in self.timeline.effects.values():
            if (name := _database_of(effect) or "") in ("", *self.result.missing):
                continue
            if name not in tracked and not any(is_within(name, root) for root in lefts):
                self.result.missing[name] = _UNTRACKED if os.path.isabs(name) else _NO_DUMP
            elif self._was_reverted_unnoted(effect, point):
                self.result.missing[relative(name, self.workspace)] = _BEHIND

    def _was_reverted_unnoted(self, effect: Json, point: Point) -> bool:
        """Earlier releases did not store every database after a revert of its rows."""
        run, moments = self.timeline.run, self.timeline.moments
        if point.kind not in ("end", "time") or any((run.folder / "reverts").glob(f"{effect['key']}-*.left")):
            return False
        until = time.time() if point.kind == "end" else datetime.fromisoformat(point.name).timestamp()
        stored_at = moments[self.timeline.last_stored(point.moment) or 0].at
        return any(stored_at - 1 < path.stat().st_mtime <= until for path in _moves_of(run, effect))

    def _databases_at(self, point: Point) -> dict[str, Json]:
        """As with paths, also those that were tracked before the run's next change."""
        own, *later = self.timeline.moments[point.moment :]
        found: dict[str, Json] = {}
        for moment in [own, *takewhile(lambda each: each.head.get("actions") == own.head.get("actions"), later)]:
            found = {database["name"]: database for database in moment.head.get("databases") or ()} | found
        return found

    def _add_tracked_database(self, point: Point, lefts: dict[str, Left], database: Json) -> None:
        """From its own snapshot, unless its rows have been reverted since that was taken."""
        name, copy = database["name"], database["snapshot"]
        shown = relative(name, self.workspace)
        if copy is None:
            self.result.missing[shown] = "it could not be read at that point"
        elif copy["ref"]:
            self._put_database(lefts, name, [Entry(FILE, copy["mode"], copy["size"], bytes.fromhex(copy["ref"]))])
        for moment in reversed(self.timeline.moments[: point.moment + 1]):
            if database not in (moment.head.get("databases") or ()):
                return
            if moment.note and name in moment.note.behind:
                self.result.missing[shown] = _BEHIND
                return
            if moment.note and moment.note.at and moment.note.snapshot:
                with suppress(Damaged):
                    stored = Snapshot.load(self.blobs, moment.note.snapshot).roots
                    if name in stored:
                        return self._put_database(lefts, name, [stored.get(path) for path in members_of(name)])

    def _replay(self, lefts: dict[str, Left], path: str, effects: list[Json]) -> None:
        from takeback.effects.sql.sqlite.accounting import after_transactions

        members = self._members(lefts, path)
        if members[0] is None and not any(is_within(path, root) for root in lefts):
            return
        if entry := after_transactions(self.blobs, members, effects):
            self._put_database(lefts, path, [entry])
        else:
            lacking = some(effect["id"] for effect in effects)
            self.result.missing[relative(path, self.workspace)] = f"it lacks the transactions of {lacking}"

    def _members(self, lefts: dict[str, Left], database: str) -> list[Entry | None]:
        for root, left in lefts.items():
            if is_within(database, root):
                snapshot = Snapshot(self.blobs, {root: left.root})
                with suppress(Damaged):
                    return [left.written.get(path, snapshot.get(path)) for path in members_of(database)]
        return [None]

    def _put_database(self, lefts: dict[str, Left], database: str, members: list[Entry | None]) -> None:
        """Side files that are not among the members go: a log from another moment would spoil it."""
        for path, entry in zip_longest(members_of(database), members):
            root = next((root for root in lefts if is_within(path, root)), path)
            lefts.setdefault(root, Left()).written[path] = entry

    def _add_notes(self, point: Point, own: Left) -> None:
        notes, timeline = self.result.notes, self.timeline
        if own.vanished:
            notes.append("The workspace had gone by the run's end, so this is how it was before.")
        elif kind_of(own.entry_of(self.workspace)) != FOLDER:
            notes.append("The workspace had been deleted or replaced at that point.")
        if point.commit and not point.commit.later_head:
            notes.append(f"The files are as {point.commit.action}, which made that commit, left them.")
        stored = timeline.last_stored(point.moment)
        is_within_a_command = point.kind == "action" and timeline.moments[point.moment].head.get("action")
        if stored is not None and (point.kind in ("time", "end") or is_within_a_command):
            notes.append(f"The files are as the run stored them at {shown_time(timeline.moments[stored].at)}.")
        if os.path.isfile(f"{self.folder.path}/.git"):
            notes.append("Its .git still points at the original repository, so git commands there act on that.")
        ignored = timeline.run.spec.settings.ignore
        notes.append(f"Never stored: caches{f', and what is ignored ({some(ignored, 8)})' if ignored else ''}.")


class _Replaced(_Export):
    def run(self) -> Exported:
        receipts = receipts_in(self.timeline.run.folder, self.timeline.read_record)
        versions = list(self._versions(receipts))
        self._name_rows(receipts)
        if not versions and not self.result.missing:
            reason = f"No revert or redo of run {self.timeline.run.spec.run_id} has replaced a file."
            raise TakebackError("nothing_replaced", reason)
        self.folder.open(None)
        for number, (receipt, entries) in enumerate(versions, 1):
            name = f"{number:0{len(str(len(versions)))}}-{receipt.action}"
            self._write_version(entries, f"{self.folder.path}/{name}", name)
            at = datetime.fromtimestamp(receipt.at / 1e9, UTC).isoformat()
            paths = sorted(relative(path, self.workspace) for path in entries)
            self.result.versions.append({"folder": name, "action": receipt.action, "at": at, "paths": paths})
        return self.finish()

    def _versions(self, receipts: list[Receipt]) -> Iterator[tuple[Receipt, dict[str, Entry]]]:
        replaced: dict[Receipt, dict[str, Entry]] = {}
        for receipt in receipts:
            try:
                changes = Changeset.load(self.blobs, receipt.ref).changes
                moved_back = {after.inode for _, after in changes.values() if after and after.kind == UNPROTECTED}
                replaced[receipt] = {
                    path: before
                    for path, (before, _) in changes.items()
                    if before and not (before.kind == UNPROTECTED and before.inode in moved_back)
                }
            except Damaged as error:
                self.result.missing[f"what was replaced for {receipt.action}"] = error.reason
        of_single_actions = {item for each in replaced if not each.is_folded for item in replaced[each].items()}
        for receipt, entries in replaced.items():
            if receipt.is_folded:
                entries = {path: entry for path, entry in entries.items() if (path, entry) not in of_single_actions}
            if any(entry.kind != FOLDER for entry in entries.values()):
                yield receipt, entries

    def _write_version(self, entries: dict[str, Entry], target: str, name: str) -> None:
        private = Entry(FOLDER, 0o700)
        own: dict[str, Entry | None] = {path: e for path, e in entries.items() if is_within(path, self.workspace)}
        left = Left(written=own | {self.workspace: private})
        self.write(left, self.workspace, target, name)
        if others := {path: entry for path, entry in entries.items() if path not in own}:
            self.write(Left(written={**others, "": private}), "", self.outside_folder(target, left), name)

    def _name_rows(self, receipts: list[Receipt]) -> None:
        """A SQLite file is stored before its rows are reverted, unless it is large."""
        stored = {receipt.action for receipt in receipts}
        for id, effect in self.timeline.effects.items():
            if (name := _database_of(effect)) and id not in stored and any(_moves_of(self.timeline.run, effect)):
                why = "no copy was kept of it before its rows were reverted" if os.path.isabs(name) else _NO_DUMP
                self.result.missing[relative(name, self.workspace)] = why


def _database_of(effect: Json) -> str | None:
    if effect["empty"] or not effect["kind"].startswith("sql."):
        return None
    data = effect["data"]
    return (data["path"] if effect["kind"] == SQLITE else data.get("database")) or None


def _moves_of(run: StoredRun, effect: Json) -> Iterator[Path]:
    return (run.folder / "reverts").glob(f"{effect['key']}-*-re*")
