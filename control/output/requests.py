"""The words for who asked a run for what."""

from takeback.contract.json_type import Json
from takeback.contract.text import some
from takeback.control.output.screen import Segment

_VERBS = {
    "undo": "asked for an undo",
    "rollback": "asked for a rollback",
    "redo": "asked for a redo",
    "retry": "retried",
    "takeover": "took over",
    "hand-back": "handed back",
    "resume": "resumed",
    "approve": "approved",
    "reject": "rejected",
    "checkpoint": "set a checkpoint",
    "cancel": "cancelled",
    "close": "closed the run",
}


def request_in_words(request: Json) -> list[Segment]:
    """Describe a request, such as `dana took over (reason: wrong branch)`."""
    who = "the agent" if request["actor"] == "agent" else request["by"] or "someone"
    what = _message_in_words(request) if request["command"] == "message" else _VERBS[request["command"]]
    what = " ".join(filter(None, (what, some(request.get("actions", ()), 8))))
    forced = ", with force" if request["forced"] else ""
    why = f" (reason: {request['reason']})" if request["reason"] else ""
    return [(who, "bold"), f" {what}{forced}{why}"]


def _message_in_words(request: Json) -> str:
    if not request["text"]:
        return f"switched auto-run {'on' if request['autoRun'] else 'off'}"
    return f"{'answered' if request['question'] else 'wrote'}: {request['text']}"


def found_undo_command(undo: Json, run_flag: str) -> str:
    """The command line of the undo that restores a found database."""
    actions = "".join(f" --action {each}" for each in undo.get("action", ()))
    return f"undo --kind {undo['kind']} --force{actions}{run_flag}"
