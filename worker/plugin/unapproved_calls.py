"""Refuses a function with `approve=` that is called where its run has not asked for it, as under an unknown name."""

import inspect
import logging
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from takeback.contract import names
from takeback.contract.plugin import guarded_functions
from takeback.contract.plugin.declarations import Approve, Call, step_of
from takeback.interceptors.code_context import current_context
from takeback.worker.plugin.declaration_checks import Function

activity_check: ContextVar[Callable[[Function, dict[str, Any]], None] | None] = ContextVar(
    "takeback.activity_check", default=None
)
"""Set while an activity runs. It gets such a function, with its arguments by name."""


def applies(approve: Approve, call: Call) -> bool:
    if not callable(approve):
        return approve
    try:
        return bool(approve(call))
    except Exception:
        logging.getLogger(__name__).exception("The approve= of %s has raised, so a person must decide.", call.name)
        return True


def needs_approval(function: Function, args: dict[str, Any], key: str = "") -> bool:
    declared, name = step_of(function), function.__name__
    return declared is not None and applies(declared.approve, Call(args, key=key, name=name, label=name))


def refusal(name: str, how: str, *details: object) -> ApplicationError:
    message = f"{name} was not run, because it needs a person's approval. {how}".strip()
    return ApplicationError(message, *details, type=names.NEEDS_APPROVAL, non_retryable=True)


def _check(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if workflow.in_workflow():
        if _is_unapproved_workflow_code() and needs_approval(function, _by_name(function, args, kwargs)):
            raise refusal(function.__name__, "Its run has not asked for that. Run it as an activity.")
    elif check := activity_check.get():
        check(function, _by_name(function, args, kwargs))


def _is_unapproved_workflow_code() -> bool:
    """Whether this is a run's own code, or that of a run's child whose start nobody was asked about."""
    headers = workflow.info().headers
    is_unasked_child = names.PARENT_HEADER in headers and names.APPROVED_HEADER not in headers
    return is_unasked_child or current_context.get() is not None


def _by_name(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return {name: value for name, value in bound.arguments.items() if name != "self"}


guarded_functions.checks.append(_check)
