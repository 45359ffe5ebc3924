"""Carries out a revert of any length: one request and one confirmation, and between them a stage at a time.

A stage is the next actions in order that no archived segment can come between. After each, the run may archive and
continue as new, so all that the revert has to remember is in `ActiveRequest.stages`.
"""

from takeback.contract.model.journal import Action, Segment, Stages
from takeback.contract.model.orders import (
    EndStage,
    LoadSegment,
    Order,
    PrecheckReport,
    RevertSeveral,
    RevertSeveralReport,
    RunPrecheck,
)
from takeback.contract.model.reports import Answer, EffectPart, Held, OrderFailed, Precheck, PrecheckQuery, RevertReport
from takeback.contract.model.state import ActiveRequest, ParsedRequest, RunState
from takeback.contract.rules.revert import reverting, selection
from takeback.contract.rules.revert.selection import StagedPrecheck

STAGE_SIZE = 500
ORDER_SIZE = 200
IDS_LISTED = 2000
PROBLEMS_LISTED = 20
_BREAKDOWNS = 3
"""After so many in a row the store or the workspace is at fault, and no action."""


def begin(run: RunState, parsed: ParsedRequest, precheck: Precheck, at: str) -> Order | None:
    """Begin a revert, in stages only if it needs them."""
    chosen = selection.choose(run, parsed, precheck)
    assert isinstance(chosen, list)
    is_many = len(chosen) > selection.most_at_once(run)
    if not (isinstance(precheck, StagedPrecheck) and (precheck.ahead or is_many)):
        return reverting.begin(run, parsed, chosen, at)
    floor = selection.target_of(run, parsed).position if parsed.command == "rollback" else 0
    stages = Stages(ahead=precheck.ahead, floor=floor, tries_again=selection.tries_again(run, parsed))
    named = chosen[:IDS_LISTED] if parsed.command == "redo" else chosen[-IDS_LISTED:]
    order = reverting.begin(run, parsed, named, at, stages)
    assert run.work
    run.work.queue = []
    run.work.staying = []
    run.events[-1].payload["inStages"] = True
    return order


def is_pending(work: ActiveRequest, action: Action) -> bool:
    """Whether the revert has yet to come to an action. Whether that has the paths asked for is seen only then."""
    stages = work.stages
    if stages is None or not (work.request.may_select(action) and action.goes_with(work.conversation)):
        return False
    if work.command == "redo":
        return action.reverted_by == work.revert and action.position >= stages.cursor
    is_meant = action.position < work.horizon or action.id in stages.late
    stands = action.in_effect or (work.command == "rollback" and action.status != "reverted")
    return stands and is_meant and stages.floor <= action.position < stages.cursor


def left_to_do(run: RunState, work: ActiveRequest) -> int:
    """The most actions that the revert may still take."""
    assert work.stages
    archived = sum(each.actions if work.command == "redo" else each.in_effect for each in _ahead(run, work.stages))
    return archived + sum(is_pending(work, action) and not action.empty for action in run.journal.actions)


def advance(run: RunState, work: ActiveRequest, answer: Answer, at: str) -> Order | None:
    stages = work.stages
    assert stages
    match stages.order:
        case "hold":
            _held(run, work, stages, answer)
        case "load":
            _loaded(run, stages, answer)
        case "sift":
            _filtered(run, work, stages, answer)
            return _order_next(run, work, stages, at)
        case "move":
            _take_results(run, work, stages, answer, at)
            return _order_next(run, work, stages, at)
        case "end":
            return _confirm(run, work, stages, at)
    return _next_stage(run, work, stages, at)


def _held(run: RunState, work: ActiveRequest, stages: Stages, answer: Answer) -> None:
    reverting.take_hold(run, work, answer)
    stages.late = work.queue
    work.queue = []
    stages.cursor = 0 if work.command == "redo" else run.journal.next_position
    if not isinstance(answer, Held):  # Nothing is touched while the agent may still be acting.
        stages.given_up = f"The agent could not be stopped: {reverting.reason_of(answer)}"


def _loaded(run: RunState, stages: Stages, answer: Answer) -> None:
    ref = stages.loading
    stages.loading = None
    stages.ahead = [each for each in stages.ahead if each != ref]
    if isinstance(answer, OrderFailed) and (segment := next((s for s in run.journal.segments if s.ref == ref), None)):
        assert run.work
        unread = segment.actions if run.work.command == "redo" else segment.in_effect
        if run.work.command != "redo":
            segment.open = unread
            segment.acknowledged = False
        stages.failed_count += unread
        reverting.note_unread(stages, f"The record of {unread:,} actions cannot be read: {answer.reason}")


def _ahead(run: RunState, stages: Stages) -> list[Segment]:
    refs = set(stages.ahead)
    return [segment for segment in run.journal.segments if segment.ref in refs]


def _next_stage(run: RunState, work: ActiveRequest, stages: Stages, at: str) -> Order | None:
    redo = work.command == "redo"
    ahead = _ahead(run, stages)

    def turn(position: int) -> int:
        return position if redo else -position

    def turn_of(segment: Segment) -> int:
        return turn(segment.first_reverted if redo else segment.last_position)

    nearest = min(ahead, key=turn_of, default=None)
    in_order = run.journal.actions if redo else reversed(run.journal.actions)
    ready = [a for a in in_order if is_pending(work, a) and (nearest is None or turn(a.position) < turn_of(nearest))]
    if ready:
        last = ready[:STAGE_SIZE][-1].position  # The parts of a split action share a position, and so a stage.
        stage = [action for action in ready if turn(action.position) <= turn(last)]
        stages.stage = [action.id for action in stage]
        stages.cursor = last + redo
        if work.request.paths:
            stages.order = "sift"
            refs = [(action.id, action.effect.ref if action.effect else None) for action in stage]
            return RunPrecheck(question=PrecheckQuery(actions=refs, paths=work.request.paths, action=None))
        _queue(run, work, stages)
        return _order_next(run, work, stages, at)
    if nearest:
        stages.order = "load"
        stages.loading = nearest.ref
        return LoadSegment(ref=nearest.ref)
    if run.setup.attached:  # Its hooks hold tools back until this.
        stages.order = "end"
        failed = set(stages.failed)
        staying = [action for action in run.journal.actions if action.id in failed and not action.reversible]
        return RevertSeveral(actions=[], staying=staying[-PROBLEMS_LISTED:])
    return _confirm(run, work, stages, at)


