"""Every use of the private names of boto3, and of botocore and s3transfer, whose versions boto3 decides.

botocore has no event that surrounds a whole call, and a client does not tell the credentials that it signs with.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from typing import Any

import boto3
import s3transfer.futures
from botocore.client import BaseClient
from botocore.credentials import RefreshableCredentials

from takeback.contract.library_checks import Library

BOTO3 = Library("boto3", boto3.__version__, ">=1.36,<1.46")

Send = Callable[[dict[str, Any]], Any]
"""Makes one call, with these parameters."""


def check() -> None:
    """Raise unless the names that are overridden or replaced below are there. Without them, calls would go unseen."""
    BOTO3.require(BaseClient, "_make_api_call")
    BOTO3.require(s3transfer.futures, "BoundedExecutor.EXECUTOR_CLS")


def botocore_session_of(session: object) -> Any:
    """The botocore session inside a boto3 one. Anything else is returned as it is."""
    if isinstance(session, boto3.Session):
        return BOTO3.get(session, "_session")
    return getattr(session, "_session", session)


def intercepting_client(intercept: Callable[[Any, str, dict[str, Any], Send], Any]) -> type:
    """A base class for clients, which passes each call to `intercept(client, operation, parameters, send)`."""

    class Intercepting(BaseClient):  # type: ignore[misc]
        def _make_api_call(self, operation_name: str, api_params: dict[str, Any]) -> Any:
            return intercept(self, operation_name, api_params, partial(super()._make_api_call, operation_name))

    return Intercepting


def use_for_transfers(executor: type[ThreadPoolExecutor]) -> None:
    """Have every managed transfer of this process use that executor, unless someone has chosen another."""
    if s3transfer.futures.BoundedExecutor.EXECUTOR_CLS is ThreadPoolExecutor:
        s3transfer.futures.BoundedExecutor.EXECUTOR_CLS = executor


def credentials_of(client: object) -> Any:
    """The credentials that it signs with. They are not its session's if it was given keys of its own."""
    return BOTO3.get(client, "_request_signer._credentials")


def expiry_of(credentials: object) -> datetime | None:
    if isinstance(credentials, RefreshableCredentials):
        return BOTO3.get(credentials, "_expiry_time")  # type: ignore[no-any-return]
    return getattr(credentials, "_expiry_time", None)


def verify_setting_of(client: object) -> Any:
    """Whether it checks the server's certificate, or the file of certificates that it trusts."""
    return BOTO3.get(client, "_endpoint.http_session._verify")


def is_marked_read_only(operation: object) -> bool:
    return bool(BOTO3.get(operation, "_operation_model").get("readonly"))
