"""Registers the `recovery.*` signal and update handlers, one for each of `names.COMMANDS`.

They only queue requests, so that no malformed payload can fail a workflow task.
"""

from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from temporalio import workflow
from temporalio.common import RawValue

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.base import Reply
from takeback.contract.model.requests import UNDECODED
from takeback.contract.model.state import ParsedRequest
from takeback.workflows.sdk.internals import set_raw_signal_handler, set_raw_update_handler
from takeback.workflows.sdk.waiting import until

_NOT_AN_OBJECT = "unreadable"
_MOVING = Reply(accepted=False, code=names.MOVING, reason="The run is moving to its next workflow. Ask again.")
_UNDECODED = Reply(
    accepted=False,
    code="undecoded",
    reason=(
        "The run's worker cannot decode the request, so nothing was done. If that worker has no payload codec, leave "
        "out --codec-endpoint and TEMPORAL_CODEC_ENDPOINT. Otherwise use the same codec and encryption key as it does."
    ),
)


@dataclass(eq=False)
class QueuedRequest:
    command: names.Command
    payload: object
    reply: Reply | None = None
    own: ParsedRequest | None = None
    """Set for a request that the run makes of itself, which needs no parsing."""
    may_be_stray: bool = False
    """It was sent to this workflow's id, which may by now stand for a newer run."""
    number: int | None = None
    """Which of the requests that were signalled to this history it is, from 1."""


class Inbox:
    def __init__(self, validator: Callable[..., None] | None = None) -> None:
        self.requests: deque[QueuedRequest] = deque()
        self.callers = 0
        """How many updates wait for their reply."""
        self.transferring = False
        """The run is passing to another workflow or history, and answers nothing more here."""
        self.suspended = False
        """The workflow was reset. Nothing is decided or started until the run knows what it has forgotten."""
        self.pass_on: Callable[[QueuedRequest], Awaitable[bool]] | None = None
        """Set by a keeper. It deals with a request that is meant for a newer run, and returns whether it was."""
        self._signalled = 0
        self._validator = validator
        for command in names.COMMANDS:
            self._listen(command)

    async def is_stray(self, queued: QueuedRequest) -> bool:
        """Whether a request has turned out to be another run's, and must not be decided here."""
        is_stray = bool(self.pass_on and queued.may_be_stray and await self.pass_on(queued))
        queued.may_be_stray = False
        return is_stray

    async def drop_strays(self) -> None:
        while queued := next((each for each in self.requests if each.may_be_stray and each.number), None):
            if await self.is_stray(queued):
                self.requests.remove(queued)

    def _listen(self, command: names.Command) -> None:
        def signal(*payloads: object) -> None:
            self._signalled += 1
            self.requests.append(QueuedRequest(command, decode(payloads), may_be_stray=True, number=self._signalled))

        async def update(*payloads: object) -> Json:
            info = workflow.current_update_info()
            is_looked_up = info is not None and info.id.startswith(names.LOOKED_UP_UPDATE)
            queued = QueuedRequest(command, decode(payloads), may_be_stray=not is_looked_up)
            if is_looked_up and not isinstance(queued.payload, dict):  # takeback's own clients always send an object.
                return _UNDECODED.wire()
            self.requests.append(queued)
            self.callers += 1
            await until(lambda: queued.reply or self.transferring)
            self.callers -= 1
            if queued.reply is None:
                self.requests.remove(queued)
            return (queued.reply or _MOVING).wire()

        set_raw_signal_handler(names.handler(command), signal)
        set_raw_update_handler(names.handler(command), update, self._validator)


def decode(payloads: tuple[object, ...]) -> object:
    """Decode a handler's one payload. What is unreadable becomes a string, which the run refuses."""
    if not payloads:
        return None
    if len(payloads) > 1 or not isinstance(payloads[0], RawValue):
        return _NOT_AN_OBJECT
    if payloads[0].payload.metadata.get("encoding") == names.ENCRYPTED_ENCODING:
        # To refuse it as malformed would be a decision that a worker with the key could not replay.
        raise TakebackError("missing_key", "The request is encrypted, but this worker has no key.")
    try:
        return workflow.payload_converter().from_payload(payloads[0].payload)
    except Exception:
        return UNDECODED
