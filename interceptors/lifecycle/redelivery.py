"""Delivers the signals and updates of an earlier pass again, and fires its elapsed timers, each in its place."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from temporalio import workflow

from takeback.contract.model.reports import Succeeded
from takeback.contract.plugin import rewinding, step_matching
from takeback.contract.plugin.step_log import HandlerMessage, TraceEntry
from takeback.interceptors.lifecycle.clock import CodeClock
from takeback.interceptors.lifecycle.host import LiveHost
from takeback.interceptors.lifecycle.timers import Timers
from takeback.workflows.sdk.waiting import end_workflow_task, until, yield_to_others

Deliver = Callable[[HandlerMessage], "asyncio.Task[None]"]

_EVENTS_PER_TASK = 50
"""Thousands of elapsed timers would take longer than a workflow task may."""
_MARGIN = 0.1
"""Seconds added to each wait, so that a timer that fired before a message fires before it again."""


def background_tasks(
    host: LiveHost, timers: Timers, clock: CodeClock, deliver: Deliver, has_returned: Callable[[], bool]
) -> list[Coroutine[Any, Any, None]]:
    if host.step_log.rules.began_before_0_4:
        return [_deliver_after_full_waits(host, deliver), _note_timers(host)]
    return [_follow_script(host, timers, clock, deliver, has_returned), _end_retry_at_dropped(host)]


async def _follow_script(
    host: LiveHost, timers: Timers, clock: CodeClock, deliver: Deliver, has_returned: Callable[[], bool]
) -> None:
    step_log = host.step_log

    def due_event() -> TraceEntry | None:
        """The next message or timer, unless a step is running again whose answer came before it."""
        event = step_matching.next_event(step_log) if step_log.script and host.is_open and not has_returned() else None
        if event and (running := {step.record.replaces for step in host.in_flight(lambda step: step.kind != "child")}):
            before = step_log.script[: step_log.script.index(event)]
            return None if any(entry.kind == "answer" and entry.ref in running for entry in before) else event
        return event

    given = 0
    while True:
        await until(due_event)
        event = due_event()
        assert event
        if event is not step_log.script[0] and not (await _comes_to_rest(host) and due_event() is event):
            continue
        if event.kind == "fired":
            timers.due[event.ref].fire()
        else:
            step_log.script.remove(event)
            step_matching.pass_time(step_log, event)
            message = step_log.messages[event.owner]
            if not event.retraced:
                message.checkpoint = host.state.journal.checkpoints_set
            host.trace(TraceEntry("message", owner=event.owner))
            deliver(message)
        given += 1
        await yield_to_others()
        if given % _EVENTS_PER_TASK == 0:
            await end_workflow_task()
            clock.carry_on()


async def _comes_to_rest(host: LiveHost) -> bool:
    """Let the code run, and return whether it has done nothing."""
    before = len(host.step_log.trace)
    for _ in range(3):
        await yield_to_others()
    return len(host.step_log.trace) == before


async def _end_retry_at_dropped(host: LiveHost) -> None:
    """End a retry whose code stops short of the failed step, where a dropped message had let it go on."""
    state, step_log = host.state, host.step_log

    def stops_short() -> bool:
        if state.state != "retrying" or not (state.failure and host.is_open) or host.steps:
            return False
        return not step_matching.next_event(step_log) and rewinding.follows_dropped(step_log, state.failure.step)

    while True:
        await until(stops_short)
        if await _comes_to_rest(host) and stops_short() and state.failure:
            host.send_report(Succeeded(step=state.failure.step))


async def _deliver_after_full_waits(host: LiveHost, deliver: Deliver) -> None:
    """The way of a run that release 0.3 began, whose timers run again in full."""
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


async def _note_timers(host: LiveHost) -> None:
    """Note when a timer wakes the workflow.

    No interceptor sees a timer. But a task that brings an idle workflow no message and no request was for one.
    """
    seen = workflow.time()
    while True:
        await until(lambda seen=seen: not host.steps and workflow.time() != seen)  # type: ignore[misc]
        seen = workflow.time()
        if host.is_open:
            host.woken_at = seen
