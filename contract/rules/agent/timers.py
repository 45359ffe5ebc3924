"""What a supervised run does unasked, when its time has come."""

from takeback.contract.model.agent_state import is_due
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules.agent import fallback, lost_machine, messages, relaunch, reports


def pursue(run: RunState, at: str) -> None:
    agent_state = run.care
    if run.has_pending_request or run.state == "taken-over":
        return
    if run.is_away:
        return lost_machine.escalate(run, at)
    if run.agent == "finished" and agent_state.has_next and not run.failure:
        if _is_past_deadline(run, at):
            relaunch.start_afresh(run, at)  # Only a person can have switched the queue on this late.
        messages.send_next(run, at)
    if run.agent_live and _is_past_deadline(run, at):
        agent_state.tally.deadline = None
        run.follow_up = ParsedRequest(
            command="cancel", request=Request(reason="It has reached max_duration."), actor="system"
        )
        return
    gives_up = agent_state.wait is not None and agent_state.wait.gives_up and _wait_is_over(run, at)
    if gives_up and (failure := fallback.give_up_waiting(run, at)):
        reports.failed(run, failure, at)
        reports.admit_failure(run, at)
    if _wait_is_over(run, at) and run.was_revived and not agent_state.sends_message:
        reports.decline_restart(run, at)
    elif _wait_is_over(run, at):
        run.follow_up = ParsedRequest(command="resume", actor="system")


def _is_past_deadline(run: RunState, at: str) -> bool:
    deadline = run.care.tally.deadline
    return deadline is not None and is_due(deadline, at)


def _wait_is_over(run: RunState, at: str) -> bool:
    wait = run.care.wait
    return wait is not None and wait.until is not None and is_due(wait.until, at)
