"""Put the files of a run from another machine in place. No folder is ever written over."""

import json
import os
import re
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from takeback.contract.errors import TakebackError
from takeback.contract.policy.placeholders import REFERENCE
from takeback.contract.text import printable, some
from takeback.effects.base.recorder import RunRecorder
from takeback.effects.files.git.layout import why_not_portable
from takeback.effects.files.permissions import apply_permissions
from takeback.effects.files.writer import write_stored
from takeback.effects.rebuild.final_state import TreeState
from takeback.effects.rebuild.writer import TreeBuilder, discard
from takeback.effects.revert.dispatch import is_selected
from takeback.effects.sql.databases.entries import FOUND
from takeback.effects.tracking.workspace_identity import identity_of
from takeback.store import machine_id
from takeback.store.blobs.store import Blobs
from takeback.store.path_locks import PathLock
from takeback.store.runs import effect_log
from takeback.store.runs.closed_marker import closed_at
from takeback.store.runs.stored_run import StoredRun, runs_around
from takeback.store.shared.lease import LeaseRecord
from takeback.store.snapshots.capture import capture
from takeback.store.snapshots.scope import SnapshotScope
from takeback.store.snapshots.trees import FILE, FOLDER, Entry, Snapshot
from takeback.store.system.atomic_files import read_json, sync_folder, write_json

_LOOPBACK = (
    r"([\w.-]+\.)?localhost(\.localdomain)?\.?|host\.(docker|containers)\.internal"
    r"|127(\.\d+){1,3}|\[?::1\]?|\[::\]|0\.0\.0\.0"
)
_ON_ITS_MACHINE = re.compile(
    rf'://([^/@"]*@)?({_LOOPBACK})(?![\w.-])|host(name)?"?[=:] ?"?(({_LOOPBACK})(?![\w.-])|/|%2F)',
    re.IGNORECASE,
)
"""An address that means something else on each machine."""


