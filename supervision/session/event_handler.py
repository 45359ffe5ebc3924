"""Act on a supervised agent's events: admit its prompt, journal its calls, and note why it stalls."""

import shlex
from collections.abc import Callable

from takeback.contract.secrets.names import secrets_in
from takeback.contract.text import MESSAGE_LIMIT, printable, redact
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.log import LogTransaction, now
from takeback.supervision.agents.adapter import Adapter
from takeback.supervision.agents.events import (
    AgentEvent,
    CallBegan,
    CallEnded,
    Concluded,
    Identified,
    Remarked,
    Said,
    Stalled,
    StopReason,
    Unhooked,
)
from takeback.supervision.hooks.call_actions import one_line
from takeback.supervision.hooks.server import HookCall
from takeback.supervision.hooks.supervised_calls import SupervisedCalls
from takeback.supervision.process.agent_launch import AgentLaunch
from takeback.supervision.session.transcript import AgentStreams

_LAST_WORDS = 2000
_MOST_NOTICES = 10
_LONGEST_QUESTION = 100_000


class AgentEventHandler:
    """Handles the events of one launch. Making one starts the count of changes, so it needs the log."""

    def __init__(
        self,
        launch: AgentLaunch,
        workspace: Workspace,
        log: LogTransaction,
        streams: AgentStreams,
        may_act: Callable[[LogTransaction], bool],
    ) -> None:
        self._launch = launch
        self._streams = streams
        self._may_act = may_act
        self._run_log = workspace.run.log
        self._number = log.state.launch
        self.calls = SupervisedCalls(workspace, launch.name, lambda: self._secrets)
        left_as = log.state.baseline
        self.calls.start(log)
        self.adapter: Adapter = launch.adapter(workspace.summary_since(left_as, log.state))
        self._secrets: set[str] = {*launch.secrets, *secrets_in(self.adapter.start.environment)}
        self._kept_waiting: list[HookCall] = []
        self._replied = False
        self._notices = 0
        self.prompted = self.concluded = False
        self.stall: StopReason | None = None
        self.wrong_conversation: str | None = None
        """The conversation that it opened in place of the one to resume."""
        self.last_words = ""

    def clean(self, text: str) -> str:
        return one_line(text, MESSAGE_LIMIT, self._secrets)

    def whole(self, question: StopReason) -> str:
        """Return a question for a person to read: redacted, but with its length and its lines."""
        text = redact((question.whole or question.message).strip(), self._secrets, _LONGEST_QUESTION)
        return printable(text.replace("\r\n", "\n"), keep="\n\t")

    def read(self, line: str, is_error: bool) -> bool:
        try:
            events = self.adapter.read_error(line) if is_error else self.adapter.read(line)
        except Exception:
            return False
        for item in events or ():
            self._take(item, None)
        return events is not None

    def handle_hook(self, hook: HookCall) -> None:
        try:
            payload = hook.payload
            events = self.adapter.hook(hook.event, payload)
            output = self.adapter.hook_output(hook.event, payload)
        except Exception as error:
            return hook.refuse(f"takeback cannot read this hook's input, so it cannot journal the call: {error!r}")
        if all(self._take(item, hook) for item in events):
            hook.allow(output)
        else:
            # An agent that is refused only tries something else. This one is about to be stopped.
            self._kept_waiting.append(hook)

    def _take(self, event: AgentEvent, hook: HookCall | None) -> bool:
        """Handle one event, and return whether the agent may go on."""
        if self.wrong_conversation:
            return False
        match event:
            case Said():
                self._said(event.text)
            case Identified():
                return self._identified(event.conversation, hook)
            case CallBegan():
                return self._began(event)
            case CallEnded() if self.calls.knows(event.id):
                with self._run_log.transaction() as log:
                    self.calls.ended(log, event.id, event.ok, hook.pid if hook else None)
            case Unhooked():
                self._streams.show_line(f"* {self.clean(event.call.label)}")
                with self._run_log.transaction() as log:
                    self.at_work(log)
                    if log.state.gate == "open":
                        self.calls.unhooked(log, event.call, event.ok)
            case Remarked():
                self._remarked(event)
            case Stalled():
                if not (self.stall and self.stall.kind == "missing"):
                    self.stall = event.reason
                return not event.reason.is_final
            case Concluded():
                self.concluded = True
        return True

    def _said(self, text: str) -> None:
        self._streams.show(text)
        self.last_words = (self.last_words + text[-_LAST_WORDS:])[-_LAST_WORDS:]
        # A described agent prints its errors in the same way, and those are no sign that a limit is past.
        has_something_to_record = not self._replied or self.calls.unsettled
        if self.adapter.start.settings.adapter and has_something_to_record:
            with self._run_log.transaction() as log:
                self.at_work(log)
                self.calls.settle(log)
        self._clear_stall()

    def _identified(self, conversation: str, hook: HookCall | None) -> bool:
        if self._launch.plan["conversation"] not in (None, conversation) and not self.prompted:
            self.wrong_conversation = conversation
            return False
        with self._run_log.transaction() as log:
            if not self._may_act(log):
                return False
            self.admit(log, conversation)
            if hook:
                self.calls.hooks_work(log)
        return True

    def _began(self, event: CallBegan) -> bool:
        with self._run_log.transaction() as log:
            if not self._may_act(log) or (self.stall and self.stall.is_final):
                return False
            self.at_work(log)
            self.calls.began(log, event.call)
        self._streams.show_line(f"* {self.clean(event.call.label)}")
        self.last_words = ""
        return True

    def _remarked(self, event: Remarked) -> None:
        self._streams.show_line(f"[{event.text}]")
        if event.lasting and self._notices < _MOST_NOTICES:
            self._notices += 1
            with self._run_log.transaction() as log:
                log.add("noticed", text=self.clean(event.text))

    def admit(self, log: LogTransaction, conversation: str | None) -> None:
        """Record the launch. From here on the prompt counts as sent."""
        if self.prompted:
            return
        self.prompted, plan = True, self._launch.plan
        self._launch.note_sent()
        if plan["checkpoint"]:
            log.state.checkpoints += 1
            log.add("checkpointed", label=plan["checkpoint"], origin="message", automatic=True, at=now())
        opens = self.adapter.open_command(conversation) if conversation else []
        places = "".join(f"{name}={shlex.quote(place)} " for name, place in self._launch.places().items())
        log.add(
            "launched",
            launch=self._number,
            watch=log.state.watch,
            conversation=conversation,
            openCommand=f"cd {shlex.quote(self.adapter.start.cwd)} && {places}{shlex.join(opens)}" if opens else None,
            permissions=self.clean(self.adapter.permissions()),
        )

    def at_work(self, log: LogTransaction) -> None:
        """Note that a model has answered."""
        self.admit(log, None)
        self._clear_stall()
        if not self._replied:
            self._replied = True
            log.add("replied", launch=self._number)

    def _clear_stall(self) -> None:
        self.concluded = False
        if self.stall and not self.stall.is_final:
            self.stall = None
