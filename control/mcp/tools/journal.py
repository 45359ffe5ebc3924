"""The tools that read the journal, set checkpoints, track, and revert."""

from contextlib import nullcontext
from functools import partial
from typing import Annotated, ClassVar

from pydantic import Field

from takeback.contract import names
from takeback.contract.json_type import Json
from takeback.contract.text import LABEL_LIMIT, clean
from takeback.control.mcp.call import McpCall
from takeback.control.mcp.secrets import resolved
from takeback.control.mcp.tools import effect_jobs
from takeback.control.mcp.tools.base import Arguments, McpTool, Text, Texts
from takeback.control.mcp.tools.effect_process import effect_process
from takeback.control.mcp.tools.effect_worker import EffectJob
from takeback.control.operations.checkpoint import request_checkpoint
from takeback.control.operations.diff import print_diff
from takeback.control.operations.log import print_log
from takeback.control.operations.revert import RevertOperation
from takeback.control.operations.session import signed
from takeback.control.output.requests import found_undo_command
from takeback.effects.base.recorder import RunRecorder
from takeback.effects.tracking import mcp_calls, protection
from takeback.effects.tracking.workspace import Workspace
from takeback.supervision.process import pause_for_revert

TRACK_TIMEOUT = 600
_STATUS_KEYS = (
    *("workspace", "state", "closed", "needsPerson", "pending", "checkpoint", "actions", "actionCount"),
    *("stuckSinceCheckpoint", "anythingInEffect", "failure", "openItems", "notices"),
)
_REVERT_KEYS = (
    *("dryRun", "complete", "checkpoint", "actions", "paths", "refs", "stays", "unlisted"),
    *("reverted", "redone", "failed", "problems", "notes", "migrationsLeft", "hosts"),
)


class CheckpointTool(McpTool):
    """Mark a point that `rollback` can return to. Set one before risky work. If no run is open, this starts one,
    and the workspace's files are protected from then on, whichever tool edits them."""

    name = "checkpoint"
    title = "Set a checkpoint"
    destructive = open_world = False

    label: Text | None = None
    """A short name, such as before-migration."""

    async def perform(self, call: McpCall) -> Json:
        label = self.label and clean(self.label, LABEL_LIMIT)
        run = await call.run_to_change(label)
        id = names.START_CHECKPOINT
        if not call.started_run:
            id = await request_checkpoint(call, run.spec.run_id, signed(None, label=label, byAgent=True))
        return {"checkpoint": {"id": id, "label": label or id}}


class TrackTool(McpTool):
    """Protect paths outside the workspace, or a development database, as they are now. Whatever changes them
    afterwards, such as psql or a migration run from the shell, can then be taken back. Call it before the change.
    It holds for the project's later runs too, until a person untracks it."""

    name = "track"
    title = "Protect a path or a database"
    destructive = False
    idempotent = True

    targets: Texts
    """Paths, or database URLs (postgresql://…, sqlite:///…). ${NAME} stands for the URL in that variable."""

    async def perform(self, call: McpCall) -> Json:
        run = await call.run_to_change()
        work = partial(effect_jobs.track, tuple(resolved(target, run) for target in self.targets))
        with mcp_calls.in_flight(run) as is_asked_to_end:
            reasons_to_stop = call.queued.reasons_to_stop(TRACK_TIMEOUT, is_asked_to_end)
            done = effect_process().perform(EffectJob(run.home.path, run.key, work), reasons_to_stop)
        call.screen.warnings += done["warnings"]
        await call.announce_log(run)
        protected = protection.targets_of(run.log.state())
        return {"workspace": run.spec.workspace, "tracked": [each.name for each in protected if each.how == "tracked"]}


class StatusTool(McpTool):
    """Where the run stands: its state (`taken-over` means that a person is in charge), the checkpoint that a bare
    rollback returns to, the newest actions, and what is stuck. Edits since the last action show only in `diff`."""

    name = "status"
    title = "Show the run's status"
    read_only = True
    open_world = False

    async def perform(self, call: McpCall) -> Json:
        run_id = call.run_to_read().spec.run_id
        async with call.open_run(run_id) as (operator, _):
            status = await operator.status(run_id)
        return {key: status[key] for key in _STATUS_KEYS}


class LogTool(McpTool):
    """List the run's checkpoints and actions, newest first, with the ids that `undo`, `diff` and `rollback` take.
    An action's status is done, reverted or stuck. An `empty` one changed nothing in the workspace: whatever it
    did elsewhere was not recorded, and stays even once it counts as reverted."""

    name = "log"
    title = "List actions and checkpoints"
    read_only = True
    open_world = False

    limit: Annotated[int, Field(ge=1, le=100)] = 30
    """The most actions to list, and the most checkpoints."""
    skip: Annotated[int, Field(ge=0)] = 0
    """How many of the newest to pass over."""

    async def perform(self, call: McpCall) -> Json:
        await print_log(call, call.run_to_read().spec.run_id)
        log = call.screen.kept
        page = {key: log[key][::-1][self.skip : self.skip + self.limit] for key in ("checkpoints", "actions")}
        return {"actionCount": len(log["actions"]), "checkpointCount": len(log["checkpoints"]), **page}


