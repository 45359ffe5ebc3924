"""The base class of every stored model, and the shapes that they all share: states, failures, events and replies."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from takeback.contract.json_type import Json
from takeback.contract.names import SPAN_FIELDS

Actor = Literal["human", "agent", "system"]
Safety = Literal["safe", "unsafe"]
State = Literal["acted", "escalated", "undoing", "restoring", "restored", "retrying", "taken-over", "handed-back"]
RunKind = Literal["command", "agent", "attached", "conversation", "workflow"]
CheckpointOrigin = Literal["start", "request", "prompt", "message", "workflow"]
Phase = Literal["startup", "resume", "restore", "working"]
AgentStatus = Literal["starting", "running", "waiting", "held", "stopped", "finished"]


class Model(BaseModel):
    """A model whose fields are in snake case in Python, and in camel case on the wire."""

    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, defer_build=True)

    def wire(self) -> Json:
        return self.model_dump(mode="json", by_alias=True)


def build_all(base: type[Model] = Model) -> None:
    """Build every model's validator now, as a worker starts, and not in the middle of its first workflow task."""
    for model in base.__subclasses__():
        model.model_rebuild()
        build_all(model)


def absent(value: object) -> bool:
    return value is None


class Failure(Model):
    message: str
    retry: Safety = "unsafe"
    action_id: str | None = Field(default=None, exclude_if=absent)


class FailureStart(Model):
    """How a failure stood when its event was made. A retry that gets further does not change that."""

    event_id: str
    at: str
    phase: Phase
    exit_code: int | None = Field(default=None, exclude_if=absent)


class RunFailure(Failure):
    """A failure, with what the run knows beyond the state machine."""

    phase: Phase = "working"
    cause: str | None = Field(default=None, exclude_if=absent)
    """A word that the console can translate: a `TroubleKind`, or one of the run's own."""
    error: str | None = Field(default=None, exclude_if=absent)
    """The type of a step's or a workflow's error. Unlike the message, it holds nobody's data."""
    opening: FailureStart | None = Field(default=None, exclude_if=absent)
    step: str = "agent"
    """What failed. A failure of the step that is being retried settles that retry."""
    cancelled: bool = False


class Event(Model):
    id: str
    run_id: str
    actor: Actor
    type: str
    at: str
    payload: Json
    correlation_id: str | None = Field(default=None, exclude_if=absent)


class RunEvent(Event):
    """An event with what its span needs, so that a span sent again is the same span."""

    state: State
    since: str | None = None
    """For an outcome, when it was asked for."""
    error: str | None = Field(default=None, exclude_if=absent)
    """For a failure, its error's type or else its cause."""
    tool: str | None = Field(default=None, exclude_if=absent)
    """The tool of the action that it is about, unless the payload has that."""

    def public(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude=set(SPAN_FIELDS))


class Refusal(Model):
    code: str
    reason: str


class Reply(Model):
    accepted: bool
    code: str
    reason: str | None = None
    event_id: str | None = None
