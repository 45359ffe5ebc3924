"""Serializes the user's signals and updates, and rebuilds their input when their handlers run again."""

import inspect
import typing
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.worker import HandleSignalInput, HandleUpdateInput

from takeback.contract.plugin.step_log import HandlerMessage, Stored
from takeback.workflows.sdk import internals
from takeback.workflows.sdk.payloads import deserialize_leniently, raw, serialize

Input = HandleSignalInput | HandleUpdateInput


def _handler(name: str, is_update: bool) -> Callable[..., Any] | None:
    return workflow.get_update_handler(name) if is_update else workflow.get_signal_handler(name)


def has_handler(message: HandlerMessage) -> bool:
    is_update = message.update_id is not None
    dynamic = workflow.get_dynamic_update_handler() if is_update else workflow.get_dynamic_signal_handler()
    return bool(dynamic or _handler(message.name, is_update))


def serialized(input: Input) -> tuple[str, list[Stored]]:
    name = input.update if isinstance(input, HandleUpdateInput) else input.signal
    args = input.args
    # A dynamic handler gets the name, and then the arguments as one list.
    is_dynamic = not _handler(name, isinstance(input, HandleUpdateInput))
    if is_dynamic and len(args) == 2 and isinstance(args[1], list):
        args = args[1]
    return name, [serialize(arg) for arg in args]


def input_for(message: HandlerMessage, headers: Any) -> Input:
    args: list[Any] = [message.name, [raw(arg) for arg in message.args]]
    if handler := _handler(message.name, message.update_id is not None):
        types = _types_of(message, handler)
        args = [deserialize_leniently(arg, types[i] if i < len(types) else None) for i, arg in enumerate(message.args)]
    if message.update_id:
        return HandleUpdateInput(message.update_id, message.name, args, headers)
    return HandleSignalInput(message.name, args, headers)


def _types_of(message: HandlerMessage, handler: Callable[..., Any]) -> Sequence[Any]:
    """Find a handler's parameter types. The SDK hands out a method in a wrapper that has lost them."""
    declared = internals.handler_types(type(workflow.instance()), message.name, is_update=bool(message.update_id))
    if declared is not None:
        return declared
    with suppress(Exception):
        hints = typing.get_type_hints(handler)
        return [hints.get(name) for name in inspect.signature(handler).parameters]
    return ()
