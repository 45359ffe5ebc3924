"""Stop, freeze, release and restart a launch, from a worker.

This needs nothing from the supervisor, which may be dead.
"""

import signal
from contextlib import suppress
from dataclasses import replace
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.effects.tracking import conversation, overlapping_runs
from takeback.effects.tracking.workspace import Workspace
from takeback.store.policy_files import load_worker_settings
from takeback.store.runs import restore_markers
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.system.polling import wait_until
from takeback.store.system.process_id import is_alive
from takeback.supervision.process.agent_launch import save_plan
from takeback.supervision.process.launch import (
    Ending,
    Wiring,
    has_lapsed,
    hold_workspace,
    is_lost,
    note_alive,
    record_end,
    start_supervisor,
    start_writing,
)
from takeback.supervision.process.process_tree import ProcessTree

SUPERVISOR_TIMEOUT = 10.0
CALLS_IN_FLIGHT = 5.0
"""How long an agent's open calls get to end by themselves, before a takeover or a revert."""


def stop(run: StoredRun, launch: int = 0, gently: bool = False) -> None:
    """End the command and everything it started, and record what it did until then.

    No launch up to `launch` can be started afterwards, by an attempt that Temporal had given up on.
    """
    if run.attached:
        return
    state = run.log.state()
    was_alive = is_alive(state.process)
    # On a full disk this cannot be written. The command, which may be what fills it, is ended regardless.
    with suppress(OSError), run.log.transaction() as log:
        state = log.state
        state.stopping = (
            state.stopping or state.phase == "claimed" or (state.phase == "running" and is_alive(state.process))
        )
        state.launch = max(state.launch, launch)
    if gently:
        _let_calls_end(run)
    # A frozen command is not woken to say goodbye: it would act on what a person has changed since.
    ProcessTree(run.key, state).end(signal.SIGKILL if state.gate == "held" else signal.SIGTERM)
    if was_alive:
        note_alive(run)
    if state.phase == "running":
        _let_supervisor_record(run)
    with run.log.transaction() as log:
        record_end(Workspace(run), log, Ending("stopped"))


def _let_calls_end(run: StoredRun) -> None:
    """Wait a while for the agent's open calls to end. The hook lets no new one start."""

    def have_ended() -> bool:
        state = run.log.state()
        return not (state.action and is_alive(state.process))

    wait_until(have_ended, CALLS_IN_FLIGHT)


def _let_supervisor_record(run: StoredRun) -> None:
    """Wait a while for the supervisor to record the end, since only it knows the exit status."""

    def is_done() -> bool:
        state = run.log.state()
        return state.phase == "ended" or not is_alive(state.supervisor)

    wait_until(is_done, SUPERVISOR_TIMEOUT, 0.01)


def freeze(run: StoredRun) -> bool:
    """Freeze the launch for a takeover, and return whether a live command is being held.

    From here to `release`, changes are the person's.
    """
    workspace = Workspace(run)
    adopt(run)
    state = run.log.state()
    if state.phase == "running" and not is_alive(state.process):
        _let_supervisor_record(run)
    # The lock is taken first: a `takeback checkpoint` that was frozen while holding it would block for good.
    with run.log.transaction() as log:
        state = log.state
        if state.gate != "open":
            return state.phase != "ended"
        tree = ProcessTree(run.key, state)
        try:
            if run.attached:
                workspace.catch_up(log)
            else:
                tree.freeze()
            workspace.record_changes(log, keep_counting=conversation.counts_in_takeover(workspace, state))
            state.gate = "held"
            log.commit()
        except (OSError, TakebackError):
            tree.thaw()
            raise
        if state.phase == "running":
            overlapping_runs.resume_counting_elsewhere(workspace, state)
        run.lock("launch").release()
        return state.phase != "ended"


