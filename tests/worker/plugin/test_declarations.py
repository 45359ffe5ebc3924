"""A wrong declaration fails as the worker starts, and names the function."""

from concurrent.futures import ProcessPoolExecutor

import pytest
from temporalio import activity, workflow
from temporalio.common import RetryPolicy

from support.workflows.trips import Plain, World
from takeback import (
    Call,
    RecoveryPlugin,
    TakebackError,
    irreversible,
    journaled,
    on_revert,
    read_only,
    recoverable,
    reversible,
)


@activity.defn
async def take_back(call: Call) -> None: ...


@activity.defn
async def needs_more(room_number: int) -> None: ...


async def no_activity(call: Call) -> None: ...


@pytest.mark.parametrize(
    ("declaration", "words"),
    [
        (reversible(undo=no_activity), "no_activity is not an activity"),
        (reversible(undo="take_back"), "is not an activity"),
        (reversible(undo=needs_more), "needs_more takes 'room_number'"),
        (reversible(undo=World.release), "World.release is a method of another object"),
        (reversible(undo=take_back, label="Book {hotle}"), "names {hotle}, which is not one of its arguments"),
        (reversible(undo=take_back, retry="yes"), 'retry must be "safe" or "unsafe"'),
        (reversible(undo=take_back, undo_attempts=0), "undo_attempts"),
        (reversible(undo=take_back, undo_retry=5), "undo_retry must be a temporalio.common.RetryPolicy"),
        (reversible(undo=take_back, undo_retry=RetryPolicy(), undo_attempts=2), "not both"),
        (reversible(undo=take_back, undo_retry=RetryPolicy(initial_interval=3)), "initial_interval of undo_retry"),
        (reversible(undo=journaled, undo_retry=RetryPolicy(backoff_coefficient=0.5)), "backoff_coefficient"),
        (reversible(undo=journaled, undo_timeout="1m"), "takeback.journaled runs none"),
        (reversible(undo=take_back, undo_timeout=30), "undo_timeout must be"),
        (irreversible(label="Send {}"), "not one of its arguments"),
        (read_only(label="Look at {hotel"), "no format string"),
    ],
)
async def test_a_wrong_step(unstarted_worker, declaration, words):
    @declaration
    @activity.defn
    async def book_suite(hotel: str) -> None: ...

    with pytest.raises(TakebackError, match="book_suite") as wrong:
        unstarted_worker.worker(activities=[book_suite])
    assert (wrong.value.code, words in wrong.value.reason) == ("bad_declaration", True)
    unstarted_worker.worker()  # It stops no worker that does not have it.


@reversible(undo=journaled)
@workflow.defn(sandboxed=False)
class JournaledChild:
    @workflow.run
    async def run(self) -> None: ...


async def test_a_step_is_not_declared_journaled_where_nothing_is_journaled(unstarted_worker):
    @reversible(undo=journaled)
    @activity.defn
    def crunch() -> None: ...

    with ProcessPoolExecutor(1) as pool, pytest.raises(TakebackError, match=r"crunch is wrong: .* process pool"):
        unstarted_worker.worker(activities=[crunch], activity_executor=pool)
    with pytest.raises(TakebackError, match=r"Child is wrong: takeback\.journaled is for activities and tools"):
        unstarted_worker.worker(workflows=[JournaledChild])


@workflow.defn(sandboxed=False)
class Journey:
    @workflow.run
    async def run(self) -> None: ...


@recoverable
@workflow.defn(sandboxed=False)
class AsyncHook:
    @workflow.run
    async def run(self) -> None: ...

    @on_revert
    async def forget(self, calls: list[Call]) -> None: ...


@pytest.mark.parametrize(
    "settings",
    [{"on_failure": "undo"}, {"max_retries": -1}, {"raises": [7]}, {"hold_timeout": 5}, {"undo_window": "soon"}],
)
async def test_a_wrong_workflow(unstarted_worker, settings):
    with pytest.raises(TakebackError, match=f"Journey is wrong: {next(iter(settings))}"):
        unstarted_worker.worker(workflows=[recoverable(**settings)(Journey)])


async def test_a_wrong_hook_mode_or_table(unstarted_worker):
    with pytest.raises(TakebackError, match=r"AsyncHook .* forget must not be async"):
        unstarted_worker.worker(workflows=[AsyncHook])
    with pytest.raises(ValueError, match="mode must be"):
        RecoveryPlugin("dry")
    with pytest.raises(TakebackError, match="stray is wrong"):
        unstarted_worker.worker(RecoveryPlugin(tools={"stray": read_only}), workflows=[Plain])


async def test_a_step_with_no_function_to_decorate_is_declared_by_name(unstarted_worker):
    plugin_worker = unstarted_worker
    async with plugin_worker.worker(RecoveryPlugin(tools={"stray": read_only(label="Read {text}")})):
        run = await plugin_worker.start("Trip", "stray x")
        await run.result()
        assert (await run.actions(), (await run.status())["anythingInEffect"]) == ([("Read x", "done")], False)
