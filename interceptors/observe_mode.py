"""Answers for a run that is not protected, and in observe mode notes what the plugin would have done.

It gives Temporal no command, so the history is the same as with no plugin.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import is_cancelled_exception

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.model.journal import EffectRef
from takeback.contract.model.reports import Began, Ended, WorkflowEnded
from takeback.contract.model.state import Setup
from takeback.contract.plugin.declared_steps import READ_ONLY, DeclaredStep, DeclaredSteps, Mode, RecoverableOptions
from takeback.contract.run import Run
from takeback.contract.text import clean
from takeback.contract.views.status import events_page, status_of
from takeback.interceptors import frameworks
from takeback.interceptors.frameworks.base import Framework, StepCall
from takeback.interceptors.steps import failures, retries
from takeback.interceptors.steps.labels import keyed, label_of, named
from takeback.workflows.messages.inbox import decode
from takeback.workflows.sdk.internals import set_raw_query_handler
from takeback.workflows.sdk.waiting import now

FINDINGS_KEPT = 100
WHY_UNPROTECTED = {
    "on": "This run is unprotected: it started without RecoveryPlugin, or while that was off or observing.",
    "observe": 'This run is unprotected: RecoveryPlugin is in mode="observe", and only reports what it would do.',
    "off": 'This run is unprotected: RecoveryPlugin is in mode="off".',
}


class StepObserver:
    def __init__(self, mode: Mode, rules: RecoverableOptions, declared_steps: DeclaredSteps) -> None:
        info = workflow.info()
        self._mode = mode
        self._rules = rules
        self._declared_steps = declared_steps
        self._run = Run.start(Setup(run_id=info.workflow_id, key="", label=info.workflow_type, in_workflow=True), now())
        self._run.state.agent = "running"
        self._run.state.notice(WHY_UNPROTECTED[mode])
        self._observed: dict[str, list[str]] = {
            "undeclared": [],
            "unprotected": list(declared_steps.unseen),
            "wouldBound": [],
            "wouldHold": [],
            "wouldUndo": [],
            "wouldLeave": [],
        }
        state = self._run.state
        set_raw_query_handler(names.STATUS_QUERY, lambda *_: self._status())
        set_raw_query_handler(names.STATE_QUERY, lambda *_: state.wire())
        set_raw_query_handler(names.EVENTS_QUERY, lambda *query: events_page(state, decode(query)))

    def _status(self) -> Json:
        found = self._observed
        return {
            **status_of(self._run, workflow.info().workflow_id),
            "protected": False,
            "mode": self._mode,
            "can": [],
            "undoUntil": None,
            "needsPerson": False,
            "undeclared": found["undeclared"],
            "unprotected": found["unprotected"],
            "observed": {name: found[name] for name in found if name.startswith("would")},
        }

    def _observe(self, kind: str, text: str, template: str) -> None:
        found = self._observed[kind]
        if (text := clean(text)) not in found and len(found) < FINDINGS_KEPT:
            found.append(text)
            workflow.logger.warning("takeback observes: %s", template.format(text))

    def watch_activity(
        self, name: str, args: Sequence[Any], policy: RetryPolicy | None, handle: "asyncio.Future[Any]"
    ) -> None:
        if self._mode != "observe":
            return
        framework, call = frameworks.read(name, args)
        for part in framework.split(name, args) or [args]:
            call = frameworks.read(name, part)[1]
            tool = self._watch(call, "activity", handle)
            self._watch_policy(call, tool, policy, framework)
        for unseen in (
            name for name, seen in framework.tools_offered(args, self._declared_steps.activities).items() if not seen
        ):
            self._observe("unprotected", unseen, "{} runs in workflow code, where the journal cannot see it")

    def watch_child(
        self, name: str, args: Sequence[Any], policy: RetryPolicy | None, handle: "asyncio.Future[Any]"
    ) -> None:
        if self._mode == "observe":
            framework, call = frameworks.read(name, args)
            call = StepCall(name, args, "workflow") if framework is frameworks.PLAIN else call
            tool = self._watch(call, "child", handle)
            if policy:  # With none, a workflow is not retried.
                self._watch_policy(call, tool, policy, framework)

    def _watch_policy(
        self, call: StepCall, tool: DeclaredStep, policy: RetryPolicy | None, framework: Framework
    ) -> None:
        if not retries.keeps_policy(policy, tool, self._rules, framework):
            bound = f"{call.name}: {retries.limit_for(tool.safe)}"
            self._observe("wouldBound", bound, "attempts are unlimited, and would be bounded ({})")

    def _watch(self, call: StepCall, kind: str, handle: "asyncio.Future[Any]") -> DeclaredStep:
        tool = self._declared_steps.tool(call.declared_on, call.name) if call.role == "tool" else READ_ONLY
        if tool.effect == "undeclared":
            self._observe("undeclared", call.name, "{} is not declared, and would count as irreversible")
        id = f"a{self._run.state.journal.next_position + 1}"
        empty = tool.effect == "read_only"
        label = label_of(tool, call.name, named(tool, keyed(call)))
        reversible = tool.effect in ("reversible", "run")
        self._run.report(Began(id=id, label=label, kind=kind, reversible=reversible, empty=empty), now())

        def ended(done: "asyncio.Future[Any]") -> None:
            error = asyncio.CancelledError() if done.cancelled() else done.exception()
            effect = None if empty else EffectRef(ref=id, summary="reversible" if reversible else "irreversible")
            self._run.report(Ended(id=id, outcome="failed" if error else "ok", effect=effect, empty=empty), now())
            escalates = self._rules.on_failure == "escalate" and error and not is_cancelled_exception(error)
            if escalates and isinstance(error, Exception) and not failures.is_named(error, self._rules.raises):
                self._observe(
                    "wouldHold", f"{id} {call.name}: {failures.message_of(error)}", "a failure would be held ({})"
                )

        handle.add_done_callback(ended)
        return tool

    def ended(self, error: BaseException | None) -> None:
        cancelled = error is not None and workflow.cancellation_reason() is not None
        rules = self._rules
        would_roll_back = error and not rules.raises_failures and (cancelled or rules.on_failure == "rollback")
        if self._mode == "observe" and would_roll_back:
            for action in reversed(self._run.state.journal.actions):
                if action.in_effect and action.reversible:
                    self._observe("wouldUndo", f"{action.id} {action.label}", "{} would be undone")
                elif action.in_effect:
                    self._observe("wouldLeave", f"{action.id} {action.label}", "{} could not be undone")
        failure = error and f"The workflow failed: {failures.message_of(error)}"
        self._run.report(WorkflowEnded(failure=failure, error=error and failures.type_of(error)), now())
