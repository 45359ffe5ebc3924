"""The short form of an event's id, by which a request names a failure or a question.

The command line imports this, so it needs no models.
"""

import shlex

from takeback.contract.json_type import Json

NO_QUESTION = "none"
"""As `ifQuestion`: the sender saw no question, so the message must not answer one."""


def short_id(run_id: str, event_id: str) -> str:
    """An event's id without the run's id in front, such as `recovery:3`."""
    return event_id.removeprefix(f"{run_id}:")


def flag_naming(command: str, status: Json) -> str:
    """The flag that ties a suggested command to what is open in a status, with a space before it."""
    if command == "retry" and status.get("failureId"):
        return f" --if-failure {shlex.quote(short_id(status['runId'], status['failureId']))}"
    if command in ("message", "resume") and status.get("question"):
        return f" --if-question {shlex.quote(short_id(status['runId'], status['question']['id']))}"
    if command in ("approve", "reject") and status.get("approvals"):
        return f" --action {status['approvals'][0]['id']}"
    return ""
