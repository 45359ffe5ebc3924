"""Answering the hooks of the agents in one workspace.

A call that a person has forbidden is refused. One that merely cannot be journaled runs, with a warning.
"""

import json
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

import psutil

from takeback.contract.errors import TakebackError, explain
from takeback.contract.text import clean
from takeback.control.interactive import shell_lines
from takeback.control.interactive.conversations import InteractiveConversation
from takeback.control.interactive.secrets import SecretNotes
from takeback.control.interactive.temporal_notifier import TemporalNotifier
from takeback.control.runs import attach, start
from takeback.effects.agent_calls.open_calls import HookState
from takeback.effects.tracking.conversation import rescan_between_calls
from takeback.effects.tracking.workspace import Workspace
from takeback.store.home import Home
from takeback.store.runs.stored_run import StoredRun, runs_around
from takeback.store.snapshots.watcher import Watcher
from takeback.store.system.process_id import identify
from takeback.supervision.hooks.interactive_calls import CallRefused, tracking_calls
from takeback.supervision.hooks.payloads import HookEvent

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish", "ash", "busybox"}
_START_TIMEOUT = 20.0
_FOLLOW_EVERY = 0.5


class HookHandler:
    def __init__(self, home: Home, resident: bool) -> None:
        self._home = home
        self._resident = resident
        self._notifier = TemporalNotifier(home)
        self._secrets = SecretNotes()
        self.workspace: Workspace | None = None
        """Of the run that was last heard of."""
        self._failure: Exception | None = None
        """Why no run could be started. It is tried again at the next prompt."""
        self._worked = False
        self._followed_at = 0.0

    def handle(self, event: HookEvent, hook_pid: int, reply: Callable[[str], None]) -> None:
        said: list[str] = []
        answers: list[str] = []

        def answer(context: str = "", refusal: str = "") -> None:
            if not answers:
                answers.append(event.answer(context, clean(" ".join(said), 2000), refusal))
                reply(answers[0])

        try:
            self._handle(event, hook_pid, said.append, answer)
        except CallRefused as refusal:
            answer(refusal=refusal.reason)
        except Exception as error:
            if not isinstance(error, TakebackError | OSError):
                traceback.print_exc()
            self._warn(event, explain(error), said.append)
        answer()

    def watch_shell(self, pid: int) -> str:
        """Return the key, the folder and the workspace of the run for which a shell is to be traced, or nothing."""
        if self.workspace:
            with suppress(OSError, TakebackError):  # The hook after the call says so.
                with tracking_calls(self.workspace) as tracker:
                    is_watched = tracker.watch_shell(next(iter(_ancestors(pid)), None))
                run = self.workspace.run
                return json.dumps([run.key, str(run.folder), run.spec.workspace]) if is_watched else ""
        return ""

    def poll(self) -> HookState:
        """Between hooks, check on the open calls and record what has changed."""
        if self.workspace is None:
            return HookState()
        run = self.workspace.run
        log_state = run.log.state()
        state = HookState.of(log_state)
        if log_state.gate == "closed":
            self._release_workspace()
        elif state.calls or state.background:
            with tracking_calls(self.workspace) as tracker:
                tracker.poll()
                watcher = self.workspace.watcher
                if watcher and watcher.is_watching and time.monotonic() > self._followed_at + _FOLLOW_EVERY:
                    self._followed_at = time.monotonic()
                    tracker.follow_person()
                if tracker.log.entries:
                    if not tracker.hooks.calls:  # No hook ends a turn that was interrupted.
                        tracker.commit()
                        rescan_between_calls(self.workspace, tracker.log, blame=True)
                    self._notifier.announce(run, at_once=True)
        return state

    def close(self) -> None:
        if self.workspace and self._resident:
            self._notifier.announce(self.workspace.run, at_once=True).wait(3)
        self._release_workspace()

    def _handle(self, event: HookEvent, hook_pid: int, say: Callable[[str], None], answer: Callable[..., None]) -> None:
        ancestors = _ancestors(hook_pid)
        agent = next(iter(ancestors), None)
        if event.kind == "start" and self._resident:
            shell_lines.add_if_wanted(self._home, event.workspace, hook_pid)
        if event.is_our_tool or event.kind == "start":
            return
        if enclosing := self._enclosing(event, ancestors):
            if enclosing.spec.job is None:
                self._secrets.note_hook(enclosing, event, hook_pid, agent)
                with tracking_calls(Workspace(enclosing)) as tracker:
                    tracker.handle(event, agent)
            return
        if self._is_inside_a_call(ancestors[1:]):
            return
        conversation = InteractiveConversation(
            self._home, event.conversation, event.agent, event.workspace, agent, say, hook_pid
        )
        if event.kind == "end":
            conversation.end()
        run = self._run_for(event, conversation, say)
        if run is None:
            return
        workspace = self._use(run)
        self._secrets.note_hook(run, event, hook_pid, agent)
        with tracking_calls(workspace) as tracker:
            tracker.handle(event, agent)
            for entry in tracker.log.entries:
                if entry.get("hooks_lost") or entry.get("for_person"):
                    say(entry["text"])
            tracker.commit()
            is_prompt = event.begins_turn
            may_have_written = event.kind in ("after", "failed") and not event.call.reads_only
            if is_prompt or may_have_written:
                conversation.make_newest(run)
            if is_prompt and tracker.log.state.gate == "held":
                say(f"Run {run.spec.run_id} is taken over: the agent can change nothing until `takeback hand-back`.")
            is_listening = event.kind == "prompt" and not event.subagent
            answer(context=conversation.revert_notice(mark_told=is_prompt) if is_listening else "")
            # The agent goes on meanwhile, but no revert does.
            self._worked |= event.kind == "before"
            ends_work = event.kind in ("stop", "end") and self._worked
            if is_prompt or ends_work:
                rescan_between_calls(workspace, tracker.log, blame=not is_prompt)
                self._secrets.note_files(run)
                self._worked = False
        is_unstarted = is_prompt and start.awaits_temporal(run)
        self._notifier.announce(run, at_once=is_unstarted or event.kind in ("stop", "end"))

    def _run_for(
        self, event: HookEvent, conversation: InteractiveConversation, say: Callable[[str], None]
    ) -> StoredRun | None:
        needs_a_run = event.kind == "prompt" or (event.kind == "before" and not event.call.reads_only)
        if not needs_a_run:
            run = conversation.last_run
            return run if run and run.log.state().gate != "closed" else None
        would_fail_again = self._failure and explain(self._failure).code == "workspace_too_large"
        if self._failure and would_fail_again and event.kind == "before":
            raise self._failure
        try:
            run = conversation.open_run()
            self._failure = None
        except TakebackError as error:
            self._failure = error
            if error.code == "workspace_busy" and event.kind == "before":
                raise CallRefused(error.code, f"takeback lets one run at a time write here. {error.reason}") from None
            raise
        if event.kind == "prompt" and start.awaits_temporal(run):
            is_new = self.workspace is None or self.workspace.run.key != run.key
            can_start_in_background = is_new and self._resident and self._notifier.expects_an_answer
            if can_start_in_background:
                return run  # It is started while the model thinks. Should that fail, the next prompt says so.
            self._notifier.announce(run, at_once=True).wait(_START_TIMEOUT * is_new)
            if start.awaits_temporal(run):
                say(f"Changes are journaled, but cannot be undone until Temporal is back. {self._notifier.problem}")
        return run

    def _enclosing(self, event: HookEvent, ancestors: list[str]) -> StoredRun | None:
        """Return the supervised run inside which this agent was started, if any.

        An agent may keep its environment from its hooks. The supervisor is still an ancestor.
        """
        newest = next(runs_around(self._home, event.workspace, any_worktree=True), None)
        if newest and not newest.attached:
            log_state = newest.log.state()
            if log_state.phase == "running" and log_state.supervisor in ancestors:
                return newest
        return None if self._resident else attach.enclosing_run(self._home)

    def _is_inside_a_call(self, ancestors: list[str]) -> bool:
        """Whether another agent's shell call has started this agent, which is then a part of that call."""
        calls = HookState.of(self.workspace.run.log.state()).calls if self.workspace else []
        return any(call.is_shell and call.outcome is None and call.agent in ancestors for call in calls)

    def _use(self, run: StoredRun) -> Workspace:
        if self.workspace is None or run.key != self.workspace.run.key:
            self._release_workspace()
            self.workspace = Workspace(run)
            self.workspace.watcher = Watcher(self.workspace.scope) if self._resident else None
        return self.workspace

    def _release_workspace(self) -> None:
        earlier = self.workspace
        self.workspace = None
        if earlier and earlier.watcher:
            earlier.watcher.close()

    def _warn(self, event: HookEvent, error: TakebackError, say: Callable[[str], None]) -> None:
        if error.code == "workspace_busy":
            return say(f"takeback lets one run at a time write here, so the agent can only read. {error.reason}")
        say(f"takeback is NOT protecting this conversation. {error.reason}")
        if self.workspace and event.kind == "before":
            with suppress(Exception), self.workspace.run.log.transaction() as log:
                log.add("noticed", text=clean(f"A call ran that could not be journaled. {error.reason}"))


def _ancestors(hook_pid: int) -> list[str]:
    """Return a hook's ancestor processes, starting with the agent's, which is the nearest that is no shell."""
    found: list[str] = []
    with suppress(psutil.Error):
        process = psutil.Process(hook_pid)
        while (pid := process.ppid()) > 1:
            process = psutil.Process(pid)
            if (found or process.name() not in _SHELLS) and (identity := identify(pid)):
                found.append(identity)
    return found
