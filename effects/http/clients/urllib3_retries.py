"""Hearing of each attempt that urllib3 makes under an adapter's `max_retries`. Each may be carried out."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from functools import cache
from typing import Any, Protocol, Self

from urllib3 import BaseHTTPResponse, Retry
from urllib3.exceptions import MaxRetryError


class RetryListener(Protocol):
    def end_attempt(self, outcome: BaseException | BaseHTTPResponse) -> None: ...

    def begin_attempt(self) -> None: ...


_listener: ContextVar[RetryListener | None] = ContextVar("takeback.retries", default=None)


@contextmanager
def reported(adapter: Any, listener: RetryListener | None) -> Iterator[None]:
    """Tell the listener of the attempts between the first one's start and the last one's end."""
    retry = getattr(adapter, "max_retries", None)
    if isinstance(retry, Retry) and not isinstance(retry, _ReportingRetry):
        # It stays there, since threads share the adapter. With no listener, it acts as it did.
        reporting = copy(retry)
        own: Any = type(retry)
        reporting.__class__ = _reporting_class(own)
        adapter.max_retries = reporting
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class _ReportingRetry(Retry):
    def increment(
        self,
        method: str | None = None,
        url: str | None = None,
        response: BaseHTTPResponse | None = None,
        error: Exception | None = None,
        *args: Any,
        **options: Any,
    ) -> Self:
        listener = _listener.get()
        try:
            following = super().increment(method, url, response, error, *args, **options)
        except MaxRetryError:
            if listener and response is not None and self.raise_on_status:  # The adapter will not see this reply.
                listener.end_attempt(response)
            raise
        if listener and (outcome := error or response) is not None:
            listener.end_attempt(outcome)
        return following

    def sleep(self, response: BaseHTTPResponse | None = None) -> None:
        """urllib3 calls this before each further attempt, also when there is no pause."""
        super().sleep(response)
        if listener := _listener.get():
            listener.begin_attempt()


@cache
def _reporting_class(own: type[Retry]) -> type[Retry]:
    return _ReportingRetry if own is Retry else type(own.__name__, (_ReportingRetry, own), {})
