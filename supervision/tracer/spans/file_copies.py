"""Note what is at a path, with a copy wherever no snapshot will have that version and a revert may need it."""

import json
import os
import stat
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from takeback.store.runs.file_versions import COPIES, FileVersion
from takeback.store.runs.trace_record import FileStamp
from takeback.store.snapshots.metadata import read_metadata
from takeback.store.system.inodes import file_clock_ns

if TYPE_CHECKING:
    from takeback.store.runs.log import LogState
    from takeback.store.snapshots.scope import SnapshotScope

_LARGEST_TEXT = 4 << 20
_LARGEST_OF_GIT = 64 << 20
_ROOM_TO_SPARE = 256 << 20
_MOST_REMEMBERED = 200_000
_COARSE_TICK_NS = 2 * 10**9


class CpuBudget:
    """Limits some work to a share of the time that passes, beyond a first allowance of processor time."""

    def __init__(self, seconds: float, share: float) -> None:
        self._most = self._left = seconds
        self._share = share
        self._at = time.monotonic()

    def has_room(self) -> bool:
        now = time.monotonic()
        self._left = min(self._most, self._left + (now - self._at) * self._share)
        self._at = now
        return self._left > 0

    def __enter__(self) -> None:
        self._left += time.process_time()

    def __exit__(self, *exception: object) -> None:
        self._left -= time.process_time()


class ScannedPlaces:
    """What the run's snapshots hold, and since when. It reads the log without its lock, and only if that has grown."""

    def __init__(self, run_folder: str) -> None:
        self._folder = run_folder
        with open(f"{run_folder}/spec.json", "rb") as file:
            self._spec: dict[str, Any] = json.load(file)
        self._log_size = 0
        self._state: LogState | None = None
        self._began_ns = file_clock_ns()
        self.roots: list[str] = [self._spec["workspace"], *self._spec.get("repositories", ())]
        self._git_folders = tuple(f"{folder}/" for folder in self.roots[1:])
        self.skips_bytecode = not any(pattern.startswith("!") for pattern in self._spec["settings"]["ignore"])

    def refresh(self) -> None:
        with suppress(FileNotFoundError):
            if (size := os.stat(f"{self._folder}/log").st_size) != self._log_size:
                from pathlib import Path

                from takeback.store.runs.log import RunLog

                self._state, self._log_size = RunLog(Path(self._folder, "log")).state(), size
                self.roots = list(dict.fromkeys([*self.roots, *self._state.tracked]))

    @property
    def is_over(self) -> bool:
        """Whether no action will have what the run's processes still do."""
        return self._state is not None and self._state.phase == "ended" and self._state.snapshot is None

    def may_lack(self, status: os.stat_result) -> bool:
        """Whether a file has changed since the latest snapshot was begun."""
        cursor = self._state and self._state.trace_cursor
        since: int = cursor["scan"][1] if cursor else self._began_ns
        return status.st_ctime_ns >= since - (0 if status.st_ctime_ns % 10**7 else _COARSE_TICK_NS)

    def leaves_out(self, path: str, is_folder: bool) -> bool:
        root = max((root for root in self.roots if f"{path}/".startswith(f"{root}/")), key=len, default=path)
        while len(path) > len(root):
            if self.scope.leaves_out(os.fsencode(path), is_folder):
                return True
            path, is_folder = path.rpartition("/")[0], True
        return False

    def is_of_git(self, path: str) -> bool:
        return "/.git/" in path or path.startswith(self._git_folders)

    @cached_property
    def scope(self) -> "SnapshotScope":
        from takeback.contract.policy.settings import WorkspaceSettings
        from takeback.store.snapshots.scope import SnapshotScope

        return SnapshotScope(self._spec["workspace"], WorkspaceSettings(**self._spec["settings"]), self._folder)


