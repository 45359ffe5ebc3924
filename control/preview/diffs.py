"""The diff of some of a run's actions: files, git, and effects outside the workspace."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.journal import Action
from takeback.contract.model.requests import Request
from takeback.contract.rules.revert.unmatched_selectors import unknown_action
from takeback.contract.text import clean
from takeback.control.preview.base import PreviewRun
from takeback.control.preview.store_run import StorePreviewRun
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.ref_changes import git_lines
from takeback.effects.files.patch import FilePatch, net_changes, patches
from takeback.effects.files.patch_redaction import Hide
from takeback.effects.revert.dispatch import outside_ref


def actions_of(preview_run: PreviewRun, named: str | list[str] | None, kind: str | None) -> list[Action]:
    """Return the actions that are named, or else all that are in effect."""
    journal = preview_run.state.journal
    request = Request(action=named, kind=kind)
    if journal.find(request.one_action) is None:
        preview_run.load_archive()
    if (one := journal.find(request.one_action)) is None or one.outcome == "running":
        preview_run.catch_up()
    if unknown := unknown_action(journal, request):
        raise TakebackError(unknown.code, clean(f"{unknown.reason} `takeback log` lists them."))
    return [action for action in journal.actions if request.may_select(action) and (named or action.in_effect)]


class RunDiff:
    def __init__(
        self, preview_run: PreviewRun, actions: list[Action], paths: Sequence[str] = (), kind: str | None = None
    ):
        self._preview_run = preview_run
        self._actions = actions
        self._paths = list(paths)
        self._kind = kind

    def files(self, hide: Hide | None = None) -> Iterator[FilePatch]:
        if not isinstance(self._preview_run, StorePreviewRun):
            return iter(())
        run = self._preview_run
        withheld = {path for each in self._changesets if hide for path in each.changes if each.is_outside(path)}
        return patches(run.blobs, net_changes(self._changesets, self._paths), run.workspace.path, hide, withheld)

    def git(self, for_viewer: bool = False) -> list[str]:
        if self._paths or not isinstance(self._preview_run, StorePreviewRun):
            return []
        shown = (each.without_outside() if for_viewer else each for each in self._changesets)
        return [line for changeset in shown for line in git_lines(changeset, self._preview_run.workspace.path)]

    def effects(self, with_lines: bool = True) -> Iterator[Json]:
        for action in [] if self._paths else self._actions:
            lines = self._preview_run.diff_of(action, self._kind) if with_lines else None
            if lines is not None or (action.is_outside and not with_lines):
                yield {**action.public(), "lines": lines}

    @cached_property
    def _changesets(self) -> list[Changeset]:
        assert isinstance(self._preview_run, StorePreviewRun)
        return [
            Changeset.load(self._preview_run.blobs, a.effect.ref)
            for a in self._actions
            if a.effect and not outside_ref(a)
        ]


def file_json(file: FilePatch, with_patch: bool = True) -> Json:
    return {
        "path": file.path,
        "oldPath": file.old_path,
        "status": file.status,
        "kind": file.kind,
        "added": file.added,
        "removed": file.removed,
        "remark": file.remark,
        "patch": "".join(f"{line}\n" for line in file.lines) if with_patch else None,
    }
