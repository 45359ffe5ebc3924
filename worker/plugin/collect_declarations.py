"""Gathering the declarations that a worker starts with."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

from temporalio.converter import PayloadConverter

from takeback.contract.errors import TakebackError
from takeback.contract.plugin import declarations
from takeback.contract.plugin.declarations import Approve, StepDeclaration, journaled
from takeback.contract.plugin.declared_steps import DeclaredStep, DeclaredSteps, RecoverableOptions
from takeback.interceptors.frameworks import FRAMEWORKS
from takeback.worker.plugin.declaration_checks import (
    Function,
    bad_declaration,
    hints_of,
    parameters_of,
    rules_of,
    tool_of,
)
from takeback.worker.plugin.tool_names import names_as_tools
from takeback.workflows.sdk.internals import activity_name, run_method, workflow_name


class Registration:
    """The checked declarations of one worker.

    A worker's own declarations must be right. Others in the process count if they are, for other workers' steps.
    """

    def __init__(
        self,
        workflows: Sequence[type],
        activities: Sequence[Function],
        plugins: Iterable[object],
        by_name: Mapping[str, StepDeclaration],
        converter: PayloadConverter,
    ) -> None:
        self._converter = converter
        self.declared_steps = DeclaredSteps()
        self.rules: dict[str, RecoverableOptions] = {}
        self.compensations: dict[str, Function] = {}
        """Those that this worker must be able to run."""
        self.approve: dict[str, Approve] = {}
        """The `approve=` of each step that has one, by the keys of `DeclaredSteps.tools`."""
        self._functions: dict[str, Any] = {}
        self._hints: dict[str, Mapping[str, Any]] = {}
        plugins = list(plugins)

        runs_tools = any(framework.carries_tools(plugin) for framework in FRAMEWORKS for plugin in plugins)
        self._register_imported(runs_tools)
        own = {name: function for function in activities if (name := activity_name(function))}
        for framework in FRAMEWORKS:
            for plugin in plugins:
                own.update(framework.functions_of(plugin))
                self.declared_steps.unseen += framework.unseen_in(plugin)
        for name, function in own.items():
            self._register(f"activity:{name}", function, declarations.step_of(function), own=True)
        for workflow_class in workflows:
            self._register_workflow(workflow_class, own=True)
        for name, declaration in by_name.items():
            self._register_by_name(name, declaration)
        declared = (key.removeprefix("activity:") for key in self.declared_steps.tools if key.startswith("activity:"))
        # A model knows an activity by the name of its function.
        functions = (getattr(function, "__name__", name) for name, function in own.items())
        self.declared_steps.activities = sorted({*own, *declared, *functions})

    def hints(self, key: str) -> Mapping[str, Any]:
        """The types of a step's parameters and result."""
        if key not in self._hints:
            self._hints[key] = hints_of(self._functions.get(key))
        return self._hints[key]

    def is_function_of(self, key: str, function: Function) -> bool:
        known = self._functions.get(key)
        return known is not None and inspect.unwrap(known) is inspect.unwrap(function)

    def _register_imported(self, runs_tools: bool) -> None:
        found: dict[str, list[Any]] = {}
        functions = []
        for target in declarations.everything_marked():
            if isinstance(target, type):
                with suppress(TakebackError):
                    self._register_workflow(target, own=False)
            elif name := activity_name(target):
                found.setdefault(f"activity:{name}", []).append(target)
            elif runs_tools:
                functions.append(target)
        for name, function in names_as_tools(functions):
            found.setdefault(f"function:{name}", []).append(function)
        for key, targets in found.items():
            # Of two functions with one name, nothing tells which a call means. Undeclared is the safe reading.
            # A script that imports itself has each function twice, so the functions in declarations go by name.
            declared = list(filter(None, map(declarations.step_of, targets)))
            if len(set(map(_comparable, declared))) > 1:
                if any(each.approve for each in declared):
                    self.approve[key] = True
                continue
            if key.startswith("function:"):
                self._register(key, targets[-1], declarations.step_of(targets[-1]), own=True)
            else:
                with suppress(TakebackError):
                    self._register(key, targets[-1], declarations.step_of(targets[-1]), own=False)

    def _register_workflow(self, workflow_class: type, own: bool) -> None:
        name, run = workflow_name(workflow_class), declarations.run_of(workflow_class)
        step = declarations.step_of(workflow_class)
        if name is None:
            if run or step:
                raise bad_declaration(workflow_class, "it must be a @workflow.defn with a name, not a dynamic one")
            return
        if step and step.undo is journaled:
            why = "takeback.journaled is for activities and tools. Make it @recoverable, and declare its own steps"
            raise bad_declaration(workflow_class, why)
        method = run_method(workflow_class)
        self._register(f"workflow:{name}", method, step, own, blame=workflow_class)
        if run and step is None:
            self.declared_steps.tools[f"workflow:{name}"] = DeclaredStep("run", params=parameters_of(method))
        if run and own:
            self.rules[name] = rules_of(workflow_class, run)

    def _register_by_name(self, name: str, declaration: object) -> None:
        if not isinstance(declaration, StepDeclaration):
            raise bad_declaration(name, "its entry in tools= must be reversible(...), irreversible() or read_only()")
        keys = [key for key in self._functions if key.partition(":")[2] == name]
        for key in [*keys, f":{name}"]:
            self._register(key, self._functions.get(key), declaration, own=True, blame=name)

    def _register(
        self, key: str, function: Any, declared: StepDeclaration | None, own: bool, blame: object = None
    ) -> None:
        blame = blame or function
        self._functions[key] = function
        self.approve.pop(key, None)
        if declared is None:
            self.declared_steps.tools.pop(key, None)
            return
        tool = self.declared_steps.tools[key] = tool_of(blame, function, declared, self._converter)
        if tool.approve:
            self.approve[key] = declared.approve
        if tool.undo and own:
            self.compensations[tool.undo.activity] = _bound(blame, declared.undo, function)


