"""Keeping an undo command from losing files in the workspace.

Such a command is meant for what lies outside. So the workspace is stored before it runs. Afterwards, what it deleted
comes back, and so do the paths that the run has changed, which are left to their own actions: those can tell a person's
later edits, and can be redone.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from takeback.contract.text import clean, some
from takeback.effects.base.effect import Stuck
from takeback.effects.base.sqlite_files import database_of
from takeback.effects.files import describe
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git.repository import repositories
from takeback.effects.files.paths import relative
from takeback.effects.files.replaced_files import note_replaced
from takeback.effects.files.reversal import revert
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.runs import effect_log
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.chunks import stored_chunks
from takeback.store.snapshots.trees import FILE, UNPROTECTED, Snapshot, kind_of
from takeback.store.system.atomic_files import read_json, write_json

_LONGEST_UNDO_NOTE = 200


def run_protected(run: StoredRun, folder: Path, undo: Callable[[], str]) -> str:
    """Run `undo` between two snapshots, and return its note with what was done about its writes.

    A repeat uses the same `folder`.
    """
    workspace = Workspace(run)
    file = folder / "snapshots.json"
    record = read_json(file)
    was_cut_off = record is not None
    if record is None:
        write_json(file, record := {"before": workspace.snapshot_now(run.log.state())})
    note = problem = ""
    try:
        note = undo()
    except Stuck as stuck:
        problem = str(stuck)
    if "after" not in record:
        record |= {"after": workspace.snapshot_now(run.log.state()), "late": was_cut_off}
        write_json(file, record)
    said = _restore_workspace(workspace, record, folder)
    words = problem or note
    if said:  # Its own words give way, since a note has a limit.
        words = " ".join([clean(words, _LONGEST_UNDO_NOTE).removesuffix(".") + ".", *said])
    if problem:
        raise Stuck(words)
    return words


def _restore_workspace(workspace: Workspace, record: dict[str, Any], folder: Path) -> list[str]:
    with Blobs(workspace.run.home) as blobs:
        written = Changeset.between(blobs, record["before"], Snapshot.load(blobs, record["after"]))
        if not written.changes:
            return []
        # After a crash, the person may have been at work for any length of time.
        own = set() if record["late"] else _changed_by(workspace.run, blobs)
        back = written.only(
            path
            for path, whole in _units_of(written).items()
            if UNPROTECTED not in map(kind_of, written.changes[path])
            and (whole in own or written.sides(whole).after is None)
        )
        copied = _copy_other_versions(written, back, workspace.path, folder / "files")
        overwritten = written.save()
        blobs.commit()
        note_replaced(workspace.run.folder, "undo-command", overwritten)
        reversal = revert(back, workspace.scope, False, folder / "attempt")
        blobs.commit()
        returned, git_dirs = describe.visible_changes(back.only(back.changes.keys() - reversal.stuck))
        if reversal.stuck:
            copied += _copy_other_versions(back.only(reversal.stuck), back.only(()), workspace.path, folder / "files")

    def named(paths: list[str]) -> str:
        return some(relative(path, workspace.path) for path in dict.fromkeys(paths))

    said = []
    if copied:
        said.append(f"{folder / 'files'} has the other version of {named(copied)}.")
    if returned or git_dirs:
        said.append(f"What it did to {named([*returned, *git_dirs])} is put back: files have actions of their own.")
    return said


def _units_of(changeset: Changeset) -> dict[str, str]:
    """Map each path to the repository or database that it is part of, since those are only valid as a whole."""
    in_git = {f"{git_dir}/{name}": git_dir for git_dir, names in repositories(changeset).items() for name in names}
    return {path: in_git.get(path) or database_of(path) for path in changeset.changes}


def _changed_by(run: StoredRun, blobs: Blobs) -> set[str]:
    found: set[str] = set()
    offset = 0
    while batches := run.log.read(offset):
        offset = batches[-1]["end"]
        for entry in (entry for batch in batches for entry in batch["entries"]):
            has_effect = entry["type"] == "ended" and entry["effect"]
            if has_effect and not effect_log.is_outside(entry["effect"]["ref"]):
                with suppress(Damaged):
                    changeset = Changeset.load(blobs, entry["effect"]["ref"])
                    found |= {whole for path, whole in _units_of(changeset).items() if path not in changeset.doubtful}
    return found


def _copy_other_versions(written: Changeset, back: Changeset, workspace: str, folder: Path) -> list[str]:
    """Copy into `folder` the version of each file that does not stay.

    A person's edit of that moment cannot be told from the command's.
    """
    copied = []
    for path, change in written.changes.items():
        entry = change.after if path in back.changes else change.before
        if entry and entry.kind == FILE:
            copy = folder / relative(path, workspace).lstrip("/")
            copy.parent.mkdir(0o700, parents=True, exist_ok=True)
            with copy.open("wb") as file:
                file.writelines(stored_chunks(written.blobs, entry))
            copied.append(path)
    return sorted(copied, key=lambda path: ("/.git/" in path, path))
