"""When a supervised run's next launch starts, and what it is given."""

from datetime import datetime

from takeback.contract.model.agent_state import (
    AgentConversation,
    OpenQuestion,
    QueuedMessage,
    RetryCounters,
    Wait,
    doubled,
    is_due,
    later,
)
from takeback.contract.model.base import Phase, Refusal, RunFailure
from takeback.contract.model.journal import Action
from takeback.contract.model.message_preview import preview
from takeback.contract.model.orders import LaunchPlan
from takeback.contract.model.reports import Launched
from takeback.contract.model.state import RunState

ACTIONS_IN_A_SUMMARY = 100
_LONGEST_WAIT_FOR_WORKSPACE = 60
_NO_ANSWER = "Nobody has answered the question. Do nothing that needs an answer, and ask again if you must."


def start_afresh(run: RunState, at: str) -> None:
    """A person has set the agent going, so the policy's bounds count from here."""
    run.care.tally = RetryCounters(deadline=deadline_from(run, at))


def deadline_from(run: RunState, at: str) -> str | None:
    longest = run.supervised.settings.max_duration
    return later(at, longest) if longest else None


def wait(run: RunState, what: Wait, at: str) -> None:
    run.care.wait = what
    at_once = what.until is not None and is_due(what.until, at)
    if run.agent != "held":
        run.agent = "starting" if at_once else "waiting"
    if not at_once:
        payload = {"reason": what.reason, "until": what.until, "text": what.message}
        event_id = run.progress(at, "system", "wait", payload)
        if what.until is None:
            run.untold = event_id
            run.care.question = OpenQuestion(id=event_id, text=what.message)


def go_at_once(run: RunState, why: str, at: str) -> None:
    wait(run, Wait(reason="next", message=why, until=at), at)


def wait_for_workspace(run: RunState, blocker: Refusal, at: str) -> RunFailure | None:
    """A waiting run holds no lock, so another may have come in. Any other obstacle is a failure."""
    care = run.care
    if blocker.code != "workspace_busy":
        care.wait, run.agent = None, "stopped"
        return RunFailure(message=blocker.reason, retry="safe", phase="restore", cause="workspace")
    pause = doubled(1, care.blocked, _LONGEST_WAIT_FOR_WORKSPACE)
    care.blocked += 1
    target = care.wait and care.wait.target
    wait(run, Wait(reason="workspace", message=blocker.reason, until=later(at, pause), target=target), at)
    return None


def suspend(run: RunState) -> None:
    """A person has stepped in just as a wait ended."""
    if run.follow_up and run.follow_up.command == "resume":
        run.follow_up = None


def halt(run: RunState) -> None:
    """After a revert or a cancel, nothing starts again by itself."""
    suspend(run)
    if run.care.wait or (run.agent == "finished" and run.care.has_next):
        run.care.wait, run.agent = None, "stopped"


def wakes_at(run: RunState) -> datetime | None:
    if run.work or run.follow_up or run.closing or run.state == "taken-over" or not run.agent_live:
        return None
    if run.is_away:
        return None
    moments = (run.care.wait and run.care.wait.until, run.care.tally.deadline)
    return min((datetime.fromisoformat(moment) for moment in moments if moment), default=None)


def phase_of(run: RunState) -> Phase:
    """How far the newest launch has come."""
    if run.care.prompted if run.care.target else run.dispatched:
        return "working"
    return "resume" if run.care.to_resume else "startup"


def count_launch(run: RunState) -> LaunchPlan | None:
    """A plain command needs no plan."""
    care = run.care
    run.launch += 1
    run.agent, run.exit_code, run.leftovers = "starting", None, []
    if care.wait and care.wait.target:
        care.target = care.wait.target
    care.wait, care.blocked, care.launch_over, care.prompted = None, 0, False, False
    if care.target is None:
        return None
    conversation = care.to_resume
    plan = LaunchPlan(
        target=care.target,
        takes_over=care.takes_over,
        conversation=conversation.id if conversation else None,
        unanswered=care.unanswered,
        cause=care.cause,
        checkpoint=care.checkpoint,
        notes=[*care.notes, *_cut_off(run), *([_NO_ANSWER] if care.asked and not care.sends_message else [])],
        progress=[] if conversation else _progress(run),
    )
    if care.sends_message:
        _add_message(plan, care.messages[0])
    return plan


def _add_message(plan: LaunchPlan, message: QueuedMessage) -> None:
    """Give a plan a message's preview, and say where the launch finds the text as it was typed."""
    plan.message = preview(message.text)
    plan.message_by = message.by
    if message.stored:
        plan.message_ref = message.stored.ref
    elif plan.message != message.text:
        plan.message_in_queue = message.id


def _cut_off(run: RunState) -> list[str]:
    last = run.journal.actions[-1:]
    return [
        f"This was cut off, and may or may not have taken effect. Check before you repeat it: {action.label}"
        for action in last
        if action.outcome == "unknown" and action.tool and run.care.cause
    ]


def _progress(run: RunState) -> list[str]:
    def line(action: Action) -> str:
        outcome = {"failed": "it failed", "unknown": "it was cut off"}.get(action.outcome)
        undone = "a person has undone its file changes" if action.status == "reverted" and not action.empty else None
        details = "; ".join(filter(None, (outcome, action.effect.summary if action.effect else None, undone)))
        return f"{action.label} ({details})" if details else action.label

    newest = run.journal.actions[-ACTIONS_IN_A_SUMMARY:]
    older = run.journal.action_count - len(newest)
    return [*([f"{older:,} earlier actions"] if older else []), *map(line, newest)]


def launched(run: RunState, entry: Launched, at: str) -> None:
    care = run.care
    care.prompted, care.asked = True, False
    if care.target is None:
        return
    resumed = care.to_resume
    care.unanswered = care.unanswered or care.sends_message or not run.dispatched
    message_id = care.messages.pop(0).id if care.sends_message else None
    care.sends_message, care.checkpoint, care.permissions = False, None, entry.permissions
    if resumed:
        care.conversation, resumed.gone, resumed.provider = resumed, False, care.target.provider
    else:
        if care.conversation and care.conversation.replied:
            care.earlier = care.conversation
        care.conversation = None
        if entry.conversation:
            care.conversation = AgentConversation(
                agent=care.target.agent,
                provider=care.target.provider,
                id=entry.conversation,
                open_command=entry.open_command,
            )
    payload = {"launch": run.launch, **care.target.public(), "conversationId": entry.conversation}
    run.progress(at, "system", "launch", {**payload, "resumed": bool(resumed), "messageId": message_id})


def replied(run: RunState) -> None:
    """A model has answered, so the limit is past, and the agent has heard what it was told."""
    care, tally = run.care, run.care.tally
    if care.conversation:
        care.conversation.replied = True
    care.earlier, care.unanswered, care.takes_over, care.cause, care.notes = None, False, False, None, []
    tally.spent = [each for each in tally.spent if each.until and each.target != care.target]
    tally.step, tally.step_ends, tally.polls = 0, None, 0
