"""Tells which calls need approval, by the `approve=` that this worker knows, and lets none run without it."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.declarations import Call
from takeback.contract.plugin.declared_steps import UNDECLARED
from takeback.contract.plugin.step_log import Stored
from takeback.interceptors import frameworks
from takeback.interceptors.activity import current_step
from takeback.interceptors.frameworks.base import StepCall
from takeback.interceptors.steps.labels import keyed, label_of, named
from takeback.worker.plugin.collect_declarations import Registration
from takeback.worker.plugin.declaration_checks import Function
from takeback.worker.plugin.tool_names import names_as_tools
from takeback.worker.plugin.unapproved_calls import activity_check, applies, needs_approval, refusal
from takeback.workflows.sdk.payloads import deserialize_leniently, from_json, serialize

_CANNOT_ASK = "Only a @recoverable workflow that began with the plugin can ask for it."


class ApprovalRules:
    def __init__(self, registration: Registration, converter: PayloadConverter) -> None:
        self._registration = registration
        self._converter = converter

    @activity.defn(name=names.APPROVAL_ACTIVITY)
    async def needs_approval(self, question: Json) -> bool:
        """Answer a run that knows the step's `approve=` as a function. If this worker lacks it, a person decides."""
        call = Call(**question["call"])
        key = self._key_of(question["declaredOn"], call.name)
        return key is None or self._applies(key, call, {name: from_json(arg) for name, arg in call.args.items()})

    def demands_approval(self, call: StepCall, step_key: str) -> bool:
        key = self._key_of(call.declared_on, call.name)
        if key is None:
            return False
        tool = self._registration.declared_steps.tool(call.declared_on, call.name)
        given = named(tool, keyed(call))
        args = {**tool.defaults, **{name: serialize(arg, self._converter) for name, arg in given.items()}}
        return self._applies(key, Call(key=step_key, name=call.name, label=label_of(tool, call.name, given)), args)

    @property
    def are_known(self) -> bool:
        return bool(self._registration.approve)

    def covers(self, call: StepCall, function: Function) -> bool:
        """Whether the declaration that goes by the call's name speaks for this function."""
        is_its_own = self._registration.is_function_of(f"{call.declared_on}:{call.name}", function)
        return is_its_own or self._key_of(call.declared_on, call.name) is not None

    def is_new_tool_of(self, call: StepCall, function: Function) -> bool:
        """Whether the call is of a tool that has been made of this function since the worker started."""
        is_undeclared = self._registration.declared_steps.tool(call.declared_on, call.name) is UNDECLARED
        return call.declared_on == "function" and is_undeclared and (call.name, function) in names_as_tools([function])

    def _key_of(self, declared_on: str, name: str) -> str | None:
        return next((key for key in (f"{declared_on}:{name}", f":{name}") if key in self._registration.approve), None)

    def _applies(self, key: str, call: Call, args: Mapping[str, Stored]) -> bool:
        approve, hints = self._registration.approve[key], self._registration.hints(key)
        if not callable(approve):
            return True

        def on_typed(call: Call) -> object:
            typed = {name: deserialize_leniently(arg, hints.get(name), self._converter) for name, arg in args.items()}
            return approve(replace(call, args=typed))

        return applies(on_typed, call)


class ApprovalGuard(ActivityInboundInterceptor):
    """Refuses a call that needs approval, and that no run has cleared.

    A run goes by the declarations that its own worker had when it began, which may lack this one. It takes the refusal
    as word of it, and asks. Any other workflow gets the error.
    """

    def __init__(self, next: ActivityInboundInterceptor, rules: ApprovalRules) -> None:
        super().__init__(next)
        self._rules = rules

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if self._rules.are_known:
            self._check_by_name(input)
        refusals: list[ApplicationError] = []
        activity_check.set(partial(self._check_function, input, activity.info(), refusals))
        try:
            return await self.next.execute_activity(input)
        finally:
            if refusals:  # A framework may have turned it into words for the model.
                raise refusals[0]

    def _check_by_name(self, input: ExecuteActivityInput) -> None:
        step = current.step if (current := current_step()) else {}
        if not (step.get("cleared") or "undoes" in step):
            info = activity.info()
            for call in frameworks.calls_in(info.activity_type, input.args):
                if self._rules.demands_approval(call, step.get("key", "")):
                    raise refusal(call.name, "" if step else _CANNOT_ASK, info.attempt)

    def _check_function(
        self,
        input: ExecuteActivityInput,
        info: activity.Info,
        refusals: list[ApplicationError],
        function: Function,
        args: dict[str, Any],
    ) -> None:
        """Refuse a function with `approve=` that the activity calls, unless its name has already settled that."""
        step = current.step if (current := current_step()) else {}
        calls = frameworks.calls_in(info.activity_type, input.args)
        is_settled = step.get("approved") or "undoes" in step or any(self._rules.covers(c, function) for c in calls)
        if is_settled or not needs_approval(function, args, step.get("key", "")):
            return
        if not step:
            refusals.append(refusal(function.__name__, _CANNOT_ASK))
        elif len(calls) == 1 and not step.get("cleared") and self._rules.is_new_tool_of(calls[0], function):
            refusals.append(refusal(calls[0].name, "", info.attempt))
        else:  # The step may have done other things first, so its run must not start it again as if it had not begun.
            name = calls[0].name if calls else info.activity_type
            how = f"It was called within a step that does not ask. Declare {name} with approve=, in tools= if need be."
            refusals.append(refusal(function.__name__, how))
        raise refusals[-1]
