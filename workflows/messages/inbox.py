"""Registers the `recovery.*` signal and update handlers, one for each of `names.COMMANDS`.

They only queue requests, so that no malformed payload can fail a workflow task.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from temporalio import workflow
from temporalio.common import RawValue

from takeback.contract import names
from takeback.contract.errors import TakebackError
from takeback.contract.json_type import Json
from takeback.contract.model.base import Reply
from takeback.contract.model.state import ParsedRequest
from takeback.workflows.sdk.internals import set_raw_signal_handler, set_raw_update_handler
from takeback.workflows.sdk.waiting import until

_NOT_AN_OBJECT = "unreadable"
_MOVING = Reply(accepted=False, code=names.MOVING, reason="The run is moving to its next workflow. Ask again.")


@dataclass(eq=False)
class QueuedRequest:
    command: names.Command
    payload: object
    reply: Reply | None = None
    own: ParsedRequest | None = None
    """Set for a request that the run makes of itself, which needs no parsing."""


class Inbox:
    def __init__(self, validator: Callable[..., None] | None = None) -> None:
        self.requests: deque[QueuedRequest] = deque()
        self.callers = 0
        """How many updates wait for their reply."""
        self.transferring = False
        """The run is passing to another workflow or history, and answers nothing more here."""
        self.suspended = False
        """The workflow was reset. Nothing is decided or started until the run knows what it has forgotten."""
        self._validator = validator
        for command in names.COMMANDS:
            self._listen(command)

    def _listen(self, command: names.Command) -> None:
        def signal(*payloads: object) -> None:
            self.requests.append(QueuedRequest(command, decode(payloads)))

        async def update(*payloads: object) -> Json:
            queued = QueuedRequest(command, decode(payloads))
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
        return _NOT_AN_OBJECT
