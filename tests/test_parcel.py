"""What a workflow's run carries from one history to the next."""

from support.runs import Driver
from takeback.contract import parcel as parcels
from takeback.contract.book import Book, Leg, Mark, Record
from takeback.contract.catalogue import Rules
from takeback.contract.parcel import Parcel, lighten


def add_leg(driver, book, steps):
    book.trace.append(Mark("leg", leg=Leg("Trip", "queue", [], 1)))
    for _ in range(steps):
        id = driver.act()
        book.records[id] = Record(id, "book", "activity", id, id, {"hotel": '"a"'}, late_ends=[(1, 2)])
        book.trace += [Mark("call", id), Mark("answer", id)]


def test_a_parcel_comes_back_as_it_was():
    driver, book = Driver(), Book(rules=Rules())
    add_leg(driver, book, 3)
    parcel = Parcel(state=driver.state, book=book)
    assert Parcel.unpack(parcel.pack()) == parcel


def test_old_legs_are_dropped_whole_and_no_rollback_claims_to_have_undone_them(monkeypatch):
    monkeypatch.setattr(parcels, "ACTIONS_CARRIED", 5)
    driver, book = Driver().launched(), Book(rules=Rules())
    for _ in range(6):
        add_leg(driver, book, 2)
        lighten(driver.state, book)
    assert (list(book.records), driver.status["actionCount"]) == (["a9", "a10", "a11", "a12"], 12)
    driver.ask("rollback")
    assert driver.statuses() == {"earlier": "stuck", **dict.fromkeys(book.records, "reverted")}
    assert "8 actions" in driver.status["actions"][0]["summary"]
