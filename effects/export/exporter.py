"""Copies files and databases out of the store: as they were at a point, or what reverts replaced. No run changes."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import takewhile, zip_longest
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.text import some
from takeback.effects.base.sqlite_files import members_of
from takeback.effects.export.commit_files import files_at
from takeback.effects.export.destination import ExportFolder
from takeback.effects.export.dumps import DUMPS, DumpWriter, entry_of, was_there
from takeback.effects.export.points import Point, RunCommit, shown_time
from takeback.effects.export.replaced_databases import ReplacedDatabase, database_of, replaced_in
from takeback.effects.export.stored_moments import RunTimeline
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.objects import GitFailed
from takeback.effects.files.outside.layout import SPOOLS
from takeback.effects.files.paths import parent_of, relative
from takeback.effects.files.replaced_files import ReplacedFiles, receipts_in
from takeback.effects.rebuild.final_state import TreeState, states_of
from takeback.effects.rebuild.writer import TreeBuilder
from takeback.effects.sql.databases.entries import FOUND, UNREAD
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.trees import FILE, FOLDER, UNPROTECTED, Entry, Snapshot, kind_of
from takeback.store.system.paths import is_within

OUTSIDE = "takeback-outside"
"""The folder of an export that holds the files from outside the workspace, each under its absolute path."""
_RECORDS = "the run's records"
_BEHIND = "it was not stored after a revert, and is as it was before that"
_DUMP_BEHIND = (
    "it was not stored after a revert, so its dump is from before the last revert or redo."
    " `--at start` gives it without the run's changes"
)
_UNTRACKED = "it lies outside the workspace, and was not tracked at that point"
_NO_DUMP = (
    "no snapshot of it was stored. A tracked connection stores only the rows that it changes, which `takeback diff`"
    " shows. After `takeback track`, all of it is stored"
)
_UNREAD = "it could not be read at that point"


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
    databases: list[Json] = field(default_factory=list)
    """The dumps, each with the command that loads it."""


class _Export:
    def __init__(
        self, timeline: RunTimeline, blobs: Blobs, folder: ExportFolder, check_cancelled: Callable[[], None]
    ) -> None:
        self.timeline = timeline
        self.blobs = blobs
        self.folder = folder
        self.check_cancelled = check_cancelled
        self.workspace = timeline.run.spec.workspace
        self.result = Exported()
        self.dumps = DumpWriter(timeline.run.home, folder, check_cancelled, self.result.databases)
        self._lacking: list[str] = []

    def write(self, tree: TreeState, root: str, target: str, shown_under: str = "") -> None:
        builder = TreeBuilder(self.blobs, tree, root, target, self.check_cancelled)
        left_out = dict.fromkeys(tree.behind, _BEHIND) | builder.salvage(target_exists=target == self.folder.path)
        self.result.files += builder.files
        self._lacking += (f"{path} ({why})" for path, why in sorted(builder.lacking.items()))
        for path, why in left_out.items():
            self.result.missing[os.path.join(shown_under, relative(path, self.workspace))] = why

    def own_folder(self, name: str, target: str, own: TreeState) -> str:
        """Return the path for a folder of the export's own, under a name that the workspace does not use."""
        stored = Snapshot(self.blobs, {self.workspace: own.root})
        with suppress(Damaged):
            while own.written.get(path := f"{self.workspace}/{name}") or stored.get(path):
                name += "_"
        return f"{target}/{name}"

    def revert_times(self, effect: Json) -> list[float]:
        """Return when each revert or redo of an effect went through."""
        results = _revert_results(self.timeline.run, effect)
        read = self.timeline.read_record
        return [path.stat().st_mtime for path in results if (read(path) or {}).get("taken") is not None]

    def note_damage(self, error: Damaged) -> None:
        self.result.missing.setdefault(_RECORDS, f"some files may be from an earlier moment: {error.reason}")

    def finish(self) -> Exported:
        for reason in self.timeline.damage[:1]:
            self.result.missing.setdefault(_RECORDS, reason)
        if self._lacking:
            self.result.notes.insert(0, f"Written with less access than they had: {some(self._lacking, 3, '; ')}.")
        return self.result


def export_at(point: Point, folder: ExportFolder, check_cancelled: Callable[[], None] = lambda: None) -> Exported:
    with Blobs(point.timeline.run.home) as blobs:
        return _AtPoint(point.timeline, blobs, folder, check_cancelled).run(point)


