"""Tells hooks of a run's reverts without asking Temporal: that one is under way, and what each did."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from takeback.effects.agent_calls.open_calls import HookState
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.atomic_files import append_to, write_file
from takeback.store.system.polling import wait_until

if TYPE_CHECKING:
    from takeback.contract.model.orders import Revert
    from takeback.contract.model.reports import RevertReport

ABANDONED_AFTER = 600.0
"""A revert that has made no progress for this long holds no tool back."""
_CALLS_IN_FLIGHT = 5.0
_FILE = "moves"
"""The stored name of the list of reverts and redos."""


def announcing(run: StoredRun, order: "Revert", carry_out: Callable[[], "RevertReport"]) -> "RevertReport":
    """Revert or redo one action, and let the run's hooks know of it."""
    if run.log.state().hooked is None or not run.attached:
        return carry_out()
    is_first = not under_way(run)
    with run.log.transaction():  # A call has either begun by now, or will see this.
        write_file(run.folder / "reverting", b"", durable=False)
    if is_first:
        wait_until(
            lambda: not any(call.is_at_work for call in HookState.of(run.log.state()).calls), _CALLS_IN_FLIGHT, 0.05
        )
    try:
        report = carry_out()
        _append(run, order, report)
        return report
    finally:
        if not order.more:
            note_over(run)


def note_over(run: StoredRun) -> None:
    (run.folder / "reverting").unlink(missing_ok=True)


def under_way(run: StoredRun) -> bool:
    try:
        return time.time() - (run.folder / "reverting").stat().st_mtime < ABANDONED_AFTER
    except FileNotFoundError:
        return False


def since(run: StoredRun, offset: int) -> tuple[list[dict[str, Any]], int]:
    """Return the reverts and redos from an offset on, and the next offset.

    One that was repeated after a crash is there twice.
    """
    data = b""
    with suppress(FileNotFoundError), (run.folder / _FILE).open("rb") as file:
        file.seek(offset)
        data = file.read()
    found = []
    for line in data.splitlines():
        with suppress(ValueError):  # A crash may have left half of one.
            found.append(json.loads(line))
    return found, offset + len(data)


def _append(run: StoredRun, order: "Revert", report: "RevertReport") -> None:
    action = order.action
    taken = report.taken and (report.taken.effect or action.effect)
    record = {"id": action.id, "label": action.label, "redo": order.redo, "problem": report.problem}
    _write(run, {**record, "taken": taken and taken.summary})
    for each in order.staying:
        why = each.effect and each.effect.irreversible
        note_stuck(run, each.id, each.label, each.problem or f"It is irreversible: {why}")


def note_stuck(run: StoredRun, id: str, label: str, problem: str) -> None:
    """Record an action that a revert selected, and did not even try."""
    _write(run, {"id": id, "label": label, "redo": False, "problem": problem, "taken": None})


def _write(run: StoredRun, record: dict[str, Any]) -> None:
    with suppress(OSError):  # The revert stands, even if nobody is told.
        append_to(run.folder / _FILE, b"\n" + json.dumps(record).encode())
