"""Writing and deleting files, each as an action of its own."""

import os
import shutil
from abc import abstractmethod
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.text import LABEL_LIMIT, printable
from takeback.control.mcp import call_tracking
from takeback.control.mcp.call import McpCall
from takeback.control.mcp.tools.base import McpTool, Text
from takeback.effects.base.recorder import RunRecorder
from takeback.effects.base.sqlite_files import database_of
from takeback.effects.files.paths import ancestors_of, relative
from takeback.effects.tracking.workspace import Workspace
from takeback.store.blobs.store import Blobs
from takeback.store.runs.log import LogState
from takeback.store.snapshots.trees import FILE, LINK, Snapshot, kind_of
from takeback.store.system.paths import is_within
from takeback.supervision.process.pause_for_revert import between_actions


class _FileTool(McpTool):
    idempotent = True
    open_world = False
    verb: ClassVar[str]

    path: Text
    """From the top of the workspace, or absolute."""

    @abstractmethod
    def change(self, path: Path) -> None: ...

    def target(self, given: str) -> str:
        return given

    async def perform(self, call: McpCall) -> Json:
        if "\0" in self.path:
            raise TakebackError("malformed", "A path cannot hold a NUL character.")
        run = await call.run_to_change()
        recorder = RunRecorder(run)
        workspace = Workspace(run)
        path = self.target(call.absolute((self.path,))[0])
        name = relative(path, workspace.path)
        failure = None
        with run.log.transaction() as log:
            recorder.check_gate()
            if run.attached:
                workspace.catch_up(log)
            label = recorder.clean(f"{self.verb} {name}", LABEL_LIMIT)
            with between_actions(workspace, log):
                call_tracking.begin(workspace, log, label, [path])
                if log.state.snapshot is None:
                    workspace.start_counting(log)
                _refuse_unprotected(workspace, log.state, path)
                workspace.begin_action(log, label, self.name)
                call.journaled = {"actionId": log.state.action, "reversible": True}
                log.commit()
                try:
                    self.change(Path(path))
                except OSError as error:
                    failure = error
                workspace.record_changes(log, "failed" if failure else "ok")
                call_tracking.end(workspace, log)
            for entry in log.entries:
                if entry["type"] == "noticed":
                    call.screen.warn(entry["text"])
        await call.announce_log(run)
        if failure:
            raise failure
        return {"path": name}


def _refuse_unprotected(workspace: Workspace, state: LogState, path: str) -> None:
    assert state.snapshot
    root = next((root for root in workspace.roots(state) if is_within(path, root)), None)
    if root is None:
        reason = f"{path} is outside the workspace. Nothing was done. `track` protects other paths."
        raise TakebackError("outside_workspace", printable(reason))
    folders = [each for each in ancestors_of(path) if is_within(each, root)]
    with Blobs(workspace.run.home) as blobs:
        kind = kind_of(Snapshot.load(blobs, state.snapshot).get(path))
    if os.path.isdir(path) and not os.path.islink(path):
        raise TakebackError("not_a_file", printable(f"{path} is a folder. Nothing was done."))
    is_not_stored = os.path.lexists(path) and kind not in (FILE, LINK)
    is_tracked_database = database_of(path) in (state.claimed or ())
    is_left_out = any(workspace.scope.leaves_out(os.fsencode(each), each != path) for each in (path, *folders))
    if is_not_stored or is_tracked_database or is_left_out:
        reason = f"{path} is ignored, too large or no plain file, so a change could not be undone. Nothing was done."
        raise TakebackError("unprotected", printable(reason))


class WriteFileTool(_FileTool):
    """Create or replace a text file in the workspace, with any folders that it needs, as one action that can be
    undone by itself. Your own tools for editing are protected too, once a run is open."""

    name = "write_file"
    title = "Write a file"
    verb = "Write"

    content: str
    """The whole of the new text."""

    def target(self, given: str) -> str:
        return os.path.realpath(given)

    def change(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Not in place, which would also change each hard link to it.
        fresh = path.with_name(f".takeback-{os.urandom(6).hex()}")
        try:
            fresh.write_bytes(self.content.encode(errors="replace"))
            with suppress(FileNotFoundError):
                shutil.copymode(path, fresh)
            fresh.replace(path)
        finally:
            fresh.unlink(missing_ok=True)


class DeleteFileTool(_FileTool):
    """Delete a file or a link in the workspace, as one action that can be undone by itself."""

    name = "delete_file"
    title = "Delete a file"
    verb = "Delete"

    def change(self, path: Path) -> None:
        path.unlink()


TOOLS = (WriteFileTool, DeleteFileTool)
