"""Delivers the signals and updates of an earlier pass again, at the same places and after the same waits."""

import asyncio
from collections.abc import Callable

from temporalio import workflow

from takeback.contract.plugin import step_matching
from takeback.contract.plugin.step_log import HandlerMessage, TraceEntry
from takeback.interceptors.lifecycle.host import LiveHost
from takeback.workflows.sdk.waiting import until, yield_to_others

_MARGIN = 0.1
"""Seconds added to each wait, so that a timer that fired before a message fires before it again."""


async def deliver_again(host: LiveHost, deliver: Callable[[HandlerMessage], "asyncio.Task[None]"]) -> None:
    step_log = host.step_log

    def is_idle() -> bool:
        return not host.in_flight(lambda step: step.kind != "child")

    def is_message_due() -> bool:
        if not (step_log.script and host.is_open and step_matching.next_message(step_log)):
            return False
        return step_log.script[0].kind == "message" or is_idle()

    while True:
        await until(is_message_due)
        if not await _stays_first(host, step_log.script[0]):
            continue
        if entry := step_matching.next_message(step_log):
            step_log.script.remove(entry)
            host.trace(TraceEntry("message", owner=entry.owner, waited=entry.waited))
            deliver(step_log.messages[entry.owner])
            await yield_to_others()


async def _stays_first(host: LiveHost, first: TraceEntry) -> bool:
    """Give the code time to make the call that is expected next, and return whether it has not.

    It may then be waiting for the message.
    """
    step_log = host.step_log

    def has_advanced() -> bool:
        return not step_log.script or step_log.script[0] is not first

    if first.waited and await until(has_advanced, first.waited + _MARGIN):
        return False
    if first.kind == "message" and not first.waited:
        return True
    before = len(step_log.trace)
    for _ in range(3):
        await yield_to_others()
    return host.is_open and not has_advanced() and (first.kind == "message" or len(step_log.trace) == before)


async def note_timers(host: LiveHost) -> None:
    """Note when a timer wakes the workflow.

    No interceptor sees a timer. But a task that brings an idle workflow no message and no request was for one.
    """
    seen = workflow.time()
    while True:
        await until(lambda seen=seen: not host.steps and workflow.time() != seen)  # type: ignore[misc]
        seen = workflow.time()
        if host.is_open:
            host.woken_at = seen
