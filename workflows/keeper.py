"""The workflows that the plugin adds to a worker: the keeper, and those that hold chunks of a run's state."""

import asyncio
import math
from functools import partial

from temporalio import workflow
from temporalio.common import VersioningBehavior
from temporalio.exceptions import ApplicationError, FailureError

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.base import Reply
from takeback.contract.plugin import step_views
from takeback.contract.plugin.abandoned_branch import AbandonedBranch
from takeback.contract.plugin.carryover import CarryoverPayload, attach_archived_steps
from takeback.contract.plugin.finishing import deadline_without_keeper
from takeback.contract.rules.workflow_reports import CANCELLED_BY_TEMPORAL
from takeback.workflows import run_transfer
from takeback.workflows.held_watch import HeldWatchWorkflow, VersionedHeldWatchWorkflow
from takeback.workflows.hosts import step_archive, step_effects
from takeback.workflows.hosts.steps import StepHost
from takeback.workflows.messages import queries
from takeback.workflows.messages.inbox import QueuedRequest, decode
from takeback.workflows.messages.plugin_inbox import PluginInbox
from takeback.workflows.messages.visibility import Visibility
from takeback.workflows.reset_watch import current_watch
from takeback.workflows.sdk import local_activities
from takeback.workflows.sdk.internals import set_raw_signal_handler
from takeback.workflows.sdk.payloads import raw, serialize
from takeback.workflows.sdk.waiting import now, shield_from_cancel, until

_LONGEST_PAUSE = 86400.0


