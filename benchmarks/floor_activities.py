"""What the floor's workflow shares with its worker. Each payload has about the size of the plugin's."""

import json
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.worker import StartActivityInput, WorkflowInboundInterceptor, WorkflowOutboundInterceptor

from takeback.activities.finished_runs import describe
from takeback.contract import names

_TIMEOUT = timedelta(seconds=10)
_ATTRIBUTES = [
    SearchAttributeKey.for_keyword(names.STATE_ATTRIBUTE).value_set("acted"),
    SearchAttributeKey.for_bool(names.NEEDS_PERSON_ATTRIBUTE).value_set(False),
]


@activity.defn
async def settings() -> str:
    return "s" * 750


@activity.defn
async def journal(text: str) -> str:
    await describe(activity.client(), names.keeper_id(activity.info().workflow_id or ""))
    return text


async def record_start() -> None:
    workflow.patched("floor")
    await workflow.execute_local_activity(settings, start_to_close_timeout=_TIMEOUT)
    workflow.upsert_memo({f"Key{number}": "value" * 3 for number in range(7)})
    workflow.upsert_search_attributes(_ATTRIBUTES)


async def record_end() -> None:
    await workflow.execute_local_activity(journal, "j" * 2800, start_to_close_timeout=_TIMEOUT)
    workflow.upsert_memo({"Key0": "finished", "Key7": "e" * 180})


class Stepping(WorkflowInboundInterceptor):
    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        super().init(_Steps(outbound))


class _Steps(WorkflowOutboundInterceptor):
    """Gives each step a key and a limit on its attempts, and stands between its result and the code."""

    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        key = Payload(data=json.dumps({"id": "a1", "key": "k" * 32, "launch": 1, "run": "r" * 32}).encode())
        inner = self.next.start_activity(
            replace(input, headers={"step": key}, retry_policy=RetryPolicy(maximum_attempts=3))
        )

        async def answer() -> Any:
            await workflow.wait_condition(inner.done)
            return inner.result()

        return workflow.ActivityHandle(answer())
