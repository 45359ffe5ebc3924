"""What a supervised run does unasked, when its time has come."""

from takeback.contract import agent_news, fallback, launching, messages, whereabouts
from takeback.contract.care import is_due
from takeback.contract.requests import Request
from takeback.contract.state import Ask, RunState


def pursue(run: RunState, at: str) -> None:
    care = run.care
    if run.work or run.follow_up or run.closing or run.state == "taken-over":
        return
    if run.is_away:
        return whereabouts.escalate(run, at)
    if run.agent == "finished" and care.has_next and not run.failure:
        if care.tally.deadline and is_due(care.tally.deadline, at):
            launching.start_afresh(run, at)  # Only a person can have switched the queue on this late.
        messages.send_next(run, at)
    if run.agent_live and care.tally.deadline and is_due(care.tally.deadline, at):
        care.tally.deadline = None
        run.follow_up = Ask(command="cancel", request=Request(reason="It has reached max_duration."), actor="system")
        return
    if _is_over(run, at) and care.wait and care.wait.gives_up and (failure := fallback.give_up_waiting(run, at)):
        agent_news.failed(run, failure, at)
        agent_news.admit_failure(run, at)
    if _is_over(run, at) and run.was_revived and not care.sends_message:
        agent_news.decline_restart(run, at)
    elif _is_over(run, at):
        run.follow_up = Ask(command="resume", actor="system")


def _is_over(run: RunState, at: str) -> bool:
    wait = run.care.wait
    return wait is not None and wait.until is not None and is_due(wait.until, at)