class Keeper:
    """Serves a run whose own workflow has ended, for as long as it can be undone."""

    def __init__(self) -> None:
        self._inbox = PluginInbox()
        self._id_wanted_by: list[object] = []
        self._origin = ""
        """The execution whose journal it has claimed."""
        set_raw_signal_handler(names.STEP_ASIDE_SIGNAL, lambda *who: self._id_wanted_by.append(decode(who)))
        queries.set_query_handlers(lambda: None)

    @property
    def _id_is_wanted(self) -> bool:
        """Whether another run with the same id needs this keeper's workflow id."""
        return any(who != self._origin for who in self._id_wanted_by)

    async def _claim(self, of: object) -> Json | None:
        """Take the journal from a closed history. None if the run is open elsewhere, and the signals have gone there.

        A signal-with-start gives no `of`, and the keeper's own id then says which run is meant.
        """
        info = workflow.info()
        order = {"keeper": [info.workflow_id, info.first_execution_run_id], "of": of}
        while True:
            try:
                answer: Json = await local_activities.poll_plugin_activity(
                    names.CLAIM_ACTIVITY, order, math.inf, local_activities.UNTIL_DONE
                )
            except FailureError as error:  # This fails only the workflow task, which Temporal tries again.
                raise RuntimeError("The run's journal cannot be read.") from error
            if "start" in answer:
                self._origin = answer["memo"][names.ORIGIN_MEMO]
                return answer
            self._inbox.transferring = True
            workflow.upsert_memo({names.ORIGIN_MEMO: None})
            await until(lambda: not self._inbox.callers)
            if "problem" in answer:
                raise ApplicationError(answer["problem"], type="takeback.NothingToKeep", non_retryable=True)
            if await self._pass_signals_on(*answer["openIn"]):
                return None
            self._inbox.transferring = False

    async def _pass_signals_on(self, workflow_id: str, run_id: str) -> bool:
        """False if that workflow has closed meanwhile."""
        handle = workflow.get_external_workflow_handle(workflow_id, run_id=run_id)
        while await until(lambda: not self._inbox.callers) and (signals := self._inbox.take_all()):
            for index, (name, args) in enumerate(signals):
                try:
                    await handle.signal(name, args=[raw(arg) for arg in args])
                except FailureError:
                    self._inbox.put_first(signals[index:])
                    return False
        return True

    async def _pass_on_if_stray(self, queued: QueuedRequest) -> bool:
        """Send a signal on, or refuse an update, if this keeper's id has come to mean a newer run. Then step aside."""
        request = {"name": names.handler(queued.command), "payload": queued.payload, "number": queued.number}
        try:
            is_stray = await local_activities.run_plugin_activity(
                names.PASS_ON_ACTIVITY, request, local_activities.UNTIL_DONE
            )
        except FailureError as error:  # This fails only the workflow task, which Temporal tries again.
            raise RuntimeError("It cannot be told which run a request is for.") from error
        if is_stray:
            reason = f"{workflow.info().workflow_id} now means a newer run of that id. Nothing was done."
            queued.reply = Reply(accepted=False, code=names.MOVING, reason=reason)
            self._id_wanted_by.append(None)
        return bool(is_stray)

    async def _is_confirmed_by(self, origin: Json) -> bool:
        """Wait until the workflow that started this keeper has closed, and return whether it named this one.

        It has not if the task that started this keeper was discarded, and the workflow went on.
        """
        own_run_id = workflow.info().first_execution_run_id
        pause = 0.5
        while True:
            is_last_check = self._id_is_wanted or pause > _LONGEST_PAUSE
            question = {**origin, "keeperRun": own_run_id, "waits": not is_last_check}
            verdict = await local_activities.run_plugin_activity(
                names.VERIFY_ACTIVITY, question, local_activities.UNTIL_DONE
            )
            if verdict is not None or is_last_check:
                return bool(verdict)
            await until(lambda: self._id_is_wanted, pause)
            pause *= 1.5

    async def keep(self, start: Json) -> None:
        local_activities.choose_local_or_regular()
        claimed: Json | None = {}
        if "luggage" not in start:
            if (claimed := await self._claim(start.get("of"))) is None:
                return
            start = claimed["start"]
        assert claimed is not None
        payload = CarryoverPayload.model_validate(start["luggage"])  # The carryover's stored key.
        carryover = await run_transfer.unpack(payload)
        self._inbox.put_first(payload.signals)
        if ended := next((chunk.ended for chunk in payload.pieces), None):
            step_views.orphan(carryover, ended, now())
        attach_archived_steps(carryover)
        queries.set_query_handlers(lambda: carryover)
        memo = claimed.get("memo", {})
        setup = carryover.state.setup
        if origin := start.pop("origin", None):
            if not await self._is_confirmed_by(origin):
                return
            memo = {names.LABEL_MEMO: setup.label, names.RUN_MEMO: setup.run_id, names.ORIGIN_MEMO: origin["runId"]}
        host = StepHost(carryover, self._inbox, Visibility(claimed.get("searchable", False), memo), start["channels"])
        if not host.step_log.rules.began_before_0_4 and workflow.info().workflow_id == names.keeper_id(setup.run_id):
            self._inbox.pass_on = self._pass_on_if_stray
        watch = current_watch.get()
        watch.guard(host, payload.signals)
        await watch.run(self._serve(host, start, bool(claimed)), partial(self._adopt, start))

    async def _adopt(self, start: Json, branch: AbandonedBranch) -> None:
        """Go on from where the keeper stood that a reset has abandoned, unless the run's own workflow has the run."""
        if branch.journal is None:
            raise ApplicationError("The run has gone back to its workflow.", type="takeback.NothingToKeep")
        carryover = await run_transfer.unpack(branch.journal)
        await current_watch.get().empty_inbox(branch)
        if not carryover.state.closed:
            step_views.orphan(carryover, "was reset", now())
        payload = await run_transfer.pack(StepHost(carryover, self._inbox, Visibility(), start["channels"]))
        payload.signals = self._inbox.take_all()
        workflow.continue_as_new({**start, "luggage": payload.wire()})

    async def _serve(self, host: StepHost, start: Json, claimed: bool) -> None:
        recovery, state, carryover = host.recovery, host.state, host.carryover

        def cancelled() -> bool:
            return workflow.cancellation_reason() is not None

        def needs_new_history() -> bool:
            wanted = self._id_is_wanted or workflow.info().is_continue_as_new_suggested()
            return recovery.needs_new_history or (wanted and not state.closing and host.nothing_pending)

        def has_done_what_was_pending() -> bool:
            if "endsAfterPending" not in start or state.untold or not host.nothing_pending:
                return False
            # Whoever has sent it a request may send the next one as a plain signal.
            was_asked = state.refusals != refusals or any(event.actor == "human" for event in state.events[events:])
            return not was_asked and deadline_without_keeper(carryover) is not None

        events, refusals = len(state.events), state.refusals
        if claimed and (window_ends := recovery.run.window_ends) and window_ends <= workflow.now():
            recovery.shut("The undo window has ended.")  # Before it reads the request that has started it.
        recovery.start(may_span_histories=True)
        await recovery.wait(lambda: state.closed or cancelled() or needs_new_history() or has_done_what_was_pending())
        if cancelled() or state.closed:
            if not state.closed:
                recovery.shut(CANCELLED_BY_TEMPORAL)
            await recovery.wait(lambda: (state.closed and recovery.is_idle) or recovery.needs_new_history)
        if state.closed:
            await step_effects.forget(host.step_log, state.setup.key)
            if cancelled():
                raise asyncio.CancelledError
        elif self._id_is_wanted:
            await run_transfer.hand_to_keeper(host, aside=True)
        else:
            deadline = deadline_without_keeper(carryover) if has_done_what_was_pending() else None
            origin = start.pop("endsAfterPending", None)
            payload = await run_transfer.pack(host)
            if deadline and await run_transfer.record_journal(host, payload, deadline, origin):
                return
            await self._inbox.drop_strays()
            payload.signals = self._inbox.take_all()
            if cancelled() and not state.closing:  # Continue-as-new would lose the cancel.
                payload.signals.append((names.handler("close"), [serialize({"reason": CANCELLED_BY_TEMPORAL})]))
            workflow.continue_as_new({**start, "luggage": payload.wire()})


