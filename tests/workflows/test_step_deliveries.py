"""The delivery of what a step holds back, and its revert, while the workers' store cannot be reached."""

from types import SimpleNamespace

import pytest
from temporalio.exceptions import ActivityError, ApplicationError, TimeoutError, TimeoutType

from support.in_process.pure_run import PureRun
from takeback.contract.plugin.declared_steps import REVISION, RecoverableOptions
from takeback.contract.plugin.step_entries import IN_STORE
from takeback.contract.plugin.step_log import StepLog, StepRecord
from takeback.contract.rules import outbox
from takeback.workflows.hosts import step_effects
from takeback.workflows.hosts.compensation import MayPass

DUE = "2026-01-01T00:00:00+00:00"


async def test_a_person_is_told_once_and_the_mail_leaves_when_the_store_is_back(monkeypatch):
    run = PureRun()
    run.act()
    run.state.outbox["a1"] = DUE
    record = StepRecord("a1", "write", "activity", "write", "k", {}, entries={f"{IN_STORE}1": "/store"})
    book = SimpleNamespace(records={"a1": record}, shared_entries={})
    orders = step_effects.StepOrders(SimpleNamespace(book=book, state=run.state), lambda: None)
    is_down = True

    async def execute(task_queue, order, wait_for_worker):
        if is_down:
            raise ApplicationError("The store /store cannot be used.", type="not_here")
        return {"summary": "Sent"}

    async def deliver():
        is_stuck = run.state.journal.get("a1").status == "stuck"
        outbox.delivered(run.state, await orders.deliver(record, run.state.outbox["a1"], is_stuck), run.now())
        return [event.payload for event in run.state.events if event.payload.get("kind") == "delivery"]

    monkeypatch.setattr(step_effects, "_execute", execute)
    monkeypatch.setattr(step_effects, "now", run.now)
    monkeypatch.setattr(step_effects.step_entries, "of", lambda step_log, key: record.entries)
    [told] = await deliver()
    assert "cannot be used" in told["problem"] and run.state.outbox["a1"] > DUE
    assert await deliver() == [told] and "a1" in run.state.outbox
    is_down = False
    assert (await deliver())[-1]["ok"] and not run.state.outbox


@pytest.mark.parametrize(
    ("cause", "raised"),
    [
        (ApplicationError("The store /store cannot be used.", type="not_here"), MayPass),
        (TimeoutError("", type=TimeoutType.SCHEDULE_TO_START, last_heartbeat_details=[]), MayPass),
        (TimeoutError("", type=TimeoutType.HEARTBEAT, last_heartbeat_details=[]), ActivityError),
        (ApplicationError("What this step journaled is damaged.", type="store_damaged"), ActivityError),
    ],
)
async def test_a_revert_backs_off_while_the_store_or_the_workers_are_away(monkeypatch, cause, raised):
    record = StepRecord("a1", "write", "activity", "write", "k", {}, entries={f"{IN_STORE}1": "/store"})
    book = StepLog(rules=RecoverableOptions(revision=REVISION), records={"a1": record})
    orders = step_effects.StepOrders(SimpleNamespace(book=book, state=PureRun().state), lambda: None)

    async def execute(*_):
        names = dict.fromkeys(("identity", "activity_type", "activity_id"), "")
        raise ActivityError("", scheduled_event_id=0, started_event_id=0, retry_state=None, **names) from cause

    monkeypatch.setattr(step_effects, "_execute", execute)
    with pytest.raises(raised):
        await orders.revert(record, None, False, 0, [])
    assert record.unanswered == 0  # The next has the same number, so an undo command that has run is not run again.
