"""What a supervised run remembers in order to keep its agent going."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import Field

from takeback.contract.json_type import Json
from takeback.contract.model.base import Model
from takeback.contract.model.message_preview import preview
from takeback.contract.model.requests import StoredText
from takeback.contract.policy.settings import FallbackStep, SupervisionSettings

_NOTES_KEPT = 20


def later(at: str, seconds: float) -> str:
    return (datetime.fromisoformat(at) + timedelta(seconds=seconds)).isoformat()


def is_due(moment: str, at: str) -> bool:
    return datetime.fromisoformat(moment) <= datetime.fromisoformat(at)


def doubled(base: float, times: int, most: float) -> float:
    """A backoff: `base`, doubled so many `times`, up to `most`."""
    return float(min(base * 2 ** min(times, 40), most))


class AgentTarget(Model):
    """An agent, and the model that it talks to. Only names: commands and credentials stay in the store."""

    agent: str
    provider: str | None = None
    model: str | None = None
    adapter: str | None = None
    resumes: bool = True
    """It can go on with a conversation, and so need not repeat what it has done."""

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.model, self.provider and f"through {self.provider}")))
        return f"{self.agent} ({details})" if details else self.agent

    def public(self) -> Json:
        return {"agent": self.agent, "provider": self.provider, "model": self.model}


class Supervised(Model):
    """The parts of the policy by which a run restarts its agent, or changes to another."""

    settings: SupervisionSettings = Field(default_factory=SupervisionSettings)
    chain: list[FallbackStep] = Field(default_factory=list)
    targets: list[AgentTarget] = Field(default_factory=list)
    """All that are configured, starting with the one asked for. A plain command has none."""


class Wait(Model):
    """The time between two launches: no process is running, and one will be started."""

    reason: Literal["limit", "restart", "workspace", "question", "ask_user", "next"]
    message: str
    until: str | None = None
    """None while it waits for a person."""
    target: AgentTarget | None = None
    """The target to change to when it ends."""
    gives_up: bool = False
    """It ends with the chain's next step, not with a launch."""

    def public(self) -> Json:
        return {"reason": self.reason, "message": self.message, "until": self.until}


class UnavailableTarget(Model):
    """A target that has reached a limit or cannot be used, and so is not worth a try now."""

    target: AgentTarget
    message: str
    limited: bool
    """It has reached a limit. Otherwise it cannot be used at all."""
    login_works: bool = False
    """The login works, so the agent's other models there may be usable."""
    until: str | None = None


class AgentConversation(Model):
    agent: str
    provider: str | None = None
    id: str
    open_command: str | None = None
    replied: bool = False
    gone: bool = False
    """The agent has once said that it does not have it."""


class QueuedMessage(Model):
    id: str
    text: str
    """With `stored`, only a redacted preview."""
    stored: StoredText | None = None
    by: str | None = None

    @property
    def length(self) -> int:
        return self.stored.length if self.stored else len(self.text)

    def public(self) -> Json:
        return {"id": self.id, "text": preview(self.text), "by": self.by}


class OpenQuestion(Model):
    """What the run waits for a person to answer: the agent's question, or the policy's at `ask_user`."""

    id: str
    text: str


class LastAnswer(Model):
    question: str
    by: str | None
    at: str


class RetryCounters(Model):
    """The counts and deadlines that the policy bounds.

    They start afresh whenever a person sets a stopped agent going.
    """

    deadline: str | None = None
    restarts: int = 0
    context_resets: int = 0
    last_crash: str | None = None
    identical_crashes: int = 0

    spent: list[UnavailableTarget] = Field(default_factory=list)
    step: int = 0
    """Where the fallback chain stands."""
    step_ends: str | None = None
    polls: int = 0


class AgentState(Model):
    """How a supervised agent stands: its target, its conversation, what it waits for and what it is to be told."""

    tally: RetryCounters = Field(default_factory=RetryCounters)
    """The retry counters, under their stored name."""
    wait: Wait | None = None
    blocked: int = 0
    """How often in a row a launch found the workspace busy."""
    launch_over: bool = False
    prompted: bool = False
    """The newest launch has sent its prompt."""

    target: AgentTarget | None = None
    takes_over: bool = False
    """The run chose this target by itself, and no model has answered there yet."""
    permissions: str | None = None
    conversation: AgentConversation | None = None
    earlier: AgentConversation | None = None
    """The one that has the latest work, until a model answers in its successor."""
    unanswered: bool = False
    """No model has answered the latest request."""
    asked: bool = False
    """The last launch ended with a question."""
    question: OpenQuestion | None = None
    """The newest. `preconditions.open_question` tells whether it is still open."""
    last_answer: LastAnswer | None = None

    cause: str | None = None
    checkpoint: str | None = None
    notes: list[str] = Field(default_factory=list)
    """For the next launch: why the last one ended, a checkpoint to set, and what people did meanwhile."""

    messages: list[QueuedMessage] = Field(default_factory=list)
    auto_run: bool = True
    sends_message: bool = False
    """The next launch's prompt is the first of `messages`, which stays there until it has been sent."""

    @property
    def has_next(self) -> bool:
        return self.auto_run and bool(self.messages)

    @property
    def resumes(self) -> bool:
        return self.target is not None and self.target.resumes

    @property
    def to_resume(self) -> AgentConversation | None:
        """The conversation that the next launch goes on with, if any."""
        if self.target is None or not self.target.resumes:
            return None
        known = (each for each in (self.earlier, self.conversation) if each)
        return next((each for each in known if each.agent == self.target.agent), None)

    def note(self, text: str) -> None:
        if self.target:
            self.notes = [*self.notes, text][-_NOTES_KEPT:]
