"""Which actions an undo, a rollback or a redo means."""

from pydantic import Field

from takeback.contract import names
from takeback.contract.model.base import Refusal
from takeback.contract.model.journal import Action, Checkpoint, Journal, Segment, checkpoint_number
from takeback.contract.model.reports import Precheck, PrecheckQuery
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules.revert import selection_in_conversation, unmatched_selectors
from takeback.contract.text import some

MOST_PER_HISTORY = 2000
"""The most actions that a revert takes within one history. Each is an activity, and a history holds few more."""
ONE_BY_ONE = 200


class StagedPrecheck(Precheck):
    """The precheck of a request that can go in stages, and so has no limit."""

    ahead: list[str] = Field(default_factory=list)
    """The archived segments that may hold more of what it means."""


def most_at_once(run: RunState) -> int:
    """The most actions that a revert takes without stages.

    A store's revert is quicker in stages, because it then takes many actions at a time.
    """
    return MOST_PER_HISTORY if run.setup.in_workflow else ONE_BY_ONE


def choose(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> list[Action] | Refusal:
    """The actions to revert or redo, oldest first."""
    chooser = {"undo": _for_undo, "rollback": _for_rollback, "redo": _for_redo}[parsed.command]
    chosen = _in_scope(run, parsed) if parsed.scope else chooser(run, parsed, precheck)
    if isinstance(precheck, StagedPrecheck):
        only_so_far = isinstance(chosen, Refusal) and chosen.code in ("nothing_to_do", "irreversible")
        return [] if only_so_far and precheck.ahead else chosen
    # A workflow that ends by compensating makes no other use of its history.
    most = 2 * MOST_PER_HISTORY if parsed.scope else MOST_PER_HISTORY
    is_too_many = isinstance(chosen, list) and sum(a.reversible for a in chosen) > most
    if _needed_segment(run, parsed) or is_too_many:
        return _too_far(run)
    return chosen


def target_of(run: RunState, parsed: ParsedRequest) -> Checkpoint:
    named = named_target(run, parsed)
    return named if named and (parsed.scope or parsed.command == "rollback") else run.journal.base_checkpoint


def named_target(run: RunState, parsed: ParsedRequest) -> Checkpoint | None:
    return run.journal.by_id(parsed.scope.checkpoint_id) if parsed.scope else _target(run, parsed.request)


def tries_again(run: RunState, parsed: ParsedRequest) -> bool:
    """Whether a rollback tries what is stuck again.

    A person may have mended the cause. The policy's own rollback has no reason to think so.
    """
    return (parsed.actor != "system" and not parsed.old_rules) or _insists(run, parsed)


def _insists(run: RunState, parsed: ParsedRequest) -> bool:
    return parsed.request.force or parsed.scope is not None or run.state in ("restored", "handed-back")


def has_new_rule(run: RunState, parsed: ParsedRequest) -> bool:
    """Whether release 0.3 might have decided this request otherwise. If so, a history says which rules it follows."""
    request, journal = parsed.request, run.journal
    if parsed.command not in names.REVERTS or parsed.actor == "system":
        return False
    if parsed.command == "rollback":
        may_be_stuck = bool(journal.segments) or any(action.status == "stuck" for action in journal.actions)
        return may_be_stuck or (request.to is not None and bool(journal.gaps))
    has_irreversible = request.kind is not None and (
        bool(journal.segments) or not all(a.reversible for a in journal.actions)
    )
    return request.names_several or len(request.paths) > 1 or has_irreversible


def is_tried(action: Action, again: bool) -> bool:
    """Whether a rollback tries an action.

    Unless it tries `again`, it leaves out a reversal that has failed, as RESTORE does. What kept an effect outside the
    workspace may be a later one, which this rollback takes first.
    """
    return again or action.status != "stuck" or action.is_outside or action.cut_off is not None


def cannot_go(parsed: ParsedRequest, action: Action) -> bool:
    """Whether an undo that has selected an action has to name it as staying."""
    return bool(action.effect and action.effect.irreversible) or not (parsed.old_rules or action.reversible)


def holders_of_latest_revert(run: RunState) -> list[Segment]:
    if not run.redoable or len(_latest_revert(run)) >= run.redoable[-1].left:
        return []
    return [segment for segment in run.journal.segments if segment.last_revert >= run.redoable[-1].number]


def _target(run: RunState, request: Request) -> Checkpoint | None:
    if selection_in_conversation.is_bare_rollback(run, request):
        return selection_in_conversation.turn_to_roll_back(run.journal, request.force)
    return run.journal.checkpoint(request.to)


def _in_scope(run: RunState, parsed: ParsedRequest) -> list[Action] | Refusal:
    only = parsed.only
    chosen = [action for action in run.journal.actions if action.in_effect and (only is None or action.id in only)]
    return chosen if chosen or only is None else _nothing("none of those actions is in effect.")


def segment_to_load(run: RunState, parsed: ParsedRequest) -> Segment | None:
    """The next archived segment that a request has to see, while the run's state can hold more."""
    if parsed.command not in names.REVERTS:
        return None
    loaded = sum(action.in_effect for action in run.journal.actions)
    return (
        _needed_segment(run, parsed)
        if loaded <= MOST_PER_HISTORY and len(run.journal.actions) <= 2 * MOST_PER_HISTORY
        else None
    )


def precheck_query(run: RunState, parsed: ParsedRequest) -> PrecheckQuery | None:
    """What the host has to look up for a request, because only the stored effects can tell."""
    request = parsed.request
    if parsed.command == "redo" and request.paths:
        actions = _latest_revert(run)
    elif parsed.command == "undo" and request.selects:
        actions = [action for action in run.journal.actions if action.in_effect]
    elif parsed.command == "undo":
        actions = [action for action in run.journal.actions if action.outcome == "running"]
    else:
        return None
    refs = [(action.id, action.effect.ref if action.effect else None) for action in actions]
    target = request.action if parsed.command == "undo" else None
    asked = PrecheckQuery(actions=refs, paths=request.paths, action=target)
    if len(request.paths) > 1 and not parsed.old_rules:
        revert = revert_to_redo(run, parsed)
        candidates = (
            a for a in reversed(run.journal.actions) if unmatched_selectors.may_answer_for_path(a, request, revert)
        )
        asked.candidates = [action.effect.ref for action in candidates if action.effect]
    return asked if refs or asked.candidates else None


def revert_to_redo(run: RunState, parsed: ParsedRequest) -> int | None:
    return run.redoable[-1].number if parsed.command == "redo" and run.redoable else None


def _for_rollback(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> list[Action] | Refusal:
    request = parsed.request
    target = _target(run, request)
    if target is None:
        known = some((c.id if c.id == c.label else f"{c.id} ({c.label})" for c in reversed(run.journal.checkpoints)), 8)
        return Refusal(
            code="unknown_checkpoint", reason=f"No checkpoint is called {request.to}. The newest are: {known}."
        )
    gap = run.journal.gap_before(target)
    has_named_it = request.to is not None and parsed.actor != "system" and not parsed.old_rules
    if gap and gap.by_rollback and has_named_it:
        can_redo = not gap.for_good and any(past.number == gap.revert for past in run.redoable)
        redo = " Redo that rollback first." if can_redo else ""
        reason = f"A rollback has gone back past {target.label.removesuffix('.')}, so none can return there.{redo}"
        return Refusal(code="checkpoint_passed", reason=reason)
    chosen = [action for action in run.journal.since(target) if action.status != "reverted"]
    if selection_in_conversation.is_bare_rollback(run, request) and not any(
        action.effect for action in chosen + shared(run.journal, target)
    ):
        way_back = selection_in_conversation.hint_for_earlier_turn(run.journal, target)
        return _nothing(f"no change is in effect since {target.id} ({target.label}).{way_back}")
    goes_further = target.position < run.journal.base_checkpoint.position and run.setup.in_workflow
    is_repeated = run.state == "restored" and not goes_further
    if is_repeated and not any(action.reversible for action in chosen):
        earlier = any(action.in_effect and action.position < target.position for action in run.journal.actions)
        hint = " To go further back, name an earlier checkpoint with --to." if earlier else ""
        if staying := [action.id for action in chosen if action.in_effect]:
            return _nothing(f"what is left since {target.label} cannot be undone: {some(staying)}.{hint}")
        if gap or shared(run.journal, target):
            return _nothing(f"nothing since {target.label.removesuffix('.')} is left to take back.{hint}")
        return _nothing(f"the run is already back at {target.label.removesuffix('.')}.{hint}")
    # A compensation compares nothing first, so one that a person has done by hand is not repeated unless they insist.
    again = tries_again(run, parsed)
    if_handled = _insists(run, parsed) if run.setup.in_workflow else again
    return [action for action in chosen if is_tried(action, if_handled if action.acknowledged else again)]


def shared(journal: Journal, target: Checkpoint) -> list[Action]:
    """What a turn's calls made together with another conversation's. A rollback of the turn leaves it, and says so."""
    turn = target.conversation
    later = (action for action in journal.actions if action.position >= target.position) if turn else ()
    return [action for action in later if action.in_effect and action.may_be_of(turn) and not action.goes_with(turn)]


def why_shared_stays(action: Action) -> str:
    return f"A call of another conversation ran at the same time, and made part of it. Undo {action.id} to take both."


def _for_undo(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> list[Action] | Refusal:
    request = parsed.request
    # A page asks this of each of its actions, so one that is named is not searched for among all.
    named = run.journal.find(request.one_action) if request.one_action else None
    in_effect = [action for action in ([named] if named else run.journal.actions) if action.in_effect]
    if request.selects:
        chosen = _selected(run, in_effect, parsed, precheck, "in effect")
    else:
        # A running action that has done nothing so far is stopped, but is not what the person means.
        sure = [action for action in in_effect if request.force or not action.doubtful]
        meant = [action for action in sure if action.id not in precheck.empty][-1:]
        if meant and meant[0].found and not request.force:
            meant = _with_rest_of_call(meant[0], sure)
        meant = meant or [action for action in in_effect if action.needs_force]
        if not meant and (doubtful := [action.id for action in in_effect if action.doubtful]):
            return _nothing(f"what is left in effect may be your own work: {some(doubtful)}. Select it with --action.")
        chosen = [*meant, *(action for action in in_effect if action.id in precheck.empty)]
    if isinstance(chosen, Refusal):
        return chosen
    if not chosen:
        return _nothing("no action of this run is still in effect.")
    if precheck.dependents:
        reason = f"{some(precheck.dependents)} changed the same things later. Undo that first, or undo by path."
        return Refusal(code="depended_on", reason=reason)
    if not any(action.reversible for action in chosen):
        last = chosen[-1]
        why = f": {last.effect.irreversible.rstrip('.')}" if last.effect and last.effect.irreversible else ""
        reason = f"{last.id} ({last.label}) cannot be undone{why}. Select another action, or roll back."
        return Refusal(code="irreversible", reason=reason)
    return chosen


def _with_rest_of_call(found: Action, sure: list[Action]) -> list[Action]:
    """Add the newest other part of a call to its changes in a found database, which an undo only names."""
    parts = [action for action in sure if action.call_id == found.call_id and action.outcome != "running"]
    return [*[each for each in parts if not each.found][-1:], *(each for each in parts if each.found)]


def _for_redo(run: RunState, parsed: ParsedRequest, precheck: Precheck) -> list[Action] | Refusal:
    if not run.redoable and run.setup.in_workflow and run.reverts:
        again = "" if run.over else " A retry or a resume runs the undone steps again."
        return _nothing(f"a step whose compensation has run cannot be redone.{again}")
    if not run.redoable:
        return _nothing("no revert is left to redo.")
    return _selected(run, _latest_revert(run), parsed, precheck, "that the latest revert took")


def _latest_revert(run: RunState) -> list[Action]:
    if not run.redoable:
        return []
    return [action for action in run.journal.actions if action.reverted_by == run.redoable[-1].number]


def _selected(
    run: RunState, actions: list[Action], parsed: ParsedRequest, precheck: Precheck, among: str
) -> list[Action] | Refusal:
    request = parsed.request
    if parsed.old_rules and request.names_several:
        return Refusal(code="unknown_action", reason="A run that release 0.3 has decided takes one action at a time.")
    if unknown := unmatched_selectors.unknown_action(run.journal, request):
        return unknown
    matching = set(precheck.matching or ())
    chosen = [a for a in actions if request.may_select(a) and (not request.paths or a.id in matching)]
    has_some = chosen or (isinstance(precheck, StagedPrecheck) and precheck.ahead)
    if has_some and (
        missed := unmatched_selectors.refusal(run.journal, request, precheck, chosen, parsed.command == "redo")
    ):
        return missed
    if not chosen and request.kind and (kinds := _other_kinds(run, request.kind)):
        why = f"this run has no action of the kind {request.kind}. Its kinds are: {', '.join(kinds)}."
        return _nothing(f"{why} {unsearched(run, request)}".rstrip())
    return chosen or _nothing(f"no change {among} matches the selection. {unsearched(run, request)}".rstrip())


def _other_kinds(run: RunState, kind: str) -> list[str]:
    """The run's kinds, if that is none of them."""
    actions = run.journal.actions
    kinds = {a.kind for a in actions} | {each for a in actions if a.effect for each in a.effect.kinds or ()}
    return [] if kind in kinds else sorted(kinds)


def unsearched(run: RunState, request: Request) -> str:
    """The notice that child workflows were not searched, if there are any.

    A child that is a run has a journal of its own.
    """
    actions = [] if request.kind in (None, "child", "activity") else run.journal.actions
    children = [a for a in actions if a.kind == "child" and a.reversible and a.in_effect and a.effect]
    if not children:
        return ""
    named = some(f"{child.id} ({child.effect.summary})" for child in children if child.effect)
    return f"Child workflows were not searched for {request.kind}: {named}. Undo theirs with --run."


def _needed_segment(run: RunState, parsed: ParsedRequest) -> Segment | None:
    needed = _needed_segments(run, parsed) if run.journal.segments else []
    return max(needed, key=lambda segment: segment.last_position, default=None)


def _needed_segments(run: RunState, parsed: ParsedRequest) -> list[Segment]:
    journal, request = run.journal, parsed.request
    if parsed.command == "redo":
        return holders_of_latest_revert(run)
    if parsed.only is not None:
        return []
    if parsed.command == "rollback":
        target = journal.checkpoint(request.to)
        if target is None:
            number = checkpoint_number(request.to or "")
            return [s for s in journal.segments if number is None or s.first_checkpoint <= number <= s.last_checkpoint]
        floor = target.position
    elif request.one_action is not None:
        action = journal.find(request.one_action)
        floor = action.position if action else 0
    elif request.selects:
        floor = 0
    else:
        ended = (a for a in reversed(journal.actions) if a.in_effect and a.outcome != "running" and not a.doubtful)
        floor = next((action.position for action in ended), 0)
    return [segment for segment in journal.segments if segment.in_effect > 0 and segment.last_position >= floor]


def _too_far(run: RunState) -> Refusal:
    in_effect = [action for action in run.journal.actions if action.in_effect][-MOST_PER_HISTORY // 2 :]
    floor = in_effect[0].position if in_effect else 0
    stage = next((c for c in run.journal.checkpoints if c.position >= floor), run.journal.base_checkpoint)
    limit = "While its workflow runs, one revert" if run.setup.in_workflow else "This revert"
    reason = f"{limit} reaches at most {MOST_PER_HISTORY:,} actions. Go in stages: roll back --to {stage.id} first."
    return Refusal(code="too_far", reason=reason)


def _nothing(why: str) -> Refusal:
    return Refusal(code="nothing_to_do", reason=f"Nothing to do: {why}")
