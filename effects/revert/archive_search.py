"""Searches a run's archive in the store, so that no history has to hold all its segments."""

from collections.abc import Iterator
from operator import itemgetter

from takeback.contract.model.journal import Action, Archive
from takeback.contract.model.orders import ArchiveMatches, SearchArchive
from takeback.contract.model.reports import Precheck, PrecheckQuery
from takeback.contract.model.requests import Request
from takeback.contract.rules.revert.unmatched_selectors import may_answer_for_path
from takeback.effects.revert import dispatch
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs

MOST_DEPENDENTS = 100


def search(workspace: Workspace, wanted: SearchArchive) -> ArchiveMatches:
    with Blobs(workspace.run.home) as blobs:

        def archives() -> Iterator[tuple[str, Archive]]:
            return ((ref, Archive.model_validate(blobs.get_json(ref))) for ref in wanted.segments)

        if wanted.selectors:
            return _check_selectors(workspace, (archive for _, archive in archives()), wanted, wanted.selectors)
        if wanted.checkpoint is not None:
            return ArchiveMatches(holder=_holder_of_checkpoint(archives(), wanted.checkpoint))
        if wanted.action is None:
            return ArchiveMatches(matching=[ref for ref, archive in archives() if _matches(workspace, archive, wanted)])
        held = (
            (ref, action) for ref, archive in archives() for action in archive.actions if action.id == wanted.action
        )
        holder, action = (None, wanted.known) if wanted.known else next(held, (None, None))
        if action is None or wanted.revert is not None or not action.in_effect:
            return ArchiveMatches(holder=holder)
        for _, archive in archives():
            later = [each for each in archive.actions if each.in_effect and each.position > action.position]
            if later and (found := _inspect(workspace, [action, *later], wanted).dependents):
                return ArchiveMatches(holder=holder, dependents=found)
        return ArchiveMatches(holder=holder)


def _check_selectors(
    workspace: Workspace, archives: Iterator[Archive], wanted: SearchArchive, request: Request
) -> ArchiveMatches:
    in_effect: list[tuple[int, str, str]] = []
    candidates: list[str] = []
    for action in (action for archive in archives for action in archive.actions):
        if action.effect and action.in_effect:
            in_effect.append((action.position, action.id, action.effect.ref))
        if action.effect and may_answer_for_path(action, request, wanted.revert):
            candidates.append(action.effect.ref)
    question = PrecheckQuery(actions=[], paths=request.paths, action=request.action)
    if request.names_several and wanted.revert is None:
        archived = [(id, ref) for _, id, ref in sorted(in_effect, key=itemgetter(0))]
        question.actions = [*archived, *wanted.unsealed]
    if len(request.paths) > 1:
        question.candidates = candidates[::-1]
    precheck = dispatch.inspect(workspace, question)
    return ArchiveMatches(matched_paths=precheck.matched_paths or [], dependents=precheck.dependents[:MOST_DEPENDENTS])


def _holder_of_checkpoint(archives: Iterator[tuple[str, Archive]], name: str) -> str | None:
    """Return the segment that has a checkpoint. As in the journal, the newest with that label wins, else the id."""
    candidates = (
        (each.label == name != each.id, each.number, ref)
        for ref, archive in archives
        for each in archive.checkpoints
        if name in (each.label, each.id)
    )
    return max(candidates, default=(False, 0, None))[2]


def _matches(workspace: Workspace, archive: Archive, wanted: SearchArchive) -> bool:
    meant = [
        action
        for action in archive.actions
        if (action.in_effect if wanted.revert is None else action.reverted_by == wanted.revert)
        and action.is_of(wanted.kind)
    ]
    if not wanted.paths:
        return bool(meant)
    return any(_inspect(workspace, part, wanted).matching for part in (meant[:1], meant[1:]) if part)


def _inspect(workspace: Workspace, actions: list[Action], wanted: SearchArchive) -> Precheck:
    refs: list[tuple[str, str | None]] = [(action.id, action.effect.ref) for action in actions if action.effect]
    return dispatch.inspect(workspace, PrecheckQuery(actions=refs, paths=wanted.paths, action=wanted.action))
