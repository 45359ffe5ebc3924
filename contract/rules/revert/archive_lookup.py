"""Finds the archived segments that a revert concerns before it is decided, in a run whose journal is long."""

from collections.abc import Generator

from takeback.contract import names
from takeback.contract.model.journal import Segment, checkpoint_number
from takeback.contract.model.orders import ArchiveMatches, LoadSegment, PrecheckReport, RunPrecheck, SearchArchive
from takeback.contract.model.reports import Answer
from takeback.contract.model.requests import Request
from takeback.contract.model.state import ParsedRequest, RunState
from takeback.contract.rules.revert import selection
from takeback.contract.rules.revert.selection import StagedPrecheck

NEAR = 1000
"""Up to this many archived actions are loaded at once, so that a request for nothing can be refused."""
MOST_HOLDERS = 8
"""The most segments that are loaded for the actions that a request names one by one."""


def may_need_stages(run: RunState, parsed: ParsedRequest) -> bool:
    """Whether a revert may be too long to be held at once.

    While a workflow's code runs, only that code can continue as new, so its reverts must fit in one history.
    """
    if parsed.command not in names.REVERTS or parsed.only is not None:
        return False
    is_bare_undo = parsed.command == "undo" and not parsed.request.selects
    code_is_running = run.setup.in_workflow and not run.over
    if is_bare_undo or code_is_running:
        return False
    return bool(run.journal.segments) or len(run.journal.actions) > selection.most_at_once(run)


def quick_precheck(run: RunState, parsed: ParsedRequest) -> StagedPrecheck:
    """Find as much as the segments' summaries tell, without the host's help."""
    return StagedPrecheck(ahead=[segment.ref for segment in _ahead(run, parsed)])


def staged_precheck(
    run: RunState, parsed: ParsedRequest
) -> Generator[SearchArchive | LoadSegment | RunPrecheck, Answer | None, StagedPrecheck]:
    """Yield the orders that find which archived segments a revert in stages has to visit."""
    found = ArchiveMatches()
    if search := _search(run, parsed):
        answer = yield search
        assert isinstance(answer, ArchiveMatches)
        found = answer
    for ref in [found.holder] if found.holder else _holders(run, parsed):
        yield LoadSegment(ref=ref)
    matching = None if found.matching is None else set(found.matching)
    ahead = [segment for segment in _ahead(run, parsed) if matching is None or segment.ref in matching]
    if not run.setup.in_workflow and sum(segment.actions for segment in ahead) <= NEAR:
        while ahead:
            yield LoadSegment(ref=ahead.pop().ref)
    staged = StagedPrecheck(ahead=[segment.ref for segment in ahead])
    if question := selection.precheck_query(run, parsed):
        answer = yield RunPrecheck(question=question)
        assert isinstance(answer, PrecheckReport)
        staged = StagedPrecheck(**dict(answer.findings), ahead=staged.ahead)
    staged.dependents += found.dependents
    if search := _search_for_several(run, parsed):
        answer = yield search
        assert isinstance(answer, ArchiveMatches)
        staged.dependents = list(dict.fromkeys(staged.dependents + answer.dependents))
        if len(parsed.request.paths) > 1:
            staged.matched_paths = [*(staged.matched_paths or ()), *answer.matched_paths]
    return staged


def _ahead(run: RunState, parsed: ParsedRequest) -> list[Segment]:
    """The segments that may hold something that the request means."""
    request = parsed.request
    if request.one_action is not None or (run.setup.in_workflow and request.paths):
        return []
    if parsed.command == "rollback" and selection.named_target(run, parsed) is None:
        return []
    if parsed.command == "redo":
        return selection.holders_of_latest_revert(run)
    floor = selection.target_of(run, parsed).position if parsed.command == "rollback" else 0
    standing = (each for each in run.journal.segments if each.in_effect and each.last_position >= floor)
    return [segment for segment in standing if _may_match(request, segment)]


def _may_match(request: Request, segment: Segment) -> bool:
    may_have_ids = request.action_ids is None or request.action_ids.may_be_in(segment)
    may_have_kind = request.kind is None or segment.kinds is None or request.kind in segment.kinds
    return may_have_ids and may_have_kind


def _holders(run: RunState, parsed: ParsedRequest) -> list[str]:
    """The segments that may hold named actions which no search has looked for. A workflow has no store to search."""
    named = parsed.request.action_ids
    if named is None or not (run.setup.in_workflow or parsed.request.names_several):
        return []
    archived = [id for id in named.ids if not run.journal.find(id)]
    holders = [segment.ref for segment in run.journal.segments if any(map(segment.may_hold, archived))]
    return holders[:MOST_HOLDERS] if parsed.request.names_several else holders


def _search_for_several(run: RunState, parsed: ParsedRequest) -> SearchArchive | None:
    request, journal = parsed.request, run.journal
    has_several_selectors = request.names_several or len(request.paths) > 1
    if run.setup.in_workflow or parsed.old_rules or not has_several_selectors:
        return None
    segments = sorted((each for each in journal.segments if each.actions), key=lambda each: each.last_position)
    unarchived = [(a.id, a.effect.ref if a.effect else None) for a in journal.actions if a.in_effect]
    refs = [segment.ref for segment in segments]
    revert = selection.revert_to_redo(run, parsed)
    return SearchArchive(segments=refs, selectors=request, revert=revert, unsealed=unarchived) if refs else None


def _search(run: RunState, parsed: ParsedRequest) -> SearchArchive | None:
    request, journal = parsed.request, run.journal
    if run.setup.in_workflow:
        return None
    revert = selection.revert_to_redo(run, parsed)
    one = request.one_action
    wanted = SearchArchive(segments=[], action=one, paths=request.paths, kind=request.kind, revert=revert)
    if request.to is not None:
        wanted.checkpoint = request.to
        segments = _may_hold_checkpoint(run, request.to)
    elif one is not None:
        wanted.known = journal.find(one)
        holders = [] if wanted.known else [segment for segment in journal.segments if segment.may_hold(one)]
        floor = wanted.known.position if wanted.known else 0
        later = [s for s in reversed(journal.segments) if s.in_effect and s.last_position > floor and s not in holders]
        segments = holders + (later if parsed.command == "undo" and (holders or wanted.known) else [])
    else:
        segments = _ahead(run, parsed) if request.selects else []
    wanted.segments = [segment.ref for segment in segments]
    return wanted if segments else None


def _may_hold_checkpoint(run: RunState, name: str) -> list[Segment]:
    known = run.journal.checkpoint(name)
    number = checkpoint_number(name)
    segments = run.journal.segments
    if known:  # A newer one may have the same label.
        return [] if known.id == name else [segment for segment in segments if segment.last_checkpoint > known.number]
    if number is not None:
        return [segment for segment in segments if segment.first_checkpoint <= number <= segment.last_checkpoint]
    return [segment for segment in segments if segment.last_checkpoint]
