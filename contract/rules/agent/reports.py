"""How a run takes in what its agent did."""

from takeback.contract import names
from takeback.contract.model import old_records
from takeback.contract.model.base import Actor, CheckpointOrigin, RunFailure, Safety
from takeback.contract.model.comparable_text import comparable
from takeback.contract.model.journal import Action, Checkpoint
from takeback.contract.model.reports import (
    Began,
    Checkpointed,
    Ended,
    Entry,
    Exited,
    Failed,
    Held,
    Joined,
    Launched,
    MachineAnswered,
    MachineAway,
    Noticed,
    Relocated,
    Replied,
    Succeeded,
)
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules import transitions
from takeback.contract.rules.agent import launch_failures, lost_machine, relaunch
from takeback.contract.text import clean

WHOLE_AGENT = RunFailure.model_fields["step"].default
"""The step of a failure that ended the agent itself."""


def take(run: RunState, entry: Entry | MachineAway | MachineAnswered, at: str) -> None:
    match entry:
        case Began():
            _began(run, entry, at)
        case Ended():
            _ended(run, entry, at)
        case Checkpointed():
            _checkpointed(run, entry, at)
        case Joined() if action := run.journal.find(entry.id):
            action.label = entry.label
            action.conversations = entry.conversations
        case Launched() if entry.launch == run.launch:
            _launched(run, entry, at)
        case Replied() if entry.launch == run.launch:
            relaunch.replied(run)
        case Exited() if entry.launch == run.launch:
            _exited(run, entry, at)
        case Failed():
            failed(run, entry.failure, at)
        case Succeeded() if _is_retried(run, entry.step):
            transitions.settle_retry(run, None, at)
        case Noticed():
            run.notice(entry.text, entry.replaces)
        case MachineAway():
            lost_machine.went_away(run, entry)
        case MachineAnswered():
            lost_machine.arrived(run, entry, at)
        case Relocated():
            lost_machine.relocated(run, entry, at)


def held(run: RunState, answer: Held) -> None:
    # An agent that ended meanwhile has said so itself, and that is the later report.
    if run.agent_live and answer.agent:
        run.agent = answer.agent


def admit_failure(run: RunState, at: str, apply_policy: bool = True) -> None:
    """Let the oldest waiting failure in, if none is open."""
    if run.failure or not run.waiting_failures or run.state == "taken-over":
        return
    transitions.fail(run, run.waiting_failures.pop(0), at)
    if apply_policy:
        _roll_back_by_policy(run)


def record_cancel(run: RunState, parsed: ParsedRequest, at: str) -> str:
    """Record that the agent has been stopped on request, and return the event's id."""
    event_id = run.emit(at, parsed.actor, names.CANCELLED, parsed.request.signature())
    run.leftovers = []
    relaunch.halt(run)
    if parsed.actor == "system":
        _stopped_by_policy(run, parsed, at)
        return event_id
    transitions.cancel_takeover(run)
    transitions.interrupt_retry(run, "a cancel", at)
    admit_failure(run, at, apply_policy=False)
    if run.agent == "finished":
        return event_id
    run.agent = "stopped"
    if run.failure is None:
        transitions.fail(run, _cut_short(run, "The run was cancelled.", "cancelled"), at)
    if run.failure:
        run.failure = run.failure.model_copy(update={"cancelled": True})
    return event_id


def _stopped_by_policy(run: RunState, parsed: ParsedRequest, at: str) -> None:
    """Open a failure for a run that the policy has stopped. Nobody knows of it yet, so it is one like any other."""
    if run.agent != "finished" and not run.waiting_failures:
        run.agent = "stopped"
        failed(run, _cut_short(run, f"The run was stopped. {parsed.request.reason}", "deadline"), at)


def decline_restart(run: RunState, at: str) -> None:
    """Leave a revived run's next start to a person. Whoever terminated it may have meant to stop it, long ago."""
    relaunch.halt(run)
    message = "It was not started again by itself, because its workflow had been terminated or lost in Temporal."
    failed(run, _cut_short(run, message, "lost"), at)
    admit_failure(run, at, apply_policy=False)


def _cut_short(run: RunState, message: str, cause: str) -> RunFailure:
    safety: Safety = "safe" if run.may_repeat else "unsafe"
    return RunFailure(message=message, retry=safety, phase=relaunch.phase_of(run), cause=cause)


def _began(run: RunState, entry: Began, at: str) -> None:
    journal = run.journal
    journal.actions.append(
        Action(
            id=entry.id,
            label=entry.label,
            kind=entry.kind,
            tool=entry.tool,
            call=entry.call,
            conversations=entry.conversations,
            background=entry.background,
            reversible=entry.reversible,
            empty=entry.empty,
            effect=entry.effect,
            position=journal.next_position,
            started_at=entry.at or at,
        )
    )
    if not run.setup.in_workflow:
        old_records.complete_action(journal.actions[-1], journal.actions[-2] if len(journal.actions) > 1 else None)
    journal.next_position += 1
    # Picking up a frozen command is part of the hand-back, which should still show afterwards.
    if not (run.work and run.work.command == "hand_back"):
        transitions.go_on(run)


