"""The signal and update handlers. They only queue, so that no payload can fail a workflow task."""

import inspect
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue

from takeback.contract import names
from takeback.contract.models import Json, Reply

_NOT_AN_OBJECT = "unreadable"


@dataclass
class Letter:
    command: names.Command
    payload: object
    reply: Reply | None = None


class Inbox:
    def __init__(self) -> None:
        self.letters: deque[Letter] = deque()
        for command in names.COMMANDS:
            self._listen(command)

    def _listen(self, command: names.Command) -> None:
        def signal(*payloads: object) -> None:
            self.letters.append(Letter(command, decode(payloads)))

        async def update(*payloads: object) -> Json:
            letter = Letter(command, decode(payloads))
            self.letters.append(letter)
            await workflow.wait_condition(lambda: letter.reply is not None)
            assert letter.reply
            return letter.reply.wire()

        workflow.set_signal_handler(names.handler(command), undecoded(signal))
        workflow.set_update_handler(names.handler(command), undecoded(update))


def undecoded(handler: Callable[..., Any]) -> Callable[..., Any]:
    """Have the SDK pass a single payload as it is, while the handler still takes any number of them."""
    parameter = inspect.Parameter("payload", inspect.Parameter.POSITIONAL_ONLY, annotation=RawValue)
    handler.__signature__ = inspect.Signature([parameter])  # type: ignore[attr-defined]
    handler.__annotations__ = {"payload": RawValue}
    return handler


def decode(payloads: tuple[object, ...]) -> object:
    if not payloads:
        return None
    if len(payloads) > 1 or not isinstance(payloads[0], RawValue):
        return _NOT_AN_OBJECT
    try:
        return workflow.payload_converter().from_payload(payloads[0].payload)
    except Exception:
        return _NOT_AN_OBJECT