class FileCopies:
    def __init__(self, run_folder: str, places: ScannedPlaces) -> None:
        self._run_folder = run_folder
        self._places = places
        self._budget = CpuBudget(1.0, 0.05)
        self._left: dict[str, int] = {}
        """A fingerprint of what the run has last left at each path."""
        self._latest: dict[str, str] = {}
        """The copies of those versions. Once the run itself has written over one, nothing needs it."""
        self._copied: set[str] = set()
        self._last_name = 0

    def knows(self, path: str) -> bool:
        return bool(self._left.get(path))

    def found(self, path: str, status: os.stat_result, is_scanned: bool) -> FileVersion | None:
        """Note what the run is about to change, if that is another process's work which nothing has stored.

        What no snapshot holds is stored elsewhere, when the run first changes it.
        """
        left = self._left.get(path)
        if left == _fingerprint(status):
            return None
        self._latest.pop(path, None)
        if not (is_scanned or left is not None) or not self._places.may_lack(status):
            return None
        self._places.refresh()
        is_folder = stat.S_ISDIR(status.st_mode)
        if self._places.is_over or not self._places.may_lack(status) or self._places.leaves_out(path, is_folder):
            return None
        # It may be the only copy of a person's work, so only a file that two programs keep writing can go without.
        is_due = path not in self._copied or self._budget.has_room()
        self._copied.add(path)
        return self._version(path, status, self._places.scope.settings.max_file_size if is_due else -1)

    def left(self, path: str, status: os.stat_result | None, found: os.stat_result | None) -> FileVersion:
        """Note what the run has left. A copy lets a later edit be merged, for which there must be an earlier file."""
        is_new = found is None and path not in self._left
        if len(self._left) > _MOST_REMEMBERED:
            self._left.clear()
        self._left[path] = _fingerprint(status) if status else 0
        if is_new and status and not self._places.is_of_git(path):
            return self._version(path, status, -1)
        copy = self._latest.pop(path, None)
        if status and found and FileStamp.of(found)[1:4] == FileStamp.of(status)[1:4]:
            version = self._version(path, status, -1)
            version = version._replace(contents=copy or version.contents)
        else:
            if copy:
                with suppress(OSError):
                    os.unlink(f"{self._folder}/{copy}")
            if status is None:
                return FileVersion(None)
            version = self._mergeable_version(path, status)
        if version.contents and stat.S_ISREG(status.st_mode):
            self._latest[path] = version.contents
        return version

    def _mergeable_version(self, path: str, status: os.stat_result) -> FileVersion:
        places = self._places
        is_of_git = places.is_of_git(path)
        is_object = is_of_git and ("/objects/" in path or "/lfs/" in path)
        if is_object or places.is_over or not self._budget.has_room() or places.leaves_out(path, False):
            return self._version(path, status, -1)
        return self._version(path, status, _LARGEST_OF_GIT if is_of_git else _LARGEST_TEXT, only_text=not is_of_git)

    def _version(self, path: str, status: os.stat_result, largest: int, only_text: bool = False) -> FileVersion:
        metadata, contents = "", None
        try:
            metadata = read_metadata(path, status).hex()
            if stat.S_ISLNK(status.st_mode):
                contents = os.readlink(path)
            elif status.st_size <= largest and stat.S_ISREG(status.st_mode):
                with self._budget:
                    contents = self._copy(path, status, only_text)
        except OSError:
            pass  # With no copy, a revert leaves the file and names it.
        return FileVersion(FileStamp.of(status), metadata, contents)

    def _copy(self, path: str, status: os.stat_result, only_text: bool) -> str | None:
        source = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC)
        try:
            if only_text and b"\0" in os.pread(source, 4096, 0):
                return None
            if status.st_size > _LARGEST_TEXT:
                room = os.statvfs(self._run_folder)
                if room.f_bavail * room.f_frsize < 2 * status.st_size + _ROOM_TO_SPARE:
                    return None
            self._last_name = max(time.time_ns(), self._last_name + 1)
            copy = f"{self._folder}/{self._last_name}"
            target = os.open(copy, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_CLOEXEC, 0o600)
            is_whole = False
            try:
                left = status.st_size
                while left and (sent := os.sendfile(target, source, None, left)):
                    left -= sent
                is_whole = not left and _fingerprint(os.fstat(source)) == _fingerprint(status)
            finally:
                os.close(target)
                if not is_whole:
                    os.unlink(copy)
            return str(self._last_name) if is_whole else None
        finally:
            os.close(source)

    @cached_property
    def _folder(self) -> str:
        folder = self._run_folder
        for name in COPIES.split("/"):  # The folder of a run that has been dropped is not made again.
            folder = f"{folder}/{name}"
            with suppress(FileExistsError):
                os.mkdir(folder, 0o700)
        return folder


def _fingerprint(status: os.stat_result) -> int:
    if stat.S_ISDIR(status.st_mode):
        return hash((status.st_ino, status.st_mode, status.st_uid, status.st_gid))
    # A file's ctime also moves when another of its names comes or goes.
    changed = status.st_ctime_ns if status.st_nlink == 1 else (status.st_mode, status.st_uid, status.st_gid)
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, changed))