def export_replaced(
    run: StoredRun, folder: ExportFolder, check_cancelled: Callable[[], None] = lambda: None
) -> Exported:
    with Blobs(run.home) as blobs:
        return _Replaced(RunTimeline.read(run), blobs, folder, check_cancelled).run()


class _AtPoint(_Export):
    def run(self, point: Point) -> Exported:
        trees = self._states(point)
        self._add_databases(point, trees)
        if point.commit and point.commit.later_head:
            self._take_back_later_commits(point, point.commit, trees)
        widest_mode = self.folder.open(self.workspace)
        self._write_dumps(point, trees)
        own = trees.pop(self.workspace)
        outside = self.own_folder(OUTSIDE, self.folder.path, own)
        if originals := self._originals_outside(point, trees):
            self.write(TreeState(written={**originals, "": Entry(FOLDER, 0o700)}), "", outside)
            self.result.notes.append(f"What the run changed later outside the workspace is in {outside}, as it was.")
        for root, tree in sorted(trees.items()):
            if tree.entry_of(root):
                self.folder.make_private(parent_of(outside + root))
                self.write(tree, root, outside + root)
                self.result.outside[root] = outside + root
        # Last, since this opens the folder to others.
        if (top := own.entry_of(self.workspace)) and top.kind == FOLDER:
            own.written[self.workspace] = top._replace(mode=top.mode & widest_mode)
            self.write(own, self.workspace, self.folder.path)
        self._add_notes(point, own)
        return self.finish()

    def _originals_outside(self, point: Point, tracked: dict[str, TreeState]) -> dict[str, Entry]:
        """Return the files outside the workspace that later actions changed, as the first of those found them."""
        originals: dict[str, Entry | None] = {}
        has_any = (self.timeline.run.folder / SPOOLS).exists()
        for moment in self.timeline.moments[point.moment + 1 :] if has_any else ():
            if moment.side and moment.side[1] == "after":
                try:
                    changeset = Changeset.load(self.blobs, moment.side[0])
                    for path in filter(changeset.is_outside, changeset.changes):
                        originals.setdefault(path, changeset.changes[path].before)
                except Damaged as error:
                    self.note_damage(error)
        return {path: it for path, it in originals.items() if it and not any(is_within(path, root) for root in tracked)}

    def _states(self, point: Point) -> dict[str, TreeState]:
        moments = self.timeline.moments
        tracked = moments[-1].state.get("tracked", []) if moments else []
        trees = {root: tree for root in (self.workspace, *tracked) if (tree := self._state_of(root, point))}
        if self.workspace not in trees:
            reason = f"The store has no readable snapshot of run {self.timeline.run.spec.run_id} from that time."
            raise TakebackError("store_damaged" if self.result.missing else "workspace_missing", reason)
        if later := [root for root in tracked if root not in trees]:
            self.result.notes.append(f"Not yet tracked at that point: {some(later)}.")
        return trees

    def _state_of(self, root: str, point: Point) -> TreeState | None:
        records = self.timeline.records_until(point.moment, self.blobs, self.note_damage)
        states = states_of(root, self.blobs, records, self.note_damage)
        newest = next(states, None)
        if newest is None:
            return self._as_first_tracked(root, point) if root != self.workspace else None
        if point.kind == "end" and root == self.workspace and kind_of(newest.entry_of(root)) != FOLDER:
            earlier = next((tree for tree in states if kind_of(tree.entry_of(root)) == FOLDER), None)
            return replace(earlier, vanished=True) if earlier else newest
        return newest

    def _as_first_tracked(self, root: str, point: Point) -> TreeState | None:
        """Return a path that was tracked before the run's next change, as a rollback to the point would leave it."""
        for moment in self.timeline.moments[point.moment + 1 :]:
            with suppress(Damaged):
                ref = self.blobs.get_json(moment.side[0])[moment.side[1]] if moment.side else None
                if ref := ref or (moment.record and moment.record.snapshot):
                    roots = Snapshot.load(self.blobs, ref).roots
                    if root in roots:
                        return TreeState(roots[root])
            if moment.side:
                break
        return None

    def _take_back_later_commits(self, point: Point, commit: RunCommit, trees: dict[str, TreeState]) -> None:
        side = self.timeline.moments[point.moment].side
        assert side
        try:
            files = files_at(commit, Changeset.load(self.blobs, side[0]))
        except (GitFailed, Damaged) as error:
            self.result.missing[commit.id] = f"the files are as {commit.action} left them, at a later commit: {error}"
            return
        for root, tree in trees.items():
            tree.written |= {path: entry for path, entry in files.items() if is_within(path, root)}
        self.result.notes.append(
            "Its action went on to other commits. What those changed is as in this one. "
            "All else, git's own state too, is as the action left it."
        )

    def _add_databases(self, point: Point, trees: dict[str, TreeState]) -> None:
        moments = self.timeline.moments
        tracked = self._databases_at(point)
        state = moments[point.moment].state
        # Release 0.2.0 kept no snapshot of the files at the end of a command that had changed only rows.
        files_may_be_older = state.get("actions") and not (state.get("snapshot") or state.get("baseline"))
        for name, database in tracked.items():
            if os.path.isabs(name) and (files_may_be_older or kind_of(self._members(trees, name)[0]) != FILE):
                self._add_tracked_database(point, trees, database)
        unstored = moments[(self.timeline.last_stored(point.moment) or 0) + 1 : point.moment + 1]
        transactions: dict[str, list[Json]] = {}
        for effect in filter(None, (moment.transaction for moment in unstored)):
            transactions.setdefault(effect["data"]["path"], []).append(effect)
        for path, effects in transactions.items():
            self._replay(trees, path, effects)
        for effect in self.timeline.effects.values():
            if (name := database_of(effect) or "") in ("", *self.result.missing):
                continue
            if name not in tracked and not any(is_within(name, root) for root in trees):
                self.result.missing[name] = _UNTRACKED if os.path.isabs(name) else _NO_DUMP
            elif os.path.isabs(name) and self._was_reverted_unstored(effect, point):
                self.result.missing[relative(name, self.workspace)] = _BEHIND

    def _write_dumps(self, point: Point, trees: dict[str, TreeState]) -> None:
        target = self.own_folder(DUMPS, self.folder.path, trees[self.workspace])
        for name, database in self._databases_at(point).items():
            snapshot = database["snapshot"]
            shown = relative(name, self.workspace)
            problem = None
            members = self._members(trees, name) if os.path.isabs(name) else [None]
            if kind_of(members[0]) == FILE:
                problem = self.dumps.of_sqlite(target, name, members)
            elif snapshot is None:
                problem = _UNREAD
            elif not was_there(snapshot):
                self.result.notes.append(f"The database {shown} did not exist at that point.")
            elif not os.path.isabs(name):
                problem = self.dumps.of_snapshot(target, name, snapshot)
            if snapshot and (FOUND in database or not os.path.isabs(name)):
                problem = problem or self._why_behind(point, database)
            if problem:
                self.result.missing.setdefault(shown, problem)

    def _why_behind(self, point: Point, database: Json) -> str | None:
        """Say why a database's snapshot is older than its state at the point, if it is known to be."""
        timeline = self.timeline
        name = database["name"]
        if UNREAD in database:
            return f"{_UNREAD}, so its dump is from when it last could be"
        since = point.moment
        while since and _snapshot_in(timeline.moments[since - 1].state, name) == database["snapshot"]:
            since -= 1
        own = {id: effect for id, effect in timeline.effects.items() if database_of(effect) == name}
        committed = (id for id, effect in own.items() if effect["data"].get("commit"))
        if lacking := some(id for id in committed if since < timeline.actions.get(id, 0) <= point.moment):
            return f"its dump lacks the transactions of {lacking}"
        if point.kind not in ("end", "time"):
            return None
        until = time.time() if point.kind == "end" else datetime.fromisoformat(point.name).timestamp()
        times = [at for effect in own.values() for at in self.revert_times(effect)]
        times += [each.at / 1e9 for each in replaced_in(timeline.run.folder, timeline.read_record) if each.name == name]
        return _DUMP_BEHIND if any(timeline.moments[since].at < at <= until for at in times) else None

    def _was_reverted_unstored(self, effect: Json, point: Point) -> bool:
        """Whether rows were reverted and the database not stored afterwards, as earlier releases left some."""
        run, moments = self.timeline.run, self.timeline.moments
        if point.kind not in ("end", "time") or any((run.folder / "reverts").glob(f"{effect['key']}-*.left")):
            return False
        until = time.time() if point.kind == "end" else datetime.fromisoformat(point.name).timestamp()
        stored_at = moments[self.timeline.last_stored(point.moment) or 0].at
        return any(stored_at - 1 < path.stat().st_mtime <= until for path in _revert_results(run, effect))

    def _databases_at(self, point: Point) -> dict[str, Json]:
        """Return the databases at a point.

        As with paths, those that were tracked before the run's next change count.
        """
        own, *later = self.timeline.moments[point.moment :]
        found: dict[str, Json] = {}
        for moment in [own, *takewhile(lambda each: each.state.get("actions") == own.state.get("actions"), later)]:
            for database in moment.state.get("databases") or ():
                if not found.get(database["name"], {}).get("snapshot"):
                    found[database["name"]] = database
        return found

    def _add_tracked_database(self, point: Point, trees: dict[str, TreeState], database: Json) -> None:
        """Add a SQLite file from its own snapshot, unless its rows have been reverted since that was taken."""
        name = database["name"]
        copy = database["snapshot"]
        shown = relative(name, self.workspace)
        if copy is None:
            self.result.missing[shown] = _UNREAD
        elif copy["ref"]:
            self._put_database(trees, name, [entry_of(copy)])
        for moment in reversed(self.timeline.moments[: point.moment + 1]):
            if database not in (moment.state.get("databases") or ()):
                return
            if moment.record and name in moment.record.behind:
                self.result.missing[shown] = _BEHIND
                return
            if moment.record and moment.record.at and moment.record.snapshot:
                with suppress(Damaged):
                    stored = Snapshot.load(self.blobs, moment.record.snapshot).roots
                    if name in stored:
                        return self._put_database(trees, name, [stored.get(path) for path in members_of(name)])

    def _replay(self, trees: dict[str, TreeState], path: str, effects: list[Json]) -> None:
        from takeback.effects.sql.sqlite.unjournaled_changes import after_transactions

        members = self._members(trees, path)
        if members[0] is None and not any(is_within(path, root) for root in trees):
            return
        if entry := after_transactions(self.blobs, members, effects):
            self._put_database(trees, path, [entry])
        else:
            lacking = some(effect["id"] for effect in effects)
            self.result.missing[relative(path, self.workspace)] = f"it lacks the transactions of {lacking}"

    def _members(self, trees: dict[str, TreeState], database: str) -> list[Entry | None]:
        for root, tree in trees.items():
            if is_within(database, root):
                snapshot = Snapshot(self.blobs, {root: tree.root})
                with suppress(Damaged):
                    return [tree.written.get(path, snapshot.get(path)) for path in members_of(database)]
        return [None]

    def _put_database(self, trees: dict[str, TreeState], database: str, members: list[Entry | None]) -> None:
        """Put a database in the export, and drop its other side files: a log from another moment would spoil it."""
        for path, entry in zip_longest(members_of(database), members):
            root = next((root for root in trees if is_within(path, root)), path)
            trees.setdefault(root, TreeState()).written[path] = entry

    def _add_notes(self, point: Point, own: TreeState) -> None:
        notes, timeline = self.result.notes, self.timeline
        if own.vanished:
            notes.append("The workspace had gone by the run's end, so this is how it was before.")
        elif kind_of(own.entry_of(self.workspace)) != FOLDER:
            notes.append("The workspace had been deleted or replaced at that point.")
        if point.commit and not point.commit.later_head:
            notes.append(f"The files are as {point.commit.action}, which made that commit, left them.")
        stored = timeline.last_stored(point.moment)
        is_within_a_command = point.kind == "action" and timeline.moments[point.moment].state.get("action")
        if stored is not None and (point.kind in ("time", "end") or is_within_a_command):
            notes.append(f"The files are as the run stored them at {shown_time(timeline.moments[stored].at)}.")
        if os.path.isfile(f"{self.folder.path}/.git"):
            notes.append("Its .git still points at the original repository, so git commands there act on that.")
        ignored = timeline.run.spec.settings.ignore
        notes.append(f"Never stored: caches{f', and what is ignored ({some(ignored, 8)})' if ignored else ''}.")


