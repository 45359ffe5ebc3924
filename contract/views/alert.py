"""What a person is sent when a run needs them, or has failed and was rolled back."""

import shlex

from takeback.contract.event_ids import flag_naming
from takeback.contract.json_type import Json
from takeback.contract.text import some

_WAYS_ON = ("retry", "resume", "rollback", "takeover")


def headline_in(status: Json) -> str:
    return "needs a person" if status["needsPerson"] else "failed, and was rolled back"


def cause_in(status: Json) -> str:
    failure = status["failure"]
    stuck = some(item for item in status["openItems"] if not failure or item != "failure")
    if wait := _wait_for_person(status):
        return f"The agent asks: {wait['message']}" if wait["reason"] == "question" else str(wait["message"])
    waiting = some(f"{each['id']} ({each['label']})" for each in status.get("approvals", ()))
    failing = some((each["message"] for each in status.get("failing", ())), 3, "; ")
    unhandled = some(each["name"] for each in status.get("unhandled", {}).get("signals", ()))
    parts = (
        failure and status["state"] != "retrying" and failure["message"],
        stuck and f"Stuck: {stuck}.",
        waiting and f"Waiting for approval: {waiting}.",
        failing and f"Still being retried: {failing}",
        unhandled and f"The workflow has ended without handling these signals: {unhandled}.",
    )
    return " ".join(filter(None, parts))


def _wait_for_person(status: Json) -> Json | None:
    wait: Json | None = status.get("wait")
    return wait if wait and wait["until"] is None else None


def alert_of(status: Json, event_id: str) -> Json:
    """Make the alert for a status. `text` is the field that chat services' webhooks show."""
    valid = [name for name in _WAYS_ON if name in status["can"] and (name != "rollback" or status["anythingInEffect"])]
    run = f"--run={shlex.quote(status['runId'])}"
    waiting = status.get("approvals", [])[:3]
    commands = [f"takeback {name} {run} --action {each['id']}" for each in waiting for name in ("approve", "reject")]
    commands += [f"takeback {name} {run}{flag_naming(name, status)}" for name in valid]
    if (wait := _wait_for_person(status)) and wait["reason"] == "question":
        commands.insert(0, f"takeback message {run}{flag_naming('message', status)} 'YOUR ANSWER'")
    cause = cause_in(status)
    stuck = [f"{a['id']} {a['label']}: {a['problem']}" for a in status["actions"] if a["id"] in status["openItems"]]
    text = "\n".join([f"Run {status['runId']} {headline_in(status)}: {cause}", *stuck[:3], *commands])
    return {
        # They would read <!channel> or <URL|words> in an agent's message as markup.
        "text": text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;"),
        "runId": status["runId"],
        "eventId": event_id,
        "state": status["state"],
        "cause": cause,
        "commands": commands,
    }
