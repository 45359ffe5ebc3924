"""Tells a service that is away or busy from one that has refused."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from botocore import exceptions
from botocore.exceptions import ClientError

from takeback.effects.base.effect import Unavailable

_NO_ANSWER = (Unavailable, exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.IncompleteReadError)
_STATUSES = (408, 429, 500, 502, 503, 504)
_NOT_NOW = re.compile(".*Throttl.*|RequestLimitExceeded|TooManyRequestsException|SlowDown|RequestTimeout.*")
"""Some services throttle with the status 400 or 403."""


def may_pass(error: Exception) -> bool:
    if not isinstance(error, ClientError):
        return isinstance(error, _NO_ANSWER) and not isinstance(error, exceptions.SSLError)
    status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status in _STATUSES or bool(_NOT_NOW.fullmatch(str(error.response.get("Error", {}).get("Code"))))


@contextmanager
def unless_refused() -> Iterator[None]:
    """Go without a reading that the service refuses. One that fails for now must not count as an answer."""
    try:
        yield
    except ClientError as error:
        if may_pass(error):
            raise
