"""What a workflow's run carries from one history to the next."""

import pytest

from support.in_process.pure_run import PureRun
from takeback.contract.plugin import carryover as parcels
from takeback.contract.plugin.carryover import Parcel, bring_within_reach, lighten
from takeback.contract.plugin.catalogue import Rules
from takeback.contract.plugin.step_log import Book, Leg, Mark, Record


def add_leg(driver, book, steps):
    book.trace.append(Mark("leg", leg=Leg("Trip", "queue", [], 1)))
    for _ in range(steps):
        id = driver.act()
        book.records[id] = Record(id, "book", "activity", id, id, {"hotel": '"a"'}, late_ends=[(1, 2)])
        book.trace += [Mark("call", id), Mark("answer", id)]


def test_a_parcel_comes_back_as_it_was():
    driver, book = PureRun(), Book(rules=Rules())
    add_leg(driver, book, 3)
    parcel = Parcel(state=driver.state, book=book)
    assert Parcel.unpack(parcel.pack()) == parcel


class Shelves:
    def __init__(self, allowed=True):
        self.allowed, self.kept = allowed, {}

    def are_allowed(self):
        return self.allowed

    def add(self, shelved):
        self.kept[ref := str(len(self.kept))] = shelved.model_copy(deep=True)
        return ref


def test_old_legs_are_dropped_whole_and_no_rollback_claims_to_have_undone_them(monkeypatch):
    monkeypatch.setattr(parcels, "ACTIONS_CARRIED", 5)
    driver, book = PureRun().launched(), Book(rules=Rules())
    for _ in range(6):
        add_leg(driver, book, 2)
        lighten(driver.state, book, Shelves(allowed=False))
    assert (list(book.records), driver.status["actionCount"]) == (["a9", "a10", "a11", "a12"], 12)
    driver.ask("rollback")
    assert driver.statuses() == {"earlier": "stuck", **dict.fromkeys(book.records, "reverted")}
    assert "8 actions" in driver.status["actions"][0]["summary"]


@pytest.mark.parametrize("dropped_legs", [0, 4])
def test_shelved_steps_come_within_reach_and_what_an_earlier_release_dropped_does_not(monkeypatch, dropped_legs):
    monkeypatch.setattr(parcels, "ACTIONS_CARRIED", 5)
    driver, book, shelves = PureRun().launched(), Book(rules=Rules()), Shelves()
    for leg in range(12):
        add_leg(driver, book, 2)
        shelves.allowed = leg >= dropped_legs
        lighten(driver.state, book, shelves)
    assert len(book.records) <= 5
    bring_within_reach(Parcel(state=driver.state, book=book))
    assert driver.status["actionCount"] == 24
    kept = [id for shelved in shelves.kept.values() for id in shelved.records] + list(book.records)
    assert kept == [f"a{number}" for number in range(5 if dropped_legs else 1, 25)]
    assert ("earlier" in driver.statuses()) == bool(dropped_legs)
    assert sum(segment.in_effect for segment in driver.state.journal.segments) == len(kept) - len(book.records)
