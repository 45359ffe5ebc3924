"""The events that an adapter makes of an agent's stream and hooks. They are the same for every agent."""

import re
from dataclasses import dataclass, field, fields

from takeback.contract.names import TroubleKind


@dataclass(frozen=True)
class _Checked:
    """Checks the types of text fields, which come from the agent's JSON.

    A wrong type makes that line an unknown one, and breaks nothing later.
    """

    def __post_init__(self) -> None:
        for each in fields(self):
            if each.type is str and not isinstance(getattr(self, each.name), str):
                raise TypeError(f"{each.name} has the wrong type")


@dataclass(frozen=True)
class StopReason(_Checked):
    """Why an agent did not finish. It comes from an error envelope or an exit status, never from the agent's prose."""

    kind: TroubleKind
    message: str
    """For a question, the question with its choices."""
    reset_at: float | None = None
    """Seconds since the epoch, and only if the agent or its provider reported it."""
    whole: str | None = field(default=None, compare=False)
    """All of a question, where the message has only its end."""
    is_printed: bool = field(default=False, compare=False)
    """The agent's output has the question already."""

    @property
    def is_final(self) -> bool:
        """Whether the agent must be stopped for it, whatever it goes on to do."""
        return self.kind in ("question", "missing")


@dataclass(frozen=True)
class Identified:
    """The agent has loaded or made this conversation. From a hook, it has not yet sent the prompt."""

    conversation: str

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.:-]{0,199}", self.conversation):  # It will stand in a command line.
            raise ValueError("it is not a conversation's id")


@dataclass(frozen=True)
class Said(_Checked):
    """The model's own text, line ends included. An error that is dressed up as a reply is not one."""

    text: str


@dataclass(frozen=True)
class Remarked(_Checked):
    """A warning or a retry notice of the program, for its output."""

    text: str
    lasting: bool = False
    """It belongs in the run's status too, as a denied permission does."""


@dataclass(frozen=True)
class AgentToolCall(_Checked):
    id: str
    tool: str
    label: str
    """Such as `Edit src/app.py` or `Run make test`."""
    reads_only: bool = False
    """It cannot change a file itself. That goes for a subagent too, whose own calls are reported."""
    shell_line: str = field(default="", compare=False)
    """What a shell call runs, in full."""
    paths: tuple[str, ...] = field(default=(), compare=False)
    """The files that it says that it will write."""


@dataclass(frozen=True)
class CallBegan:
    """A tool call is about to run. It comes only from a hook that holds the tool back until it is answered."""

    call: AgentToolCall


@dataclass(frozen=True)
class CallEnded(_Checked):
    """A tool call has ended.

    It comes from the hook after a tool, and again from the stream, because that hook does not always fire.
    """

    id: str
    ok: bool


@dataclass(frozen=True)
class Unhooked:
    """The stream shows a call that really ran, and has ended, although no hook announced it."""

    call: AgentToolCall
    ok: bool


@dataclass(frozen=True)
class Stalled:
    """The agent has met an obstacle, and waits or retries by itself.

    It is stopped if that is hopeless or takes long.
    """

    reason: StopReason


@dataclass(frozen=True)
class Concluded:
    """The agent has printed its result, good or bad, and should now exit."""


AgentEvent = Identified | Said | Remarked | CallBegan | CallEnded | Unhooked | Stalled | Concluded
