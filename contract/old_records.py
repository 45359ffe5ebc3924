"""Releases up to 0.3 kept some facts only in labels. No other code reads a label to learn what happened."""

from takeback.contract.models import RunKind

_CONVERSATION = "Conversation with "


def kind_of_run(label: str, attached: bool, in_workflow: bool, has_agent: bool) -> RunKind:
    if attached:
        return "conversation" if label.startswith(_CONVERSATION) else "attached"
    return "workflow" if in_workflow else "agent" if has_agent else "command"
