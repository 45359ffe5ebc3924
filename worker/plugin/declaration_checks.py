"""Checking a step's or a workflow's declaration, and turning it into data."""

import inspect
import re
import string
import typing
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any, Literal

from temporalio.converter import PayloadConverter

from takeback.contract.errors import TakebackError
from takeback.contract.plugin import declarations
from takeback.contract.plugin.declarations import Call, RunDeclaration, StepDeclaration
from takeback.contract.plugin.declared_steps import REVISION, WHOLE_CALL, DeclaredStep, DeclaredUndo, RecoverableOptions
from takeback.contract.policy.values import duration
from takeback.worker.plugin.undo_retry import back_off_of
from takeback.workflows.sdk.internals import activity_name
from takeback.workflows.sdk.payloads import serialize

Function = Callable[..., Any]


def tool_of(
    blame: object, function: Function | None, declared: StepDeclaration, converter: PayloadConverter
) -> DeclaredStep:
    params, found = (parameters_of(function), _defaults(function, converter)) if function else ((), {})
    defaults = {name: value for name, value in found.items() if value is not None}
    known = params if function and not _takes_any(function) else None
    if declared.retry not in ("safe", "unsafe"):
        raise bad_declaration(blame, f'retry must be "safe" or "unsafe", not {declared.retry!r}')
    _check_label(blame, declared.label, known)
    try:
        back_off = back_off_of(declared)
    except ValueError as error:
        raise bad_declaration(blame, str(error)) from None
    has_compensation = declared.effect == "reversible" and declared.undo is not declarations.journaled
    undo = _undo(blame, declared, known) if has_compensation else None
    if lost := [name for name in (undo.takes if undo else ()) if name in found and name not in defaults]:
        raise bad_declaration(blame, f"its compensation takes {lost[0]}, whose default the data converter cannot write")
    approve = _approve(blame, declared.approve)
    return DeclaredStep(
        declared.effect, declared.retry == "safe", declared.label, params, defaults, undo, approve, back_off
    )


def _approve(blame: object, approve: Any) -> Literal["always", "by_function"] | None:
    if isinstance(approve, bool):
        return "always" if approve else None
    with suppress(TypeError, ValueError):
        inspect.signature(approve).bind(Call())
        if not inspect.iscoroutinefunction(approve):
            return "by_function"
    raise bad_declaration(blame, "approve must be True, False, or a function of one takeback.Call that is not async")


def bad_declaration(target: object, why: str) -> TakebackError:
    name = target if isinstance(target, str) else getattr(target, "__qualname__", repr(target))
    return TakebackError("bad_declaration", f"The declaration of {name} is wrong: {why}.")


def hints_of(function: Any) -> Mapping[str, Any]:
    with suppress(Exception):
        return typing.get_type_hints(function)
    return {}


def _signature(function: Function) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(function).parameters.values())
    return parameters[1:] if parameters and parameters[0].name == "self" else parameters


def _takes_any(function: Function) -> bool:
    return any(p.kind == p.VAR_KEYWORD for p in _signature(function))


def parameters_of(function: Function) -> tuple[str, ...]:
    return tuple(p.name for p in _signature(function) if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))


def _defaults(function: Function, converter: PayloadConverter) -> dict[str, str | None]:
    """Each parameter's default as stored text, or None for one that the converter cannot write."""
    found: dict[str, str | None] = {}
    for parameter in _signature(function):
        if parameter.default is not parameter.empty:
            found[parameter.name] = None
            with suppress(Exception):
                found[parameter.name] = serialize(parameter.default, converter)
    return found


def _check_label(blame: object, label: object, params: Sequence[str] | None) -> None:
    if label is None:
        return
    try:
        fields = [field for _, field, _, _ in string.Formatter().parse(label) if field is not None]  # type: ignore[type-var]
    except (ValueError, TypeError) as error:
        raise bad_declaration(blame, f"its label {label!r} is no format string ({error})") from None
    for field in fields:
        name = re.split(r"[.\[]", str(field))[0]
        if not name.isidentifier() or (params is not None and name not in params):
            has = f"It has: {', '.join(params)}" if params else "It has none"
            raise bad_declaration(blame, f"its label names {{{name}}}, which is not one of its arguments. {has}")


def _undo(blame: object, declared: StepDeclaration, params: Sequence[str] | None) -> DeclaredUndo:
    function = declared.undo
    name, shown = activity_name(function), getattr(function, "__qualname__", repr(function))
    if name is None:
        raise bad_declaration(
            blame, f"its compensation {shown} is not an activity. Give undo= a function with @activity.defn"
        )
    hints = hints_of(function)
    takes = []
    for parameter in _signature(function):
        hint = hints.get(parameter.name)
        is_argument = params is not None and parameter.name in params
        if hint is Call or (parameter.name == "call" and not is_argument):
            takes.append(WHOLE_CALL)
        elif is_argument or parameter.name == "result" or params is None:
            takes.append(parameter.name)
        elif parameter.default is not parameter.empty:
            break
        else:
            why = "It must take a takeback.Call, or arguments named as the step's are, or `result`"
            raise bad_declaration(blame, f"its compensation {shown} takes {parameter.name!r}. {why}")
    return DeclaredUndo(
        name, tuple(takes), declared.undo_attempts or 5, _seconds(blame, "undo_timeout", declared.undo_timeout)
    )


def _seconds(blame: object, setting: str, value: object) -> float | None:
    if value is None:
        return None
    try:
        return duration(f"{value.total_seconds():f}s" if isinstance(value, timedelta) else value)
    except ValueError:
        raise bad_declaration(
            blame, f'{setting} must be a positive timedelta, or a text such as "15m" or "7d"'
        ) from None


def rules_of(workflow_class: type, declared: RunDeclaration) -> RecoverableOptions:
    if declared.on_failure not in ("escalate", "rollback", "raise"):
        raise bad_declaration(
            workflow_class, f'on_failure must be "escalate", "rollback" or "raise", not {declared.on_failure!r}'
        )
    if type(declared.max_retries) is not int or declared.max_retries < 0:
        raise bad_declaration(workflow_class, "max_retries must be a whole number, 0 or more")
    hook = declarations.hook_of(workflow_class)
    if hook and not _is_valid_hook(getattr(workflow_class, hook)):
        raise bad_declaration(
            workflow_class, f"its @on_revert method {hook} must not be async, and takes one list of Calls"
        )
    raises = declared.raises if isinstance(declared.raises, list | tuple | set | frozenset) else [declared.raises]
    return RecoverableOptions(
        on_failure=declared.on_failure,
        max_retries=declared.max_retries,
        raises=sorted({name for error in raises for name in _error_names(workflow_class, error)}),
        hold_timeout=_seconds(workflow_class, "hold_timeout", declared.hold_timeout),
        undo_window=_seconds(workflow_class, "undo_window", declared.undo_window or ""),
        hook=hook,
        revision=REVISION,
    )


def _is_valid_hook(method: Function) -> bool:
    return not inspect.iscoroutinefunction(method) and len(_signature(method)) == 1


def _error_names(blame: object, error: object) -> list[str]:
    """The names of an error class and its subclasses, since an error reaches a workflow as the name of its class."""
    if isinstance(error, str):
        return [error]
    if not (isinstance(error, type) and issubclass(error, BaseException)):
        raise bad_declaration(blame, f"raises takes exception classes or their names, not {error!r}")
    if error in (Exception, BaseException):
        return [error.__name__]
    return [error.__name__, *(name for subclass in error.__subclasses__() for name in _error_names(blame, subclass))]
