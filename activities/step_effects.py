"""The plugin's activity that reverts, delivers or forgets what steps have journaled."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import asdict, replace
from functools import reduce

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError

from takeback.activities.heartbeat import in_thread
from takeback.activities.step_keeping import StepKeeping, call_from_any_thread
from takeback.activities.workflow_lookup import CALL_TIMEOUT
from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.reports import Delivered
from takeback.contract.plugin import resources, step_entries
from takeback.contract.plugin.step_log import StepEffects, step_names
from takeback.effects.revert import stored_steps
from takeback.effects.revert.backlog import Backlog
from takeback.effects.revert.step_places import StepPlace
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.effects.revert.travelling_recorder import NotKept, TravellingRecorder
from takeback.store.home import Home
from takeback.store.maintenance.owners import STEPS, names_in
from takeback.store.system.file_locks import locked

_MOST_RESOURCES = 20


def step_effects_activity(keeping: StepKeeping) -> Callable[[Json], Awaitable[Json]]:
    @activity.defn(name=names.STEP_EFFECTS_ACTIVITY)
    async def step_effects(order: Json) -> Json:
        return await in_thread(_StepOrder(keeping, order, activity.info()).carry_out)

    return step_effects


class _StepOrder:
    def __init__(self, keeping: StepKeeping, order: Json, info: activity.Info) -> None:
        self._keeping, self._order, self._info = keeping, order, info

    def carry_out(self) -> Json:
        try:
            if "forget" in self._order:
                return self._forget()
            return self._deliver() if "deliver" in self._order else self._revert()
        except NotKept as error:
            raise TakebackError("not_here", str(error)) from None
        except TakebackError as error:
            if error.code in ("unreachable", names.STORE_UNREACHABLE):  # Another attempt or worker may reach it.
                raise TakebackError("not_here", error.reason) from None
            raise

    def _revert(self) -> Json:
        problems, left, some_reverted, repeat_may_help = [], [], False, False
        backlog = Backlog(self._order.get("newer", ()))
        for opened in self._recorders():
            with opened as recorder:
                problems.append(recorder.revert(**self._order["revert"], backlog=backlog))
                left.append(recorder.overview())
                some_reverted |= recorder.has_reverted
                repeat_may_help |= recorder.repeat_may_help
        problem = " ".join(filter(None, problems)) or None
        to_put_back = resources.at_most(_MOST_RESOURCES, backlog.own)
        return {
            "problem": problem,
            "left": asdict(replace(reduce(step_entries.together, left), resources=to_put_back)),
            "someReverted": some_reverted,
            "final": bool(problem) and not repeat_may_help,
            "mayPass": backlog.may_pass,
            "waitsFor": [] if backlog.is_down else sorted(backlog.waits_for),
        }

    def _deliver(self) -> Json:
        reports = []
        for opened in self._recorders():
            with opened as recorder:
                reports.append(recorder.deliver(self._order["deliver"]))
        return Delivered(
            id="",
            summary=reports[0].summary,
            problem=" ".join(filter(None, (each.problem for each in reports))) or None,
            again=min(filter(None, (each.again for each in reports)), default=None),
        ).wire()

    def _recorders(self) -> list[AbstractContextManager[StepRecorder]]:
        """There are two if the step's attempts ran on workers that were set up differently."""
        entries = self._order.get("entries", {})
        travelling = [self._travelling(entries)] if step_entries.travels(entries) else []
        in_home = [self._in_home()] if step_entries.is_in_home(entries) else []
        return [*travelling, *in_home]

    @contextmanager
    def _in_home(self) -> Iterator[StepRecorder]:
        recorder = StepRecorder(Home.locate(), self._order["key"], self._keeping.tables)
        recorder.check_here()
        with locked(recorder.folder / "orders.lock"):
            yield recorder

    @contextmanager
    def _travelling(self, entries: Mapping[str, str]) -> Iterator[StepRecorder]:
        keeping, key = self._keeping, self._order["key"]
        store = keeping.store if step_entries.store_of(entries) else None
        if self._info.attempt > 1 and not store:  # The order lacks how far the earlier attempts got.
            entries = self._ask({"key": key})
        place = StepPlace(self._order["run"], key, entries, store, keeping.is_encoded, self._shared_entry)
        recorder = TravellingRecorder.for_order(place, keeping.tables, self._signal)
        with closing(recorder), recorder.carrying_out(self._fence):
            yield recorder

    def _ask(self, question: Json) -> dict[str, str]:
        return call_from_any_thread(self._keeping.ask_run(self._info, question))

    def _shared_entry(self, name: str) -> str | None:
        return self._ask({"name": name}).get(name) if self._order.get("shares") or self._info.attempt > 1 else None

    def _signal(self, _: StepEffects | None, entries: Mapping[str, str | None]) -> None:
        handle = self._keeping.client.get_workflow_handle(
            self._info.workflow_id or "", run_id=self._info.workflow_run_id
        )
        fields = {"id": self._order["id"], "key": self._order["key"], "entries": entries}
        call_from_any_thread(handle.signal(names.EFFECTS_SIGNAL, fields, rpc_timeout=CALL_TIMEOUT))

    def _fence(self) -> None:
        """Raise unless the server still counts on this attempt. The SDK's own heartbeats wait for no answer."""
        handle = self._keeping.client.get_async_activity_handle(task_token=self._info.task_token)
        with suppress(AsyncActivityCancelledError):
            call_from_any_thread(handle.heartbeat(rpc_timeout=CALL_TIMEOUT))

    def _forget(self) -> Json:
        order, keeping, home = self._order, self._keeping, Home.locate()
        keys = {*order["forget"]}
        if older := order.get("older"):
            keys |= {step_names(older["runKey"], number + 1)[1] for number in range(older["steps"])}
        for key in keys.intersection(names_in(home.path / "store" / STEPS)):
            StepRecorder(home, key, keeping.tables).forget()
        for key, entries in order.get("entries", {}).items():
            stored_steps.release(StepPlace(order["run"], key, entries, None, keeping.is_encoded), keeping.tables)
        if keeping.store and "run" in order:
            stored_steps.expire(keeping.store, order["run"], keeping.tables, keys)
        return {}
