"""Turn an interactive agent's prompts and tool calls into checkpoints and actions.

In a conversation's own run, changes count only while a call is open. In a command's run they count all the time, and
the calls only split them. All state is in the run's log. A call that cannot be journaled still runs, with a warning.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from takeback.contract.errors import TakebackError
from takeback.contract.text import clean
from takeback.effects.agent_calls.open_calls import NEVER, SECOND, HookState, OpenCall
from takeback.effects.tracking import conversation, revert_status, watched_calls
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.log import LogTransaction, now
from takeback.store.secrets.run_secrets import secrets_in_store
from takeback.store.system.process_id import is_alive, own_id, pid_of
from takeback.store.system.processes import children_of
from takeback.supervision.hooks import outside_files
from takeback.supervision.hooks.call_actions import CallActions, outcome_of, worst_outcome
from takeback.supervision.hooks.payloads import HookEvent, ended_at
from takeback.supervision.process import untraceable_programs
from takeback.supervision.process.launch import note_alive

_PROMPT_IN_A_LABEL = 60
_LATE_HOOK, _CLOCK_TICK, _LAST_WRITES = 2 * SECOND, SECOND // 50, SECOND // 4
"""How late a hook may be after its call, a file's time may be early, and a command may write once it is interrupted."""
_FORMATTING = 30 * SECOND


class CallRefused(TakebackError):
    """The tool must not run."""


@contextmanager
def tracking_calls(workspace: Workspace) -> Iterator["InteractiveCalls"]:
    """Open a transaction on the run's log, and yield its calls."""
    with workspace.run.log.transaction() as log:
        tracker = InteractiveCalls(workspace, log)
        yield tracker
        tracker.commit()


