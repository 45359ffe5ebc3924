"""Record a workspace's changes in a conversation's run, where a person works beside the agent."""

import time
from typing import TYPE_CHECKING

from takeback.contract.errors import TakebackError
from takeback.effects.agent_calls.open_calls import HOOK_MARK, HookState
from takeback.effects.files.changeset import Changeset
from takeback.effects.tracking import outward_journal, revert_status
from takeback.effects.tracking.revert_writes import RevertWrites
from takeback.store.blobs.store import Blobs
from takeback.store.runs.log import LogState, LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import capture
from takeback.store.snapshots.chunks import stored_chunks
from takeback.store.snapshots.trees import FILE, Entry
from takeback.store.system.process_id import is_alive
from takeback.store.system.processes import write_fingerprint

if TYPE_CHECKING:
    from takeback.effects.tracking.workspace import Workspace

_HOOK_FILES = {
    ".claude/settings.local.json": "claude",
    ".codex/hooks.json": "codex",
    ".codex/config.toml": "codex",
    ".gemini/settings.json": "gemini",
    ".opencode/plugins/takeback.js": "opencode",
}


def check_no_call_running(state: LogState) -> None:
    if busy := [call for call in HookState.of(state).calls if call.is_at_work]:
        reason = f"The agent is in the middle of a call ({busy[0].label}). Wait for it, or interrupt it."
        raise TakebackError("agent_live", reason)


def counts_in_takeover(workspace: "Workspace", state: LogState) -> bool:
    """Whether changes are still counted during a takeover.

    Nothing stops a call that is open, or what one has left in the background.
    """
    hooks = HookState.of(state)
    return workspace.is_conversation(state) and state.snapshot is not None and bool(hooks.calls or hooks.background)


def has_other_writer(run: StoredRun, state: LogState) -> bool:
    """Whether another run or a revert is writing. Only once that is over can its changes be told from the calls'."""
    if not (state.lent and run.attached):
        return False
    try:
        run.lock("reading").check(state.lent)
    except TakebackError:
        return True
    return revert_status.under_way(run)


def close_after_other_writer(workspace: "Workspace", log: LogTransaction, writes: RevertWrites | None) -> None:
    """Record the calls' changes, once another run or a revert has stopped writing."""
    state = log.state
    hooks = HookState.of(state)
    is_revert_of_files = writes and not writes.is_outside
    if is_revert_of_files and state.databases and hooks.beside_revert().may_reach_databases:
        workspace.databases.record_changes(log, state.label, doubtful=True)
    workspace.record_changes(log, beside=writes)
    if hooks.calls and all(call.outcome and not call.formatters for call in hooks.calls):
        hooks.calls = []
    note_action_closed(workspace.run, state, hooks)
    hooks.save(state)


def note_action_closed(run: StoredRun, state: LogState, hooks: HookState) -> None:
    """Count changes, from here on, only for the calls that are still open and for the background."""
    hooks.background = list(filter(is_alive, hooks.background))
    hooks.footprint = write_fingerprint(hooks.background) if hooks.background else 0
    if not hooks.calls:
        between = None if run.attached else run.spec.label
        state.label = hooks.background_label if hooks.background else between
        if run.attached:
            state.watch = state.trace_cursor = None
            outward_journal.forget_action(state)
        if run.attached and not hooks.background:
            state.snapshot = None


def forget_snapshots(state: LogState) -> None:
    """Drop the remembered snapshots, which lack the paths that were tracked since."""
    hooks = HookState.of(state)
    state.baseline = None
    for call in hooks.calls:
        call.meanwhile = None
    hooks.save(state)


def rescan_between_calls(workspace: "Workspace", log: LogTransaction, blame: bool) -> None:
    """Scan in full while no call is open. With `blame`, what the watcher has missed is the run's."""
    state = log.state
    watcher = workspace.watcher
    is_between_calls = state.gate == "open" and not (state.snapshot or state.lent)
    if not is_between_calls or not watcher:
        return
    with Blobs(workspace.run.home) as blobs:
        watched_at = time.time_ns()
        was_watching = watcher.is_watching
        roots = workspace.covered(state)
        watched = watcher.capture(blobs, roots, workspace.progress).snapshot.save()
        found = capture(blobs, workspace.scope, roots) if was_watching else None
        if found and (changeset := Changeset.between(blobs, watched, found.snapshot)).changes:
            watcher.close()  # Or it would go on believing what it did.
            if blame:
                workspace.journal_missed(log, changeset, found, watched_at)
        state.baseline = found.snapshot.save() if found else watched
        state.label = None
        blobs.commit()


def are_database_changes_ambiguous(workspace: "Workspace", state: LogState) -> bool:
    return workspace.is_conversation(state) and (state.gate == "held" or not HookState.of(state).is_sure(workspace.run))


def notice_lost_hooks(workspace: "Workspace", log: LogTransaction, changeset: Changeset) -> None:
    """Warn if a call has removed the hooks from an agent's settings. git ignores these files, so `git clean -x` takes
    them.
    """

    def has_hooks(entry: Entry | None) -> bool:
        if entry is None or entry.kind != FILE:
            return entry is not None  # A link may lead to them.
        # No settings file that `init` accepts is larger than one chunk.
        return HOOK_MARK.encode() in next(stored_chunks(changeset.blobs, entry))

    for name, agent in _HOOK_FILES.items():
        change = changeset.changes.get(f"{workspace.path}/{name}")
        if change and has_hooks(change.before) and not has_hooks(change.after):
            cure = f"`takeback undo {name}` or `takeback init --agent {agent}` returns them."
            danger = "While they are gone, takeback is NOT protecting this conversation."
            log.add("noticed", text=f"A call has removed the hooks in {name}. {danger} {cure}", hooks_lost=True)
