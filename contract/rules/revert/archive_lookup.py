"""What a revert has to find out before it is decided, in a run whose journal is long or partly sealed."""

from collections.abc import Generator

from takeback.contract import names
from takeback.contract.model.journal import Segment, checkpoint_number
from takeback.contract.model.orders import ArchiveMatches, LoadSegment, PrecheckReport, RunPrecheck, SearchArchive
from takeback.contract.model.reports import Answer
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules.revert import selection
from takeback.contract.rules.revert.selection import StagedPrecheck

NEAR = 1000
"""Up to this many sealed actions are loaded at once, so that a request for nothing can be refused."""
MOST_HOLDERS = 8
"""The most segments that are loaded for the actions that a request names one by one."""


def may_need_stages(run: RunState, ask: ParsedRequest) -> bool:
    """While a workflow's code runs, only that code can continue as new, so its reverts have one history's room."""
    if ask.command not in names.REVERTS or ask.only is not None:
        return False
    if (ask.command == "undo" and not ask.request.selects) or (run.setup.in_workflow and not run.over):
        return False
    return bool(run.journal.segments) or len(run.journal.actions) > selection.most_at_once(run)


def quick_precheck(run: RunState, ask: ParsedRequest) -> StagedPrecheck:
    """Without the host's help."""
    return StagedPrecheck(ahead=[segment.ref for segment in _ahead(run, ask)])


def staged_precheck(
    run: RunState, ask: ParsedRequest
) -> Generator[SearchArchive | LoadSegment | RunPrecheck, Answer | None, StagedPrecheck]:
    """Yield the orders that find which archived segments a revert in stages has to visit."""
    found = ArchiveMatches()
    if search := _search(run, ask):
        answer = yield search
        assert isinstance(answer, ArchiveMatches)
        found = answer
    for ref in [found.holder] if found.holder else _holders(run, ask):
        yield LoadSegment(ref=ref)
    matching = None if found.matching is None else set(found.matching)
    ahead = [segment for segment in _ahead(run, ask) if matching is None or segment.ref in matching]
    if not run.setup.in_workflow and sum(segment.actions for segment in ahead) <= NEAR:
        while ahead:
            yield LoadSegment(ref=ahead.pop().ref)
    far = StagedPrecheck(ahead=[segment.ref for segment in ahead])
    if question := selection.precheck_query(run, ask):
        answer = yield RunPrecheck(question=question)
        assert isinstance(answer, PrecheckReport)
        far = StagedPrecheck(**dict(answer.findings), ahead=far.ahead)
    far.dependents += found.dependents
    if search := _search_for_several(run, ask):
        answer = yield search
        assert isinstance(answer, ArchiveMatches)
        far.dependents = list(dict.fromkeys(far.dependents + answer.dependents))
        if len(ask.request.paths) > 1:
            far.matched_paths = [*(far.matched_paths or ()), *answer.matched_paths]
    return far


def _ahead(run: RunState, ask: ParsedRequest) -> list[Segment]:
    """The segments that may hold something that the request means."""
    request = ask.request
    if request.one_action is not None or (run.setup.in_workflow and request.paths):
        return []
    if ask.command == "rollback" and selection.named_target(run, ask) is None:
        return []
    if ask.command == "redo":
        return selection.holders_of_latest_revert(run)
    floor = selection.target_of(run, ask).position if ask.command == "rollback" else 0
    return [
        segment
        for segment in run.journal.segments
        if segment.in_effect
        and segment.last_position >= floor
        and (request.action_ids is None or request.action_ids.may_be_in(segment))
        and (request.kind is None or segment.kinds is None or request.kind in segment.kinds)
    ]


def _holders(run: RunState, ask: ParsedRequest) -> list[str]:
    """Of the named actions that no search has looked for. A workflow has no store to search."""
    named = ask.request.action_ids
    if named is None or not (run.setup.in_workflow or ask.request.names_several):
        return []
    sealed = [id for id in named.ids if not run.journal.find(id)]
    holders = [segment.ref for segment in run.journal.segments if any(map(segment.may_hold, sealed))]
    return holders[:MOST_HOLDERS] if ask.request.names_several else holders


def _search_for_several(run: RunState, ask: ParsedRequest) -> SearchArchive | None:
    request, journal = ask.request, run.journal
    if run.setup.in_workflow or ask.old_rules or not (request.names_several or len(request.paths) > 1):
        return None
    segments = sorted((each for each in journal.segments if each.actions), key=lambda each: each.last_position)
    unsealed = [(a.id, a.effect.ref if a.effect else None) for a in journal.actions if a.in_effect]
    refs, revert = [segment.ref for segment in segments], selection.revert_to_redo(run, ask)
    return SearchArchive(segments=refs, selectors=request, revert=revert, unsealed=unsealed) if refs else None


def _search(run: RunState, ask: ParsedRequest) -> SearchArchive | None:
    request, journal = ask.request, run.journal
    if run.setup.in_workflow:
        return None
    revert, one = selection.revert_to_redo(run, ask), request.one_action
    wanted = SearchArchive(segments=[], action=one, paths=request.paths, kind=request.kind, revert=revert)
    if request.to is not None:
        wanted.checkpoint, segments = request.to, _may_hold_checkpoint(run, request.to)
    elif one is not None:
        wanted.known = journal.find(one)
        holders = [] if wanted.known else [segment for segment in journal.segments if segment.may_hold(one)]
        floor = wanted.known.position if wanted.known else 0
        later = [s for s in reversed(journal.segments) if s.in_effect and s.last_position > floor and s not in holders]
        segments = holders + (later if ask.command == "undo" and (holders or wanted.known) else [])
    else:
        segments = _ahead(run, ask) if request.selects else []
    wanted.segments = [segment.ref for segment in segments]
    return wanted if segments else None


def _may_hold_checkpoint(run: RunState, name: str) -> list[Segment]:
    known, number = run.journal.checkpoint(name), checkpoint_number(name)
    segments = run.journal.segments
    if known:  # A newer one may have the same label.
        return [] if known.id == name else [segment for segment in segments if segment.last_checkpoint > known.number]
    if number is not None:
        return [segment for segment in segments if segment.first_checkpoint <= number <= segment.last_checkpoint]
    return [segment for segment in segments if segment.last_checkpoint]
