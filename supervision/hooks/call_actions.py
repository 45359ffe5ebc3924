"""Journal an agent's tool calls as actions, in the same way for supervised and for interactive agents.

`supervised_calls` and `interactive_calls` decide when a call begins and ends, and what to do if it cannot be
journaled. What is then written to the log is decided here, and in `outside_files`.
"""

from collections.abc import Callable, Collection, Sequence

from takeback.contract import names
from takeback.contract.text import LABEL_LIMIT, clean, count
from takeback.effects.agent_calls import authors
from takeback.effects.tracking.workspace import Workspace
from takeback.store.runs.log import LogTransaction
from takeback.supervision.agents.events import AgentToolCall

_MOST_CALLS_NAMED = 10
_WORST_FIRST = ("unknown", "failed", "ok")


def one_line(text: str, limit: int, secrets: Collection[str]) -> str:
    """Turn an agent's text into one short, printable line without secrets."""
    return clean(" ".join(text[: limit * 8].split()), limit, secrets)


def outcome_of(ok: bool) -> str:
    return "ok" if ok else "failed"


def worst_outcome(outcomes: Collection[str | None]) -> str:
    """Return the outcome of an action that overlapping calls have shared."""
    return next(each for each in _WORST_FIRST if each in outcomes)


class CallActions:
    """Writes the log entries for one run's tool calls."""

    def __init__(self, workspace: Workspace, secrets: Callable[[], Collection[str]]) -> None:
        self._workspace = workspace
        self._secrets = secrets

    def label(self, text: str) -> str:
        return one_line(text, LABEL_LIMIT, self._secrets())

    def background_label(self, call_label: str) -> str:
        """Return the label for the changes of a process that a call has left running."""
        return self.label(f"In the background: {call_label}")

    def add_call(self, log: LogTransaction, labels: Sequence[str], tool: str) -> None:
        """Begin an action for a call, or join the call to the open one.

        `labels` are those of all the calls that overlap, this one last. Their changes cannot be told apart, so they
        share an action.
        """
        together = f"{count(len(labels), 'call')} at once: {'; '.join(labels[:_MOST_CALLS_NAMED])}"
        label = log.state.label = self.label(together if len(labels) > 1 else labels[0])
        if log.state.action:
            log.add("joined", id=log.state.action, label=label)
            authors.attribute(log)
        else:
            self._workspace.begin_action(log, label, self.label(tool))

    def add_reading_call(self, log: LogTransaction, call: AgentToolCall, ok: bool) -> None:
        """Journal a call that only read, and has ended."""
        log.note_action(self.label(call.label), names.FILES_KIND, self.label(call.tool), outcome_of(ok))

    def add_outward_commands(self, log: LogTransaction, shell_line: str | None) -> None:
        """Journal the commands in a shell call whose effects leave the machine, such as `git push`."""
        if shell_line:
            from takeback.effects.commands import outward  # Only a shell call waits for this import.

            outward.note(self._workspace.run, log, shell_line)
