"""Reading and checking the declarations that a worker starts with."""

import inspect
import json
import re
import string
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow

from takeback.contract import declarations
from takeback.contract.catalogue import WHOLE_CALL, Catalogue, Rules, Tool, Undo
from takeback.contract.declarations import Call, RunDeclaration, StepDeclaration
from takeback.contract.errors import TakebackError
from takeback.contract.policy import duration
from takeback.interceptors.frameworks import FRAMEWORKS

Function = Callable[..., Any]


def activity_name(function: object) -> str | None:
    definition = activity._Definition.from_callable(function) if callable(function) else None
    return definition.name if definition else None


def workflow_name(workflow_class: type) -> str | None:
    definition = workflow._Definition.from_class(workflow_class)
    return definition.name if definition else None


class Registration:
    """A worker's own declarations must be right. Others in the process count if they are, for other workers' steps."""

    def __init__(
        self,
        workflows: Sequence[type],
        activities: Sequence[Function],
        plugins: Iterable[object],
        by_name: Mapping[str, StepDeclaration],
    ) -> None:
        self.catalogue = Catalogue()
        self.rules: dict[str, Rules] = {}
        self.compensations: dict[str, Function] = {}
        """Those that this worker must be able to run."""
        self._functions: dict[str, Any] = {}
        self._hints: dict[str, Mapping[str, Any]] = {}
        plugins = list(plugins)

        runs_tools = any(framework.carries_tools(plugin) for framework in FRAMEWORKS for plugin in plugins)
        self._take_imported(runs_tools)
        own = {name: function for function in activities if (name := activity_name(function))}
        for framework in FRAMEWORKS:
            for plugin in plugins:
                own.update(framework.functions_of(plugin))
                self.catalogue.unseen += framework.unseen_in(plugin)
        for name, function in own.items():
            self._take(f"activity:{name}", function, declarations.step_of(function), own=True)
        for workflow_class in workflows:
            self._take_workflow(workflow_class, own=True)
        for name, declaration in by_name.items():
            self._take_by_name(name, declaration)
        declared = (key.removeprefix("activity:") for key in self.catalogue.tools if key.startswith("activity:"))
        # A model knows an activity by the name of its function.
        functions = (getattr(function, "__name__", name) for name, function in own.items())
        self.catalogue.activities = sorted({*own, *declared, *functions})

    def hints(self, key: str) -> Mapping[str, Any]:
        """The types of a step's parameters and result."""
        if key not in self._hints:
            self._hints[key] = _hints_of(self._functions.get(key))
        return self._hints[key]

    def _take_imported(self, runs_tools: bool) -> None:
        found: dict[str, list[Any]] = {}
        for target in declarations.everything_marked():
            if isinstance(target, type):
                with suppress(TakebackError):
                    self._take_workflow(target, own=False)
            elif name := activity_name(target):
                found.setdefault(f"activity:{name}", []).append(target)
            elif runs_tools:
                found.setdefault(f"function:{target.__name__}", []).append(target)
        for key, targets in found.items():
            # Of two functions with one name, nothing tells which a call means. Undeclared is the safe reading.
            # A script that imports itself has each function twice, so compensations are compared by name.
            declared = filter(None, map(declarations.step_of, targets))
            if len({replace(each, undo=activity_name(each.undo)) for each in declared}) > 1:
                continue
            if key.startswith("function:"):
                self._take(key, targets[-1], declarations.step_of(targets[-1]), own=True)
            else:
                with suppress(TakebackError):
                    self._take(key, targets[-1], declarations.step_of(targets[-1]), own=False)

    def _take_workflow(self, workflow_class: type, own: bool) -> None:
        name, run = workflow_name(workflow_class), declarations.run_of(workflow_class)
        step = declarations.step_of(workflow_class)
        if name is None:
            if run or step:
                raise _wrong(workflow_class, "it must be a @workflow.defn with a name, not a dynamic one")
            return
        definition = workflow._Definition.must_from_class(workflow_class)
        self._take(f"workflow:{name}", definition.run_fn, step, own, blame=workflow_class)
        if run and step is None:
            self.catalogue.tools[f"workflow:{name}"] = Tool("run", params=_parameters(definition.run_fn)[0])
        if run and own:
            self.rules[name] = _rules(workflow_class, run)

    def _take_by_name(self, name: str, declaration: object) -> None:
        if not isinstance(declaration, StepDeclaration):
            raise _wrong(name, "its entry in tools= must be reversible(...), irreversible() or read_only()")
        keys = [key for key in self._functions if key.partition(":")[2] == name]
        for key in [*keys, f":{name}"]:
            self._take(key, self._functions.get(key), declaration, own=True, blame=name)

    def _take(self, key: str, function: Any, declared: StepDeclaration | None, own: bool, blame: object = None) -> None:
        blame = blame or function
        self._functions[key] = function
        if declared is None:
            self.catalogue.tools.pop(key, None)
            return
        params, defaults = _parameters(function) if function else ((), {})
        known = params if function and not _takes_any(function) else None
        if declared.retry not in ("safe", "unsafe"):
            raise _wrong(blame, f'retry must be "safe" or "unsafe", not {declared.retry!r}')
        _check_label(blame, declared.label, known)
        undo = _undo(blame, declared, known) if declared.effect == "reversible" else None
        self.catalogue.tools[key] = Tool(
            declared.effect, declared.retry == "safe", declared.label, params, defaults, undo
        )
        if undo and own:
            self.compensations[undo.activity] = _bound(blame, declared.undo, function)


