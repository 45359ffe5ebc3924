"""Carries out an undo, a rollback or a redo: hold the agent, take one action at a time, then confirm what happened."""

from collections.abc import Callable

from takeback.contract.json_type import Json
from takeback.contract.model.base import Refusal
from takeback.contract.model.journal import OLDER_ITEM, Action, Stages
from takeback.contract.model.orders import Hold, Order, Revert
from takeback.contract.model.reports import Answer, EffectPart, Held, OrderFailed, Precheck, RevertReport
from takeback.contract.model.state import ActiveRequest, ParsedRequest, PastRevert, RunState
from takeback.contract.rules import transitions
from takeback.contract.rules.agent import relaunch, reports
from takeback.contract.rules.revert import owed, selection
from takeback.contract.text import count, some

REDO_DEPTH = 50
_MOST_TOLD = 50


def check(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> Refusal | None:
    if run.state == "taken-over":
        return Refusal(code="taken_over", reason="The run is taken over. Hand it back first.")
    is_redo = parsed.command == "redo"
    if is_redo and run.state == "retrying" and not _spares(run, parsed):
        return Refusal(code="in_progress", reason="A retry is running. Wait for it, or cancel it.")
    latest_is_not_agents = bool(run.redoable) and not run.redoable[-1].by_agent
    if is_redo and parsed.request.by_agent and latest_is_not_agents:
        return Refusal(code="person_only", reason="The latest revert was not yours, so only a person may redo it.")
    chosen = selection.choose(run, parsed, precheck)
    return precheck.blocker or (chosen if isinstance(chosen, Refusal) else None)


def _spares(run: RunState, parsed: ParsedRequest) -> bool:
    """Whether the agent lives through the revert.

    To stop one that waits for its own request would leave it with no answer.
    """
    return parsed.request.by_agent and run.has_process and not run.setup.in_workflow


def begin(
    run: RunState, parsed: ParsedRequest, chosen: list[Action], at: str, stages: Stages | None = None
) -> Order | None:
    spares = _spares(run, parsed)
    if not spares:
        transitions.interrupt_retry(run, parsed.command, at)
    work = run.start_work(parsed, at)
    work.stages = stages
    work.spares = spares
    work.in_retry = run.state == "retrying" and spares
    if work.in_retry:
        transitions.remember_retry(run)
    work.horizon = run.journal.next_position
    if parsed.command == "redo":
        work.revert = run.redoable[-1].number
        work.queue = [action.id for action in chosen]
        work.event_id = run.announce(at, parsed, {"actionIds": list(work.queue)})
        return Hold(purpose="revert", spares=spares)

    run.reverts += 1
    work.revert = run.reverts
    work.back = transitions.resting_state(run)
    work.queue = [action.id for action in reversed(chosen) if action.reversible]
    target = selection.target_of(run, parsed)
    work.checkpoint_id = target.id
    work.conversation = target.conversation if parsed.command == "rollback" else None
    if unsearched := selection.unsearched(run, parsed.request):
        run.notice(unsearched)
    if parsed.command == "undo":
        work.staying = [action.id for action in chosen if selection.cannot_go(parsed, action)]
    work.event_id = transitions.request_revert(run, work, at)
    needs_host = work.queue or run.agent_live or stages
    if not needs_host:
        confirm(run, work, at)
        return None
    return Hold(purpose="revert", spares=spares)


def advance(run: RunState, work: ActiveRequest, answer: Answer, at: str) -> Order | None:
    """Take in the answer to the order that is out, and give the next."""
    current = run.journal.find(work.queue[0]) if work.queue else None
    if isinstance(answer, Held):
        take_hold(run, work, answer)
    elif current and current.status == "reverting":
        moved = answer if isinstance(answer, RevertReport) else unanswered([current], answer)
        work.queue.pop(0)
        record(run, work, current, moved, at, answered=isinstance(answer, RevertReport))
    else:
        # Nothing is touched while the agent may still be acting.
        take_hold(run, work, answer)
        unheld = RevertReport(failed=EffectPart(), problem=f"The agent could not be stopped: {reason_of(answer)}")
        for id in work.queue:
            record(run, work, run.journal.get(id), unheld, at, answered=False)
        work.queue = []
    return _next(run, work, at)


def take_hold(run: RunState, work: ActiveRequest, answer: Answer) -> None:
    if isinstance(answer, Held) and not work.spares:
        reports.held(run, answer)
        relaunch.halt(run)
        if run.leftovers:
            run.notice("What the command left running has been ended. What that wrote afterwards was not recorded.")
        run.leftovers = []
    _take_latecomers(run, work)


def reason_of(answer: Answer) -> str:
    return answer.reason if isinstance(answer, OrderFailed) else "The host gave no result."


def unanswered(sent: list[Action], answer: Answer) -> RevertReport:
    """Make the result for an order that the host has not carried out, or may have carried out in part."""
    if not (isinstance(answer, OrderFailed) and answer.may_have_redone):
        return RevertReport(failed=EffectPart(), problem=reason_of(answer))
    problem = f"Its redo was cut off, so it may be in effect. Redo or revert it again. {answer.reason}"
    for action in sent:
        action.cut_off = action.moves
        action.problem = problem
        action.acknowledged = False
    return RevertReport(failed=EffectPart(), problem=problem)


def as_ordered(run: RunState, work: ActiveRequest, action: Action) -> Action:
    """Copy an action for an order. A revert must not pass for another attempt at a redo that was cut off."""
    if action.cut_off is not None and work.command != "redo":
        run.give_up_redo(action)
        action.moves += action.moves == action.cut_off
    return action.model_copy()


def _take_latecomers(run: RunState, work: ActiveRequest) -> None:
    """Add to the queue the actions that the agent began between the request and the hold."""
    request = work.request
    has_fixed_selection = work.command == "redo" or request.action is not None or work.scope
    if has_fixed_selection or run.setup.attached:
        return
    late = [a for a in run.journal.actions if a.position >= work.horizon and request.kind in (None, a.kind)]
    if work.spares:  # What the hold has recorded is taken back, and what the agent goes on with is not.
        late = [action for action in late if work.command == "rollback" and action.outcome != "running"]
    work.queue[:0] = [action.id for action in reversed(late) if action.reversible]


def _next(run: RunState, work: ActiveRequest, at: str) -> Order | None:
    while work.queue:
        action = run.journal.get(work.queue[0])
        if not action.empty:
            order = Revert(
                action=as_ordered(run, work, action),
                redo=work.command == "redo",
                paths=work.request.paths,
                force=work.request.force,
                spares=work.spares,
                more=run.setup.attached and any(not run.journal.get(id).empty for id in work.queue[1:]),
            )
            if run.setup.attached and not order.more:
                order.staying = [each.model_copy() for each in _left_out(run, work)[-_MOST_TOLD:]]
            work.since = at
            action.status = "reverting"
            return order
        work.queue.pop(0)
        if not work.request.paths:
            mark_moved(run, work, action)
    confirm(run, work, at)
    return None


def _left_out(run: RunState, work: ActiveRequest) -> list[Action]:
    """The actions that a revert means but does not try: the irreversible, and what was stuck before."""
    journal = run.journal
    tried = {*work.queue, *work.failed}
    if work.command != "rollback":
        return [action for action in journal.actions if action.id in work.staying]
    target = journal.by_id(work.checkpoint_id) or journal.base_checkpoint
    meant = (action for action in journal.since(target) if action.in_effect and action.id not in tried)
    return [action for action in meant if action.status == "stuck" or not action.reversible]


def record(run: RunState, work: ActiveRequest, action: Action, moved: RevertReport, at: str, answered: bool) -> None:
    """Apply one result. Where the effect divided, the action is split, and its id stays with the rest."""
    redo = work.command == "redo"
    action.moves += answered
    if redo and answered and action.is_outside:  # Its host has seen the first attempt through.
        action.cut_off = None
    as_before(work, action)
    fates = [(f, p) for f, p in (("kept", moved.kept), ("failed", moved.failed), ("taken", moved.taken)) if p]
    # Reverting goes newest first and redoing oldest first: the parts stand in the order that just worked.
    copies = [run.journal.split(action, before=redo) for _ in fates[1:]]
    if redo and copies:
        run.redoable[-1].left += len(copies)
    details: Json = {"record": moved.record} if moved.record else {}
    if moved.owed:
        details["owed"] = True
    for (fate, part), portion in zip(fates, [action, *reversed(copies)], strict=False):
        if copies and fate != "kept":
            details[f"{fate}Id"] = portion.id
        portion.effect = part.effect or portion.effect
        portion.receipt = part.receipt or portion.receipt
        if fate == "taken":
            mark_moved(run, work, portion, part.for_good)
        elif fate == "failed":
            _mark_failed(work, portion, moved.problem)
            if moved.owed:
                owed.begin(run, work, portion)
            elif moved.owed is not None:
                portion.owed = False
            if part.for_good:
                portion.reversible = False
                run.outbox.pop(portion.id, None)
    payload = {
        "actionId": action.id,
        "ok": moved.failed is None,
        "problem": moved.problem,
        "note": moved.note,
        "startedAt": work.since,
        "requestEventId": work.event_id,
        **({"final": True} if moved.final else {}),
        **details,
    }
    run.progress(at, "system", "reapplication" if redo else "compensation", payload)


def as_before(work: ActiveRequest, action: Action) -> None:
    """Give an action that is `reverting` the status that it had before the order."""
    is_back = work.command == "redo" and action.cut_off is None
    action.status = "reverted" if is_back else "stuck" if action.problem else "done"


def note_unread(stages: Stages, problem: str) -> None:
    """Record a failure for archived actions that cannot be read, and so have no known ids."""
    if OLDER_ITEM not in stages.failed:
        stages.failed.insert(0, OLDER_ITEM)
        stages.problems.insert(0, {"actionId": OLDER_ITEM, "problem": problem})


def _totals(work: ActiveRequest) -> Json:
    """The counts that a staged revert's confirmation adds, since its lists may hold only the first so many."""
    if (stages := work.stages) is None:
        return {}
    moved = "redoneCount" if work.command == "redo" else "revertedCount"
    listed = {"problems": stages.problems, "notes": stages.notes}
    return {moved: stages.moved_count, "failedCount": stages.failed_count, **listed}


def mark_moved(run: RunState, work: ActiveRequest, action: Action, for_good: bool = False) -> None:
    work.moved.append(action.id)
    run.outbox.pop(action.id, None)
    action.problem = None
    action.acknowledged = action.owed = False
    action.cut_off = None
    if work.command == "redo":
        action.status = "done"
        action.reverted_by = None
        action.receipt = None
        run.redoable[-1].left -= 1
    else:
        action.status = "reverted"
        action.reverted_by = None if action.empty or for_good else work.revert
        if not action.empty:
            by_rollback = work.command == "rollback" and work.only is None
            run.journal.note_gap(work.revert, action.position, by_rollback, work.conversation, for_good)


def _mark_failed(work: ActiveRequest, action: Action, problem: str | None) -> None:
    work.failed.append(action.id)
    action.problem = problem or "Its reversal failed."
    if work.command != "redo":
        action.status = "stuck"
        action.acknowledged = False


def confirm(run: RunState, work: ActiveRequest, at: str) -> None:
    if work.command == "redo":
        _confirm_redo(run, work, at)
    else:
        _confirm_revert(run, work, at)
    if work.spares:
        _let_agent_go_on(run, work, at)
    elif run.care.target:
        _tell_agent(run, work)
    run.work = None


def _let_agent_go_on(run: RunState, work: ActiveRequest, at: str) -> None:
    if work.in_retry and run.failure:
        transitions.continue_retry(run)
        if run.agent == "finished":
            transitions.settle_retry(run, None, at)
        elif not run.agent_live:
            reports.failed(run, run.failure, at)
        elif run.closing:
            transitions.interrupt_retry(run, "a close", at)
    elif run.agent != "stopped":
        transitions.go_on(run)


def _tell_agent(run: RunState, work: ActiveRequest) -> None:
    moved = set(work.moved)
    actions = [action for action in run.journal.actions if action.id in moved and not action.empty]
    changes = [f"{action.label} ({action.effect.summary})" for action in actions if action.effect]
    if work.stages and work.stages.moved_count:
        verb = "brought back" if work.command == "redo" else "undone"
        run.care.note(f"The changes of {count(work.stages.moved_count, 'action')} have been {verb}. Look again.")
    elif changes and work.command == "redo":
        run.care.note(f"A person has brought back the changes of: {some(changes, 10, '; ')}.")
    elif changes:
        who = "The run's policy" if work.actor == "system" else "A person"
        run.care.note(f"{who} has undone the changes of: {some(changes, 10, '; ')}.")
    failed = [action for action in run.journal.actions if action.id in work.failed]
    if work.command != "redo" and (stuck := [*_left_out(run, work), *failed]):
        named = some((f"{action.label} ({action.problem})" for action in stuck), 10, "; ")
        run.care.note(f"These could not be undone, and stay in effect: {named}.")


def _confirm_revert(run: RunState, work: ActiveRequest, at: str) -> None:
    journal = run.journal
    target = journal.by_id(work.checkpoint_id) or journal.base_checkpoint
    name_what_stays([action for action in journal.actions if action.id in work.staying])
    settled = set(work.moved + work.failed + work.staying)
    asked = [action.id for action in reversed(journal.actions) if action.id in settled]
    if work.stages:
        asked = work.moved + work.failed
    transitions.confirm_revert(run, work, asked, _totals(work), at)
    if work.actor != "agent":
        run.reverted_since_failure = True

    base_before = journal.base
    if work.command == "rollback":
        only = work.only
        if only is None:
            journal.base = target.id
        floor = work.horizon if work.stages else target.position  # The stages have named the rest.
        own = (action for action in journal.actions if action.goes_with(work.conversation))
        name_what_stays([a for a in own if (a.position >= floor if only is None else a.id in only)])
    taken = work.stages.redoable_count if work.stages else sum(a.reverted_by == work.revert for a in journal.actions)
    if taken:
        past = PastRevert(
            number=work.revert,
            left=taken,
            at=at,
            base_before=base_before,
            base_after=journal.base,
            next_position=journal.next_position,
            checkpoints_set=journal.checkpoints_set,
            by_agent=work.request.by_agent,
        )
        run.redoable = [*run.redoable, past][-REDO_DEPTH:]


def name_what_stays(meant: list[Action], is_reached: Callable[[str], bool] | None = None) -> None:
    """Mark as stuck the actions that a revert means and cannot take, each with the reason."""
    is_reached = is_reached or {action.id for action in meant}.__contains__
    for action in meant:
        if action.undoes and not is_reached(action.undoes):
            action.status = "stuck"
            action.empty = False
            action.problem = f"It undid {action.undoes}, from before this point, which a rollback cannot bring back."
        elif action.undoes:
            action.status = "done"
            action.empty = True
            action.problem = None
        elif action.in_effect and not action.reversible:
            why = action.effect and action.effect.irreversible
            action.status = "stuck"
            action.problem = f"It is irreversible: {why}" if why else "It is irreversible."


def redo_is_new_work(run: RunState, work: ActiveRequest) -> bool:
    latest = run.redoable[-1]
    journal = run.journal
    overrode_newer = work.request.force and journal.next_position > latest.next_position
    return overrode_newer or journal.checkpoints_set > latest.checkpoints_set


def _confirm_redo(run: RunState, work: ActiveRequest, at: str) -> None:
    payload = {"phase": "confirmed", "redone": work.moved, "failed": work.failed, **_totals(work)}
    run.progress(at, "system", "redo", payload, outcome_of=work.event_id)
    if work.moved:
        transitions.redo_rollback(run)
    latest = run.redoable[-1]
    journal = run.journal
    is_new_work = redo_is_new_work(run, work)
    if is_new_work and not work.stages:
        journal.make_newest(work.moved)
    if latest.left == 0:
        run.redoable.pop()
        if not is_new_work:
            journal.gaps = [gap for gap in journal.gaps if gap.revert != latest.number or gap.for_good]
            if journal.base == latest.base_after and journal.by_id(latest.base_before):
                journal.base = latest.base_before
