"""A diff that reads like a pull request: the list of files first, then each file's patch."""

from takeback.contract.journal import Action
from takeback.contract.text import count, printable
from takeback.control.cli.screen import Screen
from takeback.control.cli.views import show_action
from takeback.control.replica import Replica
from takeback.effects.changeset import Changeset
from takeback.effects.patch import FilePatch, git_summary, net_changes, patches

_LETTERS = {"added": ("A", "green"), "deleted": ("D", "red"), "modified": ("M", "yellow"), "renamed": ("R", "cyan")}
_LINE_STYLES = (("+++", "bold"), ("---", "bold"), ("@@", "cyan"), ("+", "green"), ("-", "red"))


def show_diff(screen: Screen, replica: Replica, changesets: list[Changeset], paths: list[str], stat: bool) -> None:
    root = replica.workspace.path
    files = list(patches(replica.blobs, net_changes(changesets, paths), root))
    git = [] if paths else [line for changeset in changesets for line in git_summary(changeset, root)]
    if screen.as_json:
        return screen.result(
            {"runId": replica.state.setup.run_id, "files": [_json(f, stat) for f in files], "git": git}
        )
    if not files and not git:
        return screen.note("No changes are in effect" + (" there." if paths else "."))
    added, removed = sum(file.added for file in files), sum(file.removed for file in files)
    screen.line((f"{count(len(files), 'file')} changed", "bold"), (f" +{added:,}", "green"), (f" -{removed:,}", "red"))
    width = min(60, max((len(_title(file)) for file in files), default=0))
    for file in files:
        tally = [(f" +{file.added}" * bool(file.added), "green"), (f" -{file.removed}" * bool(file.removed), "red")]
        remark = file.remark or ("" if file.kind == "file" else file.kind)
        title = _title(file).ljust(width + 1 if remark or file.added or file.removed else 0)
        screen.line("  ", _LETTERS[file.status], f" {title}", *tally, (f" {remark}".rstrip(), "dim"))
    for line in git:
        screen.line("  ", ("G", "magenta"), f" {line}")
    for file in files:
        if file.lines and not stat:
            screen.line()
            screen.line((f"diff {file.path}", "bold"))
            for line in file.lines:
                style = next((style for start, style in _LINE_STYLES if line.startswith(start)), "")
                screen.line((line, style))


def show_steps(screen: Screen, run_id: str, actions: list[Action]) -> None:
    """A workflow's steps have no patch, only what they were and what undoes them."""
    shown = [action.public() for action in actions]
    screen.result({"runId": run_id, "files": [], "git": [], "actions": shown})
    for action in shown:
        show_action(screen, action)
    if not shown:
        screen.note("No changes are in effect.")


def _title(file: FilePatch) -> str:
    return printable(f"{file.old_path} -> {file.path}" if file.old_path else file.path)


def _json(file: FilePatch, stat: bool) -> dict[str, object]:
    return {
        "path": file.path,
        "oldPath": file.old_path,
        "status": file.status,
        "kind": file.kind,
        "added": file.added,
        "removed": file.removed,
        "remark": file.remark,
        "patch": None if stat else "".join(f"{line}\n" for line in file.lines),
    }
