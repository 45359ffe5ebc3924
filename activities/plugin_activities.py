"""The activities that the plugin adds to a worker. They normally run as local activities."""

import asyncio
import base64
import inspect
import json
import time
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Any, TypeVar

from temporalio import activity
from temporalio.api.common.v1 import Payloads
from temporalio.converter import DataConverter, WorkflowSerializationContext
from temporalio.service import RPCError

from takeback.activities import abandoned_branches, child_runs, held_steps, reused_ids, signal_times
from takeback.activities.alerts import send_alert
from takeback.activities.handover import Handover
from takeback.activities.step_keeping import StepKeeping
from takeback.activities.workflow_lookup import CALL_TIMEOUT, is_keeper_confirmed, start_keeper
from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.carryover import ChunkRef
from takeback.contract.plugin.declared_steps import DeclaredSteps, RecoverableOptions, StartRecord
from takeback.contract.policy.settings import NotifySettings

T = TypeVar("T")
Notify = Callable[[Json], object]

_ASK_AGAIN_AFTER = 60.0
_FORGET_AFTER = 600.0
_LOCAL_WAIT = 1.0
_REGULAR_WAIT = 5.0


@dataclass(frozen=True)
class Notifier:
    function: Notify | None
    settings: NotifySettings

    @property
    def channels(self) -> list[str]:
        return ["function"] * (self.function is not None) + self.settings.channels


