"""`LocalOperator`, the client for one home.

It also starts runs, reads the store, and restarts a dead server, worker or workflow.
"""

import asyncio
import shlex
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowQueryFailedError
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from takeback.activities.workflow_lookup import CALL_TIMEOUT, FoundRun
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.policy.settings import RecoverySettings
from takeback.contract.text import printable
from takeback.control import movable_runs
from takeback.control.client.kept_answers import KeptAnswers
from takeback.control.client.operator import Operator, polling
from takeback.control.runs.attach import kind_of
from takeback.effects.tracking.state_records import note_start_label
from takeback.store.blobs.store import Blobs
from takeback.store.runs import saved_state
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.stored_run import StoredRun, newest_called
from takeback.worker import revival
from takeback.worker.embedded.services import Services
from takeback.worker.run_start import start_run_workflow

if TYPE_CHECKING:
    from takeback.control.client.listing import RunSearch

T = TypeVar("T")

_CHECK_SERVICES_EVERY = 1.0
_RETURN_TIMEOUT = 10.0
_LISTING_TIMEOUT = 2.0


class LocalOperator(Operator):
    def __init__(self, client: Client, services: Services) -> None:
        super().__init__(client, home=services.home.path)
        self.services = services
        self._statuses = KeptAnswers(self.describe)
        self._overviews = KeptAnswers(self.describe)

    async def status(self, run_id: str) -> Json:
        """Return a run's status. To poll it costs a query only when the run may have changed."""
        return await self._statuses.get(run_id, partial(super().status, run_id))

    async def start(
        self, run: StoredRun, recovery: RecoverySettings, start_label: str | None = None, supervised: Json | None = None
    ) -> None:
        spec = run.spec
        setup = {
            "runId": spec.run_id,
            "key": run.key,
            "label": spec.label,
            "kind": kind_of(run),
            "recovery": asdict(recovery),
            "retrySafe": spec.retry_safe,
            "attached": run.attached,
            "channels": spec.notify.channels,
            "workspace": printable(spec.workspace),
            "startLabel": start_label or names.START_CHECKPOINT,
            "supervised": supervised,
        }
        if start_label:
            note_start_label(run, start_label)
        is_embedded = self.services.target.embedded
        if not is_embedded:
            setup["placed"] = movable_runs.placed(run)
        else:
            saved_state.create(run.folder, {"setup": setup})
        queue = run.home.task_queue if is_embedded else names.SHARED_QUEUE
        same_id = newest_called(run.home, spec.run_id)
        is_id_in_use = same_id and same_id.key != run.key and closed_at(same_id.folder) is None
        if is_id_in_use:
            # An open run keeps its id, and with it its undo.
            await self._call(None, lambda: revival.revive(self._client, self.services, spec.run_id))
        try:
            await self._call(None, lambda: start_run_workflow(self._client, {"setup": setup}, queue))
        except WorkflowAlreadyStartedError:
            with suppress(TakebackError):
                if (await self.state(spec.run_id))["setup"]["key"] == run.key:
                    return  # The reply to an earlier try was lost.
            reason = f"A run called {spec.run_id} is still open. Choose another --id, or close that run."
            raise TakebackError("run_exists", reason) from None

    async def _call(self, run_id: str | None, call: Callable[[], Awaitable[T]]) -> T:
        """Make the call, and make it again if the run's workflow turns out to be gone and can be revived."""
        deadline = None
        while True:
            try:
                return await super()._call(run_id, call)
            except TakebackError as error:
                if error.code != "unknown_run" or run_id is None:
                    raise
                if not await super()._call(run_id, partial(self._revive_and_catch_up, run_id)):
                    raise self._with_export_hint(run_id, error) from None
                deadline = deadline or time.monotonic() + self._patience  # The call itself may have waited long.
                self._check_deadline(run_id, deadline)

    def _with_export_hint(self, run_id: str, unknown: TakebackError) -> TakebackError:
        run = newest_called(self.services.home, run_id)
        if run is None or not run.folder.exists() or run.unstarted.exists():
            return unknown
        command = f"takeback export --run {shlex.quote(run_id)} --at start DEST"
        return TakebackError(unknown.code, printable(f"{unknown.reason} This home still has its files: `{command}`."))

    async def _find(self, run_id: str, asked: Json | None = None) -> FoundRun:
        """Find the run's workflow, and revive it if that has ended early. A healthy run costs nothing more."""
        deadline = time.monotonic() + self._patience
        if self._was_reset(run_id):  # Its workflow would keep a query waiting.
            await self._revive_and_catch_up(run_id)
        try:
            found = await super()._find(run_id, asked)
        except (WorkflowQueryFailedError, RPCError) as error:
            # A workflow cannot answer if it was terminated before its first task, or because it no longer replays.
            may_have_ended = not isinstance(error, RPCError) or error.status == RPCStatusCode.FAILED_PRECONDITION
            if not (may_have_ended and await self._revive_and_catch_up(run_id)):
                raise
            found = await super()._find(run_id, asked)
        while found.has_ended and await self._revive_and_catch_up(run_id):
            found = await super()._find(run_id, asked)
            if found.has_ended:
                self._check_deadline(run_id, deadline)
        return found

    def _was_reset(self, run_id: str) -> bool:
        with suppress(TakebackError, OSError):  # A status needs no store.
            run = newest_called(self.services.home, run_id) if self.services.target.embedded else None
            return run is not None and saved_state.reset_execution(run.folder) is not None
        return False

    def _check_deadline(self, run_id: str, deadline: float) -> None:
        if time.monotonic() > deadline:
            reason = f"Something keeps ending the workflow of run {run_id} in {self._where()}. Try again."
            raise TakebackError("unreachable", printable(reason))

    async def _revive_and_catch_up(self, run_id: str) -> bool:
        """Revive a run, and wait until it has read what its command did meanwhile, so that its status is true."""
        run = await revival.revive(self._client, self.services, run_id)
        if run is None:
            return False
        handle = self._client.get_workflow_handle(run_id)
        newest_batch = run.log.state().batch
        deadline = time.monotonic() + _RETURN_TIMEOUT
        async for _ in polling():
            try:
                state = await handle.query(names.STATE_QUERY, rpc_timeout=CALL_TIMEOUT)
            except RPCError:  # The caller's own next call finds out why.
                break
            is_behind = state.get("batch", newest_batch) < newest_batch and not state["closed"]
            if not is_behind or time.monotonic() > deadline:
                break
        return True

    async def runs(
        self,
        query: str | None = None,
        *,
        needs_person: bool = False,
        limit: int | None = None,
        unreadable: dict[str, TakebackError] | None = None,
    ) -> list[Json]:
        """List runs as `Operator.runs` does, after reviving the open ones whose workflow was terminated or lost."""
        deadline = time.monotonic() + _LISTING_TIMEOUT
        async for _ in polling():  # Temporal's lists lag behind a start.
            unlisted = await self._call(None, lambda: revival.revive_all(self._client, self.services))
            if not unlisted or time.monotonic() > deadline:
                break
        return await super().runs(query, needs_person=needs_person, limit=limit, unreadable=unreadable)

    async def state(self, run_id: str) -> Json:
        """Return a run's whole state, as the JSON of a `RunState`."""
        state = await self._state(run_id)
        is_away = state.get("whereabouts", {}).get("away") is not None
        return await self._state(run_id) if is_away and await self._is_back_soon(run_id) else state

    async def request(self, run_id: str, command: names.Command, fields: Json | None = None) -> Json:
        try:
            return await super().request(run_id, command, fields)
        except TakebackError as error:
            if error.code != names.MACHINE_AWAY or not await self._is_back_soon(run_id):
                raise
        return await super().request(run_id, command, fields)

    async def _is_back_soon(self, run_id: str) -> bool:
        """Wait briefly for a run's machine to count as back, and say whether it does.

        This very command may have restarted the worker, a moment before the run hears of it.
        """
        deadline = time.monotonic() + _RETURN_TIMEOUT
        async for _ in polling():
            status = await self.status(run_id)
            is_here = status["machine"]["id"] == self.services.home.id
            will_return = is_here and status["machine"]["away"]
            if not will_return or status["closed"] or time.monotonic() > deadline:
                break
        return not status["machine"]["away"]

    async def all_events(self, run_id: str, skip: int, last: str | None) -> list[Json]:
        """Return a run's events, the archived ones too, but for the first `skip`.

        `last` is the id of the last one skipped.
        """
        state = await self.state(run_id)
        if state["setup"].get("inWorkflow"):
            return await self.events(run_id, last)
        events = state["events"]
        archived = state["runEvents"] + state["recoveryEvents"] - len(state["events"])
        if skip < archived:
            movable_runs.check_here(state, self.services.home)
            with Blobs(self.services.home) as blobs:
                events = [event for ref in state["sealedEvents"] for event in blobs.get_json(ref)["events"]] + events
            archived = 0
        return [
            {key: event[key] for key in event if key not in names.SPAN_FIELDS} for event in events[skip - archived :]
        ]

    async def all_requests(self, run_id: str) -> list[Json]:
        """Return every request that was made of a run, oldest first. Only its own store has a long run's older ones."""
        from takeback.contract.model.base import Event
        from takeback.contract.model.request_log import requests_in

        try:
            events = await self.all_events(run_id, 0, None)
        except TakebackError as error:
            if error.code != "not_local":
                raise
            events = await self.events(run_id)
        return requests_in([Event.model_validate(event) for event in events])

    async def overview(self, run_id: str, before: int | None = None) -> tuple[Json, Json]:
        """Return a run's status and its overview, from one query."""
        from takeback.contract.model.state import RunState
        from takeback.contract.run import Run
        from takeback.contract.views.overview import overview_of

        query = {"overview": True, "before": before}

        async def ask() -> Json:
            return (await self._call(run_id, lambda: self._find(run_id, query))).status

        while True:
            status = await (self._overviews.get(run_id, ask) if before is None else ask())
            if "rollback" in (overview := status.pop("overview", {})):
                return status, overview
            # The worker is of an earlier release, or only observes the run.
            state = RunState.model_validate(await self._state(run_id))
            if state.version == status["version"]:
                return status, overview_of(Run(state), query)

    async def page_of_runs(self, search: "RunSearch", page: str) -> Json:
        from takeback.control.client import listing

        return await self._call(None, lambda: listing.page_of_runs(self._client, search, page))

    async def describe(self, run_id: str) -> WorkflowExecutionDescription | None:
        """Describe the workflow with that id, if there is one. Temporal answers this itself, with no worker."""
        return await self._call(run_id, lambda: revival.describe(self._client, run_id))

    async def revive(self, run_id: str) -> bool:
        """Start a new workflow for an open run that has lost its own. False if that is not possible."""
        return await self._call(run_id, lambda: self._revive_and_catch_up(run_id))

    async def stored_run(self, run_id: str) -> StoredRun:
        state = await self.state(run_id)
        setup = state["setup"]
        if setup.get("inWorkflow"):
            raise TakebackError(
                "no_workspace", printable(f"Run {run_id} is a workflow: it has no files and no output.")
            )
        movable_runs.check_here(state, self.services.home)
        run = StoredRun(self.services.home, setup["key"])
        run.spec  # noqa: B018 - refuses a run that belongs to another home
        return run

    async def check_unmoved(self, run: StoredRun) -> None:
        """Refuse a run that was chosen by its folder, if it has moved to another machine."""
        if movable_runs.can_move(run):
            movable_runs.check_unmoved(await self.state(run.spec.run_id), self.services.home)

    async def has_other_workers(self, queue: str) -> bool:
        """Whether another worker has lately polled a task queue. True if the cluster does not tell."""
        request = DescribeTaskQueueRequest(
            namespace=self._client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        try:
            found = await self._client.workflow_service.describe_task_queue(request, timeout=CALL_TIMEOUT)
        except RPCError:
            return True
        own = f"{self.services.worker.pid}@{socket.gethostname()}"
        return any(poller.identity != own for poller in found.pollers)

    async def announce_log(self, run_id: str) -> None:
        """Signal to a run with no supervisor that its log has grown."""
        await self._call(run_id, lambda: self._client.get_workflow_handle(run_id).signal(names.LOG_GREW_SIGNAL))

    async def wait_until_closed(self, run_id: str) -> None:
        with suppress(Exception):
            await self._call(run_id, self._client.get_workflow_handle(run_id).result)

    def _where(self) -> str:
        return str(self.services.target)


@asynccontextmanager
async def connect(services: Services, worker: bool = True, apply_tracing: bool = False) -> AsyncIterator[LocalOperator]:
    await services.ensure(worker, apply_tracing)
    try:
        client = await services.target.connect()
    except TakebackError:
        await services.ensure(worker)  # It may have died just now.
        client = await services.target.connect()

    async def restart_dead_services() -> None:
        while True:
            await asyncio.sleep(_CHECK_SERVICES_EVERY)
            with suppress(TakebackError, OSError):
                await services.ensure(worker)

    watchdog = asyncio.create_task(restart_dead_services())
    try:
        yield LocalOperator(client, services)
    finally:
        watchdog.cancel()
