"""What a workspace does only in a conversation's run, where a person works beside the agent."""

import time
from typing import TYPE_CHECKING

from takeback.contract.errors import TakebackError
from takeback.effects.files.changeset import Changeset
from takeback.effects.tracking import revert_status
from takeback.effects.tracking.open_calls import Hooked
from takeback.effects.tracking.processes import footprint_of
from takeback.effects.tracking.revert_writes import RevertWrites
from takeback.store.blobs.store import Blobs
from takeback.store.runs.log import Head, Transaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.capture import capture
from takeback.store.snapshots.chunks import stored_chunks
from takeback.store.snapshots.trees import FILE, Entry
from takeback.store.system.process_id import is_alive

if TYPE_CHECKING:
    from takeback.effects.tracking.workspace import Workspace

HOOK_MARK = "supervision/attached/hook.py"
_HOOK_FILES = {
    ".claude/settings.local.json": "claude",
    ".codex/hooks.json": "codex",
    ".codex/config.toml": "codex",
    ".gemini/settings.json": "gemini",
    ".opencode/plugins/takeback.js": "opencode",
}


def check_at_rest(head: Head) -> None:
    if busy := [call for call in Hooked.of(head).calls if call.is_at_work]:
        reason = f"The agent is in the middle of a call ({busy[0].label}). Wait for it, or interrupt it."
        raise TakebackError("agent_live", reason)


def counts_in_takeover(workspace: "Workspace", head: Head) -> bool:
    """Nothing stops a call that is open, or what one has left in the background."""
    state = Hooked.of(head)
    return workspace.is_conversation(head) and head.snapshot is not None and bool(state.calls or state.background)


def is_on_loan(run: StoredRun, head: Head) -> bool:
    """Another run or a revert is writing. Only once that is over can its changes be told from the calls'."""
    if not (head.lent and run.attached):
        return False
    try:
        run.lock("reading").check(head.lent)
    except TakebackError:
        return True
    return revert_status.under_way(run)


def cut_after_loan(workspace: "Workspace", log: Transaction, writes: RevertWrites | None) -> None:
    head = log.head
    state = Hooked.of(head)
    if writes and not writes.is_outside and head.databases and state.beside_revert().may_reach_databases:
        workspace.databases.cut(log, head.label, doubtful=True)
    workspace.cut(log, beside=writes)
    if state.calls and all(call.outcome and not call.formatters for call in state.calls):
        state.calls = []
    note_cut(workspace.run, head, state)
    state.save(head)


def note_cut(run: StoredRun, head: Head, state: Hooked) -> None:
    """From here on, changes count only for the calls that are still open, and for the background."""
    state.background = list(filter(is_alive, state.background))
    state.footprint = footprint_of(state.background) if state.background else 0
    if not state.calls:
        between = None if run.attached else run.spec.label
        head.label = state.background_label if state.background else between
        if run.attached and not state.background:
            head.snapshot = None


def forget_snapshots(head: Head) -> None:
    """They do not have the paths that were tracked since."""
    state, head.baseline = Hooked.of(head), None
    for call in state.calls:
        call.meanwhile = None
    state.save(head)


def look_afresh(workspace: "Workspace", log: Transaction, blame: bool) -> None:
    """Between calls, scan in full. With `blame`, what the watcher has missed is the run's."""
    head, watcher = log.head, workspace.watcher
    if head.snapshot or head.lent or head.gate != "open" or not watcher:
        return
    with Blobs(workspace.run.home) as blobs:
        watched_at, was_watching, roots = time.time_ns(), watcher.is_watching, workspace.covered(head)
        watched = watcher.capture(blobs, roots, workspace.progress).snapshot.save()
        found = capture(blobs, workspace.scope, roots) if was_watching else None
        if found and (changeset := Changeset.between(blobs, watched, found.snapshot)).changes:
            watcher.close()  # Or it would go on believing what it did.
            if blame:
                workspace.journal_missed(log, changeset, found, watched_at)
        head.baseline, head.label = found.snapshot.save() if found else watched, None
        blobs.commit()


def doubts_databases(workspace: "Workspace", head: Head) -> bool:
    return workspace.is_conversation(head) and (head.gate == "held" or not Hooked.of(head).is_sure(workspace.run))


def notice_lost_hooks(workspace: "Workspace", log: Transaction, changeset: Changeset) -> None:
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
