"""Decides which actions of a conversation are divided by the tracer's record: those whose calls were all traced.

Only shell commands can be. An action that any other call has a part in is judged by its times, as it is with no tracer.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from takeback.effects.agent_calls.open_calls import HookState, OpenCall
from takeback.effects.authorship.spans import TraceCursor
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.runs.trace_record import TraceRecord, TracerEvent

if TYPE_CHECKING:
    from takeback.effects.tracking.workspace import Workspace


def begin(workspace: "Workspace", log: LogTransaction, hooks: HookState, call: OpenCall) -> None:
    """Note that a call's command is about to start under a tracer.

    If nothing else of the agent's is at work, what has changed since the call was announced is the person's.
    """
    state = log.state
    call.traced_from = TraceRecord(workspace.run.folder).end()
    hooks.save(state)
    if hooks.calls == [call] and not hooks.background:
        state.watch, state.trace_cursor = "processes", None
        workspace.start_counting(log)
        if cursor := TraceCursor.of(state):  # Each earlier call had a tracer of its own.
            state.trace_cursor = replace(cursor, record=replace(cursor.record, tracers={})).stored()


def end_unless_all_traced(run: StoredRun, state: LogState, has_other_writer: bool) -> None:
    """Stop going by the record, unless that has all that the open calls have done."""
    if state.watch is None:
        return
    calls = HookState.of(state).calls
    places = [call.traced_from for call in calls if call.traced_from is not None]
    events = TraceRecord(run.folder).read(min(places), only=TracerEvent) if places else ()
    tracers = sum(isinstance(each, TracerEvent) and each.event == "began" for each in events)
    cursor = TraceCursor.of(state)
    is_in_step = cursor is not None and cursor.snapshot == state.snapshot
    if has_other_writer or not is_in_step or not 0 < len(calls) == len(places) <= tracers:
        state.watch = state.trace_cursor = None
