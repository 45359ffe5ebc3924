"""The dry run of a resume or a hand-back: what a run would do once it goes on."""

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.control.client.local import LocalOperator
from takeback.control.operations.session import Session
from takeback.control.output.next_pass import preview_lines
from takeback.control.output.run import agent_word

GOING_ON: tuple[names.Command, ...] = ("resume", "retry", "hand_back")
_KEYS = ("startsAgain", "countsAsDone", "runsAgain", "waits", "deliveredAgain", "dropped")
_IF_IT_RAISES = (
    "If the step's error ends the workflow at once, nothing runs again. If it ends it later, what has run since is "
    "taken back. If the code handles the error:"
)


def preview_in(status: Json) -> Json:
    """The keys of a workflow's status that say what its code does next. No other run has them."""
    return {key: status[key] for key in _KEYS} if "dropped" in status else {}


def raise_objection(status: Json) -> None:
    if objection := status.get("objection"):
        raise TakebackError(objection["code"], objection["reason"], status["can"])


async def dry_run(session: Session, run_id: str | None, command: names.Command, fields: Json, ticks: bool) -> int:
    """Say what a request would do, or refuse it as the run would. With `ticks`, the open items count as handled."""
    async with session.open_run(run_id) as (operator, run_id):
        status = await operator.rehearse(run_id, command, fields)
        await check(session, operator, run_id, status, command, fields, ticks)
    preview = preview_in(status)
    session.screen.result({"dryRun": True, "runId": run_id, "version": status["version"], **preview})
    lines = preview_lines(preview) if preview else []
    session.screen.line(f"A {names.spelling(command)} would {_outcome(status, command, fields)}.")
    if lines and fields.get("raise"):
        session.screen.line(_IF_IT_RAISES)
    for line in lines:
        session.screen.line(line)
    session.screen.note("Nothing was changed.")
    return 0


async def check(
    session: Session,
    operator: LocalOperator,
    run_id: str,
    status: Json,
    command: names.Command,
    fields: Json,
    ticks: bool = False,
) -> None:
    """Refuse a request as the run would. `status` is that of its rehearsal."""
    async with session.preview_run(operator, run_id) as preview_run:
        for item in status["openItems"] if ticks else ():
            preview_run.check("handle", {"id": item})
        preview_run.check(command, fields)
    raise_objection(status)


def _outcome(status: Json, command: names.Command, fields: Json) -> str:
    word = agent_word(status)
    if command == "hand_back" and status["failure"]:
        return f"close the failure, and leave it as {'failed' if fields.get('raise') else 'dealt with by you'}"
    if command == "hand_back":
        return "end the takeover"
    if status.get("inWorkflow") or status["agent"]["status"] == "held":
        return f"let the {word} go on"
    return "resume the agent's conversation" if status["agent"].get("conversationId") else f"start the {word} again"
