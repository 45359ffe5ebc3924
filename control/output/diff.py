"""Printing a diff as a pull request has it: the list of files first, then each file's patch."""

from collections.abc import Sequence

from takeback.contract.json_type import Json
from takeback.contract.model.journal import Action
from takeback.contract.text import count, printable
from takeback.control.output.run import show_action
from takeback.control.output.screen import Screen
from takeback.control.preview.base import PreviewRun
from takeback.control.preview.diffs import RunDiff, file_json
from takeback.control.preview.store_run import StorePreviewRun
from takeback.effects.files.patch import FilePatch

_LETTERS = {"added": ("A", "green"), "deleted": ("D", "red"), "modified": ("M", "yellow"), "renamed": ("R", "cyan")}
_LINE_STYLES = (("+++", "bold"), ("---", "bold"), ("@@", "cyan"), ("+", "green"), ("-", "red"))


def show_diff(
    screen: Screen, preview_run: StorePreviewRun, actions: list[Action], paths: list[str], stat: bool
) -> None:
    diff = RunDiff(preview_run, actions, paths)
    files = list(diff.files())
    git = diff.git()
    effects = list(diff.effects(not stat))
    if screen.as_json:
        listed = [file_json(file, not stat) for file in files]
        return screen.result({"runId": preview_run.state.setup.run_id, "files": listed, "git": git, "effects": effects})
    if not files and not git and not effects:
        return screen.note("No changes are in effect" + (" there." if paths else "."))
    added = sum(file.added for file in files)
    removed = sum(file.removed for file in files)
    if files or git:
        title = f"{count(len(files), 'file')} changed"
        screen.line((title, "bold"), (f" +{added:,}", "green"), (f" -{removed:,}", "red"))
    width = min(60, max((len(_title(file)) for file in files), default=0))
    for file in files:
        counts = [(f" +{file.added}" * bool(file.added), "green"), (f" -{file.removed}" * bool(file.removed), "red")]
        remark = file.remark or ("" if file.kind == "file" else file.kind)
        title = _title(file).ljust(width + 1 if remark or file.added or file.removed else 0)
        screen.line("  ", _LETTERS[file.status], f" {title}", *counts, (f" {remark}".rstrip(), "dim"))
    for line in git:
        screen.line("  ", ("G", "magenta"), f" {line}")
    if effects:
        screen.line((f"{count(len(effects), 'effect')} outside the workspace", "bold"))
    for effect in effects:
        screen.line(f"  {effect['id']:<5} ", (f"{effect['kind']:<8}", "magenta"), effect["label"])
    for file in files:
        _show_patch(screen, f"diff {file.path}", [] if stat else file.lines)
    _show_effects(screen, effects)


def show_steps(screen: Screen, preview_run: PreviewRun, actions: list[Action], stat: bool, kind: str | None) -> None:
    """Print a workflow's steps.

    They have no patch, only what they were, their compensation, and the effects that they journaled.
    """
    shown, effects = (
        [action.public() for action in actions],
        list(RunDiff(preview_run, actions, kind=kind).effects(not stat)),
    )
    screen.result(
        {"runId": preview_run.state.setup.run_id, "files": [], "git": [], "actions": shown, "effects": effects}
    )
    for action in shown:
        show_action(screen, action)
    _show_effects(screen, effects)
    if not shown:
        screen.note("No changes are in effect.")


def _show_effects(screen: Screen, effects: list[Json]) -> None:
    for effect in effects:
        _show_patch(screen, f"{effect['kind']} {effect['id']}: {effect['label']}", effect["lines"] or [])


def _show_patch(screen: Screen, title: str, lines: Sequence[str]) -> None:
    if lines:
        screen.line()
        screen.line((title, "bold"))
    for line in lines:
        screen.line((line, next((style for start, style in _LINE_STYLES if line.startswith(start)), "")))


def _title(file: FilePatch) -> str:
    return printable(f"{file.old_path} -> {file.path}" if file.old_path else file.path)
