"""Checks the result that a person gives at a hand-back against the type that the code expects."""

import json
from collections.abc import Sequence
from types import NoneType
from typing import Any

from pydantic import TypeAdapter
from temporalio import workflow

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.base import Refusal
from takeback.contract.plugin.step_log import StepRecord
from takeback.contract.text import clean, some
from takeback.interceptors.frameworks import PLAIN
from takeback.interceptors.steps.activity import ActivityStep
from takeback.interceptors.steps.base import Step
from takeback.workflows.sdk.payloads import deserialize


def check_step(step: Step | None, record: StepRecord, result: Any) -> Refusal | None:
    for_a_model = isinstance(step, ActivityStep) and step.answers_a_model
    if result is None and (record.completed or for_a_model):
        return None
    declared = _declared(record)
    if step is None or step.result_type is None:
        return check(record.tool, declared, result)
    if step.framework is not PLAIN and (refusal := check(record.tool, declared, result)):
        return refusal
    return _check_conversion(
        record.tool, step.result_type, result, step.result_from(None if result is None else json.dumps(result))
    )


def check_stopped(stopped: Sequence[Step], in_flight: Sequence[Step], result: Any) -> Refusal | None:
    """Check a result for a step whose retries are stopped. It has to be clear which step that is."""
    if len(stopped) > 1:
        ids = some(step.record.id for step in stopped)
        reason = f"The retries of {ids} are stopped, and a result fits only one step. Hand back without it, or --raise."
        return Refusal(code="bad_result", reason=reason)
    if not stopped and in_flight:
        ids = some(step.record.id for step in in_flight)
        return Refusal(code="in_progress", reason=f"An attempt of {ids} is still in flight. Wait for its end.")
    if not stopped or returns_nothing(stopped[0]):
        return None
    return check_step(stopped[0], stopped[0].record, result)


def returns_nothing(step: Step) -> bool:
    """Whether any result only says that the step is done. A hand-back with none lets its retries go on."""
    return type_for_step(step, step.record) is NoneType


def type_for_step(step: Step | None, record: StepRecord) -> Any:
    """The type of what a person has to give. A framework wraps that in a type of its own."""
    return step.result_type if step and step.result_type and step.framework is PLAIN else _declared(record)


def schema_of(hint: Any) -> Json | None:
    """Describe a type as JSON Schema. None if there is no type, or only the user's converter knows its form."""
    try:
        return None if hint is None else TypeAdapter(hint).json_schema()
    except Exception:  # A status must answer whatever a user's class does.
        return None


def _declared(record: StepRecord) -> Any:
    hints_of = workflow.extern_functions().get(names.HINTS_SOURCE)
    return hints_of(f"{record.declared_on}:{record.tool}").get("return") if hints_of else None


def check(name: str, hint: Any, result: Any) -> Refusal | None:
    return None if hint is None else _check_conversion(name, hint, result, json.dumps(result))


def _check_conversion(name: str, hint: Any, result: Any, stored: str) -> Refusal | None:
    try:
        value = deserialize(stored, hint)
        # A converter gives None for null whatever the type, and takes true for a number.
        if value is None:
            deserialize(" null", hint)
        elif isinstance(result, bool) and hint in (int, float):
            raise TypeError("a boolean is no number")
    except Exception as error:
        expected = getattr(hint, "__name__", "") if isinstance(hint, type) else str(hint).replace("typing.", "")
        if result is None:
            reason = (
                f"The code expects a result of type {expected} from {name}. Give it with --result JSON, or use --raise."
            )
        else:
            reason = f"That result does not fit {name}, which returns {expected}: {' '.join(str(error).split())}"
        return Refusal(code="bad_result", reason=clean(reason))
    return None