def _wrong(target: object, why: str) -> TakebackError:
    name = target if isinstance(target, str) else getattr(target, "__qualname__", repr(target))
    return TakebackError("bad_declaration", f"The declaration of {name} is wrong: {why}.")


def _hints_of(function: Any) -> Mapping[str, Any]:
    with suppress(Exception):
        return typing.get_type_hints(function)
    return {}


def _signature(function: Function) -> list[inspect.Parameter]:
    parameters = list(inspect.signature(function).parameters.values())
    return parameters[1:] if parameters and parameters[0].name == "self" else parameters


def _takes_any(function: Function) -> bool:
    return any(p.kind == p.VAR_KEYWORD for p in _signature(function))


def _parameters(function: Function) -> tuple[tuple[str, ...], dict[str, str]]:
    parameters = [p for p in _signature(function) if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    plain = (p for p in parameters if p.default is None or type(p.default) in (str, int, float, bool))
    return tuple(p.name for p in parameters), {p.name: json.dumps(p.default) for p in plain}


def _check_label(blame: object, label: object, params: Sequence[str] | None) -> None:
    if label is None:
        return
    try:
        fields = [field for _, field, _, _ in string.Formatter().parse(label) if field is not None]  # type: ignore[type-var]
    except (ValueError, TypeError) as error:
        raise _wrong(blame, f"its label {label!r} is no format string ({error})") from None
    for field in fields:
        name = re.split(r"[.\[]", str(field))[0]
        if not name.isidentifier() or (params is not None and name not in params):
            has = f"It has: {', '.join(params)}" if params else "It has none"
            raise _wrong(blame, f"its label names {{{name}}}, which is not one of its arguments. {has}")


def _undo(blame: object, declared: StepDeclaration, params: Sequence[str] | None) -> Undo:
    function = declared.undo
    name, shown = activity_name(function), getattr(function, "__qualname__", repr(function))
    if name is None:
        raise _wrong(blame, f"its compensation {shown} is not an activity. Give undo= a function with @activity.defn")
    if type(declared.undo_attempts) is not int or declared.undo_attempts < 1:
        raise _wrong(blame, "undo_attempts must be a whole number, at least 1")
    hints, takes = _hints_of(function), []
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
            raise _wrong(blame, f"its compensation {shown} takes {parameter.name!r}. {why}")
    return Undo(name, tuple(takes), declared.undo_attempts, _seconds(blame, "undo_timeout", declared.undo_timeout))


def _bound(blame: object, undo: Function, step: Any) -> Function:
    """A compensation that is a method runs on the same object as its step."""
    if next(iter(inspect.signature(undo).parameters), None) != "self":
        return undo
    method = getattr(getattr(step, "__self__", None), undo.__name__, None)
    return method if activity_name(method) == activity_name(undo) else _Unbound(blame, undo)  # type: ignore[return-value]


class _Unbound:
    """A method of another object than the step's. The worker must have been given it."""

    def __init__(self, blame: object, undo: Function) -> None:
        self.error = _wrong(
            blame, f"its compensation {undo.__qualname__} is a method of another object. Add it to activities="
        )


def missing_compensations(registration: Registration, activities: Sequence[Function]) -> list[Function]:
    present = {activity_name(function) for function in activities}
    missing = [function for name, function in registration.compensations.items() if name not in present]
    for function in missing:
        if isinstance(function, _Unbound):
            raise function.error
    return missing


def _seconds(blame: object, setting: str, value: object) -> float | None:
    if value is None:
        return None
    try:
        return duration(f"{value.total_seconds():f}s" if isinstance(value, timedelta) else value)
    except ValueError:
        raise _wrong(blame, f'{setting} must be a positive timedelta, or a text such as "15m" or "7d"') from None


def _rules(workflow_class: type, declared: RunDeclaration) -> Rules:
    if declared.on_failure not in ("escalate", "rollback"):
        raise _wrong(workflow_class, f'on_failure must be "escalate" or "rollback", not {declared.on_failure!r}')
    if type(declared.max_retries) is not int or declared.max_retries < 0:
        raise _wrong(workflow_class, "max_retries must be a whole number, 0 or more")
    hook = declarations.hook_of(workflow_class)
    if hook and (inspect.iscoroutinefunction(method := getattr(workflow_class, hook)) or len(_signature(method)) != 1):
        raise _wrong(workflow_class, f"its @on_revert method {hook} must not be async, and takes one list of Calls")
    raises = declared.raises if isinstance(declared.raises, list | tuple | set | frozenset) else [declared.raises]
    return Rules(
        on_failure=declared.on_failure,
        max_retries=declared.max_retries,
        raises=sorted({name for error in raises for name in _error_names(workflow_class, error)}),
        hold_timeout=_seconds(workflow_class, "hold_timeout", declared.hold_timeout),
        undo_window=_seconds(workflow_class, "undo_window", declared.undo_window or ""),
        hook=hook,
    )


def _error_names(blame: object, error: object) -> list[str]:
    """An error reaches a workflow as the name of its class, so the names of the subclasses count too."""
    if isinstance(error, str):
        return [error]
    if not (isinstance(error, type) and issubclass(error, BaseException)):
        raise _wrong(blame, f"raises takes exception classes or their names, not {error!r}")
    if error in (Exception, BaseException):
        return [error.__name__]
    return [error.__name__, *(name for subclass in error.__subclasses__() for name in _error_names(blame, subclass))]
