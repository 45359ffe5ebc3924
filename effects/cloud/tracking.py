"""`cloud.track`: journaling the calls of a user's boto3 session."""

import copy
import inspect
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, TypeVar

import botocore.session
from boto3.s3.transfer import TransferConfig
from botocore import exceptions

from takeback.contract.errors import TakebackError
from takeback.effects.base.context import Site
from takeback.effects.base.recorder import current
from takeback.effects.cloud import boto_internals
from takeback.effects.cloud.call import (
    FAILURES,
    LONGEST_CALL,
    CloudCall,
    CloudEffect,
    NoWayBack,
    ReversibleCloudEffect,
    describe_error,
)
from takeback.effects.cloud.operations import INVERSES, is_read

Session = TypeVar("Session")
MAX_SIZE = 1_000_000_000
_LARGEST_PUT = 5 * 2**30
_NEVER_SENT = (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError, exceptions.ProxyConnectionError)


@dataclass
class _Attempts:
    """What became of the attempts at one call.

    botocore retries by itself, so a refusal may follow an attempt that was carried out.
    """

    maybe_carried_out: int = 0
    timed_out: bool = False


_attempts: ContextVar[_Attempts | None] = ContextVar("takeback.cloud.attempts", default=None)
_looking = ContextVar("takeback.cloud.looking", default=False)


def track(session: Session, max_size: int = MAX_SIZE) -> Session:
    """Journal the calls of every client and resource that this session makes from now on. Returns the same session.

    `max_size` is the most bytes of S3 objects that are kept for one call.
    """
    core = boto_internals.botocore_session_of(session)
    if not isinstance(core, botocore.session.Session):
        raise TakebackError("bad_argument", f"cloud.track takes a boto3.Session, not {type(session).__name__}.")
    if type(max_size) is not int or not 0 <= max_size <= _LARGEST_PUT:
        raise TakebackError("bad_argument", "max_size must be a number of bytes, up to 5 GiB.")
    boto_internals.check()
    core.unregister("creating-client-class", unique_id="takeback")
    core.register("creating-client-class", partial(_extend, core, max_size), unique_id="takeback")
    core.register("before-send", _on_send, unique_id="takeback.send")
    core.register("response-received", _on_reply, unique_id="takeback.reply")
    boto_internals.use_for_transfers(_ContextCarrier)
    return session


class _ContextCarrier(ThreadPoolExecutor):
    """An executor that passes the caller's context on, so that a managed transfer's threads know their run."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        return super().submit(copy_context().run, partial(function, *arguments, **options))


def _extend(session: Any, max_size: int, class_attributes: dict[str, Any], base_classes: list[type], **_: Any) -> None:
    def intercept(client: Any, operation: str, parameters: dict[str, Any], send: boto_internals.Send) -> Any:
        model = client.meta.service_model
        is_not_journaled = _looking.get() or is_read(model.service_name, model.operation_model(operation))
        if is_not_journaled or (recorder := current()) is None:
            return _counting(None, send, parameters)
        call = CloudCall(recorder, recorder.new_site().key, client, session, operation, dict(parameters), max_size)
        return _journaled(call, send)

    base_classes.insert(0, boto_internals.intercepting_client(intercept))
    for name in class_attributes.keys() & {"upload_file", "upload_fileobj", "copy"}:
        class_attributes[name] = _through_the_client(class_attributes[name])


def _through_the_client(transfer: Callable[..., Any]) -> Callable[..., Any]:
    """Make a managed transfer use the client.

    On some machines boto3 would hand the transfer to a native library, whose requests no client sees.
    """

    @wraps(transfer)
    def classic(*arguments: Any, **options: Any) -> Any:
        given = inspect.signature(transfer).bind(*arguments, **options)
        config = given.arguments["Config"] = copy.copy(given.arguments.get("Config") or TransferConfig())
        config.preferred_transfer_client = "classic"
        return transfer(*given.args, **given.kwargs)

    return classic


def _journaled(call: CloudCall, send: boto_internals.Send) -> Any:
    call.recorder.check_gate()
    effect = _look(_before, call)
    if effect is None:
        return _counting(None, send, call.parameters)
    attempts = _Attempts()
    _note_under_way(effect, True)  # For a crash.
    with call.recorder.begin(effect, effect.summary, Site(call.recorder, call.key)) as entry:
        try:
            reply = _counting(attempts, send, call.parameters)
        except BaseException as error:
            if not attempts.maybe_carried_out:
                entry.nothing_changed()
            elif isinstance(error, Exception):
                _note_under_way(effect, attempts.timed_out)
                _look(_after, effect, call, None)
                entry.end("unknown", effect)
            raise
        _note_under_way(effect, False)
        _look(_after, effect, call, reply)
        if effect.is_empty:
            entry.nothing_changed("ok")
        entry.end("ok", effect)
    return reply


def _note_under_way(effect: CloudEffect, is_under_way: bool) -> None:
    if isinstance(effect, ReversibleCloudEffect):
        effect.under_way_until = time.time() + LONGEST_CALL if is_under_way else 0


def _before(call: CloudCall) -> CloudEffect | None:
    kind = INVERSES.get((call.client.meta.service_model.service_name, call.operation), CloudEffect)
    try:
        return kind.before(call)
    except NoWayBack as why:
        return CloudEffect.unrecoverable(call, str(why))
    except FAILURES as error:
        return CloudEffect.unrecoverable(call, f"What was there before could not be read: {describe_error(error)}.")
    except (KeyError, TypeError, AttributeError, ValueError):
        return CloudEffect.unrecoverable(
            call, "Its parameters were not understood."
        )  # botocore will say what is wrong.


def _after(effect: CloudEffect, call: CloudCall, reply: dict[str, Any] | None) -> None:
    with suppress(Exception):  # An error here would make the caller repeat a call that was carried out.
        effect.after(call, reply)


def _look(function: Callable[..., Any], *arguments: Any) -> Any:
    token = _looking.set(True)
    try:
        return function(*arguments)
    finally:
        _looking.reset(token)


def _counting(attempts: _Attempts | None, send: boto_internals.Send, parameters: dict[str, Any]) -> Any:
    token = _attempts.set(attempts)
    try:
        return send(parameters)
    finally:
        _attempts.reset(token)


def _on_send(**_: Any) -> None:
    if attempts := _attempts.get():
        attempts.maybe_carried_out += 1


def _on_reply(response_dict: dict[str, Any] | None, exception: Exception | None, **_: Any) -> None:
    status = response_dict["status_code"] if response_dict else 0
    if attempts := _attempts.get():
        attempts.maybe_carried_out -= 300 <= status < 500 or isinstance(exception, _NEVER_SENT)
        attempts.timed_out |= status == 504 or isinstance(exception, exceptions.ReadTimeoutError)
