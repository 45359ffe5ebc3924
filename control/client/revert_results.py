"""Making the result of a revert, from the run's events and journal and from the records in its store."""

import asyncio
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.base import Event
from takeback.contract.model.journal import OLDER_ITEM, Action, Checkpoint, Journal
from takeback.contract.rules.revert import found_databases, hosts, remaining_migrations, selection
from takeback.contract.text import printable, some
from takeback.contract.views.revert_result import KeptPath, RevertedAction, RevertResult, StuckAction, Written
from takeback.control.preview.base import PreviewRun
from takeback.control.preview.factory import preview_run_of
from takeback.control.preview.store_run import StorePreviewRun
from takeback.effects.revert.file_records import FileRevertRecord, combined
from takeback.store.home import Home

if TYPE_CHECKING:
    from takeback.control.client.local import LocalOperator

MOST_TRIED_WITH_FORCE = 20
"""Each stuck action takes two more plans to tell whether force would help."""


async def await_result(operator: "LocalOperator", run_id: str, event_id: str) -> RevertResult:
    """Wait for the end of the revert that this event requested."""
    confirmation = await operator.outcome(run_id, event_id)
    return await asyncio.to_thread(result_in, await operator.state(run_id), operator.services.home, confirmation)


def result_in(state: Json, home: Home, confirmation: Json, for_viewer: bool = False) -> RevertResult:
    """Make a revert's result from a run's state.

    The revert has happened, so a store that is elsewhere or damaged costs only the details.
    """
    try:
        with preview_run_of(state, home, for_viewer) as preview_run:
            return result_of(preview_run, confirmation)
    except (TakebackError, OSError) as error:
        place = (preview_run := PreviewRun(state)).state.place
        is_elsewhere = isinstance(error, TakebackError) and error.code == "not_local" and place
        why = f"is on {place.name}" if is_elsewhere and place else f"cannot be read ({error})"
        return result_of(
            preview_run, confirmation, printable(f"The run's store {why}, so the files are not listed here.")
        )


def is_result_of_revert(event: Json) -> bool:
    return "reverted" in event["payload"] or "redone" in event["payload"]


def result_of(preview_run: PreviewRun, confirmation: Json, unlisted: str | None = None) -> RevertResult:
    """Make the result of the revert that the event `confirmation` ended.

    `preview_run` may be of any time after that.
    """
    return _Revert(preview_run, Event.model_validate(confirmation)).result(unlisted)


def _id_of(attempt: Json, part: Literal["takenId", "failedId"]) -> str:
    """Return the id of what an attempt reverted, or failed to.

    It is the action's own, unless the attempt has split it.
    """
    return str(attempt.get(part, attempt["actionId"]))


