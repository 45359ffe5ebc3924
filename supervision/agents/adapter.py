"""The interface that each agent's adapter implements. One adapter is made for each launch."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from takeback.contract.policy.settings import AgentSettings
from takeback.supervision.agents.events import AgentEvent, StopReason

HOOK_TIMEOUT = 3600
"""Seconds, to give the agent. Agents run the tool when a hook times out, so ours gives up sooner, and refuses."""


@dataclass(frozen=True)
class Start:
    """What an adapter is told about the launch."""

    settings: AgentSettings
    model: str | None
    arguments: list[str]
    """The user's own: the policy's, the provider's, then those after `--`."""
    conversation: str | None
    """The one to resume."""
    prompt: str
    environment: dict[str, str]
    """The run's, with the policy's and the provider's on top."""
    cwd: str
    folder: Path
    """The adapter's own, outside the workspace. It lasts across launches, and may not exist yet."""
    hook: list[str]
    """A command that takes one more word, which names the event, and a JSON object as input. Exit 2 is a refusal."""

    @property
    def has_default_model(self) -> bool:
        """Whether `model` is the policy's first. The user's own `--model` beats that one, but not a fallback's."""
        return [self.model] == self.settings.models[:1]


@dataclass(frozen=True)
class Invocation:
    command: list[str]
    environment: dict[str, str] = field(default_factory=dict)
    """On top of the start's."""
    input: str = ""


class Adapter(ABC):
    """Builds an agent's command line, and turns its output and hooks into events.

    A line or a payload that makes a method raise is kept as an unknown one, and the launch goes on.
    """

    install_help = ""
    login_help = ""
    """Each is a sentence that says what to run."""
    conversation: str | None = None
    """Of an agent that is told its conversation's id, and never reports one."""

    def __init__(self, start: Start) -> None:
        self.start = start

    @abstractmethod
    def invocation(self) -> Invocation:
        """Return how to start the agent.

        It may write in the start's `folder`, and nowhere else. Arguments that it cannot go with are an error.
        """

    @abstractmethod
    def permissions(self) -> str:
        """Say what the agent may do without asking, in a sentence or two. This writes nothing."""

    @abstractmethod
    def open_command(self, conversation: str) -> list[str]:
        """Return the command with which a person opens the conversation, from the start's `cwd`.

        It is empty if there is none.
        """

    @abstractmethod
    def read(self, line: str) -> list[AgentEvent] | None:
        """Turn a line of standard output, without its end, into events.

        None means that it is not understood, and is to be shown as it is.
        """

    def read_error(self, line: str) -> list[AgentEvent] | None:
        """Do the same for a line of standard error."""
        return None

    @abstractmethod
    def hook(self, event: str, payload: dict[str, Any]) -> list[AgentEvent]:
        """Turn a hook's input into events.

        The hook waits until they have been journaled. All earlier output has been `read` by then.
        """

    def hook_output(self, event: str, payload: dict[str, Any]) -> str:
        """Return what a hook that was not refused prints."""
        return ""

    @abstractmethod
    def verdict(self, status: int | None) -> StopReason | None:
        """Say why the agent did not finish its turn, or return None if it did.

        A negative status is a signal, and None means that it concluded and lingered.
        """

    def suspected_limit(self) -> StopReason | None:
        """Return a limit that the agent may be waiting out without a word. This is asked before a hang is declared."""
        return None