def _ended(run: RunState, entry: Ended, at: str) -> None:
    action = run.journal.find(entry.id)
    if action is None or action.outcome != "running":
        return
    action.outcome = entry.outcome
    run.failing.pop(action.id, None)
    action.ended_at = entry.at or at
    action.conversations = entry.conversations or action.conversations
    action.hosts = entry.hosts
    was_irreversible = action.effect and action.effect.irreversible
    action.effect = entry.effect
    action.empty = entry.empty
    action.kept = entry.kept
    if entry.effect and entry.effect.kinds is None:  # A step's journaled effects are reported as `Affected`.
        is_decided_by_effect = entry.effect.irreversible or was_irreversible
        if is_decided_by_effect:
            action.reversible = entry.effect.irreversible is None
    if entry.effect and entry.effect.due and action.status == "done":
        run.outbox[action.id] = entry.effect.due
    if action.status == "reverted" and not action.empty:
        # It landed after its compensation, so nobody knows that it is gone.
        _unknown_again(run, action)
    payload = {
        "label": action.label,
        "reversible": action.reversible,
        "outcome": action.outcome,
        "summary": action.effect.summary if action.effect else None,
        "startedAt": action.started_at,
        "endedAt": action.ended_at,
    }
    if action.tool:
        payload["tool"] = action.tool
    run.progress(at, "agent", "action", {"actionId": action.id, "effectKind": action.kind, **payload})


def _unknown_again(run: RunState, action: Action) -> None:
    run.give_up_redo(action)
    action.status = "stuck"
    action.problem = "It ended after it was reverted, so its effect may be in place."


def _checkpointed(run: RunState, entry: Checkpointed, at: str) -> None:
    journal = run.journal
    journal.checkpoints_set += 1
    id = f"c{journal.checkpoints_set}"
    label = entry.label or id
    in_workflow: CheckpointOrigin = "request" if entry.request else "workflow"
    journal.checkpoints.append(
        Checkpoint(
            id=id,
            label=label,
            position=journal.next_position,
            at=entry.at or at,
            origin=in_workflow if run.setup.in_workflow else entry.origin,
            conversation=entry.conversation,
        )
    )
    if not entry.automatic:
        journal.base = id
    signature = Request(by=entry.by, reason=entry.reason).signature()
    actor: Actor = "system" if entry.request or entry.automatic else "human"
    payload = {"phase": "confirmed", "checkpointId": id, "checkpointLabel": label, **signature}
    run.progress(at, actor, "checkpoint", payload, entry.request)


def _launched(run: RunState, entry: Launched, at: str) -> None:
    relaunch.launched(run, entry, at)
    run.dispatched = True
    run.watch = entry.watch
    if run.agent == "starting":
        run.agent = "running"
    if run.failure and run.failure.step == WHOLE_AGENT:
        # A start-up failure was safe only as long as nothing had been dispatched.
        safety = "safe" if run.may_repeat else "unsafe"
        run.failure = run.failure.model_copy(update={"retry": safety, "phase": "working", "cancelled": False})


def _exited(run: RunState, entry: Exited, at: str) -> None:
    run.exit_code = entry.exit_code
    run.leftovers = entry.leftovers
    run.agent = "finished" if entry.how == "finished" else "stopped"
    agent_state = run.care
    agent_state.launch_over = True
    if entry.how in ("stopped", "cancelled") and agent_state.prompted:
        agent_state.cause = "the process was stopped from outside"
    command = run.work.command if run.work else None
    is_being_stopped = run.is_reverting or command == "cancel"
    if entry.how == "finished":
        take(run, Succeeded(step=WHOLE_AGENT), at)
        agent_state.cause = None
        agent_state.tally.last_crash = None
        if not agent_state.has_next:
            run.emit(at, "agent", names.COMPLETED, {"ok": True, "exitCode": entry.exit_code})
        if not run.work:
            transitions.go_on(run)
    elif entry.how == "failed":
        _launch_failed(run, entry, at)
    elif entry.how == "stopped" and agent_state.resumes and command == "takeover":
        run.agent = "held"
    elif entry.how == "cancelled" and not is_being_stopped:
        record_cancel(run, ParsedRequest(command="cancel", request=Request(reason="Interrupted at its terminal.")), at)


def _launch_failed(run: RunState, entry: Exited, at: str) -> None:
    failure: RunFailure | None = entry.failure or RunFailure(message="The agent failed.")
    if failure and entry.trouble and run.setup.supervised:
        failure = failure.model_copy(update={"message": comparable(failure.message)})
        failure = launch_failures.respond(run, entry.trouble, failure, at)
        if entry.trouble.kind == "question":
            take(run, Succeeded(step=WHOLE_AGENT), at)
    if failure:
        failed(run, failure, at)


def failed(run: RunState, failure: RunFailure, at: str) -> None:
    failure = failure.model_copy(update={"message": clean(failure.message)})
    if _is_retried(run, failure.step):
        transitions.settle_retry(run, failure, at)
        _roll_back_by_policy(run)
    elif run.failure and run.failure.step == failure.step:
        run.failure = failure  # A retry that was interrupted has ended by itself after all.
    else:
        run.waiting_failures.append(failure)


def _is_retried(run: RunState, step: str) -> bool:
    return run.state == "retrying" and run.failure is not None and run.failure.step == step


def _roll_back_by_policy(run: RunState) -> None:
    work = run.work
    operator_stepping_in = work is not None and work.command in ("takeover", "cancel") and work.actor != "system"
    if run.setup.recovery.on_failure == "rollback" and not operator_stepping_in:
        request = Request(reason="The policy is to roll back on failure.", to=_start_of_turn(run))
        run.follow_up = ParsedRequest(command="rollback", request=request, actor="system")


def _start_of_turn(run: RunState) -> str | None:
    """The checkpoint of the agent's latest message. What it had finished before that is no part of the failure."""
    turns = (each for each in reversed(run.journal.checkpoints) if each.origin == "message")
    turn = next(turns, None) if run.care.target else None
    return turn.id if turn and turn.position > run.journal.base_checkpoint.position else None
