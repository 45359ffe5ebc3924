"""Recovers from labels the facts that releases up to 0.3 kept only there.

No other code reads a label to learn what happened.
"""

from typing import TYPE_CHECKING

from takeback.contract import names
from takeback.contract.model.base import CheckpointOrigin, RunKind

if TYPE_CHECKING:
    from takeback.contract.model.journal import Action


def kind_of_run(label: str, attached: bool, in_workflow: bool, has_agent: bool) -> RunKind:
    if attached:
        return "conversation" if label.startswith("Conversation with ") else "attached"
    return "workflow" if in_workflow else "agent" if has_agent else "command"


def origin_of_checkpoint(id: str, label: str) -> CheckpointOrigin:
    if id == names.START_CHECKPOINT:
        return "start"
    return "prompt" if label.startswith("prompt:") else "message" if label == "message" else "request"


def complete_action(action: "Action", previous: "Action | None") -> None:
    """Give its `call` and `background` to an action that was recorded without them."""
    if action.call is not None:
        return
    action.background = "In the background: " in action.label
    if previous and action.kind == "sql" and (cause := action.label.partition(", by: ")[2]):
        is_part = cause in (previous.label, previous.label.partition(", by: ")[2])
    else:
        is_part = previous is not None and action.kind == "command" and previous.label.startswith("Files changed by ")
    if previous and is_part:
        action.call = previous.call_id