@workflow.defn(name=names.KEEPER_WORKFLOW, sandboxed=False)
class KeeperWorkflow:
    def __init__(self) -> None:
        self._keeper = Keeper()

    @workflow.run
    async def run(self, start: Json | None = None) -> None:
        await shield_from_cancel(asyncio.create_task(self._keeper.keep(start or {})))


@workflow.defn(name=names.ARCHIVE_WORKFLOW, sandboxed=False)
class ArchiveWorkflow:
    @workflow.run
    async def run(self, chunk: str, holders: list[str] | None = None) -> str:
        """Hold one chunk.

        With no `holders` it is a carryover's, and is read from the result. Otherwise it is archived steps, which are
        queried for as long as the run is open.
        """
        if holders:
            await step_archive.serve_chunk(chunk, holders)
        return "" if holders else chunk


# A versioned worker wants a behaviour on each workflow, and the server refuses one from any other worker.
@workflow.defn(name=names.KEEPER_WORKFLOW, sandboxed=False, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedKeeperWorkflow(KeeperWorkflow):
    @workflow.run
    async def run(self, start: Json | None = None) -> None:
        await super().run(start)


@workflow.defn(name=names.ARCHIVE_WORKFLOW, sandboxed=False, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedArchiveWorkflow(ArchiveWorkflow):
    @workflow.run
    async def run(self, chunk: str, holders: list[str] | None = None) -> str:
        return await super().run(chunk, holders)


def plugin_workflows(versioned: bool) -> list[type]:
    if versioned:
        return [VersionedKeeperWorkflow, VersionedArchiveWorkflow, VersionedHeldWatchWorkflow]
    return [KeeperWorkflow, ArchiveWorkflow, HeldWatchWorkflow]
