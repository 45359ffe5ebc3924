"""Drives one step of the user's code from its call to its answer: through the gate, and from stage to stage."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from takeback.contract.plugin import step_matching
from takeback.contract.plugin.step_log import StepRecord, TraceEntry
from takeback.contract.plugin.step_views import reused
from takeback.interceptors.code_context import drives_step
from takeback.interceptors.steps import delivery, journaling, launches, verdicts
from takeback.interceptors.steps.base import Step, StepAbandoned
from takeback.interceptors.steps.gate import GatedHost
from takeback.workflows.sdk.waiting import raise_if_evicted, until


def begin(step: Step, host: Callable[[], GatedHost[Step] | None]) -> None:
    """Start the step. With the gate open, the launch starts within the call, as it does with no plugin."""
    step.context.acted = True
    if ready := host():
        step.join(ready)
        if step.may_start() and not step.context.discarded and not ready.step_log.script:
            launches.start_anew(step, None)
    asyncio.create_task(_drive(step, host)).add_done_callback(partial(_settle, step))


def _settle(step: Step, driver: asyncio.Task[Any]) -> None:
    if step.joined:
        step.host.steps.pop(step, None)
    error = None if driver.cancelled() else driver.exception()
    if step.delivery.done():
        return
    if error:
        step.delivery.set_exception(error)
    else:
        step.delivery.cancel()


async def _drive(step: Step, host: Callable[[], GatedHost[Step] | None]) -> None:
    step.driver_started = True
    drives_step.set(True)
    if not step.joined:
        await until(host)
        step.join(host())  # type: ignore[arg-type]
    step.host.steps[step] = None
    try:
        if not step.entered:
            await step.wait(step.may_start)
            _enter(step)
        while not await _advance(step):
            pass
    except StepAbandoned:
        raise_if_evicted()
        if step.approval:
            step.approval.withdraw()
            journaling.report_end(step, "failed")
            step.host.step_raised(step.record, f"{step.record.tool} was not started.", True, "CancelledError")
        if step.entered and step.record.held and not step.context.discarded:
            step.host.withdraw(step.record, "The workflow no longer waits for the step.")
        delivery.deliver_cancel(step)


def _enter(step: Step) -> None:
    """Match the call with one of the earlier pass, if the code has started again. Otherwise start it."""
    host = step.host
    match = (
        step_matching.match(host.step_log, step.context.owner, step.call.name, step.args)
        if host.step_log.script
        else None
    )
    earlier = match.record if match else None
    step.matched_id = earlier.id if earlier else None
    is_new = match is None or match.verdict == "strays"
    if is_new and step.tool.effect != "read_only" and step_matching.left_its_path(host.step_log, step.context.owner):
        return _hold_unstarted(step, earlier)
    if match is None or earlier is None:
        return launches.start_anew(step, None)
    if match.verdict in ("again", "strays"):
        launches.start_anew(step, earlier)
    else:
        step.record = earlier
        step.entered = True
        host.trace(TraceEntry("call", earlier.id, earlier.owner))
        if match.verdict == "differs" and (earlier.result or earlier.error):
            message = (
                f"{earlier.tool} was already called as {earlier.id}, with other arguments, and that still stands. "
                "Force a retry to call it again, or take over and hand back to count it as done."
            )
            step_matching.keep_for_exact_call(host.step_log, earlier)
            host.escalate(step, message, safe=False)
        elif match.verdict == "differs":
            step.interrupted = True
        elif not match.retraced and not earlier.held:
            host.send_report(reused(earlier))
    host.reseed(step.record, earlier.seed, match.retraced)


def _hold_unstarted(step: Step, replacing: StepRecord | None) -> None:
    journaling.journal(step, replacing)
    journaling.report_end(step, "failed")
    step_matching.leave_path(step.host.step_log, step.context.owner)
    message = (
        f"{step.record.tool} was not started: the code has started again, and has taken another way than the one "
        "whose steps still stand. Force a retry to let it, or roll back further."
    )
    step.host.escalate(step, message, safe=False)


async def _advance(step: Step) -> bool:
    """Take the step one stage on, and return whether the code has its answer."""
    host, record = step.host, step.record
    if step.inner:
        await launches.await_end(step, step.inner)
        if step.abandoned or step.context.discarded:
            delivery.deliver_after_cancel(step)
            return True
    elif step.approval:
        await launches.await_approval(step, step.approval)
    elif record.held:
        await verdicts.await_verdict(step)
    else:
        await step.wait(
            lambda: host.admits(step.context) and step_matching.may_answer(host.step_log, step.matched_id or record.id)
        )
        has_no_answer = (step.interrupted or record.undone) and not step.raises_anyway
        if record.held:  # A person has ended its retries meanwhile.
            return False
        if record.undone and not step.raises_anyway and not host.winding_up:
            launches.start_anew(step, record)
        elif host.winding_up and has_no_answer:
            raise StepAbandoned
        elif step.interrupted and not step.result_is_wanted:
            await step.wait(lambda: step.result_is_wanted)
        elif step.interrupted and not (step.tool.safe or step.is_retried or not record.dispatched):
            step.interrupted = False
            host.escalate(step, f"{record.tool} was cut off, and its outcome is unknown.", safe=False)
        elif step.interrupted:
            launches.restart(step)
        else:
            delivery.deliver(step)
            return True
    return False
