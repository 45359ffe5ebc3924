"""Giving each activity that is a step a recorder for its effects, and reporting those to its run."""

import asyncio
import logging
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

from temporalio import activity
from temporalio.service import RPCError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput

from takeback.activities.heartbeat import HEARTBEAT_INTERVAL
from takeback.activities.held_steps import start_watch
from takeback.activities.step_keeping import StepKeeping, call_from_any_thread
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.plugin.step_entries import IN_HOME
from takeback.contract.plugin.step_log import StepEffects, step_names
from takeback.effects.base import effects_loaded
from takeback.effects.base.recorder import find_recorder, worker_tables
from takeback.effects.revert import stored_steps
from takeback.effects.revert.step_places import StepPlace
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.effects.revert.travelling_recorder import TravellingRecorder
from takeback.interceptors.activity import current_step
from takeback.store.home import Home
from takeback.worker.patches import thread_pools

_LONGEST_WAIT = 20.0


class EffectsInterceptor(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, keeping: StepKeeping) -> None:
        super().__init__(next)
        self._keeping = keeping
        self._recorder: StepRecorder | None = None
        self._lock = threading.Lock()
        self._is_watched = False
        self._loop_thread = threading.current_thread()
        self._earlier: dict[str, str] | None = {}
        """The entries of earlier attempts in the history, or None if they are not known."""

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        current, info = current_step(), activity.info()
        worker_tables.set(self._keeping.tables)
        # A local activity's signal would come only after its workflow had gone on.
        if current is None or "undoes" in current.step or info.is_local:
            find_recorder.set(lambda: None)
            return await self.next.execute_activity(input)
        self._step, self._info = current, info
        if not (self._stays_in_home or self._keeping.store or self._is_first_attempt):
            self._earlier = await self._ask_for_earlier() if effects_loaded.is_in_use() else None
        find_recorder.set(self._open)
        try:
            with thread_pools.during_step():
                return await self.next.execute_activity(input)
        finally:
            if self._recorder:
                await asyncio.shield(self._finish(self._recorder))

    @property
    def _stays_in_home(self) -> bool:
        """A run that release 0.3 began sends no key of its own, and keeps to that release's way."""
        return "run" not in self._step.step or (self._keeping.is_embedded and not self._keeping.store)

    @property
    def _is_first_attempt(self) -> bool:
        step = self._step.step
        has_own_key = step["key"] == step_names(step["run"], int(step["id"][1:]))[1]
        return has_own_key and step["launch"] == 1 and self._info.attempt == 1

    async def _ask_for_earlier(self) -> dict[str, str] | None:
        """Ask before the activity starts. It may journal on this loop, which the workflow needs for its answer."""
        info, loop = self._info, asyncio.get_running_loop()
        limit = info.start_to_close_timeout or info.schedule_to_close_timeout
        deadline = loop.time() + min(_LONGEST_WAIT, limit.total_seconds() / 2 if limit else _LONGEST_WAIT)
        asking = asyncio.create_task(self._keeping.ask_run(info, {"key": self._step.step["key"]}))
        try:
            while not (await asyncio.wait([asking], timeout=HEARTBEAT_INTERVAL))[0]:
                if loop.time() > deadline:
                    return None
                activity.heartbeat(*info.heartbeat_details)
            with suppress(TakebackError):
                return asking.result()
            return None
        finally:
            asking.cancel()

    def _open(self) -> StepRecorder:
        with self._lock:
            self._recorder = self._recorder or self._new_recorder()
        return self._recorder

    def _new_recorder(self) -> StepRecorder:
        keeping, step = self._keeping, self._step.step
        if self._stays_in_home:
            return StepRecorder(Home.locate(), step["key"], keeping.tables, self._report_from_home)
        if self._earlier is None and threading.current_thread() is not self._loop_thread:
            with suppress(TakebackError):
                self._earlier = call_from_any_thread(keeping.ask_run(self._info, {"key": step["key"]}))
        place = StepPlace(step["run"], step["key"], self._earlier or {}, keeping.store, keeping.is_encoded)
        place.owner = self._owner() if keeping.store else None
        place.has_room = lambda: call_from_any_thread(keeping.has_room(self._step.workflow_id))
        recorder = TravellingRecorder.for_attempt(place, keeping.tables, self._report)
        recorder.knows_earlier_attempts = self._earlier is not None
        return recorder

    def _owner(self) -> dict[str, str | None]:
        keeping = self._keeping
        id = call_from_any_thread(keeping.namespace.facts()).id
        return {"namespace": keeping.client.namespace, "namespace_id": id, "workflow_id": self._step.workflow_id}

    def _report_from_home(self, effects: StepEffects) -> None:
        run_key = self._step.step.get("run")
        if run_key and self._recorder and not self._recorder.told:
            stored_steps.note_run_in_home(self._recorder.folder, run_key, self._owner())
        self._report(effects, {IN_HOME: ""} if run_key else {})

    def _report(self, effects: StepEffects | None, entries: Mapping[str, str | None]) -> None:
        call_from_any_thread(self._signal(effects, entries))

    async def _finish(self, recorder: StepRecorder) -> None:
        try:
            if recorder.told:
                await asyncio.to_thread(recorder.note_revised)
                if (overview := await asyncio.to_thread(recorder.overview)) != recorder.told:
                    await self._signal(overview, {})
        except (RPCError, OSError) as error:  # The run already knows all that it needs for a revert.
            logging.getLogger("takeback").debug("The run was not given the summary of a step: %s", error)
        finally:
            if isinstance(recorder, TravellingRecorder):
                await asyncio.to_thread(recorder.close)

    async def _signal(self, effects: StepEffects | None, entries: Mapping[str, str | None]) -> None:
        fields: dict[str, Any] = {"entries": entries} if entries else {}
        if effects:
            fields |= {"effects": asdict(effects), "attempt": self._info.attempt, "whole": self._earlier is not None}
        await self._step.report(names.EFFECTS_SIGNAL, fields)
        if effects and effects.due and not self._is_watched:
            held = {"key": self._step.step["key"], "summary": effects.summary, "due": effects.due}
            await start_watch(self._keeping.client, self._step.workflow_id, self._info.workflow_run_id, held)
            self._is_watched = True
