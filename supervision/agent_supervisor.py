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
"""For an agent that has printed its result."""
OWN_RETRIES = 30.0
"""How long an agent may wait out a limit by itself, before the run's fallback chain takes over."""
_FURTHEST_RESET = 366 * 86400


class AgentSupervisor(Supervisor):
    _streams: AgentStreams

    def __init__(self, run: StoredRun, wiring: Wiring) -> None:
        super().__init__(run, wiring)
        self._limits = run.spec.supervision or SupervisionSettings()
        self._workspace.watcher = Watcher(self._workspace.scope)
        self._listener: AgentEventHandler | None = None
        self._stalled_at: float | None = None
        self._concluded_at: float | None = None

    def _open_streams(self) -> AgentStreams:
        return AgentStreams(self._wiring, self._run, self._selector, self._read)

    def _dispatch(self, log: LogTransaction) -> Ending | None:
        launch = self._launch = AgentLaunch(self._run, log.state.launch)
        if refusal := launch.plan.get("refusal") or launch.unset_variables():
            return self._ending_for(StopReason("missing", refusal))
        take_workspace(self._workspace, log)
        listener = self._listener = AgentEventHandler(launch, self._workspace, log, self._streams, self._may_act)
        adapter = listener.adapter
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
        self._selector.register(self._hooks.listener, selectors.EVENT_READ, self._hear_hook)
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
        assert self._listener
        listener, adapter = self._listener, self._listener.adapter
        if adapter.start.settings.adapter is None:  # Nothing tells when it is ready, or what it does.
            listener.admit(log, adapter.conversation)
            self._workspace.begin_action(log, self._run.spec.label)
            log.commit()
        self._execute(log, command, environment, [prompt, *self._streams.outputs()])
        listener.calls.agent_pid = self._command.pid if self._command else 0

    def _may_act(self, log: LogTransaction) -> bool:
        stopped = log.state.stopping or self._cancelled or self._given_up is not None
        return self._is_mine(log) and log.state.gate == "open" and not stopped

    def _read(self, line: str, is_error: bool) -> bool:
        understood = True
        with self._journaling():
            understood = self._listener is not None and self._listener.read(line, is_error)
        if self._listener and self._listener.impostor:
            self._refuse_impostor()
        return understood

    def _hear_hook(self) -> None:
        assert self._listener
        if hook := self._hooks.accept():
            self._streams.drain()
            self._streams.has_news = True
            with self._journaling():
                self._listener.hear(hook)
            self._streams.flush()
        if self._listener.impostor:
            self._refuse_impostor()

    @contextmanager
    def _journaling(self) -> Iterator[None]:
        """What cannot be journaled must not happen."""
        try:
            yield
        except (OSError, TakebackError) as error:
            reason = f"The agent was stopped, because its calls could not be journaled. {explain(error).reason}"
            self._give_up(self._ending_for(StopReason("startup", reason)))

    def _refuse_impostor(self) -> None:
        assert self._listener
        wanted = self._launch.plan["conversation"]
        reason = f"It was to resume conversation {wanted}, but opened {self._listener.impostor}, and was stopped."
        if self._command and self._status is None:
            with suppress(OSError):  # At once, in case its hooks are off.
                os.killpg(self._command.pid, signal.SIGKILL)
        self._give_up(self._ending_for(StopReason("startup", reason)))

    def _look(self, awake: float) -> None:
        assert self._listener
        listener, limits = self._listener, self._limits
        if listener.calls.background_has_ended:
            with self._journaling(), self._run.log.transaction() as log:
                listener.calls.end_background(log)
        self._stalled_at = (self._stalled_at or awake) if listener.stall else None
        self._concluded_at = (self._concluded_at or awake) if listener.concluded else None
        if listener.stall and self._stalled_at and self._is_hopeless(listener.stall, awake - self._stalled_at):
            self._give_up(self._ending_for(listener.stall))
        elif self._concluded_at and awake - self._concluded_at > min(EXIT_GRACE, limits.hang_timeout):
            self._give_up(self._judge(None))
        elif not listener.prompted and awake > limits.startup_timeout:
            self._give_up(self._not_ready(f"It was not ready after {limits.startup_timeout:g} s (startup_timeout)."))
        else:
            super()._look(awake)

    def _is_hopeless(self, stall: StopReason, waited: float) -> bool:
        assert self._listener
        patience = min(OWN_RETRIES, self._limits.limit_poll_base)
        if stall.kind == "limit":
            patience = 0 if stall.reset_at and stall.reset_at > time.time() + patience else patience
        elif stall.kind == "login" or stall.is_final:
            patience = 0
        else:
            return False
        return waited >= patience + (OWN_RETRIES if self._listener.calls.busy else 0)

    def _waits_for_work(self) -> bool:
        return False  # A call that runs a server would keep the agent from its task for ever.

    def _hung(self, evidence: list[str]) -> Ending:
        assert self._listener
        listener = self._listener
        if listener.concluded:
            return self._judge(None)
        if not listener.prompted:
            return self._not_ready("It hung while it started.")
        if not listener.calls.busy and (cause := listener.stall or listener.adapter.behind_silence()):
            return self._ending_for(cause)
        hung = f"No output, no file change and no CPU for {self._limits.hang_timeout:g} s."
        return self._ending_for(StopReason("hang", hung), evidence)

    def _not_ready(self, reason: str) -> Ending:
        return self._ending_for(StopReason("startup", reason))

    def _conclude(self, status: int) -> Ending:
        """Nothing of an agent's outlives it, since it could write at any time, and no call would answer for that."""
        assert self._listener
        self._selector.unregister(self._hooks.listener)
        self._hooks.close()
        self._streams.finish()
        ending = self._given_up or self._judge(status)
        asks = ending.trouble is not None and ending.trouble["kind"] == "question"
        with suppress(OSError, TakebackError), self._run.log.transaction() as log:
            self._launch.note_last_words(self._listener.last_words)
            self._listener.calls.finish(log)
            if (ending.how == "finished" or asks) and self._may_act(log):
                self._listener.at_work(log)
        leftovers = self._end_leftovers()
        # To end with a question is no failure, whatever exit status says so.
        outcome = "unknown" if self._listener.calls.busy else "ok" if asks and not self._given_up else None
        return replace(ending, leftovers=leftovers, outcome=outcome)

    def _end_leftovers(self) -> list[str]:
        """Returns those that would not end."""
        tree = self._tree()
        if ended := tree.names():
            self._streams.show_line(f"[Ended what the agent left running: {', '.join(ended[:10])}]")
            self._streams.flush()
            try:
                tree.end()
            except TakebackError:
                return tree.names()
        return []

    def _judge(self, status: int | None) -> Ending:
        assert self._listener
        try:
            trouble = self._listener.adapter.verdict(status)
        except Exception as error:
            trouble = StopReason("crash", f"Its output could not be understood ({type(error).__name__}).")
        if trouble is None:
            return Ending("finished", 0)
        exit_code = shell_status(status) if status else None
        if trouble.kind == "crash":
            how = "" if status is None else f" It {exit_in_words(status)}."
            trouble = replace(trouble, message=_sentence(trouble.message) + how)
            if not self._listener.prompted:
                said = [line for line in self._streams.last_errors if line not in trouble.message]
                trouble = StopReason("startup", " ".join([trouble.message, *said]))
        return replace(self._ending_for(trouble), exit_code=exit_code)

    def _ending_for(self, trouble: StopReason, evidence: list[str] | None = None) -> Ending:
        listener, name, message = self._listener, self._launch.name, trouble.message
        prompted = listener is not None and listener.prompted
        resuming = bool(self._launch.plan["conversation"])
        if trouble.kind == "login" and listener:
            message = (
                f"{name} is not logged in, or cannot pay: {_sentence(message[:250])} {listener.adapter.login_help}"
            )
        elif trouble.kind == "limit":
            message = _sentence(message)
        elif trouble.kind == "question" and not trouble.is_printed:
            self._streams.show_line(f"? {message}")
            self._streams.flush()
        elif trouble.kind == "gone" or (trouble.kind == "startup" and not prompted):
            message = f"{name} could not {'resume its conversation' if resuming else 'start'}. {message}"
        elif trouble.kind in ("crash", "hang", "context"):
            verb = {"crash": "crashed", "hang": "hung", "context": "ran out of context"}[trouble.kind]
            message = f"{name} {verb}. {_sentence(message)}"
        reset_at = trouble.reset_at
        is_sane = reset_at is not None and 0 < reset_at < time.time() + _FURTHEST_RESET
        details = {
            "kind": trouble.kind,
            "resetAt": datetime.fromtimestamp(reset_at, UTC).isoformat() if reset_at and is_sane else None,
            "evidence": evidence or [],
        }
        return Ending(
            "failed",
            message=listener.clean(message) if listener else message,
            dispatched=prompted and trouble.kind != "gone",
            resuming=resuming,
            trouble=details,
            question=listener.whole(trouble) if listener and trouble.kind == "question" else None,
        )


def _sentence(text: str) -> str:
    text = text.strip()
    return text if text.endswith((".", "!", "?", "…")) else f"{text}."


if __name__ == "__main__":
    main(AgentSupervisor)