class Selectors(Arguments):
    paths: Texts | None = None
    """Only the changes to these files or folders, from the top of the workspace."""
    action: Text | Texts | None = None
    """Only this action, by its id, such as a3. Or a range such as a3..a9, or a list of ids and ranges."""
    kind: Text | None = None
    """Only this kind: files, sql, http, mail, cloud or command."""

    @property
    def selection(self) -> Json:
        return {"paths": tuple(self.paths or ()), "action": self.action, "kind": self.kind}


class DiffTool(McpTool, Selectors):
    """Show the run's changes that are still in effect: patches of files, and rows, requests, mails and resources.
    If the result is truncated, use `stat`, then select what you need."""

    name = "diff"
    title = "Show the changes"
    read_only = True

    stat: bool = False
    """Only list the files and effects."""

    async def perform(self, call: McpCall) -> Json:
        run_id = call.run_to_read().spec.run_id
        await print_diff(call, run_id, stat=self.stat, **self.selection)
        return dict(call.screen.kept)


class _RevertTool(McpTool):
    command: ClassVar[names.Command]

    dry_run: bool = False
    """Only show what would happen."""
    reason: str | None = None
    """Why, for the person who reads the journal."""

    @classmethod
    def is_revert(cls, arguments: Json) -> bool:
        return not arguments.get("dry_run")

    async def revert(self, call: McpCall, meant: Json) -> Json:
        run = call.run_to_read() if self.dry_run else await call.run_to_revert()
        how: Json = {"dry_run": self.dry_run, "force": False, "yes": True, "reason": self.reason, "no_wait": False}
        flow = RevertOperation(call, self.command, by_agent=True, **how, **meant)
        keeps_agent_running = not (run.attached or self.dry_run)
        if keeps_agent_running and run.log.state().databases:
            with run.log.transaction() as log:  # Their changes are in no open action, so none would be chosen.
                RunRecorder(run).check_gate()
                pause_for_revert.record_so_far(Workspace(run), log)
        with pause_for_revert.exempt_from_pause(run) if keeps_agent_running else nullcontext():
            async with call.open_run(run.spec.run_id) as (operator, run_id):
                await flow.perform(operator, run_id)
        result = {key: value for key, value in call.screen.kept.items() if key in _REVERT_KEYS}
        if result.get("failed") and self.command != "redo":
            call.screen.warn("What is in `failed` could not be taken back, and is still in effect. Tell the person.")
        if undo := call.screen.kept.get("foundUndo"):
            line = f"takeback {found_undo_command(undo, call.flag_for(run.spec.run_id))}"
            call.screen.warn(f"Only a person can restore a database that was found and not tracked, with `{line}`.")
        if result.get("migrationsLeft"):
            call.screen.warn("The files go back and the schema does not, so the code may not fit the database.")
        return result


class UndoTool(_RevertTool, Selectors):
    """Take back the newest action, or those that you select, of any kind. Later changes by others are kept; where
    that is not possible, the action is left in effect and named in `failed`. `redo` returns files and SQL."""

    name = "undo"
    title = "Undo an action"
    command = "undo"

    async def perform(self, call: McpCall) -> Json:
        return await self.revert(call, self.selection)


class RollbackTool(_RevertTool):
    """Take back everything since a checkpoint, newest first: files, git, SQL, HTTP requests, held mail, cloud
    resources and commands. That may include a person's edits, so look with `dry_run` first. What cannot be taken
    back is named in `failed`. Read files again afterwards: they are no longer as you remember them."""

    name = "rollback"
    title = "Roll back to a checkpoint"
    command = "rollback"

    to: Text | None = None
    """A checkpoint's id or label; the first is `start`. By default, the newest; in a conversation, the beginning
    of the newest turn that changed something."""

    async def perform(self, call: McpCall) -> Json:
        return await self.revert(call, {"to": self.to})


class RedoTool(_RevertTool, Selectors):
    """Return what your latest undo or rollback took, or the part that you select. It works for files, git and SQL.
    You cannot redo what a person undid."""

    name = "redo"
    title = "Redo what was undone"
    command = "redo"

    async def perform(self, call: McpCall) -> Json:
        return await self.revert(call, self.selection)


TOOLS = (CheckpointTool, TrackTool, StatusTool, LogTool, DiffTool, UndoTool, RollbackTool, RedoTool)