class _BackgroundWork:
    """Runs work that needs another workflow to answer, in the background.

    A local activity holds its workflow's task, which may take the worker's only slot. So the work goes on beside it,
    and the workflow asks again until it is done.
    """

    def __init__(self) -> None:
        self._tasks: dict[str, asyncio.Task[Any]] = {}

    async def poll(self, question: Json, work: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        """Start the work unless it is running, and return its result, or None if it is not done shortly."""
        key = json.dumps([activity.info().workflow_run_id, question], sort_keys=True)
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(asyncio.wait_for(work(), _ASK_AGAIN_AFTER))
            asyncio.get_running_loop().call_later(_FORGET_AFTER, self._tasks.pop, key, None)
        task = self._tasks[key]
        await asyncio.wait([task], timeout=_LOCAL_WAIT if activity.info().is_local else _REGULAR_WAIT)
        if not task.done():
            return None
        self._tasks.pop(key, None)
        return task.result()  # type: ignore[no-any-return]


class PluginActivities:
    def __init__(
        self,
        keeping: StepKeeping,
        rules: Mapping[str, RecoverableOptions],
        declared_steps: DeclaredSteps,
        notifier: Notifier,
    ) -> None:
        self._client = keeping.client
        self._rules = rules
        self._declared_steps = declared_steps
        self._notifier = notifier
        self._searchable = (False, 0.0)
        self._background = _BackgroundWork()
        self._handover = Handover(keeping.client, keeping.namespace, notifier.channels)

    def all(self) -> list[Callable[..., Any]]:
        of_keepers: list[Callable[..., Any]] = [self.keep, self.verify_keeper, self.record_journal, self.claim_journal]
        of_keepers += [self.pass_on, self.sent_at, self.watch_held, self.check_held]
        return [self.begin, self.pack, self.fetch, self.ask_child, *of_keepers, self.notify, self.read_abandoned_branch]

    @activity.defn(name=names.BEGIN_ACTIVITY)
    async def begin(self, question: Json) -> Json:
        carried = None
        if encoded := question["sealed"]:  # The carryover as the user's codec encoded it.
            [carried] = await self._converter().decode(Payloads.FromString(base64.b64decode(encoded)).payloads, [str])
        converter = self._client.data_converter
        encodes = bool(converter.payload_codec or converter.external_storage)
        rules = self._rules.get(question["workflow"]) or RecoverableOptions()
        searchable = await self._is_searchable()
        return StartRecord(
            rules=rules, catalogue=self._declared_steps, searchable=searchable, encodes=encodes, carried=carried
        ).wire()

    @activity.defn(name=names.PACK_ACTIVITY)
    async def pack(self, payload: str) -> str:
        return base64.b64encode(
            Payloads(payloads=await self._converter().encode([payload])).SerializeToString()
        ).decode()

    @activity.defn(name=names.FETCH_ACTIVITY)
    async def fetch(self, where: Json) -> str | None:
        return await self._background.poll(where, lambda: self._fetch(ChunkRef.model_validate(where)))

    async def _fetch(self, chunk: ChunkRef) -> str:
        handle = self._client.get_workflow_handle(chunk.workflow_id, run_id=chunk.run_id)
        if chunk.ended:
            return str(await handle.query(names.CARRYOVER_QUERY, {"index": chunk.index}))
        return str(await handle.result())

    @activity.defn(name=names.CHILD_ACTIVITY)
    async def ask_child(self, question: Json) -> Json | None:
        return await self._background.poll(question, lambda: child_runs.ask(self._client, question))

    @activity.defn(name=names.KEEP_ACTIVITY)
    async def keep(self, order: Json) -> str | None:
        return await start_keeper(self._client, order)

    @activity.defn(name=names.VERIFY_ACTIVITY)
    async def verify_keeper(self, question: Json) -> bool | None:
        return await is_keeper_confirmed(self._client, question)

    @activity.defn(name=names.RECORD_ACTIVITY)
    async def record_journal(self, order: Json) -> Json | None:
        return await self._handover.record(order)

    @activity.defn(name=names.CLAIM_ACTIVITY)
    async def claim_journal(self, order: Json) -> Json | None:
        return await self._background.poll(order, lambda: self._handover.claim(order))

    @activity.defn(name=names.PASS_ON_ACTIVITY)
    async def pass_on(self, request: Json) -> bool:
        info = activity.info()
        return await reused_ids.pass_on(self._client, info.workflow_id or "", info.workflow_run_id, request)

    @activity.defn(name=names.SENT_AT_ACTIVITY)
    async def sent_at(self, number: int) -> list[str]:
        info = activity.info()
        times = await signal_times.sent_at(self._client, info.workflow_id or "", info.workflow_run_id, number)
        return [each.isoformat() for each in times]

    @activity.defn(name=names.WATCH_HELD_ACTIVITY)
    async def watch_held(self, step: Json) -> None:
        info = activity.info()
        await held_steps.start_watch(self._client, info.workflow_id or "", info.workflow_run_id, step)

    @activity.defn(name=names.CHECK_HELD_ACTIVITY)
    async def check_held(self, question: Json) -> Json | None:
        answer = await self._background.poll(question, lambda: held_steps.check(self._client, question))
        return answer and {**answer, "channels": self._notifier.channels}

    @activity.defn(name=names.RESET_ACTIVITY)
    async def read_abandoned_branch(self, question: Json) -> Json | None:
        reading = partial(abandoned_branches.read, self._client, self._declared_steps, question)
        return await self._background.poll(question, reading)

    @activity.defn(name=names.NOTIFY_ACTIVITY)
    async def notify(self, message: Json) -> str:
        """Returns when it began."""
        began = datetime.now(UTC).isoformat()
        function = self._notifier.function
        status = message["status"]
        if message["channel"] != "function":
            await send_alert(self._notifier.settings, message)
        elif function and inspect.isawaitable(result := await asyncio.to_thread(function, status)):
            await result
        return began

    def _converter(self) -> DataConverter:
        context = WorkflowSerializationContext(
            namespace=self._client.namespace, workflow_id=activity.info().workflow_id or ""
        )
        return self._client.data_converter.with_context(context)

    async def _is_searchable(self) -> bool:
        """Whether the server has takeback's search attributes.

        It finds out by a query, since a worker's credentials often may not list the attributes.
        """
        found, until = self._searchable
        if time.monotonic() >= until:
            query = f"{names.STATE_ATTRIBUTE} = '-' AND {names.NEEDS_PERSON_ATTRIBUTE} = true"
            try:
                found = await self._client.count_workflows(query, rpc_timeout=CALL_TIMEOUT / 4) is not None
            except RPCError:
                found = False
            self._searchable = (found, time.monotonic() + _ASK_AGAIN_AFTER)
        return found