class WorkspacePlacement:
    """Checks that a run's files can be placed here, and writes them.

    A journal names files by their whole path, so a workspace has the same path on every machine.
    """

    def __init__(self, run: StoredRun, record: LeaseRecord, notes: Path) -> None:
        """Look at the workspace's path on this machine. `notes` keeps which folders here have been the run's."""
        self._run = run
        self._record = record
        self._notes = notes
        self._path = record.workspace
        self._missing: dict[str, Entry] = {}
        self.is_same_host = machine_id.is_host_of(record.holder, run.home, self._path)
        self.is_in_place = self.is_same_host and identity_of(self._path) == record.identity
        """The very folder is here: the two homes share a disk."""

    def check(self) -> None:
        """Refuse the run for whatever can be told without a download."""
        if self.is_in_place:
            return
        if not (self._is_free or self._is_an_old_copy):
            raise _refused(f"{self._path} exists there, and is not the run's folder")
        nearest = next(folder for folder in Path(self._path).parents if folder.exists())
        if not os.access(nearest, os.W_OK) or os.path.realpath(self._path) != self._path:
            raise _refused(f"it cannot make a folder at {self._path}")
        self._check_unused()

    def _check_unused(self) -> None:
        """Refuse a folder in which somebody has gone on working, so that it is not put aside under their hands."""
        run = self._run
        identity = identity_of(self._path)
        try:
            PathLock(run.home, run.key, self._record.run_id, "launch").check([self._path])
        except TakebackError:
            raise _refused(f"another run is working in or around {self._path} there") from None
        if identity is None:
            return
        for later in takewhile(lambda other: other.key != run.key, runs_around(run.home, self._path)):
            if later.log.state().workspace_identity == identity:
                raise _refused(f"run {later.spec.run_id} has since worked in {self._path} there. Move that folder away")
        left_at = closed_at(run.folder) if identity == run.log.state().workspace_identity else None
        if left_at and _has_changed(self._path, left_at):
            raise _refused(f"{self._path} has been changed there since the run left. Move that folder away")

    def check_services(self, staged: StoredRun) -> None:
        """Refuse a run that has used a service on its own machine.

        A revert here would reach another service of the same address, and could report what it has not done.
        """
        if self.is_same_host:
            return
        recorder = RunRecorder(staged)
        state = staged.log.state()
        effects = [each for each in effect_log.load_all(staged.log) if not (each.empty or each.irreversible)]
        tracked = (each for each in state.databases or () if FOUND not in each)  # Those that were found stay behind.
        for name, fields in [*((it["name"], it) for it in tracked), *((e.id, e.data) for e in effects)]:
            text = json.dumps(fields)
            for reference in {found[0] for found in REFERENCE.finditer(text)}:
                with suppress(TakebackError):
                    text = text.replace(reference, recorder.vault.reveal(reference))
            if _ON_ITS_MACHINE.search(text):
                raise _refused(f"{name} concerns a service on the run's own machine")
        for effect in (each for each in effects if each.kind.startswith("sql.sqlite") and not each.found):
            if not is_selected(recorder, effect, self._path, [self._path, *state.tracked]):
                raise _refused(f"{effect.id} concerns a database file that has stayed on the run's own machine")

    def check_what_is_tracked(
        self, blobs: Blobs, scope: SnapshotScope, files: Snapshot, repositories: list[str]
    ) -> None:
        """Refuse a run whose tracked paths differ here, or cannot be brought.

        What has the same path here may be something else, and a revert would take it for the run's.
        """
        if self.is_in_place:
            return
        is_top = files.get(f"{self._path}/.git") is not None
        for root, entry in files.roots.items():
            if root != self._path and os.path.lexists(root):
                if Snapshot(blobs, {root: entry}).changes_to(capture(blobs, scope, [root]).snapshot):
                    raise _refused(f"the run protects {root}, which is different there")
            elif root in repositories and (why := why_not_portable(root, self._path, is_top, scope.git_parts)):
                raise _refused(f"the repository {root} is not there, and cannot be brought: {why}")
            elif entry and entry.kind not in (FILE, FOLDER):
                raise _refused(f"the run protects {root}, which is neither a file nor a folder")
            elif entry:
                self._missing[root] = entry

    def rebuild(self, blobs: Blobs) -> list[str]:
        """Write the missing files, and return what the person should know."""
        self.check()
        notices = []
        if self._is_an_old_copy:
            aside = f"{self._path}.before-move-{os.urandom(3).hex()}"
            os.rename(self._path, aside)
            notices.append(f"An older copy of the workspace on {machine_id.own_name()} is now {aside}.")
        for root, entry in self._missing.items():
            gaps, lacking = self._write(blobs, root, entry)
            if lacking:
                notices.append(f"Brought without all of their owners, ACLs or attributes: {some(sorted(lacking))}.")
            if gaps:
                notices.append(f"Not brought to {machine_id.own_name()}: {some(sorted(gaps))}.")
        return notices

    def _write(self, blobs: Blobs, root: str, entry: Entry) -> tuple[dict[str, str], dict[str, str]]:
        """Write one root beside its place and then move it there, so that half of it is never taken for the whole."""
        os.makedirs(parent := os.path.dirname(root), exist_ok=True)
        draft = f"{parent.rstrip('/')}/.takeback-{self._run.key}"
        gaps = {}
        discard(draft)
        with suppress(FileNotFoundError):
            os.unlink(draft)
        if entry.kind == FOLDER:
            rebuild = TreeBuilder(blobs, TreeState(root=entry), root, draft, lambda: None)
            gaps = rebuild.run()
            lacking = rebuild.lacking
            write_json(self._notes, [*self._own_folders, identity_of(draft)])
            os.rename(draft, root)  # It replaces nothing but an empty folder.
        else:
            with open(draft, "x+b", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                write_stored(blobs, entry, file.fileno())
                lacking = {root: why} if (why := apply_permissions(file.fileno(), entry)) else {}
                os.fsync(file.fileno())
            os.link(draft, root)
            os.unlink(draft)
        sync_folder(Path(parent))
        return gaps, lacking

    @property
    def _is_free(self) -> bool:
        if not os.path.lexists(self._path):
            return True
        return os.path.isdir(self._path) and not (os.path.ismount(self._path) or os.listdir(self._path))

    @property
    def _own_folders(self) -> list[str]:
        return [*(read_json(self._notes) or []), *filter(None, [self._run.log.state().workspace_identity])]

    @property
    def _is_an_old_copy(self) -> bool:
        return identity_of(self._path) in self._own_folders


def _has_changed(root: str, since: float) -> bool:
    for folder, _, files in os.walk(root):
        for name in (".", *files):
            with suppress(OSError):
                if os.lstat(os.path.join(folder, name)).st_mtime > since:
                    return True
    return False


def _refused(why: str) -> TakebackError:
    return TakebackError("cannot_take", printable(f"The worker on {machine_id.own_name()} cannot take it: {why}."))
