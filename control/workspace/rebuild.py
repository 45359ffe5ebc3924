"""Rebuilding a run's lost workspace from the store, in a staging folder that is then moved into place."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean, printable, some
from takeback.effects.files.paths import relative
from takeback.effects.rebuild import writer
from takeback.effects.rebuild.final_state import TreeState, final_state_of
from takeback.effects.tracking import conversation
from takeback.effects.tracking.workspace import Workspace
from takeback.effects.tracking.workspace_identity import identity_of
from takeback.store.blobs.store import Blobs, Damaged
from takeback.store.runs import cleanup_lock
from takeback.store.runs.log import now
from takeback.store.runs.stored_run import StoredRun, runs_around
from takeback.store.system.atomic_files import read_hint, sync_folder, write_json

REGISTRATION = "workspace.json"
_INTENT = "rebuilding.json"
_MOST_NAMED = 8
_PATHS_BETWEEN_CHECKS = 200


@dataclass
class OpenedWorkspace:
    rebuilt: bool = False
    gaps: list[str] = field(default_factory=list)
    """Sentences on how the folder, when it was rebuilt, differed from the run's."""


class WorkspaceOpener:
    """Registers a run's folder as opened, and first rebuilds it if it is gone.

    `ask_temporal` raises a refusal if the run's state no longer allows it.
    """

    def __init__(self, run: StoredRun, by: str | None, ask_temporal: Callable[[], None]) -> None:
        self._run = run
        self._by = by
        self._ask_temporal = ask_temporal
        self._path = run.spec.workspace
        self._staging = writer.aside_for(run)
        self._made_parents: list[Path] = []
        self._has_begun = False
        self._paths_written = 0
        self.interrupted = threading.Event()

    def open(self) -> OpenedWorkspace:
        cleanup_lock.refuse_if_cleaning(self._run)
        with cleanup_lock.lock_in(self._run, "workspace.lock"):  # Whoever comes second finds the first one's folder.
            self._release()  # What a crash has left.
            if self._is_in_place():
                with self._checked_again():
                    if self._is_in_place():
                        return self._register(rebuilt=False)
            try:
                return self._rebuild()
            except BaseException as error:
                self._release()
                if self._has_begun and isinstance(error, TakebackError):
                    released = "The copy that this request had rebuilt was removed, and nothing else was touched."
                    raise TakebackError(error.code, f"{error.reason} {released}") from None
                raise

    def _is_in_place(self) -> bool:
        """Whether the run's folder is there. It refuses if something else is, or if it is not safe to say."""
        run = self._run
        cleanup_lock.refuse_if_cleaning(run)
        state = run.log.state()
        if state.phase != "ended" and state.gate != "held":
            raise still_at_work(run.spec.run_id)
        if Workspace(run).is_conversation(state):
            conversation.check_no_call_running(state)
        with self._only_run_here():
            run.lock("reading").check([self._path])
        identity = identity_of(self._path)
        own = (state.workspace_identity, (read_hint(run.folder / _INTENT) or {}).get("identity"))
        if os.path.realpath(self._path) == self._path:
            if identity is None:
                return False
            if identity in own and os.path.isdir(self._path):
                return True
        reason = (
            f"What is at {self._path} now is not the folder that run {run.spec.run_id} worked in, and was not "
            "touched. Put the run's folder back, or move this out of the way to have it rebuilt."
        )
        raise TakebackError("workspace_ambiguous", printable(reason))

    def _rebuild(self) -> OpenedWorkspace:
        run = self._run
        with Blobs(run.home) as blobs:
            try:
                left = self._last_left(blobs)
                self._make_parents()
                self._has_begun = True
                rebuilding = writer.TreeBuilder(blobs, left, self._path, self._staging, self._check_not_cancelled)
                omitted = rebuilding.run()
            except (OSError, TakebackError) as error:
                cleanup_lock.refuse_if_cleaning(run)  # That is the cause, if it has taken the contents away.
                if isinstance(error, Damaged):
                    reason = f"{self._path} cannot be rebuilt. The list of its files is lost: {error.reason}."
                    raise TakebackError(error.code, printable(reason)) from None
                raise
            with self._checked_again(), ExitStack() as stack:
                with self._only_run_here():
                    stack.enter_context(run.lock("workspace").held([self._path]))
                if self._last_left(blobs) != left:
                    raise TakebackError("in_progress", "The run's files changed while they were rebuilt. Ask again.")
                gaps = _gaps_in_words(run, left, omitted, rebuilding.lacking)
                # After a crash between the rename and the log, this says whose the folder is.
                write_json(run.folder / _INTENT, {"identity": identity_of(self._staging), "gaps": gaps})
                self._check_not_cancelled()
                if self._is_in_place():
                    self._release()
                    return self._register(rebuilt=False)
                os.rename(self._staging, self._path)
                self._made_parents = []
                self._has_begun = False
                sync_folder(Path(self._path).parent)
                return self._register(rebuilt=True)

    def _last_left(self, blobs: Blobs) -> TreeState:
        if left := final_state_of(self._run, blobs):
            return left
        reason = f"{self._path} is gone, and the store has no snapshot of it from run {self._run.spec.run_id}."
        raise TakebackError("workspace_missing", printable(reason))

    @contextmanager
    def _checked_again(self) -> Iterator[None]:
        """Check the run's state again, and hold it.

        Meanwhile the worker carries out no order of this run, and no cleanup begins.
        """
        cleanup_lock.refuse_if_cleaning(self._run)
        with cleanup_lock.lock_in(self._run, "orders.lock"), cleanup_lock.held_off(self._run):
            self._ask_temporal()
            yield

    @contextmanager
    def _only_run_here(self) -> Iterator[None]:
        try:
            yield
        except TakebackError as error:
            raise TakebackError("workspace_ambiguous", error.reason) from None

    def _register(self, rebuilt: bool) -> OpenedWorkspace:
        run = self._run
        identity = identity_of(self._path)
        if (former := run.log.state().workspace_identity) != identity:
            self._move_earlier_runs_in(former)
            Workspace(run).adopt_rebuilt_folder()
        state = run.log.state()
        record = {"identity": identity, "launch": state.launch, "actions": state.actions, "by": self._by, "at": now()}
        write_json(run.folder / REGISTRATION, record)
        return OpenedWorkspace(rebuilt, gaps_of(run))

    def _move_earlier_runs_in(self, former: str | None) -> None:
        """Point the earlier runs of the same folder at the rebuilt one, so that they can be undone there."""
        runs = runs_around(self._run.home, self._path)
        if former and any(run.key == self._run.key for run in runs):
            for earlier in runs:
                with suppress(OSError, TakebackError), cleanup_lock.held_off(earlier):
                    if earlier.log.state().workspace_identity == former:
                        Workspace(earlier).adopt_rebuilt_folder()

    def _check_not_cancelled(self) -> None:
        if self.interrupted.is_set():
            raise TakebackError("interrupted", "The request was interrupted.")
        self._paths_written += 1
        if self._paths_written % _PATHS_BETWEEN_CHECKS == 0:
            cleanup_lock.refuse_if_cleaning(self._run)

    def _make_parents(self) -> None:
        for folder in reversed(Path(self._path).parents):
            if not os.path.lexists(folder):
                with suppress(FileExistsError):
                    folder.mkdir()
                    self._made_parents.append(folder)

    def _release(self) -> None:
        """Remove the staging folder and the parents made for it. A folder that a person was given is never removed."""
        while os.path.isdir(self._staging) and not os.path.islink(self._staging):
            (self._run.folder / _INTENT).unlink(missing_ok=True)
            with suppress(FileNotFoundError):  # `gc` is removing it too.
                writer.discard(self._staging)
        while self._made_parents:
            with suppress(OSError):  # Somebody has put something in it.
                self._made_parents.pop().rmdir()


