"""Follow a supervised agent's tool calls, and decide which changes are a call's and which are the person's.

Changes count as the run's while a call is open, while something that a call left in the background is at work,
and all the time unless the agent's hooks are known to work. The state is in the supervisor's memory, and an agent
whose call cannot be journaled is stopped.

Where the agent's processes are watched, that decides only about databases and labels. What they change in files is the
run's at any time, and nothing else is.
"""

import os
from collections.abc import Callable, Collection

from takeback.effects.authorship.spans import TraceCursor
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.log import LogTransaction
from takeback.store.system.processes import ProcessTable, run_fingerprint
from takeback.supervision.agents.events import AgentToolCall
from takeback.supervision.hooks import outside_files
from takeback.supervision.hooks.call_actions import CallActions, outcome_of, worst_outcome

_HOOKS_MISSED = (
    "The agent's stream and the journal disagree: a tool ran that no hook announced. Its changes are recorded, but "
    "from then on they may be credited to a neighbouring call{}."
)
_EDITS_COUNT = ", and edits that you made between calls count as its own"


class SupervisedCalls:
    def __init__(self, workspace: Workspace, agent: str, secrets: Callable[[], Collection[str]]) -> None:
        self._workspace = workspace
        self._actions = CallActions(workspace, secrets)
        self._unwatched_label = f"Changes while {agent} ran"
        self.agent_pid = 0
        self._processes = ProcessTable(only_own=True)
        self._open: set[str] = set()
        self._reading: dict[str, AgentToolCall] = {}
        self._labels: list[str] = []
        """Those of the calls that share the open action."""
        self._outcomes: set[str] = set()
        self._hooks_work: bool | None = None
        self._descendants_before: set[int] = set()
        self._nearly_ended: dict[str, bool] = {}
        """Calls whose own hook has fired while another of their processes still ran, with whether each succeeded."""
        self._older_orphans: set[int] = set()
        self._background: str | None = None
        """The label of the call that left something running."""
        self._background_fingerprint: list[object] = []

    @property
    def busy(self) -> bool:
        return bool(self._open - self._nearly_ended.keys())

    def start(self, log: LogTransaction) -> None:
        self._workspace.start_counting(log)
        log.state.baseline = log.state.snapshot
        log.state.label = self._unwatched_label

    def hooks_work(self, log: LogTransaction) -> None:
        """Note that a hook has fired. From the first on, changes count only during calls."""
        if self._hooks_work is None:
            self._hooks_work = True
            if log.state.action:
                self._workspace.record_changes(log, keep_counting=False)
            log.state.snapshot = None

    def began(self, log: LogTransaction, call: AgentToolCall) -> None:
        self.hooks_work(log)
        self.settle(log)
        if call.reads_only:
            self._reading[call.id] = call
            return
        self._processes.refresh()
        outside_files.protect(self._workspace, log, call.paths)
        if self._open and log.state.action:
            self._join(log, call)
        else:
            self._end_gap(log)
            self._begin(log, call)
            if self._background is None:
                self._older_orphans = self._orphans()
        self._actions.add_outward_commands(log, call.shell_line)
        self._open.add(call.id)
        self._descendants_before = self._processes.descendants(self.agent_pid)

    def ended(self, log: LogTransaction, id: str, ok: bool, hook_pid: int | None = None) -> None:
        if call := self._reading.pop(id, None):
            self._actions.add_reading_call(log, call, ok)
        if id not in self._open:
            return
        self._processes.refresh()
        if hook_pid and self._others_at_work(hook_pid):
            # Such as the user's own hook that formats what was just written. The stream says when that is done.
            self._nearly_ended[id] = ok
            return
        self._open.remove(id)
        self._outcomes.add(outcome_of(self._nearly_ended.pop(id, True) and ok))
        if self._open:
            return
        left_running = self._left_running()
        self._background = (self._background or self._labels[0]) if left_running else None
        self._background_fingerprint = run_fingerprint(self._processes, left_running)
        self._close_action(log, worst_outcome(self._outcomes))

    def knows(self, id: str) -> bool:
        return id in self._open or id in self._reading

    @property
    def unsettled(self) -> bool:
        return bool(self._nearly_ended)

    def settle(self, log: LogTransaction) -> None:
        """End the calls whose own hook has fired, now that the agent has moved on."""
        for id, ok in list(self._nearly_ended.items()):
            self.ended(log, id, ok)

    def unhooked(self, log: LogTransaction, call: AgentToolCall, ok: bool) -> None:
        """Journal a call that has run although no hook announced it."""
        if self._hooks_work is not False:
            log.add("noticed", text=_HOOKS_MISSED.format("" if log.state.watch else _EDITS_COUNT))
        self._hooks_work = False
        cursor = TraceCursor.of(log.state)
        log.state.snapshot = log.state.snapshot or (cursor.snapshot if cursor else log.state.baseline)
        if call.reads_only:
            self._actions.add_reading_call(log, call, ok)
        elif log.state.action:
            self._join(log, call)
        else:
            self._begin(log, call)
            self._close_action(log, outcome_of(ok))
        self._actions.add_outward_commands(log, call.shell_line)
        if ok and not call.reads_only:
            outside_files.name_as_stuck(self._workspace, log, call.paths, "No hook announced the call.")

    @property
    def background_has_ended(self) -> bool:
        if self._background is None or self._open:
            return False
        self._processes.refresh()
        return not self._left_running()

    def end_background(self, log: LogTransaction) -> None:
        self._background = None
        self._close_action(log, "ok")

    def finish(self, log: LogTransaction) -> None:
        """End the open calls after the agent has exited, just before what it left running is stopped."""
        self.settle(log)
        self._processes.refresh()
        if not self._open and self._background_slept:
            log.state.snapshot = None

    @property
    def _background_slept(self) -> bool:
        """Whether changes are counted only for background processes, and none of those has run."""
        if self._background is None or not self._hooks_work:
            return False
        return run_fingerprint(self._processes, self._left_running()) == self._background_fingerprint

    def _end_gap(self, log: LogTransaction) -> None:
        """Record the run's changes since the last call, if it can have made any."""
        if self._background_slept:
            log.state.snapshot = None
        if log.state.snapshot is None and log.state.watch:
            self._workspace.start_counting(log)  # Its one snapshot serves the gap and the call.
        else:
            self._workspace.record_changes(log)

    def _begin(self, log: LogTransaction, call: AgentToolCall) -> None:
        self._labels = [call.label]
        self._outcomes = set()
        beside = f" (beside what was left running by: {self._background})" if self._background else ""
        self._actions.add_call(log, [call.label + beside], call.tool)

    def _join(self, log: LogTransaction, call: AgentToolCall) -> None:
        self._labels.append(call.label)
        self._actions.add_call(log, self._labels, call.tool)

    def _close_action(self, log: LogTransaction, outcome: str) -> None:
        self._workspace.record_changes(log, outcome, keep_counting=self._background is not None or not self._hooks_work)
        background = self._background and self._actions.background_label(self._background)
        log.state.label = background or self._unwatched_label

    def _orphans(self) -> set[int]:
        """Return the processes whose parent has gone, all of which the supervisor inherits."""
        return self._processes.children(os.getpid()) - {self.agent_pid}

    def _left_running(self) -> set[int]:
        return self._orphans() - self._older_orphans

    def _others_at_work(self, hook_pid: int) -> bool:
        started_since = self._processes.descendants(self.agent_pid) - self._descendants_before
        return bool(started_since - self._processes.with_ancestors(hook_pid))
