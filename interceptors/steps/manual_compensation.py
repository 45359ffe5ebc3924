"""Finds the step that the code means when it calls a compensation itself, as in a saga written by hand."""

import json
from collections.abc import Sequence
from typing import Any

from takeback.contract.plugin.declarations import Call
from takeback.contract.plugin.declared_steps import WHOLE_CALL
from takeback.contract.plugin.step_log import StepLog, StepRecord, Stored
from takeback.workflows.hosts.compensation import call_of
from takeback.workflows.sdk.payloads import serialize


def target(step_log: StepLog, owner: int, activity: str, args: Sequence[Any]) -> StepRecord | None:
    """Find the newest step that fits and still stands, or else one that the run has already compensated."""
    fitting = [
        record
        for record in reversed(step_log.records.values())
        if record.undo and record.undo.activity == activity and not record.redone and _fits(record, args)
    ]
    standing = (record for record in fitting if not (record.undone or record.released_by))
    return next(standing, None) or next((record for record in fitting if record.undone and record.owner == owner), None)


def arguments(step_log: StepLog, record: StepRecord, args: Sequence[Any]) -> list[Any]:
    """The arguments as the code gave them, except that a `Call` gets all that the journal knows."""
    assert record.undo
    whole = {index for index, name in enumerate(record.undo.takes) if name == WHOLE_CALL}
    return [call_of(step_log, record) if index in whole else arg for index, arg in enumerate(args)]


def _fits(record: StepRecord, args: Sequence[Any]) -> bool:
    assert record.undo
    if any(arg is not None for arg in args[len(record.undo.takes) :]):
        return False  # It asks for something else than the compensation would, such as a part of a refund.
    values = {"result": record.value or record.result, **record.args}
    return all(
        _fits_call(record, given) if name == WHOLE_CALL else _equal(given, values.get(name))
        for name, given in zip(record.undo.takes, args, strict=False)
    )


def _fits_call(record: StepRecord, given: Any) -> bool:
    result = record.value or record.result
    if isinstance(given, dict) and given.keys() <= Call.__dataclass_fields__.keys():
        given = Call(**given)
    if not isinstance(given, Call):
        return any(_equal(given, value) for value in (result, *record.args.values()))
    if given.key == record.key:
        return True
    if given.key and not given.args and given.result is None:
        return False
    same_result = given.result is None or _equal(given.result, result)
    return same_result and all(_equal(value, record.args.get(name)) for name, value in given.args.items())


def _equal(given: Any, stored: Stored | None) -> bool:
    frozen, stored = serialize(given), stored or "null"
    return frozen == stored or ("!" not in (frozen[0], stored[0]) and json.loads(frozen) == json.loads(stored))