class InteractiveCalls:
    def __init__(self, workspace: Workspace, log: LogTransaction) -> None:
        self.log = log
        self._state = log.state
        self._workspace = workspace
        self._run = workspace.run
        self._actions = CallActions(workspace, lambda: self._secrets)
        self.hooks = HookState.of(log.state)

    def handle(self, event: HookEvent, agent: str | None) -> None:
        """Journal what a hook reports.

        Raises `CallRefused` for a call that must not run, and nothing is written then.
        """
        if agent:
            self.hooks.agents = {**self.hooks.live, event.conversation: agent}
        if event.kind == "before":
            self._before(event, agent)
        elif event.kind == "asked":
            self._asked(event)
        elif event.kind in ("after", "failed"):
            self._after(event)
        elif event.kind == "denied" and (denied := self._find(event.call.id)):
            denied.idle = (0, NEVER)
            denied.listener = own_id()
            denied.outcome = "failed"
            self._end_if_all_over()
        elif event.begins_turn:
            self._prompt(event)
        elif event.kind in ("stop", "end"):
            self._stop(event)

    def watch_shell(self, agent: str | None) -> bool:
        """Return whether a shell that the agent has just started is to be traced. One that is no call's is not."""
        state = self._state
        due = [call for call in self._open() if call.is_shell and call.agent == agent and call.traced_from is None]
        is_counting = state.gate == "open" and state.snapshot and not state.lent
        if not (due and is_counting and self._run.attached and self._run.spec.settings.watch == "processes"):
            return False
        call = min(due, key=lambda call: call.awaits_approval)
        if call.idle and call.awaits_approval and len(due) == 1:
            call.idle = (call.idle[0], time.time_ns() - _CLOCK_TICK)
        watched_calls.begin(self._workspace, self.log, self.hooks, call)
        return True

    def commit(self) -> None:
        if self._state.gate != "closed":
            self.hooks.save(self._state)
        self.log.commit()

    def poll(self) -> None:
        """Notice what no hook tells: a call that was approved, was interrupted or has lost its agent."""
        for call in self._open():
            if call.is_at_work:
                note_alive(self._run)
            if call.idle and call.awaits_approval and call.is_shell and (started := call.started_at()):
                call.idle = (call.idle[0], started - _LATE_HOOK)
            if call.transcript and (at := ended_at(*call.transcript)):
                self._abandon(call, at + _LAST_WRITES * call.is_shell)
            elif call.agent and not is_alive(call.agent):
                self._abandon(call, None)
        for call in self.hooks.calls:
            overdue = call.until is not None and time.time_ns() > call.until
            call.formatters = [] if overdue else list(filter(is_alive, call.formatters))
        self._end_if_all_over()
        has_only_background = self.hooks.background and not self.hooks.calls
        if has_only_background and not any(map(is_alive, self.hooks.background)):
            self._record_changes("ok")

    def follow_person(self) -> None:
        """While the only call waits for approval, count from the files as the person has left them."""
        state = self._state
        calls = self.hooks.calls
        counts_only_calls = self._run.attached and state.snapshot and not (self.hooks.background or state.lent)
        if len(calls) != 1 or not counts_only_calls:
            return
        [call] = calls
        is_watched_from_here = call.awaits_approval and call.outcome is None and call.listener == own_id()
        if not is_watched_from_here:
            return
        if call.meanwhile is None and (found := self._workspace.snapshot_now(state)) != state.snapshot:
            call.meanwhile = (found, time.time_ns())
        elif call.meanwhile and time.time_ns() > call.meanwhile[1] + _LATE_HOOK:
            # Had it begun by then, its process or the hook after it would have shown by now.
            is_current = state.action is not None  # Otherwise changes are already counted from a later snapshot.
            state.snapshot = call.meanwhile[0] if is_current else state.snapshot
            call.meanwhile = None

    def _prompt(self, event: HookEvent) -> None:
        self.poll()
        for call in self._open(event):
            if not call.is_at_work:  # Otherwise the person is steering a turn that goes on.
                self._abandon(call, None)
        self._end_if_all_over(formatted=True)
        if self._state.gate != "open":
            return
        splits = self._state.action is not None and bool(self.hooks.calls)
        label = self._state.label
        if self._state.snapshot:
            self._record_changes("ok")
        self._state.checkpoints += 1
        words = self._actions.label(event.prompt)
        words = words if len(words) <= _PROMPT_IN_A_LABEL else words[: _PROMPT_IN_A_LABEL - 1] + "…"
        # A bare rollback of a command's run takes back the whole command.
        whose = {"conversation": event.conversation} if self._run.attached else {"automatic": True}
        self.log.add("checkpointed", label=f"prompt: {words}".strip(), origin="prompt", at=now(), **whose)
        if splits and label:
            self._workspace.begin_action(self.log, label)

    def _before(self, event: HookEvent, agent: str | None) -> None:
        call = event.call
        state = self._state
        if call.reads_only or self._find(call.id):
            return
        self._admit()
        self.poll()
        for earlier in self._open(event):
            may_be_running = earlier.is_at_work or time.time_ns() < earlier.began + SECOND
            is_over = earlier.paths or (earlier.is_shell and not may_be_running)
            if is_over and event.agent != "opencode":
                self._abandon(earlier, time.time_ns())  # The agent has moved on, so it failed or was denied.
        self._end_if_all_over(formatted=True)
        if state.snapshot and not self.hooks.calls:
            self._record_changes("ok")
        if event.paths:
            self.hooks.save(state)
            outside_files.protect(self._workspace, self.log, event.paths)
            self.hooks = HookState.of(state)
        transcript = event.transcript
        tool_use_id = event.payload.get("tool_use_id")
        opened = OpenCall(
            id=call.id,
            conversation=event.conversation,
            label=self._actions.label(call.label),
            began=time.time_ns(),
            agent=agent,
            subagent=event.subagent,
            paths=event.paths,
            is_shell=event.command is not None,
            cwd=event.cwd,
            older=children_of(pid_of(agent)) if agent else [],
            transcript=(*transcript, tool_use_id) if transcript and tool_use_id else None,
        )
        self.hooks.calls.append(opened)
        self.hooks.save(state)
        self._actions.add_call(self.log, [each.label for each in self.hooks.calls], call.tool)
        opened.began = time.time_ns()
        self._actions.add_outward_commands(self.log, event.command)

    def _admit(self) -> None:
        run = self._run
        state = self._state
        name = f"takeback's run {run.spec.run_id}"
        stop = "Do not try another way: stop, and tell the user."
        if state.gate == "held":
            reason = f"A person has taken {name} over, so nothing may be changed until `takeback hand-back`. {stop}"
            raise CallRefused("taken_over", reason)
        if state.gate == "closed" or state.stopping:
            raise CallRefused("stopped", f"This call did not run, because {name} has just been stopped.")
        if not run.attached:
            return
        if revert_status.under_way(run):
            reason = f"A revert of {name} is under way, so this call did not run. `takeback status` shows it. {stop}"
            raise CallRefused("in_progress", reason)
        try:
            run.lock("reading").check(self._workspace.roots(state))
        except TakebackError as busy:
            raise CallRefused(busy.code, f"takeback lets one run at a time write here. {busy.reason} {stop}") from None
        if state.lent:  # The other run or the revert that was writing here has died.
            self._record_changes("unknown")
            state.lent = []
        self._workspace.check_in_place(state)

    def _asked(self, event: HookEvent) -> None:
        label = self._actions.label(event.call.label)
        for call in [call for call in self._open(event) if call.label == label][-1:]:
            if call.paths or call.is_shell:
                # The question is on the screen before this hook has run, and nothing of the call has come before it.
                call.idle = (call.began - _CLOCK_TICK, NEVER)
                call.listener = own_id()
                call.older = children_of(pid_of(call.agent)) if call.agent else []
            else:  # Only the hook after it will show that it has been approved.
                call.until = time.time_ns()

    def _after(self, event: HookEvent) -> None:
        call = event.call
        at = time.time_ns()
        if self._state.gate == "closed":
            return
        opened = self._find(call.id)
        if call.reads_only and self._state.gate == "open":
            self._actions.add_reading_call(self.log, call, event.ok)
            self.log.attribute(conversations=[event.conversation])
        elif opened and opened.outcome is None:
            if opened.idle and opened.is_shell and (duration := event.duration_ns) is not None:
                opened.idle = (opened.idle[0], at - duration - _LATE_HOOK)
            elif opened.awaits_approval:
                opened.idle = None
            if opened.paths:  # A hook of the user's may have rewritten the call.
                opened.paths = sorted({*opened.paths, *(event.paths or ())})
            opened.until = at + _FORMATTING
            opened.outcome = outcome_of(event.ok)
            if event.goes_on_in_background:
                self._leave_running(opened)
            else:
                opened.formatters = opened.processes()
            self._end_if_all_over()
        elif not (opened or call.reads_only or self.hooks.background):
            self._unannounced(event)

    def _unannounced(self, event: HookEvent) -> None:
        """Journal a call that has ended without being open.

        The hook before it has failed, or it was taken to be over.
        """
        state = self._state
        label = self._actions.label(event.call.label)
        if state.gate != "open" or state.snapshot:
            return
        if state.lent or not state.baseline:
            self.log.add("noticed", text=clean(f"A call was not journaled, so its changes cannot be undone: {label}"))
        else:
            state.snapshot = state.baseline
            state.label = label
            self.hooks.calls = [OpenCall("", event.conversation, label, 0, paths=event.paths, until=1, outcome="ok")]
            self._end_if_all_over()

    def _stop(self, event: HookEvent) -> None:
        self.poll()
        for call in self._open(event):
            self._abandon(call, time.time_ns() if event.kind == "stop" else None)
        self._end_if_all_over(formatted=True)
        if event.kind == "end":
            self.hooks.agents.pop(event.conversation, None)
        state = self._state
        is_between_calls_of_a_command = not (self._run.attached or state.action)
        if is_between_calls_of_a_command and state.snapshot:
            self._workspace.begin_action(self.log, self._actions.label(f"{self._run.spec.label} (after its calls)"))

    def _abandon(self, call: OpenCall, until: int | None) -> None:
        """End a call after which no hook will come."""
        if call.is_at_work:
            self._leave_running(call)
            until = time.time_ns()
        call.until, call.outcome = (
            call.until or until,
            "failed" if call.awaits_approval and not call.is_unwatched else "unknown",
        )

    def _leave_running(self, call: OpenCall) -> None:
        if processes := call.processes():
            self.hooks.background = [*filter(is_alive, self.hooks.background), *processes]
            self.hooks.background_label = self._actions.background_label(call.label)

    def _end_if_all_over(self, formatted: bool = False) -> None:
        """Record the action once all its calls are over. Calls that overlap end as one."""
        calls = self.hooks.calls
        if calls and all(call.outcome and (formatted or not call.formatters) for call in calls):
            self._record_changes(worst_outcome({call.outcome for call in calls}), ending=True)

    def _record_changes(self, outcome: str, ending: bool = False) -> None:
        state = self._state
        hooks = self.hooks
        if conversation.has_other_writer(self._run, state):
            return
        hooks.save(state)
        self._workspace.record_changes(self.log, outcome)
        places = [call.traced_from for call in hooks.calls if call.traced_from is not None]
        if ending and places and (text := untraceable_programs.give_up_in_conversation(self._run, min(places))):
            self.log.add("noticed", text=text, for_person=True)
        hooks.calls = [] if ending else hooks.calls
        conversation.note_action_closed(self._run, state, hooks)

    def _open(self, event: HookEvent | None = None) -> list[OpenCall]:
        """List the open calls. With an event, only those of the same conversation, and of the same subagent in it."""
        calls = [call for call in self.hooks.calls if call.outcome is None]
        if event is None:
            return calls
        own = [call for call in calls if call.conversation == event.conversation]
        return own if event.kind == "end" else [call for call in own if call.subagent == event.subagent]

    def _find(self, id: str) -> OpenCall | None:
        return next((call for call in self.hooks.calls if call.id == id and call.outcome is None), None)

    @cached_property
    def _secrets(self) -> set[str]:
        return secrets_in_store(self._run)
