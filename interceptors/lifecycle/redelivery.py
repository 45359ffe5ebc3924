"""Delivering the signals and updates of an earlier pass again, each where and when it came then."""

import asyncio
from collections.abc import Callable

from temporalio import workflow

from takeback.contract.plugin import step_matching
from takeback.contract.plugin.step_log import HandlerMessage, TraceEntry
from takeback.interceptors.lifecycle.host import LiveHost
from takeback.workflows.sdk.waiting import until, yield_to_others

_MARGIN = 0.1
"""So that a timer of the code's that ended a wait then, ends it first again."""


async def deliver_again(host: LiveHost, deliver: Callable[[HandlerMessage], "asyncio.Task[None]"]) -> None:
    step_log = host.step_log

    def is_idle() -> bool:
        return not host.in_flight(lambda step: step.kind != "child")

    while True:
        await until(
            lambda: (
                step_log.script
                and host.is_open
                and step_matching.next_message(step_log)
                and (step_log.script[0].kind == "message" or is_idle())
            )
        )
        if not await _stays_first(host, step_log.script[0]):
            continue
        if mark := step_matching.next_message(step_log):
            step_log.script.remove(mark)
            host.trace(TraceEntry("message", owner=mark.owner, waited=mark.waited))
            deliver(step_log.messages[mark.owner])
            await yield_to_others()


async def _stays_first(host: LiveHost, first: TraceEntry) -> bool:
    """Whether the code has had its time. If it makes no call that comes first, it may be waiting for the message."""
    step_log = host.step_log

    def has_moved() -> bool:
        return not step_log.script or step_log.script[0] is not first

    if first.waited and await until(has_moved, first.waited + _MARGIN):
        return False
    if first.kind == "message" and not first.waited:
        return True
    before = len(step_log.trace)
    for _ in range(3):
        await yield_to_others()
    return host.is_open and not has_moved() and (first.kind == "message" or len(step_log.trace) == before)


async def note_timers(host: LiveHost) -> None:
    """No interceptor sees a timer. But a task that brings an idle workflow no message and no request was for one."""
    seen = workflow.time()
    while True:
        await until(lambda seen=seen: not host.steps and workflow.time() != seen)  # type: ignore[misc]
        seen = workflow.time()
        if host.is_open:
            host.woken_at = seen
