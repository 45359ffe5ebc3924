"""The plugin's activity that reverts, delivers or forgets what steps have journaled."""

from collections.abc import Awaitable, Callable
from dataclasses import asdict

from temporalio import activity

from takeback.activities.heartbeat import in_thread
from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.step_log import step_names
from takeback.effects.base.recorder import Tables
from takeback.effects.revert.step_recorder import StepRecorder
from takeback.store.home import Home
from takeback.store.maintenance.owners import STEPS, names_in
from takeback.store.system.file_locks import locked


def step_effects_activity(tables: Tables) -> Callable[[Json], Awaitable[Json]]:
    def work(order: Json) -> Json:
        if "forget" in order:
            for key in dict.fromkeys([*order["forget"], *_older_keys(order.get("older"))]):
                StepRecorder(Home.locate(), key, tables).forget()
            return {}
        recorder = StepRecorder(Home.locate(), order["key"], tables)
        recorder.check_here()
        with locked(recorder.folder / "orders.lock"):
            if "deliver" in order:
                return recorder.deliver(order["deliver"]).wire()
            problem = recorder.revert(**order["revert"])
            return {"problem": problem, "left": asdict(recorder.overview()), "someReverted": recorder.has_reverted}

    @activity.defn(name=names.STEP_EFFECTS_ACTIVITY)
    async def step_effects(order: Json) -> Json:
        return await in_thread(lambda: work(order))

    return step_effects


def _older_keys(older: Json | None) -> list[str]:
    """Of all the run's steps that have journaled in this home."""
    if older is None:
        return []
    keys = {step_names(older["runKey"], number + 1)[1] for number in range(older["steps"])}
    return [key for key in names_in(Home.locate().path / "store" / STEPS) if key in keys]
