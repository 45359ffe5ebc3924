"""What a workflow's run carries from one history to the next."""

import pytest

from support.in_process.pure_run import PureRun
from takeback.contract.plugin import carryover
from takeback.contract.plugin.carryover import Carryover, archive_oldest_steps, attach_archived_steps
from takeback.contract.plugin.declared_steps import RecoverableOptions
from takeback.contract.plugin.step_log import HistoryStart, StepLog, StepRecord, TraceEntry


def add_history(driver, step_log, steps):
    step_log.trace.append(TraceEntry("leg", leg=HistoryStart("Trip", "queue", [], 1)))
    for _ in range(steps):
        id = driver.act()
        step_log.records[id] = StepRecord(id, "book", "activity", id, id, {"hotel": '"a"'}, late_ends=[(1, 2)])
        step_log.trace += [TraceEntry("call", id), TraceEntry("answer", id)]


def test_a_carryover_comes_back_as_it_was():
    driver, step_log = PureRun(), StepLog(rules=RecoverableOptions())
    add_history(driver, step_log, 3)
    carried = Carryover(state=driver.state, book=step_log)
    assert Carryover.unpack(carried.pack()) == carried


class Archiver:
    def __init__(self, allowed=True):
        self.allowed, self.kept = allowed, {}

    def are_allowed(self):
        return self.allowed

    def add(self, archived):
        self.kept[ref := str(len(self.kept))] = archived.model_copy(deep=True)
        return ref


def test_old_legs_are_dropped_whole_and_no_rollback_claims_to_have_undone_them(monkeypatch):
    monkeypatch.setattr(carryover, "ACTIONS_CARRIED", 5)
    driver, step_log = PureRun().launched(), StepLog(rules=RecoverableOptions())
    for _ in range(6):
        add_history(driver, step_log, 2)
        archive_oldest_steps(driver.state, step_log, Archiver(allowed=False))
    assert (list(step_log.records), driver.status["actionCount"]) == (["a9", "a10", "a11", "a12"], 12)
    driver.ask("rollback")
    assert driver.statuses() == {"earlier": "stuck", **dict.fromkeys(step_log.records, "reverted")}
    assert "8 actions" in driver.status["actions"][0]["summary"]


@pytest.mark.parametrize("dropped_histories", [0, 4])
def test_archived_steps_join_the_journal_and_what_an_earlier_release_dropped_does_not(monkeypatch, dropped_histories):
    monkeypatch.setattr(carryover, "ACTIONS_CARRIED", 5)
    driver, step_log, archiver = PureRun().launched(), StepLog(rules=RecoverableOptions()), Archiver()
    for history in range(12):
        add_history(driver, step_log, 2)
        archiver.allowed = history >= dropped_histories
        archive_oldest_steps(driver.state, step_log, archiver)
    assert len(step_log.records) <= 5
    attach_archived_steps(Carryover(state=driver.state, book=step_log))
    assert driver.status["actionCount"] == 24
    kept = [id for archived in archiver.kept.values() for id in archived.records] + list(step_log.records)
    assert kept == [f"a{number}" for number in range(5 if dropped_histories else 1, 25)]
    assert ("earlier" in driver.statuses()) == bool(dropped_histories)
    assert sum(segment.in_effect for segment in driver.state.journal.segments) == len(kept) - len(step_log.records)
