"""An agent's tool calls as actions: which changes are a call's, and which are the person's.

Changes count as the run's while a call is open, while something that a call left in the background is at work,
and all the time unless the agent's hooks are known to work.
"""

import os
from collections.abc import Callable

from takeback.contract import names
from takeback.contract.text import LABEL_LIMIT, count
from takeback.effects.commands import outward
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.log import LogTransaction
from takeback.supervision.agents.events import ToolCall
from takeback.supervision.hooks import outside_files
from takeback.supervision.process.descendants import Family

_HOOKS_MISSED = (
    "The agent's stream and the journal disagree: a tool ran that no hook announced. Its changes are recorded, but "
    "from then on they may be credited to a neighbouring call, and edits that you made between calls count as its own."
)


class SupervisedCalls:
    def __init__(self, workspace: Workspace, agent: str, clean: Callable[[str, int], str]) -> None:
        self._workspace, self._clean = workspace, clean
        self._unwatched_label = f"Changes while {agent} ran"
        self.agent_pid = 0
        self._family = Family()
        self._open: set[str] = set()
        self._reading: dict[str, ToolCall] = {}
        self._group: list[str] = []
        self._group_size = 0
        self._group_ok = True
        self._hooks_work: bool | None = None
        self._there_before: set[int] = set()
        self._nearly_ended: dict[str, bool] = {}
        self._harmless: set[int] = set()
        self._background: str | None = None
        """The label of the call that left something running."""
        self._footprint: list[object] = []

    @property
    def busy(self) -> bool:
        return bool(self._open - self._nearly_ended.keys())

    def start(self, log: LogTransaction) -> None:
        self._workspace.start_counting(log)
        log.state.baseline, log.state.label = log.state.snapshot, self._unwatched_label

    def hooks_work(self, log: LogTransaction) -> None:
        if self._hooks_work is None:
            self._hooks_work = True
            if log.state.action:
                self._workspace.record_changes(log, keep_counting=False)
            log.state.snapshot = None

    def began(self, log: LogTransaction, call: ToolCall) -> None:
        self.hooks_work(log)
        self.settle(log)
        if call.reads_only:
            self._reading[call.id] = call
            return
        self._family.look()
        outside_files.protect(self._workspace, log, call.paths)
        if self._open and log.state.action:
            self._join(log, call)
        else:
            self._end_gap(log)
            self._begin(log, call)
            if self._background is None:
                self._harmless = self._orphans()
        outward.note(self._workspace.run, log, call.shell_line)
        self._open.add(call.id)
        self._there_before = self._family.descendants(self.agent_pid)

    def ended(self, log: LogTransaction, id: str, ok: bool, hook_pid: int | None = None) -> None:
        if call := self._reading.pop(id, None):
            self._note(log, call, ok)
        if id not in self._open:
            return
        self._family.look()
        if hook_pid and self._others_at_work(hook_pid):
            # Such as the user's own hook that formats what was just written. The stream says when that is done.
            self._nearly_ended[id] = ok
            return
        self._open.remove(id)
        self._group_ok &= self._nearly_ended.pop(id, True) and ok
        if self._open:
            return
        strays = self._strays()
        self._background = (self._background or self._group[0]) if strays else None
        self._footprint = self._family.footprint(strays)
        self._cut(log, "ok" if self._group_ok else "failed")

    def knows(self, id: str) -> bool:
        return id in self._open or id in self._reading

    @property
    def unsettled(self) -> bool:
        return bool(self._nearly_ended)

    def settle(self, log: LogTransaction) -> None:
        """The agent has moved on, so the calls whose own hook has fired are over."""
        for id, ok in list(self._nearly_ended.items()):
            self.ended(log, id, ok)

    def unhooked(self, log: LogTransaction, call: ToolCall, ok: bool) -> None:
        if self._hooks_work is not False:
            log.add("noticed", text=_HOOKS_MISSED)
        self._hooks_work = False
        log.state.snapshot = log.state.snapshot or log.state.baseline
        if call.reads_only:
            self._note(log, call, ok)
        elif log.state.action:
            self._join(log, call)
        else:
            self._begin(log, call)
            self._cut(log, "ok" if ok else "failed")
        outward.note(self._workspace.run, log, call.shell_line)
        if ok and not call.reads_only:
            outside_files.name_as_stuck(self._workspace, log, call.paths, "No hook announced the call.")

    @property
    def background_has_ended(self) -> bool:
        if self._background is None or self._open:
            return False
        self._family.look()
        return not self._strays()

    def end_background(self, log: LogTransaction) -> None:
        self._background = None
        self._cut(log, "ok")

    def finish(self, log: LogTransaction) -> None:
        """The agent has ended, and what it left running is about to be."""
        self.settle(log)
        self._family.look()
        if not self._open and self._background_slept:
            log.state.snapshot = None

    @property
    def _background_slept(self) -> bool:
        in_doubt = self._background is not None and self._hooks_work
        return bool(in_doubt) and self._family.footprint(self._strays()) == self._footprint

    def _end_gap(self, log: LogTransaction) -> None:
        if self._background_slept:
            log.state.snapshot = None
        self._workspace.record_changes(log)

    def _begin(self, log: LogTransaction, call: ToolCall) -> None:
        self._group, self._group_size, self._group_ok = [call.label], 1, True
        beside = f" (beside what was left running by: {self._background})" if self._background else ""
        self._workspace.begin_action(log, self._label(call.label + beside), self._label(call.tool))

    def _join(self, log: LogTransaction, call: ToolCall) -> None:
        self._group, self._group_size = [*self._group, call.label][:10], self._group_size + 1
        log.state.label = self._label(f"{count(self._group_size, 'call')} at once: {'; '.join(self._group)}")
        log.add("joined", id=log.state.action, label=log.state.label)

    def _cut(self, log: LogTransaction, outcome: str) -> None:
        self._workspace.record_changes(log, outcome, keep_counting=self._background is not None or not self._hooks_work)
        background = self._background and self._label(f"In the background: {self._background}")
        log.state.label = background or self._unwatched_label

    def _note(self, log: LogTransaction, call: ToolCall, ok: bool) -> None:
        log.note_action(self._label(call.label), names.FILES_KIND, self._label(call.tool), "ok" if ok else "failed")

    def _label(self, text: str) -> str:
        return self._clean(text, LABEL_LIMIT)

    def _orphans(self) -> set[int]:
        """The supervisor inherits each process whose parent has gone."""
        return self._family.children(os.getpid()) - {self.agent_pid}

    def _strays(self) -> set[int]:
        return self._orphans() - self._harmless

    def _others_at_work(self, hook_pid: int) -> bool:
        return bool(self._family.descendants(self.agent_pid) - self._there_before - self._family.lineage(hook_pid))