def _filtered(run: RunState, work: ActiveRequest, stages: Stages, answer: Answer) -> None:
    """Queue the stage's actions that touch the paths asked for.

    With no answer all are ordered, and the host leaves alone what has none of the paths.
    """
    if isinstance(answer, PrecheckReport):
        matching = set(answer.findings.matching or ())
        stages.stage = [id for id in stages.stage if id in matching]
    _queue(run, work, stages)


def _queue(run: RunState, work: ActiveRequest, stages: Stages) -> None:
    def is_tried(action: Action) -> bool:
        if work.command != "rollback":
            return work.command == "redo" or action.reversible
        return action.reversible and selection.is_tried(action, stages.tries_again)

    work.queue = [action.id for action in _actions(run, stages.stage) if is_tried(action)]


def _actions(run: RunState, ids: list[str]) -> list[Action]:
    wanted = set(ids)
    found = {action.id: action for action in run.journal.actions if action.id in wanted}
    return [found[id] for id in ids]


def _order_next(run: RunState, work: ActiveRequest, stages: Stages, at: str) -> Order | None:
    size = 1 if stages.breakdowns or run.setup.in_workflow else ORDER_SIZE
    while work.queue:
        next_up = _actions(run, work.queue[:size]) if size > 1 else [run.journal.get(work.queue[0])]
        for action in next_up:
            if action.empty:
                work.queue.remove(action.id)
                reverting.mark_moved(run, work, action)
            elif stages.given_up:
                _record(
                    run,
                    work,
                    stages,
                    action,
                    RevertReport(failed=EffectPart(), problem=stages.given_up),
                    at,
                    answered=False,
                )
        if not stages.given_up and (actions := [action for action in next_up if not action.empty]):
            request = work.request
            stages.order = "move"
            stages.sent = len(actions)
            work.since = at
            order = RevertSeveral(
                actions=[reverting.as_ordered(run, work, action) for action in actions],
                redo=work.command == "redo",
                paths=request.paths,
                force=request.force,
                spares=work.spares,
            )
            for action in actions:
                action.status = "reverting"
            return order
    _end_stage(run, work, stages)
    stages.order = "rest"
    return EndStage()


def _take_results(run: RunState, work: ActiveRequest, stages: Stages, answer: Answer, at: str) -> None:
    sent = _actions(run, work.queue[: stages.sent]) if stages.sent > 1 else [run.journal.get(work.queue[0])]
    results = answer.results if isinstance(answer, RevertSeveralReport) else []
    failure = None if results else reverting.unanswered(sent, answer)
    for action in sent:
        reverting.as_before(work, action)
    for action, moved in zip(sent, results, strict=False):
        _record(run, work, stages, action, moved, at, answered=True)
    if failure is None:
        stages.breakdowns = 0
        return
    _record(run, work, stages, sent[0], failure, at, answered=False)
    stages.breakdowns += not run.setup.in_workflow  # There, it is how a compensation fails.
    if stages.breakdowns >= _BREAKDOWNS:
        stages.given_up = reverting.reason_of(answer)


def _record(
    run: RunState, work: ActiveRequest, stages: Stages, action: Action, moved: RevertReport, at: str, answered: bool
) -> None:
    work.queue.remove(action.id)
    reverting.record(run, work, action, moved, at, answered)
    if moved.note and len(stages.notes) < PROBLEMS_LISTED:
        stages.notes.append({"actionId": action.id, "note": moved.note})


def _end_stage(run: RunState, work: ActiveRequest, stages: Stages) -> None:
    """Count what has become of the stage's actions, which can then be archived."""
    stage = _actions(run, stages.stage)
    failed = set(work.failed)
    if work.command == "redo":
        if reverting.redo_is_new_work(run, work):
            run.journal.make_newest(work.moved)
    else:
        meant = [a for a in stage if work.command == "rollback" or selection.cannot_go(work, a)]
        reached = {action.id for action in run.journal.actions if action.position >= stages.floor}
        reverting.name_what_stays(meant, lambda id: stages.floor == 0 or id in reached)
        failed |= {action.id for action in meant if action.status == "stuck"}
        stages.redoable_count += sum(action.reverted_by == work.revert for action in _actions(run, work.moved))
    in_order = run.journal.actions if work.command == "redo" else reversed(run.journal.actions)
    stuck = [action for action in in_order if action.id in failed]
    stages.moved_count += len(work.moved)
    stages.failed_count += len(stuck)
    stages.moved = (stages.moved + work.moved)[:IDS_LISTED]
    stages.failed += [action.id for action in stuck][: max(0, IDS_LISTED - len(stages.failed))]
    free = max(0, PROBLEMS_LISTED - len(stages.problems))
    stages.problems += [{"actionId": action.id, "problem": action.problem} for action in stuck[:free]]
    work.moved = []
    work.failed = []
    stages.stage = []


def _confirm(run: RunState, work: ActiveRequest, stages: Stages, at: str) -> Order | None:
    work.moved = stages.moved
    work.failed = stages.failed
    reverting.confirm(run, work, at)
    return None
