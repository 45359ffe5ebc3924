"""Printing a run's journal: its checkpoints, actions and requests, in order."""

from collections import deque
from contextlib import suppress
from datetime import datetime

from takeback.contract.errors import TakebackError
from takeback.contract.model.state import ParsedRequest
from takeback.contract.rules.revert import selection
from takeback.control.operations import earlier_runs
from takeback.control.operations.seen_events import SeenEvents
from takeback.control.operations.session import Session
from takeback.control.output.run import conversation_tag, local_time, show_action, show_request


async def print_log(session: Session, run_id: str | None) -> None:
    given = run_id
    async with session.open_run(given) as (operator, run_id):
        await earlier_runs.mention(session, operator, given)
        found = await operator.status(run_id)  # First, so that it holds nothing newer than what is printed.
        async with session.preview_run(operator, run_id) as preview_run:
            if preview_run.state.setup.kind == "conversation":  # Its run hears of calls a second late.
                with suppress(TakebackError):
                    preview_run.catch_up()
            preview_run.load_archive()
            requests = deque(await operator.all_requests(run_id))
    SeenEvents(session.home).note(found)
    screen = session.screen
    journal = preview_run.state.journal
    actions = [a.public() for a in journal.actions]
    checkpoints = [c.public() for c in journal.checkpoints]
    screen.result({"runId": run_id, "checkpoints": checkpoints, "actions": actions, "requests": list(requests)})
    is_shared = len({checkpoint.conversation for checkpoint in journal.checkpoints} - {None}) > 1
    bare_target = selection.target_of(preview_run.state, ParsedRequest(command="rollback")).id
    marks = [(checkpoint.position, 0, checkpoint.public()) for checkpoint in journal.checkpoints]
    steps = [(action.position, 1, action.public()) for action in journal.actions]
    for _, is_action, item in sorted(marks + steps, key=lambda row: row[:2]):
        began = datetime.fromisoformat(item["startedAt" if is_action else "at"])
        while requests and datetime.fromisoformat(requests[0]["at"]) < began:
            show_request(screen, requests.popleft())
        if is_action:
            show_action(screen, item, is_shared)
            continue
        name = item["id"] if item["id"] == item["label"] else f"{item['id']} {item['label']}"
        target = "  <- a bare rollback returns here" if item["id"] == bare_target else ""
        whose = conversation_tag([item["conversation"]]) if is_shared and "conversation" in item else ""
        screen.line((f"checkpoint {name}", "bold yellow"), (f"{whose}  {local_time(item['at'])}{target}", "dim"))
    for request in requests:
        show_request(screen, request)
    if question := found.get("question"):
        screen.line((f"The agent asks: {question['text']}", "yellow"))