class _Replaced(_Export):
    def run(self) -> Exported:
        receipts = receipts_in(self.timeline.run.folder, self.timeline.read_record)
        databases = self._databases(receipts)
        versions: list[tuple[ReplacedFiles | ReplacedDatabase, dict[str, Entry]]] = [*self._versions(receipts)]
        versions = sorted([*versions, *((each, {}) for each in databases)], key=lambda each: each[0].at)
        if not versions and not self.result.missing:
            reason = f"No revert or redo of run {self.timeline.run.spec.run_id} has replaced a file or a database."
            raise TakebackError("nothing_replaced", reason)
        self.folder.open(None)
        for number, (what, entries) in enumerate(versions, 1):
            name = f"{number:0{len(str(len(versions)))}}-{what.action}"
            target = f"{self.folder.path}/{name}"
            paths = list(entries)
            if isinstance(what, ReplacedFiles):
                self._write_version(entries, target, name)
            else:
                paths = [what.name]
                if problem := self.dumps.of_snapshot(target, what.name, what.snapshot):
                    self.result.missing[f"{name}/{relative(what.name, self.workspace)}"] = problem
            at = datetime.fromtimestamp(what.at / 1e9, UTC).isoformat()
            paths = sorted(relative(path, self.workspace) for path in paths)
            self.result.versions.append({"folder": name, "action": what.action, "at": at, "paths": paths})
        return self.finish()

    def _versions(self, receipts: list[ReplacedFiles]) -> Iterator[tuple[ReplacedFiles, dict[str, Entry]]]:
        replaced: dict[ReplacedFiles, dict[str, Entry]] = {}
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
        of_single_actions = {item for each in replaced if not each.is_batch for item in replaced[each].items()}
        for receipt, entries in replaced.items():
            if receipt.is_batch:
                entries = {path: entry for path, entry in entries.items() if (path, entry) not in of_single_actions}
            if any(entry.kind != FOLDER for entry in entries.values()):
                yield receipt, entries

    def _write_version(self, entries: dict[str, Entry], target: str, name: str) -> None:
        private = Entry(FOLDER, 0o700)
        own: dict[str, Entry | None] = {path: e for path, e in entries.items() if is_within(path, self.workspace)}
        tree = TreeState(written=own | {self.workspace: private})
        self.write(tree, self.workspace, target, name)
        if others := {path: entry for path, entry in entries.items() if path not in own}:
            self.write(TreeState(written={**others, "": private}), "", self.own_folder(OUTSIDE, target, tree), name)

    def _databases(self, receipts: list[ReplacedFiles]) -> list[ReplacedDatabase]:
        """Return the databases that reverts replaced, and name those of which no copy was kept.

        An untracked SQLite file has a receipt, unless it is large.
        """
        timeline = self.timeline
        found = replaced_in(timeline.run.folder, timeline.read_record)
        stored = {each.action for each in found} | {receipt.action for receipt in receipts}
        for id, effect in timeline.effects.items():
            is_action = id in timeline.begun  # And not a part that a revert has split off.
            name = database_of(effect) if is_action and id not in stored else None
            if not name or not (times := self.revert_times(effect)):
                continue
            why = "no copy was kept of it before its rows were reverted" if os.path.isabs(name) else _NO_DUMP
            # Release 0.3.0 took no snapshot before a revert.
            if snapshot := _snapshot_in(timeline.moments[timeline.actions.get(id, -1)].state, name):
                found.append(ReplacedDatabase(int(min(times) * 1e9), id, name, snapshot))
                why = "its dump is as the action left it, without what others wrote before the revert"
            self.result.missing[relative(name, self.workspace)] = why
        for each in found:
            if each.problem:
                why = f"it could not be stored before {each.action} was reverted or redone: {each.problem}"
                self.result.missing[relative(each.name, self.workspace)] = why
        if later := some(each.action for each in found if not (each.snapshot or each.problem)):
            why = "nobody had written since the step before"
            self.result.notes.append(
                f"A step of {later} has no dump: {why}. --at gives a database as an action left it."
            )
        return [each for each in found if each.snapshot and was_there(each.snapshot)]


def _snapshot_in(state: Json, name: str) -> Json | None:
    return next((each["snapshot"] for each in state.get("databases") or () if each["name"] == name), None)


def _revert_results(run: StoredRun, effect: Json) -> Iterator[Path]:
    return (run.folder / "reverts").glob(f"{effect['key']}-*-re*")