@dataclass
class _Revert:
    preview_run: PreviewRun
    confirmation: Event

    def result(self, unlisted: str | None) -> RevertResult:
        state = self.preview_run.state
        outcome = self.confirmation.payload
        moved = self._moved_ids
        stays = self._stays()
        moved_count = outcome.get(f"{self._moved_key}Count", len(moved))
        failed_count = max(len(stays), outcome.get("failedCount", 0))
        is_cut_short = moved_count > len(moved) or failed_count > len(stays)
        if is_cut_short or not self._actions.keys() >= set(moved):
            unlisted = unlisted or "The run no longer holds the details of its older actions."
        actions = [self._described(action) for action in map(self._action, moved) if not action.empty]
        if any(each.kind == names.FILES_KIND and each.id not in self._records for each in actions):
            unlisted = unlisted or "The files of some actions were not recorded, so they are not listed."
        net = combined(self._records.values())
        meant = [] if self._command == "redo" else [*map(self._action, [*moved, *(stuck.id for stuck in stays)])]
        for_viewer = self.preview_run.for_viewer
        written = net.written(self._workspace, every_folder=True, for_viewer=for_viewer) if net else Written()
        return RevertResult(
            **dict(written),
            run_id=state.setup.run_id,
            event_id=self.confirmation.correlation_id or "",
            command=self._command,
            state=state.state,
            forced=bool(self._request.get("forced")),
            complete=not failed_count,
            checkpoint=self._target.public() if self._target and not failed_count and self._is_back() else None,
            actions=actions,
            stays=stays,
            kept=self._kept(meant, written),
            found_undo=found_databases.undo_for(self._journal, (self._action(stuck.id) for stuck in stays)),
            migrations_left=[]
            if self._command == "redo"
            else remaining_migrations.migrations_left(self._journal, set(moved)),
            hosts=hosts.hosts_of(reversed(meant)),
            all_hosts_known=hosts.are_all_hosts_known(self._journal, meant),
            notes=self._notes(),
            unlisted=unlisted,
            moved_ids=moved,
            moved_count=moved_count,
            failed_count=failed_count,
        )

    @property
    def _command(self) -> Literal["undo", "rollback", "redo"]:
        recovery = self.confirmation.payload.get("recovery")
        return "rollback" if recovery == "restore" else "undo" if recovery else "redo"

    @property
    def _moved_key(self) -> str:
        return "redone" if self._command == "redo" else "reverted"

    @property
    def _workspace(self) -> str:
        return self.preview_run.workspace.path if isinstance(self.preview_run, StorePreviewRun) else ""

    @cached_property
    def _events(self) -> list[Event]:
        return self.preview_run.events_from(self.confirmation.correlation_id or "")

    @property
    def _request(self) -> Json:
        return next((each.payload for each in self._events[:1] if each.id == self.confirmation.correlation_id), {})

    @cached_property
    def _attempts(self) -> list[Json]:
        """The payloads of the events that this revert recorded, one for each action that it tried."""
        request = self.confirmation.correlation_id
        return [event.payload for event in self._events if event.payload.get("requestEventId") == request]

    def _attempts_by(self, part: Literal["takenId", "failedId"]) -> dict[str, Json]:
        return {_id_of(attempt, part): attempt for attempt in self._attempts}

    @cached_property
    def _journal(self) -> Journal:
        """The run's journal, with its archive if the revert concerns that."""
        journal = self.preview_run.state.journal
        outcome = self.confirmation.payload
        named = {*outcome[self._moved_key], *outcome["failed"]}
        is_long = "failedCount" in outcome or not {action.id for action in journal.actions} >= named
        if is_long or journal.by_id(outcome.get("checkpointId", journal.base)) is None:
            self.preview_run.load_archive()
        return journal

    @cached_property
    def _actions(self) -> dict[str, Action]:
        return {action.id: action for action in self._journal.actions}

    def _action(self, id: str) -> Action:
        label = "older actions" if id == OLDER_ITEM else ""
        return self._actions.get(id) or Action(id=id, label=label, kind="", position=-1, started_at="")

    @cached_property
    def _target(self) -> Checkpoint | None:
        return self._journal.by_id(self.confirmation.payload["checkpointId"]) if self._command == "rollback" else None

    @property
    def _turn(self) -> str | None:
        """The conversation whose turn a rollback took."""
        return self._target.conversation if self._target else None

    @cached_property
    def _moved_ids(self) -> list[str]:
        """The ids of the actions that were reverted or redone.

        A long revert's confirmation names only the first, and its attempts have the others.
        """
        outcome = self.confirmation.payload
        ids: list[str] = outcome[self._moved_key]
        if "failedCount" not in outcome:
            return ids
        taken = [_id_of(attempt, "takenId") for attempt in self._attempts if attempt["ok"] or "takenId" in attempt]
        status = "done" if self._command == "redo" else "reverted"
        return list(dict.fromkeys([*ids, *(id for id in taken if self._action(id).status == status)]))

    @cached_property
    def _records(self) -> dict[str, FileRevertRecord]:
        """What each attempt wrote, in order.

        One that is wholly stuck may still have written something, such as a folder for its files.
        """
        if not isinstance(preview_run := self.preview_run, StorePreviewRun):
            return {}
        attempts = self._attempts_by("takenId")
        return {
            id: FileRevertRecord.load(preview_run.blobs, attempt["record"])
            for id, attempt in attempts.items()
            if "record" in attempt
        }

    def _described(self, action: Action) -> RevertedAction:
        record = self._records.get(action.id)
        written = record.written(self._workspace, for_viewer=self.preview_run.for_viewer) if record else Written()
        summary = self._summary(action)
        return RevertedAction(id=action.id, label=action.label, kind=action.kind, summary=summary, **dict(written))

    def _summary(self, action: Action) -> str | None:
        return self._in_full(action).get("summary") or (action.effect.summary if action.effect else None)

    def _in_full(self, action: Action) -> dict[str, str | None]:
        return self.preview_run.in_full(action) if isinstance(self.preview_run, StorePreviewRun) else {}

    @cached_property
    def _since_target(self) -> list[Action]:
        """The actions between a rollback's checkpoint and its end, as they are now."""
        if self._target is None:
            return []
        end = datetime.fromisoformat(self.confirmation.at)
        floor = self._target.position
        later = [action for action in self._actions.values() if action.position >= floor]
        return [a for a in later if a.status == "stuck" or (a.ended_at and datetime.fromisoformat(a.ended_at) <= end)]

    def _stays(self) -> list[StuckAction]:
        outcome = self.confirmation.payload
        attempts = self._attempts_by("failedId")
        problems = {each["actionId"]: each["problem"] for each in outcome.get("problems", ())}
        problems |= {id: attempt["problem"] for id, attempt in attempts.items() if attempt["problem"]}
        untried = [a.id for a in self._since_target if a.status == "stuck" and a.goes_with(self._turn)]
        ids = dict.fromkeys(
            [*outcome["failed"], *(id for id, attempt in attempts.items() if not attempt["ok"]), *untried]
        )
        stays: list[StuckAction] = []
        for action in map(self._action, ids):
            attempt = attempts.get(action.id)
            record = self._records.get(_id_of(attempt, "takenId")) if attempt else None
            problem = self._in_full(action).get("problem") or problems.get(action.id) or action.problem
            stuck = StuckAction(
                id=action.id,
                label=action.label,
                kind=action.kind,
                problem=problem or "Its reversal failed.",
                paths=record.stuck_paths(self._workspace) if record else [],
                irreversible=not action.reversible or bool(attempt and attempt.get("final")),
                owed=bool(attempt.get("owed")) if attempt else action.owed,
                force_helps=action.needs_force,
                needs_force=action.needs_force,
                summary=self._summary(action),
            )
            if stuck.paths and len(stays) < MOST_TRIED_WITH_FORCE and isinstance(self.preview_run, StorePreviewRun):
                stuck.force_helps = self.preview_run.force_would_help(action, self._command == "redo")
            stays.append(stuck)
        for action in self._made_meanwhile():
            problem = "The agent did this while the rollback was under way."
            stays.append(StuckAction(id=action.id, label=action.label, kind=action.kind, problem=problem))
        for action in selection.shared(self._journal, self._target) if self._target else ():
            problem = selection.why_shared_stays(action)
            stays.append(
                StuckAction(id=action.id, label=action.label, kind=action.kind, problem=problem, irreversible=True)
            )
        return stays

    def _kept(self, meant: list[Action], written: Written) -> list[KeptPath]:
        replaced = {each.path for each in written.paths} if self._request.get("forced") else ()
        actions = sorted(meant, key=lambda action: action.position)
        return [KeptPath(**each) for each in self.preview_run.kept_during(actions, replaced)]

    def _made_meanwhile(self) -> list[Action]:
        """Return the actions that a conversation made during the rollback.

        Nothing stops a call that was open when it began.
        """
        if self.preview_run.state.setup.kind != "conversation" or not self._events:
            return []
        asked = datetime.fromisoformat(self._events[0].at)
        done = (a for a in self._since_target if a.status == "done" and a.in_effect and a.goes_with(self._turn))
        return [action for action in done if datetime.fromisoformat(action.started_at) > asked]

    def _is_back(self) -> bool:
        assert self._target
        is_passed = self._journal.gap_before(self._target) is not None
        return not is_passed and not any(action.in_effect for action in self._since_target)

    def _notes(self) -> list[str]:
        attempts = self._attempts_by("takenId")
        notes = [printable(note) for record in self._records.values() for note in record.notes]
        archived = {each["actionId"]: each for each in self.confirmation.payload.get("notes", ())}
        for id, attempt in {**archived, **attempts}.items():
            if attempt["note"] and id not in self._records:
                note = self._in_full(action := self._action(id)).get("note") or attempt["note"]
                notes.append(note if action.kind == names.FILES_KIND else f"{id}: {note}")
        moved = list(map(self._action, self._moved_ids))
        if audited := [action for action in moved if action.empty and action.effect and action.kind == "command"]:
            labels = some(f"{action.id} {action.label}" for action in audited)
            notes.append(f"With no undo command, what these did outside the workspace stays: {labels}.")
        if self._command == "undo":
            notes += self._rest_of_calls(moved)
        if others := [a.id for a in self._since_target if a.in_effect and not a.may_be_of(self._turn)]:
            notes.append(f"What another conversation did meanwhile stays: {some(others)}.")
        if self._target and self._journal.gap_before(self._target):
            notes.append(f"Changes from before {self._target.label} were undone earlier, and stay undone.")
        return list(dict.fromkeys(notes))

    def _rest_of_calls(self, moved: list[Action]) -> list[str]:
        """Return a note for each action that stays in effect although another of the same call was undone.

        One call leaves an action for its files, and then one for each tracked database, or for its command.
        """
        calls = {action.call_id for action in moved}
        return [
            f"{part.id}, of the same call, stays in effect ({self._summary(part)}). "
            f"`undo --action {part.id}{' --force' * part.found}` takes it."
            for part in self._actions.values()
            if part.call_id in calls and part.status == "done" and part.effect and part.kind != "command"
            if not any(action.id.partition(".")[0] == part.id.partition(".")[0] for action in moved)
        ]
