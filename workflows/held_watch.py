"""The workflow that looks in on a step whose mail is held, or whose compensation is owed.

A workflow that is terminated runs no more code, so something outside it has to notice.
"""

import hashlib
import math
from datetime import datetime
from typing import NoReturn

from temporalio import workflow
from temporalio.common import VersioningBehavior

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.plugin.carryover import CarryoverPayload
from takeback.contract.plugin.finishing import stranded_run
from takeback.workflows.sdk import local_activities
from takeback.workflows.sdk.waiting import now

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 600.0
_LONGEST_SLEEP = 12 * 3600.0
"""Less than any namespace's retention, so that the history which it last saw is still there."""
_CHECKS_BEFORE_STRANDED = 3
"""A worker that is only busy also fails to answer."""


@workflow.defn(name=names.HELD_WORKFLOW, sandboxed=False)
class HeldWatchWorkflow:
    @workflow.run
    async def run(self, watched: Json) -> None:
        local_activities.choose_local_or_regular()
        pause, stranded = _FIRST_PAUSE, 0
        while not workflow.info().is_continue_as_new_suggested():
            left = datetime.fromisoformat(watched["due"]).timestamp() - workflow.time() if watched["due"] else 0
            await workflow.sleep(min(max(left, 0) + pause, _LONGEST_SLEEP))
            pause = _FIRST_PAUSE if left > 0 else min(2 * pause, _LONGEST_PAUSE)
            answer = await local_activities.poll_plugin_activity(
                names.CHECK_HELD_ACTIVITY, watched, math.inf, local_activities.UNTIL_DONE
            )
            stranded = stranded + 1 if answer["step"] == "stranded" else 0
            if answer["step"] == "done":
                return
            if stranded == _CHECKS_BEFORE_STRANDED:
                _tell_a_person(watched, answer)
            watched |= {name: answer[name] for name in ("holder", "due") if name in answer}
        workflow.continue_as_new(watched)


def _tell_a_person(watched: Json, answer: Json) -> NoReturn:
    """Go on as the keeper of a run that names the step, so that it is listed and notified like any other."""
    info = workflow.info()
    key = hashlib.sha256(info.run_id.encode()).hexdigest()[:32]
    run = stranded_run(info.workflow_id, key, watched["run"], watched["summary"], answer["why"], now())
    workflow.continue_as_new(
        args=[{"luggage": CarryoverPayload(packed=run.pack()).wire(), "channels": answer["channels"]}],
        workflow=names.KEEPER_WORKFLOW,
        memo={names.LABEL_MEMO: run.state.setup.label, names.ORIGIN_MEMO: info.run_id},
    )


@workflow.defn(name=names.HELD_WORKFLOW, sandboxed=False, versioning_behavior=VersioningBehavior.AUTO_UPGRADE)
class VersionedHeldWatchWorkflow(HeldWatchWorkflow):
    @workflow.run
    async def run(self, watched: Json) -> None:
        await super().run(watched)
