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
    """Reset the retry counters. A person has set the agent going, so the policy's bounds count from here."""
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
    """Wait while another run has the workspace. Any other obstacle is a failure.

    A waiting run holds no lock, so another may have come in.
    """
    agent_state = run.care
    if blocker.code != "workspace_busy":
        agent_state.wait = None
        run.agent = "stopped"
        return RunFailure(message=blocker.reason, retry="safe", phase="restore", cause="workspace")
    pause = doubled(1, agent_state.blocked, _LONGEST_WAIT_FOR_WORKSPACE)
    agent_state.blocked += 1
    target = agent_state.wait and agent_state.wait.target
    wait(run, Wait(reason="workspace", message=blocker.reason, until=later(at, pause), target=target), at)
    return None


def suspend(run: RunState) -> None:
    """Drop the resume that is due, because a person has stepped in just as a wait ended."""
    if run.follow_up and run.follow_up.command == "resume":
        run.follow_up = None


def halt(run: RunState) -> None:
    """Keep the agent from starting again by itself, after a revert or a cancel."""
    suspend(run)
    would_send_next = run.agent == "finished" and run.care.has_next
    if run.care.wait or would_send_next:
        run.care.wait = None
        run.agent = "stopped"


def wakes_at(run: RunState) -> datetime | None:
    is_held_up = run.has_pending_request or run.is_away or run.state == "taken-over"
    if is_held_up or not run.agent_live:
        return None
    moments = (run.care.wait and run.care.wait.until, run.care.tally.deadline)
    return min((datetime.fromisoformat(moment) for moment in moments if moment), default=None)


def phase_of(run: RunState) -> Phase:
    """How far the newest launch has come."""
    has_begun_work = run.care.prompted if run.care.target else run.dispatched
    if has_begun_work:
        return "working"
    return "resume" if run.care.to_resume else "startup"


def count_launch(run: RunState) -> LaunchPlan | None:
    """Begin the next launch in the run's state, and return its plan. A plain command needs none."""
    agent_state = run.care
    run.launch += 1
    run.agent = "starting"
    run.exit_code = None
    run.leftovers = []
    if agent_state.wait and agent_state.wait.target:
        agent_state.target = agent_state.wait.target
    agent_state.wait = None
    agent_state.blocked = 0
    agent_state.launch_over = False
    agent_state.prompted = False
    if agent_state.target is None:
        return None
    conversation = agent_state.to_resume
    plan = LaunchPlan(
        target=agent_state.target,
        takes_over=agent_state.takes_over,
        conversation=conversation.id if conversation else None,
        unanswered=agent_state.unanswered,
        cause=agent_state.cause,
        checkpoint=agent_state.checkpoint,
        notes=[
            *agent_state.notes,
            *_cut_off(run),
            *([_NO_ANSWER] if agent_state.asked and not agent_state.sends_message else []),
        ],
        progress=[] if conversation else _progress(run),
    )
    if agent_state.sends_message:
        _add_message(plan, agent_state.messages[0])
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
    agent_state = run.care
    agent_state.prompted = True
    agent_state.asked = False
    if agent_state.target is None:
        return
    resumed = agent_state.to_resume
    agent_state.unanswered = agent_state.unanswered or agent_state.sends_message or not run.dispatched
    message_id = agent_state.messages.pop(0).id if agent_state.sends_message else None
    agent_state.sends_message = False
    agent_state.checkpoint = None
    agent_state.permissions = entry.permissions
    if resumed:
        agent_state.conversation = resumed
        resumed.gone = False
        resumed.provider = agent_state.target.provider
    else:
        if agent_state.conversation and agent_state.conversation.replied:
            agent_state.earlier = agent_state.conversation
        agent_state.conversation = None
        if entry.conversation:
            agent_state.conversation = AgentConversation(
                agent=agent_state.target.agent,
                provider=agent_state.target.provider,
                id=entry.conversation,
                open_command=entry.open_command,
            )
    payload = {"launch": run.launch, **agent_state.target.public(), "conversationId": entry.conversation}
    run.progress(at, "system", "launch", {**payload, "resumed": bool(resumed), "messageId": message_id})


def replied(run: RunState) -> None:
    """Note that a model has answered, so the limit is past, and the agent has heard what it was told."""
    agent_state, counters = run.care, run.care.tally
    if agent_state.conversation:
        agent_state.conversation.replied = True
    agent_state.earlier = agent_state.cause = None
    agent_state.unanswered = agent_state.takes_over = False
    agent_state.notes = []
    counters.spent = [each for each in counters.spent if each.until and each.target != agent_state.target]
    counters.step = 0
    counters.step_ends = None
    counters.polls = 0
