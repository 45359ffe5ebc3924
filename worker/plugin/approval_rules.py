"""Tells which calls need approval, by the `approve=` that this worker knows, and lets none run without it."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from temporalio import activity
from temporalio.converter import PayloadConverter
from temporalio.exceptions import ApplicationError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.declarations import Call
from takeback.contract.plugin.step_log import Stored
from takeback.interceptors import frameworks
from takeback.interceptors.activity import current_step
from takeback.interceptors.frameworks.base import StepCall
from takeback.interceptors.steps.labels import keyed, label_of, named
from takeback.worker.plugin.collect_declarations import Registration
from takeback.workflows.sdk.payloads import deserialize_leniently, from_json, serialize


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

    def _key_of(self, declared_on: str, name: str) -> str | None:
        return next((key for key in (f"{declared_on}:{name}", f":{name}") if key in self._registration.approve), None)

    def _applies(self, key: str, call: Call, args: Mapping[str, Stored]) -> bool:
        approve, hints = self._registration.approve[key], self._registration.hints(key)
        if not callable(approve):
            return True
        try:
            typed = {name: deserialize_leniently(arg, hints.get(name), self._converter) for name, arg in args.items()}
            return bool(approve(replace(call, args=typed)))
        except Exception:
            logging.getLogger(__name__).exception("The approve= of %s has raised, so a person must decide.", call.name)
            return True


class ApprovalGuard(ActivityInboundInterceptor):
    """Refuses a call that needs approval, and that no run has cleared.

    A run goes by the declarations that its own worker had when it began, which may lack this one. It takes the refusal
    as word of it, and asks. Any other workflow gets the error.
    """

    def __init__(self, next: ActivityInboundInterceptor, rules: ApprovalRules) -> None:
        super().__init__(next)
        self._rules = rules

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        step = current.step if (current := current_step()) else {}
        if not (step.get("cleared") or "undoes" in step):
            info = activity.info()
            for call in frameworks.calls_in(info.activity_type, input.args):
                if self._rules.demands_approval(call, step.get("key", "")):
                    how = "" if step else " Only a @recoverable workflow that began with the plugin can ask for it."
                    message = f"{call.name} was not run, because it needs a person's approval.{how}"
                    raise ApplicationError(message, info.attempt, type=names.NEEDS_APPROVAL, non_retryable=True)
        return await self.next.execute_activity(input)
