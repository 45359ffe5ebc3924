"""What an operator may ask, and how a signal's payload is read."""

import json
from operator import not_
from typing import Annotated, Any

from pydantic import AfterValidator, ConfigDict, Field, ValidationError

from takeback.contract.json_type import Json
from takeback.contract.model.action_ids import MOST_NAMED, ActionIds, read_action_ids
from takeback.contract.model.base import Model, Refusal, absent
from takeback.contract.model.comparable_text import CheckpointLabel
from takeback.contract.model.journal import Action
from takeback.contract.names import Command, spelling
from takeback.contract.text import LABEL_LIMIT, clean

UNDECODED = "takeback.undecoded"
"""Stands for a payload that the worker could not decode."""
_NOT_DECODED = (
    "The run's worker cannot decode the request, so nothing was done. If that worker has no payload codec, leave out "
    "--codec-endpoint and TEMPORAL_CODEC_ENDPOINT. Otherwise use the same codec and encryption key as it does."
)
PAYLOAD_LIMIT = 256_000

Label = Annotated[str, AfterValidator(lambda text: clean(text, LABEL_LIMIT))]
Message = Annotated[str, AfterValidator(clean)]

_COMMON_FIELDS = ("requestId", "ifVersion", "ifFailure", "ifQuestion", "by", "reason", "byAgent")
_AN_AGENTS_COMMANDS = ("checkpoint", "undo", "rollback", "redo")
_SELECTOR_FIELDS = ("action", "paths", "kind", "force")
_OWN_FIELDS: dict[Command, tuple[str, ...]] = {
    "undo": _SELECTOR_FIELDS,
    "redo": _SELECTOR_FIELDS,
    "rollback": ("to", "force"),
    "retry": ("force", "fresh", "replay"),
    "resume": ("force", "replay"),
    "handle": ("id", "handled"),
    "hand_back": ("result", "raise", "replay"),
    "approve": ("action", "ifWaiting"),
    "reject": ("action", "ifWaiting"),
    "message": ("text", "autoRun", "stored"),
    "checkpoint": ("label",),
    "cancel": ("rollback",),
}


class StoredText(Model):
    """A reference to a message's text in the run's store. The request's own `text` is then only a preview."""

    model_config = ConfigDict(strict=True)

    ref: str = Field(pattern="^[0-9a-f]{32}$")
    length: int = Field(ge=1)


class Request(Model):
    """The fields of all commands together. `parse` admits only a command's own."""

    model_config = ConfigDict(strict=True)

    request_id: Annotated[str, Field(max_length=LABEL_LIMIT)] | None = None
    if_version: int | None = None
    if_failure: str | None = Field(default=None, exclude_if=absent)
    if_question: str | None = Field(default=None, exclude_if=absent)
    if_waiting: Annotated[list[Label], Field(max_length=MOST_NAMED)] | None = Field(default=None, exclude_if=absent)
    """The steps that waited for approval when a decision was sent."""
    by: Label | None = None
    reason: Message | None = None
    by_agent: bool = Field(default=False, exclude_if=not_)
    action: Label | Annotated[list[Label], Field(min_length=1, max_length=MOST_NAMED)] | None = None
    paths: list[Annotated[str, Field(min_length=1)]] = Field(default_factory=list)
    kind: Label | None = None
    force: bool = False
    fresh: bool = Field(default=False, exclude_if=not_)
    replay: Annotated[list[Label], Field(max_length=MOST_NAMED)] = Field(default_factory=list, exclude_if=not_)
    to: CheckpointLabel | None = None
    id: Label | None = None
    handled: bool = True
    result: Any = None
    raise_: bool = Field(default=False, alias="raise")
    text: str | None = None
    stored: StoredText | None = Field(default=None, exclude_if=absent)
    auto_run: bool | None = None
    label: CheckpointLabel | None = None
    rollback: bool = False

    @property
    def selects(self) -> bool:
        return bool(self.paths) or self.action is not None or self.kind is not None

    @property
    def action_ids(self) -> ActionIds | None:
        return None if self.action is None else read_action_ids(self.action)

    @property
    def one_action(self) -> str | None:
        return self.action if isinstance(self.action, str) and not read_action_ids(self.action).ranges else None

    @property
    def names_several(self) -> bool:
        """Whether it names actions by a list or a range."""
        return self.action is not None and self.one_action is None

    def may_select(self, action: Action) -> bool:
        """Whether an action's id and kind match. Only the store knows its paths."""
        named = self.action_ids
        return (named is None or action.id in named) and action.is_of(self.kind)

    def signature(self) -> Json:
        """Who asked and why, for an event."""
        fields: Json = {"by": self.by, "reason": self.reason, "forced": self.force or None, "fresh": self.fresh or None}
        fields |= {"replay": self.replay} if self.replay else {}
        return {key: value for key, value in fields.items() if value is not None}


def parse(command: Command, payload: object) -> Request | Refusal:
    """Read a payload strictly: a misspelt selector must not turn into a request for everything."""
    if payload is None and command != "message":
        return Request()
    payload = {} if payload is None else payload
    if payload == UNDECODED:
        return Refusal(code="malformed", reason=_NOT_DECODED)
    if not isinstance(payload, dict):
        return _malformed("it must be one JSON object")
    if len(json.dumps(payload, default=str)) > PAYLOAD_LIMIT:
        return _malformed(f"it is larger than {PAYLOAD_LIMIT:,} bytes")
    allowed = (*_OWN_FIELDS.get(command, ()), *_COMMON_FIELDS)
    for key in payload:
        if key not in allowed:
            return _malformed(f"{command} has no field {key!r}; it takes {', '.join(allowed)}")
    try:
        request = Request.model_validate({key: value for key, value in payload.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"][:1] == ("action",):  # Pydantic would name the branches of its type.
            return _malformed(f"action must be an id such as a2, a range, or a list of 1 to {MOST_NAMED} of those")
        return _malformed(f"{'.'.join(map(str, first['loc']))}: {first['msg']}")
    named = request.action_ids.ids if request.action_ids else ()
    if "" in (*named, request.kind, request.to) or payload.get("paths") == []:
        return _malformed("action, paths, kind and to must not be empty")
    if request.raise_ and request.result is not None:
        return _malformed("give result or raise, not both")
    if command == "handle" and not request.id:
        return _malformed("handle needs the id of an open item")
    says_nothing = request.auto_run is None if request.text is None else not request.text.strip()
    if command == "message" and says_nothing:
        return _malformed("message needs a text that is not empty, or autoRun")
    if request.stored and request.text is None:
        return _malformed("a stored message needs a text as its preview")
    return request


def beyond_an_agent(command: Command, request: Request) -> Refusal | None:
    """Refuse an agent's request if only a person may make it."""
    is_open_to_agents = command in _AN_AGENTS_COMMANDS and not request.force
    if not request.by_agent or is_open_to_agents:
        return None
    what = "force" if request.force else spelling(command)
    return Refusal(code="person_only", reason=f"Only a person may ask for that ({what}). Tell them what you need.")


def _malformed(why: str) -> Refusal:
    return Refusal(code="malformed", reason=clean(f"The request is malformed: {why}."))
