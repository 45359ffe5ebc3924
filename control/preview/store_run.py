"""The `PreviewRun` of a command, an agent or an attached run, whose effects are in the store."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.base import Refusal, RunEvent
from takeback.contract.model.journal import Action, Archive, EffectRef
from takeback.contract.model.orders import LoadSegment, Order, PrecheckReport, Revert, RunPrecheck, SearchArchive
from takeback.contract.model.reports import (
    Answer,
    Batch,
    Began,
    Done,
    EffectPart,
    Ended,
    Held,
    Precheck,
    RevertReport,
    SegmentLoaded,
)
from takeback.contract.model.state import ParsedRequest
from takeback.contract.text import printable
from takeback.control.preview.base import PreviewRun, described_as
from takeback.effects.agent_calls import authors
from takeback.effects.authorship import kept_changes
from takeback.effects.base.context import PreviewState
from takeback.effects.base.recorder import RunRecorder
from takeback.effects.files import describe
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.disk import Disk
from takeback.effects.files.paths import relative
from takeback.effects.files.reversal import Reversal, simulate
from takeback.effects.revert import archive_search, dispatch, files, found_databases, reverter
from takeback.effects.revert.file_records import FileRevertRecord
from takeback.effects.sql.databases.entries import DatabaseChange
from takeback.effects.tracking import conversation, outward_journal
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.home import Home
from takeback.store.runs.effect_log import StoredEffect, unlogged
from takeback.store.runs.log import LogState, now
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.trees import Entry
from takeback.supervision.process import control

_WILL = {"restored": "restore", "merged": "merge", "deleted": "delete"}


class StorePreviewRun(PreviewRun):
    """Reads the store and the workspace to foresee a revert. It writes nothing in the workspace."""

    def __init__(
        self, state: Json, home: Home, blobs: Blobs, preview_state: PreviewState, for_viewer: bool = False
    ) -> None:
        super().__init__(state)
        self.blobs = blobs
        self.for_viewer = for_viewer
        self._stored = StoredRun(home, self.state.setup.key)
        self.workspace = Workspace(self._stored)
        self._recorder = RunRecorder(self._stored)
        self._preview_state = preview_state
        self._unrecorded: dict[str, StoredEffect] = {}
        self._written: dict[str, Entry | None] = {}
        """By the reverts that were tried out."""

    def load_archive(self) -> None:
        journal = self.state.journal
        journal.absorb({segment.ref: self._archive(segment.ref) for segment in journal.segments})

    def catch_up(self) -> None:
        """Add what the run has not heard of yet: the rest of its log, and the changes since its last action ended."""
        control.adopt(self._stored)
        while batches := self._stored.log.read(self.state.log_offset):
            for batch in batches:
                self.run.report(Batch.model_validate(batch), now())
            if self.state.log_offset != batches[-1]["end"]:
                break
        log_state = self._stored.log.state()
        if self._stored.attached and log_state.snapshot:
            self.workspace.check_in_place(log_state)
        division = self.workspace.division_so_far(self.blobs)
        self._add_file_changes(log_state, division.files if division else None)
        authorship = division.authorship if division else None
        if authorship and (running := self.state.journal.find(log_state.action)):
            running.kept = authorship.save_kept(self.workspace.path)
        if self._unrecorded:
            return
        if division:
            self._add_database_changes(log_state, [DatabaseChange(*each) for each in division.untracked])
        if log_state.databases:
            counted = bool(division and log_state.snapshot) and self.workspace.counts_databases(log_state)
            doubtful = counted and conversation.are_database_changes_ambiguous(self.workspace, log_state)
            known = [each["name"] for each in log_state.databases]
            own, others = authorship.of_databases(known) if authorship else (set(), set())
            changes = self.workspace.databases.changes_so_far(log_state, counted, doubtful, others - own, others & own)
            self._add_database_changes(log_state, changes)

    def kept_during(self, actions: Iterable[Action], replaced: Collection[str] = ()) -> list[Json]:
        kept = kept_changes.combined(self.blobs, (action.kept for action in actions if action.kept))
        return [{"path": path, "change": change} for path, change in kept.items() if path not in replaced]

    def continue_from(self, other: PreviewRun | None) -> None:
        if isinstance(other, StorePreviewRun):
            self._written = dict(other._written)
            self._disk.assume(self._written)

    def _event_batches(self) -> Iterator[list[RunEvent]]:
        yield self.state.events
        yield from (self._archive(ref).events for ref in reversed(self.state.sealed_events))

    def force_would_help(self, action: Action, redo: bool) -> bool:
        """Whether force would let a stuck action write a file that it otherwise leaves."""

        def left(force: bool) -> set[str]:
            disk = Disk(self.blobs, self.workspace.scope)
            order = Revert(action=action, redo=redo, force=force)
            with PreviewState() as preview_state, preview_state.planning_files(disk):
                reversal = files.apply(self.workspace, self.blobs, order, lambda it: simulate(it, disk, force))[1]
            return reversal.plan.problems.keys() | reversal.plan.staying if reversal else set()

        with suppress(TakebackError, OSError):
            return bool(left(force=False) - left(force=True))
        return False

    def diff_of(self, action: Action, kind: str | None = None) -> list[str] | None:
        if action.found and self.for_viewer:
            return [found_databases.NOT_SHOWN]
        ref = dispatch.outside_ref(action)
        return reverter.diff_lines(self._recorder, self._effect_at(ref)) if ref else None

    def in_full(self, action: Action) -> dict[str, str | None]:
        """Return what the history does not know of a found database's action: its `summary`, `problem` and `note`."""
        if self.for_viewer or not (action.found and action.effect):
            return {}
        stored = self._effect_at(action.effect.ref)
        irreversible = {"problem": f"It is irreversible: {stored.irreversible}"} if stored.irreversible else {}
        return {**found_databases.private_details(self._recorder, stored), **irreversible, "summary": stored.summary}

    def _effect_at(self, ref: str) -> StoredEffect:
        return self._unrecorded.get(ref) or reverter.load_when_ended(self._recorder, ref, timeout=0)

    def _add_database_changes(self, log_state: LogState, changes: list[DatabaseChange]) -> None:
        number = log_state.actions
        while self.state.journal.find(f"a{number + 1}"):
            number += 1
        for change in changes:
            number += 1
            fields = {**self._recorder.fields_of(change.effect), "doubtful": change.doubtful, "found": change.found}
            stored = unlogged(f"a{number}", self._recorder.new_site().key, fields)
            self._unrecorded[stored.ref] = stored
            label = change.label(log_state.label if change.doubtful else None)
            began = Began(id=stored.id, call=log_state.action or stored.id, label=label, kind="sql")
            self.run.report(began.model_copy(update=authors.of(log_state)), now())
            self.run.report(Ended(id=stored.id, outcome="ok", effect=EffectRef(**stored.reference())), now())

    def _add_file_changes(self, log_state: LogState, changeset: Changeset | None) -> None:
        if changeset is None or not changeset.changes:
            return
        effect = EffectRef(**self.workspace.effect_of(changeset))
        self.blobs.commit()
        if log_state.action is None:
            id = f"a{log_state.actions + 1}"
            began = Began(id=id, call=id, label=log_state.label or describe.EDITS_LABEL, kind=names.FILES_KIND)
            self.run.report(began.model_copy(update=authors.of(log_state, changeset)), now())
            self.run.report(Ended(id=id, outcome="ok", effect=effect), now())
        elif running := self.state.journal.find(log_state.action):
            running.effect = effect

    @cached_property
    def _disk(self) -> Disk:
        return Disk(self.blobs, self.workspace.scope)

    def precheck(self, parsed: ParsedRequest) -> Precheck:
        if blocker := self.workspace.obstacle():
            return Precheck(blocker=Refusal(code=blocker.code, reason=blocker.reason))
        self.catch_up()
        return self._run_precheck(parsed)

    def _read(self, order: SearchArchive | LoadSegment | RunPrecheck) -> Answer | None:
        if isinstance(order, SearchArchive):
            return archive_search.search(self.workspace, order)
        if isinstance(order, RunPrecheck):
            return PrecheckReport(findings=dispatch.inspect(self.workspace, order.question, self._unrecorded))
        self._load_segment(order.ref)
        return Done()

    def _simulate(self, order: Order) -> tuple[Answer, Json | None]:
        disk = self._disk
        if not isinstance(order, Revert):
            for action in self.state.journal.actions:
                if action.outcome == "running":
                    if action.effect and not dispatch.outside_ref(
                        action
                    ):  # It is still writing, but the real revert stops it first.
                        changes = Changeset.load(self.blobs, action.effect.ref).changes
                        disk.assume({path: change.after for path, change in changes.items()})
                    ended = Ended(id=action.id, outcome="unknown", effect=action.effect, empty=not action.effect)
                    ended.kept = action.kept
                    if action.kind == names.FILES_KIND:
                        ended.hosts = outward_journal.hosts_so_far(self._stored)
                    self.run.report(ended, now())
            return Held(), None
        if ref := dispatch.outside_ref(order.action):
            return self._simulate_outside(order, self._effect_at(ref))
        with self._preview_state.planning_files(disk):
            moved, reversal = files.apply(self.workspace, self.blobs, order, lambda it: simulate(it, disk, order.force))
        self._written |= reversal.plan.writes if reversal else {}
        if reversal is None and not moved.problem:
            return moved, None
        return moved, self._describe(order.action, reversal, moved.problem)

    def _simulate_outside(self, order: Revert, stored: StoredEffect) -> tuple[Answer, Json | None]:
        if not dispatch.is_selected(self._recorder, stored, self.workspace.path, order.paths):
            return RevertReport(kept=EffectPart()), None
        would_show_rows = order.force or order.redo or stored.is_unrecorded
        if order.action.cut_off is not None and not order.redo:
            seen = reverter.EffectPreview(["take back whatever its redo has returned"])
        elif stored.found and self.for_viewer and would_show_rows:
            seen = reverter.EffectPreview([found_databases.NOT_SHOWN])
        else:
            seen = reverter.preview_effect(
                self._recorder, stored, order.action.moves, order.redo, order.force, self._preview_state
            )
        left = found_databases.stuck_part(stored, seen.needs_force) if stored.found else EffectPart()
        moved = RevertReport(failed=left, problem=seen.problem) if seen.problem else RevertReport(taken=EffectPart())
        described = {**described_as(order.action, seen.problem), "effects": seen.will}
        if stored.found:
            summary = (stored.public() if self.for_viewer else stored).summary
            described |= {"found": True, "needsForce": seen.needs_force, "summary": summary}
        return moved, described

    def _describe(self, action: Action, reversal: Reversal | None, problem: str | None) -> Json:
        if reversal is None:
            return described_as(action, problem)
        described = described_as(action)
        root = self.workspace.path
        plan = reversal.plan
        written = FileRevertRecord.of(reversal, root).written(root, for_viewer=self.for_viewer)
        paths = [{"path": each.path, "will": _WILL[each.change]} for each in written.paths]
        outside = {each["path"] for each in paths if each["path"][0] == "/" and plan.changeset.is_outside(each["path"])}
        described["paths"] = [each for each in paths if each["path"] not in outside]
        described["paths"] += [{**each, "outside": True} for each in paths if each["path"] in outside]
        described |= {"git": written.git, "refs": written.refs, "gitLines": written.git_lines}
        described["stuck"] = [printable(line) for line in describe.problems(plan, root)]
        described["notes"] = [printable(line) for line in describe.notes(plan, root)]
        if plan.rebuilt:
            described["rebuilt"] = [printable(relative(path, root)) for path in plan.rebuilt]
        return described

    def _load_segment(self, ref: str) -> None:
        self.run.report(SegmentLoaded(ref=ref, archive=self._archive(ref)), now())

    def _archive(self, ref: str) -> Archive:
        return Archive.model_validate(self.blobs.get_json(ref))
