"""The folder that an export is written into: new or empty, and private until the export is whole."""

import os
import stat
from contextlib import suppress
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.text import printable
from takeback.effects.files.paths import ancestors_of
from takeback.store.home import Home
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.stored_run import StoredRun, open_attached_runs, runs_of
from takeback.store.system.paths import is_within

_ACLS = ("system.posix_acl_access", "system.posix_acl_default")


class ExportFolder:
    def __init__(self, path: str, home: Home) -> None:
        """Check the destination. The path is absolute, with links resolved in all but its last name."""
        self.path = path
        if is_within(path, str(home.path)):
            raise self._refusal("lies inside takeback's own home")
        if ".git" in path.lower().split("/"):
            raise self._refusal("lies inside a git repository's own folder", "Name a folder outside it.")
        if not os.path.isdir(nearest := next(filter(os.path.lexists, ancestors_of(path)), "/")):
            raise self._refusal(f"lies under {nearest}, which is not a folder")
        self._check_empty()
        if run := _open_run_around(path, home):
            why = f"is among the files of the open run {run.spec.run_id}, where a revert could delete it"
            raise self._refusal(why, "Name a folder outside the workspace, such as ../exported.")

    def open(self, original: str | None) -> int:
        """Make the folder, private. Returns the widest mode that it may get.

        That is no wider than it was, nor than the way to the `original` folder is.
        """
        widest = 0o7777 if original and self._is_as_hard_to_reach(original) else 0o700
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        try:
            os.mkdir(self.path, 0o700)
        except FileExistsError:
            self._check_empty()
            widest &= stat.S_IMODE(os.lstat(self.path).st_mode)
        os.chmod(self.path, 0o700)
        self._check_empty()  # Nobody else can put a link in it from now on.
        for name in _ACLS if hasattr(os, "removexattr") else ():
            with suppress(OSError):  # Or else all in it would inherit the grants of the folder above.
                os.removexattr(self.path, name, follow_symlinks=False)
        return widest

    def make_private(self, inner: str) -> None:
        """Make a folder inside, and those above it. Who could pass through the originals is not known."""
        for folder in reversed([inner, *ancestors_of(inner)]):
            if is_within(folder, self.path) and not os.path.lexists(folder):
                os.mkdir(folder, 0o700)
            elif is_within(folder, self.path) and not stat.S_ISDIR(os.lstat(folder).st_mode):
                raise NotADirectoryError(f"{folder} is not a folder")

    def _is_as_hard_to_reach(self, original: str) -> bool:
        """Whether the folders above the export keep out as many as those above the original.

        A project is often private only because a folder above it is, such as a home folder.
        """
        for folder in ancestors_of(original):
            if not is_within(self.path, folder) and not _is_open_to_all(folder):
                return False
        return True

    def _check_empty(self) -> None:
        with suppress(FileNotFoundError):
            mode = os.lstat(self.path).st_mode
            if stat.S_ISLNK(mode):
                raise self._refusal("is a link")
            if not stat.S_ISDIR(mode):
                raise self._refusal("is not a folder")
            if any(Path(self.path).iterdir()):
                raise self._refusal("is not empty")

    def _refusal(self, why: str, advice: str = "Name a new or an empty folder.") -> TakebackError:
        return TakebackError("bad_destination", printable(f"{self.path} {why}. Nothing was written. {advice}"))


def _open_run_around(path: str, home: Home) -> StoredRun | None:
    """Return an open run whose files include a path. A workspace that has gone may be exported into its own place."""
    for folder in filter(os.path.isdir, (path, *ancestors_of(path))):
        with suppress(TakebackError):  # Damage is no reason to withhold the last resort.
            for run in runs_of(home, folder):
                is_open = closed_at(run.folder) is None and run.spec
                if is_open and (folder != path or run.attached):
                    return run
    tracking = (run for run in open_attached_runs(home) for root in run.log.state().tracked if is_within(path, root))
    return next(tracking, None)


def _is_open_to_all(folder: str) -> bool:
    try:
        has_acl = hasattr(os, "listxattr") and _ACLS[0] in os.listxattr(folder)
        return os.stat(folder).st_mode & 0o011 == 0o011 and not has_acl
    except OSError:
        return False
