"""The supervisor of an agent's launch. It also serves the agent's hooks, and tells how the launch ended."""

import os
import selectors
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from takeback.contract.errors import TakebackError, explain
from takeback.contract.policy.settings import SupervisionSettings
from takeback.contract.text import clean
from takeback.store.runs.log import LogTransaction
from takeback.store.runs.stored_run import StoredRun
from takeback.store.snapshots.watcher import Watcher
from takeback.store.system.atomic_files import write_file
from takeback.supervision.agents.events import StopReason
from takeback.supervision.hooks.server import HookServer
from takeback.supervision.process.agent_launch import AgentLaunch
from takeback.supervision.process.launch import Ending, Wiring, exit_in_words, shell_status, take_workspace
from takeback.supervision.session.event_handler import AgentEventHandler
from takeback.supervision.session.transcript import AgentStreams
from takeback.supervision.supervisor import Supervisor, main

EXIT_GRACE = 10.0
"""How long an agent gets to exit, once it has printed its result."""
OWN_RETRIES = 30.0
"""How long an agent may wait out a limit by itself, before the run's fallback chain takes over."""
_FURTHEST_RESET = 366 * 86400


class AgentSupervisor(Supervisor):
    _streams: AgentStreams

    def __init__(self, run: StoredRun, wiring: Wiring) -> None:
        super().__init__(run, wiring)
        self._limits = run.spec.supervision or SupervisionSettings()
        self._workspace.watcher = Watcher(self._workspace.scope)
        self._handler: AgentEventHandler | None = None
        self._stalled_at: float | None = None
        self._concluded_at: float | None = None

    def _open_streams(self) -> AgentStreams:
        return AgentStreams(self._wiring, self._run, self._selector, self._read)

    def _dispatch(self, log: LogTransaction) -> Ending | None:
        launch = self._launch = AgentLaunch(self._run, log.state.launch)
        if refusal := launch.plan.get("refusal") or launch.unset_variables():
            return self._ending_for(StopReason("missing", refusal))
        take_workspace(self._workspace, log)
        handler = self._handler = AgentEventHandler(launch, self._workspace, log, self._streams, self._may_act)
        adapter = handler.adapter
        invocation = adapter.invocation()
        environment = {**adapter.start.environment, **invocation.environment}
        program = invocation.command[0]
        place = os.path.join(adapter.start.cwd, program) if "/" in program else program
        if not shutil.which(place, os.F_OK, environment.get("PATH")):
            why = f"{launch.name} is not installed: {program} was not found. {adapter.install_help}"
            return replace(self._ending_for(StopReason("missing", why)), exit_code=127)
        if launch.has_lost_message:
            self._report_lost_message(log)
        write_file(launch.input, invocation.input.encode(errors="replace"), durable=False)
        self._hooks = HookServer(launch.socket)
        self._selector.register(self._hooks.listener, selectors.EVENT_READ, self._serve_hook)
        log.state.phase = "running"
        log.commit()
        try:
            with launch.input.open("rb") as prompt:
                launch.input.unlink()  # It has the message as typed, and the agent needs only the descriptor.
                self._announce(log, prompt.fileno(), invocation.command, environment)
        except OSError as error:
            if self._command:
                raise
            return replace(self._ending_for(StopReason("startup", explain(error).reason)), exit_code=126)
        except ValueError as error:
            return self._ending_for(StopReason("startup", f"Its command line is not valid: {error}."))
        return None

    def _report_lost_message(self, log: LogTransaction) -> None:
        """Tell people, and let the launch go on. A failure would leave the message first in the queue for good."""
        notice = "A message's text is not in the run's store, so the agent did not get it. Send it again: "
        notice = clean(notice + self._launch.plan["message"])
        log.add("noticed", text=notice)
        self._streams.show_line(f"[{notice}]")
        self._streams.flush()

    def _announce(self, log: LogTransaction, prompt: int, command: list[str], environment: dict[str, str]) -> None:
        assert self._handler
        handler = self._handler
        adapter = self._handler.adapter
        if adapter.start.settings.adapter is None:  # Nothing tells when it is ready, or what it does.
            handler.admit(log, adapter.conversation)
            self._workspace.begin_action(log, self._run.spec.label)
            log.commit()
        self._execute(log, command, environment, [prompt, *self._streams.outputs()])
        handler.calls.agent_pid = self._command.pid if self._command else 0

    def _may_act(self, log: LogTransaction) -> bool:
        stopped = log.state.stopping or self._cancelled or self._given_up is not None
        return self._is_mine(log) and log.state.gate == "open" and not stopped

    def _read(self, line: str, is_error: bool) -> bool:
        understood = True
        with self._journaling():
            understood = self._handler is not None and self._handler.read(line, is_error)
        if self._handler and self._handler.wrong_conversation:
            self._refuse_wrong_conversation()
        return understood

    def _serve_hook(self) -> None:
        assert self._handler
        if hook := self._hooks.accept():
            self._streams.drain()
            self._streams.has_output = True
            self._watch.read_notes()
            self._stop_if_untraceable()
            with self._journaling():
                self._handler.handle_hook(hook)
            self._streams.flush()
        if self._handler.wrong_conversation:
            self._refuse_wrong_conversation()

    def _stop_if_untraceable(self) -> None:
        """Stop the agent after a call in which a program could not be traced, before it tries a way around that."""
        if self._watch.has_met_untraceable and self._handler and not self._handler.calls.busy:
            self._give_up(Ending("failed"))  # `record_end` says why.

    @contextmanager
    def _journaling(self) -> Iterator[None]:
        """Stop the agent if the block fails. What cannot be journaled must not happen."""
        try:
            yield
        except (OSError, TakebackError) as error:
            reason = f"The agent was stopped, because its calls could not be journaled. {explain(error).reason}"
            self._give_up(self._ending_for(StopReason("startup", reason)))

    def _refuse_wrong_conversation(self) -> None:
        assert self._handler
        wanted = self._launch.plan["conversation"]
        reason = (
            f"It was to resume conversation {wanted}, but opened {self._handler.wrong_conversation}, and was stopped."
        )
        if self._command and self._status is None:
            with suppress(OSError):  # At once, in case its hooks are off.
                os.killpg(self._command.pid, signal.SIGKILL)
        self._give_up(self._ending_for(StopReason("startup", reason)))

    def _check_health(self, awake: float) -> None:
        assert self._handler
        handler = self._handler
        limits = self._limits
        if handler.calls.background_has_ended:
            with self._journaling(), self._run.log.transaction() as log:
                handler.calls.end_background(log)
        self._stop_if_untraceable()
        self._stalled_at = (self._stalled_at or awake) if handler.stall else None
        self._concluded_at = (self._concluded_at or awake) if handler.concluded else None
        if handler.stall and self._stalled_at and self._is_not_worth_waiting(handler.stall, awake - self._stalled_at):
            self._give_up(self._ending_for(handler.stall))
        elif self._concluded_at and awake - self._concluded_at > min(EXIT_GRACE, limits.hang_timeout):
            self._give_up(self._ending_by_verdict(None))
        elif not handler.prompted and awake > limits.startup_timeout:
            self._give_up(self._not_ready(f"It was not ready after {limits.startup_timeout:g} s (startup_timeout)."))
        else:
            super()._check_health(awake)

    def _is_not_worth_waiting(self, stall: StopReason, waited: float) -> bool:
        assert self._handler
        timeout = min(OWN_RETRIES, self._limits.limit_poll_base)
        if stall.kind == "limit":
            timeout = 0 if stall.reset_at and stall.reset_at > time.time() + timeout else timeout
        elif stall.kind == "login" or stall.is_final:
            timeout = 0
        else:
            return False
        return waited >= timeout + (OWN_RETRIES if self._handler.calls.busy else 0)

    def _waits_for_work(self) -> bool:
        return False  # A call that runs a server would keep the agent from its task for ever.

    def _hung(self, evidence: list[str]) -> Ending:
        assert self._handler
        handler = self._handler
        if handler.concluded:
            return self._ending_by_verdict(None)
        if not handler.prompted:
            return self._not_ready("It hung while it started.")
        if not handler.calls.busy and (cause := handler.stall or handler.adapter.suspected_limit()):
            return self._ending_for(cause)
        hung = f"No output, no file change and no CPU for {self._limits.hang_timeout:g} s."
        return self._ending_for(StopReason("hang", hung), evidence)

    def _not_ready(self, reason: str) -> Ending:
        return self._ending_for(StopReason("startup", reason))

    def _conclude(self, status: int) -> Ending:
        """End what the agent left running, and say how the launch ended.

        A process that outlived it could write at any time, and no call would answer for that.
        """
        assert self._handler
        self._selector.unregister(self._hooks.listener)
        self._hooks.close()
        self._streams.finish()
        ending = self._given_up or self._ending_by_verdict(status)
        asks = ending.trouble is not None and ending.trouble["kind"] == "question"
        with suppress(OSError, TakebackError), self._run.log.transaction() as log:
            self._launch.note_last_words(self._handler.last_words)
            self._handler.calls.finish(log)
            has_answered = ending.how == "finished" or asks
            if has_answered and self._may_act(log):
                self._handler.at_work(log)
        leftovers = self._end_leftovers()
        # To end with a question is no failure, whatever exit status says so.
        outcome = "unknown" if self._handler.calls.busy else "ok" if asks and not self._given_up else None
        return replace(ending, leftovers=leftovers, outcome=outcome)

    def _end_leftovers(self) -> list[str]:
        """End the agent's remaining processes, and name those that would not end."""
        tree = self._tree()
        if ended := tree.names():
            self._streams.show_line(f"[Ended what the agent left running: {', '.join(ended[:10])}]")
            self._streams.flush()
            try:
                tree.end()
            except TakebackError:
                return tree.names()
        return []

    def _ending_by_verdict(self, status: int | None) -> Ending:
        assert self._handler
        try:
            stop_reason = self._handler.adapter.verdict(status)
        except Exception as error:
            stop_reason = StopReason("crash", f"Its output could not be understood ({type(error).__name__}).")
        if stop_reason is None:
            return Ending("finished", 0)
        exit_code = shell_status(status) if status else None
        if stop_reason.kind == "crash":
            how = "" if status is None else f" It {exit_in_words(status)}."
            stop_reason = replace(stop_reason, message=_sentence(stop_reason.message) + how)
            if not self._handler.prompted:
                said = [line for line in self._streams.last_errors if line not in stop_reason.message]
                stop_reason = StopReason("startup", " ".join([stop_reason.message, *said]))
        return replace(self._ending_for(stop_reason), exit_code=exit_code)

    def _ending_for(self, stop_reason: StopReason, evidence: list[str] | None = None) -> Ending:
        handler = self._handler
        name = self._launch.name
        message = stop_reason.message
        prompted = handler is not None and handler.prompted
        resuming = bool(self._launch.plan["conversation"])
        could_not_start = stop_reason.kind == "gone" or (stop_reason.kind == "startup" and not prompted)
        if stop_reason.kind == "login" and handler:
            message = f"{name} is not logged in, or cannot pay: {_sentence(message[:250])} {handler.adapter.login_help}"
        elif stop_reason.kind == "limit":
            message = _sentence(message)
        elif stop_reason.kind == "question" and not stop_reason.is_printed:
            self._streams.show_line(f"? {message}")
            self._streams.flush()
        elif could_not_start:
            message = f"{name} could not {'resume its conversation' if resuming else 'start'}. {message}"
        elif stop_reason.kind in ("crash", "hang", "context"):
            verb = {"crash": "crashed", "hang": "hung", "context": "ran out of context"}[stop_reason.kind]
            message = f"{name} {verb}. {_sentence(message)}"
        reset_at = stop_reason.reset_at
        is_sane = reset_at is not None and 0 < reset_at < time.time() + _FURTHEST_RESET
        details = {
            "kind": stop_reason.kind,
            "resetAt": datetime.fromtimestamp(reset_at, UTC).isoformat() if reset_at and is_sane else None,
            "evidence": evidence or [],
        }
        return Ending(
            "failed",
            message=handler.clean(message) if handler else message,
            dispatched=prompted and stop_reason.kind != "gone",
            resuming=resuming,
            trouble=details,
            question=handler.whole(stop_reason) if handler and stop_reason.kind == "question" else None,
        )


def _sentence(text: str) -> str:
    text = text.strip()
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."


if __name__ == "__main__":
    main(AgentSupervisor)