def release(run: StoredRun) -> None:
    with run.log.transaction() as log:
        state = log.state
        if state.gate == "held":
            if run.attached:
                _catch_up_if_free(run, log)  # While it is still held, so that these changes are in doubt.
            state.gate = "open"
            if run.attached:
                _catch_up_if_free(run, log)
            elif state.phase == "running":
                start_writing(run, log, f"{run.spec.label} (after the takeover)")
    if not run.attached:
        ProcessTree(run.key, state).thaw()


def _catch_up_if_free(run: StoredRun, log: LogTransaction) -> None:
    with suppress(TakebackError):  # If another run is writing, it starts this one when it is done.
        Workspace(run).catch_up(log)


def launch_again(run: StoredRun, launch: int, plan: dict[str, Any] | None = None) -> None:
    """Start a new launch, once the old process tree is known to be dead."""
    if run.log.state().launch < launch:
        stop(run)
        if restore_markers.is_marked(run.folder):
            _decline(run, launch, Ending.before_start(restore_markers.NOT_STARTED))
            return restore_markers.clear(run.folder)
        if plan:
            save_plan(run, launch, {**plan, "refusal": _why_not_allowed(plan)})
        start_supervisor(run, launch, Wiring())


def abandon(run: StoredRun, launch: int) -> None:
    """Make sure that a launch which has not started never does.

    Its order may have been lost while the machine was away.
    """
    if run.log.state().launch < launch:
        stop(run)
        ending = Ending.before_start("The run's machine was away when it was to start.")
        _decline(run, launch, replace(ending, trouble={"kind": "lost"}))


def _decline(run: StoredRun, launch: int, ending: Ending) -> None:
    with run.log.transaction() as log:
        log.state.launch = launch
        log.state.phase = "claimed"
        log.state.stopping = False
        record_end(Workspace(run), log, ending)


def _why_not_allowed(plan: dict[str, Any]) -> str | None:
    provider = plan["target"]["provider"]
    try:
        if not (provider and plan["takes_over"]) or load_worker_settings().add_on_models:
            return None
    except TakebackError as error:
        return f"{provider} was passed over, because this worker's settings cannot be read. {error.reason}"
    return f"This worker lets no add-on model take over, so {provider} was passed over ([worker] add_on_models)."


def adopt(run: StoredRun) -> None:
    """Stand in for a supervisor that has died. Once its command is gone too, nobody else will report."""
    state = run.log.state()
    if has_lapsed(run, state):
        ProcessTree(run.key, state).end(signal.SIGKILL)
    if state.phase == "ended" or is_alive(state.supervisor):
        return
    if run.spec.job:
        _end_orphaned_agent(run, state)
    elif is_alive(state.process or _name_command(run)):
        return note_alive(run)
    with run.log.transaction() as log:
        if not is_lost(log.state):
            return
        if log.state.phase == "claimed":
            ending = Ending.before_start("The supervisor ended before it started the command.")
        else:
            message = "The command's supervisor was lost, so how the command ended is unknown."
            ending = Ending("failed", None, message, leftovers=ProcessTree(run.key, log.state).names())
        if run.spec.job:
            ending = replace(ending, message="The agent's supervisor was lost, and the agent with it.")
        if run.spec.job or ending.dispatched:
            ending = replace(ending, trouble={"kind": "lost"})
        record_end(Workspace(run), log, ending)


def _name_command(run: StoredRun) -> str | None:
    """Find and record the command's process. The supervisor may have died between starting it and recording that."""
    with run.log.transaction() as log:
        state = log.state
        if state.phase == "running" and is_lost(state) and (command := ProcessTree(run.key, state).unnamed_command()):
            state.process = command
            with suppress(TakebackError):  # Another run has begun there since. This one must still be stoppable.
                hold_workspace(run, log)
        return state.process


def _end_orphaned_agent(run: StoredRun, state: LogState) -> None:
    """End an agent whose supervisor has died, since nobody answers its hooks any more."""
    tree = ProcessTree(run.key, state)
    if tree.members():
        with suppress(TakebackError):  # What survives is named, and no launch starts beside it.
            tree.end(signal.SIGKILL if state.gate == "held" else signal.SIGTERM)
        note_alive(run)
