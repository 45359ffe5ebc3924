"""Which conversation's calls have made an action, where several may share a run."""

from contextlib import suppress

from takeback.effects.changeset import Changeset
from takeback.effects.open_calls import Hooked, OpenCall
from takeback.store.process_id import pid_of
from takeback.store.recorder import Head, Transaction


def of(head: Head, changeset: Changeset | None = None) -> dict[str, object]:
    """Whose the present changes are, as the fields of `contract.reports.Attributed`."""
    if head.hooked is None:
        return {}
    state = Hooked.of(head)
    calls = state.writers_of(changeset) if changeset and changeset.changes else state.calls
    conversations = sorted({each for call in calls if (each := _conversation_of(call, head))})
    return {"conversations": conversations, "background": bool(state.background) and not state.calls}


def attribute(log: Transaction, changeset: Changeset | None = None) -> None:
    """For the action that the log has just begun, joined or ended."""
    if fields := of(log.head, changeset):
        log.attribute(**fields)


def attribute_to_this_process(log: Transaction) -> None:
    """For an effect that this very process makes."""
    if own := own_conversation(log.head):
        log.attribute(conversations=[own])


def own_conversation(head: Head) -> str | None:
    """That of the agent which has started this process, if the agent has only one."""
    if head.hooked is None:
        return None
    import psutil

    with suppress(psutil.Error):
        live = Hooked.of(head).live
        for parent in psutil.Process().parents():
            if found := [conversation for conversation, agent in live.items() if pid_of(agent) == parent.pid]:
                return None if found[1:] else found[0]
    return None


def _conversation_of(call: OpenCall, head: Head) -> str | None:
    is_of_mcp_server = call.conversation == call.agent
    return own_conversation(head) if is_of_mcp_server else call.conversation
