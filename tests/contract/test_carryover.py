"""What a workflow's run carries from one history to the next."""

import pytest

from support.in_process.pure_run import PureRun
from takeback.contract.plugin import carryover
from takeback.contract.plugin.carryover import Carryover, archive_oldest_steps, attach_archived_steps
from takeback.contract.plugin.declared_steps import RecoverableOptions
from takeback.contract.plugin.step_log import HistoryStart, StepLog, StepRecord, TraceEntry


def add_leg(driver, book, steps):
    book.trace.append(TraceEntry("leg", leg=HistoryStart("Trip", "queue", [], 1)))
    for _ in range(steps):
        id = driver.act()
        book.records[id] = StepRecord(id, "book", "activity", id, id, {"hotel": '"a"'}, late_ends=[(1, 2)])
        book.trace += [TraceEntry("call", id), TraceEntry("answer", id)]


def test_a_parcel_comes_back_as_it_was():
    driver, book = PureRun(), StepLog(rules=RecoverableOptions())
    add_leg(driver, book, 3)
    parcel = Carryover(state=driver.state, book=book)
    assert Carryover.unpack(parcel.pack()) == parcel


class Shelves:
    def __init__(self, allowed=True):
        self.allowed, self.kept = allowed, {}

    def are_allowed(self):
        return self.allowed

    def add(self, shelved):
        self.kept[ref := str(len(self.kept))] = shelved.model_copy(deep=True)
        return ref


def test_old_legs_are_dropped_whole_and_no_rollback_claims_to_have_undone_them(monkeypatch):
    monkeypatch.setattr(carryover, "ACTIONS_CARRIED", 5)
    driver, book = PureRun().launched(), StepLog(rules=RecoverableOptions())
    for _ in range(6):
        add_leg(driver, book, 2)
        archive_oldest_steps(driver.state, book, Shelves(allowed=False))
    assert (list(book.records), driver.status["actionCount"]) == (["a9", "a10", "a11", "a12"], 12)
    driver.ask("rollback")
    assert driver.statuses() == {"earlier": "stuck", **dict.fromkeys(book.records, "reverted")}
    assert "8 actions" in driver.status["actions"][0]["summary"]


@pytest.mark.parametrize("dropped_legs", [0, 4])
def test_shelved_steps_come_within_reach_and_what_an_earlier_release_dropped_does_not(monkeypatch, dropped_legs):
    monkeypatch.setattr(carryover, "ACTIONS_CARRIED", 5)
    driver, book, shelves = PureRun().launched(), StepLog(rules=RecoverableOptions()), Shelves()
    for leg in range(12):
        add_leg(driver, book, 2)
        shelves.allowed = leg >= dropped_legs
        archive_oldest_steps(driver.state, book, shelves)
    assert len(book.records) <= 5
    attach_archived_steps(Carryover(state=driver.state, book=book))
    assert driver.status["actionCount"] == 24
    kept = [id for shelved in shelves.kept.values() for id in shelved.records] + list(book.records)
    assert kept == [f"a{number}" for number in range(5 if dropped_legs else 1, 25)]
    assert ("earlier" in driver.statuses()) == bool(dropped_legs)
    assert sum(segment.in_effect for segment in driver.state.journal.segments) == len(kept) - len(book.records)