def _comparable(declared: StepDeclaration) -> tuple[StepDeclaration, object]:
    approve = getattr(declared.approve, "__code__", None) or repr(declared.approve)
    return replace(declared, undo=activity_name(declared.undo) or declared.undo is journaled, approve=False), approve


def _bound(blame: object, undo: Function, step: Any) -> Function:
    """The compensation as it is to be called. One that is a method runs on the same object as its step."""
    if next(iter(inspect.signature(undo).parameters), None) != "self":
        return undo
    method = getattr(getattr(step, "__self__", None), undo.__name__, None)
    return method if activity_name(method) == activity_name(undo) else _Unbound(blame, undo)  # type: ignore[return-value]


class _Unbound:
    """Stands for a compensation that is a method of another object than the step's.

    The worker must have been given it.
    """

    def __init__(self, blame: object, undo: Function) -> None:
        self.error = bad_declaration(
            blame, f"its compensation {undo.__qualname__} is a method of another object. Add it to activities="
        )


def check_journaled(registration: Registration, activities: Sequence[Function], executor: object) -> None:
    """Raise if an activity that is declared with `takeback.journaled` would run where nothing is journaled."""
    for function in activities if executor and not isinstance(executor, ThreadPoolExecutor) else ():
        step = registration.declared_steps.tool("activity", activity_name(function) or "")
        if step.is_journaled and not inspect.iscoroutinefunction(function):
            why = "it would run in a process pool, where nothing is journaled. Use threads, or give it a compensation"
            raise bad_declaration(function, why)


def missing_compensations(registration: Registration, activities: Sequence[Function]) -> list[Function]:
    present = {activity_name(function) for function in activities}
    missing = [function for name, function in registration.compensations.items() if name not in present]
    for function in missing:
        if isinstance(function, _Unbound):
            raise function.error
    return missing
