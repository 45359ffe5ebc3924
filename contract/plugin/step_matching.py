"""Starting again after a revert: which calls the journal answers, and which run again."""

from dataclasses import dataclass, replace
from typing import Literal

from takeback.contract.plugin.step_log import MAIN, HistoryStart, StepLog, StepRecord, Stored, TraceEntry, digest


@dataclass(frozen=True)
class Match:
    record: StepRecord
    verdict: Literal["stands", "again", "differs", "strays"]
    """The journal answers it; it runs again; it is in effect, but with other arguments; it was not made like this."""
    retraced: bool = False


def rewind_handler(book: StepLog, owner: int) -> None:
    """For a handler that is run again in place."""
    own = [mark for mark in book.trace if mark.owner == owner and mark.kind != "message"]
    book.trace = [mark for mark in book.trace if mark.owner != owner or mark.kind == "message"]
    book.script = _as_script(book, own) + [replace(m, retraced=m.retraced and m.owner != owner) for m in book.script]
    book.false_ground = [id for id in book.false_ground if book.records[id].owner != owner]


def rewind(book: StepLog) -> HistoryStart:
    """For the whole workflow. Returns the history to start again: the one with the first step that is gone."""
    gone = set(book.false_ground)
    first = next((i for i, mark in enumerate(book.trace) if mark.kind == "call" and mark.ref in gone), len(book.trace))
    start = max(i for i, mark in enumerate(book.trace[:first]) if mark.leg)
    leg, passed = book.trace[start].leg, book.trace[start + 1 :]
    assert leg
    # To deliver a message again whose steps were undone would do them again, so it counts as never sent.
    undone = {book.records[mark.ref].owner for mark in passed if mark.kind == "call" and book.records[mark.ref].undone}
    dropped = {owner for owner in undone - {MAIN} if owner not in book.messages or book.messages[owner].finished}
    kept = [mark for mark in passed if mark.owner not in dropped and mark.kind != "leg"]
    cut_by_drop = next((i for i, mark in enumerate(passed) if mark.owner in dropped), len(passed))
    before_drop = sum(mark.kind != "leg" for mark in passed[:cut_by_drop])
    book.script = _as_script(book, kept, before_drop) + [replace(mark, retraced=False) for mark in book.script]
    book.trace, book.false_ground = book.trace[: start + 1], []
    return leg


def undone_to_repeat(book: StepLog) -> list[StepRecord]:
    """Those that had succeeded. A message whose handler has finished is not delivered again, so its steps are not."""
    calls = dict.fromkeys(mark.ref for mark in (*book.trace, *book.script) if mark.kind == "call")
    undone = (record for id in calls if (record := book.records.get(id)) and record.undone and record.changes)
    at_work = {MAIN, *(number for number, message in book.messages.items() if not message.finished)}
    return [record for record in undone if record.owner in at_work and (record.completed or record.child_id)]


def _as_script(book: StepLog, marks: list[TraceEntry], latest_cut: int | None = None) -> list[TraceEntry]:
    calls = {mark.ref: index for index, mark in enumerate(marks) if mark.kind == "call"}
    cut = min((index for id, index in calls.items() if book.records[id].undone), default=len(marks))
    cut = cut if latest_cut is None else min(cut, latest_cut)
    # A step that the code released itself may be answered only together with that release.
    for id, index in reversed(calls.items()):
        released_by = book.records[id].released_by
        if index < cut and released_by and calls.get(released_by, len(marks)) >= cut:
            cut = index
    return [replace(mark, retraced=index < cut) for index, mark in enumerate(marks)]


def match(book: StepLog, owner: int, tool: str, args: dict[str, Stored]) -> Match | None:
    """Uses up the earlier call that this one repeats: the first with the same arguments, else the first of its tool."""
    alike = [
        index
        for index, mark in enumerate(book.script)
        if mark.kind == "call" and mark.owner == owner and book.records[mark.ref].tool == tool
    ]
    if not alike:
        return None
    same = next((index for index in alike if _same(book.records[book.script[index].ref].args, args)), None)
    chosen = next((index for index in alike if not book.script[index].exact), None) if same is None else same
    if chosen is None:
        return None
    mark = book.script.pop(chosen)
    record = book.records[mark.ref]
    stands = record.changes and record.dispatched and not record.undone and not record.released_by
    if record.held and record.verdict == "again" and same is None:
        return Match(record, "again")
    if record.held and (record.verdict or not record.undone):
        return Match(record, "stands", mark.retraced)
    if same is None:
        return Match(record, "differs" if stands else "strays")
    ended = record.result is not None or record.error is not None
    if stands and not ended:
        return Match(record, "differs")  # It was cut off, and only a person can tell what came of it.
    return Match(record, "stands" if stands or (mark.retraced and ended) else "again", mark.retraced)


def _same(earlier: dict[str, Stored], now: dict[str, Stored]) -> bool:
    return earlier == now or (earlier.keys() == now.keys() and digest(earlier) == digest(now))


def keep_for_exact_call(book: StepLog, record: StepRecord) -> None:
    """The call that differed may have been a new one, and the old one may be still to come."""
    book.script.append(TraceEntry("call", record.id, record.owner, exact=True))


def left_its_path(book: StepLog, owner: int) -> bool:
    """Asked of a call that is new: whether calls that stand, from before the first reverted one, were passed over."""
    passed_over = (book.records[m.ref] for m in book.script if m.retraced and m.kind == "call" and m.owner == owner)
    return any(record.changes and record.dispatched for record in passed_over)


def leave_path(book: StepLog, owner: int) -> None:
    for mark in book.script:
        mark.retraced = mark.retraced and mark.owner != owner


def drop_unneeded_calls(book: StepLog) -> None:
    """Between histories: forget the calls that could only be run again anyway."""

    def matters(mark: TraceEntry) -> bool:
        record = book.records.get(mark.ref)
        return bool(record and not mark.exact and (record.held or (record.changes and not record.undone)))

    book.script = [mark for mark in book.script if mark.kind == "message" or (mark.kind == "call" and matters(mark))]


def drop_message(book: StepLog, owner: int) -> None:
    book.script = [mark for mark in book.script if mark.owner != owner]


def take_checkpoint(book: StepLog, owner: int, label: str) -> bool:
    """Whether the code has set this checkpoint before, at a point that still stands."""
    mark = next((m for m in book.script if (m.kind, m.owner, m.ref) == ("checkpoint", owner, label)), None)
    if mark:
        book.script.remove(mark)
    return bool(mark and mark.retraced)


def may_answer(book: StepLog, id: str) -> bool:
    """Whether every message that came before this step's answer has been delivered again."""
    message_first = False
    for mark in book.script:
        if mark.kind == "answer" and mark.ref == id:
            return not message_first
        message_first = message_first or mark.kind == "message"
    return True


def answered(book: StepLog, id: str) -> None:
    index = next((i for i, mark in enumerate(book.script) if mark.kind == "answer" and mark.ref == id), None)
    if index is not None:
        del book.script[index]


def next_message(book: StepLog) -> TraceEntry | None:
    return next((mark for mark in book.script if mark.kind == "message"), None)


def retraces(book: StepLog) -> bool:
    """Whether calls from before the first reverted action are still to come."""
    return any(mark.retraced and mark.kind == "call" for mark in book.script)
