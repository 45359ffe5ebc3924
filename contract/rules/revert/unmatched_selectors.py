"""Refuses a request with several selectors if one of them selects nothing, so that no typo passes in silence.

One whose changes are already where the request would put them is no typo: the same request can be made again.
"""

from takeback.contract.model import action_ids
from takeback.contract.model.base import Refusal
from takeback.contract.model.journal import Action, Journal, action_number
from takeback.contract.model.reports import Precheck
from takeback.contract.model.requests import Request
from takeback.contract.text import clean, some


def may_answer_for_path(action: Action, request: Request, revert: int | None) -> bool:
    """Whether a path that this action changed counts as matched. `revert` is what a redo would return."""
    named = request.action_ids
    is_named = named is None or action.id in named or action.id.partition(".")[0] in named
    is_in_reach = revert is None or action.in_effect or action.reverted_by == revert
    is_selected = is_named and action.is_of(request.kind)
    return is_selected and is_in_reach and action.effect is not None


def unknown_action(journal: Journal, request: Request) -> Refusal | None:
    named = request.action_ids
    if named is None:
        return None
    for id in named.ids:
        if journal.find(id) is None:
            may_be_archived = action_number(id) and any(each.may_hold(id) for each in journal.segments)
            if request.names_several and may_be_archived:
                return Refusal(code="too_far", reason=f"{id} is too far from the others. Use a range, or name fewer.")
            return Refusal(code="unknown_action", reason=f"This run has no action {id}.")
    if not named.ranges:
        return None
    archived = (segment.numbers[1] for segment in journal.segments if segment.numbers)
    last = max([*(action_number(action.id) for action in journal.actions), *archived], default=0)
    for numbers in named.ranges:
        if not numbers or numbers.start < 1 or numbers[-1] > last:
            why = f"this run's actions end at a{last}" if numbers and numbers.start else "it goes from a1 upwards"
            return Refusal(
                code="unknown_action", reason=f"{action_ids.spelling(numbers)} is no range of actions: {why}."
            )
    return None


def missed_paths(request: Request, precheck: Precheck) -> list[str]:
    matched = precheck.matched_paths
    return [] if matched is None else [path for path in request.paths if path not in matched]


def refusal(journal: Journal, request: Request, precheck: Precheck, chosen: list[Action], redo: bool) -> Refusal | None:
    if missed := missed_paths(request, precheck):
        return _refuse(f"No change that this request selects is at {some(missed)}.")
    if request.action_ids is None or not request.names_several:
        return None
    taken = {action.id for action in chosen}
    passed = [journal.get(id) for id in request.action_ids.ids if id not in taken]
    if left := [each.id for each in passed if not each.empty and each.in_effect != redo]:
        why = "the latest revert did not take it, or the other selectors" if redo else "the other selectors"
        return _refuse(f"{some(left)} is named, but {why} leave it out.")
    return None


def _refuse(why: str) -> Refusal:
    return Refusal(code="unmatched", reason=clean(f"{why} Nothing was done."))
