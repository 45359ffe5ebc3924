"""How a workflow's steps show in the journal and the status."""

from takeback.contract import agent_news, workflow_news
from takeback.contract.book import Book, Record
from takeback.contract.journal import Effect
from takeback.contract.models import Json
from takeback.contract.parcel import Parcel
from takeback.contract.reports import Ended
from takeback.contract.state import RunState


def effect_of(record: Record) -> Effect | None:
    if not record.changes:
        return None
    if record.child_is_run:
        return Effect(ref=record.id, summary=f"rolls back with run {record.child_id}")
    return Effect(ref=record.id, summary=f"undo: {record.undo.activity}" if record.undo else "irreversible")


def host_status(state: RunState, book: Book) -> Json:
    return {
        "protected": True,
        "mode": "on",
        "workflowEnded": state.over,
        "parentKey": state.setup.parent_key,
        "inFlight": [record.id for record in book.records.values() if record.running and not record.child_is_run][:20],
        "startsAgain": bool(book.false_ground) and not state.over,
        "undeclared": book.undeclared,
        "unprotected": book.unprotected,
    }


def cut_off(book: Book) -> list[Ended]:
    """The steps in flight as a history ends. No word of their outcome will come."""
    running = [record for record in book.records.values() if record.running]
    for record in running:
        record.running, record.last_attempt = False, 0
        record.dispatched = record.may_land = record.timed_out = record.changes
    return [Ended(id=r.id, outcome="unknown", effect=effect_of(r), empty=not r.changes) for r in running]


def orphan(parcel: Parcel, how: str, at: str) -> None:
    """Bring up to date a run whose workflow was terminated or timed out, and so never learned of its end."""
    for ended in cut_off(parcel.book):
        agent_news.take(parcel.state, ended, at)
    workflow_news.cut_off(parcel.state, how, at)
    parcel.state.version += 1
