"""Attributes an action to the conversations whose calls made it, where several may share a run."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.effects.agent_calls.open_calls import HookState, OpenCall
from takeback.store.home import Home
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun, open_attached_runs
from takeback.store.system.process_id import pid_of

if TYPE_CHECKING:
    from takeback.effects.files.changeset import Changeset


def of(log_state: LogState, changeset: "Changeset | None" = None) -> dict[str, object]:
    """Return whose the present changes are, as the fields of the report `Attributed`."""
    if log_state.hooked is None:
        return {}
    state = HookState.of(log_state)
    calls = state.writers_of(changeset) if changeset and changeset.changes else state.calls
    conversations = sorted({each for call in calls if (each := _conversation_of(call, log_state))})
    return {"conversations": conversations, "background": bool(state.background) and not state.calls}


def attribute(log: LogTransaction, changeset: "Changeset | None" = None) -> None:
    """Record who made the action that the log has just begun, joined or ended."""
    if fields := of(log.state, changeset):
        log.attribute(**fields)


def attribute_to_this_process(log: LogTransaction) -> None:
    """Attribute an effect that this very process makes to the conversation that started it."""
    if own := own_conversation(log.state):
        log.attribute(conversations=[own])


def own_conversation(log_state: LogState) -> str | None:
    """Return the conversation of the agent that started this process, if the agent has only one."""
    if log_state.hooked is None:
        return None
    import psutil

    with suppress(psutil.Error):
        live = HookState.of(log_state).live
        for parent in psutil.Process().parents():
            if found := [conversation for conversation, agent in live.items() if pid_of(agent) == parent.pid]:
                return None if found[1:] else found[0]
    return None


def is_an_agents_process(home: Home) -> bool:
    """Whether an agent that takeback supervises, or has hooks in, has started this process."""
    import psutil

    with suppress(TakebackError, OSError):
        if (key := os.environ.get(names.LAUNCH_VARIABLE)) and StoredRun(home, key).spec.job:
            return True
    heads = (run.log.state() for run in open_attached_runs(home))
    # With no call open, it is a person who has typed the command at the agent's prompt.
    calls = (call for log_state in heads if log_state.hooked for call in HookState.of(log_state).calls)
    agents = {pid_of(call.agent) for call in calls if call.agent and call.outcome is None}
    with suppress(psutil.Error):
        return any(parent.pid in agents for parent in psutil.Process().parents())
    return False


def counts_databases(run: StoredRun, state: LogState) -> bool:
    """Whether what changes in databases now can be the run's."""
    is_conversation = state.hooked is not None and run.attached
    return not state.lent and (not is_conversation or HookState.of(state).may_reach_databases)


def _conversation_of(call: OpenCall, log_state: LogState) -> str | None:
    is_of_mcp_server = call.conversation == call.agent
    return own_conversation(log_state) if is_of_mcp_server else call.conversation
