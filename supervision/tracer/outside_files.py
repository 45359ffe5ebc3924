"""Has each file outside the workspace stored just before the run first changes it."""

import os
import stat
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from takeback.effects.files.outside.places import Places
from takeback.effects.files.outside.scratch import ScratchFiles
from takeback.supervision.tracer import own_code
from takeback.supervision.tracer.observer import ChangingCall, Observer, TracedProcess, TracedProgram, WatchedLaunch

if TYPE_CHECKING:
    from takeback.effects.files.outside.originals import OriginalsWriter

_MOVES = ("rename", "exchange")
_NO_CHANGE = ("utimes", "bind")
"""Times are not stored, and a socket is of no use without its server."""
_PUSHED_TO = "pushed to"

_followed: tuple[ChangingCall | None, tuple[str, ...]] = None, ()


def followed_outside(call: ChangingCall) -> tuple[str, ...]:
    """Tell a later observer which of the present call's paths are followed. A folder stands for all under it."""
    return _followed[1] if _followed[0] is call else ()


class OutsideFiles(Observer):
    def __init__(self, watched: WatchedLaunch) -> None:
        super().__init__(watched)
        self._workspace = f"{watched.workspace}/"
        self._environment: dict[str, str] | None = None
        self._user = os.geteuid()
        self._linked: dict[tuple[int, int], str] = {}
        """The outside files to which the run has made hard links, by device and inode."""

    def after_exec(self, process: TracedProcess, program: TracedProgram) -> None:
        if self._environment is None:
            self._environment = process.environment()
        if remote := _pushed_to(program):
            process.notes[_PUSHED_TO] = remote

    def before_change(self, call: ChangingCall) -> None:
        global _followed
        if call.kind == "link" and call.source:
            self._note_link(call.source)
        elif self._linked and call.before and call.kind in ("write", "metadata") and call.name not in _NO_CHANGE:
            self._store_linked(call, call.before)
        source = call.source if call.kind in _MOVES else None
        is_inside = call.path.startswith(self._workspace) and (source is None or source.startswith(self._workspace))
        if is_inside or call.name in _NO_CHANGE:
            return
        if self._environment is None:
            self._environment = call.process.environment()
        paths = self._concerned_by_move(call, source) if source else self._concerned(call)
        if not paths or own_code.role_of(call.process) == own_code.PROGRAM or self._is_sure_to_fail(call):
            return
        if remote := call.process.notes.get(_PUSHED_TO):
            paths = tuple(path for path in paths if not f"{path}/".startswith(remote))
        if not (paths := tuple(path for path in paths if not self._originals.has_snapshots_of(path))):
            return
        _followed = call, paths
        if source:
            self._store_move(call, source, paths)
        else:
            self._originals.before_change(call.process.pid, call.path, call.before, call.kind == "delete")

    def tick(self) -> None:
        if "_scratch" in vars(self):
            self._scratch.forget_removed()

    def close(self) -> None:
        if "_scratch" in vars(self):
            self._scratch.close()
        if "_originals" in vars(self):
            self._originals.close()

    def _note_link(self, source: str) -> None:
        """Remember a file that can now be written under another name. Most never are, so it is not stored yet."""
        if not source.startswith(self._workspace) and not self._places.is_left_out(source):
            with suppress(OSError):
                status = os.lstat(source)
                self._linked.setdefault((status.st_dev, status.st_ino), source)

    def _store_linked(self, call: ChangingCall, status: os.stat_result) -> None:
        """Store the outside file that a call is about to change through a link of the run's."""
        path = self._linked.get((status.st_dev, status.st_ino))
        if path is None or path == call.path or own_code.role_of(call.process) == own_code.PROGRAM:
            return
        try:
            is_still_there = os.path.samestat(os.lstat(path), status)
        except OSError:
            return
        if is_still_there and self._note_change(path, True, False) and not self._originals.has_snapshots_of(path):
            self._originals.before_change(call.process.pid, path, status, False)

    def _concerned(self, call: ChangingCall) -> tuple[str, ...]:
        is_deleted = call.kind == "delete"
        return (call.path,) if self._note_change(call.path, call.before is not None, is_deleted) else ()

    def _concerned_by_move(self, call: ChangingCall, source: str) -> tuple[str, ...]:
        is_source_followed = self._note_change(source, True, is_deleted=call.kind == "rename")
        # What was not scratch before does not become so by a move.
        keeps_its_worth = is_source_followed or f"{source}/".startswith(self._workspace)
        is_target_followed = self._note_change(call.path, call.before is not None or keeps_its_worth, False)
        return (source,) * is_source_followed + (call.path,) * is_target_followed

    def _note_change(self, path: str, exists: bool, is_deleted: bool) -> bool:
        """Keep track of the run's scratch files, and return whether a change of this path counts."""
        if f"{path}/".startswith(self._workspace) or self._places.is_left_out(path, exists, is_deleted):
            return False
        if (temporary := self._places.temporary_folder_of(path)) is None:
            return True
        if not exists:
            return not self._scratch.create(path, temporary)
        is_scratch = self._scratch.is_scratch(path, temporary)
        if is_deleted:
            self._scratch.remove(path, is_scratch)
        return not is_scratch

    def _store_move(self, call: ChangingCall, source: str, tops: tuple[str, ...]) -> None:
        prefixes = tuple(f"{top}/" for top in tops)

        def is_followed(path: str) -> bool:
            if path in tops:
                return True
            if not path.startswith(prefixes) or self._originals.has_snapshots_of(path):
                return False
            return not self._places.is_left_out(path, is_deleted=True)

        self._originals.before_move(call.process.pid, source, call.path, is_followed, call.kind == "exchange")

    def _is_sure_to_fail(self, call: ChangingCall) -> bool:
        """Whether a call is on another user's file and lacks the right, as most of those of `rm -rf /` do."""
        if call.before is None or self._user in (0, call.before.st_uid) or call.kind == "metadata":
            return False
        if call.kind == "write":
            return stat.S_ISREG(call.before.st_mode) and not os.access(call.path, os.W_OK)
        return not os.access(os.path.dirname(call.path), os.W_OK)

    @cached_property
    def _places(self) -> Places:
        return Places(self._environment or os.environ, self.watched.workspace, self.watched.home)

    @cached_property
    def _scratch(self) -> ScratchFiles:
        return ScratchFiles(self.watched.folder)

    @cached_property
    def _originals(self) -> "OriginalsWriter":
        from takeback.effects.files.outside.originals import OriginalsWriter
        from takeback.store.home import Home
        from takeback.store.runs.stored_run import StoredRun

        return OriginalsWriter(StoredRun(Home(Path(self.watched.home)), self.watched.key))


def _pushed_to(program: TracedProgram) -> tuple[str, ...] | None:
    """Return the folders that a program may mean, if it receives a push.

    A push is named and never taken back, also to a repository on this machine: others may have fetched it.
    """
    words = [os.path.basename(word) for word in program.argv[:2]]
    if words[:1] != ["git-receive-pack"] and words != ["git", "receive-pack"]:
        return None
    given = os.path.join(program.cwd, os.path.expanduser(program.argv[-1])).rstrip("/")
    return tuple(f"{os.path.realpath(given + suffix)}/" for suffix in ("", ".git"))