def still_at_work(run_id: str) -> TakebackError:
    reason = f"The agent of run {run_id} is still at work. Hold it with `takeback takeover`, or `takeback cancel` it."
    return TakebackError("agent_live", printable(reason))


def registration(run: StoredRun) -> dict[str, Any] | None:
    """Return the record of an opened workspace, if its folder is in place and the run has done nothing since."""
    record: dict[str, Any] | None = read_hint(run.folder / REGISTRATION)
    if not record:
        return None
    state = run.log.state()
    current = (identity_of(run.spec.workspace), state.launch, state.actions)
    return record if current == (record["identity"], record["launch"], record["actions"]) else None


def gaps_of(run: StoredRun) -> list[str]:
    """Return how a rebuilt folder differs from the run's. It is empty for a folder that was not rebuilt."""
    intent = read_hint(run.folder / _INTENT)
    return intent["gaps"] if intent and intent["identity"] == identity_of(run.spec.workspace) else []


def _gaps_in_words(run: StoredRun, left: TreeState, omitted: dict[str, str], lacking: dict[str, str]) -> list[str]:
    gaps = []
    if left.vanished:
        gaps.append("The folder had gone by the end of the run's last action, so this is how it was before.")
    if omitted:
        named = (f"{path} ({why})" for path, why in sorted(omitted.items()))
        gaps.append(f"Left out: {some(named, _MOST_NAMED, '; ')}.")
    if lacking:
        named = (f"{path} ({why})" for path, why in sorted(lacking.items()))
        gaps.append(f"Written, but not as it was: {some(named, _MOST_NAMED, '; ')}.")
    if left.behind:
        behind = some(sorted(relative(path, run.spec.workspace) for path in left.behind), _MOST_NAMED)
        gaps.append(f"Not stored after a revert or redo, and so as it was before that: {behind}.")
    ignored = f", what is ignored ({some(run.spec.settings.ignore, _MOST_NAMED)})" if run.spec.settings.ignore else ""
    gaps.append(f"Never stored: caches{ignored}, and edits since the run last looked.")
    return [clean(gap, 2000) for gap in gaps]
