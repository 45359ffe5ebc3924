"""What a workspace does only in a conversation's run, where a person works beside the agent."""

import time
from typing import TYPE_CHECKING

from takeback.contract.errors import TakebackError
from takeback.effects.agent_calls.open_calls import HOOK_MARK, HookState
from takeback.effects.files.changeset import Changeset
from takeback.effects.tracking import revert_status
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


def check_no_call_running(log_state: LogState) -> None:
    if busy := [call for call in HookState.of(log_state).calls if call.is_at_work]:
        reason = f"The agent is in the middle of a call ({busy[0].label}). Wait for it, or interrupt it."
        raise TakebackError("agent_live", reason)


def counts_in_takeover(workspace: "Workspace", log_state: LogState) -> bool:
    """Nothing stops a call that is open, or what one has left in the background."""
    state = HookState.of(log_state)
    return (
        workspace.is_conversation(log_state)
        and log_state.snapshot is not None
        and bool(state.calls or state.background)
    )


def has_other_writer(run: StoredRun, log_state: LogState) -> bool:
    """Another run or a revert is writing. Only once that is over can its changes be told from the calls'."""
    if not (log_state.lent and run.attached):
        return False
    try:
        run.lock("reading").check(log_state.lent)
    except TakebackError:
        return True
    return revert_status.under_way(run)


def close_after_other_writer(workspace: "Workspace", log: LogTransaction, writes: RevertWrites | None) -> None:
    log_state = log.state
    state = HookState.of(log_state)
    if writes and not writes.is_outside and log_state.databases and state.beside_revert().may_reach_databases:
        workspace.databases.record_changes(log, log_state.label, doubtful=True)
    workspace.record_changes(log, beside=writes)
    if state.calls and all(call.outcome and not call.formatters for call in state.calls):
        state.calls = []
    note_action_closed(workspace.run, log_state, state)
    state.save(log_state)


def note_action_closed(run: StoredRun, log_state: LogState, state: HookState) -> None:
    """From here on, changes count only for the calls that are still open, and for the background."""
    state.background = list(filter(is_alive, state.background))
    state.footprint = write_fingerprint(state.background) if state.background else 0
    if not state.calls:
        between = None if run.attached else run.spec.label
        log_state.label = state.background_label if state.background else between
        if run.attached and not state.background:
            log_state.snapshot = None


def forget_snapshots(log_state: LogState) -> None:
    """They do not have the paths that were tracked since."""
    state, log_state.baseline = HookState.of(log_state), None
    for call in state.calls:
        call.meanwhile = None
    state.save(log_state)


def rescan_between_calls(workspace: "Workspace", log: LogTransaction, blame: bool) -> None:
    """Between calls, scan in full. With `blame`, what the watcher has missed is the run's."""
    log_state, watcher = log.state, workspace.watcher
    if log_state.snapshot or log_state.lent or log_state.gate != "open" or not watcher:
        return
    with Blobs(workspace.run.home) as blobs:
        watched_at, was_watching, roots = time.time_ns(), watcher.is_watching, workspace.covered(log_state)
        watched = watcher.capture(blobs, roots, workspace.progress).snapshot.save()
        found = capture(blobs, workspace.scope, roots) if was_watching else None
        if found and (changeset := Changeset.between(blobs, watched, found.snapshot)).changes:
            watcher.close()  # Or it would go on believing what it did.
            if blame:
                workspace.journal_missed(log, changeset, found, watched_at)
        log_state.baseline, log_state.label = found.snapshot.save() if found else watched, None
        blobs.commit()


def are_database_changes_ambiguous(workspace: "Workspace", log_state: LogState) -> bool:
    return workspace.is_conversation(log_state) and (
        log_state.gate == "held" or not HookState.of(log_state).is_sure(workspace.run)
    )


def notice_lost_hooks(workspace: "Workspace", log: LogTransaction, changeset: Changeset) -> None:
    """git ignores these files, so `git clean -x` takes them."""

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
