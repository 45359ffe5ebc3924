"""Works out which of the changes since a snapshot are a run's own.

Where its processes are watched, the tracer's record says so. Where only its folder is, they all are, apart from those
that its hooks or git's own records give to somebody else.
"""

import os
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from takeback.effects.agent_calls.open_calls import HookState
from takeback.effects.authorship.spans import ScanTime, TraceCursor
from takeback.effects.files import ignored_copies, ignored_moves
from takeback.effects.files.changeset import Changeset
from takeback.effects.files.git import ownership
from takeback.effects.files.git.exclude_from_action import Amendment
from takeback.effects.files.git.nested_worktrees import CallFacts, divide_nested
from takeback.effects.files.outside.changes import outside_changes
from takeback.effects.tracking import watched_calls
from takeback.effects.tracking.neighbour_runs import has_another_run
from takeback.effects.tracking.revert_writes import RevertWrites
from takeback.store.blobs.store import Blobs
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.snapshots.capture import CaptureResult
from takeback.store.system.paths import is_within

if TYPE_CHECKING:
    from takeback.effects.authorship.division import Authorship
    from takeback.effects.tracking.workspace import Workspace


@dataclass
class WorkspaceChanges:
    changeset: Changeset
    lost_objects: list[str]
    worktrees: list[str]
    """These two are for the log's state."""
    notices: list[str] = field(default_factory=list)
    authorship: "Authorship | None" = None
    """Given if the run's processes are watched."""


def since(
    workspace: "Workspace",
    blobs: Blobs,
    state: LogState,
    snapshot: str,
    found: CaptureResult,
    scan: ScanTime | None,
    log: LogTransaction | None = None,
    beside: RevertWrites | None = None,
) -> WorkspaceChanges:
    """Return the run's changes from a stored snapshot to the latest. With the `log`, their action ends here."""
    run = workspace.run
    if workspace.is_conversation(state):
        watched_calls.end_unless_all_traced(run, state, bool(beside or state.lent) or state.gate == "held")
    cursor = TraceCursor.of(state) if scan else None
    changeset = Changeset.between(blobs, snapshot, found.snapshot)
    run_began = (run.folder / "spec.json").stat().st_mtime_ns
    since_ns = state.counted_since or run_began
    ignored = ignored_copies.noted(run.folder, since_ns) if changeset.changes else {}
    since_ns = cursor.scan.began_ns if cursor else since_ns  # The run may have been at work during that scan.
    changeset = ignored_moves.completed(changeset, found, workspace.scope, since_ns, run_began, ignored)
    if outside := outside_changes(run, state, blobs, workspace.scope, log):
        others_before_ns = since_ns if workspace.scope.settings.ignore else min(since_ns, run_began)
        changeset = outside.added_to(changeset, others_before_ns)
        scan = scan and scan.end(run.folder)  # That look is a part of it.
    if beside:
        changeset = beside.removed_from(changeset)
    elif state.lent:
        changeset = changeset.only(p for p in changeset.changes if not any(is_within(p, r) for r in state.lent))
    if workspace.is_conversation(state) and cursor is None:
        hooks = HookState.of(state).beside_revert() if beside else HookState.of(state)
        changeset = hooks.own_changes(changeset, run, in_doubt=bool(beside) or state.gate == "held")
    lost = [part for part in workspace.scope.git_parts if part.endswith("/objects") and not os.path.lexists(part)]
    changeset = ownership.with_lost(changeset, [part for part in lost if part not in (state.lost_objects or ())])
    known = call_facts(workspace, state, since_ns)
    if cursor is None or scan is None:
        changeset = outside.with_servers(changeset) if outside else changeset
        changeset, notices = ownership.own_changes(changeset, workspace.path, known)
        return WorkspaceChanges(changeset, lost, known.made, notices)
    from takeback.effects.authorship.division import divide

    authorship = divide(changeset, run.folder, workspace.scope, cursor, scan)
    changeset = outside.with_servers(authorship.own) if outside else authorship.own
    return WorkspaceChanges(changeset, lost, _worktrees_made(changeset, workspace.path, known), [], authorship)


def call_facts(workspace: "Workspace", state: LogState, since_ns: int) -> CallFacts:
    calls = HookState.of(state).calls
    spec = workspace.run.spec
    command = " ".join(spec.command) or (state.label if spec.job else None) or ""
    return CallFacts(
        since_ns,
        made=list(state.worktrees or ()),
        named=[path for call in calls for path in call.paths or ()],
        ran_in=[call.cwd for call in calls if call.cwd and call.paths is None],
        commands=[command, *(call.label for call in calls if call.paths is None)],
        has_another_run=lambda folder: has_another_run(workspace.run, folder, since_ns),
    )


def _worktrees_made(own: Changeset, workspace: str, known: CallFacts) -> list[str]:
    """Return the worktrees that a watched run has made in its workspace, and that are still there."""
    if not any(path.endswith("/.git") for path in own.changes):
        return known.made
    now = replace(known, made=list(known.made), has_another_run=lambda folder: False)
    divide_nested(Amendment(own), workspace, now)
    return [folder for folder in now.made if folder in known.made or f"{folder}/.git" in own.changes]
